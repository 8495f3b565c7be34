"""`mayfly mcp`, with the official SDK as its client, and with raw lines for what no SDK sends."""

import asyncio
import base64
import json

import pytest
from mcp import Client, StdioServerParameters

from support import Programs, wait_until
from support.examples import run_examples

PNG = b"\x89PNG\r\n\x1a\n"


def converse(mayfly, calls, *options):
    """Makes the calls in one conversation. Returns the tool's description and the replies."""
    server = StdioServerParameters(
        command=str(Programs.path("mayfly")),
        args=["mcp", *mayfly.where, *map(str, options)],
        env=mayfly.env,
    )

    async def talk():
        async with Client(server) as client:
            (tool,) = (await client.list_tools()).tools
            return tool, [await client.call_tool(tool.name, call) for call in calls]

    return asyncio.run(talk())


def shell(code, **more):
    return {"language": "sh", "code": code, **more}


def text(reply):
    return reply.content[0].text


def images(reply):
    return [base64.b64decode(block.data) for block in reply.content[1:]]


def test_files_last_for_the_conversation_and_its_runs_are_tagged(mayfly):
    calls = [
        {"code": "open('notes', 'w').write(input())", "stdin": "one", "files": {"a/b": "two"}},
        shell("cat notes a/b; echo three > a/b; echo oops >&2; exit 3"),
        shell("cat a/b"),
        shell("ls notes a 2>/dev/null | wc -l", reset=True),
    ]
    _, replies = converse(mayfly, calls, "--session", "chat-1")
    assert [reply.is_error for reply in replies] == [False, True, False, False]
    assert text(replies[1]).startswith("onetwo\n[stderr]\noops\n[failed] ")
    assert [text(reply) for reply in replies[2:]] == ["three\n", "0\n"]

    log = mayfly("log", *mayfly.where, "--session", "chat-1", "--json").stdout.splitlines()
    assert [json.loads(line)["job"]["code"] for line in log] == [call["code"] for call in calls]
    _, (other,) = converse(mayfly, [shell("test -e notes || echo none")])
    assert text(other) == "none\n"


def test_new_and_changed_images_come_back_once(local):
    write = "import os; open({!r}, 'wb').write({!r} + os.urandom({}))".format
    calls = [
        {"code": "import matplotlib.pyplot as p; p.plot([1, 2]); p.savefig('a.png'); p.show()"},
        shell("ls *.png"),
        {"code": write("a.png", PNG, 2_500_000)},
        {"code": write("huge.png", PNG, 4_000_000) + "\n" + write("text.png", b"hello", 0)},
    ]
    _, (plot, listing, changed, bad) = converse(local, calls, "--timeout", "2m")
    assert [image[:8] for image in images(plot)] == [PNG], text(plot)
    assert (text(listing), images(listing)) == ("a.png\nplot-1.png\n", [])
    assert [len(image) for image in images(changed)] == [2_500_008]
    assert images(bad) == []
    assert "huge.png is not shown: it is larger" in text(bad)
    assert "text.png is not shown: its content" in text(bad)


def test_the_model_cannot_widen_what_the_operator_set(local, folder):
    (folder / "data").write_text("given")
    refused = [
        shell("true", limits={"memory": "4g"}),
        shell("true", allow_hosts=["localhost:1"]),
        shell("true", secrets=["TOKEN"]),
        shell("true", snapshot={"from": "sha256:" + "0" * 64}),
        shell("true", files={"x": {"blob": "sha256:" + "0" * 64}}),
        shell("true", files={"../x": ""}),
        shell(["true"]),
        {},
    ]
    ran = [
        shell("echo kept > f"),
        {"code": "x = b'x' * (200 << 20)"},
        shell("cat data f"),
        shell("head -c 100000 /dev/zero | tr '\\0' '\\377'"),
        {"language": "c", "code": "int main(void) { return missing; }"},
    ]
    tool, replies = converse(
        local, refused + ran, "--memory", "64m", "--file", folder / "data:data"
    )
    assert "64 MiB of memory" in tool.description and "no network" in tool.description
    fields = ["limits", "allow_hosts", "secrets", "snapshot", *["files"] * 2, "code", "code"]
    for field, reply in zip(fields, replies, strict=False):
        assert reply.is_error and text(reply).startswith(field), text(reply)
    _, memory, files, flood, build = map(text, replies[len(refused) :])
    assert "[memory_limit]" in memory
    assert files == "givenkept\n"
    assert len(flood) < 17_000 and "of 100000 bytes" in flood
    assert "missing" in build and "[build_failed]" in build


