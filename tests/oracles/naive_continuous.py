"""Slow, obvious twins of the continuous losses, and cases to try them on."""

import numpy as np
from scipy import linalg, optimize, special


def signed_weights(rng, q, n, deviation=0.5):
    """Rows that sum to 1."""
    weights = rng.normal(size=(q, n)) * deviation
    return weights + (1 - weights.sum(axis=1, keepdims=True)) / n


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def spd_matrices(rng, n, d, condition=20.0):
    rotations = np.linalg.qr(rng.normal(size=(n, d, d)))[0]
    values = condition ** rng.uniform(size=(n, d))
    values[:, 0], values[:, -1] = 1, condition
    return (rotations * values[:, None]) @ rotations.mT


def affine_distance(y, z):
    return (np.log(linalg.eigvalsh(y, z)) ** 2).sum()


def simplex_grid(side):
    """Histograms of three bins whose shares are multiples of 1 / side."""
    return np.array([(i, j, side - i - j) for i in range(side + 1) for j in range(side + 1 - i)]) / side


def transport_cost(y, z, cost):
    m = len(y)
    sums = np.vstack([np.kron(np.eye(m), np.ones(m)), np.kron(np.ones(m), np.eye(m))])
    return optimize.linprog(cost.ravel(), A_eq=sums, b_eq=np.concatenate([y, z])).fun


def entropic_cost(y, z, cost, epsilon, iterations=300):
    """Plain Sinkhorn, for batches that broadcast against each other."""
    kernel, (y, z) = np.exp(-cost / epsilon), np.broadcast_arrays(y, z)
    right = np.ones(z.shape)
    for _ in range(iterations):
        left = y / (right @ kernel.T)
        right = z / (left @ kernel)
    plan = left[..., None] * kernel * right[..., None, :]
    return (plan * cost + epsilon * special.rel_entr(plan, y[..., None] / len(cost))).sum(axis=(-1, -2))


def squared_angles(Y, Z):
    Y, Z = unit(Y), unit(Z)
    return (2 * np.arctan2(np.linalg.norm(Y - Z, axis=-1), np.linalg.norm(Y + Z, axis=-1))) ** 2


def squared_arcs(y, z, period):
    gaps = np.abs(y % period - z % period)
    return np.minimum(gaps, period - gaps) ** 2


def hellinger(Y, Z):
    return ((np.sqrt(Y / Y.sum(axis=1)[:, None]) - np.sqrt(Z / Z.sum(axis=1)[:, None])) ** 2).sum(axis=1)


def line_barycentre(Y, weights, support):
    """The weighted sum of the quantile functions, made monotone and rounded to the bins."""
    levels = np.unique(np.concatenate([[0, 1], Y.cumsum(axis=1).clip(max=1).ravel()]))
    widths = np.diff(levels)
    bins = [np.searchsorted(y.cumsum()[:-1], levels[:-1] + widths / 2) for y in Y]
    monotone = optimize.isotonic_regression(weights @ support[bins], weights=widths).x
    return np.bincount(np.abs(monotone[:, None] - support).argmin(axis=1), widths, len(support))
