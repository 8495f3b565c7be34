"""Runs a second, with as many at once as there are CPUs."""

from measure import interleave, rate_table, submit
from peers import Peers, cpu_count, in_bare_layers, spawn

from support import Fleet, Mayfly, open_folder
from support.fleet import host_settings

BASELINES = ("bubblewrap", "no sandbox")


def compare(bench, title, work, warm=False):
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
            "no sandbox": peer(peers.bare),
            "bubblewrap": peer(peers.bubblewrap),
            # These two are slow enough for a part of the work to show their rate.
            "runc": peer(peers.runc, share=19),
            "runsc": peer(peers.runsc, share=59),
            "kernel's layers": lambda: len(commands) / in_bare_layers(commands, peers.programs),
            "Mayfly, local": ours(local),
            "Mayfly, Kafka": ours(fleet.mayfly),
        }
        if warm:
            contenders["Mayfly, local, warm"] = ours(local, "--warm")
            contenders["Mayfly, Kafka, warm"] = ours(fleet.mayfly, "--warm")
        chosen = {
            name: contender
            for name, contender in contenders.items()
            if name in BASELINES or bench.only.lower() in name.lower()
        }
        rate_table(title, interleave(bench.rounds, chosen), BASELINES)


def true(bench):
    count = bench.scaled(5000)
    work = [{"argv": ["true"]}] * count, [["/usr/bin/true"]] * count
    compare(bench, f"{count} x `true`", lambda _: work)


def python(bench):
    jobs, times = bench.python_jobs, bench.scaled(10)

    def work(peers):
        paths = [peers.programs / f"p{n}.py" for n in range(len(jobs))]
        for path, job in zip(paths, jobs, strict=True):
            path.write_text(job["code"])
        return jobs * times, [["/usr/bin/python3", path] for path in paths] * times

    compare(bench, f"{len(jobs)} Python programs x {times}", work, warm=True)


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
