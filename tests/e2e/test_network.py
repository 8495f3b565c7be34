"""allow_hosts. Every name resolves through this module's DNS server, to its servers on loopback."""

import hashlib
import io
import json
import os
import random
import signal
import subprocess
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from support import open_folder, wait_until
from support.sites import Sites

WEB = "web.site.test"
LARGE = random.Random(1).randbytes(5_000_000)
LARGE_SHA256 = hashlib.sha256(LARGE).hexdigest()

# For jobs that speak to the proxy themselves.
CLIENT = """
import os, socket, ssl, sys
def proxy():
    return socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[2])))
def ask(text, link=None):
    link = link or proxy()
    link.sendall(text.encode())
    return link.makefile(errors="replace").read()
def tunnel(host):
    link = proxy()
    link.sendall(f"CONNECT {host} HTTP/1.1\\r\\n\\r\\n".encode())
    assert link.recv(39).startswith(b"HTTP/1.1 200")
    return link
"""


def publish_packages(folder, base):
    (folder / "simple/tiny").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/tiny/tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('hello')")
        info = "tiny-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")

    manifest = {"name": "tiny", "version": "1.0.0"}
    contents = {"package.json": json.dumps(manifest), "index.js": "console.log('hello')"}
    with tarfile.open(folder / "tiny.tgz", "w:gz") as archive:
        for name, text in contents.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{base}/tiny.tgz"}}}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (folder / "tiny").write_text(json.dumps(listing))

    script = """git init -q repo && cd repo && cp ../hello . && git add hello &&
        git -c user.name=test -c user.email=test@site.test commit -qm hello &&
        git update-server-info"""
    subprocess.run(script, shell=True, cwd=folder, check=True)


@pytest.fixture(scope="module")
def net():
    with open_folder() as folder, Sites(folder) as sites:
        sites.http, sites.https = sites.web(), sites.web(certified="*.site.test")
        sites.web("127.0.0.2", sites.http)
        own_address = f"127.80.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"
        sites.web(own_address, 80)
        sites.web(own_address, 443)
        sites.stall(own_address, sites.http)
        names = [WEB, "other.site.test", "secret.site.test", "site.test", "a.denied.test"]
        zone = {host: ["127.0.0.1"] for host in names}
        zone["unlisted.site.test"] = ["127.0.0.2"]
        zone["standard.site.test"] = [own_address]
        zone["fallback.site.test"] = [own_address, "127.0.0.1"]
        sites.settings = {
            "egress_hosts": f"*.site.test:*,127.0.0.1:{sites.http}",
            "egress_addresses": f"127.0.0.1,{own_address}",
            "egress_resolver": f"127.0.0.1:{sites.dns(zone)}",
        }
        (folder / "hello").write_text("hello\n")
        (folder / "large").write_bytes(LARGE)
        publish_packages(folder, f"https://{WEB}:{sites.https}")
        yield sites


def shell(net, code, hosts=(f"{WEB}:*",)):
    """A job in which $HTTP and $HTTPS are the site, and every client trusts its certificate."""
    trust = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "npm_config_cafile"]
    env = {"HTTP": f"http://{WEB}:{net.http}", "HTTPS": f"https://{WEB}:{net.https}"}
    return {
        "language": "sh",
        "code": code,
        "allow_hosts": list(hosts),
        "files": {"ca.pem": net.certificate},
        "env": env | dict.fromkeys(trust, "/workspace/ca.pem"),
        "limits": {"timeout": 120},
    }


def python(net, code, **options):
    return shell(net, CLIENT + code, **options) | {"language": "python"}


FETCH = """import os, urllib.request
[text] = {urllib.request.urlopen(os.environ[n] + "/hello").read() for n in ["HTTP", "HTTPS"]}
print(text.decode(), end="")"""

