"""`mayfly submit` and `results`: jobs files, exit codes, resuming and summaries."""

import contextlib
import hashlib
import json
import os
import pty
import re
import signal

import fastavro
import pytest

from support import ROOT, free_port
from support.examples import run_examples

RANDOM = {"argv": ["cat", "/proc/sys/kernel/random/uuid"]}


def lines(*jobs):
    return "".join(json.dumps(job) + "\n" for job in jobs)


def by_id(done):
    results = [json.loads(line) for line in done.stdout.splitlines()]
    found = {result["id"]: result for result in results}
    assert len(found) == len(results)
    return found


def test_exit_code_says_whether_every_job_got_a_verdict(mayfly):
    jobs = [{"argv": ["true"]}, {"argv": ["false"]}]
    done = mayfly("submit", *mayfly.where, "-", input=lines(*jobs))
    assert {n: r["status"] for n, r in by_id(done).items()} == {"1": "ok", "2": "failed"}
    assert re.fullmatch(r"mayfly: batch \S+: 2 of 2 done in .*: 1 ok, 1 failed\n", done.stderr)
    mayfly("submit", *mayfly.where, "-", input=lines(*jobs, {"argv": ["absent"]}), expect=1)


def test_lane_applies_to_the_jobs_that_name_none(mayfly):
    jobs = lines({"argv": ["true"]}, {"argv": ["true"], "lane": "batch"})
    where = (*mayfly.where, "--batch", "lanes")
    mayfly("submit", *where, "--lane", "interactive", "-", input=jobs)
    shown = [json.loads(mayfly("show", *where, "--json", n).stdout) for n in "12"]
    assert [record["job"].get("lane") for record in shown] == ["interactive", None]
    assert "lane" in mayfly("submit", *where, "--lane", "fast", "-", input=jobs, expect=2).stderr


def test_status_reads_a_local_batch(local):
    jobs = lines({"argv": ["true"]}, {"argv": ["false"]})
    local("submit", "--local", "--batch", "counted", "-", input=jobs)
    text = local("status", "--local", "counted").stdout
    assert text == "Batch counted: 2 of 2 done: 1 ok, 1 failed\n"
    assert "needs a BATCH" in local("status", "--local", expect=2).stderr


def test_a_file_from_powershell_works(local, tmp_path):
    jobs = [{"id": 7, "language": "Python", "code": "print('é')", "stdin": None}]
    path = tmp_path / "jobs.json"
    path.write_text(json.dumps(jobs, indent=4, ensure_ascii=False), "utf-16", newline="\r\n")
    assert by_id(local("submit", "--local", path))["7"]["stdout"] == "é\n"


@pytest.mark.parametrize("codec", ["null", "deflate"])
def test_an_avro_container_works(local, tmp_path, codec):
    schema = fastavro.parse_schema(json.loads((ROOT / "schemas/job.avsc").read_text()))
    path = tmp_path / "jobs.avro"
    with path.open("wb") as out:
        fastavro.writer(
            out, schema, [{"argv": ["echo", "a"]}, {"id": "b", "argv": ["true"]}], codec
        )
    results = by_id(local("submit", "--local", "--session", "s", "-", input=path.read_bytes()))
    assert (results["1"]["stdout"], results["b"]["session"]) == ("a\n", "s")
    cut = local("submit", "--local", "-", input=path.read_bytes()[:-20], expect=2)
    assert (cut.stdout, "stdin: record 1" in cut.stderr) == ("", True)


BAD_FILE = """\
{"id": "good", "argv": ["true"]}
{"id": "typo", "argv": ["true"], "limits": {"timout": 1}, "labels": {"task": "t"}}
{"argv": ["true"
{"id": "path", "argv": ["true"], "files": {"../x": ""}}
{"id": "good", "argv": ["false"]}
{"id": "last", "argv": ["true"]}
"""


