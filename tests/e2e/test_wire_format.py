"""The wire format, as a client that knows only the .avsc files sees it."""

import hashlib
import json
import random

import pytest

from support import Fleet, plain, wait_until
from support.examples import run_examples
from support.plain import PlainClient, bare, confluent, single_object
from support.schema_registry import PASSWORD, SchemaRegistry
from support.tally import metric

MIB = 1 << 20


def echo(name, **more):
    return {"id": name, "batch": "wire", "argv": ["echo", name], **more}


def changed(kind, drop=(), add=()):
    """Another release's schema, with its fields in another order too."""
    writer = plain.schema(kind)
    fields = [field for field in writer["fields"] if field["name"] not in drop]
    writer["fields"] = [*add, fields[1], fields[0], *fields[2:]]
    return writer


NEWER_JOB = changed("job", add=[{"name": "gpus", "type": "long", "default": 0}])
OLDER_JOB = changed("job", drop=("warm", "snapshot", "cases", "lane"))


@pytest.fixture(scope="module")
def client(fleet):
    with PlainClient(fleet) as opened:
        yield opened


def test_a_plain_client_submits_a_job_and_reads_its_result_and_audit_record(client):
    code = "print(input().upper())"
    job = {"id": "hi", "batch": "b", "session": "s", "language": "python", "code": code}
    source = client.send("hi", single_object(job | {"stdin": "moth", "labels": {"k": "v"}}))

    result = client.record("result", "hi")
    assert (result["status"], result["stdout"]) == ("ok", b"MOTH\n")
    assert (result["source"], result["labels"]) == (source, {"k": "v"})
    audit = client.record("audit", "hi")
    assert (audit["job"]["code"], audit["result"]) == (code, result)
    assert audit["code_sha256"] == hashlib.sha256(code.encode()).hexdigest()

    message = client.message("result", "hi")
    assert message.partition() == source["partition"]
    expected = {"mayfly-type": "result", "mayfly-batch": "b", "mayfly-session": "s"}
    assert plain.headers(message) == expected


def test_the_command_line_keys_and_partitions_as_java_does(fleet, client):
    names = [f"key-{n}" for n in range(12)]
    results = fleet.mayfly.submit({name: {"argv": ["true"]} for name in names})
    for name in names:
        theirs = client.send(name, single_object(echo(name)))
        assert results[name]["source"]["partition"] == theirs["partition"]


def test_the_documented_example_runs(fleet, folder):
    (folder / "schemas").symlink_to(plain.SCHEMAS)
    assert run_examples("docs/wire-format.md", fleet.mayfly, folder) == 1


def test_a_job_and_a_result_of_8_mib_each_pass_with_their_audit_record(client):
    job = {
        "id": "big",
        "argv": ["sh", "-c", "cat in; cat in >&2"],
        "limits": {"output_bytes": 8 * MIB},
    }
    data = random.randbytes(8 * MIB)
    spare = len(bare(job | {"files": {"in": {"content": data}}})) - 8 * MIB
    job["files"] = {"in": {"content": data[:-spare]}}
    assert len(bare(job)) == 8 * MIB
    client.send("big", single_object(job))

    result = client.record("result", "big")
    assert (result["status"], result["cut_to_fit"]) == ("ok", True)
    assert result["stdout"].startswith(data[:MIB])
    assert 7 * MIB < len(client.message("result", "big").value()) <= 8 * MIB + 10
    audit = client.record("audit", "big")
    assert audit["job"]["files"]["in"]["content"] == data[:-spare]
    assert audit["result"] == result

    job |= {"id": "bigger"}
    refusal = client.result_at(client.send("bigger", single_object(job)))
    assert (refusal["id"], refusal["status"]) == ("bigger", "rejected")
    assert "8 MiB" in refusal["message"]
    client.seen.clear()


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (None, "no value"),
        (b'{"argv": ["true"]}', "JSON"),
        (bare(echo("bare")), "accept-bare"),
        (confluent(7, echo("framed")), "schema-registry"),
        (single_object(echo("cut"))[:-9], ""),
        (single_object(echo("long")) + b"\0", ""),
        (b"\xc3\x01" + bytes(range(8)) + b"x", "0001020304050607"),
    ],
    ids=["null", "json", "bare", "confluent", "cut", "trailing", "unpublished"],
)
def test_a_record_that_is_no_job_is_rejected_by_its_place(client, value, words):
    source = client.send("junk", value)
    result = client.result_at(source)
    assert (result["status"], result["fault"]) == ("rejected", "request")
    assert words in result["message"]
    assert source["topic"] in result["message"]


