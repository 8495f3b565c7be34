"""Clients that ignore the proxy's variables: they look up a name and connect.

Each connection, refused or not, is aimed at a server that this module or its job has started.
"""

import json
import os

import pytest

from support import open_folder
from support.sites import Sites

pytestmark = pytest.mark.compiles

WEB = "web.site.test"
LARGE = bytes(range(256)) * 8000


@pytest.fixture(scope="module")
def net():
    with open_folder() as folder, Sites(folder) as sites:
        sites.http, sites.https = sites.web(), sites.web(certified="*.site.test")
        own_address = f"127.81.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"
        sites.web(own_address, 80)
        sites.web(own_address, 443, certified="*.site.test")
        sites.web("127.0.0.2", sites.http)
        sites.stalled = sites.stall()
        sites.greeter = sites.greet(b"220 ready\n")
        names = [WEB, "other.site.test", "a.b.site.test", *(f"{n}.denied.test" for n in "abcde")]
        zone = {host: ["127.0.0.1"] for host in names}
        zone["standard.site.test"] = [own_address]
        zone["unlisted.site.test"] = ["127.0.0.2"]
        sites.settings = {
            "egress_hosts": "*.site.test:*,localhost:*,127.0.0.1:*",
            "egress_addresses": f"127.0.0.1,{own_address}",
            "egress_resolver": f"127.0.0.1:{sites.dns(zone)}",
        }
        (folder / "hello").write_text("hello\n")
        (folder / "large").write_bytes(LARGE)
        yield sites


def job(net, language, code, hosts=(f"{WEB}:*", "standard.site.test")):
    """$URLS has the site over HTTP and HTTPS, on the usual ports and on others."""
    urls = [f"http://{WEB}:{net.http}", f"https://{WEB}:{net.https}"]
    urls += ["http://standard.site.test", "https://standard.site.test"]
    env = dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], "/workspace/ca.pem")
    env |= {"URLS": " ".join(f"{url}/hello" for url in urls), "HTTP": str(net.http)}
    return {
        "language": language,
        "code": code,
        "allow_hosts": list(hosts),
        "files": {"ca.pem": net.certificate},
        "env": env,
        "limits": {"timeout": 120},
    }


PYTHON = """
import asyncio, http.client, os, urllib.parse, urllib.request
async def stream(url):
    tls = url.scheme == "https"
    port = url.port or (443 if tls else 80)
    reader, writer = await asyncio.open_connection(url.hostname, port, ssl=tls)
    writer.write(b"GET /hello HTTP/1.0\\r\\n\\r\\n")
    return (await reader.read())[-6:]
for text in os.environ["URLS"].split():
    url = urllib.parse.urlsplit(text)
    link = getattr(http.client, url.scheme.upper() + "Connection")(url.netloc)
    link.request("GET", url.path)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    [body] = {link.getresponse().read(), opener.open(text).read(), asyncio.run(stream(url))}
    print(body.decode(), end="")
"""

JAVA = """
import java.io.*; import java.net.*; import java.net.http.*; import java.security.*;
import javax.net.ssl.*;
public class Main { public static void main(String[] args) throws Exception {
    var store = KeyStore.getInstance("JKS");
    store.load(null);
    store.setCertificateEntry("ca", java.security.cert.CertificateFactory.getInstance("X.509")
        .generateCertificate(new FileInputStream("/workspace/ca.pem")));
    var trust = TrustManagerFactory.getInstance("PKIX");
    trust.init(store);
    var tls = SSLContext.getInstance("TLS");
    tls.init(null, trust.getTrustManagers(), null);
    SSLContext.setDefault(tls);
    var client = HttpClient.newHttpClient();
    for (var url : System.getenv("URLS").split(" ")) {
        var body = new String(new URL(url).openStream().readAllBytes());
        var request = HttpRequest.newBuilder(URI.create(url)).build();
        if (body.equals(client.send(request, HttpResponse.BodyHandlers.ofString()).body()))
            System.out.print(body);
    }
}}
"""

