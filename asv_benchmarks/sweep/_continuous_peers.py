"""Encodings, decoders and losses for the continuous spaces, from NumPy, SciPy, pyriemann and POT."""

from functools import cache

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

from ..benchmarks._spaces import OUTPUT_GAMMA, ratio_exp, ratio_log
from ._plain import Code, least, then_training_outputs


def _unit(vectors):
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


def vectors(Y):
    return Code(Y, np.asarray, then_training_outputs(Y, np.asarray, lambda G: (Y * Y).sum(axis=1) / 2 - G @ Y.T))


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
    table = cache(lambda: cdist(Y, Y, "cityblock"))
    return Code(None, decode, then_training_outputs(Y, decode, lambda W: W @ table()))


def arcs(y, z):
    gaps = np.abs(y - z) % (2 * np.pi)
    return np.minimum(gaps, 2 * np.pi - gaps) ** 2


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

    table = cache(lambda: arcs(y[:, None], y))
    return Code(None, decode, then_training_outputs(y, decode, lambda W: W @ table()))


def squared_angles(Y, Z):
    return np.arccos(np.einsum("ij,ij->i", Y, Z).clip(-1, 1)) ** 2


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

    table = cache(lambda: np.arccos((Y @ Y.T).clip(-1, 1)) ** 2)
    return Code(None, decode, then_training_outputs(Y, decode, lambda W: W @ table()))


def matrices(Y):
    """Negative weights can make pyriemann fail, so those outputs are dropped."""
    from pyriemann.geometry.mean import mean_riemann

    def decode(W):
        return np.array([mean_riemann(Y[row > 0], sample_weight=row[row > 0]) for row in W])

    @cache
    def table():
        upper = np.zeros((len(Y), len(Y)))
        for i, whitener in enumerate(np.linalg.inv(np.linalg.cholesky(Y[:-1]))):
            upper[i, i + 1 :] = (np.log(np.linalg.eigvalsh(whitener @ Y[i + 1 :] @ whitener.T)) ** 2).sum(axis=1)
        return upper + upper.T

    return Code(None, decode, then_training_outputs(Y, decode, lambda W: W @ table()))


def affine_loss(Y, Z):
    from pyriemann.geometry.distance import distance_riemann

    return distance_riemann(Y, Z, squared=True)


def _apply(function, matrices):
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[:, None]) @ vectors.mT


def logarithms(Y):
    def decode(G):
        return _apply(np.exp, G.reshape(-1, *Y.shape[1:]))

    T = _apply(np.log, Y).reshape(len(Y), -1)
    return Code(T, decode, then_training_outputs(Y, decode, lambda G: (T * T).sum(axis=1) / 2 - G @ T.T))


def log_euclidean_loss(Y, Z):
    return ((_apply(np.log, Y) - _apply(np.log, Z)) ** 2).sum(axis=(1, 2))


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

    table = cache(lambda: np.array([ratio_loss(y, Y) for y in Y]))
    return Code(None, decode, then_training_outputs(Y, decode, lambda W: W @ table()))


def ratio_loss(Y, Z):
    velocities = ratio_log(Z, Y)
    return np.einsum("ij,ij->i", velocities, velocities)


def roots(Y):
    def decode(G):
        return _unit(G.clip(0)) ** 2

    T = np.sqrt(Y)
    return Code(T, decode, then_training_outputs(Y, decode, lambda G: -G @ T.T))


def hellinger(Y, Z):
    gaps = np.sqrt(Y) - np.sqrt(Z)
    return np.einsum("ij,ij->i", gaps, gaps)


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

    def risks(W):
        """Up to a constant, from the integral of the summed quantile function above each level."""
        found, above = np.empty(W.shape), np.empty(len(order))
        for row, out in zip(W, found, strict=True):
            above[order[::-1]] = (row[owners].cumsum() * widths)[::-1].cumsum()
            out[:] = -2 * above.reshape(len(Y), -1).sum(axis=1)
        return found + Y @ np.arange(m) ** 2

    return Code(None, decode, then_training_outputs(Y, decode, risks))


def transport_loss(Y, Z):
    from ot import wasserstein_1d

    bins = np.broadcast_to(np.arange(float(Y.shape[1]))[:, None], Y.T.shape)
    return wasserstein_1d(bins, bins, Y.T, Z.T, p=2, require_sort=False)


def candidates(Y):
    """Input-output kernel regression."""
    table = cache(lambda: rbf_kernel(Y, gamma=OUTPUT_GAMMA))
    return Code(None, lambda W: Y[(W @ table()).argmax(axis=1)], lambda W: Y[least(-W @ table())])


def kernel_loss(Y, Z):
    gaps = Y - Z
    return 2 - 2 * np.exp(-OUTPUT_GAMMA * np.einsum("ij,ij->i", gaps, gaps))
