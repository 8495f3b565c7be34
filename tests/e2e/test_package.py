"""A fresh clone is built, installed and packaged, and then used far from any checkout."""

import os
import re
import subprocess

import pytest

from support import ROOT, Programs, Stack, open_folder
from support.basics import clean_environment

pytestmark = pytest.mark.timeout(900)


def run(*command, env=None, **options):
    done = subprocess.run(
        command, env=clean_environment() | (env or {}), capture_output=True, text=True, **options
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done


@pytest.fixture(scope="module")
def built():
    """A folder with `prefix` from cmake --install and `root` from the package, and no source."""
    with open_folder() as folder:
        clone = folder / "clone"
        (folder / "gitconfig").write_text("[safe]\ndirectory = *\n")  # Root may not own the tree.
        git = {"GIT_CONFIG_GLOBAL": str(folder / "gitconfig")}
        run("git", "clone", "--depth", "1", f"file://{ROOT}", clone, env=git)
        # With the options of the build under test, nearly every object comes from the cache.
        options = dict(
            re.findall(r"(?m)^(\w+):\w+=(.*)", (Programs.build / "CMakeCache.txt").read_text())
        )
        cache = {
            "CMAKE_GENERATOR": options["CMAKE_GENERATOR"],
            "CMAKE_C_COMPILER_LAUNCHER": "ccache",
            "CCACHE_BASEDIR": str(clone),
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_READONLY": "1",
            "CCACHE_NOSTATS": "1",
            "CCACHE_TEMPDIR": str(folder),
        }
        for command in (
            f"cmake -B build -DMAYFLY_WERROR={options['MAYFLY_WERROR']}",
            f"cmake --build build --parallel {os.cpu_count()} --target package",
            "cmake --install build --prefix ../prefix",
            "dpkg-deb --raw-extract build/mayfly_*.deb ../root",
        ):
            run("sh", "-c", command, cwd=clone, env=cache)
        run("rm", "-rf", clone)
        yield folder


@pytest.fixture(scope="module")
def usr(built):
    return built / "root/usr"


def test_both_installations_run_a_job_through_kafka(built, usr):
    with Stack.private() as stack:
        for programs in (built / "prefix/bin", usr / "bin"):
            stack.local("up", "--bin", programs, "--workers", 1)
            assert os.readlink(f"/proc/{stack.pid('worker-1')}/exe") == f"{programs}/mayfly-worker"
            done = run(programs / "mayfly", "run", "--", "id", "-u", env=stack.env, cwd="/")
            assert done.stdout == "1000\n"
            stack.local("up", "--bin", programs, "--workers", 0)


def test_the_package_names_its_libraries_and_gives_no_privilege_away(built, usr):
    depends = re.search(r"^Depends: (.*)", (built / "root/DEBIAN/control").read_text(), re.M)[1]
    version = run(usr / "bin/mayfly", "--version").stdout
    for library in ("rdkafka", "avro", "hiredis"):
        assert library in depends and library in version
    assert [path for path in usr.rglob("*") if path.stat().st_mode & 0o6022] == []
    assert "Apache License" in (usr / "share/doc/mayfly/copyright").read_text()
    run(usr / "bin/mayfly-worker", "--config", usr / "share/mayfly/mayfly.conf", "--check-config")


def test_each_man_page_is_well_formed_and_has_every_option_of_its_help(usr):
    pages = {page.name.split(".")[0]: page for page in usr.glob("share/man/*/*")}
    assert {"mayfly", "mayfly-worker", "mayfly-run", "mayfly-image-import"} <= set(pages)
    for name, page in pages.items():
        program, *words = [name] if name == "mayfly-worker" else name.split("-")
        help_text = run(usr / "bin" / program, *words, "--help").stdout
        shown = run("man", "--warnings", "--local-file", page, env={"MANWIDTH": "200"})
        assert shown.stderr == ""
        assert set(re.findall(r"--[\w-]+", help_text)) <= set(re.findall(r"--[\w-]+", shown.stdout))


BASH = """source bash-completion/completions/mayfly
read -ra COMP_WORDS <<<"$1"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_mayfly; printf '%s\n' "${COMPREPLY[@]}"
"""
# zsh completes only on a terminal, so the function that would show the matches prints them.
ZSH = """words=(${=1}); CURRENT=$#words; PREFIX=$words[-1]
_describe() { print -l -- ${(M)${${(P)2}%%:*}:#$PREFIX*}; }
source zsh/vendor-completions/_mayfly
"""
FISH = "for f in fish/*/*; source $f; end; complete --do-complete $argv[1] | cut -f1"


@pytest.mark.parametrize(
    "shell",
    [["bash", "-c", BASH, "-"], ["zsh", "-fc", ZSH, "-"], ["fish", "--no-config", "-c", FISH]],
    ids=lambda shell: shell[0],
)
def test_completions(usr, shell, tmp_path):
    env = {"PATH": f"{usr}/bin:{os.environ['PATH']}", "HOME": str(tmp_path)}
    for line, expected in {
        "mayfly subm": "submit",
        "mayfly image impo": "import",
        "mayfly run --pids": "--pids-limit",
        "mayfly submit --topic-p": "--topic-prefix",
        "mayfly-worker --drain-t": "--drain-timeout",
    }.items():
        assert run(*shell, line, cwd=usr / "share", env=env).stdout.split() == [expected]


@pytest.mark.parametrize("name", ["mayfly-worker.service", "mayfly-gateway.service"])
def test_systemd_accepts_the_unit(usr, tmp_path, name):
    unit = (usr / "lib/systemd/system" / name).read_text()
    moved = tmp_path / name
    moved.write_text(unit.replace("ExecStart=", f"ExecStart={usr}/bin/"))
    done = run("systemd-analyze", "verify", moved, env={"MANPATH": f"{usr}/share/man"})
    assert "mayfly" not in done.stderr
