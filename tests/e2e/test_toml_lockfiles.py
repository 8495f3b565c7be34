"""uv.lock and pylock.toml, as the real uv writes them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import Mayfly, open_folder
from support.fleet import host_settings
from support.indexes import package_index
from support.table import check, gives, python, refused

PROJECT = """
[project]
name = "app"
version = "0"
requires-python = ">=3.9"
dependencies = ["tool[fast]", "windows; sys_platform == 'win32'"]
optional-dependencies = { more = ["unchosen"] }
[dependency-groups]
dev = ["linter"]
docs = ["unchosen"]
"""
SCRIPT = '# /// script\n# requires-python = ">=3.9"\n# dependencies = ["tool"]\n# ///\n'
LIST = "import os; print(*sorted(n[:-3] for n in os.listdir('/packages') if n.endswith('.py')))"
GROUPS = """
lock-version = "1.0"
default-groups = ["default"]
packages = [
    { name = "base", version = "1.0", marker = "'default' in dependency_groups" },
    { name = "speed", version = "1.0", marker = "'a' not in extras and os_name == 'posix'" },
    { name = "unchosen", version = "1.0", marker = "'a' in extras or 'b' in dependency_groups" },
]
"""


@pytest.fixture(scope="module")
def project():
    """A folder with the lockfiles, and a worker whose index has the same files at other URLs."""
    with open_folder() as folder, package_index() as ours, package_index() as theirs:
        theirs.lists_hashes = True
        for name in ("base", "speed", "windows", "unchosen", "linter"):
            theirs.add_wheel(name, {f"{name}.py": ""})
        theirs.add_wheel("tool", {"tool.py": ""}, requires=["base", "speed; extra == 'fast'"])
        ours.files = {
            path: re.sub(rb"#sha256=\w+", b"", data.replace(theirs.url.encode(), ours.url.encode()))
            for path, data in theirs.files.items()
        }
        (folder / "pyproject.toml").write_text(PROJECT)
        (folder / "script.py").write_text(SCRIPT)
        env = {"UV_DEFAULT_INDEX": f"{theirs.url}/simple", "UV_PYTHON": sys.executable}
        for words in ("lock", "lock --script script.py", "export -o pylock.toml"):
            uv = [Path(sys.executable).with_name("uv"), "-q", "--no-config", "--no-cache"]
            subprocess.run([*uv, *words.split()], cwd=folder, env=env, check=True)
        theirs.status = 500
        yield folder, Mayfly(host_settings(folder) | ours.settings, local=True)


def locked(kind, text):
    return python(LIST, lockfile={"kind": kind, "text": text})


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml"])
def test_the_packages_for_this_platform_are_installed(project, name):
    folder, host = project
    done = host.run("--lockfile", folder / name, "--", "python3", "-c", LIST)
    assert done.stdout == "base linter speed tool\n"


def test_scripts_groups_and_files_saved_on_windows(project):
    folder, host = project
    script = "\ufeff" + (folder / "script.py.lock").read_text().replace("\n", "\r\n")
    results = host.submit([locked("uv", script), locked("pylock", GROUPS)])
    check(results[0], gives({}, stdout="base tool\n"))
    check(results[1], gives({}, stdout="base speed\n"))


@pytest.mark.heavy
@pytest.mark.parametrize(("kind", "name"), [("uv", "uv.lock"), ("pylock", "pylock.toml")])
def test_a_lockfile_that_cannot_be_honoured_is_refused(project, kind, name):
    folder, host = project
    text = (folder / name).read_text()
    from_git = re.sub(r"\{ registry =", "{ git =", text).replace("\nindex = ", "\nvcs.url = ")
    rows = [
        (text.replace(">=3.9", ">=4"), "invalid_lockfile", "needs Python >=4"),
        (text.replace('"1.0"\n', '"1.0 -r /a"\n'), "invalid_lockfile", "plain name, version"),
        (from_git, "invalid_lockfile", "a repository"),
        (text + "<<<<<<< HEAD", "invalid_lockfile", "line"),
        ("six==1.16.0", "invalid_lockfile", name),
        ("a = " + "[" * 100000, "invalid_lockfile", name),
        (re.sub("[0-9a-f]{64}", "0" * 64, text), "install_failed", "hash"),
    ]
    results = host.submit([locked(kind, row[0]) for row in rows])
    for result, (_, *expected) in zip(results, rows, strict=True):
        check(result, refused({}, *expected))
