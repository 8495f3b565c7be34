"""Input past a limit gets a quick refusal, and broken input costs no more than its length.

The command runs under caps on CPU time and memory, some twenty times what it needs. They stop only
work that grows faster than its input, however busy the machine is.
"""

import hashlib
import json
import subprocess
from subprocess import PIPE

import pytest

from support import Programs, free_port, plain

CAPS = ["prlimit", "--cpu=10", f"--data={1 << 30}"]


def job(**fields):
    return json.dumps({"argv": ["true"], **fields})


def names(count, value="x"):
    return {f"n{n}": value for n in range(count)}


REFUSALS = {
    "an array of texts": (lambda: json.dumps(["text"] * 100_000), "expected an object"),
    "lines cut in a list": (lambda: '{"argv": [\n' * 100_000, "brace is missing"),
    "lines cut at a comma": (lambda: '{"id": 1,\n' * 100_000, "brace is missing"),
    "nesting": (lambda: '{"argv":' + "[" * 64 + "]" * 64 + "}", "over 64 levels"),
    "parts": (lambda: '{"argv": [' + "{}," * 10**7 + "{}]}", "over 1,000,000 parts"),
    "parts in an array": (lambda: "[[" + "[]," * 10**7 + "0]]", "over 1,000,000 parts"),
    "code": (lambda: job(argv=None, language="sh", code="#" * (8 << 20)), "limit is 8 MiB"),
    "id": (lambda: job(id="x" * 257), "longer than 256"),
    "files": (lambda: job(files=names(10_001)), "the most is 10000"),
    "folders": (lambda: job(files={"a/" * 64 + "a": ""}), "too deep"),
    "cases": (lambda: job(cases=[{}] * 10_001), "the most is 10000"),
    "arguments of cases": (lambda: job(cases=[{"args": [""] * 11}] * 9091), "the most is 100000"),
    "labels": (lambda: job(labels=names(65)), "the most is 64"),
    "label": (lambda: job(labels=names(1, "x" * 4097)), "longer than 4096"),
    "env": (lambda: job(env=names(4097)), "the most is 4096"),
    "args": (lambda: job(args=["x"] * 4097), "the most is 4096"),
    "argument": (lambda: job(args=["x" * 130_945]), "longer than 130944"),
    "globs": (lambda: job(collect=list(names(4097))), "the most is 4096"),
    "batches": (lambda: "\n".join(job(batch=name) for name in names(257)), "at most 256"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_jobs_file_is_refused(local, name):
    make, cause = REFUSALS[name]
    done = local("submit", "--local", "-", input=make(), expect=2, prefix=CAPS)
    assert cause in done.stderr


def test_a_value_without_end_is_refused(local):
    endless = """(printf '{"stdin": "'; tr '\\0' x </dev/zero) | "$@" """
    done = local("submit", "--local", "-", expect=2, prefix=["sh", "-c", endless, "-", *CAPS])
    assert "over 512 MiB" in done.stderr


def test_a_job_at_the_limits_runs(mayfly):
    result = mayfly.job(
        argv=["sh", "-c", "echo $# $(env | grep -c ^n) $(ls | grep -c ^n)", "-"],
        args=["x"] * 4096,
        env=names(4096),
        files=names(10_000),
        labels=names(64, "x" * 4096),
        collect=[f"**/*a*a*a*a*{name}" for name in names(4096)],
    )
    assert (result["status"], result["stdout"]) == ("ok", "4096 4096 10000\n")


def test_a_lockfile_of_countless_parts_is_refused(local):
    text = "[" + "{}," * 2_700_000 + "{}]"
    small = ["prlimit", "--cpu=10", f"--data={400 << 20}"]
    lines = job(lockfile={"kind": "npm", "text": text})
    unused = local.using(npm_registry=f"http://127.0.0.1:{free_port()}")
    done = unused("submit", "--local", "-", input=lines, expect=1, prefix=small)
    assert "over 1,000,000 parts" in json.loads(done.stdout)["message"]


def call(**arguments):
    params = {"name": "run_code", "arguments": {"language": "sh", "code": "", **arguments}}
    return json.dumps({"id": 1, "method": "tools/call", "params": params})


MCP_REFUSALS = {
    "parts": (lambda: "[" + "{}," * 5_500_000 + "{}]", "over 1,000,000 parts"),
    "nesting": (lambda: "[" * 100_000, "not JSON"),
    "line": (lambda: call(stdin="x" * (16 << 20)), "larger than 16 MiB"),
    "code": (lambda: call(code="," * (8 << 20)), "limit is 8 MiB"),
    "files": (lambda: call(files=names(10_001)), "the most is 10000"),
    "folders": (lambda: call(files={"a/" * 64 + "a": ""}), "too deep"),
}


@pytest.mark.parametrize("name", MCP_REFUSALS)
def test_an_mcp_message_is_refused(local, name):
    make, cause = MCP_REFUSALS[name]
    command = [*CAPS, Programs.path("mayfly"), "mcp", "--local"]
    with subprocess.Popen(command, env=local.env, stdin=PIPE, stdout=PIPE, text=True) as server:
        print(make(), file=server.stdin, flush=True)
        assert cause in server.stdout.readline()
    assert server.returncode == 0


@pytest.mark.heavy
def test_a_job_of_more_blobs_than_the_cache_keeps(local):
    blobs = {}
    for n in range(5000):
        digest = hashlib.sha256(b"%d" % n).hexdigest()
        (local.settings["blob_store"] / f"sha256-{digest}").write_bytes(b"%d" % n)
        blobs[f"n{n}"] = {"blob": f"sha256:{digest}"}
    lines = job(argv=["cat", "n4999"], files=blobs)
    done = local("submit", "--local", "-", input=lines, prefix=CAPS)
    assert json.loads(done.stdout)["stdout"] == "4999"
    assert len(list(local.settings["state_dir"].rglob("*.used"))) == 4096


RECORD_REFUSALS = {
    "size": (lambda: {"args": ["x" * (8 << 20)]}, "the limit is 8 MiB"),
    "values": (lambda: {"args": [""] * 600_001}, "too many values"),
    "env": (lambda: {"env": names(40_960)}, "the most is 4096"),
    "cases": (lambda: {"cases": [{}] * 10_001}, "the most is 10000"),
}


def test_an_outside_producers_record_is_refused(fleet):
    with plain.PlainClient(fleet) as client:
        for name, (make, cause) in RECORD_REFUSALS.items():
            source = client.send(name, plain.single_object({"id": name, "argv": ["true"]} | make()))
            result = client.result_at(source)
            assert result["status"] == "rejected" and cause in result["message"], name


def test_a_file_too_large_for_stdin_is_refused_unread(local, tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate((1 << 30) + 1)
    redirected = ["sh", "-c", 'exec "$@" <"$0"', tmp_path / "sparse", *CAPS]
    done = local.run("-i", "--", "true", expect=125, prefix=redirected)
    assert "over the limit of 1g" in done.stderr
