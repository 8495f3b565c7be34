"""Other ways to run a command: with no sandbox, and under bubblewrap, runc and runsc."""

import json
import os
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from support import Programs

ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
LINKS = ("bin", "lib", "lib64")


def as_lines(commands):
    return "".join("\t".join(map(str, command)) + "\n" for command in commands)


def feed(lines, program, *args):
    """Returns what the program printed. It fails if any command does."""
    argv = [Programs.path(program), *map(str, args)]
    return subprocess.check_output(argv, input=lines, env=ENVIRONMENT, text=True)


def spawn(commands, at_once, pause_ms=0):
    """Runs the commands, and returns the seconds for all and the milliseconds for each."""
    lines = as_lines(commands)
    started = time.perf_counter()
    printed = feed(lines, "bench_spawn", at_once, pause_ms)
    seconds = time.perf_counter() - started
    each = [int(line) / 1000 for line in printed.split()]
    assert len(each) == len(commands)
    return seconds, each


class Peers:
    """Each method wraps a command. All show it /usr and `folder`, read-only, and no network."""

    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "root"
        for name in ("usr", "proc", "dev", "tmp"):
            (self.root / name).mkdir(parents=True)
        for name in LINKS:
            (self.root / name).symlink_to(f"usr/{name}")
        self.programs = folder / "programs"
        self.programs.mkdir()

    def bare(self, command):
        return command

    def bubblewrap(self, command):
        links = [word for name in LINKS for word in ("--symlink", f"usr/{name}", f"/{name}")]
        return [
            *("/usr/bin/bwrap", "--unshare-all", "--die-with-parent", "--new-session"),
            *("--ro-bind", "/usr", "/usr", *links, "--proc", "/proc", "--dev", "/dev"),
            *("--ro-bind", "/etc/alternatives", "/etc/alternatives"),  # numpy's BLAS is behind it.
            *("--tmpfs", "/tmp", "--ro-bind", self.programs, self.programs, *command),
        ]

    def runc(self, command):
        return ["/usr/sbin/runc", *self._container(command)]

    def runsc(self, command):
        return ["/usr/bin/runsc", "--network=none", "--ignore-cgroups", *self._container(command)]

    def _container(self, command):
        name = f"bench-{uuid.uuid4().hex}"
        bundle = self.folder / name
        bundle.mkdir()
        binds = [
            {"destination": path, "type": "bind", "source": path, "options": ["rbind", "ro"]}
            for path in ("/usr", str(self.programs))
        ]
        spec = {
            "ociVersion": "1.0.2",
            "root": {"path": str(self.root), "readonly": True},
            "process": {
                "args": list(map(str, command)),
                "cwd": "/",
                "env": [f"{name}={value}" for name, value in ENVIRONMENT.items()],
                "user": {"uid": 1000, "gid": 1000},
                "noNewPrivileges": True,
            },
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
                {"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"},
                *binds,
            ],
            "linux": {
                # runc puts a relative path beneath its own cgroup.
                "cgroupsPath": name,
                "namespaces": [{"type": t} for t in ("pid", "network", "ipc", "uts", "mount")],
            },
        }
        (bundle / "config.json").write_text(json.dumps(spec))
        return ["--root", self.folder / "runtime", "run", "--bundle", bundle, name]


def in_bare_layers(commands, programs):
    """The seconds that layers.c takes. Twice as many run as there are CPUs, so that none idles."""
    lines = as_lines(commands).replace(str(programs), "/workspace").splitlines(keepends=True)
    lanes = 2 * cpu_count()
    size = -(-len(lines) // lanes)
    shares = ["".join(lines[start : start + size]) for start in range(0, len(lines), size)]
    started = time.perf_counter()
    with ThreadPoolExecutor(lanes) as pool:
        list(pool.map(lambda share: feed(share, "bench_layers", programs), shares))
    return time.perf_counter() - started


def cpu_count():
    return len(os.sched_getaffinity(0))
