"""The command line and the Python client, with only a URL and a token."""

import json
import signal
import subprocess
import sys
import uuid

import pytest

from mayfly import Client, Unavailable
from support import ROOT, Mayfly, free_port, open_folder, wait_until
from support.basics import clean_environment
from support.gateway import Gateway, tenants_file

FOREVER = {"argv": ["sleep", "100"], "limits": {"timeout": 100}}


@pytest.fixture(scope="module")
def gateway(either):
    with open_folder() as folder:
        tenants = tenants_file(folder / "t.ini", ann="")
        with Gateway.open(either, "--tenants", tenants) as opened:
            yield opened


@pytest.fixture
def remote(gateway):
    """Has no Kafka, Redis or blob store to fall back on."""
    return Mayfly({"url": gateway.url, "token": "token-of-ann", "state_dir": "/dev/null/none"})


def test_the_command_line_runs_and_reads_a_batch(remote):
    assert remote.run("-i", "--", "sh", "-c", "cat; exit 3", input="hi", expect=3).stdout == "hi"
    batch = f"a b/{uuid.uuid4().hex}"
    results = remote.submit([{"argv": ["echo", str(n)]} for n in range(5)], "--batch", batch)
    assert [(r["stdout"], r["batch"]) for r in results] == [(f"{n}\n", batch) for n in range(5)]
    again = [json.loads(line) for line in remote("results", batch).stdout.splitlines()]
    assert sorted(again, key=lambda result: result["id"]) == results
    assert "refuses the token" in remote.using(token="x").run("--", "true", expect=125).stderr


def test_the_python_client_needs_no_kafka_library(remote):
    program = """
import sys
sys.modules.update(confluent_kafka=None, redis=None)
from mayfly import Client
with Client() as client:
    print(client.run(code="print(6 * 7)").stdout.strip())
    jobs = ({"argv": ["printf", str(n)]} for n in range(3))
    print([result.stdout for result in client.map(jobs, ordered=True)])
"""
    env = remote.env | {"PYTHONPATH": str(ROOT / "producer-cli/python")}
    done = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, check=False
    )
    assert done.stdout == b"42\n['0', '1', '2']\n", done.stderr


def test_a_url_variable_yields_to_brokers_and_to_local(fleet):
    dead = f"http://127.0.0.1:{free_port()}/t/hidden"
    fleet.mayfly.using(url=dead).run("--", "true")
    Mayfly(fleet.own_folders | {"url": dead}, local=True).run("--", "true")
    said = fleet.mayfly.run("--url", dead, "--", "true", expect=125).stderr
    assert "cannot reach the gateway" in said
    assert "hidden" not in said


@pytest.mark.heavy
def test_every_other_command(remote, folder):
    (folder / "big").write_bytes(data := bytes(range(256)) * 40000)
    options = ("--file", f"{folder}/big:big", "--collect", "copy", "-o", folder, "--id", "cp")
    remote.run(*options, "--batch", "one", "--session", "s", "--", "cp", "big", "copy")
    assert (folder / "copy").read_bytes() == data
    assert json.loads(remote("show", "--json", "cp").stdout)["job"]["batch"] == "one"
    assert len(remote("log", "--session", "s", "--json").stdout.splitlines()) == 1
    assert "match" in remote("replay", "--batch", "one", "cp").stdout

    lines = "".join(json.dumps(job) + "\n" for job in ({"argv": ["true"]}, FOREVER))
    batch = remote("submit", "--detach", "-", input=lines).stdout.strip()
    wait_until(lambda: "1 of 2 done" in remote("status", batch).stdout, "the first job")
    assert json.loads(remote("status", "--json", batch).stdout)["missing_ids"] == ["2"]
    wait_until(lambda: "running 1 jobs" in remote("status").stdout, "the second job")
    assert batch in remote("batches").stdout
    with remote.popen("results", "--wait", "--summary", "--json", batch) as waiting:
        remote("cancel", "--batch", batch, "2")
        assert json.load(waiting.stdout)["counts"] == {"ok": 1, "cancelled": 1}
    assert "no batch named" in remote("results", "nothing", expect=2).stderr

    with remote.popen("run", "--json", "--", "sleep", "20") as running:
        wait_until(lambda: "running 1 jobs" in remote("status").stdout, "the job")
        running.send_signal(signal.SIGINT)
        assert json.load(running.stdout)["status"] == "cancelled"


@pytest.mark.heavy
def test_every_other_call_of_the_python_client(gateway, monkeypatch):
    monkeypatch.setattr("os.environ", clean_environment())
    with Client(url=f"{gateway.url}/t/token-of-ann") as client:
        data = bytes(range(256)) * 40000
        result = client.run(argv=["cp", "a", "b"], files={"a": data}, collect=["b"])
        assert client.read(result.files[0]) == data
        assert client.audit(result.id).result.batch == result.batch
        ticket = client.submit(**FOREVER)
        client.cancel(ticket.batch, ticket.id)
        assert ticket.result(60).status == "cancelled"
        with pytest.raises(TimeoutError):
            client.run(**FOREVER, wait=0.3)
        gateway.wait_for_jobs(0)
        (refused,) = client.map([{"argv": ["true"], "secrets": ["KEY"]}])
        assert refused.reason == "not_allowed"
    with Client(url=gateway.url) as client, pytest.raises(Unavailable, match="token"):
        client.run(argv=["true"])


@pytest.mark.heavy
def test_both_clients_outlast_their_gateway(gateway, remote):
    jobs = [{"argv": ["sh", "-c", f"sleep 0.1; echo {n}"]} for n in range(20)]
    with (
        remote.popen("submit", "-") as submit,
        Client(url=gateway.url, token="token-of-ann") as client,
    ):
        submit.stdin.write("".join(json.dumps(job) + "\n" for job in jobs))
        submit.stdin.close()
        lines = [submit.stdout.readline()]
        results = client.map(jobs, ordered=True)
        first = next(results)
        gateway.kill()
        gateway.start()
        assert [r.stdout for r in (first, *results)] == [f"{n}\n" for n in range(20)]
        lines += submit.stdout
    assert sorted(int(json.loads(line)["stdout"]) for line in lines) == list(range(20))
