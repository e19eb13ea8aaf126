"""Encodings and decoders for classes, label sets and sequences, from NumPy, SciPy and Levenshtein."""

import numpy as np
from scipy import sparse

from ..data import ALLOWED
from .plain import TOP, Code, least


def _one_hot(columns, width):
    """A 1 in each row's listed columns. Wide rows are sparse, which speeds up their weighted sums."""
    n, count = columns.shape
    if width > 50 * count:
        return sparse.csr_array((np.ones(columns.size), columns.ravel(), np.arange(n + 1) * count), (n, width))
    T = np.zeros((n, width))
    np.put_along_axis(T, columns, 1, 1)
    return T


def classes(y):
    labels, codes = np.unique(y, return_inverse=True)
    return Code(_one_hot(codes[:, None], len(labels)), lambda G: labels[G.argmax(axis=1)])


def grades(y):
    """The targets are the losses of all grades."""
    labels = np.unique(y)
    return Code(np.abs(y[:, None] - labels * 1.0), lambda G: labels[G.argmin(axis=1)])


def label_sets(Y):
    form = sparse.csr_array if sparse.issparse(Y) else np.asarray

    def top(G):
        listed = np.repeat((G > 0.5)[:, None], TOP, axis=1)
        listed[np.arange(len(G))[:, None], np.arange(1, TOP), least(np.abs(G - 0.5), TOP - 1)] ^= True
        return listed

    return Code(Y.astype(float), lambda G: form(G > 0.5), top)


def allowed_sets(Y):
    """The Hamming risk of each allowed set, less that of the empty set."""
    signs = 1.0 - 2 * Y
    return Code(signs, lambda G: ALLOWED[(G @ ALLOWED.T).argmin(axis=1)])


def _numpy_f1(P: np.ndarray, sizes: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """The best expected F1, from P[query, label, size]: one product and one partition per size of the prediction."""
    q, m, _ = P.shape
    best, chosen, flat = empty.copy(), np.zeros((q, m), bool), P.reshape(q * m, -1)
    for k in range(1, m + 1):
        scores = (flat @ (2 / (sizes + k))).reshape(q, m)
        top = np.partition(scores, m - k, axis=1)[:, m - k :]
        better = np.flatnonzero((total := top.sum(axis=1)) > best)
        best[better], chosen[better] = total[better], scores[better] >= top[better, :1]
    return chosen


def label_sets_by_size(Y):
    """A column for each label and size of set, and one for the empty set."""
    m, counts = Y.shape[1], Y.sum(axis=1)
    sizes = np.unique(counts[counts > 0])
    T = np.column_stack([(Y[:, :, None] & (counts[:, None] == sizes)[:, None]).reshape(len(Y), -1), counts == 0])

    return Code(T.astype(float), lambda G: _numpy_f1(G[:, :-1].reshape(len(G), m, -1), sizes, G[:, -1]))


def sequences(Y):
    length, size = Y.shape[1], Y.max() + 1

    def decode(G):
        return G.reshape(len(G), length, size).argmax(axis=2)

    return Code(_one_hot(Y + size * np.arange(length), length * size), decode)


def strings(Y):
    """Levenshtein takes no negative weights, so those outputs are dropped."""
    import Levenshtein

    def median(row):
        kept, weights = Y[row > 0].tolist(), row[row > 0].tolist()
        return Levenshtein.median_improve(Levenshtein.median(kept, weights), kept, weights)

    def decode(W):
        return np.array(list(map(median, W)), dtype=object)

    return Code(None, decode)


def greedy_strings(Y):
    """`strings` without ``median_improve``, whose cost is cubic in the length."""
    import Levenshtein

    def median(row):
        return Levenshtein.median(Y[row > 0].tolist(), row[row > 0].tolist())

    return Code(None, lambda W: np.array(list(map(median, W)), dtype=object))


def distances_to_a_few(Y):
    """Strings as their distances to 16 of them."""
    import Levenshtein

    return np.array([[Levenshtein.distance(y, z) for z in Y[:16]] for y in Y], float)


def records(Y):
    """Rows of a class, a grade and a number."""
    kinds, levels = classes(Y[:, 0]), grades(Y[:, 1])
    cut = kinds.targets.shape[1]
    T = np.column_stack([kinds.targets.toarray() if sparse.issparse(kinds.targets) else kinds.targets, levels.targets])

    return Code(
        np.column_stack([T, Y[:, 2]]),
        lambda G: np.column_stack([kinds.decode(G[:, :cut]), levels.decode(G[:, cut:-1]), G[:, -1]]),
    )
