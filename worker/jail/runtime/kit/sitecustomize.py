"""Turns a starting Python into a warm template.

Python imports this module while it starts. Its last act before it opens its script is to ask the
path hooks whether that is an archive, and the template never returns from ours. Each of its
children does, inside a jail, and from there Python runs the script in its usual way, so
`__main__`, tracebacks and exit codes need no imitation.

A child copies each page that it writes to, if only to count a reference. That is much of what a
warm job costs, so all that can be done is done before the fork.
"""

import os
import sys

KIT = os.path.dirname(__file__)
DEPTH_MAX = 64
NEVER_FREED: "list[object]" = []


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


def take_command(argv: "list[bytes | None]", env: "list[bytes | None]") -> None:
    arguments = [os.fsdecode(argument) for argument in until_null(argv)]
    sys.argv = arguments[1:]
    if hasattr(sys, "orig_argv"):
        sys.orig_argv = arguments
    os.environb.clear()  # So that the variables are in the job's order, too.
    for variable in until_null(env):
        name, _, value = variable.partition(b"=")
        os.environb[name] = value


def serve() -> None:
    """Returns only in a confined child, with a job to run."""
    cold_modules = set(sys.modules)
    import ctypes
    import gc

    library = ctypes.PyDLL(f"{KIT}/warm.so")
    fork, await_job, accept = library.warm_serve, library.warm_await_job, library.warm_accept
    await_job.restype = ctypes.POINTER(ctypes.POINTER(ctypes.c_char_p))  # A plan's argv and env.
    before_fork = ctypes.pythonapi.PyOS_BeforeFork
    after_fork = ctypes.pythonapi.PyOS_AfterFork_Child
    # From 3.14, Python limits recursion in C by the size that the stack had when it started.
    measure_stack = getattr(ctypes.pythonapi, "_Py_InitializeRecursionLimits", None)
    get_thread_state = ctypes.pythonapi["PyThreadState_Get"]
    get_thread_state.restype = ctypes.c_void_p
    thread_state = ctypes.c_void_p(get_thread_state())
    import atexit

    atexit.register(gc.unfreeze)
    preload()
    loaded = {name.partition(".")[0] for name in sys.modules.keys() - cold_modules}
    numpy_random = sys.modules.get("numpy.random")
    NEVER_FREED.extend((cold_modules, library, loaded))
    gc.collect()
    gc.freeze()  # A collection in a child would copy every page that holds an object.

    before_fork()
    fork()
    after_fork()  # Among other things, this reseeds `random`.
    if numpy_random:
        numpy_random.seed()

    plan = await_job()
    if measure_stack:
        measure_stack(thread_state)
    if may_shadow(".", loaded):
        library.warm_decline()
    take_command(plan[0], plan[1])
    accept()


def path_hook(_path: str) -> None:
    """Returning None tells Python that the script is a plain file, which warm.c has checked."""
    if sys._getframe().f_back:
        raise ImportError  # An import is asking, and not yet the interpreter.
    sys.path_hooks.remove(path_hook)  # type: ignore[arg-type]
    try:
        serve()
    except BaseException:
        os._exit(1)  # Python would carry on, and a child would run its script half prepared.


absence = import_the_real_one()
sys.path_hooks.insert(0, path_hook)  # type: ignore[arg-type]
if absence:
    raise absence
