"""The generated data that asv and the sweep share."""

import numpy as np
from scipy import sparse

SIZES = ("small", "usual", "large")
F32, F64, SPARSE = "float32", "float64", "sparse"


def data(n, d, r, q, storage):
    """Features of unit total variance, smooth noisy targets, queries and their targets."""
    rng = np.random.default_rng(n + d)
    if storage == "sparse":
        per_row = min(25, d // 4)
        parts = rng.normal(size=(n + q) * per_row) / per_row**0.5, rng.integers(d, size=(n + q) * per_row, dtype="i4")
        X = sparse.csr_matrix((*parts, np.arange(n + q + 1, dtype="i4") * per_row), shape=(n + q, d))
        X.sum_duplicates()
    else:
        X = (rng.standard_normal((n + q, d), dtype="f4") / d**0.5).astype(storage)
    T = (np.sin(X @ rng.normal(size=(d, r))) + rng.normal(size=(n + q, r)) / 4).astype(X.dtype)
    return X[:n], T[:n], X[n:], T[n:]


def signed_weights(rng, q, n):
    """Like those of kernel ridge: a few large weights, and many small ones of either sign."""
    weights = rng.dirichlet(np.full(n, 10 / n), q) + rng.normal(scale=0.2 / np.sqrt(n), size=(q, n))
    return weights + (1 - weights.sum(axis=1, keepdims=True)) / n
