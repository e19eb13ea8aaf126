"""Run under ``mpiexec -n 2`` by test_mpi.py."""

import sys

import numpy as np
import pandas as pd
import pyarrow as pa
from placements import assert_exact_fits_are_serial, assert_serial, data
from scipy import sparse
from sklearn.base import clone

from structkit import StructuredPredictor
from structkit.parallel import MPIRows
from structkit.regressors import LinearRidge, NystromRidge
from structkit.spaces import Multiclass, Multilabel, Reals


def serial(comm, mine):
    X, T, _, _ = data()
    assert_serial(lambda array: MPIRows(array[mine]))
    assert_serial(lambda array: MPIRows(array[: 300 * comm.rank]))  # the first rank has no rows

    sets = [set(np.flatnonzero(row > 0.5).tolist()) for row in T]
    sets[-1] = {9}
    frame, thin = pd.DataFrame(X, columns=list("abcd")), sparse.csr_array(X * (X > 0))
    for table in (frame, thin):
        model = StructuredPredictor(Multilabel(), LinearRidge())
        expected = model.fit(table, sets).predict(table[mine])
        assert list(model.fit(MPIRows(table[mine]), sets[mine]).predict(MPIRows(table[mine]))) == list(expected)

    arrow = pa.table({str(column): values for column, values in enumerate(X[mine].T)})
    assert np.allclose(LinearRidge().fit(MPIRows(arrow), T[mine]).coef_, LinearRidge().fit(X, T).coef_)

    model = StructuredPredictor(Multilabel()).fit(X, T > 0)
    answers, info = model.predict(MPIRows(X[: 300 * comm.rank]), return_info=True)
    assert (answers.shape, info.exact.shape) == ((300 * comm.rank, 4), (300 * comm.rank,))

    unseeded = NystromRidge(n_centers=10).fit(MPIRows(X[mine]), T[mine]).predict(X)
    assert np.array_equal(*comm.allgather(unseeded))

    from mpi4py.util import pkl5

    pkl5._bigmpi.blocksize = 1000  # what counts as too large for one message, in place of 2 GiB
    total = MPIRows(X[mine]).total(lambda rows: (np.full(10**5, len(rows)), rows.sum(axis=0)))
    assert (total[0] == 300).all()
    assert np.allclose(total[1], X.sum(axis=0))

    classes = data()[2]
    model = StructuredPredictor(Multiclass(), LinearRidge()).partial_fit(X[:50], classes[:50])
    expected = clone(model).fit(np.vstack([X[:50], X]), [*classes[:50], *classes]).predict_embedding(X)
    assert np.allclose(model.partial_fit(MPIRows(X[mine]), classes[mine]).predict_embedding(X), expected)
    print("done")


def exact(comm, mine):
    for cut in (700, 0):
        rows = [slice(cut), slice(cut, None)][comm.rank]
        assert_exact_fits_are_serial(lambda array, rows=rows: MPIRows(array[rows]), sys.argv[2])
    print("done")


def error(comm, mine):
    X, T, _, _ = data()
    X[200, 0] = np.nan
    named = pd.DataFrame(T, columns=list(["abcd", "dcba"][comm.rank]))
    ridge, stream = LinearRidge().fit, StructuredPredictor(Reals(), LinearRidge()).partial_fit(T, T).partial_fit
    calls = [(ridge, X[mine], T[mine]), (ridge, T[mine], T[mine][comm.rank :]), (ridge, named[mine], T[mine])]
    for fit, *arguments in [*calls, (stream, T[mine], X[mine])]:
        try:
            fit(MPIRows(arguments[0]), arguments[1])
        except ValueError as caught:
            sys.stdout.write(f"caught on {comm.rank}: {caught}\n")
            sys.stdout.flush()
    LinearRidge().fit(MPIRows(X[mine]), T[mine])


if __name__ == "__main__":  # pytest imports this file too, perhaps without mpi4py
    from mpi4py.MPI import COMM_WORLD

    globals()[sys.argv[1]](COMM_WORLD, [slice(193), slice(193, 300)][COMM_WORLD.rank])
