"""How long the console takes to open a batch of a million jobs."""

import sys
import time
from pathlib import Path

from fleets import cpu_seconds
from measure import table
from playwright.sync_api import expect

from support import Fleet, wait_until
from support.browser import open_browser, open_page, tile
from support.gateway import Gateway
from support.plain import PlainClient, headers

CODES = ["echo 1"] * 7 + ["echo 2", "echo KeyError >&2; exit 1", "kill -SEGV $$"]
SAMPLES = 100


def real_records(fleet):
    """For each of ten jobs that have run: its job, result and audit record."""
    common = {"language": "sh", "cases": [{"expected_stdout": "1"}], "labels": {"task": "<<task>>"}}
    jobs = {f"<<id-{n}>>": common | {"code": code} for n, code in enumerate(CODES)}
    fleet.mayfly.submit(jobs, "--batch", "small")
    with PlainClient(fleet, "jobs") as sent, PlainClient(fleet) as ended:
        kinds = [(sent, "job"), (ended, "result"), (ended, "audit")]
        return [[client.message(kind, name) for client, kind in kinds] for name in jobs]


def multiply(fleet, records, count):
    """Running that many would take half an hour, so they are copies under other names."""
    with PlainClient(fleet) as client:
        for n in range(count):
            name, task = b"%08d" % n, b"%08d" % (n // SAMPLES)
            for record in records[n % len(records)]:
                value = record.value().replace(record.key(), name).replace(b"<<task>>", task)
                copy = (record.topic(), value.replace(b"small", b"large"), name)
                client.producer.produce(*copy, headers=headers(record) | {"mayfly-batch": "large"})
            if n % 10000 == 0:
                client.producer.flush()
        assert client.producer.flush() == 0


def timed(action, outcome):
    started = time.perf_counter()
    action()
    outcome.wait_for()
    return f"{time.perf_counter() - started:.2f}"


def browse(page, url, count):
    def pager(start, total=count):
        return page.get_by_text(f"{start:,}–{start + 49:,} of {total:,}")

    def click(name):
        return page.get_by_role("link", name=name).first.click

    yield "Open the batch", timed(lambda: page.goto(f"{url}/#/batches/large"), pager(1))
    expect(tile(page, "Passed")).to_have_text("70.0%")
    expect(page.locator(".tiles")).to_contain_text("pass@1 70.0%")
    yield "Next page", timed(click("Next"), pager(51))
    yield "Last page", timed(click("Last"), pager(count - 49))
    yield "One cause's jobs", timed(click("KeyError"), pager(1, count // 10))


def console(bench):
    count = 1000 * bench.scaled(1000)
    with Fleet.open(bench.stack) as fleet:
        records = real_records(fleet)
        fleet.workers[0].stop()
        multiply(fleet, records, count)
        started = time.perf_counter()
        with Gateway.open(fleet.mayfly) as gateway:

            def has_read_all():
                page = gateway("GET", "/v1/catalog/jobs?batch=large&limit=0").json
                return (page["count"], page["catalog"]["percent_read"]) == (count, 100)

            wait_until(has_read_all, "the gateway to read the records", 900)
            rows = [("A new gateway reads the records", f"{time.perf_counter() - started:.1f}")]
            rows.append(("Its CPU time for that", f"{cpu_seconds([gateway.process.pid]):.1f}"))
            with open_browser() as browser, open_page(browser) as page:
                rows += browse(page, gateway.url, count)
            status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    table(f"The console, on a batch of {count:,}", ["Step", "Seconds"], rows)
    peak_mib = int(status.split("VmHWM:")[1].split()[0]) // 1024
    print(f"\nThe gateway's memory peaked at {peak_mib} MiB.", file=sys.__stdout__)
