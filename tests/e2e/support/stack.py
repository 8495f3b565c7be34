"""A real Kafka and Redis, run by deploy/local."""

import contextlib
import re
import shlex
import subprocess
from pathlib import Path

from support.basics import ROOT, clean_environment, free_port, open_folder


class Stack:
    """The services whose data is in `folder`. `brokers` and `redis` are their addresses."""

    def __init__(self, folder):
        self.folder = Path(folder)

    @classmethod
    @contextlib.contextmanager
    def private(cls):
        """A stack on free ports, not yet started, and removed on exit."""
        with open_folder() as folder:
            stack = cls(folder)
            stack.local("down", "--kafka-port", free_port(3), "--redis-port", free_port())
            try:
                yield stack
            finally:
                stack.kill("kafka", "redis")
                stack.local("down")

    def local(self, *args, env=None):
        """Runs deploy/local on this stack, and returns what it printed."""
        done = subprocess.run(
            [ROOT / "deploy/local", "--dir", self.folder, *map(str, args)],
            env=clean_environment() | (env or {}),
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    @property
    def env(self):
        """The variables that `deploy/local env` exports."""
        return dict(word.split("=", 1) for word in shlex.split(self.local("env")) if "=" in word)

    @property
    def brokers(self):
        return self.env["MAYFLY_BROKERS"]

    @property
    def redis(self):
        return self.env["MAYFLY_REDIS"]

    @property
    def kafka_port(self):
        """The controller listens on the next port."""
        return int(self.brokers.rsplit(":", 1)[1])

    @property
    def redis_port(self):
        return int(self.redis.rsplit(":", 1)[1])

    def configure(self, service, text):
        """Adds lines to a server's configuration from its next start. A repeated key wins."""
        (self.folder / f"{service}.extra").write_text(text + "\n")

    def start(self, *services):
        """Starts "kafka", "redis" or, by default, both, and returns when they are ready."""
        self.local("start", *(services or ("redis", "kafka")))

    def stop(self, *services):
        """Redis saves nothing, so stopping it also wipes it."""
        self.local("stop", *services)

    def kill(self, *services):
        self.local("kill", *services)

    def pid(self, service):
        return int((self.folder / f"{service}.pid").read_text().split()[0])


@contextlib.contextmanager
def three_brokers(properties=""):
    """A running cluster, by node id. The first is also the controller, and has the Redis."""
    properties += """
        offsets.topic.replication.factor=3
        transaction.state.log.replication.factor=3
        transaction.state.log.min.isr=2"""
    with contextlib.ExitStack() as stacks:
        nodes = {n: stacks.enter_context(Stack.private()) for n in (1, 2, 3)}
        nodes[1].configure("kafka", properties)
        nodes[1].start()
        identity = (nodes[1].folder / "kafka/meta.properties").read_text()
        cluster = re.search(r"cluster\.id=.*", identity)[0]
        for n in (2, 3):
            (nodes[n].folder / "kafka").mkdir()
            meta = f"version=1\n{cluster}\nnode.id={n}\n"
            (nodes[n].folder / "kafka/meta.properties").write_text(meta)
            nodes[n].configure(
                "kafka",
                f"""{properties}
                node.id={n}
                process.roles=broker
                listeners=PLAINTEXT://{nodes[n].brokers}
                controller.quorum.voters=1@127.0.0.1:{nodes[1].kafka_port + 1}""",
            )
            nodes[n].start("kafka")
        yield nodes
