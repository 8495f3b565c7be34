"""Cases, comparison and the end marker, and that load changes no verdict."""

import contextlib
import json
import os
import subprocess

import pytest

import mayfly as mayfly_client
from support.examples import run_examples
from support.table import Has, check, code, gives, python, run_table, sh


def echoes(*pairs):
    return [{"stdin": given, "expected_stdout": expected} for given, expected in pairs]


DOUBLE = '#include <stdio.h>\nint main() { int n; scanf("%d", &n); printf("%d\\n", 2 * n); }'
MIXED = echoes(("a", "a"), ("b", "x"), ("c", "c"))
NUMBERS = "".join(f"{n}\n" for n in range(1, 20001))

REPORT = """<?xml version="1.0"?><testsuites><testsuite>
<testcase classname="m" name="good"><system-out>noise</system-out></testcase>
<testcase name="bad"><failure message="1 &lt; 0">trace</failure></testcase>
<testcase name="broken"><skipped/><error><![CDATA[in teardown]]></error></testcase>
<testcase name="later"><skipped/></testcase></testsuite></testsuites>"""


def reports(text, then=""):
    return sh(f"mkdir out; cat >out/r.xml; {then}", stdin=text, junit="out/r.xml")


TABLE = {
    "one-build": gives(
        code("c", DOUBLE, cases=echoes(("1", "2"), ("-4", " -8\r\n"))),
        cases__stdout=["2\n", "-8\n"],
        build__status="ok",
    ),
    "goes-on": gives(
        sh("cat", cases=MIXED),
        "wrong_answer",
        cases__status=["ok", "wrong_answer", "ok"],
        stdout="b",
        message=Has("Case 2 of 3", 'line 1, column 1, where the program printed "b"'),
    ),
    "stops": gives(
        sh("cat", cases=MIXED, stop_on_failure=True),
        "wrong_answer",
        cases__status=["ok", "wrong_answer", "skipped"],
    ),
    "first-failure-decides": gives(
        sh('eval "$2"', args=["-"], cases=[{"args": [c]} for c in (":", "exit 4", "kill $$")]),
        "failed",
        exit_code=4,
        cases__status=["ok", "failed", "signaled"],
    ),
    "right-output-then-crash": gives(sh("cat; exit 1", cases=echoes(("a", "a"))), "failed"),
    "exact": gives(
        sh("cat", compare="exact", cases=echoes(("a\n", "a\n"), ("a", "a\n"))),
        "wrong_answer",
        cases__status=["ok", "wrong_answer"],
    ),
    "float": gives(
        sh("cat", compare={"float": 0.01}, cases=echoes(("1.001", "1"), ("1.1", "1"))),
        "wrong_answer",
        cases__status=["ok", "wrong_answer"],
    ),
    "whole-output-is-compared": gives(
        sh(
            "seq 20000",
            limits={"output": "1k"},
            cases=echoes(("", NUMBERS), ("", NUMBERS.replace("\n9999\n", "\n9990\n"))),
        ),
        "wrong_answer",
        cases__status=["ok", "wrong_answer"],
        cases__stdout_truncated=[True, True],
        message=Has("line 9999"),
    ),
    "fresh-jail-each": gives(
        sh("cat f; echo more >>f; mkdir /tmp/once", files={"f": {"text": "", "writable": True}})
        | {"cases": echoes(("", ""), ("", ""))}
    ),
    "answers-stay-outside": gives(
        sh(
            "grep -rlsa 'answe[r]-42' /scratch /workspace /tmp /proc/*/environ /proc/*/cmdline; :",
            cases=echoes(("", "answer-42")),
        ),
        "wrong_answer",
        stdout="",
    ),
    "limits-are-per-case": gives(
        sh("sleep $1", limits={"timeout": 1}, cases=[{"args": [t]} for t in ("9", "0")]),
        "timeout",
        cases__status=["timeout", "ok"],
    ),
    "total-timeout": gives(
        sh("sleep $1", total_timeout=1, cases=[{"args": [t]} for t in ("0", "9", "0")]),
        "timeout",
        reason="total_timeout",
        cases__status=["ok", "timeout", "skipped"],
    ),
    "files-of-the-deciding-case": gives(
        sh('touch "$(tee /dev/stdout)"', cases=[{"stdin": "a"}, *MIXED[1:]], collect=["*"]),
        "wrong_answer",
        files__path=[Has("b")],
    ),
    "marker": gives(python("print('work'); print('END')", end_marker="END")),
    "early-exit": gives(
        python("import os; os._exit(0); print('END')", end_marker="END"),
        "wrong_answer",
        reason="end_marker_missing",
    ),
    "marker-with-cases": gives(
        sh("cat; echo END", end_marker="END", compare="exact", cases=echoes(("a\n", "a\n"))),
    ),
    "marker-then-more": gives(
        sh("echo END; echo bye", end_marker="END"), "wrong_answer", message=Has("more output")
    ),
    "integers-are-exact": gives(
        sh("cat", compare={"float": 1e-6}, cases=echoes(("998244000", "998244352"))),
        "wrong_answer",
    ),
    "unless-they-are-loosened": gives(
        sh("cat", compare={"float": 1e-6, "exact_integers": False})
        | {"cases": echoes(("998244000", "998244352"))}
    ),
    "answer-saved-on-windows": gives(
        sh("cat", compare="exact", cases=echoes(("a\nb\n", "\ufeffa\r\nb\r\n")))
    ),
    "nothing-compared": gives(sh("cat", cases=[{}]), message=Has("nothing was compared")),
    "some-compared": gives(
        sh("cat", cases=[{}, *echoes(("a", "a"))]), message=Has("1 have no expected output")
    ),
    "lines": gives(
        sh("cat", compare="lines", cases=echoes(("a  b \n\n", "a  b"), ("a  b", "a b"))),
        "wrong_answer",
        cases__score=[1, 0],
        score=0.5,
    ),
    "any-case": gives(
        sh("cat", compare={"ignore_case": True, "float": 0.1}, cases=echoes(("Yes 1", "YES 1.01")))
    ),
    "only-judged-cases-count": gives(
        sh("cat", cases=[{}, *MIXED], stop_on_failure=True),
        "wrong_answer",
        cases__score=[None, 1, 0, 0],
        cases_passed=1,
        cases_judged=3,
        score=1 / 3,
    ),
    "no-build-scores-zero": gives(code("c", "", cases=MIXED), "build_failed", score=0),
    "no-verdict-has-no-score": gives(
        {"argv": ["absent"], "cases": MIXED}, "rejected", score=None, cases__score=[None] * 3
    ),
    "a-cases-own-name-files-and-limits": gives(
        sh("cat a b; ulimit -s", files={"a": "1", "b": "2"}, limits={"stack": "9m"})
        | {
            "cases": [
                {"files": {"b": "3"}, "limits": {"stack": "2m"}},
                {"name": "big/2", "expected_stdout": ""},
            ]
        },
        "wrong_answer",
        cases__stdout=["132048\n", "129216\n"],
        cases__name=[None, "big/2"],
        message=Has("Case 2 of 2 (big/2)"),
    ),
    "a-case-over-the-ceiling": gives(
        sh("", cases=[{}, {"limits": {"memory": "9t"}}]),
        "rejected",
        message=Has("cases[1].limits.memory"),
    ),
    "max-timeouts": gives(
        sh("sleep $1", limits={"timeout": 0.3}, max_timeouts=2)
        | {"cases": [{"args": [t]} for t in "9090"]},
        "timeout",
        cases__status=["timeout", "ok", "timeout", "skipped"],
    ),
    "report": gives(
        reports(REPORT, "exit 1"),
        "failed",
        tests=[
            {"name": "m.good", "status": "passed", "message": None},
            {"name": "bad", "status": "failed", "message": "1 < 0"},
            {"name": "broken", "status": "error", "message": "in teardown"},
            {"name": "later", "status": "skipped", "message": None},
        ],
    ),
    "report-outweighs-the-exit-code": gives(reports(REPORT), "wrong_answer", reason="tests_failed"),
    "report-agrees": gives(reports("<testcase name='a'/>"), tests__status=["passed"]),
    **{
        f"report-{name}": gives(job, "wrong_answer", reason="no_test_report", tests=[])
        for name, job in {
            "is-cut-off": reports(REPORT[:-20]),
            "is-empty": reports("<testsuite/>"),
            "has-entities": reports("<!DOCTYPE a [<!ENTITY e 'x'>]><testcase name='&e;'/>"),
            "is-deep": reports("<a>" * 100000),
            "is-a-link": sh("ln -s /etc/passwd r", junit="r"),
            "was-given": sh("", junit="r", files={"r": "<testcase/>"}),
        }.items()
    },
    "marker-past-the-output-limit": gives(
        sh("seq 9999; echo THE-VERY-END", end_marker="THE-VERY-END", limits={"output": 4})
    ),
}


