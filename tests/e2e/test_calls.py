"""Cases that call a function, whose value is compared outside the jail."""

import math

import pytest

from mayfly import Client
from support.table import Has, check, code, gives, refused, run_table

BIG = 10**30 + 1


def calls(language, text, *pairs, entry_point="f", **fields):
    cases = [{"call": arguments, "expected": value} for arguments, value in pairs]
    return code(language, text, entry_point=entry_point, cases=cases, **fields)


def py(text, *pairs, **fields):
    return calls("python", text, *pairs, **fields)


def js(text, *pairs, **fields):
    return calls("javascript", text, *pairs, **fields)


def wrong(job, reason="value_differs", **expected):
    return gives(job, "wrong_answer", reason=reason, score=0, **expected)


def returns(expression, value, **fields):
    return py(f"def f(): return {expression}", ([], value), **fields)


SAME = [
    ([v], v) for v in (None, True, "é\0\n", [], {"a": [1.5]}, BIG, -math.inf, math.nan, 2**60 + 1)
]
REALS = [sign * 1.1 * 10.0**power for power in range(-30, 30) for sign in (1, -1)]
METHOD = "class Solution:\n    def twice(self, n): print('busy'); return 2 * n\n"
MERGE = METHOD.replace("twice", "merge")

PYTHON = {
    "values-pass-through": gives(py("f = lambda v: v", *SAME), score=1, cases_passed=len(SAME)),
    "method": gives(
        py(METHOD, ([2], 4), entry_point="Solution.twice"), stdout="busy\n", cases__returned=["4"]
    ),
    "method-by-its-own-name": gives(py(METHOD, ([2], 4), entry_point="twice")),
    "method-beats-an-import": gives(
        py(
            "from heapq import *\n" + MERGE,
            ([2], 4),
            entry_point="merge",
        )
    ),
    "function-beats-a-method": gives(
        py(METHOD + "twice = lambda n: 0", ([2], 0), entry_point="twice")
    ),
    "main-block-stays-shut": gives(py("f = int\nif __name__ == '__main__': input()", ([], 0))),
    "closes-stdout": gives(py("import os\ndef f(): os.close(1); os.chdir('/')", ([], None))),
    "coroutine": gives(py("async def f(): return 1", ([], 1))),
    "imports-a-file": gives(py("from lib import f", ([], 0), files={"lib.py": "f = int"})),
    "tuples-and-sets": gives(returns("((1, 2), {10, 9}, frozenset())", [[1, 2], [9, 10], []])),
    "keys": gives(returns("{1: 'a', (2, 3): 'b', None: 0}", {"null": 0, "[2,3]": "b", "1": "a"})),
    "numpy": gives(returns("__import__('numpy').eye(2, dtype=int)", [[1, 0], [0, 1]])),
    "huge-integer": gives(returns("len(str(10**5000)), 10**4000", [5001, 10**4000])),
    "tagged-arguments": gives(
        py(
            "f = lambda *a: repr(a)",
            ([{"$tuple": [1]}, {"$set": [2]}, {"$dict": [[3, 4]]}], "((1,), {2}, {3: 4})"),
        )
    ),
    "floats-with-exponents": gives(
        py("f = lambda *a: [repr(x) for x in a]", (REALS, [repr(x) for x in REALS]))
    ),
    "whole-float": gives(returns("2.0", 2)),
    "tolerance": gives(returns("[0.1 + 0.2]", [0.3], compare={"float": 1e-9})),
    "no-tolerance": wrong(returns("0.1 + 0.2", 0.3)),
    "integers-are-exact": wrong(returns("10**30", BIG, compare={"float": 1e-6})),
    "true-is-not-one": wrong(returns("1", True)),
    "digits-are-not-a-number": wrong(returns(f"'{BIG}'", BIG)),
    "a-set-does-not-hide-order": wrong(returns("{1, 2}", [2, 1])),
    "says-where": wrong(
        returns("[0, {'a': 5}]", [0, {"a": 777}]),
        message=Has('The call returned a wrong value: [0,{"a":5}], which differs at [1].a.'),
    ),
    "equals-everything": wrong(
        returns("type('A', (), {'__eq__': lambda *_: True})()", 1),
        "no_value",
        stderr=Has("no JSON form"),
    ),
    "exits-early": wrong(py("def f(): raise SystemExit(0)", ([], None)), "no_value"),
    "patches-json": wrong(
        py(
            "import json\njson.dumps = json.JSONEncoder.iterencode = lambda *_, **__: '1'\nf = int",
            ([], 1),
        )
    ),
    "raises": gives(py("def f(): 1 / 0", ([], 1)), "failed", stderr=Has("ZeroDivision"), score=0),
    "lacks-the-function": gives(py("", ([], 1)), "failed", stderr=Has("'f'"), score=0),
    "nothing-expected": gives(
        code("python", "f = int", entry_point="f", cases=[{"call": ["7"]}], collect=[".*", "*"]),
        cases__returned=["7"],
        score=None,
        files=[],
    ),
    "warm": gives(returns("1", 1, warm=True), warm=True),
    "under-gvisor": gives(returns("1", 1, runtime="gvisor")),
    "in-c": refused(calls("c", "", ([], 1)), "entry_point_unsupported"),
}

