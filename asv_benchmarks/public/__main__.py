"""Run whole jobs on public data, and rewrite the README's picture and the table of the reproductions.

``python -m asv_benchmarks.public --data PATH [pattern]``. Data sets that the pattern leaves out keep their figures in
``results.json``.
"""

import argparse
import json
import re
import time
from functools import partial
from pathlib import Path

from .._report import ROOT, machine, replace_block
from ..benchmarks.job import Case
from ..benchmarks.timing import least_times, require_full_speed_blas
from . import PANELS
from .report import OURS, draw, figures, where_we_lose

RESULTS, README = Path(__file__).with_name("results.json"), ROOT / "README.md"
PAGE, PICTURE = ROOT / "docs/reproductions.md", ROOT / "docs/images/public.png"


def measure(case: Case) -> dict:
    """Each side's seconds, from the data in memory to the predictions, and its loss."""
    calls, answers = {OURS: case.ours, **case.peers()}, {}

    def run(side: str) -> None:
        answers[side] = calls[side]()

    times = least_times([partial(run, side) for side in calls])
    return {
        side: {"seconds": float(f"{least:.4g}"), "loss": float(f"{case.loss(answers[side]):.4g}")}
        for side, least in zip(calls, times, strict=True)
    }


def write(results: dict) -> None:
    """Rewrite the README's block, its picture and the page's block."""
    found = {panel.title: {name: results[name]["sides"] for name in panel.cases if name in results} for panel in PANELS}
    headline = text = ""
    if jobs := {title: job for title, job in found.items() if job}:
        draw(jobs, PICTURE)
        headline = (
            "![Loss against time on public data, for structkit and its peers](docs/images/public.png)\n\n"
            "Whole jobs on [public data](docs/reproductions.md#public-data), tuning included. "
            f"Lower and further left is better.\n{where_we_lose(jobs)}"
        )
        machines = "; and on ".join(dict.fromkeys(result["machine"] for result in results.values()))
        text = f"{figures(jobs, {panel.title: panel.loss for panel in PANELS})}\n\nMeasured on {machines}."
    replace_block(README, "public", headline)
    replace_block(PAGE, "public", text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m asv_benchmarks.public", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for 'job: data set'")
    parser.add_argument("--data", type=Path, help="the folder of the public data sets")
    parser.add_argument("--redraw", action="store_true", help="measure nothing, and only rewrite the docs")
    arguments, stored = parser.parse_args(), json.loads(RESULTS.read_text())
    cases = {f"{panel.title}: {name}": (name, make) for panel in PANELS for name, make in panel.cases.items()}
    results = {name: stored[name] for name, _ in cases.values() if name in stored}
    if not arguments.redraw:
        if arguments.data is None or not arguments.data.is_dir():
            parser.error("--data must be the folder of the public data sets. Give it, or --redraw.")
        if not (chosen := [case for label, case in cases.items() if re.search(arguments.pattern, label)]):
            parser.error(f"The pattern matches none of: {'; '.join(cases)}.")
        require_full_speed_blas()
        for name, make in chosen:
            start = time.perf_counter()
            results[name] = {"machine": machine(), "sides": measure(make(arguments.data))}
            # An interrupted run keeps what it has measured.
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")
            print(f"{name}: measured in {time.perf_counter() - start:.0f} s; {results[name]['sides']}", flush=True)
    write(results)


if __name__ == "__main__":
    main()
