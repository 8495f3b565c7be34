"""Importing images from every source, and running jobs in them."""

import base64
import contextlib
import gzip
import json
import lzma
import socket
import stat
import subprocess
import sys
import tarfile

import pytest

from support import Mayfly, free_port, wait_until
from support.archives import (
    add_to_oci_layout,
    busybox,
    debian_python,
    digest_of,
    entry,
    hard_link,
    symlink,
    tar,
)
from support.fleet import host_settings
from support.indexes import wheel

LOWER = tar(*busybox(), *(entry(f"app/{name}", b"old") for name in ("a", "gone", "d/x", "d/e/y")))
UPPER = tar(
    entry("app/a", b"new", mode=0o600),
    entry("app/.wh.gone"),
    entry("app/d/e/z", b"z"),
    entry("app/d/.wh..wh..opq"),
    entry("bin/café", b"#!/bin/sh\necho through a link", mode=0o4755),
    entry("app/device", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
)
ENV = ["PATH=/bin", "GREETING=a=b"]
BCRYPT_OF_SECRET = "$2b$04$cQp1nWz6xN2zXAI2zEXs6eN.8xLQS7g0ULKBc3BP77qktnrRZB7Z."


@pytest.fixture
def host(folder):
    """A machine without images."""
    return Mayfly(host_settings(folder), local=True)


@pytest.fixture
def layout(folder):
    return folder / "layout", add_to_oci_layout(folder / "layout", "v1", [LOWER, UPPER], ENV)


def import_image(host, name, source, *flags, **options):
    return host("image", "import", *flags, name, source, **options).stdout.strip()


def listed(host):
    images = map(json.loads, host("image", "ls", "--json").stdout.splitlines())
    return {image["name"]: image["digest"] for image in images}


def trees(host):
    return sorted((host.settings["state_dir"] / "images").glob("sha256/*"))


def layers(host):
    return sorted((host.settings["state_dir"] / "images").glob("layers/*/tree"))


def skopeo_copy(*args):
    subprocess.run(["skopeo", "copy", "--quiet", *args], check=True)


def test_layers_apply_in_order_and_the_environment_is_honoured(host, layout):
    path, digest = layout
    assert import_image(host, "team/app:1", path) == digest
    script = "busybox find /app ! -type d | busybox sort; busybox cat /app/a; echo $GREETING; café"
    job = {"image": "team/app:1", "argv": ["sh", "-c", script]}
    plain, overridden, by_digest = host.submit(
        [job, job | {"env": {"GREETING": "mine"}}, job | {"image": digest}]
    )
    assert plain["stdout"] == "/app/a\n/app/d/e/z\nnewa=b\nthrough a link\n", plain
    assert plain["image_digest"] == digest
    assert "newmine\n" in overridden["stdout"]
    assert by_digest["stdout"] == plain["stdout"]
    [program] = (tree / "usr/bin/café" for tree in layers(host) if (tree / "usr/bin/café").exists())
    assert stat.S_IMODE(program.stat().st_mode) == 0o755


def test_archives_of_an_image_give_one_digest(host, layout, folder):
    path, digest = layout
    skopeo_copy(f"oci:{path}:v1", f"oci-archive:{folder}/oci.tar")
    assert import_image(host, "a", f"oci:{path}:v1") == digest
    assert import_image(host, "b", folder / "oci.tar") == digest
    assert len(trees(host)) == 1

    skopeo_copy(f"oci:{path}:v1", f"docker-archive:{folder}/saved.tar:app:v1")
    with tarfile.open(folder / "saved.tar") as saved:
        config = json.load(saved.extractfile("manifest.json"))[0]["Config"]
    piped = gzip.compress((folder / "saved.tar").read_bytes(), 1)
    assert import_image(host, "c", f"{folder}/saved.tar:app:v1") == f"sha256:{config[:64]}"
    assert import_image(host, "d", "-", input=piped) == f"sha256:{config[:64]}"
    assert host.job(image="d", argv=["sh", "-c", "echo $GREETING"])["stdout"] == "a=b\n"


def test_a_root_as_an_archive_or_a_folder(host, folder):
    (folder / "root").mkdir()
    subprocess.run(["tar", "-xC", folder / "root"], input=LOWER, check=True)
    plain = import_image(host, "plain", "-", input=LOWER)
    assert import_image(host, "xz", "-", input=lzma.compress(LOWER, preset=0)) == plain
    assert import_image(host, "f", folder / "root") == import_image(host, "f", folder / "root")
    assert import_image(host, "env", folder / "root", "-e", "A=1") not in (plain, listed(host)["f"])
    command = ["sh", "-c", "busybox cat /app/a; echo $A"]
    results = host.submit([{"image": name, "argv": command} for name in ("plain", "env")])
    assert [result["stdout"] for result in results] == ["old\n", "old1\n"]


@contextlib.contextmanager
def start_registry(folder, **config):
    port = free_port()
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    config |= {"version": "0.1", "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    (folder / "registry.yml").write_text(json.dumps(config))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(["docker-registry", "serve", folder / "registry.yml"]) as process:
        try:
            wait_until(is_listening, "the registry")
            yield f"127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def registry(folder):
    with start_registry(folder) as address:
        yield address


def test_a_digest_overrides_the_tag_beside_it(registry, layout, host, folder):
    flags = ["--dest-tls-verify=false", f"--digestfile={folder}/digest"]
    skopeo_copy(*flags, f"oci:{layout[0]}:v1", f"docker://{registry}/app:v1")
    pinned = f"{registry}/app:moved@{(folder / 'digest').read_text()}"
    assert import_image(host, "app", pinned) == layout[1]


@pytest.mark.heavy
def test_a_login_is_found_wherever_skopeo_looks(host, folder):
    (folder / "users").write_text(f"me:{BCRYPT_OF_SECRET}\n")
    digest = add_to_oci_layout(folder / "layout", "v1", [UPPER])
    with start_registry(folder, auth={"htpasswd": {"realm": "r", "path": f"{folder}/users"}}) as at:
        flags = ["--dest-tls-verify=false", "--dest-creds=me:secret"]
        skopeo_copy(*flags, f"oci:{folder}/layout:v1", f"docker://{at}/app:v1")
        login = {at: {"auth": base64.b64encode(b"me:secret").decode()}}
        helper = folder / "docker-credential-test"
        answer = json.dumps({"Username": "me", "Secret": "secret"})
        helper.write_text(f"#!/bin/sh\n[ $(cat) = {at} ] && echo '{answer}'\n")
        helper.chmod(0o700)
        cases = [
            ("/run/containers/0/auth.json", {}, {"auths": login}),
            ("/run/x/containers/auth.json", {"XDG_RUNTIME_DIR": "/run/x"}, {"auths": login}),
            ("/run/x.json", {"REGISTRY_AUTH_FILE": "/run/x.json"}, {"auths": login}),
            ("/run/.config/containers/auth.json", {}, {"auths": login}),
            ("/run/x/containers/auth.json", {"XDG_CONFIG_HOME": "/run/x"}, {"auths": login}),
            ("/run/.docker/config.json", {}, {"auths": login}),
            ("/run/x/config.json", {"DOCKER_CONFIG": "/run/x"}, {"auths": login}),
            ("/run/.dockercfg", {}, login),
            ("/run/.docker/config.json", {}, {"credHelpers": {at: "test"}}),
            ("/run/.docker/config.json", {}, {"auths": {at: {}}, "credsStore": "test"}),
        ]
        # The first file always exists, and must not hide the later ones.
        script = """mount -t tmpfs none /run && umask 077 &&
            echo '{"auths": {}}' | install -D /dev/stdin /run/containers/0/auth.json &&
            install -D /dev/stdin "$0" && exec "$@" """
        usual = dict.fromkeys((name for _, env, _ in cases for name in env), "")
        usual |= {"HOME": "/run", "PATH": f"{folder}:{host.env['PATH']}"}

        def pull(path, env, content):
            options = {"prefix": ["unshare", "-m", "sh", "-c", script, path], "env": usual | env}
            options |= {"input": json.dumps(content), "expect": None}
            done = host("image", "import", "app", f"{at}/app:v1", **options)
            return done.stdout.strip() or done.stderr

        assert [pull(*case) for case in cases] == [digest] * len(cases)
        assert "unauthorized" in pull("/run/elsewhere", {}, {"auths": login})


def test_a_worker_fetches_its_images_from_a_registry(registry, layout, new_fleet, host):
    path, digest = layout
    skopeo_copy("--dest-tls-verify=false", f"oci:{path}:v1", f"docker://{registry}/app:v1")
    fleet = new_fleet(images=f"app={registry}/app:v1,copy={path}", default_image="app")
    result = fleet.mayfly.job(argv=["sh", "-c", "echo $GREETING"])
    assert (result["stdout"], result["image_digest"]) == ("a=b\n", digest)

    refusal = host("image", "import", "x", f"{registry}/app:v2", expect=2).stderr
    assert "manifest unknown" in refusal
    # A restart needs no source that it has already imported.
    fleet.workers[0].stop()
    (path / "index.json").unlink()
    fleet.start_worker()
    broken = fleet.start_worker(images=f"app={registry}/app:v2", wait=False)
    assert broken.process.wait(60) != 0
    assert "manifest unknown" in broken.log
    fleet.workers.remove(broken)


def test_replacing_and_removing(host, layout):
    import_image(host, "app", "-", input=LOWER)
    assert import_image(host, "app", layout[0]) == layout[1]
    assert len(trees(host)) == 1
    assert listed(host).keys() == {"app", "host"}
    assert layout[1][:19] in host("image", "ls").stdout

    assert 'no image "nope"' in host("image", "rm", "nope", "app", expect=1).stderr
    assert not trees(host)
    result = host.job(image="app", argv=["true"])
    assert result["status"] == "rejected"
    assert 'no image "app"' in result["message"]


def test_a_running_job_keeps_its_image(host, enclosure):
    import_image(host, "app", "-", input=LOWER)
    script = "exec busybox sleep 100"
    with host.popen("run", "--local", "--image", "app", "--", "sh", "-c", script) as running:
        wait_until(lambda: "busybox sleep 100 " in enclosure.processes().values(), "the job")
        host("image", "rm", "app")
        assert (layers(host)[0] / "app/a").exists()
        running.terminate()
    host("image", "rm", "app", expect=1)
    assert not trees(host) + layers(host)


def test_the_host_digest_follows_pip_and_npm(host, folder):
    name, data = wheel("tool", {"tool/a.py": "a = 1"})
    (folder / name).write_bytes(data)
    manifest = entry("package/package.json", b'{"name": "@a/tool", "version": "1.0.0"}')
    (folder / "tool.tgz").write_bytes(gzip.compress(tar(manifest)))
    script = f"""
        mount -t tmpfs -o mode=755 none /usr/local && "$@"
        /usr/bin/python3 -m pip install -q --no-index --break-system-packages {name} && "$@"
        npm install -g --silent --offline --cache cache --prefix /usr/local tool.tgz && "$@"
        npm install -g --silent --offline --cache cache --prefix /usr/local tool.tgz && "$@"
    """
    prefix = ["unshare", "-m", "sh", "-c", script, "sh"]
    lines = host.run("--json", "--", "true", prefix=prefix, cwd=folder).stdout.splitlines()
    bare, with_pip, with_npm, again = (json.loads(line)["image_digest"] for line in lines)
    assert len({bare, with_pip, with_npm}) == 3
    assert again == with_npm
    as_nobody = host.using(user="nobody").job(argv=["true"])
    assert listed(host) == {"host": as_nobody["image_digest"]}


def test_a_layer_may_have_no_bytes(host, folder):
    digest = add_to_oci_layout(folder / "layout", "v1", [b"", LOWER, b"", bytes(1024)])
    assert import_image(host, "gzip", folder / "layout") == digest
    (folder / "layout/blobs/sha256" / digest_of(gzip.compress(b"", 1, mtime=0))[7:]).write_bytes(
        b""
    )
    assert import_image(host, "plain", folder / "layout") == digest
    assert host.job(image="plain", argv=["busybox", "cat", "/app/a"])["stdout"] == "old"


def test_an_images_own_workspace_is_hidden_with_inputs_and_without(host):
    import_image(host, "x", "-", input=tar(*busybox(), entry("workspace/from-image")))
    job = {"image": "x", "argv": ["busybox", "ls", "/workspace"]}
    results = host.submit([job, job | {"files": {"given": ""}}])
    assert [(r["status"], r["stdout"]) for r in results] == [("ok", ""), ("ok", "given\n")]


def test_links_in_an_image_lead_nowhere_on_the_host(host, folder):
    outside = folder / "outside"
    outside.mkdir(mode=0o777)
    outside.chmod(0o777)
    (outside / "kept").write_text("mine")
    layer = tar(
        entry(f"{outside}/inner"),
        symlink("out", outside),
        symlink("up", "../" * 20),
        symlink("file", outside / "kept"),
        entry("out/a"),
        entry(f"up{outside}/b"),
        entry("out/.wh.kept"),
        entry("file", b"theirs"),
    )
    import_image(host, "x", "-", input=layer)
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"kept": "mine"}
    inside = layers(host)[0] / outside.relative_to("/")
    assert sorted(path.name for path in inside.iterdir()) == ["a", "b", "inner"]
    assert inside.stat().st_uid != 0


def test_bad_sources_are_refused_and_change_nothing(host, layout, folder):
    path, digest = layout
    import_image(host, "app", path)
    add_to_oci_layout(path, "v2", [UPPER], architecture="s390x")
    add_to_oci_layout(folder / "swapped", "v1", [tar(*busybox())])
    largest = max((folder / "swapped/blobs/sha256").iterdir(), key=lambda blob: blob.stat().st_size)
    largest.write_bytes(UPPER)
    (folder / "secret").write_text("x")
    (folder / "project").mkdir()
    (folder / "project/run.sh").write_text("#!/bin/sh\n")
    (folder / "project/run.sh").chmod(0o755)
    cases = [
        (tar(entry("a/../../x")), 'contains ".."'),
        (tar(hard_link("a", folder / "secret")), "cannot unpack a"),
        (tar(entry("a/.wh...")), "names no file"),
        (tar(entry("d/" * 200 + "x")), "deeper than"),
        (gzip.compress(tar(entry("zeros", bytes(11 << 20))), 1), "more than 10485760 bytes"),
        (tar(entry("rootfs/bin/sh")), "tar -C rootfs"),
        (LOWER[:100_000], "not a whole tar archive"),
        (b"FROM debian\n", "not a whole tar archive"),
        (b"", "it is empty"),
        (gzip.compress(LOWER, 1)[:20], "not a whole tar archive"),
        (tar(), "it is empty"),
        (path, "several images (v1, v2)"),
        (f"{path}:v3", "no image v3"),
        (f"{path}:v2", "it is for linux/s390x"),
        (folder / "swapped", "layer 1: it does not match its digest"),
        (folder / "project", "nothing in it can run"),
        (tar(symlink("a", "a"), entry("a/b")), "a loop of links"),
        (folder / "none.tar", "no such file"),
    ]
    for source, cause in cases:
        place, data = ("-", source) if isinstance(source, bytes) else (source, "")
        done = host.using(max_image_size="10m")(
            "image", "import", "app", place, input=data, expect=2
        )
        assert cause in done.stderr
    assert "built in" in host("image", "import", "host", path, expect=2).stderr
    assert listed(host)["app"] == digest
    images = host.settings["state_dir"] / "images"
    assert sorted(child.name for child in images.iterdir()) == ["layers", "names", "sha256"]
    assert len(layers(host)) == 2


def test_the_unpacker_is_confined_before_it_reads(host, enclosure):
    with host.popen("image", "import", "x", "-") as importer:

        def confined():
            for pid, command in enclosure.processes().items():
                with open(f"/proc/{pid}/status") as file:
                    status = dict(line.rstrip("\n").split(":\t", 1) for line in file)
                if "mayfly-unpack" in command and status["Seccomp"] == "2":
                    return pid, status
            return None

        pid, status = wait_until(confined, "the unpacker to be confined")
        assert int(status["CapPrm"], 16) == 0
        assert "0" not in status["Uid"].split() + status["Gid"].split()
        assert not subprocess.check_output(["ls", "-A", f"/proc/{pid}/root/"])
        assert not subprocess.check_output(["cat", f"/proc/{pid}/environ"])
        importer.kill()
    assert listed(host).keys() == {"host"}
    import_image(host, "x", "-", input=LOWER)


@pytest.fixture(scope="module")
def debian(local):
    return import_image(local, "python", debian_python(), timeout=600)


@pytest.mark.heavy
@pytest.mark.parametrize("runtime", ["native", "gvisor"])
def test_the_debian_recipe_runs_python(local, debian, runtime):
    code = (
        "import getpass, multiprocessing, pip, shutil, sqlite3, ssl\n"
        "print(multiprocessing.Pool(2).map(abs, [-1]), getpass.getuser(), shutil.which('gcc'))"
    )
    result = local.job(image="python", runtime=runtime, language="python", code=code)
    assert (result["stdout"], result["image_digest"]) == ("[1] mayfly None\n", debian), result


@pytest.mark.heavy
@pytest.mark.parametrize("runtime", ["native", "gvisor"])
def test_humaneval_in_an_imported_image(local, debian, shared, runtime):
    lines = subprocess.check_output([sys.executable, shared / "humaneval/make-jobs"]).splitlines()
    jobs = [json.loads(line) | {"image": "python", "runtime": runtime} for line in lines]
    results = local.submit(jobs, timeout=600)
    seen = [(result["status"], result["runtime"], result["image_digest"]) for result in results]
    assert seen == [("ok", runtime, debian)] * 164
