"""The search and the approximate, linear and local regressors against scikit-learn and himalaya."""

import numpy as np
from scipy import sparse
from sklearn import kernel_ridge
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, RepeatedKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit.datasets import load_label_ranking
from structkit.kernels import Gaussian
from structkit.operators import Covariance
from structkit.regressors import (
    Forest,
    FourierRidge,
    KernelRidge,
    LinearRidge,
    NadarayaWatson,
    Neighbors,
    NystromRidge,
    OperatorKernelRidge,
    SketchedRidge,
)
from structkit.spaces import Multilabel, Rankings

from ._table import Row, best_times, main, seconds, speed_row
from .ridge import in_new_process, problem


def penalties():
    from himalaya.kernel_ridge import KernelRidgeCV

    X, T, Q, held_out = problem(3000, 64)
    Y, regs = 1.0 * (T > 0), np.logspace(-7, -1, 10)
    ours = StructuredPredictorCV(Multilabel(), KernelRidge(Gaussian(1 / 64)), {"regressor__reg": regs})
    grid = GridSearchCV(kernel_ridge.KernelRidge(kernel="rbf", gamma=1 / 64), {"alpha": 3000 * regs})
    himalaya = KernelRidgeCV(3000 * regs, kernel="rbf", kernel_params={"gamma": 1 / 64})
    time = best_times(lambda: ours.fit(X, Y))[0]
    for name, peer in (("`GridSearchCV`", grid), ("himalaya", himalaya)):
        # The peers have no intercept, so they get labels of -1 and 1.
        peer_time = best_times(lambda peer=peer: peer.fit(X, 2 * Y - 1), repeats=1)[0]
        theirs = np.mean((peer.predict(Q) > 0) != (held_out > 0))
        note = f"Hamming {-ours.score(Q, held_out > 0):.4f} against {theirs:.4f}"
        yield speed_row("Search over 10 penalties, n = 3000, d = 64, 20 labels", time, name, peer_time, note)


def default_search():
    X, T, _, _ = problem(5000, 64)
    ours, peer = StructuredPredictorCV(Multilabel()), kernel_ridge.KernelRidge(kernel="rbf")
    time, one_fit = best_times(lambda: ours.fit(X, T > 0), repeats=1)[0], best_times(lambda: peer.fit(X, T > 0))[0]
    note = f"{time / one_fit:.1f} fits, for {len(ours.cv_results_['params'])} settings"
    yield Row("The default search, n = 5000", seconds(time), f"one scikit-learn fit {seconds(one_fit)}", note)


def _fits(work, ours, name, peer, X, T, Q, held_out, repeats=1):
    ours.fit(X[:3000], T[:3000])
    times = best_times(lambda: ours.fit(X, T), lambda: peer.fit(X, T), repeats=repeats)
    errors = [np.mean((model.predict(Q) - held_out) ** 2) for model in (ours, peer)]
    return speed_row(work, times[0], name, times[1], "squared error {:.4f} against {:.4f}".format(*errors))


def nystrom():
    ours = NystromRidge(Gaussian(1 / 32), n_centers=2000, reg=1e-6, random_state=0)
    peer = make_pipeline(Nystroem(gamma=1 / 32, n_components=2000, random_state=0), Ridge(alpha=0.1))
    work = "`NystromRidge` fit, n = 100,000, d = 32, 2000 centres"
    yield _fits(work, ours, "`Nystroem` + `Ridge`", peer, *problem(100_000, 32))


def million():
    script = """
import time, numpy as np
from structkit.regressors import NystromRidge
X, T = (np.random.default_rng(width).normal(size=({n}, width)) for width in (32, 20))
NystromRidge(n_centers=2000, random_state=0).fit(X, T)
"""
    for n in (100_000, 1_000_000):
        time, peak = in_new_process(script.format(n=n))
        yield Row(
            f"The same at n = {n:,}, whole process",
            seconds(time),
            "",
            f"{(peak - 416 * n) / 1e6:.0f} MB beyond the data",
        )


