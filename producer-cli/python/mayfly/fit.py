"""Keeping jobs within the size that their topic takes.

Which inputs move to the blob store changes a job's hash. So the rules here are exactly those of the
command line, and either client can resume the other's batch.
"""

from __future__ import annotations

import time
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import ConfigResource  # type: ignore[attr-defined]

from mayfly.blobs import Blobs
from mayfly.errors import InvalidJob
from mayfly.job import Record, content_places
from mayfly.kafka import RECORD_MAX_BYTES, SMALL_BYTES, Cluster
from mayfly.wire import encode_job

ENVELOPE_BYTES = 2048  # The key, the headers and the framing.
DIGEST_BYTES = 80  # What an input takes once it has moved.
LIMIT_MEMORY_S = 60


def _bytes_in(content: Any) -> int:
    if isinstance(content, str):
        return len(content.encode())
    return len(content) if isinstance(content, bytes) else 0


class Fitter:
    """Safe from any thread."""

    def __init__(self, cluster: Cluster, blobs: Blobs) -> None:
        self.cluster = cluster
        self.blobs = blobs
        self.known: dict[str, tuple[float, int]] = {}

    def _ask(self, topic: str) -> int:
        settings = self.cluster.settings
        limit = min(
            RECORD_MAX_BYTES,
            int(settings.kafka.get("message.max.bytes", RECORD_MAX_BYTES)),
            int(settings.kafka.get("queue.buffering.max.kbytes", RECORD_MAX_BYTES >> 10)) << 10,
        )
        admin = self.cluster.admin()
        resource = ConfigResource("topic", topic)
        try:
            answer = admin.describe_configs([resource], request_timeout=settings.timeout_s)
            return min(limit, int(answer[resource].result()["max.message.bytes"].value))
        except (KafkaException, KeyError):
            return limit  # If the topic takes less, sending will say so.

    def _limit(self, topic: str) -> int:
        if topic not in self.known or self.known[topic][0] < time.monotonic():
            self.known[topic] = (time.monotonic() + LIMIT_MEMORY_S, self._ask(topic))
        return self.known[topic][1] - ENVELOPE_BYTES

    def encode_job(self, record: Record, topic: str) -> bytes:
        """First moves the largest inputs to the blob store, if the job would not fit the topic."""
        body = encode_job(record)
        if len(body) <= SMALL_BYTES or len(body) <= (limit := self._limit(topic)):
            return body
        size, moving = len(body), []
        for at, key in sorted(content_places(record), key=lambda p: -_bytes_in(p[0][p[1]])):
            if size > limit and (saved := _bytes_in(at[key]) - DIGEST_BYTES) > 0:
                size -= saved
                moving.append((at, key))
        if size > limit:
            raise InvalidJob(
                f"the job has {size} bytes even with its inputs in the blob store, and {topic} "
                f"takes {limit}; pass large code as a file, or split the cases among jobs"
            )
        for at, key in moving:
            at[key] = {"blob": self.blobs.put(at[key])}
        return encode_job(record)
