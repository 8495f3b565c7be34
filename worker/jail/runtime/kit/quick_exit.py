"""Ends a warm job without taking the interpreter apart, which would copy most of its pages."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType


class Mark:
    """Made as the script starts. A job that calls gc.freeze() hides it, and its own objects too."""


class QuickExit:
    """It acts only where the job's result is sure to be the same. Python's exit does the rest."""

    def __init__(self) -> None:
        # Not at the top, where they would pass for modules that a cold job has too.
        import abc
        import atexit
        import ctypes
        import gc
        from opcode import opmap

        self.gc = gc
        self.libc_exit = ctypes.PyDLL(None).exit
        self.returns = {opmap.get("RETURN_VALUE"), opmap.get("RETURN_CONST")}
        self.plain_metaclasses = {type, abc.ABCMeta}
        self.names = vars(sys.modules["__main__"])
        self.excepthook = sys.__excepthook__
        self.frame: FrameType | None = None
        self.mark: Mark | None = None
        self.module_count = 0
        self.runs_last = atexit._ncallbacks() == 0
        atexit.register(self.at_exit)
        # These run before it, so that a job's debugger does not step into it.
        atexit.register(sys.settrace, None)
        atexit.register(sys.setprofile, None)

    def watch_the_script(self) -> None:
        self.mark = Mark()
        self.module_count = len(sys.modules)
        if sys.getprofile() is None:
            sys.setprofile(self.catch_the_frame)

    def catch_the_frame(self, frame: "FrameType", _event: str, _value: object) -> None:
        """It is gone again before the script's first instruction."""
        if frame.f_globals is self.names:
            self.frame = frame
            sys.setprofile(None)

    def exit_code(self) -> "int | None":
        """`atexit` is not told it, but the script's last instruction can prove it."""
        # Before 3.13, SystemExit leaves this name, even if a tracer raised it at the return.
        if self.frame is None or "__file__" in self.names:
            return None
        if not hasattr(sys, "last_traceback"):
            return 0 if self.frame.f_code.co_code[self.frame.f_lasti] in self.returns else None
        top = sys.last_traceback
        was_uncaught = top and top.tb_frame is self.frame and top.tb_lasti == self.frame.f_lasti
        is_plain = isinstance(sys.last_value, Exception) and sys.excepthook is self.excepthook
        return 1 if was_uncaught and is_plain else None

    def nothing_to_finalize(self) -> bool:
        """A type written in C can have a destructor that shows nowhere, as SQLite's has."""
        if len(sys.modules) != self.module_count:
            return False
        objects = self.gc.get_objects()
        if not self.plain_metaclasses.issuperset(map(type, map(type, objects))):
            return False  # To look further would run the job's code.
        kinds = set(map(type, objects))
        return Mark in kinds and not any(
            hasattr(kind, "__del__") or hasattr(kind, "close") for kind in kinds
        )

    def at_exit(self) -> None:
        is_tidy = False
        try:
            # It has a caller if the job runs the handlers early.
            is_tidy = self.runs_last and not sys._getframe().f_back and self.nothing_to_finalize()
            if is_tidy and (code := self.exit_code()) is not None:
                for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                    if stream is not None:
                        stream.flush()
                self.libc_exit(code)
        except Exception:  # Python's own exit reports what the job should hear of.
            pass
        self.frame, self.names = None, {}
        if not is_tidy:
            self.gc.unfreeze()  # A frozen object may be what holds one of the job's.
