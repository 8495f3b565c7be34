"""tests/layers finds each kind of fault, and passes a tree that has none."""

import subprocess
import sys

import pytest

from support import ROOT

SOUND = {
    "common/base/text.h": "typedef struct Text Text; /* typedef int Job; */",
    "common/base/text.c": '#include "common/base/text.h"\nstruct Text { int size; };',
    "common/model/job.h": '#include "common/base/text.h"\ntypedef struct Job { int id; } Job;',
    "worker/jail/client/jail.h": '#include "common/model/job.h"\ntypedef struct Job Job;',
    "worker/run/task.h": '#include "worker/jail/client/jail.h"\n#include <stdio.h>',
    "worker/fleet/fleet.h": '#include "worker/run/task.h"\n#include <hiredis/hiredis.h>',
    "producer-cli/commands/mcp.c": '#include "producer-cli/mcp/server.h"',
    "producer-cli/mcp/server.h": '#include "producer-cli/client/local.h"',
    "producer-cli/python/mayfly/job.py": "class Job: pass",
}


def check(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    command = [sys.executable, ROOT / "tests/layers", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stderr


def test_a_sound_tree_passes(tmp_path):
    assert check(tmp_path, SOUND) == (0, "")


def test_includes_that_point_up(tmp_path):
    wrong = {
        "common/base/a.c": '"common/model/job.h"',
        "common/model/a.c": '"worker/run/task.h"',
        "worker/jail/inside/a.c": '"common/base/text.h"',
        "worker/jail/inside/b.c": '"worker/jail/client/jail.h"',
        "worker/delivery/a.c": '"worker/run/task.h"',
        "worker/delivery/b.c": '"common/base/io.h"',
        "worker/delivery/c.c": "<event2/event.h>",
        "worker/run/a.c": '"common/kafka/client.h"',
        "worker/run/b.c": "<hiredis/hiredis.h>",
        "worker/run/c.c": '"worker/fleet/fleet.h"',
        "worker/run/d.c": '"../fleet/fleet.h"',
        "worker/unlisted/a.c": "<stdio.h>",
        "producer-cli/client/a.c": '"producer-cli/mcp/server.h"',
        "producer-cli/mcp/a.c": '"producer-cli/commands/frame/command.h"',
    }
    code, faults = check(tmp_path, SOUND | {x: f"#include {y}" for x, y in wrong.items()})
    assert (code, {line.split(":")[0] for line in faults.splitlines()}) == (1, set(wrong))


def test_a_cycle_through_a_source_file(tmp_path):
    files = {
        "worker/run/task.c": '#include "worker/run/step.h"',
        "worker/run/step.c": '#include "worker/run/output.h"',
        "worker/run/output.h": '#include "worker/run/task.h"',
    }
    code, faults = check(tmp_path, SOUND | files)
    assert code == 1 and "a cycle of 3 files" in faults


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.c", "typedef struct { union { int a; } b; } Job;"),
        ("a.c", "static const struct Job { int a; } jobs[1];"),
        ("a.h", "typedef enum Job { A } Job;"),
        ("a.h", "typedef LIST(int) Job;"),
        ("a.h", "typedef void (*Job)(int a);"),
        ("a.h", "typedef void Job(int a,\n int b);"),
        ("a.py", "class Job: pass"),
    ],
)
def test_a_name_for_two_types(tmp_path, name, text):
    code, faults = check(tmp_path, SOUND | {f"worker/run/{name}": text})
    assert code == 1 and "the type name Job is also defined" in faults
