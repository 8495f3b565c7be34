"""One job to one result: verdicts, messages, refusals, collected files and admission."""

import base64
import hashlib
import itertools
import json
from pathlib import Path

import pytest

from support.examples import run_examples
from support.table import Has, check, code, gives, python, refused, run_table, sh

CUT_OFF = base64.b64encode(Path("/bin/true").read_bytes()[:795]).decode()
SCRIPT = {"text": "#!/bin/sh\necho ran", "executable": True}

VERDICTS = {
    "success": gives(
        python("print(6 * 7)", session="s", labels={"k": "v"}),
        fault="none",
        exit_code=0,
        signal=None,
        stdout="42\n",
        session="s",
        labels={"k": "v"},
        limits_hit=[],
        image_digest=Has("sha256:"),
    ),
    "arguments": gives(
        {"argv": ["printf", "<%s>", "$USER"], "args": ["a b", ""]}, stdout="<$USER><a b><>"
    ),
    "inputs": gives(
        sh('cat - a/b /workspace/a/b; echo "$X"', stdin="1", env={"X": "3"}, files={"a/b": "2"}),
        stdout="1223\n",
    ),
    "writable-input": gives(
        sh("echo 2 >>w; cat w", files={"w": {"text": "1", "writable": True}}), stdout="12\n"
    ),
    "executable-input": gives({"argv": ["./go"], "files": {"go": SCRIPT}}, stdout="ran\n"),
    "input-named-as-the-code": gives(
        python("import main; print(main.x)", files={"main.py": "x = 1"}), stdout="1\n"
    ),
    "environment": gives(
        sh('echo "$HOME $USER $LANG $TMPDIR $OMP_NUM_THREADS"; env | grep -c ^MAYFLY_ || true'),
        stdout="/home/mayfly mayfly C.UTF-8 /tmp 1\n0\n",
    ),
    "exit-code-like-a-kill": gives(sh("exit 137"), "failed", exit_code=137, signal=None),
    "own-kill": gives(sh("kill -9 $$"), "signaled", signal=9, exit_code=None, limits_hit=[]),
    "timeout": gives(
        sh("echo so far; sleep 60", limits={"timeout": "500ms"}),
        "timeout",
        stdout="so far\n",
        limits_hit=["timeout"],
        message=Has("500ms", "limits.timeout"),
    ),
    "cpu-time": gives(
        sh("while :; do :; done", limits={"cpu_time": "200ms"}),
        "cpu_limit",
        limits_hit=["cpu_time"],
        message=Has("200ms", "limits.cpu_time"),
    ),
    "memory-of-a-child": gives(
        sh("python3 -c 'b\"x\" * 10**9'; sleep 20", limits={"memory": "32m"}),
        "memory_limit",
        limits_hit=["memory"],
        message=Has("32", "limits.memory"),
    ),
    "processes": gives(
        sh("for i in $(seq 30); do sleep 20 & done", limits={"processes": 8}),
        "failed",
        limits_hit=["processes"],
        message=Has("8 processes", "limits.processes"),
    ),
    "scratch": gives(
        sh("head -c 9000000 /dev/zero >big", limits={"scratch": "2m"}),
        "failed",
        limits_hit=["scratch"],
        message=Has("limits.scratch"),
    ),
    "output": gives(
        sh("echo first; seq 500000; echo last", limits={"output": "1k"}),
        stdout=Has("first\n1\n", "bytes omitted", "500000\nlast\n"),
        stdout_truncated=True,
        stdout_bytes=3388906,
        stderr_truncated=False,
        limits_hit=["output"],
    ),
    "binary-output": gives(sh(r"printf '\377\0'"), stdout="\ufffd\0", stdout_base64="/wA="),
    "no-network": gives(
        python("import socket; socket.getaddrinfo('name.invalid', 80)"),
        "failed",
        message=Has("network is off", "allow_hosts"),
    ),
    "noexec": gives(sh("cp /bin/true . && ./true"), "failed", message=Has("noexec")),
    "read-only": gives(sh("echo >in", files={"in": ""}), "failed", message=Has("writable")),
    "untrusted": gives(sh("echo hi", untrusted=True, warm=True), runtime="gvisor", warm=False),
    "cold": gives(sh("echo hi", warm=True), warm=False, cold_reason=Has("Python")),
}

REFUSALS = {
    "no-command": refused({"argv": ["nowhere"]}, "command_not_found", '"nowhere"'),
    "command-line-as-one-word": refused({"argv": ["ls -l"]}, "command_not_found", "not split"),
    "not-executable": refused(
        {"argv": ["./a"], "files": {"a": ""}}, "command_not_executable", "executable"
    ),
    "cut-off-program": refused(
        {"argv": ["./a"], "files": {"a": {"base64": CUT_OFF, "executable": True}}},
        "command_not_executable",
    ),
    "language": refused(code("pyhton", ""), "unknown_language", 'mean "python"'),
    "image": refused(sh("", image="absent"), "unknown_image", "absent"),
    "ceiling": refused(sh("", limits={"timeout": "9h"}), "limit_too_high", "limits.timeout", "2h"),
    "cpus": refused(sh("", limits={"cpus": 9999}), "limit_too_high", "limits.cpus"),
    "build-ceiling": refused(
        code("c", "", build_limits={"memory": "1t"}), "limit_too_high", "build_limits.memory"
    ),
    "total-ceiling": refused(sh("", total_timeout="9h"), "limit_too_high", "total_timeout"),
    "files-over-scratch": refused(
        sh("", files={"a": {"text": "x" * 900000, "writable": True}}, limits={"scratch": "128k"}),
        "files_too_large",
        "limits.scratch",
    ),
    "host": refused(sh("", allow_hosts=["a.invalid"]), "host_not_allowed", "a.invalid"),
    "glob": refused(sh("", collect=["../*"]), "invalid_glob", "relative"),
    "untrusted-time": refused(
        sh("", untrusted=True, limits={"timeout": 11}), "untrusted_conflict", "10s"
    ),
    "untrusted-secret": refused(sh("", untrusted=True, secrets=["A"]), "untrusted_conflict"),
    "untrusted-host": refused(
        sh("", untrusted=True, allow_hosts=["a.invalid"]), "untrusted_conflict"
    ),
}

