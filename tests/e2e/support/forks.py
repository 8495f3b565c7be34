"""Programs that fork while they have a client: python -m support.forks NAME OPTIONS_AS_JSON

Each needs an interpreter of its own. One that runs tests holds the harness's Kafka clients too.
"""

import contextlib
import faulthandler
import gc
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mayfly import Client, Unavailable
from support import wait_until

PATIENCE_S = 60
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def in_a_child(action):
    """The child leaves as a script does, by unwinding and taking the interpreter apart."""
    if (pid := os.fork()) == 0:
        signal.alarm(PATIENCE_S)
        action()
        sys.exit(0)
    assert (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) == 0, f"child: {code}"


def echo(client, word="hello"):
    assert client.run(argv=["echo", word], wait=PATIENCE_S).stdout == f"{word}\n"


def kafka_threads():
    count = 0
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # It has just ended.
            count += Path(f"/proc/self/task/{task}/comm").read_text() == "rdk:main\n"
    return count


@program
def child_only_exits(options):
    with Client(**options) as client:
        echo(client)
        in_a_child(lambda: None)
        echo(client)


@program
def child_uses_the_client(options):
    with Client(**options) as client:
        echo(client)
        in_a_child(lambda: (echo(client), in_a_child(lambda: echo(client))))
        echo(client)


@program
def child_collects_closed_clients(options):
    gc.disable()
    for _ in range(6):  # So many threads that libc unmaps some of their stacks in the child.
        with Client(**options | {"topic_prefix": "absent"}) as closed:
            try:
                echo(closed)
            except Unavailable as error:
                error.cycle = error  # Garbage, whose traceback holds a producer.
    with Client(**options) as client:
        echo(client)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: (signal.alarm(PATIENCE_S), gc.collect(), echo(client))
        )
        child.start()
        child.join()
        assert child.exitcode == 0, f"child: {child.exitcode}"


@program
def threads_of_a_child_share_one_connection(options):
    def crowd():
        gate = threading.Barrier(16)
        sys.setswitchinterval(1e-6)
        with ThreadPoolExecutor(gate.parties) as pool:
            list(pool.map(lambda n: (gate.wait(), echo(client, n)), range(gate.parties)))
        assert kafka_threads() == connections

    with Client(**options) as client:
        echo(client)
        connections = kafka_threads()
        in_a_child(crowd)


@program
def child_leaves_its_parents_map_alone(options):
    jobs = [{"argv": ["true"]}, {"argv": ["sleep", "3"]}]
    with Client(**options) as client:
        statuses = []
        for result in client.map(jobs, ordered=True):
            statuses.append(result.status)
            in_a_child(lambda: None)
        assert statuses == ["ok", "ok"], statuses


@program
def fork_as_a_job_starts(options):
    with Client(**options) as client:
        for _ in range(20):  # The window is short.
            ticket = client.submit(argv=["true"])
            with multiprocessing.get_context("fork").Pool(3):
                assert ticket.result(PATIENCE_S).ok


@program
def fork_during_an_upload(options):
    with Client(**options) as client, tempfile.TemporaryDirectory() as folder:
        os.mkfifo(pipe := Path(folder, "pipe"))
        threading.Thread(target=client.upload, args=(pipe,), daemon=True).start()
        os.open(pipe, os.O_WRONLY)  # Returns once the upload reads, which it then does for ever.
        in_a_child(lambda: client.upload(b"data"))


@program
def closing_ends_the_connections(options):
    gc.disable()
    with Client(**options) as client:
        echo(client)
    wait_until(lambda: kafka_threads() == 0, "librdkafka's threads to end")


if __name__ == "__main__":
    faulthandler.enable()
    PROGRAMS[sys.argv[1]](json.loads(sys.argv[2]))
