"""The bookkeeping of a `map`: which jobs are in flight, which results are due, and progress."""

from __future__ import annotations

import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sized

from mayfly.result import Result
from mayfly.ticket import Ticket

REDRAW_S = 0.2
LOG_LINE_EVERY_S = 10

# Called after each result with the number done, and the total if that is known.
Progress = Callable[[int, int | None], object]


class Meter:
    """A line on stderr: redrawn on a terminal, and repeated now and then elsewhere."""

    def __init__(self, total: int | None) -> None:
        self.total = total
        self.counts: Counter[str] = Counter()
        self.started_at = self.drawn_at = time.monotonic()

    def add(self, result: Result) -> None:
        self.counts[result.status] += 1
        if time.monotonic() - self.drawn_at > (
            REDRAW_S if sys.stderr.isatty() else LOG_LINE_EVERY_S
        ):
            self.draw(final=False)

    def draw(self, final: bool) -> None:
        self.drawn_at = time.monotonic()
        done = self.counts.total()
        rate = done / max(self.drawn_at - self.started_at, 1e-3)
        parts = [f"{done}/{self.total} done" if self.total else f"{done} done", f"{rate:.1f}/s"]
        if self.total and done and not final:
            parts.append(f"{(self.total - done) / rate:.0f} s left")
        line = ", ".join(parts + [f"{n} {status}" for status, n in self.counts.most_common()])
        terminal = sys.stderr.isatty()
        line = f"\r{line}\x1b[K" if terminal else line
        print(line, end="\n" if final or not terminal else "", file=sys.stderr, flush=True)


class Window:
    """For one thread or task. A job is in flight until its result has been handed over."""

    def __init__(self, jobs: object, size: int, ordered: bool, progress: bool | Progress) -> None:
        if size < 1:
            raise ValueError("in_flight must be at least 1")
        self.size = size
        self.ordered = ordered
        self.total = len(jobs) if isinstance(jobs, Sized) else None
        self.meter = Meter(self.total) if progress is True else None
        self.report = progress if callable(progress) else None
        self.open: set[Ticket] = set()
        self.due: deque[Ticket] = deque()  # In the order in which results are to come out.
        self.done = 0

    @property
    def is_full(self) -> bool:
        return len(self.open) >= self.size

    def add(self, ticket: Ticket, wake: Callable[[], object]) -> None:
        """`wake` is called, from any thread, when the ticket is done."""
        self.open.add(ticket)
        if self.ordered:
            self.due.append(ticket)
        else:
            ticket.add_done_callback(lambda _: self.due.append(ticket))
        ticket.add_done_callback(lambda _: wake())

    def take(self) -> Iterator[Result]:
        """The results that are ready. It does not wait."""
        while self.due and self.due[0].done():
            ticket = self.due.popleft()
            self.open.remove(ticket)
            result = ticket.result()
            self.done += 1
            if self.meter:
                self.meter.add(result)
            if self.report:
                self.report(self.done, self.total)
            yield result

    def close(self) -> list[Ticket]:
        """Returns the jobs that nobody waits for any more."""
        if self.meter:
            self.meter.draw(final=True)
        return [ticket for ticket in self.open if not ticket.done()]
