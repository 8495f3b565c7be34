"""A job as users write it, and its translation to the record of schemas/job.avsc.

Only the form is checked here. Whoever runs the job checks its meaning, so that there is one judge.
"""

from __future__ import annotations

import base64
import difflib
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal, TypedDict

from mayfly import units, values
from mayfly.errors import InvalidJob

# A Path is read on this machine. A mapping has one of the keys text, base64 and blob.
Content = str | bytes | Path | Mapping[str, str]
Duration = float | str | timedelta
Record = dict[str, Any]


class Limits(TypedDict, total=False):
    timeout: Duration
    cpu_time: Duration
    cpus: float
    memory: int | str
    processes: int
    scratch: int | str
    output: int | str
    stack: int | str
    disk: int | str


class File(TypedDict, total=False):
    content: str | bytes | Path
    text: str
    base64: str
    blob: str
    executable: bool
    writable: bool


class Case(TypedDict, total=False):
    stdin: Content
    args: Sequence[str]
    expected_stdout: Content
    name: str
    files: Mapping[str, Content | File]
    limits: Limits
    call: Sequence[object]
    expected: object  # None too is a value here.
    call_blob: str
    expected_blob: str


class Checker(TypedDict, total=False):
    language: str
    code: str
    files: Mapping[str, Content | File]
    args: Sequence[str]
    limits: Limits
    protocol: Literal["testlib", "kattis"]
    interactive: bool


class EpisodeTerms(TypedDict, total=False):
    idle_timeout: Duration | None
    lifetime: Duration | None


class Job(TypedDict, total=False):
    """The fields of a jobs file. None is the same as leaving a field out."""

    id: str | int | None
    batch: str | None
    session: str | None
    labels: Mapping[str, str | int | float | bool]
    language: str
    code: str
    args: Sequence[str]
    argv: Sequence[str]
    files: Mapping[str, Content | File]
    stdin: Content | None
    env: Mapping[str, str]
    secrets: Sequence[str]
    image: str | None
    user: str | None
    writable_root: bool
    workdir: str | None
    runtime: Literal["native", "gvisor"]
    untrusted: bool
    limits: Limits
    build_limits: Limits
    total_timeout: Duration | None
    scratch_exec: bool
    allow_hosts: Sequence[str]
    lockfile: Mapping[str, str] | None
    collect: Sequence[str]
    cases: Sequence[Case]
    compare: Literal["exact", "tokens", "lines"] | Mapping[str, float | bool]
    stop_on_failure: bool
    end_marker: str | None
    snapshot: Mapping[str, str | bool | None] | None
    lane: Literal["batch", "interactive"]
    max_attempts: int | None
    deadline: datetime | str | None
    warm: bool
    replay_of: str | None
    episode: EpisodeTerms | None
    stream: bool
    build_args: Sequence[str]
    checker: Checker | None
    entry_point: str | None
    max_timeouts: int | None
    junit: str | None
    tenant: str | None


Convert = Callable[[Any], Any]
SUFFIXES: dict[Convert, str] = {
    units.milliseconds: "_ms",
    units.epoch_milliseconds: "_ms",
    units.byte_count: "_bytes",
}


def _expect(value: Any, kind: Any, words: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"expected {words}, not {type(value).__name__}")
    return value


def _inside(name: object, convert: Convert, value: object) -> Any:
    """Converts one part of a job. Its errors start with the part's path."""
    try:
        return convert(value)
    except InvalidJob as error:
        raise InvalidJob(f"{name}.{error}") from None
    except (ValueError, OverflowError) as error:
        raise InvalidJob(f"{name}: {error}") from None
    except RecursionError:
        if name == "content":  # It is this key that repeats, so the path ends before it.
            raise
        raise InvalidJob(f"{name}: contains itself, or is nested too deeply") from None


def _source(value: object) -> str:
    _expect(value, str, "text").encode()  # A lone surrogate is not UTF-8.
    return str(value)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    text = _source(str(value) if isinstance(value, numbers.Real | os.PathLike) else value)
    if "\0" in text:
        raise ValueError("cannot hold a NUL character")
    return text


def _flag(value: object) -> bool:
    return bool(_expect(value, bool, "True or False"))


