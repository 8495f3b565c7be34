"""`mayfly serve` on a loopback port, and a plain HTTP client for it."""

import contextlib
import hashlib
import http.client
import json
import re
import socket
import subprocess
from dataclasses import dataclass

from support.basics import free_port, open_folder, wait_until


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def lines(self):
        return [json.loads(line) for line in self.body.splitlines()]


def tenants_file(path, **tenants):
    """Writes a section for each tenant, with the token "token-of-NAME" and these lines."""
    path.write_text(
        "".join(
            f"[{name}]\ntoken-sha256 = {hashlib.sha256(f'token-of-{name}'.encode()).hexdigest()}\n"
            f"{more}\n"
            for name, more in tenants.items()
        )
    )
    return path


class Gateway:
    """Serves what `mayfly` is set up for. Calling it makes one request."""

    def __init__(self, mayfly, log_path, args, env=None):
        self.mayfly, self.log_path, self.args, self.env = mayfly, log_path, args, env
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    @classmethod
    @contextlib.contextmanager
    def open(cls, mayfly, *args, env=None):
        with open_folder() as folder:
            gateway = cls(mayfly, folder / "gateway.log", args, env)
            try:
                yield gateway
            finally:
                gateway.stop()
                print(gateway.log[-6000:])

    def start(self):
        with self.log_path.open("wb") as log:
            self.process = self.mayfly.popen(
                *("serve", "--listen", self.port, *self.mayfly.where, *self.args),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

        def serving():
            assert self.process.poll() is None, f"the gateway exited:\n{self.log}"
            return "serving on" in self.log

        wait_until(serving, lambda: f"the gateway to start:\n{self.log}")

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def send(self, method, path, body=None, tenant=None, headers=None):
        """Returns the connection, with the request sent. A list is sent as JSON Lines."""
        if isinstance(body, list):
            body = "".join(json.dumps(job) + "\n" for job in body)
        elif isinstance(body, dict):
            body = json.dumps(body)
        token = {"Authorization": f"Bearer token-of-{tenant}"} if tenant else {}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path, body, token | (headers or {}))
        return connection

    def __call__(self, method, path, body=None, expect=200, **options):
        with contextlib.closing(self.send(method, path, body, **options)) as connection:
            response = connection.getresponse()
            reply = Reply(response.status, response.headers, response.read())
        assert expect in (None, reply.status), f"{method} {path}: {reply.status} {reply.body[:900]}"
        return reply

    def job(self, tenant=None, **job):
        return self("POST", "/v1/jobs", job, tenant=tenant).json

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def metric(self, name):
        text = self("GET", "/metrics").body.decode()
        return int(re.search(rf"^mayfly_gateway_{re.escape(name)} (\d+)$", text, re.MULTILINE)[1])

    def wait_for_jobs(self, count):
        wait_until(lambda: self.metric("open_jobs") == count, f"{count} open jobs")
