"""Every job record gets one result: what a worker does with each kind of record and request."""

import time

import confluent_kafka as kafka
import pytest
import redis

from support import Fleet, wait_until
from support.tally import ROOMY, Tally, encode_job, metric, shell, starts


@pytest.fixture(scope="module")
def fleet(stack):
    with Fleet.open(stack, partitions=1, slots=2, **ROOMY) as opened:
        yield opened


@pytest.fixture(scope="module")
def tally(fleet):
    with Tally(fleet, 1) as opened:
        yield opened
        opened.check()


@pytest.fixture
def worker(fleet):
    return fleet.workers[0]


def occupy(tally, worker, batch, count):
    """Starts jobs that run until they are cancelled."""
    names = [f"{batch}-{n}" for n in range(count)]
    records = [tally.send(name, shell("sleep 290", batch=batch)) for name in names]
    wait_until(lambda: all(starts(worker)[name] for name in names), "the long jobs to start")
    return records


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "undecodable"),
        (b"", "undecodable"),
        (b'{"argv": ["true"]}', "undecodable"),
        (encode_job(argv=["true"])[:-3], "undecodable"),
        (b"\xc3\x01unknown!", "undecodable"),
        (encode_job(id="bad", batch="b"), "invalid_job"),
    ],
    ids=["tombstone", "empty", "json", "cut", "unknown-schema", "no-program"],
)
def test_a_record_that_is_no_job_is_rejected_by_its_position(tally, value, reason):
    tally.produce(value, "bad", headers={"mayfly-batch": "b"})
    tally.flush()
    topic, partition, offset = record = next(reversed(tally.sent))
    result = tally.result(record)
    assert (result["status"], result["reason"]) == ("rejected", reason)
    assert (result["id"], result["batch"]) == ("bad", "b")
    assert f"topic {topic}, partition {partition}, offset {offset}" in result["message"]


def test_records_with_an_unknown_schema_share_one_lookup(tally):
    for _ in range(5000):  # At one lookup each, these would take minutes.
        tally.produce(b"\xc3\x01nameless", "bad")
    tally.flush()
    assert not tally.wait_for(tally.sent)


def test_jobs_without_an_id_are_not_repeats_of_each_other(tally):
    results = [tally.result(tally.send(None, shell("true"))) for _ in range(2)]
    assert [(r["status"], r["duplicate"]) for r in results] == [("ok", False)] * 2
    assert results[0]["id"] != results[1]["id"]


@pytest.mark.parametrize("size", [10, 100_000], ids=["kept-in-redis", "read-from-kafka"])
def test_a_repeat_gets_the_first_result(tally, worker, size):
    name, job = f"repeat-{size}", shell(f"sleep 0.2; head -c {size} /dev/urandom")
    # The second arrives while the first runs.
    records = [tally.send(name, job | {"labels": {"try": str(n)}}) for n in range(2)]
    first, second = map(tally.result, records)
    assert len(first["stdout"]) == size and second["stdout"] == first["stdout"]
    assert (first["duplicate"], second["duplicate"]) == (False, True)
    assert second["labels"] == {"try": "1"}

    other = tally.result(tally.send(name, shell("true")))
    assert (other["status"], other["reason"]) == ("rejected", "id_conflict")
    assert starts(worker)[name] == 1
    assert not tally.result(tally.send(name, job | {"batch": "another"}))["duplicate"]


def test_only_a_verdict_binds_an_identity(tally):
    late = tally.result(tally.send("unbound", shell("true", deadline_ms=1000)))
    assert (late["status"], late["reason"], late["attempt"]) == ("cancelled", "deadline", 0)
    assert (
        tally.result(tally.send("unbound", {"language": "cobol", "code": ""}))["fault"] == "request"
    )
    assert tally.result(tally.send("unbound", shell("exit 3")))["exit_code"] == 3