CLIENTS = {
    "curl-http": "curl -sS $HTTP/hello",
    "curl-https": "curl -sS $HTTPS/hello",
    "urllib": f"python3 -c '{FETCH}'",
    "requests": "python3 -c 'import os, requests; s = requests.Session();"
    ' [text] = {s.get(os.environ[n] + "/hello").text for n in ["HTTP", "HTTPS"] * 5};'
    ' print(text, end="")\'',
    "pip": "python3 -m pip -q --disable-pip-version-check install -i $HTTPS/simple -t lib tiny"
    " && python3 lib/tiny.py",
    "npm": "npm install --loglevel=error --fetch-retries=0"
    " --no-audit --no-update-notifier --registry $HTTPS tiny >&2"
    " && node node_modules/tiny",
    "git": "git clone -q $HTTPS/repo/.git && cat repo/hello",
}

REFUSED = {  # The host asked for, the job's allow_hosts, and a part of the reason.
    "not-in-job": ("other.site.test", [f"{WEB}:*"], "job's allow_hosts"),
    "not-in-worker": ("a.denied.test", ["*.test:*"], "egress-hosts"),
    "other-port": (WEB, [WEB], "job's allow_hosts"),
    "parent-of-wildcard": ("site.test", ["*.site.test:*"], "job's allow_hosts"),
    "unlisted-address": ("unlisted.site.test", ["*.site.test:*"], "loopback"),
}


def get(net, host, path):
    return f"print(ask('GET http://{host}:{net.http}{path} HTTP/1.1\\r\\n\\r\\n'))"


def connect(net, host):
    return f"print(ask('CONNECT {host}:{net.http} HTTP/1.1\\r\\n\\r\\n'))"


@pytest.fixture(scope="module")
def results(local, net):
    post = "POST {} HTTP/1.1\\r\\nHost: other.site.test\\r\\nContent-Length: 0\\r\\n\\r\\n"
    smuggled = "GET /never-sent HTTP/1.1\\r\\nHost: other.site.test\\r\\n\\r\\n"
    hello = f"ssl._create_unverified_context().wrap_socket(tunnel('{WEB}:{net.https}'), %s)"
    standard = ["standard.site.test"]
    jobs = {name: shell(net, code) for name, code in CLIENTS.items()}
    for name, (host, allowed, _) in REFUSED.items():
        code = f"{get(net, host, '/never-sent')}\n{connect(net, host)}"
        jobs[name] = python(net, code, hosts=allowed)
    jobs |= {
        "large": shell(
            net,
            "curl -sS $HTTPS/large -o large && curl -sS --data-binary @large $HTTP && echo &&"
            " curl -sS -X POST -T - $HTTP <large",
        ),
        "warm": python(net, FETCH) | {"warm": True},
        "gvisor": python(net, FETCH) | {"runtime": "gvisor"},
        "literal": shell(net, f"curl -sS 127.0.0.1:{net.http}/hello", [f"127.0.0.1:{net.http}"]),
        "unknown": python(net, get(net, "unknown.site.test", "/"), hosts=["*.site.test:*"]),
        "host-header": python(
            net, f"print(ask('{post.format(f'http://{WEB}:{net.http}/')}{smuggled}'))"
        ),
        "tunnel-80": python(
            net,
            f"print(ask('{post.format('/')}{smuggled}', tunnel('standard.site.test:80')))",
            hosts=standard,
        ),
        "tunnel-443": python(
            net, f"ask('{smuggled}', tunnel('standard.site.test:443'))", hosts=standard
        ),
        "tunnel-other": python(
            net, f"print(ask('GET /hello HTTP/1.0\\r\\n\\r\\n', tunnel('{WEB}:{net.http}')))"
        ),
        "other-name": python(net, hello % "server_hostname='other.site.test'"),
        "no-name": python(net, hello % "server_hostname=None"),
        "hit-and-run": python(
            net,
            f"proxy().sendall(b'CONNECT secret.site.test:{net.http} HTTP/1.1\\r\\n\\r\\n')\n"
            "os._exit(0)",
        ),
        "garbage": python(net, "print(ask('CONNECT a\\xe9..b:1 HTTP/1.1\\r\\n\\r\\n')); proxy()"),
        "crowd": python(
            net,
            "links = [proxy() for _ in range(200)]\n"
            f"request = 'GET http://{WEB}:{net.http}/hello HTTP/1.1\\r\\n\\r\\n'\n"
            "print(sum(ask(request, links.pop(0)).endswith('hello\\n') for _ in range(200)))",
        ),
        "unwanted": python(
            net,
            f"""
for _ in range(10):
    link = proxy()
    link.settimeout(60)
    try:
        link.sendall(b"PUT http://{WEB}:{net.http}/ HTTP/1.1\\r\\n")
        link.sendall(b"Content-Length: 20000000\\r\\n\\r\\n" + bytes(20000000))
        assert " 501 " in ask("", link)
    except ConnectionError: pass""",
        ),
        "direct": python(
            net,
            f"""
for attempt in (lambda: socket.create_connection(("127.0.0.1", {net.http})),
                lambda: socket.gethostbyname("direct.site.test")):
    try: attempt()
    except OSError as error: print(type(error).__name__)
print([name for _, name in socket.if_nameindex()])""",
        ),
        "default": shell(net, "env | grep -ci proxy", hosts=[]),
        "never-allowed": shell(net, "true", hosts=["a.denied.test"]),
        "malformed": shell(net, "true", hosts=[f"https://{WEB}/"]),
    }
    return local.using(**net.settings).submit(jobs)