def _number(value: object) -> float:
    return float(_expect(value, numbers.Real | str, "a number"))


def _whole(value: object) -> int:
    number = _number(value)
    if not number.is_integer() or abs(number) > units.LARGEST:
        raise ValueError(f"{value!r} is not a whole number")
    return int(number)


def _choice(*symbols: str) -> Convert:
    def convert(value: object) -> str:
        if _text(value).lower() not in symbols:
            raise ValueError(f"{value!r:.60} is not one of {', '.join(symbols)}")
        return _text(value).lower()

    return convert


def _list(item: Convert) -> Convert:
    return lambda value: [
        _inside(n, item, each) for n, each in enumerate(_expect(value, list | tuple, "a list"))
    ]


def _names(value: object) -> Any:
    return _list(_text)([value] if isinstance(value, str) else value)


def _map(item: Convert) -> Convert:
    return lambda value: {
        _text(key): _inside(key, item, each)
        for key, each in _expect(value, Mapping, "a dict").items()
        if each is not None
    }


def _record(fields: Mapping[str, Convert]) -> Convert:
    def convert(value: object) -> Record:
        record = {}
        for name, each in _expect(value, Mapping, "a dict").items():
            if name not in fields:
                near = difflib.get_close_matches(str(name), fields, n=1)
                near = [f"limits={{{name!r}: ...}}"] if name in LIMITS else near
                hint = f"; did you mean {near[0]}?" if near else ""
                raise InvalidJob(f"{name}: unknown field{hint}")
            if each is not None or fields[name] is values.expected_text:
                record[name + SUFFIXES.get(fields[name], "")] = _inside(name, fields[name], each)
        return record

    return convert


def _base64(value: object) -> bytes:
    digits = "".join(_source(value).split()).rstrip("=")
    return base64.b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)