def test_a_long_job_delays_nothing_and_is_the_whole_backlog(fleet, tally, worker):
    [long] = occupy(tally, worker, "long", 1)
    short = [tally.send(f"short-{n}", shell("true")) for n in range(20)]
    assert not tally.wait_for(short)
    wait_until(lambda: metric(worker, 'mayfly_backlog_jobs{lane="batch"}') == 1, "a backlog of 1")
    assert metric(worker, "mayfly_busy_slots") == 1

    board = redis.Redis.from_url(fleet.settings["redis"])
    [lease] = board.keys(f"{fleet.prefix}:v1:lease:*:{long[2]}:*")
    assert int(board.hget(lease, "deadline")) > (time.time() + 200) * 1000
    first_expiry = board.hget(lease, "until")
    wait_until(lambda: board.hget(lease, "until") > first_expiry, "the lease to be renewed")
    assert [key for key in board.keys(f"{fleet.prefix}:*") if board.pttl(key) == -1] == []

    fleet.mayfly("cancel", "--batch", "long", "long-0")
    assert (tally.result(long)["status"], tally.result(long)["attempt"]) == ("cancelled", 1)


def test_large_repeats_of_a_running_job_delay_nothing(fleet, tally, worker):
    job = shell("sleep 290", batch="large", env={f"V{n}": "x" * 100_000 for n in range(9)})
    records = [tally.send("large", job) for _ in range(12)]  # More than the read-ahead.
    assert tally.result(tally.send("behind", shell("true")))["status"] == "ok"
    assert not any(map(tally.has, records))
    fleet.mayfly("cancel", "--batch", "large")
    assert not tally.wait_for(records)


def test_queued_jobs_end_early_while_every_slot_is_busy(fleet, tally, worker):
    busy = occupy(tally, worker, "busy", 2)
    queued = [tally.send(f"queued-{n}", shell("true", batch="queued")) for n in range(20)]
    late = tally.send("late", shell("true", deadline_ms=int(time.time() * 1000) + 300))
    fleet.mayfly("cancel", "--batch", "queued")
    afterwards = tally.send("queued-0", shell("true", batch="queued"))
    assert {tally.result(record)["reason"] for record in queued} == {"cancelled"}
    assert tally.result(late)["reason"] == "deadline"
    assert not any(map(tally.has, busy))

    fleet.mayfly("cancel", "--batch", "busy")
    assert tally.result(afterwards)["status"] == "ok"


def test_an_interactive_job_takes_the_next_free_slot(fleet, tally, worker):
    occupy(tally, worker, "front", 2)
    for n in range(6000):  # More than the worker and its Kafka client read ahead.
        tally.produce(encode_job(**shell("sleep 290", id=f"back-{n}", batch="back")), "back")
    urgent = tally.send("urgent", shell("true"), "jobs.interactive")
    board = redis.Redis.from_url(fleet.settings["redis"])
    wait_until(lambda: board.exists(f"{fleet.prefix}:v1:holder:0::urgent"), "it to be read")
    fleet.mayfly("cancel", "--batch", "front", "front-0")
    assert tally.result(urgent)["status"] == "ok"
    for batch in ("back", "front"):
        fleet.mayfly("cancel", "--batch", batch)
    assert not tally.wait_for(tally.sent)


def test_aborted_records_and_markers_are_no_backlog(fleet, tally, worker):
    producer = kafka.Producer(tally.config | {"transactional.id": fleet.prefix})
    producer.init_transactions(60)
    for name, end in (("kept", producer.commit_transaction), ("gone", producer.abort_transaction)):
        producer.begin_transaction()
        producer.produce(f"{fleet.prefix}.jobs", encode_job(**shell("true", id=name)))
        producer.flush()
        end()
    group = kafka.Consumer(tally.config | {"group.id": f"{fleet.prefix}.workers"})
    jobs = kafka.TopicPartition(f"{fleet.prefix}.jobs", 0)
    wait_until(
        lambda: (
            starts(worker)["kept"]
            and group.committed([jobs], 30)[0].offset == group.get_watermark_offsets(jobs, 30)[1]
        ),
        "the committed offset to reach the end",
    )
    group.close()
    assert not starts(worker)["gone"]