def attempts(result):
    return [(each["host"], each["port"], each["allowed"]) for each in result["connections"]]


@pytest.mark.parametrize("client", [*CLIENTS, "literal", "warm", "gvisor"])
def test_an_ordinary_client_works_unchanged(results, client):
    result = results[client]
    assert (result["status"], result["stdout"]) == ("ok", "hello\n"), result
    assert result["connections"]
    for each in result["connections"]:
        assert each["allowed"]
        assert min(each["bytes_sent"], each["bytes_received"]) > 0


def test_large_bodies_arrive_whole_and_are_counted(results):
    result = results["large"]
    digests = [json.loads(line)["sha256"] for line in result["stdout"].splitlines()]
    assert digests == [LARGE_SHA256] * 2, result
    download, upload, chunked = result["connections"]
    for count in (download["bytes_received"], upload["bytes_sent"], chunked["bytes_sent"]):
        assert len(LARGE) < count < len(LARGE) * 1.01


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_is_a_403_that_names_the_host(results, net, name):
    host, _, reason = REFUSED[name]
    result = results[name]
    assert result["stdout"].count(f"HTTP/1.1 403 Mayfly refused {host}:{net.http}: ") == 2
    assert attempts(result) == [(host, net.http, False)] * 2
    assert reason in result["connections"][0]["reason"]
    assert "/never-sent" not in net.seen


def test_a_refused_name_is_never_looked_up(results, net):
    assert attempts(results["hit-and-run"]) == [("secret.site.test", net.http, False)]
    assert WEB in net.asked
    assert {"secret.site.test", "other.site.test", "direct.site.test"}.isdisjoint(net.asked)


def test_an_unknown_name_is_a_502(results):
    assert "502 Mayfly cannot reach unknown.site.test" in results["unknown"]["stdout"]


@pytest.mark.heavy
def test_an_unreachable_server_is_a_502_unless_its_name_has_another_address(local, net):
    stalled, fallback = local.using(**net.settings).submit(
        [
            python(net, get(net, f"{name}.site.test", "/hello"), hosts=["*.site.test:*"])
            for name in ("standard", "fallback")
        ]
    )
    assert stalled["stdout"].startswith("HTTP/1.1 502 Mayfly cannot reach standard.site.test")
    assert stalled["connections"][0]["reason"] == "Connection timed out"
    assert fallback["stdout"].endswith("hello\n\n")


def test_plain_http_cannot_name_another_site(results, net):
    assert f'"hosts": ["{WEB}:{net.http}"]' in results["host-header"]["stdout"]
    assert '"hosts": ["standard.site.test"]' in results["tunnel-80"]["stdout"]
    assert "/never-sent" not in net.seen


@pytest.mark.parametrize("name", ["other-name", "no-name", "tunnel-443"])
def test_tls_must_name_the_connect_host(results, name):
    [attempt] = results[name]["connections"]
    assert (attempt["allowed"], attempt["bytes_sent"]) == (False, 0)
    assert "TLS" in attempt["reason"]


def test_a_tunnel_to_another_port_carries_any_protocol(results):
    assert results["tunnel-other"]["stdout"].endswith("hello\n\n")


