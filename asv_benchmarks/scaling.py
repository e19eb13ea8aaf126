"""One Nystrom fit on one and on two MPI ranks and Dask workers: ``python -m asv_benchmarks.scaling [rows]``."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from structkit import StructuredPredictor
from structkit.parallel import MPIRows
from structkit.regressors import NystromRidge
from structkit.spaces import Multilabel

from ._report import PAGE, ROOT, machine, replace_block, seconds, table
from .benchmarks.timing import require_full_speed_blas


def _labels(X):
    return X[:, :20] + X[:, 12:] > 0


def _fit_time(X, Y) -> float:
    model = StructuredPredictor(Multilabel(), NystromRidge(n_centers=1000, solver="direct", random_state=0))
    start = time.perf_counter()
    model.fit(X, Y)
    return time.perf_counter() - start


def as_rank(n: int) -> None:
    """One rank's part. A small fit comes first, to load the compiled code."""
    from mpi4py.MPI import COMM_WORLD

    X = np.random.default_rng(COMM_WORLD.rank).normal(size=(n // COMM_WORLD.size, 32))
    times = [_fit_time(MPIRows(rows), _labels(rows)) for rows in (X[:3000], X)]
    if COMM_WORLD.rank == 0:
        print(times[1])


def on_ranks(count: int, n: int) -> float:
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    script = f"from asv_benchmarks.scaling import as_rank; as_rank({n})"
    command = [mpiexec or "mpiexec", "-n", str(count), sys.executable, "-m", "mpi4py", "-c", script]
    return float(subprocess.check_output(command, cwd=ROOT, env={**os.environ, "OMP_NUM_THREADS": "1"}).split()[-1])


def on_workers(count: int, n: int) -> float:
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=count, **options) as cluster, Client(cluster):
        X = da.random.default_rng(0).normal(size=(n, 32), chunks=(n // 16, 32)).persist()
        Y = _labels(X).persist()
        wait([X, Y])
        _fit_time(X[:: n // 3000], Y[:: n // 3000])
        return _fit_time(X, Y)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=1_000_000, help="at least 6000")
    n, rows = parser.parse_args().rows, []
    require_full_speed_blas()
    for name, run in ("MPI ranks", on_ranks), ("Dask workers", on_workers):
        one, two = run(1, n), run(2, n)
        rows.append([name, seconds(one), seconds(two), f"{one / two:.1f}x"])
    header = [f"n = {n:,}, d = 32, 20 labels, 1000 centres", "One", "Two", "Ratio"]
    print(text := f"{table(header, rows)}\n\nMeasured on {machine()}.")
    replace_block(PAGE, "scaling", text)
