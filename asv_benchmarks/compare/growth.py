"""How each regressor's time and memory grow with the rows, beside what the manual states."""

import tracemalloc
from functools import partial

import numpy as np

from structkit import regressors
from structkit.operators import Covariance
from structkit.parallel import thread_count

from ..benchmarks._data import F64, data
from ._table import Row, best_times, main, seconds

M, D = 500, 32
FEATURES = 20_000, (1, 0), lambda n: 80 * M**2 + thread_count() * 4000 * M * 8 + n * D * 8
# Each model, the fewer rows, the stated powers of n for time and memory, and the stated bytes if there are any.
STATED = [
    (regressors.KernelRidge(), 4000, (3, 2), lambda n: 4 * n**2),
    (regressors.KernelRidge(operator=Covariance()), 2000, (3, 2), lambda n: 12 * n**2),
    (regressors.KernelRidge(filter="cutoff"), 2000, (3, 2), lambda n: 32 * n**2),
    (regressors.NystromRidge(n_centers=M, random_state=0), *FEATURES),
    (regressors.FourierRidge(n_components=M, random_state=0), *FEATURES),
    (regressors.SketchedRidge(n_components=M, random_state=0), *FEATURES),
    (regressors.LinearRidge(), 1_000_000, (1, 0), None),
    (regressors.OperatorKernelRidge((None, Covariance())), 2000, (3, 2), None),
    (regressors.Neighbors(), 50_000, (1, 1), None),
    (regressors.NadarayaWatson(), 50_000, (1, 1), None),
    (regressors.Forest(random_state=0), 4000, (1, 1), None),
]


def _job(model, X, T, Q):
    model.fit(X, T).predict(Q)


def _peak(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def rows():
    for model, n, powers, stated in STATED:
        jobs = [partial(_job, model, *data(size, D, 8, 1000, F64)[:3]) for size in (n, 2 * n)]
        times, peaks = best_times(*jobs), [_peak(job) for job in jobs]
        measured = f"{' to '.join(map(seconds, times))}; {peaks[0] / 1e6:.0f} to {peaks[1] / 1e6:.0f} MB"
        limit = "" if stated is None else f"; {stated(2 * n) / 1e6:.0f} MB"
        found = np.log2(times[1] / times[0]), np.log2(peaks[1] / peaks[0])
        yield Row(
            f"`{model!r}`, n = {n:,} to {2 * n:,}",
            measured,
            f"time n^{powers[0]}, memory n^{powers[1]}{limit}",
            f"time n^{found[0]:.1f}, memory n^{found[1]:.1f}",
        )


CASES = [rows]

if __name__ == "__main__":
    main(CASES)
