"""Any worker runs any job: who gets the slots, and where a job goes."""

import collections
import re
import signal
import subprocess
import time

import pytest

from support import Fleet, wait_until
from support.archives import busybox, tar
from support.offsets import committed
from support.tally import IMPATIENT, ROOMY, Tally, encode_job, metric, shell, starts


def send_batch(tally, batch, count, script, tenant=None, terms=None, **job):
    """Sends jobs with the headers that Mayfly's clients give them."""
    names = {"batch": batch, "tenant": tenant, **(terms or {})}
    headers = {f"mayfly-{name}": str(value) for name, value in names.items() if value}
    before = set(tally.sent)
    for n in range(count):
        record = encode_job(**shell(script, id=f"{batch}-{n}", batch=batch, tenant=tenant, **job))
        tally.produce(record, f"{batch}-{n}", headers=headers)
    tally.flush()
    return [record for record in tally.sent if record not in before]


def wait_for_starts(fleet, count):
    wait_until(lambda: starts(*fleet.workers).total() >= count, f"{count} jobs to start")


def test_three_workers_share_one_partition_and_each_runs_what_it_can(new_fleet):
    fleet = new_fleet(partitions=1, workers=2, slots=2, **ROOMY)
    keeper = fleet.start_worker(env={"MAYFLY_SECRET_KEY": "hunter2"}, worker_name="keeper")
    with Tally(fleet, 1) as tally:
        secret = send_batch(tally, "secret", 5, 'test "$KEY"', secrets=["KEY"])
        assert {(r["status"], r["worker"], r["attempt"]) for r in map(tally.result, secret)} == {
            ("ok", "keeper", 1)
        }
        assert metric(keeper, "mayfly_partitions") == 0

        send_batch(tally, "long", 7, "sleep 290")
        wait_for_starts(fleet, 5 + 6)
        assert [metric(worker, "mayfly_busy_slots") for worker in fleet.workers] == [2, 2, 2]
        fleet.mayfly("cancel", "--batch", "long")
        tally.check()


@pytest.mark.heavy
def test_a_job_that_no_worker_can_run_is_rejected_though_one_is_busy(new_fleet):
    fleet = new_fleet(partitions=1, workers=1, slots=1, **ROOMY)
    with Tally(fleet, 1) as tally:
        send_batch(tally, "long", 1, "sleep 290")
        wait_for_starts(fleet, 1)
        fleet.start_worker()
        jobs = {
            "secret_missing": shell("true", secrets=["KEY"]),
            "unknown_image": shell("true", image="absent"),
            "unknown_language": {"language": "cobol", "code": ""},
            "limit_too_high": {"argv": ["true"], "limits": {"memory_bytes": 1 << 50}},
        }
        records = {reason: tally.send(reason, job) for reason, job in jobs.items()}
        assert tally.result(tally.send("behind", shell("true")))["status"] == "ok"
        for reason, record in records.items():
            assert tally.result(record)["reason"] == reason
        assert "no secret KEY" in tally.result(records["secret_missing"])["message"]
        fleet.mayfly("cancel", "--batch", "long")
        tally.check()


@pytest.mark.heavy
def test_a_job_waits_for_the_busy_worker_that_has_its_image(new_fleet, folder):
    fleet = new_fleet(partitions=1, workers=0, slots=1, **ROOMY)
    own = {"state_dir": folder / "state"}
    fleet.mayfly.using(**own)("image", "import", "tiny", "-", input=tar(*busybox()))
    fleet.start_worker(worker_name="fit", **own)
    with Tally(fleet, 1) as tally:
        send_batch(tally, "long", 1, "sleep 290")
        wait_for_starts(fleet, 1)
        fleet.start_worker()
        # More than the owner offers of one batch at a time.
        waiting = send_batch(tally, "mixed", 150, "true", image="tiny")
        behind = tally.send("behind", shell("true", batch="mixed"))
        assert tally.result(behind)["status"] == "ok"
        time.sleep(3)  # Long enough for a rejection.
        assert not any(map(tally.has, waiting))
        fleet.mayfly("cancel", "--batch", "long")
        outcomes = {(r["status"], r["worker"], r["attempt"]) for r in map(tally.result, waiting)}
        assert outcomes == {("ok", "fit", 1)}


def test_a_small_batch_passes_a_large_one_and_an_heir_goes_on_with_both(new_fleet):
    fleet = new_fleet(partitions=1, slots=4, drain_timeout="100ms", **ROOMY)
    with Tally(fleet, 1) as tally:
        large = send_batch(tally, "large", 2500, "sleep 0.3")
        small = send_batch(tally, "small", 10, "true")
        assert not tally.wait_for(small)
        assert sum(map(tally.has, large)) < 200
        assert fleet.workers[0].stop() == 0
        assert committed(fleet, "workers").metadata.startswith("mayfly2:")
        tally.doubled()
        backlog = re.search(r"Backlog: (\d+)", fleet.mayfly("status").stdout)[1]
        assert int(backlog) == len(large) - sum(map(tally.has, large))

        fleet.mayfly("cancel", "--batch", "large")
        fleet.start_worker()
        tally.check()


