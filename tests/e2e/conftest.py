"""Options and fixtures of the end-to-end tests. They need root, since they make real jails."""

import contextlib
import os
import socket
from pathlib import Path

import pytest

from support import Fleet, Mayfly, Programs, Stack, open_folder, wait_until
from support.aws import loopback_variables
from support.fleet import host_settings
from support.leftovers import Enclosure

PREPARED = "MAYFLY_TEST_PREPARED"


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, help="the build folder under test (default: build)")
    parser.addoption("--stack", type=Path, help="use the deploy/local stack running in this folder")
    parser.addoption("--shared", type=Path, help="a folder with cases/ and humaneval/ to run too")


def pytest_configure(config):
    if os.geteuid() != 0:
        raise pytest.UsageError("these tests make jails, which needs root; use tests/run")
    if not hasattr(config, "workerinput"):  # The processes that xdist starts inherit it.
        folders = contextlib.ExitStack()
        config.add_cleanup(folders.close)
        os.environ[PREPARED] = str(folders.enter_context(open_folder()) / "state")
    Programs.build = (config.getoption("--build") or Programs.build).resolve()


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--shared"):
        config.hook.pytest_deselected(items=[i for i in items if "shared" in i.fixturenames])
        items[:] = [item for item in items if "shared" not in item.fixturenames]


@pytest.fixture(scope="session")
def shared(pytestconfig):
    """The --shared folder. Tests that use it are deselected when it is not given."""
    path = pytestconfig.getoption("--shared").resolve()
    assert path.is_dir(), f"--shared names {path}, which is not a folder"
    return path


@pytest.fixture(scope="session", autouse=True)
def aws_is_out_of_reach():
    """No test uses the developer's AWS account, or a default address of AWS."""
    with socket.socket() as refusing, pytest.MonkeyPatch.context() as patch:
        refusing.bind(("127.0.0.1", 0))
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in loopback_variables(
            f"http://127.0.0.1:{refusing.getsockname()[1]}"
        ).items():
            patch.setenv(name, value)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session")
def enclosure():
    """Lists the processes and cgroups that this test process caused, and no others."""
    with Enclosure() as opened:
        yield opened


@pytest.fixture(scope="session")
def services():
    """The process ids that may outlive a module."""
    return set()


@pytest.fixture(scope="module", autouse=True)
def nothing_is_left_over(enclosure, services):
    """Fails a module that leaves a process, a cgroup or a mount behind."""
    before = enclosure.contents()
    yield

    def leftovers():
        spared = tuple(f"process {pid}:" for pid in services)
        return sorted(x for x in enclosure.contents() - before if not x.startswith(spared))

    wait_until(lambda: not leftovers(), lambda: "\n".join(["these to go:", *leftovers()]), 10)


@pytest.fixture(scope="session")
def stack(pytestconfig, enclosure, services):
    """Kafka and Redis, shared by all tests. Do not stop them: use private_stack for that."""
    if folder := pytestconfig.getoption("--stack"):
        yield Stack(folder)
        return
    with Stack.private() as started:
        started.start()
        services.update(map(started.pid, ("kafka", "redis")))
        yield started


@pytest.fixture
def private_stack():
    """A stack for one test to configure, start and break."""
    with Stack.private() as made:
        yield made


def state_for(request):
    """Preparing the compilers takes a minute, so the modules marked `compiles` do it once."""
    return (
        {"state_dir": Path(os.environ[PREPARED])}
        if request.node.get_closest_marker("compiles")
        else {}
    )


@pytest.fixture(scope="module")
def fleet(request, stack):
    """One worker with the default settings, shared by a module."""
    with Fleet.open(stack, **state_for(request)) as opened:
        yield opened


@pytest.fixture
def new_fleet(stack):
    """Makes fleets that last for one test. It takes the arguments of Fleet.open."""
    with contextlib.ExitStack() as fleets:
        yield lambda **options: fleets.enter_context(Fleet.open(stack, **options))


@pytest.fixture(scope="module")
def local(request):
    """The command line on this machine's jail, with a module's own images, blobs and audit file."""
    with open_folder() as folder:
        yield Mayfly(host_settings(folder) | state_for(request), local=True)


@pytest.fixture(scope="module", params=["local", "kafka"])
def mayfly(request):
    """Runs a test twice: with --local, and through a fleet."""
    if request.param == "local":
        return request.getfixturevalue("local")
    return request.getfixturevalue("fleet").mayfly


@pytest.fixture(scope="module", params=["local", pytest.param("kafka", marks=pytest.mark.heavy)])
def either(request):
    """The same, but only the heavy stage runs the test through a fleet."""
    if request.param == "local":
        return request.getfixturevalue("local")
    return request.getfixturevalue("fleet").mayfly


@pytest.fixture
def folder():
    """Like tmp_path, for files that a worker has to reach."""
    with open_folder() as made:
        yield made
