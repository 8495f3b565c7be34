"""start, exec, cp, stop, ps, tail, run --follow and replay; secrets, network and the gateway."""

import contextlib
import http.server
import json
import os
import pty
import random
import signal
import threading

import pytest

from mayfly import Client
from support import Mayfly, wait_until
from support.examples import run_examples
from support.gateway import Gateway, tenants_file

SECRET = "hunter2-correct-horse"
HALVES = "printf 'a hunter2-cor'; sleep 0.2; printf 'rect-horse b\\n'"


class Teapot(http.server.BaseHTTPRequestHandler):
    def do_OPTIONS(self):
        self.send_error(418)


@contextlib.contextmanager
def started(mayfly, *options, **more):
    id = mayfly("start", *mayfly.where, *options, **more).stdout.strip()
    try:
        yield id
    finally:
        mayfly("stop", *mayfly.where, id)


def call(mayfly, command, *args, **options):
    return mayfly(command, *mayfly.where, *args, **options)


def audit_of(mayfly, id):
    def shown():
        return call(mayfly, "show", "--json", id, expect=None).stdout

    return json.loads(wait_until(shown, "the audit record"))


@pytest.fixture(scope="module", params=["local", pytest.param("fleet", marks=pytest.mark.heavy)])
def mayfly(request):
    found = request.getfixturevalue(request.param)
    return found.mayfly if request.param == "fleet" else found


@pytest.fixture(scope="module")
def box(mayfly):
    with started(mayfly, "--stream") as id:
        yield id


def test_exec_behaves_like_the_command(mayfly, box):
    done = call(
        mayfly,
        "exec",
        "-w",
        "/tmp",
        "-e",
        "A=b",
        box,
        "sh",
        "-c",
        "pwd; echo $A >&2; exit 3",
        expect=3,
    )
    assert (done.stdout, done.stderr) == ("/tmp\n", "b\n")
    data = random.Random(1).randbytes(700_000)
    assert call(mayfly, "exec", "-i", box, "cat", input=data, text=False).stdout == data
    assert (
        "timeout of 200ms"
        in call(mayfly, "exec", "--timeout=200ms", box, "sleep", "9", expect=124).stderr
    )
    assert "command not found" in call(mayfly, "exec", box, "nothing", expect=127).stderr
    assert "No episode is open" in call(mayfly, "exec", "nobody", "true", expect=125).stderr
    flood = call(mayfly, "exec", "--output-limit=1k", box, "seq", "1000000")
    assert flood.stdout.endswith("\n1000000\n") and "left out" in flood.stderr
    wait_until(lambda: box in call(mayfly, "ps", "-q").stdout.split(), "ps to list it")


def test_exec_on_a_terminal_and_ctrl_c(mayfly, box):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout"), theirs)
    with mayfly.popen("exec", *mayfly.where, "-it", box, "sh", **streams) as shell:
        seen = b""
        while b"$ " not in seen:
            seen += os.read(ours, 1000)
        os.write(ours, b"test -t 0 && exit $((6*7))\r")
        assert shell.wait(30) == 42
    os.close(ours)
    os.close(theirs)
    with mayfly.popen("exec", *mayfly.where, box, "sh", "-c", "echo $$; exec sleep 99") as sleeper:
        pid = sleeper.stdout.readline().strip()
        sleeper.send_signal(signal.SIGINT)
        assert sleeper.wait(30) == 130
    call(mayfly, "exec", box, "test", "!", "-e", f"/proc/{pid}")


def test_cp_copies_as_docker_does(mayfly, box, folder):
    (folder / "tree/sub").mkdir(parents=True)
    large = random.Random(2).randbytes(600_000)
    (folder / "tree/sub/large").write_bytes(large)
    for source, target in [
        ("tree", "new"),
        ("tree", "/tmp"),
        ("tree/.", "/tmp"),
        ("tree/sub/large", ""),
    ]:
        call(mayfly, "cp", f"{folder}/{source}", f"{box}:{target}")
    call(
        mayfly, "exec", box, "ls", "new/sub/large", "/tmp/tree/sub/large", "/tmp/sub/large", "large"
    )
    call(mayfly, "cp", f"{box}:new", folder)
    call(mayfly, "cp", f"{box}:large", folder / "one")
    assert (folder / "new/sub/large").read_bytes() == (folder / "one").read_bytes() == large
    assert "absent: No such file" in call(mayfly, "cp", f"{box}:absent", folder, expect=2).stderr
    assert "ID:PATH" in call(mayfly, "cp", "a", "b", expect=2).stderr


