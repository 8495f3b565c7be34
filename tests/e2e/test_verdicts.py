"""Languages behave as on a contest judge, and use the limits that the job was given."""

import pytest

from support.table import Has, check, code, gives, python, refused, run_table, sh

pytestmark = pytest.mark.compiles

SMALL = {"limits": {"memory": "256m"}}
BRIEF = {"limits": {"timeout": 0.5}}
NOEXEC = Has("noexec", "scratch_exec")


def java(body, before="", **fields):
    main = f"public static void main(String[] a) throws Exception {{ {body} }}"
    return code("java", f"import java.util.*;\nclass Problem {{ {before} {main} }}", **fields)


def go(body, before="", **fields):
    return code("go", f'package main\nimport "fmt"\n{before}\nfunc main() {{ {body} }}', **fields)


def node(text, **fields):
    return code("javascript", text, **fields)


JAVA_CLASSES = """
interface Aa { static void main() {} }
class Ab { String main = "([Ljava/lang/String;)V"; void main(String[] a) {} }
class Zebra {
    static class Inner { public static void main(String[] a) { System.out.println("inner"); } }
    public static void main(String... a) {
        new Runnable() { public void run() { System.out.println(Lib.NAME); } }.run();
    }
}
"""
JAVA_LIBRARY = """public class Lib {
    static String NAME = "outer";
    public static void main(String[] a) { System.out.println("library"); }
}"""

ENTRY = {
    "java-asserts": gives(java("assert 1 + 1 == 3;"), "failed", stderr=Has("AssertionError")),
    "java-entry-class": gives(
        code("java", JAVA_CLASSES, files={"Lib.java": JAVA_LIBRARY}), stdout="outer\n"
    ),
    "java-saved-on-windows": gives(
        code("java", "\ufeffpublic class A\r\n{ public static void main(String[] a) {} }\r\n")
    ),
    "java-without-main": gives(code("java", "class Solution { int main; }"), "build_failed"),
    "go-without-main": gives(
        code("go", "package solution\nfunc F() {}", cases=[{}]), "build_failed", fault="program"
    ),
    "rust-library": gives(code("rust", '#![crate_type = "lib"]\npub fn f() {}'), "build_failed"),
    "c-without-main": gives(code("c", "int f(void) { return 1; }"), "build_failed"),
    "no-code-at-all": gives(python("", cases=[{"expected_stdout": "1"}]), "wrong_answer"),
    "es-module": gives(
        node("import { EOL } from 'os'; console.log(await Promise.resolve(EOL.length))"),
        stdout="1\n",
        stderr="",
    ),
    "es-module-by-name": gives(code("mjs", "console.log(typeof require)"), stdout="undefined\n"),
    "commonjs-by-name": gives(
        code("cjs", "console.log(typeof require)", files={"package.json": '{"type": "module"}'}),
        stdout="function\n",
    ),
}

TWO_CASES = {"cases": [{"expected_stdout": "1"}] * 2}
UNPARSED = {"status": "build_failed", "reason": "compile_error", "cases__status": ["skipped"] * 2}
PARSED = {"status": "failed", "build": None, "cases__status": ["failed"] * 2}

SYNTAX = {
    "python-syntax": gives(
        python("print(1)\nprint(", **TWO_CASES),
        **UNPARSED,
        score=0,
        message=Has("SyntaxError"),
        build__stderr=Has('"main.py", line 2'),
    ),
    "python-indentation": gives(python("if 1:\nprint(1)", **TWO_CASES), **UNPARSED),
    "python-return-outside": gives(python("return 1", **TWO_CASES), **UNPARSED),
    "python-syntax-in-a-call": gives(
        python("def f(:", entry_point="f", cases=[{"call": [], "expected": 1}] * 2), **UNPARSED
    ),
    "python-syntax-without-cases": gives(python("print("), "failed"),
    "python-raises-a-syntax-error": gives(python("\ufeffeval('(')", **TWO_CASES), **PARSED),
    "node-syntax": gives(
        node("\nconsole.log(1", **TWO_CASES), **UNPARSED, build__stderr=Has("main.js:2")
    ),
    "module-syntax": gives(node("import 'fs'; console.log(1", **TWO_CASES), **UNPARSED),
    "module-by-name-syntax": gives(code("mjs", "with (1) {}", **TWO_CASES), **UNPARSED),
    "node-raises-a-syntax-error": gives(node("#!/bin/node\nJSON.parse('')", **TWO_CASES), **PARSED),
    "module-throws": gives(node("\ufeffimport 'fs'; throw 1", **TWO_CASES), **PARSED),
    "module-awaits-and-throws": gives(node("console.log(await 1); throw 1", **TWO_CASES), **PARSED),
    "module-awaits": gives(node("console.log(await Promise.resolve(1))", **TWO_CASES)),
}

