"""An independent witness: sends job records and counts what comes out, with no Mayfly code."""

import collections
import io
import json
import re
import threading
import time

import confluent_kafka as kafka
import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from support.basics import ROOT, wait_until

SCHEMAS = {
    name: fastavro.parse_schema(json.loads((ROOT / f"schemas/{name}.avsc").read_text()))
    for name in ("job", "result", "audit")
}
JOB_HEADER = b"\xc3\x01" + bytes.fromhex(
    fingerprint(to_parsing_canonical_form(SCHEMAS["job"]), "CRC-64-AVRO")
)

# Settings under which sleeping jobs are limited by slots alone.
ROOMY = {"cpu_overcommit": 64, "memory_overcommit": 64}
# Settings under which a dead worker is noticed soon.
IMPATIENT = {"lease": "2s", "group_timeout": "2s"}


def encode_job(**job):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, SCHEMAS["job"], job)
    return JOB_HEADER + out.getvalue()


def shell(script, **job):
    return {"argv": ["sh", "-c", script], "limits": {"timeout_ms": 300_000}, **job}


def metric(worker, series):
    """The value of one series, such as 'mayfly_jobs_total{status="ok"}'."""
    text = worker.get("/metrics")[1]
    return float(re.search(rf"^{re.escape(series)} (\S+)$", text, re.MULTILINE)[1])


def starts(*workers):
    """How often each job id was started, by these workers' logs."""
    found = (re.findall(r"started attempt \d+ id=(\S+)", worker.log) for worker in workers)
    return collections.Counter(name for names in found for name in names)


class Tally:
    """Use it in a `with` block. A job record is known by its (topic, partition, offset)."""

    def __init__(self, fleet, partitions, shorten=lambda value: value):
        self.shorten = shorten  # Gives what to keep of a result or an audit record.
        self.prefix = fleet.prefix
        self.config = {"bootstrap.servers": fleet.settings["brokers"], "log_level": 0}
        self.producer = kafka.Producer(
            self.config | {"enable.idempotence": True, "partitioner": "murmur2_random"}
        )
        self.partitions = partitions
        self.marks = set()
        self.sent = {}  # What Kafka accepted: record -> key.
        self.seen = {kind: collections.defaultdict(list) for kind in ("result", "audit")}
        self.consumer = kafka.Consumer(
            self.config
            | {"group.id": "tally", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
            | {"isolation.level": "read_committed", "auto.offset.reset": "earliest"}
        )
        self.consumer.assign(
            [kafka.TopicPartition(f"{self.prefix}.results", n, 0) for n in range(partitions)]
        )
        self.reading = True
        self.reader = threading.Thread(target=self._read)

    def __enter__(self):
        self.reader.start()
        return self

    def __exit__(self, *_):
        self.reading = False
        self.reader.join()
        self.consumer.close()

    def _read(self):
        while self.reading:
            for message in self.consumer.consume(500, 0.02):
                if message.error():
                    continue
                kind = dict(message.headers())["mayfly-type"].decode()
                if kind == "mark":
                    self.marks.add(message.partition())
                    continue
                value = fastavro.schemaless_reader(io.BytesIO(message.value()[10:]), SCHEMAS[kind])
                source = value.get("result", value)["source"]
                self.seen[kind][tuple(source.values())].append(self.shorten(value))

    def produce(self, value, key, topic="jobs", **options):
        def accepted(error, message):
            if not error:
                self.sent[message.topic(), message.partition(), message.offset()] = key

        self.producer.produce(f"{self.prefix}.{topic}", value, key, on_delivery=accepted, **options)
        self.producer.poll(0)

    def flush(self):
        assert self.producer.flush(120) == 0

    def send(self, name, job, topic="jobs"):
        """Sends one job, and returns its record."""
        self.produce(encode_job(id=name, **job), name, topic)
        self.flush()
        return next(reversed(self.sent))

    def has(self, record):
        return record in self.seen["result"] and record in self.seen["audit"]

    def result(self, record):
        wait_until(lambda: self.has(record), f"the result of {self.sent.get(record)} at {record}")
        return self.seen["result"][record][0]

    def audit(self, record):
        self.result(record)
        return self.seen["audit"][record][0]

    def wait_for(self, records, timeout=60):
        """Returns the records that still lack a result or an audit record after `timeout`."""
        deadline = time.monotonic() + timeout
        while (records := [r for r in records if not self.has(r)]) and time.monotonic() < deadline:
            time.sleep(0.05)
        return records

    def doubled(self):
        """The records with a second result or audit record. Reads to the end of the topic first."""
        self.marks.clear()
        for n in range(self.partitions):
            self.producer.produce(
                f"{self.prefix}.results", b"", partition=n, headers={"mayfly-type": "mark"}
            )
        self.flush()
        wait_until(lambda: len(self.marks) == self.partitions, "the reader to reach the end")
        return {r for kind in self.seen.values() for r, found in kind.items() if len(found) > 1}

    def check(self):
        """Every record has exactly one result, and one audit record that holds the same."""
        assert not self.wait_for(self.sent)
        assert not self.doubled()
        assert all(self.audit(record)["result"] == self.result(record) for record in self.sent)
