"""Episodes as root, and the images that they save."""

import pytest

from mayfly import Client, Rejected
from support import Mayfly
from support.archives import applets, busybox, entry, folder_entry, symlink, tar
from support.fleet import host_settings

SYSTEM = tar(
    *busybox(),
    *applets(),
    entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\nann:x:1001:50::/home/ann:/bin/sh\n"),
    folder_entry("home/ann", uid=1001, gid=50),
    entry("home/ann/big", bytes(1 << 20), uid=1001),
    *(entry(f"app/{folder}/same", folder.encode(), uid=uid) for uid, folder in enumerate("abcd")),
    *(entry(f"app/{name}", b"old") for name in ("edited", "gone", "moded", "to-folder", "e/x")),
    symlink("app/link", "edited"),
    *(folder_entry(f"app/{folder}/twin", mode=0o750 + uid) for uid, folder in enumerate("ab")),
    *(entry(f"app/{folder}/twin/f", b"alike", uid=uid + 1) for uid, folder in enumerate("ab")),
)
CHANGES = f"""set -e; cd /app
    echo new >edited; rm gone; chmod 4711 moded; chown 5:6 moded; ln -sfn /nowhere link
    mv a spare; mv b a; mv spare b; rm -r c; mkdir c; rm -r e; echo file >e
    rm to-folder; mkdir -p to-folder/{"n" * 120}; ln -s {"t" * 150} to-folder/long; echo 1 >/tmp/t
    cd /scratch; echo 2 >kept; ln -s /bin/sh shell"""
LOOK = """find /app /tmp /scratch /home | sort | while read path; do
    stat -c '%N %F %u:%g %a' $path; [ ! -f $path ] || md5sum $path; done"""
ROOT = {"user": "root", "writable_root": True}


@pytest.fixture(scope="module")
def host(local):
    local("image", "import", "app", "-", input=SYSTEM)
    return local.using(allow_root=True, secret_token="hunter22")


@pytest.fixture(scope="module")
def client(host):
    options = {name: value for name, value in host.client_options.items() if name != "secret_token"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAYFLY_SECRET_TOKEN", "hunter22")
        with Client(**options) as opened:
            yield opened


@pytest.fixture
def elsewhere(host, folder):
    """Another machine, which has imported nothing."""
    shared = {"blob_store": host.settings["blob_store"], "allow_root": True}
    return Mayfly(host_settings(folder) | shared, local=True)


def test_each_call_has_the_episodes_user_or_its_own(client):
    who = "echo $(id -u):$(id -g) $HOME $PWD; grep -c 'CapEff.*00$' /proc/self/status"
    with client.episode(image="app", user="ann", writable_root=True, workdir="/home/ann") as box:
        assert box.exec(who).stdout == "1001:50 /home/ann /home/ann\n1\n"
        assert box.exec(who, user="root").stdout == "0:0 /root /home/ann\n0\n"
        assert box.exec(who, user="7:8").stdout == "7:8 / /home/ann\n1\n"
        box.write("/scratch/mine", "")
        with pytest.raises(PermissionError):
            box.write("/etc/new", "")
        box.write("/etc/new", "", user="root")
        with pytest.raises(Rejected, match="unknown_user"):
            box.exec("true", user="bob")
    with pytest.raises(Rejected, match="unknown_user"):
        client.episode(image="app", user="bob")


def test_a_full_disk_ends_only_the_call(client):
    with client.episode(image="app", limits={"disk": "16m"}, **ROOT) as box:
        assert box.exec("cat /dev/zero >/big").limits_hit == ["disk"]
        assert box.exec("rm /big && echo >/small").ok


def test_rollouts_on_another_worker_start_from_what_was_saved(client, host, elsewhere):
    store = host.settings["blob_store"]
    with client.episode(image="app", **ROOT) as box:
        before = box.exec(LOOK).stdout
        assert box.exec(CHANGES).ok
        saved, after = box.save(), box.exec(LOOK).stdout
        box.exec("echo later >/app/edited")
    assert "/app/gone" in before
    assert "/app/gone" not in after
    layers = sorted(path.stat().st_size for path in store.glob("sha256-*"))
    assert layers[-1] == len(SYSTEM)
    assert layers[-2] < 1 << 16  # It has only what changed.

    job = {"image": saved, "argv": ["sh", "-c", f"{LOOK}; echo mine >/app/edited"], **ROOT}
    results = elsewhere.submit([job] * 8)
    assert [(r["stdout"], r["image_digest"]) for r in results] == [(after, saved)] * 8, results[0]
    assert elsewhere.job(image=saved, argv=["cat", "/app/a/same", "kept"])["stdout"] == "b2\n"

    with client.episode(image=saved, **ROOT) as box:
        assert box.exec("rm -r /app/a kept shell; echo back >/app/gone").ok
        again, after = box.save(), box.exec(LOOK).stdout
    assert elsewhere.job(**job | {"image": again})["stdout"] == after


@pytest.mark.parametrize("job", [{}, {"runtime": "gvisor"}, ROOT], ids=["plain", "gvisor", "root"])
def test_an_episode_on_the_host_image_can_be_saved(client, elsewhere, job):
    path = "/opt/note" if job is ROOT else "note"
    with client.episode(**job) as box:
        box.write(path, "saved")
        saved = box.save()
    assert elsewhere.job(image=saved, argv=["cat", path])["stdout"] == "saved"


def test_what_must_not_or_cannot_be_saved_is_refused(client):
    with client.episode(image="app", secrets=["TOKEN"], **ROOT) as box:
        for path, cause in [
            ("/scratch/a", "/scratch/a holds"),
            ("/etc/a", "secret"),
            ("/.wh.a", "rename"),
        ]:
            box.exec(f"echo $TOKEN >{path}")
            with pytest.raises(Rejected, match=f"cannot_save.*{cause}"):
                box.save()
            box.exec(["rm", path])
        assert box.save().startswith("sha256:")
