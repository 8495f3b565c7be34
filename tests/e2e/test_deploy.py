"""The README's commands, the local stack, and the files for container platforms."""

import re
import socket
import subprocess
import sys

import yaml

from support import ROOT, Programs, free_port
from support.basics import clean_environment
from support.examples import run_examples

COMPOSE = ROOT / "deploy/container/compose.yaml"
KUBERNETES = ROOT / "deploy/kubernetes/mayfly.yaml"


def run(*command, expect=0, env=None):
    done = subprocess.run(
        list(map(str, command)),
        env=clean_environment() | (env or {}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def test_quickstart_ends_with_a_result_and_up_can_be_repeated(private_stack):
    stack = private_stack
    done = run(ROOT / "deploy/quickstart", "--dir", stack.folder, "--workers", 2)
    assert done.stdout.splitlines()[-1] == "Hello from a fresh jail, as uid 1000: 6 * 7 = 42"

    before = [stack.pid(name) for name in ("kafka", "redis", "worker-1")]
    stack.local("up", "--workers", 1)
    assert [stack.pid(name) for name in ("kafka", "redis", "worker-1")] == before
    assert not (stack.folder / "worker-2.pid").exists()
    assert run(Programs.path("mayfly"), "run", "--", "echo", "1", env=stack.env).stdout == "1\n"
    url = stack.env["MAYFLY_URL"]
    assert run(Programs.path("mayfly"), "run", "--url", url, "--", "echo", "2").stdout == "2\n"

    (stack.folder / "mine").touch()
    stack.local("down", "--wipe")
    assert sorted(path.name for path in stack.folder.iterdir()) == ["lock", "mine"]


def test_the_readme_examples(fleet, folder):
    assert run_examples("README.md", fleet.mayfly, folder) >= 2


def test_quickstart_installs_the_curl_that_the_readme_uses():
    rows = map(str.split, (ROOT / "deploy/packages.txt").read_text().splitlines())
    assert ["stack", "curl"] in [row[:2] for row in rows]


def test_local_names_a_taken_port_and_a_server_that_fails(private_stack):
    local = [ROOT / "deploy/local", "--dir", private_stack.folder]
    with socket.create_server(("127.0.0.1", private_stack.redis_port)):
        assert "--redis-port" in run(*local, "start", "redis", expect=1).stderr
    private_stack.configure("redis", "no-such-option 1")
    assert "no-such-option" in run(*local, "start", "redis", expect=1).stderr
    private_stack.configure("redis", "")
    private_stack.start("redis")
    assert "other ports" in run(*local, "up", "--redis-port", free_port(), expect=1).stderr
    assert "needs a number" in run(*local, "up", "--workers", "two", expect=1).stderr


def test_local_spares_a_process_that_has_reused_a_recorded_id(private_stack):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (private_stack.folder / "redis.pid").write_text(f"{bystander.pid} 1\n")
        private_stack.local("down")
    assert bystander.returncode == 0


def test_the_validators_accept_the_compose_file_and_the_manifests():
    run("docker-compose", "--file", COMPOSE, "config", "--quiet")
    validator = f"{sys.prefix}/bin/kubernetes-validate"
    report = run(validator, "--strict", KUBERNETES).stdout
    assert report.count("passed") == len(list(yaml.safe_load_all(KUBERNETES.read_text())))


def compose_worker():
    return yaml.safe_load(COMPOSE.read_text())["services"]["worker"]


def manifest(kind):
    return next(item for item in yaml.safe_load_all(KUBERNETES.read_text()) if item["kind"] == kind)


def variables_in(path):
    """Those that the file sets, or offers in a comment."""
    found = dict(re.findall(r"((?:MAYFLY|AWS)_\w+)=(\S+)", (ROOT / "deploy" / path).read_text()))
    assert found
    return found


def test_every_shipped_configuration_passes_the_check_of_a_start():
    image = variables_in("container/Containerfile")
    for variables in (
        image,
        image | compose_worker()["environment"],
        image | manifest("ConfigMap")["data"],
        variables_in("systemd/secrets.env") | {"MAYFLY_CONFIG": ROOT / "deploy/mayfly.conf"},
    ):
        # With nothing else in its environment, and no network on which to use the addresses.
        alone = ["unshare", "--net", "env", "-i", *(f"{k}={v}" for k, v in variables.items())]
        run(*alone, Programs.path("mayfly-worker"), "--check-config", "--user", "nobody")


def test_every_platform_grants_the_same_capabilities():
    (container,) = manifest("Deployment")["spec"]["template"]["spec"]["containers"]
    unit = (ROOT / "deploy/systemd/mayfly-worker.service").read_text()
    assert (
        set(re.findall(r"CAP_(\w+)", unit))
        == set(compose_worker()["cap_add"])
        == set(container["securityContext"]["capabilities"]["add"])
    )


def test_every_link_in_the_manual_leads_to_a_file():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        (page, target)
        for page in pages
        for target in re.findall(r"\[[^]\n]+\]\(([\w./-]+)(?:#[^)]*)?\)", page.read_text())
    ]
    assert links
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []
