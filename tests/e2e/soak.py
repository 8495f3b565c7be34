"""Measures a worker's memory and descriptors. No part of CI: tests/pytest tests/e2e/soak.py."""

import re
import time
from pathlib import Path

import pytest

from support import wait_until
from support.tally import metric

WAITING = 1_000_000
RUN = 100_000


def megabytes(worker, field):
    status = Path(f"/proc/{worker.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1000


@pytest.mark.timeout(3600)
def test_a_worker_stays_small_behind_a_large_backlog(new_fleet, folder, capsys):
    def report(when):
        with capsys.disabled():
            print(
                f"\n{when}: {megabytes(worker, 'VmRSS'):.1f} MB resident, "
                f"{megabytes(worker, 'VmHWM'):.1f} MB at most, {worker.descriptors()} descriptors",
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
    for done in range(RUN // 10, RUN + 1, RUN // 10):
        while metric(worker, 'mayfly_jobs_total{status="ok"}') < done:
            time.sleep(1)
        report(f"{done} done")
    wait_until(lambda: metric(worker, 'mayfly_backlog_jobs{lane="batch"}') > 0.9 * WAITING, "it")
    assert megabytes(worker, "VmHWM") < 200
