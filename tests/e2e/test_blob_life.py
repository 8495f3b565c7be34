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


def test_the_default_store_outlives_the_state_folder(host, folder):
    host = host.using(blob_store=None, state_dir=f"{folder}/state/")
    saved = host.using(user="nobody").job(argv=["touch", "kept"], snapshot={"save": True})
    with Client(**host.client_options | {"blob_store": ""}) as client:
        client.upload(DATA)
    shutil.rmtree(folder / "state")
    assert host.job(argv=["ls"], snapshot={"from": saved["snapshot"]})["stdout"] == "kept\n"
    assert host.job(**READ)["stdout"] == PRINTED
    assert (folder / "state-blobs").stat().st_mode & 0o7777 == 0o1733


@pytest.mark.parametrize("mounts", [1, 2])
def test_blobs_move_out_of_the_state_folder(host, folder, mounts):
    host = host.using(blob_store=None)
    former, moved = folder / "state/store", folder / "state-blobs" / NAME
    former.mkdir(parents=True)
    (former / NAME).write_bytes(DATA)
    (former / f".{'0' * 32}").write_bytes(b"cut off")
    os.chown(former / NAME, 1, 1)
    bind = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" "$0" && exec "$@"', folder / "state"]
    assert not host.run("--", "true", prefix=bind if mounts == 2 else ()).stderr
    assert (moved.read_bytes(), moved.stat().st_uid) == (DATA, 1)
    assert (former / NAME).samefile(moved)
    shutil.rmtree(folder / "state")
    assert host.job(**READ)["stdout"] == PRINTED


def test_blobs_are_only_copied_to_another_file_system(host, folder):
    (folder / "state/store").mkdir(parents=True)
    (folder / "state/store" / NAME).write_bytes(DATA)
    (folder / "state-blobs").mkdir()
    script = 'mount -t tmpfs none "$0" && "$@" && ls "$0"'
    prefix = ["unshare", "-m", "sh", "-c", script, folder / "state-blobs"]
    done = host.using(blob_store=None).run("--", "true", prefix=prefix)
    assert done.stdout == NAME + "\n"
    assert f"delete {folder}/state/store" in done.stderr
    assert (folder / "state/store" / NAME).read_bytes() == DATA


def test_a_running_worker_finds_a_blob_in_the_old_place(new_fleet):
    fleet = new_fleet(blob_store=None)
    (fleet.folder / "state/store").mkdir()
    (fleet.folder / "state/store" / NAME).write_bytes(DATA)
    (result,) = fleet.mayfly.submit([READ])
    assert result["stdout"] == PRINTED
    assert (fleet.folder / "state-blobs" / NAME).read_bytes() == DATA
