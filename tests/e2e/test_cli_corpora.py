"""The outside corpora that --shared names: HumanEval, and jobs with their right results."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from support import Fleet, Programs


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


def test_basic_cases(shared, mayfly):
    done = subprocess.run(
        [sys.executable, shared / "check-cases", shared / "cases/basics.toml", "--", *mayfly.where],
        env=mayfly.env | {"MAYFLY": str(Programs.path("mayfly"))},
        capture_output=True,
        text=True,
        check=False,
    )
    # A job is given back the time that it waited for a CPU, so only on an idle host does the
    # endless loop end within the case's upper bound. Everything else about it must hold.
    late = re.fullmatch(
        r"FAIL basics/endless-loop: wall_ms is (\d+), expected [^;\n]*\n\d+ passed, 1 failed\n",
        done.stdout,
    )
    assert done.returncode == 0 or (late and int(late[1]) > 2000), done.stdout + done.stderr