def test_a_bad_file_names_each_fault_and_sends_nothing(mayfly, tmp_path):
    (tmp_path / "jobs.jsonl").write_text(BAD_FILE)
    done = mayfly("submit", *mayfly.where, "--batch", "bad", "jobs.jsonl", cwd=tmp_path, expect=2)
    for fault in (":2: .*timout.*timeout", ":3: not valid JSON", r":4: .*\.\./x", ":5: .*line 1"):
        assert re.search(f"jobs.jsonl{fault}", done.stderr)
    assert done.stdout == ""
    assert "no batch named" in mayfly("results", *mayfly.where, "bad", expect=2).stderr


def test_keep_going_rejects_the_bad_jobs_and_runs_the_rest(local):
    done = local("submit", "--local", "--keep-going", "-", input=BAD_FILE, expect=1)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted((r["id"], r["status"]) for r in results) == [
        ("3", "rejected"),
        ("good", "ok"),
        ("good", "rejected"),
        ("last", "ok"),
        ("path", "rejected"),
        ("typo", "rejected"),
    ]
    assert results[0]["labels"] == {"task": "t"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "has no jobs"),
        (lines(*({"batch": str(n)} | RANDOM for n in range(257))), "stdin:257: batch"),
        (lines({"language": "sh", "code": "#" * (9 << 20)}), "8 MiB"),
    ],
    ids=["empty", "too many batches", "too large"],
)
def test_an_unusable_file_exits_2(local, text, message):
    assert message in local("submit", "--local", "-", input=text, expect=2).stderr


def test_jobs_may_name_their_own_batches(mayfly):
    jobs = [{"id": "same", "batch": name, "argv": ["echo", name]} for name in ("one", "two")]
    done = mayfly("submit", *mayfly.where, "-", input=lines(*jobs))
    results = map(json.loads, done.stdout.splitlines())
    assert [(r["batch"], r["stdout"]) for r in results] == [("one", "one\n"), ("two", "two\n")]


def test_lost_output_is_not_success(local):
    with open("/dev/full", "w") as full:
        for command in (["run", "--", "echo"], ["submit", "-"]):
            with local.popen(command[0], "--local", *command[1:], stdout=full) as process:
                assert "cannot write to stdout" in process.communicate(lines(RANDOM))[1]
            assert process.returncode != 0


def test_options_fill_in_what_a_job_leaves_out(local, tmp_path):
    code = "echo $A $B > out"
    jobs = {"x/1": {"language": "sh", "code": code, "env": {"B": "own"}}}
    local.submit(jobs, "-e", "A=given", "-e", "B=given", "--collect", "out", "-o", tmp_path)
    assert (tmp_path / "x%2F1/out").read_text() == "given own\n"


