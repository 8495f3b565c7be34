"""`mayfly serve --local` beside go-judge, both called by the same HTTP client on the same CPUs."""

import asyncio
import contextlib
import json
import os
import shutil
import subprocess
import time

from measure import interleave, rate_table
from peers import cpu_count

from support import Mayfly, free_port, open_folder, wait_until
from support.basics import CACHE, http_get
from support.fleet import host_settings
from support.gateway import Gateway

GO_JUDGE = "github.com/criyle/go-judge/cmd/go-judge@v1.9.5"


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
def go_judge(folder):
    """Its port. Its cgroups get a name of their own, and it is told of no other address."""
    program = CACHE / GO_JUDGE.rpartition("/")[2] / "go-judge"
    if not program.exists():
        go = shutil.which("go", path=f"/usr/local/go/bin:{os.environ['PATH']}")
        subprocess.run([go, "install", GO_JUDGE], env=os.environ | {"GOBIN": program.parent}, check=True)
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


def gateway(bench):
    work = {f"{bench.scaled(3000)} x `true`": [{"argv": ["true"]}] * bench.scaled(3000)}
    if isinstance(bench.python_jobs, list):
        jobs = [{"language": "python", "code": job["code"]} for job in bench.python_jobs]
        work[f"{len(jobs)} Python programs x {bench.scaled(3)}, warm"] = jobs * bench.scaled(3)
    with (
        open_folder() as folder,
        Gateway.open(Mayfly(host_settings(folder), local=True), "--warm") as ours,
        go_judge(folder) as port,
    ):
        for title, jobs in work.items():
            contenders = {
                "go-judge": lambda jobs=jobs: rate(
                    port, "/run", list(map(as_command, jobs)), lambda a: a[0]["status"] == "Accepted"
                ),
                "Mayfly": lambda jobs=jobs: rate(
                    ours.port, "/v1/jobs", jobs, lambda a: a["status"] == "ok" and not a["cold_reason"]
                ),
            }
            rate_table(f"Over HTTP: {title}", interleave(bench.rounds, contenders), ["go-judge"])
