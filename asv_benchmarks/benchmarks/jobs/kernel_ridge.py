"""Kernel ridge, exact and approximate."""

from functools import partial

import numpy as np
from sklearn import kernel_ridge
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from structkit import StructuredPredictor, regressors
from structkit.kernels import Gaussian, Laplacian
from structkit.operators import ConditionalCovariance, Covariance
from structkit.spaces import Multilabel

from ..cases import regressor_race
from ..data import GAMMA, REG, regression
from ..job import Case, Job
from ..peers import regressors as plain

RANK = 1000


def _ours(kind=regressors.KernelRidge, **options):
    return kind(Gaussian(GAMMA), reg=REG, **options)


def _theirs(n):
    return kernel_ridge.KernelRidge(kernel="rbf", gamma=GAMMA, alpha=n * REG)


def exact(n):
    return regressor_race(_ours(), {"scikit-learn": _theirs(n), "careful SciPy": plain.CarefulRidge()}, n, 128, 20, 100)


def stored(n, d, r, storage):
    return regressor_race(_ours(), {"scikit-learn": _theirs(n)}, n, d, r, n, storage)


def predictions(n, d, q, batch):
    X, T, Q, truth = regression(n, d, 20, q)
    model, batches = StructuredPredictor(Multilabel(), _ours()).fit(X, T > 0), np.split(Q, q // batch)

    def peers():
        # Without an intercept, labels of -1 and 1 serve it best.
        peer = _theirs(n).fit(X, np.sign(T))
        return {"scikit-learn": lambda: [peer.predict(rows) > 0 for rows in batches]}

    return Case(lambda: list(map(model.predict, batches)), peers, lambda Z: np.mean(np.vstack(Z) != (truth > 0)))


def laplacian(n):
    peer = kernel_ridge.KernelRidge(kernel="laplacian", gamma=0.1, alpha=n * REG)
    return regressor_race(regressors.KernelRidge(Laplacian(0.1), reg=REG), {"scikit-learn": peer}, n, 70, 5, n)


def covariance(n):
    return regressor_race(_ours(operator=Covariance()), {"SciPy `eigh`": plain.ByEigenbasis(True)}, n, 128, 128, 100)


def cutoff(n):
    return regressor_race(_ours(filter="cutoff"), {"SciPy `eigh`": plain.ByEigenbasis(False)}, n, 50, 10, n)


def low_rank(n):
    operator = ConditionalCovariance()
    return regressor_race(
        _ours(operator=operator, rank_tol=0.1), {"SciPy": plain.LowRank(0.1, operator.eps)}, n, 10, 8, n
    )


def two_terms(n):
    ours = regressors.OperatorKernelRidge([(Gaussian(GAMMA), Covariance()), Gaussian(2.0)], reg=1e-3)
    return regressor_race(ours, {"SciPy `cg`": plain.TwoTerms((GAMMA, 2.0), 1e-3)}, n, 10, 8, n)


def nystrom(n, m=RANK, **options):
    peer = make_pipeline(Nystroem(gamma=GAMMA, n_components=m, random_state=0), Ridge(n * REG))
    ours = _ours(regressors.NystromRidge, n_centers=m, random_state=0, **options)
    return regressor_race(ours, {"scikit-learn": peer}, n, 32, 20, 1000)


def fourier(n):
    peer = make_pipeline(RBFSampler(gamma=GAMMA, n_components=RANK, random_state=0), Ridge(n * REG))
    ours = _ours(regressors.FourierRidge, n_components=RANK, random_state=0)
    return regressor_race(ours, {"scikit-learn": peer}, n, 32, 20, 1000)


def sketched(n):
    ours = _ours(regressors.SketchedRidge, n_components=200, random_state=0)
    return regressor_race(ours, {"SciPy and `Ridge`": make_pipeline(plain.Sketch(200), Ridge(n * REG))}, n, 10, 8, n)


# fmt: off
JOBS = [
    Job("Exact fit", "d = 128, 20 targets, 100 queries", 800, exact, is_headline=True, shows_memory=True),
    Job("Predict 10,000 queries", "fitted beforehand; d = 128, 20 labels", 800,
        partial(predictions, d=128, q=10_000, batch=10_000), is_headline=True),
    Job("Predict from few features", "fitted beforehand; d = 16, 20 labels, 10,000 queries", 500,
        partial(predictions, d=16, q=10_000, batch=10_000)),
    Job("Predict one query at a time", "fitted beforehand; d = 128, 20 labels, 200 queries", 800,
        partial(predictions, d=128, q=200, batch=1), is_headline=True),
    Job("Sparse inputs", "d = 3000, 11 targets", 400, partial(stored, d=3000, r=11, storage="sparse")),
    Job("Many targets", "d = 45, float32, 1000 targets", 300, partial(stored, d=45, r=1000, storage="float32")),
    Job("Laplacian kernel", "d = 70, 5 targets", 250, laplacian),
    Job("Covariance operator", "d = 128, 128 targets, 100 queries", 300, covariance, is_headline=True),
    Job("Cut-off filter", "d = 50, 10 targets", 200, cutoff),
    Job("Conditional covariance at low rank", "d = 10, 8 targets", 900, low_rank),
    Job("OperatorKernelRidge", "two terms; d = 10, 8 targets", 200, two_terms),
    Job("NystromRidge", "1000 centres, d = 32, 20 targets, 1000 queries", 5000, nystrom, is_headline=True),
    Job("NystromRidge by conjugate gradients", "500 centres, d = 32, 20 targets, 1000 queries", 2000,
        partial(nystrom, m=500, solver="cg")),
    Job("FourierRidge", "1000 features, d = 32, 20 targets, 1000 queries", 5000, fourier, is_headline=True),
    Job("SketchedRidge", "rank 200, d = 10, 8 targets", 700, sketched),
]
# fmt: on
