"""The system's Chromium, which can reach nothing but this machine."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
WAIT_MS = 40000


@contextlib.contextmanager
def open_browser():
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH; tests/run heavy installs it"
    expect.set_options(timeout=WAIT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=FLAGS) as browser,
    ):
        yield browser


@contextlib.contextmanager
def open_page(browser, **options):
    """Fails at the end if a script threw, broke the page's policy, or asked another host."""
    faults = []

    def note(fault, is_one=True):
        faults.extend([fault] if is_one else [])

    with browser.new_context(**{"viewport": {"width": 1280, "height": 860}} | options) as context:
        context.set_default_timeout(WAIT_MS)
        page = context.new_page()
        page.on("pageerror", note)
        page.on("console", lambda line: note(line.text, "Content Security Policy" in line.text))
        own = ("http://127.0.0.1:", "data:", "blob:")
        page.on("request", lambda request: note(request.url, not request.url.startswith(own)))
        try:
            yield page
        finally:
            print(*faults, page.inner_text("body")[:3000], sep="\n")
    assert faults == []


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def tile(page, label):
    """The large figure under this label."""
    return page.locator(f".tiles dt:text-is('{label}') + dd")


def download(page, button):
    with page.expect_download() as started:
        button.click()
    return started.value.path().read_bytes()
