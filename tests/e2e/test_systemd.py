"""A Debian machine in QEMU with a real systemd: a user who has no sudo, and the worker's unit."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import fastavro
import pytest
import typing_extensions

from support import ROOT, Programs, open_folder
from support.archives import debian_python
from support.guest import MODULES, PROGRAMS, fetch_kernel, install

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1500)]

PACKAGES = ("systemd", "dbus-user-session", "libpam-systemd", "uidmap", "e2fsprogs", "passwd")
HOG = {"argv": ["mayfly-probe", "memory:64"], "limits": {"memory": "32m"}}
SCRIPTS = {
    "command": """echo diary >diary; cat /proc/self/cgroup
        mayfly run --local -- cat /home/ada/diary; echo $?
        mayfly run --local --memory 32m -- mayfly-probe memory:64; echo $?""",
    "python": f'''python3 -c "from mayfly import Client
with Client(local=True) as client:
    print(client.run(**{HOG}).status, client.run(code='print(6 * 7)').stdout)
    with client.episode() as box:
        print(box.exec('echo kept >file').status, box.read('file'))"''',
    "gateway": f"""echo '{json.dumps(HOG)}' >job; mayfly serve --local 2>log &
        until grep -q serving log; do kill -0 $! || break; sleep 0.2; done
        busybox wget -qO- --post-file job http://127.0.0.1:8080/v1/jobs; kill $!; cat log >&2""",
}
AS_ROOT_INSIDE = (
    "mayfly run --local --audit-file /tmp/audit.avro --timeout 100s "
    "--allow-root --user root --writable-root --disk 32m "
    "-- sh -c 'touch /f; chown 5:6 /f; chmod 2755 /f; stat -c %%u:%%g:%%a /f'"
)
BOOT = f"""for module in /*.ko; do busybox insmod $module; done
useradd -m ada; useradd --system mayfly
for name in {" ".join(SCRIPTS)}; do echo "== $name"; runuser -l ada -c "sh /$name.sh"; done
echo == unit; systemctl start trial; cat /trial.out; echo == end; sleep 1; busybox poweroff -nf
"""
BOOT_UNIT = """[Unit]
Wants=dbus.service systemd-logind.service systemd-user-sessions.service
After=dbus.service systemd-logind.service systemd-user-sessions.service
[Service]
ExecStart=sh -c 'sh /boot.sh >/dev/ttyS1 2>&1'
"""


def fill(root, kernel):
    subprocess.run(["tar", "-xf", debian_python(*PACKAGES), "-C", root], check=True)
    install([shutil.which("busybox"), *map(Programs.path, PROGRAMS)], root)
    modules = root / "usr/lib/python3/dist-packages"
    shutil.copytree(ROOT / "producer-cli/python/mayfly", modules / "mayfly")
    shutil.copytree(Path(fastavro.__file__).parent, modules / "fastavro")
    shutil.copy(typing_extensions.__file__, modules)
    for name in MODULES:
        shutil.copy(kernel / f"{name}.ko", root)
    for name, script in (SCRIPTS | {"boot": BOOT}).items():
        (root / f"{name}.sh").write_text(script)
    unit = (ROOT / "deploy/systemd/mayfly-worker.service").read_text()
    once = f"Type=oneshot\nStandardOutput=file:/trial.out\nExecStart={AS_ROOT_INSIDE}"
    unit = re.sub("(?m)^(Type|ExecStart|Restart)=.*", "", unit)
    (root / "etc/systemd/system/trial.service").write_text(f"{unit}[Service]\n{once}\n")
    (root / "etc/systemd/system/boot.service").write_text(BOOT_UNIT)


@pytest.fixture(scope="module")
def said():
    """What each script printed."""
    kernel = fetch_kernel()
    with open_folder() as folder:
        (folder / "root").mkdir()
        fill(folder / "root", kernel)
        subprocess.run(["mkfs.ext4", "-qd", "root", "disk", "1G"], cwd=folder, check=True)
        command = f"""qemu-system-x86_64 -accel tcg -smp 2 -m 1536 -nodefaults -nic none
            -display none -no-reboot -kernel {kernel}/vmlinuz -serial file:console -serial file:said
            -drive file=disk,format=raw,if=none,id=disk -device nvme,drive=disk,serial=1 -append"""
        options = (
            "root=/dev/nvme0n1 rootwait rw init=/lib/systemd/systemd systemd.unit=boot.service"
        )
        options += " console=ttyS0 quiet panic=-1 mitigations=off no_timer_check"
        try:
            subprocess.run([*command.split(), options], cwd=folder, check=True, timeout=600)
        finally:
            print((folder / "console").read_text(errors="replace")[-3000:])
        parts = re.split(r"(?m)^== (\w+)\n", (folder / "said").read_text())
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def test_a_user_runs_jobs_from_a_login_session(said):
    assert re.match(r"0::/user\.slice/.*/session-\w+\.scope\n", said["command"]), said["command"]
    assert "diary: No such file or directory\n1\n" in said["command"]
    assert said["command"].endswith("\n137\n")


def test_a_user_runs_jobs_and_episodes_from_python(said):
    assert said["python"] == "memory_limit 42\n\nok b'kept\\n'\n"


def test_a_user_serves_jobs(said):
    assert '"status": "memory_limit"' in said["gateway"]


def test_root_inside_works_under_the_workers_unit(said):
    assert said["unit"] == "5:6:2755\n"