def test_inputs_are_copies_whose_changes_last(mayfly, folder):
    given = folder / "in"
    given.mkdir()
    for name in ("edited", "appended", "removed", "rewritten"):
        (given / name).write_text("old\n")
    (given / "stored").write_text("old\n" * 100_000)
    (given / "photo.png").write_bytes(PNG)
    state = "head -q -n 2 edited appended rewritten; tail -n 1 stored; ls removed 2>/dev/null"
    calls = [
        shell("set -e; sed -i s/old/new/ edited; echo more | tee -a appended >>stored; rm removed"),
        shell("true", files={"rewritten": "mine\n"}),
        shell(state + "; true"),
        shell(state, reset=True),
    ]
    _, replies = converse(mayfly, calls, "--file", f"{given}:.")
    assert [(reply.is_error, images(reply)) for reply in replies] == [(False, [])] * 4
    assert text(replies[2]) == "new\nold\nmore\nmine\nmore\n"
    assert text(replies[3]) == "old\n" * 4 + "removed\n"
    assert (given / "edited").read_text() == "old\n"


def test_an_input_too_large_to_copy_is_mounted_and_said_to_be_read_only(local, folder):
    (folder / "big").write_bytes(b"x" * 3_000_000)
    calls = [shell("wc -c < big"), shell("sed -i s/x/y/ big"), shell("head -c 2 big")]
    tool, replies = converse(local, calls, "--scratch", "2m", "--file", folder / "big:big")
    assert 'Read-only input files: ["big"]' in tool.description
    assert (text(replies[0]), text(replies[2])) == ("3000000\n", "xx\n")
    assert replies[1].is_error


def test_a_large_input_reaches_a_fleet_by_the_blob_store(fleet, folder):
    (folder / "big").write_bytes(b"x" * 9_000_000)
    _, (reply,) = converse(fleet.mayfly, [shell("wc -c < big")], "--file", folder / "big:big")
    assert text(reply) == "9000000\n"


class Raw:
    def __init__(self, process):
        self.process = process

    def send(self, line=None, **message):
        print(json.dumps(message) if line is None else line, file=self.process.stdin, flush=True)

    def call(self, number, code):
        self.send(id=number, method="tools/call", params={"name": "run_code", "arguments": code})

    def read(self):
        return json.loads(self.process.stdout.readline())


def test_bad_lines_are_answered_and_the_server_goes_on(local):
    cases = [
        ("{", None, -32700),
        ("[]", None, -32600),
        ('{"id": 1}', 1, -32600),
        ('{"id": {}, "method": "ping"}', None, -32600),
        ('"' + "x" * (17 << 20) + '"', None, -32600),
        ('{"id": "a", "method": "resources/list"}', "a", -32601),
        ('{"id": 2, "method": "tools/call", "params": {"name": "rm"}}', 2, -32602),
    ]
    with local.popen("mcp", "--local") as process:
        raw = Raw(process)
        for line, number, code in cases:
            raw.send(line)
            reply = raw.read()
            assert (reply["id"], reply["error"]["code"]) == (number, code)
        raw.send('\r\n{"method": "notifications/other"}\n{"id": 9, "result": {}}')
        raw.send(id=3, method="initialize", params={"protocolVersion": "2024-11-05"})
        assert raw.read()["result"]["protocolVersion"] == "2024-11-05"
    assert process.returncode == 0


def request(number, code=None):
    if code is None:
        return {"jsonrpc": "2.0", "id": number, "method": "ping"}
    params = {"name": "run_code", "arguments": shell(code)}
    return request(number) | {"method": "tools/call", "params": params}


def test_a_batch_gets_one_answer(local):
    cancel = {"method": "notifications/cancelled", "params": {"requestId": 4}}
    with local.popen("mcp", "--local") as process:
        raw = Raw(process)
        raw.send(id=0, method="initialize", params={"protocolVersion": "2025-03-26"})
        assert raw.read()["result"]["protocolVersion"] == "2025-03-26"
        raw.send(json.dumps([{"method": "notifications/initialized"}]))
        calls = [request(1, "echo a > f"), request(2), 7, request(3, "cat f"), request(4, "true")]
        raw.send(json.dumps([*calls, cancel]))
        replies = {reply["id"]: reply for reply in raw.read()}
        assert replies.keys() == {1, 2, 3, None}
        assert replies[3]["result"]["content"][0]["text"] == "a\n"
        assert replies[None]["error"]["code"] == -32600
        raw.send(json.dumps([request(5)] * 1001))
        assert "at most 1000" in raw.read()["error"]["message"]


def test_a_request_that_json_libraries_refuse_is_answered_by_its_id(local):
    halves = ["\ud83d", "\ude00", "\ude00\ud83d", "\\\ud83d"]
    with local.popen("mcp", "--local", errors="surrogateescape") as process:
        raw = Raw(process)
        lines = [json.dumps(request(1, f"echo {half}")) for half in halves]
        lines.append(json.dumps(request(1, "echo \udcff"), ensure_ascii=False))
        lines.append(lines[0].replace('"code": "echo \\ud83d"', '"files": {"\\u0000": ""}'))
        for line in lines:
            raw.send(line)
            reply = raw.read()
            assert reply["id"] == 1 and reply["result"]["isError"]
            assert "lone surrogate" in reply["result"]["content"][0]["text"]

        raw.send(json.dumps(request(10**30)))
        assert raw.read() == {"jsonrpc": "2.0", "id": 10**30, "result": {}}

        sound = request(3, "printf %s '\U0001f600 \\ud83d'")
        raw.send(json.dumps([request(2) | {"params": {"note": "\ud800"}}, sound]))
        ping, call = raw.read()
        assert (ping["id"], ping["result"]) == (2, {})
        assert call["result"]["content"][0]["text"] == "\U0001f600 \\ud83d\n"


