"""How long one job takes when nothing else is running."""

import itertools
import subprocess

from measure import interleave, percentile, table
from peers import spawn

from support import Fleet, Mayfly, Programs, open_folder
from support.fleet import host_settings

PAUSE_MS = 20
WARM_UP = 10
TURNS = 4  # In each round. Short turns keep a slow second from favouring one side.


def timed(mayfly, program, *args):
    command = [Programs.path(program), *map(str, args), str(PAUSE_MS)]
    done = subprocess.run(command, env=mayfly.env, stdout=subprocess.PIPE, check=True)
    return [int(line) / 1000 for line in done.stdout.split()]


def report(title, rounds, contenders):
    """The first contender is the baseline."""
    samples = {
        name: list(itertools.chain.from_iterable(run[WARM_UP:] for run in runs))
        for name, runs in interleave(rounds * TURNS, contenders).items()
    }
    base = percentile(next(iter(samples.values())), 50)
    rows = [
        [name, len(times)]
        + [f"{percentile(times, rank) / unit:.2f}" for unit in (1, base) for rank in (50, 99)]
        for name, times in samples.items()
    ]
    table(title, ["", "Samples", "p50 ms", "p99 ms", "p50 / base p50", "p99 / base p50"], rows)


def latency(bench):
    count = WARM_UP + bench.scaled(50)
    with open_folder() as folder:
        local = Mayfly(host_settings(folder), local=True)
        contenders = {
            "fork, exec, wait": lambda: spawn([["/usr/bin/true"]] * count, 1, PAUSE_MS)[1],
            "Mayfly": lambda: timed(local, "bench_latency", count),
        }
        report("An idle worker: from a decoded `true` to its result", bench.rounds, contenders)


def roundtrip(bench):
    count = WARM_UP + bench.scaled(50)

    def echo():
        with Fleet.open(bench.stack, workers=0) as topics:
            return timed(topics.mayfly, "bench_roundtrip", "echo", count)

    with Fleet.open(bench.stack) as fleet:
        contenders = {
            "transactional echo": echo,
            "Mayfly": lambda: timed(fleet.mayfly, "bench_roundtrip", "fleet", count),
        }
        report("From submitting `true` to reading its result", bench.rounds, contenders)
