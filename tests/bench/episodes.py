"""Episodes beside runc: opening one, a call to one, and what idle ones cost."""

import contextlib
import statistics
import subprocess
import time
from pathlib import Path

from measure import interleave, percentile, table
from peers import Peers, spawn

from mayfly import Client
from support import Fleet, Mayfly, Programs, open_folder, wait_until
from support.fleet import host_settings

PAUSE_MS = 30  # An agent thinks between steps, and jails are built ahead meanwhile.
SMALL = {"memory": "64m"}


def each_ms(count, action, after=lambda _: None):
    samples = []
    for _ in range(count):
        time.sleep(PAUSE_MS / 1000)
        started = time.perf_counter()
        outcome = action()
        samples.append(1000 * (time.perf_counter() - started))
        after(outcome)
    return samples


def must_pass(run):
    assert (run.status, run.stdout) == ("ok", ""), run


def close(box):
    must_pass(box.exec(["true"]))
    assert box.close().reason == "closed"


@contextlib.contextmanager
def container(peers):
    """Yields the words of `runc exec` for a container that sleeps."""
    command = list(map(str, peers.runc(["/usr/bin/sleep", "3600"])))
    runc, name = command[:3], command[-1]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run([*command[:-1], "--detach", name], check=True, **quiet)
    try:
        yield [*runc, "exec", name]
    finally:
        subprocess.run([*runc, "delete", "--force", name], check=True)


def show(title, samples):
    samples = {name: [ms for part in parts for ms in part] for name, parts in samples.items()}
    first = statistics.median(next(iter(samples.values())))
    rows = [
        [name, *(f"{x:.2f}" for x in (median, percentile(each, 99), median / first))]
        for name, each in samples.items()
        for median in [statistics.median(each)]
    ]
    table(title, ["", "Median ms", "99th", f"x {next(iter(samples))}"], rows)


def episodes(bench):
    count = max(bench.scaled(40), 2)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(open_folder())
        peers, local = Peers(folder), Mayfly(host_settings(folder), local=True)
        fleet = stack.enter_context(Fleet.open(bench.stack))
        clients = {
            name: stack.enter_context(Client(**mayfly.client_options))
            for name, mayfly in (("--local", local), ("fleet", fleet.mayfly))
        }
        boxes = {name: stack.enter_context(each.episode()) for name, each in clients.items()}

        def spawned(make):
            return lambda: spawn([make() for _ in range(count)], 1, PAUSE_MS)[1]

        def stop(done):
            local("stop", "--local", done.stdout.strip())

        contenders = {"runc run": spawned(lambda: peers.runc(["/usr/bin/true"]))}
        for name, client in clients.items():
            contenders[f"Python, {name}"] = lambda c=client: each_ms(count, c.episode, close)
        contenders["mayfly start --local"] = lambda: each_ms(
            count, lambda: local("start", "--local"), stop
        )
        show("Opening an episode", interleave(bench.rounds, contenders))

        runc_exec = stack.enter_context(container(peers))
        contenders = {"runc exec": spawned(lambda: [*runc_exec, "/usr/bin/true"])}
        for name, box in boxes.items():
            contenders[f"Python, {name}"] = lambda b=box: each_ms(
                count, lambda: b.exec(["/usr/bin/true"]), must_pass
            )
        words = [Programs.path("mayfly"), "exec", "--local", "--audit-file"]
        words += [local.settings["audit_file"], boxes["--local"].id, "/usr/bin/true"]
        contenders["mayfly exec --local"] = spawned(lambda: words)
        show("A command in an open episode", interleave(bench.rounds, contenders))


def memory_in_use():
    """The whole machine's, in bytes, with the kernel's own and without what it can reclaim."""
    rows = (
        line.replace(":", "").split() for line in Path("/proc/meminfo").read_text().splitlines()
    )
    kib = {row[0]: int(row[1]) for row in rows}
    parts = ("AnonPages", "Shmem", "Slab", "KernelStack", "PageTables", "Percpu")
    return 1024 * sum(kib[part] for part in parts)


def idle(bench):
    count = bench.scaled(500)
    with (
        Fleet.open(bench.stack, workers=0) as fleet,
        Client(**fleet.mayfly.client_options) as client,
    ):
        fleet.start_worker(memory_overcommit=64)
        close(client.episode(limits=SMALL))
        before = memory_in_use()
        boxes = [client.episode(limits=SMALL, wait=60) for _ in range(count)]
        for box in boxes:
            must_pass(box.exec(["true"]))
        wait_until(lambda: len(fleet.mayfly("ps", "-q").stdout.split()) == count, "the list")
        each_mb = (memory_in_use() - before) / count / 1e6
        calls = each_ms(40, lambda: boxes[0].exec(["true"]), must_pass)
        for box in boxes:
            close(box)
    rows = [[count, f"{each_mb:.2f}", f"{statistics.median(calls):.2f}"]]
    table("Idle episodes on one worker", ["Episodes", "MB each", "A call meanwhile, ms"], rows)
