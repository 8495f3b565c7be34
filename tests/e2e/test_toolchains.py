"""Right and subtly wrong programs get the verdicts, and the diagnostics, of the bare toolchain."""

import re
import signal
import subprocess

import pytest

from support.programs import ENVIRONMENT, LANGUAGES, STACK_KB, cases_of, samples, toolchain

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

CPU_SECONDS = 3


def judge_bare(sample, folder):
    """Returns the verdict, and what the compiler said."""
    tools = toolchain(sample)
    folder.mkdir()
    (folder / tools.file).write_text(sample.code)
    env = ENVIRONMENT | {"GOCACHE": str(folder.parent / "go")}
    options = {"cwd": folder, "env": env, "capture_output": True, "text": True, "check": False}
    built = subprocess.run(tools.build, **options)
    if built.returncode != 0:
        return "build_failed", built.stderr
    limited = f'ulimit -s {STACK_KB}; ulimit -c 0; ulimit -St {CPU_SECONDS}; exec "$@"'
    for case in cases_of(sample.problem):
        (folder / "input").write_text(case["stdin"])
        with (folder / "input").open() as stdin:
            done = subprocess.run(["sh", "-c", limited, "sh", *tools.run], stdin=stdin, **options)
        if done.returncode < 0:
            return "cpu_limit" if done.returncode == -signal.SIGXCPU else "signaled", built.stderr
        if done.returncode > 0:
            return "failed", built.stderr
        if done.stdout.split() != case["expected_stdout"].split():
            return "wrong_answer", built.stderr
    return "ok", built.stderr


def job_for(sample):
    return {
        "language": sample.language,
        "code": sample.code,
        "cases": cases_of(sample.problem),
        "stop_on_failure": True,
        "limits": {"cpu_time": CPU_SECONDS},
    }


def without_temporary_names(text):
    return re.sub(r"/tmp/cc\w+", "", text)


@pytest.mark.parametrize("language", LANGUAGES)
def test_verdicts_are_the_bare_toolchains(fleet, tmp_path, language):
    programs = list(samples(language))
    # One goes ahead, so that all the others are built with whatever it has prepared.
    jobs = list(map(job_for, programs))
    results = fleet.mayfly.submit(jobs[:1], timeout=600) + fleet.mayfly.submit(
        jobs[1:], timeout=600
    )
    for n, (sample, result) in enumerate(zip(programs, results, strict=True)):
        verdict, said = judge_bare(sample, tmp_path / str(n))
        assert result["status"] == verdict == sample.verdict, (sample.code, result["message"])
        if language not in ("python", "javascript"):
            ours = result["build"]["stderr"]
            assert without_temporary_names(ours) == without_temporary_names(said), sample.code
