"""An open episode: one jail that serves calls until it is closed."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, TypeVar

from typing_extensions import Self, Unpack

from mayfly.calls import (
    Calls,
    ExecOptions,
    FileOptions,
    OutputOptions,
    Place,
    PythonRun,
    ReadOptions,
    Steps,
    WriteOptions,
)
from mayfly.job import Content
from mayfly.result import Result, Run

T = TypeVar("T")


def drive(steps: Steps[T]) -> T:
    with contextlib.closing(steps):
        while True:
            try:
                future, seconds = next(steps)
            except StopIteration as end:
                value: T = end.value
                return value
            with contextlib.suppress(concurrent.futures.TimeoutError):
                future.exception(seconds)


def _advance(steps: Steps[T]) -> tuple[Any, Any]:
    try:
        return next(steps)
    except StopIteration as end:
        return None, end.value


async def _wait(future: concurrent.futures.Future[Any], seconds: float | None) -> None:
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(done.wait(), seconds)


async def drive_async(steps: Steps[T]) -> T:
    """Each step runs in a thread, and waiting takes none."""
    while True:
        stepping = asyncio.get_running_loop().run_in_executor(None, _advance, steps)
        try:
            future, more = await asyncio.shield(stepping)
            if future is None:
                value: T = more
                return value
            await _wait(future, more)
        except asyncio.CancelledError:
            with contextlib.suppress(Exception):  # The thread cannot be stopped; the call can.
                await stepping
                await asyncio.to_thread(steps.close)
            raise


class Episode:
    """Any number of threads may call it at once. An interrupt cancels the call that it meets.

    A call to one that is closed or unknown raises Rejected, and to one that is lost PlatformError.
    """

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self.id = calls.id

    def exec(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Run:
        """Runs a command. Text goes to a shell, and a list does not."""
        return drive(self._calls.exec(command, options))

    def python(self, code: str, **options: Unpack[OutputOptions]) -> PythonRun:
        """Runs code in the episode's one interpreter, whose variables last."""
        return drive(self._calls.python(code, options))

    def read(self, path: Place, **options: Unpack[ReadOptions]) -> bytes:
        return drive(self._calls.read(path, options))

    def write(self, path: Place, data: Content, **options: Unpack[WriteOptions]) -> None:
        """Makes the folders on the way too."""
        drive(self._calls.write(path, data, options))

    def upload(self, source: Place, target: Place, **options: Unpack[FileOptions]) -> None:
        """Copies a file of this machine, or what a folder holds, to `target` in the jail."""
        drive(self._calls.upload(source, target, options))

    def download(
        self, source: Place, target: Place, **options: Unpack[ReadOptions]
    ) -> list[dict[str, str]]:
        """The same the other way. Returns the path and reason of each file that was left out."""
        return drive(self._calls.download(source, target, options))

    def save(self) -> str:
        """Makes an image of its files, and returns the digest."""
        return drive(self._calls.save())

    def close(self) -> Result | None:
        """Destroys the jail. Whoever opened it gets its result. Closing twice is harmless."""
        return drive(self._calls.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncEpisode:
    """Has the methods of Episode. Cancelling a task cancels its call."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self.id = calls.id

    async def exec(self, command: str | Sequence[str], **options: Unpack[ExecOptions]) -> Run:
        return await drive_async(self._calls.exec(command, options))

    async def python(self, code: str, **options: Unpack[OutputOptions]) -> PythonRun:
        return await drive_async(self._calls.python(code, options))

    async def read(self, path: Place, **options: Unpack[ReadOptions]) -> bytes:
        return await drive_async(self._calls.read(path, options))

    async def write(self, path: Place, data: Content, **options: Unpack[WriteOptions]) -> None:
        await drive_async(self._calls.write(path, data, options))

    async def upload(self, source: Place, target: Place, **options: Unpack[FileOptions]) -> None:
        await drive_async(self._calls.upload(source, target, options))

    async def download(
        self, source: Place, target: Place, **options: Unpack[ReadOptions]
    ) -> list[dict[str, str]]:
        return await drive_async(self._calls.download(source, target, options))

    async def save(self) -> str:
        return await drive_async(self._calls.save())

    async def close(self) -> Result | None:
        return await drive_async(self._calls.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(self.close())


class OpeningEpisode:
    """For `await`, or for `async with`."""

    def __init__(self, opener: Callable[[], Awaitable[AsyncEpisode]]) -> None:
        self._opener = opener

    def __await__(self) -> Generator[Any, None, AsyncEpisode]:
        return self._opener().__await__()

    async def __aenter__(self) -> AsyncEpisode:
        self._episode = await self
        return self._episode

    async def __aexit__(self, *_: object) -> None:
        await self._episode.__aexit__()
