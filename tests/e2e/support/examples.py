"""Runs the examples in a Markdown page, so that the manual cannot drift from the product.

A page's fenced blocks are taken in order, in one empty folder:

    ```console        Each "$ " line is a command, continued on "> " lines or after a backslash.
                      It must exit 0. The lines below it must be its whole standard output, where
                      "..." stands for any text. With no lines below it, the output is not checked.
    ```python         A program that must exit 0.
    ```KIND file=NAME The block is saved as NAME.

Other blocks, such as ```sh, are not run.
"""

import re
import subprocess
import sys
from pathlib import Path

from support.basics import ROOT, Programs

BLOCK = re.compile(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
STEP = re.compile(r"^\$ ((?:.*\\\n)*.*\n(?:>.*\n)*)((?:(?!\$ ).*\n)*)", re.MULTILINE)
# The tests are root already, and sudo would drop their settings.
PRELUDE = 'set -o pipefail; sudo() { "$@"; }\n'


def matches(expected, output):
    pattern = ".*".join(map(re.escape, expected.strip().split("...")))
    return re.fullmatch(pattern, output.strip(), re.DOTALL) is not None


def run_examples(page, mayfly, folder):
    """Runs `page` in `folder` with the settings of `mayfly`, and returns how many steps it had."""
    env = mayfly.env
    env["PATH"] = f"{Programs.build / 'bin'}:{Path(sys.executable).parent}:{env['PATH']}"
    env["PYTHONPATH"] = str(ROOT / "producer-cli/python")

    def run(command, expected=""):
        done = subprocess.run(
            command, cwd=folder, env=env, input="", capture_output=True, text=True, check=False
        )
        report = f"{command[-1]}\nexit code {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert done.returncode == 0, report
        assert not expected.strip() or matches(expected, done.stdout), f"{expected}\n{report}"

    steps = 0
    for kind, name, text in BLOCK.findall(Path(ROOT, page).read_text()):
        if name:
            (folder / name).write_text(text)
        elif kind == "python":
            run([sys.executable, "-c", text])
            steps += 1
        elif kind == "console":
            for command, expected in STEP.findall(text):
                run(["bash", "-c", PRELUDE + re.sub(r"(?m)^> ?", "", command)], expected)
                steps += 1
    return steps
