"""Lockfiles, against indexes on loopback."""

import json
import os
import subprocess

import pytest

from support import Mayfly, free_port
from support.fleet import host_settings
from support.indexes import package_index

# Python's stable interface, declared here so that no headers are needed.
EXTENSION = """
struct definition { long count; void *type, *init; long index; void *copy;
                    const char *name, *doc; long size; void *rest[5]; };
void *PyModule_Create2(struct definition *, int);
void *PyInit_native(void) {
    static struct definition module = {1, .name = "native", .doc = "compiled", .size = -1};
    return PyModule_Create2(&module, 3);
}
"""


@pytest.fixture
def index():
    with package_index() as started:
        yield started


@pytest.fixture
def host(folder, index):
    return Mayfly(host_settings(folder) | index.settings, local=True)


def pip_job(text, code="", **job):
    return {"language": "python", "code": code, "lockfile": {"kind": "pip", "text": text}, **job}


def npm_job(packages, code="", **job):
    project = {"name": "app", "dependencies": dict.fromkeys(packages, "^1.0.0")}
    entries = {"": project} | {f"node_modules/{name}": entry for name, entry in packages.items()}
    text = json.dumps({"name": "app", "lockfileVersion": 3, "packages": entries})
    return {"language": "javascript", "code": code, "lockfile": {"kind": "npm", "text": text}} | job


def layers(host):
    return [path for path in host.settings["state_dir"].glob("caches/*/layers/*") if path.is_dir()]


def test_a_hundred_jobs_on_two_workers_share_one_install(index, new_fleet, folder):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "native.so"]
    subprocess.run(command, input=EXTENSION, text=True, check=True)
    files = {
        "native.abi3.so": (folder / "native.so").read_bytes(),
        "tool.py": "def main(): print('a script')",
        "tool.pth": "import builtins; builtins.from_pth = 'pth'",
    }
    hashes = {
        "tool": index.add_wheel("tool", files, requires=["base"], scripts="tool = tool:main"),
        "base": index.add_wheel("base", {"base.py": "value = 42"}),
    }
    text = "".join(f"{name}==1.0 \\\r\n  --hash=sha256:{h}\r\n" for name, h in hashes.items())
    code = "import base, native; print(base.value, native.__doc__, from_pth)"
    fleet = new_fleet(workers=2, slots=4, cpu_overcommit=4, memory_overcommit=4, **index.settings)
    results = fleet.mayfly.submit([pip_job(text, code)] * 100)
    assert {result["stdout"] for result in results} == {"42 compiled pth\n"}, results[0]
    assert (index.downloads("tool"), index.downloads("base")) == (1, 1)

    (folder / "requirements.txt").write_text(text, newline="")
    script = (
        "tool; touch /packages/x; echo >/packages/base.py; echo $PYTHONPATH; env | grep -i proxy"
    )
    options = ["--lockfile", folder / "requirements.txt", "-e", "PYTHONPATH=mine"]
    done = fleet.mayfly.run(*options, "--", "sh", "-c", script, expect=1)
    assert done.stdout == "a script\n/packages:mine\n"
    assert done.stderr.count("Read-only file system") == 2
    assert "ModuleNotFoundError" in fleet.mayfly.job(language="python", code=code)["stderr"]


def test_an_install_reaches_only_the_index_and_has_nothing_of_the_job(host, index):
    with package_index() as other:
        backend = f"""
import os, urllib.request
def status(url):
    try:
        return urllib.request.urlopen(url).status
    except OSError as error:
        return getattr(error, "code", "unreachable")
found = [status("{index.url}/simple/curious/"), status("{other.url}/")]
found += ["hunter2" in str(os.environ), os.path.exists("/workspace/input"), os.getuid()]
"""
        index.add_sdist("curious", backend)
        code = (
            "import curious, socket\n"
            f"print(curious.found, socket.socket().connect_ex(('127.0.0.1', {index.url[17:]})) > 0)"
        )
        job = pip_job("curious==1.0", code, secrets=["KEY"], env={"A": "hunter2"})
        job["files"] = {"input": "x"}
        (result,) = host.submit([job], env={"MAYFLY_SECRET_KEY": "hunter2"})
        assert result["stdout"] == "[200, 403, False, False, 1000] True\n", result
        assert other.requests == []


