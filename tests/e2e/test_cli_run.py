"""`mayfly run`, the command line itself, and `doctor` on this machine."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess

import pytest

from support import Programs, wait_until


def test_every_command_has_help_with_an_example(local):
    listing = local("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    names = [re.split(r"\s{2,}", line.strip())[0] for line in listing.splitlines()]
    assert {"run", "submit", "results", "status", "show", "log", "doctor"} <= set(names)
    for name in names:
        text = local(*name.split(), "--help").stdout
        assert text.startswith(f"Usage: mayfly {name} ")
        assert f"mayfly {name}" in text.split("Example:\n")[1]
    assert "--brokers" in local("help", "settings").stdout
    assert "librdkafka" in local("--version").stdout


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        ("sumbit x", 2, "did you mean 'submit'"),
        ("submit --keep-goin x", 2, "did you mean --keep-going"),
        ("submit --broker=k x", 2, "did you mean --brokers"),
        ("submit", 2, "needs FILE"),
        ("submit a b", 2, "unexpected argument 'b'"),
        ("submit --batch", 2, "needs a value"),
        ("submit --detach --local x", 2, "cannot go with --local"),
        ("submit missing.jsonl", 2, "missing.jsonl: No such file"),
        ("cancel 7", 2, "needs --batch"),
        ("init --partitions 0", 2, "--partitions"),
        ("run --memory lots -- true", 125, "--memory"),
        ("run --timeout 0 -- true", 125, "above zero"),
        ("run -e TOKEN -- true", 125, "--secret TOKEN"),
        ("run --file missing -- true", 125, "missing: No such file"),
        ("run echo hello", 125, "put -- before it"),
        ("run /etc/passwd", 125, "--language"),
    ],
)
def test_a_bad_command_line_names_cause_and_fix(local, args, code, message):
    done = local(*args.split(), expect=code)
    assert message in done.stderr
    assert done.stdout == ""


def test_run_behaves_like_the_program(mayfly, tmp_path):
    script = tmp_path / "echo.py"
    script.write_text(
        "import os, sys\n"
        "sys.stdout.buffer.write(sys.stdin.buffer.read())\n"
        "print(sys.argv[1:], os.environ['A'], file=sys.stderr)\n"
        "sys.exit(3)\n"
    )
    data = b"\xff\0\x1b[2J"
    done = mayfly.run("-i", "-e", "A=b=c", script, "--json", "", input=data, text=False, expect=3)
    assert (done.stdout, done.stderr) == (data, b"['--json', ''] b=c\n")


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["--", "sh", "-c", "exit 137"], 137, ""),
        (["--", "sh", "-c", "kill -SEGV $$"], 139, "mayfly: signaled"),
        (["--timeout", "300ms", "--", "sleep", "30"], 124, "mayfly: timeout"),
        (["--cpu-time", "50ms", "--", "sh", "-c", "while :; do :; done"], 124, "mayfly: cpu_limit"),
        (["-m", "32m", "--", "python3", "-c", "b'x' * 2**28"], 137, "mayfly: memory_limit"),
        (["--output-limit", "1k", "--", "seq", "9999"], 0, "stdout was cut"),
        (["--", "no-such-program"], 127, "no-such-program"),
        (["--", "/etc/passwd"], 126, "/etc/passwd"),
        (["--image", "no-such-image", "--", "true"], 125, "no-such-image"),
        (["--secret", "ABSENT", "--", "true"], 125, "ABSENT"),
        (["--allow-host", "example.test", "--", "true"], 125, "example.test"),
    ],
)
def test_exit_codes_and_explanations(local, args, code, message):
    done = local.run(*args, expect=code)
    assert message in done.stderr
    assert bool(done.stderr) == bool(message)


def test_a_closed_pipe_ends_the_command_quietly(local):
    with local.popen("run", "--local", "--", "seq", "100000") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == ("", 141)


def test_a_script_has_its_language_from_ending_first_line_or_option(local, tmp_path):
    (tmp_path / "tool").write_text("#!/usr/bin/env python3\nprint(6 * 7)\n")
    (tmp_path / "broken.c").write_text("int main(void) { return undeclared; }\n")
    assert local.run(tmp_path / "tool").stdout == "42\n"
    assert local.run("--language", "sh", "-", "x", input="echo $1").stdout == "x\n"
    assert "undeclared" in local.run(tmp_path / "broken.c", expect=1).stderr


def test_options_become_the_jobs_fields(local, tmp_path):
    lockfile = tmp_path / "requirements.txt"
    lockfile.write_text("unpinned\r\n", encoding="utf-16")
    options = "--id options --session s -l k=v --cpus 0.5 -m 64m --pids-limit 9 --timeout 1.5"
    options += " --warm --secret KEY --allow-host a.test:443 --allow-host b.test"
    done = local.run("--json", *options.split(), "--lockfile", lockfile, "--", "true", expect=125)
    assert json.loads(done.stdout)["status"] == "rejected"

    job = json.loads(local("show", "--local", "--json", "options").stdout)["job"]
    assert (job["session"], job["labels"], job["lane"]) == ("s", {"k": "v"}, "interactive")
    assert job["limits"] == {"timeout": "1500ms", "cpus": 0.5, "memory": 64 << 20, "processes": 9}
    assert (job["secrets"], job["allow_hosts"]) == (["KEY"], ["a.test:443", "b.test"])
    assert job["lockfile"] == {"kind": "pip", "text": "unpinned\n"}
    assert job["warm"]


def test_files_go_in_and_collected_files_come_out_to_the_caller(local, tmp_path):
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/deep/a.txt").write_text("a")
    (tmp_path / "data/inside").symlink_to("deep/a.txt")
    (tmp_path / "data/outside").symlink_to(tmp_path / "tool")
    (tmp_path / "tool").write_text("#!/bin/sh\nmkdir r; find data -type f | sort > r/list\n")
    (tmp_path / "tool").chmod(0o755)
    options = ["--file", "./data/", "--file", "tool:renamed", "--collect", "r/*", "-o", "new/out"]
    sudo = {"SUDO_UID": "4321", "SUDO_GID": "4322", "MAYFLY_STATE_DIR": str(tmp_path / "state")}
    done = local.run(*options, "--", "./renamed", cwd=tmp_path, env=sudo)

    assert "left out" in done.stderr
    listing = tmp_path / "new/out/r/list"
    assert listing.read_text() == "data/deep/a.txt\ndata/inside\n"
    for made in (listing, *listing.parents[:3]):
        assert (made.stat().st_uid, made.stat().st_gid) == (4321, 4322)
    assert tmp_path.stat().st_uid == 0


def test_large_data_travels_through_the_blob_store(mayfly, tmp_path):
    data = os.urandom(9 << 20)
    (tmp_path / "big").write_bytes(data)
    options = ["-i", "--file", "big", "--collect", "twice"]
    mayfly.run(*options, "--", "sh", "-c", "cat big - > twice", input=data, cwd=tmp_path)
    assert (tmp_path / "mayfly-output/twice").read_bytes() == data * 2
    stored = [path.name for path in mayfly.settings["blob_store"].iterdir()]
    assert f"sha256-{hashlib.sha256(data).hexdigest()}" in stored


def test_a_repeat_is_not_run_again(mayfly):
    named = ["--json", "--batch", "repeats", "--id", "one", "--"]
    program = ["cat", "/proc/sys/kernel/random/uuid"]
    first = json.loads(mayfly.run(*named, *program).stdout)
    again = json.loads(mayfly.run(*named, *program).stdout)
    other = json.loads(mayfly.run(*named, "true", expect=125).stdout)
    assert (first["duplicate"], again["duplicate"]) == (False, True)
    assert again["stdout"] == first["stdout"] != ""
    assert other["reason"] == "id_conflict"


def test_ctrl_c_cancels_the_job(mayfly, enclosure):
    def is_running():
        return any(re.match(r"process \d+: sleep", item) for item in enclosure.contents())

    with mayfly.popen("run", *mayfly.where, "--id", "stopped", "--", "sleep", "25") as process:
        wait_until(is_running, "the job to start")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    wait_until(lambda: not is_running(), "the job to end")
    show = ("show", *mayfly.where, "--json", "stopped")
    shown = wait_until(lambda: mayfly(*show, expect=None).stdout, "its audit record")
    assert json.loads(shown)["result"]["status"] == "cancelled"


def test_without_root_or_subordinate_ids_local_is_refused_and_a_fleet_works(fleet, folder):
    program = shutil.copy(Programs.path("mayfly"), folder)

    def as_nobody(*args):
        options = {"env": fleet.mayfly.env, "user": 65534, "text": True, "cwd": "/"}
        return subprocess.run([program, *args], capture_output=True, check=False, **options)

    refused = as_nobody("run", "--local", "--", "true")
    assert (refused.returncode, "sudo" in refused.stderr) == (125, True)
    assert as_nobody("run", "--", "echo", "hello").stdout == "hello\n"


def test_doctor_tries_each_limit_and_names_a_fault(local):
    report = local("doctor", "--local").stdout
    for subject in ("identity", "network", "memory limit", "process limit", "CPU share"):
        assert re.search(f"^ok +{subject}:", report, re.MULTILINE)
    broken = local("doctor", "--local", "--default-image", "absent", expect=1).stdout
    assert re.search("^FAILED .*absent", broken, re.MULTILINE)


def test_a_javascript_file_keeps_its_kind(mayfly, folder):
    for name, kind in (("x.mjs", "undefined"), ("x.cjs", "function")):
        (folder / name).write_text("console.log(typeof require)")
        assert mayfly.run(folder / name).stdout == f"{kind}\n"