TREE = "mkdir -p out/deep .git; touch a.txt b.log .hidden.txt out/c.txt out/deep/d.txt .git/e.txt"

COLLECTED = {
    "one-level": gives(sh(TREE, collect=["*.txt"]), files__path=["a.txt"]),
    "any-depth": gives(
        sh(TREE, collect=["**/*.txt", "./a.*"]),
        files__path=["a.txt", "out/c.txt", "out/deep/d.txt"],
    ),
    "folder": gives(sh(TREE, collect=["out/"]), files__path=["out/c.txt", "out/deep/d.txt"]),
    "not-inputs": gives(sh("touch new", files={"in": ""}, collect=["*"]), files__path=["new"]),
    "after-failure": gives(
        sh("printf abc >f; chmod 0 f; exit 3", collect=["f"]),
        "failed",
        files__base64=["YWJj"],
        files__sha256=[hashlib.sha256(b"abc").hexdigest()],
    ),
    "oddities": gives(
        sh(
            r"""ln -s /etc/passwd link; ln -s /etc root; mkfifo pipe; truncate -s 1T sparse
                touch "$(printf 'z\377')" """,
            collect=["*", "root/passwd"],
        ),
        files=[],
        skipped_files__path=["link", "pipe", "root", "sparse", "z\ufffd"],
        skipped_files__reason=["symlink", "special_file", "symlink", "too_large", "bad_name"],
    ),
    "more-than-its-memory": gives(
        sh("truncate -s 99m f", limits={"memory": "16m"}, collect=["f"], snapshot={"save": True}),
        skipped_files__reason=["too_large", "snapshot_too_large"],
    ),
    "deep": gives(
        sh("mkdir -p $(printf 'd/%.0s' $(seq 200))", collect=["**"]),
        skipped_files__reason=["too_deep"],
    ),
    "many": gives(
        sh("touch $(seq 1002)", collect=["*"]), skipped_files__reason=["too_many_files"] * 2
    ),
    "large": gives(
        sh("head -c 6000000 /dev/zero >f", collect=["f"]),
        files__blob=["sha256:" + hashlib.sha256(bytes(6000000)).hexdigest()],
        files__size=[6000000],
    ),
}

TABLE = VERDICTS | REFUSALS | COLLECTED


@pytest.fixture(scope="module")
def results(mayfly):
    return run_table(mayfly, TABLE)


@pytest.mark.parametrize("name", TABLE)
def test_result(results, name):
    check(results[name], TABLE[name])


def test_a_worker_without_runsc_refuses_what_needs_it(local):
    without = local.using(runsc="/nonexistent/runsc")
    for result in without.submit([sh("", runtime="gvisor"), sh("", untrusted=True)]):
        check(result, refused({}, "runtime_unavailable", "runsc"))
    check(without.using(untrusted_native=True).job(**sh("", untrusted=True)), gives({}))


def test_the_audit_record_has_the_limits_in_force(local):
    jobs = {"cpu": sh("", limits={"cpu_time": 20}), "untrusted": sh("", untrusted=True)}
    local.using(max_memory="100m", untrusted_native=True).submit(jobs)
    cpu, untrusted = (json.loads(local("show", "--local", "--json", id_).stdout) for id_ in jobs)
    assert (cpu["limits"]["timeout"], cpu["limits"]["memory"]) == ("1m", 100 * 2**20)
    assert untrusted["limits"]["timeout"] == "10s"
    assert untrusted["policy"]["untrusted"]


def spans(mayfly, limits):
    """When each job began and ended, by its own reading of the clock."""
    jobs = [sh("date +%s.%N; sleep 0.3; date +%s.%N", limits=each) for each in limits]
    return [tuple(map(float, result["stdout"].split())) for result in mayfly.submit(jobs)]


def most_at_once(times):
    edges = sorted(edge for start, end in times for edge in ((start, 1), (end, -1)))
    return max(itertools.accumulate(step for _, step in edges))


@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ({"total_cpus": 8, "total_memory": "1g"}, 2),
        ({"total_cpus": 1, "total_memory": "8g"}, 1),
        ({"total_cpus": 1, "cpu_overcommit": 8, "total_memory": "1g", "memory_overcommit": 1.5}, 3),
    ],
)
def test_limits_never_add_up_to_more_than_was_given(local, settings, most):
    assert most_at_once(spans(local.using(slots=8, **settings), [{}] * (most + 2))) == most


def test_a_large_job_is_not_starved(local):
    small, large = {"memory": "256m"}, {"memory": "512m"}
    cramped = local.using(slots=8, total_cpus=8, total_memory="512m")
    times = spans(cramped, [small, large, small, small, small])
    assert times[1][1] < min(start for start, _ in times[2:])


def test_the_manuals_examples(fleet, folder):
    assert run_examples("docs/jobs.md", fleet.mayfly, folder) == 1
