"""The client's part of what Mayfly keeps in Redis. common/redis/board.h has the layout."""

from __future__ import annotations

import contextlib
import functools
import re
import uuid
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from mayfly.errors import Unavailable
from mayfly.result import Source
from mayfly.settings import Settings

CANCEL_KEPT_MS = 90 * 86_400_000
TIMEOUT_S = 3
SENTINEL_PORT = 26379

# KEYS: the cancellation, the stamp. ARGV: time to keep, a new stamp, the time, places and ends.
CANCEL = """
local function raise(field, value)
    local old = redis.call('HGET', KEYS[1], field) or '0'
    if tonumber(value) <= tonumber(old) then return old end
    redis.call('HSET', KEYS[1], field, value)
    return value
end
for i = 4, #ARGV, 2 do
    local last = raise(ARGV[i], ARGV[i + 1])
    if last ~= '0' then raise(ARGV[i] .. '@' .. last, ARGV[3]) end
end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[1])
"""

Cancellation = tuple[str, str | None, list[Source]]  # A batch, an id, and the first offsets spared.


def _job_name(batch: str, id: str) -> str:
    return f"{len(batch.encode())}:{batch}:{id}"


def _part_sentinels(url: str) -> tuple[str, list[tuple[str, int]], str]:
    """Returns a URL that redis-py reads, the sentinels if any, and the name of their primary."""
    found = re.fullmatch(r"(rediss?)\+sentinel://(.*@)?([^/]*)/([^/?]+)(.*)", url, re.IGNORECASE)
    if not found:
        return url, [], ""
    scheme, login, hosts, primary, rest = found.groups("")
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinels = [(place.hostname or "", place.port or SENTINEL_PORT) for place in places]
    return f"{scheme.lower()}://{login}sentinel{rest}", sentinels, unquote(primary)


def _through_sentinels(sentinels: list[tuple[str, int]], primary: str, options: Any) -> Any:
    from redis.sentinel import Sentinel

    del options["host"]
    if options.pop("connection_class", None):
        options["ssl"] = True
    login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    own = {name: value for name, value in options.items() if name != "db"} | login
    sentinel = Sentinel(sentinels, sentinel_kwargs=own)
    return sentinel.master_for(primary, **options)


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

        url, sentinels, primary = _part_sentinels(self.url)
        options = redis.connection.parse_url(url)  # type: ignore[no-untyped-call]
        if "password" not in options:  # One word before the @ is the password, as for redis-cli.
            options["password"] = options.pop("username", None)
        if self.url.startswith("rediss"):
            options["ssl_check_hostname"] = True
        options["socket_timeout"] = options["socket_connect_timeout"] = TIMEOUT_S
        options["retry"] = redis.retry.Retry(redis.backoff.NoBackoff(), 1)
        if sentinels:
            return _through_sentinels(sentinels, primary, options)
        return redis.Redis(connection_pool=redis.ConnectionPool(**options))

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

    def cancel(self, cancellations: Iterable[Cancellation], before_ms: int) -> None:
        with self.connection() as client:
            pipeline = client.pipeline(transaction=False)
            for batch, id, ends in cancellations:
                key = (
                    f"cancel-batch:{batch}" if id is None else f"cancel-job:{_job_name(batch, id)}"
                )
                keys = (self.prefix + key, self.prefix + "cancel-stamp")
                words = [w for end in ends for w in (f"{end.topic}:{end.partition}", end.offset)]
                head = (CANCEL_KEPT_MS, uuid.uuid4().hex, before_ms)
                pipeline.eval(CANCEL, len(keys), *keys, *head, *words)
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