@pytest.mark.heavy
def test_a_tenant_at_its_limit_holds_up_no_other(new_fleet):
    fleet = new_fleet(partitions=1, workers=2, slots=4, **ROOMY)
    with Tally(fleet, 1) as tally:
        # More batches than a ledger has spans, and more jobs than it has open offsets.
        for n in range(60):
            send_batch(tally, f"b{n}", 50, "sleep 290", "slow", {"max-running": 3})
            send_batch(tally, f"q{n}", 1, "true", "quick")
        quick = [record for record, name in tally.sent.items() if name.startswith("q")]
        assert not tally.wait_for(quick)
        assert sum(name.startswith("b") for name in starts(*fleet.workers)) == 3
        for worker in fleet.workers:
            worker.kill()


@pytest.mark.heavy
def test_tenants_share_by_weight(new_fleet):
    fleet = new_fleet(partitions=2, workers=0, slots=4, **ROOMY)
    with Tally(fleet, 2) as tally:
        for n in range(3):
            send_batch(tally, f"light{n}", 300, "sleep 0.3", "light")
        send_batch(tally, "heavy", 300, "sleep 0.3", "heavy", {"weight": 3})
        for _ in range(2):
            fleet.start_worker()
        wait_for_starts(fleet, 20)
        early = starts(*fleet.workers)
        wait_for_starts(fleet, early.total() + 120)
        shares = collections.Counter(name[:5] for name in starts(*fleet.workers) - early)
        assert 0.65 < shares["heavy"] / shares.total() < 0.85


@pytest.mark.heavy
def test_a_dead_owners_jobs_run_again_before_its_partitions_move(new_fleet):
    fleet = new_fleet(partitions=1, slots=2, group_timeout="20s", **ROOMY)
    with Tally(fleet, 1) as tally:
        send_batch(tally, "b", 2, "sleep 290")
        wait_for_starts(fleet, 2)
        heir = fleet.start_worker()
        fleet.workers[0].kill()
        wait_until(lambda: starts(heir).total() == 2, "the jobs to run again", 15)
        fleet.mayfly("cancel", "--batch", "b")
        tally.check()
        assert {tally.result(record)["attempt"] for record in tally.sent} == {2}


@pytest.mark.heavy
def test_a_rolling_restart_runs_no_job_twice(new_fleet):
    policy = {"egress_hosts": "example.test", "slots": 3, **ROOMY}
    fleet = new_fleet(partitions=2, workers=3, **policy)
    with Tally(fleet, 2) as tally:
        send_batch(tally, "plain", 150, "sleep 0.4")
        send_batch(tally, "online", 30, "sleep 0.4", allow_hosts=["example.test"])
        for worker in list(fleet.workers):
            wait_for_starts(fleet, starts(*fleet.workers).total() + 10)
            assert worker.stop() == 0
            fleet.start_worker()
        tally.check()
        assert {tally.result(record)["status"] for record in tally.sent} == {"ok"}
        assert set(starts(*fleet.workers).values()) == {1}


@pytest.mark.heavy
def test_workers_that_stop_together_publish_each_others_results(new_fleet):
    fleet = new_fleet(partitions=1, workers=3, slots=1, **ROOMY)
    with Tally(fleet, 1) as tally:
        for n in range(3):
            tally.send(f"job-{n}", shell(f"sleep {2 + n}"))
        wait_for_starts(fleet, 3)
        for worker in fleet.workers:
            worker.signal(signal.SIGTERM)
        assert [worker.process.wait(60) for worker in fleet.workers] == [0, 0, 0]
        tally.check()


@pytest.mark.heavy
def test_a_worker_that_keeps_failing_holds_back_and_costs_no_job_its_result(new_fleet, folder):
    fleet = new_fleet(partitions=1, workers=0, slots=1, **ROOMY, **IMPATIENT)
    own = {"state_dir": folder / "state"}
    for mayfly in (fleet.mayfly, fleet.mayfly.using(**own)):
        mayfly("image", "import", "tiny", "-", input=tar(*busybox()))
    broken = fleet.start_worker(**own)
    fleet.start_worker(worker_name="sound")
    subprocess.run(["chmod", "000", folder / "state/images"], check=True)
    with Tally(fleet, 1) as tally:
        records = send_batch(tally, "b", 30, "sleep 0.1", image="tiny", max_attempts=2)
        assert {(r["status"], r["worker"]) for r in map(tally.result, records)} == {("ok", "sound")}
        assert broken.get("/readyz") == (503, "not ready: its jobs keep failing\n")
        assert starts(broken).total() < 15

        subprocess.run(["chmod", "755", folder / "state/images"], check=True)
        send_batch(tally, "later", 2, "sleep 290", image="tiny")
        wait_until(lambda: any("later" in name for name in starts(broken)), "its next try")
        fleet.mayfly("cancel", "--batch", "later")
        busy = send_batch(tally, "busy", 40, "sleep 0.1", image="tiny")
        assert not tally.wait_for(busy)
        broken.wait_ready()


@pytest.mark.heavy
def test_a_broker_that_cannot_make_its_own_topics_is_named(private_stack):
    private_stack.configure("kafka", "offsets.topic.replication.factor=3")
    private_stack.start()
    with Fleet.open(private_stack, workers=0, partitions=1) as fleet:
        worker = fleet.start_worker(wait=False)
        worker.wait_for_log("offsets.topic.replication.factor", 40)
        assert worker.get("/readyz")[0] == 503
