"""Ordinary programs run unchanged, in every language, within the default limits."""

import pytest

from support.examples import run_examples
from support.table import Has, check, code, gives, python, refused, run_table, sh

pytestmark = pytest.mark.compiles

JAVA_MAIN = 'public static void main(String[] a) { System.out.println("é " + a[0]); }'
GO = 'package main\nimport ("fmt"; "os")\nfunc main() { fmt.Println("é", os.Args[1]) }'

GREETINGS = {
    "python": "import sys; print('é', sys.argv[1])",
    "bash": 'words=(é "$1"); echo "${words[@]}"',
    "sh": 'echo é "$1"',
    "javascript": "console.log('é', process.argv[2])",
    "c": '#include <stdio.h>\nint main(int n, char **v) { printf("é %s\\n", v[1]); }',
    "cpp": '#include <cstdio>\nint main(int, char **v) { std::printf("é %s\\n", v[1]); }',
    "java": f"public class Main {{ {JAVA_MAIN} }}",
    "go": GO,
    "rust": 'fn main() { println!("é {}", std::env::args().nth(1).unwrap()); }',
    "typescript": "const mark: string = 'é'; console.log(mark, process.argv[2])",
}

BUILDS = {
    "java-by-any-name": gives(
        code(
            "java",
            f"package a.b;\nclass Other {{}}\npublic class Solution {{ {JAVA_MAIN} }}",
            args=["x"],
            limits={"memory": "128m"},
        ),
        stdout="é x\n",
    ),
    "c-with-header-and-maths": gives(
        code(
            "c",
            '#include <math.h>\n#include "lib/n.h"\nint main() { return cbrt(n) + 0.5; }',
            files={"lib/n.h": "volatile double n = 27;"},
        ),
        "failed",
        exit_code=3,
        build__status="ok",
    ),
    "compile-error": gives(
        code("c", "int main() { return absent; }", cases=[{}]),
        "build_failed",
        reason="compile_error",
        message=Has("absent"),
        exit_code=None,
        build__stderr=Has("main.c:1"),
        cases__status=["skipped"],
    ),
    "build-has-its-own-limits": gives(
        code("c", '#include "/dev/zero"', build_limits={"memory": "48m"}),
        "build_failed",
        reason="build_memory_limit",
        message=Has("build_limits.memory"),
    ),
    "what-was-built-is-read-only": gives(
        code("c", "#include <stdio.h>\nint main(int n, char **v) { remove(*v); perror(0); }"),
        stderr="Read-only file system\n",
    ),
    "crash": gives(code("c", "int main() { *(volatile int *)0 = 1; }"), "signaled", signal=11),
    "static-data-counts-as-memory": gives(
        code(
            "c",
            "volatile char a[1 << 30];\nint main() { for (int i = 0;; i += 4096) a[i] = 1; }",
            limits={"memory": "64m"},
        ),
        "memory_limit",
    ),
}

C_USES_N = '#include <stdio.h>\nint n(void);\nint main() { printf("%d %s", n(), WORDS); }'
HOSTILE = "a  b;$(exit 1) * '"
JAVA_CLASS_PATH = """public class Main { public static void main(String[] a) {
    System.out.print(System.getProperty("java.class.path")); } }"""
RUST_WRAPS = 'fn main() { let async = 255u8 + std::env::args().count() as u8; print!("{}", async) }'

