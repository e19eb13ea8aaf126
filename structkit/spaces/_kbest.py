"""The k best choices for objectives that add up over positions or labels."""

import heapq
from collections.abc import Iterator, Sequence
from math import comb, prod

import numpy as np

from .._memory import require_memory

# Up to this many, passes of argmin beat a partition.
_FEW = 8


def require_room(q: int, k: int, width: int) -> None:
    """Refuse lists of ``k`` outputs of this width for ``q`` queries if they would not fit in memory."""
    require_memory(32.0 * q * k * (width + 8), f"Listing the {k:,} best outputs", "Lower k.")


def smallest(values: np.ndarray, k: int) -> np.ndarray:
    """Positions of the ``k`` smallest values along the last axis, in order. Ties go to the first."""
    if k == 1:
        return values.argmin(axis=-1)[..., None]
    width = values.shape[-1]
    if width == 2:
        second = values[..., 1] < values[..., 0]
        return np.stack([second, ~second], axis=-1).astype(np.intp)
    if k <= _FEW and width >= 16 and (found := _by_repeated_argmin(values, k)) is not None:
        return found
    if width < max(64, 4 * k):
        return np.argsort(values, axis=-1, kind="stable")[..., :k]
    kept = np.nonzero(smallest_mask(values, k))[-1].reshape(*values.shape[:-1], k)
    return np.take_along_axis(kept, np.argsort(np.take_along_axis(values, kept, -1), axis=-1, kind="stable"), -1)


def _by_repeated_argmin(values: np.ndarray, k: int) -> np.ndarray | None:
    """`smallest` in ``k`` vectorised passes, or None if it meets a value that is not finite."""
    left = np.array(values, dtype=np.float64, order="C").reshape(-1, values.shape[-1])
    rows, found = np.arange(len(left)), np.empty((len(left), k), np.intp)
    for place in range(k):
        found[:, place] = best = left.argmin(axis=1)
        if not np.isfinite(left[rows, best]).all():
            return None
        left[rows, best] = np.inf
    return found.reshape(*values.shape[:-1], k)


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

    ``costs[p]`` has shape (q, options), each row ascending. Returns the options (q, k', positions) and their
    total costs (q, k').
    """
    k = min(k, prod(cost.shape[1] for cost in costs))
    require_room(len(costs[0]), k, len(costs))
    totals = np.zeros((len(costs[0]), 1))
    steps = []
    for cost in costs:
        # The i-th best beginning with the j-th best option is beaten by (i + 1)(j + 1) - 1 others.
        counts = np.minimum(k // np.arange(1, totals.shape[1] + 1), cost.shape[1])
        before = np.repeat(np.arange(len(counts)), counts)
        option = np.arange(len(before)) - np.repeat(np.cumsum(counts) - counts, counts)
        sums = totals[:, before] + cost[:, option]
        order = smallest(sums, k)
        totals = np.take_along_axis(sums, order, 1)
        steps.append((before[order], option[order]))
    options = np.empty((*totals.shape, len(costs)), dtype=np.intp)
    path = np.broadcast_to(np.arange(totals.shape[1]), totals.shape)
    for position, (before, option) in reversed(list(enumerate(steps))):
        options[:, :, position] = np.take_along_axis(option, path, 1)
        path = np.take_along_axis(before, path, 1)
    return options, totals


def best_labellings(costs: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Like `best_sums` for unsorted ``costs`` of shape (q, positions, labels), in time linear in the positions."""
    ranked = smallest(costs, k)
    ordered = np.take_along_axis(costs, ranked, 2)
    least = ordered[:, :, 0].sum(axis=1, keepdims=True)
    if ranked.shape[1] == 0 or ranked.shape[2] == 1:
        return ranked[:, None, :, 0], least
    # Only the k - 1 positions that are cheapest to change can differ from the best labelling.
    extra = ordered - ordered[:, :, :1]
    loose = smallest(extra[:, :, 1], k - 1)
    queries = np.arange(len(costs))[:, None]
    options, totals = best_sums(list(extra[queries, loose].swapaxes(0, 1)), k)
    require_room(len(totals), totals.shape[1], ranked.shape[1] // 4)
    labels = np.repeat(ranked[:, None, :, 0], totals.shape[1], axis=1)
    np.put_along_axis(labels, loose[:, None], ranked[queries[:, None], loose[:, None], options], 2)
    return labels, least + totals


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
