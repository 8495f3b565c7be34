"""Rewards for code, as TRL's GRPO trainer and verl call them. docs/scoring.md is the guide.

A reward is the job's score, which is worked out beyond the program's reach. When there is no
verdict, these raise: a 0 would punish the model for a fault that is not its own.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from typing_extensions import Unpack

from mayfly.client import Client
from mayfly.errors import InvalidJob
from mayfly.integrations.replies import Reply, extract_code
from mayfly.job import Job
from mayfly.result import Result

__all__ = ["CodeReward", "code_reward", "compute_score", "compute_score_batch", "extract_code"]

CODE_MAX_BYTES = 1 << 20  # Without this, a long enough reply would make its job invalid.
LIMITS = {"timeout": 10, "output": "16k"}  # Output is compared whole, however little is kept.

# APPS and its heirs wrap the value of a call in a list for some problems, and do not say which.
WRAPPED_OR_NOT = """
import json, sys
wanted = json.load(open(sys.argv[3]))
try:
    got = json.load(open(sys.argv[2]))
except Exception:
    sys.exit(1)
sys.exit(wanted not in (got, [got]))
"""


def _lines(value: Any) -> Any:
    return value if isinstance(value, str | bytes | int) else "\n".join(map(str, value)) + "\n"


def _from_pairs(given: dict[str, Any]) -> dict[str, Any]:
    """From {"inputs", "outputs", "fn_name"}, the form of APPS, TACO and verl's data sets."""
    inputs, outputs = given.pop("inputs"), given.pop("outputs", [])
    if len(inputs) != len(outputs):
        raise InvalidJob(f"the tests have {len(inputs)} inputs, but {len(outputs)} outputs")
    pairs = list(zip(inputs, outputs, strict=True))
    if not (name := given.pop("fn_name", None)):
        return {"cases": [{"stdin": _lines(a), "expected_stdout": _lines(b)} for a, b in pairs]}
    job: dict[str, Any] = {"entry_point": name}
    if all(isinstance(each, str) for each in inputs):  # Each line is the JSON of one argument.
        pairs = [
            (
                [json.loads(line) for line in a.split("\n") if line.strip()],
                json.loads(b) if isinstance(b, str) else b,
            )
            for a, b in pairs
        ]
    elif all(isinstance(each, list) and len(each) == 1 for each in outputs):
        job["checker"] = {"language": "python", "code": WRAPPED_OR_NOT}
    return job | {"cases": [{"call": a, "expected": b} for a, b in pairs]}


def _without_padding(value: Any) -> Any:
    """A table gives each row the keys of all rows, as None, and may turn lists into arrays."""
    if not isinstance(value, Mapping):
        return value.tolist() if hasattr(value, "tolist") else value
    return {
        key: each.tolist() if hasattr(each, "tolist") else each
        for key, each in value.items()
        if each is not None or (key == "expected" and value.get("call") is not None)
    }


def _fields_of(tests: object) -> dict[str, Any]:
    given = _without_padding(json.loads(tests) if isinstance(tests, str | bytes) else tests)
    if isinstance(given, list | tuple):
        given = {"cases": given}
    if not isinstance(given, dict) or not given.keys() & {"cases", "inputs"}:
        raise InvalidJob("the tests need cases, or inputs and outputs")
    if "inputs" in given:
        made = _from_pairs(given)
        return made | given
    return given | {"cases": list(map(_without_padding, given["cases"]))}


@functools.cache
def _shared_client(options: str) -> Client:
    return Client(**json.loads(options))


class CodeReward:
    """Scores replies from 0 to 1. An instance is a reward function for TRL, and can be pickled.

    `client` is a Client, or its arguments. `column` names the data set's tests. Without `partial`
    a reward is 0 or 1. `prelude` goes before each program. The rest are fields for every job.
    """

    def __init__(
        self,
        client: Client | Mapping[str, object] | None = None,
        *,
        column: str = "tests",
        partial: bool = True,
        prelude: str = "",
        **job: Unpack[Job],
    ) -> None:
        self.__name__ = "code_reward"  # TRL logs it under this name.
        self._client = client
        self.column, self.partial, self.prelude = column, partial, prelude
        self.job: dict[str, Any] = {"language": "python", "stop_on_failure": not partial, **job}

    @property
    def client(self) -> Client:
        if isinstance(self._client, Client):
            return self._client
        return _shared_client(json.dumps(dict(self._client or {}), default=str, sort_keys=True))

    def _job(self, reply: Reply, tests: object) -> Job | None:
        """None if the reply has no program that could be run."""
        fields = _fields_of(tests)
        job = self.job | fields
        job["limits"] = {**LIMITS, **self.job.get("limits", {})}
        job["limits"] |= _without_padding(fields.get("limits", {}))
        code = extract_code(reply, job["language"], job.get("entry_point"))
        if not code.strip() or len(code.encode()) > CODE_MAX_BYTES:
            return None
        return cast(Job, job | {"code": f"{self.prelude}\n{code}" if self.prelude else code})

    def _reward(self, result: Result) -> float:
        passed = result.ok  # It raises if there is no verdict.
        if result.score is None:
            raise InvalidJob("no case has an expected output or value, so there is no score")
        return result.score if self.partial else float(passed)

    def score(self, reply: Reply, tests: object) -> float:
        job = self._job(reply, tests)
        return self._reward(self.client.run(**job)) if job else 0.0

    def scores(self, replies: Iterable[Reply], tests: Iterable[object]) -> list[float]:
        """Runs them all at once, as one batch."""
        jobs = [self._job(*pair) for pair in zip(replies, tests, strict=True)]
        results = self.client.map([job for job in jobs if job], ordered=True)
        with contextlib.closing(results):  # After a fault, this cancels the rest.
            return [self._reward(next(results)) if job else 0.0 for job in jobs]

    def __call__(self, completions: Sequence[Reply], **columns: Any) -> list[float | None]:
        """A row whose tests are None gets None, which tells TRL that this reward does not apply."""
        if self.column not in columns:
            raise InvalidJob(f"the data set has no column {self.column!r}; name it with column=")
        tests = columns[self.column]
        rows = [row for row in zip(completions, tests, strict=True) if row[1] is not None]
        scores = iter(self.scores([row[0] for row in rows], [row[1] for row in rows]))
        return [None if each is None else next(scores) for each in tests]


code_reward = CodeReward()


def _for_verl(options: Mapping[str, Any]) -> CodeReward:
    """verl adds keywords of its own, such as reward_router_address, to the user's."""
    return CodeReward(**{k: v for k, v in options.items() if not k.startswith("reward_")})


def compute_score(
    data_source: object,
    solution_str: str,
    ground_truth: object,
    extra_info: object = None,
    **options: Any,
) -> float:
    """For verl. `ground_truth` is the tests, and `options` are those of CodeReward."""
    del data_source, extra_info
    return _for_verl(options).score(solution_str, ground_truth)


def compute_score_batch(
    data_sources: object,
    solution_strs: Iterable[str],
    ground_truths: Iterable[object],
    extra_infos: object = None,
    **options: Any,
) -> list[float]:
    """For verl's `batch` reward manager."""
    del data_sources, extra_infos
    return _for_verl(options).scores(solution_strs, ground_truths)
