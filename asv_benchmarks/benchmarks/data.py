"""Generated data: `regression`, and functions that turn its targets ``S`` into each kind of output."""

import numpy as np
from scipy import sparse
from scipy.special import softmax

# The Gaussian kernels' widths and the penalty, on both sides of each job that does not search for them.
GAMMA, OUTPUT_GAMMA, REG = 0.5, 0.02, 1e-4
ALLOWED = np.tri(13, 12, -1, dtype=bool)


def regression(n, d, r, q, storage="float64"):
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


def label_sets(S):
    Y = 0.2 + 0.15 * np.log1p(np.arange(S.shape[1])) < S
    return sparse.csr_array(Y) if S.shape[1] > 500 else Y


def symbols(S, size):
    return ((S + 1.5) * size / 3).clip(0, size - 1).astype(int)


def words(S):
    """Of varying lengths, since the first of the symbols is empty."""
    return np.array(list(map("".join, np.array(["", "", *"abcdef"])[symbols(S, 8)])), dtype=object)


def ranks(S):
    return S.argsort(axis=1).argsort(axis=1) + 1


def matrices(S):
    side = round(S.shape[1] ** 0.5)
    roots = S.reshape(-1, side, side).astype(float)
    return roots @ roots.mT / side + np.eye(side) / 2


def histograms(S):
    return softmax(2.0 * S.astype(float), axis=1)


def records(S):
    return np.column_stack([S.argmax(axis=1), symbols(S[:, 0], 5), S[:, 1]])


def ratio_exp(Z, V):
    """The exponential map of positive numbers whose distances are ratios."""
    return Z * np.exp(V)


def ratio_log(Z, Y):
    return np.log(Y / Z)
