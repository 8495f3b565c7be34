"""Saving a working directory, and starting from one."""

import gzip
import io
import subprocess
import tarfile

import pytest

from support.archives import digest_of, entry, hard_link, symlink, tar


def step(script, start=None, **job):
    return {"argv": ["sh", "-c", script], "snapshot": {"from": start, "save": True}, **job}


def stored(mayfly, digest):
    return mayfly.settings["blob_store"] / digest.replace(":", "-")


def store(mayfly, data):
    stored(mayfly, digest_of(data)).write_bytes(data)
    return digest_of(data)


@pytest.mark.parametrize("runtime", ["native", "gvisor"])
def test_files_carry_over_to_another_worker(fleet, local, runtime):
    script = (
        "mkdir -p a/b empty; echo one >a/b/f; ln a/b/f twin; ln -s a/b/f link; mkfifo pipe;"
        "echo x >key; chmod 600 key; chmod 755 twin; touch -d @1000000 key; echo >/tmp/t;"
        "printf x >\"$(printf 'caf\\351')\"; mkdir shut; echo in >shut/f; chmod 0 shut; exit 3"
    )
    first = fleet.mayfly.job(**step(script, files={"given": "input\n"}, runtime=runtime))
    assert first["exit_code"] == 3
    elsewhere = local.using(blob_store=fleet.settings["blob_store"])
    check = (
        "cat link twin shut/f given caf?; stat -c ' %a %U' key twin empty; stat -c %Y key;"
        "ls /tmp; test -e pipe || echo two >>a/b/f"
    )
    second = elsewhere.job(**step(check, first["snapshot"], runtime=runtime))
    assert second["stdout"] == (
        "one\none\nin\ninput\nx 600 mayfly\n 755 mayfly\n 755 mayfly\n1000000\n"
    ), second
    third = fleet.mayfly.job(**step("cat link", second["snapshot"]))
    assert (third["stdout"], third["snapshot"]) == ("one\ntwo\n", second["snapshot"])


def test_the_jobs_own_files_and_code_win(local):
    code = "import os; os.mkdir('d'); [open(p, 'w').write('old') for p in ('a', 'b', 'd/x', 'k')]"
    first = local.job(language="python", code=code, snapshot={"save": True})
    files = {"a": "1", "b/inner": "2", "d": "3"}
    second = local.job(**step("cat a b/inner d k; ls", first["snapshot"], files=files))
    assert second["stdout"] == "123olda\nb\nd\nk\n", second


def test_a_mounted_input_is_saved_as_a_reference(local):
    files = {"data/big": {"blob": store(local, bytes(4 << 20))}}
    small = {"scratch": "1m"}
    first = local.job(**step("true", files=files, limits=small))
    second = local.job(**step("wc -c data/big", first["snapshot"], limits=small))
    assert second["stdout"] == f"{4 << 20} data/big\n", second
    assert second["snapshot"] == first["snapshot"]


def test_a_secret_is_not_saved(local):
    # The secret in f lies across two of the pieces in which a file is read.
    script = 'head -c 131067 /dev/zero >f; echo "a $KEY b" >>f; touch "$KEY" ok; ln -s "$KEY" l'
    job = step(script, secrets=["KEY"])
    (result,) = local.submit([job], env={"MAYFLY_SECRET_KEY": "hunter2-hunter2"})
    archive = stored(local, result["snapshot"]).read_bytes()
    assert b"hunter2" not in archive
    with tarfile.open(fileobj=io.BytesIO(archive)) as opened:
        assert opened.getnames() == ["ok"]
    assert result["skipped_files"] == [{"path": p, "reason": "secret"} for p in ("f", "***", "l")]


def test_an_input_that_was_replaced_is_kept(local):
    files = {"a": "1", "b": "2", "same": "3", "d/big": {"blob": store(local, b"4")}}
    script = "sed -i s/1/x/ a; mv b c; printf y >b; mv d e; mkdir d; printf z >d/big"
    first = local.job(**step(script, files=files, collect=["a", "b", "same", "d"]))
    assert [file["path"] for file in first["files"]] == ["a", "b", "d/big"]
    assert local.job(**step("cat a b c same d/big", first["snapshot"]))["stdout"] == "xy23z"


def test_an_edit_in_the_same_second_takes_effect(local):
    edit = "echo 'print({})' >m.py; touch -d @$(cat second).{} m.py;"
    run = "python3 -c 'import m'; touch -c -d @$(cat second).5 __pycache__/*; stat -c %.1Y m.py;"
    first = local.job(**step("echo 1700000000 >second;" + edit.format(1, 1) + run))
    second = local.job(**step("stat -c %.1Y m.py;" + edit.format(2, 9) + run, first["snapshot"]))
    assert second["stdout"].split() == ["1700000000.1", "2", "1700000000.9"]


def test_older_bytecode_is_kept(local):
    first = local.job(**step("echo >m.py; touch -d @1000 m.py; python3 -c 'import m'"))
    assert ".pyc" in local.job(**step("ls __pycache__", first["snapshot"]))["stdout"]


def test_a_directory_that_cannot_be_saved_keeps_its_verdict(local):
    scripts = ["truncate -s 1T sparse", f"mkdir -p {'d/' * 500}"]
    for result in local.submit([step(script) for script in scripts]):
        assert (result["status"], result["snapshot"]) == ("ok", None)
        assert "No snapshot was saved" in result["message"]


def test_an_archive_from_tar_is_a_snapshot(local, folder):
    make = "echo hi >a; ln a b; truncate -s 1M sparse; echo end >>sparse; tar -cS ./a ./b ./sparse"
    archive = subprocess.check_output(["sh", "-c", make], cwd=folder)
    result = local.job(**step("cat a b; tail -c 4 sparse; wc -c <sparse", store(local, archive)))
    assert result["stdout"] == "hi\nhi\nend\n1048580\n", result


def test_a_hostile_snapshot_is_refused(local, folder):
    folder.chmod(0o777)
    (folder / "private").write_text("the host's")
    invalid = [
        tar(entry(f"../..{folder}/x")),
        tar(entry(f"{folder}/x")),
        tar(symlink("out", folder), entry("out/x")),
        tar(symlink("x", folder / "x"), entry("x")),
        tar(entry("out/x"), symlink("out", folder)),
        tar(hard_link("a", folder / "private")),
        tar(symlink("a", folder / "private"), hard_link("b", "a")),
        tar(entry("device", type=tarfile.CHRTYPE)),
        tar(entry("a", bytes(5000)))[:2000],
        gzip.compress(tar(entry("a"))),
        b"",
    ]
    too_large = [
        tar(entry("a", bytes(2 << 20))),
        tar(entry("a", bytes(1 << 19)), *(hard_link(f"a{n}", "a") for n in range(3))),
        tar(entry("d/" * 1000 + "x")),
    ]
    harmless = tar(symlink("a", folder / "private"), entry("b", mode=0o6755))
    jobs = [
        step("cat a; stat -c %a b", store(local, archive), limits={"scratch": "1m"})
        for archive in [harmless, *invalid, *too_large]
    ]
    first, *others = local.submit(jobs)
    assert first["stdout"] == "755\n"
    reasons = ["snapshot_invalid"] * len(invalid) + ["snapshot_too_large"] * len(too_large)
    assert [(r["status"], r["reason"]) for r in others] == [("rejected", r) for r in reasons]
    assert [path.name for path in folder.iterdir()] == ["private"]
