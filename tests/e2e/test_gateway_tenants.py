"""Who may use a gateway, and what one tenant can learn of another."""

import hashlib
import http.client
import itertools
import re
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import free_port, open_folder, wait_until
from support.archives import entry, hard_link, tar
from support.gateway import Gateway, tenants_file

TRUE = {"argv": ["true"]}
GRANTS = "secrets = KEY\nhosts = *.example.com\nimages = host"


@pytest.fixture(scope="module")
def gateway(either):
    with open_folder() as folder:
        tenants = tenants_file(folder / "tenants.ini", ann=GRANTS, bob="")
        with Gateway.open(either, "--tenants", tenants, "--log-level", "debug") as opened:
            yield opened


def test_a_token_comes_in_any_of_its_places_and_reaches_no_log(gateway):
    gateway("POST", "/v1/jobs", TRUE, tenant="ann")
    gateway("POST", "/v1/jobs", TRUE, headers={"X-Auth-Token": "token-of-ann"})
    gateway("GET", "/submissions/none?X-Auth-Token=token-of-ann", expect=404)
    assert gateway("POST", "/t/token-of-ann/v1/jobs", TRUE).json["tenant"] == "ann"
    gateway("POST", "/t/token-of-nobody/v1/jobs", TRUE, 401)
    gateway("GET", "/t/token-of-ann/nowhere", expect=404)
    assert b"<title>" in gateway("GET", "/t/token-of-ann/").body
    assert "a / at its end" in gateway("GET", "/t/token-of-ann", expect=404).json["error"]
    assert "POST /v1/jobs: 401" in gateway.log
    assert "token-of" not in gateway.log + gateway("GET", "/metrics").body.decode()


def test_every_route_needs_a_token_and_shows_a_tenant_only_its_own(gateway):
    job = {"id": "j", "batch": "b", "session": "s", "argv": ["echo", "ann's secret"]}
    saved = gateway.job("ann", **job, snapshot={"save": True})
    assert (saved["batch"], saved["tenant"]) == ("b", "ann")
    gateway("POST", "/v1/batches?batch=b", [TRUE], tenant="ann")
    blob = gateway("POST", "/v1/blobs", b"ann's secret", tenant="ann").json["blob"]
    submission = {"source_code": "echo 1", "language_id": 46}
    token = gateway("POST", "/submissions?wait=true", submission, 201, tenant="ann").json["token"]
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize"}
    session = {
        "Mcp-Session-Id": gateway("POST", "/mcp", hello, tenant="ann").headers["Mcp-Session-Id"]
    }

    routes = [("GET", f"/submissions/{token}"), ("GET", f"/extra/submissions/{token}")]
    routes += [("GET", f"/v1/blobs/{saved['snapshot']}"), ("GET", "/v1/batches/..%2Fann%2Fb")]
    for pattern, methods in gateway("GET", "/openapi.json").json["paths"].items():
        for method, operation in methods.items():
            takes_batch = any(
                p["name"] == "batch" and p["in"] == "query" for p in operation["parameters"]
            )
            path = re.sub(
                r"{(\w+)}", lambda m: {"batch": "b", "digest": blob}.get(m[1], "j"), pattern
            )
            path += "?batch=b" * takes_batch
            gateway(method.upper(), path, expect=401)
            if method != "post" and "{" in pattern:
                routes.append((method.upper(), path))
            elif method == "get":
                seen = gateway("GET", path, tenant="bob", expect=None).body
                assert not re.search(rb'secret|ann/|"b"', seen), path
    routes.append(("POST", "/v1/jobs/j/replay?batch=b"))
    assert len(routes) >= 12
    for method, path in routes:
        gateway(method, path, expect=404, tenant="bob")
    for path in ("/run_code", "/mcp", "/submissions", "/submissions/batch", "/extra/submissions"):
        gateway("POST", path, {}, 401)
    gateway("POST", "/mcp", hello, 404, tenant="bob", headers=session)
    assert gateway("GET", "/v1/audit?session=s", tenant="bob").body == b""
    listed = gateway("GET", f"/submissions/batch?tokens={token}", tenant="bob")
    assert listed.json == {"submissions": [None]}

    theirs = gateway.job("bob", **job | {"argv": ["echo", "bob"]})
    assert (theirs["stdout"], theirs["duplicate"]) == ("bob\n", False)
    assert gateway("GET", "/v1/jobs/j?batch=b", tenant="ann").json == saved
    assert gateway("GET", f"/v1/blobs/{blob}", tenant="ann").body == b"ann's secret"
    assert gateway.job("ann", **TRUE, snapshot={"from": saved["snapshot"]})["status"] == "ok"
    assert [b["batch"] for b in gateway("GET", "/v1/batches", tenant="ann").json["batches"]] == [
        "b"
    ]


