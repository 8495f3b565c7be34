"""The commands that look after a fleet: init, doctor, status, cancel, and waiting for one."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)

from support import free_port, wait_until

TRUE = json.dumps({"argv": ["true"]}) + "\n"


def status(mayfly, *batch):
    return json.loads(mayfly("status", "--json", *batch).stdout)


def test_init_mends_what_doctor_finds(new_fleet):
    fleet = new_fleet(workers=0, partitions=None)
    mayfly, jobs = fleet.mayfly, f"{fleet.prefix}.jobs"
    assert "mayfly init" in mayfly("submit", "-", input=TRUE, expect=2).stderr

    admin = AdminClient({"bootstrap.servers": fleet.stack.brokers})

    def config():
        (answer,) = admin.describe_configs([ConfigResource("topic", jobs)]).values()
        return {name: entry.value for name, entry in answer.result().items()}

    own = {"retention.ms": "3600000", "max.message.bytes": "1000"}
    admin.create_topics([NewTopic(jobs, 1, config=own)])[jobs].result()
    wait_until(lambda: jobs in admin.list_topics().topics, "the topic")
    assert "grew from 1 to 2" in mayfly("init", "--partitions", 2).stdout
    wait_until(lambda: int(config()["max.message.bytes"]) > 16 << 20, "the new size")
    assert config()["retention.ms"] == "3600000"
    report = mayfly("doctor", "--services").stdout
    assert re.search(rf"^warning +{jobs}: records are deleted after 1h", report, re.MULTILINE)
    assert re.search(r"^ok +\S+results: 2 partitions, kept for 90d", report, re.MULTILINE)
    assert re.search(r"^warning +workers: none is alive", report, re.MULTILINE)

    changes = [
        ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        for name, value in (own | {"retention.ms": str(10**13)}).items()
    ]
    changed = ConfigResource("topic", jobs, incremental_configs=changes)
    admin.incremental_alter_configs([changed])[changed].result()
    wait_until(lambda: config()["retention.ms"] != "3600000", "the new retention")
    report = mayfly("doctor", "--services", expect=1).stdout
    assert re.search(rf"^FAILED +{jobs}: max.message.bytes .*mayfly init", report, re.MULTILINE)
    assert re.search(r"^warning +offsets: .*offsets.retention.minutes", report, re.MULTILINE)


def test_doctor_sends_a_job_and_counts_workers(new_fleet):
    mayfly = new_fleet(workers=2, partitions=1).mayfly
    report = mayfly("doctor", "--services").stdout
    assert "more workers (2) than partitions (1)" in report
    assert re.search(r"^ok +fleet: a job ran on", report, re.MULTILINE)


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


def read_manifests(fleet):
    topic = TopicPartition(f"{fleet.prefix}.batches", 0, 0)
    consumer = Consumer({"bootstrap.servers": fleet.stack.brokers, "group.id": fleet.prefix})
    try:
        consumer.assign([topic])
        count = consumer.get_watermark_offsets(topic)[1]
        return {m.key().decode(): json.loads(m.value()) for m in consumer.consume(count, 60)}
    finally:
        consumer.close()


def test_a_batch_waits_for_workers_is_cancelled_and_resumes(new_fleet):
    fleet = new_fleet(workers=0)
    mayfly = fleet.mayfly
    detached = mayfly("submit", "--detach", "-", input=TRUE * 3).stdout.strip()
    manifest = read_manifests(fleet)[detached]
    assert (manifest["version"], manifest["count"], manifest["complete"]) == (1, 3, True)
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
