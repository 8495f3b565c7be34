"""Finds the processes, cgroups and mounts that the programs under test left behind.

The test process moves into cgroups and a mount namespace of its own. Everything that it starts is
then in or beneath them, however it detaches, and nothing else on the machine is.
"""

import contextlib
import ctypes
import os
import subprocess
from pathlib import Path

CLONE_NEWNS = 0x20000
CGROUPS = Path("/sys/fs/cgroup")
V1_CONTROLLERS = {"cpu", "cpuacct", "freezer", "memory", "pids"}
# On v2 only a leaf can hold processes. The launcher makes its jails beside a leaf of this name.
V2_LEAF = "mayfly-supervisor"


def own_cgroups():
    """This process's cgroup in each hierarchy that jails use."""
    entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    v1 = [
        CGROUPS / names / path[1:]
        for _, names, path in entries
        if V1_CONTROLLERS.intersection(names.split(","))
    ]
    return v1 or [CGROUPS / path[1:] for _, names, path in entries if not names]


def _text(path):
    with contextlib.suppress(OSError):  # It may end while it is being read.
        return path.read_text(errors="replace")
    return ""


def _enter(group, pid=0):
    group.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(ProcessLookupError):
        (group / "cgroup.procs").write_text(str(pid))


def _delegate(group):
    """Lets a v2 group's children be limited, and returns the leaf that its processes moved to."""
    for pid in _text(group / "cgroup.procs").split():
        _enter(group / V2_LEAF, pid)
    (group / "cgroup.subtree_control").write_text("+cpu +memory +pids")
    return group / V2_LEAF


def _own_the_mounts():
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) < 0:
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    # Cut off from the host, then shared as under systemd, where a jail's careless mount spreads.
    for propagation in ("--make-rprivate", "--make-rshared"):
        subprocess.run(["mount", propagation, "/"], check=True)


class Enclosure:
    """While it is open, this process and its descendants are in cgroups made for them."""

    def __enter__(self):
        _own_the_mounts()
        homes = own_cgroups()
        if (homes[0] / "cgroup.controllers").exists():
            parent = homes[0].parent if homes[0].name == V2_LEAF else homes[0]
            self.homes = [_delegate(parent)]
            self.groups = [parent / f"tests-{os.getpid()}"]
            _enter(self.groups[0] / V2_LEAF)
        else:
            self.homes = homes
            self.groups = [home / f"tests-{os.getpid()}" for home in homes]
            for group in self.groups:
                _enter(group)
        return self

    def __exit__(self, *_):
        for home in self.homes:
            _enter(home)
        for group in [*self.cgroups(), *self.groups]:
            with contextlib.suppress(OSError):  # Whatever holds it has already failed a test.
                group.rmdir()

    def cgroups(self):
        """Those that the programs made, deepest first."""
        return [
            Path(parent, name)
            for group in self.groups
            for parent, names, _ in os.walk(group, topdown=False)
            for name in names
        ]

    def processes(self):
        """From process id to command line, without this process."""
        files = [group / "cgroup.procs" for group in self.groups + self.cgroups()]
        pids = {int(pid) for file in files for pid in _text(file).split()} - {os.getpid()}
        return {pid: _text(Path(f"/proc/{pid}/cmdline")).replace("\0", " ") for pid in pids}

    def contents(self):
        """A line for each process, cgroup and mount, to compare with an earlier set."""
        return {
            *(f"process {pid}: {command[:200]}" for pid, command in self.processes().items()),
            *(f"cgroup {group}" for group in self.cgroups()),
            *(f"mount {line}" for line in _text(Path("/proc/thread-self/mounts")).splitlines()),
        }
