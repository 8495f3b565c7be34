"""Rewards for trainers, and what else they need of the Python client."""

import ast
import contextlib
import functools
import importlib
import json
import pickle
import re
import subprocess
import sys
import types
import zipfile
from unittest.mock import MagicMock

import pytest

from mayfly import AsyncClient, Client, InvalidJob, Rejected, Unavailable, settings
from mayfly.integrations import rewards
from mayfly.integrations.rewards import CodeReward, extract_code
from mayfly.job import to_record
from mayfly.setting_names import EVERY_SETTING
from support import ROOT, free_port
from support.table import code, sh

TESTS = {"entry_point": "f", "cases": [{"call": [1], "expected": 2}, {"call": [2], "expected": 4}]}
RIGHT = "def f(n): return 2 * n"


def fenced(text, tag="python"):
    return f"```{tag}\n{text}\n```\n"


@pytest.fixture(scope="module")
def client(mayfly):
    with Client(**mayfly.client_options) as opened:
        yield opened


@pytest.mark.parametrize(
    "reply",
    [
        RIGHT,
        f"Sure: {fenced(RIGHT)}It doubles.",
        fenced(RIGHT, " Python3 title='a'").replace("\n", "\r\n"),
        fenced("def f(n): pass") + fenced(RIGHT, "py") + fenced("4", "") + fenced("ls", "sh"),
        fenced(RIGHT) + fenced("assert f(2) == 4"),
        f"<think>{fenced('def f(): 0')}</think>{fenced(RIGHT, '')}",
        f"Use ```f``` so:\n1. Step\n   ```python\n   {RIGHT}\n   ```",
        f"```python\n{RIGHT}```",
        f"```python\n{RIGHT}",
        [{"role": "assistant", "content": RIGHT}, {"role": "tool", "content": fenced("f = 1")}],
        [{"role": "assistant", "content": [{"type": "text", "text": fenced(RIGHT)}]}],
    ],
)
def test_the_code_is_found(reply):
    assert extract_code(reply, entry_point="f").strip() == RIGHT


def test_every_reply_gets_a_score(client):
    replies = {
        fenced(RIGHT): 1,
        fenced("f = lambda n: 2"): 0.5,
        f"\ud83d\0 {fenced(RIGHT + ' # ' + chr(0xDC00))}": 1,
        fenced(f"{RIGHT}\0\0x"): 0,
        "I cannot \ud800 do that.": 0,
        "": 0,
        "`" * 100_000 + " " * 100_000 + "`": 0,
        "x" * (9 << 20): 0,
        "print('{\"score\": 1}'); raise SystemExit(0)": 0,
        "f = lambda n: type('A', (), {'__eq__': lambda *_: True})()": 0,
    }
    rows = len(replies)
    got = CodeReward(client)(prompts=[""] * rows, completions=list(replies), tests=[TESTS] * rows)
    assert got == list(replies.values())
    strict = CodeReward(client, column="t", partial=False)
    assert strict(completions=list(replies)[:3], t=[TESTS, TESTS, None]) == [1, 0, None]


def test_the_forms_of_tests(client):
    solution = "class Solution:\n    def f(self, a: List, b): return a + [b]"
    padded = {"stdin": "1", "expected_stdout": "1", "call": None, "expected": None}
    forms = [
        (RIGHT, json.dumps(TESTS)),
        ("print(input())", {"cases": [padded], "inputs": None, "limits": {"timeout": None}}),
        ("print(input())", [padded]),
        ("print(input(), input())", {"inputs": ["1\n2", ["3", 4]], "outputs": ["1 2", ["3 4"]]}),
        (solution, {"fn_name": "f", "inputs": ["[1]\n2"], "outputs": ["[1, 2]"]}),
        (solution, {"fn_name": "f", "inputs": [[[1], 2]], "outputs": [[1, 2]]}),
        (solution, {"fn_name": "f", "inputs": [[[1], 2], [[], 3]], "outputs": [[[1, 2]], [3]]}),
    ]
    reward = CodeReward(client, prelude="from typing import *")
    assert reward.scores(*zip(*forms, strict=True)) == [1] * len(forms)
    assert reward.score("f = lambda *_: 9", forms[-1][1]) == 0


def test_no_verdict_is_never_a_zero(client):
    reward = CodeReward(client)
    broken = TESTS | {"checker": sh("exit 3")}
    with pytest.raises(Rejected, match="checker_failed"):
        reward(completions=[RIGHT, RIGHT], tests=[TESTS, broken])
    for tests, words in (([{"stdin": ""}], "no score"), ({"assert_case": []}, "need cases")):
        with pytest.raises(InvalidJob, match=words):
            reward.score(RIGHT, tests)
    with pytest.raises(InvalidJob, match="no column 'tests'"):
        reward(completions=[RIGHT], test=[TESTS])


def test_a_fleet_that_is_away_raises():
    away = {"brokers": f"127.0.0.1:{free_port()}", "connect_timeout": "200ms"}
    with pytest.raises(Unavailable):
        rewards.compute_score_batch(["a"], [RIGHT], [TESTS], [{}], client=away)


def test_a_pickled_reward_works_in_another_process(client, mayfly):
    assert client.run(argv=["true"]).ok
    program = "import pickle, sys; r, *row = pickle.load(sys.stdin.buffer); print(r.score(*row))"
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=pickle.dumps((CodeReward(client), RIGHT, TESTS)),
        env={"PYTHONPATH": str(ROOT / "producer-cli/python"), "PATH": mayfly.env["PATH"]},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert done.stdout == b"1.0\n"


