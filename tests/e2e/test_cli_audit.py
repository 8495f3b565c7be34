"""Reading audit records: show, log and replay."""

import hashlib
import json
from pathlib import Path

import fastavro
import redis

from support import wait_until

HOSTILE = "\x1b[2J\x9b\r\u202e"


def show(mayfly, *args):
    return json.loads(mayfly("show", *mayfly.where, "--json", *args).stdout)


def test_show_prints_what_ran_and_escapes_it(mayfly):
    code = f"import sys\nprint(sys.stdin.read() + '\\nStatus         forged')  # {HOSTILE[:4]}"
    job = {"language": "python", "code": code, "stdin": HOSTILE, "files": {"in.txt": "input"}}
    mayfly.submit({"shown": job | {"labels": {"k": HOSTILE + "\nx"}, "session": "escapes"}})

    text = mayfly("show", *mayfly.where, "shown").stdout
    for part in ("  | import sys\n", "  | input\n", "  | Status         forged\n", r"\x1b[2J"):
        assert part in text
    assert hashlib.sha256(code.encode()).hexdigest() in text
    assert hashlib.sha256(b"input").hexdigest() in text
    assert show(mayfly, "shown")["job"]["code"] == code

    listing = mayfly("log", *mayfly.where, "--session", "escapes").stdout
    assert listing.count("\n") == 1
    assert not set("\x1b\x9b\r\u202e") & set(text + listing)
    assert "no audit record" in mayfly("show", *mayfly.where, "absent", expect=2).stderr


def test_log_lists_a_session_in_order_and_exports_it(mayfly, tmp_path):
    steps = [f"step-{n}" for n in range(4)]
    for step in steps:
        mayfly.run("--session", "agent", "--id", step, "--", "echo", step)
    mayfly.run("--session", "agent-2", "--", "echo", "agent")

    log = ("log", *mayfly.where, "--session", "agent")
    assert [line.split()[-1] for line in mayfly(*log).stdout.splitlines()] == steps
    records = map(json.loads, mayfly(*log, "--json").stdout.splitlines())
    assert [record["result"]["id"] for record in records] == steps
    mayfly(*log, "--export", tmp_path / "agent.avro")
    with (tmp_path / "agent.avro").open("rb") as exported:
        outputs = [record["result"]["stdout"] for record in fastavro.reader(exported)]
    assert outputs == [f"{step}\n".encode() for step in steps]


def test_show_and_log_need_no_redis_and_follow_the_audit_topic(new_fleet):
    fleet = new_fleet(partitions=None, workers=0)
    audit_topic = f"{fleet.prefix}.audit"
    mayfly = fleet.mayfly.using(audit_topic=audit_topic)
    mayfly("init", "--partitions", 2)
    fleet.start_worker(audit_topic=audit_topic)
    for batch in ("old", "new"):
        mayfly.submit({"x": {"argv": ["echo", batch]}}, "--batch", batch)
    mayfly.run("--batch", "old", "--id", "x", "--", "false", expect=125)

    def check():
        assert show(mayfly, "x")["result"]["stdout"] == "new\n"
        assert show(mayfly, "--batch", "old", "x")["result"]["stdout"] == "old\n"
        assert len(mayfly("log", "--batch", "old").stdout.splitlines()) == 2

    with redis.Redis.from_url(fleet.stack.redis) as server:
        wait_until(lambda: server.keys(f"{fleet.prefix}:*:latest:x"), "the index")
        check()
        server.delete(*server.keys(f"{fleet.prefix}:*"))
    check()


def test_replay_compares_status_and_output(mayfly):
    jobs = {
        "steady": {"language": "sh", "code": "cat; exit 3", "stdin": "same"},
        "random": {"language": "sh", "code": "echo same; cat /proc/sys/kernel/random/uuid"},
    }
    first = mayfly.submit(jobs, "--batch", "replayed")
    replay = ("replay", *mayfly.where, "--batch", "replayed")
    again = json.loads(mayfly(*replay, "--json", "steady").stdout)
    assert (again["match"], again["image_changed"]) == (True, False)
    assert (again["result"]["replay_of"], again["result"]["duplicate"]) == ("steady", False)
    assert again["result"]["id"] != "steady"
    text = mayfly(*replay, "random", expect=1).stdout
    assert f"Differs: stdout, line 2\n  - {first['random']['stdout'].split()[1]}" in text


def test_a_rejected_replay_is_not_said_to_differ(local):
    local.run("--id", "roomy", "--timeout", "20s", "--", "echo", "ran")
    text = local("replay", "--local", "--max-timeout", "10s", "roomy", expect=1).stdout
    assert "The replay got no verdict: " in text
    assert "Differs" not in text
    assert "match" not in text


def test_replay_says_when_the_image_has_changed(local, folder):
    def install(version):
        root = folder / version
        root.mkdir()
        (root / version).touch()
        (root / "busybox").write_bytes(Path("/bin/busybox").read_bytes())
        (root / "busybox").chmod(0o755)
        local("image", "import", "tiny", root)

    install("one")
    local.run("--id", "moved", "--image", "tiny", "--", "/busybox", "true")
    install("two")
    assert "The image has changed" in local("replay", "--local", "moved").stdout


def test_the_local_audit_file_survives_a_crash_and_a_new_schema(local, tmp_path):
    path = tmp_path / "audit.avro"
    mayfly = local.using(audit_file=path)
    mayfly.run("--id", "older", "--", "true")
    with path.open("rb") as file:
        reader = fastavro.reader(file)
        schema, records = reader.writer_schema, list(reader)
    schema["fields"] = [field for field in schema["fields"] if field["name"] != "version"]
    with path.open("wb") as file:
        fastavro.writer(file, schema, records)

    mayfly.run("--id", "whole", "--", "true")
    mayfly.run("--id", "torn", "--", "true")
    path.write_bytes(path.read_bytes()[:-30])
    mayfly.run("--id", "newer", "--", "true")
    records = map(json.loads, mayfly("log", "--local", "--json").stdout.splitlines())
    assert [record["result"]["id"] for record in records] == ["older", "whole", "newer"]
    assert "audit file itself" in mayfly("log", "--local", "--export", path, expect=2).stderr
