"""The Python client, on a fleet and on this machine."""

import asyncio
import contextlib
import hashlib
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka.admin import AdminClient, NewPartitions

from mayfly import AsyncClient, Cancelled, Client, InvalidJob, PlatformError, Rejected, Unavailable
from support import Fleet, Programs, free_port, plain, wait_until
from support.examples import run_examples
from support.plain import PlainClient
from support.schema_registry import SchemaRegistry
from support.seaweed import seaweed

# If one of these were left running, it would hold its slot until the test timed out.
SLEEP = {"argv": ["sleep", "4321"], "limits": {"timeout": "1h"}}


def echoes(count):
    return ({"argv": ["echo", n]} for n in range(1, count + 1))


def sleepers(enclosure):
    return [each for each in enclosure.contents() if "sleep 4321" in each]


@pytest.fixture(scope="module")
def client(mayfly):
    with Client(**mayfly.client_options) as opened:
        yield opened


def test_run_returns_a_verdict_and_raises_without_one(client):
    code = "import sys; sys.stdout.buffer.write(input().encode() + b'\\xff'); sys.exit(3)"
    result = client.run(code=code, stdin="hi", labels={"k": 1}, session="s")
    assert (result.ok, result.status, result.exit_code) == (False, "failed", 3)
    assert (result.stdout, result.raw_stdout) == ("hi\ufffd", b"hi\xff")
    assert (result.labels, result.session) == ({"k": "1"}, "s")

    cases = [{"stdin": "1", "expected_stdout": "1"}, {"stdin": "2", "expected_stdout": "3"}]
    result = client.run(argv=["cat"], cases=cases)
    assert [case.ok for case in result.cases] == [True, False]

    with pytest.raises(Rejected) as refusal:
        client.run(argv=["no-such-command"])
    assert refusal.value.result.reason == "command_not_found"
    with pytest.raises(Rejected, match=r"\.\."):
        client.run(argv=["true"], files={"../x": ""})


def test_map_streams_with_a_bounded_number_in_flight(client):
    taken, seen, calls = [], [], []

    def jobs():
        for job in echoes(60):
            taken.append(job)
            assert len(taken) - len(seen) <= 8
            yield job

    for result in client.map(jobs(), in_flight=8, progress=lambda *call: calls.append(call)):
        assert result.stdout == f"{result.id}\n"
        seen.append(int(result.id))
    assert sorted(seen) == list(range(1, 61))
    assert calls == [(n, None) for n in range(1, 61)]


def test_map_can_keep_the_order_and_goes_on_past_a_bad_job(client, capsys):
    jobs = [
        {"argv": ["sleep", "0.2"]},
        {"arv": [], "labels": {"task": "t"}},
        None,
        {"argv": ["false"]},
    ]
    results = list(client.map(jobs, ordered=True, progress=True))
    assert [(r.id, r.status) for r in results] == [
        ("1", "ok"),
        ("2", "rejected"),
        ("3", "rejected"),
        ("4", "failed"),
    ]
    assert results[1].labels == {"task": "t"}
    assert "4/4 done" in capsys.readouterr().err


def test_cancel_and_leaving_early_stop_running_jobs(client, enclosure):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.run, batch="long", id="a", **SLEEP)
        wait_until(lambda: sleepers(enclosure), "the job to start")
        client.cancel("long", "a")
        assert isinstance(running.exception(60), Cancelled)

    with pytest.raises(TimeoutError):
        client.run(wait=0.3, **SLEEP)
    with contextlib.closing(client.map([{"argv": ["true"]}, *[SLEEP] * 5], in_flight=1)) as results:
        assert next(results).ok

    def broken_source():
        yield from [SLEEP] * 5
        wait_until(lambda: sleepers(enclosure), "a job to start")
        raise KeyError

    with pytest.raises(KeyError):
        list(client.map(broken_source()))
    assert all(result.ok for result in client.map(echoes(8)))
    wait_until(lambda: not sleepers(enclosure), "the jobs to be stopped")


def test_one_job_of_a_map_can_be_cancelled(client, enclosure):
    results = client.map([{"argv": ["true"]}, SLEEP, SLEEP], batch="some", ordered=True)
    assert next(results).ok
    for id in ("2", "3"):
        wait_until(lambda: sleepers(enclosure), "a job to start")
        client.cancel("some", id)
        assert next(results).status == "cancelled"


def test_an_empty_list_of_cases_is_refused(client):
    for empty in ([], ()):
        with pytest.raises(InvalidJob, match="cases: the list is empty"):
            client.run(argv=["true"], cases=empty)
    (result,) = client.map([{"argv": ["true"], "cases": []}])
    assert (result.status, result.has_verdict) == ("rejected", False)


