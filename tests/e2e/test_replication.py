"""Three brokers: what Kafka has acknowledged outlasts the broker that led its partition."""

import re

import pytest
from confluent_kafka import KafkaError, Producer

from support import Fleet, wait_until
from support.stack import three_brokers
from support.tally import ROOMY, Tally, shell
from support.topics import admin_of, config_of, configure

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

PARTITIONS = 6
# The brokers' own defaults are the unsafe ones, so any safety comes from `mayfly init`.
BROKER = """
unclean.leader.election.enable=true
log.retention.bytes=1000000
"""


@pytest.fixture(scope="module")
def brokers():
    with three_brokers(BROKER) as nodes:
        yield nodes


def partitions_of(fleet, topic):
    name = f"{fleet.prefix}.{topic}"
    return list(admin_of(fleet).list_topics(name, 60).topics[name].partitions.values())


def await_in_sync(fleet, count):
    def in_sync():
        found = partitions_of(fleet, "jobs") + partitions_of(fleet, "results")
        return all(len(partition.isrs) == count for partition in found)

    wait_until(in_sync, f"{count} replicas in sync", 180)


def test_doctor_fails_on_topics_that_can_lose_jobs(brokers):
    with Fleet.open(brokers[1], workers=0, partitions=1) as fleet:
        safe = {
            "min.insync.replicas": "2",
            "unclean.leader.election.enable": "false",
            "retention.bytes": "-1",
        }
        for topic in ("jobs", "jobs.interactive", "results"):
            assert safe.items() <= config_of(fleet, topic).items()
        fleet.mayfly("doctor", "--services")
        configure(fleet, "jobs", {"min.insync.replicas": 1})

        def report():
            return fleet.mayfly("doctor", "--services", expect=None).stdout

        wait_until(lambda: re.search("FAILED .*min.insync.replicas is 1", report()), "the finding")
        assert "set min.insync.replicas=2" in fleet.mayfly("init").stdout

    with Fleet.open(brokers[1], workers=0, partitions=None) as fleet:
        fleet.mayfly("init", "--partitions", 1, "--replication", 1)
        assert "only one replica" in fleet.mayfly("doctor", "--services", expect=1).stdout


def test_every_acknowledged_job_gets_one_result_though_leaders_are_killed(brokers):
    with (
        Fleet.open(brokers[1], partitions=PARTITIONS, slots=4, **ROOMY) as fleet,
        Tally(fleet, PARTITIONS) as tally,
    ):
        for victim in (2, 3):
            await_in_sync(fleet, 3)
            for topic in ("jobs", "results"):
                assert victim in [partition.leader for partition in partitions_of(fleet, topic)]
            for n in range(60):
                tally.send(f"{victim}-{n}", shell("sleep 0.3"))
                if n == 40:
                    brokers[victim].kill("kafka")
            assert not tally.wait_for(tally.sent, 240)
            brokers[victim].start("kafka")
        assert len(tally.sent) == 120
        tally.check()
        assert {tally.result(record)["status"] for record in tally.sent} == {"ok"}

        # A job that only one broker would hold is not acknowledged.
        brokers[2].kill("kafka")
        brokers[3].kill("kafka")
        await_in_sync(fleet, 1)
        errors = []
        producer = Producer(tally.config | {"acks": "all", "retries": 0})
        producer.produce(f"{fleet.prefix}.jobs", b"", on_delivery=lambda e, _: errors.append(e))
        producer.flush(60)
        assert [error and error.code() for error in errors] == [KafkaError.NOT_ENOUGH_REPLICAS]
