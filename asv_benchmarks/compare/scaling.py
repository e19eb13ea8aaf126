"""Threads, MPI ranks, Dask workers and rows on disk. Each run is a new process, timed from inside."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from ._table import Row, best_times, main, seconds, speed_row
from .ridge import models, problem

PRELUDE = """
import time, numpy as np
from structkit import StructuredPredictor
from structkit.regressors import NystromRidge
from structkit.spaces import Multilabel
model = StructuredPredictor(Multilabel(), NystromRidge(n_centers=1000, solver="direct", random_state=0))
def rows(seed, n):
    X = np.random.default_rng(seed).normal(size=(n, 32))
    return X, X[:, :20] + X[:, 12:] > 0
def timed(X, Y):
    start = time.perf_counter()
    model.fit(X, Y)
    return time.perf_counter() - start
"""

MPI_JOB = """
import pickle
from mpi4py import MPI
from structkit.parallel import MPIRows
comm, sent = MPI.COMM_WORLD, []
X, Y = rows(comm.rank, {n} // comm.size)
timed(MPIRows(X[:3000]), Y[:3000])
shards = MPIRows(X)
class Counting:
    def __init__(self, inner):
        self.inner, self.rank = inner, inner.rank
    def __getattr__(self, name):
        return lambda value, **options: sent.append(value) or getattr(self.inner, name)(value, **options)
shards.team.comm = Counting(shards.team.comm)
elapsed = timed(shards, Y)
total = comm.allreduce(len(pickle.dumps(sent)))
if comm.rank == 0:
    print(elapsed, total)
"""

DASK_JOB = """
import dask.array as da
from distributed import Client, LocalCluster, wait
if __name__ == "__main__":
    options = dict(threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with LocalCluster(n_workers={workers}, **options) as cluster, Client(cluster) as client:
        X = da.random.default_rng(0).normal(size=({n}, 32), chunks=(62_500, 32)).persist()
        Y = (X[:, :20] + X[:, 12:] > 0).persist()
        wait([X, Y])
        timed(X[::100], Y[::100])
        def sent():
            return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())
        before = sent()
        print(timed(X, Y), sent() - before)
"""

DISK_JOB = """
import threading
timed(*rows(0, 3000))
peak = [0]
def watch():
    while True:
        peak[0] = max(peak[0], next(int(line.split()[1]) for line in open("/proc/self/status") if "RssAnon" in line))
        time.sleep(0.02)
threading.Thread(target=watch, daemon=True).start()
print(timed(*(np.load(path, mmap_mode="r")[:{n}] for path in {paths})), 1024 * peak[0])
"""


def _run(script, launcher=(), **environment):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "job.py").write_text(PRELUDE + script)
        output = subprocess.check_output([*launcher, sys.executable, path], env={**os.environ, **environment})
    return map(float, output.split()[-2:])


def threads():
    X, T, Q, _ = problem(8000, 128)
    one, two = (models(8000, 1 / 128)[0].set_params(n_jobs=count) for count in (1, 2))
    times = best_times(lambda: two.fit(X, T).predict(Q), lambda: one.fit(X, T).predict(Q), repeats=5)
    same = "identical" if np.array_equal(one.predict(Q), two.predict(Q)) else "different"
    yield speed_row(
        "Exact fit plus predict, n = 8000, 2 threads", times[0], "1 thread", times[1], f"{same} predictions"
    )


def _two_against_one(unit, run):
    (one, _), (two, sent), (_, fewer) = run(1, 1_000_000), run(2, 1_000_000), run(2, 250_000)
    note = f"{sent / 1e6:.0f} MB sent; {fewer / 1e6:.0f} MB at n = 250,000"
    return speed_row(f"Nystrom fit, n = 1,000,000, 2 {unit}s", two, f"1 {unit}", one, note)


def mpi():
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    yield _two_against_one(
        "MPI rank", lambda k, n: _run(MPI_JOB.format(n=n), [mpiexec, "-n", str(k)], OMP_NUM_THREADS="1")
    )


def dask():
    yield _two_against_one("Dask worker", lambda k, n: _run(DASK_JOB.format(n=n, workers=k)))


def disk():
    with tempfile.TemporaryDirectory() as folder:
        paths, n = [f"{folder}/{name}.npy" for name in "XY"], 10_000_000
        X, Y = (
            np.lib.format.open_memmap(p, "w+", *form)
            for p, form in zip(paths, [("f8", (n, 32)), ("?", (n, 20))], strict=True)
        )
        for first in range(0, n, 100_000):
            block = X[first : first + 100_000] = np.random.default_rng(first).normal(size=(100_000, 32))
            Y[first : first + 100_000] = block[:, :20] + block[:, 12:] > 0
        X.flush()
        for size in (1_000_000, n):
            time, peak = _run(DISK_JOB.format(n=size, paths=paths))
            yield Row(
                f"Nystrom fit, {size:,} rows from disk", seconds(time), "", f"{peak / 1e6:.0f} MB of private memory"
            )


CASES = [threads, mpi, dask, disk]

if __name__ == "__main__":
    main(CASES)
