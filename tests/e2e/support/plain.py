"""Somebody else's client: confluent-kafka, fastavro and the .avsc files, and nothing of Mayfly."""

import io
import json
import time
from pathlib import Path

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from fastavro.schema import fingerprint, to_parsing_canonical_form

SCHEMAS = Path(__file__).resolve().parents[3] / "schemas"
WAIT_S = 60


def schema(name):
    """A fresh copy, which the caller may change."""
    return json.loads((SCHEMAS / f"{name}.avsc").read_text())


def key_of(writer):
    return fingerprint(to_parsing_canonical_form(writer), "CRC-64-AVRO")


def bare(record, writer=None):
    out = io.BytesIO()
    fastavro.schemaless_writer(out, writer or schema("job"), record)
    return out.getvalue()


def single_object(record, writer=None):
    return b"\xc3\x01" + bytes.fromhex(key_of(writer or schema("job"))) + bare(record, writer)


def confluent(number, record, writer=None):
    return b"\0" + number.to_bytes(4, "big") + bare(record, writer)


def decode(body, writer, reader=None):
    stream = io.BytesIO(body)
    record = fastavro.schemaless_reader(stream, writer, reader)
    assert stream.read() == b""
    return record


def headers(message):
    return {name: value.decode() for name, value in message.headers() or ()}


class PlainClient:
    """Writes to a fleet's topics, and reads one of them from its beginning."""

    def __init__(self, fleet, topic="results", prefix=None):
        self.prefix = prefix or fleet.prefix
        common = {"bootstrap.servers": fleet.settings["brokers"], "message.max.bytes": 18 << 20}
        self.producer = Producer(common | {"partitioner": "murmur2_random", "linger.ms": 0})
        self.consumer = Consumer(
            common
            | {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
            | {"isolation.level": "read_committed"}
        )
        name = f"{self.prefix}.{topic}"
        partitions = self.consumer.list_topics(name, WAIT_S).topics[name].partitions
        self.consumer.assign([TopicPartition(name, n, OFFSET_BEGINNING) for n in partitions])
        self.seen = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.consumer.close()

    def send(self, key, value, topic="jobs", **options):
        """Returns the record's place, as a result's `source` gives it."""
        reports = []
        self.producer.produce(
            f"{self.prefix}.{topic}",
            value,
            key,
            on_delivery=lambda *r: reports.append(r),
            **options,
        )
        self.producer.flush(WAIT_S)
        ((error, sent),) = reports
        assert error is None
        return {"topic": sent.topic(), "partition": sent.partition(), "offset": sent.offset()}

    def publish(self, writer, key=None):
        self.send(key or key_of(writer), json.dumps(writer), "schemas")

    def find(self, wanted):
        """Waits for the first record that `wanted` accepts."""
        deadline = time.monotonic() + WAIT_S
        found = next(filter(wanted, self.seen), None)
        while found is None:
            assert time.monotonic() < deadline, "the record did not come"
            if (message := self.consumer.poll(0.5)) is not None:
                assert message.error() is None
                self.seen.append(message)
                found = message if wanted(message) else None
        return found

    def message(self, kind, key):
        return self.find(lambda m: m.key() == key.encode() and headers(m)["mayfly-type"] == kind)

    def record(self, kind, key):
        """The "result" or "audit" of a job."""
        value = self.message(kind, key).value()
        assert value[:10] == b"\xc3\x01" + bytes.fromhex(key_of(schema(kind)))
        return decode(value[10:], schema(kind))

    def result_at(self, source):
        """The result of the record at that place, which need not have been a job."""
        writer = fastavro.parse_schema(schema("result"))

        def answers(message):
            is_result = headers(message)["mayfly-type"] == "result"
            return is_result and decode(message.value()[10:], writer)["source"] == source

        return decode(self.find(answers).value()[10:], writer)
