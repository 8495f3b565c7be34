"""Cases that run ahead in idle slots give the result that they would have given in turn."""

import itertools

import pytest

from support.table import python, sh

COMPARED = ("status", "reason", "name", "stdout", "stdout_truncated", "score", "returned")
ROOMY = {"slots": 4, "total_cpus": 4}


def naps(*seconds, **fields):
    cases = [{"args": [str(each)], "name": f"n{n}"} for n, each in enumerate(seconds)]
    return sh('echo "$1"; sleep "$1"', cases=cases, **fields)


def numbers(count, wrong=()):
    return [
        {"stdin": f"{n}\n", "expected_stdout": f"{n + (n in wrong)}\n", "name": str(n)}
        for n in range(count)
    ]


JUDGE = "import sys\nsys.exit(open(sys.argv[2]).read() != open(sys.argv[3]).read())"
JOBS = {
    "in-order": naps(0.1, 0, 0.05, 0),
    "some-wrong": sh("cat", cases=numbers(60, wrong=[7, 31])),
    "stops": sh("cat", cases=numbers(60, wrong=[7, 8]), stop_on_failure=True),
    "stops-at-once": naps("no", 100, 100, stop_on_failure=True),
    "timeouts": naps(0, 9, 0, 9, 0, 9, limits={"timeout": 0.2}, max_timeouts=2),
    "total-timeout": naps(*[0.4] * 4, total_timeout=0.7),
    "much-output": sh("yes | head -c 999000", cases=[{}] * 20),
    "syntax": python("def f(:", cases=numbers(5)),
    "calls": python("f = abs", entry_point="f", cases=[{"call": [-n]} for n in range(5)]),
    "checker": sh("cat", cases=numbers(6, [2]), checker={"language": "python", "code": JUDGE}),
}


@pytest.mark.parametrize("name", JOBS)
def test_the_result_is_that_of_one_slot(local, name):
    alone, helped = (local.using(**room).job(**JOBS[name]) for room in ({"slots": 1}, ROOMY))
    assert helped["fault"] in ("none", "program"), helped
    assert len(helped["cases"]) == len(JOBS[name]["cases"])
    for one, other in zip([alone, *alone["cases"]], [helped, *helped["cases"]], strict=True):
        assert [other.get(key) for key in COMPARED] == [one.get(key) for key in COMPARED]
    assert (helped["message"], helped["warm"]) == (alone["message"], alone["warm"])


def most_at_once(*results):
    spans = [map(float, case["stdout"].split()) for result in results for case in result["cases"]]
    steps = sorted(step for start, end in spans for step in [(start, 1), (end, -1)])
    return max(itertools.accumulate(change for _, change in steps))


TIMED = sh("date +%s.%N; sleep 0.3; date +%s.%N", cases=[{}] * 4)


def test_cases_use_the_idle_slots_and_no_more(local):
    assert most_at_once(local.using(slots=3, total_cpus=4).job(**TIMED)) == 3
    assert most_at_once(*local.using(slots=3, total_cpus=4).submit([TIMED] * 2)) == 3
    assert most_at_once(local.using(**ROOMY, total_memory="1200m").job(**TIMED)) == 2
