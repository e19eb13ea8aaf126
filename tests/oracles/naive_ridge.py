"""Slow, obvious twins of the kernels and ridge solvers."""

import numpy as np
from scipy.spatial.distance import cdist


def gaussian(X, Z, gamma):
    return np.exp(-gamma * cdist(X, Z, "sqeuclidean"))


def ridge_weights(K, K_query, reg, intercept=True, sample_weight=None):
    """alpha(x) from the stationarity conditions, with the intercept as one more unknown."""
    n = len(K)
    w = np.ones(n) if sample_weight is None else sample_weight
    system = w[:, None] * K + w.sum() * reg * np.eye(n)
    if not intercept:
        return K_query @ np.linalg.solve(system, np.diag(w))
    system = np.block([[system, w[:, None]], [np.ones((1, n)), np.zeros((1, 1))]])
    solution = np.linalg.solve(system, np.vstack([np.diag(w), np.zeros(n)]))
    return K_query @ solution[:n] + solution[n]


def feature_weights(F, F_query, reg, intercept=True, sample_weight=None):
    return ridge_weights(F @ F.T, F_query @ F.T, reg, intercept, sample_weight)


def covariance(K, T, eps=None):
    n = len(K)
    M = np.eye(n) if eps is None else n * eps * np.linalg.inv(K + n * eps * np.eye(n))
    return T.T @ M @ T / n


def block_predictions(blocks, query_blocks, T, reg):
    """Ridge on the full (n r, n r) system."""
    n, r = T.shape
    return (query_blocks @ np.linalg.solve(blocks + n * reg * np.eye(n * r), T.ravel())).reshape(-1, r)


def kronecker_predictions(K, K_query, T, A, reg):
    return block_predictions(np.kron(K, A), np.kron(K_query, A), T, reg)


def kadri_weights(K, K_query, L, reg, eps=None):
    """beta(x) from the (n^2, n^2) system of Kadri et al."""
    n = len(K)
    T = L if eps is None else n * eps * np.linalg.solve(K + n * eps * np.eye(n), L)
    solved = np.linalg.solve(np.kron(K, T) + n * n * reg * np.eye(n * n), np.eye(n).ravel())
    return np.array([np.kron(k, T) @ solved for k in K_query])


def refit_without_each(make, X, T, sample_weight=None):
    """Leave-one-out by n refits. ``make(share)`` builds the model for this share of the total weight."""
    w = np.ones(len(X)) if sample_weight is None else sample_weight
    rows = []
    for i in range(len(X)):
        rest = np.arange(len(X)) != i
        rows.append(make(w[rest].sum() / w.sum()).fit(X[rest], T[rest], w[rest]).predict(X[i : i + 1])[0])
    return np.array(rows)
