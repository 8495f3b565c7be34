"""A secret reaches the job that names it, and nothing else."""

import base64
import contextlib
import hashlib
import http.server
import subprocess
import threading
import uuid
from pathlib import Path

import confluent_kafka
import pytest

from support import Fleet
from support.table import Has, check, code, gives, python, refused, run_table, sh

VALUE = f"s3cret-{uuid.uuid4().hex}"
SECRETS = {"MAYFLY_SECRET_KEY": VALUE, "MAYFLY_SECRET_OTHER": "another-one"}
KEY = {"secrets": ["KEY"]}

SLOWLY = """
import os, time
for character in os.environ["KEY"]:
    os.write(1, character.encode()); os.write(2, character.encode()); time.sleep(0.001)
"""

IN_FILES = """
echo "<clean>" >clean; touch "$KEY.txt"
python3 -c 'import os, zipfile; zipfile.ZipFile("a.zip", "w").writestr("a", os.environ["KEY"])'
"""

LANGUAGES = "[spy]\nfile = a\nbuild = env | cut -d= -f1\nrun = true\n"

TABLE = {
    "arrives": gives(
        sh('printf %s "$KEY" | sha256sum; echo "[$OTHER]"', **KEY),
        stdout=f"{hashlib.sha256(VALUE.encode()).hexdigest()}  -\n[]\n",
    ),
    "not-for-others": gives(sh("cat /proc/*/environ | grep -ac s3cret-; :"), stdout="0\n"),
    "not-for-the-build": gives(code("spy", "", **KEY), build__stdout=Has("PATH\n")),
    "missing": refused(sh("", secrets=["ABSENT"]), "secret_missing", "MAYFLY_SECRET_ABSENT"),
    "split-across-writes": gives(python(SLOWLY, **KEY), stdout="***", stderr="***"),
    "cut-by-the-limit": gives(
        sh('printf "$KEY"; seq 999; printf "$KEY"', limits={"output": 20}, **KEY),
        stdout="***1\n2\n3\n4" + "98\n999\n***",
    ),
    "in-files": gives(
        sh(IN_FILES, collect=["*"], snapshot={"save": True}, **KEY),
        files__path=["clean"],
        files__base64=[base64.b64encode(b"<clean>\n").decode()],
        skipped_files=[{"path": path, "reason": "secret"} for path in ("a.zip", "***.txt")],
        message=Has("withheld"),
        snapshot=Has("sha256:"),
    ),
    "in-a-large-file": gives(
        sh('yes "$KEY" | head -n 200000 >f', collect=["f"], **KEY),
        files=[],
        skipped_files=[{"path": "f", "reason": "secret"}],
    ),
    "in-a-wrong-answer": gives(
        sh('echo "$KEY"', cases=[{"expected_stdout": "a"}], **KEY), "wrong_answer"
    ),
    "warm": gives(python("import os; print(os.environ['KEY'])", warm=True, **KEY), stdout="***\n"),
}


@pytest.fixture(scope="module")
def fleet(stack):
    with Fleet.open(stack, workers=0) as opened:
        (opened.folder / "languages.ini").write_text(LANGUAGES)
        opened.start_worker(
            env=SECRETS, languages=opened.folder / "languages.ini", log_level="debug"
        )
        yield opened


@pytest.fixture(scope="module")
def results(fleet):
    return run_table(fleet.mayfly, TABLE)


@pytest.mark.parametrize("name", TABLE)
def test_result(results, name):
    check(results[name], TABLE[name])


def test_a_common_word_as_a_secret_leaves_a_repository_whole(local):
    files = {"postgres_util.py": "import postgres\n"}
    job = sh("tar cf all.tar *_util.py; sha256sum all.tar", files=files, collect=["*"], **KEY)
    job["snapshot"] = {"save": True}
    (first,) = local.submit([job], env={"MAYFLY_SECRET_KEY": "postgres"})
    assert (first["skipped_files"], first["files"][0]["sha256"]) == ([], first["stdout"][:64])
    second = local.job(argv=["cat", *files], snapshot={"from": first["snapshot"]})
    assert second["stdout"] == "import postgres\n"


