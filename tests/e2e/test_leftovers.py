"""The check that every module ends with must itself be able to see what it looks for."""

import subprocess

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
