"""Inspect, mini-swe-agent and Harbor: the real packages, with scripted models and no network."""

import json
import shutil
import subprocess
import sys

import pytest

from support import ROOT
from support.archives import add_to_oci_layout, debian_system, entry, tar

pytestmark = [pytest.mark.heavy, pytest.mark.conda, pytest.mark.timeout(1200)]

SCRIPTS = ROOT / "tests/e2e/harnesses"
NO_TELEMETRY = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
LOOPBACK_ONLY = ["unshare", "--net", "sh", "-c", 'busybox ip link set lo up && exec "$@"', "sh"]
TEST = b"""import unittest, calc
class Test(unittest.TestCase):
    def test(self): self.assertEqual(calc.add(2, 3), 5)
"""
REPOSITORY = tar(
    entry("testbed/calc.py", b"def add(a, b): return a - b\n"), entry("testbed/test_calc.py", TEST)
)


@pytest.fixture(scope="module")
def harness(local, tmp_path_factory):
    """Runs the harnesses' Python in a folder, with the client installed as a user would have it."""
    tools = subprocess.check_output(
        ["bash", "-c", f"source {ROOT}/deploy/lib.sh; harness_tools"], text=True
    )
    work = tmp_path_factory.mktemp("harnesses")
    shutil.copytree(ROOT / "producer-cli/python", work / "source")
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    subprocess.run([*install, "--target", work / "site", work / "source"], check=True)
    shutil.copy(SCRIPTS / "sitecustomize.py", work / "site")
    add_to_oci_layout(
        work / "layout", "v1", [debian_system().read_bytes(), REPOSITORY], WorkingDir="/testbed"
    )
    local("image", "import", "team/repository:1", work / "layout", timeout=600)

    def run(folder, *arguments):
        env = {
            "PATH": local.env["PATH"],
            "HOME": folder,
            "PYTHONPATH": work / "site",
            "OUTBOUND_LOG": folder / "outbound",
        }
        command = [*LOOPBACK_ONLY, f"{tools.strip()}/bin/python", *arguments]
        done = subprocess.run(
            command,
            cwd=folder,
            env=env | NO_TELEMETRY,
            input="",
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        assert not env["OUTBOUND_LOG"].exists(), env["OUTBOUND_LOG"].read_text()

    return run


@pytest.fixture
def client(local):
    return json.loads(json.dumps(local.using(allow_root=True).client_options, default=str))


def report(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.mark.parametrize("has_root", [True, False])
def test_inspects_self_check_and_an_evaluation(harness, client, folder, has_root):
    job = (
        {"image": "team/repository:1", "writable_root": True, "workdir": "/home/mayfly"}
        if has_root
        else {}
    )
    (folder / "mayfly.json").write_text(json.dumps({"client": client, "job": job}))
    harness(folder, SCRIPTS / "run_inspect.py")
    found = report(folder)
    assert (found["checks"], found["accuracy"]) == (50, 1)
    # Three checks add a user.
    assert len(found["failures"]) == (0 if has_root else 3), found["failures"]
    assert all("user" in name for name in found["failures"])


def test_mini_swe_agent_fixes_a_bug(harness, client, folder):
    config = {"client": client, "image": "team/repository:1", "cwd": "/testbed"}
    (folder / "environment.json").write_text(json.dumps(config))
    harness(folder, SCRIPTS / "run_mini.py")
    found = report(folder)
    failing, slow, _ = found["seen"]
    assert "<returncode>1<" in failing
    assert "-1 != 5" in failing
    assert "<returncode>-1<" in slow
    assert "waiting" in slow
    assert found["outcome"] == {
        "exit_status": "Submitted",
        "submission": "def add(a, b): return a + b\n",
    }
    assert found["after"]["returncode"] == 0, found["after"]
    assert "state_dir" not in (folder / "trajectory.json").read_text()


def test_harbor_reads_the_reward_of_a_task_with_a_prebuilt_image(harness, client, folder):
    files = {
        "instruction.md": "Fix add.",
        "task.toml": '[environment]\ndocker_image = "team/repository:1"\n'
        'network_mode = "no-network"\n',
        "solution/solve.sh": "#!/bin/bash\nsed -i 's/a - b/a + b/' calc.py\n",
        "tests/test.sh": "#!/bin/bash\npython -m unittest\n"
        "echo $((! $?)) >/logs/verifier/reward.txt\n",
    }
    for name, text in files.items():
        (folder / "task" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "task" / name).write_text(text)
    (folder / "task/environment").mkdir()
    for agent, reward in ("oracle", 1), ("nop", 0):
        flags = [
            "--env",
            "mayfly.integrations.harbor:HarborEnvironment",
            "--ek",
            f"client={json.dumps(client)}",
        ]
        flags += ["--path", "task", "--agent", agent, "--jobs-dir", agent, "--yes"]
        harness(folder, "-c", "from harbor.cli.main import app; app()", "run", *flags)
        [trial] = (json.loads(path.read_text()) for path in folder.glob(f"{agent}/*/*/result.json"))
        assert trial["exception_info"] is None
        assert trial["verifier_result"]["rewards"] == {"reward": reward}