def test_a_tenant_uses_only_what_is_its_own(gateway):
    blob = gateway("POST", "/v1/blobs", b"mine", tenant="ann").json["blob"]
    # A grant is stored among the blobs, but storing its text as a blob does not make one.
    gateway("POST", "/v1/blobs", f"bob may use {blob}", tenant="bob")
    checker = {"language": "sh", "code": "", "files": {"a": {"blob": blob}}}
    for status, more in [
        (403, {"secrets": ["KEY"]}),
        (403, {"allow_hosts": ["api.example.com"]}),
        (403, {"image": "host"}),
        (403, {"tenant": "ann"}),
        (404, {"stdin": {"blob": blob}}),
        (404, {"files": {"a": {"blob": blob}}}),
        (404, {"cases": [{"expected_stdout": {"blob": blob}}]}),
        (404, {"cases": [{}], "checker": checker}),
        (404, {"snapshot": {"from": blob}}),
    ]:
        for route in ("/v1/jobs", "/v1/batches"):
            gateway("POST", route, TRUE | more, status, tenant="bob")
        (result,) = gateway("POST", "/v1/stream", TRUE | more, tenant="bob").lines
        assert (result["status"], result["worker"]) == ("rejected", None)
    assert gateway.job("ann", argv=["cat"], stdin={"blob": blob}, image="host")["stdout"] == "mine"
    assert gateway.job("ann", **TRUE, secrets=["KEY"])["reason"] == "secret_missing"
    assert gateway.job("ann", **TRUE, allow_hosts=["a.example.com"])["reason"] == "host_not_allowed"
    gateway("POST", "/v1/jobs", TRUE | {"allow_hosts": ["example.org"]}, 403, tenant="ann")


def test_a_blob_that_a_tenant_wrote_leads_to_nothing_of_others(gateway):
    def upload(data, tenant):
        return gateway("POST", "/v1/blobs", data, tenant=tenant).json["blob"]

    image = upload(b'{"rootfs": {"diff_ids": []}, "mayfly": {"on_host": true}}', "bob")
    gateway("POST", "/v1/jobs", TRUE | {"image": image}, 403, tenant="bob")
    links = tar(entry("d", b"in the way"), hard_link("d/a", upload(b"ann's own", "ann")))
    job = {"argv": ["cat", "d/a"], "files": {"d/b": ""}, "snapshot": {"from": upload(links, "bob")}}
    gateway("POST", "/v1/jobs", job, 404, tenant="bob")
    upload(links, "ann")
    assert gateway.job("ann", **job)["stdout"] == "ann's own"


def test_episodes_keep_their_keys_and_their_saved_images_apart(gateway):
    def call(tenant, query="", **body):
        return gateway("POST", f"/v1/episodes/e/calls{query}", body, tenant=tenant).json

    for tenant in ("ann", "bob"):
        gateway("POST", "/v1/episodes", {"id": "e"}, tenant=tenant)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(call, "bob", "?key=1", command="echo bob; touch up; sleep 60")
        call("bob", command="until test -e up; do sleep 0.02; done")
        assert call("ann", "?key=1", command="echo ann | tee kept")["stdout"] == "ann\n"
        call("bob", kind="cancel", target="1")
        assert (slow.result()["status"], slow.result()["stdout"]) == ("cancelled", "bob\n")
    job = {"argv": ["cat", "kept"], "image": call("ann", kind="save")["digest"]}
    assert gateway.job("ann", **job)["stdout"] == "ann\n"
    gateway("POST", "/v1/jobs", job, 403, tenant="bob")
    for tenant in ("ann", "bob"):
        gateway("DELETE", "/v1/episodes/e", tenant=tenant)


def test_a_caller_without_a_token_can_send_no_large_body(gateway):
    gateway("GET", "/healthz", bytes(2048), 413)


@pytest.mark.parametrize("has_tenants", [False, True])
def test_with_local_too_an_interactive_job_passes_a_batch(local, folder, has_tenants):
    options = ["--tenants", tenants_file(folder / "t.ini", ann="")] * has_tenants
    with Gateway.open(local.using(slots=1), *options) as gateway:
        backlog = [{"argv": ["sleep", "0.2"]}] * 100
        batch = gateway("POST", "/v1/batches?wait=false", backlog, 202, tenant="ann").json["batch"]
        assert gateway.job("ann", **TRUE)["status"] == "ok"
        assert gateway.metric("open_jobs") > 50
        gateway("DELETE", f"/v1/batches/{batch}", expect=204, tenant="ann")


@pytest.mark.heavy
def test_local_tenants_share_by_weight_within_max_running(local, folder):
    tenants = tenants_file(folder / "t.ini", big="weight = 3", small="", one="max-running = 1")
    with Gateway.open(local, "--tenants", tenants, "--slots", 2, "--cpu-overcommit", 4) as gateway:
        nap = {"argv": ["sh", "-c", "date +%s%N; sleep 0.1; date +%s%N"]}
        spans = sorted(
            r["stdout"].split()
            for r in gateway("POST", "/v1/batches", [nap] * 5, tenant="one").lines
        )
        assert all(a[1] < b[0] for a, b in itertools.pairwise(spans))
        streams = {
            t: gateway.send("POST", "/v1/batches", [nap] * 30, tenant=t) for t in ("small", "big")
        }
        starts = sorted(
            (re.search(rb'"stdout": ?"(\d+)', line)[1], tenant)
            for tenant, stream in streams.items()
            for line in stream.getresponse()
        )
        assert 17 <= [tenant for _, tenant in starts[8:32]].count("big") <= 19


