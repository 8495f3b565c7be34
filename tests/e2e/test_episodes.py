"""Episodes, through the Python client: on this machine and on a fleet, native and under gVisor."""

import asyncio
import errno
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mayfly import AsyncClient, Client, InvalidJob, Rejected
from support import wait_until

RUNNING = "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | grep -o 'sleep 90[0-9]' | sort"


@pytest.fixture(scope="module", params=["local", pytest.param("fleet", marks=pytest.mark.heavy)])
def mayfly(request):
    found = request.getfixturevalue(request.param)
    return found.mayfly if request.param == "fleet" else found


@pytest.fixture(scope="module")
def client(mayfly):
    with Client(**mayfly.client_options) as opened:
        yield opened


@pytest.fixture(scope="module", params=["native", pytest.param("gvisor", marks=pytest.mark.heavy)])
def box(request, client):
    with client.episode(runtime=request.param, limits={"memory": "256m"}, wait=60) as opened:
        opened.runtime = request.param
        yield opened


def reason_of(call):
    with pytest.raises(Rejected) as refusal:
        call()
    return refusal.value.result.reason, refusal.value.result.message


def test_exec_has_a_shell_stdin_cwd_env_and_true_endings(box):
    run = box.exec(
        "echo $A; pwd; cat >/dev/stderr; exit 3", env={"A": "a"}, cwd="/tmp", stdin=b"\xff"
    )
    assert (run.status, run.exit_code, run.stdout, run.raw_stderr) == (
        "failed",
        3,
        "a\n/tmp\n",
        b"\xff",
    )
    assert box.exec(["echo", "$A;"]).stdout == "$A;\n"
    assert box.exec(["cat"]).ok
    assert box.exec("kill -TERM $$").signal == 15
    assert box.exec("exit 124").status == "failed"
    missing = box.exec(["no-such-command"])
    assert (missing.exit_code, missing.stderr) == (127, "no-such-command: command not found\n")
    assert box.exec(["/etc/passwd"]).exit_code == 126
    cut = box.exec("seq 100000", limit="1k")
    assert (cut.stdout_truncated, cut.stdout[:2], cut.stdout[-7:]) == (True, "1\n", "100000\n")
    assert box.exec(["sh", "-c", "echo $#", "sh", *["x" * 65536] * 16]).stdout == "16\n"


def test_files_and_background_processes_last(box):
    box.exec("(while :; do echo noise; date +%N >tick; sleep 0.02; done) & echo $! >pid")
    wait_until(lambda: box.exec("test -s tick").ok, "the first tick")
    ticks = set()
    wait_until(lambda: ticks.add(box.read("tick")) or len(ticks) > 4, "it to go on writing")
    assert box.exec("kill $(cat pid)").ok


def test_a_timeout_kills_that_call_and_no_other(box):
    box.exec("sleep 901 & setsid sleep 902 &")
    # gVisor has no subreapers, so there a daemon that has left both parent and session survives.
    daemon = "(setsid sleep 904 &);" if box.runtime == "native" else "(sleep 904 &);"
    with ThreadPoolExecutor() as pool:
        other = pool.submit(box.exec, "until test -e go; do sleep 0.05; done; rm go")
        run = box.exec(f"echo so far; setsid sleep 903 & {daemon} sleep 905", timeout=0.4)
        assert (run.status, run.stdout, run.limits_hit) == ("timeout", "so far\n", ["timeout"])
        assert box.exec(RUNNING).stdout.split()[1::2] == ["901", "902"]
        box.write("go", "")
        assert other.result().ok


@pytest.mark.parametrize("runtime", ["native", "gvisor"])
def test_the_memory_limit_ends_a_call_and_not_the_episode(client, runtime):
    with client.episode(runtime=runtime, limits={"memory": "64m"}) as box:
        box.exec("sleep 901 & echo kept >file")
        run = box.exec(["python3", "-c", "x = b'1' * 2**31"])
        assert (run.status, run.limits_hit) == ("memory_limit", ["memory"])
        assert box.exec(f"cat file; {RUNNING}; exit 1").stdout == "kept\nsleep 901\n"
        assert box.exec("false").status == "failed"
        assert box.close().status == "ok"


def test_killing_everything_spares_the_episode(client):
    with client.episode() as box:
        box.exec("kill -9 -1; kill -9 2; kill -STOP 2; kill -9 $PPID")
        assert box.exec("true").ok


