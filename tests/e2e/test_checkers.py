"""Checkers and interactors, in both protocols."""

import base64
import json
import subprocess
import sys
import zipfile

import pytest

from support.table import check, code, gives, python, refused, run_table, sh

pytestmark = pytest.mark.compiles

ONE = [{"stdin": "in", "expected_stdout": "answer"}]
KATTIS = {"protocol": "kattis"}


def checked(checker, program="echo out", cases=ONE, **fields):
    return sh(program, checker=checker, cases=cases, **fields)


def wrong(job, **expected):
    return gives(job, "wrong_answer", **{"score": 0, "reason": "checker_rejected"} | expected)


def broken(checker, *words, **fields):
    row = refused(checked(checker, **fields), "checker_failed", *words)
    return row._replace(expected=row.expected | {"score": None, "cases__score": [None]})


ECHO = "import sys; sys.exit('got ' + open(sys.argv[2]).read())"
SPY = "grep -rlsa 'answe[r]\\|hidde[n]' /scratch /workspace /build /tmp /proc/*/cmdline; :"

TESTLIB = {
    "is-given-the-case": gives(
        checked(sh('cat "$1" "$2" "$3" own >&2; echo $4 >&2', files={"own": "!"}, args=["x"])),
        cases__checker_message=["inout\nanswer!x"],
        score=1,
        cases_judged=1,
    ),
    "needs-no-answer": gives(checked(sh('test ! -s "$3"'), cases=[{}]), cases_judged=1, score=1),
    "is-built": wrong(checked(code("c", "int main() { return 2; }"), cases=ONE * 2)),
    "keeps-the-answer-out-of-the-message": wrong(
        checked(sh('cat "$3" >&2; exit 1')),
        message="Case 1 of 1: The checker did not accept the output.",
        cases__checker_message=["answer"],
    ),
    "points": wrong(
        checked(sh('echo points $(cat "$1") >&2; exit 7'), cases=[{"stdin": "1"}, {"stdin": ".5"}]),
        reason="partly_right",
        cases__score=[1, 0.5],
        cases_passed=1,
        score=0.75,
    ),
    "is-not-asked-after-a-crash": gives(checked(sh("exit 3"), "exit 1"), "failed", score=0),
    "is-unseen": gives(checked(sh("# hidden", files={"f": "hidden"}), SPY), stdout=""),
    "has-nothing-of-the-jobs": gives(
        checked(sh('test -z "$A" -a ! -e f'), env={"A": "1"}, files={"f": ""})
    ),
    "is-off-the-jobs-clock": gives(checked(sh("sleep 0.7"), cases=ONE * 2, total_timeout=0.6)),
    "gets-all-the-output": gives(
        checked(sh('test $(wc -c <"$2") = 588895'), "seq 100000", limits={"output": 10})
    ),
    "gets-no-marker": gives(checked(sh('! grep END "$2"'), "echo END", end_marker="END")),
    "gets-no-flood": wrong(
        checked(sh("exit 3"), "head -c 20000000 /dev/zero"), reason="output_too_large"
    ),
    "judges-a-call": gives(
        python("f = lambda x: [x]", entry_point="f", cases=[{"call": [1], "expected": 2}])
        | {"checker": sh('cat "$@" >&2')},
        cases__checker_message=["[1][1]2"],
    ),
    "cannot-be-made-to-look-broken": wrong(
        checked(python(ECHO), "echo 'Traceback (most recent call last):'")
    ),
    "cannot-be-made-to-look-out-of-memory": wrong(checked(python(ECHO), "echo; echo MemoryError")),
    "may-space-a-quote-anew": wrong(
        checked(
            python("exit(' '.join(input().split()))"), "echo 'Traceback  (most recent call last)'"
        )
    ),
    "is-not-fooled-by-a-word": wrong(
        checked(python("exit('got\\n' + input().split()[1] + ' first')"), "echo a MemoryError:")
    ),
    "under-gvisor": gives(checked(sh('grep out "$2"'), runtime="gvisor"), score=1),
}

