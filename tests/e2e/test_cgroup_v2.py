"""What only a cgroup v2 host, or a machine that tests may reconfigure, can show."""

import json
import re

import pytest

from support import ROOT
from support.guest import AS_USER, Guest

RUN = "mayfly run --local"
JAILS = "find $SERVICE -name 'mayfly-[0-9]*' | wc -l"
START = f"""{RUN} -- mayfly-probe resist:daemon wait:job >/dev/null 2>&1 &
run=$!
until pidof job >/dev/null; do kill -0 $run || exit 1; sleep 0.1; done"""
ENDED = """for i in $(seq 100); do pidof job daemon mayfly-jail >/dev/null || break; sleep 0.1; done
pidof job daemon mayfly-jail"""


@pytest.fixture(scope="module")
def guest():
    with Guest.boot() as booted:
        yield booted


def test_jails_stay_beneath_a_delegated_cgroup_that_others_share(guest):
    done = guest.shell(f"""{START}
        echo 0::${{SERVICE#/sys/fs/cgroup}}
        cat /proc/$(pidof job)/cgroup /proc/$run/cgroup
        cd /sys/fs/cgroup/$(cut -d: -f3 /proc/$(pidof job)/cgroup)
        cat memory.max memory.swap.max cpu.max
        kill -USR1 $(pidof job); wait $run; echo $?; {JAILS}""")
    service, job, supervisor, *rest = done.stdout.splitlines()
    assert job.startswith(f"{service}/mayfly-")
    assert supervisor == f"{service}/mayfly-supervisor"
    assert rest == [str(512 * 2**20), "0", "100000 100000", "0", "0"]


@pytest.mark.heavy
def test_without_root_a_job_has_a_subordinate_uid_and_none_of_the_users_files(guest):
    """Files that the image shows belong to the user here, so only their owner protects them."""
    done = guest.shell(f"""mkdir -p /usr/share; echo private >/usr/share/own
        chmod 600 /usr/share/own; chown 1500:1500 /usr/share/own
        {AS_USER} sh -c 'echo diary >~/diary
        {RUN} -- sh -c "cat /usr/share/own /home/ada/diary; exec mayfly-probe wait:job" &
        until pidof job >/dev/null; do kill -0 $! || exit 1; sleep 0.1; done
        grep ^Uid /proc/$(pidof job)/status; kill $!; wait; ls ~/.local/state/mayfly'""")
    assert "/usr/share/own': Permission denied" in done.stderr
    assert "/home/ada/diary': No such file" in done.stderr
    assert 165536 <= int(done.stdout.split()[1]) < 165536 + 65536
    assert "state" in done.stdout.split()


@pytest.mark.heavy
def test_without_root_the_message_names_what_is_missing(guest):
    def refusal(breaks, mends):
        done = guest.shell(f"{breaks}\n{AS_USER} {RUN} -- echo ran; echo $?; {mends}")
        assert done.stdout == "125\n", done.stderr
        return done.stderr

    most = "/proc/sys/user/max_user_namespaces"
    assert "user.max_user_namespaces" in refusal(f"echo 0 >{most}", f"echo 9999 >{most}")
    assert "--add-subgids" in refusal("mv /etc/subgid /tmp", "mv /tmp/subgid /etc")
    assert "uidmap" in refusal("mv /usr/bin/newuidmap /tmp", "mv /tmp/newuidmap /usr/bin")
    assert "systemd-run --user" in refusal("mkdir $SERVICE/a; echo 0 >$SERVICE/a/cgroup.procs", "")


def test_kill_9_ends_the_jail_and_the_next_start_sweeps(guest):
    done = guest.shell(f"""{START}
        supervisors="$run $(grep -x "$(pidof mayfly-jail | tr ' ' '\\n')" \\
            $SERVICE/mayfly-supervisor/cgroup.procs)"
        kill -STOP $supervisors; kill -9 $supervisors; {ENDED}
        {JAILS}; {RUN} -- true; {JAILS}""")
    left, swept = map(int, done.stdout.split())
    assert left > swept == 0


def test_a_cgroup_without_the_controllers_is_refused_with_the_fix(guest):
    done = guest.shell(f"mkdir $SERVICE/a; echo 0 >$SERVICE/a/cgroup.procs; {RUN} -- echo ran")
    assert (done.returncode, done.stdout) == (125, "")
    assert "Delegate=yes" in done.stderr


def test_it_runs_at_the_root_of_a_containers_cgroup_namespace(guest):
    done = guest.shell(f"""/usr/bin/unshare --cgroup --mount sh -c '
        umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
        cat /proc/self/cgroup; {RUN} --memory 32m -- mayfly-probe memory:64'""")
    assert (done.returncode, done.stdout) == (137, "0::/\n"), done.stderr


def test_a_host_that_runs_out_of_memory_does_not_blame_the_job(guest):
    done = guest.shell(f"""{RUN} --json -- mayfly-probe wait:job memory:256 &
        until pidof job >/dev/null; do kill -0 $! || exit 1; sleep 0.1; done
        echo 128M >$SERVICE/memory.max
        while kill -0 $! 2>/dev/null; do kill -USR1 $(pidof job) 2>/dev/null; sleep 0.1; done""")
    result = json.loads(done.stdout)
    assert (result["status"], result["fault"]) == ("error", "platform")


def test_a_crash_is_not_handed_to_the_hosts_core_dump_program(guest):
    done = guest.shell(f"""echo '|/usr/bin/touch /tmp/dumped' >/proc/sys/kernel/core_pattern
        echo 1 >/proc/sys/kernel/core_pipe_limit
        mayfly-probe crash; rm /tmp/dumped && echo outside
        {RUN} -- mayfly-probe crash; echo $?; ls /tmp/dumped""")
    assert done.stdout.split() == ["outside", "139"]


