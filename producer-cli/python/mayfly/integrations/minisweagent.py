"""An environment for mini-swe-agent. Each run is one episode."""

from __future__ import annotations

import platform
import weakref
from typing import Any

from minisweagent.exceptions import Submitted
from pydantic import BaseModel

from mayfly.client import Client
from mayfly.episode import Episode
from mayfly.integrations.boxes import SharedClients, exit_code_of, job_of, note_of

SUBMISSION_MARK = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
MERGING_STREAMS = ["/bin/sh", "-c", 'exec "$@" 2>&1', "sh"]

_clients = SharedClients(Client)


class MayflyEnvironmentConfig(BaseModel):
    """`client` has the arguments of Client, and `job` further ones for Client.episode."""

    image: str | None = None
    cwd: str = ""
    env: dict[str, str] = {}
    timeout: float = 30
    interpreter: list[str] = ["bash", "-lc"]
    client: dict[str, Any] = {}
    job: dict[str, Any] = {}


def _close(client: Client, episode: Episode | None) -> None:
    try:
        if episode:
            episode.close()
    finally:
        if _clients.give_back(client):
            client.close()


class MayflyEnvironment:
    """One episode. With an image it is root in a writable root, as it would be under Docker."""

    def __init__(self, **config: Any) -> None:
        if config.get("forward_env"):
            raise ValueError("forward_env would store values in Kafka; use job.secrets or env")
        self.config = MayflyEnvironmentConfig(**config)
        image = self.config.image
        usual = {"image": image, "user": "root", "writable_root": True} if image else {}
        job = job_of(usual, {"workdir": self.config.cwd or None}, self.config.job)
        client = _clients.take(self.config.client)
        try:
            self.episode = client.episode(**job)
        except BaseException:
            _close(client, None)
            raise
        self.cleanup = weakref.finalize(self, _close, client, self.episode)

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None
    ) -> dict[str, Any]:
        """A fault of the platform is raised, so that the model is never blamed for it."""
        words = [*MERGING_STREAMS, *self.config.interpreter, action.get("command", "")]
        run = self.episode.exec(
            words, cwd=cwd or None, env=self.config.env, timeout=timeout or self.config.timeout
        )
        output = run.stdout + note_of(run)
        if run.status == "timeout":
            return {"output": output, "returncode": -1, "exception_info": run.message}
        first, _, rest = output.lstrip().partition("\n")
        if run.ok and first.strip() == SUBMISSION_MARK:
            extra = {"exit_status": "Submitted", "submission": rest}
            raise Submitted({"role": "exit", "content": rest, "extra": extra})
        return {"output": output, "returncode": exit_code_of(run), "exception_info": ""}

    def _shown_config(self) -> dict[str, Any]:
        """The client's options may hold a token, and this goes into prompts and trajectories."""
        return dict(self.config.model_dump(mode="json", exclude={"client", "job"}))

    def get_template_vars(self, **more: Any) -> dict[str, Any]:
        said = self.episode.exec("uname -s; uname -n; uname -r; uname -v; uname -m").stdout
        return (
            dict(zip(platform.uname_result._fields, [*said.splitlines(), *[""] * 6], strict=False))
            | self._shown_config()
            | more
        )

    def serialize(self) -> dict[str, Any]:
        kind = f"{type(self).__module__}.{type(self).__name__}"
        return {"info": {"config": {"environment": self._shown_config(), "environment_type": kind}}}
