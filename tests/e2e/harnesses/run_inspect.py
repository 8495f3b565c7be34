"""Runs Inspect's self-check, and then an evaluation whose model is scripted. Prints JSON."""

import asyncio
import json
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv


async def check_all():
    kind = registry_find_sandboxenv("mayfly")
    boxes = await kind.sample_init("check", "mayfly.json", {})
    failures = {}
    for name in self_check.__all__:
        try:
            await getattr(self_check, name)(boxes["default"])
        except Exception as error:
            failures[name] = repr(error)[:300]
    await kind.sample_cleanup("check", None, boxes, False)
    return failures


def model(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call(
            "mockllm", "bash", {"command": "cat given made; hostname"}
        )
    output.usage = ModelUsage()  # Or Inspect downloads a tokenizer.
    return output


failures = asyncio.run(check_all())
sample = Sample(
    "Look.",
    target="1 2 mayfly",
    files={"given": "data:text/plain;base64,MSA="},
    setup="printf '2 ' >made",
)
task = Task(
    [sample], solver=[use_tools(bash()), generate()], scorer=includes(), sandbox="mayfly", epochs=2
)
[log] = eval(task, model=get_model("mockllm/model", custom_outputs=model), display="none")
assert log.status == "success", log.error
accuracy = log.results.scores[0].metrics["accuracy"].value
report = {"checks": len(self_check.__all__), "failures": failures, "accuracy": accuracy}
Path("report.json").write_text(json.dumps(report))
