"""Lockfiles, against indexes on loopback."""

import base64
import json
import os
import socket
import subprocess

import pytest

from support import Mayfly
from support.fleet import host_settings
from support.indexes import npm_12, package_index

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


def with_usr_local(folder):
    """Options that run a command with `folder` as /usr/local, which comes first in a job's PATH."""
    return {
        "prefix": ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /usr/local && exec "$@"', folder]
    }


@pytest.fixture(params=["installed", pytest.param("12", marks=pytest.mark.heavy)])
def npm(request, folder):
    """Options that choose the host image's npm."""
    if request.param == "installed":
        return {}
    (folder / "local/bin").mkdir(parents=True)
    subprocess.run(["tar", "-xf", npm_12(), "-C", folder / "local"], check=True)
    (folder / "local/bin/npm").symlink_to("../package/bin/npm-cli.js")
    return with_usr_local(folder / "local")


@pytest.mark.parametrize(
    ("flag", "needs", "expected"),
    [
        ("--legacy-peer-deps", {"peerDependencies": {"base": "^2", "absent": "^1"}}, "base plugin"),
        pytest.param(
            "--no-legacy-peer-deps",
            {"peerDependencies": {"extra": "^1"}},
            "base extra plugin",
            marks=pytest.mark.heavy,
        ),
        pytest.param(
            "--save",
            {"dependencies": {"extra": "^2"}},
            "base extra plugin",
            marks=pytest.mark.heavy,
        ),
    ],
    ids=["legacy", "peers", "overrides"],
)
def test_npm_installs_just_what_its_own_lockfile_lists(
    host, index, folder, npm, flag, needs, expected
):
    index.add_npm("base", {"index.js": ""})
    index.add_npm("extra", {})
    index.add_npm("plugin", {}, scripts={"install": "touch ran"}, **needs)
    project = {
        "dependencies": {"plugin": "^1", "base": "^1", "zalias": "npm:base@^1"},
        "overrides": {"extra": "1"},
    }
    (folder / "package.json").write_text(json.dumps(project))
    command = ["npm", "install", flag, "--package-lock-only", "--no-audit", "--no-update-notifier"]
    command += [f"--registry={index.url}/npm", f"--cache={folder}/cache", "--noproxy=127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True)
    lock = folder / "package-lock.json"
    lock.write_text(lock.read_text().replace(f"{index.url}/files", "https://npm.example/download"))
    script = "cd node_modules; echo * */ran zalias/*.js"
    done = host.run("--lockfile", lock, "--", "sh", "-c", script, **npm)
    assert done.stdout == f"{expected} zalias plugin/ran zalias/index.js\n"


@pytest.mark.heavy
def test_npm_takes_files_from_a_second_host_but_nothing_unlisted(host, index, npm):
    with package_index() as files:
        good = npm_job({"a": files.add_npm("a", {"index.js": "console.log(1)"})}, "require('a')")
        index.files["/npm/a"] = files.files["/npm/a"]
        index.add_npm("b", {})
        partial = npm_job({"c": index.add_npm("c", {}, dependencies={"b": "^1"})})
        good, partial = host.using(package_hosts=files.url[7:]).submit([good, partial], **npm)
    assert good["stdout"] == "1\n", good
    assert (partial["reason"], "Missing: b@" in partial["message"]) == ("install_failed", True)


@pytest.mark.parametrize(
    ("codes", "reason"),
    [("ERR_SOCKET_TIMEOUT", "package_index_failed"), ("1 E503", "install_failed")],
)
def test_npms_own_code_says_whose_fault_it_is(host, folder, codes, reason):
    (folder / "local/bin").mkdir(parents=True)
    stand_in = folder / "local/bin/npm"  # A real one would wait for minutes.
    stand_in.write_text(f"#!/bin/sh\nprintf 'npm error code %s\\n' {codes} >&2; exit 1")
    stand_in.chmod(0o755)
    (result,) = host.submit([npm_job({}, max_attempts=1)], **with_usr_local(folder / "local"))
    assert result["reason"] == reason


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
    mistyped = host.using(pip_index=index.url.replace("//", "//me:hunter/2@"))
    complaint = mistyped.run("--", "true", expect=125).stderr
    assert ("%2F" in complaint, "hunter" in complaint) == (True, False)


@pytest.mark.parametrize("trouble", ["closed", "unwell"])
def test_an_index_that_is_down_is_a_platform_fault(host, index, trouble, request):
    jobs = [pip_job("a==1.0"), npm_job({"a": index.add_npm("a", {})})]
    index.status = 503
    if trouble == "closed":
        stopped = socket.socket()  # It keeps the port ours, and does not listen.
        request.addfinalizer(stopped.close)
        stopped.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{stopped.getsockname()[1]}"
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


# What a package's own code can find: all that its jail shows, and what the index tells it.
SEARCH = """
import glob, os, ssl, urllib.request
found = [str(os.environ)]
for pattern in ("/proc/*/environ", "/proc/*/cmdline", "/scratch/*.*", "/scratch/*/*.json"):
    for path in glob.glob(pattern):
        try:
            found.append(open(path, errors="ignore").read())
        except OSError:
            pass
def ask(path):
    try:
        reply = urllib.request.urlopen("URL" + path, context=ssl._create_unverified_context())
        return reply.status, reply.headers["Set-Cookie"]
    except OSError as error:
        return error.code
found += [ask("PAGE"), ask("/account/keys")]
"""
PASSWORD = "hunter2/+@"


def with_login(host, index, login):
    urls = {name: url.replace("//", f"//{login}@") for name, url in index.settings.items()}
    return host.using(**urls)


@pytest.mark.parametrize("scheme", [pytest.param("http", marks=pytest.mark.heavy), "https"])
def test_an_index_gets_its_login_and_no_package_or_job_does(host, folder, scheme):
    with package_index(folder / "trusted" if scheme == "https" else None) as index:
        encoded = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        index.login = f"Basic {encoded}"
        index.files["/account/keys"] = PASSWORD.encode()
        search = SEARCH.replace("URL", index.url)
        index.add_sdist("curious", search.replace("PAGE", "/simple/curious/"))
        index.add_wheel("large", {"ballast": os.urandom(5 << 20)})
        files = {"search.py": search.replace("PAGE", "/npm/curious") + "print(found)"}
        package = index.add_npm("curious", files, scripts={"install": "python3 search.py >found"})
        jobs = [
            pip_job("curious==1.0\nlarge==1.0", "import curious; print(curious.found)"),
            npm_job({"curious": package}, "cat node_modules/curious/found", language="sh"),
        ]
        host = with_login(host, index, "me:hunter2%2F+@")
        results = host.submit(jobs, env={"SSL_CERT_FILE": f"{folder}/trusted"})
    for result in results:
        assert (result["stdout"] or "").endswith("(200, None), 401]\n"), result["message"]
        assert index.url in result["stdout"]
    told = json.dumps(results) + host.settings["audit_file"].read_text(errors="ignore")
    assert ("hunter2" in told, encoded in told) == (False, False)


@pytest.mark.heavy
def test_a_wrong_login_or_certificate_is_a_platform_fault(host, folder):
    with package_index(folder / "trusted") as index:
        index.login = "Bearer hunter2"
        index.add_wheel("a", {})
        jobs = [pip_job("a==1.0"), npm_job({"a": index.add_npm("a", {})})]

        def reasons(login, trusted):
            tried = [job | {"max_attempts": 1} for job in jobs]
            results = with_login(host, index, login).submit(tried, env={"SSL_CERT_FILE": trusted})
            assert "hunter" not in json.dumps(results)
            return {result["reason"] for result in results}

        assert reasons(":hunter2", "/dev/null") == {"package_index_failed"}
        assert not index.requests
        assert reasons(":hunter3", f"{folder}/trusted") == {"package_index_failed"}
        assert reasons(":hunter2", f"{folder}/trusted") == {"ok"}