def test_local_mode_keeps_one_process_and_replaces_it_if_it_dies(local, enclosure):
    def servers():
        return {pid for pid, line in enclosure.processes().items() if "mayfly pipe" in line}

    others = servers()
    with Client(**local.client_options) as client:
        assert client.run(argv=["true"]).ok
        first = servers() - others
        assert first
        for pid in first:
            if os.getsid(int(pid)) == os.getsid(0):  # What Ctrl-C at a terminal reaches.
                os.kill(server := int(pid), signal.SIGINT)
        ignored = client.run(argv=["grep", "SigIgn", "/proc/self/status"]).stdout
        assert int(ignored.split()[1], 16) == 0
        assert all(result.ok for result in client.map(echoes(5)))
        assert servers() - others == first

        ticket = client.submit(**SLEEP)
        wait_until(lambda: sleepers(enclosure), "the job to start")
        os.kill(server, signal.SIGKILL)
        assert isinstance(ticket.exception(60), Unavailable)
        assert client.run(argv=["true"]).ok
    wait_until(lambda: servers() == others and not sleepers(enclosure), "the processes to end")


def test_audit_finds_the_latest_run(client):
    for batch in ("first", "second"):
        client.run(id="audited", batch=batch, code=f"print({batch!r})")
    assert client.audit("audited").result.stdout == "second\n"
    audit = client.audit("audited", "first")
    assert audit.job["code"] == "print('first')"
    assert audit.code_sha256 == hashlib.sha256(b"print('first')").hexdigest()
    assert client.audit("never") is None


def check_large_data(client, folder):
    data = random.randbytes(9 << 20)
    (folder / "data").write_bytes(data)
    result = client.run(
        argv=["sh", "-c", "cmp - in && cp in out && echo small > note"],
        files={"in": folder / "data"},
        stdin=data,
        collect=["out", "note"],
    )
    files = {file.path: file for file in result.files}
    assert files["out"].blob == client.upload(data)["blob"]
    assert (client.read(files["out"]), client.read(files["note"])) == (data, b"small\n")
    return files["out"]


def test_large_data_goes_through_the_blob_store(client, mayfly, folder):
    file = check_large_data(client, folder)
    stored = mayfly.settings["blob_store"] / f"sha256-{file.sha256}"
    before = stored.stat().st_ino
    client.upload(folder / "data")
    assert stored.stat().st_ino == before
    stored.write_bytes(b"rot")
    with pytest.raises(Unavailable, match="corrupt"):
        client.read(file)

    many = {f"f{n}": bytes([n]) * (250 << 10) for n in range(40)}
    assert client.run(language="sh", code="cat f* | wc -c", files=many).stdout == "10240000\n"


def test_without_a_store_inputs_that_fit_travel_in_the_job(fleet, folder):
    with Client(
        **fleet.mayfly.client_options | {"blob_store": "", "state_dir": str(folder)}
    ) as client:
        assert client.run(argv=["wc", "-c"], stdin=b"x" * (5 << 20)).stdout == f"{5 << 20}\n"


@pytest.mark.conda
def test_large_data_goes_through_s3(local, folder, monkeypatch):
    with seaweed() as server:
        for name, value in (server.env | {"AWS_EC2_METADATA_DISABLED": "true"}).items():
            monkeypatch.setenv(name, value)
        with Client(**local.client_options | server.settings) as client:
            file = check_large_data(client, folder)
        assert server.request("GET", server.path_of(file.blob)) == (200, client.read(file))


def test_asyncio(mayfly, enclosure):
    async def main():
        async with AsyncClient(**mayfly.client_options) as client:
            assert (await client.run(code="print(1)", id="async")).stdout == "1\n"
            assert (await client.audit("async")).result.ok
            ordered = [r.stdout async for r in client.map(echoes(20), in_flight=4, ordered=True)]
            assert ordered == [f"{n}\n" for n in range(1, 21)]

            answers = asyncio.Queue()

            async def dialogue():
                for job in echoes(3):
                    yield job
                    await answers.get()

            async for result in client.map(dialogue()):
                answers.put_nowait(result)

            task = asyncio.create_task(client.run(**SLEEP))
            await asyncio.to_thread(wait_until, lambda: sleepers(enclosure), "the job to start")
            task.cancel()
            await asyncio.wait([task])
            await asyncio.to_thread(wait_until, lambda: not sleepers(enclosure), "it to stop")

    asyncio.run(main())


