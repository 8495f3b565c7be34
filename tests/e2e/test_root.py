"""`user`, `writable_root`, `workdir` and `limits.disk`. The probe is in test_containment.py."""

import base64
import json
import subprocess
from pathlib import Path

import pytest

from support import Mayfly, wait_until
from support.archives import (
    add_to_oci_layout,
    applets,
    busybox,
    debian_system,
    digest_of,
    entry,
    folder_entry,
    tar,
)
from support.examples import run_examples
from support.fleet import host_settings
from support.indexes import package_index

SYSTEM = tar(
    *busybox(),
    *applets(),
    entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\nann:x:1001:50::/home/ann:/bin/sh"),
    entry("etc/group", b"root:x:0:\nstaff:x:50:\nsound:x:60:bob,ann\n"),
    entry("etc/shadow", b"hidden", mode=0o640, gid=42),
    folder_entry("home/ann", mode=0o700, uid=1001, gid=50),
    entry("home/ann/note", b"hers", mode=0o600, uid=1001, gid=50),
    entry("usr/bin/special", mode=0o6755, uid=7, gid=8),
    entry("far", uid=100000),
)
APP = tar(entry("home/ann/later"), entry("workspace/code"), entry("app/data", b"old"))
ROOT = {"user": "root", "writable_root": True}


@pytest.fixture(scope="module")
def host(local):
    layout = local.settings["state_dir"].parent / "layout"
    add_to_oci_layout(layout, "v1", [SYSTEM, APP], WorkingDir="/app")
    local("image", "import", "app", layout)
    return local.using(allow_root=True, default_image="app")


def sh(script, **job):
    return {"argv": ["sh", "-c", script], **job}


def outputs(mayfly, *jobs):
    results = mayfly.submit(list(jobs))
    assert [(r["message"], r["stderr"]) for r in results if r["status"] != "ok"] == []
    return [result["stdout"] for result in results]


def disks_of(mayfly):
    files = Path("/sys/block").glob("loop*/loop/backing_file")
    listed = subprocess.run(
        ["cat", "/dev/null", *files], capture_output=True, text=True, check=False
    )
    return listed.stdout.count(str(mayfly.settings["state_dir"]))


def test_owners_and_modes_are_the_images_own(host):
    script = "stat -c '%u:%g %a' / /tmp /etc/shadow /home/ann /home/ann/note /bin/special /far"
    expected = "0:0 755\n0:0 1777\n0:42 640\n1001:50 700\n1001:50 600\n7:8 6755\n65534:0 644\n"
    assert outputs(host, sh(script, **ROOT), sh(script, user="root")) == [expected] * 2


def test_an_ordinary_job_still_reads_everything_and_starts_in_scratch(host):
    script = "id -un; pwd; cat /etc/shadow /home/ann/note; ls /workspace; touch /x 2>&1 || true"
    expected = "mayfly\n/scratch\nhiddenherstouch: /x: Read-only file system\n"
    assert (
        outputs(host.using(allow_root=False), sh(script), sh(script, user="mayfly"))
        == [expected] * 2
    )


def test_a_user_has_its_groups_its_home_its_files_and_no_more(host):
    script = "echo $(id -u) $(id -G) $HOME $USER; grep CapEff /proc/self/status | cut -f2"
    none = f"\n{0:016}\n"
    assert outputs(
        host,
        sh(script, user="ann"),
        sh(script, user="1001:sound", env={"HOME": "/tmp"}),
        sh(script, user="4242"),
        sh(script, writable_root=True),
        sh(script, user="root"),
        sh(
            "cat ~/note /etc/shadow 2>&1; echo >>in; touch new",
            user="ann",
            files={"in": {"text": "", "writable": True}},
        ),
        sh("touch /x 2>&1 || true", user="root"),
        sh("touch /x 2>&1; touch ~/x /var/tmp/x", writable_root=True),
        sh("su ann -c 'id -un'", **ROOT),
    ) == [
        f"1001 50 60 /home/ann ann{none}",
        f"1001 60 /tmp ann{none}",
        f"4242 0 / 4242{none}",
        f"1000 1000 /home/mayfly mayfly{none}",
        "0 0 /root root\n00000000000000fb\n",
        "herscat: can't open '/etc/shadow': Permission denied\n",
        "touch: /x: Read-only file system\n",
        "touch: /x: Permission denied\n",
        "ann\n",
    ]


