"""Results and audit records. Their fields are those of the schemas."""

from __future__ import annotations

import base64
import functools
import json
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, TypeVar

from mayfly.errors import Cancelled, PlatformError, Rejected

T = TypeVar("T")
ONLY_IN_A_CASE = ("name", "checker_message", "returned")
UNDECODED = re.compile("[\udc80-\udcff]")
R = TypeVar("R", bound="Run")


@dataclass(frozen=True)
class Run:
    """What a job as a whole, its build and each of its cases report alike."""

    status: str = "error"
    fault: str = "platform"
    reason: str | None = None
    message: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    raw_stdout: bytes = b""
    raw_stderr: bytes = b""
    stdout_bytes: int = 0
    stderr_bytes: int = 0
    stdout_truncated: bool = False
    stderr_truncated: bool = False
    limits_hit: list[str] = field(default_factory=list)
    wall_ms: int = 0
    cpu_ms: int = 0
    peak_memory_bytes: int = 0
    score: float | None = None
    # Only a case has these.
    name: str | None = None
    checker_message: str | None = None
    returned: str | None = None

    @property
    def stdout(self) -> str:
        """As text, with U+FFFD for what is not UTF-8. `raw_stdout` has it exactly."""
        return self.raw_stdout.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.raw_stderr.decode(errors="replace")

    @property
    def has_verdict(self) -> bool:
        """Whether this says anything about the program."""
        return self.status == "ok" or self.fault == "program"

    def check(self) -> None:
        """Raises PlatformError, Rejected or Cancelled if there is no verdict."""
        if self.has_verdict or self.status == "skipped":
            return
        raise {"request": Rejected, "none": Cancelled}.get(self.fault, PlatformError)(self)

    @property
    def ok(self) -> bool:
        """Whether the program passed. With no verdict it raises: False would be a wrong score."""
        self.check()
        return self.status == "ok"

    def __bool__(self) -> bool:
        raise TypeError("a result is neither true nor false; use .ok, or compare it with None")


@dataclass(frozen=True)
class CollectedFile:
    """Client.read gives its content, whether that is in `data` or in the blob store."""

    path: str = ""
    size: int = 0
    sha256: str = ""
    data: bytes | None = field(default=None, repr=False)
    blob: str | None = None


@dataclass(frozen=True)
class Connection:
    host: str = ""
    port: int = 0
    allowed: bool = False
    bytes_sent: int = 0
    bytes_received: int = 0
    reason: str | None = None


@dataclass(frozen=True)
class TestResult:
    """One test of a JUnit report."""

    name: str = ""
    status: str = "error"
    message: str | None = None


