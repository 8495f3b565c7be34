"""Runs the probe (tests/probe) in a jail, on this machine or in a cgroup v2 guest."""

import base64
import contextlib
import json
import shlex
import subprocess
from typing import NamedTuple

import pytest

from support.basics import Programs, as_variables, wait_until
from support.guest import AS_USER, Guest

MACHINES = ["this-machine", "cgroup-v2-guest", pytest.param("no-root", marks=pytest.mark.heavy)]


class Answer(NamedTuple):
    error: str
    text: str


def answers(result):
    """From each step that the probe finished to its answer."""
    lines = map(json.loads, result["stdout"].splitlines())
    return {line["step"]: Answer(line["error"], line["text"]) for line in lines}


class Machine:
    slowness = 1  # Multiplies the times within which a job has to get something done.
    is_root = False

    @contextlib.contextmanager
    def unjailed(self, *steps):
        """Does the steps outside any jail, and keeps what they opened until the block ends."""
        command = shlex.join([str(self.program_path), *steps, "wait:unjailed"])
        pid = int(self.shell(f"{command} >/dev/null 2>&1 & echo $!").stdout)
        try:
            wait_until(lambda: "unjailed" in self.shell(f"cat /proc/{pid}/comm").stdout, command)
            yield
        finally:
            self.shell(f"kill {pid}")


class ThisMachine(Machine):
    def __init__(self, mayfly):
        self.mayfly = mayfly
        self.program_path = Programs.path("mayfly-probe")
        self.program = base64.b64encode(self.program_path.read_bytes()).decode()

    def probe(self, *steps, files=None, **job):
        """A job that does these steps."""
        program = {"probe": {"base64": self.program, "executable": True}}
        return {"argv": ["/workspace/probe", *steps], "files": program | (files or {}), **job}

    def submit(self, jobs, **settings):
        """From id to job, to from id to result."""
        return self.mayfly.using(**settings).submit(jobs)

    def shell(self, script):
        return subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=False)


class WarmMachine(ThisMachine):
    """Its jobs start as warm Python, which then becomes the probe."""

    CODE = """
import os, signal, sys
for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, warm or cold.
    signal.signal(number, signal.SIG_DFL)
for fd in range(3, 4096):  # So that the probe sees whatever the interpreter holds.
    try: os.set_inheritable(fd, True)
    except OSError: pass
os.execv(sys.argv[1], sys.argv[1:])
"""

    def probe(self, *steps, **job):
        job = super().probe(*steps, **job)
        return {
            "language": "python",
            "code": self.CODE,
            "args": job.pop("argv"),
            "warm": True,
            **job,
        }

    def submit(self, jobs, **settings):
        results = super().submit(jobs, **settings)
        assert [result["cold_reason"] for result in results.values() if not result["warm"]] == []
        return results


class GuestMachine(Machine):
    program_path = "mayfly-probe"
    slowness = 5  # Its CPU is emulated, and it counts a wait for the real one as work.

    def __init__(self, guest, launch):
        self.launch = launch
        self.shell = guest.shell

    def probe(self, *steps, **job):
        return {"argv": ["mayfly-probe", *steps], **job}

    def submit(self, jobs, **settings):
        lines = "\n".join(json.dumps({"id": name, **job}) for name, job in jobs.items())
        variables = shlex.join(f"{name}={text}" for name, text in as_variables(settings).items())
        command = f"{self.launch} env {variables} mayfly submit --local -"
        done = self.shell(f"{command} <<'END'\n{lines}\nEND")
        results = {result["id"]: result for result in map(json.loads, done.stdout.splitlines())}
        assert sorted(results) == sorted(jobs), done.stderr
        return results


class AsRoot:
    """Another machine, whose jobs are root in a writable root."""

    is_root = True

    def __init__(self, machine):
        self.machine = machine

    def __getattr__(self, name):
        return getattr(self.machine, name)

    def probe(self, *steps, **job):
        return self.machine.probe(*steps, user="root", writable_root=True, **job)

    def submit(self, jobs, **settings):
        return self.machine.submit(jobs, allow_root=True, **settings)


@contextlib.contextmanager
def open_machine(name, local):
    """One of MACHINES, or "warm", or "root-in-" and one of MACHINES."""
    if name.startswith("root-in-"):
        with open_machine(name.removeprefix("root-in-"), local) as machine:
            yield AsRoot(machine)
    elif name == "this-machine":
        yield ThisMachine(local)
    elif name == "warm":
        yield WarmMachine(local)
    else:
        with Guest.boot() as guest:
            yield GuestMachine(guest, AS_USER if name == "no-root" else "exec")