def test_terminals_work(box):
    assert box.exec("stty size; test -t 0", terminal=True).stdout == "24 80\r\n"
    if box.runtime == "native":
        assert box.exec("tmux new -d -s s sh && tmux send -t s 'echo $((6*7))' Enter").ok
        wait_until(lambda: "42" in box.exec("tmux capture-pane -p -t s").stdout, "tmux's screen")
        assert box.exec("tmux kill-server").ok


def test_read_and_write_raise_the_errors_of_files(box):
    large = random.Random(1).randbytes(5 << 20)
    for data in (b"", b"a\r\n\0\xff", large):
        box.write("new folder/file", data)
        assert box.read("/scratch/new folder/file") == data
    assert box.exec(["wc", "-c"], stdin=large).stdout.strip() == str(len(large))
    box.write("closed", "x", mode=0)
    for call, kind, path in [
        (lambda: box.read("absent"), FileNotFoundError, "absent"),
        (lambda: box.read("/tmp"), IsADirectoryError, "/tmp"),
        (lambda: box.write("/tmp", ""), IsADirectoryError, "/tmp"),
        (lambda: box.read("closed"), PermissionError, "closed"),
        (lambda: box.write("closed", ""), PermissionError, "closed"),
        (lambda: box.exec("true", cwd="/absent"), FileNotFoundError, "/absent"),
    ]:
        with pytest.raises(kind) as raised:
            call()
        assert raised.value.filename == path
    for path in ("new folder/file", "/dev/zero"):
        with pytest.raises(OSError, match="Larger than the limit of 1m") as raised:
            box.read(path, limit="1m")
        assert raised.value.errno == errno.EFBIG


def test_upload_and_download_keep_a_tree_and_drop_links_that_leave_it(box, tmp_path):
    source, back = tmp_path / "source", tmp_path / "back"
    (source / "bin/empty").mkdir(parents=True)
    (source / "bin/rün").write_text("#!/bin/sh\necho ran\n")
    (source / "bin/rün").chmod(0o755)
    (source / "bin/link").symlink_to("../bin/rün")
    os.link(source / "bin/rün", source / "twin")
    box.upload(source, "tree")
    box.upload(source / "twin", "/tmp")
    assert box.exec("tree/bin/link && tree/twin && /tmp/twin").stdout == "ran\n" * 3

    box.exec("cd tree; ln -s /etc/passwd out; ln -s ../x up; ln -s bin/../.. round; mkfifo pipe")
    skipped = box.download("tree", back)
    assert sorted(each["path"] for each in skipped) == ["out", "round", "up"]
    names = [sorted(str(p.relative_to(top)) for p in top.rglob("*")) for top in (source, back)]
    assert names[0] == names[1]
    assert (back / "bin/link").is_symlink() and os.access(back / "bin/link", os.X_OK)
    box.download("tree/twin", tmp_path)
    assert (tmp_path / "twin").read_text() == "#!/bin/sh\necho ran\n"

    (tmp_path / "trap").mkdir()
    (tmp_path / "trap/bin").symlink_to(source)
    with pytest.raises(NotADirectoryError, match="link"):
        box.download("tree", tmp_path / "trap")
    assert not (source / "rün").exists()


def test_python_keeps_its_variables_through_errors_and_timeouts(box):
    assert (
        box.python("import subprocess as s; x = 6; old = s.Popen(['sleep', '906'])").value is None
    )
    run = box.python("print('hi'); x * 7")
    assert (run.ok, run.stdout, run.value) == (True, "hi\n", "42")
    run = box.python("def f():\n    return 1 / 0\nf()")
    assert run.status == "failed" and "return 1 / 0" in run.stderr and "evaluate" not in run.stderr
    assert "EOFError" in box.python("input()").stderr
    assert (
        box.python("s.Popen(['sleep', '907'])\nwhile True: pass", timeout=0.3).status == "timeout"
    )
    assert box.python("x, old.poll()").value == "(6, None)"
    assert "907" not in box.exec(RUNNING).stdout
    run = box.python("import os; os._exit(3)")
    assert (run.exit_code, run.interpreter_lost) == (3, True)
    assert "NameError" in box.python("x").stderr


