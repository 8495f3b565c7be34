"""Paths, ports, folders and waiting."""

import contextlib
import os
import random
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mayfly")
CONDA_TOOLS = CACHE / "tools"

# Below the kernel's ephemeral range, so that no outgoing connection takes a port that was chosen.
PORTS = range(10000, 16000)
_ports_given = set()


class Programs:
    """Where the build under test is. The --build option sets it."""

    build = ROOT / "build"

    @classmethod
    def path(cls, name):
        """A program of the product, or one that was built for the tests."""
        for folder in ("bin", "tests"):
            if (cls.build / folder / name).exists():
                return cls.build / folder / name
        raise FileNotFoundError(f"{name} is not built in {cls.build}; run tests/run")


def clean_environment():
    """This process's environment without the developer's own Mayfly settings."""
    return {name: value for name, value in os.environ.items() if not name.startswith("MAYFLY_")}


def as_variables(settings):
    """{"slots": 2} as {"MAYFLY_SLOTS": "2"}. None leaves a setting out."""
    return {
        f"MAYFLY_{name.upper()}": str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in settings.items()
        if value is not None
    }


def free_port(count=1):
    """The first of `count` consecutive loopback ports that nothing uses."""
    while True:
        first = random.SystemRandom().choice(PORTS)
        ports = range(first, first + count)
        if _ports_given.isdisjoint(ports) and all(map(_can_bind, ports)):
            _ports_given.update(ports)
            return first


def _can_bind(port):
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


@contextlib.contextmanager
def open_folder():
    """A temporary folder that, unlike tmp_path, a worker can enter after it has dropped root."""
    folder = Path(tempfile.mkdtemp(prefix="mayfly-test-"))
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        subprocess.run(["rm", "-rf", "--one-file-system", folder], check=True)


def http_get(address, path):
    """The status and the text of a page; status 0 if nothing answers."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{address}{path}", timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as reply:
        return reply.code, reply.read().decode()
    except OSError:
        return 0, ""


def wait_until(condition, what, timeout=60):
    """Returns condition()'s first true value. `what` is a text, or a function that gives one."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(0.05)
    return value
