"""The k best choices for objectives that add up over positions or labels."""

import heapq
from collections.abc import Iterator, Sequence
from math import comb, prod

import numpy as np

from .._decoders import choices, select
from .._memory import require_memory

# Up to this many, insertion in one pass beats a partition.
_FEW = 32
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
    if 0 < k <= _FEW and values.size:
        rows = np.ascontiguousarray(values, np.float64).reshape(-1, width)
        return select.smallest(rows, k)[0].reshape(*values.shape[:-1], -1)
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


def best_subsets(scores: np.ndarray, size: int, k: int) -> Iterator[tuple[float, np.ndarray]]:
    """Yield minus the total score and the members of the ``k`` subsets of ``size`` items that score most."""
    order = smallest(-scores, size + k)
    ranked = scores[order].tolist()
    # A subset is the first `kept` ranks and the `moved` ones. Each has one parent, which scores no less.
    heap: list[tuple[float, int, tuple[int, ...]]] = [(-sum(ranked[:size]), size, ())]
    for _ in range(min(k, comb(len(ranked), size))):
        cost, kept, moved = heapq.heappop(heap)
        yield cost, order[[*range(kept), *moved]]
        limits = (*moved, len(ranked))
        if moved and moved[0] + 1 < limits[1]:
            heapq.heappush(heap, (cost + (ranked[moved[0]] - ranked[moved[0] + 1]), kept, (moved[0] + 1, *moved[1:])))
        if kept and kept < limits[0]:
            heapq.heappush(heap, (cost + (ranked[kept - 1] - ranked[kept]), kept - 1, (kept, *moved)))
