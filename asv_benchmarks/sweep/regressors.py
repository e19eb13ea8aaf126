"""Each regressor's fit, predict, weights and search, at small, usual and large shapes."""

from functools import partial

import numpy as np
from sklearn import kernel_ridge
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from structkit import StructuredPredictorCV
from structkit.spaces import Reals

from ..benchmarks._data import F64, SIZES, SPARSE, data
from ..benchmarks._regressors import REG, SUBJECTS
from . import _regressor_peers as plain
from ._cells import Cell


def _exact(ours, n, d, r, q, kernel="rbf"):
    peer = kernel_ridge.KernelRidge(kernel=kernel, gamma=ours.kernel.gamma, alpha=n * REG)
    return "scikit-learn", peer, n**3 / 3 + n * n * (d + 2 * r), 2 * q * n * (d + r)


def _eigenbasis(ours, n, d, r, q):
    return "SciPy `eigh`", plain.ByEigenbasis(ours.operator is not None), 4 * n**3 / 3, 2 * q * n * (d + r)


def _feature_map(ours):
    """The peer of a regressor's features, and their number."""
    m = getattr(ours, "n_centers", None) or ours.n_components
    kind = {"NystromRidge": Nystroem, "FourierRidge": RBFSampler}.get(type(ours).__name__)
    return plain.Sketch(m) if kind is None else kind(gamma=0.5, n_components=m, random_state=0), m


def _features(ours, n, d, r, q):
    features, m = _feature_map(ours)
    name = "SciPy and scikit-learn" if isinstance(features, plain.Sketch) else "scikit-learn"
    return name, make_pipeline(features, Ridge(n * REG)), n * m * (m + 2 * d + 2 * r), 2 * q * m * (d + r)


def _two_terms(ours, n, d, r, q):
    (first, _), second = ours.kernel
    return "SciPy", plain.TwoTerms((first.gamma, second.gamma), ours.reg), 0, 2 * q * n * (d + 2 * r)


def _linear(ours, n, d, r, q):
    return "scikit-learn", Ridge(n * REG), n * d * (min(n, d) + 2 * r), 2 * q * d * r


def _neighbours(ours, n, d, r, q):
    """In few dimensions both sides search a tree, which is no product."""
    return "scikit-learn", KNeighborsRegressor(7, n_jobs=-1 if n > 999 else None), 0, 2 * q * n * d * (d > 15)


