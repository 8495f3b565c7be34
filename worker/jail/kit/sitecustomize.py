"""Turns a starting Python into a warm template.

Python imports this module while it starts, before it opens its script. The template never gets
past the import. Each of its children does, inside a jail, and from there Python runs the script
in its usual way, so `__main__`, tracebacks and exit need no imitation.
"""

import os
import sys

KIT = os.path.dirname(__file__)


def import_the_real_one() -> "ImportError | None":
    """Steps aside for the image's own sitecustomize, or returns what its absence raises."""
    sys.path.remove(KIT)
    sys.path_importer_cache.pop(KIT, None)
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


def serve() -> None:
    """Returns only in a confined child, with a job to run."""
    cold_modules = set(sys.modules)
    import ctypes
    import gc

    strings = ctypes.POINTER(ctypes.c_char_p)
    library = ctypes.PyDLL(f"{KIT}/warm.so")
    library.warm_await_job.restype = ctypes.POINTER(strings)  # A plan starts with argv and env.
    await_job, accept = library.warm_await_job, library.warm_accept
    after_fork = ctypes.pythonapi.PyOS_AfterFork_Child
    preload()
    loaded = {name.partition(".")[0] for name in sys.modules.keys() - cold_modules}
    numpy_random = sys.modules.get("numpy.random")
    own_path = os.environ.pop("PYTHONPATH").partition(":")[2]
    if own_path:
        os.environ["PYTHONPATH"] = own_path
    shared_variables = {name + b"=" + value for name, value in os.environb.items()}
    script_folder = os.path.dirname(sys.argv[0]) or "."
    gc.collect()
    gc.freeze()  # A collection in a child would copy every page that holds an object.

    ctypes.pythonapi.PyOS_BeforeFork()
    library.warm_serve()
    after_fork()  # Among other things, this reseeds `random`.
    if numpy_random:
        numpy_random.seed()

    plan = await_job()
    if any(name.partition(".")[0] in loaded for name in os.listdir(script_folder)):
        library.warm_decline()  # A file of the job's may shadow a module that is loaded.
    sys.orig_argv = [os.fsdecode(argument) for argument in until_null(plan[0])]
    sys.argv = sys.orig_argv[1:]
    for variable in until_null(plan[1]):
        if variable not in shared_variables:
            name, _, value = variable.partition(b"=")
            os.environb[name] = value
    accept()


def until_null(array: "list[bytes | None]") -> "list[bytes]":
    found: list[bytes] = []
    while (item := array[len(found)]) is not None:
        found.append(item)
    return found


absence = import_the_real_one()
try:
    serve()
except BaseException:
    os._exit(1)  # Python would carry on, and a child would run its script half prepared.
if absence:
    raise absence
