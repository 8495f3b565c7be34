"""A blob in a folder lasts for as long as it is used, and outlives the state folder."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from mayfly import Client, CollectedFile
from support import ROOT, Mayfly
from support.archives import digest_of
from support.fleet import host_settings

DATA = b"x" * (2 << 20)
NAME = digest_of(DATA).replace(":", "-")
READ = {"argv": ["wc", "-c"], "stdin": {"blob": digest_of(DATA)}}
PRINTED = f"{len(DATA)}\n"


@pytest.fixture
def host(folder):
    return Mayfly(host_settings(folder), local=True)


def grow_old(store):
    for path in store.iterdir():
        os.utime(path, (time.time() - 100 * 86400,) * 2)


def expire(store):
    """The manual's rule. Returns the names that are left."""
    subprocess.run(["find", store, "-type", "f", "-mtime", "+90", "-delete"], check=True)
    return sorted(path.name for path in store.iterdir())


def test_each_use_renews_a_blob(host, folder):
    store = host.settings["blob_store"]
    (folder / "data").write_bytes(DATA)
    (store / "sha256-unused").touch()
    with Client(**host.client_options) as client:
        uses = [
            lambda: client.upload(DATA),
            lambda: host.job(**READ),
            lambda: host.job(**READ),  # Now it is cached.
            lambda: host.run("--file", folder / "data", "--image", "none", "--", "x", expect=125),
            lambda: client.upload(DATA),
        ]
        for use in uses:
            grow_old(store)
            use()
            assert expire(store) == [NAME]


def test_a_snapshot_renews_the_blobs_that_it_refers_to(host):
    store = host.settings["blob_store"]
    (store / NAME).write_bytes(DATA)
    saved = host.job(argv=["true"], files={"a": READ["stdin"]}, snapshot={"save": True})["snapshot"]
    grow_old(store)
    host.job(argv=["true"], snapshot={"from": saved})
    assert expire(store) == sorted([NAME, saved.replace(":", "-")])


def test_a_worker_renews_a_blob_that_another_user_owns(host):
    store, worker = host.settings["blob_store"], host.using(user="nobody")
    (store / NAME).write_bytes(DATA)
    worker.job(**READ)
    assert expire(store) == [NAME]
    grow_old(store)
    worker.job(**READ)
    assert expire(store) == [NAME + ".1"]

    with Client(**host.client_options) as client:
        assert client.read(CollectedFile(blob=digest_of(DATA))) == DATA
    shutil.rmtree(host.settings["state_dir"])
    assert worker.job(**READ)["stdout"] == PRINTED


def test_python_renews_a_blob_that_another_user_owns(host):
    store = host.settings["blob_store"]
    (store / NAME).write_bytes(DATA)
    grow_old(store)
    code = (
        "import os, mayfly\n"
        f"client = mayfly.Client(local=True, blob_store='{store}')\n"
        "os.setuid(65534)\n"
        f"client.upload(b'x' * {len(DATA)})"
    )
    env = {"PYTHONPATH": str(ROOT / "producer-cli/python"), "PYTHONDONTWRITEBYTECODE": "1"}
    subprocess.run([sys.executable, "-c", code], env=host.env | env, check=True)
    assert expire(store) == [NAME + ".1"]