@pytest.mark.parametrize("ending", ["cancel", "leave"])
def test_a_call_that_nobody_waits_for_is_stopped(mayfly, enclosure, ending):
    def sleeping():
        return "sleep 271 " in enclosure.processes().values()

    with mayfly.popen("mcp", *mayfly.where, "--timeout", "5m") as process:
        raw = Raw(process)
        raw.call(1, shell("sleep 271"))
        raw.call(2, shell("echo next"))
        wait_until(sleeping, "the job to start")
        raw.send(id=3, method="ping")
        assert raw.read() == {"jsonrpc": "2.0", "id": 3, "result": {}}
        if ending == "cancel":
            raw.send(method="notifications/cancelled", params={"requestId": 1})
            reply = raw.read()
            assert (reply["id"], reply["result"]["content"][0]["text"]) == (2, "next\n")
    wait_until(lambda: not sleeping(), "the job to end")


def test_a_bad_option_is_reported_at_start(local):
    assert "memory" in local("mcp", "--local", "--memory", "0", expect=2).stderr


def test_the_guide(fleet, folder):
    assert run_examples("docs/agents.md", fleet.mayfly, folder) == 2


def test_a_model_cannot_ask_for_cases_or_a_checker(local):
    _, replies = converse(local, [shell("", cases=[{}]), shell("", checker={})])
    assert all("not an argument of this tool" in text(reply) for reply in replies)


def test_the_description_has_the_limits_in_force_and_a_short_list_of_files(local, folder):
    for name in ["README", ".git/HEAD", "src/.git/x", *(f"src/m{n}.py" for n in range(300))]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("")
    tool, _ = converse(local, [], "--file", f"{folder}:.", "--max-timeout", "7s", "--cpus", "0.5")
    assert "7s for a call, 0.5 CPU, 512 MiB of memory, 128 MiB of files" in tool.description
    assert '["README", "src/ (300 files)"]' in tool.description
    assert ".git" not in tool.description and len(tool.description) < 700


def test_no_message_names_an_option_that_the_model_cannot_set(local):
    calls = [
        shell("sleep 5"),
        {"code": "x = b'x' * (200 << 20)"},
        shell("cat /dev/zero > fill"),
        shell("rm -f fill; cp /bin/true t; ./t"),
        {"code": "raise OSError(101, 'Network is unreachable')"},
        {"code": "import no_such_module"},
        shell("touch /usr/x"),
    ]
    _, replies = converse(local, calls, "--timeout", "1", "--memory", "64m", "--scratch", "1m")
    notes = [text(reply).rpartition("\n[")[2] for reply in replies]
    assert all(reply.is_error for reply in replies)
    assert "timeout of 1s" in notes[0] and "network is off" in notes[4], notes
    for word in (
        "raise",
        "limits.",
        "allow_hosts",
        "scratch_exec",
        "lockfile",
        "image",
        "writable",
    ):
        assert word not in "".join(notes), notes


def test_an_episode_gives_a_shell_an_interpreter_and_files(mayfly, folder):
    (folder / "given").write_text("input\n")
    server = StdioServerParameters(
        command=str(Programs.path("mayfly")),
        args=["mcp", *mayfly.where, "--episode", "--file", f"{folder}/given:given"],
        env=mayfly.env,
    )

    async def talk():
        async with Client(server) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert "30s for a call" in tools["shell"].description
            await client.call_tool("write_file", {"path": "a/b", "content": "written\n"})
            await client.call_tool("shell", {"command": r"sleep 99 & printf '\211PNG\r\n\32\n' >p"})
            await client.call_tool("python", {"code": "x = 6"})
            for name, arguments, expected in [
                (
                    "shell",
                    {"command": "cat given a/b; cat /proc/*/comm | grep sleep"},
                    "input\nwritten\nsleep\n",
                ),
                ("python", {"code": "x * 7"}, "42\n"),
                ("read_file", {"path": "a/b"}, "written\n"),
                ("read_file", {"path": "c"}, "[failed] c: No such file or directory.\n"),
                (
                    "shell",
                    {"command": "id", "user": "root"},
                    "This tool takes only the arguments that it lists.",
                ),
            ]:
                assert text(await client.call_tool(name, arguments)) == expected
            assert images(await client.call_tool("read_file", {"path": "p"})) == [PNG]

            id = wait_until(lambda: mayfly("ps", "-q", *mayfly.where).stdout.strip(), "its id")
            mayfly("stop", *mayfly.where, id)
            again = text(await client.call_tool("shell", {"command": "ls"}))
            assert again.startswith("[the last sandbox has ended") and again.endswith("]\ngiven\n")

    asyncio.run(talk())
    wait_until(lambda: not mayfly("ps", "-q", *mayfly.where).stdout, "the episode to close", 10)
