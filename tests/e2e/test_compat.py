"""An upgrade from the last release: what it stored opens, and its clients use the new worker."""

import contextlib
import json
import random
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import fastavro
import pytest

from mayfly import Client
from support import ROOT, Fleet, Mayfly, Programs, wait_until
from support.archives import busybox, tar
from support.fleet import host_settings
from support.offsets import committed
from support.tally import ROOMY, starts

pytestmark = pytest.mark.compat

RELEASE = ROOT / "build-release"
LARGE = random.Random(0).randbytes(3 << 20).hex()
SLEEPER = {"argv": ["sleep", "290"], "limits": {"timeout": 300}}
JOBS = {
    "text": {"language": "python", "code": "print(input())", "stdin": "é", "labels": {"a": "b"}},
    "failure": {"argv": ["sh", "-c", "echo no >&2; exit 3"], "env": {"A": "1"}},
    "cases": {
        "argv": ["cat"],
        "cases": [{"stdin": "1", "expected_stdout": "1"}, {"stdin": "2", "expected_stdout": "3"}],
    },
    "blobs": {"argv": ["cp", "in", "out"], "files": {"in": LARGE}, "collect": ["out"]},
    "image": {"argv": ["/bin/sh", "-c", "echo inside"], "image": "tiny"},
    "snapshot": {"argv": ["sh", "-c", "mkdir d; echo kept >d/notes"], "snapshot": {"save": True}},
}
STATUSES = dict.fromkeys(JOBS, "ok") | {"failure": "failed", "cases": "wrong_answer"}