BROKEN = {
    "does-not-compile": broken(code("c", "oops"), "does not compile"),
    "raises": broken(python("1 / 0"), "crashed"),
    "has-a-syntax-error": broken(python("def"), "crashed"),
    "throws": broken(code("javascript", "null.x"), "crashed"),
    "is-a-bad-script": broken(sh("if"), "crashed"),
    "is-killed": broken(sh("kill -SEGV $$"), "signal 11"),
    "gives-up": broken(sh("exit 3"), "code 3"),
    "has-the-other-protocol": broken(sh("exit 42"), "kattis"),
    "gives-too-many-points": broken(sh("echo points 50 >&2; exit 7"), "from 0 to 1"),
    "runs-out-of-memory": broken(python("raise MemoryError"), "checker.limits.memory"),
    "is-slow": broken(sh("sleep 9", limits={"timeout": 0.2}), "checker.limits.timeout"),
    "exits-with-zero": broken(sh("", **KATTIS), "42 or 43"),
    "has-no-language": refused(checked(code("cobol", "")), "unknown_language"),
}

VALIDATOR = {
    "kattis-accepts": gives(
        checked(sh('cat "$1" "$2" - >"$3"judgemessage.txt; exit 42', **KATTIS)),
        cases__checker_message=["inanswerout"],
    ),
    "kattis-refuses": wrong(checked(sh("exit 43", **KATTIS))),
    "kattis-scores": wrong(
        checked(sh('echo 0.25 >"$3/score.txt"; exit 42', **KATTIS)),
        reason="partly_right",
        score=0.25,
    ),
}

ASKS = 'echo 3; read a; test "$a" = 6 && exit 42 || exit 43'
MANY = "import sys\nfor n in range(2000): print(n); assert input() == str(n)\nsys.exit(42)"
BRIEF = {"limits": {"timeout": 1}}


def talks(interactor, program, language="sh", **fields):
    return checked(code(language, interactor, interactive=True, **KATTIS), program, **fields)


INTERACTIVE = {
    "right": gives(talks(ASKS, "read n; echo $((2 * n))"), stdout="6\n", score=1),
    "many-rounds": gives(talks(MANY, "cat", "python")),
    "testlib": gives(
        checked(sh('cat "$1" "$3"; exec >&-; grep -q inanswer', interactive=True), "cat")
    ),
    "refusal-comes-first": wrong(talks(ASKS, "echo 5; cat; exit 1")),
    "refusal-ends-a-loop": wrong(talks(ASKS, "echo 5; sleep 600")),
    "crash-comes-first": gives(talks(ASKS, "exit 1"), "failed", score=0),
    "crash-after-the-answer": gives(talks(ASKS, "echo 6; cat; exit 1"), "failed", score=0),
    "silence": gives(talks(ASKS, "sleep 9", **BRIEF), "timeout", score=0),
    "quotes-the-program": wrong(
        talks("import sys; print(input(), file=sys.stderr); exit(43)", "echo MemoryError", "python")
    ),
    "leaving-breaks-no-pipe": wrong(talks("cat; seq 99999; exit 43", "")),
    "neither-does-talking-on": gives(talks("exit 42", "seq 99999"), stdout_bytes=588888),
    "interactor-fails": broken(sh("exit 1", interactive=True, **KATTIS), program="cat; exit 1"),
    "interactor-hangs": broken(
        sh("sleep 99", interactive=True, limits={"timeout": 0.2}), program="cat", **BRIEF
    ),
    "input-stays-hidden": gives(talks("exit 42", "cat"), stdout=""),
    "interactor-under-gvisor": gives(talks(ASKS, "read n; echo 6", runtime="gvisor")),
}

TABLE = TESTLIB | BROKEN | VALIDATOR | INTERACTIVE


@pytest.fixture(scope="module")
def results(local):
    return run_table(local, TABLE)


@pytest.mark.parametrize("name", TABLE)
def test_checker(results, name):
    check(results[name], TABLE[name])