ARGUMENTS = {
    "c-arguments": gives(
        code(
            "c",
            C_USES_N,
            files={"my lib.c": "int n(void) { return N; }"},
            build_args=["my lib.c", "-DN=2", f'-DWORDS="{HOSTILE}"'],
        ),
        stdout=f"2 {HOSTILE}",
    ),
    "cpp-standard": gives(
        code(
            "cpp",
            "#include <iostream>\nint main() { std::cout << __cplusplus; }",
            build_args=["-std=c++11"],
        ),
        stdout="201103",
    ),
    "java-arguments": gives(
        code("java", JAVA_CLASS_PATH, build_args=["-cp", "my lib:.", "-Xlint:all"]),
        stdout="/build/.build:my lib:.",
    ),
    "go-arguments": gives(
        code(
            "go",
            "package main\nvar words string\nfunc main() { print(n, words) }",
            files={"my lib.go": "package main\nconst n = 2"},
            build_args=["my lib.go", "-ldflags", '-X "main.words=a  *"'],
        ),
        stderr="2a  *",
    ),
    "rust-arguments": gives(
        code("rust", RUST_WRAPS, build_args=["--edition", "2015", "-C", "opt-level=0"]),
        "failed",
        stderr=Has("overflow"),
    ),
    "typescript-arguments": gives(
        code("ts", "console.log(WORDS)", build_args=[f'--define:WORDS="{HOSTILE}"']),
        stdout=HOSTILE + "\n",
    ),
    "arguments-with-no-build": refused(
        python("", build_args=["-O"]), "build_args_unsupported", "build_args", "python"
    ),
}

TYPESCRIPT = {
    "typescript-modules": gives(
        code(
            "typescript",
            "import { Size } from './size'; import * as os from 'os';\n"
            "if (require.main === module) console.log(Size.Large, os.EOL.length)",
            files={"size.ts": "export enum Size { Small = 1, Large }"},
        ),
        stdout="2 1\n",
    ),
    "typescript-awaits": gives(
        code(
            "typescript", "console.log(await Promise.resolve(require('os').EOL.length as number))"
        ),
        stdout="1\n",
    ),
    "typescript-throws": gives(
        code("typescript", "interface A {}\n\n\nthrow new Error('no')"),
        "failed",
        stderr=Has("main.ts:4"),
    ),
    "typescript-is-called": gives(
        code(
            "typescript",
            "function twice(n: number): number { return 2 * n }",
            entry_point="twice",
            cases=[{"call": [2], "expected": 4}],
        ),
        score=1,
    ),
    "typescript-syntax": gives(
        code("typescript", "let n: = 1"),
        "build_failed",
        message=Has("Unexpected"),
        build__stderr=Has("main.ts:1"),
    ),
}

PYTEST = """
import pytest
from solution import twice
@pytest.mark.parametrize("n", [2, 3])
def test_twice(n): assert twice(n) == n * n
def test_later(): pytest.skip("not yet")
def test_setup(absent): pass
"""
GO_TEST = r"""package sum
import ("fmt"; "os"; "testing")
func TestGood(t *testing.T) { fmt.Print("no line end"); t.Log(Sum(1, 2)) }
func TestBad(t *testing.T) {
    t.Run("a <b>", func(t *testing.T) { t.Parallel(); t.Errorf("\"%d\" & \x01é", Sum(1, 1)) })
    t.Run("c", func(t *testing.T) { t.Parallel() })
}
func TestLater(t *testing.T) { t.Skip("not yet") }
func TestLeaves(t *testing.T) { os.Exit(0) }
"""
GO_SUM = {"sum.go": "package sum\nfunc Sum(a, b int) int { return a + b }"}

TEST_RUNNERS = {
    "pytest": gives(
        code("pytest", PYTEST, files={"solution.py": "def twice(n): return 2 * n"}),
        "failed",
        tests__status=["passed", "failed", "skipped", "error"],
        tests__message=[None, Has("6 == (3 * 3)"), "not yet", Has("absent")],
    ),
    "pytest-leaves-early": gives(
        code("pytest", "import os\ndef test_a(): os._exit(0)"), "wrong_answer"
    ),
    "go-test": gives(
        code("go_test", GO_TEST, files=GO_SUM),
        "failed",
        tests__name=[
            "TestGood",
            "TestBad",
            "TestBad/a_<b>",
            "TestBad/c",
            "TestLater",
            "TestLeaves",
        ],
        tests__status=["passed", "failed", "failed", "passed", "skipped", "failed"],
    ),
    "go-test-some": gives(
        code("go_test", GO_TEST, files=GO_SUM | {"go.mod": "module m"}, args=["-test.run=Bad/a"]),
        "failed",
        tests__message=[None, 'main_test.go:5: "2" & é'],
    ),
    "go-test-passes": gives(
        code("go_test", GO_TEST, files=GO_SUM, args=["-test.run=Good"]), tests__status=["passed"]
    ),
    "go-test-does-not-compile": gives(
        code("go_test", GO_TEST), "build_failed", message=Has("undefined: Sum")
    ),
}

