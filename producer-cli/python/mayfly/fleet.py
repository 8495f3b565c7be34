"""Jobs through Kafka: one producer, one consumer and two threads, however many calls wait.

A result is matched to its job by the job record's place in Kafka. An id would not do, since two
records may have the same one, and each gets a result of its own.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, Message, TopicPartition

from mayfly.board import Board, Cancellation
from mayfly.dialer import Dialer
from mayfly.errors import MayflyError, Unavailable, log
from mayfly.fit import Fitter
from mayfly.job import Record
from mayfly.kafka import Cluster, header
from mayfly.manifest import Part
from mayfly.result import Audit, Result, Source, audit_of, is_repeat, latest, result_of
from mayfly.settings import Settings
from mayfly.ticket import Ticket
from mayfly.wire import Undecodable, Wire, own_schema

POLL_S = 0.1  # Only closing waits for this: a record ends a poll at once.
QUEUE_FULL_PAUSE_S = 0.01
RECEIPT_POLL_S = 0.002  # Another thread may be the one that gets it.
SCHEMA_RETRY_S = 0.5
BATCH_PATIENCE_S = 600
GROWTH_CHECK_EVERY_S = 5
GROWTH_CHECK_WAIT_S = 0.25
RENEW_PARTS_EVERY_S = 2  # Readers take a sender for dead after ten.
CANCELLATIONS_IN_A_RECORD = 50
LANE_TOPICS = {"batch": "jobs", "interactive": "jobs.interactive"}


def _source_of(message: Message) -> Source:
    return Source(message.topic() or "", message.partition() or 0, message.offset() or 0)


class Fleet:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cluster = Cluster(settings)
        self.wire = Wire(self.cluster)
        self.fitter = Fitter(self.cluster, self.wire.blobs)
        self.board = Board(settings)
        self.dialer = Dialer(self.board)
        self.dial = self.dialer.dial
        self.closing = threading.Event()
        self.connecting = threading.Lock()
        self.connect_failure = (0.0, "")
        self.threads: list[threading.Thread] = []

        self.changed = threading.Condition()  # Guards the rest.
        self.sending: set[Ticket] = set()
        self.newest_ms = 0  # The latest timestamp of a job that Kafka has accepted.
        self.resend: dict[Ticket, Callable[[], None]] = {}  # Those of them that sit out an outage.
        self.sent: dict[Source, Ticket] = {}
        self.batches: Counter[str] = Counter()  # Of the tickets that are sending or sent.
        self.open_parts: dict[tuple[str, str], Part] = {}
        self.broken = ""  # Why no more jobs can be sent.

    def _connect(self) -> None:
        asked_at = time.monotonic()
        with self.connecting:
            failed_at, cause = self.connect_failure
            if failed_at > asked_at:  # Calls that waited together fail together.
                raise Unavailable(cause)
            try:
                if not self.threads:
                    self._start()
            except Unavailable as error:
                self.connect_failure = (time.monotonic(), str(error))
                raise

    def _start(self) -> None:
        self.producer = self.cluster.producer()
        for name in (*LANE_TOPICS.values(), "results"):
            self.cluster.partitions(self.producer, self.settings.topic(name))
        self.frame = self.wire.job_frame()
        if self.settings.output_framing == "single-object":
            self._publish_schema()
        self.consumer = self.cluster.consumer()
        topics = map(self.settings.topic, (*LANE_TOPICS.values(), "results"))
        ends = {topic: self.cluster.ends(self.consumer, topic) for topic in topics}
        self.start_offsets = {
            topic: [end.offset for end in sorted(each, key=lambda end: end.partition)]
            for topic, each in ends.items()
        }
        self.consumer.incremental_assign(ends[self.settings.topic("results")])
        for serve in (self._serve_deliveries, self._serve_results):
            self.threads.append(threading.Thread(target=serve, name="mayfly", daemon=True))
            self.threads[-1].start()

    def _publish_schema(self) -> None:
        topic, schema = self.settings.topic("schemas"), own_schema("job")
        self.cluster.partitions(self.producer, topic)
        self._store(topic, schema.fingerprint.hex(), schema.text, {})

    def _store(self, topic: str, key: str, value: str, headers: dict[str, Any]) -> None:
        """Returns once Kafka has the record."""
        outcomes: list[KafkaError | None] = []
        deadline = time.monotonic() + self.settings.timeout_s
        try:
            self.producer.produce(
                topic, value, key, headers=headers, on_delivery=lambda e, _: outcomes.append(e)
            )
        except (BufferError, KafkaException) as refusal:
            raise Unavailable(f"cannot write to {topic}: {refusal}") from None
        while not outcomes and time.monotonic() < deadline:
            self.producer.poll(RECEIPT_POLL_S)
        if error := (outcomes or [KafkaError(KafkaError._TIMED_OUT)])[0]:
            raise self.cluster.failure(topic, error)

    def _write_part(self, part: Part) -> None:
        """The jobs run all the same without it, so a failure is only logged."""

        def report(error: object, _: object = None) -> None:
            if error:
                log.warning("the manifest of batch %s was not written: %s", part.batch, error)

        value = {"version": 2, "count": part.count, "sent": part.state == "sent"}
        try:
            self.producer.produce(
                self.settings.topic("batches"),
                json.dumps(value | ({"start_offsets": self.start_offsets} if part.is_new else {})),
                f"{part.batch}\0{part.first_id}",
                headers={"mayfly-type": "manifest"},
                on_delivery=report,
            )
        except (BufferError, KafkaException) as refusal:
            report(refusal)

    def declare(self, part: Part) -> None:
        if part.state == "sending":
            self._connect()
        with self.changed:
            if part.state == "sent":
                self._await_deliveries()
            self.open_parts.pop((part.batch, part.first_id), None)
            if part.state == "sending":
                self.open_parts[part.batch, part.first_id] = part
            if part.state != "stopped" and not self.broken:
                self._write_part(part)

    def send(self, record: Record, ticket: Ticket) -> None:
        self._connect()
        topic = self.settings.topic(LANE_TOPICS[record["lane"]])
        body = self.fitter.encode_job(record, topic)
        names = {"type": "job", "batch": ticket.batch, "session": record.get("session")}
        names["tenant"] = record.get("tenant")
        produce = functools.partial(
            self.producer.produce,
            topic,
            self.frame + body,
            ticket.id,
            headers={f"mayfly-{name}": value for name, value in names.items() if value is not None},
            on_delivery=functools.partial(self._on_delivery, ticket, time.monotonic()),
        )
        with self.changed:
            while not self.broken:
                try:
                    produce()
                except BufferError:
                    self.changed.wait(QUEUE_FULL_PAUSE_S)
                    continue
                except KafkaException as error:
                    raise self.cluster.failure(topic, error.args[0]) from None
                self.sending.add(ticket)
                if record["lane"] == "batch":
                    self.resend[ticket] = produce
                self.batches[ticket.batch] += 1
                return
            raise Unavailable(self.broken)

    def _forget(self, ticket: Ticket) -> None:
        self.batches[ticket.batch] -= 1
        if not self.batches[ticket.batch]:
            del self.batches[ticket.batch]

    def _on_delivery(
        self, ticket: Ticket, since: float, error: KafkaError | None, message: Message
    ) -> None:
        with self.changed:
            if ticket not in self.sending:
                return
            timed_out = error and error.code() == KafkaError._MSG_TIMED_OUT
            if timed_out and ticket in self.resend and time.monotonic() < since + BATCH_PATIENCE_S:
                # If the first record did arrive, this one gets its verdict as a duplicate.
                with contextlib.suppress(BufferError, KafkaException):
                    self.resend[ticket]()
                    return
            if not error:
                self.newest_ms = max(self.newest_ms, message.timestamp()[1])
            self.sending.remove(ticket)
            self.resend.pop(ticket, None)
            self.changed.notify_all()
            if error is None:
                ticket.source = _source_of(message)
                self.sent[ticket.source] = ticket
                return
            self._forget(ticket)
        ticket.set_exception(self.cluster.failure(message.topic() or "", error))

    def _await_deliveries(self) -> None:
        tickets = set(self.sending)
        self.changed.wait_for(lambda: self.sending.isdisjoint(tickets))

    def _stop_resending(self, tickets: set[Ticket]) -> None:
        """Waits, though not through an outage, until the jobs are in Kafka and can be cancelled."""
        for ticket in tickets:
            self.resend.pop(ticket, None)
        self.changed.wait_for(lambda: self.sending.isdisjoint(tickets), self.settings.timeout_s)

    def _fail_all(self, cause: str) -> None:
        with self.changed:
            self.broken = self.broken or cause
            tickets = [*self.sending, *self.sent.values()]
            self.sending, self.resend, self.sent, self.batches = set(), {}, {}, Counter()
            self.changed.notify_all()
        for ticket in tickets:
            ticket.set_exception(Unavailable(cause))

    def _serve_deliveries(self) -> None:
        renew_at = time.monotonic() + RENEW_PARTS_EVERY_S
        try:
            while not self.closing.is_set():
                self.producer.poll(POLL_S)
                if time.monotonic() > renew_at:
                    renew_at = time.monotonic() + RENEW_PARTS_EVERY_S
                    with self.changed:
                        for part in self.open_parts.values():
                            self._write_part(part)
        except Exception as error:  # Whatever it is, nobody may be left waiting.
            self._fail_all(f"cannot send jobs: {error}")

    def _serve_results(self) -> None:
        growth_check_at = time.monotonic() + GROWTH_CHECK_EVERY_S
        try:
            while not self.closing.is_set():
                if (message := self.consumer.poll(POLL_S)) is not None:
                    self._on_message(message)
                if time.monotonic() > growth_check_at:
                    self._follow_growth()
                    growth_check_at = time.monotonic() + GROWTH_CHECK_EVERY_S
        except Exception as error:
            self._fail_all(f"cannot read results: {error}")
        finally:
            self.consumer.close()

    def _follow_growth(self) -> None:
        topic = self.settings.topic("results")
        with contextlib.suppress(Unavailable):
            partitions = self.cluster.partitions(self.consumer, topic, GROWTH_CHECK_WAIT_S)
            for new in partitions[len(self.consumer.assignment()) :]:
                self.consumer.incremental_assign([TopicPartition(topic, new, OFFSET_BEGINNING)])

    def _on_message(self, message: Message) -> None:
        if error := message.error():
            if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED or error.fatal():
                raise self.cluster.failure(self.settings.topic("results"), error)
            return
        if header(message, "mayfly-type") != "result":
            return
        # A worker that could not decode a job knows no batch for it.
        batch = header(message, "mayfly-batch")
        with self.changed:
            wanted = bool(self.batches) if batch is None else batch in self.batches
        while wanted and not self.closing.is_set():
            try:
                self._deliver(result_of(self.wire.decode("result", message.value())))
                return
            except Unavailable as outage:
                log.warning("a result is waiting for its schema: %s", outage)
                self.closing.wait(SCHEMA_RETRY_S)
            except Undecodable as cause:
                self._give_up_on(message, cause)
                return

    def _deliver(self, result: Result) -> None:
        with self.changed:
            if result.source not in self.sent:
                self._await_deliveries()  # A result can overtake the receipt.
            ticket = self.sent.pop(result.source or Source(), None)
            if ticket is None:
                return
            self._forget(ticket)
        ticket.set_result(result)

    def _give_up_on(self, message: Message, cause: Undecodable) -> None:
        """The job's one result cannot be read, so waiting longer would be for ever."""
        identity = (header(message, "mayfly-batch"), message.key())
        with self.changed:
            self._await_deliveries()
            places = [at for at, t in self.sent.items() if (t.batch, t.id.encode()) == identity]
            tickets = [self.sent.pop(place) for place in places]
            for ticket in tickets:
                self._forget(ticket)
        for ticket in tickets:
            ticket.set_exception(MayflyError(f"the job's result cannot be read: {cause}"))

    def _cancel(self, cancellations: list[Cancellation], before_ms: int) -> None:
        """Kafka keeps them, and Redis tells the workers. Each is tried even if the other fails."""
        entries = [
            {"batch": batch, "id": id, "ends": {f"{e.topic}:{e.partition}": e.offset for e in ends}}
            | {"before_ms": before_ms}
            for batch, id, ends in cancellations
        ]
        try:
            for first in range(0, len(entries), CANCELLATIONS_IN_A_RECORD):
                value = {"version": 1, "cancel": entries[first:][:CANCELLATIONS_IN_A_RECORD]}
                self._store(
                    self.settings.topic("batches"),
                    f"\0{uuid.uuid4().hex}",
                    json.dumps(value),
                    {"mayfly-type": "cancellation"},
                )
        finally:
            self.board.cancel(cancellations, before_ms)

    def cancel(self, batch: str, id: str | None) -> None:
        self._connect()
        with self.changed:
            self._stop_resending({ticket for ticket in self.sending if ticket.batch == batch})
        with contextlib.closing(self.cluster.consumer()) as consumer:
            topics = map(self.settings.topic, LANE_TOPICS.values())
            ends = [end for topic in topics for end in self.cluster.ends(consumer, topic)]
            before_ms = self.cluster.time_after(consumer, ends)
        sources = [Source(e.topic, e.partition, e.offset) for e in ends]
        self._cancel([(batch, id, sources)], before_ms)

    def withdraw(self, tickets: list[Ticket]) -> None:
        with self.changed:
            self._stop_resending(set(tickets))
        self._cancel(
            [
                (ticket.batch, ticket.id, [Source(at.topic, at.partition, at.offset + 1)])
                for ticket in tickets
                if (at := ticket.source)
            ],
            self.newest_ms + 1,
        )

    def _audit_in(self, message: Message, batch: str | None, id: str) -> Audit | None:
        if message.key() != id.encode() or header(message, "mayfly-type") != "audit":
            return None
        if batch is not None and header(message, "mayfly-batch") != batch:
            return None
        try:
            return audit_of(self.wire.decode("audit", message.value()))
        except Undecodable as cause:
            raise MayflyError(f"the audit record of {id} cannot be read: {cause}") from None

    def audit(self, batch: str | None, id: str) -> Audit | None:
        topic = self.settings.topic("audit")
        try:
            hint = self.board.find_audit(batch, id)
        except Unavailable:
            hint = None  # Kafka is the record.
        if hint and hint.topic == topic:
            for message in itertools.islice(
                self.cluster.scan(topic, (hint.partition, hint.offset)), 1
            ):
                found = self._audit_in(message, batch, id)
                if found and not is_repeat(found):
                    return found
        audits = filter(None, (self._audit_in(m, batch, id) for m in self.cluster.scan(topic)))
        return latest(audits)

    def close(self) -> None:
        self.closing.set()
        self.dialer.close()
        if self.threads:
            self.producer.flush(self.settings.timeout_s)
        self._fail_all("the client was closed before the job's result came")
        for thread in self.threads:
            if thread is not threading.current_thread():
                thread.join(self.settings.timeout_s)
