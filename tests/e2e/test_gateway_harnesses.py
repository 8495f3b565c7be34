"""SandboxFusion's, Judge0's and MCP's interfaces, by hand and with their own clients."""

import asyncio
import base64
import http.server
import io
import json
import queue
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import harnesses, wait_until
from support.gateway import Gateway

PYTHON, C, BASH, MULTI_FILE = 71, 50, 46, 89


@pytest.fixture(scope="module")
def callbacks():
    """A server's port, and a queue of the paths and bodies that it is PUT."""
    received = queue.Queue()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            received.put(
                (self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server.server_port, received
        server.shutdown()


@pytest.fixture(scope="module")
def gateway(either, callbacks):
    hosts = f"127.0.0.1:{callbacks[0]}"
    with Gateway.open(either, "--warm", "--callback-hosts", hosts, env={"no_proxy": "*"}) as opened:
        yield opened


@pytest.fixture
def confined(gateway):
    harnesses.install()
    with harnesses.confined_to(gateway):
        yield


def encoded(data):
    return base64.b64encode(data if isinstance(data, bytes) else data.encode()).decode()


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return encoded(buffer.getvalue())


def run_code(gateway, code, language="python", expect=200, **more):
    return gateway("POST", "/run_code", {"code": code, "language": language, **more}, expect).json


def judge(gateway, code, language=PYTHON, expect=201, query="", **more):
    body = {"source_code": code, "language_id": language, **more}
    return gateway("POST", f"/submissions?wait=true{query}", body, expect).json


def test_run_code(gateway):
    assert gateway("GET", "/v1/ping").json == "pong"
    code = "print(input()); open('d/a', 'a').write('!'); open('x[1]*', 'w').write('2'); exit(3)"
    files, wanted = {"./d/a": encoded("1"), "none": None}, ["./d/a", "x[1]*", "missing"]
    answer = run_code(gateway, code, stdin="in", files=files, fetch_files=wanted, unknown=1)
    assert (answer["status"], answer["compile_result"], answer["message"]) == ("Failed", None, "")
    run = answer["run_result"]
    assert (run["status"], run["return_code"], run["stdout"], run["stderr"]) == (
        *("Finished", 3),
        *("in\n", ""),
    )
    assert answer["files"] == {"./d/a": encoded("1!"), "x[1]*": encoded("2")}
    assert run_code(gateway, "", "cobol")["status"] == "SandboxError"
    assert "code" in run_code(gateway, None, expect=422)["error"]
    assert "files" in run_code(gateway, "", files={"../a": ""}, expect=422)["error"]


def test_judge0_submissions(gateway, callbacks):
    port, received = callbacks
    right = {"source_code": encoded("print(input(), '')"), "language_id": "71"}
    right |= {"stdin": encoded("é") + "\n", "expected_output": encoded("é")}
    called = right | {"expected_output": encoded("2"), "callback_url": f"http://127.0.0.1:{port}/x"}
    body = {"submissions": [right, {"language_id": 9999}, called]}
    first, bad, second = gateway("POST", "/submissions/batch?base64_encoded=true", body, 201).json
    assert list(bad) == ["language_id"]
    path, report = received.get(timeout=60)
    assert (path, report["token"], report["status"]["id"]) == ("/x", second["token"], 4)
    assert report["stdout"] == encoded("é \n")

    def poll():
        path = f"/submissions/batch?tokens={first['token']},nobody&fields=stdin,status_id,memory"
        found, unknown = gateway("GET", path).json["submissions"]
        assert unknown is None
        return found["status_id"] > 2 and found

    found = wait_until(poll, "the verdict")
    assert (found["status_id"], found["stdin"]) == (3, "é")
    assert 1000 < found["memory"] < 128000


@pytest.mark.parametrize(
    "option",
    [
        {"enable_network": True},
        {"redirect_stderr_to_stdout": True},
        {"enable_per_process_and_thread_time_limit": True},
        {"enable_per_process_and_thread_memory_limit": "true"},
        {"cpu_time_limt": 1},
        {"memory_limit": -1},
        {"compiler_options": "-O"},
        {"command_line_arguments": "a > b"},
        {"callback_url": "http://127.0.0.1:1/"},
        {"callback_url": "file:///etc/passwd"},
        {"additional_files": encoded("no zip")},
        {"additional_files": zipped({"../up": ""})},
        {"additional_files": zipped({"bomb": bytes(11 << 20)})},
    ],
    ids=lambda option: next(iter(option)),
)
def test_judge0_refuses_by_name_what_it_cannot_honour(gateway, option):
    assert list(judge(gateway, "pass", expect=422, **option)) == list(option)


def rpc(gateway, session, method, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return gateway("POST", "/mcp", message, headers={"Mcp-Session-Id": session} if session else {})


def shell(gateway, session, code):
    arguments = {"language": "sh", "code": code}
    reply = rpc(gateway, session, "tools/call", name="run_code", arguments=arguments)
    return reply.json["result"]["content"][0]["text"]


def test_mcp_keeps_each_sessions_files(gateway):
    one, other = (rpc(gateway, None, "initialize").headers["Mcp-Session-Id"] for _ in range(2))
    shell(gateway, one, "echo kept > note")
    assert shell(gateway, one, "cat note") == "kept\n"
    assert shell(gateway, other, "test -e note || echo none") == "none\n"
    gateway("POST", "/mcp", {}, 404, headers={"Mcp-Session-Id": "0" * 40})
    gateway("POST", "/mcp", "{", 400)
    gateway("POST", "/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"}, 202)
    gateway("GET", "/mcp", expect=405)


@pytest.mark.heavy
def test_gateways_take_up_each_others_sessions_and_submissions(gateway):
    session = rpc(gateway, None, "initialize").headers["Mcp-Session-Id"]
    shell(gateway, session, "echo 1 >> note")
    body = {"source_code": "import time; time.sleep(1); print(7)", "language_id": PYTHON}
    with Gateway.open(gateway.mayfly) as other:
        token = gateway("POST", "/submissions", body, 201).json["token"]
        if not gateway.mayfly.where:
            assert other("GET", f"/submissions/{token}").json["status"]["id"] in (1, 3)
        for number, at in enumerate((other, gateway, other), 2):
            shell(at, session, f"echo {number} >> note")
        assert shell(gateway, session, "cat note") == "1\n2\n3\n4\n"
        gateway.wait_for_jobs(0)
        report = other("GET", f"/submissions/{token}?fields=*").json
        assert (report["stdout"], report["source_code"]) == ("7\n", body["source_code"])


@pytest.mark.heavy
def test_judge0_statuses(gateway):
    def status(*args, **more):
        return judge(gateway, *args, **more)["status"]["id"]

    assert status("while True: pass", cpu_time_limit=0.3) == 5
    assert status("sleep 9", BASH, wall_time_limit=0.3) == 5
    assert status("int main() { return *(volatile int *)0; }", C) == 7
    assert status("print('x' * 5000)", max_file_size=1) == 8
    assert status("open('f', 'w').write('x' * 900000)", max_file_size=100) == 8
    assert status("import os; os.abort()") == 10
    assert status("x = b'1' * (200 << 20)") == 11
    assert status("print(1)", expected_output="1", number_of_runs=3) == 3
    for expected in (None, "1"):
        syntax = judge(gateway, "def", expected_output=expected)
        assert (syntax["status"]["id"], "SyntaxError" in syntax["stderr"]) == (11, True)
    broken = judge(gateway, "int main() { nope }", C)
    assert (broken["status"]["id"], "nope" in broken["compile_output"]) == (6, True)
    code = 'int main(int n, char **w) { return __builtin_printf("%d %s", N, w[2]), 0; }'
    options = {"compiler_options": "-DN=5", "command_line_arguments": "a 'b $c'"}
    assert judge(gateway, code, C, **options)["stdout"] == "5 b $c"
    assert "base64_encoded" in judge(gateway, r"printf '\377'", BASH)["error"]

    files = {"src/é.c": 'int main() { __builtin_puts("built"); }', "run": "./a.out; cat; echo $1"}
    more = {"stdin": "in ", "command_line_arguments": "word"}
    project = zipped(files | {"compile.sh": "gcc src/*.c"})
    report = judge(gateway, None, MULTI_FILE, additional_files=project, **more)
    assert report["stdout"] == "built\nin word\n", report
    assert status(None, MULTI_FILE, additional_files=zipped(files | {"compile": "exit 1"})) == 6


@pytest.mark.heavy
@pytest.mark.usefixtures("confined")
def test_the_judge0_sdk(gateway):
    import judge0

    client, extra = judge0.Client(gateway.url), judge0.Client(f"{gateway.url}/extra")
    assert judge0.run(client=extra, source_code="print(6 * 7)").stdout == "42\n"
    cases = [(str(n), str(n * n + (n == 3))) for n in range(25)]
    code = "print(int(input()) ** 2)"
    done = judge0.run(client=client, source_code=code, language=judge0.PYTHON, test_cases=cases)
    assert [each.status for each in done] == [3, 3, 3, 4] + [3] * 21
    assert done[2].source_code == code
    assert done[2].finished_at >= done[2].created_at
    files = judge0.Filesystem(content=[judge0.File(name="data.txt", content="from a file")])
    for language, code in {
        judge0.BASH: "cat data.txt",
        judge0.JAVASCRIPT: "process.stdout.write(require('fs').readFileSync('data.txt'))",
        judge0.C: 'int main() { __builtin_printf("from a file"); }',
    }.items():
        run = judge0.run(client=client, source_code=code, language=language, additional_files=files)
        assert (run.status, run.stdout) == (judge0.Status.ACCEPTED, "from a file"), run.message


@pytest.mark.heavy
@pytest.mark.usefixtures("confined")
def test_the_sandbox_fusion_client(gateway):
    import sandbox_fusion

    def run(**request):
        return sandbox_fusion.run_code(
            sandbox_fusion.RunCodeRequest(**request), endpoint=gateway.url, max_attempts=1
        )

    done = run(code='fn main() { println!("hi"); }', language="rust", compile_timeout=60)
    assert (done.status, done.compile_result.return_code) == ("Success", 0)
    assert done.run_result.stdout == "hi\n"
    broken = run(code="fn main() { nope }", language="rust", compile_timeout=60)
    assert (broken.status, broken.run_result) == ("Failed", None)
    assert "nope" in broken.compile_result.stderr
    late = run(code="echo so far; sleep 9", language="bash", run_timeout=0.5).run_result
    assert (late.status, late.return_code, late.stdout) == ("TimeLimitExceeded", None, "so far\n")
    big = run(code="head -c 5000000 /dev/zero > big", language="bash", fetch_files=["big"])
    assert base64.b64decode(big.files["big"]) == bytes(5000000)


def verl_results(gateway, code, cases, timeout=10):
    check = harnesses.verl_reward().check_correctness
    return check(f"{gateway.url}/run_code", cases, code, timeout)[0]


@pytest.mark.heavy
@pytest.mark.usefixtures("confined")
def test_verls_reward_code(gateway):
    cases = {"inputs": [str(n) for n in range(64)], "outputs": [str(2 * n) for n in range(64)]}
    answer = "```python\nn = int(input())\nprint(2 * n if n < 48 else 0)\n```"
    compute = harnesses.verl_reward().compute_score
    assert compute(f"{gateway.url}/run_code", None, 1024, answer, cases)[0] == 0.75
    one = {"inputs": ["3"], "outputs": ["6"]}
    assert verl_results(gateway, "def f(n): return 2 * n", one | {"fn_name": "f"}) == [True]
    assert verl_results(gateway, "1 / 0", one) == [-2]
    assert verl_results(gateway, "while True: pass", one, timeout=1) == [-3]


@pytest.mark.heavy
def test_verl_waits_out_a_queue_that_is_longer_than_its_timeout(local):
    harnesses.install()
    with Gateway.open(local, "--slots", 1) as gateway, harnesses.confined_to(gateway):
        gateway("POST", "/v1/jobs?wait=false", {"argv": ["sleep", "14"]}, 202)
        started = time.monotonic()
        cases = {"inputs": ["", ""], "outputs": ["1", "2"]}
        assert verl_results(gateway, "print(1)", cases, timeout=1) == [True, False]
        assert time.monotonic() - started > 12


@pytest.mark.heavy
def test_a_platform_fault_is_no_verdict(new_fleet):
    fleet = new_fleet(workers=0)
    with Gateway.open(fleet.mayfly) as gateway, ThreadPoolExecutor() as pool:
        patient = pool.submit(run_code, gateway, "print(1)", run_timeout=1, compile_timeout=1)
        left = gateway("POST", "/v1/jobs?wait=false", {"argv": ["true"]}, 202).json["id"]
        native = pool.submit(gateway, "POST", "/v1/jobs", {"argv": ["true"]}, 503)
        assert "no worker" in run_code(gateway, "print(1)", expect=504, run_timeout=60)["error"]
        assert native.result().headers["Retry-After"]
        for _ in range(2):  # As long as three of its tries take.
            gateway("POST", "/v1/jobs", {"argv": ["true"]}, 503)
        fleet.start_worker()
        assert patient.result()["status"] == "Success"
        assert gateway("GET", f"/v1/jobs/{left}?wait=true").json["status"] == "ok"


@pytest.mark.heavy
def test_the_mcp_sdk(gateway):
    from mcp import Client

    async def talk():
        async with Client(f"{gateway.url}/mcp") as client:
            assert "run_code" in [tool.name for tool in (await client.list_tools()).tools]
            await client.call_tool("run_code", {"code": "open('a', 'w').write('kept')"})
            return await client.call_tool("run_code", {"code": "print(open('a').read())"})

    with harnesses.confined_to(gateway):
        assert asyncio.run(talk()).content[0].text == "kept\n"
