"""`mayfly run --cases`, and how the other commands show what was judged."""

import json
import re

import pytest

from support.table import python, sh

DOUBLE = "while read n; do echo $((2 * n)); done"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def run(mayfly, folder, *options, program=DOUBLE, **more):
    return mayfly.run("--cases", folder, *options, "--", "sh", "-c", program, **more)


def judged(mayfly, folder, **more):
    return json.loads(run(mayfly, folder, "--json", expect=None, **more).stdout)


LAYOUTS = {
    "a/2": ("a/2.in", "a/2.out"),
    "a/10": ("a/10.in", "a/10.ans"),
    "a/011": ("a/011.IN", "a/011.OUT"),
    "b/deep/x": ("b/deep/x.in.txt", "b/deep/x.out.txt"),
    "c/00": ("c/input/input00.txt", "c/output/output00.txt"),
    "d/big": ("d/in/big.txt", "d/out/big.txt"),
    "d/big_input": ("d/in/big_input.txt", "d/out/big_input.txt"),
    "e/01": ("e/01", "e/01.a"),
    "f/task.1a": ("f/task.in.1a", "f/task.out.1a"),
    "g/1": ("g/1_input.txt", "g/1_expected_output.txt"),
    "g/Test2": ("g/Test2.in", "g/test2.out"),
    "h": ("h/input.txt", "h/output.txt"),
    "i/1": ("input/i/1.in", "output/i/1.out"),
    "j/in_range": ("j/in_range.in", "j/in_range.out"),
    "k/é 1": ("k/é 1.in", "k/é 1.ans"),
}
LITTER = [".DS_Store", "__MACOSX/a/2.in", "a/._2.in", "a/2.in~", "input/README.md", "a.out"]


def test_folders_as_people_have_them(mayfly, tmp_path):
    write(tmp_path, dict.fromkeys([*LITTER, "gen_input.py"], b"\xff"))
    for n, (given, answer) in enumerate(LAYOUTS.values()):
        write(tmp_path, {given: f"{n}\n", answer: f"{2 * n}\n"})
    write(tmp_path, {"a/2.ans": "0\r\n"})
    (tmp_path / "z").symlink_to("e")
    done = run(mayfly, tmp_path, "--json")
    result = json.loads(done.stdout)
    assert [case["name"] for case in result["cases"]] == [*LAYOUTS, "z/01"]
    assert result["score"] == 1
    assert done.stderr == "mayfly: not taken for an input or an answer: gen_input.py\n"


def test_files_saved_on_windows_are_the_same_job(local, tmp_path):
    def saved(name, end, encoding, last=True):
        files = {"1.in": f"1{end}é{end * last}", "1.out": f"1{end}é{end * last}"}
        folder = write(tmp_path / name, {k: text.encode(encoding) for k, text in files.items()})
        return judged(local, folder, program="cat")["job_sha256"]

    assert (
        saved("clean", "\n", "utf-8")
        == saved("notepad", "\r\n", "utf-8-sig", last=False)
        == saved("powershell", "\r\n", "utf-16")
    )
    write(tmp_path / "raw", {"1.in": b"\xff\r\n", "1.out": "3"})
    assert "--raw-cases" in run(local, tmp_path / "raw", expect=125).stderr
    run(local, tmp_path / "raw", "--raw-cases", program="wc -c")


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        (["1.in", "1.out", "g/2.in"], [], "there is no answer for g/2.in"),
        (["1.in", "1.out", "2.out"], [], "there is no input for 2.out"),
        (["1.in", "1.out", "1.ans"], [], "1.ans and 1.out differ"),
        (["notes.txt"], [], "it has no cases"),
        ([], [], "No such file"),
        (["1.in", "1.out"], ["-i"], "--cases cannot go with --interactive"),
        (["1.in", "1.out"], ["--checker-arg", "x"], "needs --checker"),
        (["1.in", "1.out"], ["--compare", "line"], "not one of"),
    ],
)
def test_what_is_amiss_is_named(local, tmp_path, files, options, words):
    folder = write(tmp_path / "cases", {name: name for name in files})
    assert words in run(local, folder, *options, expect=125).stderr


def test_a_link_cannot_hand_over_another_file(local, tmp_path):
    write(tmp_path, {"private": "1", "cases/1.out": "2"})
    (tmp_path / "cases/1.in").symlink_to("../private")
    assert "1.in is a special file, or a link" in run(local, tmp_path / "cases", expect=125).stderr
    assert "needs --cases" in local.run("--ignore-case", "--", "true", expect=125).stderr


def test_the_table(local, tmp_path):
    inputs = ["echo 1", "echo 2", "absent", "sleep 9", "echo 1"]
    for n, text in enumerate(inputs, 1):
        write(tmp_path, {f"{n}\x1b.in": text, f"{n}\x1b.out": "1"})
    done = run(local, tmp_path, "--timeout", 0.5, "--max-timeouts", 1, program="sh", expect=1)
    assert re.fullmatch(
        r"CASE +STATUS +TIME +MEMORY +SCORE\n"
        r"1\\x1b +ok +\d+ ms +[\d.]+ MiB +1\n"
        r"2\\x1b +wrong_answer .* 0  \w.*\n"
        r"3\\x1b +failed .* 0  sh: 1: absent: not found\n"
        r"4\\x1b +timeout .*\n"
        r"5\\x1b +skipped\n"
        r"Score 0.2: 1 of 5 cases passed\n",
        done.stdout,
    )


