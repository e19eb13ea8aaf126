"""The command line, the table and the figure that all the scripts share."""

import argparse
import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

#: A task, a method, and its score in one repeat.
Score = tuple[str, str, float]
#: By task and method, a figure as its source prints it: "0.94 ± 0.02" or "44.9".
Published = Mapping[str, Mapping[str, str]]
_Results = dict[str, dict[str, list[float]]]


def command_line(description: str | None, repeats: int, meaning: str, most: int | None = None) -> argparse.Namespace:
    """The options ``data``, ``output`` and ``repeats``. The output folder exists on return."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the public data sets")
    parser.add_argument("--output", type=Path, required=True, help="the folder for the table and the figure")
    parser.add_argument("--repeats", type=int, default=repeats, help=f"{meaning} (default: %(default)s)")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"--data must be a folder; {options.data} is not one")
    if options.repeats < 1 or (most is not None and options.repeats > most):
        parser.error(f"--repeats must be {f'from 1 to {most}' if most else 'at least 1'}; got {options.repeats}")
    options.output.mkdir(parents=True, exist_ok=True)
    return options


def report(
    stem: Path, scores: Iterable[Score], published: Published, unit: str, digits: int, *, comparable: bool = True
) -> None:
    """Write every score to ``stem``.csv, a table to .md and a figure to .png, and print the table.

    The figure leaves out published figures that are not ``comparable``, having come from another protocol.
    """
    results: _Results = {}
    # Line by line, so that a run that is killed keeps its scores.
    with open(stem.with_suffix(".csv"), "w", buffering=1, newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["task", "method", unit])
        for task, method, value in tqdm(scores, desc=stem.name, unit=" scores", leave=False, disable=None):
            writer.writerow([task, method, float(value)])
            results.setdefault(task, {}).setdefault(method, []).append(value)
    table = f"{unit}: mean ± standard deviation (published).\n\n{_table(results, published, digits)}"
    stem.with_suffix(".md").write_text(table, encoding="utf-8")
    _figure(results, published if comparable else {}, unit).savefig(stem.with_suffix(".png"), dpi=90)
    print(table)


def _methods(results: _Results) -> list[str]:
    return list(dict.fromkeys(method for task in results.values() for method in task))


def _table(results: _Results, published: Published, digits: int) -> str:
    def cell(task: str, method: str) -> str:
        if not (values := results[task].get(method)):
            return ""
        spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
        theirs = published.get(task, {}).get(method)
        return f"{np.mean(values):.{digits}f}{spread}" + (f" ({theirs})" if theirs else "")

    rows = [["Method", *results], ["---"] * (len(results) + 1)]
    rows += [[method, *(cell(task, method) for task in results)] for method in _methods(results)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _figure(results: _Results, published: Published, unit: str) -> Figure:
    """One panel per task, with a line per method."""
    methods, n_rows = _methods(results), -(-len(results) // 3)
    n_columns = -(-len(results) // n_rows)
    size = 4.2 + 1.7 * n_columns, 0.7 + n_rows * (0.6 + 0.27 * len(methods))
    figure, marks = Figure(size, layout="constrained"), {}
    panels = figure.subplots(n_rows, n_columns, sharey=True, squeeze=False).ravel()
    for panel in panels[len(results) :]:
        panel.set_visible(False)
    for panel, (task, found) in zip(panels, results.items(), strict=False):
        for method, values in found.items():
            line = methods.index(method)
            (marks["one run"],) = panel.plot(values, np.full(len(values), line), ".", color="C0", alpha=0.4)
            (marks["mean"],) = panel.plot(np.mean(values), line, "|", color="black", markersize=12)
            if theirs := published.get(task, {}).get(method):
                mean, *spread = map(float, theirs.split("±"))
                marks["published"] = panel.errorbar(mean, line + 0.3, xerr=spread or None, fmt="D", color="C1", ms=3)
        panel.set_title(task, fontsize="medium")
        panel.set_yticks(range(len(methods)), methods)
        panel.set_ylim(len(methods) - 0.4, -0.6)
        panel.grid(axis="x", alpha=0.3)
    figure.supxlabel(unit, fontsize="medium")
    figure.legend(marks.values(), marks.keys(), loc="outside upper right", ncols=3, frameon=False)
    return figure
