"""Lets mini-swe-agent, with its own prompts and a scripted model, fix a bug. Writes a report."""

import json
from pathlib import Path

import yaml
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import builtin_config_dir
from minisweagent.environments import get_environment
from minisweagent.models.test_models import DeterministicModel, make_output

TESTS = "python -m unittest"
COMMANDS = [
    TESTS,
    "echo waiting; sleep 100",
    "sed -i 's/a - b/a + b/' calc.py",
    "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; cat calc.py",
]

usual = yaml.safe_load((builtin_config_dir / "default.yaml").read_text())
own = {"environment_class": "mayfly.integrations.minisweagent.MayflyEnvironment", "timeout": 5}
environment = get_environment(
    usual["environment"] | own | json.loads(Path("environment.json").read_text())
)
model = DeterministicModel(
    outputs=[make_output("", [{"command": c}]) for c in COMMANDS], cost_per_call=0
)
agent = DefaultAgent(
    model, environment, **usual["agent"] | {"cost_limit": 0, "output_path": Path("trajectory.json")}
)
outcome = agent.run("Fix add.")
after = environment.execute({"command": TESTS}, timeout=60)
seen = [message["content"] for message in agent.messages[2:] if message["role"] == "user"]
Path("report.json").write_text(json.dumps({"outcome": outcome, "seen": seen, "after": after}))
