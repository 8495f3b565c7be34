"""Load changes no verdict, whatever the shape of the job."""

import contextlib
import os
import subprocess

import pytest

from support.table import check, gives, python, run_table, sh

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

RIVALS = 8

# Each of these needs about half a second of CPU time, however fast the machine is.
SINGLE = "import time\nwhile time.process_time() < 0.5: pass"
PROCESSES = """
import os
while sum(os.times()[:4]) < 0.5:
    os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
"""
THREADS = """
import hashlib, threading, time
while time.process_time() < 0.5:
    threads = [threading.Thread(target=hashlib.sha256, args=[bytes(200000)]) for _ in range(4)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
"""
CASE = "import time\nwhile time.process_time() < 0.05: pass"

# It does what it can to be kept waiting, and would end by itself after twice its timeout.
MEEK = """
import os, time
os.nice(19)
os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
os.sched_setaffinity(0, {0})
for _ in range(7):
    if not os.fork(): break
while time.process_time() < 1 / 8: os.sched_yield()
try:
    while True: os.wait()
except ChildProcessError: pass
"""
NAPS = "import time\nfor _ in range(20): time.sleep(0.05)"

ENOUGH, TOO_LITTLE = {"timeout": 1}, {"timeout": 0.25}
SHAPES = {"single": SINGLE, "processes": PROCESSES, "threads": THREADS}
TABLE = {
    **{name: gives(python(text, limits=ENOUGH)) for name, text in SHAPES.items()},
    **{
        f"slow-{name}": gives(python(text, limits=TOO_LITTLE), "timeout")
        for name, text in SHAPES.items()
    },
    "cases": gives(python(CASE, cases=[{}] * 10, total_timeout=1.2)),
    "slow-cases": gives(python(CASE, cases=[{}] * 10, total_timeout=0.25), "timeout"),
    "starves-itself": gives(python(MEEK, limits={"timeout": 0.5}), "timeout"),
    "naps": gives(python(NAPS, limits={"timeout": 0.5}), "timeout"),
    "sleeps": gives(sh("sleep 2", limits=TOO_LITTLE), "timeout"),
}


@pytest.fixture(scope="module", params=[0, RIVALS], ids=["idle", "busy"])
def results(request, local):
    """Everything is pinned to one CPU, so that the other tests keep the rest."""
    cpu = {max(os.sched_getaffinity(0))}
    pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, cpu)}
    with contextlib.ExitStack() as running:
        for _ in range(request.param):
            rival = subprocess.Popen(["sh", "-c", "while :; do :; done"], **pinned)
            running.enter_context(rival)
            running.callback(rival.kill)
        return run_table(local, TABLE, timeout=500, **pinned)


@pytest.mark.parametrize("name", TABLE)
def test_the_verdict(results, name):
    check(results[name], TABLE[name])
