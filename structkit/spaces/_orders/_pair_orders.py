"""The k rankings that agree most with signed margins, which are given for the pairs a < b in row order."""

import math

import numpy as np

from ..._decoders import arc_set, subsets, swaps
from .._decode._answers import Decoded
from .._decode._kbest import best_sums
from ._permutations import lead_with

# The recursion over all subsets handles this many of them in the time that the other way lists one ranking.
_SUBSETS_PER_RANKING = 32
# Beyond this many rankings, pruning the recursion no longer pays.
_FEW_RANKINGS = 8


def kbest_by_margins(margins: np.ndarray, m: int, k: int) -> Decoded:
    """Ranks (q, k, m), led by the decoder's. Exact unless a strong component is too large to enumerate.

    Swaps that never cost anything take any ranking to one that keeps the components apart and in order. So the
    search over swaps starts from the k best of those.
    """
    best, exact, converged = arc_set.best_ranks(margins, m)
    queries, items = np.arange(len(best)), np.arange(m)[None]
    if m <= arc_set.EXACT_ITEMS and 2**m <= _SUBSETS_PER_RANKING * k:
        return Decoded(lead_with(best, subsets.best_orders(margin_tables(margins, m, queries, items), np.ones(m), k)))
    return Decoded(lead_with(best, swaps.best_by_swaps(margins, *_starts(margins, best, k), k)), exact, converged)


def margin_tables(margins: np.ndarray, m: int, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    """For each query and its row of ``items``, the matrix ``N = -N.T`` that is positive where the row's should lead."""
    return _margins_of(margins, m, queries[:, None, None], items[:, :, None], items[:, None])


def _margins_of(margins: np.ndarray, m: int, queries: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    low, high = np.minimum(first, second), np.maximum(first, second)
    return margins[queries, low * (2 * m - low - 3) // 2 - 1 + high] * np.sign(second - first)


def _starts(margins: np.ndarray, best: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to ``k`` rankings per query that reorder small components only, and what they cost more than ``best``."""
    (q, m), orders = best.shape, best.argsort(axis=1).astype(np.int64, copy=False)
    sizes = swaps.component_sizes(margins, orders)
    is_open = (sizes > 1) & (sizes <= arc_set.EXACT_ITEMS)
    if not is_open.any():
        return best[:, None], np.zeros((q, 1))
    # Queries with fewer components than the most are padded with ones that have a single order.
    slots = (is_open.cumsum(axis=1) - 1).clip(0)
    options, costs = np.repeat(best[:, None], k, axis=1), np.full((slots.max() + 1, q, k), np.inf)
    costs[:, :, 0] = 0
    queries = np.arange(q)[:, None]
    if k <= min(_FEW_RANKINGS, m):
        # The k - 1 cheapest swaps of neighbours bound what the k-th best ranking costs.
        swap_costs = np.abs(_margins_of(margins, m, queries, orders[:, :-1], orders[:, 1:]))
        arc_set.near_best_inplace(margins, orders, sizes, np.sort(swap_costs)[:, max(k - 2, 0)].copy(), options, costs)
    else:
        for size in np.unique(sizes[is_open]).tolist():
            rows, first = np.nonzero(sizes == size)
            items = orders[rows[:, None], first[:, None] + np.arange(size)]
            tables, count = margin_tables(margins, m, rows, items), min(k, math.factorial(size))
            ranks = subsets.best_orders(tables, np.ones(size), count)
            paid = np.einsum("ckab,cab->ck", ranks[..., None] > ranks[:, :, None], np.maximum(tables, 0))
            costs[slots[rows, first], rows, :count] = np.maximum.accumulate(paid - paid[:, :1], axis=1)
            options[rows[:, None, None], np.arange(count)[:, None], items[:, None]] = ranks + first[:, None, None]
    choices, risks = best_sums(list(costs), k)
    chosen = np.take_along_axis(choices, slots[queries, best - 1][:, None], 2)
    return np.ascontiguousarray(np.take_along_axis(options, chosen, 1)), np.ascontiguousarray(risks)