def _content(value: object) -> Any:
    """Text, bytes, a blob's record, or a Path that has yet to be read."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        if not Path(value).is_file():
            raise ValueError(f"{value} is not a file")
        return Path(value)
    if isinstance(value, Mapping):
        forms = list(_record(CONTENT_FORMS)(value).values())
        if len(forms) != 1:
            raise ValueError("needs exactly one of content, text, base64 and blob")
        return forms[0]
    return str(value) if type(value) is int else _source(value)


def _file(value: object) -> Record:
    if not isinstance(value, Mapping):
        return {"content": _content(value)}
    flags = {name: value[name] for name in FILE_FLAGS if name in value}
    content = _content({name: value[name] for name in value if name not in flags})
    return {"content": content, **_record(FILE_FLAGS)(flags)}


def _compare(value: object) -> Record:
    if not isinstance(value, Mapping):
        return {"compare": _choice("tokens", "exact", "lines")(value)}
    if not value or value.keys() - COMPARE_KEYS.keys():
        raise ValueError('expected "exact", "tokens", "lines" or {"float": TOLERANCE}')
    keys = {name: _inside(name, COMPARE_KEYS[name], each) for name, each in value.items()}
    record: Record = {"loose_integers": not keys.get("exact_integers", True)}
    record["ignore_case"] = keys.get("ignore_case", False)
    return record | ({"compare": "float", "tolerance": keys["float"]} if "float" in keys else {})


def _cases(value: object) -> Any:
    # On the wire an empty list means no cases, and the job would pass by merely exiting.
    if not (cases := _list(_record(CASE_FIELDS))(value)):
        raise ValueError("the list is empty, so nothing would be judged; give a case, or None")
    for case in cases:
        case |= {name: case.pop(f"{name}_blob") for name in VALUES if f"{name}_blob" in case}
    return cases


CONTENT_FORMS: dict[str, Convert] = {
    "content": _content,
    "text": _source,
    "base64": _base64,
    "blob": lambda digest: {"blob": _text(digest)},
}
COMPARE_KEYS: dict[str, Convert] = {"float": _number, "exact_integers": _flag, "ignore_case": _flag}
FILE_FLAGS: dict[str, Convert] = {"executable": _flag, "writable": _flag}
LIMITS: dict[str, Convert] = {
    "timeout": units.milliseconds,
    "cpu_time": units.milliseconds,
    "cpus": _number,
    "memory": units.byte_count,
    "processes": _whole,
    "scratch": units.byte_count,
    "output": units.byte_count,
    "stack": units.byte_count,
    "disk": units.byte_count,
}
VALUES = ("call", "expected")
CASE_FIELDS: dict[str, Convert] = {
    "stdin": _content,
    "args": _list(_text),
    "expected_stdout": _content,
    "name": _text,
    "files": _map(_file),
    "limits": _record(LIMITS),
    "call": values.call_text,
    "expected": values.expected_text,
    **{f"{name}_blob": CONTENT_FORMS["blob"] for name in VALUES},
}
CHECKER_FIELDS: dict[str, Convert] = {
    "language": _text,
    "code": _source,
    "files": _map(_file),
    "args": _list(_text),
    "limits": _record(LIMITS),
    "protocol": _choice("testlib", "kattis"),
    "interactive": _flag,
}
FIELDS: dict[str, Convert] = {
    **dict.fromkeys(("id", "batch", "session", "language", "image"), _text),
    **dict.fromkeys(("end_marker", "replay_of", "entry_point", "junit", "tenant"), _text),
    **dict.fromkeys(("user", "workdir"), _text),
    "writable_root": _flag,
    **dict.fromkeys(("untrusted", "scratch_exec", "stop_on_failure", "warm"), _flag),
    **dict.fromkeys(("labels", "env"), _map(_text)),
    **dict.fromkeys(("args", "argv", "build_args"), _list(_text)),
    **dict.fromkeys(("secrets", "allow_hosts", "collect"), _names),
    **dict.fromkeys(("limits", "build_limits"), _record(LIMITS)),
    "code": _source,
    "files": _map(_file),
    "stdin": _content,
    "runtime": _choice("native", "gvisor"),
    "total_timeout": units.milliseconds,
    "lockfile": _record({"kind": _choice("pip", "npm", "uv", "pylock"), "text": _text}),
    "cases": _cases,
    "compare": _compare,
    "snapshot": _record({"from": _text, "save": _flag}),
    "lane": _choice("batch", "interactive"),
    "episode": _record(dict.fromkeys(("idle_timeout", "lifetime"), units.milliseconds)),
    "stream": _flag,
    "max_attempts": _whole,
    "max_timeouts": _whole,
    "checker": _record(CHECKER_FIELDS),
    "deadline": units.epoch_milliseconds,
}
CALL_FIELDS: dict[str, Convert] = {
    **dict.fromkeys(("command", "path", "name", "cwd", "user"), _text),
    "argv": _list(_text),
    "code": _source,
    "data": _content,
    "env": _map(_text),
    "mode": _whole,
    "terminal": _flag,
    "timeout": lambda value: f"{units.milliseconds(value)}ms",
    "limit": lambda value: str(units.byte_count(value)),
}


def to_record(job: Mapping[str, object]) -> Record:
    """Raises InvalidJob with the path of the field at fault."""
    if not isinstance(job, Mapping):
        raise InvalidJob(f"a job is a dict, not {type(job).__name__}")
    record: Record = _record(FIELDS)(job)
    record |= record.pop("compare", {})
    if record.get("warm") is False:  # On the wire, that is what every job has that does not say.
        record["cold"] = True
    if "code" in record and not record.get("argv"):
        record.setdefault("language", "python")
    return record


def call_to_json(fields: Mapping[str, object]) -> Record:
    """The same for a call to an episode. Its `data` is left for the caller to encode."""
    call: Record = _record(CALL_FIELDS)(fields)
    return call


def labels_of(job: object) -> dict[str, str]:
    """What can be echoed from a job that to_record refused."""
    try:
        return dict(FIELDS["labels"](_expect(job, Mapping, "a dict").get("labels")))
    except ValueError:
        return {}


def content_places(record: Record) -> list[tuple[Record, str]]:
    """Where a record holds data in place of a blob's digest, as pairs of a dict and a key."""
    places = [(record, "stdin")]
    cases = record.get("cases", [])
    owners = [record, record.get("checker", {}), *cases]
    places += [(file, "content") for owner in owners for file in owner.get("files", {}).values()]
    places += [(case, key) for case in cases for key in ("stdin", "expected_stdout", *VALUES)]
    return [(at, key) for at, key in places if isinstance(at.get(key), str | bytes | Path)]
