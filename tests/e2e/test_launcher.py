"""The launcher says what a host lacks, and its jails give inputs and scratch as promised."""

import shutil
import subprocess
import sys

import pytest

from support import Programs


def run_true(local, *wrapper, program=None):
    command = [*wrapper, program or Programs.path("mayfly"), "run", "--local", "--", "true"]
    done = subprocess.run(command, env=local.env, capture_output=True, text=True, check=False)
    assert done.returncode == 125, done.stderr
    return done.stderr


def test_a_missing_capability_is_named(local):
    assert "cap_sys_admin" in run_true(local, "setpriv", "--bounding-set=-sys_admin")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("umount -R /sys/fs/cgroup", "cgroup is mounted"),
        ("findmnt -rno TARGET -t cgroup,cgroup2 | xargs -n1 mount -o remount,bind,ro", "Read-only"),
    ],
)
def test_a_host_without_usable_cgroups_is_told_the_fix(local, change, cause):
    message = run_true(local, "unshare", "--mount", "sh", "-ec", f'{change}; exec "$@"', "sh")
    assert cause in message
    assert "Delegate=yes" in message


def test_a_host_that_fails_the_last_step_of_confinement_takes_no_job(local):
    refuse_group_1000 = """
import ctypes, os, struct, sys
library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
allow, eperm, equals = 0x7FFF0000, 0x50001, 4
rules = ctypes.c_void_p(library.seccomp_init(allow))
call = library.seccomp_syscall_resolve_name(b"setresgid")
library.seccomp_rule_add_array(rules, eperm, call, 1, struct.pack("IIQQ", 0, equals, 1000, 0))
library.seccomp_load(rules)
os.execv(sys.argv[1], sys.argv[1:])
"""
    message = run_true(local, sys.executable, "-c", refuse_group_1000)
    assert "this host cannot build a jail: cannot become the job's user" in message


def test_a_host_whose_calls_are_supervised_already_takes_jobs(local):
    supervise = """
import ctypes, os, sys
library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
allow, notify = 0x7FFF0000, 0x7FC00000
rules = ctypes.c_void_p(library.seccomp_init(allow))
library.seccomp_rule_add_array(rules, notify, library.seccomp_syscall_resolve_name(b"acct"), 0, 0)
library.seccomp_load(rules)
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
os.execv(sys.argv[1], sys.argv[1:])
"""
    run = [sys.executable, "-c", supervise, Programs.path("mayfly"), "run", "--local", "--", "echo"]
    done = subprocess.run(run, env=local.env, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (0, "\n"), done.stderr


def test_a_missing_launcher_is_named(local, folder):
    shutil.copy(Programs.path("mayfly-egress"), folder)
    alone = shutil.copy(Programs.path("mayfly"), folder)
    assert f"{folder}/mayfly-jail" in run_true(local, program=alone)


def test_inputs_are_plain_files_that_do_not_use_up_scratch(local):
    code = """
        find . -type f -name 'in*' | sort
        echo new > d/beside && ./d/in.sh
        (echo x > d/in.txt) 2>/dev/null || chmod u+w d/in.txt 2>/dev/null || echo read-only
        head -c 900000 /dev/zero > /tmp/fits && wc -c < /workspace/d/in.txt
    """
    files = {
        "d/in.txt": "x" * 500_000,
        "d/in.sh": {"text": "#!/bin/sh\necho ran", "executable": True},
    }
    result = local.job(language="sh", code=code, files=files, limits={"scratch": "1m"})
    assert result["stdout"].split() == ["./d/in.sh", "./d/in.txt", "ran", "read-only", "500000"]


def test_a_job_without_inputs_has_an_empty_workspace_and_the_default_scratch(local):
    code = """
import os
print(os.listdir("/workspace"), os.access("/workspace", os.W_OK))
space = os.statvfs("/scratch")
print(space.f_blocks * space.f_frsize >> 20, space.f_files)
"""
    sizes = ({}, {"scratch": "129m"})
    results = local.submit([{"language": "python", "code": code, "limits": s} for s in sizes])
    assert [r["stdout"] for r in results] == ["[] False\n128 32768\n", "[] False\n129 33024\n"]


def test_init_keeps_only_the_right_to_kill_the_job(local):
    """It gives up the rest as the job starts, so the job looks until it has."""
    code = """
        until grep -q 'CapPrm:.*00020$' /proc/1/status; do :; done
        grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/1/status
    """
    shown = local.job(language="sh", code=code)["stdout"].split()
    assert [int(value, 16) for value in shown[1::2]] == [0x20, 0, 1, 2]


def test_successive_jails_of_one_keeper_share_nothing(local):
    code = """
        ls -A /tmp /dev/shm ~ | tr -d '\\n'; ipcs -m | grep -c ^0x; echo $$
        touch /tmp/a /dev/shm/a ~/a; ipcmk -M 1 > /dev/null
    """
    hungry = {"language": "sh", "code": "sleep 9 & sleep 9", "limits": {"processes": 1}}
    jobs = [hungry, {"language": "sh", "code": code}, {"language": "sh", "code": code}] * 4
    results = local.using(slots=1, spare_jails=1).submit(jobs)
    assert [result["limits_hit"] for result in results] == [["processes"], [], []] * 4
    seen = {result["stdout"] for result in results if not result["limits_hit"]}
    assert seen == {"/dev/shm:/home/mayfly:/tmp:0\n2\n"}


def test_acls_cannot_hold_memory_outside_the_limit_and_copying_still_works(local):
    code = """
import errno, os, shutil, subprocess
try:
    os.setxattr("main.py", "system.posix_acl_access", b"")
except OSError as error:
    print(error.errno == errno.EOPNOTSUPP)
shutil.copy2("main.py", "a")
subprocess.run("cp -a a b && mkdir d && cp -a d e && sed -i s/a/b/ b", shell=True, check=True)
"""
    result = local.job(language="python", code=code)
    assert (result["status"], result["stdout"], result["stderr"]) == ("ok", "True\n", "")