NODE = """
const {text} = require("stream/consumers");
(async () => { for (const url of process.env.URLS.split(" ")) {
    const reply = await new Promise(done => require(url.split(":")[0]).get(url, done));
    const body = await text(reply);
    if (body == await (await fetch(url)).text()) process.stdout.write(body);
}})();
"""

GO = """package main
import ("io"; "net/http"; "os"; "strings")
func main() {
    client := http.Client{Transport: &http.Transport{}}
    for _, url := range strings.Fields(os.Getenv("URLS")) {
        reply, err := client.Get(url)
        if err != nil { panic(err) }
        io.Copy(os.Stdout, reply.Body)
    }
}
"""

C = """
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(void) {
    struct addrinfo *found, hints = {AI_ADDRCONFIG, AF_UNSPEC, SOCK_STREAM};
    if (getaddrinfo("web.site.test", getenv("HTTP"), &hints, &found)) return 1;
    int fd = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(fd, found->ai_addr, found->ai_addrlen)) return 2;
    char reply[999] = "";
    dprintf(fd, "GET /hello HTTP/1.0\\r\\n\\r\\n");
    if (recv(fd, reply, 998, MSG_WAITALL) < 6) return 3;
    fputs(reply + strlen(reply) - 6, stdout);
}
"""

RUST = """
use std::io::{Read, Write};
fn main() {
    let host = format!("web.site.test:{}", std::env::var("HTTP").unwrap());
    let (mut link, mut reply) = (std::net::TcpStream::connect(host).unwrap(), String::new());
    link.write_all(b"GET /hello HTTP/1.0\\r\\n\\r\\n").unwrap();
    link.read_to_string(&mut reply).unwrap();
    print!("{}", &reply[reply.len() - 6..]);
}
"""

ASK = """
import os, socket, ssl
def ask(host, port, text="GET /hello HTTP/1.0\\r\\n\\r\\n"):
    try:
        with socket.create_connection((host, port), 60) as link:
            link.sendall(text.encode())
            return link.makefile().read()
    except ConnectionRefusedError: return "no listener"
    except ConnectionError: return "reset"
    except socket.gaierror as error: return error.strerror
    except OSError as error: return error.strerror
"""

OWN_SERVERS = """
for family, address, own in [(socket.AF_INET, "", "127.0.0.1"), (socket.AF_INET6, "::", "::1")]:
    for port in (53, 80, 443, int(os.environ["HTTP"])):
        with socket.create_server((address, port), family=family) as server:
            socket.create_connection((own, port)).send(b"own")
            assert server.accept()[0].recv(3) == b"own"
            assert ask("standard.site.test", 80).endswith("hello\\n")
            assert ask("web.site.test", int(os.environ["HTTP"])).endswith("hello\\n")
socket.socket(type=socket.SOCK_DGRAM).bind(("127.0.0.1", 53))
"""

BAD_QUERIES = """
import random
dns, header = socket.socket(type=socket.SOCK_DGRAM), bytes.fromhex("000101000001000000000000")
resolver = open("/etc/resolv.conf").read().split()[1], 53
random.seed(1)
for size in range(100):
    dns.sendto(header[:size] + random.randbytes(size), resolver)
for name in (b"\\xc0\\x0c", b"\\0", b"\\x03a:1\\0", b"\\x02\\x1b\\n\\0"):
    dns.sendto(header + name + b"\\0\\1\\0\\1", resolver)
print(ask("web.site.test", int(os.environ["HTTP"]))[-6:], end="")
"""


def python(net, code, **options):
    return job(net, "python", ASK + code, **options)


def via_proxy(net, url):
    code = f"print(ask('127.0.0.1', 3128, 'GET {url} HTTP/1.1\\r\\n\\r\\n'))"
    return python(net, code, hosts=["*.site.test:*"])


