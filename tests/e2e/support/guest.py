"""A QEMU guest with Debian's kernel, pure cgroup v2 and no network, which runs shell scripts.

Its root holds busybox, the build under test and their libraries. Each script starts in a fresh
cgroup with delegated controllers, as a systemd service with Delegate=yes would.
"""

import contextlib
import fcntl
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from support.basics import CACHE, Programs, open_folder

KERNEL_PACKAGE = "linux-image-cloud-amd64"
PROGRAMS = ("mayfly", "mayfly-jail", "mayfly-egress", "mayfly-unpack", "mayfly-probe")
MODULES = ("overlay", "loop")
ANSWER_TIMEOUT_S = 300
USERS = """root:x:0:0::/:/bin/sh
ada:x:1500:1500::/home/ada:/bin/sh
nobody:x:65534:65534::/:/bin/sh
"""
# Delegates the script's cgroup as systemd does for a user, and runs what follows as that user.
AS_USER = """mkdir -p -m 700 /home/ada; chmod 755 /home
chown 1500:1500 /home/ada $SERVICE $SERVICE/cgroup.procs $SERVICE/cgroup.subtree_control
env HOME=/home/ada /usr/bin/setpriv --reuid 1500 --regid 1500 --clear-groups"""

# pivot_root refuses to leave the initial root, so the guest first moves to a tmpfs.
FIRST_INIT = """#!/new/usr/bin/busybox sh
b=/new/usr/bin/busybox
$b mkdir /disk && $b mount -t tmpfs -o mode=755 root /disk && $b cp -a /new/. /disk
exec $b switch_root /disk /usr/bin/busybox sh /serve
"""

# A request is a size and a script; an answer is an exit code, two sizes, stdout and stderr.
SERVE = """set -e
/usr/bin/busybox --install -s /usr/bin
export PATH=/usr/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
mount --make-rshared /
chmod u+s /usr/bin/newuidmap /usr/bin/newgidmap
for module in /*.ko; do insmod $module; done
ip link set lo up
slice=/sys/fs/cgroup/system.slice
mkdir $slice
echo +cpu +memory +pids | tee /sys/fs/cgroup/cgroup.subtree_control $slice/cgroup.subtree_control
exec 3<>/dev/ttyS1
stty raw -echo <&3
echo ready >&3
while read -r size <&3; do
    head -c "$size" <&3 >/tmp/script
    export SERVICE=$(mktemp -d $slice/XXXXXX)
    chmod 755 $SERVICE
    code=0
    sh -c 'echo 0 >$SERVICE/cgroup.procs; cd /tmp; . ./script' \\
        </dev/null >/tmp/out 2>/tmp/err 3>&- || code=$?
    { echo $code $(stat -c %s /tmp/out /tmp/err); cat /tmp/out /tmp/err; } >&3
done
"""


def _output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stderr}"
    return done.stdout


def _download_kernel(target):
    depends = _output("apt-cache", "depends", KERNEL_PACKAGE)
    package = re.search(r"Depends: (linux-image-\S+)", depends)[1]
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        _output("apt-get", "download", package, cwd=scratch)
        _output("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), scratch)
        kept = Path(scratch, "kept")
        kept.mkdir()
        next(Path(scratch).glob("boot/vmlinuz-*")).rename(kept / "vmlinuz")
        for name in MODULES:
            next(Path(scratch).rglob(f"{name}.ko*")).rename(kept / f"{name}.ko")
        kept.rename(target)


def fetch_kernel():
    """A folder with vmlinuz and the modules. The package is unpacked there, never installed."""
    kernel = CACHE / "-".join(["guest-kernel", *MODULES])
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "guest-kernel.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kernel.exists():
            try:
                _download_kernel(kernel)
            except AssertionError:  # The package lists are missing or stale.
                _output("apt-get", "update")
                _download_kernel(kernel)
    return kernel


def install(programs, root):
    """Copies programs into a root, with the libraries that it lacks."""
    for program in programs:
        shutil.copy(program, root / "usr/bin")
    loaded = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    for library in set(re.findall(r"(/\S+) \(0x", loaded)):
        if not os.path.lexists(root / library[1:]):
            shutil.copy(library, root / ("lib64" if "ld-linux" in library else "lib"))


def _build_initramfs(folder, kernel):
    root = folder / "tree/new"
    for name in ("usr/bin", "usr/lib", "usr/lib64", "etc", "proc", "sys", "dev", "tmp", "var/lib"):
        (root / name).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text(USERS)
    (root / "etc/group").write_text("root:x:0:\nada:x:1500:\nnogroup:x:65534:\n")
    for name in ("subuid", "subgid"):
        (root / "etc" / name).write_text("other:100000:65536\nada:165536:65536\n")
    (root / "serve").write_text(SERVE)
    (root / "sbin").symlink_to("usr/bin")
    for name in MODULES:
        shutil.copy(kernel / f"{name}.ko", root)
    programs = [
        *map(shutil.which, ["busybox", "unshare", "setpriv", "prlimit", "newuidmap", "newgidmap"]),
        shutil.which("mkfs.ext4"),
        *map(Programs.path, PROGRAMS),
    ]
    install(programs, root)
    (root.parent / "init").write_text(FIRST_INIT)
    (root.parent / "init").chmod(0o755)
    _output("sh", "-c", "find . | busybox cpio -o -H newc >../initramfs", cwd=root.parent)


class Guest:
    def __init__(self, line, console):
        self.line = line
        self.console = console

    @classmethod
    @contextlib.contextmanager
    def boot(cls):
        kernel = fetch_kernel()
        ours, theirs = socket.socketpair()
        ours.settimeout(ANSWER_TIMEOUT_S)
        with open_folder() as folder, ours, ours.makefile("rwb") as line:
            _build_initramfs(folder, kernel)
            command = f"""qemu-system-x86_64 -accel tcg -smp 2 -m 1536 -nodefaults -nic none
                -display none -no-reboot -kernel {kernel}/vmlinuz -initrd initramfs
                -serial file:console -chardev socket,id=line,fd={theirs.fileno()}
                -serial chardev:line -append""".split()
            command.append("console=ttyS0 quiet panic=-1 mitigations=off no_timer_check")
            with theirs:
                qemu = subprocess.Popen(command, cwd=folder, pass_fds=[theirs.fileno()])
            try:
                guest = cls(line, folder / "console")
                guest._read_line()
                yield guest
            finally:
                qemu.kill()
                qemu.wait()

    def _read_line(self):
        with contextlib.suppress(TimeoutError):
            if text := self.line.readline():
                return text
        raise AssertionError(f"the guest did not answer:\n{self.console.read_text()[-4000:]}")

    def shell(self, script):
        """Runs a script as root. $SERVICE is its cgroup's folder."""
        data = f"{script}\n".encode()
        self.line.write(b"%d\n%s" % (len(data), data))
        self.line.flush()
        code, *sizes = map(int, self._read_line().split())
        stdout, stderr = (self.line.read(size).decode(errors="replace") for size in sizes)
        return subprocess.CompletedProcess(script, code, stdout, stderr)
