"""Jobs through a gateway, which needs only HTTP.

The jobs that are queued together travel in one request, a flow, whose answer is their results. A
flow that breaks sends its unanswered jobs again, under the same names, so that none runs twice.
"""

from __future__ import annotations

import contextlib
import functools
import http.client
import io
import json
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import fastavro

from mayfly.blobs import Data, open_data, size_of
from mayfly.errors import Unavailable, log
from mayfly.job import Record
from mayfly.manifest import Part
from mayfly.result import Audit, audit_of, latest, result_of
from mayfly.settings import Settings
from mayfly.ticket import Listener, Ticket, failed_reply
from mayfly.wire import encode_job, own_schema

FLOW_MAX_JOBS = 1024
FLOW_MAX_BYTES = 4 << 20
PATIENCE_S = 30  # For a gateway that has answered before.
PAUSE_S = 0.2
FRUITLESS_MAX = 3  # Answers in a row that break before a result.
CLOSED = "the client was closed before the job's result came"

Sending = tuple[Record, Ticket, int]  # The last is the job's size.
FlowJobs = dict[tuple[str, str], Sending]


class NotFound(Unavailable):
    """The gateway has no such job, batch or blob for this tenant."""


class Gateway:
    """Makes requests. Safe from any thread. Its URL may hold a token, and is never quoted."""

    def __init__(self, settings: Settings) -> None:
        self.url = urlsplit(settings.url)
        if self.url.scheme not in ("http", "https") or not self.url.hostname:
            raise ValueError("url: must begin with http:// or https://")
        token = settings.token.strip()
        if not token.isprintable():
            raise ValueError("token: holds a line break or a control code")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.timeout_s = settings.timeout_s
        self.patience_s = 0
        self.sockets: set[socket.socket] = set()
        self.closed = False

    def _ask(self, stack: contextlib.ExitStack, method: str, path: str, body: Data | None) -> Any:
        is_plain = self.url.scheme == "http"
        kind = http.client.HTTPConnection if is_plain else http.client.HTTPSConnection
        connection = kind(self.url.netloc.rpartition("@")[2], timeout=self.timeout_s)
        stack.callback(connection.close)
        connection.connect()
        connection.sock.settimeout(None)
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.sockets.add(connection.sock)
        stack.callback(self.sockets.discard, connection.sock)
        if self.closed:
            raise Unavailable(CLOSED)
        with open_data(body or b"") as stream:
            headers = self.headers | {"Content-Length": str(size_of(body or b""))}
            content = body if isinstance(body, bytes) else stream
            connection.request(method, self.url.path.rstrip("/") + path, content, headers)
        return stack.enter_context(connection.getresponse())

    @staticmethod
    def _refusal(answer: http.client.HTTPResponse) -> Unavailable:
        if answer.status == 401:
            return Unavailable("the gateway refuses the token; set MAYFLY_TOKEN")
        try:
            return (NotFound if answer.status == 404 else Unavailable)(json.load(answer)["error"])
        except (ValueError, LookupError, TypeError):
            return Unavailable(f"the gateway answers with HTTP {answer.status}")

    def open(
        self, method: str, path: str, body: Data | None = None
    ) -> tuple[Any, contextlib.ExitStack]:
        """A successful answer that has begun, and what closes it. Tries again if that may help."""
        end = time.monotonic() + self.patience_s
        while True:
            with contextlib.ExitStack() as stack:
                try:
                    answer = self._ask(stack, method, path, body)
                    self.patience_s = PATIENCE_S
                    if answer.status < 300:
                        return answer, stack.pop_all()
                    failure = self._refusal(answer)
                    if answer.status < 502:
                        raise failure
                except (OSError, http.client.HTTPException) as error:
                    failure = Unavailable(f"cannot reach the gateway: {error}")
            if self.closed or time.monotonic() >= end:
                raise Unavailable(CLOSED) if self.closed else failure
            time.sleep(PAUSE_S)

    def call(self, method: str, path: str, body: Data | None = None) -> bytes:
        answer, closing = self.open(method, path, body)
        try:
            with closing:
                return bytes(answer.read())
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"the gateway cut its answer short: {error!r}") from None

    def put(self, name: str, data: Data) -> None:
        """With `get`, it serves as a blob store."""
        stored = json.loads(self.call("POST", "/v1/blobs", data))["blob"]
        if stored != name.replace("-", ":"):
            raise Unavailable("a file changed while it was being stored")

    def get(self, name: str) -> bytes:
        return self.call("GET", f"/v1/blobs/{name.replace('-', ':')}")

    def close(self) -> None:
        self.closed = True
        for each in list(self.sockets):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)


def _records(answer: Any) -> Iterator[Any]:
    """Ends where the answer does, or where it breaks."""
    with contextlib.suppress(OSError, EOFError, ValueError, http.client.HTTPException):
        yield from fastavro.reader(answer)


def _fail(jobs: FlowJobs, error: Exception) -> None:
    for _, ticket, _ in jobs.values():
        ticket.set_exception(error if isinstance(error, Unavailable) else Unavailable(repr(error)))