def test_large_expected_output_moves_to_the_blob_store(local):
    text = "word\n" * 100_000
    result = local.job(argv=["cat"], cases=[{"stdin": text, "expected_stdout": text}])
    assert result["status"] == "ok"
    job = json.loads(local("show", "--local", "--json", "1").stdout)["job"]
    blob = {"blob": f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"}
    assert (job["cases"][0]["stdin"], job["cases"][0]["expected_stdout"]) == (blob, blob)


def test_repeating_a_batch_resumes_it(mayfly):
    def submit(jobs):
        return mayfly.submit(jobs, "--batch", "resumed")

    first = submit({"same": RANDOM, "changed": RANDOM, "refused": {"argv": ["absent"]}})
    labelled = RANDOM | {"labels": {"try": "2"}}
    second = submit({"same": labelled, "changed": {"argv": ["true"]}, "refused": RANDOM})
    assert second["same"]["stdout"] == first["same"]["stdout"]
    assert (second["same"]["duplicate"], second["same"]["labels"]) == (True, {"try": "2"})
    assert second["changed"]["reason"] == "id_conflict"
    assert (second["refused"]["status"], second["refused"]["duplicate"]) == ("ok", False)

    kept = by_id(mayfly("results", *mayfly.where, "resumed"))
    assert kept == {
        "same": first["same"],
        "changed": first["changed"],
        "refused": second["refused"],
    }


def test_ctrl_c_says_how_to_resume(local, tmp_path):
    path = tmp_path / "my jobs.jsonl"
    path.write_text(lines(RANDOM, {"argv": ["sleep", "25"]}))
    with local.popen("submit", "--local", "--batch", "halted", path) as process:
        assert json.loads(process.stdout.readline())["id"] == "1"
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
        assert f"mayfly submit --local --batch halted '{path}'" in process.stderr.read()
    assert by_id(local("results", "--local", "halted"))["2"]["status"] == "cancelled"


def test_a_local_result_does_not_wait_for_the_jobs_behind_it(local):
    jobs = lines(*[RANDOM] * 3, *[{"argv": ["sleep", "290"], "limits": {"timeout": 290}}] * 100)
    with local.using(slots=1).popen("submit", "--local", "-") as process:
        process.stdin.write(jobs)
        process.stdin.close()
        first = [json.loads(process.stdout.readline()) for _ in range(3)]
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    assert [(r["id"], r["status"]) for r in first] == [("1", "ok"), ("2", "ok"), ("3", "ok")]


def test_local_retries_platform_faults_and_honours_deadlines(local):
    unreadable = {"argv": ["cat"], "stdin": {"blob": "sha256:" + "0" * 64}}
    late = {"argv": ["true"], "deadline": "2001-01-01T00:00:00Z"}
    jobs = {"thrice": unreadable, "once": unreadable | {"max_attempts": 1}, "late": late}
    no_store = local.using(blob_store="s3://bucket", s3_endpoint=f"http://127.0.0.1:{free_port()}")
    keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key"}
    results = no_store.submit(jobs, expect=1, env=keys)
    assert [(r["status"], r["attempt"]) for r in results.values()] == [
        ("error", 3),
        ("error", 1),
        ("cancelled", 0),
    ]
    audit = json.loads(local("show", "--local", "--json", "thrice").stdout)
    assert [attempt["attempt"] for attempt in audit["attempts"]] == [1, 2]


def test_a_terminal_shows_progress(local):
    master, terminal = pty.openpty()
    command = ("submit", "--local", "--slots", 1, "-")
    with local.popen(*command, stderr=terminal, env={"TERM": "xterm"}) as process:
        os.close(terminal)
        process.communicate(lines(*[{"argv": ["sleep", "0.25"]}] * 2))
    shown = b""
    with contextlib.suppress(OSError), open(master, "rb", 0) as screen:
        while chunk := screen.read(4096):
            shown += chunk
    assert re.search(rb"\r\d/2 done, [\d.]+/s, \d+:\d\d left", shown)
    assert shown.endswith(b": 2 ok\r\n")


def test_summary_gives_pass_at_k_and_sets_other_results_apart(local):
    programs = {"a": ["true", "false", "false", "absent"], "b": ["true", "true"]}
    jobs = [{"argv": [p], "labels": {"task": t}} for t, ps in programs.items() for p in ps]
    local.submit(jobs, "--batch", "scored")
    command = ("results", "--local", "scored", "--summary", "--by")
    summary = json.loads(local(*command, "task", "--pass-at", "1,2", "--json").stdout)
    assert summary["counts"] == {"ok": 3, "failed": 2, "rejected": 1}
    assert summary["pass_at_k"] == pytest.approx({"1": (1 / 3 + 1) / 2, "2": (2 / 3 + 1) / 2})
    assert summary["groups"]["a"] == {"samples": 3, "passed": 1, "unscored": 1}
    assert re.search(
        r"Not scored:\n +rejected +1\n(?s:.*)pass@1 +0.6667", local(*command, "task").stdout
    )
    assert "label 'tsak'" in local(*command, "tsak", expect=2).stderr


def test_the_scoring_guide(fleet, folder):
    assert run_examples("docs/scoring.md", fleet.mayfly, folder) >= 4


def test_the_manuals_examples(fleet, folder):
    assert run_examples("docs/cli.md", fleet.mayfly, folder) >= 9
