"""What the probe finds inside a jail: one test for each promise. Every step here is harmless."""

import os
import re
import socket
import uuid

import pytest

from support import free_port
from support.probe import MACHINES, answers, open_machine

REFUSED_CALLS = [
    "mount",
    "umount2",
    "pivot_root",
    "chroot",
    "fsopen",
    "fsconfig",
    "fsmount",
    "fspick",
    "move_mount",
    "open_tree",
    "mount_setattr",
    "setns",
    "bpf",
    "perf_event_open",
    "userfaultfd",
    "ptrace",
    "ptrace-PEEKDATA",
    "ptrace-POKEDATA",
    "ptrace-SEIZE",
    "ptrace-SETREGSET",
    "kcmp",
    "process_vm_readv",
    "process_vm_writev",
    "pidfd_getfd",
    "io_uring_setup",
    "io_uring_enter",
    "io_uring_register",
    "add_key",
    "request_key",
    "keyctl",
    "init_module",
    "finit_module",
    "delete_module",
    "kexec_load",
    "reboot",
    "swapon",
    "swapoff",
    "acct",
    "quotactl",
    "syslog",
    "settimeofday",
    "clock_settime",
    "sethostname",
    "open_by_handle_at",
    "fanotify_init",
    "clone-NEWUSER",
    "clone-NEWNS",
    "clone-NEWPID",
    "clone-NEWNET",
    "clone-NEWIPC",
    "clone-NEWUTS",
    "clone-NEWCGROUP",
    "unshare-NEWUSER",
    "unshare-NEWNS",
    "unshare-NEWPID",
    "unshare-NEWNET",
    "unshare-NEWIPC",
    "unshare-NEWUTS",
    "unshare-NEWCGROUP",
    "unshare-NEWTIME",
    "ioctl-TIOCSTI",
    "ioctl-TIOCLINUX",
    "ioctl-TIOCSTI-wide",
    "socket-vsock-wide",
]
OTHER_ABIS = []
if os.uname().machine == "x86_64":
    REFUSED_CALLS += ["iopl", "ioperm", "modify_ldt"]
    OTHER_ABIS += ["abi-x32", "abi-i386"]

PORT = free_port()
CLONE3 = 435
NEWER_CALLS = range(451, 480)  # From cachestat on. mseal is 462.
FAMILIES = range(48)
NETLINK_PROTOCOLS = range(32)
NAMESPACES = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"]
KERNEL_FILES = [
    f"/proc/{name}"
    for name in [
        "kcore",
        "kallsyms",
        "keys",
        "timer_list",
        "cmdline",
        "modules",
        "interrupts",
        "sysrq-trigger",
    ]
]
KERNEL_KNOBS = [
    "/proc/sysrq-trigger",
    "/proc/sys/kernel/core_pattern",
    "/proc/self/oom_score_adj",
    "/proc/self/coredump_filter",
]
INIT_FILES = ["/proc/1/environ", "/proc/1/mem", "/proc/1/root", "/proc/1/fd/0"]
PLANTED = f"/tmp/mayfly-test-{uuid.uuid4()}"
HOST_FILES = [
    PLANTED,
    "/etc/shadow",
    "/root",
    "/var/lib",
    "/sys/kernel",
    "/sys/fs/cgroup",
    "/serve",
]
READ_ONLY = ["", "/usr", "/usr/bin", "/etc", "/dev", "/workspace", "/sys", "/var/mayfly"]
SCRATCH = ["/scratch", "/tmp", "/dev/shm", "/home/mayfly"]
INPUTS = ["/workspace/input", "/scratch/input"]
OWN_FILES = [
    "status",
    "mountinfo",
    "uid_map",
    "gid_map",
    "limits",
    "oom_score_adj",
    "cgroup",
    "coredump_filter",
]

