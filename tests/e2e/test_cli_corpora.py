"""The outside corpora that --shared names: HumanEval, and jobs with their right results."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from support import Fleet, Programs

pytestmark = pytest.mark.compiles


@pytest.fixture(scope="module")
def two_workers(stack):
    with Fleet.open(stack, workers=2, slots=1) as fleet:
        yield fleet.mayfly


@pytest.mark.parametrize(("options", "status"), [([], "ok"), (["--broken"], "failed")])
def test_humaneval_through_two_workers(shared, two_workers, options, status):
    jobs = subprocess.check_output([sys.executable, shared / "humaneval/make-jobs", *options])
    results = list(map(json.loads, two_workers("submit", "-", input=jobs).stdout.splitlines()))
    assert Counter(result["status"] for result in results) == {status: 164}
    assert len({result["id"] for result in results}) == 164
    assert len({result["worker"] for result in results}) == 2


def check_cases(mayfly, shared, name):
    command = [shared / "check-cases", shared / "cases" / f"{name}.toml", "--", *mayfly.where]
    subprocess.run(command, env=mayfly.env | {"MAYFLY": str(Programs.path("mayfly"))}, check=True)


@pytest.mark.alone
def test_the_basic_cases(mayfly, shared):
    check_cases(mayfly, shared, "basics")


@pytest.mark.parametrize("name", ["ordinary", "judging", "verdicts", "grading"])
def test_the_other_cases(either, shared, name):
    check_cases(either, shared, name)