def test_a_build_gets_no_secret(results):
    assert "KEY" not in results["not-for-the-build"]["build"]["stdout"].split()


def kafka_records(fleet):
    """Every record of the fleet's topics, those of aborted transactions too."""
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": fleet.stack.brokers,
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_uncommitted",
        }
    )
    with contextlib.closing(consumer):
        partitions = [
            confluent_kafka.TopicPartition(name, number, confluent_kafka.OFFSET_BEGINNING)
            for name, topic in consumer.list_topics(timeout=30).topics.items()
            for number in topic.partitions
            if name.startswith(fleet.prefix)
        ]
        consumer.assign(partitions)
        ended = set()
        while len(ended) < len(partitions):
            record = consumer.poll(30)
            if record.error():
                ended.add((record.topic(), record.partition()))
            else:
                yield repr((record.key(), record.headers())).encode() + (record.value() or b"")


def redis_contents(fleet):
    def ask(*command):
        cli = ["redis-cli", "-u", fleet.stack.redis, "--raw", *command]
        return subprocess.run(cli, capture_output=True, check=True).stdout

    readers = {
        b"string": ["GET"],
        b"hash": ["HGETALL"],
        b"set": ["SMEMBERS"],
        b"list": ["LRANGE", "0", "-1"],
        b"zset": ["ZRANGE", "0", "-1"],
        b"none": ["EXISTS"],
    }
    for key in ask("KEYS", f"*{fleet.prefix}*").splitlines():
        verb, *rest = readers[ask("TYPE", key).strip()]
        yield key + ask(verb, key, *rest)


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            yield path.read_bytes()


@pytest.mark.usefixtures("results")
def test_the_value_is_stored_nowhere(fleet):
    files = (path.read_bytes() for path in fleet.folder.rglob("*") if path.is_file())
    # Each place comes with something that must be there, to show that it was really read.
    for place, contents, present in [
        ("Kafka", kafka_records(fleet), b"***.txt"),
        ("Redis", redis_contents(fleet), b"split-across-writes"),
        ("the log", [fleet.workers[0].log.encode()], b"split-across-writes"),
        ("the folders", files, b"<clean>"),
        ("command lines", command_lines(), b"mayfly-jail"),
    ]:
        everything = b"\n".join(contents)
        assert present in everything, place
        assert VALUE.encode() not in everything, place


@pytest.fixture
def server():
    """Answers with the Authorization header that it was sent."""

    class Echo(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.headers["Authorization"].encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Echo) as started:
        threading.Thread(target=started.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{started.server_port}"
        started.shutdown()


def test_a_secret_can_be_tied_to_hosts(local, server):
    tied = local.using(
        egress_hosts=f"{server},other.invalid",
        egress_addresses="127.0.0.1",
        bind_secrets=f"KEY={server}",
    )
    call = f'curl -sS -H "Authorization: $KEY" http://{server}/'
    table = {
        "its-host": gives(
            sh(call, allow_hosts=[server], **KEY), stdout="***", connections__allowed=[True]
        ),
        "never-starts": gives(
            sh("", allow_hosts=[server], limits={"memory": "8k"}), "memory_limit"
        ),
        "no-host": gives(sh("", **KEY)),
        "another-too": refused(
            sh("", allow_hosts=[server, "other.invalid"], **KEY),
            "secret_host_not_allowed",
            "KEY",
            "other.invalid",
        ),
        "not-tied": gives(sh("", allow_hosts=["other.invalid"], secrets=["OTHER"])),
        "in-a-host-name": gives(
            sh('curl -sf "http://$KEY.invalid/"', allow_hosts=[server], **KEY),
            "failed",
            connections__host=["***.invalid"],
            connections__allowed=[False],
            message=Has("refused ***.invalid"),
        ),
    }
    for name, result in run_table(tied, table, env=SECRETS).items():
        check(result, table[name])