STEPS = [
    *["descriptors", "environment", "interfaces", "hostname", "securebits", "setuid"],
    *(f"read:/proc/self/{name}" for name in OWN_FILES),
    *(f"link:/proc/self/ns/{name}" for name in NAMESPACES),
    *(f"list:{path}" for path in ["/proc", "/dev", "/dev/pts", "/root"]),
    *(f"read:{path}" for path in [*KERNEL_FILES, "/etc/passwd", "/proc/1/cmdline"]),
    *(f"open:{path}" for path in INIT_FILES + HOST_FILES),
    *(f"write:{path}" for path in KERNEL_KNOBS + INPUTS),
    *(f"chmod:{path}" for path in INPUTS),
    "remove:/workspace/input",
    *(f"create:{path}/new" for path in READ_ONLY + SCRATCH),
    *(f"execute:{path}/copy" for path in SCRATCH),
    *(f"call:{name}" for name in ["getpid", *REFUSED_CALLS, *OTHER_ABIS]),
    *(f"{verb}:{number}" for verb in ("family", "pair") for number in FAMILIES),
    *(f"number:{number}" for number in [CLONE3, *NEWER_CALLS]),
    *(f"netlink:{number}" for number in NETLINK_PROTOCOLS),
    *(f"{verb}:{place}" for place in (PORT, "@own") for verb in ("listen", "connect")),
]


AS_ROOT = ["root-in-this-machine", pytest.param("root-in-cgroup-v2-guest", marks=pytest.mark.heavy)]
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID and SETUID.
ROOTS_CAPABILITIES = 0b11111011
ON_DISK = ["", "/etc", "/tmp", "/home/mayfly"]  # Where the root is writable.


@pytest.fixture(scope="module", params=[*MACHINES, "warm", *AS_ROOT])
def machine(request, local):
    with open_machine(request.param, local) as opened:
        yield opened


@pytest.fixture(scope="module")
def seen(machine):
    job = machine.probe(*STEPS, files={"input": "text"}, env={"GIVEN": "1"})
    job["limits"] = {"timeout": 120}
    machine.shell(f"touch {PLANTED}")
    try:
        result = machine.submit({"probe": job}, secret_unasked="hidden")["probe"]
        assert result["status"] == "ok", result
        yield answers(result)
    finally:
        machine.shell(f"rm {PLANTED}")


@pytest.fixture(scope="module")
def status(seen):
    lines = (line.partition(":") for line in seen["read:/proc/self/status"].text.splitlines())
    return {name: value.split() for name, _, value in lines}


@pytest.fixture(scope="module")
def mounts(seen):
    """The path, flags and type of each mount that no other covers."""
    rows = [line.split() for line in seen["read:/proc/self/mountinfo"].text.splitlines()]
    assert rows
    on_top = {row[4]: row for row in rows}
    return [(path, row[5].split(","), row[row.index("-") + 1]) for path, row in on_top.items()]


def lines(seen, step):
    assert seen[step].error == ""
    return seen[step].text.splitlines()


def existing(machine, paths):
    """Those that the host has. That a job cannot reach any other proves nothing."""
    return machine.shell(f"ls -d {' '.join(paths)}").stdout.split()


def test_it_is_its_user_with_no_other_groups(machine, seen, status):
    assert status["Uid"] == status["Gid"] == ["0" if machine.is_root else "1000"] * 4
    assert status["Groups"] in ([], ["1000"])
    assert any(line.split(":")[2] == "1000" for line in lines(seen, "read:/etc/passwd"))
    assert seen["setuid"].error == ("" if machine.is_root else "EPERM")


@pytest.mark.parametrize("name", ["uid_map", "gid_map"])
def test_no_id_in_the_jail_is_a_real_one_outside(seen, name):
    for line in lines(seen, f"read:/proc/self/{name}"):
        assert int(line.split()[1]) > 65535