@dataclass(frozen=True)
class Source:
    """A record's place in Kafka."""

    topic: str = ""
    partition: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Result(Run):
    id: str = ""
    batch: str = ""
    session: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    queue_ms: int = 0
    files: list[CollectedFile] = field(default_factory=list)
    skipped_files: list[dict[str, str]] = field(default_factory=list)
    connections: list[Connection] = field(default_factory=list)
    build: Run | None = None
    cases: list[Run] = field(default_factory=list)
    snapshot: str | None = None
    cut_to_fit: bool = False
    attempt: int = 0
    worker: str | None = None
    warm: bool = False
    cold_reason: str | None = None
    build_reused: bool = False
    runtime: str = "native"
    image_digest: str | None = None
    job_sha256: str | None = None
    source: Source | None = None
    duplicate: bool = False
    replay_of: str | None = None
    cases_passed: int = 0
    cases_judged: int = 0
    tests: list[TestResult] = field(default_factory=list)
    tenant: str | None = None
    overflow: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, as `mayfly submit` prints it."""
        record = {"id": self.id or None, "batch": self.batch or None}
        record |= _with_text_streams(asdict(self), but={*record, *ONLY_IN_A_CASE})
        return record | {
            "build": None if self.build is None else _with_text_streams(asdict(self.build)),
            "cases": [_with_text_streams(asdict(case)) for case in self.cases],
            "files": [_file_as_dict(file) for file in self.files],
        }

    def to_json(self) -> str:
        """The same, as one line of text."""
        return json.dumps(self.to_dict())


@dataclass(frozen=True)
class Audit:
    """`job`, the limits, `policy`, `attempts` and `calls` are as in schemas/audit.avsc."""

    result: Result
    job: dict[str, Any] | None = None
    code_sha256: str | None = None
    input_sha256: str | None = None
    output_sha256: str | None = None
    image_digest: str | None = None
    limits: dict[str, Any] | None = None
    build_limits: dict[str, Any] | None = None
    policy: dict[str, Any] | None = None
    submitted_ms: int | None = None
    started_ms: int | None = None
    finished_ms: int | None = None
    attempts: list[dict[str, Any]] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    shell: bool = False
    version: str | None = None
    overflow: str | None = None


def _with_text_streams(run: Mapping[str, Any], but: Container[str] = ()) -> dict[str, Any]:
    record = {}
    for key, value in run.items():
        if key.startswith("raw_"):
            name = key.removeprefix("raw_")
            record[name], lost = UNDECODED.subn("\ufffd", value.decode(errors="surrogateescape"))
            if lost:
                record[f"{name}_base64"] = base64.b64encode(value).decode()
        elif key not in but:
            record[key] = value
    return record


def _file_as_dict(file: CollectedFile) -> dict[str, Any]:
    record = asdict(file)
    data = record.pop("data")
    return record | {"base64": None if data is None else base64.b64encode(data).decode()}


@functools.cache
def _field_names(kind: Any) -> frozenset[str]:
    return frozenset(each.name for each in fields(kind))


def _make(kind: type[T], record: Mapping[str, Any], **more: Any) -> T:
    """By name, so that another release's extra fields drop out and missing ones have defaults."""
    names = _field_names(kind)  # type: ignore[arg-type]
    return kind(**{k: v for k, v in {**record, **more}.items() if k in names and v is not None})


def _streams(record: Mapping[str, Any]) -> dict[str, bytes]:
    def raw(name: str) -> bytes:
        if exact := record.get(f"{name}_base64"):
            return base64.b64decode(exact)
        value = record.get(name) or b""
        return value.encode() if isinstance(value, str) else value

    return {"raw_stdout": raw("stdout"), "raw_stderr": raw("stderr")}


def run_of(record: Mapping[str, Any], kind: type[R] = Run) -> R:  # type: ignore[assignment]
    return _make(kind, record, **_streams(record))


def _file(record: Mapping[str, Any]) -> CollectedFile:
    if record.get("base64") is None:
        return _make(CollectedFile, record)
    return _make(CollectedFile, record, data=base64.b64decode(record["base64"]))


def result_of(record: Mapping[str, Any]) -> Result:
    """From an Avro record, or from the command line's JSON."""
    return _make(
        Result,
        record,
        **_streams(record),
        files=[_file(each) for each in record.get("files", [])],
        connections=[_make(Connection, each) for each in record.get("connections", [])],
        tests=[_make(TestResult, each) for each in record.get("tests", [])],
        build=run_of(record["build"]) if record.get("build") else None,
        cases=[run_of(each) for each in record.get("cases", [])],
        source=_make(Source, record["source"]) if record.get("source") else None,
    )


def audit_of(record: Mapping[str, Any]) -> Audit:
    return _make(Audit, record, result=result_of(record.get("result") or {}))


def is_repeat(audit: Audit) -> bool:
    return audit.result.duplicate or audit.result.reason == "id_conflict"


def latest(audits: Iterable[Audit]) -> Audit | None:
    """The latest that is not a repeat, if there is one."""
    return max(audits, key=lambda each: (not is_repeat(each), each.finished_ms or 0), default=None)
