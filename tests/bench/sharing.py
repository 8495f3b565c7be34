"""How well a fleet fills and shares its slots, on jobs that sleep. Times are the audit records'."""

import contextlib
import itertools
import random
import statistics
import time

import redis
from fleets import OVERCOMMIT, cpu_seconds
from measure import cpu_ticks, table

from support import Fleet, wait_until
from support.tally import Tally, encode_job, starts


@contextlib.contextmanager
def open_fleet(bench, workers, slots, partitions):
    """Its jobs are all checked as it closes."""
    with (
        Fleet.open(bench.stack, workers, partitions, slots=slots, **OVERCOMMIT) as fleet,
        Tally(fleet, partitions) as tally,
    ):
        wait_for(tally, send(tally, "warm-up", [0.2] * 2 * workers * slots))
        yield fleet, tally
        assert not tally.wait_for(tally.sent, 600)
        tally.check()
        for record, name in tally.sent.items():
            stopped = ("cancelled",) * name.startswith("endless")
            assert tally.result(record)["status"] in ("ok", *stopped), tally.result(record)


def send(tally, batch, lengths, tenant=None, weight=None, **options):
    names = {"batch": batch, "tenant": tenant, "weight": weight}
    headers = {f"mayfly-{name}": str(value) for name, value in names.items() if value}
    count = len(tally.sent)
    for n, seconds in enumerate(lengths):
        job = {"id": f"{batch}-{n}", "argv": ["sleep", f"{seconds:.3f}"], "tenant": tenant}
        tally.produce(encode_job(batch=batch, **job), job["id"], headers=headers, **options)
        if n % 20000 == 19999:
            tally.flush()
    tally.flush()
    return list(tally.sent)[count:]


def wait_for(tally, records):
    assert not tally.wait_for(records, 600)


def runs(tally, records):
    """The start and the end of each job that ran, in seconds."""
    audits = (tally.audit(record) for record in records if tally.has(record))
    return [(moment(a["started_ms"]), moment(a["finished_ms"])) for a in audits if a["started_ms"]]


def moment(value):
    return value.timestamp() if hasattr(value, "timestamp") else value / 1000


def slot_seconds(spans, first, last):
    return sum(max(min(end, last) - max(start, first), 0) for start, end in spans)


def slot_use(spans, slots):
    """From the first start to the last, which is while jobs wait."""
    first, last = min(spans)[0], max(spans)[0]
    return slot_seconds(spans, first, last) / (last - first) / slots


def busy_since(before):
    ticks = cpu_ticks() - before
    return f"{1 - ticks['idle'] / ticks.total():.0%}"


def filling(bench):
    dice = random.Random(1)
    uneven = [min(dice.lognormvariate(-1.5, 1.2), 5) for _ in range(bench.scaled(600))]
    even = [0.5] * bench.scaled(400)
    rows = []
    for name, workers, partitions, lengths, options in (
        ("Log-normal lengths", 4, 12, uneven, {}),
        ("Every job in one partition", 4, 12, even, {"partition": 0}),
        ("16 workers on 2 partitions", 16, 2, even * 4, {}),
    ):
        with open_fleet(bench, workers, 4, partitions) as (_, tally):
            ticks = cpu_ticks()
            wait_for(tally, records := send(tally, "b", lengths, **options))
            in_use = f"{slot_use(runs(tally, records), 4 * workers):.1%}"
            rows.append([name, len(records), in_use, busy_since(ticks)])
    header = ["", "Jobs", "In use", "CPUs busy"]
    table("Slots in use while jobs wait, with 4 slots to a worker", header, rows)


def costs(fleet, board):
    """Totals so far: CPU ms of the workers, Redis and Kafka, and then their traffic."""
    stats, commands = board.info(), board.info("commandstats")
    # Not the schemas, which Kafka compacts meanwhile.
    folders = (f"kafka/{fleet.prefix}.{topic}-*" for topic in ("jobs", "results"))
    logs = (log for folder in folders for log in fleet.stack.folder.glob(f"{folder}/*.log"))
    return [
        cpu_seconds(worker.pid for worker in fleet.workers) * 1000,
        (stats["used_cpu_sys"] + stats["used_cpu_user"]) * 1000,
        cpu_seconds([fleet.stack.pid("kafka")]) * 1000,
        commands["cmdstat_evalsha"]["calls"],
        (stats["total_net_input_bytes"] + stats["total_net_output_bytes"]) / 1000,
        sum(log.stat().st_size for log in logs) / 1000,
    ]


def steady_rate(spans, slots):
    """Starts a second, from when every slot has had a job. Making that many jails takes a while."""
    moments = sorted(start for start, _ in spans)
    return (len(moments) - 2 * slots) / (
        statistics.mean(moments[-slots:]) - statistics.mean(moments[slots : 2 * slots])
    )