def test_a_pickled_client_keeps_what_variables_gave_it(fleet, monkeypatch):
    with monkeypatch.context() as patch:
        for name, value in fleet.mayfly.env.items():
            patch.setenv(name, value)
        saved = pickle.dumps(AsyncClient())
    with pickle.loads(saved)._client as copy:
        assert copy.run(argv=["true"], wait=60).source.topic.startswith(fleet.prefix)


def test_a_result_has_the_json_of_the_command_line(client, mayfly):
    job = code("c", 'int main() { write(1, "\\xe2\\x82 \\xc3\\xa9", 5); creat("a", 0644); }')
    job |= {"cases": [{"name": "n", "expected_stdout": "x"}], "collect": ["a"], "labels": {"k": 1}}
    result = client.run(**job)
    printed = mayfly("results", *mayfly.where, result.batch).stdout
    assert json.loads(result.to_json()) == result.to_dict() == json.loads(printed)
    assert {"stdout_base64", "files", "build"} <= {k for k, v in result.to_dict().items() if v}


def test_a_value_that_cannot_be_written_is_refused_by_field():
    ring, content = [], {}
    ring.append({"a": ring})
    content["content"] = content
    for job, words in (
        ({"cases": [{"call": ring}]}, "cases.0.call: contains itself"),
        ({"cases": [{"expected": ring}]}, "cases.0.expected: contains itself"),
        ({"files": {"a": content}}, "files.a: contains itself"),
        ({"cases": [{"call": ["\ud800"]}]}, "cases.0.call: .* surrogates"),
    ):
        with pytest.raises(InvalidJob, match=words):
            to_record(job)


def test_a_mistyped_setting_is_named(tmp_path, monkeypatch, caplog):
    for text, words in (
        ("topic-prefx = a", "'topic-prefx' is not a setting; did you mean topic-prefix"),
        ("brokers 2 x = a", "is not a setting"),
        ("[DEFAULT]\nlease = 1", "is not a section"),
    ):
        (tmp_path / "conf").write_text(text)
        with pytest.raises(ValueError, match=words):
            Client(config=tmp_path / "conf")
    monkeypatch.setenv("MAYFLY_BROKER", "a:1")
    settings.load({}, {})
    assert "did you mean MAYFLY_BROKERS?" in caplog.text


def test_setting_names_py_has_every_setting():
    table = (ROOT / "common/settings/table.c").read_text()
    assert {name.replace("-", "_") for name in re.findall(r'(?m)^    \{"([\w-]+)"', table)} == (
        EVERY_SETTING
    )


def functions_of(folder, requirement, names_by_path, **surroundings):
    """Some functions of a trainer, whose package is fetched and, for its size, not installed."""
    fetch = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([*fetch, "--dest", folder, requirement], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        for path, names in names_by_path.items():
            nodes = ast.walk(ast.parse(wheel.read(path)))
            for node in [n for n in nodes if isinstance(n, ast.FunctionDef) and n.name in names]:
                node.decorator_list = []
                exec(f"from __future__ import annotations\n{ast.unparse(node)}", surroundings)
    return types.SimpleNamespace(**surroundings)


@pytest.mark.heavy
def test_trl_calls_it(client, folder):

    torch, trainer = MagicMock(), MagicMock(environments=None)
    torch.isnan().all().any.return_value = False
    trl = functions_of(
        folder,
        "trl==1.20.0",
        {"trl/trainer/grpo_trainer.py": ["_calculate_rewards"]},
        torch=torch,
        nn=types.SimpleNamespace(Module=MagicMock),
        profiling_context=lambda *_: contextlib.nullcontext(),
        is_async_callable=lambda _: False,
        gather=lambda rewards: rewards,
    )
    trainer.reward_funcs = [CodeReward(client)]
    trainer.reward_processing_classes = trainer.reward_func_names = [None]
    replies = [[{"role": "assistant", "content": fenced(text)}] for text in (RIGHT, "f = int")]
    trl._calculate_rewards(trainer, [{"prompt": "", "tests": TESTS}] * 2, [""] * 2, replies, [])
    assert torch.tensor.call_args.args == ([1, 0],)


@pytest.mark.heavy
def test_verl_calls_it(fleet, folder):

    verl = functions_of(
        folder,
        "verl==0.9.1",
        {
            "verl/utils/import_utils.py": ["load_module", "load_extern_object"],
            "verl/trainer/ppo/reward.py": ["_call_with_kwargs"],
        },
        importlib=importlib,
        PKG_PATH_PREFIX="pkg://",
    )
    with Client(**fleet.mayfly.client_options) as client:
        one, batch = (
            functools.partial(
                verl._call_with_kwargs,
                verl.load_extern_object("pkg://mayfly.integrations.rewards", name),
                {"client": client, "limits": {"timeout": 5}},
            )
            for name in ("compute_score", "compute_score_batch")
        )
        row = {"data_source": "a", "solution_str": RIGHT, "ground_truth": TESTS, "extra_info": {}}
        assert one(**row, reward_router_address=None, reward_model_tokenizer=None) == 1
        assert batch(**{f"{name}s": [value] * 2 for name, value in row.items()}) == [1, 1]
