"""Kafka clients, set up as the programs set up theirs, and reading without a consumer group."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from mayfly.errors import Unavailable, log
from mayfly.forks import LeakedInChildren
from mayfly.settings import Settings

RECORD_MAX_BYTES = 17 << 20
SMALL_BYTES = 64 << 10  # Any topic takes a record, or a batch of records, of this size.
SCAN_SILENCES_MAX = 10
RETRY_PAUSE_S = 0.05
OUTAGE_SILENCE_S = 45  # A lasting failure is repeated sooner than this.

COMMON_DEFAULTS = {
    "client.id": "mayfly-python",
    "log_level": 2,  # Above this it logs every failed attempt to connect.
    "message.max.bytes": RECORD_MAX_BYTES,
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    "allow.auto.create.topics": False,
    "reconnect.backoff.max.ms": 1000,
    "retry.backoff.ms": 10,
}
PRODUCER_DEFAULTS = {
    "linger.ms": 0,
    "message.timeout.ms": 30_000,
    "queue.buffering.max.kbytes": 48 << 10,
}
PRODUCER_FIXED = {
    "acks": "all",
    "partitioner": "murmur2_random",
    "enable.idempotence": True,
    "batch.size": SMALL_BYTES,
    # Idempotence rules out other values of these, which users set for their other clients.
    "max.in.flight.requests.per.connection": 5,
    "message.send.max.retries": 2**31 - 1,
}
# An end is reported, and a partition joins in, only when the fetch in progress returns.
CONSUMER_DEFAULTS = {
    "fetch.wait.max.ms": 50,
    "fetch.queue.backoff.ms": 10,
    "queued.max.messages.kbytes": 32 << 10,
}
CONSUMER_FIXED = {
    "group.id": "mayfly-python",  # The library wants one. It is never joined.
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
    # Nor may a user's values of these clash, or keep a large record from being read.
    "session.timeout.ms": 45_000,
    "max.poll.interval.ms": 300_000,
    "message.max.bytes": RECORD_MAX_BYTES,
    "fetch.max.bytes": 32 << 20,
    "receive.message.max.bytes": 100 << 20,
}


def header(message: Message, name: str) -> str | None:
    value = dict(message.headers() or ()).get(name)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class _Producer(LeakedInChildren, Producer):
    pass


class _Consumer(LeakedInChildren, Consumer):
    pass


class Cluster:
    """Makes clients, and words their failures."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.last_failure = ""
        self.outage_until = 0.0

    def _note_failure(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.last_failure = error.str()
            if time.monotonic() > self.outage_until:
                log.warning("Kafka: %s", self.last_failure)
            self.outage_until = time.monotonic() + OUTAGE_SILENCE_S

    def _make(self, kind: Any, defaults: Mapping[str, Any], fixed: Mapping[str, Any]) -> Any:
        ours = {"bootstrap.servers": self.settings.brokers, **COMMON_DEFAULTS, **defaults}
        hooks = {"error_cb": self._note_failure, "logger": log}
        # A property can have two names, so ours must come last as well as win.
        others = {k: v for k, v in {**ours, **self.settings.kafka}.items() if k not in fixed}
        try:
            return kind({**others, **fixed, **hooks})
        except KafkaException as error:
            raise Unavailable(f"cannot make a Kafka client: {error.args[0].str()}") from None

    def producer(self) -> Producer:
        producer: Producer = self._make(_Producer, PRODUCER_DEFAULTS, PRODUCER_FIXED)
        return producer

    def admin(self) -> AdminClient:
        admin: AdminClient = self._make(AdminClient, {}, PRODUCER_FIXED)
        return admin

    def consumer(self, report_ends: bool = False) -> Consumer:
        fixed = {**CONSUMER_FIXED, "enable.partition.eof": report_ends}
        consumer: Consumer = self._make(_Consumer, CONSUMER_DEFAULTS, fixed)
        return consumer

    def failure(self, topic: str, error: KafkaError) -> Unavailable:
        if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC):
            return Unavailable(
                f"the topic {topic} does not exist; create the topics with `mayfly init`, "
                "or check MAYFLY_TOPIC_PREFIX"
            )
        if error.code() in (
            KafkaError._TRANSPORT,
            KafkaError._TIMED_OUT,
            KafkaError._MSG_TIMED_OUT,
        ):
            return Unavailable(
                f"Kafka at {self.settings.brokers} cannot be reached "
                f"({self.last_failure or error.str()}); check MAYFLY_BROKERS and MAYFLY_KAFKA_*, "
                "or use Client(local=True)"
            )
        return Unavailable(f"cannot use the topic {topic}: {error.str()}")

    def partitions(self, client: Producer | Consumer, topic: str, wait_s: float = 0) -> range:
        try:
            found = client.list_topics(topic, wait_s or self.settings.timeout_s).topics[topic]
        except KafkaException as error:
            if isinstance(client, Producer) or not client.assignment():
                client.poll(0)  # Delivers the cause to _note_failure.
            raise self.failure(topic, error.args[0]) from None
        if found.error:
            raise self.failure(topic, found.error)
        return range(len(found.partitions))

    def ends(self, consumer: Consumer, topic: str) -> list[TopicPartition]:
        """Offsets at or before every record that is produced after this call."""
        deadline = time.monotonic() + self.settings.timeout_s
        while True:
            wanted = [
                TopicPartition(topic, n, OFFSET_END) for n in self.partitions(consumer, topic)
            ]
            # A new topic, or one whose leader is moving, fails for a moment.
            with contextlib.suppress(KafkaException):
                found: list[TopicPartition] = consumer.offsets_for_times(
                    wanted, self.settings.timeout_s
                )
                if all(not end.error and end.offset >= 0 for end in found):
                    return found
            if time.monotonic() > deadline:
                raise Unavailable(f"cannot find the end of {topic}: a partition has no leader")
            time.sleep(RETRY_PAUSE_S)

    def time_after(self, consumer: Consumer, ends: list[TopicPartition]) -> int:
        """A time after that of every record below `ends`, whatever their senders' clocks said.

        It is 0 if there is none to be found.
        """
        limits = {(end.topic, end.partition): end.offset for end in ends}
        now_ms = time.time_ns() // 1_000_000
        with contextlib.suppress(KafkaException):
            for time_ms in (now_ms + 1 + 100 * ((1 << 2 * n) - 1) // 3 for n in range(12)):
                asked = [TopicPartition(*place, time_ms) for place in limits]
                found = consumer.offsets_for_times(asked, self.settings.timeout_s)
                if any(at.error for at in found):
                    break
                if not any(0 <= at.offset < limits[at.topic, at.partition] for at in found):
                    return time_ms
        return 0

    def scan(self, topic: str, start: tuple[int, int] | None = None) -> Iterator[Message]:
        """The committed records of a whole topic, or of one partition from one offset."""
        with contextlib.closing(self.consumer(report_ends=True)) as consumer:
            starts = dict.fromkeys(self.partitions(consumer, topic), OFFSET_BEGINNING)
            if start:
                starts = {start[0]: start[1]} if start[0] in starts else {}
            consumer.assign([TopicPartition(topic, *each) for each in starts.items()])
            behind, silences = set(starts), 0
            while behind:
                message = consumer.poll(self.settings.timeout_s / 2)
                silences = silences + 1 if message is None else 0
                if silences > SCAN_SILENCES_MAX:
                    raise Unavailable(f"cannot read {topic}: a partition does not answer")
                if message is None:
                    self.partitions(consumer, topic)  # Raises if the cluster has gone.
                elif (error := message.error()) is None:
                    yield message
                elif error.code() == KafkaError._PARTITION_EOF:
                    behind -= {message.partition()}
                elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise self.failure(topic, error)
