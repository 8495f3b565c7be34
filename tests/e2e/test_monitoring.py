"""A real Prometheus scrapes a worker, and the shipped rules and dashboard work on its data."""

import json
import re
import subprocess
import urllib.parse

import pytest
import yaml

from support import ROOT, free_port, open_folder, wait_until
from support.basics import http_get

MONITORING = ROOT / "deploy/monitoring"


def promtool(*args, text=""):
    done = subprocess.run(["promtool", *args], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def prometheus(fleet):
    """Evaluates PromQL, on a server with the shipped configuration, once three jobs have run."""
    job = {"argv": ["true"], "session": "from-a-job", "labels": {"from-a-job": "from-a-job"}}
    fleet.mayfly.submit([job, job, {"argv": ["false"]}], "--batch", "from-a-job")
    config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [fleet.workers[0].address]}]
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        status, body = http_get(address, f"/api/v1/query?query={urllib.parse.quote(expression)}")
        assert status in (0, 200, 503), body
        return json.loads(body)["data"]["result"] if status == 200 else []

    with open_folder() as folder:
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=warn"]
        command = ["prometheus", *options, f"--web.listen-address={address}"]
        with subprocess.Popen(command, cwd=folder) as server:
            try:
                wait_until(lambda: query("rate(mayfly_jobs_total[1m])"), "two scrapes")
                yield query
            finally:
                server.terminate()


def test_the_rules_fire_when_they_should():
    promtool("check", "config", MONITORING / "prometheus.yml")
    promtool("test", "rules", ROOT / "tests/e2e/alerts_test.yml")


def test_a_scrape_counts_the_jobs_and_takes_no_label_from_them(fleet, prometheus):
    rows = prometheus("mayfly_jobs_total > 0")
    assert {row["metric"]["status"]: row["value"][1] for row in rows} == {"ok": "2", "failed": "1"}
    _, page = fleet.workers[0].get("/metrics")
    promtool("check", "metrics", text=page)
    assert "from-a-job" not in page


def test_every_panel_has_data(prometheus):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert queries
    assert [q for q in queries if not prometheus(re.sub(r"\$__\w+", "1m", q))] == []


@pytest.mark.parametrize(
    "path", ["deploy/monitoring/alerts.yml", "deploy/kubernetes/mayfly.yaml", "docs/operations.md"]
)
def test_every_metric_that_is_named_exists(prometheus, path):
    names = set(re.findall(r"\bmayfly_[a-z][a-z_]+", (ROOT / path).read_text()))
    assert names
    assert [name for name in names if not prometheus(f"{name} or {name}_count")] == []
