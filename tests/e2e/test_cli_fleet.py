"""The commands that look after a fleet: status, cancel, and waiting for one."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, TopicPartition

from support import free_port, wait_until

TRUE = json.dumps({"argv": ["true"]}) + "\n"


def status(mayfly, *batch):
    return json.loads(mayfly("status", "--json", *batch).stdout)


def test_a_missing_service_is_named(fleet):
    nowhere = f"127.0.0.1:{free_port()}"
    no_kafka = fleet.mayfly.using(brokers=nowhere, connect_timeout="1s")
    no_redis = fleet.mayfly.using(redis=f"redis://{nowhere}")
    calls = [
        lambda: no_kafka.run("--", "true", expect=125).stderr,
        lambda: no_kafka("submit", "-", input=TRUE, expect=2).stderr,
        lambda: no_kafka("init", expect=2).stderr,
        lambda: no_kafka("doctor", "--services", expect=1).stdout,
        lambda: no_redis("cancel", "--batch", "b", expect=2).stderr,
        lambda: no_redis("status", expect=2).stderr,
        lambda: no_redis("doctor", "--services", expect=1).stdout,
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        for message in pool.map(lambda call: call(), calls):
            assert nowhere in message


def test_without_kafka_local_is_suggested_by_the_commands_that_have_it(fleet):
    no_kafka = fleet.mayfly.using(brokers=f"127.0.0.1:{free_port()}", connect_timeout="1s")
    assert "add --local" in no_kafka.run("--", "true", expect=125).stderr
    for command in ("submit", "results", "status", "show", "replay"):
        assert "add --local" in no_kafka(command, "-", input=TRUE, expect=2).stderr
    assert "--local" not in no_kafka("init", expect=2).stderr


def read_manifests(fleet):
    topic = TopicPartition(f"{fleet.prefix}.batches", 0, 0)
    consumer = Consumer({"bootstrap.servers": fleet.stack.brokers, "group.id": fleet.prefix})
    try:
        consumer.assign([topic])
        count = consumer.get_watermark_offsets(topic)[1]
        return {
            m.key().decode().split("\0")[0]: json.loads(m.value())
            for m in consumer.consume(count, 60)
        }
    finally:
        consumer.close()


def test_a_batch_waits_for_workers_is_cancelled_and_resumes(new_fleet):
    fleet = new_fleet(workers=0)
    mayfly = fleet.mayfly
    detached = mayfly("submit", "--detach", "-", input=TRUE * 3).stdout.strip()
    manifest = read_manifests(fleet)[detached]
    assert (manifest["version"], manifest["count"], manifest["sent"]) == (2, 3, True)
    assert manifest["start_offsets"][f"{fleet.prefix}.results"] == [0] * 4

    with mayfly.popen("submit", "--batch", "halted", "-") as process:
        process.stdin.write(TRUE * 2)
        process.stdin.close()
        assert "no worker is alive" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert "mayfly submit --batch halted -" in process.stderr.read()

    assert status(mayfly)["backlog"] == 5
    assert sorted(status(mayfly, detached)["missing_ids"]) == ["1", "2", "3"]
    assert "3 of 3 jobs have no result yet" in mayfly("results", detached).stderr
    mayfly("cancel", "--batch", detached, "2")
    mayfly("cancel", "--batch", "halted")

    # The cancelled records' results come first, and must not be taken for the new ones'.
    with (
        mayfly.popen("submit", "--batch", "halted", "-") as resumed,
        mayfly.popen("results", "--wait", detached) as waiting,
    ):
        resumed.stdin.write(TRUE * 2)
        resumed.stdin.close()
        wait_until(lambda: status(mayfly)["backlog"] == 7, "the batch to be sent again")
        fleet.start_worker()
        assert [json.loads(line)["status"] for line in resumed.stdout] == ["ok", "ok"]
        results = {r["id"]: r["status"] for r in map(json.loads, waiting.stdout)}
    assert (resumed.returncode, waiting.returncode) == (0, 0)
    assert results == {"1": "ok", "2": "cancelled", "3": "ok"}
    assert status(mayfly, "halted")["counts"] == {"ok": 2}


def test_status_shows_a_running_job_and_cancel_stops_it(fleet):
    mayfly = fleet.mayfly
    slow = json.dumps({"id": "slow\x1b[2J", "argv": ["sleep", "100"], "limits": {"timeout": 100}})
    mayfly("submit", "--detach", "--batch", "mixed", "-", input=slow + "\n" + TRUE * 8)

    def only_the_slow_job_is_left():
        fleet_status = status(mayfly)
        return fleet_status["backlog"] == fleet_status["running"] == 1

    wait_until(only_the_slow_job_is_left, "the quick jobs to end")
    wait_until(lambda: r"running slow\x1b[2J of batch" in mayfly("status").stdout, "its report")
    assert mayfly("status", "mixed").stdout.endswith("8 ok\nMissing: 1\n  slow\\x1b[2J\n")
    mayfly("cancel", "--batch", "mixed")
    summary = json.loads(mayfly("results", "mixed", "--wait", "--summary", "--json").stdout)
    assert summary["counts"] == {"ok": 8, "cancelled": 1}


def test_status_takes_the_isolation_level_that_readers_must_use(fleet):
    assert fleet.mayfly("status", "--json", "-X", "isolation.level=read_committed").stdout


@pytest.mark.heavy
def test_run_cancels_its_job_when_no_worker_comes(new_fleet):
    fleet = new_fleet(workers=0, partitions=1)
    done = fleet.mayfly.run("--batch", "late", "--", "true", expect=125)
    assert "cancelled the job after 30s: no worker is alive" in done.stderr
    fleet.start_worker()
    assert json.loads(fleet.mayfly("results", "late", "--wait").stdout)["status"] == "cancelled"
