"""Kafka with TLS and SASL, and Redis with TLS and an ACL, on the real servers."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from confluent_kafka import admin

from mayfly import Client, Unavailable
from support import Fleet, Stack, free_port
from support.basics import CONDA_TOOLS

KAFKA_PASSWORD = "kafka-pass-1234"
REDIS_PASSWORD = "redis-pass-5678"
WRONG_PASSWORD = "wrong-pass-9012"
JAAS = "org.apache.kafka.common.security"


def make_certificate(folder, name):
    """NAME.crt is its own authority, and is valid for 127.0.0.1 alone. NAME.pem adds its key."""
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command += f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
    command += f" -keyout {key} -out {certificate}"
    subprocess.run(command.split(), check=True, capture_output=True)
    (folder / f"{name}.pem").write_text(key.read_text() + certificate.read_text())


def assert_no_password(text):
    assert not [each for each in (KAFKA_PASSWORD, REDIS_PASSWORD, WRONG_PASSWORD) if each in text]


@pytest.fixture(scope="module")
def secure():
    """A fleet with no workers yet, whose settings reach the services only by TLS and a login."""
    with Stack.private() as stack:
        at, kafka_port, redis_port = stack.folder, free_port(), free_port()
        for name in ("server", "client"):
            make_certificate(at, name)
        plain_port = stack.kafka_port
        kafka = f"""
            listeners=PLAINTEXT://127.0.0.1:{plain_port},CONTROLLER://127.0.0.1:{plain_port + 1},\\
                SASL_SSL://127.0.0.1:{kafka_port}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
            ssl.keystore.type=PEM
            ssl.keystore.location={at}/server.pem
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
            listener.name.sasl_ssl.plain.sasl.jaas.config=\\
                {JAAS}.plain.PlainLoginModule required user_ann="{KAFKA_PASSWORD}";
            listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=\\
                {JAAS}.scram.ScramLoginModule required;"""
        redis = f"""
            tls-port {redis_port}
            tls-cert-file {at}/server.crt
            tls-key-file {at}/server.key
            tls-ca-cert-file {at}/client.crt
            user default off
            user ann on >{REDIS_PASSWORD} ~locked:* +@all -@dangerous"""
        stack.configure("kafka", kafka)
        stack.configure("redis", redis)
        stack.start()
        operator = admin.AdminClient({"bootstrap.servers": stack.brokers})
        scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_256, 4096)
        login = admin.UserScramCredentialUpsertion("ann", scram, KAFKA_PASSWORD.encode())
        operator.alter_user_scram_credentials([login])["ann"].result(60)
        del operator

        files = f"ssl_ca_certs={at}/server.crt&ssl_certfile={at}/client.pem"
        settings = {
            "brokers": f"127.0.0.1:{kafka_port}",
            "redis": f"rediss://ann:{REDIS_PASSWORD}@127.0.0.1:{redis_port}/2?{files}",
            "topic_prefix": "locked",
            "kafka_security_protocol": "SASL_SSL",
            "kafka_ssl_ca_location": at / "server.crt",
            "kafka_sasl_mechanism": "PLAIN",
            "kafka_sasl_username": "ann",
            "kafka_sasl_password": KAFKA_PASSWORD,
        }
        with Fleet.open(stack, workers=0, partitions=2, **settings) as fleet:
            yield fleet


def test_a_job_runs_and_no_password_shows_even_when_debugging(secure):
    noisy = {"log_level": "debug", "kafka_debug": "conf,security,broker"}
    flags = ["--redis", secure.settings["redis"], "-X", f"sasl.password={KAFKA_PASSWORD}"]
    worker = secure.start_worker(*flags, **noisy)
    done = secure.mayfly.using(**noisy).run("--", "echo", "locked")
    assert done.stdout == "locked\n"
    assert "sasl.password" in worker.log, "the library's own debug lines are in the log"
    assert_no_password(worker.log + done.stderr + secure.mayfly("doctor", expect=None).stdout)

    children = [
        child
        for task in Path(f"/proc/{worker.pid}/task").iterdir()
        for child in (task / "children").read_text().split()
    ]
    assert children
    for pid in (worker.pid, *children):
        assert_no_password(Path(f"/proc/{pid}/cmdline").read_text())

    secure.stack.stop("redis")
    secure.stack.start("redis")
    assert secure.mayfly.run("--", "echo", "again").stdout == "again\n"
    assert worker.stop() == 0


def test_the_python_client_logs_in_with_the_same_variables(secure, monkeypatch):
    for name, value in secure.mayfly.env.items():
        monkeypatch.setenv(name, value)
    with Client() as client:
        ticket = client.submit(argv=["true"])
        client.cancel(ticket.batch)
        worker = secure.start_worker()
        assert ticket.result(60).status == "cancelled"
        assert worker.stop() == 0

    wrong = Client(kafka={"sasl.password": WRONG_PASSWORD}, connect_timeout=4)
    with wrong, pytest.raises(Unavailable, match="uthentication") as refusal:
        wrong.run(argv=["true"])
    assert_no_password(str(refusal.value))


def test_each_mistake_is_named(secure):
    url, client_crt = secure.settings["redis"], secure.stack.folder / "client.crt"
    mistakes = [
        ({"kafka_sasl_password": WRONG_PASSWORD}, "MAYFLY_KAFKA_SASL_PASSWORD"),
        ({"kafka_ssl_ca_location": client_crt}, "ssl.ca.location"),
        (
            {"brokers": secure.settings["brokers"].replace("127.0.0.1", "localhost")},
            "verify failed",
        ),
        ({"kafka_security_protocol": "plaintext", "connect_timeout": "4s"}, "security.protocol"),
        ({"kafka_sasl_mechanism": "SCRAM-SHA-256"}, "too old for SCRAM"),
        ({"redis": url.replace(REDIS_PASSWORD, WRONG_PASSWORD)}, "user name or password"),
        ({"redis": url.replace("server.crt", "client.crt")}, "not trusted"),
        ({"redis": url.replace("127.0.0.1", "localhost")}, "hostname mismatch"),
        ({"redis": url.partition("&")[0]}, "cannot use Redis"),
        ({"redis": url.partition("?")[0].replace("rediss:", "redis:")}, "rediss://"),
        ({"redis": secure.stack.redis}, "wants a password"),
    ]

    def cancel_with(settings):
        mayfly = secure.mayfly.using(**{"connect_timeout": "60s"} | settings)
        return mayfly("cancel", "--batch", "none", expect=None)

    with ThreadPoolExecutor(len(mistakes)) as pool:
        outcomes = pool.map(cancel_with, [settings for settings, _ in mistakes])
    for (_, words), done in zip(mistakes, outcomes, strict=True):
        assert done.returncode != 0
        assert words in done.stderr
        assert_no_password(done.stderr)


@pytest.mark.conda
def test_the_current_librdkafka_works_and_brings_scram(secure):
    newer = {"LD_LIBRARY_PATH": str(CONDA_TOOLS / "lib")}
    settings = {"kafka_sasl_mechanism": "SCRAM-SHA-256", "slots": 4, "cpu_overcommit": 4}
    mayfly = secure.mayfly.using(**settings)
    assert mayfly("--version", env=newer).stdout != mayfly("--version").stdout

    workers = [secure.start_worker(env=newer, **settings) for _ in range(2)]
    results = mayfly.submit([{"argv": ["echo", str(n)]} for n in range(100)], env=newer)
    assert [result["stdout"] for result in results] == [f"{n}\n" for n in range(100)]
    assert [worker.stop() for worker in workers] == [0, 0]
    assert "too old" not in workers[0].log
