"""The sandbox `mayfly` of Inspect. Each sample is one episode."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict

from mayfly.errors import PlatformError, Rejected, Unavailable
from mayfly.integrations.boxes import AsyncBox, exit_code_of, job_of, note_of

CANNOT_EXECUTE = 126


class MayflyConfig(BaseModel):
    """`client` has the arguments of Client, and `job` those of Client.episode."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    client: dict[str, Any] = {}
    job: dict[str, Any] = {}

    def __hash__(self) -> int:
        return hash(repr(self))


def _config_of(config: MayflyConfig | str | None) -> MayflyConfig:
    if not isinstance(config, str):
        return config or MayflyConfig()
    try:
        return MayflyConfig(**json.loads(Path(config).read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f'{config} must be JSON with "client" and "job": {error}') from None


@contextlib.contextmanager
def _in_inspects_terms() -> Iterator[None]:
    try:
        yield
    except (PlatformError, Unavailable) as error:
        raise SandboxUnavailableError(str(error)) from error
    except Rejected as error:
        if error.result.reason in ("unknown_user", "user_not_allowed"):
            raise SandboxUserUnsupportedError(error.result.message) from error
        if error.result.reason == "episode_closed":
            raise SandboxUnavailableError(str(error)) from error
        raise


@sandboxenv(name="mayfly")
class MayflySandbox(SandboxEnvironment):
    def __init__(self, box: AsyncBox) -> None:
        super().__init__()
        self.box = box

    @classmethod
    def config_files(cls) -> list[str]:
        return ["mayfly.json"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> MayflyConfig:
        return MayflyConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: MayflyConfig | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        chosen = _config_of(config)
        job = job_of(
            {"labels": {"task": task_name}}, chosen.job, {"image": metadata.get("mayfly_image")}
        )
        return {"default": cls(await AsyncBox.open(chosen.client, job))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: MayflyConfig | str | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await asyncio.shield(environment.as_type(cls).box.close())

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        try:
            with _in_inspects_terms():
                run = await self.box.episode.exec(
                    cmd, stdin=input, cwd=cwd, env=env, user=user, timeout=timeout
                )
        except (FileNotFoundError, NotADirectoryError) as error:  # Of `cwd`.
            return ExecResult(False, CANNOT_EXECUTE, "", str(error))
        if run.status == "timeout":
            raise TimeoutError(run.message)
        if (
            run.exit_code == CANNOT_EXECUTE
            and run.stderr == f"{cmd[0]}: {os.strerror(errno.EACCES)}\n"
        ):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        most = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        if run.stdout_truncated or run.stderr_truncated:
            kept = max(len(run.raw_stdout), len(run.raw_stderr))
            raise OutputLimitExceededError(f"{kept} bytes", (run.stdout + run.stderr)[-most:])
        stdout, stderr = (
            raw[-most:].decode(errors="replace") for raw in (run.raw_stdout, run.raw_stderr)
        )
        return ExecResult(run.ok, exit_code_of(run), stdout, stderr + note_of(run))

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _in_inspects_terms():
            await self.box.episode.write(file, contents, user=user)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            with _in_inspects_terms():
                data = await self.box.episode.read(file, user=user, limit=limit)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(
                    SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None
                ) from None
            raise
        return data.decode() if text else data
