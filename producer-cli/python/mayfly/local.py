"""Jobs on this machine, through one `mayfly pipe` that lasts as long as the client."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import queue
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import fastavro

from mayfly.errors import Unavailable
from mayfly.forks import no_forks
from mayfly.job import Record
from mayfly.manifest import Part
from mayfly.result import Audit, Result, audit_of, latest, result_of
from mayfly.settings import variable_of
from mayfly.ticket import Listener, Ticket, failed_reply
from mayfly.wire import encode_job, own_schema

COMPLAINT_MAX_BYTES = 2000
STOP_WAIT_S = 5

Entry = tuple[Record, Ticket, Record]  # The last is the message that sends the job.


def _cancelled(record: Record) -> Result:
    echoed = {name: record.get(name) for name in ("id", "batch", "session", "labels")}
    words = {"reason": "cancelled", "message": "The job was cancelled."}
    return result_of({**echoed, **words, "status": "cancelled", "fault": "none"})


def _tail(stream: IO[bytes]) -> str:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - COMPLAINT_MAX_BYTES))
    return stream.read().decode(errors="replace").strip()


def _write(lines: queue.SimpleQueue[Record | None], peer: socket.socket) -> None:
    """In a thread of its own, so that a callback which sends a job cannot hold up the reading."""
    with contextlib.suppress(OSError):  # The reader learns why.
        for message in iter(lines.get, None):
            peer.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)
        peer.shutdown(socket.SHUT_WR)  # Unlike closing, this works while a forked child has it too.


class Local:
    def __init__(self, given: Mapping[str, str], command: Sequence[str]) -> None:
        self.command = list(command)
        self.env = os.environ | {variable_of(name): value for name, value in given.items()}
        self.lock = threading.RLock()  # Guards the rest. A `map` may be collected while it is held.
        # By batch and id. Only the first of each has been sent, so that a repeat finds its verdict.
        self.open: dict[tuple[str, str], list[Entry]] = {}
        self.listeners: dict[str, Listener] = {}  # By their calls' keys.
        self.lines: queue.SimpleQueue[Record | None] = queue.SimpleQueue()
        self.reader: threading.Thread | None = None
        self.closed = False

    def _launch(self, words: list[str], **streams: Any) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(self.command + words, env=self.env, **streams)
        except FileNotFoundError:
            raise Unavailable(f"{self.command[0]} is not installed, or not on PATH") from None
        except OSError as error:
            raise Unavailable(f"cannot start {self.command[0]}: {error}") from None

    def _tell(self, message: Record) -> None:
        """With the lock held. Starts the process, at first or after it has died."""
        if not self.reader:
            self.lines.put({"schema": own_schema("job").text})
            self.reader = threading.Thread(target=self._serve, name="mayfly", daemon=True)
            self.reader.start()
        self.lines.put(message)

    def _settle(self, result: Result) -> None:
        with self.lock:
            (_, ticket, _), *repeats = self.open.pop((result.batch, result.id))
            if repeats:
                self.open[result.batch, result.id] = repeats
                self.lines.put(repeats[0][2])
        ticket.set_result(result)

    def _hear(self, message: Record) -> None:
        if "key" not in message:
            self._settle(result_of(message))
        elif "reply" in message:
            self.listeners.pop(message["key"])(message)
        else:
            self.listeners[message["key"]](message)

    def _relay(self) -> str:
        """Completes tickets as results arrive, and returns what the process said of itself."""
        with tempfile.TemporaryFile() as complaints:
            with no_forks:
                ours, theirs = socket.socketpair()
                with theirs:
                    process = self._launch(["pipe"], stdin=theirs, stdout=theirs, stderr=complaints)
            ours.setblocking(True)  # Whatever the default timeout is.
            writer = threading.Thread(
                target=_write, args=(self.lines, ours), name="mayfly", daemon=True
            )
            writer.start()
            with ours, process, open(ours.fileno(), "rb", closefd=False) as results:
                try:
                    with contextlib.suppress(ConnectionResetError):
                        for line in results:
                            self._hear(json.loads(line))
                finally:
                    ours.shutdown(socket.SHUT_RDWR)
                    self.lines.put(None)
                    writer.join()
            return _tail(complaints) or f"it exited with {process.returncode}"

    def _serve(self) -> None:
        try:
            cause = self._relay()
        except Exception as error:  # Whatever it is, nobody may be left waiting.
            cause = str(error) if isinstance(error, Unavailable) else repr(error)
        with self.lock:
            tickets = [ticket for entries in self.open.values() for _, ticket, _ in entries]
            self.open, self.lines, self.reader = {}, queue.SimpleQueue(), None
            listeners, self.listeners = self.listeners, {}
        for listener in listeners.values():
            words = "the client was closed" if self.closed else cause
            reason = "calls_unavailable" if self.closed else "episode_lost"
            listener({"reply": failed_reply(reason, f"The call was cut short: {words}")})
        for ticket in tickets:
            ticket.set_exception(
                Unavailable(
                    "the client was closed before the job's result came"
                    if self.closed
                    else f"cannot run jobs on this machine: {cause}"
                )
            )

    def send(self, record: Record, ticket: Ticket) -> None:
        job = base64.b64encode(encode_job(record)).decode()
        message = {"job": job, "may_repeat": ticket.may_repeat}
        with self.lock:
            if self.closed:
                raise Unavailable("the client is closed")
            entries = self.open.setdefault((ticket.batch, ticket.id), [])
            entries.append((record, ticket, message))
            if len(entries) == 1:
                self._tell(message)
            else:
                message["may_repeat"] = True

    def dial(self, message: Record, listener: Listener) -> None:
        with self.lock:
            if self.closed:
                raise Unavailable("the client is closed")
            self.listeners[message["key"]] = listener
            self._tell(message)

    def declare(self, part: Part) -> None:
        fields = {"first_id": part.first_id, "count": part.count, "sent": part.state == "sent"}
        with self.lock:
            if part.state != "stopped" and not self.closed:
                self._tell({"part": part.batch, **fields})

    def _stop(self, chosen: Callable[[Ticket], bool]) -> None:
        dropped: list[Entry] = []
        with self.lock:
            for (batch, id), entries in self.open.items():
                dropped += [entry for entry in entries[1:] if chosen(entry[1])]
                entries[1:] = [entry for entry in entries[1:] if not chosen(entry[1])]
                if chosen(entries[0][1]):
                    self.lines.put({"cancel": batch, "id": id})
        for record, ticket, _ in dropped:
            ticket.set_result(_cancelled(record))

    def cancel(self, batch: str, id: str | None) -> None:
        self._stop(lambda ticket: ticket.batch == batch and id in (None, ticket.id))

    def withdraw(self, tickets: list[Ticket]) -> None:
        self._stop(set(tickets).__contains__)

    def audit(self, batch: str | None, id: str) -> Audit | None:
        with tempfile.TemporaryDirectory() as folder:
            export = Path(folder, "audit.avro")
            words = ["log", "--local", f"--export={export}"] + [f"--batch={batch}"] * bool(batch)
            with no_forks:
                process = self._launch(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            complaint = process.communicate()[1]
            if process.returncode:
                raise Unavailable(complaint.decode(errors="replace").strip())
            with export.open("rb") as stream:
                audits = (
                    audit_of(each) for each in fastavro.reader(stream) if isinstance(each, dict)
                )
                return latest(audit for audit in audits if audit.result.id == id)

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self.lines.put(None)
            reader = self.reader
        if reader and reader is not threading.current_thread():
            reader.join(STOP_WAIT_S)