def scaling(bench):
    rows, alone = [], None
    waves = max(bench.scaled(8), 3)
    for workers, seconds, count in (
        *((n, 2, 4 * n * waves) for n in (1, 4, 16, 32)),
        (4, 0, bench.scaled(5000)),
    ):
        with open_fleet(bench, workers, 4, 12) as (fleet, tally):
            board = redis.Redis.from_url(fleet.settings["redis"])
            before, ticks = costs(fleet, board), cpu_ticks()
            wait_for(tally, records := send(tally, "b", [seconds] * count))
            busy = busy_since(ticks)
            spent = [new - old for new, old in zip(costs(fleet, board), before, strict=True)]
            rate = steady_rate(runs(tally, records), 4 * workers)
        alone = alone or rate
        linear = f"{rate / alone / workers:.1%}" if seconds else ""
        each = (f"{n / count:.2f}" for n in spent)
        rows.append([workers, seconds, f"{rate:.1f}", linear, busy, *each])
    header = ["Workers", "Sleep s", "Jobs/s", "Of linear", "CPUs busy", "Worker ms", "Redis ms"]
    header += ["Kafka ms", "Redis calls", "Redis kB", "Kafka kB written"]
    table("Jobs that sleep, 4 slots to a worker; the costs are for one job", header, rows)


def fairness(bench):
    rows = []
    with open_fleet(bench, 2, 4, 12) as (fleet, tally):
        large = send(tally, "endless", [0.2] * bench.scaled(100_000))
        sent = time.time()
        wait_for(tally, small := send(tally, "small", [0.2] * 20))
        time.sleep(1.5)
        spans = runs(tally, small)
        first, last = min(spans)[0], max(spans)[0]
        own, other = (slot_seconds(runs(tally, x), first, last) for x in (small, large))
        rows.append(
            [f"20 behind {len(large):,}: seconds to the first start", f"{first - sent:.2f}"]
        )
        rows.append(["Its share of the slots, of an equal 50 %", f"{own / (own + other):.0%}"])
        fleet.mayfly("cancel", "--batch", "endless")
    with open_fleet(bench, 2, 4, 12) as (fleet, tally):
        batches = {f"endless{n}": ("many", 1) for n in range(8)} | {"endless": ("one", 3)}
        sent = {name: send(tally, name, [0.2] * 500, *terms) for name, terms in batches.items()}
        first = time.time() + 1
        time.sleep(10)
        times = {name: slot_seconds(runs(tally, x), first, first + 7) for name, x in sent.items()}
        share = times["endless"] / sum(times.values())
        rows.append(["Weight 3 in one batch, against 1 in eight: of 75 %", f"{share:.0%}"])
        for name in batches:
            fleet.mayfly("cancel", "--batch", name)
    table("Shares of 8 slots", ["", "Measured"], rows)


def longest_gap(tally, records, worker, first, last):
    """The longest that one of a worker's 4 slots stood empty."""
    mine = [record for record in records if tally.result(record)["worker"] == worker]
    spans = runs(tally, mine)
    pairs = zip(
        sorted(end for _, end in spans), sorted(start for start, _ in spans)[4:], strict=False
    )
    return max(start - end for end, start in pairs if first <= end <= last)


def changes(bench):
    with open_fleet(bench, 1, 4, 12) as (fleet, tally):
        steady = tally.result(next(iter(tally.sent)))["worker"]
        records = send(tally, "endless", [0.2] * 6000)
        moments = [time.time()]
        steps = {
            "A second worker joins, as an owner": fleet.start_worker,
            "A third joins": fleet.start_worker,
            "An owner drains, and the third takes its place": lambda: fleet.workers[1].stop(),
        }
        for step in steps.values():
            step()
            time.sleep(3)
            moments.append(time.time())
        for worker in (fleet.workers[0], fleet.workers[2]):
            fleet.start_worker()
            assert worker.stop() == 0
        fleet.mayfly("cancel", "--batch", "endless")
        wait_for(tally, records)
        moments[-1] -= 1
        rows = [
            [f"{name}: longest empty slot", f"{longest_gap(tally, records, steady, *when):.3f} s"]
            for name, when in zip(steps, itertools.pairwise(moments), strict=True)
        ]
        repeated = sum(count - 1 for count in starts(*fleet.workers).values())
    rows.append(["Jobs run twice, with every worker replaced", repeated])
    table("What the first worker notices of others", ["", "Measured"], rows)


def death(bench):
    delays = []
    with open_fleet(bench, 3, 2, 12) as (fleet, tally):
        live = list(fleet.workers)
        for n in range(max(bench.scaled(6), 1)):
            send(tally, f"endless{n}", [29] * 3)
            names = [f"endless{n}-{k}" for k in range(3)]
            wait_until(lambda x=names: all(map(starts(*live).get, x)), "the jobs to start")
            time.sleep(random.uniform(0.2, 1.2))
            victim = next(worker for worker in live if starts(worker)[names[0]])
            live.remove(victim)
            victim.kill()
            killed = time.monotonic()
            wait_until(lambda x=names: all(map(starts(*live).get, x)), "them to start again")
            delays.append(time.monotonic() - killed)
            live.append(fleet.start_worker())
            fleet.mayfly("cancel", "--batch", f"endless{n}")
            wait_for(tally, tally.sent)
    figures = [len(delays), f"{statistics.median(delays):.1f}", f"{max(delays):.1f}"]
    table("From kill -9 until its jobs run again", ["Kills", "Median s", "Longest s"], [figures])
