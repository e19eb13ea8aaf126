"""Regenerate docs/performance.md and its picture: ``python -m asv_benchmarks.page --data PATH``.

Naming sections runs only those; the others keep the results of the last run, which are cached in ``.asv``.
"""

import argparse
import json
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from threadpoolctl import threadpool_info

from structkit.parallel import thread_count

from .compare import growth, regressors, ridge, scaling
from .sweep import __main__ as sweep
from .sweep._cells import Timed, product_rate

DOCS = Path(__file__).parent.parent / "docs"
CACHE = Path(__file__).parent / ".asv" / "page"
SECTIONS = {
    "ridge": ("Exact kernel ridge", ridge),
    "regressors": ("The search and the other regressors", regressors),
    "scaling": ("Threads, ranks, workers and disk", scaling),
    "growth": ("Growth with the rows", growth),
}
NOTES = {
    "ridge": "Gaussian kernel, float64, `reg=1e-4`, generated data unless one is named. Ours also fits an intercept.",
    "regressors": "Losses are on held-out rows. The rows named by a class use its defaults on n = 5000, d = 16, "
    "20 labels and 10,000 queries.",
    "scaling": "Nystrom fits have d = 32, 20 labels, 1000 centres and the direct solver. Ranks and workers have "
    "one thread each. A Dask worker that takes over another's last chunk adds 25 MB to what is sent.",
    "growth": "A fit on d = 32 and 8 targets, and 1000 predictions. Memory is the peak of NumPy's arrays, beyond the "
    "data. The powers are those between the two sizes; lower-order terms keep them under the "
    "[stated](regressors.md) ones.",
}
# The first words of the rows that the README's picture shows, and their labels.
HEADLINES = {
    "Fit, n = 8000": "Exact fit, n = 8000",
    "Predict 10,000 queries, d = 128": "Predict 10,000 queries, d = 128",
    "Predict 10,000 queries, d = 16": "Predict 10,000 queries, d = 16",
    "Predict one query, d = 128": "Predict one query",
    "Covariance operator": "Covariance operator, n = 4000",
    "Search over 10": "Search over 10 penalties",
    "`NystromRidge` fit": "Nystrom fit, n = 100,000",
    "`FourierRidge` fit": "Fourier fit, n = 100,000",
}


def measure(name, data):
    if name == "sweep":
        return list(sweep.run())
    module = SECTIONS[name][1]
    rows = [row for case in module.CASES for row in case()]
    return rows + [row for case in getattr(module, "DATA_CASES", []) if data for row in case(data)]


def machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    forced = " (set by `OPENBLAS_CORETYPE`)" * ("OPENBLAS_CORETYPE" in os.environ)
    names = ("numpy", "scipy", "numba", "scikit-learn", "himalaya", "dask", "mpi4py")
    return (
        f"{thread_count()} cores of an {processor}, Python {platform.python_version()}, "
        f"{', '.join(f'{name} {version(name)}' for name in names)}. BLAS is {blas['internal_api']} with its "
        f"{blas.get('architecture')} kernels{forced}. The fastest float64 matrix product runs at "
        f"{product_rate() / 1e9:.0f} GFLOP/s."
    )


def draw(rows):
    """Each headline's ratio; the lowest, where it has several peers."""
    ratios = {
        label: min(float(row[3].partition("x")[0]) for row in rows if row[0].startswith(start))
        for start, label in HEADLINES.items()
    }
    figure, axes = plt.subplots(figsize=(6.4, 2.6), layout="constrained")
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color="#3465a4"), fmt="%.1fx", padding=3)
    axes.axvline(1, color="0.2", linewidth=1)
    axes.set(xlabel="Times faster than scikit-learn (operator: SciPy)", xlim=(0, 1.1 * max(ratios.values())))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=110)


def sweep_lines(cells):
    def ratio(group):
        return f"{np.exp(np.mean([np.log(cell.ratio) for cell in group])):.1f}x" if group else ""

    operations = list(dict.fromkeys(cell.operation for cell in cells))
    lines = [
        "## The sweep",
        "",
        "Each public operation against its fastest peer, or else fair NumPy, at small, usual and ten-times-usual",
        "sizes; the slowest searches run only at the small one, and each model's file at the usual one.",
        "Some peers do less: NumPy checks no input, pickle has no checksums and does not",
        "flush to disk, and most keep float32 input in float32, where structkit computes in float64.",
    ]
    lines += [
        "",
        sweep.summary(cells),
        "",
        "Some ratios say more about fixed costs than about arithmetic: `sklearn.metrics` spends most of an `evaluate`",
        "on its checks, and `GridSearchCV` refits for every fold. Without the `evaluate` and search cells the mean is",
        f"{ratio([cell for cell in cells if cell.operation not in ('evaluate', 'search')])}.",
        "Repeated calls are timed. So what a model works out once is left out of the weights and top-3 cells on both",
        'sides, and for predictions it shows in the "fit and predict" cells.',
        "",
        "[Every cell](sweep.md) has its times and losses. The geometric means by subject:",
        "",
    ]
    lines += [f"| | {' | '.join(operations)} |", "|---" * (len(operations) + 1) + "|"]
    lines.append(f"| All | {' | '.join(ratio([c for c in cells if c.operation == name]) for name in operations)} |")
    for subject in dict.fromkeys(cell.subject for cell in cells):
        groups = ([cell for cell in cells if cell[:2] == (subject, operation)] for operation in operations)
        lines.append(f"| {subject} | {' | '.join(map(ratio, groups))} |")
    return lines


def write(results):
    cells = [Timed(*cell) for cell in results["sweep"]]
    lines = [
        "# Performance",
        "",
        "`python -m asv_benchmarks.page --data PATH` writes this page; it needs the `bench` extra.",
    ]
    lines += [
        "Each row times both sides in one run, and takes the least of a few repeats.",
        "",
        f"Measured on {machine()}",
        "",
    ]
    lines += [
        "On a CPU with AVX-512, structkit's block products use it whichever kernels BLAS has chosen.",
        "So BLAS kernels without it, such as Haswell's, slow the peers more than they slow structkit.",
        "The pages of the output spaces, [ensembles](ensembles.md) and [GPUs](hpc.md) have their own figures.",
        "",
    ]
    for name, (title, _) in SECTIONS.items():
        beside = "Stated" if name == "growth" else "Peer"
        lines += [f"## {title}", "", NOTES[name], "", f"| Work | structkit | {beside} | Result |", "|---|---|---|---|"]
        lines += [*(f"| {' | '.join(row)} |" for row in results[name]), ""]
    (DOCS / "performance.md").write_text("\n".join([*lines, *sweep_lines(cells), ""]), encoding="utf-8")
    header = (
        "| Subject | Operation | Shape | structkit | Peer | Ratio | Share of the product rate | Loss, ours / peer's |"
    )
    table = [header, "|---" * 8 + "|", *map(sweep.table_line, cells)]
    intro = [
        "---",
        "orphan: true",
        "---",
        "",
        "# The sweep",
        "",
        "[Performance](performance.md) gives the machine and the command.",
        "",
    ]
    (DOCS / "sweep.md").write_text("\n".join([*intro, *table, ""]), encoding="utf-8")
    draw(results["ridge"] + results["regressors"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="folder of public data sets")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}, sweep")
    arguments, names = parser.parse_args(), [*SECTIONS, "sweep"]
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in arguments.sections or names:
        (CACHE / f"{name}.json").write_text(json.dumps(measure(name, arguments.data)))
    if all((CACHE / f"{name}.json").exists() for name in names):
        write({name: json.loads((CACHE / f"{name}.json").read_text()) for name in names})
