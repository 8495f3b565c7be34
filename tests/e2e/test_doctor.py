"""`init` sets the topics up so that they lose nothing, and `doctor` finds services that would."""

import os
import re
import socket
import subprocess

import pytest
import redis
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewTopic

from support import Programs, wait_until
from support.basics import CONDA_TOOLS
from support.topics import admin_of, config_of, configure


def doctor(mayfly, expect):
    return mayfly("doctor", "--services", expect=expect).stdout


def has_line(report, pattern):
    return re.search(f"^{pattern}", report, re.MULTILINE)


def test_init_mends_what_doctor_finds(new_fleet):
    fleet = new_fleet(workers=0, partitions=None)
    mayfly, jobs = fleet.mayfly, f"{fleet.prefix}.jobs"
    assert "mayfly init" in mayfly("submit", "-", input='{"argv": ["true"]}', expect=2).stderr

    admin = admin_of(fleet)
    own = {"retention.ms": "3600000", "max.message.bytes": "1000"}
    admin.create_topics([NewTopic(jobs, 1, config=own)])[jobs].result()
    assert "grew from 1 to 2" in mayfly("init", "--partitions", 2).stdout
    wait_until(lambda: int(config_of(fleet, "jobs")["max.message.bytes"]) > 16 << 20, "the size")
    assert config_of(fleet, "jobs")["retention.ms"] == "3600000"
    report = doctor(mayfly, 0)
    assert has_line(report, rf"warning +{jobs}: records are deleted after 1h")
    assert has_line(report, r"ok +\S+results: 2 partitions, kept for 90d")
    assert has_line(report, r"warning +workers: none is alive")

    harmful = {
        "max.message.bytes": "1000",
        "retention.bytes": "1000000",
        "unclean.leader.election.enable": "true",
        "cleanup.policy": "compact",
    }
    configure(fleet, "jobs", harmful | {"retention.ms": 10**13})
    configure(fleet, "schemas", {"cleanup.policy": "compact,delete"})
    report = doctor(mayfly, 1)
    for name in harmful:
        assert has_line(report, rf"FAILED +{jobs}: {name} .*mayfly init")
    assert has_line(report, r"FAILED +\S+schemas: cleanup.policy")
    assert has_line(report, r"FAILED +\S+results: audit records expire before jobs")
    configure(fleet, "results", {"retention.ms": -1})
    assert mayfly("init").stdout.count("  set ") == 5
    wait_until(lambda: "FAILED" not in doctor(mayfly, None), "the mended settings to apply")


def test_doctor_sends_a_job_and_counts_workers(new_fleet):
    report = doctor(new_fleet(workers=2, partitions=1).mayfly, 0)
    assert has_line(report, "ok +workers: 2 in the consumer group")
    assert has_line(report, r"ok +fleet: a job ran on")


def test_doctor_finds_a_ledger_past_the_end_of_its_partition(new_fleet):
    fleet = new_fleet(workers=0, partitions=2)
    assert has_line(doctor(fleet.mayfly, 0), "ok +offsets")
    group = {"bootstrap.servers": fleet.stack.brokers, "group.id": f"{fleet.prefix}.workers"}
    consumer = Consumer(group)
    consumer.commit(offsets=[TopicPartition(f"{fleet.prefix}.jobs", 1, 20)], asynchronous=False)
    consumer.close()
    assert has_line(doctor(fleet.mayfly, 1), "FAILED +offsets: .* past the end of 1 ")
    fleet.start_worker()
    wait_until(lambda: has_line(doctor(fleet.mayfly, None), "ok +offsets"), "the repair", 30)


def test_doctor_refuses_a_redis_that_evicts_or_is_a_replica(new_fleet, private_stack):
    private_stack.start("redis")
    mayfly = new_fleet(workers=0, partitions=1, redis=private_stack.redis).mayfly
    assert has_line(doctor(mayfly, 0), "ok +Redis")
    with redis.Redis.from_url(private_stack.redis) as server, socket.socket() as primary:
        for policy in ("volatile-lru", "volatile-ttl", "allkeys-random"):
            server.config_set("maxmemory-policy", policy)
            assert has_line(doctor(mayfly, 1), f"FAILED +Redis: maxmemory-policy is {policy}")
        server.config_set("maxmemory-policy", "noeviction")

        primary.bind(("127.0.0.1", 0))
        server.replicaof(*primary.getsockname())
        for read_only in ("yes", "no"):
            server.config_set("replica-read-only", read_only)
            assert has_line(doctor(mayfly, 1), "FAILED +Redis: .*the primary's address")


@pytest.mark.conda
@pytest.mark.heavy
def test_redis_6_serves_the_client_and_a_fleet(new_fleet, private_stack):
    env = os.environ | {"PATH": f"{CONDA_TOOLS}/bin:{os.environ['PATH']}"}
    assert " v=6." in subprocess.check_output(["redis-server", "--version"], env=env, text=True)
    subprocess.run([Programs.path("test_redis")], env=env, check=True)

    private_stack.local("start", "redis", env={"PATH": env["PATH"]})
    with redis.Redis.from_url(private_stack.redis) as server:
        assert server.info()["redis_version"].startswith("6.")
    mayfly = new_fleet(partitions=1, redis=private_stack.redis).mayfly
    assert has_line(doctor(mayfly, 0), "ok +fleet: a job ran")
