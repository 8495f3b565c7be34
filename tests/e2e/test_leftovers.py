"""The check that every module ends with must itself be able to see what it looks for."""

import os
import subprocess
from pathlib import Path

from support import wait_until


def test_a_detached_process_and_a_cgroup_are_seen(enclosure):
    before = enclosure.contents()
    group = enclosure.groups[0] / "forgotten"
    group.mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={}, start_new_session=True) as cat:
        (group / "cgroup.procs").write_text(str(cat.pid))
        expected = {f"process {cat.pid}: cat ", f"cgroup {group}"}
        wait_until(lambda: enclosure.contents() - before == expected, "both to be listed", 10)
    group.rmdir()
    assert enclosure.contents() == before


def test_a_mount_is_seen_here_and_nowhere_else(enclosure, folder):
    before = enclosure.contents()
    subprocess.run(["mount", "-t", "tmpfs", "forgotten", folder], check=True)
    try:
        (line,) = enclosure.contents() - before
        assert line.startswith(f"mount forgotten {folder} ")
        assert str(folder) not in Path(f"/proc/{os.getppid()}/mounts").read_text()
    finally:
        subprocess.run(["umount", folder], check=True)


def test_jobs_leave_no_descriptor_in_the_worker(fleet):
    jobs = [
        {"argv": ["true"]},
        {"argv": ["no-such-command"]},
        {"argv": ["sleep", "9"], "limits": {"timeout": "50ms"}},
        {"language": "sh", "code": "cat > out", "stdin": "x", "collect": ["out"]},
        {"language": "sh", "code": "touch a", "snapshot": {"save": True}, "cases": [{}, {}]},
        {"language": "c", "code": "int main(void) { return 0; }"},
    ]
    (worker,) = fleet.workers
    fleet.mayfly.submit(jobs * 2)
    # Only the number of spare jails varies, and a leak would add ten or more.
    most = worker.descriptors() + 4
    statuses = {result["status"] for result in fleet.mayfly.submit(jobs * 10)}
    assert statuses == {"ok", "rejected", "timeout"}
    wait_until(lambda: worker.descriptors() <= most, f"{most} descriptors or fewer", 10)
