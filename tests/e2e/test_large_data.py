"""The blob store, in a folder and in S3, and the worker's cache of it."""

import os

import pytest

from support import Mayfly, free_port
from support.archives import digest_of
from support.fleet import host_settings
from support.seaweed import seaweed

MIB = 1 << 20


@pytest.fixture
def host(folder):
    return Mayfly(host_settings(folder), local=True)


@pytest.fixture(scope="module")
def s3():
    with seaweed() as server:
        yield server


def stored(mayfly, digest):
    return mayfly.settings["blob_store"] / digest.replace(":", "-")


def store(mayfly, data):
    stored(mayfly, digest_of(data)).write_bytes(data)
    return {"blob": digest_of(data)}


def cached(mayfly):
    """From digest to the cache's copy."""
    copies = mayfly.settings["state_dir"].glob("caches/*/blobs/" + "?" * 64)
    return {f"sha256:{copy.name}": copy for copy in copies}


def round_trip(mayfly, folder, **options):
    """Sends a file, stdin and expected output that are each too large for Kafka, and takes back
    a file that is too. Returns the digest of the file that was sent."""
    data, text = os.urandom(9 * MIB), "0123456789abcde\n" * (9 * MIB // 16)
    (folder / "in").write_bytes(data)
    flags = ["--file", folder / "in", "--collect", "out", "--output-dir", folder / "back"]
    mayfly.run(*flags, "--", "sh", "-c", "cat in in > out", **options)
    assert (folder / "back/out").read_bytes() == data * 2
    cases = [{"stdin": text, "expected_stdout": expected} for expected in (text, text + "x")]
    (result,) = mayfly.submit([{"argv": ["cat"], "cases": cases}], **options)
    assert [case["status"] for case in result["cases"]] == ["ok", "wrong_answer"]
    return digest_of(data)


def test_large_data_travels_by_itself_and_once(fleet, folder):
    path = stored(fleet.mayfly, round_trip(fleet.mayfly, folder))
    first = path.stat()
    fleet.mayfly.run("--file", folder / "in", "--", "true")
    assert path.stat().st_ino == first.st_ino


def test_a_200_mb_input_is_fetched_once_and_never_copied(fleet):
    blob = store(fleet.mayfly, os.urandom(MIB) * 200)
    limits = {"scratch": "1m", "memory": "32m"}
    job = {"argv": ["stat", "-c", "%s %i", "big"], "files": {"big": blob}, "limits": limits}
    first = fleet.mayfly.job(**job)
    stored(fleet.mayfly, blob["blob"]).unlink()
    copy = cached(fleet.mayfly)[blob["blob"]]
    outputs = {result["stdout"] for result in [first, *fleet.mayfly.submit([job] * 1000)]}
    assert outputs == {f"{200 * MIB} {copy.stat().st_ino}\n"}


def test_a_file_that_another_user_planted_is_not_taken_for_the_blob(host):
    job = {"argv": ["true"], "snapshot": {"save": True}}
    path = stored(host, host.job(**job)["snapshot"])
    path.write_bytes(b"x" * path.stat().st_size)
    os.chown(path, 1, 1)
    assert host.using(user="nobody").job(**job, max_attempts=1)["reason"] == "blob_store_failed"


def test_users_share_a_state_folder(host):
    job = {"argv": ["cat", "a"], "files": {"a": store(host, b"data")}}
    for user in (None, "nobody", "daemon", None):
        assert host.using(user=user).job(**job)["stdout"] == "data"


@pytest.mark.parametrize("runtime", ["native", "gvisor"])
def test_a_job_cannot_change_a_blob(host, runtime):
    script = store(host, b"#!/bin/sh\necho ran\n")
    files = {"a": script, "w": script | {"writable": True}, "x": script | {"executable": True}}
    attack = (
        "echo 1 >>w; for f in a x /dev/stdin; do chmod u+w $f; echo 1 >>$f; done; ./x; wc -l <w"
    )
    result = host.job(argv=["sh", "-c", attack], files=files, stdin=script, runtime=runtime)
    assert result["stdout"] == "ran\n3\n", result
    copy = cached(host)[script["blob"]]
    assert digest_of(copy.read_bytes()) == script["blob"]


def test_missing_corrupt_and_oversized_blobs_get_clear_results(host):
    missing, corrupt = {"blob": digest_of(b"missing")}, store(host, b"right")
    stored(host, corrupt["blob"]).write_bytes(b"wrong")
    linked, pipe = digest_of(b"elsewhere"), digest_of(b"")
    (host.settings["blob_store"] / "other").write_bytes(b"elsewhere")
    stored(host, linked).symlink_to("other")
    os.mkfifo(stored(host, pipe))
    cases = [
        ({"files": {"a": missing}}, "blob_missing"),
        ({"stdin": missing}, "blob_missing"),
        ({"cases": [{"expected_stdout": missing}]}, "blob_missing"),
        ({"snapshot": {"from": missing["blob"]}}, "blob_missing"),
        ({"files": {"a": corrupt}}, "blob_corrupt"),
        ({"stdin": {"blob": linked}}, "blob_corrupt"),
        ({"stdin": {"blob": pipe}}, "blob_corrupt"),
        ({"stdin": store(host, bytes(MIB + 1))}, "blob_too_large"),
    ]
    results = host.using(blob_cache="1m").submit([{"argv": ["cat"]} | job for job, _ in cases])
    for (_, reason), result in zip(cases, results, strict=True):
        assert (result["status"], result["reason"]) == ("rejected", reason), result
        assert "sha256:" in result["message"]
    assert not cached(host)
    assert host.job(argv=["cat"], stdin=store(host, b"right"))["stdout"] == "right"


def test_the_cache_is_bounded_but_spares_what_is_in_use(host):
    small = host.using(blob_cache="2m")
    blobs = [store(host, os.urandom(MIB)) for _ in range(5)]
    together = small.job(
        argv=["sh", "-c", "cat a b c | wc -c"], files=dict(zip("abc", blobs, strict=False))
    )
    assert together["stdout"] == f"{3 * MIB}\n"
    for blob in blobs[3:]:
        small.job(argv=["true"], stdin=blob)
    assert cached(host).keys() == {blob["blob"] for blob in blobs[3:]}


@pytest.mark.conda
def test_a_fleet_shares_an_s3_bucket(s3, new_fleet, folder):
    fleet = new_fleet(workers=0, **s3.settings)
    worker = fleet.start_worker(env=s3.env)
    status, body = s3.request("GET", s3.path_of(round_trip(fleet.mayfly, folder, env=s3.env)))
    assert (status, digest_of(body)) == (200, digest_of((folder / "in").read_bytes()))
    assert s3.env["AWS_SECRET_ACCESS_KEY"] not in worker.log


@pytest.mark.conda
def test_s3_failures_are_told_apart(s3, host):
    host = host.using(**s3.settings)
    good, bad = digest_of(b"good"), digest_of(b"bad")
    for digest in (good, bad):
        assert s3.request("PUT", s3.path_of(digest), b"good")[0] == 200

    def outcome(digest, env=s3.env, **settings):
        job = {"argv": ["cat"], "stdin": {"blob": digest}, "max_attempts": 1}
        (result,) = host.using(**settings).submit([job], env=env)
        return f"{result['status']} {result['reason']}: {result['message']}"

    assert outcome(digest_of(b"missing")).startswith("rejected blob_missing")
    assert outcome(bad).startswith("rejected blob_corrupt")
    faults = {
        "403 SignatureDoesNotMatch": outcome(good, s3.env | {"AWS_SECRET_ACCESS_KEY": "wrong"}),
        "404 NoSuchBucket": outcome(good, blob_store="s3://other"),
        "cannot reach": outcome(good, s3_endpoint=f"http://127.0.0.1:{free_port()}"),
    }
    for cause, text in faults.items():
        assert text.startswith("error blob_store_failed")
        assert cause in text
    assert outcome(good).startswith("ok")
