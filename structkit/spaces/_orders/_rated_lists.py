"""The best order of the items when each training row scores only the list of the items that it rated."""

from typing import NamedTuple

import numpy as np

from ...parallel import spans
from .._decode._kbest import smallest
from ._permutations import kbest_by_swaps, sorted_ranks

_EXACT_ITEMS = 12
_MAX_SWEEPS = 20
# Table entries that the local search may visit for one query.
_MAX_WORK = 10**8


class Lists(NamedTuple):
    """An item after t rated items, h of which are hits, earns its row's ``gains * discounts[t] * (1 + h)``."""

    rated: np.ndarray
    hits: np.ndarray
    gains: np.ndarray
    discounts: np.ndarray


def kbest(lists: Lists, k: int) -> tuple[np.ndarray, bool, bool]:
    """``k`` rankings of high total gain, best first, and whether they are exact and converged."""
    if lists.gains.shape[1] <= _EXACT_ITEMS:
        return _exact_kbest(lists, k), True, True
    order, converged = _local_search(lists)
    return kbest_by_swaps(order[None].argsort() + 1, lambda _, order: _swap_costs(lists, order), k)[0], False, converged


def _exact_kbest(lists: Lists, k: int) -> np.ndarray:
    m = lists.gains.shape[1]
    sets, bits = np.arange(2**m, dtype=np.uint16)[:, None], 1 << np.arange(m, dtype=np.uint16)
    gains = np.where(sets & bits, -np.inf, 0)
    for rows in spans(len(lists.gains), 256):
        rated, hits = (np.bitwise_count(sets & (marks[rows] @ bits)) for marks in (lists.rated, lists.hits))
        gains += (lists.discounts[rated] * (1 + hits)) @ lists.gains[rows]
    remaining, sizes = np.zeros(2**m), np.bitwise_count(sets[:, 0])
    for size in reversed(range(m)):
        layer = np.flatnonzero(sizes == size)
        remaining[layer] = (gains[layer] + remaining[layer[:, None] | bits]).max(axis=1)
    # A beam of width k is exact, since it knows what the best continuation of each prefix gains.
    placed, earned, ranks = np.zeros(1, dtype=np.intp), np.zeros(1), np.zeros((1, m), dtype=np.int64)
    for place in range(m):
        totals, grown = earned[:, None] + gains[placed], placed[:, None] | bits
        kept = smallest(-(totals + remaining[grown]).ravel(), min(k, len(placed) * (m - place)))
        placed, earned, ranks = grown.flat[kept], totals.flat[kept], ranks[kept // m]
        ranks[np.arange(len(kept)), kept % m] = place + 1
    return ranks


def _local_search(lists: Lists) -> tuple[np.ndarray, bool]:
    """Sort by mean gain among raters, then move single items to their best places."""
    rated, hits, gains, discounts = lists
    order = sorted_ranks(-gains.sum(axis=0, keepdims=True) / (1 + rated.sum(axis=0)))[0].argsort()
    slack, work = 1e-13 * np.abs(gains).sum(), 0
    for _ in range(_MAX_SWEEPS):
        moved = False
        for item in order.copy():
            rows, source = np.flatnonzero(rated[:, item]), np.argmax(order == item)
            others = np.delete(order, source)
            places, found = (_counts_before(marks[rows][:, others]) for marks in (rated, hits))
            before = discounts[places] * (1 + found)
            after = discounts[places + 1] * (1 + found + hits[rows, item, None])
            pushed_down = (gains[rows][:, others] * (after - before)[:, :-1]).sum(axis=0)
            totals = gains[rows, item] @ before - np.concatenate([[0], pushed_down.cumsum()])
            if totals.max() > totals[source] + slack:
                order, moved = np.insert(others, totals.argmax(), item), True
            if (work := work + places.size) > _MAX_WORK:
                return order, False
        if not moved:
            return order, True
    return order, False


def _swap_costs(lists: Lists, order: np.ndarray) -> np.ndarray:
    rated, hits, gains = (table[:, order] for table in lists[:3])
    places, found = _counts_before(rated)[:, :-2], 1 + _counts_before(hits)[:, :-2]

    def earned(first: slice, second: slice) -> np.ndarray:
        later = gains[:, second] * lists.discounts[places + rated[:, first]] * (found + hits[:, first])
        return (gains[:, first] * lists.discounts[places] * found + later).sum(axis=0)

    return earned(np.s_[:-1], np.s_[1:]) - earned(np.s_[1:], np.s_[:-1])


def _counts_before(marks: np.ndarray) -> np.ndarray:
    counts = np.zeros((len(marks), marks.shape[1] + 1), dtype=np.intp)
    marks.cumsum(axis=1, out=counts[:, 1:])
    return counts
