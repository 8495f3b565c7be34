"""`mayfly serve --local` beside go-judge, both called by the same HTTP client on the same CPUs."""

import asyncio
import contextlib
import functools
import json
import subprocess
import time

from measure import interleave, rate_table, submit
from peers import cpu_count

from support import Mayfly, free_port, open_folder, wait_until
from support.basics import http_get
from support.fleet import host_settings
from support.gateway import Gateway


def rate(port, path, bodies, check):
    """Requests a second, from four callers for each CPU, each on one lasting connection."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n".encode()
    encoded = [json.dumps(body).encode() for body in bodies]
    requests = iter([head + b"Content-Length: %d\r\n\r\n" % len(body) + body for body in encoded])
    answers = []

    async def call():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in requests:
            writer.write(request)
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            size = int(headers.partition(b"content-length:")[2].split()[0])
            answers.append(await reader.readexactly(size))
        writer.close()

    async def call_all():
        await asyncio.gather(*(call() for _ in range(4 * cpu_count())))

    started = time.perf_counter()
    asyncio.run(call_all())
    seconds = time.perf_counter() - started
    assert len(answers) == len(bodies)
    for answer in answers:
        assert check(json.loads(answer)), answer
    return len(bodies) / seconds


@contextlib.contextmanager
def go_judge(program, folder):
    """Starts it on loopback, with its cgroups beneath ours, and gives its port."""
    address = f"127.0.0.1:{(port := free_port())}"
    options = ["-http-addr", address, "-silent", "-release", "-parallelism", str(cpu_count())]
    options += ["-dir", folder / "go-judge", "-cgroup-prefix", own_cgroup(f"go-judge-{port}")]
    with subprocess.Popen([program, *options], cwd=folder) as process:
        try:
            wait_until(lambda: http_get(address, "/version")[0] == 200, "go-judge to start")
            yield port
        finally:
            process.terminate()


def own_cgroup(name):
    """go-judge takes a path from the root of each hierarchy."""
    with open("/proc/self/cgroup") as lines:
        paths = {names: path for _, names, path in (line.strip().split(":", 2) for line in lines)}
    return f"{paths.get('memory', paths.get('', ''))}/{name}".lstrip("/")


def as_command(job):
    """The same program under the same limits, for go-judge."""
    is_code = "code" in job
    command = {
        "args": ["/usr/bin/python3", "main.py"] if is_code else ["/usr/bin/true"],
        "env": ["PATH=/usr/bin:/bin", "LANG=C.UTF-8"],
        "files": [{"content": ""}, *({"name": n, "max": 1 << 20} for n in ("stdout", "stderr"))],
        "copyIn": {"main.py": {"content": job["code"]}} if is_code else {},
        "cpuLimit": 30 * 10**9,
        "memoryLimit": 512 << 20,
        "procLimit": 128,
    }
    return {"cmd": [command]}


def is_accepted(answer):
    return answer[0]["status"] == "Accepted"


def is_ok(result):
    return result["status"] == "ok" and not result["cold_reason"]


def gateway(bench):
    work = {f"{bench.scaled(3000)} x `true`": [{"argv": ["true"]}] * bench.scaled(3000)}
    if bench.python_jobs:
        jobs = [{"language": "python", "code": job["code"]} for job in bench.python_jobs]
        work[f"{len(jobs)} Python programs x {bench.scaled(3)}, warm"] = jobs * bench.scaled(3)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(open_folder())
        local = Mayfly(host_settings(folder), local=True)
        ours = stack.enter_context(Gateway.open(local, "--warm"))
        port = bench.go_judge and stack.enter_context(go_judge(bench.go_judge.resolve(), folder))
        for title, jobs in work.items():
            warm = ["--warm"] * ("code" in jobs[0])
            contenders = {"mayfly submit": lambda j=jobs, w=warm: len(j) / submit(local, j, *w)}
            if port:
                commands = list(map(as_command, jobs))
                contenders["go-judge"] = functools.partial(
                    rate, port, "/run", commands, is_accepted
                )
            baselines = list(contenders)
            contenders["mayfly serve"] = functools.partial(rate, ours.port, "/v1/jobs", jobs, is_ok)
            rate_table(f"Over HTTP: {title}", interleave(bench.rounds, contenders), baselines)