def test_malformed_and_empty_attempts_are_recorded(results):
    assert "403" in results["garbage"]["stdout"]
    assert attempts(results["garbage"]) == [("a??..b:1", 0, False), ("", 0, False)]


def test_connections_beyond_the_open_limit_wait_their_turn(results):
    assert results["crowd"]["stdout"] == "200\n", results["crowd"]["stderr"]


def test_an_upload_that_the_server_stops_reading_does_not_hang(results):
    assert results["unwanted"]["status"] == "ok", results["unwanted"]["stderr"]


def test_there_is_no_way_round_the_proxy(results):
    assert results["direct"]["stdout"] == "ConnectionRefusedError\ngaierror\n['lo']\n"


def test_a_job_without_allow_hosts_has_no_proxy(results):
    assert (results["default"]["stdout"], results["default"]["connections"]) == ("0\n", [])


def test_an_impossible_host_is_rejected_before_the_job_runs(results, local, net):
    assert results["never-allowed"]["status"] == results["malformed"]["status"] == "rejected"
    assert "a.denied.test" in results["never-allowed"]["message"]
    assert "without a scheme" in results["malformed"]["message"]
    by_default = local.job(**shell(net, "true"))
    assert by_default["status"] == "rejected"
    assert "egress-hosts" in by_default["message"]


def test_connections_and_bytes_are_capped(local, net):
    capped = local.using(**net.settings, egress_max_connections=3, egress_max_bytes="1m")
    many, much = capped.submit(
        [
            shell(net, "for i in 1 2 3 4 5; do curl -so x -w '%{http_code} ' $HTTP/hello; done"),
            shell(net, "curl -so x $HTTP/large || echo cut; curl -s $HTTP/hello"),
        ]
    )
    assert many["stdout"] == "200 200 200 403 000 "
    assert [each["allowed"] for each in many["connections"]] == [True, True, True, False]
    assert much["stdout"].startswith(f"cut\nMayfly refused {WEB}")
    assert sum(each["bytes_sent"] + each["bytes_received"] for each in much["connections"]) == 2**20
    assert all("egress-max-bytes" in each["reason"] for each in much["connections"])


def test_a_fleet_audits_attempts_and_shields_its_services(new_fleet, net):
    fleet = new_fleet(**net.settings)
    kafka, redis = int(fleet.stack.brokers.rsplit(":", 1)[1]), urlsplit(fleet.stack.redis).port
    code = f"curl -s $HTTP/hello {WEB}:{kafka} {WEB}:{redis}"
    result = fleet.mayfly.job(id="audited", **shell(net, code))
    assert attempts(result) == [(WEB, net.http, True), (WEB, kafka, False), (WEB, redis, False)]
    audit = json.loads(fleet.mayfly("show", "--json", "audited").stdout)
    assert audit["result"]["connections"] == result["connections"]


def test_the_proxy_is_confined_and_its_death_is_a_platform_fault(local, net, enclosure):
    def find(start):
        return [pid for pid, line in enclosure.processes().items() if line.startswith(start)]

    options = ["--local", "--json", "--allow-host", WEB, "--", "sleep", "600"]
    secret = {"MAYFLY_SECRET_KEY": "not-for-the-proxy"}
    with local.using(**net.settings).popen("run", *options, env=secret) as run:
        [proxy] = wait_until(lambda: find("mayfly-egress"), "the proxy")
        [job] = wait_until(lambda: find("sleep 600"), "the job")
        status = Path(f"/proc/{proxy}/status")
        wait_until(lambda: "Seccomp:\t2" in status.read_text(), "the proxy's filter")
        fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
        environment = Path(f"/proc/{proxy}/environ").read_bytes()
        held = {path.readlink().name.split(":")[0] for path in Path(f"/proc/{proxy}/fd").iterdir()}
        os.kill(proxy, signal.SIGKILL)
        os.kill(job, signal.SIGKILL)
        result = json.loads(run.communicate(timeout=60)[0])
    assert environment == b""
    assert held <= {"socket", "pipe", "anon_inode"}
    assert int(fields["CapPrm"], 16) == 0
    assert (result["status"], result["fault"]) == ("error", "platform")