def test_results_waits_for_another_producers_jobs_whatever_their_keys(fleet, client):
    job, header = {"batch": "foreign", "argv": ["sleep", "0.3"]}, {"mayfly-batch": "foreign"}
    client.send("not the id", single_object(job | {"id": "named"}), headers=header)
    client.send(None, single_object(job))
    client.send("empty", single_object(job | {"id": ""}))
    done = fleet.mayfly("results", "foreign", "--wait", expect=None, timeout=60)
    statuses = sorted(json.loads(line)["status"] for line in done.stdout.splitlines())
    assert statuses == ["ok", "ok", "rejected"]


def test_older_and_newer_jobs_are_read_by_name(client):
    for name, writer in (("older", OLDER_JOB), ("newer", NEWER_JOB)):
        client.publish(writer)
        client.send(name, single_object(echo(name), writer))
        assert client.record("result", name)["stdout"] == f"{name}\n".encode()

    client.send("gpu", single_object(echo("gpu", gpus=1), NEWER_JOB))
    refusal = client.record("result", "gpu")
    assert (refusal["status"], refusal["batch"]) == ("rejected", "wire")
    assert "gpus" in refusal["message"]


def test_a_schema_counts_once_it_is_published_under_its_true_fingerprint(client):
    writer = changed("job", drop=("collect",))
    value = single_object(echo("late"), writer)
    client.publish(OLDER_JOB, key=plain.key_of(writer))
    assert client.result_at(client.send("late", value))["status"] == "rejected"
    client.publish(writer)
    assert client.result_at(client.send("late", value))["status"] == "ok"


def test_another_release_reads_our_records_with_the_schemas_that_we_publish(fleet, client):
    client.send("ours", single_object(echo("ours")))
    added = {"name": "joules", "type": "long", "default": -1}
    with PlainClient(fleet, "schemas") as schemas:
        for kind in ("result", "audit"):
            value = client.message(kind, "ours").value()
            key = value[2:10].hex().encode()
            writer = json.loads(schemas.find(lambda m, key=key: m.key() == key).value())
            reader = plain.schema(kind)
            reader["fields"][-1] = added
            record = plain.decode(value[10:], writer, reader)
            assert (record["joules"], record.get("result", record)["stdout"]) == (-1, b"ours\n")


@pytest.mark.parametrize("release", ["older", "newer"])
def test_the_command_line_reads_another_releases_results(new_fleet, release):
    fleet = new_fleet(workers=0, partitions=1)
    added = [{"name": "joules", "type": "long", "default": 0}]
    writer = changed("result", add=added) if release == "newer" else changed("result", ("cases",))
    with (
        PlainClient(fleet, "jobs.interactive") as worker,
        fleet.mayfly.popen("run", "--", "x") as run,
    ):
        message = worker.find(lambda _: True)
        job = plain.decode(message.value()[10:], plain.schema("job"))
        source = {"topic": message.topic(), "partition": 0, "offset": message.offset()}
        result = {"id": job["id"], "batch": job["batch"], "source": source, "joules": 3}
        result |= {
            "status": "failed",
            "fault": "program",
            "exit_code": 5,
            "stdout": b"hello",
            "stderr": b"",
        }
        worker.publish(writer)
        labels = plain.headers(message) | {"mayfly-type": "result"}
        worker.send(job["id"], b"?", "results", headers=labels | {"mayfly-type": "future"})
        worker.send(job["id"], single_object(result, writer), "results", headers=labels)
        assert (run.communicate(timeout=60)[0], run.returncode) == ("hello", 5)


@pytest.fixture(scope="module")
def registry():
    with SchemaRegistry() as started:
        yield started