def test_start_says_why_it_cannot(mayfly, box):
    assert "ceiling" in call(mayfly, "start", "--memory", "999g", expect=2).stderr
    assert "Another episode" in call(mayfly, "start", "--id", box, expect=2).stderr
    assert "No episode is open" in call(mayfly, "stop", "nobody", expect=1).stderr
    call(mayfly, "exec", box, "true")


def test_replay_shows_the_first_call_that_differs(mayfly):
    with started(mayfly) as same:
        call(mayfly, "exec", "-i", same, "sh", "-c", "cat >kept", input="typed\n")
        call(mayfly, "exec", same, "cat", "kept", "absent", expect=1)
    audit_of(mayfly, same)
    assert "match" in call(mayfly, "replay", same).stdout
    assert "| typed" in call(mayfly, "show", same).stdout
    assert "is over" in call(mayfly, "exec", same, "true", expect=125).stderr

    with started(mayfly) as other:
        for words in (["echo", "same"], ["date", "+%N"], ["date", "+%N"]):
            call(mayfly, "exec", other, *words)
    then = audit_of(mayfly, other)["calls"][1]["stdout"].strip()
    (found,) = json.loads(call(mayfly, "replay", "--json", other, expect=1).stdout)["differences"]
    assert found["what"].startswith("call 2 (exec date)") and then in found["before"]


def test_follow_and_tail_show_output_while_it_runs(mayfly, box):
    with mayfly.popen("tail", *mayfly.where, box, errors="replace") as tail:
        call(mayfly, "exec", box, "echo", "marker")
        assert "marker\n" in iter(tail.stdout.readline, "")
        tail.kill()

    script = "echo early; echo why >&2; sleep 99"
    with mayfly.popen("run", *mayfly.where, "-f", "--id=told", "--", "sh", "-c", script) as run:
        assert (run.stdout.readline(), run.stderr.readline()) == ("early\n", "why\n")
        wait_until(lambda: "told" in call(mayfly, "ps").stdout, "ps to list it")
        with mayfly.popen("tail", *mayfly.where, "told") as tail:
            assert tail.stdout.readline() == "early\n"
            run.send_signal(signal.SIGINT)
            assert (run.stdout.read(), tail.stdout.read(), tail.wait()) == ("", "", 0)
    assert call(mayfly, "tail", "told").stdout == "early\n"  # While it may still be listed.
    assert (
        mayfly.run("--follow", "--", "sh", "-c", "echo once; exit 3", expect=3).stdout == "once\n"
    )
    assert call(mayfly, "tail", "told").stdout == "early\n"
    assert "no job streams" in call(mayfly, "tail", "nobody", expect=2).stderr


def test_secrets_are_masked_across_chunks_and_withheld_from_files(local, tmp_path, monkeypatch):
    monkeypatch.setenv("MAYFLY_SECRET_KEY", SECRET)
    env = {"MAYFLY_SECRET_KEY": SECRET}
    done = local.run(
        "--follow", "--secret", "KEY", "--", "sh", "-c", f"sleep 0.2; {HALVES}", env=env
    )
    assert done.stdout == "a *** b\n"
    with Client(**local.client_options) as client, client.episode(secrets=["KEY"]) as box:
        chunks = []
        box.exec(HALVES, on_output=lambda _, text: chunks.append(text))
        assert chunks == ["a ", "*** b\n"]
        assert box.python("import os; os.environ['KEY']").value == "'***'"
        assert box.exec("mkdir d; echo $KEY | tee d/leak; touch d/$KEY d/fine").stdout == "***\n"
        with pytest.raises(PermissionError, match="secret"):
            box.read("d/leak")
        assert sorted(x["path"] for x in box.download("d", tmp_path)) == ["***", "leak"]
        assert os.listdir(tmp_path) == ["fine"]
    assert SECRET.encode() not in local.settings["audit_file"].read_bytes()


def test_the_network_is_a_jobs(local):
    def fetch(server):
        return (
            "import http.client as h; c = h.HTTPConnection('127.0.0.1', 3128); "
            f"c.request('OPTIONS', 'http://127.0.0.1:{server.server_port}/'); "
            "c.getresponse().status"
        )

    with contextlib.ExitStack() as stack:
        allowed, other = [
            stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Teapot)) for _ in range(2)
        ]
        threading.Thread(target=allowed.handle_request, daemon=True).start()
        hosts = [f"127.0.0.1:{allowed.server_port}"]
        options = {"egress_hosts": hosts[0], "egress_addresses": "127.0.0.1"}
        client = stack.enter_context(Client(**local.client_options | options))
        with client.episode() as box:
            assert "ConnectionRefusedError" in box.python(fetch(allowed)).stderr
        with client.episode(allow_hosts=hosts) as box:
            assert [box.python(fetch(each)).value for each in (allowed, other)] == ["418", "403"]
            assert [link.allowed for link in box.close().connections] == [True, False]


