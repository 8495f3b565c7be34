"""A job on its way, and what carries it."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

from mayfly.forks import Process
from mayfly.job import Record
from mayfly.manifest import Part
from mayfly.result import Audit, Result, Source

# Is given each of an episode's messages about one call. The last has "reply".
Listener = Callable[[Record], None]


def failed_reply(reason: str, message: str) -> Record:
    status, fault = (
        ("rejected", "request") if reason == "unknown_episode" else ("error", "platform")
    )
    return {"status": status, "fault": fault, "reason": reason, "message": message}


class Ticket(Future[Result]):
    """The future result of a job. To stop the job, pass `batch` and `id` to Client.cancel."""

    def __init__(self, batch: str, id: str, client: object = None) -> None:
        super().__init__()
        self.batch = batch
        self.id = id
        self.source: Source | None = None  # Set once Kafka has the job.
        self.may_repeat = True  # False if its name was made up, so that no job has had it.
        self.process = Process.current()  # The only one in which it completes.
        self._client = client  # A client closes when it is dropped, which must not be yet.
        self.set_running_or_notify_cancel()


class Backend(Protocol):
    """A fleet, a gateway or this machine. Every method is safe from any thread."""

    def send(self, record: Record, ticket: Ticket) -> None:
        """Either raises, or completes the ticket exactly once."""

    def declare(self, part: Part) -> None:
        """Records a part of a batch, after the jobs that were sent before this call."""

    def cancel(self, batch: str, id: str | None) -> None: ...

    def withdraw(self, tickets: list[Ticket]) -> None:
        """Cancels these jobs, and no others of their batch."""

    def dial(self, message: Record, listener: Listener) -> None:
        """Sends {"to", "key", "call"} to an episode. Either raises, or gives exactly one reply."""

    def audit(self, batch: str | None, id: str) -> Audit | None: ...

    def close(self) -> None:
        """Fails the tickets that are still open."""
