"""The right and the subtly wrong programs of tests/programs, and a judge's commands for them.

Each language solves the same problems. `wrong` lists edits, each with the verdict that it earns.
"""

import functools
import random
import re
from collections import Counter
from typing import NamedTuple

import tomllib

from .basics import ROOT

LANGUAGES = ("python", "javascript", "c", "cpp", "java", "go", "rust")
STACK_KB = 256 * 1024
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}


class Sample(NamedTuple):
    language: str
    problem: str
    code: str
    verdict: str


def samples(language):
    problems = tomllib.loads((ROOT / f"tests/programs/{language}.toml").read_text())
    for problem, entry in problems.items():
        yield Sample(language, problem, entry["code"], "ok")
        for old, new, verdict in entry["wrong"]:
            assert old in entry["code"], (language, problem, old)
            yield Sample(language, problem, entry["code"].replace(old, new, 1), verdict)


def case(numbers, answer, count):
    return {"stdin": f"{count}\n{' '.join(map(str, numbers))}\n", "expected_stdout": f"{answer}\n"}


@functools.cache
def cases_of(problem):
    """A small case, and for some a second that overflows 32 bits or an ordinary stack."""
    n = 70000
    if problem == "inversions":
        a = [10, 9, 9, 100, 2, 10, 1]
        small = sum(x > y for i, x in enumerate(a) for y in a[i:])
        return [case(a, small, len(a)), case(range(n, 0, -1), n * (n - 1) // 2, n)]
    if problem == "depth":
        return [case([1, 2, 3, 1], 4, 5), case(range(1, 2 * n), 2 * n, 2 * n)]
    if problem == "words":
        words = random.Random(1).choices([a + b for a in "zebra" for b in "quick"], k=60)
        counts = sorted(Counter(words).items(), key=lambda item: (-item[1], item[0]))
        expected = "".join(f"{word} {count}\n" for word, count in counts)
        return [{"stdin": " ".join(words) + "\n", "expected_stdout": expected}]
    return [{"stdin": "", "expected_stdout": ""}]


class Toolchain(NamedTuple):
    file: str
    build: list
    run: list


def toolchain(sample):
    """With a judge's usual flags. For an interpreter, `build` checks the syntax."""
    judge = ["-O2", "-DONLINE_JUDGE", "-o", "main"]
    name = (re.search(r"class (\w+)", sample.code) or [None, ""])[1]
    return {
        "python": Toolchain(
            "main.py", ["python3", "-m", "py_compile", "main.py"], ["python3", "main.py"]
        ),
        "javascript": Toolchain(
            "main.js",
            ["node", "--check", "main.js"],
            ["node", f"--stack-size={STACK_KB - 1024}", "main.js"],
        ),
        "c": Toolchain("main.c", ["gcc", *judge, "main.c", "-lm"], ["./main"]),
        "cpp": Toolchain("main.cpp", ["g++", "-std=gnu++20", *judge, "main.cpp"], ["./main"]),
        "java": Toolchain(
            f"{name}.java", ["javac", f"{name}.java"], ["java", "-ea", f"-Xss{STACK_KB}k", name]
        ),
        "go": Toolchain(
            "main.go", ["go", "build", "-buildmode=exe", "-o", "main", "main.go"], ["./main"]
        ),
        "rust": Toolchain("main.rs", ["rustc", "--edition=2021", "-O", "main.rs"], ["./main"]),
    }[sample.language]
