"""A gateway under many callers, bad requests and failures."""

import asyncio
import collections
import contextlib
import http.client
import json
import re
import resource
import select
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import Fleet, wait_until
from support.gateway import Gateway

HEAD = b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture(scope="module")
def strict(local):
    limits = ("--max-body", "1m", "--max-connections", 4, "--read-timeout", "1s")
    with Gateway.open(local, *limits) as opened:
        yield opened


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v1/jobs", "x" * (9 << 20), 413, "limit of 1m"),
        ("/v1/jobs", iter([b" " * 65536] * 20), 413, "limit of 1m"),
        ("/v1/jobs", "[" * 100000, 400, "depth"),
        ("/v1/batches", '{"a":' * 100000, 400, "64"),
        ("/v1/batches", '{"argv": ["a"]}\n' * 10001, 413, "at most 10000"),
        ("/v1/batches", "", 400, "no jobs"),
        ("/v1/jobs", "", 400, "JSON object"),
        ("/v1/jobs", b'{"argv": ["\xff"]}', 400, "not JSON"),
        ("/v1/jobs", '{"argv": ["a"], "argv": ["b"]}', 400, "duplicate"),
        ("/v1/jobs", '{"argv": ["a"], "limits": {"timout": 1}}', 400, "timeout"),
        ("/v1/jobs?wiat=false", "{}", 400, "wiat"),
        ("/v1/jobs?wait=never", "{}", 400, "neither true nor false"),
        ("/v1/jobs%00", "{}", 400, "NUL"),
        ("/v1/fleet", "{}", 405, "GET"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_input_gets_a_clear_refusal(strict, path, body, status, words):
    assert words in strict("POST", path, body, status).json["error"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_as_windows_saves_it(strict, encoding):
    body = '{"argv": ["echo", "é"]}\r\n'.encode(encoding)
    for route in ("/v1/jobs", "/v1/batches"):
        assert strict("POST", route, body).json["stdout"] == "é\n"


def test_large_heads_and_promised_bodies_are_refused_at_once(strict):
    for rest, status in [
        (b"X: " + b"x" * 40000 + b"\r\n\r\n", b"431"),
        (b"Content-Length: 9999999999\r\n\r\n", b"413"),
        (b"Content-Length: 2000000\r\nExpect: 100-continue\r\n\r\n", b"413"),
    ]:
        with strict.socket() as peer:
            peer.sendall(HEAD + rest)
            assert peer.recv(100).split()[1] == status


def test_slow_senders_are_dropped_and_excess_callers_told(strict):
    def is_alone():
        """Reads until the gateway hangs up, so that this connection no longer counts either."""
        with strict.socket() as peer, peer.makefile("rb") as reply:
            peer.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            return b"\nmayfly_gateway_connections 1\n" in reply.read()

    wait_until(is_alone, "earlier connections to close")
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(strict.socket()) for _ in range(4)]
        peers[0].sendall(HEAD + b"X: ")
        peers[1].sendall(HEAD + b"Content-Length: 99999\r\n\r\n")
        assert "max-connections" in strict("POST", "/v1/jobs", {}, 503).json["error"]
        strict("POST", "/run_code", {}, 504)
        while trickling := [p for p in peers[:2] if not select.select([p], [], [], 0.1)[0]]:
            for peer in trickling:
                peer.send(b"x")
        assert [peer.recv(100).split()[1] for peer in peers] == [b"408"] * 4
    assert strict.job(argv=["sleep", "1.2"])["status"] == "ok"


def test_sigterm_lets_open_requests_finish(local):
    with Gateway.open(local) as gateway:
        connection = gateway.send("POST", "/v1/jobs", {"argv": ["sleep", "0.5"]})
        gateway.wait_for_jobs(1)
        assert gateway.stop() == 0
        assert json.load(connection.getresponse())["status"] == "ok"


@pytest.mark.heavy
def test_two_thousand_callers_wait_at_once(mayfly):
    async def call(gateway, number):
        body = json.dumps({"argv": ["echo", str(number)], "lane": "batch"}).encode()
        reader, writer = await asyncio.open_connection("127.0.0.1", gateway.port)
        writer.write(HEAD + b"Connection: close\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
        answer = await reader.read()
        writer.close()
        return json.loads(answer.partition(b"\r\n\r\n")[2])["stdout"]

    async def call_all(gateway):
        calls = asyncio.gather(*(call(gateway, number) for number in range(2000)))
        await asyncio.to_thread(gateway.wait_for_jobs, 2000 + len(blockers))
        for blocker in blockers:
            blocker.close()
        return await calls

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Gateway.open(mayfly) as gateway:
        slots = gateway("GET", "/v1/fleet").json["workers"][0]["slots"]
        long = {"argv": ["sleep", "100"], "limits": {"timeout": 100}}
        blockers = [gateway.send("POST", "/v1/jobs", long) for _ in range(slots)]
        gateway.wait_for_jobs(slots)
        assert asyncio.run(call_all(gateway)) == [f"{number}\n" for number in range(2000)]
        status = Path(f"/proc/{gateway.process.pid}/status").read_text()
        peak_kb = int(re.search(r"VmHWM:\s+(\d+)", status)[1])
        print(f"peak: {peak_kb} kB")
        assert peak_kb < 200_000


@pytest.mark.heavy
def test_callers_that_retry_outlast_a_gateway_a_worker_and_the_broker(private_stack):
    def call(number):
        job = {"id": str(number), "batch": "b", "max_attempts": 10}
        job["argv"] = ["sh", "-c", f"sleep 0.05; echo {number}; cat /proc/sys/kernel/random/uuid"]
        for attempt in range(number, number + 1000):
            with contextlib.suppress(OSError, http.client.HTTPException):
                reply = gateways[attempt % 2]("POST", "/v1/jobs", job, expect=None)
                if reply.status != 503:
                    answers.append(reply.json)
                    return
            time.sleep(0.1)

    private_stack.start()
    answers, count = [], 240
    with (
        Fleet.open(private_stack, workers=2, lease="3s") as fleet,
        Gateway.open(fleet.mayfly) as first,
        Gateway.open(fleet.mayfly) as second,
        ThreadPoolExecutor(16) as pool,
    ):
        gateways = first, second
        calls = pool.map(call, range(count))
        for reached, faults in [
            (30, [first.kill, first.start]),
            (80, [fleet.workers[0].kill]),
            (130, [lambda: private_stack.kill("kafka"), lambda: private_stack.start("kafka")]),
        ]:
            wait_until(lambda n=reached: len(answers) >= n, f"{reached} answers", 120)
            for fault in faults:
                fault()
        list(calls)
        assert collections.Counter(a["status"] for a in answers) == {"ok": count}
        assert all(answer["stdout"].split()[0] == answer["id"] for answer in answers)
        stored = first("GET", "/v1/batches/b/results").lines
        assert {r["id"]: r["stdout"] for r in stored} == {a["id"]: a["stdout"] for a in answers}
