"""Turns a starting Python into a warm template.

Python imports this module while it starts, before it opens its script. The template never gets
past the import. Each of its children does, inside a jail, and from there Python runs the script
in its usual way, so `__main__`, tracebacks and exit codes need no imitation.
"""

import os
import sys

KIT = os.path.dirname(__file__)
COLD_MODULES = set(sys.modules)
DEPTH_MAX = 64
# What ended_well() reads is not a documented part of Python.
KNOWN_VERSION = (3, 10) <= sys.version_info[:2] <= (3, 13)


def import_the_real_one() -> "ImportError | None":
    """Steps aside for the image's own sitecustomize, or returns what its absence raises."""
    sys.path.remove(KIT)
    sys.path_importer_cache.pop(KIT, None)
    own_path = os.environ.pop("PYTHONPATH").partition(":")[2]
    if own_path:
        os.environ["PYTHONPATH"] = own_path
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as absent:
        sys.modules[__name__] = this
        return absent
    finally:
        COLD_MODULES.update(sys.modules)
    return None


def preload() -> None:
    with open(f"{KIT}/modules", encoding="utf-8") as listing:
        names = listing.read().replace(",", " ").split()
    for name in names:
        try:
            __import__(name)
        except Exception:  # One list serves every image. A job that needs it gets the error.
            continue
    sys.stdout.flush()
    sys.stderr.flush()
    # Libraries stop their thread pools at the first fork.
    if os.fork() == 0:
        os._exit(0)
    os.wait()


def ended_well() -> bool:
    """Whether the script ran to its end. Python then takes back two names; on SystemExit not."""
    names = getattr(sys.modules.get("__main__"), "__dict__", {})
    return (
        KNOWN_VERSION
        and hasattr(names.get("__loader__"), "path")
        and "__file__" not in names
        and "__cached__" not in names
        and not hasattr(sys, "last_value")
    )


def flushed() -> bool:
    try:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream is not None:
                stream.flush()
    except Exception:  # Python's own exit will report it.
        return False
    return True


def plan_the_exit() -> None:
    """Taking the interpreter apart copies most of its pages, and shows only in finalizers."""
    import atexit
    import ctypes
    import gc

    libc_exit = ctypes.PyDLL(None).exit
    runs_last = atexit._ncallbacks() == 0

    def at_exit() -> None:
        if any(hasattr(kind, "__del__") for kind in set(map(type, gc.get_objects()))):
            gc.unfreeze()  # A frozen object may be what holds it.
        elif runs_last and ended_well() and flushed():
            libc_exit(0)

    atexit.register(at_exit)


def may_shadow(folder: str, modules: "set[str]") -> bool:
    """Whether a file could take a module's place, here or in a folder that joins `sys.path`."""
    try:
        names = os.listdir(folder)
    except OSError as error:
        return not isinstance(error, NotADirectoryError)
    if folder.count("/") > DEPTH_MAX:
        return True
    if folder != "." and "__init__.py" in names:
        return False
    for name in names:
        stem, _, ending = name.partition(".")
        if stem in modules and (not ending or ending.endswith(("py", "pyc", "so"))):
            return True
        path = f"{folder}/{name}"
        if not name.endswith(".py") and not os.path.islink(path) and may_shadow(path, modules):
            return True
    return False


def until_null(array: "list[bytes | None]") -> "list[bytes]":
    found: list[bytes] = []
    while (item := array[len(found)]) is not None:
        found.append(item)
    return found


def serve() -> None:
    """Returns only in a confined child, with a job to run."""
    import ctypes
    import gc

    library = ctypes.PyDLL(f"{KIT}/warm.so")
    await_job, accept = library.warm_await_job, library.warm_accept
    await_job.restype = ctypes.POINTER(ctypes.POINTER(ctypes.c_char_p))  # A plan's argv and env.
    after_fork = ctypes.pythonapi.PyOS_AfterFork_Child
    plan_the_exit()
    preload()
    loaded = {name.partition(".")[0] for name in sys.modules.keys() - COLD_MODULES}
    numpy_random = sys.modules.get("numpy.random")
    shared_variables = {name + b"=" + value for name, value in os.environb.items()}
    gc.collect()
    gc.freeze()  # A collection in a child would copy every page that holds an object.

    ctypes.pythonapi.PyOS_BeforeFork()
    library.warm_serve()
    after_fork()  # Among other things, this reseeds `random`.
    if numpy_random:
        numpy_random.seed()

    plan = await_job()
    if may_shadow(".", loaded):
        library.warm_decline()
    sys.orig_argv = [os.fsdecode(argument) for argument in until_null(plan[0])]
    sys.argv = sys.orig_argv[1:]
    for variable in until_null(plan[1]):
        if variable not in shared_variables:
            name, _, value = variable.partition(b"=")
            os.environb[name] = value
    accept()


absence = import_the_real_one()
try:
    serve()
except BaseException:
    os._exit(1)  # Python would carry on, and a child would run its script half prepared.
if absence:
    raise absence
