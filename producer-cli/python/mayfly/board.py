"""The client's part of what Mayfly keeps in Redis. common/redis/board.h has the layout."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from mayfly.errors import Unavailable
from mayfly.result import Source
from mayfly.settings import Settings

CANCEL_KEPT_MS = 90 * 86_400_000
TIMEOUT_S = 3

# KEYS: the cancellation, the stamp. ARGV: time to keep, a new stamp, then places and ends in turn.
CANCEL = """
for i = 3, #ARGV, 2 do
    if tonumber(redis.call('HGET', KEYS[1], ARGV[i]) or 0) < tonumber(ARGV[i + 1]) then
        redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
    end
end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[1])
"""

Cancellation = tuple[str, str | None, list[Source]]  # A batch, an id, and the first offsets spared.


def _job_name(batch: str, id: str) -> str:
    return f"{len(batch.encode())}:{batch}:{id}"


class Board:
    """Connects when first used, so running jobs needs no Redis."""

    def __init__(self, settings: Settings) -> None:
        self.url = settings.redis if "://" in settings.redis else f"redis://{settings.redis}"
        self.prefix = f"{settings.topic_prefix}:v1:"

    @functools.cached_property
    def _redis(self) -> Any:
        import redis
        import redis.backoff
        import redis.retry

        options = redis.connection.parse_url(self.url)  # type: ignore[no-untyped-call]
        if "password" not in options:  # One word before the @ is the password, as for redis-cli.
            options["password"] = options.pop("username", None)
        if self.url.startswith("rediss"):
            options["ssl_check_hostname"] = True
        pool = redis.ConnectionPool(
            socket_timeout=TIMEOUT_S,
            socket_connect_timeout=TIMEOUT_S,
            retry=redis.retry.Retry(redis.backoff.NoBackoff(), 1),
            **options,
        )
        return redis.Redis(connection_pool=pool)

    @contextlib.contextmanager
    def connection(self) -> Iterator[Any]:
        import redis

        try:
            client = self._redis
        except ValueError:  # Its words may quote a part of the password.
            raise Unavailable("MAYFLY_REDIS is not a Redis URL; %-escape its password") from None
        try:
            yield client
        except redis.RedisError as error:
            raise Unavailable(f"cannot use Redis: {error}; check MAYFLY_REDIS") from None

    def cancel(self, cancellations: Iterable[Cancellation]) -> None:
        with self.connection() as client:
            pipeline = client.pipeline(transaction=False)
            for batch, id, ends in cancellations:
                key = (
                    f"cancel-batch:{batch}" if id is None else f"cancel-job:{_job_name(batch, id)}"
                )
                keys = (self.prefix + key, self.prefix + "cancel-stamp")
                words = [w for end in ends for w in (f"{end.topic}:{end.partition}", end.offset)]
                pipeline.eval(CANCEL, len(keys), *keys, CANCEL_KEPT_MS, uuid.uuid4().hex, *words)
            pipeline.execute()

    def find_audit(self, batch: str | None, id: str) -> Source | None:
        """A hint: the index can be lost, or behind."""
        key = f"latest:{id}" if batch is None else f"audit:{_job_name(batch, id)}"
        with self.connection() as client:
            place = client.get(self.prefix + key)
        if not place:
            return None
        topic, partition, offset = place.decode().split(":")
        return Source(topic, int(partition), int(offset))