def test_the_gateway_serves_episodes_and_keeps_tenants_apart(mayfly, folder):
    tenants = tenants_file(folder / "tenants", a="", b="")
    with Gateway.open(mayfly, "--tenants", tenants) as gateway:

        def ask(body, expect=200, tenant="a", query=""):
            return gateway("POST", f"/v1/episodes/one/calls{query}", body, expect, tenant=tenant)

        gateway("POST", "/v1/episodes", {"id": "one"}, tenant="a")
        for _ in range(2):
            assert ask({"command": "echo x >>f; cat f"}, query="?key=k").json["stdout"] == "x\n"
        lines = ask({"command": "echo a", "stream": True}).lines
        assert (lines[0], lines[1]["reply"]["status"]) == ({"stdout": "YQo="}, "ok")
        ask({"command": "head -c 400000 /dev/zero >big"})
        data = ask({"kind": "read", "path": "big"}).json["data"]
        assert len(gateway("GET", f"/v1/blobs/{data['blob']}", tenant="a").body) == 400000
        assert "path" in ask({"kind": "read"}, 400).json["error"]
        assert "tar archive" in ask({"kind": "upload", "path": ".", "data": "x"}, 400).json["error"]
        assert (
            "ceiling"
            in gateway("POST", "/v1/episodes", {"limits": {"cpus": 999}}, 400, tenant="a").json[
                "error"
            ]
        )

        def listed(tenant):
            return [x["id"] for x in gateway("GET", "/v1/running", tenant=tenant).json["running"]]

        wait_until(lambda: listed("a") == ["one"], "it to be listed")
        assert listed("b") == []
        ask({"command": "true"}, 404, "b")
        gateway("POST", "/v1/episodes/a%2Fone/calls", {"command": "true"}, 404, tenant="b")
        gateway("POST", "/v1/episodes", {"id": "one"}, tenant="b")
        ask({"kind": "write", "path": "stolen", "data": data}, 404, "b")
        for tenant in "ab":
            gateway("DELETE", "/v1/episodes/one", tenant=tenant)
        ask({"command": "true"}, 410)


def test_a_local_worker_that_dies_leaves_its_calls_in_the_audit_record(local, folder):
    local = local.using(audit_file=folder / "audit.avro")
    id = call(local, "start").stdout.strip()
    call(local, "exec", id, "echo", "first")
    with local.popen("exec", "--local", id, "sh", "-c", "echo up; sleep 99") as running:
        running.stdout.readline()
        (journal,) = local.settings["audit_file"].parent.glob("audit.avro.open/*.journal")
        with open("/proc/locks") as locks:
            (holder,) = [x.split()[4] for x in locks if f":{journal.stat().st_ino} " in x]
        os.kill(int(holder), signal.SIGKILL)
        assert running.wait(15) == 125 and "lost" in running.stderr.read()
    audit = audit_of(local, id)
    assert (audit["result"]["status"], audit["result"]["reason"]) == ("error", "episode_lost")
    assert [(x["status"], x["stdout"]) for x in audit["calls"]] == [("ok", "first\n"), (None, "")]
    assert "lost" in call(local, "exec", id, "true", expect=125).stderr


@pytest.mark.heavy
def test_the_guide(new_fleet, folder):
    assert run_examples("docs/episodes.md", new_fleet().mayfly, folder) > 10


@pytest.mark.heavy
def test_the_clients_need_only_a_gateways_url(mayfly, folder):
    with Gateway.open(mayfly, "--tenants", tenants_file(folder / "tenants", a="")) as gateway:
        remote = Mayfly({"url": gateway.url, "token": "token-of-a"})
        large = random.Random(3).randbytes(5 << 20)
        with Client(**remote.client_options) as client, client.episode() as box:
            box.write("large", large)
            assert box.read("large") == large
            chunks = []
            box.exec("echo a", on_output=lambda _, text: chunks.append(text))
            assert chunks == ["a\n"]
            assert remote("exec", "-i", box.id, "cat", input="typed").stdout == "typed"
            wait_until(lambda: box.id in remote("ps").stdout, "ps to list it")
        with started(remote) as id:
            remote("exec", id, "false", expect=1)
        assert "is over" in remote("exec", id, "true", expect=125).stderr
        assert remote("run", "-f", "--", "sh", "-c", "echo a; sleep 0.3; echo b").stdout == "a\nb\n"