@pytest.mark.heavy
def test_python_returns_plots(client):
    with client.episode(limits={"timeout": 120}) as box:
        run = box.python("import matplotlib.pyplot as p\np.plot([1, 2]); p.show(); p.plot([2, 1]);")
        assert [image[:4] for image in run.images] == [b"\x89PNG"] * 2, run.stderr
        assert box.python("1").images == []


def test_output_comes_while_the_call_runs(box):
    chunks = []

    def on_output(stream, text):
        chunks.append((stream, text))
        threading.Thread(target=box.write, args=("heard", "")).start()

    run = box.exec(
        "echo é; until test -e heard; do sleep 0.02; done; echo b >&2", on_output=on_output
    )
    assert chunks == [("stdout", "é\n"), ("stderr", "b\n")]
    assert (run.stdout, run.stderr) == ("é\n", "b\n")


def test_every_call_is_in_the_audit_record_in_order(client):
    with client.episode(session="s") as box:
        box.write("a", "text")
        client.episode(id=box.id).exec("cat a; exit 2")
        box.python("6 * 7")
        result = box.close()
    assert (result.status, result.reason) == ("ok", "closed")
    calls = wait_until(lambda: client.audit(box.id, result.batch), "the audit record").calls
    assert [(x["call"]["kind"], x["status"], x["stdout"]) for x in calls] == [
        ("write", "ok", None),
        ("exec", "failed", "text"),
        ("python", "ok", "42"),
    ]


def test_bad_input_names_its_cause(client, box):
    with client.episode() as closed:
        pass
    assert reason_of(lambda: closed.exec("true"))[0] == "episode_closed"
    assert reason_of(lambda: client.episode(id="nobody"))[0] == "unknown_episode"
    assert reason_of(lambda: client.episode(untrusted=True))[0] == "untrusted_conflict"
    assert "episode.lifetime" in reason_of(lambda: client.episode(lifetime="9d"))[1]
    assert "argv" in reason_of(lambda: client.episode(argv=["true"]))[1]
    assert "ceiling of 2h" in reason_of(lambda: box.exec("true", timeout="3h"))[1]
    assert "ceiling of 8m" in reason_of(lambda: box.exec("true", limit="9m"))[1]
    assert "command" in reason_of(lambda: box.exec([]))[1]
    assert reason_of(lambda: box.exec("id", user="root"))[0] == "user_not_allowed"
    assert reason_of(lambda: box.exec("id", user="nemo"))[0] == "unknown_user"
    assert box.exec("true", user="mayfly").ok
    with pytest.raises(InvalidJob, match="NUL"):
        box.exec("a\0")


def test_an_idle_or_old_episode_is_closed(client, enclosure):
    idle, old = client.episode(idle_timeout=0.5), client.episode(lifetime=1.5)
    assert idle.exec("sleep 908 & sleep 0.7").ok, "a call that runs is not idleness"
    assert "lifetime of 1500ms" in reason_of(lambda: old.exec("sleep 909"))[1]
    wait_until(lambda: not [x for x in enclosure.contents() if "sleep 908" in x], "it to close")
    assert "no call for 500ms" in reason_of(lambda: idle.exec("true"))[1]
    assert [each.close().reason for each in (idle, old)] == ["idle_timeout", "lifetime"]


def test_async_calls_run_side_by_side_and_can_be_cancelled(mayfly):
    async def main():
        async with AsyncClient(**mayfly.client_options) as client, client.episode() as box:
            meet = "touch m$N; until test $(ls m* | wc -l) = 12; do sleep 0.1; done; echo $N"
            runs = await asyncio.gather(*(box.exec(meet, env={"N": n}) for n in range(12)))
            assert [int(run.stdout) for run in runs] == list(range(12))

            task = asyncio.create_task(box.exec("sleep 900"))
            while "900" not in (await box.exec(RUNNING)).stdout:
                pass
            task.cancel()
            deadline = time.monotonic() + 10
            while "900" in (await box.exec(RUNNING)).stdout:
                assert time.monotonic() < deadline
            await box.write("a", "b")
            assert await (await client.episode(id=box.id)).read("a") == b"b"

    asyncio.run(main())


def test_a_fleet_serves_an_episode(fleet):
    with Client(**fleet.mayfly.client_options) as client, client.episode() as box:
        box.write("a", "kept")
        assert box.exec("cat a").stdout == "kept"
