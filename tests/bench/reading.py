"""What it costs to ask about a batch or a session, in topics that hold a million jobs."""

import json
import sys

from confluent_kafka import Producer
from measure import table

from support import Fleet, plain

MARK = b"00000000"
SESSION_JOBS = 20
# A child's peak memory counts its parent's, so the parent has to be small.
TIME = """import os, sys, time
started = time.perf_counter()
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
wall = round(time.perf_counter() - started, 2)
print(wall, used.ru_utime, used.ru_stime, used.ru_maxrss, file=sys.stderr)
sys.exit(status != 0)"""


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
        done = fleet.mayfly(*args, "--json", prefix=[sys.executable, "-Sc", TIME])
        wall, user, system, peak_kib = map(float, done.stderr.split()[-4:])
        rows.append([label, wall, f"{user + system:.2f}", round(peak_kib / 1024)])
        return list(map(json.loads, done.stdout.splitlines()))

    with Fleet.open(bench.stack, workers=0, partitions=12) as fleet:
        fill(fleet, count)
        assert measure("`batches`, which reads neither", "batches") == []
        (status,) = measure("`status BATCH`", "status", "large")
        assert (status["counts"], status["missing_ids"]) == ({"ok": count - 1}, [MARK.decode()])
        for label in ("`log --session`, with no index", "`log --session`"):
            assert len(measure(label, "log", "--session", "small")) == SESSION_JOBS
    table(f"Topics with {count} jobs and their results", ["", "Wall s", "CPU s", "Peak MiB"], rows)
