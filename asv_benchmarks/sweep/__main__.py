"""Run the sweep, or the cells whose names match a pattern, and print each as it finishes."""

import argparse
import re
from importlib import import_module
from pkgutil import iter_modules

import numpy as np

from ..compare._table import seconds
from . import __path__ as folder
from ._cells import measure, product_rate


def groups():
    """Each module's ``GROUPS``: names, and functions that yield the cells. A group builds its data when it runs."""
    for module in iter_modules(folder):
        if not module.name.startswith("_"):
            yield from import_module(f"{__package__}.{module.name}").GROUPS.items()


def run(group_pattern="", cell_pattern=""):
    """Yield the timed cells."""
    rate = product_rate()
    for name, cells in groups():
        if re.search(group_pattern, name):
            yield from (measure(cell, rate) for cell in cells() if re.search(cell_pattern, cell.name))


def table_line(cell):
    """A cell as a row of a Markdown table."""
    losses = " / ".join(f"{loss:.4g}" for loss in cell.losses)
    columns = [cell.subject, cell.operation, f"{cell.size}: {cell.shape}", seconds(cell.ours)]
    columns += [f"{cell.peer_name} {seconds(cell.peer)}", f"{cell.ratio:.1f}x", f"{cell.rate:.0%}" * (cell.rate > 0)]
    return f"| {' | '.join(columns)} | {losses} |"


def summary(cells):
    """The sweep in one sentence."""
    mean = np.exp(np.mean([np.log(cell.ratio) for cell in cells]))
    slower, short = sum(cell.is_slower for cell in cells), sum(cell.is_short for cell in cells)
    large = sum(cell.size == "large" for cell in cells)
    return (
        f"Over {len(cells)} cells the geometric mean against peers is {mean:.1f}x. Slower than their peer: {slower}. "
        f"Large cells at neither 3x their peer nor 70% of the matrix-product rate: {short} of {large}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="?", default="", help="a pattern for group names, such as 'KernelRidge large'")
    parser.add_argument("cells", nargs="?", default="", help="a pattern for cell names, such as 'predict'")
    arguments, timed = parser.parse_args(), []
    for cell in run(arguments.groups, arguments.cells):
        timed.append(cell)
        print(table_line(cell), "SLOWER" * cell.is_slower or "SHORT" * cell.is_short, flush=True)
    print(summary(timed))