def test_npm_packages_work_with_require_import_and_the_path(host, index):
    script = {"postinstall": "echo 'module.exports = 7' > built.js"}
    packages = {
        "old": index.add_npm("old", {"index.js": "exports.n = require('./built')"}, scripts=script),
        "new": index.add_npm(
            "new",
            {"index.js": "export const n = 8", "cli.js": "#!/usr/bin/env node\nconsole.log(9)"},
            type="module",
            main="index.js",
            bin={"nine": "cli.js"},
        ),
    }
    code = (
        "const nine = require('child_process').execSync('nine').toString().trim();"
        "import('new').then(m => console.log(require('old').n, m.n, nine))"
    )
    tampered = {"old": packages["old"] | {"integrity": packages["new"]["integrity"]}}
    good, bad = host.submit([npm_job(packages, code), npm_job(tampered)])
    assert good["stdout"] == "7 8 9\n", good
    assert (bad["status"], bad["reason"]) == ("rejected", "install_failed")
    assert "EINTEGRITY" in bad["message"] + bad["build"]["stderr"]
    assert not [path for path in index.requests if "elsewhere" in path]


def test_a_bad_lockfile_is_rejected_with_the_cause(host, index):
    index.add_wheel("needy", {}, requires=["absent"])
    cases = {
        "needy>=1": ("invalid_lockfile", 'line 1: "needy>=1" is not pinned'),
        "needy==2.0": ("install_failed", "No matching distribution found for needy==2.0"),
        f"needy==1.0 --hash=sha256:{'0' * 64}": ("install_failed", "DO NOT MATCH THE HASHES"),
        "needy==1.0": ("install_failed", "requirement absent (from needy)"),
    }
    results = host.submit([pip_job(text) for text in cases])
    for (reason, cause), result in zip(cases.values(), results, strict=True):
        assert (result["status"], result["reason"]) == ("rejected", reason), result
        assert cause in result["message"]
    slow = host.job(**pip_job("needy==1.0", build_limits={"timeout": "10ms"}))
    assert (slow["status"], slow["reason"]) == ("rejected", "install_limit")
    assert "build_limits.timeout" in slow["message"]
    assert not layers(host)

    unset = host.using(pip_index=None).job(**pip_job("needy==1.0"))
    assert (unset["status"], unset["reason"]) == ("rejected", "no_package_index")
    with_login = host.using(pip_index=index.url.replace("//", "//me:hunter2@"))
    assert "without a login" in with_login.run("--", "true", expect=125).stderr


@pytest.mark.parametrize("trouble", ["closed", "unwell"])
def test_an_index_that_is_down_is_a_platform_fault(host, index, trouble):
    jobs = [pip_job("a==1.0"), npm_job({"a": index.add_npm("a", {})})]
    index.status = 503
    if trouble == "closed":
        nowhere = f"http://127.0.0.1:{free_port()}"
        host = host.using(pip_index=nowhere, npm_registry=nowhere)
    for result in host.submit([job | {"max_attempts": 1} for job in jobs]):
        assert (result["fault"], result["reason"]) == ("platform", "package_index_failed"), result


def test_layers_are_evicted_by_size_or_rebuilt_on_request(host, index):
    for name in "ab":
        index.add_wheel(name, {f"{name}.py": "", "ballast": os.urandom(600_000)})
    small = host.using(package_cache="1m")
    for name in "aab":
        assert small.job(**pip_job(f"{name}==1.0", f"import {name}"))["status"] == "ok"
    assert index.downloads("a") == 1
    assert [(layer / "b.py").exists() for layer in layers(host)] == [True]

    rebuilt = host.using(rebuild_packages=True).job(**pip_job("b==1.0", "import b"))
    assert rebuilt["status"] == "ok"
    assert (index.downloads("b"), len(layers(host))) == (2, 1)
