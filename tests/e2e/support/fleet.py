"""Workers on topics of their own."""

import contextlib
import os
import signal
import subprocess
import uuid

from support.basics import (
    Programs,
    as_variables,
    clean_environment,
    free_port,
    http_get,
    open_folder,
    wait_until,
)
from support.cli import Mayfly


def host_settings(folder):
    """Settings that keep everything that a program stores inside `folder`."""
    blobs = folder / "blobs"
    blobs.mkdir()
    blobs.chmod(0o1777)
    return {"state_dir": folder / "state", "blob_store": blobs, "audit_file": folder / "audit.avro"}


class Worker:
    """One mayfly-worker process, with its log in a file."""

    def __init__(self, log_path, args, env, settings):
        self.address = f"127.0.0.1:{free_port()}"
        self.log_path = log_path
        variables = as_variables({"listen": self.address} | settings)
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [Programs.path("mayfly-worker"), *map(str, args)],
                env=clean_environment() | variables | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def get(self, path):
        return http_get(self.address, path)

    def wait_ready(self):
        def ready():
            code = self.process.poll()
            assert code is None, f"the worker exited with {code}:\n{self.log[-20000:]}"
            return self.get("/readyz")[0] == 200

        wait_until(ready, lambda: f"the worker to be ready:\n{self.log}")

    def wait_for_log(self, text, timeout=60):
        wait_until(lambda: text in self.log, lambda: f"{text!r} in:\n{self.log}", timeout)

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self, timeout=60):
        """Sends SIGTERM, and returns the exit code."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        try:
            return self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"the worker ignored SIGTERM:\n{self.log}") from None


class Fleet:
    """A fresh topic prefix on a stack. `mayfly` is the command line, set up for it."""

    def __init__(self, stack, folder, settings):
        self.stack = stack
        self.folder = folder
        self.prefix = f"test-{uuid.uuid4().hex[:8]}"
        self.own_folders = host_settings(folder)
        self.settings = {
            "brokers": stack.brokers,
            "redis": stack.redis,
            "topic_prefix": self.prefix,
            **self.own_folders,
            **settings,
        }
        self.mayfly = Mayfly(self.settings)
        self.workers = []

    @classmethod
    @contextlib.contextmanager
    def open(cls, stack, workers=1, partitions=4, **settings):
        """Creates the topics (unless `partitions` is None) and starts workers; ends them on exit.
        The settings, as in slots=4, apply to the workers and to the command line."""
        with open_folder() as folder:
            fleet = cls(stack, folder, settings)
            try:
                if partitions:
                    fleet.mayfly("init", "--partitions", partitions)
                for worker in [fleet.start_worker(wait=False) for _ in range(workers)]:
                    worker.wait_ready()
                yield fleet
            finally:
                fleet.close()

    def start_worker(self, *args, wait=True, env=None, **settings):
        """Starts one more worker with these flags, variables and settings."""
        log_path = self.folder / f"worker-{len(self.workers) + 1}.log"
        worker = Worker(log_path, args, env or {}, self.settings | settings)
        self.workers.append(worker)
        if wait:
            worker.wait_ready()
        return worker

    def close(self):
        with contextlib.ExitStack() as stops:
            for worker in self.workers:
                stops.callback(lambda w=worker: print(f"--- {w.log_path.name}\n{w.log[-6000:]}"))
                stops.callback(worker.stop)
        if any(worker.process.returncode for worker in self.workers):
            # What a killed launcher leaves is swept by the next one.
            Mayfly(self.own_folders, local=True).run("--", "true")
