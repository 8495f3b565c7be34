"""What the agent harnesses share: opening episodes from options that a file or a flag can hold."""

from __future__ import annotations

import json
import threading
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from mayfly.aio import AsyncClient
from mayfly.client import Client
from mayfly.episode import AsyncEpisode
from mayfly.result import Run

C = TypeVar("C", Client, AsyncClient)

# A harness sets its own time limits, and a model may think for long between two calls.
USUAL_JOB = {"idle_timeout": "1h"}
USUAL_LIMITS = {"timeout": "1h", "memory": "2g", "scratch": "1g", "processes": 512, "output": "8m"}
SIGNAL_BASE = 128


def job_of(*parts: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Client.episode`. A later part wins, limit by limit. None is not given."""
    job: dict[str, Any] = dict(USUAL_JOB)
    limits: dict[str, Any] = dict(USUAL_LIMITS)
    for part in parts:
        job |= {name: value for name, value in part.items() if value is not None}
        limits |= {k: v for k, v in job.pop("limits", {}).items() if v is not None}
    return job | {"limits": limits}


def exit_code_of(run: Run) -> int:
    """As a shell would give it."""
    return run.exit_code if run.exit_code is not None else SIGNAL_BASE + (run.signal or 9)


def note_of(run: Run) -> str:
    """What a program that was killed for memory could not say itself."""
    return f"{run.message}\n" if run.status == "memory_limit" else ""


class SharedClients(Generic[C]):
    """One client for all the episodes that are open with the same options."""

    def __init__(self, kind: type[C]) -> None:
        self._kind: type[C] = kind
        self._lock = threading.Lock()
        self._users: dict[str, list[C]] = {}

    def take(self, options: Mapping[str, Any]) -> C:
        with self._lock:
            users = self._users.setdefault(json.dumps(options, sort_keys=True, default=str), [])
            users.append(users[0] if users else self._kind(**options))
            return users[0]

    def give_back(self, client: C) -> bool:
        """Returns whether it is now the caller's to close."""
        with self._lock:
            users = next(users for users in self._users.values() if client in users)
            users.pop()
            return not users


class AsyncBox:
    """An episode, with its share of a client."""

    _clients = SharedClients(AsyncClient)

    def __init__(self, client: AsyncClient, episode: AsyncEpisode) -> None:
        self._client: AsyncClient | None = client
        self.episode = episode

    @classmethod
    async def open(cls, options: Mapping[str, Any], job: Mapping[str, Any]) -> AsyncBox:
        client = cls._clients.take(options)
        try:
            return cls(client, await client.episode(**job))
        except BaseException:
            await cls._give_back(client)
            raise

    @classmethod
    async def _give_back(cls, client: AsyncClient) -> None:
        if cls._clients.give_back(client):
            await client.close()

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            try:
                await self.episode.close()
            finally:
                await self._give_back(client)
