"""The k best choices for objectives that add up over positions or labels."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ..._backend._memory import require_memory
from ..._decoders import choices

#: Up to this many, insertion in one pass beats a partition.
FEW = 32
# Entries of G that one call of a decoder reads.
_BLOCK_ENTRIES = 2**19


def rows_per_call(work: int) -> int:
    """Queries per call of a decoder that reads this many entries for each."""
    return max(1, _BLOCK_ENTRIES // work)


def require_room(q: int, k: int, width: int) -> None:
    """Refuse lists of ``k`` outputs of this width for ``q`` queries if they would not fit in memory."""
    require_memory(32.0 * q * k * (width + 8), f"Listing the {k:,} best outputs", "Lower k.")


def smallest(values: np.ndarray, k: int) -> np.ndarray:
    """Positions of the ``k`` smallest values along the last axis, in order. Ties go to the first."""
    if k == 1:
        return values.argmin(axis=-1)[..., None]
    width = values.shape[-1]
    if 0 < k <= FEW and values.size:
        rows = np.ascontiguousarray(values, np.float64).reshape(-1, width)
        return choices.smallest(rows, k)[0].reshape(*values.shape[:-1], -1)
    if width < 4 * k or not k:
        return np.argsort(values, axis=-1, kind="stable")[..., :k]
    kept = np.nonzero(smallest_mask(values, k))[-1].reshape(*values.shape[:-1], k)
    return np.take_along_axis(kept, np.argsort(np.take_along_axis(values, kept, -1), axis=-1, kind="stable"), -1)


def least(values: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """`smallest` for a matrix, and the values there."""
    positions = smallest(values, k)
    return positions, values[np.arange(len(values))[:, None], positions]


def smallest_mask(values: np.ndarray, k: int) -> np.ndarray:
    """Mark the ``k`` smallest values along the last axis. Ties go to the first."""
    cut = np.partition(values, k - 1, axis=-1)[..., k - 1 : k]
    mask = values <= cut
    if np.count_nonzero(mask) > k * cut.size:
        below, tied = values < cut, values == cut
        mask = below | (tied & (tied.cumsum(axis=-1) <= k - below.sum(axis=-1, keepdims=True)))
    return mask


def best_sums(costs: Sequence[np.ndarray], k: int) -> tuple[np.ndarray, np.ndarray]:
    """The ``k`` cheapest ways to take one option at each position.

    ``costs[p]`` has shape (q, options). Returns the options (q, k', positions) and their total costs (q, k').
    """
    counts = [cost.shape[1] for cost in costs]
    return _cheapest(np.hstack(costs), np.cumsum([0, *counts]), min(k, prod(counts)))


def best_labellings(costs: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """`best_sums` for ``costs`` of shape (q, positions, labels)."""
    q, positions, labels = costs.shape
    if not positions:
        return np.empty((q, 1, 0), np.int64), np.zeros((q, 1))
    starts = np.arange(0, positions * labels + 1, labels)
    return _cheapest(costs.reshape(q, positions * labels), starts, min(k, labels ** min(positions, 64)))


def _cheapest(costs: np.ndarray, starts: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    q, positions = len(costs), len(starts) - 1
    require_room(q, k, positions // 2)
    options, totals = np.empty((q, k, positions), np.int64), np.empty((q, k))
    choices.cheapest(np.ascontiguousarray(costs, np.float64), starts, options, totals)
    return options, totals


def best_subsets(scores: np.ndarray, sizes: np.ndarray, bases: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The ``k`` subsets that score most, as masks (q, k, items), and their scores (q, k). There must be so many.

    A subset has one of its query's ``sizes``, shape (q, s). It scores that size's base plus its members' ``scores``,
    shape (q, s, items).
    """
    q, _, m = scores.shape
    chosen, totals = np.zeros((q, k, m), np.uint8), bases[:, :1].repeat(k, axis=1)
    if m:
        choices.subsets(np.ascontiguousarray(scores), sizes, bases, chosen, totals)
    return chosen.view(bool), totals
