"""The parts of the Python client that need no service: jobs, results and settings."""

import dataclasses
import pickle
import re
from datetime import datetime, timedelta, timezone

import pytest

import mayfly
from mayfly import settings, units
from mayfly.job import FIELDS, to_record
from mayfly.result import result_of
from mayfly.wire import encode_job
from support import ROOT, plain


def names(record):
    return {field["name"] for field in record["fields"]}


def test_the_types_keep_step_with_the_schemas_and_the_version():
    in_others = {"tolerance", "loose_integers", "ignore_case", "cold"}  # compare and warm
    avro = {re.sub("_ms$", "", name) for name in names(plain.schema("job"))} - in_others
    assert set(mayfly.Job.__annotations__) == set(FIELDS) == avro
    for kind, name in ((mayfly.Result, "result"), (mayfly.Audit, "audit")):
        ours = {field.name.removeprefix("raw_") for field in dataclasses.fields(kind)}
        assert ours - {"name", "checker_message", "returned"} == names(plain.schema(name))
    assert f"VERSION {mayfly.__version__} " in (ROOT / "CMakeLists.txt").read_text()


def test_a_job_is_translated():
    job = {
        "id": 7,
        "code": "pass",
        "labels": {"n": 1, "best": True, "none": None},
        "files": {
            "a": b"\xff",
            "b": {"base64": "aGk", "writable": True},
            "c": {"blob": "sha256:0"},
        },
        "limits": {"timeout": 1.1, "cpu_time": timedelta(minutes=2), "memory": "1.5 GiB"},
        "compare": {"float": 1e-6},
        "deadline": datetime(1970, 1, 1, 1, tzinfo=timezone(timedelta(minutes=59))),
        "secrets": "KEY",
        "image": None,
    }
    record = plain.decode(encode_job(to_record(job)), plain.schema("job"))
    assert (record["id"], record["language"], record["secrets"]) == ("7", "python", ["KEY"])
    assert record["labels"] == {"n": "1", "best": "true"}
    assert [file["content"] for file in record["files"].values()] == [
        b"\xff",
        b"hi",
        {"blob": "sha256:0"},
    ]
    assert [file["writable"] for file in record["files"].values()] == [False, True, False]
    limits = {name: value for name, value in record["limits"].items() if value}
    assert limits == {"timeout_ms": 1100, "cpu_time_ms": 120_000, "memory_bytes": 3 << 29}
    assert (record["compare"], record["tolerance"], record["deadline_ms"]) == (
        "float",
        1e-6,
        60_000,
    )
    assert units.milliseconds("1h30m") == 5_400_000


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"cod": "x"}, "cod: unknown field; did you mean code?"),
        ({"timeout": 5}, "did you mean limits={'timeout': ...}?"),
        ({"limits": {"memory": "lots"}}, "limits.memory: 'lots' is not a size"),
        ({"limits": {"timeout": float("inf")}}, "limits.timeout: inf is not a time"),
        ({"limits": {"timeout": "1.2.3"}}, "limits.timeout"),
        ({"limits": {"processes": 1.5}}, "not a whole number"),
        ({"argv": "ls -l"}, "argv: expected a list, not str"),
        ({"cases": [{}, {"stdin": 1.5}]}, "cases.1.stdin: expected text"),
        ({"files": {"a": {"text": "x", "blob": "y"}}}, "files.a: needs exactly one"),
        ({"files": {"a": ROOT / "absent"}}, "is not a file"),
        ({"stdin": {"base64": "!"}}, "stdin.base64"),
        ({"code": "\ud800"}, "code: "),
        ({"warm": "no"}, "warm: expected True or False"),
        ({"deadline": datetime(2030, 1, 1)}, "time zone"),
        ({"code": "#" * (8 << 20)}, "limit of 8 MiB"),
    ],
)
def test_a_malformed_job_is_refused_by_field(job, words):
    with pytest.raises(mayfly.InvalidJob, match=re.escape(words)):
        encode_job(to_record(job))


@pytest.mark.parametrize(
    ("status", "fault", "error"),
    [
        ("error", "platform", mayfly.PlatformError),
        ("rejected", "request", mayfly.Rejected),
        ("cancelled", "none", mayfly.Cancelled),
        ("from_the_future", "unheard_of", mayfly.PlatformError),
    ],
)
def test_a_result_with_no_verdict_cannot_be_scored(status, fault, error):
    result = result_of({"status": status, "fault": fault, "message": "why"})
    assert not result.has_verdict
    with pytest.raises(error, match="why") as raised:
        _ = result.ok
    assert pickle.loads(pickle.dumps(raised.value)).result == result
    with pytest.raises(TypeError):
        bool(result)


def test_arguments_come_before_variables_and_those_before_the_file(tmp_path, monkeypatch):
    text = """# A comment
        brokers = file:1 ; why
        topic-prefix = "quoted"
        audit_topic = file
        lease = 9s
        [Kafka]
        sasl.password = 100%#
        client.id = file"""
    (tmp_path / "conf").write_text(text, encoding="utf-8-sig", newline="\r\n")
    variables = {"CONFIG": tmp_path / "conf", "BROKERS": "variable:1", "AUDIT_TOPIC": "variable"}
    for name, value in (variables | {"TOPIC_PREFIX": "", "KAFKA_CLIENT_ID": "variable"}).items():
        monkeypatch.setenv(f"MAYFLY_{name}", str(value))
    got = settings.load({"brokers": "argument:1"}, {"linger.ms": 1})
    assert (got.brokers, got.audit_topic, got.topic_prefix) == ("argument:1", "variable", "quoted")
    assert got.kafka == {"sasl.password": "100%#", "client.id": "variable", "linger.ms": "1"}
    assert "100%" not in repr(got)
    with pytest.raises(TypeError, match="did you mean brokers"):
        mayfly.Client(broker="x")


def test_the_defaults_are_those_of_the_programs():
    table = (ROOT / "common/settings/table.c").read_text()
    for field in dataclasses.fields(settings.Settings):
        if field.name != "kafka":
            row = re.search(r'\{"' + field.name.replace("_", "-") + '",[^}]*}', table)[0]
            assert (f'"{field.default}",' if field.default else "NULL,") in row
