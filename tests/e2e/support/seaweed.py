"""A real S3-compatible server, SeaweedFS, on loopback."""

import contextlib
import json
import shutil
import subprocess
from pathlib import Path

from support.aws import loopback_variables
from support.basics import free_port, open_folder, wait_until


class Seaweed:
    """One bucket. `settings` and `env` point Mayfly at it; `request` reaches it with curl."""

    def __init__(self, port):
        self.endpoint = f"http://127.0.0.1:{port}"
        self.settings = {"blob_store": "s3://bucket/blobs", "s3_endpoint": self.endpoint}
        self.env = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "se/cret+of:tester"}
        self.login = ":".join(self.env.values())
        self.env |= loopback_variables(self.endpoint)

    def request(self, method, path, data=b""):
        """A signed request. Returns the status and the body."""
        command = ["curl", "-s", "--noproxy", "*", "--max-time", "20", "-w", "%{http_code}"]
        command += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", self.login]
        command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", method]
        command += ["-H", "Content-Type: application/octet-stream", "--data-binary", "@-"]
        reply = subprocess.run(
            [*command, f"{self.endpoint}/{path}"], input=data, capture_output=True, check=False
        ).stdout
        return int(reply[-3:]), reply[:-3]

    @staticmethod
    def path_of(digest):
        return f"bucket/blobs/{digest.replace(':', '-')}"


@contextlib.contextmanager
def seaweed():
    """Starts the server with an empty bucket. Mark the test with `conda`.
    A new server holds its second write for some 13 s."""
    assert shutil.which("weed"), "weed is not on PATH; tests/run installs it"
    first = free_port(8)
    ports = [
        f"-{part}.port{kind}={first + 2 * n + bool(kind)}"
        for n, part in enumerate(("s3", "master", "volume", "filer"))
        for kind in ("", ".grpc")
    ]
    server = Seaweed(first)
    key, secret = server.login.split(":", 1)
    user = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}]}
    with open_folder() as folder, (folder / "log").open("wb") as log:
        users = {"identities": [user | {"actions": ["Admin", "Read", "Write", "List"]}]}
        (folder / "users.json").write_text(json.dumps(users))
        command = ["weed", "server", "-s3", "-s3.config=users.json", f"-dir={folder}", *ports]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
        command += ["-master.peers=none", "-master.telemetry=false", "-volume.minFreeSpace=0"]
        command += ["-master.volumeSizeLimitMB=2048", "-volume.max=16"]
        command += [f"-filer.localSocket={folder}/filer", f"-s3.localSocket={folder}/s3"]
        with subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
            try:

                def is_ready():
                    assert process.poll() is None, (folder / "log").read_text()[-3000:]
                    server.request("PUT", "bucket")
                    return server.request("PUT", "bucket/ready", b"yes")[0] == 200

                wait_until(is_ready, lambda: "SeaweedFS:\n" + (folder / "log").read_text()[-3000:])
                yield server
            finally:
                process.kill()
                for port in range(first, first + 8):  # It has no option to put these elsewhere.
                    for socket in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                        socket.unlink()