POOLS = """
import concurrent.futures as f, multiprocessing.shared_memory as m
block = m.SharedMemory(create=True, size=8); block.close(); block.unlink()
with f.ProcessPoolExecutor(2) as pool: print(sum(pool.map(len, ["a", "bc"])))
"""

SERVER = """
import http.server as h, socket, threading, urllib.request as u
server = h.HTTPServer(("localhost", 0), h.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(u.urlopen(f"http://localhost:{server.server_port}/page").read().decode())
socket.socket(socket.AF_UNIX).bind("/tmp/socket")
socket.gethostbyname(socket.gethostname())
"""

SCIENCE = """
import numpy, matplotlib.pyplot as plot
plot.imshow(numpy.eye(99) @ numpy.eye(99)); plot.savefig("figure.png")
"""

LIBRARY = """
import getpass, os, pty, sqlite3, ssl, tempfile, uuid, zoneinfo
sqlite3.connect(os.path.expanduser("~/db")).execute("create table t (a)")
tempfile.TemporaryFile(); pty.openpty(); uuid.uuid4(); zoneinfo.ZoneInfo("Asia/Tokyo")
print(getpass.getuser())
"""

NODE = """
const { Worker } = require('worker_threads');
new Worker('require("fs").writeFileSync("f", "hi")', { eval: true })
  .on('exit', () => console.log(require('child_process').execSync('cat f').toString()));
"""

ORDINARY = {
    "process-pools": gives(python(POOLS), stdout="3\n"),
    "servers-on-loopback": gives(python(SERVER, files={"page": "hi"}), stdout="hi\n"),
    "plots": gives(python(SCIENCE, collect=["*.png"]), files__base64=[Has("iVBOR")], stderr=""),
    "standard-library": gives(python(LIBRARY), stdout="mayfly\n"),
    "node-threads-and-children": gives(code("javascript", NODE), stdout="hi\n"),
    "stdin-has-a-size": gives(
        python("import os; print(os.read(0, os.fstat(0).st_size))", stdin="all"), stdout="b'all'\n"
    ),
    "imports": gives(
        python(
            "open('made.py', 'w').write('from lib.given import x')\n"
            "__import__('importlib').invalidate_caches(); import made; print(made.x)",
            files={"lib/given.py": "x = 'ü'"},
        ),
        stdout="ü\n",
    ),
    "streams-by-path": gives(
        code("bash", "tee /dev/stderr </dev/stdin >/dev/stdout; diff <(:) /dev/null", stdin="x"),
        stdout="x",
        stderr="x",
    ),
    "daemon-left-behind": gives(sh("setsid sleep 600 & echo bye"), stdout="bye\n"),
    "orphans": gives(
        sh("for i in $(seq 100); do (: &); sleep 0.001; done", limits={"processes": 64}), stderr=""
    ),
    "closed-pipe": gives(sh("seq 9999999 | sed 1q"), stdout="1\n", stderr=""),
    "alternatives": gives(sh("echo a b | awk '{ print $2 }'"), stdout="b\n"),
    "scratch-exec": gives(sh("cp /bin/echo /tmp && /tmp/echo a", scratch_exec=True), stdout="a\n"),
}

TABLE = BUILDS | ARGUMENTS | TYPESCRIPT | TEST_RUNNERS | ORDINARY
TABLE |= {
    name: gives(code(name, text, args=["you"]), stdout="é you\n", stderr="")
    for name, text in GREETINGS.items()
}