@pytest.fixture(scope="module")
def results(local):
    return run_table(local, TABLE)


@pytest.mark.parametrize("name", TABLE)
def test_score(results, name):
    check(results[name], TABLE[name])


def test_no_result_tells_the_answer(local):
    cases = echoes(("", "periwinkle"), ("peri", "periwinkle"), ("a\nb", "a\nperiwinkle"))
    modes = ["tokens", "exact", {"float": 1}]
    for result in local.submit([sh("cat", compare=mode, cases=cases) for mode in modes]):
        assert result["status"] == "wrong_answer"
        assert "winkle" not in json.dumps(result)


@pytest.mark.heavy
def test_ten_thousand_cases_and_a_large_one(mayfly):
    many = sh("read n; echo $n", cases=echoes(*((f"{n}\n", str(n)) for n in range(10000))))
    check(mayfly.job(**many), gives({}, cases_passed=10000, score=1))
    text = "123456789\n" * 10_000_000
    with mayfly_client.Client(**mayfly.client_options) as client:
        for checker in (None, sh('cmp "$2" "$3"')):
            assert client.run(argv=["cat"], cases=echoes((text, text)), checker=checker).score == 1


def test_many_loud_cases_still_fit_in_a_result(local):
    result = local.job(**sh("head -c 1000000 /dev/zero | tr '\\0' x", cases=[{}] * 30))
    check(result, gives({}, cut_to_fit=True, cases__stdout_bytes=[1000000] * 30))


