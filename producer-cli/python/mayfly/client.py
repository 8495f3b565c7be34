"""The client."""

from __future__ import annotations

import concurrent.futures
import functools
import os
import threading
import uuid
import weakref
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from typing_extensions import Self, Unpack

from mayfly import settings as mayfly_settings
from mayfly.blobs import Blobs
from mayfly.calls import Calls, Steps
from mayfly.episode import Episode, drive
from mayfly.errors import InvalidJob, Unavailable, log
from mayfly.forks import PerProcess, Process
from mayfly.job import Duration, Job, labels_of, to_record
from mayfly.local import Local
from mayfly.manifest import Parts
from mayfly.offload import offload
from mayfly.remote import Gateway, Remote
from mayfly.result import Audit, CollectedFile, Result
from mayfly.ticket import Backend, Ticket
from mayfly.window import Progress, Window

IN_FLIGHT = 1000


def new_name() -> str:
    return uuid.uuid4().hex[:20]


def _connect(settings: mayfly_settings.Settings) -> Backend:
    if settings.url:
        return Remote(settings)
    from mayfly.fleet import Fleet  # Only this needs the libraries for Kafka and Redis.

    return Fleet(settings)


def _close(backends: PerProcess[Backend]) -> None:
    if backend := backends.pop():
        backend.close()


