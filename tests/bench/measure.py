"""Timing a batch, and printing figures."""

import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

CPU_STATES = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal")


def submit(mayfly, jobs, *options, each=None):
    """Returns the seconds that `mayfly submit` took, from its start to its exit."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(job | {"id": str(n)}) + "\n" for n, job in enumerate(jobs))
        file.flush()
        started = time.perf_counter()
        done = mayfly("submit", *mayfly.where, *options, file.name, text=False, timeout=900)
        seconds = time.perf_counter() - started
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(int(result["id"]) for result in results) == list(range(len(jobs)))
    for result in results:
        assert (result["status"], result["attempt"]) == ("ok", 1), result
        is_python = jobs[int(result["id"])].get("language") == "python"
        assert result["warm"] == (is_python and "--cold" not in options), result
        if each:
            each(result)
    return seconds


def interleave(rounds, contenders):
    """Calls each contender once a round, so that a slow minute slows them all alike."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            samples[name].append(contender())
    return samples


def cpu_ticks():
    """How long the CPUs have been in each state."""
    ticks = map(int, Path("/proc/stat").read_text().split()[1 : 1 + len(CPU_STATES)])
    return Counter(dict(zip(CPU_STATES, ticks, strict=True)))


def percentile(values, rank):
    return statistics.quantiles(values, n=100, method="inclusive")[rank - 1]


def table(title, header, rows):
    print(f"\n### {title}\n", file=sys.__stdout__)
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", file=sys.__stdout__, flush=True)


def rate_table(title, samples, baselines):
    medians = {name: statistics.median(rates) for name, rates in samples.items()}
    rows = [
        [
            name,
            f"{medians[name]:.0f}",
            f"{min(rates):.0f} to {max(rates):.0f}",
            *(f"{medians[name] / medians[baseline]:.2f}" for baseline in baselines),
        ]
        for name, rates in samples.items()
    ]
    table(title, ["", "Runs/s", "Range", *(f"x {name}" for name in baselines)], rows)