def test_changes_end_with_the_jail(host):
    change = "echo new >/app/data; mv /home /away; rm -r /workspace/code; cat /app/data"
    look = "cat /app/data; ls /home/ann/later /workspace/code"
    assert outputs(host.using(slots=1), sh(change, **ROOT), sh(look, **ROOT)) == [
        "new\n",
        "old/home/ann/later\n/workspace/code\n",
    ]
    wait_until(lambda: not disks_of(host), "the loop devices to be released")


def test_roots_files_are_collected_whoever_owns_them(host):
    script = "mkdir -m 700 d; echo a >d/a; echo b >b; chmod 0 b; chown -R 1234 d"
    result = host.job(**sh(script, collect=["**"], **ROOT))
    found = {file["path"]: base64.b64decode(file["base64"]) for file in result["files"]}
    assert found == {"b": b"b\n", "d/a": b"a\n"}


def test_the_working_directory(host):
    code = {"language": "sh", "code": "pwd; cat data", "workdir": "/app"}
    assert outputs(
        host,
        sh("pwd", **ROOT),
        sh("pwd", files={"a": ""}, **ROOT),
        sh("pwd", workdir="/new/one", **ROOT),
        sh("pwd", workdir="/scratch/new"),
        code,
        code | {"runtime": "gvisor"},
    ) == ["/app\n", "/scratch\n", "/new/one\n", "/scratch/new\n", "/app\nold", "/app\nold"]
    assert host.run("-u", "ann", "-w", "/home/ann", "--", "cat", "note").stdout == "hers"


def test_the_disk_is_a_hard_cap_and_is_not_memory(host):
    def fill(mib, disk):
        script = f"dd if=/dev/zero of=/tmp/big bs=1M count={mib} && stat -c %s /tmp/big"
        return sh(script, limits={"disk": disk, "memory": "32m"}, **ROOT)

    files = "mkdir /d; cd /d; i=0; while true >$i; do i=$((i+1)); done; exit 1"
    fits, over, many = host.submit(
        [fill(100, "128m"), fill(20, "16m"), sh(files, limits={"disk": "16m"}, **ROOT)]
    )
    assert (fits["stdout"], fits["limits_hit"]) == (f"{100 << 20}\n", []), fits
    for result in over, many:
        assert (result["status"], result["limits_hit"]) == ("failed", ["disk"]), result
        assert "No space left" in result["stderr"]


def test_root_cannot_reach_init_or_make_devices(host):
    code = """
import os, resource, signal, stat
for attempt in (
    lambda: resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0)),
    lambda: os.setpriority(os.PRIO_PROCESS, 1, 19),
    lambda: os.readlink("/proc/1/fd/0"),
    lambda: os.mknod("/device", stat.S_IFCHR, os.makedev(1, 3)),
    lambda: os.mknod("/whiteout", stat.S_IFCHR, 0),
):
    try: attempt()
    except PermissionError: print("refused")
for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
    os.kill(1, number)
"""
    job = {"language": "python", "code": code, "image": "host", **ROOT}
    assert outputs(host, job) == ["refused\n" * 5]


def test_jails_side_by_side_share_no_uid_and_kill_9_frees_their_disks(host, enclosure):
    def uids():
        pids = [p for p, command in enclosure.processes().items() if command == "sleep 100 "]
        return len(pids) == 2 and [Path(f"/proc/{pid}").stat().st_uid for pid in pids]

    with host.using(slots=2, cpu_overcommit=2).popen("submit", "--local", "-") as running:
        running.stdin.write(f"{json.dumps({'argv': ['sleep', '100'], **ROOT})}\n" * 2)
        running.stdin.close()
        first, second = wait_until(uids, "both jobs")
        assert abs(first - second) >= 65536 <= min(first, second)
        assert disks_of(host) >= 2
        running.kill()
    wait_until(lambda: not disks_of(host), "the loop devices to be released")


def test_each_refusal_names_its_cause(host):
    refusals = [
        ({"user": "bob"}, "unknown_user", '"bob"'),
        ({"user": "ann:none"}, "unknown_user", "ann:none"),
        ({"user": "root", "untrusted": True}, "untrusted_conflict", "user"),
        ({"writable_root": True, "untrusted": True}, "untrusted_conflict", "writable_root"),
        ({"user": "root", "runtime": "gvisor"}, "runtime_conflict", "native"),
        (ROOT | {"limits": {"disk": "51g"}}, "limit_too_high", "limits.disk"),
        (ROOT | {"limits": {"disk": "1m"}}, "limit_too_low", "limits.disk"),
        ({"workdir": "/absent"}, "workdir_unusable", "/absent"),
        ({"workdir": "/absent", "runtime": "gvisor"}, "workdir_unusable", "/absent"),
        ({"workdir": "/root", "user": "ann"}, "workdir_unusable", "Permission denied"),
    ]
    results = host.submit([sh("true", **job) for job, _, _ in refusals])
    results += host.using(allow_root=False).submit(
        [sh("true", user="root"), sh("true", writable_root=True)]
    )
    refusals += [({}, "root_not_allowed", "allow-root")] * 2
    for (_, reason, cause), result in zip(refusals, results, strict=True):
        assert (result["status"], result["reason"]) == ("rejected", reason), result
        assert cause in result["message"]
    assert "needs writable_root" in host.run("--disk", "1g", "--", "true", expect=125).stderr
    assert "absolute" in host.run("-w", "app", "--", "true", expect=125).stderr