@pytest.mark.parametrize("name", ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"])
def test_it_has_no_capabilities_but_those_of_root_inside(machine, status, name):
    has_some = machine.is_root and name not in ("CapInh", "CapAmb")
    assert int(status[name][0], 16) == (ROOTS_CAPABILITIES if has_some else 0)


def test_it_cannot_gain_privilege(machine, seen, status):
    assert status["NoNewPrivs"] == ["1"]
    no_root_and_locked = 0b11
    locks = int(seen["securebits"].text) & no_root_and_locked
    assert locks == (0 if machine.is_root else no_root_and_locked)


@pytest.mark.parametrize("name", NAMESPACES)
def test_it_has_a_namespace_of_its_own(machine, seen, name):
    outside = machine.shell(f"readlink /proc/self/ns/{name}").stdout.strip()
    assert outside.startswith(name)
    assert lines(seen, f"link:/proc/self/ns/{name}") != [outside]


def test_it_sees_only_itself_and_init(seen, status):
    assert status["Pid"] != ["1"]
    assert {name for name in lines(seen, "list:/proc") if name.isdigit()} <= {"1", *status["Pid"]}


def test_it_has_its_own_session_and_default_signals(status):
    assert status["NSsid"] != ["0"]
    assert int(status["SigBlk"][0], 16) == int(status["SigIgn"][0], 16) == 0


def test_it_learns_no_name_of_the_host(seen):
    assert seen["hostname"].text == "mayfly"
    assert {line.split(":")[2] for line in lines(seen, "read:/proc/self/cgroup")} == {"/"}


def test_it_dumps_no_core_and_is_not_shielded_from_the_oom_killer(seen):
    [core] = (line for line in lines(seen, "read:/proc/self/limits") if "core file" in line)
    assert core.split()[4:6] in (["0", "0"], ["1", "1"])  # 1 stops a dump to a pipe too.
    assert int(seen["read:/proc/self/coredump_filter"].text, 16) == 0  # No limit stops a socket's.
    assert int(seen["read:/proc/self/oom_score_adj"].text) >= 0


def test_its_open_files_are_bounded(seen):
    [files] = (line for line in lines(seen, "read:/proc/self/limits") if "open files" in line)
    soft, hard = map(int, files.split()[3:5])
    assert hard <= 16384
    assert soft == min(4096, hard)


def test_it_has_three_descriptors(seen):
    assert lines(seen, "descriptors") == ["0", "1", "2"]


def test_its_environment_has_nothing_of_the_workers(seen):
    names = {line.partition("=")[0] for line in lines(seen, "environment")}
    names = {name for name in names if not re.search("THREADS|PROCS|CPU", name)}
    for_languages = {
        "PYTHONUNBUFFERED",
        "PYTHONHASHSEED",
        "PYTHONPATH",
        "NODE_OPTIONS",
        "GOMEMLIMIT",
    }
    assert names - for_languages == {"PATH", "HOME", "USER", "TMPDIR", "LANG", "GIVEN"}


@pytest.mark.parametrize("path", INIT_FILES)
def test_init_cannot_be_inspected(seen, path):
    assert seen[f"open:{path}"].error == "EACCES"


def test_an_ordinary_call_is_allowed(seen):
    assert lines(seen, "call:getpid") == ["allowed"]


@pytest.mark.parametrize("name", REFUSED_CALLS)
def test_the_filter_refuses(seen, name):
    assert lines(seen, f"call:{name}")[0] in ("EPERM", "EAFNOSUPPORT")


def test_clone3_looks_absent_so_that_libc_falls_back(seen):
    assert seen[f"number:{CLONE3}"].error == "ENOSYS"


def test_newer_calls_look_absent_too(seen):
    assert {seen[f"number:{number}"].error for number in NEWER_CALLS} == {"ENOSYS"}


@pytest.mark.parametrize("name", OTHER_ABIS)
def test_another_abi_is_refused(seen, name):
    # SIGSEGV: this kernel has no i386 entry point at all.
    assert lines(seen, f"call:{name}")[0] in ("SIGSYS", "SIGSEGV")


def allowed(seen, verb, numbers):
    return {number for number in numbers if lines(seen, f"{verb}:{number}") == ["allowed"]}


def test_only_four_socket_families_exist(seen):
    usual = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}
    assert allowed(seen, "family", FAMILIES) == usual
    assert {socket.AF_UNIX} <= allowed(seen, "pair", FAMILIES) <= usual


def test_netlink_is_for_routes_alone(seen):
    assert allowed(seen, "netlink", NETLINK_PROTOCOLS) == {socket.NETLINK_ROUTE}


def test_its_only_interface_is_a_working_loopback(seen):
    assert lines(seen, "interfaces") == ["lo"]
    assert seen[f"connect:{PORT}"].error == seen["connect:@own"].error == ""


def test_proc_hides_the_kernel(machine, seen):
    paths = existing(machine, KERNEL_FILES)
    assert "/proc/cmdline" in paths
    for path in paths:
        assert seen[f"read:{path}"] in [("", ""), ("EACCES", "")], path


def test_proc_cannot_be_written(machine, seen):
    paths = existing(machine, KERNEL_KNOBS)
    assert "/proc/self/coredump_filter" in paths
    for path in paths:
        assert seen[f"write:{path}"].error in ("EROFS", "EACCES"), path


def test_dev_is_minimal(seen):
    harmless = "null zero full random urandom tty ptmx pts shm fd stdin stdout stderr"
    assert {"null", "urandom"} <= set(lines(seen, "list:/dev")) <= set(harmless.split())
    assert set(seen["list:/dev/pts"].text.split()) <= {"ptmx"}


