"""Messages to episodes, through Redis. Each is repeated until it is answered.

That is safe, because its key lets the worker run it only once.
"""

from __future__ import annotations

import json
import threading
import time
import uuid
from dataclasses import dataclass, field
from importlib import resources

from mayfly.board import Board
from mayfly.errors import Unavailable
from mayfly.job import Record
from mayfly.ticket import Listener, failed_reply

REPEAT_S = 1.0
DOUBT_S = 1.9  # After Redis restarts, a worker takes this long to make itself known.
TROUBLE_MAX_S = 15.0
RETRY_S = 0.2


@dataclass
class Dialed:
    message: Record
    text: str
    listener: Listener
    sent: float = field(default_factory=time.monotonic)
    first_absent: float = 0.0
    last_absent: float = 0.0


class Dialer:
    def __init__(self, board: Board) -> None:
        self.board = board
        self.script = resources.files("mayfly").joinpath("dial.lua").read_text()
        self.name = uuid.uuid4().hex
        self.replies = f"{board.prefix}replies:{self.name}"
        self.changed = threading.Condition()  # Guards the rest.
        self.waiting: dict[str, Dialed] = {}
        self.known: set[str] = set()  # The episodes that have answered, and not yet ended.
        self.thread: threading.Thread | None = None
        self.closed = False

    def _send(self, dialed: Dialed) -> None:
        message, prefix = dialed.message, self.board.prefix
        keys = (f"{prefix}open:{message['to']}", self.replies)
        words = (prefix, dialed.text, message["key"], "", message.get("batch", ""))
        dialed.sent = time.monotonic()
        with self.board.connection() as redis:
            redis.eval(self.script, len(keys), *keys, *words)

    def dial(self, message: Record, listener: Listener) -> None:
        dialed = Dialed(message, json.dumps(message | {"reply_to": self.name}), listener)
        with self.changed:
            if self.closed:
                raise Unavailable("the client is closed")
            self.waiting[message["key"]] = dialed
            self.changed.notify()
            if not self.thread:
                self.thread = threading.Thread(target=self._serve, name="mayfly", daemon=True)
                self.thread.start()
        try:
            self._send(dialed)
        except Unavailable as error:
            if message["to"] not in self.known:  # Otherwise it sits out the outage.
                self._fail(dialed, "calls_unavailable", str(error))

    def _finish(self, dialed: Dialed, reply: Record) -> None:
        with self.changed:
            is_first = self.waiting.pop(dialed.message["key"], None)
            is_over = str(reply.get("reason")).startswith(("episode_", "unknown_ep", "closed"))
            (self.known.discard if is_over else self.known.add)(dialed.message["to"])
        if is_first:
            dialed.listener({"reply": reply})

    def _fail(self, dialed: Dialed, reason: str, message: str) -> None:
        self._finish(dialed, failed_reply(reason, message))

    def _hear_absence(self, dialed: Dialed, state: str) -> None:
        now, id = time.monotonic(), dialed.message["to"]
        if now - dialed.last_absent > DOUBT_S:
            dialed.first_absent = now
        dialed.last_absent = now
        if (state == "lost" or id in self.known) and now - dialed.first_absent < DOUBT_S:
            return
        if state == "lost" or id in self.known:
            cause = f"Episode {id} was lost with its worker, which died or was stopped."
            self._fail(dialed, "episode_lost", cause)
        else:
            cause = f"No episode is open under the id {id}; 'mayfly ps' lists those that are."
            self._fail(dialed, "unknown_episode", cause)

    def _listen(self) -> None:
        with self.board.connection() as redis:
            popped = redis.blpop([self.replies], REPEAT_S / 2)
        message = json.loads(popped[1]) if popped else {}
        if not (dialed := self.waiting.get(message.get("key", ""))):
            return
        if "state" in message:
            self._hear_absence(dialed, message["state"])
        elif "reply" in message:
            self._finish(dialed, message["reply"])
        else:
            dialed.listener(message)

    def _serve(self) -> None:
        well = time.monotonic()
        while True:
            with self.changed:
                if not self.waiting:
                    self.changed.wait_for(lambda: self.waiting or self.closed)
                    well = time.monotonic()
                if self.closed:
                    return
                waiting = list(self.waiting.values())
            try:
                for dialed in waiting:
                    if time.monotonic() - dialed.sent >= REPEAT_S:
                        self._send(dialed)
                self._listen()
                well = time.monotonic()
            except Unavailable as error:
                for dialed in waiting if time.monotonic() - well > TROUBLE_MAX_S else []:
                    cause = f"The call may or may not have run: {error}."
                    self._fail(dialed, "calls_unavailable", cause)
                time.sleep(RETRY_S)

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify()
            waiting = list(self.waiting.values())
        for dialed in waiting:
            self._fail(dialed, "calls_unavailable", "The client was closed during the call.")
