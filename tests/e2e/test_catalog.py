"""The routes under the console, without a browser."""

import csv
import io
import re
import uuid
from urllib.parse import urlencode

import pytest

from support import wait_until
from support.gateway import Gateway, tenants_file
from support.plain import PlainClient, schema, single_object

FOREVER = {"argv": ["sleep", "100"], "limits": {"timeout": 100, "cpus": 0.1}}


def ask(gateway, route, tenant=None, **query):
    def current():
        answer = gateway("GET", f"/v1/catalog/{route}?{urlencode(query)}", tenant=tenant).json
        return answer["catalog"]["percent_read"] == 100 and answer

    return wait_until(current, "the catalog to catch up")


def listed(gateway, route="jobs", field="id", **query):
    return [item[field] for item in ask(gateway, route, **query)["items"]]


def wait_for(gateway, wanted, **query):
    def statuses():
        return sorted(listed(gateway, field="status", **query))

    wait_until(lambda: statuses() == wanted, lambda: f"{wanted}, not {statuses()}")


def sample(n):
    code = ["echo 1", "echo 2", "exit 3", "echo 1"][n % 4 if n < 16 else 0]
    cases = [{"expected_stdout": "1"}]
    return {
        "id": f"{n:02}",
        "argv": ["sh", "-c", code],
        "cases": cases,
        "labels": {"p": f"{n // 6}"},
    }


def test_the_console_is_served_and_its_figures_are_those_of_the_batch(mayfly):
    with Gateway.open(mayfly) as gateway:
        page = gateway("GET", "/")
        assert "default-src 'none'; script-src 'self';" in page.headers["Content-Security-Policy"]
        paths = set(re.findall(r'"(console/[\w.]+)"', page.body.decode()))
        assert "console/main.js" in paths
        for path in paths:
            gateway("GET", f"/{path}")

        results = mayfly.submit([*map(sample, range(18))], "--batch", "a/b")
        mayfly.submit([*map(sample, range(3))], "--batch", "a/b")
        wait_for(gateway, sorted(result["status"] for result in results), batch="a/b")
        figures = ask(gateway, "summary", batch="a/b", by="p")
        truth = gateway("GET", "/v1/batches/a%2Fb?by=p").json
        for field in ("total", "done", "finished", "counts", "passed", "mean_score", "pass_at_k"):
            assert figures[field] == pytest.approx(truth[field]), field
        assert {(f["cause"], f["count"]) for f in figures["failures"]} == {
            (f["cause"], f["count"]) for f in truth["failures"]
        }
        assert sum(cell["count"] for cell in figures["usage"]) == 18
        assert sorted(listed(gateway, batch="a/b", cause="exit code 3")) == ["02", "06", "10", "14"]
        pages = [listed(gateway, batch="a/b", order="wall", offset=n, limit=7) for n in (0, 7, 14)]
        times = {result["id"]: result["wall_ms"] for result in results}
        assert [times[id] for page in pages for id in page] == sorted(times.values(), reverse=True)
        saved = gateway("GET", "/v1/catalog/jobs?batch=a%2Fb&save=csv").body.decode()
        assert {
            row["id"]: int(row["wall_ms"]) for row in csv.DictReader(io.StringIO(saved))
        } == times
        for bad in ("status=fine", "limit=1001", "offset=-1", "order=id", "save=xls", "flagged=2"):
            refusal = gateway("GET", f"/v1/catalog/jobs?{bad}", expect=400).json["error"]
            assert refusal.startswith(bad.split("=")[0])