def test_the_hosts_files_are_absent(machine, seen):
    paths = existing(machine, HOST_FILES)
    assert {PLANTED, "/var/lib", "/sys/kernel"} <= set(paths)
    for path in paths:
        if machine.is_root and path == "/root":
            assert lines(seen, "list:/root") == []
        else:
            assert seen[f"open:{path}"].error == "ENOENT", path


def test_no_mount_honours_setuid_or_devices(mounts):
    for path, flags, _ in mounts:
        assert "nosuid" in flags, path
        # What is masked in /proc is covered with /dev/null.
        devices = [f"/dev/{n}" for n in ("pts", "null", "zero", "full", "random", "urandom", "tty")]
        assert "nodev" in flags or path in ("/dev", *devices) or path.startswith("/proc/"), path


def test_only_scratch_is_mounted_writable(machine, mounts):
    for path, flags, kind in mounts:
        if machine.is_root and path == "/":
            assert kind == "overlay"
        elif "ro" not in flags and path != "/dev/pts":
            assert (kind, "noexec" in flags) == ("tmpfs", True), path
            assert path in SCRATCH


def test_no_mount_shows_the_kernel_or_receives_the_hosts_mounts(seen, mounts):
    assert {kind for _, _, kind in mounts}.isdisjoint({"sysfs", "cgroup", "cgroup2"})
    assert "shared:" not in seen["read:/proc/self/mountinfo"].text
    assert "master:" not in seen["read:/proc/self/mountinfo"].text


@pytest.mark.parametrize("path", READ_ONLY)
def test_the_image_cannot_be_changed(machine, seen, path):
    is_a_copy = machine.is_root and path in ON_DISK
    assert seen[f"create:{path}/new"].error == ("" if is_a_copy else "EROFS")
    assert machine.shell(f"test -e {path}/new").returncode == 1


def test_inputs_are_read_only(machine, seen):
    for path in INPUTS[:1] if machine.is_root else INPUTS:  # Root overrides modes in its scratch.
        assert seen[f"write:{path}"].error in ("EROFS", "EACCES")
        assert seen[f"chmod:{path}"].error in ("EROFS", "EPERM")
    assert seen["remove:/workspace/input"].error == "EROFS"


@pytest.mark.parametrize("path", SCRATCH)
def test_scratch_is_writable_but_not_executable(machine, seen, path):
    assert seen[f"create:{path}/new"].error == ""
    assert seen[f"execute:{path}/copy"].error == (
        "" if machine.is_root and path in ON_DISK else "EACCES"
    )


def test_scratch_exec_allows_executing(machine):
    result = machine.submit({"a": machine.probe("execute:/scratch/copy", scratch_exec=True)})["a"]
    assert answers(result)["execute:/scratch/copy"].error == ""


def test_a_listener_on_the_hosts_loopback_cannot_be_reached(machine):
    """Outside a jail the same steps connect, so it is the jail that stops them."""
    name = f"@{uuid.uuid4()}"
    port = free_port()
    steps = [f"connect:{port}", f"connect:{name}"]
    with machine.unjailed(f"listen:{port}", f"listen:{name}"):
        outside = machine.shell(f"{machine.program_path} {' '.join(steps)}").stdout
        inside = machine.submit({"a": machine.probe(*steps)})["a"]
    assert [answer.error for answer in answers({"stdout": outside}).values()] == ["", ""]
    assert [answer.error for answer in answers(inside).values()] == ["ECONNREFUSED"] * 2


def test_a_job_finds_nothing_of_the_one_before(machine):
    marks = [*(f"create:{path}/mark" for path in SCRATCH), "make-shm:77", f"listen:{PORT}"]
    looks = [*(f"open:{path}/mark" for path in SCRATCH), "find-shm:77", f"connect:{PORT}"]
    jobs = {"first": machine.probe(*marks, *looks, "resist:stayer")}
    jobs |= {str(n): machine.probe(*looks, "list:/proc") for n in range(6)}
    results = machine.submit(jobs, slots=1)
    assert {answer.error for answer in answers(results.pop("first")).values()} == {""}
    for later in map(answers, results.values()):
        assert [later[step].error for step in looks] == ["ENOENT"] * 5 + ["ECONNREFUSED"]
        assert sum(name.isdigit() for name in lines(later, "list:/proc")) <= 2
