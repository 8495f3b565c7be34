"""Jobs on this machine, through `mayfly submit --local`.

That command reads all its jobs before it runs one, so jobs go to it in rounds: whenever a slot is
free, a new process takes all the waiting jobs of one batch.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import fastavro

from mayfly.errors import MayflyError, Unavailable
from mayfly.forks import no_forks
from mayfly.job import Record
from mayfly.result import Audit, Result, audit_of, latest, result_of
from mayfly.settings import Settings, variable_of
from mayfly.ticket import Ticket
from mayfly.wire import encode_job, own_schema

COMPLAINT_MAX_BYTES = 2000
STOP_WAIT_S = 5

Entry = tuple[Record, Ticket]


@dataclass(eq=False)
class Round:
    batch: str
    open: dict[str, Entry] = field(default_factory=dict)  # By id.
    process: subprocess.Popen[bytes] | None = None
    cancelled: bool = False


def _cancelled(record: Record) -> Result:
    echoed = {name: record.get(name) for name in ("id", "batch", "session", "labels")}
    words = {"reason": "cancelled", "message": "The job was cancelled."}
    return result_of({**echoed, **words, "status": "cancelled", "fault": "none"})


def _tail(stream: IO[bytes]) -> str:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - COMPLAINT_MAX_BYTES))
    return stream.read().decode(errors="replace").strip()


class Local:
    def __init__(
        self, settings: Settings, given: Mapping[str, str], command: Sequence[str]
    ) -> None:
        self.command = list(command)
        self.env = os.environ | {variable_of(name): value for name, value in given.items()}
        self.slots = int(settings.slots or len(os.sched_getaffinity(0)))
        self.changed = threading.Condition()  # Guards the rest.
        self.waiting: list[Entry] = []
        self.rounds: set[Round] = set()
        self.closed = False

    def send(self, record: Record, ticket: Ticket) -> None:
        encode_job(record)  # A job that is too large fails here, as it does for a fleet.
        with self.changed:
            if self.closed:
                raise Unavailable("the client is closed")
            self.waiting.append((record, ticket))
            self._start_round()

    def _start_round(self) -> None:
        # A round that has no process yet is about to take what is waiting.
        starting = any(not each.process for each in self.rounds)
        if self.waiting and not starting and sum(len(r.open) for r in self.rounds) < self.slots:
            new = Round(self.waiting[0][1].batch)
            self.rounds.add(new)
            threading.Thread(target=self._serve, args=(new,), name="mayfly", daemon=True).start()

    def _launch(self, new: Round, complaints: IO[bytes]) -> subprocess.Popen[bytes]:
        with self.changed, no_forks, tempfile.TemporaryFile() as jobs:
            others = []
            for record, ticket in self.waiting:
                if ticket.batch == new.batch and ticket.id not in new.open:
                    new.open[ticket.id] = (record, ticket)
                else:
                    others.append((record, ticket))
            self.waiting = others
            fastavro.writer(jobs, own_schema("job").parsed, [job for job, _ in new.open.values()])
            jobs.seek(0)
            new.process = subprocess.Popen(
                [*self.command, "submit", "--local", "--keep-going", f"--batch={new.batch}", "-"],
                stdin=jobs,
                stdout=subprocess.PIPE,
                stderr=complaints,
                env=self.env,
            )
            self._start_round()
            return new.process

    def _relay(self, current: Round) -> str:
        """Completes tickets as results arrive, and returns what the process said of itself."""
        with tempfile.TemporaryFile() as complaints:
            with self._launch(current, complaints) as process:
                for line in process.stdout or ():
                    result = result_of(json.loads(line))
                    with self.changed:
                        _, ticket = current.open.pop(result.id)
                        self._start_round()
                    ticket.set_result(result)
            return _tail(complaints) or f"it exited with {process.returncode}"

    def _serve(self, current: Round) -> None:
        try:
            cause = self._relay(current)
        except FileNotFoundError:
            cause = f"{self.command[0]} is not installed, or not on PATH"
        except Exception as error:  # Whatever it is, nobody may be left waiting.
            cause = repr(error)
        with self.changed:
            self.rounds.remove(current)
            self._start_round()
            self.changed.notify_all()
        for record, ticket in current.open.values():
            if current.cancelled:
                ticket.set_result(_cancelled(record))
            else:
                ticket.set_exception(Unavailable(f"cannot run jobs on this machine: {cause}"))

    def _stop(self, chosen: Callable[[Ticket], bool]) -> bool:
        """Returns False if a chosen job was left, since it shares its process with others."""
        complete = True
        with self.changed:
            dropped = [entry for entry in self.waiting if chosen(entry[1])]
            self.waiting = [entry for entry in self.waiting if not chosen(entry[1])]
            for each in self.rounds:
                hits = [chosen(ticket) for _, ticket in each.open.values()]
                if any(hits) and all(hits) and each.process:
                    each.cancelled = True
                    each.process.send_signal(signal.SIGINT)
                elif any(hits):
                    complete = False
        for record, ticket in dropped:
            ticket.set_result(_cancelled(record))
        return complete

    def cancel(self, batch: str, id: str | None) -> None:
        if not self._stop(lambda ticket: ticket.batch == batch and id in (None, ticket.id)):
            raise MayflyError(
                f"{id} started together with other jobs, and local mode can only cancel them all; "
                "leave out the id"
            )

    def withdraw(self, tickets: list[Ticket]) -> None:
        self._stop(set(tickets).__contains__)

    def audit(self, batch: str | None, id: str) -> Audit | None:
        with tempfile.TemporaryDirectory() as folder:
            export = Path(folder, "audit.avro")
            words = ["log", "--local", f"--export={export}"] + [f"--batch={batch}"] * bool(batch)
            try:
                with no_forks:
                    process = subprocess.Popen(
                        self.command + words,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.PIPE,
                        env=self.env,
                    )
            except OSError as error:
                raise Unavailable(f"cannot read the local audit records: {error}") from None
            complaint = process.communicate()[1]
            if process.returncode:
                raise Unavailable(complaint.decode(errors="replace").strip())
            with export.open("rb") as stream:
                audits = (
                    audit_of(each) for each in fastavro.reader(stream) if isinstance(each, dict)
                )
                return latest(audit for audit in audits if audit.result.id == id)

    def close(self) -> None:
        with self.changed:
            self.closed = True
        self._stop(lambda _: True)
        with self.changed:
            self.changed.wait_for(lambda: not self.rounds, STOP_WAIT_S)