# For each subject: the peer's name, the peer, and the flops of a fit and of a prediction.
PEERS = {
    "KernelRidge": _exact,
    "KernelRidge, Laplacian": partial(_exact, kernel="laplacian"),
    "KernelRidge, operator": _eigenbasis,
    "KernelRidge, filter": _eigenbasis,
    "NystromRidge": _features,
    "FourierRidge": _features,
    "NystromRidge, iterative": _features,
    "SketchedRidge": _features,
    "KernelRidge, low rank": lambda ours, n, d, r, q: ("SciPy", plain.LowRank(ours.rank_tol, ours.operator.eps), 0, 0),
    "OperatorKernelRidge": _two_terms,
    "LinearRidge": _linear,
    "Neighbors": _neighbours,
    "NadarayaWatson": lambda ours, n, d, r, q: ("NumPy", plain.KernelAverage(), 0, 2 * q * n * (d + r)),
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
        both = partial(ours.fit, X, y), partial(peer.fit, X, y)
        fitted_error = partial(lambda error, Q, model: error(model.predict(Q)), error, Q)
        yield cell("fit", *both, fit_flops * is_dense, quality=fitted_error, wraps=subject == "Forest")
        if ours.n_samples_fit_ != n:  # the fit cell was filtered out
            ours.fit(X, y), peer.fit(X, y)
        yield cell(
            "predict", partial(ours.predict, Q), partial(peer.predict, Q), predict_flops * is_dense, quality=error
        )


def _sum_of_squares(weights):
    return (weights**2).sum(axis=1).mean()


def weights(size):
    n, d = {"small": 90, "usual": 530, "large": 5300}[size], 23
    X, T, Q, _ = data(n, d, 3, n // 5, F64)
    shape, q = f"n = {n:,}, d = {d}, {len(Q):,} queries", len(Q)

    def cell(subject, peer_name, peer, flops=0, **params):
        ours = partial(SUBJECTS[subject][0](n, d).set_params(**params).fit(X, T).weights, Q)
        return Cell(subject, "weights", size, shape, ours, peer_name, peer, flops, _sum_of_squares)

    ridge = partial(cell, fit_intercept=False)
    yield ridge("KernelRidge", "SciPy", partial(plain.exact_weights(X), Q), 2 * n * n * q)
    yield ridge("LinearRidge", "SciPy", partial(plain.feature_weights(X), Q), 2 * d * n * q)
    for subject in ("NystromRidge", "FourierRidge", "SketchedRidge"):
        features, m = _feature_map(SUBJECTS[subject][0](n, d))
        yield ridge(subject, "SciPy", partial(plain.feature_weights(X, features.fit(X).transform), Q), 2 * n * m * q)
    graph = KNeighborsRegressor(7).fit(X, T).kneighbors_graph
    yield cell("Neighbors", "scikit-learn", lambda: (graph(Q) / 7).toarray())
    yield cell("NadarayaWatson", "NumPy", partial(plain.KernelAverage().fit(X, T).weights, Q))
    yield cell("Forest", "SciPy", partial(plain.leaf_weights(SUBJECTS["Forest"][0](n, d).estimator.fit(X, T), X), Q))


def searches(size):
    base, regs = {"small": 80, "usual": 230, "large": 2300}[size], np.logspace(-6, 0, 7)

    def cell(subject, key, values, peer_key=None, scale=1, n=base, d=13):
        """``scale`` turns our values into the peer's. Without a ``peer_key``, the peer has a search of its own."""
        X, T, Q, truth = data(n, d, 5, 500, F64)
        regressor, theirs = SUBJECTS[subject][0](n, d), [scale * value for value in values]
        if peer_key:
            peer = GridSearchCV(PEERS[subject](regressor, n, d, 5, 0)[1], {peer_key: theirs})
        elif subject == "LinearRidge":
            peer = RidgeCV(theirs)
        else:
            peer = make_pipeline(_feature_map(regressor)[0], RidgeCV(theirs))
        ours = StructuredPredictorCV(Reals(), regressor, {f"regressor__{key}": values})
        sides = partial(ours.fit, X, T), "`GridSearchCV`" if peer_key else "`RidgeCV`", partial(peer.fit, X, T)

        def error(model):
            return np.mean((model.predict(Q) - truth) ** 2)

        return Cell(subject, "search", size, _describe(n, d, 5, F64), *sides, 0, error, wraps=subject == "Forest")

    yield cell("KernelRidge", "reg", regs, "alpha", base)
    yield cell("LinearRidge", "reg", regs, scale=20 * base, n=20 * base, d=130)
    for subject in ("NystromRidge", "FourierRidge", "SketchedRidge"):
        yield cell(subject, "reg", regs, scale=4 * base, n=4 * base)
    yield cell("OperatorKernelRidge", "reg", regs[3:], "reg", n=base // 2)
    yield cell("Neighbors", "n_neighbors", [1, 3, 9, 27], "n_neighbors")
    yield cell("NadarayaWatson", "kernel__gamma", [1.0, 3.0, 9.0, 27.0], "gamma")
    yield cell("Forest", "estimator__min_samples_leaf", [2, 8], "min_samples_leaf")


GROUPS = {f"{subject} {size}": partial(fits, subject, size) for subject in SUBJECTS for size in SUBJECTS[subject][1]}
GROUPS |= {f"{kind.__name__} {size}": partial(kind, size) for kind in (weights, searches) for size in SIZES}