JUDGED = """#include <stdio.h>
int main() {
#ifdef ONLINE_JUDGE
    puts("judge");
#endif
}"""
ON_A_JUDGE = {"cases": [{"expected_stdout": "judge"}]}

CONTEST = {
    "c-on-a-judge": gives(code("c", JUDGED, **ON_A_JUDGE)),
    "cpp-on-a-judge": gives(code("cpp", JUDGED, **ON_A_JUDGE)),
    "c-with-a-name-of-libcs": gives(code("c", "int getenv; int main() { return getenv; }")),
    "c-without-cases": gives(code("c", JUDGED), stdout=""),
    "java-on-a-judge": gives(
        java('if (Boolean.getBoolean("ONLINE_JUDGE")) System.out.print("judge");', **ON_A_JUDGE)
    ),
}

C_DEEP = """#include <stdio.h>
int f(int n) { volatile char pad[64]; pad[0] = 1; return n ? f(n - 1) + pad[0] : 0; }
int main() { printf("%d", f(1000000)); }"""
RUST_DEEP = """
fn f(n: u32) -> u32 { let p = [1u8; 64]; if n == 0 { 0 } else {
    f(n - 1) + unsafe { std::ptr::read_volatile(&p) }[0] as u32 } }
fn main() { print!("{}", f(1000000)); }"""
PYTHON_DEEP = """import functools, sys
sys.setrecursionlimit(10**6)
f = functools.cache(lambda n: n and f(n - 1) + 1)
print(f(100000))"""
NODE_DEEP = "const f = n => n && f(n - 1) + 1; console.log(f(1e6))"

STACK = {
    "c-deep": gives(code("c", C_DEEP), stdout="1000000"),
    "c-deeper-than-its-stack": gives(code("c", C_DEEP, limits={"stack": "8m"}), "signaled"),
    "rust-deep": gives(code("rust", RUST_DEEP), stdout="1000000"),
    "python-deep": gives(python(PYTHON_DEEP), stdout="100000\n"),
    "node-deep": gives(node(NODE_DEEP), stdout="1000000\n"),
    "node-deeper-than-its-stack": gives(
        node(NODE_DEEP, limits={"stack": "1m"}), "failed", stderr=Has("RangeError")
    ),
    "java-deep": gives(
        java(
            "System.out.print(f(2000000));", "static long f(int n) { return n < 1 ? 0 : f(n-1)+1; }"
        ),
        stdout="2000000",
    ),
    "java-endless": gives(java("main(a);", **SMALL), "failed", stderr=Has("StackOverflowError")),
    "half-of-memory": gives(sh("ulimit -s", **SMALL), stdout="131072\n"),
    "at-least-8m": gives(sh("ulimit -s", limits={"memory": "12m"}), stdout="8192\n"),
    "too-small": refused(sh("", limits={"stack": "4k"}), "limit_too_low", "limits.stack"),
}

JAVA_GARBAGE = """
int[] keep = new int[42000000]; int[][] ring = new int[64][];
for (int i = 0; i < 20000; i++) ring[i % 64] = new int[25000];
System.out.print(keep.length);"""
GO_GARBAGE = """
keep := make([]byte, 170<<20)
for i := range keep { keep[i] = 1 }
for i := 0; i < 600; i++ { s = make([]byte, 1<<20); for j := 0; j < len(s); j += 4096 { s[j] = 1 } }
fmt.Print(keep[0])"""
NODE_GARBAGE = """
const keep = Array.from({ length: 1100 }, () => new Array(12500).fill(1.5)), ring = [];
for (let i = 0; i < 4000; i++) ring[i % 200] = new Array(12500).fill(i);
console.log(keep.length)"""
OUT_OF_MEMORY = {"status": "memory_limit", "limits_hit": ["memory"]}

MEMORY = {
    "java-garbage": gives(java(JAVA_GARBAGE, **SMALL), stdout="42000000"),
    "go-garbage": gives(go(GO_GARBAGE, "var s []byte", **SMALL), stdout="1"),
    "node-garbage": gives(node(NODE_GARBAGE, **SMALL), stdout="1100\n"),
    "java-heap": gives(java("long[] x = new long[1 << 28];", **SMALL), **OUT_OF_MEMORY),
    "node-heap": gives(
        node("for (const a = []; ; ) a.push(new Array(9999).fill(0))", **SMALL), **OUT_OF_MEMORY
    ),
    "python-asks-for-too-much": gives(python("[0] * 10**14"), **OUT_OF_MEMORY),
    "cpp-asks-for-too-much": gives(
        code("cpp", "int main() { char *volatile p = new char[1L << 50]; }"), **OUT_OF_MEMORY
    ),
    "python-fails-after-coping": gives(
        python("try: [0] * 10**14\nexcept MemoryError: assert False"), "failed"
    ),
}

