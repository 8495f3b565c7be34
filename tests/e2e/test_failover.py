"""Every job record gets one result: while workers and services come and go."""

import os
import signal
from pathlib import Path

import confluent_kafka as kafka

from support import wait_until
from support.tally import IMPATIENT, ROOMY, Tally, metric, shell, starts


def wait_for_starts(workers, *names, count=1):
    wait_until(lambda: all(starts(*workers)[name] >= count for name in names), f"{names} to start")


def test_a_new_owner_runs_only_what_a_dead_one_left_unfinished(new_fleet):
    fleet = new_fleet(partitions=1, slots=4, **ROOMY, **IMPATIENT)
    with Tally(fleet, 1) as tally:
        again = tally.send("again", shell("sleep 290", batch="b"))
        for _ in range(5000):  # Enough that recovery seeks past them.
            tally.produce(b"no job", "filler")
        once = tally.send("once", shell("sleep 290", max_attempts=1))
        tally.send("last", shell("true"))
        assert not tally.wait_for(set(tally.sent) - {again, once})
        fleet.workers[0].kill()

        heir = fleet.start_worker()
        lost = tally.result(once)
        assert (lost["status"], lost["fault"]) == ("error", "platform")
        assert lost["reason"] == "attempts_exhausted"
        wait_for_starts([heir], "again")
        fleet.mayfly("cancel", "--batch", "b")
        assert tally.result(again)["attempt"] == 2
        assert [(a["attempt"], a["reason"]) for a in tally.audit(again)["attempts"]] == [
            (1, "worker_lost")
        ]
        assert starts(heir) == {"again": 1}
        assert metric(heir, "mayfly_lease_takeovers_total") == 2
        tally.check()


def test_a_worker_that_wakes_from_a_stall_publishes_nothing_twice(new_fleet):
    fleet = new_fleet(partitions=1, **IMPATIENT)
    sleeper = fleet.workers[0]
    with Tally(fleet, 1) as tally:
        record = tally.send("job", shell("sleep 1"))
        wait_for_starts([sleeper], "job")
        sleeper.signal(signal.SIGSTOP)
        heir = fleet.start_worker()
        tally.result(record)
        sleeper.signal(signal.SIGCONT)
        assert heir.stop() == 0
        assert tally.result(tally.send("later", shell("true")))["status"] == "ok"
        tally.check()


def test_scaling_up_and_down_restarts_no_job(new_fleet):
    fleet = new_fleet(partitions=4, slots=16, **ROOMY)
    first = fleet.workers[0]
    with Tally(fleet, 4) as tally:
        names = [f"job-{n}" for n in range(12)]
        for name in names:
            tally.send(name, shell("sleep 290", batch="b"))
        wait_for_starts([first], *names)
        second = fleet.start_worker()
        first.signal(signal.SIGTERM)
        first.wait_for_log("draining")
        assert first.get("/readyz") == (503, "not ready: draining\n")
        fleet.mayfly("cancel", "--batch", "b")  # It is how these jobs come to an end.
        tally.check()
        assert first.process.wait(60) == 0
        assert starts(first, second) == dict.fromkeys(names, 1)
        results = [tally.result(record) for record in tally.sent]
        assert {(r["attempt"], r["worker"]) for r in results} == {(1, results[0]["worker"])}
        assert metric(second, "mayfly_handovers_total") > 0


def test_sigterm_finishes_what_it_can_and_hands_back_the_rest(new_fleet):
    policy = {"egress_hosts": "example.test", "slots": 3, **ROOMY}
    fleet = new_fleet(partitions=1, drain_timeout="3s", **policy)
    with Tally(fleet, 1) as tally:
        slow = tally.send("slow", shell("sleep 290", batch="b", max_attempts=1))
        online = tally.send("online", shell("sleep 290", allow_hosts=["example.test"]))
        wait_for_starts(fleet.workers, "slow", "online")
        quick = tally.send("quick", shell("sleep 1"))
        wait_for_starts(fleet.workers, "quick")
        assert fleet.workers[0].stop() == 0
        assert tally.result(quick)["status"] == "ok"

        heir = fleet.start_worker()
        assert tally.result(online)["reason"] == "attempts_exhausted"
        wait_for_starts([heir], "slow")
        fleet.mayfly("cancel", "--batch", "b")
        assert tally.result(slow)["attempt"] == 1
        assert [attempt["reason"] for attempt in tally.audit(slow)["attempts"]] == ["handed_back"]
        assert starts(heir) == {"slow": 1}
        tally.check()


def test_without_redis_running_jobs_finish_and_new_ones_wait(new_fleet, private_stack):
    private_stack.start("redis")
    fleet = new_fleet(partitions=1, redis=private_stack.redis)
    worker = fleet.workers[0]
    with Tally(fleet, 1) as tally:
        running = tally.send("running", shell("sleep 1.5"))
        wait_for_starts([worker], "running")
        private_stack.kill("redis")
        wait_until(lambda: worker.get("/readyz")[0] == 503, "the worker to be not ready")
        waiting = tally.send("waiting", shell("true"))
        assert tally.result(running)["status"] == "ok"
        assert worker.get("/healthz")[0] == 200
        assert metric(worker, 'mayfly_service_up{service="redis"}') == 0
        assert not starts(worker)["waiting"]

        private_stack.start("redis")
        assert tally.result(waiting)["status"] == "ok"
        worker.wait_ready()
        assert (worker.log.count("Redis is away"), worker.log.count("Redis is back")) == (1, 1)
        tally.check()


def test_commit_metadata_from_a_newer_release_stops_the_worker(new_fleet):
    fleet = new_fleet(partitions=1, workers=0)
    group = kafka.Consumer(
        {"bootstrap.servers": fleet.settings["brokers"], "group.id": f"{fleet.prefix}.workers"}
    )
    offset = kafka.TopicPartition(f"{fleet.prefix}.jobs", 0, 0, metadata="mayfly3:AA==")
    group.commit(offsets=[offset], asynchronous=False)
    group.close()
    worker = fleet.start_worker(wait=False)
    assert worker.process.wait(60) == 1
    assert "from a newer Mayfly" in worker.log


def test_a_job_is_retried_when_the_launcher_dies(new_fleet):
    fleet = new_fleet(partitions=1)
    worker = fleet.workers[0]
    with Tally(fleet, 1) as tally:
        record = tally.send("job", shell("sleep 290", batch="b"))
        wait_for_starts([worker], "job")
        [launcher] = [
            int(child)
            for child in Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text().split()
            if Path(f"/proc/{child}/comm").read_text() == "mayfly-jail\n"
        ]
        os.kill(launcher, signal.SIGKILL)
        assert worker.process.wait(60) == 1

        wait_for_starts([fleet.start_worker()], "job")
        fleet.mayfly("cancel", "--batch", "b")
        assert tally.result(record)["attempt"] == 2
        assert len(tally.audit(record)["attempts"]) == 1
        tally.check()