@pytest.fixture(scope="module")
def results(local, net):
    http, subdomains = net.http, ["*.site.test:*"]
    post = "POST / HTTP/1.1\\r\\nHost: other.site.test\\r\\nContent-Length: 0\\r\\n\\r\\n"
    download = f"""import hashlib
link = socket.create_connection(("127.0.0.1", 3128))
link.sendall(b"GET https://{WEB}:{net.https}/large HTTP/1.1\\r\\n\\r\\n")
print(link.makefile("rb").read().partition(b"\\r\\n\\r\\n")[2] == bytes(range(256)) * 8000)"""
    jobs = {
        "python": job(net, "python", PYTHON) | {"warm": False},
        "warm": job(net, "python", PYTHON) | {"warm": True},
        "javascript": job(net, "javascript", NODE),
        "java": job(net, "java", JAVA),
        "c": job(net, "c", C),
        "gvisor": python(net, f"print(ask('{WEB}', {http})[-6:], end='')") | {"runtime": "gvisor"},
        "cpp": job(net, "cpp", C),
        "stated-port": python(net, f"print(ask('{WEB}', {http}))", hosts=[f"{WEB}:{http}"]),
        "wildcard": python(net, f"print(ask('A.b.Site.test.', {http}))", hosts=subdomains),
        "localhost": python(net, f"print(ask('127.0.0.1', {http}))", hosts=[f"localhost:{http}"]),
        "127.0.0.1": python(net, f"print(ask('127.0.0.1', {http}))", hosts=[f"127.0.0.1:{http}"]),
        "descriptors": job(net, "sh", "readlink /proc/$$/fd/* | grep -c 'bpf\\|socket'"),
        "own-servers": python(net, OWN_SERVERS),
        "all-of-localhost": python(
            net,
            f"own = socket.create_server(('', {http}))\n"
            f"socket.create_connection(('127.0.0.1', {http}))",
            hosts=["localhost:*"],
        ),
        "speaks-first": python(net, f"print(ask('{WEB}', {net.greeter}, ''))"),
        "not-in-job": python(net, f"print([ask('other.site.test', {http}) for _ in 'ab'][0])"),
        "not-in-worker": python(net, f"print(ask('a.denied.test', {http}))", hosts=["*.test:*"]),
        "other-port": python(
            net,
            f"print(ask('{WEB}', {http})); print(ask('standard.site.test', 80))",
            hosts=["*.site.test:1"],
        ),
        "unlisted": python(net, f"print(ask('unlisted.site.test', {http}))", hosts=subdomains),
        "host-header": python(net, f"print(ask('standard.site.test', 80, '{post}'))"),
        "other-name": python(
            net,
            "ssl._create_unverified_context().wrap_socket("
            f"socket.create_connection(('{WEB}', {net.https})), server_hostname='other.site.test')",
        ),
        "no-hosts": python(net, f"print(ask('{WEB}', {http}))", hosts=[]),
        "bad-queries": python(net, BAD_QUERIES),
        "get-https": via_proxy(net, "https://standard.site.test/hello"),
        "get-https-large": python(net, download),
        "get-https-wrong-name": via_proxy(net, f"https://a.b.site.test:{net.https}/never-sent"),
        "get-https-of-http": via_proxy(net, f"https://{WEB}:{net.greeter}/"),
    }
    trust = {"SSL_CERT_FILE": str(net.folder / "certificate.pem")}
    return local.using(**net.settings).submit(jobs, env=trust)


def attempts(result):
    return [(each["host"], each["port"], each["allowed"]) for each in result["connections"]]


def check_reached(result, times):
    assert (result["status"], result["stdout"]) == ("ok", "hello\n" * times), json.dumps(result)
    assert len(result["connections"]) >= times
    for each in result["connections"]:
        assert each["allowed"], each
        assert min(each["bytes_sent"], each["bytes_received"]) > 0


@pytest.mark.parametrize("name", ["python", "warm", "javascript", "java", "c", "cpp", "gvisor"])
def test_a_standard_client_reaches_an_allowed_host(results, name):
    check_reached(results[name], 1 if name in ("c", "cpp", "gvisor") else 4)
    assert results[name]["warm"] == (name == "warm")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("language", "code", "times"), [("go", GO, 4), ("rust", RUST, 1)], ids=["go", "rust"]
)
def test_a_client_that_is_slow_to_build_does_too(local, net, language, code, times):
    check_reached(local.using(**net.settings).job(**job(net, language, code)), times)