CPP_PRINTS = """#include <iostream>
int main() { std::ios::sync_with_stdio(false); std::cout << "a"; for (volatile int i = 1; i;); }"""
C_FILLS = """#include <stdio.h>
volatile char a[1 << 30];
int main() { puts("a"); for (int i = 0;; i += 4096) a[i] = 1; }"""
LOOPS = "\nwhile True: pass"

NODE_MIXES = """
console.log("é", { a: 1 }); console.group(); console.log("in"); console.groupEnd();
process.stdout.write("stream\\n");
const write = process.stdout.write;
process.stdout.write = (text) => write.call(process.stdout, text.toUpperCase());
console.log("caught")"""
NODE_THREAD = """
const { Worker, isMainThread } = require("worker_threads");
if (!isMainThread) console.log("thread");
else new Worker(__filename, { stdout: true }).stdout.on("data", (t) => console.log(`[${t}]`))"""

OUTPUT = {
    "node-console-and-stream": gives(node(NODE_MIXES), stdout="é { a: 1 }\n  in\nstream\nCAUGHT\n"),
    "node-console-in-a-thread": gives(node(NODE_THREAD), stdout="[thread\n]\n"),
    "node-console-after-a-child": gives(
        node("require('child_process').fork('a.js'); console.log('x'.repeat(6e5))")
        | {"files": {"a.js": "process.stdout._handle.setBlocking(false)"}},
        stdout_bytes=600001,
    ),
    "node-exits": gives(node("console.log('x'.repeat(6e5)); process.exit()"), stdout_bytes=600001),
    "node-in-a-script-exits": gives(
        sh("node -e \"console.log('x'.repeat(6e5)); process.exit()\""), stdout_bytes=600001
    ),
    "python-exits": gives(python("import os; print('a', end=''); os._exit(0)"), stdout="a"),
    "python-times-out": gives(python("print('a')" + LOOPS, **BRIEF), "timeout", stdout="a\n"),
    "python-prints-much": gives(
        python("for _ in range(9001): print()" + LOOPS, **BRIEF), "timeout", stdout_bytes=9001
    ),
    "python-in-a-script": gives(
        sh(f"python3 -c 'print(1){LOOPS}'", **BRIEF), "timeout", stdout="1\n"
    ),
    "python-out-of-memory": gives(
        python("print('a'); b'x' * 10**9", **SMALL), "memory_limit", stdout="a\n"
    ),
    "python-with-its-own-path": gives(
        python("import m" + LOOPS, files={"lib/m.py": "print(1)"}, env={"PYTHONPATH": "lib"})
        | BRIEF,
        "timeout",
        stdout="1\n",
    ),
    "cpp-times-out": gives(code("cpp", CPP_PRINTS, cases=[{}], **BRIEF), "timeout", stdout="a"),
    "c-out-of-memory": gives(code("c", C_FILLS, **SMALL), "memory_limit", stdout="a\n"),
}

SEED = "import sys; print(sys.flags.hash_randomization)"
COMPILE = "echo 'int main() {}' >a.c; gcc a.c;"

MACHINE = {
    "hash-seed-is-fixed": gives(python(SEED), stdout="0\n"),
    "hash-seed-in-a-command": gives({"argv": ["python3", "-c", SEED]}, stdout="0\n"),
    "hash-seed-of-its-own": gives(python(SEED, env={"PYTHONHASHSEED": "random"}), stdout="1\n"),
    "noexec-in-a-shell": gives(sh(COMPILE + "./a.out"), "failed", message=NOEXEC),
    "noexec-and-goes-on": gives(sh(COMPILE + "./a.out; echo done"), message=NOEXEC),
    "noexec-in-make": gives(sh(COMPILE + "echo 'a:;./a.out' | make -f-"), "failed", message=NOEXEC),
    "noexec-in-go-run": gives(
        sh("echo 'package main; func main() {}' >a.go; PATH=$PATH:/usr/local/go/bin go run a.go"),
        "failed",
        message=NOEXEC,
    ),
    "noexec-in-node": gives(
        node("require('fs').copyFileSync('/bin/true', 't'); require('child_process').spawn('./t')"),
        "failed",
        message=NOEXEC,
    ),
    "another-denial": gives(
        sh("cat /proc/1/environ /proc/self/clear_refs"),
        "failed",
        message="The program exited with code 1.",
    ),
}

TABLE = ENTRY | SYNTAX | CONTEST | STACK | MEMORY | OUTPUT | MACHINE


@pytest.fixture(scope="module")
def results(local):
    return run_table(local, TABLE, timeout=600)


@pytest.mark.parametrize("name", TABLE)
def test_verdict(results, name):
    check(results[name], TABLE[name])
