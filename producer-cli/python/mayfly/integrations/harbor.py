"""An environment for Harbor: `--env mayfly.integrations.harbor:HarborEnvironment`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities
from harbor.models.task.config import NetworkMode

from mayfly.episode import AsyncEpisode
from mayfly.integrations.boxes import AsyncBox, exit_code_of, job_of, note_of


class HarborEnvironment(BaseEnvironment):
    """One episode, as root in a writable copy of the task's `docker_image`.

    `client` has the arguments of Client, and `job` further ones for Client.episode.
    """

    def __init__(
        self,
        *args: Any,
        client: Mapping[str, Any] | None = None,
        job: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self._client_options, self._job = client or {}, job or {}
        self._box: AsyncBox | None = None
        super().__init__(*args, **options)

    @staticmethod
    def type() -> str:
        return "mayfly"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
        )

    def _validate_definition(self) -> None:
        if not self.task_env_config.docker_image and not self._job.get("image"):
            raise ValueError(
                "Mayfly builds no images: import one with `mayfly image import`, and name it as "
                "the task's docker_image"
            )

    @property
    def _episode(self) -> AsyncEpisode:
        if not self._box:
            raise RuntimeError("the environment has not been started")
        return self._box.episode

    def _hosts(self) -> list[str]:
        """Only a task that asks for the whole internet may be given something else."""
        if self.network_policy.network_mode == NetworkMode.PUBLIC:
            return list(self._job.get("allow_hosts", ["*"]))
        return list(self.network_policy.allowed_hosts)

    async def start(self, force_build: bool) -> None:
        task = self.task_env_config
        sizes = {"memory": self._effective_memory_mb, "disk": self._effective_storage_mb}
        limits = {name: f"{size}m" for name, size in sizes.items() if size}
        asked = {
            "image": task.docker_image,
            "user": "root",
            "writable_root": True,
            "workdir": task.workdir,
            "limits": {"cpus": self._effective_cpus, **limits},
            "labels": {"task": self.environment_name, "trial": self.session_id},
        }
        job = job_of(asked, self._job, {"allow_hosts": self._hosts()})
        self._box = await AsyncBox.open(self._client_options, job)
        await self.ensure_dirs(self._mount_targets(writable_only=True))
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        box, self._box = self._box, None
        if box:
            await box.close()

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._episode.upload(source_path, target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._episode.upload(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self._episode.download(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        for file in await self._episode.download(source_dir, target_dir):
            self.logger.warning(
                "%s was left out of %s: %s", file["path"], source_dir, file["reason"]
            )

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        variables = self._startup_env() | (self._merge_env(env) or {})
        run = await self._episode.exec(
            command, cwd=cwd, env=variables, timeout=timeout_sec, user=self._resolve_user(user)
        )
        if run.status == "timeout":
            raise RuntimeError(f"Command timed out: {run.message}")
        return ExecResult(
            stdout=run.stdout, stderr=run.stderr + note_of(run), return_code=exit_code_of(run)
        )