@pytest.mark.heavy
def test_a_tenant_sees_only_its_own(mayfly, folder):
    tenants = tenants_file(folder / "tenants", ann="", anna="")
    with Gateway.open(mayfly, "--tenants", tenants) as gateway:
        for tenant in ("ann", "anna"):
            job = {
                "id": f"{tenant}-1",
                "batch": "b",
                "session": "s",
                "labels": {f"{tenant}-l": "x"},
            }
            gateway.job(tenant, **job, language="sh", code=f"echo KeyError: {tenant}-e >&2; exit 1")
            waiting = FOREVER | {
                "id": f"{tenant}-2",
                "batch": f"{tenant}-b",
                "session": f"{tenant}-s",
            }
            gateway("POST", "/v1/jobs?wait=false", waiting, 202, tenant=tenant)
        for tenant in ("ann", "anna"):
            wait_for(gateway, ["failed", "pending"], tenant=tenant)
        for route in ("jobs", "batches", "sessions", "summary", "throughput"):
            gateway("GET", f"/v1/catalog/{route}", expect=401)
            for query in ({}, {"session": "s"}, {"batch": "b"}, {"q": "-"}, {"cause": "KeyError"}):
                assert "anna" not in str(ask(gateway, route, "ann", **query))
        assert listed(gateway, "sessions", "total", tenant="ann") == [1, 1]
        assert sorted(listed(gateway, "batches", "batch", tenant="ann")) == ["ann-b", "b"]
        assert sum(step["ended"] for step in ask(gateway, "throughput", "ann")["steps"]) == 1
        for query in ({"batch": "anna/b"}, {"q": "anna"}, {"q": "ann/"}, {"id": "anna-1"}):
            assert listed(gateway, tenant="ann", **query) == []
        assert len(gateway("GET", "/v1/catalog/jobs?save=jsonl", tenant="ann").lines) == 2
        gateway("POST", "/v1/jobs/anna-1/replay?batch=b", expect=404, tenant="ann")
        gateway("POST", "/v1/jobs/ann-2/replay?batch=ann-b", expect=409, tenant="ann")
        for tenant in ("ann", "anna"):  # The replay needs a slot.
            gateway("DELETE", f"/v1/batches/{tenant}-b", expect=204, tenant=tenant)
        again = gateway("POST", "/v1/jobs/ann-1/replay?batch=b", tenant="ann").json
        assert (again["match"], again["result"]["batch"]) == (True, "replays")


@pytest.mark.heavy
def test_a_job_that_is_sent_again_counts_once_and_its_session_keeps_both(mayfly):
    with Gateway.open(mayfly) as gateway:
        names = {"id": "again", "batch": uuid.uuid4().hex, "session": uuid.uuid4().hex}
        for earlier in ([], ["cancelled"]):
            gateway("POST", "/v1/jobs?wait=false", FOREVER | names, 202)
            wait_for(gateway, ["pending"], batch=names["batch"])
            gateway("DELETE", f"/v1/batches/{names['batch']}", expect=204)
            wait_for(gateway, [*earlier, "cancelled"], session=names["session"])
        assert gateway.job(**names, argv=["true"])["status"] == "ok"
        wait_for(gateway, ["cancelled", "cancelled", "ok"], session=names["session"])
        assert listed(gateway, field="status", batch=names["batch"]) == ["ok"]


@pytest.mark.heavy
def test_jobs_of_another_producer_are_pending_until_a_worker_comes(new_fleet):
    fleet = new_fleet(workers=0)
    with Gateway.open(fleet.mayfly) as gateway, PlainClient(fleet) as client:
        client.publish(schema("job"))
        client.send("other key", single_object({"id": "x", "batch": "b", "argv": ["true"]}))
        client.send(None, single_object({"argv": ["true"]}))
        wait_for(gateway, ["pending", "pending"])
        fleet.start_worker()
        wait_for(gateway, ["ok", "ok"])


@pytest.mark.heavy
def test_with_little_memory_it_keeps_the_latest_jobs_and_says_since_when(mayfly):
    results = mayfly.submit([{"argv": ["true"], "labels": {"a": f"{n:250}"}} for n in range(700)])
    mayfly.job(id="last", argv=["true"])
    with Gateway.open(mayfly, "--console-memory", "64k") as gateway:
        page = ask(gateway, "jobs", limit=1000)
        assert page["items"][0]["id"] == "last"
        assert 1 < page["count"] < len(results) / 2
        assert all(job["ended"] > page["catalog"]["since"] for job in page["items"])
    with Gateway.open(mayfly, "--console-memory", "0") as gateway:
        assert "console-memory" in gateway("GET", "/v1/catalog/jobs", expect=404).json["error"]