@pytest.mark.parametrize(
    ("name", "hosts"),
    [
        ("stated-port", [WEB]),
        ("wildcard", ["a.b.site.test"]),
        ("localhost", ["localhost"]),
        ("127.0.0.1", ["127.0.0.1"]),
    ],
)
def test_each_kind_of_pattern_can_be_dialled(results, net, name, hosts):
    assert results[name]["stdout"].count("hello") == len(hosts), results[name]
    assert attempts(results[name]) == [(host, net.http, True) for host in hosts]


def test_a_job_keeps_its_own_ports(results):
    assert results["own-servers"]["status"] == "ok", results["own-servers"]["stderr"]
    assert len(results["own-servers"]["connections"]) == 16
    assert (results["all-of-localhost"]["status"], attempts(results["all-of-localhost"])) == (
        "ok",
        [],
    )


def test_a_job_holds_neither_the_proxys_sockets_nor_the_steering(results):
    assert results["descriptors"]["stdout"] == "0\n"


@pytest.mark.heavy
def test_gvisor_has_the_same_clients_and_refusals(local, net):
    clients = {"python": PYTHON, "javascript": NODE, "java": JAVA}
    jobs = {language: job(net, language, code) for language, code in clients.items()}
    jobs["name"] = python(net, f"print(ask('other.site.test', {net.http}))")
    jobs["port"] = python(net, f"print(ask('{WEB}', {net.http}))", hosts=[WEB])
    jobs = {name: each | {"runtime": "gvisor"} for name, each in jobs.items()}
    results = local.using(**net.settings).submit(jobs)
    for language in clients:
        check_reached(results[language], 4)
    assert attempts(results["name"]) == [("other.site.test", 0, False)]
    assert attempts(results["port"]) == [(WEB, net.http, False)]
    assert "other.site.test" not in net.asked


def test_a_server_may_speak_first(results):
    assert results["speaks-first"]["stdout"] == "220 ready\n\n"


@pytest.mark.parametrize(
    ("name", "host", "reason"),
    [
        ("not-in-job", "other.site.test", "allow_hosts"),
        ("not-in-worker", "a.denied.test", "egress-hosts"),
    ],
)
def test_a_refused_name_is_recorded_and_never_looked_up(results, net, name, host, reason):
    assert results[name]["stdout"] == "Name or service not known\n"
    assert attempts(results[name]) == [(host, 0, False)]
    assert reason in results[name]["connections"][0]["reason"]
    assert WEB in net.asked
    assert host not in net.asked


def test_ports_and_addresses_are_checked_as_for_any_request(results, net):
    assert results["other-port"]["stdout"].startswith("reset\nHTTP/1.1 403 Mayfly refused standard")
    assert attempts(results["other-port"]) == [
        (WEB, net.http, False),
        ("standard.site.test", 80, False),
    ]
    assert results["unlisted"]["stdout"] == "reset\n"
    assert "loopback" in results["unlisted"]["connections"][0]["reason"]


@pytest.mark.heavy
def test_a_server_that_cannot_be_reached_is_a_reset_or_a_502(local, net):
    jobs = [
        python(net, f"print(ask('{WEB}', {net.stalled}))"),
        via_proxy(net, f"https://{WEB}:{net.stalled}/"),
    ]
    direct, fetched = local.using(**net.settings).submit(jobs)
    assert direct["stdout"] == "reset\n"
    assert fetched["stdout"].startswith("HTTP/1.1 502 ")
    for result in (direct, fetched):
        assert result["connections"][0]["reason"] == "Connection timed out"


def test_a_connection_cannot_name_another_site(results):
    assert '"hosts": ["standard.site.test"]' in results["host-header"]["stdout"]
    [attempt] = results["other-name"]["connections"]
    assert (attempt["allowed"], attempt["bytes_sent"]) == (False, 0)


