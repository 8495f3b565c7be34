"""Client properties as people copy them from a provider, and what --check-config makes of them."""

import subprocess

import pytest

from mayfly import Client
from support import Programs
from support.basics import as_variables, clean_environment

ORDINARY = {
    "session.timeout.ms": 45000,
    "heartbeat.interval.ms": 3000,
    "message.max.bytes": 1000000,
    "message.timeout.ms": 30000,
    "request.timeout.ms": 60000,
    "socket.timeout.ms": 60000,
    "metadata.max.age.ms": 180000,
    "connections.max.idle.ms": 180000,
    "max.in.flight.requests.per.connection": 1000000,
    "compression.type": "lz4",
    "batch.size": 1000000,
    "linger.ms": 5,
    "acks": "all",
}
AWKWARD = {
    "max.poll.interval.ms": 8000,
    "heartbeat.interval.ms": 10000,
    "delivery.timeout.ms": 120000,
    "max.in.flight": 10,
    "retries": 0,
    "enable.idempotence": False,
    "fetch.max.bytes": 100000,
    "receive.message.max.bytes": 1000000,
    "queue.buffering.max.kbytes": 1024,
}


def as_settings(properties):
    return {"kafka_" + name.replace(".", "_"): value for name, value in properties.items()}


def worker(*args, **settings):
    return subprocess.run(
        [Programs.path("mayfly-worker"), *args],
        env=clean_environment() | as_variables(settings),
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


@pytest.mark.parametrize("properties", [ORDINARY, AWKWARD], ids=["ordinary", "awkward"])
def test_large_jobs_and_results_pass_with_these_properties(new_fleet, properties):
    assert worker("--check-config", **as_settings(properties)).returncode == 0
    fleet = new_fleet(partitions=1, **as_settings(properties))
    files = {f"in{n}": str(n) * 200_000 for n in range(8)}
    job = {"argv": ["cat", *files], "files": files, "limits": {"output": "2m"}}
    assert fleet.mayfly.job(**job)["stdout"] == "".join(files.values())
    options = {k: v for k, v in fleet.mayfly.client_options.items() if not k.startswith("kafka_")}
    with Client(**options, kafka=properties) as client:
        assert client.run(**job).stdout == "".join(files.values())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"kafka_security_protocol": "ssl", "kafka_ssl_ca_location": "/absent"}, "ssl.ca.location"),
        (
            {"kafka_security_protocol": "sasl_plaintext", "kafka_sasl_mechanism": "PLAIN"},
            "sasl.username",
        ),
        ({"kafka_linger_ms": 60000}, "linger.ms"),
        ({"user": "no-such-user"}, "no-such-user"),
        ({"blob_store": "ftp://somewhere"}, "blob-store"),
        ({"blob_store": "s3://"}, "s3://"),
    ],
)
def test_the_check_refuses_what_would_stop_a_start(stack, folder, settings, words):
    settings = {"brokers": stack.brokers, "redis": stack.redis, "state_dir": folder} | settings
    for done in (worker("--check-config", **settings), worker(**settings)):
        assert done.returncode > 0
        assert words in done.stderr
