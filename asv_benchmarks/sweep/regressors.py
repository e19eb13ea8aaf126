"""Each regressor's fit, predict, weights, search, save and load, on shapes that nothing was tuned to."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax
from sklearn import kernel_ridge
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from structkit import StructuredPredictorCV, load, regressors, save
from structkit.kernels import Gaussian, Laplacian
from structkit.operators import Covariance
from structkit.spaces import Reals

from ._cells import SIZES, Cell

REG = 1e-4


def data(n, d, r, q, storage):
    """Features of unit total variance, smooth noisy targets, queries and their targets."""
    rng = np.random.default_rng(n + d)
    if storage == "sparse":
        per_row = min(25, d // 4)
        parts = rng.normal(size=(n + q) * per_row) / per_row**0.5, rng.integers(d, size=(n + q) * per_row, dtype="i4")
        X = sparse.csr_matrix((*parts, np.arange(n + q + 1, dtype="i4") * per_row), shape=(n + q, d))
        X.sum_duplicates()
    else:
        X = (rng.standard_normal((n + q, d), dtype="f4") / d**0.5).astype(storage)
    T = (np.sin(X @ rng.normal(size=(d, r))) + rng.normal(size=(n + q, r)) / 4).astype(X.dtype)
    return X[:n], T[:n], X[n:], T[n:]


class ByEigenbasis(BaseEstimator):
    """Plain SciPy for the covariance operator, or for the cut-off filter."""

    def __init__(self, covariance):
        self.covariance = covariance

    def fit(self, X, T):
        s, U = linalg.eigh(rbf_kernel(X, gamma=0.5), driver="evd", overwrite_a=True, check_finite=False)
        self.X_, self.mean_, shift = X, T.mean(axis=0), len(T) * REG
        T = T - self.mean_
        if self.covariance:
            t, E = linalg.eigh(T.T @ T / len(T), driver="evd")
            self.C_ = U @ ((U.T @ (T @ E)) * t / (np.outer(s, t) + shift)) @ E.T
        else:
            self.C_ = U[:, s >= shift] @ (U[:, s >= shift].T @ T / s[s >= shift, None])
        return self

    def predict(self, Q):
        return rbf_kernel(Q, self.X_, gamma=0.5) @ self.C_ + self.mean_


class KernelAverage(BaseEstimator):
    """Nadaraya-Watson in plain NumPy."""

    def fit(self, X, T):
        self.X_, self.T_ = X.copy(), T.copy()
        return self

    def weights(self, Q):
        return softmax(-10 * euclidean_distances(Q, self.X_, squared=True), axis=1)

    def predict(self, Q):
        return np.vstack([self.weights(Q[first : first + 1000]) @ self.T_ for first in range(0, Q.shape[0], 1000)])


def _exact(n, d, r, q, kernel="rbf"):
    ours = regressors.KernelRidge(Gaussian(0.5) if kernel == "rbf" else Laplacian(d**-0.5), reg=REG)
    peer = kernel_ridge.KernelRidge(kernel=kernel, gamma=ours.kernel.gamma, alpha=n * REG)
    return ours, "scikit-learn", peer, n**3 / 3 + n * n * (d + 2 * r), 2 * q * n * (d + r)


def _eigenbasis(n, d, r, q, **options):
    ours = regressors.KernelRidge(Gaussian(0.5), reg=REG, **options)
    return ours, "SciPy `eigh`", ByEigenbasis("operator" in options), 4 * n**3 / 3, 2 * q * n * (d + r)


def _features(n, d, r, q, fourier=False):
    m = int(np.clip(5 * n**0.5, 10, n // 2))
    if fourier:
        ours = regressors.FourierRidge(Gaussian(0.5), n_components=m, reg=REG, random_state=0)
    else:
        ours = regressors.NystromRidge(Gaussian(0.5), n_centers=m, reg=REG, random_state=0)
    features = (RBFSampler if fourier else Nystroem)(gamma=0.5, n_components=m, random_state=0)
    return (
        ours,
        "scikit-learn",
        make_pipeline(features, Ridge(n * REG)),
        n * m * (m + 2 * d + 2 * r),
        2 * q * m * (d + r),
    )


def _linear(n, d, r, q):
    return regressors.LinearRidge(reg=REG), "scikit-learn", Ridge(n * REG), n * d * (min(n, d) + 2 * r), 2 * q * d * r


def _neighbours(n, d, r, q):
    return (
        regressors.Neighbors(7),
        "scikit-learn",
        KNeighborsRegressor(7, n_jobs=-1 if n > 999 else None),
        0,
        2 * q * n * d,
    )


def _average(n, d, r, q):
    return regressors.NadarayaWatson(Gaussian(10.0)), "NumPy", KernelAverage(), 0, 2 * q * n * (d + r)


def _forest(n, d, r, q):
    forest = ExtraTreesRegressor(20, min_samples_leaf=2, max_features=0.5, random_state=0, n_jobs=-1 if n > 999 else 1)
    return regressors.Forest(forest), "scikit-learn", forest, 0, 0


F32, F64, SPARSE = "float32", "float64", "sparse"
# Each subject's models, and its shapes by size as (n, d, r, storage).
SUBJECTS = {
    "KernelRidge": (
        _exact,
        {
            "small": [(70, 2, 1, F64), (110, 37, 9, F32), (90, 600, 3, SPARSE)],
            "usual": [(650, 2, 1, F64), (650, 5000, 7, F64), (700, 45, 2000, F32), (750, 3000, 11, SPARSE)],
            "large": [(6500, 2, 1, F64), (6100, 900, 7, F32), (5300, 45, 2000, F64), (7100, 3000, 11, SPARSE)],
        },
    ),
    "KernelRidge, Laplacian": (
        partial(_exact, kernel="laplacian"),
        {
            "small": [(90, 11, 2, F64)],
            "usual": [(430, 300, 5, F32), (500, 900, 2, SPARSE)],
            "large": [(4300, 70, 5, F64)],
        },
    ),
    "KernelRidge, operator": (
        partial(_eigenbasis, operator=Covariance()),
        {
            "small": [(60, 5, 4, F64)],
            "usual": [(330, 50, 2000, F64), (350, 700, 30, SPARSE)],
            "large": [(3300, 50, 30, F64)],
        },
    ),
    "KernelRidge, filter": (
        partial(_eigenbasis, filter="cutoff"),
        {"small": [(60, 5, 4, F64)], "usual": [(270, 50, 10, F64)], "large": [(2700, 50, 10, F64)]},
    ),
    "NystromRidge": (
        _features,
        {
            "small": [(300, 2, 1, F64)],
            "usual": [(4100, 2, 1, F64), (3700, 1500, 300, F32), (4500, 5000, 6, SPARSE)],
            "large": [(41_000, 9, 1, F64), (37_000, 150, 300, F32), (45_000, 5000, 6, SPARSE)],
        },
    ),
    "FourierRidge": (
        partial(_features, fourier=True),
        {
            "small": [(300, 2, 1, F64)],
            "usual": [(4100, 30, 2000, F64), (4500, 5000, 6, SPARSE)],
            "large": [(41_000, 9, 1, F64), (37_000, 150, 30, F32)],
        },
    ),
    "LinearRidge": (
        _linear,
        {
            "small": [(150, 2, 1, F64), (200, 400, 3, SPARSE)],
            "usual": [(9000, 2, 1, F64), (900, 5000, 4, F32), (7000, 90, 2000, F64), (8000, 5000, 5, SPARSE)],
            "large": [(90_000, 370, 4, F64), (70_000, 90, 200, F32), (80_000, 5000, 5, SPARSE)],
        },
    ),
    "Neighbors": (
        _neighbours,
        {
            "small": [(130, 2, 1, F64)],
            "usual": [(2300, 2, 2000, F64), (1900, 700, 3, F32), (1700, 3000, 3, SPARSE)],
            "large": [(23_000, 2, 1, F64), (19_000, 170, 3, F32), (17_000, 3000, 3, SPARSE)],
        },
    ),
    "NadarayaWatson": (
        _average,
        {
            "small": [(130, 2, 1, F64)],
            "usual": [(1500, 90, 300, F32), (1700, 3000, 3, SPARSE)],
            "large": [(15_000, 6, 3, F64)],
        },
    ),
    "Forest": (_forest, {"small": [(130, 2, 1, F64)], "usual": [(1100, 20, 9, F32)], "large": [(11_000, 20, 9, F64)]}),
}


def _describe(n, d, r, storage):
    return f"n = {n:,}, d = {d}, r = {r}, {storage}"


def fits(subject, size):
    build, shapes = SUBJECTS[subject]
    for n, d, r, storage in shapes[size]:
        q = min(n, 5000)
        X, T, Q, truth = data(n, d, r, q, storage)
        ours, peer_name, peer, fit_flops, predict_flops = build(n, d, r, q)
        shape, is_dense = _describe(n, d, r, storage), storage != SPARSE

        def cell(operation, mine, theirs, flops, shape=shape, peer_name=peer_name, **options):
            return Cell(subject, operation, size, shape, mine, peer_name, theirs, flops, **options)

        def error(G, truth=truth):
            return np.mean((G.reshape(truth.shape) - truth) ** 2)

        y = T[:, 0] if r == 1 else T
        ours.fit(X[:50], y[:50]).predict(Q[:9])
        if subject in ("Neighbors", "NadarayaWatson"):  # whose fit only stores the rows
            both = [
                partial(lambda model, X, y, Q: model.fit(X, y).predict(Q), model, X, y, Q) for model in (ours, peer)
            ]
            yield cell("fit and predict", *both, predict_flops * is_dense, quality=error)
            continue
        yield cell(
            "fit", partial(ours.fit, X, y), partial(peer.fit, X, y), fit_flops * is_dense, wraps=subject == "Forest"
        )
        if ours.n_samples_fit_ != n:  # the fit cell was filtered out
            ours.fit(X, y), peer.fit(X, y)
        yield cell(
            "predict", partial(ours.predict, Q), partial(peer.predict, Q), predict_flops * is_dense, quality=error
        )


def _exact_weights(X, Q):
    K = rbf_kernel(X, gamma=0.5)
    K.flat[:: len(K) + 1] += len(K) * REG
    return linalg.cho_solve(linalg.cho_factor(K.T, overwrite_a=True, check_finite=False), rbf_kernel(X, Q, gamma=0.5)).T


def _linear_weights(X, Q):
    return Q @ linalg.inv(X.T @ X + len(X) * REG * np.eye(X.shape[1])) @ X.T


def weights(size):
    n = {"small": 90, "usual": 530, "large": 5300}[size]
    X, T, Q, _ = data(n, 23, 3, n // 5, F64)
    shape = f"n = {n:,}, d = 23, {len(Q):,} queries"
    exact = regressors.KernelRidge(Gaussian(0.5), reg=REG, fit_intercept=False)
    graph = KNeighborsRegressor(7).fit(X, T).kneighbors_graph
    for model, peer_name, peer, flops in [
        (exact, "SciPy", partial(_exact_weights, X, Q), n**3 / 3 + 2 * n * n * len(Q)),
        (
            regressors.LinearRidge(reg=REG, fit_intercept=False),
            "SciPy",
            partial(_linear_weights, X, Q),
            46 * n * len(Q),
        ),
        (regressors.Neighbors(7), "scikit-learn", lambda: (graph(Q) / 7).toarray(), 0),
        (regressors.NadarayaWatson(Gaussian(10.0)), "NumPy", partial(KernelAverage().fit(X, T).weights, Q), 0),
    ]:
        ours = partial(model.fit(X, T).weights, Q)
        yield Cell(
            type(model).__name__, "weights", size, shape, ours, peer_name, peer, flops, lambda W: (W**2).sum(1).mean()
        )


def searches(size):
    n, regs = {"small": 80, "usual": 230, "large": 2300}[size], np.logspace(-6, 0, 7)
    X, T, Q, truth = data(n, 13, 5, 500, F64)
    exact = GridSearchCV(kernel_ridge.KernelRidge(kernel="rbf", gamma=0.5), {"alpha": n * regs})
    near = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 3, 9, 27]})
    tall = data(20 * n, 130, 5, 500, F64)
    for regressor, grid, peer, (X, T, Q, truth) in [  # noqa: B020
        (regressors.KernelRidge(Gaussian(0.5)), {"regressor__reg": regs}, exact, (X, T, Q, truth)),
        (regressors.Neighbors(), {"regressor__n_neighbors": [1, 3, 9, 27]}, near, (X, T, Q, truth)),
        (regressors.LinearRidge(), {"regressor__reg": regs}, RidgeCV(20 * n * regs), tall),
    ]:
        sides = [partial(model.fit, X, T) for model in (StructuredPredictorCV(Reals(), regressor, grid), peer)]
        error = partial(lambda Q, truth, model: np.mean((model.predict(Q) - truth) ** 2), Q, truth)
        shape = _describe(*X.shape, 5, F64)
        yield Cell(
            type(regressor).__name__, "search", size, shape, sides[0], f"`{type(peer).__name__}`", sides[1], 0, error
        )


def files(size):
    n = {"small": 90, "usual": 900, "large": 9000}[size]
    X, T, _, _ = data(n, 1100, 30, 1, F64)
    model = regressors.NadarayaWatson().fit(X, T)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder) / "model", Path(folder) / "pickle"

        def dump():
            with theirs.open("wb") as file:
                pickle.dump(model, file, protocol=5)

        def read():
            with theirs.open("rb") as file:
                return pickle.load(file)

        save(model, ours), dump()
        shape = f"{ours.stat().st_size / 1e6:.1f} MB"
        yield Cell("Model file", "save", size, shape, partial(save, model, ours), "pickle", dump)
        yield Cell("Model file", "load", size, shape, partial(load, ours), "pickle", read)


GROUPS = {f"{subject} {size}": partial(fits, subject, size) for subject in SUBJECTS for size in SUBJECTS[subject][1]}
GROUPS |= {f"{kind.__name__} {size}": partial(kind, size) for kind in (weights, searches, files) for size in SIZES}