def test_a_thousand_calls_wait_on_one_consumer(new_fleet):
    fleet = new_fleet(workers=0)
    threads_before = threading.active_count()

    async def main():
        async with AsyncClient(**fleet.mayfly.client_options) as client:
            shared = client._client
            calls = [asyncio.create_task(client.run(argv=["echo", n])) for n in range(900)]
            with ThreadPoolExecutor(100) as pool:
                loop = asyncio.get_running_loop()
                for n in range(900, 1000):
                    calls.append(
                        loop.run_in_executor(pool, lambda n=n: shared.run(argv=["echo", n]))
                    )
                waiting = shared._backend.sent
                await asyncio.to_thread(wait_until, lambda: len(waiting) == 1000, "all to wait")
                assert threading.active_count() - threads_before <= 100 + 32 + 2
                assert [t.name for t in threading.enumerate()].count("mayfly") <= 2 + 2
                fleet.start_worker()
                return await asyncio.gather(*calls)

    assert [result.stdout for result in asyncio.run(main())] == [f"{n}\n" for n in range(1000)]


def test_each_record_gets_its_own_result_when_an_id_repeats(fleet):
    with Client(**fleet.mayfly.client_options) as client:
        tickets = [client.submit(batch="twice", id=1, argv=["echo", word]) for word in "aba"]
        first, other, again = (ticket.result(60) for ticket in tickets)
        assert client.audit(1, "twice").result == first
    assert (first.stdout, first.duplicate, again.stdout, again.duplicate) == (
        "a\n",
        False,
        "a\n",
        True,
    )
    assert other.reason == "id_conflict"


def test_audit_needs_no_redis(fleet):
    with Client(
        **fleet.mayfly.client_options | {"redis": f"redis://127.0.0.1:{free_port()}"}
    ) as client:
        result = client.run(argv=["true"])
        assert client.audit(result.id).result == result
        with pytest.raises(Unavailable, match="MAYFLY_REDIS"):
            client.cancel(result.batch)


def test_a_platform_fault_from_a_newer_worker_on_a_new_partition_raises(new_fleet):
    fleet = new_fleet(workers=0, partitions=1)
    newer = plain.schema("result")
    newer["fields"].insert(0, {"name": "joules", "type": "long", "default": 0})
    with (
        Client(**fleet.mayfly.client_options) as client,
        PlainClient(fleet, "jobs.interactive") as worker,
        ThreadPoolExecutor() as pool,
    ):
        call = pool.submit(client.run, argv=["true"], wait=60)
        job = worker.find(lambda _: True)
        admin = AdminClient({"bootstrap.servers": fleet.settings["brokers"]})
        for change in admin.create_partitions(
            [NewPartitions(f"{fleet.prefix}.results", 2)]
        ).values():
            change.result(60)
        worker.publish(newer)
        source = {"topic": job.topic(), "partition": 0, "offset": 0}
        value = plain.single_object(
            {"source": source, "message": "disk on fire", "stdout": b"", "stderr": b""}, newer
        )
        headers = plain.headers(job) | {"mayfly-type": "result"}
        worker.send(job.key(), value, "results", headers=headers, partition=1)
        with pytest.raises(PlatformError, match="disk on fire"):
            call.result()


def test_map_sits_out_an_outage_that_ends_run(private_stack):
    private_stack.start()
    with (
        Fleet.open(private_stack, partitions=1) as fleet,
        Client(**fleet.mayfly.client_options, kafka={"message.timeout.ms": 2000}) as client,
    ):

        def jobs():
            yield from echoes(3)
            os.kill(private_stack.pid("kafka"), signal.SIGSTOP)
            try:
                yield {"argv": ["echo", 4]}
                with pytest.raises(Unavailable, match="cannot be reached"):
                    client.run(argv=["true"])
            finally:
                os.kill(private_stack.pid("kafka"), signal.SIGCONT)

        assert "".join(r.stdout for r in client.map(jobs(), ordered=True)) == "1\n2\n3\n4\n"


@pytest.mark.parametrize("framing", ["confluent", "bare"])
def test_other_framings(new_fleet, framing):
    with SchemaRegistry() as registry:
        fleet = new_fleet(partitions=1, output_framing=framing, schema_registry=registry.url)
        with Client(**fleet.mayfly.client_options) as client:
            assert client.run(code="print(1)").stdout == "1\n"


def test_what_is_missing_is_named_and_closing_ends_the_wait(new_fleet):
    options = new_fleet(workers=0, partitions=1).mayfly.client_options
    for wrong, words in (
        ({"brokers": f"127.0.0.1:{free_port()}", "connect_timeout": 1}, "refused.*MAYFLY_BROKERS"),
        ({"topic_prefix": "absent"}, "mayfly init"),
        ({"local": True, "command": "no-such-mayfly"}, "not on PATH"),
        ({"local": True, "command": [Programs.path("mayfly")], "slot": 1}, "MAYFLY_SLOTS"),
    ):
        with Client(**options | wrong) as client, pytest.raises(Unavailable, match=words):
            client.run(argv=["true"])

    with Client(**options) as client:
        ticket = client.submit(argv=["true"])
    assert "closed" in str(ticket.exception(60))


def test_the_guide_runs(fleet, folder):
    assert run_examples("docs/python.md", fleet.mayfly, folder) >= 4
