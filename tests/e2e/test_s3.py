"""What both clients and the worker say to S3, and where they get their keys."""

import itertools
import subprocess

import pytest

from mayfly import Client, Unavailable
from support import Mayfly, Programs
from support.aws import STATIC_KEYS, WEB_TOKEN, mock_aws
from support.fleet import host_settings

DATA = b"0123456789abcdef" * (1 << 16) + b"!"
MONTH_S = 30 * 86400


@pytest.fixture
def aws(monkeypatch):
    with mock_aws() as started:
        for name, value in (started.env | STATIC_KEYS).items():
            monkeypatch.setenv(name, value)
        yield started


@pytest.fixture
def host(folder, aws):
    return Mayfly(host_settings(folder) | {"blob_store": "s3://bucket"}, local=True)


@pytest.fixture(params=["c", "python"])
def put(request, host, folder):
    """Stores DATA, with one client or the other, and no job. Returns the failure, if any."""
    (folder / "data").write_bytes(DATA)

    def with_c():
        flags = ["--file", folder / "data", "--secret", "NONE"]
        done = host.run(*flags, "--", "true", expect=None)
        return None if "no secret NONE" in done.stderr else done.stderr

    def with_python():
        with Client(**host.client_options) as client:
            try:
                client.upload(DATA)
            except Unavailable as error:
                return str(error)
        return None

    return with_c if request.param == "c" else with_python


def test_putting_again_renews_an_old_blob_without_sending_it(aws, put):
    assert (put(), put()) == (None, None)
    assert aws.methods() == ["HEAD", "PUT", "HEAD"]
    aws.add(DATA, MONTH_S)
    assert put() is None
    assert aws.methods()[3:] == ["HEAD", "COPY"]
    assert aws.age_s(DATA) < 600


def test_a_copy_that_fails_late_is_made_good(aws, put):
    aws.add(DATA, MONTH_S)
    aws.copy_fails = True
    assert put() is None
    assert aws.age_s(DATA) < 600


def test_jobs_renew_what_they_read_cached_or_not(aws, host):
    for expected in (["GET", "HEAD", "COPY"], ["HEAD", "COPY"]):
        aws.requests.clear()
        results = host.submit([{"argv": ["cat"], "stdin": aws.add(b"old", MONTH_S)}] * 10)
        assert {result["stdout"] for result in results} == {"old"}
        assert sorted(aws.methods()) == sorted(expected)
        assert aws.age_s(b"old") < 600


def test_a_renewal_that_is_refused_does_not_fail_the_job(aws, host):
    job = {"argv": ["cat"], "stdin": aws.add(b"old")}
    host.job(**job)
    (result,) = host.submit([job], env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert result["stdout"] == "old"


def test_a_busy_bucket_is_asked_less_and_less_often(aws, host):
    aws.refusals = [(503, {})] * 4
    assert host.job(argv=["cat"], stdin=aws.add(b"x"), max_attempts=1)["stdout"] == "x"
    pauses = [b - a for (_, a), (_, b) in itertools.pairwise(aws.requests[:5])]
    assert [pause >= 0.05 * 2**n for n, pause in enumerate(pauses)] == [True] * 4, pauses


def test_python_outlasts_a_busy_bucket(aws, host, monkeypatch):
    pauses = []
    monkeypatch.setattr("botocore.endpoint.time.sleep", pauses.append)
    aws.refusals = [(503, {})] * 4
    with Client(**host.client_options) as client:
        client.upload(b"x")
    assert aws.methods() == ["HEAD"] * 5 + ["PUT"]
    assert len(pauses) >= 4


def test_a_redirect_is_followed_and_signed_for_its_host(aws, put):
    with mock_aws() as other:
        aws.refusals = [(307, {"Location": other.url})] * 9
        assert put() is None
        assert other.objects[aws.path_of(DATA)][0] == DATA
        assert not aws.objects


def test_redirects_end(aws, put):
    aws.refusals = [(307, {"Location": aws.url})] * 100
    assert "307" in (failure := put()) or "TemporaryRedirect" in failure
    assert aws.refusals


def test_a_bucket_in_another_region_is_found(aws, put):
    aws.region = "eu-west-1"
    assert put() is None
    assert aws.path_of(DATA) in aws.objects


def use_keys_of(source, aws, folder, monkeypatch):
    (folder / "token").write_text(WEB_TOKEN if source == "web" else "agent-token")
    variables = {
        "web": {
            "AWS_WEB_IDENTITY_TOKEN_FILE": f"{folder}/token",
            "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/a+b",
        },
        "container": {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{aws.url}/agent",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": f"{folder}/token",
        },
        "instance": {},
    }
    for name in STATIC_KEYS:
        monkeypatch.delenv(name)
    for name, value in variables[source].items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("source", ["web", "container", "instance"])
def test_keys_come_from_a_role(aws, put, folder, monkeypatch, source):
    use_keys_of(source, aws, folder, monkeypatch)
    assert put() is None
    assert aws.path_of(DATA) in aws.objects
    assert aws.issued == [source]


def test_checking_the_settings_sends_nothing(aws, new_fleet, folder, monkeypatch):
    use_keys_of("instance", aws, folder, monkeypatch)
    mayfly = new_fleet(blob_store="s3://bucket").mayfly
    subprocess.run([Programs.path("mayfly-worker"), "--check-config"], env=mayfly.env, check=True)
    assert "Kafka" in mayfly("doctor", expect=None).stdout
    assert aws.connections == 0
    assert mayfly.job(argv=["cat"], stdin=aws.add(b"x"))["stdout"] == "x"
    assert aws.connections > 0


def test_a_worker_fetches_keys_again_when_they_expire(aws, new_fleet, folder, monkeypatch):
    use_keys_of("web", aws, folder, monkeypatch)
    fleet = new_fleet(blob_store="s3://bucket")

    def read(data):
        return fleet.mayfly.job(argv=["cat"], stdin=aws.add(data), max_attempts=1)

    aws.key_life_s = -1
    assert read(b"1")["stdout"] == "1"
    (folder / "token").write_text("stale-token")
    failed = read(b"2")
    assert failed["reason"] == "blob_store_failed"
    assert "gave no keys for S3: it answered 403 AccessDenied" in failed["message"]

    (folder / "token").write_text(WEB_TOKEN + "\n")
    aws.key_life_s, before = 3600, len(aws.issued)
    assert (read(b"3")["stdout"], read(b"4")["stdout"]) == ("3", "4")
    assert len(aws.issued) == before + 1
    for secret in ("/of+web", WEB_TOKEN, "stale-token"):
        assert secret not in fleet.workers[0].log + failed["message"]


def test_gc_deletes_old_blobs_from_every_page_of_a_bucket(host, aws):
    for number in range(7):
        aws.add(b"%d" % number, age_s=2 * MONTH_S if number % 2 else 0)
    aws.objects["/bucket/other"] = b"other", 0
    assert "Would delete 3 of 7" in host("gc", "--dry-run").stdout
    assert "at least 2d" in host("gc", "--unused-for", "1h", expect=2).stderr
    assert "Deleted 3 of 7" in host("gc").stdout
    assert sorted(data for data, _ in aws.objects.values()) == [b"0", b"2", b"4", b"6", b"other"]
