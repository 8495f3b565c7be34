"""Mayfly's own routes, through a fleet and with --local."""

import base64
import functools
import hashlib
import io
import json
import os
import re
import shutil
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import fastavro
import jsonschema
import pytest

from mayfly import Client
from support import wait_until
from support.examples import run_examples
from support.gateway import Gateway

RANDOM = {"argv": ["cat", "/proc/sys/kernel/random/uuid"]}
FOREVER = {"argv": ["sleep", "100"], "limits": {"timeout": 100, "cpus": 0.1}}


@pytest.fixture(scope="module")
def gateway(mayfly):
    with Gateway.open(mayfly) as opened:
        yield opened


def name():
    return uuid.uuid4().hex[:12]


def test_a_job_gives_its_result(gateway):
    result = gateway.job(language="python", code="print(input()[::-1])", stdin="é1")
    assert (result["status"], result["stdout"], result["batch"]) == ("ok", "1é\n", "http")
    assert gateway("GET", f"/v1/jobs/{result['id']}").json == result


def test_the_same_id_runs_once(gateway):
    job = RANDOM | {"id": name()}
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(lambda _: gateway.job(**job), range(4)), gateway.job(**job)]
    assert len({result["stdout"] for result in results}) == 1
    assert sorted(result["duplicate"] for result in results) == [False, True, True, True, True]
    assert gateway.job(id=job["id"], argv=["true"])["reason"] == "id_conflict"
    assert gateway("GET", f"/v1/jobs/{job['id']}").json["stdout"] == results[0]["stdout"]


def test_a_job_can_be_left_fetched_and_cancelled(gateway):
    batch = name()
    sent = gateway("POST", "/v1/jobs?wait=false", FOREVER | {"id": "a/b c", "batch": batch}, 202)
    path = f"/v1/jobs/a%2Fb%20c?batch={batch}"
    assert sent.json == {"id": "a/b c", "batch": batch, "state": "pending"}
    assert gateway("GET", path, expect=202).json == sent.json
    gateway("DELETE", path, expect=204)
    assert gateway("GET", path + "&wait=true").json["status"] == "cancelled"
    audit = gateway("GET", f"/v1/jobs/a%2Fb%20c/audit?batch={batch}").json
    assert audit["job"]["argv"] == FOREVER["argv"]
    for method in ("GET", "DELETE"):
        gateway(method, f"/v1/jobs/other?batch={batch}", expect=404)


@pytest.mark.parametrize("route", ["/v1/jobs", "/v1/stream"])
def test_hanging_up_cancels_the_job(gateway, route):
    job = FOREVER | {"id": name(), "batch": "http"}
    connection = gateway.send("POST", route, job)
    gateway.wait_for_jobs(1)
    connection.close()
    assert gateway("GET", f"/v1/jobs/{job['id']}?wait=true").json["status"] == "cancelled"


def test_a_batch_streams_its_results_as_they_come(gateway):
    batch = name()
    jobs = [FOREVER, {"argv": ["echo", "quick"], "labels": {"task": "t"}, "session": batch}]
    response = gateway.send("POST", f"/v1/batches?batch={batch}", jobs).getresponse()
    assert json.loads(response.readline())["stdout"] == "quick\n"
    state = gateway("GET", f"/v1/batches/{batch}?ids=true&by=task").json
    assert (state["total"], state["missing_ids"], state["finished"]) == (2, ["1"], False)
    assert state["pass_at_k"]["1"] == 1
    follower = gateway.send("GET", f"/v1/batches/{batch}/results?wait=true")
    gateway("DELETE", f"/v1/batches/{batch}", expect=204)
    assert [json.loads(line)["status"] for line in response] == ["cancelled"]
    assert sorted(json.loads(line)["id"] for line in follower.getresponse()) == ["1", "2"]

    assert [a["result"]["id"] for a in gateway("GET", f"/v1/audit?session={batch}").lines] == ["2"]
    avro = gateway("GET", f"/v1/audit?batch={batch}&format=avro").body
    assert len(list(fastavro.reader(io.BytesIO(avro)))) == 2
    for method, tail in (("GET", ""), ("GET", "/results"), ("DELETE", "")):
        gateway(method, f"/v1/batches/no-{batch}{tail}", expect=404)


