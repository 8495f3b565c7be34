"""Jobs flow while workers and services are killed, stalled and restarted. See tests/chaos."""

import mmap
import os
import random
import signal
import statistics
import threading
import time
from pathlib import Path

import pytest
import redis

from support import Fleet
from support.stack import three_brokers
from support.tally import IMPATIENT, ROOMY, Tally, encode_job, shell, starts

JOBS = int(os.environ.get("MAYFLY_TEST_CHAOS_JOBS", "0"))  # 0 is the short run.
SEED = int(os.environ.get("MAYFLY_TEST_CHAOS_SEED", "1"))
BROKERS = int(os.environ.get("MAYFLY_TEST_CHAOS_BROKERS", "1"))
PARTITIONS = 6
GROWTH_MAX_MB = 10  # Of a worker that lives through the run, from its second quarter to its last.
JOBS_PER_SECOND = 100 if JOBS else 25
STALL_S = 12 if JOBS else 3  # Past the lease and the group timeout.


def job_number(n, dice):
    seconds = dice.choices([0, 0.05, 0.5, 2], [80, 15, 4, 1])[0]
    script = f"sleep {seconds}; echo $(({n} * {n})); exit {n % 3}"
    shares = {"batch": f"batch-{dice.choice('aaab')}", "tenant": dice.choice("xxxy")}
    return shell(script, id=str(n), max_attempts=20, **shares)


def shorten(value):
    result = value.get("result", value)
    return result["id"], result["status"], result["exit_code"], result["stdout"], hash(str(result))


def is_right(n, result):
    return result[:4] == (str(n), "failed" if n % 3 else "ok", n % 3, b"%d\n" % (n * n))


