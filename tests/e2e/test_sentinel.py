"""Redis behind a real Sentinel: a failover under load loses and doubles nothing."""

import contextlib
import signal
import subprocess

import pytest
import redis

from mayfly import Client
from support import Programs, free_port, wait_until
from support.tally import ROOMY, Tally, encode_job, shell, starts

pytestmark = pytest.mark.heavy


@pytest.fixture
def servers(folder):
    """A primary, its replica and their sentinel, each with a password."""
    ports = {name: free_port() for name in ("primary", "replica", "sentinel")}
    data = "requirepass data\nmasterauth data\nsave ''\nrepl-diskless-sync-delay 0"
    configs = {
        "primary": data,
        "replica": f"{data}\nreplicaof 127.0.0.1 {ports['primary']}",
        "sentinel": f"""requirepass watch
            sentinel monitor main 127.0.0.1 {ports["primary"]} 1
            sentinel auth-pass main data
            sentinel down-after-milliseconds main 2000
            sentinel failover-timeout main 5000""",
    }
    with contextlib.ExitStack() as stops:
        processes = {}
        for name, config in configs.items():
            path = folder / f"{name}.conf"
            path.write_text(f"bind 127.0.0.1\nport {ports[name]}\ndir {folder}\n{config}\n")
            command = ["redis-server", path, *(["--sentinel"] if name == "sentinel" else [])]
            processes[name] = stops.enter_context(
                subprocess.Popen(command, stdout=subprocess.DEVNULL)
            )
            stops.callback(processes[name].kill)
        sentinel = redis.Redis("127.0.0.1", ports["sentinel"], password="watch")

        def replica_is_known():
            with contextlib.suppress(redis.ConnectionError):
                return any(
                    r["master-link-status"] == "ok" for r in sentinel.sentinel_slaves("main")
                )

        wait_until(replica_is_known, "the sentinel to find the replica")
        yield processes, ports


def test_no_job_reaches_the_servers_that_a_sentinel_names(servers, new_fleet):
    _, ports = servers
    url = f"redis+sentinel://:data@127.0.0.1:{ports['sentinel']}/main?sentinel_password=watch"
    fleet = new_fleet(redis=url, egress_hosts="127.0.0.1:*", egress_addresses="127.0.0.1")
    targets = " ".join(f"127.0.0.1:{port}" for port in ports.values())
    result = fleet.mayfly.job(
        language="sh", code=f"curl -s --noproxy '' {targets}", allow_hosts=["127.0.0.1:*"]
    )
    seen = {each["port"]: each["allowed"] for each in result["connections"]}
    assert seen == dict.fromkeys(ports.values(), False), result


@pytest.mark.parametrize("lag", [False, True], ids=["in-step", "lagging"])
def test_a_failover_under_load_loses_and_doubles_nothing(servers, new_fleet, lag):
    processes, ports = servers
    sentinels = f"127.0.0.1:{free_port()},127.0.0.1:{ports['sentinel']}"  # The first is down.
    url = f"redis+sentinel://:data@{sentinels}/main/1?sentinel_password=watch"
    policy = {"egress_hosts": "example.test", "slots": 4, **ROOMY}
    fleet = new_fleet(partitions=2, workers=3, redis=url, **policy)
    with Tally(fleet, 2) as tally:
        long = [tally.send(name, shell("sleep 290", batch=name)) for name in ("c", "python")]
        for n in range(96):
            hosts = ["example.test"] if n % 8 == 0 else []
            job = shell(f"sleep 0.5; echo {n}", id=str(n), allow_hosts=hosts)
            tally.produce(encode_job(**job), str(n))
        tally.flush()
        wait_until(lambda: starts(*fleet.workers).total() > 20, "some jobs to start")
        if lag:
            processes["replica"].send_signal(signal.SIGSTOP)
            primary = redis.Redis("127.0.0.1", ports["primary"], password="data")
            primary.client_kill_filter(_type="replica")
            count = starts(*fleet.workers).total()
            wait_until(lambda: starts(*fleet.workers).total() > count + 12, "more jobs to start")
        processes["primary"].kill()
        processes["replica"].send_signal(signal.SIGCONT)

        assert not tally.wait_for(set(tally.sent) - set(long), 90)
        fleet.mayfly("cancel", "--batch", "c")
        with Client(brokers=fleet.stack.brokers, redis=url, topic_prefix=fleet.prefix) as client:
            client.cancel("python")
        tally.check()
        runs = starts(*fleet.workers)
        for record, name in tally.sent.items():
            result = tally.result(record)
            if record in long:
                assert (result["status"], runs[name]) == ("cancelled", 1)
            elif int(name) % 8 == 0 and result["status"] == "error" and lag:
                assert result["reason"] == "attempts_exhausted"  # Its result was in the lost part.
            else:
                assert (result["status"], result["stdout"]) == ("ok", f"{name}\n".encode())
        assert all(runs[str(n)] <= 1 for n in range(0, 96, 8))
        fleet.mayfly("doctor", "--services")
    shown = subprocess.run(
        [Programs.path("mayfly-worker"), "--check-config", "--redis", url],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "sentinel_password=*****" in shown.stdout
