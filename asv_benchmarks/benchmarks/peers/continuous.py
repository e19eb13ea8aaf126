"""Encodings and decoders for the continuous spaces, from NumPy, SciPy, pyriemann and POT."""

import numpy as np
from scipy.optimize import isotonic_regression
from sklearn.metrics.pairwise import rbf_kernel

from ..data import OUTPUT_GAMMA, ratio_exp, ratio_log
from .plain import Code


def _unit(vectors):
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


def vectors(Y):
    return Code(Y, np.asarray)


def medians(Y):
    """Under signed weights the risk has many minima, so it is summed up along each sorted coordinate."""
    orders = Y.T.argsort(axis=1)

    def along(W, order, values):
        """The risk at each of the sorted values, less that at the first."""
        slopes = W[:, order[:-1]].cumsum(axis=1) - 0.5
        risks = np.zeros(W.shape)
        np.cumsum(slopes * np.diff(values), axis=1, out=risks[:, 1:])
        return risks

    def decode(W):
        return np.column_stack([values[along(W, order, values).argmin(axis=1)] for order, values in columns])

    columns = list(zip(orders, np.take_along_axis(Y.T, orders, 1), strict=True))
    return Code(None, decode)


def angles(y):
    """The mean of each unrolling of the circle, kept to the arc on which that unrolling holds."""
    turn = 2 * np.pi
    order = y.argsort()
    starts, growth = y[order] + np.pi, turn * (2 * y[order] + turn)

    def decode(W):
        moved = W[:, order]
        means, squares = (W @ y)[:, None] + turn * moved.cumsum(axis=1), (moved * growth).cumsum(axis=1)
        points = means.clip(starts, np.append(starts[1:], starts[0] + turn))
        return points[np.arange(len(W)), (squares + points * (points - 2 * means)).argmin(axis=1)] % turn

    return Code(None, decode)


def directions(Y):
    """Karcher's iteration on all unfinished queries at once, which is several times faster than geomstats."""

    def decode(W):
        Z, rows = _unit(W @ Y), np.arange(len(W))
        for _ in range(100):
            cosines = (Z[rows] @ Y.T).clip(-1 + 1e-7, 1 - 1e-7)
            pulls = (W[rows] * np.arccos(cosines) / np.sqrt(1 - cosines**2)) @ Y
            steps = pulls - np.einsum("ij,ij->i", pulls, Z[rows])[:, None] * Z[rows]
            Z[rows] = _unit(Z[rows] + steps)
            if not len(rows := rows[np.linalg.norm(steps, axis=1) > 1e-6]):
                break
        return Z

    return Code(None, decode)


def matrices(Y):
    """Negative weights can make pyriemann fail, so those outputs are dropped."""
    from pyriemann.geometry.mean import mean_riemann

    def decode(W):
        return np.array([mean_riemann(Y[row > 0], sample_weight=row[row > 0]) for row in W])

    return Code(None, decode)


def _apply(function, matrices):
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[:, None]) @ vectors.mT


def logarithms(Y):
    def decode(G):
        return _apply(np.exp, G.reshape(-1, *Y.shape[1:]))

    T = _apply(np.log, Y).reshape(len(Y), -1)
    return Code(T, decode)


def ratios(Y):
    """Karcher's iteration through the manifold's own maps, from each query's heaviest output. It has no restarts."""

    def decode(W):
        Z, rows = Y[W.argmax(axis=1)], np.arange(len(W))
        for _ in range(100):
            steps = (W[rows, None] @ ratio_log(Z[rows, None], Y))[:, 0]
            Z[rows] = ratio_exp(Z[rows], steps)
            if not len(rows := rows[np.linalg.norm(steps, axis=1) > 1e-6]):
                break
        return Z

    return Code(None, decode)


def roots(Y):
    def decode(G):
        return _unit(G.clip(0)) ** 2

    T = np.sqrt(Y)
    return Code(T, decode)


def quantiles(Y):
    """The weighted sum of the quantile functions, made monotone and rounded to the bins."""
    m, levels = Y.shape[1], Y.cumsum(axis=1)[:, :-1].ravel()
    order = levels.argsort()
    owners, widths = order // (m - 1), np.diff(levels[order], append=1).clip(1e-300)

    def barycentre(row):
        bins = isotonic_regression(row[owners].cumsum(), weights=widths).x.round().clip(0, m - 1)
        return np.bincount(bins.astype(int), widths, m) + levels[order[0]] * (np.arange(m) == 0)

    def decode(W):
        return np.array(list(map(barycentre, W)))

    return Code(None, decode)


def candidates(Y):
    """Input-output kernel regression."""
    return Code(None, lambda W: Y[(W @ rbf_kernel(Y, gamma=OUTPUT_GAMMA)).argmax(axis=1)])


def entropic_barycentres(Y, cost, epsilon):
    """POT's plain solver, which is far faster than the one in the log domain. It takes no negative weights."""
    from ot.bregman import barycenter

    def mean(row):
        found = barycenter(Y[row > 0].T, cost, epsilon, weights=row[row > 0] / row[row > 0].sum())
        return found / found.sum()

    return Code(None, lambda W: np.array(list(map(mean, W))))
