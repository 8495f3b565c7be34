"""What each call to an episode sends, and what it makes of the reply.

Each is a generator that yields what it waits for, so the plain and the asyncio episode share them.
"""

from __future__ import annotations

import base64
import codecs
import errno
import io
import json
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from mayfly import folders
from mayfly.blobs import Blobs, size_of
from mayfly.errors import InvalidJob, Unavailable
from mayfly.job import Content, Duration, Record, call_to_json
from mayfly.offload import PREFER_STORE_BYTES
from mayfly.result import Result, Run, run_of
from mayfly.ticket import Backend, Ticket

STORELESS_INLINE_MAX_BYTES = 4 << 20
MESSAGE_MAX_BYTES = 11 << 20
KNOCK_MAX_S = 0.05
RESULT_WAIT_S = 30

T = TypeVar("T")
# It yields a future and the most seconds to wait for it, and is resumed when either is over.
Steps = Generator[tuple["Future[Any]", float | None], None, T]
OnOutput = Callable[[str, str], object]  # Is given "stdout" or "stderr", and the text.
Place = str | os.PathLike[str]


class OutputOptions(TypedDict, total=False):
    timeout: Duration | None
    limit: int | str | None
    on_output: OnOutput | None


class ExecOptions(OutputOptions, total=False):
    stdin: Content | None
    cwd: Place | None
    env: Mapping[str, str] | None
    user: str | int | None
    terminal: bool


class FileOptions(TypedDict, total=False):
    user: str | int | None
    timeout: Duration | None


class ReadOptions(FileOptions, total=False):
    limit: int | str | None


class WriteOptions(FileOptions, total=False):
    mode: int | None


@dataclass(frozen=True)
class PythonRun(Run):
    value: str | None = None  # The repr of the last expression, unless that is None.
    images: list[bytes] = field(default_factory=list, repr=False)  # PNG.
    interpreter_lost: bool = False


class Listening:
    """Gathers one call's messages. A callback's exception is raised by the call."""

    def __init__(self, on_output: OnOutput | None) -> None:
        self.on_output = on_output
        self.reply: Future[Record] = Future()
        self.reply.set_running_or_notify_cancel()
        self.output = {"stdout": bytearray(), "stderr": bytearray()}
        decoder = codecs.getincrementaldecoder("utf-8")
        self.decoders = {name: decoder(errors="replace") for name in self.output}

    def __call__(self, message: Record) -> None:
        if self.reply.done():
            return
        if "reply" in message:
            streamed = {f"{n}_base64": base64.b64encode(x) for n, x in self.output.items() if x}
            self.reply.set_result(message["reply"] | streamed)
        for name in self.output.keys() & message.keys():
            chunk = base64.b64decode(message[name])
            self.output[name] += chunk
            try:
                if self.on_output and (text := self.decoders[name].decode(chunk)):
                    self.on_output(name, text)
            except Exception as error:
                self.reply.set_exception(error)


def _checked(reply: Record) -> Record:
    if reply.get("reason") == "file_error":
        raise OSError(getattr(errno, reply["errno"], errno.EIO), reply["cause"], reply["path"])
    if reply.get("reason") == "calls_unavailable":
        raise Unavailable(reply["message"])
    run_of(reply).check()
    return reply


def _completed(reply: Record, path: object) -> Record:
    """For a call on files, which has no result in which to say that it was stopped."""
    if reply["status"] != "ok":
        codes = {"timeout": errno.ETIMEDOUT, "memory_limit": errno.ENOMEM}
        raise OSError(codes.get(reply["status"], errno.EIO), reply["message"], path)
    return reply