WORK = "import time\nwhile time.process_time() < 0.3: pass"

UNDER_LOAD = {
    "needs-most-of-its-time": gives(python(WORK, limits={"timeout": 0.5})),
    "endless": gives(python("while True: pass", limits={"timeout": 0.3}), "timeout"),
    "sleeps": gives(sh("sleep 2", limits={"timeout": 0.3}), "timeout"),
    "exceeds-its-cpus": gives(python(WORK, limits={"timeout": 0.5, "cpus": 0.2}), "timeout"),
}


@pytest.mark.parametrize("rivals", [0, 2], ids=["idle", "saturated"])
def test_load_changes_no_verdict(local, rivals):
    """Everything is pinned to one CPU, so that the other tests keep the rest."""
    cpu = {max(os.sched_getaffinity(0))}
    pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, cpu)}
    with contextlib.ExitStack() as running:
        for _ in range(rivals):
            rival = subprocess.Popen(["sh", "-c", "while :; do :; done"], **pinned)
            running.enter_context(rival)
            running.callback(rival.kill)
        results = run_table(local, UNDER_LOAD, **pinned)
    for name, row in UNDER_LOAD.items():
        check(results[name], row)


def test_the_manuals_examples(fleet, folder):
    assert run_examples("docs/judging.md", fleet.mayfly, folder) == 3


def test_every_case_is_held_to_its_report(local):
    good, bad = "<testcase name='good'/>", "<testcase name='bad'><failure/></testcase>"
    cases = [{"stdin": text} for text in (good, bad, "", good)]
    result = local.job(**sh("cat >r", junit="r", cases=cases))
    reasons = [case["reason"] for case in result["cases"]]
    assert reasons == ["ok", "tests_failed", "no_test_report", "ok"]
    assert result["status"] == "wrong_answer"
    assert [test["name"] for test in result["tests"]] == ["bad"]
