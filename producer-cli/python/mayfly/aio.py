"""The client for asyncio. What can block runs in a thread, and waiting for a result takes none."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import Any

from typing_extensions import Self, Unpack

from mayfly.client import IN_FLIGHT, Client
from mayfly.episode import AsyncEpisode, OpeningEpisode, drive_async
from mayfly.job import Duration, Job
from mayfly.result import Audit, CollectedFile, Result
from mayfly.ticket import Ticket
from mayfly.window import Progress, Window


async def _numbered(jobs: Iterable[Job] | AsyncIterable[Job]) -> AsyncIterator[tuple[int, Job]]:
    numbers = itertools.count(1)
    if isinstance(jobs, AsyncIterable):
        async for job in jobs:
            yield next(numbers), job
    else:
        for job in jobs:
            yield next(numbers), job


class AsyncClient:
    """Has the arguments and methods of Client. Cancelling a task cancels its jobs."""

    def __init__(self, **options: Any) -> None:
        self._client = Client(**options)

    async def _withdraw(self, tickets: list[Ticket]) -> None:
        if tickets:
            await asyncio.shield(asyncio.to_thread(self._client._withdraw, tickets))

    async def _send(self, send: Callable[[], Ticket]) -> Ticket:
        sending = asyncio.get_running_loop().run_in_executor(None, send)
        try:
            return await asyncio.shield(sending)
        except asyncio.CancelledError:
            with contextlib.suppress(Exception):  # The thread cannot be stopped; the job can.
                await self._withdraw([await sending])
            raise

    async def run(self, *, wait: float | None = None, **job: Unpack[Job]) -> Result:
        ticket = await self._send(lambda: self._client.submit(**job))
        try:
            result = await asyncio.wait_for(asyncio.wrap_future(ticket), wait)
        except asyncio.TimeoutError:
            raise TimeoutError(f"no result in {wait} s; see `mayfly status`") from None
        finally:
            await self._withdraw([] if ticket.done() else [ticket])
        result.check()
        return result

    async def map(
        self,
        jobs: Iterable[Job] | AsyncIterable[Job],
        *,
        batch: str | None = None,
        in_flight: int = IN_FLIGHT,
        ordered: bool = False,
        progress: bool | Progress = False,
    ) -> AsyncGenerator[Result, None]:
        window = Window(jobs, in_flight, ordered, progress)
        parts = self._client._parts(batch, window)
        loop, arrival = asyncio.get_running_loop(), asyncio.Event()
        source = _numbered(jobs)

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(arrival.set)

        # In a task of its own, so that results come out while the next job is awaited.
        async def fill() -> bool:
            while not window.is_full:
                if not (numbered := await anext(source, None)):
                    await asyncio.to_thread(parts.finish)
                    return False
                send = functools.partial(self._client._send_or_reject, parts, *numbered)
                window.add(await self._send(send), wake)
            return True

        filling: asyncio.Task[bool] | None = None
        more = True
        try:
            while more or window.open:
                if more and not filling and not window.is_full:
                    filling = asyncio.create_task(fill())
                    filling.add_done_callback(lambda _: arrival.set())
                await arrival.wait()
                arrival.clear()
                for result in window.take():
                    yield result
                if filling and filling.done():
                    more = filling.result()
                    filling = None
        finally:
            if filling:
                filling.cancel()
                await asyncio.gather(filling, return_exceptions=True)
            parts.stop()
            await self._withdraw(window.close())

    def episode(
        self,
        *,
        wait: float | None = None,
        idle_timeout: Duration | None = None,
        lifetime: Duration | None = None,
        **job: Unpack[Job],
    ) -> OpeningEpisode:
        async def opener() -> AsyncEpisode:
            terms = {"idle_timeout": idle_timeout, "lifetime": lifetime}
            return AsyncEpisode(await drive_async(self._client._open(wait, terms, job)))

        return OpeningEpisode(opener)

    async def cancel(self, batch: str, id: str | int | None = None) -> None:
        await asyncio.to_thread(self._client.cancel, batch, id)

    async def audit(self, id: str | int, batch: str | None = None) -> Audit | None:
        return await asyncio.to_thread(self._client.audit, id, batch)

    async def upload(self, data: str | bytes | Path) -> dict[str, str]:
        return await asyncio.to_thread(self._client.upload, data)

    async def read(self, file: CollectedFile) -> bytes:
        return await asyncio.to_thread(self._client.read, file)

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