class Client:
    """Runs jobs. It connects when first used, and any number of threads may share it.

    Settings, such as brokers="kafka:9092", go before MAYFLY_* variables and the configuration
    file. `kafka` holds librdkafka properties. With `url` and `token`, jobs go through a gateway.
    With `local`, jobs run on this machine through
    `command`, and a worker's settings are accepted too.
    """

    def __init__(
        self,
        *,
        local: bool = False,
        kafka: Mapping[str, object] | None = None,
        command: Sequence[str] = ("mayfly",),
        **settings: object,
    ) -> None:
        given = {k: mayfly_settings.as_text(v) for k, v in settings.items() if v is not None}
        if not local:
            mayfly_settings.refuse_unknown(given)
        loaded = mayfly_settings.load(given, kafka or {})
        if local and os.geteuid() and loaded.state_dir == mayfly_settings.Settings.state_dir:
            given["state_dir"] = mayfly_settings.own_state_dir()
            loaded = mayfly_settings.load(given, kafka or {})
        words = [command] if isinstance(command, str) else command
        carried = given if local else mayfly_settings.as_arguments(loaded)
        self._arguments: dict[str, Any] = {**carried, "local": local, "command": words}
        self._blobs = PerProcess(
            lambda: Blobs(loaded, Gateway(loaded) if loaded.url and not local else None)
        )
        self._backends: PerProcess[Backend] = PerProcess(
            lambda: Local(given, words) if local else _connect(loaded)
        )
        self._close = weakref.finalize(self, _close, self._backends)

    def __reduce__(self) -> tuple[object, tuple[()]]:
        """A copy has the same settings, and connections and jobs of its own."""
        return functools.partial(type(self), **self._arguments), ()

    @property
    def _backend(self) -> Backend:
        backend = self._backends.own  # First, so that a close after the check finds it.
        if not self._close.alive:
            raise Unavailable("the client is closed")
        return backend

    def _send(self, job: Mapping[str, object], parts: Parts | None, **defaults: str) -> Ticket:
        given = to_record(job)
        record = defaults | given
        offload(record, self._blobs.own)
        ticket = Ticket(record["batch"], record["id"], self)
        ticket.may_repeat = "batch" in given or bool(parts and ("id" in given or not parts.is_new))
        if parts:
            parts.begin(record)
        self._backend.send(record, ticket)
        if parts:
            parts.counts[ticket.batch] += 1
        return ticket

    def _parts(self, batch: str | None, window: Window) -> Parts:
        return Parts(self._backend.declare, batch or new_name(), not batch, window.total)

    def _send_or_reject(self, parts: Parts, number: int, job: Job) -> Ticket:
        try:
            ticket = self._send(job, parts, batch=parts.batch, id=str(number), lane="batch")
        except InvalidJob as error:
            given = job if isinstance(job, Mapping) else Job()
            id = number if given.get("id") is None else given["id"]
            ticket = Ticket(str(given.get("batch") or parts.batch), str(id))
            ticket.set_result(
                Result(
                    "rejected",
                    "request",
                    "invalid_job",
                    str(error),
                    id=ticket.id,
                    batch=ticket.batch,
                    labels=labels_of(job),
                )
            )
        if number == parts.total:  # The caller may stop at the last result, and never come back.
            parts.finish()
        return ticket

    def _withdraw(self, tickets: list[Ticket]) -> None:
        """Cancels jobs that nobody waits for. A failure must not hide the reason why not."""
        # A forked child unwinds its parent's loops when it exits.
        tickets = [ticket for ticket in tickets if ticket.process == Process.current()]
        try:
            if tickets and self._close.alive:
                self._backend.withdraw(tickets)
        except Unavailable as error:
            log.warning("abandoned jobs will still run: %s", error)

    def submit(self, **job: Unpack[Job]) -> Ticket:
        """Sends one job, and returns its future result."""
        # An id that is given names the job only within a batch that is given too.
        return self._send(job, None, batch=new_name(), id=new_name(), lane="interactive")

    def run(self, *, wait: float | None = None, **job: Unpack[Job]) -> Result:
        """Runs one job, and returns the verdict on its program, pass or fail.

        With no verdict it raises PlatformError, Rejected or Cancelled. After `wait` seconds it
        cancels the job and raises TimeoutError. An interrupt cancels the job too.
        """
        ticket = self.submit(**job)
        try:
            result = ticket.result(wait)
        except concurrent.futures.TimeoutError:
            raise TimeoutError(f"no result in {wait} s; see `mayfly status`") from None
        finally:
            self._withdraw([] if ticket.done() else [ticket])
        result.check()
        return result

    def map(
        self,
        jobs: Iterable[Job],
        *,
        batch: str | None = None,
        in_flight: int = IN_FLIGHT,
        ordered: bool = False,
        progress: bool | Progress = False,
    ) -> Generator[Result, None, None]:
        """Yields one result for each job, as each arrives or else `ordered`.

        A job's id defaults to its position, from 1. Results without a verdict are yielded too,
        and reading their `ok` raises. Leaving the loop early cancels the jobs in flight.
        """
        window = Window(jobs, in_flight, ordered, progress)
        parts = self._parts(batch, window)
        arrival = threading.Event()

        def next_results() -> Iterable[Result]:
            arrival.wait()
            arrival.clear()
            return window.take()

        try:
            for number, job in enumerate(jobs, 1):
                window.add(self._send_or_reject(parts, number, job), arrival.set)
                yield from window.take()
                while window.is_full:
                    yield from next_results()
            parts.finish()
            while window.open:
                yield from next_results()
        finally:
            parts.stop()
            self._withdraw(window.close())

    def _open(self, wait: float | None, terms: Mapping[str, object], job: Job) -> Steps[Calls]:
        terms = {name: value for name, value in terms.items() if value is not None}
        id = job.get("id")
        if id is not None and (terms or len(job) > 1):
            raise InvalidJob("id: attaches to an episode that is open, so it takes no other field")
        calls = Calls(lambda: self._backend, lambda: self._blobs.own, new_name())
        if id is None:
            whole = {**job, "episode": {**(job.get("episode") or {}), **terms}}
            calls.ticket = self._send(
                whole, None, batch=new_name(), id=calls.id, lane="interactive"
            )
            calls.id = "/".join(filter(None, (job.get("tenant"), calls.id)))
        else:
            calls.id = str(id)
        try:
            yield from calls.open(wait)
        except BaseException:
            self._withdraw([calls.ticket] if calls.ticket and not calls.ticket.done() else [])
            raise
        return calls

    def episode(
        self,
        *,
        wait: float | None = None,
        idle_timeout: Duration | None = None,
        lifetime: Duration | None = None,
        **job: Unpack[Job],
    ) -> Episode:
        """Opens a jail that serves calls until it is closed. With `id`, attaches to an open one.

        It raises as `run` does, and after `wait` seconds with no free worker, TimeoutError.
        """
        terms = {"idle_timeout": idle_timeout, "lifetime": lifetime}
        return Episode(drive(self._open(wait, terms, job)))

    def cancel(self, batch: str, id: str | int | None = None) -> None:
        """Cancels one job or a whole batch, queued or running, if it was sent before this call."""
        self._backend.cancel(batch, None if id is None else str(id))

    def audit(self, id: str | int, batch: str | None = None) -> Audit | None:
        """The audit record of a job's latest run, in any batch unless one is named."""
        return self._backend.audit(batch, str(id))

    def upload(self, data: str | bytes | Path) -> dict[str, str]:
        """Puts data in the blob store, and returns content for `files`, `stdin` or a case."""
        return {"blob": self._blobs.own.put(data)}

    def read(self, file: CollectedFile) -> bytes:
        """The content of one of a result's `files`."""
        return self._blobs.own.get(file.blob) if file.blob else file.data or b""

    def close(self) -> None:
        """Ends the calls that still wait. Jobs that a fleet already has will still run."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
