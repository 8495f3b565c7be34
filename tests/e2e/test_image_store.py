"""Images for a whole fleet: shared layers, `image push`, the worker's cache and `gc`."""

import json
import os
import random
import time

import pytest

from support import Mayfly, wait_until
from support.archives import (
    add_to_oci_layout,
    applets,
    busybox,
    digest_of,
    entry,
    folder_entry,
    symlink,
    tar,
)
from support.seaweed import seaweed

BASE = tar(*busybox(), *applets())
DAY_S = 86400


def machine(folder, name, **settings):
    """One of several that share only a blob store."""
    own = {"state_dir": folder / name, "blob_store": folder / "store"}
    return Mayfly(own | {"audit_file": folder / f"{name}.avro"} | settings, local=True)


@pytest.fixture
def builder(folder):
    (folder / "store").mkdir()
    (folder / "store").chmod(0o1777)
    return machine(folder, "builder")


def publish(builder, name, *layers):
    layout = builder.settings["state_dir"].with_name(f"layout-{random.getrandbits(64)}")
    digest = add_to_oci_layout(layout, "v1", [BASE, *layers])
    builder("image", "import", name, layout)
    assert builder("image", "push", name).stdout == f"{digest}\n"
    return digest


def cat(image, path="/a"):
    return {"image": image, "argv": ["cat", path]}


def cached(worker, kind):
    return list(worker.settings["state_dir"].glob(f"caches/*/images/{kind}/*/"))


def blob(folder, data):
    return folder / "store" / digest_of(data).replace(":", "-")


def age(folder, days):
    for path in (folder / "store").iterdir():
        os.utime(path, (time.time() - days * DAY_S,) * 2)


def gc(mayfly, *flags):
    return json.loads(mayfly("gc", "--json", *flags).stdout)


def test_any_worker_fetches_a_pushed_image_and_layers_are_stored_once(builder, folder, new_fleet):
    first = publish(builder, "team/a:1", tar(entry("a", b"one", uid=7, mode=0o600)))
    second = publish(builder, "b", tar(entry("a", b"two")))
    assert len(list(folder.glob("builder/images/layers/*/tree"))) == 3
    assert len(list(folder.glob("store/sha256-*"))) == 5

    fleet = new_fleet(blob_store=folder / "store", allow_root=True).mayfly
    owner = {"image": first, "user": "root", "argv": ["stat", "-c", "%u %a", "/a"]}
    results = fleet.submit([cat("team/a:1"), cat(second), cat(first), cat("b"), owner])
    assert [r["stdout"] for r in results] == ["one", "two", "one", "two", "7 600\n"], results
    assert [r["image_digest"] for r in results] == [first, second, first, second, first]

    publish(builder, "b", tar(entry("a", b"three")))
    assert fleet.job(**cat("b"))["stdout"] == "three"


@pytest.mark.heavy
@pytest.mark.conda
def test_a_real_bucket_takes_a_push_and_a_gc(folder, monkeypatch):
    with seaweed() as s3:
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        builder, worker = (machine(folder, name, **s3.settings) for name in ("builder", "worker"))
        publish(builder, "a", tar(entry("a", b"one")))
        assert worker.job(**cat("a"))["stdout"] == "one"
        assert worker.job(**cat("b"))["reason"] == "unknown_image"
        assert gc(builder) == {"deleted": 0, "deleted_bytes": 0, "kept": 3}


def test_an_image_from_the_store_never_runs_warm(folder, builder):
    config = json.dumps({"mayfly": {"on_host": True}}).encode()
    blob(folder, config).write_bytes(config)
    result = builder.job(image=digest_of(config), language="python", code="", warm=True)
    assert (result["status"], result["warm"]) == ("ok", False)
    assert "blob store" in result["cold_reason"]


def test_the_cache_drops_the_least_recently_used_but_none_in_use(builder, folder, enclosure):
    for name in "abc":
        publish(builder, name, tar(entry("a", name.encode()), entry("big", bytes(8 << 20))))
    worker = machine(folder, "worker", image_cache="22m")
    assert [worker.job(**cat(name))["stdout"] for name in "abac"] == list("abac")
    assert (len(cached(worker, "sha256")), len(cached(worker, "layers"))) == (2, 3)

    blob(folder, BASE).unlink()  # What is cached needs no store.
    assert worker.job(**cat("a"))["stdout"] == "a"
    worker = worker.using(image_cache="1m")
    with worker.popen("run", "--local", "--image", "a", "--", "sleep", "100") as running:
        wait_until(lambda: "sleep 100 " in enclosure.processes().values(), "the job")
        assert worker.job(**cat("b"))["stdout"] == "b"
        kept = [(path / "tree/a") for path in cached(worker, "layers")]
        assert sorted(path.read_text() for path in kept if path.exists()) == ["a", "b"]
        running.terminate()


