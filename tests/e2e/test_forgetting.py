"""Every job record gets one result, also after Kafka or Redis has forgotten something."""

import re
import signal
import subprocess
import time

import confluent_kafka as kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from mayfly import Client
from support import wait_until
from support.offsets import committed
from support.tally import IMPATIENT, ROOMY, Tally, encode_job, shell, starts


def send_all(tally, stem, count, **job):
    names = [f"{stem}-{n}" for n in range(count)]
    for name in names:
        tally.send(name, shell("true", **job))
    return names


def results(tally):
    return [result for found in list(tally.seen["result"].values()) for result in found]


def expect_one_result_each(tally, names):
    def answered():
        return sorted(result["id"] for result in results(tally))

    wait_until(lambda: set(answered()) >= set(names), lambda: f"more than {answered()}", 40)
    tally.doubled()
    assert answered() == sorted(names)


def commit(fleet, group, stored):
    consumer = kafka.Consumer(
        {"bootstrap.servers": fleet.settings["brokers"], "group.id": f"{fleet.prefix}.{group}"}
    )
    offset = kafka.TopicPartition(f"{fleet.prefix}.jobs", 0, stored.offset, stored.metadata)
    consumer.commit(offsets=[offset], asynchronous=False)
    consumer.close()


def offsets_finding(fleet):
    return fleet.mayfly("doctor", "--services", expect=None).stdout


def recreate_job_topic(fleet, tally):
    admin = AdminClient(tally.config)
    topic = f"{fleet.prefix}.jobs"
    admin.delete_topics([topic])[topic].result()
    wait_until(lambda: not admin.create_topics([NewTopic(topic, 1)])[topic].exception(), topic)
    tally.producer = kafka.Producer(tally.config | {"enable.idempotence": True})


@pytest.mark.parametrize(
    "count",
    [pytest.param(3, id="shorter", marks=pytest.mark.heavy), pytest.param(12, id="regrown")],
)
def test_a_stored_ledger_of_another_log_skips_no_job(new_fleet, count):
    fleet = new_fleet(partitions=1)
    with Tally(fleet, 1) as tally:
        old = send_all(tally, "old", 8)
        tally.check()
        assert fleet.workers[0].stop() == 0
        # Deleting a topic deletes its offsets, and losing its records does not.
        stored = {group: committed(fleet, group) for group in ("workers", "workers.notes")}
        recreate_job_topic(fleet, tally)
        new = send_all(tally, "new", count)
        for group, offset in stored.items():
            if offset.offset >= 0:
                commit(fleet, group, offset)
        assert re.search("FAILED +offsets: .* recreated", offsets_finding(fleet))
        worker = fleet.start_worker()
        expect_one_result_each(tally, old + new)
        assert re.search("ok +offsets", offsets_finding(fleet))
        assert "was recreated or truncated" in worker.log


@pytest.mark.heavy
@pytest.mark.parametrize("count", [3, 8, 12], ids=["shorter", "as-long", "regrown"])
def test_a_topic_that_is_recreated_under_a_worker_skips_no_job(new_fleet, count):
    fleet = new_fleet(partitions=1, group_timeout="30s")
    worker = fleet.workers[0]
    with Tally(fleet, 1) as tally:
        old = send_all(tally, "old", 8)
        tally.check()
        worker.signal(signal.SIGSTOP)
        recreate_job_topic(fleet, tally)
        new = send_all(tally, "new", count)
        worker.signal(signal.SIGCONT)
        expect_one_result_each(tally, old + new)
        later = send_all(tally, "later", 2)
        expect_one_result_each(tally, old + new + later)


def send_stamped(tally, stamps):
    for name, timestamp in stamps.items():
        tally.produce(encode_job(id=name, **shell("true")), name, timestamp=timestamp)
    tally.flush()
    return list(stamps)


def wait_for_witness(fleet, offset):
    def noted():
        return committed(fleet, "workers.notes").metadata.split()[1:2] == [str(offset)]

    wait_until(noted, f"the notes to name offset {offset}")


@pytest.mark.heavy
def test_a_truncated_log_runs_only_its_new_records(new_fleet):
    fleet = new_fleet(partitions=1, group_timeout="30s")
    worker = fleet.workers[0]
    now = int(time.time() * 1000)
    kept = {f"kept-{n}": now + n for n in range(4)}
    with Tally(fleet, 1) as tally:
        old = send_stamped(tally, kept | {f"lost-{n}": now + 10 + n for n in range(4)})
        tally.check()
        wait_for_witness(fleet, 7)
        worker.signal(signal.SIGSTOP)
        recreate_job_topic(fleet, tally)
        send_stamped(tally, kept)
        new = send_all(tally, "new", 6)
        worker.signal(signal.SIGCONT)
        expect_one_result_each(tally, old + new)


@pytest.mark.heavy
def test_skewed_clocks_and_expired_records_are_no_change_of_log(new_fleet):
    fleet = new_fleet(partitions=1)
    now = int(time.time() * 1000)
    with Tally(fleet, 1) as tally:
        send_stamped(tally, {"first": now, "ahead": now + 600_000, "behind": now - 600_000})
        tally.check()
        wait_for_witness(fleet, 2)
        admin = AdminClient(tally.config)
        (deleted,) = admin.delete_records(
            [kafka.TopicPartition(f"{fleet.prefix}.jobs", 0, 2)]
        ).values()
        assert deleted.result(30).low_watermark == 2
        assert fleet.workers[0].stop() == 0
        fleet.start_worker()
        send_all(tally, "later", 2)
        tally.check()
        assert not any("recreated or truncated" in worker.log for worker in fleet.workers)


