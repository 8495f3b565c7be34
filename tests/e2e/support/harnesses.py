"""Other projects' clients, kept from reaching anything but the gateway under test."""

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import socket
import subprocess
import sys

import pytest

from support.basics import CACHE, ROOT


def install():
    """Makes the packages of harness-requirements.txt importable, and returns their folder."""
    text = (ROOT / "tests/harness-requirements.txt").read_text()
    folder = CACHE / f"harnesses-{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    alone = [line.split()[0] for line in lines if line.endswith("# alone")]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder]
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            subprocess.run([*pip, *(line for line in lines if "#" not in line)], check=True)
            subprocess.run([*pip, "--no-deps", *alone], check=True)
            (folder / ".complete").touch()
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return folder


def verl_reward():
    """verl's SandboxFusion reward code, without the rest of verl, which needs a GPU stack."""
    path = install() / "verl/utils/reward_score/sandbox_fusion/__init__.py"
    spec = importlib.util.spec_from_file_location("verl_reward", path)
    module = sys.modules["verl_reward"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def confined_to(gateway):
    """Points every default at the gateway. This process can look up and reach nothing else."""
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def check(host, port):
        if (host, int(port)) != ("127.0.0.1", gateway.port):
            pytest.fail(f"a client tried to reach {host}:{port}")

    def checked_look_up(host, port, *more, **options):
        check(host.decode() if isinstance(host, bytes) else host, port)
        return look_up(host, port, *more, **options)

    def checked_connect(self, address):
        check(*address[:2])
        return connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.lower().endswith("_proxy") or name.startswith(("JUDGE0_", "SANDBOX_FUSION_")):
                patch.delenv(name)
        patch.setenv("SANDBOX_FUSION_ENDPOINT", gateway.url)
        for edition, url in (("CE", gateway.url), ("EXTRA_CE", f"{gateway.url}/extra")):
            patch.setenv(f"JUDGE0_{edition}_ENDPOINT", url)
            patch.setenv(f"JUDGE0_{edition}_AUTH_HEADERS", "{}")
        patch.setattr(socket, "getaddrinfo", checked_look_up)
        patch.setattr(socket.socket, "connect", checked_connect)
        yield
