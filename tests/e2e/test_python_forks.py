"""The Python client in programs that fork, as data loaders and process pools do."""

import json
import subprocess
import sys

import pytest

from support import ROOT
from support.forks import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_neither_process_is_harmed(mayfly, name):
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "support.forks",
            name,
            json.dumps(mayfly.client_options, default=str),
        ],
        env=mayfly.env | {"PYTHONPATH": f"{ROOT}/tests/e2e:{ROOT}/producer-cli/python"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