class Remote:
    def __init__(self, settings: Settings) -> None:
        self.gateway = Gateway(settings)
        self.lock = threading.RLock()  # Guards the rest. A `map` may be collected while it is held.
        self.queue: deque[Sending | Callable[[], object]] = deque()
        self.sender: threading.Thread | None = None
        self.closed = False

    def _enqueue(self, item: Sending | Callable[[], object]) -> None:
        with self.lock:
            if self.closed:
                raise Unavailable("the client is closed")
            self.queue.append(item)
            if not self.sender:
                self.sender = threading.Thread(target=self._send_all, name="mayfly", daemon=True)
                self.sender.start()

    def _take(self) -> FlowJobs | Callable[[], object] | None:
        jobs: FlowJobs = {}
        size = 0
        with self.lock:
            if not self.queue:
                self.sender = None
                return None
            while self.queue and size < FLOW_MAX_BYTES and len(jobs) < FLOW_MAX_JOBS:
                item = self.queue[0]
                if jobs and (callable(item) or (item[1].batch, item[1].id) in jobs):
                    break
                self.queue.popleft()
                if callable(item):
                    return item
                jobs[item[1].batch, item[1].id] = item
                size += item[2]
        return jobs

    def _send_all(self) -> None:
        """One at a time, so that a cancellation or a manifest follows the jobs before it."""
        while taken := self._take():
            if callable(taken):
                taken()
                continue
            try:
                args = (taken, *self._post(taken))
                threading.Thread(target=self._read, args=args, name="mayfly", daemon=True).start()
            except Exception as error:  # Whatever it is, nobody may be left waiting.
                _fail(taken, error)

    def _post(self, jobs: FlowJobs) -> tuple[Any, contextlib.ExitStack]:
        body = io.BytesIO()
        fastavro.writer(body, own_schema("job").parsed, (record for record, _, _ in jobs.values()))
        return self.gateway.open("POST", "/v1/stream?format=avro&keep=true", body.getvalue())

    def _read(self, jobs: FlowJobs, answer: Any, closing: contextlib.ExitStack) -> None:
        fruitless = 0
        try:
            while True:
                with closing:
                    for result in map(result_of, _records(answer)):
                        fruitless = 0
                        jobs.pop((result.batch, result.id))[1].set_result(result)
                if not jobs:
                    return
                if (fruitless := fruitless + 1) == FRUITLESS_MAX:
                    raise Unavailable("the gateway gave up on the job; see `mayfly status`")
                answer, closing = self._post(jobs)
        except Exception as error:  # Whatever it is, nobody may be left waiting.
            _fail(jobs, error)

    def _in_turn(self, method: str, path: str, body: bytes | None = None) -> Future[None]:
        done: Future[None] = Future()

        def make() -> None:
            try:
                with contextlib.suppress(NotFound):
                    self.gateway.call(method, path, body)
                done.set_result(None)
            except Exception as error:  # The caller, if it waits, raises it.
                done.set_exception(error)

        self._enqueue(make)
        return done

    @staticmethod
    def _log_failure(what: str, done: Future[None]) -> None:
        if error := done.exception():
            log.warning("%s: %s", what, error)

    def _cancel(self, batch: str, id: str | None) -> Future[None]:
        if id is None:
            return self._in_turn("DELETE", f"/v1/batches/{quote(batch, safe='')}")
        return self._in_turn(
            "DELETE", f"/v1/jobs/{quote(id, safe='')}?{urlencode({'batch': batch})}"
        )

    def send(self, record: Record, ticket: Ticket) -> None:
        self._enqueue((record, ticket, len(encode_job(record))))

    def declare(self, part: Part) -> None:
        if part.state != "stopped":
            fields = {"first_id": part.first_id, "count": part.count, "sent": part.state == "sent"}
            path = f"/v1/batches/{quote(part.batch, safe='')}/parts"
            done = self._in_turn("POST", path, json.dumps(fields).encode())
            done.add_done_callback(functools.partial(self._log_failure, "a manifest was not kept"))

    def cancel(self, batch: str, id: str | None) -> None:
        self._cancel(batch, id).result()

    def withdraw(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            done = self._cancel(ticket.batch, ticket.id)
            done.add_done_callback(functools.partial(self._log_failure, "a job will still run"))

    def _converse(self, path: str, body: bytes, listener: Listener) -> Record:
        """Returns the reply. Asking again is safe, because of the call's key."""
        for _ in range(FRUITLESS_MAX):
            answer, closing = self.gateway.open("POST", path, body)
            with closing, contextlib.suppress(OSError, ValueError, http.client.HTTPException):
                for message in map(json.loads, answer):
                    if "reply" in message:
                        return dict(message["reply"])
                    listener(message)
        raise Unavailable("the gateway cut its answer short")

    def dial(self, message: Record, listener: Listener) -> None:
        query = {name: each for name, each in message.items() if name in ("key", "batch")}
        path = f"/v1/episodes/{quote(message['to'], safe='')}/calls?lines=true&{urlencode(query)}"

        def converse() -> None:
            try:
                reply = self._converse(path, json.dumps(message["call"]).encode(), listener)
            except Exception as error:  # Whatever it is, nobody may be left waiting.
                reply = failed_reply(
                    "calls_unavailable", f"The call may or may not have run: {error}"
                )
            listener({"reply": reply})

        threading.Thread(target=converse, name="mayfly", daemon=True).start()

    def audit(self, batch: str | None, id: str) -> Audit | None:
        query = urlencode({"id": id, "format": "avro"} | ({"batch": batch} if batch else {}))
        records: Any = fastavro.reader(io.BytesIO(self.gateway.call("GET", f"/v1/audit?{query}")))
        return latest(map(audit_of, records))

    def close(self) -> None:
        with self.lock:
            self.closed = True
            sender = self.sender
        if sender and sender is not threading.current_thread():
            sender.join(PATIENCE_S)
        self.gateway.close()