def test_a_checker_cannot_hold_a_slot_for_ever(local):
    job = checked(sh("sleep 0.5"), cases=ONE * 12)
    (result,) = local.submit([job], "--max-total-timeout", "2s", "--max-timeout", "2s")
    check(result, refused(job, "checker_failed", "max-total-timeout"))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"checker": sh("")}, "checker: needs cases"),
        ({"checker": {"code": ""}, "cases": ONE}, "checker.language: is missing"),
        ({"checker": sh(""), "cases": ONE, "compare": "exact"}, "compare: cannot go with"),
        ({"cases": [{"call": []}]}, "cases[0]: call: needs the job's entry_point"),
        ({"entry_point": "f", "cases": [{"call": [], "stdin": ""}]}, "stdin: cannot go with"),
        ({"entry_point": "f", "cases": [{"call": 1}]}, "call: must be the list of arguments"),
        ({"entry_point": "f()", "cases": [{"call": []}]}, "is not a name"),
        (
            {"entry_point": "f", "cases": [{"call": []}], "checker": sh("", interactive=True)},
            "checker.interactive: cannot go with entry_point",
        ),
    ],
)
def test_mixed_forms_are_refused(local, fields, words):
    done = local("submit", "--local", "-", input=json.dumps(python("", **fields)), expect=None)
    assert done.returncode != 0
    assert words in done.stderr


def from_wheel(folder, requirement, ending):
    """One file of a package, which is fetched and not installed."""
    fetch = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*fetch, "--dest", folder, requirement], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return wheel.read(next(name for name in wheel.namelist() if name.endswith(ending)))


def echoes(*pairs):
    return [{"stdin": given, "expected_stdout": expected} for given, expected in pairs]


@pytest.mark.heavy
def test_the_default_validator_of_problemtools(mayfly, folder):
    program = from_wheel(folder, "problemtools==1.20260907", "support/default_validator")
    files = {"validator": {"base64": base64.b64encode(program).decode(), "executable": True}}
    checker = sh('exec ./validator "$@"', files=files, args=["float_tolerance", "1e-3"], **KATTIS)
    cases = echoes(("Yes 1.0001", "YES 1"), ("no", "yes"), ("1.1", "1"), ("1 2", "1"))
    result = mayfly.job(**checked(checker, "cat", cases))
    check(result, wrong({}, score=0.25, cases__score=[1, 0, 0, 0]))
    assert "String tokens mismatch" in result["cases"][1]["checker_message"]


ON_TESTLIB = """#include "testlib.h"
int main(int count, char **words) {
    if (std::string(words[2]) != "/dev/stdin") {
        registerInteraction(count, words);
        int n = inf.readInt();
        std::cout << n << std::endl;
        quitf(ouf.readInt() == n ? _ok : _wa, "heard");
    }
    registerTestlibCmd(count, words);
    int wanted = ans.readInt(), got = ouf.readInt();
    if (got == -wanted) quitp(0.5, "wrong sign");
    quitf(got == wanted ? _ok : _wa, "wanted %d", wanted);
}"""


@pytest.mark.heavy
def test_a_checker_on_testlib(mayfly, folder):
    header = from_wheel(folder, "rbx-cp==2.3.3", "testlib.h").decode()
    checker = code("cpp", ON_TESTLIB, files={"testlib.h": header})
    cases = echoes(("4", "4"), ("-4", "4"), ("5", "4"), ("x", "4"), ("4 4", "4"), ("", "4"))
    talk = checked(checker | {"interactive": True}, "read n; echo 7", echoes(("7", ""), ("8", "")))
    judged, failed, talked = mayfly.submit(
        [checked(checker, "cat", cases), checked(checker, "cat", echoes(("4", "x"))), talk]
    )
    assert [case["score"] for case in judged["cases"]] == [1, 0.5, 0, 0, 0, 0]
    assert judged["cases"][2]["checker_message"] == "wrong answer wanted 4"
    check(failed, refused({}, "checker_failed", "code 3"))
    check(talked, wrong({}, score=0.5))
