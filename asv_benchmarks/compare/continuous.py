"""Continuous decoders beside geomstats, pyriemann and POT, and their accuracy beside plain kernel ridge."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize

from structkit import StructuredPredictorCV
from structkit.datasets import load_connectomes, load_usps
from structkit.kernels import Gaussian
from structkit.operators import ConditionalCovariance, Covariance
from structkit.regressors import KernelRidge
from structkit.spaces import KL, SPD, Cauchy, Objects, OutputKernel, Reals, Simplex, Sphere, Wasserstein

from ._table import Row, best_times, main, speed_row


def _beside(work: str, space: Any, Y: np.ndarray, weights: np.ndarray, name: str, mean: Callable, few: int) -> Row:
    """The peer solves only the first ``few`` queries, one by one, and its time is scaled up."""
    space.aggregate(Y, weights[:1])
    theirs = []

    def peer() -> None:
        theirs[:] = map(mean, weights[:few])

    times = best_times(partial(space.aggregate, Y, weights), peer, repeats=2)
    found, info = space.aggregate(Y, weights, return_info=True)
    ours, peers = (
        np.array([row @ space.evaluate(Y, np.broadcast_to(z, Y.shape)) for row, z in zip(weights, Z, strict=False)])
        for Z in (found[:few], theirs)
    )
    note = (
        f"peer timed on {few} queries; objective on those at most {(ours / peers - 1).max():+.0e} relative; "
        f"{info.converged.mean():.0%} converged"
    )
    return speed_row(work, times[0], name, times[1] * len(weights) / few, note)


def sphere() -> Iterator[Row]:
    """A cap of the sphere, and all of it, where there are many local minima."""
    np.trapz = np.trapezoid  # noqa: NPY201 (geomstats still imports the old name)
    from geomstats.geometry.hypersphere import Hypersphere
    from geomstats.learning.frechet_mean import FrechetMean

    logging.disable(logging.WARNING)  # one line for each mean that geomstats gives up on
    random, estimator = np.random.default_rng(0), FrechetMean(Hypersphere(2))
    for kind, pole in (("clustered", 3.0), ("spread", 1.0), ("uniform", 0.0)):
        Y, weights = normalize(random.normal(size=(500, 3)) + np.eye(3)[2] * pole), random.dirichlet(np.ones(500), 1000)
        work = f"1000 means of 500 {kind} points on the sphere"
        yield _beside(
            work, Sphere(), Y, weights, "geomstats", lambda w, Y=Y: estimator.fit(Y, weights=w).estimate_, 100
        )


def spd() -> Iterator[Row]:
    """Wishart matrices."""
    from pyriemann.geometry.mean import mean_riemann

    random = np.random.default_rng(0)
    for q, n, d in ((200, 300, 5), (20, 100, 30), (4, 30, 100)):
        roots, weights = random.normal(size=(n, d, 2 * d)), random.dirichlet(np.ones(n), q)
        Y = roots @ roots.mT
        work = f"{q} means of {n} SPD matrices, {d} x {d}"
        yield _beside(work, SPD(), Y, weights, "pyriemann", lambda w, Y=Y: mean_riemann(Y, sample_weight=w), q // 4)


def barycentres() -> Iterator[Row]:
    """Squared distances between bins in [0, 1], with an entropy of 0.01.

    POT's objective differs from ours by a constant, so both seek one minimiser. Its plain solver is far faster than
    the one in the log domain, but underflows when the entropy is small.
    """
    from ot.bregman import barycenter

    random, x = np.random.default_rng(0), np.linspace(0, 1, 32)
    Y, weights, cost = random.dirichlet(np.ones(32), 200), random.dirichlet(np.ones(200), 200), (x[:, None] - x) ** 2
    space, work = Simplex(Wasserstein(cost, epsilon=0.01)), "200 entropic barycentres of 200 histograms, 32 bins"
    for method, few in (("sinkhorn_log", 2), ("sinkhorn", 50)):
        mean = partial(barycenter, Y.T, cost, 0.01, method=method)
        yield _beside(work, space, Y, weights, f"POT {method}", lambda w, mean=mean: mean(weights=w), few)


def _tuned(space: Any, X: np.ndarray, Y: np.ndarray, **options: Any) -> StructuredPredictorCV:
    """Every model here has a Gaussian kernel, and tunes its width and penalty by its own held-out loss."""
    return StructuredPredictorCV(space, KernelRidge(Gaussian(), **options)).fit(X, Y)


def robust() -> Iterator[Row]:
    """sin(6 pi x) with noise of deviation 0.1, and a tenth of the points shifted by up to 10."""
    grid, errors = np.linspace(-1, 1, 1000)[:, None], []
    for seed in range(3):
        random = np.random.default_rng(seed)
        X = random.uniform(-1, 1, (1000, 1))
        y = np.sin(6 * np.pi * X[:, 0]) + 0.1 * random.normal(size=1000)
        y += (random.random(1000) < 0.1) * random.uniform(-10, 10, 1000)
        models = [_tuned(Reals(loss), X, y) for loss in (Cauchy(), "squared")]
        errors.append([np.mean((model.predict(grid) - np.sin(6 * np.pi * grid[:, 0])) ** 2) ** 0.5 for model in models])
    ours, ridge = np.mean(errors, axis=0)
    yield Row("Sine with outliers, RMS error", f"Cauchy {ours:.3f}", f"ridge {ridge:.3f}", f"{ours / ridge:.2f} of it")


def _on_the_cone(X: np.ndarray, Y: np.ndarray, queries: np.ndarray) -> list[np.ndarray]:
    """Ridge on the entries, its eigenvalues raised to 1e-12 of the largest, or to the least seen in training."""
    found = _tuned(Reals(), X, Y.reshape(len(Y), -1)).predict(queries).reshape(-1, *Y.shape[1:])
    values, vectors = np.linalg.eigh(found)
    floors = 1e-12 * np.abs(values).max(axis=1, keepdims=True), np.linalg.eigvalsh(Y).min()
    return [(vectors * np.maximum(values, floor)[:, None]) @ vectors.mT for floor in floors]


def _geodesic_losses(X: np.ndarray, Y: np.ndarray, train: Any, test: Any) -> list[float]:
    found = [_tuned(SPD(loss), X[train], Y[train]).predict(X[test]) for loss in ("affine", "log_euclidean")]
    return [SPD().evaluate(Y[test], Z).mean() for Z in (*found, *_on_the_cone(X[train], Y[train], X[test]))]


def _geodesic_row(work: str, losses: Any) -> Row:
    affine, logs, projected, floored = losses
    ours = f"affine {affine:.3g}; log-Euclidean {logs:.3g}"
    return Row(work, ours, f"projected ridge {projected:.3g}", f"ridge floored at the least eigenvalue {floored:.3g}")


def inversion() -> Iterator[Row]:
    """Random eigenvectors and eigenvalues uniform up to 10: 1000 matrices to train on and 200 to test."""
    random = np.random.default_rng(0)
    rotations = np.linalg.qr(random.normal(size=(1200, 5, 5)))[0]
    A = (rotations * random.uniform(0, 10, (1200, 1, 5))) @ rotations.mT
    losses = _geodesic_losses(A.reshape(1200, -1), np.linalg.inv(A), slice(1000), slice(1000, None))
    yield _geodesic_row("Inverting 5 x 5 matrices, geodesic loss", losses)


def connectomes(data: Path) -> Iterator[Row]:
    """The correlations among the last 14 regions from those among the first 14, on 5 folds."""
    matrices = load_connectomes(data / "connectomes").data
    X, Y = matrices[:, :14, :14].reshape(len(matrices), -1), matrices[:, 14:, 14:]
    losses = [_geodesic_losses(X, Y, *fold) for fold in KFold(5, shuffle=True, random_state=0).split(X)]
    yield _geodesic_row("Connectomes, geodesic loss", np.mean(losses, axis=0))


def _halves(data: Path) -> list[np.ndarray]:
    """Upper and lower halves, in [0, 1], of the first 1000 training digits and of the test digits."""
    train, test = ((load_usps(data / "usps" / name).data + 1) / 2 for name in ("zip.train.gz", "zip.test.gz"))
    return [*np.hsplit(train[:1000], 2), *np.hsplit(test, 2)]


def preimages(data: Path) -> Iterator[Row]:
    """The loss of a Gaussian output kernel with a squared width of 10."""
    X, Y, queries, truth = _halves(data)
    loss = OutputKernel(Gaussian(1 / 20))
    candidate, ridge, ours = (
        Objects(loss).evaluate(truth, _tuned(space, X, Y).predict(queries)).mean()
        for space in (Objects(loss), Reals(bounds=(0, 1)), Objects(loss, preimage=True, bounds=(0, 1)))
    )
    peers = f"best candidate {candidate:.3f}", f"ridge on pixels {ridge:.3f}"
    yield Row("USPS halves, Gaussian loss", f"pre-image {ours:.3f}", *peers)


def operator_preimages(data: Path) -> Iterator[Row]:
    """The same under the covariance operators."""
    X, Y, queries, truth = _halves(data)
    space = Objects(OutputKernel(Gaussian(1 / 20)), preimage=True, bounds=(0, 1))
    for operator in (Covariance(), ConditionalCovariance()):
        model = _tuned(space, X, Y, operator=operator)
        ours, candidate = (space.evaluate(truth, model.predict(queries, Z)).mean() for Z in (None, Y))
        yield Row(f"USPS halves, {type(operator).__name__}", f"pre-image {ours:.3f}", f"best candidate {candidate:.3f}")


def histograms(data: Path) -> Iterator[Row]:
    """Lower halves as shares of their ink. Each decoder is tuned on its own loss, and scored on every loss."""
    X, Y, queries, truth = _halves(data)
    inked = truth.any(axis=1)
    Y, truth, queries = normalize(Y, "l1"), normalize(truth[inked], "l1"), queries[inked]
    spaces: dict[str, Any] = {name: Simplex(name) for name in ("hellinger", "kl", "fisher", "wasserstein")}
    kernel = Gaussian(1 / (2 * Y.var(axis=0).sum()))
    spaces["gaussian"] = Objects(OutputKernel(kernel), preimage=True, bounds=(0, 1))
    models = {name: _tuned(space, X, Y) for name, space in spaces.items()}
    found = {name: model.predict(queries) for name, model in models.items()}
    for name, space in spaces.items():
        # A pre-image is not held to a sum of 1, which the other losses need.
        losses = {
            other: space.evaluate(truth, Z if other == name else normalize(Z, "l1")).mean()
            for other, Z in found.items()
        }
        ours, rival = losses.pop(name), min(losses, key=losses.__getitem__)
        verdict = "wins" if ours < losses[rival] else "LOSES"
        yield Row(f"USPS histograms, {name} loss", f"{ours:.4g}", f"decoded for {rival} {losses[rival]:.4g}", verdict)
    grid = {"space__loss__floor": np.logspace(-8, -3, 11), "regressor__reg": np.logspace(-5, -2, 7)}
    model = StructuredPredictorCV(Simplex(KL()), models["kl"].regressor_, grid).fit(X, Y)
    yield Row(
        "USPS histograms, kl loss, floor tuned too",
        f"{Simplex('kl').evaluate(truth, model.predict(queries)).mean():.4g}",
        "",
    )


if __name__ == "__main__":
    main(
        [sphere, spd, barycentres, robust, inversion],
        [connectomes, preimages, operator_preimages, histograms],
    )
