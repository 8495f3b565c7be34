"""What a `map` says of the jobs that it adds to a batch, so that readers know when it is whole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from mayfly.forks import Process
from mayfly.job import Record


@dataclass(frozen=True)
class Part:
    batch: str
    first_id: str  # Names the part, so that sending it again replaces its record.
    is_new: bool  # The batch's name was made up just now, so nothing of it came before.
    count: int  # Until it is sent, 0 stands for a number that is not known.
    state: str = "sending"  # Then "sent", or "stopped" if the rest will not come.


class Parts:
    """Those of one `map`: one, unless its jobs name batches of their own."""

    def __init__(
        self, declare: Callable[[Part], None], batch: str, is_new: bool, total: int | None
    ) -> None:
        self.declare = declare
        self.batch = batch
        self.is_new = is_new
        self.total = total or 0
        self.process = Process.current()
        self.open: dict[str, Part] = {}
        self.counts: dict[str, int] = {}

    def begin(self, record: Record) -> None:
        """Before each job is sent."""
        if (batch := record["batch"]) not in self.open:
            own = batch == self.batch
            part = Part(batch, record["id"], own and self.is_new, self.total if own else 0)
            self.declare(part)
            self.open[batch], self.counts[batch] = part, 0

    def finish(self) -> None:
        while self.open:
            batch, part = self.open.popitem()
            self.declare(replace(part, count=self.counts[batch], state="sent"))

    def stop(self) -> None:
        # A forked child unwinds its parent's loops when it exits.
        while self.open and self.process == Process.current():
            self.declare(replace(self.open.popitem()[1], state="stopped"))