@contextlib.contextmanager
def released():
    """Within it, every program that starts is the release's."""
    with mock.patch.object(Programs, "build", RELEASE / "build"):
        yield


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def as_old(new, old):
    """The new value without the fields that the old one lacks."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: as_old(new[name], old[name]) for name in old if name in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(as_old, new, old))
    return new


def detach(mayfly, batch, **jobs):
    text = "".join(json.dumps({"id": name, **job}) + "\n" for name, job in jobs.items())
    mayfly("submit", "--detach", "--batch", batch, "-", input=text)


def statuses(mayfly, batch):
    return {result["id"]: result["status"] for result in lines(mayfly("results", batch, "--wait"))}


def store_everything(mayfly):
    mayfly("image", "import", "tiny", "-", input=tar(*busybox()))
    results = mayfly.submit(JOBS, "--batch", "old")
    assert {name: result["status"] for name, result in results.items()} == STATUSES
    assert results["blobs"]["files"][0]["blob"]
    audits = lines(mayfly("log", *mayfly.where, "--batch", "old", "--json"))
    assert len(audits) == len(JOBS)
    return SimpleNamespace(mayfly=mayfly, results=results, audits=audits)


@pytest.fixture(scope="module")
def upgraded(stack):
    """A fleet that the release made and left in mid-work, and that now has a new worker."""
    with contextlib.ExitStack() as cleanup:
        with released():
            fleet = cleanup.enter_context(Fleet.open(stack, workers=0, partitions=1))
            mayfly = fleet.mayfly
            old = fleet.start_worker(slots=4, drain_timeout="1s", **ROOMY)
            detach(mayfly, "open", sleeper=SLEEPER)
            wait_until(lambda: starts(old)["sleeper"], "the long job to start")
            stored = store_everything(mayfly)
            assert old.stop() == 0
            detach(mayfly, "waiting", waiting={"argv": ["true"]})
            detach(mayfly.using(output_framing="bare"), "bare", bare={"argv": ["true"]})
            detach(mayfly, "stopped", stopped={"argv": ["true"]})
            mayfly("cancel", "--batch", "stopped")

        stored.ledger = committed(fleet, "workers")
        stored.worker = fleet.start_worker(slots=4, drain_timeout="1s", accept_bare=True, **ROOMY)
        yield stored


@pytest.fixture(scope="module", params=["kafka", "local"])
def stored(request, local):
    if request.param == "kafka":
        return request.getfixturevalue("upgraded")
    del local.settings["blob_store"]  # The default store, wherever each release keeps it.
    with released():
        return store_everything(local)


def test_the_new_worker_goes_on_where_the_old_one_stopped(upgraded):
    mayfly = upgraded.mayfly
    # The offset alone would have every job run again. Only the metadata says otherwise.
    assert (upgraded.ledger.offset, upgraded.ledger.metadata[:8]) == (0, "mayfly1:")
    assert statuses(mayfly, "waiting") == {"waiting": "ok"}
    assert statuses(mayfly, "bare") == {"bare": "ok"}
    assert statuses(mayfly, "stopped") == {"stopped": "cancelled"}
    wait_until(lambda: starts(upgraded.worker)["sleeper"], "the long job to start again")
    assert len(lines(mayfly("log", "--batch", "old", "--json"))) == len(JOBS)
    with released():
        mayfly("cancel", "--batch", "open", "sleeper")
        assert statuses(mayfly, "open") == {"sleeper": "cancelled"}


@pytest.mark.parametrize("overlap", [False, True], ids=["stop-first", "start-first"])
def test_a_busy_fleet_upgrades_with_nothing_lost_or_doubled(stack, overlap):
    with contextlib.ExitStack() as cleanup:
        with released():
            fleet = cleanup.enter_context(
                Fleet.open(stack, workers=2, partitions=2, slots=4, **ROOMY)
            )
            old = list(fleet.workers)
            jobs = {str(n): {"argv": ["sh", "-c", f"sleep 0.3; echo {n}"]} for n in range(500)}
            detach(fleet.mayfly, "b", **jobs)
        wait_until(lambda: starts(*old).total() > 20, "the old workers to be busy")
        if overlap:
            new = fleet.start_worker()
            wait_until(lambda: starts(new).total() > 20, "the new worker to be busy")
        # One that is given a ledger which it cannot read drains, and exits with 1.
        assert all(worker.stop() == 0 or "a newer Mayfly" in worker.log for worker in old)
        assert starts(*fleet.workers).total() < len(jobs)
        fleet.start_worker(slots=16)
        results = lines(fleet.mayfly("results", "b", "--wait", timeout=200))
        assert {r["id"]: r["stdout"] for r in results} == {name: f"{name}\n" for name in jobs}
        assert len(lines(fleet.mayfly("log", "--batch", "b", "--json"))) == len(jobs)
        assert starts(*fleet.workers) == dict.fromkeys(jobs, 1)


def test_results_and_audit_records_read_as_before(stored, folder):
    mayfly, where = stored.mayfly, stored.mayfly.where
    results = {result["id"]: result for result in lines(mayfly("results", *where, "old"))}
    assert as_old(results, stored.results) == stored.results
    for audit in stored.audits:
        (shown,) = lines(mayfly("show", *where, "--json", audit["result"]["id"]))
        assert as_old(shown, audit) == audit
    mayfly("results", *where, "old", "--output-dir", folder)
    assert (folder / "blobs/out").read_text() == LARGE


def test_old_jobs_replay_with_their_blobs_and_images(stored):
    mayfly = stored.mayfly
    for name in JOBS:
        mayfly("replay", *mayfly.where, "--batch", "old", name)
    (image,) = (i for i in lines(mayfly("image", "ls", "--json")) if i["name"] == "tiny")
    digest = stored.results["image"]["image_digest"]
    assert image["digest"] == digest
    assert mayfly.job(**JOBS["image"] | {"image": digest})["image_digest"] == digest


def test_an_old_snapshot_restores(stored):
    saved = {"from": stored.results["snapshot"]["snapshot"]}
    assert stored.mayfly.job(argv=["cat", "d/notes"], snapshot=saved)["stdout"] == "kept\n"


def test_an_old_batch_resumes_without_a_run(stored):
    again = stored.mayfly.submit(JOBS, "--batch", "old")
    expected = {name: result | {"duplicate": True} for name, result in stored.results.items()}
    assert as_old(again, expected) == expected


def test_the_python_client_gets_old_verdicts_and_audit_records(upgraded):
    with Client(**upgraded.mayfly.client_options) as client:
        assert client.audit("failure", "old").result.exit_code == 3
        again = client.run(**JOBS["text"], id="text", batch="old")
    assert (again.duplicate, again.stdout) == (True, "é\n")
    assert again.worker == upgraded.results["text"]["worker"]


def test_old_and_new_local_records_make_one_log(folder):
    local = Mayfly(host_settings(folder), local=True)
    with released():
        local.job(id="before", argv=["true"], limits={"timeout": 60})
    local.job(id="after", argv=["true"], limits={"stack": "16m"})
    logged = lines(local("log", "--local", "--json"))
    assert [audit["job"]["id"] for audit in logged] == ["before", "after"]
    local("log", "--local", "--export", folder / "all.avro")
    with (folder / "all.avro").open("rb") as file:
        stacks = [audit["job"]["limits"]["stack_bytes"] for audit in fastavro.reader(file)]
    assert stacks == [None, 16 << 20]


def test_the_old_command_line_uses_the_new_worker(upgraded, folder):
    mayfly = upgraded.mayfly
    with released():
        assert mayfly.run("-i", "--", "sh", "-c", "cat; exit 4", input="x", expect=4).stdout == "x"
        results = mayfly.submit(JOBS, "--batch", "new", "--output-dir", folder)
        for name, result in results.items():
            for field in ("status", "stdout", "stderr", "job_sha256", "files"):
                assert result[field] == upgraded.results[name][field]
        assert (folder / "blobs/out").read_text() == LARGE
        assert all(r["duplicate"] for r in mayfly.submit(JOBS, "--batch", "new").values())
        assert statuses(mayfly, "new") == STATUSES
        assert lines(mayfly("show", "--json", "text"))[0]["result"] == results["text"]
        mayfly("replay", "--batch", "new", "cases")
        (report,) = lines(mayfly("status", "--json"))
        assert [worker["name"] for worker in report["workers"]] == [results["text"]["worker"]]
        mayfly("doctor", "--services")


OLD_CLIENT = """
import json, sys, mayfly
assert mayfly.__file__.startswith(sys.argv[1])
with mayfly.Client(**json.loads(sys.argv[2])) as client:
    jobs = [{"id": name, **job} for name, job in json.load(sys.stdin).items()]
    results = {result.id: result for result in client.map(jobs, batch="python")}
    print(json.dumps({
        "statuses": {name: result.status for name, result in results.items()},
        "file": client.read(results["blobs"].files[0]).decode(),
        "stdout": client.run(code="print(6 * 7)").stdout,
        "audited": client.audit("failure", "python").result.exit_code,
    }))
"""


def test_the_old_python_client_uses_the_new_programs(stored):
    package, options = RELEASE / "producer-cli/python", stored.mayfly.client_options
    done = subprocess.run(
        [sys.executable, "-c", OLD_CLIENT, package, json.dumps(options, default=str)],
        input=json.dumps(JOBS),
        env=stored.mayfly.env | {"PYTHONPATH": str(package)},
        stdout=subprocess.PIPE,
        text=True,
        timeout=120,
        check=True,
    )
    expected = {"statuses": STATUSES, "file": LARGE, "stdout": "42\n", "audited": 3}
    assert json.loads(done.stdout) == expected