class Calls:
    def __init__(self, backend: Callable[[], Backend], blobs: Callable[[], Blobs], id: str) -> None:
        self.backend, self.blobs, self.id = backend, blobs, id
        self.ticket: Ticket | None = None  # Only whoever opened the episode has it.

    def _dial(self, call: Record, listening: Listening) -> str:
        message = {"to": self.id, "key": uuid.uuid4().hex, "call": call}
        if len(json.dumps(message)) > MESSAGE_MAX_BYTES:
            raise InvalidJob("the call is over 11m; write the text to a file")
        self.backend().dial(
            message | ({"batch": self.ticket.batch} if self.ticket else {}), listening
        )
        return str(message["key"])

    def _ask(self, call: Record, on_output: OnOutput | None = None) -> Steps[Record]:
        listening = Listening(on_output)
        key = self._dial(call | ({"stream": True} if on_output else {}), listening)
        try:
            yield listening.reply, None
            return listening.reply.result()
        except BaseException:
            self._dial({"kind": "cancel", "target": key}, Listening(None))
            raise

    def _call(self, kind: str, on_output: OnOutput | None = None, **fields: Any) -> Steps[Record]:
        call = call_to_json(fields)
        if isinstance(data := call.get("data"), str | bytes | Path):
            blobs = self.blobs()
            if size_of(data) > (
                PREFER_STORE_BYTES if blobs.is_shared else STORELESS_INLINE_MAX_BYTES
            ):
                call["data"] = {"blob": blobs.put(data)}
            else:
                data = data.read_bytes() if isinstance(data, Path) else data
                raw = data.encode() if isinstance(data, str) else data
                call["data"] = {"base64": base64.b64encode(raw).decode()}
        return _checked((yield from self._ask({"kind": kind, **call}, on_output)))

    def _on_files(self, kind: str, path: Place, **fields: Any) -> Steps[Record]:
        return _completed((yield from self._call(kind, path=path, **fields)), path)

    def _data(self, reply: Record) -> bytes:
        data = reply["data"]
        return (
            self.blobs().get(data["blob"]) if "blob" in data else base64.b64decode(data["base64"])
        )

    def open(self, wait: float | None) -> Steps[None]:
        """Knocks until the episode answers, or its job has a result."""
        started = time.monotonic()
        while True:
            reply = yield from self._ask({"kind": "ready"})
            if not self.ticket or reply["status"] == "ok" or reply["reason"] == "calls_unavailable":
                _checked(reply)
                return
            waited = time.monotonic() - started
            yield self.ticket, min(waited / 16 + 0.0005, KNOCK_MAX_S)
            if self.ticket.done():
                self.ticket.result().check()
                raise Unavailable(f"the episode did not open: {self.ticket.result().message}")
            if wait is not None and waited > wait:
                raise TimeoutError(f"no worker opened the episode in {wait} s; see `mayfly status`")

    def exec(self, command: str | Sequence[str], options: Mapping[str, Any]) -> Steps[Run]:
        fields = {"data" if name == "stdin" else name: each for name, each in options.items()}
        fields["command" if isinstance(command, str) else "argv"] = command
        return run_of((yield from self._call("exec", **fields)))

    def python(self, code: str, options: Mapping[str, Any]) -> Steps[PythonRun]:
        reply = yield from self._call("python", code=code, **options)
        images = [base64.b64decode(image) for image in reply.get("images", [])]
        return run_of(reply | {"images": images}, PythonRun)

    def read(self, path: Place, options: Mapping[str, Any]) -> Steps[bytes]:
        return self._data((yield from self._on_files("read", path, **options)))

    def write(self, path: Place, data: Content, options: Mapping[str, Any]) -> Steps[None]:
        yield from self._on_files("write", path, data=data, **options)

    def upload(self, source: Place, target: Place, options: Mapping[str, Any]) -> Steps[None]:
        source = Path(source)
        if not source.is_dir():
            own = {"name": source.name, "mode": source.stat().st_mode & 0o777}
            yield from self._on_files("write", target, data=source, **own, **options)
            return
        with tempfile.NamedTemporaryFile() as archive:
            folders.pack(source, Path(archive.name))
            yield from self._on_files("upload", target, data=Path(archive.name), **options)

    def download(
        self, source: Place, target: Place, options: Mapping[str, Any]
    ) -> Steps[list[dict[str, str]]]:
        target = Path(target)
        try:
            reply = yield from self._on_files("read", source, **options)
        except IsADirectoryError:
            reply = yield from self._on_files("download", source, **options)
            folders.unpack(self._data(reply), target)
            return list(reply["skipped_files"])
        target = target / Path(source).name if target.is_dir() else target
        target.parent.mkdir(parents=True, exist_ok=True)
        folders.write_file(target, io.BytesIO(self._data(reply)), reply["mode"])
        return []

    def save(self) -> Steps[str]:
        return str(_completed((yield from self._call("save")), None)["digest"])

    def close(self) -> Steps[Result | None]:
        if not self.ticket or not self.ticket.done():
            reply = yield from self._ask({"kind": "close"})
            if reply["reason"] == "calls_unavailable":
                _checked(reply)
        if not self.ticket:
            return None
        yield self.ticket, RESULT_WAIT_S
        return self.ticket.result() if self.ticket.done() else None
