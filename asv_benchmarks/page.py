"""Measure the jobs, and rewrite the performance page's tables, its picture and the README's headline.

``python -m asv_benchmarks.page [pattern]``. Jobs that the pattern leaves out keep their figures in ``results.json``.
"""

import argparse
import compileall
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import time
import tomllib
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from ._report import PAGE, ROOT, machine, replace_block, seconds, table
from .benchmarks.job import SCALES, Job, find_jobs, job_files, jobs_of
from .benchmarks.timing import FIRST_FIT, least_times, require_full_speed_blas

RESULTS, README, PICTURE = (
    Path(__file__).with_name("results.json"),
    ROOT / "README.md",
    PAGE.parent / "images/speed.png",
)
CAUSES = Path(__file__).with_name("causes.toml")
OURS, COLD_START, UNEXPLAINED = "structkit", "Cold start", "Not profiled."
# The bar: this ratio at a loss that is at most this much higher, or else a loss that is this much lower.
FASTER, AS_GOOD, CLEARLY_LOWER = 2.0, 0.02, 0.05


def _peak_memory(file: str, name: str, rows: int, side: str) -> int:
    """Run one side, and return this process's peak bytes. ``ru_maxrss`` would inherit the parent's."""
    case = jobs_of(file)[1][name].make(rows)
    (case.ours if side == OURS else case.peers()[side])()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def _measure_size(job: Job, rows: int) -> dict:
    case, answers = job.make(rows), {}
    calls = {OURS: case.ours, **case.peers()}

    def run(side: str) -> None:
        answers[side] = calls[side]()

    # A short call may wait ten times its length for BLAS's threads to wake, so it gets more turns.
    turns = 4 if rows == job.rows else 3
    times = least_times([partial(run, side) for side in calls], turns=turns)
    sides = {
        side: {"seconds": float(f"{least:.4g}"), "loss": float(f"{case.loss(answers[side]):.4g}")}
        for side, least in zip(calls, times, strict=True)
    }
    return {"rows": rows, "sides": sides}


def measure(file: str, job: Job) -> dict:
    """A job's entry in the results."""
    sizes = [_measure_size(job, scale * job.rows) for scale in SCALES]
    for side, figures in sizes[-1]["sides"].items() if job.shows_memory else ():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            figures["bytes"] = process.submit(_peak_memory, file, job.name, sizes[-1]["rows"], side).result()
    return {"machine": machine(), "about": job.about, "sizes": sizes}


def measure_cold_start() -> dict:
    """The times of new processes, the first of which finds Numba's cache empty."""
    with tempfile.TemporaryDirectory() as cache:
        # An installed package has bytecode, as the peer does.
        compileall.compile_dir(ROOT / "structkit", quiet=1)
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        ours, peer = (
            partial(subprocess.run, [sys.executable, "-c", script], check=True, cwd=ROOT, env=environment)
            for script in (FIRST_FIT, "import sklearn.ensemble")
        )
        start = time.perf_counter()
        ours()
        times = [time.perf_counter() - start, *least_times([ours, peer], turns=8)]
    return {"machine": machine(), "seconds": [round(value, 3) for value in times]}


def _peers(size: dict) -> dict:
    return {side: figures for side, figures in size["sides"].items() if side != OURS}


def _ratio(size: dict, peer: str) -> float:
    return size["sides"][peer]["seconds"] / size["sides"][OURS]["seconds"]


def _cell(size: dict, peer: str) -> str:
    ours, theirs = size["sides"][OURS], size["sides"][peer]
    memory = f", {ours['bytes'] / 1e6:.0f}/{theirs['bytes'] / 1e6:.0f} MB" if "bytes" in ours else ""
    ratio = f"{_ratio(size, peer):.{1 if _ratio(size, peer) >= 0.1 else 3}f}"
    return f"**{ratio}x**, {seconds(ours['seconds'])}, {ours['loss']:.4g}/{theirs['loss']:.4g}{memory}"


def _rows(name: str, result: dict):
    sizes = result["sizes"]
    label = f"**{name}**: n={sizes[0]['rows']:,}, {result['about'].replace(' = ', '=')}"
    for peer in _peers(sizes[0]):
        yield label, peer, *(_cell(size, peer) for size in sizes)
        label = ""


def _tables(results: dict) -> str:
    machines: dict[str, list[str]] = {}
    for name, result in results.items():
        machines.setdefault(result["machine"], []).append(name)
    main, *others = sorted(machines, key=lambda found: -len(machines[found]))
    parts = [f"Measured on {main}.", *(f"On {other}: {'; '.join(machines[other])}." for other in others)]
    for title, jobs in map(jobs_of, job_files()):
        if rows := [row for name in jobs if name in results for row in _rows(name, results[name])]:
            parts += [f"### {title}", table(["Job", "Peer", "At n", "At 10n"], rows)]
    if COLD_START in results:
        *ours, peer = results[COLD_START]["seconds"]
        header = ["New process", "First ever run", "Later runs", "`import sklearn.ensemble`"]
        row = ["Import, tune on 1000 rows, predict", *(f"{seconds(own)}, {own / peer:.1f} imports" for own in ours)]
        parts += [f"### {COLD_START}", table(header, [[*row, seconds(peer)]])]
    return "\n\n".join(parts)


