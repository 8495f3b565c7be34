"""Each limit holds, on this machine's cgroups and on cgroup v2, and bombs harm no neighbour."""

import hashlib

import pytest

from support.probe import MACHINES, answers, open_machine

MIB = 2**20
SMALL = {"memory": "64m", "processes": 16, "scratch": "16m", "output": "4k", "timeout": 60}
ROOMY = {"slots": 4, "cpu_overcommit": 4}


@pytest.fixture(scope="module", params=MACHINES)
def machine(request, local):
    with open_machine(request.param, local) as opened:
        yield opened


def small(machine, *steps, **limits):
    return machine.probe(*steps, limits=SMALL | limits)


@pytest.fixture(scope="module")
def bounded(machine):
    """Jobs that ask for a little too much, and would be harmless if they got it."""
    return machine.submit(
        {
            "within": small(machine, "memory:32", "children:8", "fill:8:/scratch/a"),
            "processes": small(machine, "children:40"),
            "memory": small(machine, "memory:128"),
            "child-memory": small(machine, "child-memory:128"),
            "memfd": small(machine, "memfd:128"),
            "scratch-is-memory": small(machine, "fill:40:/scratch/a", "memory:40", scratch="48m"),
            "scratch": small(machine, "fill:6:/scratch/a", "fill:6:/tmp/a", "fill:6:/dev/shm/a"),
            "inodes": small(machine, "files:100000", scratch="1m"),
            "timeout": small(machine, "sleep:30000", timeout=0.5),
            "cpu-time": small(machine, "spin:30000", cpu_time=0.3),
            "cpus": small(machine, f"spin:{1500 * machine.slowness}", cpus=0.2),
        }
    )


def test_a_job_within_its_limits_is_left_alone(bounded):
    result = bounded["within"]
    assert (result["status"], result["limits_hit"]) == ("ok", []), result
    assert {answer.error for answer in answers(result).values()} == {""}
    assert 40 * MIB <= result["peak_memory_bytes"] <= 64 * MIB


def test_processes(bounded):
    assert answers(bounded["processes"])["children:40"] == ("EAGAIN", "15")
    assert bounded["processes"]["limits_hit"] == ["processes"]


@pytest.mark.parametrize("name", ["memory", "child-memory", "memfd", "scratch-is-memory"])
def test_memory(bounded, name):
    result = bounded[name]
    assert (result["status"], result["fault"]) == ("memory_limit", "program"), result
    assert 60 * MIB <= result["peak_memory_bytes"] <= 68 * MIB


def test_scratch_tmp_and_shm_share_one_quota(bounded):
    errors = [answer.error for answer in answers(bounded["scratch"]).values()]
    assert errors == ["", "", "ENOSPC"]
    assert bounded["scratch"]["limits_hit"] == ["scratch"]


def test_inodes(bounded):
    assert answers(bounded["inodes"])["files:100000"].error == "ENOSPC"
    assert bounded["inodes"]["limits_hit"] == ["scratch"]


def test_wall_time(bounded):
    assert bounded["timeout"]["status"] == "timeout"
    assert 500 <= bounded["timeout"]["wall_ms"] < 10000


def test_cpu_time_counts_every_process(bounded):
    assert bounded["cpu-time"]["status"] == "cpu_limit"
    assert 300 <= bounded["cpu-time"]["cpu_ms"] < 2000


def test_cpu_share(bounded, machine):
    result = bounded["cpus"]
    assert result["status"] == "ok"
    assert 0 < result["cpu_ms"] <= 0.2 * result["wall_ms"] + 150 * machine.slowness


@pytest.fixture(scope="module")
def bombs(machine, bounded):
    """Each bomb runs beside neighbours, and only once the limits have been seen to hold."""
    test_processes(bounded)
    test_memory(bounded, "memory")
    test_scratch_tmp_and_shm_share_one_quota(bounded)
    test_inodes(bounded)
    test_wall_time(bounded)
    hostile = {
        "fork": small(machine, "fork-bomb:12", timeout=2 * machine.slowness, cpus=0.25),
        "memory": small(machine, "memory:8192"),
        "disk": small(machine, "fill:8192:/scratch/a"),
        "inodes": small(machine, "files:10000000", scratch="4m"),
        "flood": small(machine, "flood:100000", timeout=2 * machine.slowness, cpus=0.25),
        "sparse": small(machine, f"sparse:{2**40}") | {"collect": ["sparse"]},
        "deep": small(machine, "deep:10000", scratch="128m", memory="256m")
        | {"collect": ["**/leaf"]},
        "deaf": small(machine, "resist:deaf", "sleep:60000", timeout=1),
        "stopped": small(machine, "resist:stopped", "stop", timeout=1),
    }
    jobs = {}
    for name, job in hostile.items():
        jobs[name] = job
        code = f"head -c 1000000 /dev/zero >zeros; sleep 0.3; echo {name} | cat zeros - | sha256sum"
        jobs[f"beside-{name}"] = {"argv": ["sh", "-c", code]}
    return machine.submit(jobs, **ROOMY)


def test_neighbours_finish_correctly(bombs):
    neighbours = {name: result for name, result in bombs.items() if name.startswith("beside-")}
    assert len(neighbours) == 9
    for name, result in neighbours.items():
        digest = hashlib.sha256(bytes(1000000) + f"{name.removeprefix('beside-')}\n".encode())
        assert (result["status"], result["stdout"]) == ("ok", f"{digest.hexdigest()}  -\n"), result


def test_a_fork_bomb(bombs):
    assert bombs["fork"]["status"] == "timeout", bombs["fork"]
    assert "processes" in bombs["fork"]["limits_hit"]


def test_a_memory_bomb(bombs):
    test_memory(bombs, "memory")


def test_filling_the_disk(bombs):
    answer = answers(bombs["disk"])["fill:8192:/scratch/a"]
    assert answer.error == "ENOSPC"
    assert int(answer.text) <= 16


def test_filling_the_inodes(bombs):
    assert answers(bombs["inodes"])["files:10000000"].error == "ENOSPC"


def test_an_output_flood(bombs):
    result = bombs["flood"]
    assert (result["status"], result["stderr_truncated"]) == ("timeout", True), result["message"]
    assert len(result["stderr"]) < 5000 < MIB < result["stderr_bytes"]


def test_a_sparse_terabyte_is_not_collected(bombs):
    result = bombs["sparse"]
    assert answers(result)[f"sparse:{2**40}"].error == ""
    assert (result["status"], result["files"]) == ("ok", [])
    assert [file["path"] for file in result["skipped_files"]] == ["sparse"]


def test_a_deep_tree_is_not_followed(bombs):
    result = bombs["deep"]
    assert answers(result)["deep:10000"] == ("", "10000")
    assert (result["status"], result["files"]) == ("ok", [])
    assert result["skipped_files"]


@pytest.mark.parametrize("name", ["deaf", "stopped"])
def test_a_job_that_ignores_signals_ends_with_its_daemon(bombs, machine, name):
    assert bombs[name]["status"] == "timeout"
    assert bombs[name]["wall_ms"] < 10000
    names = machine.shell("cat /proc/[0-9]*/comm").stdout.split()
    assert names
    assert name not in names
