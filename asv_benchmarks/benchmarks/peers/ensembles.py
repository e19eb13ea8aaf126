"""The ensembles' rules in vectorised NumPy."""

import numpy as np

# Blocks of this many rows fit the cache.
_BLOCK = 512


def wmwp(P: np.ndarray, Y: np.ndarray, stride: int) -> np.ndarray:
    """One pass, trying the suffixes that start at a multiple of ``stride``. Ours tries more of them on few rows."""
    n, p, length = P.shape
    total, weight_sums, paid = np.zeros((p, length)), np.zeros((-(-n // stride), p, length)), np.zeros(-(-n // stride))
    block = min(_BLOCK, stride)
    for start in range(0, n, block):
        losses = (P[start : start + block] != Y[start : start + block, None]).astype(np.float64)
        weights = np.cumsum(losses, axis=0)
        weights += total
        total = weights[-1].copy()
        weights -= losses
        weights -= weights.min(axis=1, keepdims=True)
        weights *= -np.sqrt(np.log(p) / np.arange(start + 1, start + len(losses) + 1))[:, None, None]
        np.exp(weights, out=weights)
        weights /= weights.sum(axis=1, keepdims=True)
        weight_sums[start // stride] += weights.sum(axis=0)
        paid[start // stride] += np.vdot(weights, losses) / length
    sizes = n - np.arange(0, n, stride)
    first = np.argmin(np.cumsum(paid[::-1])[::-1] / sizes + np.sqrt(np.log(20) / sizes))
    return weight_sums[first:].sum(axis=0).T / sizes[first]


def boost(P: np.ndarray, Y: np.ndarray, n_rounds: int) -> np.ndarray:
    """Errors are laid out so that a round is one matrix-vector product per position."""
    wrong = np.ascontiguousarray((Y[:, None] != P).transpose(2, 1, 0), dtype=np.float64)
    length, p, n = wrong.shape
    masses, weights, positions = np.full((length, n), 1 / (n * length)), np.zeros((length, p)), np.arange(length)
    for _ in range(n_rounds):
        errors = (wrong @ masses[:, :, None])[:, :, 0]
        path, error = errors.argmin(axis=1), errors.min(axis=1).sum()
        step = np.log((1 - error) / error) / 2
        weights[positions, path] += step
        masses *= np.exp(-step) + 2 * np.sinh(step) * wrong[positions, path]
        masses /= masses.sum()
    return weights


def vote(P: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Add the weights into a table of (position, label) scores, for labels that are small integers."""
    n, _, length = P.shape
    n_labels, voted = int(P.max()) + 1, np.empty((n, length), dtype=P.dtype)
    cells = n_labels * np.arange(_BLOCK * length).reshape(_BLOCK, 1, length)
    shares = np.tile(weights.T.ravel(), _BLOCK)
    for start in range(0, n, _BLOCK):
        block = P[start : start + _BLOCK]
        scores = np.bincount(
            (block + cells[: len(block)]).ravel(), shares[: block.size], len(block) * length * n_labels
        )
        voted[start : start + _BLOCK] = scores.reshape(-1, length, n_labels).argmax(axis=2)
    return voted