def test_a_group_that_lost_its_offsets_runs_only_unfinished_jobs(new_fleet):
    fleet = new_fleet(partitions=1, drain_timeout="100ms", **ROOMY)
    with Tally(fleet, 1) as tally:
        before = send_all(tally, "before", 3)
        slow = tally.send("slow", shell("sleep 290", batch="b"))
        after = send_all(tally, "after", 3)
        expect_one_result_each(tally, before + after)
        assert fleet.workers[0].stop() == 0
        # Expiry removes an empty group just as this does.
        admin = AdminClient(tally.config)
        group = f"{fleet.prefix}.workers"
        admin.delete_consumer_groups([group])[group].result(30)
        assert committed(fleet, "workers").offset < 0
        send_all(tally, "new", 1)

        heir = fleet.start_worker()
        wait_until(lambda: starts(heir)["slow"], "the unfinished job to start")
        fleet.mayfly("cancel", "--batch", "b")
        assert tally.result(slow)["status"] == "cancelled"
        tally.check()
        assert starts(heir) == {"slow": 1, "new-0": 1}


@pytest.mark.heavy
def test_a_rebuilt_ledger_gives_no_second_result_behind_many_unfinished_jobs(new_fleet):
    fleet = new_fleet(partitions=1, slots=2, drain_timeout="100ms", **ROOMY)
    with Tally(fleet, 1) as tally:
        for n in range(2500):
            job = encode_job(**shell("sleep 290", id=f"slow-{n}", batch="slow", tenant="slow"))
            names = {"batch": "slow", "tenant": "slow", "max-running": "1"}
            tally.produce(job, "slow", headers={f"mayfly-{k}": v for k, v in names.items()})
        expect_one_result_each(tally, send_all(tally, "quick", 3, batch="quick"))
        assert fleet.workers[0].stop() == 0
        group = f"{fleet.prefix}.workers"
        admin = AdminClient(tally.config)
        admin.delete_consumer_groups([group])[group].result(30)

        # The second heir finds a ledger that sends it to the audit records.
        for name in ("first", "second"):
            heir = fleet.start_worker()
            tally.result(tally.send(name, shell("true")))
            assert heir.stop() == 0
        fleet.mayfly("cancel", "--batch", "slow")
        fleet.start_worker()
        tally.check()


@pytest.mark.heavy
@pytest.mark.parametrize("client", ["command", "python"])
def test_a_cancellation_ends_with_its_topic_and_minds_no_clock(new_fleet, client):
    fleet = new_fleet(partitions=1, workers=0)

    def cancel(batch):
        if client == "command":
            fleet.mayfly("cancel", "--batch", batch)
            return
        with Client(**fleet.mayfly.client_options) as python:
            python.cancel(batch)

    with Tally(fleet, 1) as tally:
        send_all(tally, "old", 4, batch="b")
        cancel("b")
        recreate_job_topic(fleet, tally)
        new = send_all(tally, "new", 2, batch="b")
        ahead = int(time.time() * 1000) + 600_000
        tally.produce(encode_job(**shell("true", id="ahead", batch="c")), "ahead", timestamp=ahead)
        tally.flush()
        cancel("c")
        fleet.start_worker()
        expect_one_result_each(tally, [*new, "ahead"])
        statuses = {result["id"]: result["status"] for result in results(tally)}
        assert statuses == {"new-0": "ok", "new-1": "ok", "ahead": "cancelled"}


def wipe(redis):
    subprocess.run(["redis-cli", "-u", redis, "flushall"], check=True, capture_output=True)


def test_cancellations_and_attempts_outlast_redis(new_fleet, private_stack):
    private_stack.start("redis")
    policy = {"egress_hosts": "example.test", "redis": private_stack.redis, "slots": 3}
    fleet = new_fleet(partitions=1, **policy, **ROOMY, **IMPATIENT)
    with Tally(fleet, 1) as tally:
        again = tally.send("again", shell("sleep 290", batch="long"))
        wait_until(lambda: starts(*fleet.workers)["again"], "the first job to start")
        tally.result(tally.send("pause", shell("sleep 0.5")))  # Until its attempt is noted.
        online = tally.send("online", shell("sleep 290", allow_hosts=["example.test"]))
        wait_until(lambda: starts(*fleet.workers)["online"], "the second job to start")
        fleet.workers[0].kill()
        cancelled = send_all(tally, "cancelled", 20, batch="b")
        fleet.mayfly("cancel", "--batch", "b")
        resumed = tally.send("resumed", shell("true", batch="b"))
        wipe(private_stack.redis)

        heir = fleet.start_worker()
        assert tally.result(resumed)["status"] == "ok"
        assert not set(starts(heir)) & set(cancelled)
        assert not tally.wait_for([online], 20)
        assert tally.result(online)["reason"] == "attempts_exhausted"
        fleet.mayfly("cancel", "--batch", "long")
        assert tally.result(again)["attempt"] == 2
        tally.check()
        assert starts(heir) == {"again": 1, "resumed": 1}


@pytest.mark.heavy
def test_a_wipe_under_a_worker_brings_back_no_cancelled_job(new_fleet, private_stack):
    private_stack.start("redis")
    fleet = new_fleet(partitions=1, redis=private_stack.redis, group_timeout="30s")
    worker = fleet.workers[0]
    with Tally(fleet, 1) as tally:
        worker.signal(signal.SIGSTOP)
        send_all(tally, "cancelled", 20, batch="b")
        fleet.mayfly("cancel", "--batch", "b")
        wipe(private_stack.redis)
        worker.signal(signal.SIGCONT)
        tally.check()
        assert {result["status"] for result in results(tally)} == {"cancelled"}
        assert not starts(worker)
