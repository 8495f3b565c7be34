"""Measures Mayfly beside other sandboxes, checks every result, and prints Markdown tables."""

import argparse
import contextlib
import json
import platform
import re
import sys
from pathlib import Path

import console
import episodes
import fleets
import gateway
import languages
import reading
import sharing
import throughput
import waiting
from measure import cpu_ticks, submit
from overview import Overview
from peers import cpu_count

from support import Fleet, Stack

PARTS = {
    part.__name__: part
    for part in (
        *(throughput.true, throughput.python, throughput.libraries, throughput.cases),
        throughput.growth,
        languages.languages,
        console.console,
        reading.reading,
        gateway.gateway,
        *(waiting.latency, waiting.roundtrip),
        *(
            fleets.slots,
            sharing.filling,
            sharing.scaling,
            sharing.fairness,
            sharing.changes,
            sharing.death,
        ),
        *(episodes.episodes, episodes.idle),
    )
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--python-jobs", type=Path, help="a JSON Lines file of Python jobs")
    parser.add_argument("--go-judge", type=Path, help="that program, for the gateway part")
    parser.add_argument("--rounds", type=int, default=3, help="samples of each (default 3)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the job counts")
    parser.add_argument("--only", default="", help="rate only the baselines and names with this")
    parser.add_argument("--chart", type=Path, help="draw the overview into this SVG file")
    bench = parser.parse_args()
    bench.overview = Overview()
    if unknown := set(bench.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    bench.parts = bench.parts or [name for name in PARTS if name != "python" or bench.python_jobs]
    if "python" in bench.parts and not bench.python_jobs:
        parser.error("the python part needs --python-jobs")
    if bench.python_jobs:
        bench.python_jobs = list(map(json.loads, bench.python_jobs.read_text().splitlines()))
    bench.scaled = lambda count: max(1, round(count * bench.scale))
    return bench


def main():
    bench = parse_arguments()
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{cpu_count()} x {model[1] if model else platform.machine()}, {platform.release()}")
    # A fleet prints its workers' logs when it closes.
    with contextlib.redirect_stdout(None), Stack.private() as bench.stack:
        bench.stack.start()
        with Fleet.open(bench.stack) as fleet:
            # The broker's JVM has to compile its hot paths first.
            submit(fleet.mayfly, [{"argv": ["true"]}] * bench.scaled(10000))
        for name in bench.parts:
            before = cpu_ticks()
            PARTS[name](bench)
            spent = cpu_ticks() - before
            stolen = 100 * spent["steal"] / spent.total()
            print(f"\nThe hypervisor took {stolen:.0f} % of the CPU time.", file=sys.__stdout__)
    if bench.overview.rows:
        bench.overview.show()
        if bench.chart:
            bench.chart.write_text(bench.overview.chart())


if __name__ == "__main__":
    main()
