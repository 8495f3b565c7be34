"""Terminal escapes and line breaks in what a job names or prints stay text, wherever they show."""

import json
import os
import re
from pathlib import Path

import pytest

from mayfly import Client, MayflyError

STEERING = "\x1b\x07\x08\x0b\r\x7f\x85\x9b\u061c\u200e\u200f\u2028\u2029\u202e\u2066"
HOSTILE = f"a{STEERING}\nforged"
# Prints the text, and makes a file and a link with it in their names, which differ in each run.
CODE = """import os, sys
print(sys.argv[1], os.urandom(4).hex()), print(sys.argv[1], file=sys.stderr)
open("f" + sys.argv[1], "w").write(os.urandom(4).hex()), os.symlink("/", "l" + sys.argv[1])
"""
NAMED = {"batch": HOSTILE, "session": HOSTILE, "labels": {HOSTILE: HOSTILE}}
JOBS = [
    NAMED | {"id": HOSTILE, "language": "python", "code": CODE, "args": [HOSTILE], "collect": "*"},
    NAMED | {"id": f"2{HOSTILE}", "argv": [HOSTILE], "files": {HOSTILE: HOSTILE}},
    NAMED | {"id": f"3{HOSTILE}", "argv": ["true"], "image": HOSTILE, "env": {HOSTILE: HOSTILE}},
]


def assert_text(shown):
    assert "forged" in shown
    assert not set(STEERING) & set(shown), ascii(shown)
    assert not re.search("^forged", shown, re.MULTILINE), ascii(shown)


@pytest.fixture(scope="module")
def ran(fleet):
    fleet.workers[0].stop()
    worker = fleet.start_worker(log_level="debug")
    lines = "".join(json.dumps(job) + "\n" for job in JOBS)
    return worker, lines, fleet.mayfly("submit", "-", input=lines, expect=1)


def test_results_stay_one_line_each_and_keep_their_values(ran):
    done = ran[2]
    assert_text(done.stdout)
    assert_text(done.stderr)
    results = {result["id"]: result for result in map(json.loads, done.stdout.splitlines())}
    assert results[HOSTILE]["stderr"] == HOSTILE + "\n"
    assert results[HOSTILE]["labels"] == NAMED["labels"]


@pytest.mark.parametrize(
    "command",
    [
        ["results", HOSTILE],
        ["results", "--summary", "--by", HOSTILE, HOSTILE],
        ["status", HOSTILE],
        ["log", "--batch", HOSTILE],
        ["log", "--json", "--batch", HOSTILE],
        ["show", HOSTILE],
        ["show", f"2{HOSTILE}"],
        ["show", f"3{HOSTILE}"],
        ["show", f"absent{HOSTILE}"],
        ["replay", "--batch", HOSTILE, HOSTILE],
        ["run", "--", HOSTILE],
        ["run", "--collect", "*", "--", "ln", "-s", "/", HOSTILE],
        ["run", "--file", HOSTILE, "--", "true"],
        ["run", f"--{HOSTILE}"],
        ["cancel", "--batch", HOSTILE, f"other{HOSTILE}"],
        [HOSTILE],
    ],
    ids=lambda command: re.sub(r"\W+", "-", " ".join(command).replace(HOSTILE, "X")),
)
def test_every_table_and_message(fleet, ran, command):
    done = fleet.mayfly(*command, expect=None)
    assert_text(done.stdout + done.stderr)


def test_a_fault_in_a_jobs_file(fleet):
    assert_text(fleet.mayfly("submit", "-", input=json.dumps({HOSTILE: 1}), expect=2).stderr)


def test_a_name_that_is_not_utf8_does_not_hide_the_cause(local):
    done = local("submit", "--local", os.fsdecode(b"caf\xe9.jsonl"), expect=2)
    assert "caf?.jsonl: No such file" in done.stderr


def test_the_workers_log(fleet, ran):
    worker, lines, _ = ran
    assert_text(worker.log_path.read_bytes().decode())
    worker.stop()
    worker = fleet.start_worker(log_level="debug", log_format="json")
    fleet.mayfly("submit", "--batch", "again", "-", input=lines, expect=1)
    worker.wait_for_log("forged")
    log = worker.log_path.read_bytes().decode()
    assert_text(log)
    assert all(json.loads(line)["level"] for line in log.splitlines())


def test_the_python_clients_errors_and_reprs(mayfly):
    with Client(**mayfly.client_options) as client:
        result = client.run(**JOBS[0] | {"batch": f"python{HOSTILE}"})
        assert result.stderr == HOSTILE + "\n"
        assert_text(repr(result))
        assert_text(repr(client.audit(HOSTILE, batch=result.batch)))
        for job in ({HOSTILE: 1}, {"env": {HOSTILE: []}}, {"stdin": Path(HOSTILE)}, {}):
            with pytest.raises(MayflyError) as caught:
                client.run(argv=[HOSTILE], **job)
            assert_text(str(caught.value))
            assert_text(repr(caught.value))


def test_mcp(local):
    picture = "open(name + '.png', 'w').write('\\x89PNG'); os.symlink('/', name + '.gif')"
    calls = [
        {"code": f"import os; name = {HOSTILE!r}; {picture}"},
        {"code": "", HOSTILE: 1},
        {"code": "", "language": HOSTILE},
        {"code": "", "files": {f"../{HOSTILE}": ""}},
        {"code": f"print({HOSTILE!r})", "reset": True},
    ]
    texts = []
    with local.popen("mcp", "--local") as server:
        for arguments in calls:
            call = {"name": "run_code", "arguments": arguments}
            request = {"id": HOSTILE, "method": "tools/call", "params": call}
            print(json.dumps(request), file=server.stdin, flush=True)
            line = server.stdout.readline()
            assert_text(line)
            texts.append(json.loads(line)["result"]["content"][0]["text"])
    assert texts.pop() == HOSTILE + "\n"  # Output is data for the model, not a message.
    for text in texts:
        assert_text(text)
