"""Jobs side by side know nothing of each other, and no jail outlives what supervises it."""

import contextlib
import json
import os
import select
import signal
import uuid
from pathlib import Path

import pytest

from support import free_port, wait_until
from support.leftovers import own_cgroups
from support.probe import ThisMachine, answers

PORT = free_port()
SCRATCH = ["/scratch", "/tmp", "/dev/shm", "/home/mayfly"]
MARKS = [*(f"create:{path}/mark" for path in SCRATCH), "make-shm:77", f"listen:{PORT}", "listen:@a"]
LOOKS = [*(f"open:{path}/mark" for path in SCRATCH), "find-shm:77", f"connect:{PORT}", "connect:@a"]
ROOMY = {"slots": 4, "cpu_overcommit": 4}


def status_of(pid):
    with contextlib.suppress(OSError):  # It may have ended.
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        return {line.partition(":")[0]: line.partition(":")[2].split() for line in lines}
    return {}


def wait_for_name(enclosure, name):
    def find():
        return [pid for pid in enclosure.processes() if status_of(pid).get("Name") == [name]]

    return wait_until(find, f"a process named {name}")[0]


def launcher_of(enclosure, parent):
    [pid] = (
        pid
        for pid, command in enclosure.processes().items()
        if "mayfly-jail" in command and status_of(pid).get("PPid") == [str(parent)]
    )
    return pid


def supervisors_of(pid):
    """The launcher above a jailed process, and the process that started it."""
    line = [pid]
    while len(line) < 3 or status_of(line[-1])["Name"] == ["mayfly-jail"]:
        line.append(int(status_of(line[-1])["PPid"][0]))
    return line[-2:]


def jail_cgroups_of(enclosure, pid):
    name = Path(f"/proc/{pid}/cgroup").read_text().partition("/mayfly-")[2].split()[0]
    groups = [group for group in enclosure.cgroups() if group.name == f"mayfly-{name}"]
    assert groups
    return groups


@contextlib.contextmanager
def running(mayfly, *jobs):
    """A `mayfly submit` that is under way."""
    with mayfly.popen("submit", *mayfly.where, "-") as process:
        try:
            process.stdin.write("".join(json.dumps(job) + "\n" for job in jobs))
            process.stdin.close()
            yield process
        finally:
            process.kill()


def unique_name():
    return uuid.uuid4().hex[:12]


def test_jobs_side_by_side_cannot_see_or_signal_each_other(new_fleet, enclosure):
    mayfly = new_fleet(**ROOMY).mayfly
    machine, name = ThisMachine(mayfly), unique_name()
    with running(mayfly, machine.probe(*MARKS, *LOOKS, f"resist:{name}-d", f"wait:{name}")) as one:
        pid = wait_for_name(enclosure, name)
        daemon = wait_for_name(enclosure, f"{name}-d")
        host_uid = status_of(pid)["Uid"][0]
        hunts = [f"signal:{number}" for number in (pid, daemon, status_of(daemon)["NSpid"][-1])]
        steps = [*LOOKS, *hunts, "list:/proc", "read:/proc/self/uid_map"]
        other = answers(mayfly.job(**machine.probe(*steps)))
        os.kill(pid, signal.SIGUSR1)
        first = json.loads(one.stdout.readline())
    assert {answer.error for answer in answers(first).values()} == {""}
    assert [step for step in LOOKS if not other[step].error] == []
    assert {other[step].error for step in hunts} == {"ESRCH"}
    assert sum(name.isdigit() for name in other["list:/proc"].text.split()) <= 2
    assert host_uid not in other["read:/proc/self/uid_map"].text.split()
    assert not status_of(daemon), "the result came before the job's daemon was dead"


def test_the_worker_keeps_no_privilege_and_its_launcher_no_secret(new_fleet, enclosure):
    worker = new_fleet(secret_key="hidden").workers[0]
    status = status_of(worker.pid)
    assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]
    assert (int(status["CapPrm"][0], 16), status["NoNewPrivs"]) == (0, ["1"])
    launcher = launcher_of(enclosure, worker.pid)
    assert Path(f"/proc/{launcher}/environ").read_bytes() == b""
    assert status_of(launcher)["Threads"] == ["1"]


def assert_kill_ends(victims, doomed):
    handles = [os.pidfd_open(pid) for pid in doomed]
    try:
        for pid in victims:
            os.kill(pid, signal.SIGKILL)
        # The promise is 1 s, and a jail that missed the news would live for 60.
        assert all(select.select([handle], [], [], 5)[0] for handle in handles)
    finally:
        for handle in handles:
            os.close(handle)


@pytest.mark.parametrize("victim", ["worker", "launcher"])
def test_kill_9_ends_every_jail(new_fleet, enclosure, victim):
    fleet = new_fleet(**ROOMY)
    worker = fleet.workers[0]
    machine, names = ThisMachine(fleet.mayfly), [unique_name(), unique_name()]
    jobs = [machine.probe(f"resist:{name}-d", f"wait:{name}") for name in names]
    with running(fleet.mayfly, *jobs):
        doomed = [wait_for_name(enclosure, name + end) for name in names for end in ("", "-d")]
        groups = jail_cgroups_of(enclosure, doomed[0])
        pid = worker.pid if victim == "worker" else launcher_of(enclosure, worker.pid)
        assert_kill_ends([pid], doomed)
        assert worker.process.wait(60) != 0
    wait_until(lambda: not any(group.exists() for group in groups), "the jail's cgroups to go")


def test_the_launcher_ends_a_job_on_time_while_its_supervisor_is_frozen(local, enclosure):
    name = unique_name()
    with running(local, ThisMachine(local).probe(f"wait:{name}", limits={"timeout": 3})) as run:
        pid = wait_for_name(enclosure, name)
        _, supervisor = supervisors_of(pid)
        os.kill(supervisor, signal.SIGSTOP)
        try:
            wait_until(lambda: not status_of(pid), "the job to be killed", 30)
        finally:
            os.kill(supervisor, signal.SIGCONT)
        assert json.loads(run.stdout.readline())["status"] == "timeout"


def test_the_next_start_sweeps_what_was_left_and_nothing_else(local, enclosure):
    machine, doomed_name, living_name = ThisMachine(local), unique_name(), unique_name()
    strangers = [home / name for home in own_cgroups() for name in ("other", "mayfly-not-a-jail")]
    with contextlib.ExitStack() as stack:
        for group in strangers:
            group.mkdir()
            stack.callback(group.rmdir)
        living = stack.enter_context(running(local, machine.probe(f"wait:{living_name}")))
        stack.enter_context(running(local, machine.probe(f"wait:{doomed_name}")))
        living_pid, pid = (wait_for_name(enclosure, name) for name in (living_name, doomed_name))
        left = jail_cgroups_of(enclosure, pid)

        # With the launcher frozen and then killed along with its helpers, nobody tidies up.
        launcher, _ = supervisors_of(pid)
        os.kill(launcher, signal.SIGSTOP)
        wait_until(lambda: status_of(launcher)["State"][0] == "T", "the launcher to stop")
        helpers = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
        assert_kill_ends([*map(int, helpers), launcher], [pid])
        wait_until(lambda: not (left[0] / "cgroup.procs").read_text(), "the jail to empty")
        assert all(group.exists() for group in left)

        wait_until(
            lambda: local.run("--", "true") and not any(group.exists() for group in left),
            "a start to sweep",
            10,
        )
        assert all(group.exists() for group in strangers)
        os.kill(living_pid, signal.SIGUSR1)
        assert json.loads(living.stdout.readline())["status"] == "ok"
