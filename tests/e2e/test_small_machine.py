"""A jail looks like a small machine: its own CPUs, low ports, sanitizers and file locks."""

import contextlib
import json
import os
import subprocess

import pytest

from support.table import Has, check, code, gives, python, run_table, sh

COUNT_IN_PYTHON = """
import multiprocessing, os
counts = os.cpu_count(), multiprocessing.cpu_count(), len(os.sched_getaffinity(0))
listed = open("/proc/cpuinfo").read().count("processor\\t")
print(*{*counts, os.sysconf("SC_NPROCESSORS_ONLN"), listed})
"""
COUNT_IN_JAVA = """class Main { public static void main(String[] a) {
    System.out.println(Runtime.getRuntime().availableProcessors()); } }"""
COUNT_IN_NODE = """const os = require("os");
console.log(...new Set([os.cpus().length, os.availableParallelism?.() ?? os.cpus().length]))"""
COUNT_IN_GO = (
    'package main\nimport ("fmt"; "runtime")\nfunc main() { fmt.Println(runtime.NumCPU()) }'
)
COUNT_IN_RUST = 'fn main() { println!("{}", std::thread::available_parallelism().unwrap()) }'
COUNT_IN_CPP = """#include <cstdio>
#include <thread>
int main() { printf("%u\\n", std::thread::hardware_concurrency()); }"""

QUICK_COUNTERS = {
    "python": python(COUNT_IN_PYTHON, warm=False),
    "warm-python": python(COUNT_IN_PYTHON, warm=True),
    "nproc": sh("env -i nproc"),
    "node": code("javascript", COUNT_IN_NODE),
}
SLOW_COUNTERS = {
    # By hand, since the language's own command tells the JVM the count.
    "java": sh("java Main.java", files={"Main.java": COUNT_IN_JAVA}),
    "go": code("go", COUNT_IN_GO),
    "rust": code("rust", COUNT_IN_RUST),
    "cpp": code("cpp", COUNT_IN_CPP),
}
heavy = pytest.mark.heavy


@pytest.mark.parametrize(
    ("counters", "runtime"),
    [
        pytest.param(QUICK_COUNTERS, "native", id="quick-native"),
        pytest.param({"python": QUICK_COUNTERS["python"]}, "gvisor", id="python-gvisor"),
        pytest.param(SLOW_COUNTERS, "native", id="slow-native", marks=heavy),
        pytest.param(QUICK_COUNTERS | SLOW_COUNTERS, "gvisor", id="all-gvisor", marks=heavy),
    ],
)
@pytest.mark.timeout(900)
def test_programs_count_the_cpus_that_the_job_was_given(local, counters, runtime):
    """One count is below any test host's, and one is above what a small host has."""
    table = {
        f"{name}-{cpus}": gives(
            job | {"runtime": runtime, "limits": {"cpus": cpus, "timeout": 120}},
            stdout=f"{count}\n",
        )
        for name, job in counters.items()
        for cpus, count in [(1, 1), (4.5, min(5, len(os.sched_getaffinity(0))))]
    }
    results = run_table(local.using(total_cpus=8), table, timeout=800)
    assert {name: results[name]["stdout"] for name in table} == {
        name: row.expected["stdout"] for name, row in table.items()
    }, results


CROWDED = """
import json, os, time
(first,) = os.sched_getaffinity(0)
rivals = [os.fork() or exec("while True: pass") for _ in range(2)]
while os.sched_getaffinity(0) == {first}:
    time.sleep(0.01)
time.sleep(0.01)
print(json.dumps([len(os.sched_getaffinity(pid)) for pid in (0, *rivals)]))
"""


def test_a_job_that_is_kept_waiting_moves_to_other_cpus(local):
    """There is a rival on every CPU, so that wherever the job starts it has to wait."""
    with contextlib.ExitStack() as running:
        cpus = sorted(os.sched_getaffinity(0))[:2]
        for cpu in cpus * 2:
            rival = subprocess.Popen(["taskset", "-c", str(cpu), "sh", "-c", "while :; do :; done"])
            running.enter_context(rival)
            running.callback(rival.kill)
        table = {"job": gives(python(CROWDED, limits={"timeout": 5}))}
        result = run_table(local, table, preexec_fn=lambda: os.sched_setaffinity(0, cpus))["job"]
    assert json.loads(result["stdout"] or "null") == [1, 1, 1], result


def sanitized(sanitizer, text):
    script = f"gcc -g -pthread -fsanitize={sanitizer} a.c && ./a.out"
    return sh(script, files={"a.c": f"#include <stdlib.h>\n{text}"}, scratch_exec=True)


RACE = """#include <pthread.h>
#include <unistd.h>
int n; void *add(void *p) { n++; usleep(100000); return p; }
int main() { pthread_t t; pthread_create(&t, 0, add, 0); add(0); return pthread_join(t, 0); }"""

LOW_PORT = """
import socket
server = socket.create_server(("127.0.0.1", 80))
socket.create_connection(("localhost", 80))
"""

TWO_WRITERS = """
import os, sqlite3, sys
def connect():
    return sqlite3.connect("db", timeout=60, isolation_level=None)
setup = connect()
setup.executescript(f"pragma journal_mode={sys.argv[1]}; create table t as select 0 as n")
setup.close()
child = os.fork()
db = connect()
for _ in range(1500):
    db.execute("update t set n = n + 1")
if child:
    os.wait()
    print(*db.execute("select n from t").fetchone())
"""

TRACE_INIT = """
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
attach = 16
print(libc.ptrace(attach, 1, 0, 0), errno.errorcode.get(ctypes.get_errno()))
"""

# Python's handlers lack SA_RESTART.
UNDER_SIGNALS = """
import os, signal, sqlite3
db = sqlite3.connect("db", isolation_level=None)
db.execute("create table t as select 0 as n")
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
for _ in range(3000):
    %s
signal.setitimer(signal.ITIMER_REAL, 0)
"""

TABLE = {
    "asan-clean": gives(
        sanitized("address,undefined", "int main() { free(malloc(1)); }"), stderr=""
    ),
    "asan-overflow": gives(
        sanitized("address", "int main() { return ((char *)malloc(1))[1]; }"),
        "failed",
        stderr=Has("heap-buffer-overflow"),
    ),
    "asan-leak": gives(
        sanitized("address", "int main() { for (int i = 0; i < 9; i++) malloc(7); }"),
        "failed",
        stderr=Has("detected memory leaks"),
    ),
    "tsan-race": gives(sanitized("thread", RACE), "failed", stderr=Has("data race")),
    "init-cannot-be-traced": gives(python(TRACE_INIT), stdout="-1 EPERM\n"),
    "locks-under-signals": gives(python(UNDER_SIGNALS % "db.execute('update t set n = n + 1')")),
    "cpus-under-signals": gives(
        python(UNDER_SIGNALS % "[os.sched_getaffinity(0) for _ in range(20)]")
    ),
    "low-port": gives(python(LOW_PORT)),
    "low-port-warm": gives(python(LOW_PORT, warm=True), warm=True),
    "low-port-gvisor": gives(python(LOW_PORT, runtime="gvisor")),
    # These make more calls on locks than a job may hold locks.
    "sqlite": gives(python(TWO_WRITERS, args=["delete"]), stdout="3000\n"),
    "sqlite-wal": gives(python(TWO_WRITERS, args=["wal"], warm=True), stdout="3000\n"),
}


@pytest.fixture(scope="module")
def results(local):
    return run_table(local, TABLE)


@pytest.mark.parametrize("name", TABLE)
def test_an_ordinary_program(results, name):
    check(results[name], TABLE[name])
