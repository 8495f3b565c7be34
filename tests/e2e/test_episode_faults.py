"""Episodes on a fleet whose workers die, drain and fill up, and whose Redis forgets."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from mayfly import Client, PlatformError
from support import wait_until
from support.aws import STATIC_KEYS, mock_aws
from support.gateway import Gateway

pytestmark = pytest.mark.heavy


def test_a_dead_worker_gives_episode_lost_and_every_call_is_on_record(new_fleet):
    fleet = new_fleet()
    with Client(**fleet.mayfly.client_options) as client, ThreadPoolExecutor() as pool:
        box = client.episode()
        fleet.start_worker()
        box.exec("echo first")
        running = pool.submit(box.exec, "touch up; sleep 99")
        box.exec("until test -e up; do sleep 0.05; done")
        fleet.workers[0].kill()
        killed = time.monotonic()
        with pytest.raises(PlatformError) as raised:
            running.result()
        assert raised.value.result.reason == "episode_lost"
        assert time.monotonic() - killed < 15
        result = box.close()
        assert (result.status, result.reason) == ("error", "episode_lost")
        calls = wait_until(lambda: client.audit(box.id, result.batch), "the audit record").calls
    assert [x["status"] for x in calls if "until" not in x["call"]["command"]] == ["ok", None]
    assert len(calls) == 3 and calls[0]["stdout"] == "first\n"


def test_what_was_typed_into_a_shell_is_on_record_when_the_worker_dies(new_fleet):
    fleet = new_fleet()
    with Client(**fleet.mayfly.client_options) as client:
        box = client.episode()
        fleet.start_worker()
        with fleet.mayfly.popen("exec", "-i", box.id, "sh") as shell:
            shell.stdin.write("echo typed\n")
            shell.stdin.flush()
            assert shell.stdout.readline() == "typed\n"
            fleet.workers[0].kill()
            batch = box.close().batch
        (call,) = wait_until(lambda: client.audit(box.id, batch), "the audit record").calls
    assert "echo typed" in str(call["call"]["data"])


def test_a_slow_store_does_not_time_out_the_other_calls(local):
    host = local.using(blob_store="s3://bucket")
    with (
        mock_aws() as aws,
        Gateway.open(host, env=aws.env | STATIC_KEYS) as gateway,
        ThreadPoolExecutor() as pool,
    ):

        def call(**body):
            return gateway("POST", "/v1/episodes/e/calls", body).json["status"]

        gateway("POST", "/v1/episodes", {"id": "e"})
        quick = pool.submit(call, command="touch up; sleep 2", timeout=4)
        call(command="until test -e up; do sleep 0.02; done")
        aws.delay_s = 5
        assert call(kind="write", path="a", data=aws.add(b"late")) == "ok"
        assert quick.result() == "ok"
        gateway("DELETE", "/v1/episodes/e")


def test_a_draining_worker_lets_its_episodes_finish_and_takes_no_more(new_fleet):
    fleet = new_fleet(workers=0)
    worker = fleet.start_worker(drain_timeout="200ms")
    with Client(**fleet.mayfly.client_options) as client:
        box = client.episode()
        worker.signal(signal.SIGTERM)
        worker.wait_for_log("draining")
        with pytest.raises(TimeoutError):
            client.episode(wait=2)
        assert box.exec("true").ok
        assert box.close().status == "ok"
    assert worker.process.wait(30) == 0


def test_idle_episodes_hold_memory_but_no_slot(new_fleet):
    fleet = new_fleet(workers=0)
    fleet.start_worker(slots=1, total_memory="512m")
    small = {"limits": {"memory": "128m"}}
    with Client(**fleet.mayfly.client_options) as client:
        boxes = [client.episode(wait=60, **small) for _ in range(3)]
        assert client.run(argv=["true"], wait=60, **small).ok
        boxes.append(client.episode(wait=60, **small))
        with pytest.raises(TimeoutError):
            client.episode(wait=1, **small)
        assert all(box.exec("true").ok and box.close().ok for box in boxes)


def test_no_call_runs_twice_and_none_is_forgotten_when_redis_is_wiped(new_fleet):
    fleet = new_fleet()
    board = redis.Redis.from_url(fleet.stack.redis)
    prefix = f"{fleet.prefix}:v1:"
    with Client(**fleet.mayfly.client_options) as client, ThreadPoolExecutor() as pool:
        box = client.episode()
        inbox = f"{prefix}inbox:{board.hget(f'{prefix}open:{box.id}', 'at').decode()}"
        message = {"to": box.id, "key": "k", "reply_to": "me", "call": {"command": "echo >>runs"}}
        replies = []
        for _ in range(2):
            board.rpush(inbox, "not JSON", json.dumps(message))
            replies.append(board.blpop([f"{prefix}replies:me"], 30)[1])
        assert replies[0] == replies[1]

        slow = pool.submit(box.exec, "echo >>runs; sleep 3")
        wait_until(lambda: board.llen(board.keys(f"{prefix}calls:*")[0]) == 3, "its start")
        board.delete(*board.keys(f"{prefix}*"))
        assert box.exec("wc -l <runs").stdout == "2\n"
        assert slow.result().ok and box.exec("wc -l <runs").stdout == "2\n"

        fleet.start_worker()
        fleet.workers[0].kill()
        batch = box.close().batch
        calls = wait_until(lambda: client.audit(box.id, batch), "the audit record").calls
        assert [x["status"] for x in calls] == ["ok"] * 4
    wait_until(lambda: not board.keys(f"{prefix}calls:*"), "the journal to go")
