"""The console in Chromium. With SCREENSHOTS=FOLDER, pictures of it are left there."""

import csv
import io
import json
import os
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from mayfly import Client
from support import Fleet, open_folder
from support.browser import card, download, open_browser, open_page, tile
from support.gateway import Gateway, tenants_file
from support.sites import Sites

pytestmark = pytest.mark.heavy

FOREVER = {"argv": ["sleep", "200"], "limits": {"timeout": 200, "cpus": 0.1}}
SLOW = "i=0; while [ $i -lt {} ]; do i=$((i+1)); done; x=$(head -c {}k /dev/zero | tr '\\0' a); "
FAULTS = {
    "wrong": ("sh", "echo 7"),
    "index": ("python", "print([][int(input())])"),
    "zero": ("python", "print(int(input()) / 0)"),
    "timeout": ("sh", "sleep 9"),
    "memory": ("python", "x = b'a' * 10**9"),
}
SHARES = ["wrong"] * 14 + ["index"] * 5 + ["zero"] * 3 + ["timeout"] * 2 + ["memory"]
KINDS = dict(zip([*range(0, 90, 5), *range(90, 97)], SHARES, strict=True))
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="90" height="40" onload="top.ran=1">'
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'


def sample(n):
    right = "sh", SLOW.format(n * n * 7 % 9000, 1 + n**3 % 97 * n // 8) + "read n; echo $((n*n))"
    language, code = FAULTS[KINDS[n]] if n in KINDS else right
    return {
        "id": f"task-{n // 10}/{n % 10}",
        "labels": {"task": str(n // 10)},
        "language": language,
        "code": code,
        "cases": [{"stdin": "3", "expected_stdout": "9"}],
        "limits": {"timeout": 3, "memory": "64m"},
    }


@pytest.fixture(scope="module")
def browser():
    with open_browser() as opened:
        yield opened


@pytest.fixture
def page(browser):
    with open_page(browser) as opened:
        yield opened


@pytest.fixture(scope="module")
def gateway(stack):
    with open_folder() as folder, Sites(folder) as sites:
        port, resolver = sites.web(), sites.dns({"web.site.test": ["127.0.0.1"]})
        settings = {"egress_hosts": "*.site.test:*", "egress_addresses": "127.0.0.1", "slots": 4}
        settings |= {"egress_resolver": f"127.0.0.1:{resolver}", "cpu_overcommit": 4}
        with Fleet.open(stack, **settings) as fleet, Gateway.open(fleet.mayfly) as opened:
            opened.site = f"web.site.test:{port}"
            yield opened


@pytest.fixture(scope="module")
def nightly(gateway):
    return gateway.mayfly.submit([*map(sample, range(100))], "--batch", "nightly")


def visit(page, gateway, *names, **query):
    path = "/".join(quote(name, safe="") for name in names)
    page.goto(f"{gateway.url}/#/{path}?" + "&".join(f"{k}={quote(v)}" for k, v in query.items()))


def look(page, name):
    """In light, dark and narrow, nothing sticks out of the window."""
    backgrounds = set()
    for scheme, width in [("dark", 1280), ("light", 375), ("light", 1280)]:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 860})
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{name}-{scheme}-{width}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert len(backgrounds) == 2


def ids(page):
    return card(page, "Jobs").locator("td.lead")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_batch_shows_its_scores_and_a_cause_leads_to_its_jobs(page, gateway, nightly):
    truth = gateway("GET", "/v1/batches/nightly?by=task").json
    visit(page, gateway, "batches")
    page.get_by_role("link", name="nightly").click()
    expect(tile(page, "Done")).to_have_text("100")
    expect(tile(page, "Passed")).to_have_text(f"{truth['passed']}.0%")
    expect(tile(page, "Mean score")).to_have_text(f"{truth['mean_score']:.3f}")
    expect(page.locator(".tiles")).to_contain_text(f"pass@5 {truth['pass_at_k']['5']:.1%}")
    expect(card(page, "Statuses")).to_contain_text("14wrong answer")
    expect(card(page, "Time and memory")).to_contain_text("timeout 3 smemory 64 MiB")
    bound = page.locator("line.bound").first.bounding_box()["x"]
    slow, quick = (
        page.locator(f"circle.{kind}").first.bounding_box() for kind in ("limit", "good")
    )
    assert quick["x"] + quick["width"] < bound
    assert slow["x"] < bound < slow["x"] + slow["width"] + 10
    look(page, "batch")
    card(page, "Failures by cause").get_by_role("link", name="IndexError").click()
    wanted = {result["id"] for result in nightly if "IndexError" in result["stderr"]}
    expect(ids(page)).to_have_count(5)
    page.reload()
    expect(ids(page)).to_have_count(5)
    assert set(ids(page).all_inner_texts()) == wanted
    saved = download(page, page.get_by_role("button", name="Save JSON Lines"))
    assert {json.loads(line)["id"] for line in saved.splitlines()} == wanted
    whole = download(page, page.get_by_role("button", name="Save full results"))
    assert len(whole.splitlines()) == 100
    page.locator("circle.memory").click()
    expect(card(page, "Limits").get_by_role("row", name="memory")).to_contain_text("hit64 MiB")


def test_lists_are_paged_and_searched_by_keyboard(page, gateway, nightly):
    visit(page, gateway, "batches", "nightly")
    expect(ids(page)).to_have_count(50)
    first = ids(page).all_inner_texts()
    page.get_by_role("link", name="Next").press("Enter")
    expect(page.locator(".pager")).to_contain_text("51–100 of 100")
    assert sorted(first + ids(page).all_inner_texts()) == sorted(job["id"] for job in nightly)
    page.go_back()
    expect(ids(page)).to_have_text(first)
    for text, count in [("TASK-3/", 10), ("batch:nightly status:timeout", 2), ("id:task-0/1", 1)]:
        page.keyboard.type(f"/{text}\n")
        expect(ids(page)).to_have_count(count)
    page.keyboard.press("j")
    with page.expect_response(re.compile("catalog/jobs")):
        pass  # A refresh keeps the focus.
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("task-0/1")
    page.keyboard.type("j\n")
    expect(page.get_by_role("figure", name="expected")).to_contain_text("9")
    page.keyboard.type("/night\n")
    expect(card(page, "Batches")).to_contain_text("nightly")
    page.keyboard.type("/no such thing\n")
    expect(page.get_by_role("link", name="Clear the filters")).to_be_visible()


def test_the_fleet_and_a_batch_are_live_and_work_can_be_cancelled(page, gateway):
    visit(page, gateway)
    expect(tile(page, "Workers")).to_have_text("1")
    jobs = [FOREVER | {"id": f"long-{n}"} for n in range(3)]
    gateway("POST", "/v1/batches?batch=live&wait=false", jobs, 202)
    gateway.job(batch="live", argv=["true"])
    expect(tile(page, "Busy slots")).to_have_text("3")
    expect(tile(page, "Backlog")).to_have_text("3")
    expect(tile(page, "Throughput")).not_to_have_text("0")
    look(page, "fleet")
    card(page, "Workers").get_by_role("link", name="long-1").click()
    press(page, "Cancel job")
    expect(page.locator(".verdict .badge")).to_have_text("cancelled")
    page.get_by_role("link", name="live").click()
    expect(tile(page, "Done")).to_have_text("2")
    expect(tile(page, "Time left")).to_have_text(re.compile(r"\d+ (s|min)"))
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Cancel batch")
    expect(tile(page, "Done")).to_have_text("4")
    expect(card(page, "Statuses")).to_contain_text("3cancelled")


def test_a_job_shows_all_of_its_record_and_is_replayed(page, gateway):
    code = f"""import contextlib, urllib.request, uuid, matplotlib.pyplot as plot
for host in ["{gateway.site}", "denied.test"]:
    with contextlib.suppress(OSError):
        urllib.request.urlopen(f"http://{{host}}/").read()
plot.figure(figsize=(5, 2.5)); plot.plot([1, 4, 9]); plot.savefig("curve.png")
open("notes.txt", "w").write("kept")
print(input(), uuid.uuid4())"""
    job = {"language": "python", "code": code, "stdin": "hello", "collect": ["*.png", "*.txt"]}
    job |= {"id": "plot", "allow_hosts": [gateway.site], "limits": {"timeout": 90}}
    result = gateway.job(**job)
    visit(page, gateway, "jobs", "plot", batch="http")
    for name, text in [("code", code), ("stdin", "hello"), ("stdout", result["stdout"])]:
        expect(page.get_by_role("figure", name=name).locator("pre")).to_have_text(text)
    expect(page.get_by_role("img", name="curve.png")).to_have_js_property("naturalWidth", 500)
    assert download(page, page.get_by_role("figure", name="notes.txt").locator("button")) == b"kept"
    expect(card(page, "Hosts").get_by_role("row", name="denied.test")).to_contain_text("refused")
    expect(card(page, "Hosts").get_by_role("row", name="web.site")).to_contain_text("reached")
    expect(card(page, "Limits").get_by_role("row", name="timeout")).to_contain_text("1 min 30 s")
    press(page, "Replay")
    expect(page.locator("del").first).to_contain_text(result["stdout"].strip())
    expect(page.locator("ins").first).to_contain_text("hello")
    look(page, "job")
    page.get_by_role("link", name="Open the new job").click()
    expect(card(page, "About")).to_contain_text("Replay ofplot")


def test_a_session_is_a_timeline_in_which_trouble_stands_out(page, gateway):
    steps = ["ls /", "curl -s http://denied.test/", "sleep 9", "echo done"]
    for step in steps:
        limits = {"timeout": 0.2 if "sleep" in step else 30}
        gateway.job(
            session="agent", language="sh", code=step, limits=limits, allow_hosts=[gateway.site]
        )
    visit(page, gateway, "sessions")
    expect(page.get_by_role("row", name="agent")).to_contain_text("1 limit hit1 refused")
    page.get_by_role("link", name="agent").click()
    expect(page.locator(".event summary code")).to_have_text([f"sh: {step}" for step in steps])
    expect(page.locator(".flagged .flag")).to_have_text(["1 refused", "hit timeout"])
    page.get_by_text("1 refused").click()
    with page.expect_response(re.compile("catalog/jobs")):
        pass  # A refresh leaves it unfolded.
    expect(page.get_by_role("row", name="denied.test")).to_be_visible()
    look(page, "session")
    page.get_by_role("link", name="Only limit hits and refusals").click()
    expect(page.locator(".event")).to_have_count(2)


def test_an_episode_is_listed_while_open_and_then_shows_its_calls(page, gateway):
    names = ("brokers", "redis", "topic_prefix", "blob_store")
    with Client(**{name: gateway.mayfly.settings[name] for name in names}) as client:
        with client.episode(allow_hosts=[gateway.site], wait=90) as box:
            box.write("a.txt", b"kept")
            box.exec("cat a.txt; curl -s http://denied.test/")
            box.exec(["sleep", "9"], timeout=0.2)
            visit(page, gateway)
            expect(tile(page, "Open episodes")).to_have_text("1")
            card(page, "Open episodes").locator("td.lead a").click()
            expect(page.locator(".verdict .badge")).to_have_text("pending")
        calls = ["write: a.txt", "$ cat a.txt; curl -s http://denied.test/", "$ sleep 9"]
        expect(page.locator(".event summary code")).to_have_text(calls)
    expect(page.locator(".flagged .flag")).to_have_text(["hit timeout"])
    expect(card(page, "Hosts")).to_contain_text("refused")
    page.get_by_text("$ cat").click()
    expect(page.get_by_role("figure", name="stdout")).to_contain_text("kept")
    look(page, "episode")


def test_what_a_job_wrote_stays_text(page, gateway):
    names = {"id": f"={MARKUP}?#%", "batch": f"+{MARKUP}/&", "session": f"@{MARKUP}"}
    files = {"a.html": MARKUP, "a.svg": f"{SVG}<script>top.ran=1</script></svg>", "b.png": MARKUP}
    code = "cp in/* .; printf 'a\\342\\200\\256b\\033[2J'; "
    code += f"echo 'KeyError: {MARKUP}' >&2; exit 1"
    labels = {MARKUP: "=1+1", "__proto__": "x" * 4000}
    given = {f"in/{name}": text for name, text in files.items()}
    gateway.job(**names, language="sh", code=code, files=given, collect=[*files], labels=labels)
    views = [("jobs",), ("batches",), ("sessions",), ("sessions", names["session"])]
    for view in [*views, ("batches", names["batch"])]:
        page.goto("about:blank")
        visit(page, gateway, *view)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, main script").count() == 0
    saved = download(page, page.get_by_role("button", name="Save CSV")).decode()
    (row,) = csv.DictReader(io.StringIO(saved))
    assert {name: row[name] for name in names} == {k: f"'{v}" for k, v in names.items()}
    ids(page).locator("a").click()
    expect(page.locator("h1")).to_have_text(names["id"])
    expect(page.get_by_role("figure", name="stdout")).to_contain_text("a\\u202eb␛[2J")
    collected = card(page, "Collected files")
    expect(collected.locator("pre")).to_have_text([MARKUP, MARKUP])
    expect(collected.locator("img")).to_have_js_property("naturalWidth", 90)
    look(page, "hostile")
    assert page.evaluate("window.ran") is None
    assert download(page, collected.get_by_role("button").first) == MARKUP.encode()

    # A reader may open the picture in a tab of its own.
    tab = page.context.new_page()
    tab.goto(collected.locator("img").get_attribute("src"))
    assert tab.evaluate("origin") == "null"
    tab.goto(gateway.url)
    with pytest.raises(Exception, match="TrustedHTML"):
        tab.evaluate("document.body.innerHTML = '<b>'")

    gateway.job(id="..", argv=["echo", "dots"])
    visit(page, gateway, "jobs", "..", batch="http")
    expect(page.get_by_role("figure", name="stdout")).to_contain_text("dots")


def test_a_token_is_asked_for_and_each_state_says_what_to_do(page, local, folder):
    tenants = tenants_file(folder / "tenants", ann="", bob="")
    with Gateway.open(local, "--tenants", tenants) as gateway:
        gateway.job("bob", batch="of-bob", argv=["true"])
        visit(page, gateway, "batches")
        page.get_by_label("Token").fill("wrong")
        press(page, "Sign in")
        expect(page.locator("main")).to_contain_text("does not know that token")
        look(page, "sign-in")
        page.get_by_label("Token").fill(" token-of-ann ")
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("No jobs yetRun one with mayfly run")
        gateway.job("ann", id="1", batch="of-ann", argv=["true"])
        expect(page.locator("td.lead")).to_have_text(["of-ann"])

        gateway.stop()
        expect(page.get_by_role("alert")).to_contain_text("this is running: mayfly serve")
        expect(page.locator("td.lead")).to_have_text(["of-ann"])
        look(page, "lost")
        gateway.start()
        expect(page.get_by_role("alert")).to_be_hidden()

        held = []
        page.route("**/audit?*", lambda route: held.append(route))
        visit(page, gateway, "jobs", "2", batch="of-ann")
        expect(page.locator("main")).to_contain_text("Loading…")
        held[0].continue_()
        expect(page.get_by_role("link", name="Search for that name")).to_be_visible()
        visit(page, gateway, "batches", "of-bob")
        expect(page.locator("main")).to_contain_text("There is no such batch")
        press(page, "Sign out")
        expect(page.get_by_label("Token")).to_be_visible()
        page.goto(f"{gateway.url}/t/token-of-bob/#/batches")
        expect(page.locator("td.lead")).to_have_text(["of-bob"])
