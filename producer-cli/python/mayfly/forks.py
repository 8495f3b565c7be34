"""Keeps a forked child away from its parent's threads, locks and connections."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Process:
    """Tells a process from its ancestors.

    The id alone could be one that an ancestor had, and the count alone misses forks made in C.
    """

    depth = 0

    @classmethod
    def current(cls, _getpid: Callable[[], int] = os.getpid) -> tuple[int, int]:
        return _getpid(), cls.depth  # The default outlasts this module's names at exit.

    @classmethod
    def note_fork(cls) -> None:
        cls.depth += 1


# Hold it to start a program. A child forked meanwhile would keep the far ends of its pipes open.
no_forks = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Process.note_fork)
    os.register_at_fork(
        before=no_forks.acquire, after_in_parent=no_forks.release, after_in_child=no_forks.release
    )


class PerProcess(Generic[T]):
    """One value for each process. It takes no lock, which a fork could leave held."""

    def __init__(self, make: Callable[[], T]) -> None:
        """Threads may race to `make` one, so that must not connect."""
        self._make = make
        self._made = {Process.current(): make()}

    @property
    def own(self) -> T:
        process = Process.current()
        return self._made.get(process) or self._made.setdefault(process, self._make())

    def pop(self) -> T | None:
        return self._made.pop(Process.current(), None)


class LeakedInChildren:
    """A first base for librdkafka's clients, which wait for their threads when they are freed.

    A child has none of those threads, so there it would crash or hang.
    """

    # On the class, since a module's names may be gone when a finalizer runs at exit.
    _current = Process.current
    _leak = staticmethod(ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi)))

    def __init__(self, *args: Any) -> None:
        self._owner = self._current()
        super().__init__(*args)

    def __del__(self) -> None:
        if self._owner != self._current():
            self._leak(self)
