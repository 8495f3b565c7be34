"""What the command line and the Python client must do alike, on a fleet and on this machine."""

import contextlib
import json
import signal
import subprocess
import uuid

import pytest

from mayfly import Client
from support import Programs, plain
from support.plain import PlainClient


class CommandLine:
    def __init__(self, mayfly):
        self.mayfly = mayfly

    def send(self, jobs, batch):
        """Gives each job's result, in order."""
        return self.mayfly.submit(jobs, "--keep-going", "--batch", batch)

    def run(self, batch, id):
        self.mayfly.run("--batch", batch, "--id", id, "--", "true")

    def cancel(self, batch):
        self.mayfly("cancel", "--batch", batch)


class Python:
    def __init__(self, mayfly):
        self.client = Client(**mayfly.client_options)

    def send(self, jobs, batch):
        results = self.client.map(jobs, batch=batch, ordered=True)
        return [vars(result) | {"stdout": result.stdout} for result in results]

    def run(self, batch, id):
        assert self.client.run(batch=batch, id=id, argv=["true"]).ok

    def cancel(self, batch):
        self.client.cancel(batch)


@contextlib.contextmanager
def both(mayfly):
    python = Python(mayfly)
    with python.client:
        yield {"cli": CommandLine(mayfly), "python": python}


@pytest.fixture(scope="module")
def clients(mayfly):
    with both(mayfly) as opened:
        yield opened


@pytest.fixture(params=["cli", "python"])
def kind(request):
    return request.param


@pytest.fixture
def batch():
    return uuid.uuid4().hex


def other_than(kind):
    return "cli" if kind == "python" else "python"


def echoes(*ids):
    return [{"id": str(id), "argv": ["echo", str(id)]} for id in ids]


def summary(mayfly, batch, *options, **more):
    done = mayfly("results", *mayfly.where, batch, "--summary", "--json", *options, **more)
    return json.loads(done.stdout)


def test_the_same_jobs_get_the_same_verdicts(clients, kind, batch):
    near = {"argv": ["echo", "100"], "cases": [{"expected_stdout": "101"}]}
    jobs = [
        {"argv": ["true"]},
        {"argv": ["false"]},
        {"language": "sh", "code": "ulimit -s", "limits": {"stack": "16m"}},
        near | {"compare": {"float": 0.1, "exact_integers": False}},
        near | {"compare": {"float": 0.1, "exact_integers": True}},
        {"argv": ["true"], "files": {"../x": ""}},
        {"arv": ["true"]},
    ]
    results = clients[kind].send(jobs, batch)
    assert [(r["id"], r["status"]) for r in results] == list(
        zip(
            "1234567",
            ["ok", "failed", "ok", "ok", "wrong_answer", "rejected", "rejected"],
            strict=True,
        )
    )
    again = clients[other_than(kind)].send(jobs[:5], batch + "-again")
    assert [r["job_sha256"] for r in again] == [r["job_sha256"] for r in results[:5]]
    assert results[2]["stdout"] == "16384\n"
    assert [r["reason"] for r in results[5:]] == ["invalid_job"] * 2


def test_either_resumes_what_the_other_sent(clients, kind, batch):
    first = clients[kind].send(echoes(1, 2), batch)
    changed = {"id": "2", "argv": ["false"]}
    same, conflict, new = clients[other_than(kind)].send([*echoes(1), changed, *echoes(3)], batch)
    assert (same["duplicate"], same["job_sha256"]) == (True, first[0]["job_sha256"])
    assert (conflict["reason"], new["stdout"], new["duplicate"]) == ("id_conflict", "3\n", False)
    assert clients[other_than(kind)].send(echoes(3), batch)[0]["duplicate"]


@pytest.mark.parametrize("has_store", [True, False])
def test_the_same_inputs_move_to_the_blob_store(local, folder, has_store):
    def files(*sizes):
        named = {f"f{n:02}": chr(65 + n) * size for n, size in enumerate(sizes)}
        return {"argv": ["true"], "files": named}

    kib = 1 << 10
    jobs = [
        files(256 * kib, 256 * kib + 1),
        files(*[250 * kib] * 20),
        files(*[250 * kib] * 34),
        files(7500 * kib),
    ]
    mayfly = local if has_store else local.using(blob_store="", state_dir=folder)
    with both(mayfly.using(audit_file=folder / "audit.avro")) as clients:
        cli, python = (
            [(r["status"], r["job_sha256"]) for r in client.send(jobs, name)]
            for name, client in clients.items()
        )
    assert cli == python
    assert {status for status, _ in cli} == {"ok"}


def test_a_batch_is_whole_whoever_sent_its_parts(mayfly, clients, kind, batch):
    clients[kind].run(batch, "alone")
    clients[other_than(kind)].send(echoes(1, 2, 3), batch)
    clients[other_than(kind)].run(batch, "later")
    clients[kind].send(echoes(4, 5), batch)
    whole = summary(mayfly, batch)
    assert (whole["total"], whole["counts"], whole["finished"]) == (7, {"ok": 7}, True)
    assert len(mayfly("log", *mayfly.where, "--batch", batch, "--json").stdout.splitlines()) == 7