def test_what_cannot_be_fetched_is_rejected_with_the_cause(builder, folder):
    def store(data):
        blob(folder, data).write_bytes(data)
        return digest_of(data)

    def image_of(*layers, **config):
        return store(json.dumps({"rootfs": {"diff_ids": layers}} | config).encode())

    blob(folder, b"other").write_bytes(BASE)
    owned = tar(*(entry(f"{'d' * 250}/{n}", uid=1) for n in range(1000)))
    cases = [
        ("none", "unknown_image", "`push`"),
        (digest_of(b"absent"), "unknown_image", "no image"),
        (store(b"text"), "image_unusable", "not an image's configuration"),
        (image_of("../x"), "image_unusable", "not an image's configuration"),
        (image_of(digest_of(b"absent")), "image_unusable", "layer 1: the blob"),
        (image_of(digest_of(b"other")), "image_unusable", "is corrupt"),
        (image_of(store(tar(entry("../x")))), "image_unusable", 'contains ".."'),
        (image_of(store(tar(entry("x", bytes(5 << 20))))), "image_unusable", "more than"),
        (image_of(store(owned), *[store(tar())] * 20), "image_unusable", "more than"),
        (image_of(store(BASE), architecture="s390x"), "image_unusable", "s390x"),
    ]
    worker = machine(folder, "worker", max_image_size="4m")
    for (_, reason, cause), result in zip(
        cases, worker.submit([cat(c[0]) for c in cases]), strict=True
    ):
        assert (result["status"], result["reason"]) == ("rejected", reason), result
        assert cause in result["message"]
    assert not cached(worker, "sha256")
    assert "cannot be pushed" in builder("image", "push", "host", expect=2).stderr
    assert 'no image "none"' in builder("image", "push", "none", expect=2).stderr


def random_layer(chance, tree):
    """Entries that change `tree`, which maps each path to its text, or None for a folder."""
    entries, written = [], set()

    def drop(path, spared=()):
        for other in [p for p in tree if f"{p}/".startswith(f"{path}/") and p not in spared]:
            del tree[other]

    for _ in range(12):
        parent = chance.choice([path for path, text in tree.items() if text is None])
        name, kind = chance.choice("abc"), chance.choice("ffdddwo")
        path, through_link = f"{parent}/{name}", parent.replace("t", "link", 1)
        written |= {parent[:end] for end in range(1, len(parent) + 1, 2)}
        if kind in "wo":
            entries.append(entry(f"{through_link}/.wh.{name if kind == 'w' else '.wh..opq'}"))
            drop(path if kind == "w" else parent, written)
            continue
        text = None if kind == "d" else str(chance.random())
        if text or tree.get(path):
            drop(path)
            written = {other for other in written if other in tree}
        tree[path] = text
        written.add(path)
        entries.append(
            entry(f"{through_link}/{name}", text.encode()) if text else folder_entry(path)
        )
    return tar(*entries)


def test_stacked_layers_show_what_applying_them_in_order_would_leave(builder, folder):
    chance, tree = random.Random(1), {"t": None}
    layers = [BASE, tar(folder_entry("t"), symlink("link", "/t"))]
    script = "find t | while read p; do [ -d $p ] && echo $p None || echo $p $(cat $p); done"
    for tag in "ab":
        layers += [random_layer(chance, tree) for _ in range(4)]
        add_to_oci_layout(folder / "layout", tag, layers)
        builder("image", "import", tag, f"{folder}/layout:{tag}")
        result = builder.job(image=tag, workdir="/", argv=["sh", "-c", script])
        assert sorted(result["stdout"].splitlines()) == sorted(f"{p} {t}" for p, t in tree.items())
        assert not result["stderr"]


def test_gc_deletes_what_is_old_and_unused_and_nothing_else(builder, folder, enclosure):
    layers = {name: tar(entry("a", name.encode())) for name in ("idle", "used", "running")}
    for name, layer in layers.items():
        publish(builder, name, layer)
    for data in b"input", b"old":
        blob(folder, data).write_bytes(data)
    (folder / "store/notes").write_text("not a blob")
    worker = machine(folder, "worker")
    job = {
        "image": "running",
        "argv": ["sleep", "100"],
        "files": {"f": {"blob": digest_of(b"input")}},
    }
    assert worker.job(**cat("used"))["stdout"] == "used"
    with worker.popen("submit", "--local", "-") as running:
        running.stdin.write(json.dumps(job) + "\n")
        running.stdin.close()
        wait_until(lambda: "sleep 100 " in enclosure.processes().values(), "the job")
        age(folder, 31)
        worker.job(**cat("used"))  # From the cache, which counts as a use too.
        assert gc(builder, "--unused-for", "32d")["deleted"] == 0
        planned = gc(builder, "--dry-run")
        assert (planned["deleted"], planned["kept"]) == (3, 6)
        assert gc(builder) == planned
        running.terminate()
    left = [
        data for data in [BASE, *layers.values(), b"input", b"old"] if blob(folder, data).exists()
    ]
    assert left == [BASE, layers["used"], layers["running"], b"input"]
    assert "Deleted 3 of 6 blobs" in builder("gc").stdout
    assert (folder / "store/notes").exists()
    assert worker.job(**cat("idle"))["reason"] == "unknown_image"
    assert "--unused-for" in builder("gc", "--unused-for", "long", expect=2).stderr