JAVASCRIPT = {
    "js-values-pass-through": gives(js("const f = v => v", *SAME), score=1),
    "js-declared": gives(
        js("function f(a, b) { console.log(1); return a + b } // end", ([1, 2], 3))
    ),
    "js-exported": gives(js("module.exports = { f: async () => require('os').EOL }", ([], "\n"))),
    "js-returns-early": gives(js("exports.f = () => 1; return", ([], 1))),
    "js-module": gives(js("import { EOL } from 'os'; export const f = () => EOL", ([], "\n"))),
    "js-method": gives(
        js("class Solution { n = 2; f() { return this.n } }", ([], 2), entry_point="Solution.f")
    ),
    "js-collections": gives(
        js(
            "var f = () => [new Set([10, 9]), new Map([[1, 2n]]), new Int8Array(1), undefined]",
            ([], [[9, 10], {"1": 2}, [0], None]),
        )
    ),
    "js-large-numbers": gives(
        js("const f = (a, b) => a * b", ([2**30, 2**30], 2**60), ([2**33, 2**33], 2.0**66)), score=1
    ),
    "js-opaque-objects": gives(
        js(
            "const f = n => [new Date(), /x/, new Error(), [1].values(), (function* () {})()][n]",
            *(([n], {}) for n in range(5)),
        ),
        "wrong_answer",
        cases__reason=["no_value"] * 5,
    ),
    "js-lacks-the-function": gives(js("", (["1"], 1), entry_point="parseInt"), "failed", score=0),
    "js-name-of-every-object": gives(js("const valueOf = () => 1", ([], 1), entry_point="valueOf")),
    "js-exits-early": wrong(js("const f = () => process.exit(0)", ([], None)), "no_value"),
    "js-patches-json": wrong(js("JSON.stringify = () => '\"a\"'; var f = () => 'b'", ([], "a"))),
    "js-throws": gives(js("const f = () => null.x", ([], 1)), "failed", stderr=Has("TypeError")),
}

TABLE = PYTHON | JAVASCRIPT


@pytest.fixture(scope="module")
def results(local):
    return run_table(local, TABLE)


@pytest.mark.parametrize("name", TABLE)
def test_call(results, name):
    check(results[name], TABLE[name])


def test_a_big_integer_survives_kafka_and_a_replay(fleet):
    result = fleet.mayfly.job(**py("f = lambda n: n + 1", ([BIG], BIG + 1)))
    check(result, gives({}, cases__returned=[str(BIG + 1)]))
    where = ("--batch", result["batch"], result["id"])
    assert f"[{BIG}]" in fleet.mayfly("show", "--json", *where).stdout
    fleet.mayfly("replay", *where)


def test_python_values_keep_their_types(mayfly):
    value = [(1, {2, 10}), {3: None, (4, 5): BIG}, {1, "a"}]
    cases = [{"call": [value], "expected": value}, {"call": [None], "expected": None}]
    with Client(**mayfly.client_options) as client:
        text = f"def f(v):\n    assert v in (None, {value!r})\n    return v"
        result = client.run(code=text, entry_point="f", cases=cases)
    assert (result.score, result.cases_judged) == (1, 2), result
