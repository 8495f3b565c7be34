"""Every jail shows the languages' hooks, and warns them before a limit on time ends the job."""

import pytest

from support.archives import add_to_oci_layout, busybox, entry, tar
from support.basics import ROOT
from support.table import python

HOOKS = "/var/mayfly"
WAYS = {"native": {"warm": False}, "warm": {"warm": True}, "gvisor": {"runtime": "gvisor"}}

LOOK = f"""
import os
print(*sorted(os.listdir("{HOOKS}")), os.access("{HOOKS}/node.cjs", os.W_OK))
print(open("{HOOKS}/node.cjs").read(), end="")
"""

LAST_WORDS = """
import os, signal
def last_words(*_):
    os.write(1, b"warned\\n")
    os._exit(0)
signal.signal(signal.SIGURG, last_words)
if os.fork():
    os.close(1)
    signal.signal(signal.SIGURG, signal.SIG_IGN)
    os.wait()
    os._exit(0)
os.setsid()
"""


@pytest.mark.parametrize("way", WAYS)
def test_the_hooks_are_there_to_read(local, way):
    names, text = local.job(**python(LOOK, **WAYS[way]))["stdout"].split("\n", 1)
    sources = sorted(["serve", *(p.name for p in (ROOT / "worker/jail/runtime/hooks").glob("*.*"))])
    assert names == " ".join(sources).replace("stdio.c", "stdio.o") + " False"
    assert text == (ROOT / "worker/jail/runtime/hooks/node.cjs").read_text()


def test_an_image_cannot_replace_them(local, folder):
    layer = tar(*busybox(), entry(f"{HOOKS[1:]}/node.cjs", b"the image's"))
    add_to_oci_layout(folder / "layout", "v1", [layer], ["PATH=/bin"])
    local("image", "import", "small", folder / "layout")
    result = local.job(image="small", argv=["busybox", "cat", f"{HOOKS}/node.cjs"])
    assert result["stdout"] == (ROOT / "worker/jail/runtime/hooks/node.cjs").read_text()


@pytest.mark.parametrize("way", WAYS)
def test_every_process_is_warned_and_exiting_then_changes_no_verdict(local, way):
    asleep = python(LAST_WORDS + "signal.pause()", limits={"timeout": 2}, **WAYS[way])
    busy = python(LAST_WORDS + "while True: pass", limits={"cpu_time": 1}, **WAYS[way])
    results = local.submit([asleep, busy])
    assert [result["status"] for result in results] == ["timeout", "cpu_limit"]
    assert [result["stdout"] for result in results] == ["warned\n"] * 2