@pytest.fixture(scope="module")
def lenient(stack, registry):
    """A fleet that takes every framing, and a client of it."""
    options = {"partitions": 2, "schema_registry": registry.url, "accept_bare": "true"}
    with Fleet.open(stack, **options) as fleet, PlainClient(fleet) as client:
        yield fleet, client


def test_every_framing_is_accepted_and_the_registry_is_asked_once(lenient, registry):
    _, client = lenient
    number = registry.add(NEWER_JOB)
    values = [single_object(echo("a")), bare(echo("b")), bare({"argv": ["echo", "c"]})]
    values += [confluent(number, echo(name), NEWER_JOB) for name in "def"]
    assert values[2][0] == 0, "bare Avro that starts as Confluent's frame does"
    results = [client.result_at(client.send("k", value)) for value in values]
    assert b"".join(result["stdout"] for result in results) == b"a\nb\nc\nd\ne\nf\n"
    assert registry.requests.count(f"/schemas/ids/{number}") == 1


def test_more_schemas_than_a_worker_keeps(lenient, registry):
    _, client = lenient
    values = []
    for n in range(70):
        fields = [field for field in plain.schema("job")["fields"] if field["name"] == "argv"]
        writer = {"type": "record", "name": f"Job{n}", "fields": fields}
        values.append(confluent(registry.add(writer), {"argv": ["echo", str(n)]}, writer))
    sources = [client.send("k", value) for value in values + values[:2]]
    assert [client.result_at(sources[n])["stdout"] for n in (69, 70, 71)] == [
        b"69\n",
        b"0\n",
        b"1\n",
    ]


def test_what_the_registry_itself_denies_is_rejected(lenient, registry):
    _, client = lenient
    for number, words in ((77, "no schema 77"), (registry.add({}, schemaType="JSON"), "not Avro")):
        result = client.result_at(client.send("k", confluent(number, echo("denied"))))
        assert result["status"] == "rejected"
        assert words in result["message"]


def test_a_registry_outage_delays_a_job_and_does_not_reject_it(lenient, registry):
    fleet, client = lenient
    number = registry.add(OLDER_JOB)
    path = f"/schemas/ids/{number}"
    registry.outage = "hang up"
    source = client.send("k", confluent(number, echo("patient"), OLDER_JOB))
    for outage in ("hang up", 503, 404):
        registry.outage, before = outage, registry.requests.count(path)
        wait_until(lambda n=before: registry.requests.count(path) > n, "another try")
    other = client.send("k", single_object(echo("unhindered")), "jobs.interactive")
    assert client.result_at(other)["status"] == "ok"
    gauge = 'mayfly_service_up{service="schemas"}'
    wait_until(lambda: metric(fleet.workers[0], gauge) == 0, "the outage to show")

    registry.outage = None
    assert client.result_at(source)["stdout"] == b"patient\n"
    assert metric(fleet.workers[0], gauge) == 1
    log = fleet.workers[0].log
    assert log.count("waiting for their schema") == log.count("can be looked up again") == 1
    assert PASSWORD not in log


@pytest.mark.parametrize("framing", ["confluent", "bare"])
def test_output_framing_and_the_audit_topic_are_settings(new_fleet, registry, framing):
    registry.outage = None
    topic = f"audit-{random.getrandbits(40)}"
    fleet = new_fleet(
        partitions=1,
        output_framing=framing,
        schema_registry=registry.url,
        audit_topic=f"{topic}.all",
    )
    assert fleet.mayfly.submit({"x": {"argv": ["echo", "framed"]}})["x"]["stdout"] == "framed\n"

    def body(message, kind):
        number = registry.add(plain.schema(kind))
        frame = b"\0" + number.to_bytes(4, "big") if framing == "confluent" else b""
        assert message.value().startswith(frame)
        return plain.decode(message.value()[len(frame) :], plain.schema(kind))

    with PlainClient(fleet) as results, PlainClient(fleet, "all", topic) as audits:
        result = body(results.message("result", "x"), "result")
        assert body(audits.message("audit", "x"), "audit")["result"] == result
