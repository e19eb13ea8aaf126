"""Conformal prediction, model files and streams."""

import os
import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import linalg
from sklearn.metrics.pairwise import rbf_kernel

from structkit import ConformalPredictor, StructuredPredictor, load, regressors, save, spaces
from structkit.kernels import Gaussian

from ..data import GAMMA, REG, regression
from ..job import Case, Job
from ..peers import discrete
from ..peers.plain import Plain

CENTRES, CHUNK = 300, 2000


def conformal_sets(n):
    """A set's loss is whether it misses the truth, which should happen a tenth of the time."""
    X, S, Q, held_out = regression(n, 16, 17, 1000)
    y, truth, cut = S.argmax(axis=1), held_out.argmax(axis=1), 3 * n // 4

    def ours():
        model = StructuredPredictor(spaces.Multiclass(), regressors.KernelRidge(Gaussian(GAMMA), reg=REG))
        return ConformalPredictor(model.fit(X[:cut], y[:cut]), 0.9).calibrate(X[cut:], y[cut:]).predict_set(Q)

    def split_conformal():
        model, labels = Plain(discrete.classes, None, REG).fit(X[:cut], y[:cut]), np.unique(y[:cut])
        held, asked = (G.max(axis=1, keepdims=True) - G for G in map(model.estimate, (X[cut:], Q)))
        gaps = np.where(labels == y[cut:, None], held, np.inf).min(axis=1)
        limit = np.sort(gaps)[int(np.ceil(0.9 * (len(gaps) + 1))) - 1]
        return [labels[row <= limit] for row in asked]

    def missed(sets):
        return np.mean([label not in found for label, found in zip(truth, sets, strict=True)])

    return Case(ours, lambda: {"ridge and NumPy": split_conformal}, missed)


def _through_pickle(model, path):
    with path.open("wb") as file:
        pickle.dump(model, file, protocol=5)
        file.flush()
        os.fsync(file.fileno())  # as save does
    with path.open("rb") as file:
        return pickle.load(file)


def _through_model_file(model, path):
    save(model, path)
    return load(path)


def model_file(n, regressor, d):
    X, T, Q, truth = regression(n, d, 20, 100)
    model = StructuredPredictor(spaces.Multilabel(), regressor()).fit(X, T > 0)

    def reopened(through):
        with tempfile.TemporaryDirectory() as folder:
            return through(model, Path(folder, "model")).predict(Q)

    ours, peer = partial(reopened, _through_model_file), partial(reopened, _through_pickle)
    return Case(ours, lambda: {"pickle": peer}, lambda Z: np.mean((truth > 0) != Z))


def _nystrom():
    ridge = regressors.NystromRidge(Gaussian(GAMMA), n_centers=CENTRES, reg=REG, random_state=0)
    return StructuredPredictor(spaces.Multilabel(), ridge)


def _chunked_nystrom(X, Y, Q):
    """The normal equations, summed over chunks."""
    centres = np.array(X[:CENTRES])
    A, B = len(X) * REG * rbf_kernel(centres, gamma=GAMMA), 0
    for first in range(0, len(X), CHUNK):
        K = rbf_kernel(X[first : first + CHUNK], centres, gamma=GAMMA)
        A += K.T @ K
        B += K.T @ (Y[first : first + CHUNK] - 0.5)
    return rbf_kernel(Q, centres, gamma=GAMMA) @ linalg.solve(A, B, assume_a="pos") > 0


def stream(n):
    X, T, Q, truth = regression(n, 32, 20, 1000)
    Y = T > 0

    def ours():
        model = _nystrom()
        for first in range(0, n, CHUNK):
            model.partial_fit(X[first : first + CHUNK], Y[first : first + CHUNK])
        return model.predict(Q)

    return Case(ours, lambda: {"NumPy": partial(_chunked_nystrom, X, Y, Q)}, lambda Z: np.mean((truth > 0) != Z))


def mapped(n):
    X, T, Q, truth = regression(n, 128, 20, 1000)
    with tempfile.TemporaryFile() as file:
        rows, Y = np.memmap(file, X.dtype, "w+", shape=X.shape), T > 0
    rows[:] = X
    rows.flush()
    return Case(
        lambda: _nystrom().fit(rows, Y).predict(Q),
        lambda: {"NumPy": partial(_chunked_nystrom, rows, Y, Q)},
        lambda Z: np.mean((truth > 0) != Z),
    )


# fmt: off
JOBS = [
    Job("Conformal sets", "17 classes, d = 16, 1000 queries; the loss should be 0.1", 500, conformal_sets),
    Job("Save, load and predict", "KernelRidge, d = 32, 20 labels, 100 queries", 400,
        partial(model_file, regressor=regressors.KernelRidge, d=32)),
    Job("Save, load and predict, large file", "NadarayaWatson, d = 1000, 20 labels, 100 queries", 1000,
        partial(model_file, regressor=regressors.NadarayaWatson, d=1000)),
    Job("Stream by partial_fit", "chunks of 2000 rows, 300 centres, d = 32, 20 labels, 1000 queries", 8000, stream),
    Job("Rows mapped from disk", "300 centres, d = 128, 20 labels, 1000 queries", 14_000, mapped),
]
# fmt: on
