"""Draw the excess risk under its bounds, for the theory page: ``python docs/images/excess_risk.py``."""

from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from structkit import theory
from structkit.regressors import LinearRidge
from structkit.spaces import Multilabel

PICTURE = Path(__file__).with_name("excess-risk.png")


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
        print(f"n = {n:,}: excess risk " + "{:.2g}, bounds {:.2g}, {:.2g}, {:.3g}".format(*table[-1]))
    _draw(sizes, np.transpose(table))


def _draw(sizes, curves):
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


if __name__ == "__main__":
    excess_risk()
