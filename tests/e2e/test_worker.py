"""mayfly-worker as an operator meets it: options, failures at start, logs and metrics."""

import json
import os
import socket
import subprocess

import pytest

from support import Programs, free_port, wait_until
from support.basics import clean_environment
from support.tally import metric


def worker_command(*args):
    command = [Programs.path("mayfly-worker"), *args]
    return subprocess.run(
        command, env=clean_environment(), capture_output=True, text=True, timeout=60, check=False
    )


def test_version_names_the_libraries():
    done = worker_command("--version")
    assert done.stdout.startswith("mayfly-worker ") and "librdkafka 2." in done.stdout


def test_check_config_prints_the_settings_without_credentials(tmp_path):
    config = tmp_path / "mayfly.conf"
    config.write_text("slots = 7\n" + worker_command("--example-config").stdout)
    url = "redis://:hunter2@127.0.0.1:1"
    done = worker_command("--check-config", "--config", config, "--redis", url)
    assert done.returncode == 0, done.stderr
    assert "slots = 7" in done.stdout and "hunter2" not in done.stdout


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["--slot", "2"], "did you mean --slots"),
        (["--reddis=redis://:hunter2@localhost"], "did you mean --redis"),
        (["--listen", "somewhere"], "listen"),
        (["--redis", "http://localhost"], "redis"),
        (["-X", "sesion.timeout.ms=1"], "session.timeout.ms"),
        (["-X", "partition.assignment.strategy=cooperative-sticky"], "strategy=range"),
    ],
)
def test_check_config_refuses_a_wrong_setting(args, complaint):
    done = worker_command("--check-config", *args)
    assert done.returncode == 2
    assert complaint in done.stderr and "hunter2" not in done.stderr


def test_a_worker_that_cannot_start_names_the_cause(new_fleet):
    fleet = new_fleet(workers=0, partitions=None)
    closed = f"127.0.0.1:{free_port()}"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = [
            ({"brokers": closed, "connect_timeout": "2s"}, [closed, "--brokers"]),
            ({"redis": f"redis://{closed}"}, [closed, "--redis"]),
            ({}, [f"{fleet.prefix}.jobs", "mayfly init"]),
            ({"listen": taken.getsockname()[1]}, ["--listen", "in use"]),
        ]
        workers = [fleet.start_worker(wait=False, **settings) for settings, _ in cases]
        for worker, (_, words) in zip(workers, cases, strict=True):
            assert worker.process.wait(60) == 1
            assert all(word in worker.log.splitlines()[-1] for word in words), worker.log


def test_a_job_shows_in_the_log_the_metrics_and_nowhere_else(new_fleet, folder):
    fleet = new_fleet(workers=0, partitions=1)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(folder / "notify"))
        (folder / "notify").chmod(0o666)
        worker = fleet.start_worker(
            log_format="json", env={"NOTIFY_SOCKET": str(folder / "notify")}
        )
        assert manager.recv(100) == b"READY=1"
    status = dict(line.split(":", 1) for line in open(f"/proc/{worker.pid}/status"))  # noqa: SIM115
    assert "0" not in status["Uid"].split() and int(status["CapPrm"], 16) == 0

    name = 'odd "id" \u202e'
    fleet.mayfly.submit({name: {"argv": ["true"]}, "other": {"argv": ["false"]}})
    wait_until(lambda: worker.log.count("published") == 2, "both to be logged")
    events = [json.loads(line) for line in worker.log.splitlines()]
    assert [e["message"] for e in events if e.get("id") == name] == [
        "started attempt 1",
        "published the result",
    ]
    assert metric(worker, 'mayfly_jobs_total{status="ok"}') == 1
    assert metric(worker, 'mayfly_jobs_total{status="failed"}') == 1
    for histogram in ("queue", "setup", "run"):
        assert metric(worker, f'mayfly_{histogram}_seconds_bucket{{le="+Inf"}}') == 2
    assert metric(worker, "mayfly_commit_seconds_sum") > 0
    assert "other" not in worker.get("/metrics")[1]
    assert worker.get("/other")[0] == 404


def test_a_quiet_worker_gives_back_its_threads_and_goes_on(new_fleet):
    fleet = new_fleet(slots=32, cpu_overcommit=64, memory_overcommit=64)
    tasks = f"/proc/{fleet.workers[0].pid}/task"
    before = len(os.listdir(tasks))
    for _ in range(2):
        results = fleet.mayfly.submit([{"argv": ["sleep", "2"]}] * 32)
        assert {result["status"] for result in results} == {"ok"}
        wait_until(lambda: len(os.listdir(tasks)) < before + 8, "the job threads to end")