@pytest.fixture(scope="module")
def results(local):
    return run_table(local, TABLE, timeout=600)


@pytest.mark.parametrize("name", TABLE)
def test_program(results, name):
    check(results[name], TABLE[name])


GO_HAS_TABLES = """package main
import "debug/elf"
func main() { f, _ := elf.Open("/proc/self/exe"); print(f.Section(".debug_info") != nil) }"""


def test_builds_use_what_was_prepared(local, results):
    """A speed-up that fails or is passed over changes nothing but the time, so look for traces."""
    text = "// a\r\n/* b\n */\n#include<cassert>\n#include <bits/stdc++.h>\nint main() {}"
    cpp, java, go = local.submit(
        [
            code("cpp", text, build_limits={"memory": "128m"}),  # Without it, it needs 200m.
            code("java", GREETINGS["java"], args=["x"], build_args=["-J-Xlog:class+load"]),
            code("go", GO_HAS_TABLES),
        ]
    )
    check(cpp, gives({}))
    check(java, gives({}, build__stdout=Has("javac.Main source: shared objects file")))
    check(go, gives({}, stderr="false"))


OPERATORS = """
[awk]
file = main.awk
run = awk -f {file}
env = GREETING=hello

[missing]
file = a
build = no-such-compiler
run = a

[runs-while-built]
like = sh
build = sh "$SOURCE"

[hollow]
file = a
build = cp "$SOURCE" "$OUT/main"; chmod +x "$OUT/main"
run = {build}/main

[stamped]
file = build.sh
prepare = head -c 2000000 /dev/zero >/tmp/more-than-the-job-allows
    date +%N >"$OUT/stamp"; echo "${FROM_JOB:-clean}" >>"$OUT/stamp"; ls >>"$OUT/stamp"
build = sh "$SOURCE"; cp "$PREPARED/stamp" "$OUT"
run = cat {build}/stamp
"""


def test_an_operator_adds_languages(local, folder):
    (folder / "languages.ini").write_text(OPERATORS)
    extended = local.using(languages=folder / "languages.ini")
    poison = code(
        "stamped",
        'echo bad >"$PREPARED/stamp" || true',
        env={"FROM_JOB": "bad"},
        build_limits={"scratch": "1m"},
    )
    awk, missing, *stamped = extended.submit(
        [code("AWK", 'BEGIN { print ENVIRON["GREETING"] }'), code("missing", ""), poison, poison]
    )
    check(awk, gives({}, stdout="hello\n"))
    check(missing, refused({}, "language_unavailable", "compiler"))

    # What is prepared is made once, outlives the process, and owes nothing to any job.
    stamped.append(extended.job(**code("stamped", "")))
    assert len({result["stdout"] for result in stamped}) == 1
    assert stamped[0]["stdout"].split()[1:] == ["clean"]
    assert "Read-only" in stamped[0]["build"]["stderr"]


def test_a_build_cannot_take_its_program_out_of_the_score(local, folder):
    (folder / "languages.ini").write_text(OPERATORS)
    jobs = [code("runs-while-built", "exit 127"), code("hollow", "#!/absent", cases=[{}, {}])]
    exits, hollow = local.using(languages=folder / "languages.ini").submit(jobs)
    check(exits, gives({}, "build_failed", fault="program"))
    check(hollow, gives({}, "build_failed", fault="program", reason="nothing_to_run"))


def test_the_manuals_examples(fleet, folder):
    assert run_examples("docs/languages.md", fleet.mayfly, folder) >= 3


def test_a_bad_languages_file_stops_the_start(local, folder):
    (folder / "languages.ini").write_text("[c]\nrnu = a\n")
    done = local.run("--languages", folder / "languages.ini", "--", "true", expect=125)
    assert 'line 2: rnu: unknown key; did you mean "run"?' in done.stderr
