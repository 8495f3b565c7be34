"""Many slots, on jobs that sleep."""

import os
import re
import time
from pathlib import Path

from measure import submit, table

from support import Fleet

OVERCOMMIT = {"cpu_overcommit": 256, "memory_overcommit": 256}
PARTITIONS = 24
IDLE_S = 10


def sleeps(lengths):
    return [{"argv": ["sleep", f"{seconds:.3f}"]} for seconds in lengths]


def open_fleet(bench, workers, slots):
    return Fleet.open(bench.stack, workers, PARTITIONS, slots=slots, **OVERCOMMIT)


def family(pid):
    """A process and all its descendants."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(word) for path in lists for word in path.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def cpu_seconds(pids):
    """With that of their children which have ended."""
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(n) for row in fields for n in row[11:15]) / os.sysconf("SC_CLK_TCK")


def megabytes(pids, kind):
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(re.search(rf"{kind}:\s+(\d+)", text)[1]) for text in texts) * 1024 / 1e6


def slots(bench):
    rows = []
    for count in (16, 256):
        with open_fleet(bench, 1, count) as fleet:
            worker = fleet.workers[0].pid
            jobs = sleeps([count / 256] * bench.scaled(2560))
            before = cpu_seconds(family(worker))
            submit(fleet.mayfly, jobs)
            time.sleep(1)
            pids = family(worker)
            busy = cpu_seconds(pids)
            time.sleep(IDLE_S)
            rows.append(
                [
                    count,
                    f"{(busy - before) / len(jobs) * 1000:.2f}",
                    f"{(cpu_seconds(pids) - busy) / IDLE_S:.1%}",
                    f"{megabytes([worker], 'Rss'):.1f}",
                    f"{megabytes(pids, 'Pss'):.0f}",
                ]
            )
    header = ["Slots", "CPU ms a job", "Idle CPU", "Idle worker MB", "With launcher and jails, PSS"]
    table("One worker with its slots full of sleeping jobs, then idle", header, rows)
