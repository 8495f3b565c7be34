"""A job under gVisor has the limits, files and result of a native one."""

import base64

import pytest
import tomllib


def sh(code, **job):
    return {"language": "sh", "code": code} | job


def python(code, **job):
    return {"language": "python", "code": code} | job


FORKS = """
(while sleep 60 & do n=$((n + 1)); echo $n > count; done) 2>/dev/null
read n < count; echo $n
"""

# Each job, and the status that it must have under both runtimes.
SAME = {
    "identity": (sh("id; hostname; pwd; grep -E 'Cap[EB]|Seccomp:' /proc/self/status"), "ok"),
    "streams": (
        sh("cat /dev/stdin > /dev/stdout; echo $A > /dev/stderr", stdin="a", env={"A": "é"}),
        "ok",
    ),
    "listing": (sh("ls /proc/self/fd /workspace; stat -c %s a", files={"a": "abc"}), "ok"),
    "exit-137": (sh("exit 137"), "failed"),
    "sigkill": (sh("kill -9 $$"), "signaled"),
    "missing": ({"argv": ["no-such-program"]}, "rejected"),
    "left-running": (sh("sleep 60 & echo done"), "ok"),
    "timeout": ({"argv": ["sleep", "60"], "limits": {"timeout": "500ms"}}, "timeout"),
    "cpu-time": (sh("while :; do :; done", limits={"cpu_time": "300ms"}), "cpu_limit"),
    "memory": (python("b = b'x' * 2**28", limits={"memory": "64m"}), "memory_limit"),
    "scratch": (sh("head -c 9000000 /dev/zero > /tmp/a", limits={"scratch": "2m"}), "failed"),
    "processes": (sh(FORKS, limits={"processes": 8}), "ok"),
    "noexec": (sh("cp /bin/true t && ./t"), "failed"),
    "scratch-exec": (sh("cp /bin/true t && ./t", scratch_exec=True), "ok"),
    "program-input": (
        sh("./*.sh", files={'a "\\b.sh': {"text": "#!/bin/sh\necho ran", "executable": True}}),
        "ok",
    ),
    "collect": (sh("mkdir d; echo a > d/f; chmod 0 d/f d", collect=["d/*"]), "ok"),
    "build": ({"language": "c", "code": "int main(void) { return 7; }"}, "failed"),
    "filter": (sh("unshare -U true"), "failed"),
    "loopback": (
        python(
            "import socket as s; server = s.create_server(('localhost', 0))\n"
            "s.create_connection(server.getsockname()); print([n for _, n in s.if_nameindex()])"
        ),
        "ok",
    ),
}

# The cases that docs/gvisor.md lists.
KNOWN_TO_DIFFER = {"not-root", "read-only-outside-scratch"}
# A job that reaches this limit hears of it only if gVisor's threads have filled the cgroup too.
MAY_GO_UNREPORTED = {"processes"}


@pytest.fixture(scope="module")
def both_ways(local):
    return [
        local.submit({name: job | {"runtime": runtime} for name, (job, _) in SAME.items()})
        for runtime in ("native", "gvisor")
    ]


@pytest.mark.parametrize("name", SAME)
def test_the_result_is_that_of_a_native_job(both_ways, name):
    native, guest = (results[name] for results in both_ways)
    assert (native["status"], guest["status"]) == (SAME[name][1],) * 2, guest
    for field in ("reason", "exit_code", "signal", "stdout", "stderr", "files"):
        assert guest[field] == native[field], field
    hit = set(native["limits_hit"])
    assert hit - MAY_GO_UNREPORTED <= set(guest["limits_hit"]) <= hit


def test_it_is_gvisor_that_answers_and_it_keeps_the_inputs_whole(local):
    code = "uname -r; for f in a /workspace/a /usr/a; do echo b > $f; done; cp a out"
    job = sh(code, files={"a": "a"}, collect=["out"])
    native, guest, untrusted = local.submit(
        [job, job | {"runtime": "gvisor"}, job | {"untrusted": True}]
    )
    assert guest["stdout"] == untrusted["stdout"] != native["stdout"]
    assert guest["runtime"] == untrusted["runtime"] == "gvisor"
    assert guest["stderr"].count("cannot create") == 3
    assert base64.b64decode(guest["files"][0]["base64"]) == b"a"
    assert guest["cpu_ms"] > 0
    assert guest["peak_memory_bytes"] > native["peak_memory_bytes"]


def test_a_job_cannot_reach_runscs_log_through_init(local):
    code = "stat -L -c '%F %t:%T' /proc/1/fd/1 /proc/1/fd/2"
    result = local.job(**sh(code, runtime="gvisor"))
    assert result["stdout"] == "character special file 1:3\n" * 2, result


@pytest.mark.parametrize("runsc", ["/no/such/runsc", "/usr/bin/false"])
def test_a_worker_without_a_static_runsc_rejects_the_job(local, runsc):
    result = local.using(runsc=runsc).job(argv=["true"], runtime="gvisor")
    assert result["status"] == "rejected"
    assert "runsc" in result["message"]


def test_a_broken_runsc_is_the_platforms_fault(local):
    result = local.using(runsc="/bin/busybox").job(argv=["true"], runtime="gvisor")
    assert (result["status"], result["fault"]) == ("error", "platform")
    assert "gVisor failed" in result["message"]


def test_only_the_documented_basic_cases_differ(local, shared):
    cases = tomllib.loads((shared / "cases/basics.toml").read_text())
    native, guest = (
        local.submit({name: case["job"] | {"runtime": runtime} for name, case in cases.items()})
        for runtime in ("native", "gvisor")
    )
    fields = ("status", "exit_code", "signal", "stdout", "limits_hit")
    differ = {name for name in cases if any(native[name][f] != guest[name][f] for f in fields)}
    assert differ - MAY_GO_UNREPORTED == KNOWN_TO_DIFFER
