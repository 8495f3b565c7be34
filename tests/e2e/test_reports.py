"""What a batch or a session came to: summaries, filters, the list of batches, and the index."""

import json

import pytest
import redis

from support import free_port, plain, wait_until
from support.table import code, python, sh


def lines_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def summary_of(mayfly, batch, *options):
    return lines_of(mayfly("results", *mayfly.where, batch, "--summary", "--json", *options))[0]


def doubles(text, task="a"):
    cases = [{"call": [1], "expected": 2}, {"call": [2], "expected": 4}]
    return python(text, entry_point="f", cases=cases, labels={"task": task})


GRADED = {
    "right": doubles("f = lambda n: 2 * n"),
    "half": doubles("f = lambda n: 2"),
    **{f"name-{n}": doubles(f"f = lambda n: absent{n}", "b") for n in range(4)},
    "unjudged": sh("exit 7"),
    "refused": {"argv": ["absent"]},
}


@pytest.fixture(scope="module")
def graded(mayfly):
    mayfly.submit(GRADED, "--batch", "graded", "--session", "pupil")
    return mayfly


def test_a_summary_has_the_mean_score_and_the_causes(graded):
    summary = summary_of(graded, "graded", "--by", "task")
    assert (summary["mean_score"], summary["with_score"]) == (0.25, 6)
    assert [summary["groups"][task]["mean_score"] for task in "ab"] == [0.75, 0]
    assert summary["pass_at_k"] == {"1": 0.25}
    commonest, *others = summary["failures"]
    assert (commonest["cause"], commonest["count"], len(commonest["ids"])) == ("NameError", 4, 3)
    assert commonest["example"].startswith("NameError: name 'absent")
    assert {each["cause"]: each["ids"] for each in others} == {
        "value_differs": ["half"],
        "exit code 7": ["unjudged"],
        "command_not_found": ["refused"],
    }
    text = graded("results", *graded.where, "graded", "--summary").stdout
    assert "Mean score: 0.2500 (of 6 jobs; nothing was judged in the other 1)" in text
    assert "4  failed        NameError: name-" in text


def test_results_and_log_filter_by_status(graded):
    results = ("results", *graded.where, "graded", "--status")
    log = ("log", *graded.where, "--json", "--session", "pupil", "--status")
    for given, ids in (
        (["ok"], {"right"}),
        (["Wrong-Answer, rejected", "--status", "ok"], {"half", "refused", "right"}),
        (["not-ok"], GRADED.keys() - {"right"}),
    ):
        assert {result["id"] for result in lines_of(graded(*results, *given))} == ids
        assert {audit["result"]["id"] for audit in lines_of(graded(*log, *given))} == ids
    assert "'faild' is not a status; use" in graded(*log, "faild", expect=2).stderr
    assert "counts every job" in graded(*results, "ok", "--summary", expect=2).stderr


def test_batches_are_listed_latest_first(graded):
    graded.submit([sh("")], "--batch", "later\x1b[2J")
    if not graded.where:
        graded("cancel", "--batch", "never-sent")
    listed = lines_of(graded("batches", *graded.where, "--json"))
    assert [(each["batch"], each["jobs"], each["sent"]) for each in listed] == [
        ("later\x1b[2J", 1, True),
        ("graded", 8, True),
    ]
    row = graded("batches", *graded.where).stdout.splitlines()[1]
    assert row.split() == [listed[0]["updated"], "1", "all", r"later\x1b[2J"]


CAUSES = {
    "ZeroDivisionError": python("try: {}[1]\nexcept KeyError: 1 / 0"),
    "Mine": python("class Mine(Exception): pass\nraise Mine('two\\nlines')"),
    "json.decoder.JSONDecodeError": python("import json; json.loads('')"),
    "SyntaxError": python("def", cases=[{"expected_stdout": ""}]),
    "TypeError": code("javascript", "null.x"),
    "command not found": sh("absent"),
    "SIGSEGV": sh("kill -SEGV $$"),
    "_ undeclared (first use in this function)": code("c", "int main() { return x; }"),
}
SLOW_CAUSES = {
    "std::out_of_range": code("cpp", "#include <string>\nint main() { std::string().at(1); }"),
    "java.lang.ArithmeticException": code(
        "java", "class Main { public static void main(String[] a) { int n = 1 / a.length; } }"
    ),
    "index out of range [N] with length N": code(
        "go", "package main\nfunc main() { var a []int; print(a[3]) }"
    ),
    "panic": code("rust", "fn main() { None::<i32>.unwrap(); }"),
    "mismatched types": code("rust", 'fn main() { let _: i32 = ""; }'),
    "KeyError": code("pytest", "def test_a(): {}[1]"),
}


