"""What it costs to ask about a batch or a session, in topics that hold a million jobs."""

import json
import os
import time

from confluent_kafka import Producer
from measure import table

from support import Fleet, plain

MARK = b"00000000"
SESSION_JOBS = 20


def fill(fleet, count):
    """Records of jobs that never ran: one batch that lacks one result, and a small session."""
    producer = Producer({"bootstrap.servers": fleet.stack.brokers, "compression.type": "lz4"})
    names = {"id": MARK.decode(), "batch": "large"}
    result = names | {"status": "ok", "fault": "none", "stdout": b"", "stderr": b""}
    job = plain.single_object(names | {"argv": ["true"]})
    answer = plain.single_object(result, plain.schema("result"))
    audit = plain.single_object(
        {"result": ("mayfly.Result", result | {"session": "small"})}, plain.schema("audit")
    )

    def send(topic, value, n, **headers):
        name = b"%08d" % n
        headers = {f"mayfly-{key}": text for key, text in headers.items()}
        producer.produce(
            f"{fleet.prefix}.{topic}", value.replace(MARK, name), name, headers=headers
        )

    for n in range(count):
        send("jobs", job, n, type="job", batch="large")
        if n:
            send("results", answer, n, type="result", batch="large")
        if n % (count // SESSION_JOBS) == 0:
            send("results", audit, n, type="audit", session="small")
        if n % 20000 == 0:
            producer.flush()
    producer.flush()


def reading(bench):
    count = bench.scaled(1000000 // SESSION_JOBS) * SESSION_JOBS
    rows = []

    def measure(label, *args):
        started = time.perf_counter()
        with fleet.mayfly.popen(*args, "--json") as process:
            lines = process.stdout.readlines()
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0, process.stderr.read()
        seconds = (time.perf_counter() - started, usage.ru_utime + usage.ru_stime)
        rows.append([label, *(f"{each:.2f}" for each in seconds), usage.ru_maxrss >> 10])
        return list(map(json.loads, lines))

    with Fleet.open(bench.stack, workers=0, partitions=12) as fleet:
        fill(fleet, count)
        assert measure("`batches`, which reads neither", "batches") == []
        (status,) = measure("`status BATCH`", "status", "large")
        assert (status["counts"], status["missing_ids"]) == ({"ok": count - 1}, [MARK.decode()])
        for label in ("`log --session`, with no index", "`log --session`"):
            assert len(measure(label, "log", "--session", "small")) == SESSION_JOBS
    table(f"Topics with {count} jobs and their results", ["", "Wall s", "CPU s", "Peak MiB"], rows)
