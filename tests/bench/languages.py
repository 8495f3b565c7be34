"""Programs built and run in a second, beside the bare toolchain with a judge's usual flags."""

import itertools
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from measure import interleave, submit, table
from overview import BARE, KAFKA, LOCAL
from peers import cpu_count

from support import Fleet, Mayfly, open_folder
from support.fleet import host_settings
from support.programs import ENVIRONMENT, cases_of, samples, toolchain

# For two CPUs. Each batch then takes a few seconds.
BATCH_SIZES = {"c": 128, "cpp": 8, "java": 8, "go": 32, "rust": 10, "javascript": 160}

serial = itertools.count()


def batch(language, size):
    """The right programs in turn, each made unlike any before it so that no cache has seen it."""
    right = itertools.cycle(sample for sample in samples(language) if sample.verdict == "ok")
    return [
        sample._replace(code=f"{sample.code}// {next(serial)}\n")
        for sample in itertools.islice(right, size)
    ]


def bare_seconds(programs, folder):
    def grade(work):
        sample, place, tools, case = work
        env = ENVIRONMENT | {"GOCACHE": str(folder / "go")}
        options = {"cwd": place, "env": env, "text": True, "stderr": subprocess.DEVNULL}
        if sample.language != "javascript":
            subprocess.check_output(tools.build, **options)
        with (place / "input").open() as stdin:
            printed = subprocess.check_output(tools.run, stdin=stdin, **options)
        assert printed == case["expected_stdout"], sample

    works = []
    for sample in programs:
        place, tools, case = folder / str(next(serial)), toolchain(sample), small_case(sample)
        place.mkdir()
        (place / tools.file).write_text(sample.code)
        (place / "input").write_text(case["stdin"])
        works.append((sample, place, tools, case))
    started = time.perf_counter()
    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(grade, works))
    return time.perf_counter() - started


def small_case(sample):
    return cases_of(sample.problem)[0]


def mayfly_seconds(programs, mayfly):
    def was_built(result):
        assert not result["build_reused"], result

    jobs = [{"language": p.language, "code": p.code, "cases": [small_case(p)]} for p in programs]
    return submit(mayfly, jobs, each=was_built)


def row(bench, language, graders):
    size = bench.scaled(BATCH_SIZES[language] * cpu_count() / 2)
    for seconds in graders.values():  # What an image or a toolchain prepares once is not timed.
        seconds(batch(language, 1))
    rates = interleave(
        bench.rounds,
        {
            name: lambda seconds=seconds: size / seconds(batch(language, size))
            for name, seconds in graders.items()
        },
    )
    bench.overview.add(language, dict(zip((BARE, LOCAL, KAFKA), rates.values(), strict=True)))
    bare, *ours = map(statistics.median, rates.values())
    return [language, size, f"{bare:.2f}", *(f"{rate:.2f} ({rate / bare:.2f}x)" for rate in ours)]


def languages(bench):
    with open_folder() as folder, Fleet.open(bench.stack) as fleet:
        local = Mayfly(host_settings(folder), local=True)
        graders = {
            "Bare toolchain": lambda programs: bare_seconds(programs, folder),
            "Mayfly, local": lambda programs: mayfly_seconds(programs, local),
            "Mayfly, Kafka": lambda programs: mayfly_seconds(programs, fleet.mayfly),
        }
        rows = [row(bench, language, graders) for language in BATCH_SIZES]
    table("Different programs built, run and checked in a second", ["", "Batch", *graders], rows)