def fourier():
    ours = FourierRidge(Gaussian(1 / 32), n_components=2000, reg=1e-6, random_state=0)
    peer = make_pipeline(RBFSampler(gamma=1 / 32, n_components=2000, random_state=0), Ridge(alpha=0.1))
    work = "`FourierRidge` fit, n = 100,000, d = 32, 2000 features"
    yield _fits(work, ours, "`RBFSampler` + `Ridge`", peer, *problem(100_000, 32))


def linear():
    for n, d in ((500, 20), (100_000, 100), (2000, 5000)):
        work = f"`LinearRidge` fit, n = {n:,}, d = {d}"
        yield _fits(work, LinearRidge(reg=1 / n), "`Ridge`", Ridge(), *problem(n, d, q=1000), repeats=3)
    rng = np.random.default_rng(0)
    X = sparse.random_array((51_000, 20_000), density=1e-3, format="csr", rng=rng)
    T = X @ rng.normal(size=(20_000, 20)) + rng.normal(size=(51_000, 20))
    parts = X[:50_000], T[:50_000], X[50_000:], T[50_000:]
    yield _fits("`LinearRidge` fit, sparse 50,000 x 20,000", LinearRidge(reg=2e-5), "`Ridge`", Ridge(), *parts)


def neighbours():
    for n, d, q in ((500, 20, 500), (20_000, 4, 10_000), (20_000, 64, 10_000)):
        yield _neighbours(*problem(n, d, q=q)[:3])


def _neighbours(X, T, Q):
    times = best_times(lambda: Neighbors(10).fit(X, T).predict(Q), lambda: KNeighborsRegressor(10).fit(X, T).predict(Q))
    work = "`Neighbors` fit plus predict, n = {:,}, d = {}".format(*X.shape)
    return speed_row(work, times[0], "`KNeighborsRegressor`", times[1])


def costs():
    """Every regressor with its defaults, on one problem."""
    X, T, Q, held_out = problem(5000, 16)
    exact = [KernelRidge(), KernelRidge(operator=Covariance()), KernelRidge(filter="landweber"), OperatorKernelRidge()]
    approximate = [kind(random_state=0) for kind in (NystromRidge, FourierRidge, SketchedRidge)]
    for regressor in [*exact, *approximate, LinearRidge(), Neighbors(), NadarayaWatson(), Forest(random_state=0)]:
        model = StructuredPredictor(Multilabel(), regressor).fit(X[:300], T[:300] > 0)
        fit, predict = best_times(lambda m=model: m.fit(X, T > 0), lambda m=model: m.predict(Q), repeats=1)
        note = f"Hamming {-model.score(Q, held_out > 0):.3f}"
        yield Row(f"`{regressor!r}`", f"fit {seconds(fit)}, predict {seconds(predict)}", "", note)


def label_ranking(data):
    """Mean Kendall tau over 5 repeats of 10 folds, with the default search inside each."""
    space, table = Rankings("kendall"), []
    for name in ("authorship", "glass", "iris", "vehicle", "vowel", "wine"):
        bunch, taus = load_label_ranking(data / "label-ranking" / f"{name}.txt"), []
        X, Y = bunch.data, bunch.target
        for train, test in RepeatedKFold(n_splits=10, n_repeats=5, random_state=0).split(X):
            ours = make_pipeline(StandardScaler(), StructuredPredictorCV(space)).fit(X[train], Y[train])
            forest = RandomForestRegressor(random_state=0).fit(X[train], Y[train]).predict(X[test])
            predictions = ours.predict(X[test]), forest.argsort(axis=1).argsort(axis=1) + 1
            taus.append([1 - 2 * space.evaluate(Y[test], ranks).mean() for ranks in predictions])
        table.append(np.mean(taus, axis=0))
        yield Row(f"Kendall's tau, {name}", f"{table[-1][0]:.3f}", f"forest on ranks {table[-1][1]:.3f}")
    means = np.mean(table, axis=0)
    yield Row("Kendall's tau, mean of the six", f"{means[0]:.4f}", f"forest on ranks {means[1]:.4f}")


CASES = [penalties, default_search, nystrom, million, fourier, linear, neighbours, costs]
DATA_CASES = [label_ranking]

if __name__ == "__main__":
    main(CASES, DATA_CASES)