def as_the_unit():
    unit = (ROOT / "deploy/systemd/mayfly-worker.service").read_text()
    listed = " ".join(re.findall("(?m)^CapabilityBoundingSet=(.*)", unit))
    bounds = ",".join(["-all", *listed.lower().replace("cap_", "+").split()])
    return f"/usr/bin/setpriv --bounding-set={bounds}"


@pytest.mark.heavy
def test_the_systemd_units_capabilities_are_enough_for_root_inside(guest):
    done = guest.shell(f"""truncate -s 64M disk; /usr/bin/mkfs.ext4 -q disk; mkdir -p state tree/bin
        mount -o loop disk state; export MAYFLY_STATE_DIR=/tmp/state  # It needs idmapped mounts.
        cp /usr/bin/busybox tree/bin; ln -s busybox tree/bin/sh
        touch tree/f; chown 7:7 tree/f; chmod 2755 tree/f
        {as_the_unit()} mayfly image import small tree >&2
        {as_the_unit()} {RUN} --allow-root --image small --user root --writable-root --disk 16m \\
            --timeout 60s -- sh -c 'busybox stat -c "%u %a" /f; echo >>/f; busybox chgrp 5 /f
            busybox chmod 2750 /f; busybox stat -c "%g %a" /f'""")
    assert done.stdout == "7 2755\n5 2750\n", done.stderr


@pytest.mark.heavy
def test_an_episode_outlives_a_call_that_reaches_a_limit(guest):
    done = guest.shell("""mayfly start --local --id e --memory 48m >&2
        call() { mayfly exec --local "$@"; echo $?; }
        call e sh -c 'echo kept >file; sleep 901 & echo $! >pid'
        call e mayfly-probe memory:128
        call --timeout 2s e sleep 100
        call e sh -c 'cat file; kill -0 $(cat pid)'
        mayfly stop --local e >&2; echo $?""")
    assert done.stdout.split() == ["0", "137", "124", "kept", "0", "0"], done.stderr


@pytest.mark.heavy
def test_without_root_the_gateway_runs_jobs_within_their_limits(guest):
    job = json.dumps({"argv": ["mayfly-probe", "memory:64"], "limits": {"memory": "32m"}})
    done = guest.shell(f"""echo '{job}' >job
        {AS_USER} mayfly serve --local --listen 8080 &
        until netstat -ltn | grep -q ':8080 '; do kill -0 $! || exit 1; sleep 0.1; done
        wget -Y off -qO- --post-file job http://127.0.0.1:8080/v1/jobs; kill $!; wait""")
    assert json.loads(done.stdout or "{}").get("status") == "memory_limit", done.stderr


def test_the_systemd_units_capabilities_can_steer_connections_on_an_older_kernel(guest):
    done = guest.shell(f"""mkdir site; echo hello >site/hello; echo 127.0.0.1 web.test >/etc/hosts
        httpd -f -p 127.0.0.1:80 -h site &
        until netstat -ltn | grep -q ':80 '; do kill -0 $! || exit 1; sleep 0.1; done
        {as_the_unit()} {RUN} --timeout 60s --allow-host web.test \\
            --egress-hosts web.test --egress-addresses 127.0.0.1 \\
            -- wget -Y off -qO- http://web.test/hello
        kill $!""")
    assert done.stdout == "hello\n", done.stderr


def test_a_dump_that_no_limit_stops_holds_none_of_the_jobs_memory(guest):
    """A socket core_pattern ignores the limit. This kernel has none, so root lifts the limit."""
    done = guest.shell(f"""
        echo '#!/bin/sh' >/tmp/collect; echo 'cat >/tmp/core' >>/tmp/collect; chmod +x /tmp/collect
        echo '|/tmp/collect' >/proc/sys/kernel/core_pattern
        echo 1 >/proc/sys/kernel/core_pipe_limit
        crash() {{
            "$@" mayfly-probe wait:job >/dev/null 2>&1 &
            until pidof job >/dev/null; do kill -0 $! || exit 1; sleep 0.1; done
            /usr/bin/prlimit --core=unlimited --pid $(pidof job); kill -SEGV $(pidof job); wait
            head -c 4 /tmp/core | tail -c 3; grep -q the-jobs-own-secret /tmp/core; echo :$?
            rm /tmp/core
        }}
        crash env KEY=the-jobs-own-secret
        crash {RUN} -e KEY=the-jobs-own-secret --""")
    assert done.stdout.split() == ["ELF:0", "ELF:1"], done.stderr


@pytest.mark.heavy
@pytest.mark.parametrize("verb", ["locks", "ofd-locks", "unlisted-locks"])
def test_byte_range_locks_are_bounded(guest, verb):
    """Each takes 200 bytes of the kernel's memory that no cgroup counts."""
    done = guest.shell(f"""
        {RUN} --json --timeout 200 -- mayfly-probe ofd-locks:9000 wait:job >held &
        until pidof job >/dev/null; do kill -0 $! || exit 1; sleep 0.1; done
        {RUN} --json --timeout 200 -- mayfly-probe {verb}:100000
        kill -USR1 $(pidof job); wait; cat held""")
    bomb, neighbour = map(json.loads, done.stdout.splitlines())
    assert (bomb["status"], neighbour["status"]) == ("memory_limit", "ok")
    assert "10000 byte-range locks" in bomb["message"]


@pytest.mark.heavy
def test_locks_that_have_no_known_owner_are_bounded_too(guest):
    done = guest.shell(f"{RUN} --json --timeout 200 -- mayfly-probe hidden-locks:1000000")
    assert json.loads(done.stdout)["reason"] == "host_out_of_memory"
