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


def take_command(arguments: bytes, variables: bytes) -> None:
    """Each is a run of C strings. warm.c has set libc's variables already."""
    words = arguments.decode(sys.getfilesystemencoding(), "surrogateescape").split("\0")[:-1]
    sys.argv = words[1:]
    if hasattr(sys, "orig_argv"):
        sys.orig_argv = words
    environment = os.environ._data  # type: ignore[attr-defined]
    environment.clear()  # So that they are in the job's order, too.
    for variable in variables.split(b"\0")[:-1]:
        name, _, environment[name] = variable.partition(b"=")


def serve() -> None:
    """Returns only in a child: a confined one with a job to run, or the one that rehearses."""
    shelf = Shelf()
    with shelf:
        import atexit
        import ctypes
        import gc

        library = ctypes.PyDLL(f"{KIT}/warm.so")
        # From 3.13, nothing at the end tells a SystemExit from a script that ran out. And an
        # earlier handler would run after ours.
        has_shortcut = sys.version_info < (3, 13) and not atexit._ncallbacks()
        library.ending_run.restype = None
        atexit.register(library.ending_run, *map(ctypes.py_object, (gc.get_objects, gc.unfreeze)))
        preload()
        numpy_random = sys.modules.get("numpy.random")

    library.ending_rehearse.restype = ctypes.c_bool
    if library.ending_rehearse():  # Libraries also stop their thread pools at this first fork.
        return

    fork, await_job, accept = library.warm_serve, library.warm_await_job, library.warm_accept
    await_job.restype = ctypes.POINTER(ctypes.c_size_t * 3)
    before_fork = ctypes.pythonapi.PyOS_BeforeFork
    after_fork = ctypes.pythonapi.PyOS_AfterFork_Child
    # From 3.14, Python limits recursion in C by the size that the stack had when it started.
    measure_stack = getattr(ctypes.pythonapi, "_Py_InitializeRecursionLimits", None)
    get_thread_state = ctypes.pythonapi["PyThreadState_Get"]
    get_thread_state.restype = ctypes.c_void_p
    thread_state = ctypes.c_void_p(get_thread_state())
    NEVER_FREED.append(library)
    gc.collect()
    gc.freeze()  # A collection in a child would copy every page that holds an object.
    if has_shortcut:
        NEVER_FREED.append([])
        library.ending_allow_shortcut(ctypes.py_object(NEVER_FREED[-1]))

    before_fork()
    fork()
    after_fork()  # Among other things, this reseeds `random`.
    if numpy_random:
        numpy_random.seed()

    argv, env, end = await_job()[0]
    if measure_stack:
        measure_stack(thread_state)
    take_command(ctypes.string_at(argv, env - argv), ctypes.string_at(env, end - env))
    if not shelf.suits_job():
        library.warm_decline()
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


from shelf import Shelf  # noqa: E402

del sys.modules["shelf"]
absence = import_the_real_one()
sys.path_hooks.insert(0, path_hook)  # type: ignore[arg-type]
if absence:
    raise absence
