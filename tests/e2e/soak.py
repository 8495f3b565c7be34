"""Measures a worker's memory and descriptors. No part of CI: tests/pytest tests/e2e/soak.py."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from support import wait_until
from support.tally import metric

WAITING = 1_000_000
RUN = 100_000

PEAK_MB = 48
# From the first tenth of the jobs to the last. A leak of 50 bytes a job is over it.
GROWTH_MB = 4
GROWTH_DESCRIPTORS = 24  # They follow the jobs that are running.


def megabytes(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1000


def launchers_under(pid):
    found = subprocess.run(
        ["pgrep", "-xP", str(pid), "mayfly-jail"], capture_output=True, check=False
    )
    return list(map(int, found.stdout.split()))


def largest(pids):
    """The most megabytes, and the most descriptors, that one of these processes holds."""
    sizes = []
    for pid in pids:
        with contextlib.suppress(OSError, TypeError):  # It has just ended.
            sizes.append((megabytes(pid, "VmRSS"), len(os.listdir(f"/proc/{pid}/fd"))))
    memory, descriptors = zip(*sizes, strict=True)
    return max(memory), max(descriptors)


def measure(worker):
    """Keepers outlive their jails, so they can leak too."""
    [launcher] = launchers_under(worker.pid)
    groups = {"worker": [worker.pid], "launcher": [launcher], "keeper": launchers_under(launcher)}
    return {name: largest(pids) for name, pids in groups.items()}


@pytest.mark.timeout(3600)
def test_a_worker_stays_small_behind_a_large_backlog(new_fleet, folder, capsys):
    def report(when):
        with capsys.disabled():
            print(
                f"\n{when}: {megabytes(worker.pid, 'VmRSS'):.1f} MB resident, "
                f"{megabytes(worker.pid, 'VmHWM'):.1f} MB at most, "
                f"{worker.descriptors()} descriptors",
                end="",
            )

    fleet = new_fleet(partitions=12, log_level="warning")
    worker = fleet.workers[0]
    time.sleep(3)
    cpu_s = metric(worker, "process_cpu_seconds_total")
    time.sleep(20)
    cpu_s = metric(worker, "process_cpu_seconds_total") - cpu_s
    report(f"idle, using {cpu_s / 20:.2%} of a core")
    assert worker.stop() == 0

    (folder / "jobs.jsonl").write_text('{"argv": ["true"]}\n' * (WAITING + RUN))
    fleet.mayfly("submit", "--detach", folder / "jobs.jsonl", timeout=1200)
    worker = fleet.start_worker()
    sizes = []
    for done in range(RUN // 10, RUN + 1, RUN // 10):
        while metric(worker, 'mayfly_jobs_total{status="ok"}') < done:
            time.sleep(1)
        report(f"{done} done")
        sizes.append(measure(worker))
    wait_until(lambda: metric(worker, 'mayfly_backlog_jobs{lane="batch"}') > 0.9 * WAITING, "it")
    assert megabytes(worker.pid, "VmHWM") < PEAK_MB
    for name, (memory, descriptors) in sizes[-1].items():
        assert memory - sizes[0][name][0] < GROWTH_MB, sizes
        assert descriptors - sizes[0][name][1] < GROWTH_DESCRIPTORS, sizes
