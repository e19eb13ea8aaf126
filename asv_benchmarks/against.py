"""Time this tree against another built checkout: ``python -m asv_benchmarks.against PATH [pattern]``.

Each checkout has a process of its own, and the two take turns at this tree's jobs. A ratio above 1 means slower here.
"""

import argparse
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache
from importlib import import_module
from pathlib import Path

from ._report import ROOT, seconds
from .benchmarks.job import SCALES, Case, find_jobs, jobs_of
from .benchmarks.timing import require_full_speed_blas, take_turn

# A job that seems slower by more than this gets further turns, since a busy moment can only add time.
SLOWER, TURNS, MOST_TURNS = 1.1, 2, 5


def _use(checkout: Path) -> None:
    sys.path.insert(0, str(checkout))
    if (found := Path(import_module("structkit").__file__).parents[1]) != checkout:
        raise SystemExit(f"{checkout} holds no structkit package; Python found the one in {found}.")


@lru_cache(maxsize=1)
def _case(file: str, name: str, rows: int) -> Case:
    return jobs_of(file)[1][name].make(rows)


def _loss(*key) -> float:
    """This first run also compiles what the job needs."""
    return float(_case(*key).loss(_case(*key).ours()))


def _turn(*key) -> float:
    return take_turn(_case(*key).ours)


def _compare(processes: list[ProcessPoolExecutor], key: tuple) -> tuple[float | None, str]:
    """The ratio of the times, if both checkouts can run the job, and the rest of its row."""
    here, there = (process.submit(_loss, *key) for process in processes)
    losses = here.result(), there.exception() or there.result()
    if isinstance(losses[1], Exception):
        return None, f" | | | The other checkout raises {type(losses[1]).__name__}: {str(losses[1])[:80]!r}"
    best = [float("inf")] * 2
    for turn in range(MOST_TURNS):
        if turn >= TURNS and best[0] <= SLOWER * best[1]:
            break
        for side in (turn % 2, 1 - turn % 2):
            best[side] = min(best[side], processes[side].submit(_turn, *key).result())
    ratio = best[0] / best[1]
    return ratio, f"{seconds(best[0])} | {seconds(best[1])} | {ratio:.2f} | {losses[0]:.4g} / {losses[1]:.4g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the root of the other checkout")
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for 'module: name'")
    arguments, context, ratios = parser.parse_args(), multiprocessing.get_context("spawn"), {}
    require_full_speed_blas()
    jobs = find_jobs(arguments.pattern)
    with ProcessPoolExecutor(1, context) as here, ProcessPoolExecutor(1, context) as there:
        for started in here.submit(_use, ROOT), there.submit(_use, arguments.checkout.resolve()):
            started.result()
        print("| Job | n | Here | There | Ratio | Loss, here / there |\n|---|---|---|---|---|---|")
        for file, job in jobs:
            for rows in (scale * job.rows for scale in SCALES):
                ratio, cells = _compare([here, there], (file, job.name, rows))
                print(f"| {job.name} | {rows:,} | {cells} |", flush=True)
                if ratio:
                    ratios[f"{job.name}, n = {rows:,}"] = ratio
    if not ratios:
        sys.exit("The other checkout ran none of these jobs.")
    slower = [f"{name}: {ratio:.2f}" for name, ratio in ratios.items() if ratio > SLOWER]
    print(f"\nGeometric mean of {len(ratios)} ratios: {statistics.geometric_mean(ratios.values()):.2f}.")
    print(f"Above {SLOWER}: {len(slower)}.", *slower, sep="\n")


if __name__ == "__main__":
    main()