def test_a_cancellation_is_kept_in_kafka(new_fleet, kind, batch):
    fleet = new_fleet(workers=0, partitions=1)
    with both(fleet.mayfly) as clients, PlainClient(fleet, "batches") as reader:
        fleet.mayfly("submit", "--detach", "--batch", batch, "-", input='{"argv": ["true"]}')
        clients[kind].cancel(batch)
        record = reader.find(lambda m: plain.headers(m)["mayfly-type"] == "cancellation")
    assert record.key()[:1] == b"\0" and len(record.key()) > 16  # Or compaction would drop it.
    ends = {f"{fleet.prefix}.jobs:0": 1, f"{fleet.prefix}.jobs.interactive:0": 0}
    (cancelled,) = json.loads(record.value())["cancel"]
    assert abs(cancelled.pop("before_ms") - record.timestamp()[1]) < 60_000
    assert cancelled == {"batch": batch, "id": None, "ends": ends}


@pytest.mark.parametrize("count", [100, pytest.param(2000, marks=pytest.mark.heavy)])
def test_callers_that_share_one_event_loop_each_get_their_own_result(mayfly, count):
    command = [Programs.path("bench_waiters"), str(count), *mayfly.where]
    lines = subprocess.check_output(command, env=mayfly.env, text=True, timeout=300).splitlines()
    # On a fleet, every second job has the id of the one before, and other content.
    assert sorted(lines) == sorted(
        f"{n} ok {n}" if mayfly.where or n % 2 == 0 else f"{n} rejected " for n in range(count)
    )


def send_plainly(producer, batch, id):
    """Returns offsets that lie just after the job and its result."""
    job = producer.send(id, plain.single_object({"id": id, "batch": batch, "argv": ["true"]}))
    result = producer.message("result", id)
    return {
        job["topic"]: [0] * job["partition"] + [job["offset"] + 1],
        result.topic(): [0] * result.partition() + [result.offset() + 1],
    }


def test_an_outside_producer_s_jobs_are_waited_for_and_never_hidden(fleet, batch):
    mayfly = fleet.mayfly
    with PlainClient(fleet) as producer:
        offsets = send_plainly(producer, batch, "out-1")
        # What the first release wrote when it joined a batch.
        old = {"version": 1, "count": 0, "complete": True, "start_offsets": offsets}
        producer.send(batch, json.dumps(old), "batches")
        mayfly.run("--batch", batch, "--id", "run", "--", "true")
        mayfly.submit(echoes("submitted"), "--batch", batch)
        assert summary(mayfly, batch)["total"] == 3
        with mayfly.popen("results", "--wait", batch) as waiting:
            ids = {json.loads(waiting.stdout.readline())["id"] for _ in range(3)}
            send_plainly(producer, batch, "out-2")
            ids |= {json.loads(line)["id"] for line in waiting.stdout}
    assert (ids, waiting.returncode) == ({"out-1", "run", "submitted", "out-2"}, 0)


def wait_through_a_pause(fleet, batch, pause):
    with Client(**fleet.mayfly.client_options) as client:
        results = client.map(iter(echoes(1, 2, 3)), batch=batch, in_flight=1)
        assert next(results).ok
        with fleet.mayfly.popen("results", "--wait", batch) as waiting:
            lines = [waiting.stdout.readline()]
            with pytest.raises(subprocess.TimeoutExpired):
                waiting.wait(pause)
            assert len(list(results)) == 2
            lines += waiting.stdout
            assert "3 of 3 done" in waiting.stderr.read()
    assert (len(lines), waiting.returncode) == (3, 0)


def test_waiting_lasts_while_a_map_has_more_to_send(fleet, batch):
    wait_through_a_pause(fleet, batch, 0.5)


@pytest.mark.heavy
def test_waiting_outlasts_a_slow_map_but_not_one_that_was_left(fleet, batch):
    wait_through_a_pause(fleet, batch, 14)
    with Client(**fleet.mayfly.client_options) as client:
        with contextlib.closing(client.map(iter(echoes(1, 2)), in_flight=1)) as results:
            result = next(results)
        assert not summary(fleet.mayfly, result.batch, "--wait", expect=1)["finished"]


@pytest.mark.parametrize("source", [list, iter])
def test_a_score_over_a_map_that_was_left_says_that_it_is_unfinished(mayfly, batch, source):
    jobs = [job | {"labels": {"task": "t"}} for job in echoes(1, 2, 3)]
    with Client(**mayfly.client_options) as client:
        client.run(batch=batch, id="other", argv=["true"])
        with contextlib.closing(client.map(source(jobs), batch=batch, in_flight=1)) as results:
            assert next(results).ok
        assert summary(mayfly, batch)["finished"] is False
        assert "unfinished" in mayfly("results", *mayfly.where, batch, "--by", "task").stdout
    mayfly.submit(jobs, "--batch", batch)
    assert summary(mayfly, batch)["finished"] is True


def test_a_score_over_an_interrupted_local_batch_says_that_it_is_unfinished(local, batch):
    sleep = json.dumps({"argv": ["sleep", "100"], "limits": {"timeout": 200}}) + "\n"
    with local.popen("submit", "--local", "--slots", 1, "--batch", batch, "-") as process:
        process.stdin.write('{"argv": ["true"]}\n' + sleep * 199)
        process.stdin.close()
        assert json.loads(process.stdout.readline())["status"] == "ok"
        process.send_signal(signal.SIGINT)
    partial = summary(local, batch)
    assert (partial["total"], partial["passed"], partial["finished"]) == (200, 1, False)