@pytest.mark.heavy
def test_a_fleet_holds_a_tenant_to_max_running(fleet, folder):
    tenants = tenants_file(folder / "t.ini", one="max-running = 1")
    with Gateway.open(fleet.mayfly, "--tenants", tenants) as gateway:
        nap = {"argv": ["sh", "-c", "date +%s%N; sleep 0.2; date +%s%N"]}
        results = gateway("POST", "/v1/batches", [nap] * 6, tenant="one").lines
        spans = sorted(result["stdout"].split() for result in results)
        assert all(a[1] < b[0] for a, b in itertools.pairwise(spans))


def test_without_tenants_it_serves_no_other_machine_and_no_web_page(local):
    refused = local("serve", "--local", "--listen", f"0.0.0.0:{free_port()}", expect=2)
    assert "--tenants" in refused.stderr
    with Gateway.open(local) as gateway:
        own = f"localhost:{gateway.port}"
        for headers in [
            {"Host": "rebound.example.com"},
            {"Host": "localhost.example.com"},
            {"Origin": "https://example.com"},
            {"Origin": "null"},
            {"Origin": "http://127.0.0.1:1"},
            {"Sec-Fetch-Site": "cross-site"},
        ]:
            for route in ("/v1/jobs", "/run_code", "/mcp", "/submissions"):
                gateway("POST", route, TRUE, 403, headers=headers)
        gateway("POST", "/v1/jobs", TRUE, headers={"Host": own, "Origin": f"http://{own}"})
        gateway("GET", "/healthz", headers={"Host": f"[::1]:{gateway.port}"})


def test_a_made_token_works_over_tls_and_without_root(local, folder):
    made = local("token", "research")
    token = made.stderr.strip().removeprefix("MAYFLY_TOKEN=")
    assert hashlib.sha256(token.encode()).hexdigest() in made.stdout
    assert token not in made.stdout
    (folder / "t.ini").write_bytes(made.stdout.replace("\n", "\r\n").encode("utf-16"))
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    words = [
        *request.split(),
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        key,
        "-out",
        cert,
    ]
    subprocess.run(words, check=True, capture_output=True)
    own = local.using(audit_file=folder / "audit.avro", user="nobody")
    tls = ("--tenants", folder / "t.ini", "--tls-cert", cert)
    assert "tls-key" in own("serve", "--local", "--listen", free_port(), *tls, expect=2).stderr
    with Gateway.open(own, *tls, "--tls-key", key) as gateway:
        context = ssl.create_default_context(cafile=cert)
        connection = http.client.HTTPSConnection("127.0.0.1", gateway.port, context=context)
        for route in ("/v1/jobs", "/v1/batches"):
            connection.request("POST", f"/t/{token}{route}", '{"id": "a", "argv": ["echo", "hi"]}')
            assert rb'"hi\n"' in connection.getresponse().read()
        with open(f"/proc/{gateway.process.pid}/status") as status:
            assert re.search(r"Uid:\s+65534\s+65534\s+65534", status.read())
        connection.request("POST", f"/t/{token}/v1/jobs", '{"id": "b", "argv": ["sleep", "25"]}')
        wait_until(
            lambda: subprocess.run(["pgrep", "-xf", "sleep 25"], check=False).returncode == 0, "it"
        )
        connection.close()
        connection.request("GET", f"/t/{token}/v1/jobs/b?wait=true")
        assert b'"cancelled"' in connection.getresponse().read()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no tenant"),
        ("[a]\nweight = 2", "no token-sha256"),
        ("[a]\ntoken-sha256 = mayfly_secret", "64 hex digits"),
        ("[a]\ntoken-sha256 = HASH\n[b]\ntoken-sha256 = HASH", "same token"),
        (f"[{'a' * 60}]\ntoken-sha256 = HASH", "up to 48"),
        ("[a/b]\ntoken-sha256 = HASH", "letters"),
        ("[a]\ntoken-sha256 = HASH\nmax-runing = 1", "line 3: max-runing"),
        ("[a]\ntoken-sha256 = HASH\nsecrets = A # not B", "comments"),
    ],
)
def test_a_bad_tenants_file_is_explained(local, folder, text, complaint):
    (folder / "t.ini").write_text(text.replace("HASH", "a" * 64))
    said = local("serve", "--local", "--tenants", folder / "t.ini", expect=2).stderr
    assert complaint in said
    assert "mayfly_secret" not in said