@pytest.mark.parametrize(
    ("options", "scores"),
    [
        ([], [1, 1, 0, 0]),
        (["--compare", "exact"], [0, 0, 0, 0]),
        (["--compare", "lines", "--ignore-case"], [1, 0, 1, 0]),
        (["--tolerance", "1e-3"], [1, 1, 0, 1]),
        (["--compare", "lines", "--stop-on-failure", "--ignore-case"], [1, 0, 0, 0]),
    ],
)
def test_ways_to_compare(local, tmp_path, options, scores):
    for n, text in enumerate(["a 1.5 ", "a  1.5", "A 1.5", "a 1.5001"]):
        write(tmp_path, {f"{n}.in": text, f"{n}.out": "a 1.5"})
    result = json.loads(run(local, tmp_path, "--json", *options, program="cat", expect=1).stdout)
    assert [case["score"] for case in result["cases"]] == scores


def test_a_checker_and_an_interactor(local, tmp_path):
    check = '#include <stdio.h>\r\n#include "say.h"\r\nint main(int n, char **a) { SAY; return 1; }'
    files = {
        "cases/1.in": "4",
        "judge/check.c": check,
        "judge/say.h": "#define SAY fputs(a[4], stderr)",
        "talk": 'cat "$1"; read n; test $n = $(cat right) && exit 42',
        "right": "8",
    }
    cases = write(tmp_path, files) / "cases"
    checker = ("--checker", tmp_path / "judge/check.c", "--checker-arg", "too small")
    assert " 0  too small\n" in run(local, cases, *checker, expect=1).stdout
    talk = ("--interactor", tmp_path / "talk", "--checker-language", "sh")
    talk += ("--checker-protocol", "kattis", "--checker-timeout", 5, "--checker-memory", "64m")
    assert "Score 1:" in run(local, cases, *talk, "--checker-file", tmp_path / "right").stdout
    broken = run(local, cases, *talk, expect=125)
    assert "Score" not in broken.stdout
    assert re.search(r"right: No such file(?s:.*)The checker failed", broken.stderr)


def test_a_function_build_arguments_and_a_report(local, tmp_path):
    report = '<testsuite><testcase name="a"/><testcase name="b"><failure message="why"/></testcase>'
    files = {"c/1.in": "[2, 3]", "c/1.out": "5", "f.py": "f = lambda a, b: a + b", "bad.py": "def"}
    write(tmp_path, files | {"m.c": "int main() { return N; }", "r": report + "</testsuite>"})
    calls = ("--cases", "c", "--entry-point", "f")
    assert "Score 1:" in local.run(*calls, "f.py", cwd=tmp_path).stdout
    assert "SyntaxError" in local.run(*calls, "bad.py", cwd=tmp_path, expect=1).stderr
    local.run("--build-arg", "-DN=9", "m.c", cwd=tmp_path, expect=9)
    copy = ("--file", "r", "--junit", "out.xml", "--", "cp", "r", "out.xml")
    said = local.run(*copy, cwd=tmp_path, expect=1).stderr
    assert "test b failed: why\nmayfly: 1 of 2 tests passed\n" in said


def test_show_and_replay_know_what_was_judged(mayfly):
    checker = sh("echo points 0.5 fair >&2; exit 7", args=["strict"])
    case = {"name": "first", "call": [3], "expected": 6, "files": {"own": "mine"}}
    writes = "echo $$ $(date +%N); echo \"<testsuite><testcase name='$NAME'/></testsuite>\" >r"
    jobs = {
        "call": python("import os\nf = lambda n: os.urandom(8).hex()", entry_point="f")
        | {"cases": [case], "checker": checker, "max_timeouts": 2},
        "steady": sh(writes.replace("$NAME", "same"), junit="r"),
        "moving": sh(writes.replace("$NAME", "$(date +%N)"), junit="r"),
    }
    mayfly.submit(jobs, "--batch", "judged")
    where = (*mayfly.where, "--batch", "judged")
    shown = re.sub(" +", " ", mayfly("show", *where, "call").stdout)
    for part in (
        *("Entry point f\n", "Checker sh, testlib\n", "Checker args strict\n", "Max timeouts 2\n"),
        *("Case 1 name first\n", " | [3]\n", " | 6\n", " | mine\n", "Returned:\n"),
        *("Checker said:\n | points 0.5 fair\n", "Score 0.5, 0 of 1 cases passed\n"),
    ):
        assert part in shown
    assert re.search("Test +passed: same", mayfly("show", *where, "steady").stdout)
    assert "Differs: case 1 returned value" in mayfly("replay", *where, "call", expect=1).stdout
    assert "tests match" in mayfly("replay", *where, "steady").stdout
    assert "Differs: test " in mayfly("replay", *where, "moving", expect=1).stdout


@pytest.mark.heavy
def test_many_cases_and_a_large_one(mayfly, tmp_path):
    for n in range(1000):
        write(tmp_path, {f"{n}.in": "x" * (n * 20 + 1), f"{n}.out": str(n * 20 + 2 + (n == 500))})
    write(tmp_path, {"big.in": "1234\r\n" * 20_000_000, "big.out": "100000000"})
    lines = run(mayfly, tmp_path, program="wc -c", expect=1).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["CASE", "500", "and", "Score"]
    assert lines[-1].endswith("1000 of 1001 cases passed")
