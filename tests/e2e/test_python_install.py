"""The Python client installs with pip, and works outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from support import ROOT

PROGRAM = """
import importlib.metadata, pathlib, mayfly
assert (pathlib.Path(mayfly.__file__).parent / "py.typed").exists()
print(mayfly.__file__, importlib.metadata.version("mayfly-client"))
print(mayfly.Client().run(code="print(6 * 7)").stdout)
"""


def call(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_installs(fleet, tmp_path, way):
    clone, site = tmp_path / "clone", tmp_path / "site"
    for part in ("schemas", "producer-cli/python"):
        shutil.copytree(ROOT / part, clone / part, symlinks=True)
    if way == "wheel":
        # This goes by way of a source archive, so that is tested too.
        call(sys.executable, "-m", "build", "-n", "-o", tmp_path, clone / "producer-cli/python")
        (source,) = tmp_path.glob("mayfly_client-*.whl")
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            call("git", *words, cwd=clone)
        source = f"git+file://{clone}#subdirectory=producer-cli/python"
    offline = ("--no-index", "--no-deps", "--no-build-isolation")
    call(sys.executable, "-m", "pip", "install", *offline, "--target", site, source)
    shutil.rmtree(clone)

    env = fleet.mayfly.env | {"PYTHONPATH": str(site)}
    place, _, answer = call(sys.executable, "-c", PROGRAM, cwd=tmp_path, env=env).split()
    assert (place, answer) == (str(site / "mayfly/__init__.py"), "42")
