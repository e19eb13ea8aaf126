"""The k rankings that agree most with signed margins, which are given for the pairs a < b in row order."""

import math

import numpy as np

from .._decoders import arc_set, subsets, swaps
from ..parallel import spans
from ._kbest import best_sums
from ._loss import Decoded
from ._permutations import SHORT_LIST, kbest_by_swaps, lead_with

# The recursion over all subsets handles this many of them in the time that the other way lists one ranking.
_SUBSETS_PER_RANKING = 32
# Entries of the components' rankings that are held at once.
_HELD_ENTRIES = 2**22


def kbest_by_margins(margins: np.ndarray, m: int, k: int) -> Decoded:
    """Ranks (q, k, m), led by the decoder's. Exact unless a strong component is too large to enumerate.

    Swaps that never cost anything take any ranking to one that keeps the components apart and in order. So the
    search over swaps starts from the k best of those.
    """
    best, exact, converged = arc_set.best_ranks(margins, m)
    queries, items = np.arange(len(best)), np.arange(m)[None]
    if m <= arc_set.EXACT_ITEMS and 2**m <= _SUBSETS_PER_RANKING * k:
        return Decoded(lead_with(best, subsets.best_orders(margin_tables(margins, m, queries, items), np.ones(m), k)))
    listed = []
    for span in spans(len(best), max(1, _HELD_ENTRIES // (k * m))):
        starts, risks = _starts(margins[span], best[span], k)
        if k <= SHORT_LIST:
            listed.append(swaps.best_by_swaps(margins[span], None, starts, risks, k))
            continue
        for query, own, costs in zip(queries[span], starts, risks, strict=True):
            (N,), kept = margin_tables(margins, m, query[None], items), costs < np.inf
            listed.append(kbest_by_swaps(own[kept], lambda order, N=N: N[order[:-1], order[1:]], k, costs[kept])[None])  # type: ignore[misc]
    return Decoded(lead_with(best, np.concatenate(listed)), exact, converged)


def margin_tables(margins: np.ndarray, m: int, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    """For each query and its row of ``items``, the matrix ``N = -N.T`` that is positive where the row's should lead."""
    first, second = items[:, :, None], items[:, None]
    low, high = np.minimum(first, second), np.maximum(first, second)
    return margins[queries[:, None, None], low * (2 * m - low - 3) // 2 - 1 + high] * np.sign(second - first)


def _starts(margins: np.ndarray, best: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to ``k`` rankings per query that reorder small components only, and what they cost more than ``best``."""
    (q, m), orders = best.shape, best.argsort(axis=1).astype(np.int64, copy=False)
    sizes = swaps.component_sizes(margins, orders)
    is_open = (sizes > 1) & (sizes <= arc_set.EXACT_ITEMS)
    if not is_open.any():
        return best[:, None], np.zeros((q, 1))
    # Queries with fewer components than the most are padded with ones that have a single order.
    slots = is_open.cumsum(axis=1) - 1
    costs, groups = np.full((slots.max() + 1, q, k), np.inf), []
    costs[:, :, 0] = 0
    for size in np.unique(sizes[is_open]).tolist():
        queries, first = np.nonzero(sizes == size)
        items = orders[queries[:, None], first[:, None] + np.arange(size)]
        tables = margin_tables(margins, m, queries, items)
        ranks = subsets.best_orders(tables, np.ones(size), min(k, math.factorial(size)))
        paid = np.einsum("ckab,cab->ck", ranks[..., None] > ranks[:, :, None], np.maximum(tables, 0))
        costs[slots[queries, first], queries, : paid.shape[1]] = np.maximum.accumulate(paid - paid[:, :1], axis=1)
        groups.append((queries, first, items, ranks))
    choices, risks = best_sums(list(costs), k)
    starts = np.repeat(best[:, None], risks.shape[1], axis=1)
    for queries, first, items, ranks in groups:
        chosen = np.minimum(choices[queries, :, slots[queries, first]], ranks.shape[1] - 1)
        places = ranks[np.arange(len(ranks))[:, None], chosen] + first[:, None, None]
        starts[queries[:, None, None], np.arange(risks.shape[1])[:, None], items[:, None]] = places
    return starts, np.ascontiguousarray(risks)