def test_a_disk_too_small_for_the_owners_is_the_jobs_fault(host):
    many = tar(*busybox(), *(entry(f"d/{n}", uid=5) for n in range(2500)))
    host("image", "import", "many", "-", input=many)
    result = host.job(**sh("", image="many", limits={"disk": "16m"}, **ROOT))
    assert (result["status"], result["reason"]) == ("rejected", "limit_too_low"), result


def test_an_image_that_the_first_release_stored_runs_and_can_be_imported_again(folder):
    host = Mayfly(host_settings(folder) | {"allow_root": True}, local=True)
    digest = add_to_oci_layout(folder / "layout", "v1", [SYSTEM])
    images = host.settings["state_dir"] / "images"
    rootfs = images / "sha256" / digest[7:] / "rootfs"
    rootfs.mkdir(parents=True)
    flatten = "tar -x && chown -hR 1899999999:1899999999 . && chmod -R a+rX,a-s ."
    subprocess.run(flatten, shell=True, input=SYSTEM, cwd=rootfs, check=True)
    rootfs.with_name("config.json").write_bytes(
        (folder / "layout/blobs/sha256" / digest[7:]).read_bytes()
    )
    (images / "names").mkdir()
    record = {"version": 1, "digest": digest, "source": "x", "size_bytes": 1, "imported_ms": 1}
    (images / "names/old").write_text(json.dumps(record))

    change = sh("touch /bin/new; stat -c %u /home/ann/note", image="old", **ROOT)
    assert outputs(host, sh("cat /etc/shadow", image="old"), change) == ["hidden", "0\n"]
    assert "import it again" in host("image", "push", "old", expect=2).stderr
    host("image", "import", "old", folder / "layout")
    assert outputs(host, change) == ["1001\n"]
    assert host("image", "push", "old").stdout == f"{digest}\n"


def serve_a_debian_package(index, folder):
    (folder / "tool/DEBIAN").mkdir(parents=True)
    (folder / "tool/usr/bin").mkdir(parents=True)
    control = (
        "Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: A tool\n"
    )
    (folder / "tool/DEBIAN/control").write_text(control)
    for path, text in {
        "usr/bin/tool": "echo from apt",
        "DEBIAN/postinst": "adduser --system tool",
    }.items():
        (folder / "tool" / path).write_text(f"#!/bin/sh\n{text}\n")
        (folder / "tool" / path).chmod(0o755)
    subprocess.run(["dpkg-deb", "--build", folder / "tool"], check=True, capture_output=True)
    data = index.files["/apt/tool.deb"] = (folder / "tool.deb").read_bytes()
    listed = f"{control}Filename: tool.deb\nSize: {len(data)}\nSHA256: {digest_of(data)[7:]}\n"
    index.files["/apt/Packages"] = listed.encode()


@pytest.mark.heavy
def test_apt_pip_and_adduser_work_through_a_fleet(new_fleet, folder):
    with package_index() as index:
        index.add_wheel("piped", {"piped.py": "print('from pip')"})
        serve_a_debian_package(index, folder)
        mirror = index.url.removeprefix("http://")
        fleet = new_fleet(
            images=f"debian={debian_system()}",
            allow_root=True,
            egress_hosts=mirror,
            egress_addresses="127.0.0.1",
        )
        script = f"""set -e
            echo 'deb [trusted=yes] {index.url}/apt /' >/etc/apt/sources.list
            (apt-get update && apt-get install -y tool) >&2
            pip install --break-system-packages --index-url {index.url}/simple piped >&2
            adduser --disabled-password --gecos '' ann >&2
            su ann -c 'tool; python -m piped; stat -c %U ~'; id -un tool"""
        job = sh(script, image="debian", allow_hosts=[mirror], limits={"timeout": 120}, **ROOT)
        assert outputs(fleet.mayfly, job) == ["from apt\nfrom pip\nann\ntool\n"]


def test_the_manual(local, folder):
    assert run_examples("docs/root.md", local, folder) == 2
