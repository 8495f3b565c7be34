"""Many workers and many slots, on jobs that sleep."""

import json
import os
import random
import re
import statistics
import time
from collections import Counter
from pathlib import Path

from measure import cpu_ticks, submit, table

from support import Fleet

OVERCOMMIT = {"cpu_overcommit": 256, "memory_overcommit": 256}
PARTITIONS = 24
IDLE_S = 10


def sleeps(lengths):
    return [{"argv": ["sleep", f"{seconds:.3f}"]} for seconds in lengths]


def open_fleet(bench, workers, slots):
    return Fleet.open(bench.stack, workers, PARTITIONS, slots=slots, **OVERCOMMIT)


def settle(fleet):
    """Waits until the group has spread its partitions, which shows in who gives results."""
    for _ in range(60):
        results = fleet.mayfly.submit([{"argv": ["true"]}] * 200)
        if len({result["worker"] for result in results}) == len(fleet.workers):
            time.sleep(4)  # The last worker to join starts one more rebalance.
            return
    raise AssertionError("some workers got no jobs")


def idle_seconds():
    ticks = cpu_ticks()
    return (ticks["idle"] + ticks["iowait"]) / os.sysconf("SC_CLK_TCK")


def scaling_rows(bench, slots):
    for workers in (1, 2, 4, 8):
        with open_fleet(bench, workers, slots) as fleet:
            settle(fleet)
            jobs, shares = sleeps([0.2] * bench.scaled(400) * workers), Counter()
            idle = idle_seconds()
            seconds = submit(fleet.mayfly, jobs, each=lambda r, s=shares: s.update([r["worker"]]))
            busy = 1 - (idle_seconds() - idle) / seconds / os.cpu_count()
        rate = len(jobs) / seconds
        if workers == 1:
            alone = rate
        # Ids fix the partitions, so the batch lasts as long as the largest share of it.
        best = len(jobs) / workers / max(shares.values())
        ratios = rate / alone / workers, best, busy
        yield [slots, workers, f"{rate:.1f}", *(f"{ratio:.0%}" for ratio in ratios)]


def scaling(bench):
    header = ["Slots", "Workers", "Jobs/s", "Of linear", "Partitions allow", "CPUs busy"]
    rows = [row for slots in (4, 8) for row in scaling_rows(bench, slots)]
    table("Jobs that sleep 200 ms", header, rows)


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


def tail(bench):
    lengths = random.Random(1)
    jobs = sleeps(min(lengths.lognormvariate(-2.5, 1.2), 3) for _ in range(bench.scaled(800)))
    with open_fleet(bench, workers=4, slots=4) as fleet:
        settle(fleet)
        last, busy_s, started = {}, 0, time.perf_counter()
        with fleet.mayfly.popen("submit", "-", stderr=None) as process:
            process.stdin.writelines(json.dumps(job) + "\n" for job in jobs)
            process.stdin.close()
            for result in map(json.loads, process.stdout):
                assert result["status"] == "ok", result
                last[result["worker"]] = time.perf_counter() - started
                busy_s += result["wall_ms"] / 1000
        assert process.returncode == 0
    total = max(last.values())
    idle = [total - finished for finished in last.values()]
    figures = [f"{seconds:.1f}" for seconds in (total, statistics.mean(idle), max(idle))]
    table(
        f"The end of a batch: {len(jobs)} log-normal sleeps, 4 workers of 4 slots",
        ["Batch s", "Mean idle s", "Longest idle s", "Slots in use"],
        [[*figures, f"{busy_s / total / 16:.0%}"]],
    )