def resident_mb(worker):
    return int(Path(f"/proc/{worker.pid}/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6


class Storm:
    """Each fault leaves as many workers behind, which may not be ready yet."""

    def __init__(self, fleet, brokers, dice):
        self.brokers = brokers
        self.fleet = fleet
        self.dice = dice
        self.live = list(fleet.workers)
        self.leavers = []
        # A long run spares the first worker, which is an owner, to watch its memory.
        self.elder = self.live.pop(0) if JOBS else None
        self.memory = []

    def victim(self):
        worker = self.live.pop(self.dice.randrange(len(self.live)))
        worker.wait_ready()
        return worker

    def join(self):
        self.live.append(self.fleet.start_worker(wait=False))

    def kill(self):
        self.victim().kill()
        self.join()

    def stall(self):
        worker = self.victim()
        worker.signal(signal.SIGSTOP)
        time.sleep(STALL_S)
        worker.signal(signal.SIGCONT)
        self.live.append(worker)

    def leave_and_join(self):
        self.leavers.append(self.victim())
        self.leavers[-1].signal(signal.SIGTERM)
        self.join()

    def wipe_redis(self):
        redis.Redis.from_url(self.fleet.settings["redis"]).flushall()

    def restart_broker(self):
        for worker in self.live:  # One that is still starting would give up.
            worker.wait_ready()
        broker = self.dice.choice(self.brokers)
        broker.kill("kafka")
        broker.start("kafka")

    def restart_redis(self):
        for worker in self.live:
            worker.wait_ready()
        self.fleet.stack.kill("redis")
        time.sleep(self.dice.uniform(0, 5))
        self.fleet.stack.start("redis")

    def kill_and_wipe(self):
        self.kill()
        self.wipe_redis()

    def stall_and_leave(self):
        self.leave_and_join()
        self.stall()

    def faults(self):
        """Each kind once in the short run, and endless shuffled rounds in a long one."""
        kinds = [self.kill_and_wipe, self.stall_and_leave, self.restart_broker]
        if JOBS:
            kinds += [self.kill, self.kill, self.stall, self.leave_and_join, self.wipe_redis]
            kinds += [self.restart_redis]
        while True:
            yield from self.dice.sample(kinds, len(kinds))
            if not JOBS:
                return


def feed(tally, stop, hold):
    dice, due = random.Random(SEED), time.monotonic()
    for n in range(JOBS or 10**6):
        due += 1 / JOBS_PER_SECOND
        # It must also pass on a machine that is too busy to keep up.
        most = 2000 if JOBS else 150
        while (n - len(tally.seen["result"]) > most or hold.is_set()) and not stop.wait(0.1):
            tally.producer.poll(0)
            due = time.monotonic()
        if stop.wait(due - time.monotonic()):
            break
        lane = "jobs.interactive" if n % 10 == 0 else "jobs"
        job = job_number(n, dice)
        headers = {f"mayfly-{name}": job[name] for name in ("batch", "tenant")}
        tally.produce(encode_job(**job), str(n), lane, headers=headers)
    tally.flush()


def blow(storm, tally):
    """Returns, by fault, the seconds until every job that was sent before it had its result."""
    stop, hold, recoveries = threading.Event(), threading.Event(), {}
    feeder = threading.Thread(target=feed, args=(tally, stop, hold))
    feeder.start()
    try:
        for fault in storm.faults():
            time.sleep(storm.dice.uniform(0.5, 2))
            if not feeder.is_alive():
                break
            started, due = time.monotonic(), len(tally.sent) + JOBS_PER_SECOND
            fault()
            time.sleep(max(0, started + 1.1 - time.monotonic()))
            stuck = tally.wait_for(list(tally.sent)[:due], 45)
            hold.set()  # On a busy machine, fair shares let other flows pass the largest for long.
            stuck = tally.wait_for(stuck, 90)
            hold.clear()
            assert not stuck, f"no result after {fault.__name__}: {stuck[:10]}"
            recoveries.setdefault(fault.__name__, []).append(time.monotonic() - started)
            if storm.elder:
                storm.memory.append(resident_mb(storm.elder))
    finally:
        stop.set()
        feeder.join()
    return recoveries


@pytest.fixture
def brokers(private_stack):
    if BROKERS == 3:
        with three_brokers() as nodes:
            yield list(nodes.values())
    else:
        private_stack.start()
        yield [private_stack]


@pytest.mark.timeout(300 * BROKERS + JOBS / 10)
def test_no_result_is_lost_doubled_or_wrong(brokers, capsys):
    settings = {"brokers": ",".join(broker.brokers for broker in brokers)}
    settings |= {"slots": 16, **ROOMY, **({} if JOBS else IMPATIENT)}
    with (
        Fleet.open(brokers[0], workers=1, partitions=PARTITIONS, **settings) as fleet,
        Tally(fleet, PARTITIONS, shorten) as tally,
    ):
        for worker in [fleet.start_worker(wait=False) for _ in range(3 if JOBS else 2)]:
            worker.wait_ready()
        storm = Storm(fleet, brokers, random.Random(SEED))
        recoveries = blow(storm, tally)
        lost = tally.wait_for(tally.sent, 120)
        exit_codes = [worker.stop() for worker in storm.live + storm.leavers]
        doubled = tally.doubled()
        wrong = [
            record
            for record, name in tally.sent.items()
            if record not in lost
            and not (
                is_right(int(name), tally.result(record))
                and tally.audit(record) == tally.result(record)
            )
        ]
        repeated = sum(count - 1 for count in starts(*fleet.workers).values())

    with capsys.disabled():
        print(f"\nseed {SEED}: {len(tally.sent)} jobs, {repeated} repeated executions")
        print(f"lost {len(lost)}, doubled {len(doubled)}, wrong {len(wrong)}")
        for name, seconds in sorted(recoveries.items()):
            print(
                f"{name} x {len(seconds)}: recovered in {statistics.median(seconds):.1f} s "
                f"(median), {max(seconds):.1f} s (worst)"
            )
        size = len(storm.memory) // 4
        quarters = [max(storm.memory[n * size :][:size]) for n in range(4 if size else 0)]
        if quarters:
            print("an owner's peak memory in each quarter:", *(f"{mb:.1f} MB" for mb in quarters))
    assert len(tally.sent) >= (JOBS or 50)
    assert (lost, doubled, wrong) == ([], set(), [])
    assert set(exit_codes) == {0}
    assert not quarters or quarters[3] - quarters[1] < GROWTH_MAX_MB
