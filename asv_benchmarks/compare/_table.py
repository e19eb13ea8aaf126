"""Timing and printing shared by the comparisons."""

import argparse
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    """One line of a comparison table."""

    work: str
    ours: str
    peer: str
    result: str = ""


def best_times(*functions: Callable[[], object], repeats: int = 3) -> list[float]:
    """Each function's least time in seconds. They take turns, so that all meet the same machine."""
    best = [float("inf")] * len(functions)
    for _ in range(repeats):
        for position, function in enumerate(functions):
            # OpenBLAS threads spin for a while after a call, which would slow whoever comes next.
            time.sleep(0.15)
            start = time.perf_counter()
            function()
            best[position] = min(best[position], time.perf_counter() - start)
    return best


def seconds(value: float) -> str:
    """A duration to three digits."""
    return f"{value:.3g} s" if value >= 0.1 else f"{value * 1e3:.3g} ms"


def speed_row(work: str, ours: float, peer_name: str, peer: float, note: str = "") -> Row:
    """A row that compares two durations."""
    return Row(work, seconds(ours), f"{peer_name} {seconds(peer)}", f"{peer / ours:.1f}x{note and '; '}{note}")


def main(
    cases: Iterable[Callable[[], Iterable[Row]]], data_cases: Iterable[Callable[[Path], Iterable[Row]]] = ()
) -> None:
    """Print a Markdown table of the cases named on the command line, or of all that can run."""
    plain, with_data = ({case.__name__: case for case in group} for group in (cases, data_cases))
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, help=f"folder of public data sets, for: {', '.join(with_data)}")
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join([*plain, *with_data])}")
    arguments = parser.parse_args()
    runnable = [*plain, *(with_data if arguments.data else ())]
    if unknown := set(arguments.cases) - set(runnable):
        parser.error(f"unknown, or in need of --data: {', '.join(sorted(unknown))}")
    print("| Work | structkit | Peer | Result |\n|---|---|---|---|")
    for name in arguments.cases or runnable:
        for row in plain[name]() if name in plain else with_data[name](arguments.data):
            print(f"| {' | '.join(row)} |", flush=True)
