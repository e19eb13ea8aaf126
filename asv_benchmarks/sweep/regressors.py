"""Each regressor's fit, predict, weights and search, on shapes that nothing was tuned to."""

from functools import partial

import numpy as np
from scipy import linalg
from scipy.special import softmax
from sklearn import kernel_ridge
from sklearn.base import BaseEstimator
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from structkit import StructuredPredictorCV, regressors
from structkit.kernels import Gaussian
from structkit.spaces import Reals

from ..benchmarks._data import F64, SIZES, SPARSE, data
from ..benchmarks._regressors import REG, SUBJECTS
from ._cells import Cell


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


def _exact(ours, n, d, r, q, kernel="rbf"):
    peer = kernel_ridge.KernelRidge(kernel=kernel, gamma=ours.kernel.gamma, alpha=n * REG)
    return "scikit-learn", peer, n**3 / 3 + n * n * (d + 2 * r), 2 * q * n * (d + r)


def _eigenbasis(ours, n, d, r, q):
    return "SciPy `eigh`", ByEigenbasis(ours.operator is not None), 4 * n**3 / 3, 2 * q * n * (d + r)


def _features(ours, n, d, r, q, fourier=False):
    m = ours.n_components if fourier else ours.n_centers
    features = (RBFSampler if fourier else Nystroem)(gamma=0.5, n_components=m, random_state=0)
    return "scikit-learn", make_pipeline(features, Ridge(n * REG)), n * m * (m + 2 * d + 2 * r), 2 * q * m * (d + r)


def _linear(ours, n, d, r, q):
    return "scikit-learn", Ridge(n * REG), n * d * (min(n, d) + 2 * r), 2 * q * d * r


def _neighbours(ours, n, d, r, q):
    return "scikit-learn", KNeighborsRegressor(7, n_jobs=-1 if n > 999 else None), 0, 2 * q * n * d


# For each subject: the peer's name, the peer, and the flops of a fit and of a prediction.
PEERS = {
    "KernelRidge": _exact,
    "KernelRidge, Laplacian": partial(_exact, kernel="laplacian"),
    "KernelRidge, operator": _eigenbasis,
    "KernelRidge, filter": _eigenbasis,
    "NystromRidge": _features,
    "FourierRidge": partial(_features, fourier=True),
    "LinearRidge": _linear,
    "Neighbors": _neighbours,
    "NadarayaWatson": lambda ours, n, d, r, q: ("NumPy", KernelAverage(), 0, 2 * q * n * (d + r)),
    "Forest": lambda ours, n, d, r, q: ("scikit-learn", ours.estimator, 0, 0),
}


def _describe(n, d, r, storage):
    return f"n = {n:,}, d = {d}, r = {r}, {storage}"


def fits(subject, size):
    build, shapes = SUBJECTS[subject]
    for n, d, r, storage in shapes[size]:
        q = min(n, 5000)
        X, T, Q, truth = data(n, d, r, q, storage)
        ours = build(n, d)
        peer_name, peer, fit_flops, predict_flops = PEERS[subject](ours, n, d, r, q)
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


GROUPS = {f"{subject} {size}": partial(fits, subject, size) for subject in SUBJECTS for size in SUBJECTS[subject][1]}
GROUPS |= {f"{kind.__name__} {size}": partial(kind, size) for kind in (weights, searches) for size in SIZES}
