"""Conformal coverage, the excess risk under its bounds (with the picture in the docs), and model files."""

import os
import pickle
import tempfile
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.preprocessing import normalize

from structkit import StructuredPredictor, theory
from structkit._models.conformal import ConformalPredictor
from structkit.datasets import make_multilabel, make_rankings
from structkit.io import load, save
from structkit.regressors import KernelRidge, LinearRidge, NadarayaWatson
from structkit.spaces import Multilabel, Rankings, Sphere

from ._table import Row, best_times, main, speed_row

PICTURE = Path(__file__).parents[2] / "docs" / "images" / "excess-risk.png"


def _directions(n):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n, 3))
    return X, normalize(np.column_stack([X[:, :2], np.ones(n)]) + (0.2 + 0.18 * X[:, 2:]) * rng.normal(size=(n, 3)))


def coverage():
    """Each of 40 draws has its own 500 training, 199 calibration and 300 test rows."""
    draws, size = 40, 999
    for name, space, (X, Y) in [
        ("8 labels, F1", Multilabel("f1"), make_multilabel(draws * size)),
        ("6 items, Kendall", Rankings(), make_rankings(draws * size)),
        ("Sphere", Sphere(), _directions(draws * size)),
    ]:
        found = []
        for rows in np.arange(draws * size).reshape(draws, size):
            seen, new = np.split(rows, [699])
            model = ConformalPredictor(StructuredPredictor(space), 0.9, calibration_size=199).fit(X[seen], Y[seen])
            losses = model.estimator_.evaluate(X[new], Y[new])
            sizes = [np.nan] if isinstance(space, Sphere) else list(map(len, model.predict_set(X[new[:50]])))
            inside = model.covers(X[new], Y[new]).mean()
            found.append([(losses <= model.radius_).mean(), inside, model.radius_, np.mean(sizes)])
        mean, error = np.mean(found, axis=0), np.std(found, axis=0, ddof=1) / np.sqrt(draws)
        shares = f"within the radius {mean[0]:.3f} ± {error[0]:.3f}, in the set {mean[1]:.3f} ± {error[1]:.3f}"
        yield Row(name, shares, "", f"radius {mean[2]:.3f}, set size {mean[3]:.1f}")


def excess_risk():
    """Label sets under F1, drawn from a mixture whose proportions are the input. Writes the picture."""
    rng, sets = np.random.default_rng(0), np.array(list(product([0, 1], repeat=4)))
    space, sources = Multilabel("f1"), rng.dirichlet(np.full(len(sets), 0.3), 5)
    T = space.fit_encode(sets)
    # E[encode(y) | x] = x @ W exactly, and ||x|| <= 1.
    W, losses, largest = sources @ T, space.risk(T, sets), np.linalg.norm(T, axis=1).max()
    queries = rng.dirichlet(np.full(5, 0.5), 5000)
    risks, sizes, table = queries @ sources @ losses, 4 ** np.arange(2, 10), []
    for n in sizes.tolist():
        measured = []
        for _ in range(10):
            X = rng.dirichlet(np.full(5, 0.5), n)
            drawn = ((X @ sources).cumsum(axis=1) < rng.uniform(size=(n, 1))).sum(axis=1)
            # The space was fitted on all sets, so that every sample size has the same encoding.
            G = LinearRidge(reg=theory.penalty_schedule(n), fit_intercept=False).fit(X, T[drawn]).predict(queries)
            chosen = space.decode(G) @ 2 ** np.arange(4)[::-1]
            excess = (risks[np.arange(len(G)), chosen] - risks.min(axis=1)).mean()
            measured.append([excess, theory.excess_risk_bound(space, ((G - queries @ W) ** 2).sum(axis=1).mean())])
        # The last column of the encoding is a constant 1, which adds nothing to the variance.
        norm = np.linalg.norm(W)
        expected = theory.expected_learning_bound(space, n, norm=norm, variance=largest**2 - 1)
        table.append(
            [*np.mean(measured, axis=0), expected, theory.learning_bound(space, n, norm=norm, target_bound=largest)]
        )
        yield Row(
            f"n = {n:,}", f"excess risk {table[-1][0]:.2g}", "", "bounds {:.2g}, {:.2g}, {:.3g}".format(*table[-1][1:])
        )
    _draw(sizes, np.transpose(table))


def _draw(sizes, curves):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    ax = figure.subplots()
    names = ["measured excess risk", "excess_risk_bound", "expected_learning_bound", "learning_bound"]
    for curve, name, style in zip(curves, names, ["o-", "s--", "--", ":"], strict=True):
        (line,) = ax.loglog(sizes, curve, style, markersize=4)
        ax.annotate(
            name, (sizes[-1], curve[-1]), (8, 0), textcoords="offset points", va="center", color=line.get_color()
        )
    ax.set(xlabel="training rows", ylabel="F1 loss above the optimum")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.3)
    figure.savefig(PICTURE, dpi=100)


def model_files():
    rng = np.random.default_rng(0)
    for n, d in [(200, 10), (1000, 1000), (10_000, 1000), (50_000, 1000)]:
        regressor = KernelRidge() if n < 1000 else NadarayaWatson()  # it keeps its inputs
        model = StructuredPredictor(Multilabel(), regressor).fit(rng.random((n, d)), rng.random((n, 8)) < 0.3)
        with tempfile.TemporaryDirectory() as folder:
            yield from _files(model, Path(folder, "model"), Path(folder, "pickle"))


def _files(model, ours, theirs):
    def dump():
        with theirs.open("wb") as file:
            pickle.dump(model, file, protocol=5)
            file.flush()
            os.fsync(file.fileno())  # as save does

    def undump():
        with theirs.open("rb") as file:
            pickle.load(file)

    times = best_times(
        lambda: save(model, ours), dump, lambda: load(ours), undump, lambda: load(ours, mmap=True), repeats=5
    )
    size = f"{ours.stat().st_size / 1e6:.3g} MB"
    for work, call, own, other in [
        ("save", lambda: save(model, ours), *times[:2]),
        ("load", lambda: load(ours), *times[2:4]),
        ("load with mmap", lambda: load(ours, mmap=True), times[4], times[3]),
    ]:
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield speed_row(f"{work}, {size}", own, "pickle", other, f"allocates {peak / 1e6:.3g} MB")


if __name__ == "__main__":
    main([coverage, excess_risk, model_files])