@pytest.mark.parametrize("jobs", [CAUSES, pytest.param(SLOW_CAUSES, marks=pytest.mark.heavy)])
def test_causes_are_read_from_what_real_runtimes_say(local, jobs):
    batch = next(iter(local.submit(jobs).values()))["batch"]
    failures = summary_of(local, batch)["failures"]
    assert {each["ids"][0]: each["cause"] for each in failures} == {name: name for name in jobs}


def test_the_log_of_a_session_reads_little_and_misses_nothing(new_fleet):
    fleet = new_fleet(workers=0)
    topic, schema = f"{fleet.prefix}.results", plain.schema("audit")
    key = f"{fleet.prefix}:v1:sessions:{topic}"
    wanted = []

    def write(session, partition, count=1):
        name = f"{session}-{len(wanted)}"
        result = ("mayfly.Result", {"id": name, "session": session, "stdout": b"", "stderr": b""})
        value = plain.single_object({"result": result, "finished_ms": len(wanted)}, schema)
        headers = {"mayfly-type": "audit", "mayfly-session": session}
        for _ in range(count):
            client.producer.produce(topic, value, name, partition, headers=headers)
        assert client.producer.flush(60) == 0
        wanted.extend([name] * (session == "mine"))

    def log(mayfly=fleet.mayfly):
        audits = lines_of(mayfly("log", "--json", "--session", "mine"))
        return [audit["result"]["id"] for audit in audits]

    with plain.PlainClient(fleet) as client, redis.Redis.from_url(fleet.stack.redis) as server:
        for partition in (0, 0, 2):
            write("mine", partition)
            write("other", partition, 5000)
        assert log() == wanted
        write("mine", 1)
        write("mine", 2)
        assert log() == log(fleet.mayfly.using(redis=f"redis://127.0.0.1:{free_port()}")) == wanted
        assert server.ttl(key) > 0

        # Without the index's entries the records are not found, so the rest is indeed not read.
        (ends,) = server.zrangebylex(key, "[@", "(A")
        server.delete(key)
        server.zadd(key, {ends: 0})
        assert log() == []

        # These are the ends of a topic that has since been made anew, longer or shorter.
        for foreign in ("@3:1 ", "@999999:1 ", "@-1:0 -1:0 -1:0 0:1 "):
            server.delete(key)
            server.zadd(key, {foreign: 0})
            assert log() == wanted
            assert foreign.encode() not in server.zrange(key, 0, -1)


@pytest.mark.heavy
def test_workers_index_sessions_and_only_if_there_are_any(new_fleet):
    idle, fleet = new_fleet(), new_fleet()
    idle.mayfly.run("--", "true")
    fleet.mayfly.run("--session", "mine", "--id", "step", "--", "true")
    with redis.Redis.from_url(fleet.stack.redis) as server:
        key = f"{fleet.prefix}:v1:sessions:{fleet.prefix}.results"
        wait_until(lambda: server.zcard(key) == 2, "the index")
        assert not server.keys(f"{idle.prefix}:v1:sessions:*")
    assert " step " in fleet.mayfly("log", "--session", "mine").stdout
    assert fleet.workers[0].stop() == 0


@pytest.mark.heavy
def test_records_that_are_larger_than_a_fetch_are_read(fleet):
    jobs = [sh("head -c 600000 /dev/urandom")] * 16
    batch = fleet.mayfly.submit(jobs, "--session", "loud")[0]["batch"]
    assert summary_of(fleet.mayfly, batch)["counts"] == {"ok": 16}
    assert len(fleet.mayfly("log", "--session", "loud").stdout.splitlines()) == 16