def test_a_bad_job_stops_a_batch_but_not_a_stream(gateway):
    batch, jobs = name(), [{"argv": ["true"]}, {"argv": ["true"], "stdni": ""}]
    refusal = gateway("POST", f"/v1/batches?batch={batch}", jobs, 400).json["error"]
    assert refusal.startswith("line 2: stdni")
    gateway("GET", f"/v1/batches/{batch}", expect=404)
    results = gateway("POST", "/v1/stream", jobs).lines
    assert {result["id"]: result["reason"] for result in results} == {"1": "ok", "2": "invalid_job"}


def test_large_data_goes_through_blobs(gateway):
    data = bytes(range(256)) * 20000
    blob = gateway("POST", "/v1/blobs", data).json["blob"]
    assert blob == "sha256:" + hashlib.sha256(data).hexdigest()
    inline = {"base64": base64.b64encode(data * 2).decode()}
    files = {"a": {"blob": blob}, "b": inline}
    result = gateway.job(argv=["sh", "-c", "cat a b >c"], files=files, collect=["c"])
    assert gateway("GET", f"/v1/blobs/{result['files'][0]['blob']}").body == data * 3
    gateway("GET", "/v1/blobs/sha256:" + "0" * 64, expect=404)


def test_the_openapi_document_holds(gateway):
    document = gateway("GET", "/openapi.json").json
    tried = set()

    def fields_of(reference):
        schema = document["components"]["schemas"][reference["$ref"].rpartition("/")[2]]
        return set(schema["properties"]).union(*map(fields_of, schema.get("allOf", [])))

    def check(method, pattern, path, body=None):
        reply = gateway(method.upper(), path, body, expect=None)
        operation = document["paths"][pattern][method]
        described = {each["name"] for each in operation["parameters"] if "schema" in each}
        assert set(re.findall(r"[?&](\w+)=", path)) <= described
        responses = operation["responses"]
        content = responses[str(reply.status) if reply.status < 400 else "default"].get("content")
        pairs = [(operation.get("requestBody", {}).get("content"), body)]
        if content:
            kind = reply.headers["Content-Type"]
            values = reply.lines if "json" in kind else None
            assert values != []
            pairs.append(({kind: content[kind]}, values))
        for kinds, values in pairs:
            for schema in [each["schema"] for each in (kinds or {}).values() if each]:
                for value in values if isinstance(values, list) else [values]:
                    jsonschema.validate(value, schema | {"components": document["components"]})
                    is_open = re.search("Batch|Call$|Reply$", schema["$ref"])
                    assert is_open or set(value) <= fields_of(schema)
        tried.add((method, pattern))
        return reply

    batch = name()
    job = {"id": "1", "batch": batch, "argv": ["printf", r"\377"], "limits": {"timeout": 5}}
    job |= {"files": {"a": "b"}, "cases": [{"expected_stdout": "1"}], "compare": {"float": 0.1}}
    check("post", "/v1/jobs", "/v1/jobs", job)
    assert check("post", "/v1/jobs/{id}/replay", f"/v1/jobs/1/replay?batch={batch}").json["match"]
    assert check("post", "/v1/jobs", "/v1/jobs?wait=false", job).status == 202
    assert check("post", "/v1/jobs", "/v1/jobs", {}).status == 400
    check("post", "/v1/batches", f"/v1/batches?batch={batch}&wait=false", [job])
    check("post", "/v1/stream", "/v1/stream?keep=true", [job])
    part = {"first_id": "1", "count": 1, "sent": True}
    check("post", "/v1/batches/{batch}/parts", f"/v1/batches/{batch}/parts", part)
    blob = check("post", "/v1/blobs", "/v1/blobs", b"data").json["blob"]
    opened = check("post", "/v1/episodes", "/v1/episodes", {"stream": True}).json["id"]
    check("post", "/v1/episodes/{id}/calls", f"/v1/episodes/{opened}/calls?key=1", {"argv": ["id"]})
    check("delete", "/v1/episodes/{id}", f"/v1/episodes/{opened}")
    check("post", "/v1/jobs", "/v1/jobs", job | {"id": "2", "stream": True})
    check("get", "/v1/jobs/{id}/output", f"/v1/jobs/2/output?batch={batch}")
    gateway.wait_for_jobs(0)
    values = {"id": "1", "batch": batch, "digest": blob}
    for pattern, methods in document["paths"].items():
        for method in methods.keys() & {"get", "delete"} - {m for m, p in tried if p == pattern}:
            names = {p["name"] for p in methods[method]["parameters"] if p["in"] == "query"}
            path = pattern.format(**values) + f"?batch={batch}" * ("batch" in names)
            assert check(method, pattern, path).status in (200, 204), (method, path)
    assert tried == {(m, path) for path, methods in document["paths"].items() for m in methods}


