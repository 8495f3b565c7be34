"""Jobs, results and audit records arrive whole, whatever size their topics take."""

import base64
import json
import random
import subprocess

import pytest

from mayfly import Client, InvalidJob
from support import ROOT, Fleet, free_port
from support.basics import CACHE
from support.plain import PlainClient
from support.tally import Tally, shell
from support.topics import config_of, configure

MIB = 1 << 20
STOCK_LIMIT = MIB + 12


def copying_job(file_count):
    """Each file is too small to go to the blob store for its own size. All come back twice."""
    generator = random.Random(file_count)
    files = {f"in{n:02}": generator.randbytes(50_000).hex() for n in range(file_count)}
    script = "cat in*; for name in in*; do cp $name out-$name; done"
    limits = {"output": "8m", "timeout": 60}
    return {"argv": ["sh", "-c", script], "files": files, "collect": ["out-*"], "limits": limits}


def check_both_clients(fleet, job):
    texts = list(job["files"].values())
    mayfly = fleet.mayfly
    (result,) = mayfly.submit([job | {"id": "cli"}], "--batch", "b")
    assert (result["stdout"], result["cut_to_fit"]) == ("".join(texts), False)
    assert (len(result["files"]), result["skipped_files"]) == (len(texts), [])
    assert base64.b64decode(result["files"][0]["base64"]).decode() == texts[0]
    (resumed,) = mayfly.submit([job | {"id": "cli"}], "--batch", "b")
    assert (resumed["duplicate"], resumed["stdout"]) == (True, result["stdout"])
    audit = json.loads(mayfly("show", "--json", "--batch", "b", "cli").stdout)
    assert (audit["result"], list(audit["job"]["files"])) == (result, list(job["files"]))
    mayfly("replay", "--batch", "b", "cli")

    with Client(**mayfly.client_options) as client:
        for duplicate in (False, True):
            got = client.run(**job, id="python", batch="b")
            assert (got.stdout, got.duplicate) == ("".join(texts), duplicate)
            assert [client.read(file).decode() for file in got.files] == texts
        audit = client.audit("python", "b")
        assert (audit.result.stdout, list(audit.job["files"])) == (got.stdout, list(job["files"]))


@pytest.fixture(scope="module")
def stock(stack):
    """A fleet whose topics have the limit of a broker on which nobody has set one."""
    with Fleet.open(stack, workers=0, partitions=1) as fleet:
        for topic in ("jobs", "jobs.interactive", "results"):
            configure(fleet, topic, {"max.message.bytes": STOCK_LIMIT})
        fleet.start_worker(
            egress_hosts="site.test",
            egress_max_connections=10_000,
            egress_resolver=f"127.0.0.1:{free_port()}",
        )
        yield fleet


def test_everything_comes_back_through_topics_of_1_mib(stock):
    check_both_clients(stock, copying_job(15))


def test_a_reader_without_the_blob_gets_the_verdict_and_is_told(stock, folder):
    job = {"id": "short", "argv": ["sh", "-c", "yes | head -c 3000000"], "limits": {"output": "4m"}}
    done = stock.mayfly.using(blob_store=folder)("submit", "-", input=json.dumps(job))
    short = json.loads(done.stdout)
    assert (short["status"], short["cut_to_fit"], short["stdout_truncated"]) == ("ok", True, True)
    assert "short form" in done.stderr
    assert short["overflow"] in short["message"]
    assert (stock.settings["blob_store"] / short["overflow"].replace(":", "-")).exists()


def test_a_job_that_cannot_fit_is_refused_with_the_limit(stock):
    job = {"language": "python", "code": "#" * 2 * MIB}
    done = stock.mayfly("submit", "-", input=json.dumps(job), expect=None)
    assert done.returncode > 0
    assert "pass large code as a file" in done.stdout + done.stderr
    with Client(**stock.mayfly.client_options) as client, pytest.raises(InvalidJob, match="takes"):
        client.run(**job)


def test_a_result_that_fits_neither_topic_nor_store_holds_up_no_other(new_fleet, folder):
    fleet = new_fleet(partitions=1, blob_store=folder)  # The worker's user cannot write to it.
    configure(fleet, "results", {"max.message.bytes": 100_000})
    with Tally(fleet, 1) as tally:
        large = tally.send("large", shell("head -c 500000 /dev/urandom"))
        small = tally.send("small", shell("true"))
        assert tally.result(small)["status"] == "ok"
        assert tally.result(large)["reason"] == "result_too_large"
        assert "max.message.bytes" in tally.result(large)["message"]
        tally.check()


KNOCK = """
import os, socket
for n in range(4500):
    with socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[2]))) as s:
        s.sendall(f"CONNECT {n}.{'.'.join(['x' * 57] * 4)}.test:443 HTTP/1.1\\r\\n\\r\\n".encode())
        s.recv(100)
"""


@pytest.mark.heavy
def test_the_audit_record_keeps_every_destination(stock):
    job = {"language": "python", "code": KNOCK, "allow_hosts": ["site.test"]}
    result = stock.mayfly.job(id="knock", limits={"timeout": 200}, **job)
    audit = json.loads(stock.mayfly("show", "--json", "knock").stdout)
    assert audit["result"]["connections"] == result["connections"]
    assert sorted(int(c["host"].split(".")[0]) for c in result["connections"]) == list(range(4500))
    with PlainClient(stock) as plain:
        assert plain.record("audit", "knock")["overflow"]


def test_files_outlast_output_that_fills_a_result(mayfly):
    script = "yes | head -c 8000000; yes | head -c 8000000 >&2; yes | head -c 3000000 >out"
    result = mayfly.job(argv=["sh", "-c", script], collect=["out"], limits={"output": "8m"})
    assert (result["cut_to_fit"], result["overflow"]) == (True, None)
    assert len(result["stdout"]) + len(result["stderr"]) > 8 * MIB - 10_000
    assert [file["size"] for file in result["files"]] == [3_000_000]


@pytest.mark.heavy
@pytest.mark.parametrize(("limit", "granted"), [(8 * MIB, 8 * MIB), (0, STOCK_LIMIT)])
def test_a_managed_service_that_refuses_topic_settings(private_stack, folder, limit, granted):
    jars = max(CACHE.glob("kafka-*/.complete"), key=lambda path: path.stat().st_mtime).parent
    compiler = ["java", "-m", "jdk.compiler/com.sun.tools.javac.Main", "-d", folder, "-cp"]
    source = ROOT / "tests/fixtures/managed/ManagedPolicy.java"
    subprocess.run([*compiler, ":".join(map(str, jars.glob("*.jar"))), source], check=True)
    private_stack.configure(
        "kafka",
        f"""create.topic.policy.class.name=ManagedPolicy
        alter.config.policy.class.name=ManagedPolicy
        managed.record.limit={limit}""",
    )
    private_stack.local("start", "redis", "kafka", env={"CLASSPATH": str(folder)})
    with Fleet.open(private_stack, partitions=1) as fleet:
        assert config_of(fleet, "results")["max.message.bytes"] == str(granted)
        assert config_of(fleet, "schemas")["cleanup.policy"] == "compact"
        assert "  set " not in fleet.mayfly("init").stdout
        fleet.mayfly("doctor", "--services")
        check_both_clients(fleet, copying_job(60))
