"""Runs a second, with as many at once as there are CPUs."""

import subprocess
import time

from measure import interleave, rate_table, submit
from overview import BARE, BUBBLEWRAP, KAFKA, LOCAL
from peers import ENVIRONMENT, Peers, cpu_count, in_bare_layers, spawn

from support import Fleet, Mayfly, open_folder
from support.fleet import host_settings

BASELINES = (BUBBLEWRAP, BARE)

# Each checks its own answer.
NUMPY = """import numpy as np
a = np.arange({n} * 6).reshape(-1, 3)
assert (a.T @ np.ones(len(a))).sum() == sum(range({n} * 6))
assert np.sort(a[::-1].ravel()).tolist() == list(range({n} * 6))
"""
PANDAS = """import pandas as pd
frame = pd.DataFrame({{"key": list("ab") * {n}, "value": range(2 * {n})}})
assert frame.groupby("key")["value"].sum().to_dict() == {{"a": {n} * ({n} - 1), "b": {n} ** 2}}
"""
ADD = "a, b = map(int, input().split())\nprint(a + b)\n"


def compare(bench, title, work, baseline=BARE, others=("runc", "runsc", "kernel's layers")):
    """`work(peers)` gives the same programs twice: as jobs, and as commands."""
    with open_folder() as folder, Fleet.open(bench.stack) as fleet:
        peers, local = Peers(folder), Mayfly(host_settings(folder), local=True)
        jobs, commands = work(peers)

        def peer(wrap, share=1):
            wrapped = lambda: [wrap(command) for command in commands[::share]]  # noqa: E731
            return lambda: len(commands[::share]) / spawn(wrapped(), cpu_count())[0]

        def ours(mayfly, *options):
            return lambda: len(jobs) / submit(mayfly, jobs, *options)

        contenders = {
            BARE: peer(peers.bare),
            BUBBLEWRAP: peer(peers.bubblewrap),
            # These two are slow enough for a part of the work to show their rate.
            "runc": peer(peers.runc, share=19),
            "runsc": peer(peers.runsc, share=59),
            "kernel's layers": lambda: len(commands) / in_bare_layers(commands, peers.programs),
            LOCAL: ours(local),
            KAFKA: ours(fleet.mayfly),
            "Mayfly, local, cold": ours(local, "--cold"),
        }
        chosen = {
            name: contender
            for name, contender in contenders.items()
            if name in BASELINES
            or (name in (LOCAL, KAFKA, *others) and bench.only.lower() in name.lower())
        }
        samples = interleave(bench.rounds, chosen)
        rate_table(title, samples, BASELINES)
        bench.overview.add(title, samples, baseline)


def true(bench):
    count = bench.scaled(5000)
    work = [{"argv": ["true"]}] * count, [["/usr/bin/true"]] * count
    compare(bench, f"{count} x `true`", lambda _: work, BUBBLEWRAP)


def python_work(jobs, times=1):
    def work(peers):
        paths = [peers.programs / f"p{n}.py" for n in range(len(jobs))]
        for path, job in zip(paths, jobs, strict=True):
            path.write_text(job["code"])
        return jobs * times, [["/usr/bin/python3", path] for path in paths] * times

    return work


def python(bench):
    jobs, times = bench.python_jobs, bench.scaled(5)
    title = f"{len(jobs)} Python programs x {times}"
    compare(bench, title, python_work(jobs, times), others=["Mayfly, local, cold"])


def libraries(bench):
    for name, code, count in (("numpy", NUMPY, 150), ("pandas", PANDAS, 60)):
        sizes = range(1, 1 + bench.scaled(count * cpu_count() / 2))
        jobs = [{"language": "python", "code": code.format(n=n)} for n in sizes]
        compare(bench, f"{len(jobs)} programs with {name}", python_work(jobs), others=())


def cases(bench):
    """The baseline runs one case after another, as a harness's loop does."""
    count = bench.scaled(1000)
    tests = [{"stdin": f"{n} {n}\n", "expected_stdout": f"{2 * n}\n"} for n in range(count)]
    job = {"language": "python", "code": ADD, "cases": tests}

    def all_passed(result):
        assert result["cases_passed"] == count, result["message"]

    with open_folder() as folder, Fleet.open(bench.stack) as fleet:
        (folder / "add.py").write_text(ADD)

        def loop():
            started, command = time.perf_counter(), ["/usr/bin/python3", folder / "add.py"]
            for test in tests:
                options = {"input": test["stdin"], "env": ENVIRONMENT, "text": True}
                assert subprocess.check_output(command, **options) == test["expected_stdout"]
            return count / (time.perf_counter() - started)

        def ours(mayfly):
            return lambda: count / submit(mayfly, [job], each=all_passed)

        local = Mayfly(host_settings(folder), local=True)
        contenders = {BARE: loop, LOCAL: ours(local), KAFKA: ours(fleet.mayfly)}
        samples = interleave(bench.rounds, contenders)
    title = f"One Python job with {count} cases"
    rate_table(title, samples, [BARE])
    bench.overview.add(title, samples)


def growth(bench):
    counts = bench.scaled(2000), 10 * bench.scaled(2000)
    with Fleet.open(bench.stack) as fleet:
        samples = interleave(
            bench.rounds,
            {
                f"{n} jobs": lambda n=n: n / submit(fleet.mayfly, [{"argv": ["true"]}] * n)
                for n in counts
            },
        )
    rate_table("Ten times the jobs: `true` through Kafka", samples, [f"{counts[0]} jobs"])