def test_under_sudo_it_reads_the_callers_audit_file_after_giving_up_root(local, folder):
    home, passwd = folder / "home", folder / "passwd"
    home.mkdir()
    os.chown(home, 4321, 4321)
    passwd.write_text(f"root:x:0:0::/root:/bin/sh\nada:x:4321:4321::{home}:/bin/sh\n")
    with_user = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"', passwd]
    caller = local.using(audit_file="", state_dir=folder / "state", blob_store="")
    caller.popen = functools.partial(caller.popen, prefix=with_user)
    sudo = {"SUDO_UID": "4321", "SUDO_GID": "4321", "HOME": "/root", "XDG_STATE_HOME": ""}
    with Gateway.open(caller, env=sudo) as own:
        own.job(id="kept", argv=["true"])
        assert own("GET", "/v1/jobs/kept/audit").json["result"]["status"] == "ok"
        assert own("POST", "/v1/stream", [{"argv": ["true"]}]).lines[0]["status"] == "ok"
        own("GET", "/v1/catalog/batches")
    assert (home / ".local/state/mayfly/audit.avro").exists()


def test_the_next_job_sees_what_an_install_put_in_etc(local, folder):
    etc = folder / "etc"
    etc.mkdir()
    for name in ("passwd", "group"):
        shutil.copy(f"/etc/{name}", etc)
    own_etc = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]
    host = local.using(slots=2)
    host.popen = functools.partial(host.popen, prefix=own_etc)
    look = {"argv": ["cat", "/etc/matplotlibrc"]}
    with Gateway.open(host) as own:
        assert own.job(**look)["status"] == "failed"
        time.sleep(0.5)  # The jails that are built ahead now have the old /etc.
        (etc / "matplotlibrc").write_text("installed")
        assert [own.job(**look)["stdout"] for _ in range(4)] == ["installed"] * 4


@pytest.mark.parametrize("page", ["gateway", "harnesses"])
def test_the_examples_in_the_manual(local, folder, monkeypatch, page):
    monkeypatch.setenv("no_proxy", "*")
    with Gateway.open(local) as own:
        assert run_examples(f"docs/{page}.md", local.using(url=own.url), folder) == 2


@pytest.mark.heavy
def test_another_gateway_knows_what_one_took(gateway):
    with Gateway.open(gateway.mayfly) as first:
        job = RANDOM | {"id": name()}
        first("POST", "/v1/jobs?wait=false", job, 202)
        path = f"/v1/jobs/{job['id']}?wait=true"
        result = first("GET", path).json
        first.kill()
    assert wait_until(lambda: gateway("GET", path).json, "the result") == result
    again = gateway.job(**job)
    assert (again["stdout"], again["duplicate"]) == (result["stdout"], True)


def test_warm_leaves_episodes_and_other_languages_as_they_are(local):
    with Gateway.open(local, "--warm") as gateway:
        job = RANDOM | {"id": "twice", "batch": "warm"}
        first = gateway.job(**job)
        assert gateway("POST", "/v1/stream", [job]).lines[0]["stdout"] == first["stdout"]
        with Client(url=gateway.url) as client, client.episode() as box:
            assert box.exec("true").ok


def test_an_episode_that_is_opened_twice_opens_once(gateway):
    episode = {"id": uuid.uuid4().hex, "batch": "episodes"}
    for _ in range(2):
        gateway("POST", "/v1/episodes", episode)
    gateway("DELETE", f"/v1/episodes/{episode['id']}")
    gateway.wait_for_jobs(0)
    assert gateway("GET", "/v1/running").json["running"] == []