# Runs a command in a network of its own, in which both addresses are this test's web server.
WITH_ADDRESSES = [
    *("unshare", "--net", "python3", "-c"),
    """import socket, subprocess, sys, threading
setup = "link set lo up\\naddress add 192.0.2.1 dev lo\\naddress add 2001:db8::1 dev lo nodad"
subprocess.run(["ip", "-batch", "-"], input=setup.encode(), check=True)
server = socket.create_server(("", 81), family=socket.AF_INET6, dualstack_ipv6=True)
def serve():
    while True:
        with server.accept()[0] as link: link.recv(99); link.send(b"hello")
threading.Thread(target=serve, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))""",
]


def test_addresses_lead_to_the_proxy_if_the_job_names_one(local, net):
    code = "print(ask('192.0.2.1', 81), ask('2001:db8::1', 81))"
    hosts = ["192.0.2.1:81", "[2001:db8::1]:81", WEB]
    both, one, none = local.using(egress_hosts=",".join(hosts)).submit(
        [python(net, code, hosts=hosts[first:]) for first in range(3)], prefix=WITH_ADDRESSES
    )
    assert (both["stdout"], one["stdout"]) == ("hello hello\n", "reset hello\n")
    assert attempts(one) == [("192.0.2.1", 81, False), ("2001:db8::1", 81, True)]
    assert none["stdout"].startswith("Network is unreachable")
    assert not none["connections"]


def test_localhost_can_be_dialled_over_ipv6(local, net):
    allowing = local.using(egress_hosts="localhost:81", egress_addresses="127.0.0.1,::1")
    jobs = [python(net, "print(ask('::1', 81))", hosts=["localhost:81"])]
    [result] = allowing.submit(jobs, prefix=WITH_ADDRESSES)
    assert (result["stdout"], attempts(result)) == ("hello\n", [("localhost", 81, True)])


def test_a_job_without_allow_hosts_has_no_dns(results):
    assert results["no-hosts"]["stdout"] == "Name or service not known\n"
    assert not results["no-hosts"]["connections"]


def test_malformed_queries_are_ignored(results):
    check_reached(results["bad-queries"], 1)


def test_refused_names_count_toward_the_cap(local, net):
    code = f"for n in 'abcde': ask(n + '.denied.test', {net.http})\nprint(ask('{WEB}', {net.http}))"
    result = local.using(**net.settings, egress_max_connections=2).job(**python(net, code))
    assert result["stdout"] == "no listener\n"
    assert [each["host"] for each in result["connections"]] == [f"{n}.denied.test" for n in "abc"]
    assert "egress-max-connections" in result["connections"][-1]["reason"]


def test_the_proxy_fetches_an_https_address(results):
    assert results["get-https"]["stdout"].endswith("\n\nhello\n\n")
    assert attempts(results["get-https"]) == [("standard.site.test", 443, True)]
    assert results["get-https-large"]["stdout"] == "True\n"


def test_the_proxy_checks_the_servers_certificate(results, local, net):
    stranger = via_proxy(net, f"https://{WEB}:{net.https}/never-sent")
    for result, cause in [
        (results["get-https-wrong-name"], "hostname mismatch"),
        (results["get-https-of-http"], "version"),
        (local.using(**net.settings).job(**stranger), "self-signed certificate"),
    ]:
        assert result["stdout"].startswith("HTTP/1.1 502 ")
        assert cause in result["connections"][0]["reason"]
    assert "/never-sent" not in net.seen


def test_a_host_that_forbids_bpf_still_serves_the_proxys_variables(local, net):
    code = f"curl -sS {WEB}:$HTTP/hello; getent hosts {WEB} || echo unknown"
    result = local.using(**net.settings).submit([job(net, "sh", code)], prefix=WITHOUT_BPF)[0]
    assert result["stdout"] == "hello\nunknown\n"


# Runs a command with bpf failing as in a container that refuses it.
WITHOUT_BPF = [
    "python3",
    "-c",
    """import ctypes, os, sys
library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(library.seccomp_init(0x7FFF0000))
assert not library.seccomp_rule_add(rules, 0x50001, library.seccomp_syscall_resolve_name(b"bpf"), 0)
assert not library.seccomp_load(rules)
os.execvp(sys.argv[1], sys.argv[1:])""",
]