def _misses_bar(size: dict) -> bool:
    ours = size["sides"][OURS]["loss"]
    return any(
        ours > (1 - CLEARLY_LOWER) * theirs["loss"]
        and (_ratio(size, peer) < FASTER or ours > (1 + AS_GOOD) * theirs["loss"])
        for peer, theirs in _peers(size).items()
    )


def _shortfalls(results: dict) -> str:
    causes = {job: entry["cause"] for entry in tomllib.loads(CAUSES.read_text("utf-8"))["gap"] for job in entry["jobs"]}
    by_cause: dict[str, list[str]] = {}
    for name, result in results.items():
        if rows := [f"{size['rows']:,}" for size in result.get("sizes", ()) if _misses_bar(size)]:
            by_cause.setdefault(causes.get(name, UNEXPLAINED), []).append(f"**{name}** ({'; '.join(rows)})")
    return table(["Job (n)", "Cause"], ([", ".join(jobs), cause] for cause, jobs in by_cause.items()))


def _draw(headlines: dict) -> None:
    peers = {name: next(iter(_peers(size))) for name, size in headlines.items()}
    labels = [f"{name}, n = {size['rows']:,}" for name, size in headlines.items()]
    ratios = [_ratio(size, peers[name]) for name, size in headlines.items()]
    figure = Figure(figsize=(7.6, 0.8 + 0.26 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    notes = [f"{ratio:.1f}x {peer.replace('`', '')}" for ratio, peer in zip(ratios, peers.values(), strict=True)]
    axes.bar_label(axes.barh(labels, ratios, color="#3465a4"), notes, padding=3)
    axes.axvline(1, color="0.2", linewidth=1)
    axes.set(xlabel="The peer's time over structkit's", xlim=(0, 1.5 * max(ratios)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PICTURE, dpi=110)


def _headline(results: dict) -> str:
    names = "Exact fit", "Predict 10,000 queries", "Search over 10 penalties"
    if not all(name in results for name in names):
        return ""
    fit, predict, search = (results[name]["sizes"][-1] for name in names)
    memory = fit["sides"][OURS]["bytes"] / fit["sides"]["scikit-learn"]["bytes"]
    ratios = [
        min(_ratio(size, peer) for peer in _peers(size))
        for result in results.values()
        for size in result.get("sizes", ())
    ]
    text = (
        f"On generated data and {results[names[0]]['machine'].partition(' (')[0]}, "
        f"an exact fit on {fit['rows']:,} rows runs at "
        f"{_ratio(fit, 'scikit-learn'):.1f}x the speed of scikit-learn in {memory:.0%} of its memory, prediction at "
        f"{_ratio(predict, 'scikit-learn'):.1f}x, and a search over ten penalties at "
        f"{_ratio(search, '`GridSearchCV`'):.1f}x its `GridSearchCV`. The fastest peer wins "
        f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)} timings of whole jobs."
    )
    return textwrap.fill(text, 120)


def write(results: dict) -> None:
    """Rewrite the page, the picture and the README's headline."""
    replace_block(PAGE, "jobs", _tables(results) if results else "")
    replace_block(PAGE, "shortfalls", _shortfalls(results))
    replace_block(README, "speed", _headline(results))
    shown = [job.name for _, job in find_jobs() if job.is_headline and job.name in results]
    if shown:
        _draw({name: results[name]["sizes"][-1] for name in shown})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for 'module: name'; or 'cold'")
    parser.add_argument("--redraw", action="store_true", help="measure nothing, and only rewrite the docs")
    arguments, stored = parser.parse_args(), json.loads(RESULTS.read_text())
    names = [*(job.name for _, job in find_jobs()), COLD_START]

    def current() -> dict:
        return {name: stored[name] for name in names if name in stored}

    if not arguments.redraw:
        require_full_speed_blas()
        jobs = [] if arguments.pattern == "cold" else find_jobs(arguments.pattern)
        tasks = {job.name: partial(measure, file, job) for file, job in jobs}
        if arguments.pattern in ("", "cold"):
            tasks[COLD_START] = measure_cold_start
        for name, task in tasks.items():
            start, stored[name] = time.perf_counter(), task()
            # An interrupted run keeps what it has measured.
            RESULTS.write_text(json.dumps(current(), indent=1) + "\n")
            print(f"{name}: measured in {time.perf_counter() - start:.0f} s", flush=True)
    write(current())


if __name__ == "__main__":
    main()
