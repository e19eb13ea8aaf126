"""Batches of permutations: ranks within rows, sorting, assignment, and the k best of each."""

import heapq
from collections.abc import Callable, Iterable
from itertools import count

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._decoders import ranks as compiled
from .._decoders import swaps

# The compiled search is quadratic in the length of the list.
_SHORT_LIST = 256


def tied_spans(values: np.ndarray, indptr: np.ndarray | None = None) -> np.ndarray:
    """The first and last place that each value shares with its equals, smallest first and NaN last.

    Rows are those of a table, or the runs of a flat array between the offsets ``indptr``.
    """
    return compiled.tied_spans(*_runs(values, indptr)).reshape(2, *values.shape)


def _runs(values: np.ndarray, indptr: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if indptr is None:
        indptr = np.arange(len(values) + 1) * values.shape[1]
    return np.ascontiguousarray(values, np.float64).ravel(), indptr.astype(np.int64)


def midranks(values: np.ndarray, indptr: np.ndarray | None = None) -> np.ndarray:
    """Like `tied_spans`, with the middle of each span."""
    return compiled.midranks(*_runs(values, indptr)).reshape(values.shape)


def sorted_places(values: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    """Like `tied_spans` on a flat array, with ties going to the first."""
    slots = tied_spans(values, indptr)[0].astype(np.int64) + np.repeat(indptr[:-1], np.diff(indptr))
    return sorted_ranks(slots[None])[0] - np.repeat(indptr[:-1], np.diff(indptr))


def sorted_ranks(keys: np.ndarray) -> np.ndarray:
    """The rank of each key in its row, smallest first and NaN last. Ties go to the first column."""
    keys = np.ascontiguousarray(np.fmin(keys, np.inf, dtype=np.float64))
    # NumPy's unstable sort is vectorised, and several times faster than its stable one.
    return compiled.stable_ranks(keys, keys.argsort(axis=1).astype(np.int64, copy=False))


def _require_finite(costs: np.ndarray) -> None:
    if not np.isfinite(costs).all():
        raise ValueError("The weighted costs overflow. Scale the weights down.")


def assigned_ranks(costs: np.ndarray) -> np.ndarray:
    """The ranks of least total cost, for ``costs[query, item, place]``."""
    _require_finite(costs)
    return np.array([linear_sum_assignment(table)[1] for table in costs], dtype=np.int64) + 1


def kbest_assignments(costs: np.ndarray, k: int) -> np.ndarray:
    """The ``k`` cheapest ranks for ``costs[item, place]``, by Murty's partition. Needs ``k <= m!``."""
    _require_finite(costs)
    m = len(costs)
    items, tick = np.arange(m), count()
    # Each entry is the best assignment that keeps its first `fixed` items, the next of which avoids `banned`.
    queue: list[tuple[float, int, np.ndarray, int, list[int]]] = [(0.0, -1, linear_sum_assignment(costs)[1], 0, [])]
    found = []
    while True:
        _, _, places, fixed, banned = heapq.heappop(queue)
        found.append(places)
        if len(found) == k:
            return np.array(found, dtype=np.int64) + 1
        for item in range(fixed, m - 1):
            avoided = [*(banned if item == fixed else ()), places[item]]
            if len(avoided) == m - item:
                continue
            free = places[item:]
            table = costs[item:, free]
            table[0, [place in avoided for place in free.tolist()]] = np.inf
            other = np.concatenate([places[:item], free[linear_sum_assignment(table)[1]]])
            heapq.heappush(queue, (costs[items, other].sum(), next(tick), other, item, avoided))


def kbest_by_swaps(
    starts: np.ndarray, swap_costs: Callable[[np.ndarray], np.ndarray], k: int, risks: Iterable[float] = (0.0,)
) -> np.ndarray:
    """``k`` rankings by best-first search over swaps of neighbours. Needs ``k <= m!``.

    ``starts`` is one ranking, or several with ascending ``risks``. ``swap_costs(order)`` gives the m - 1 changes in
    risk. The result is the k best if each of those leads to a start by swaps that never cost anything, as it does
    whenever sorting minimises the risk.
    """
    tick = count()
    queue = [(risk, next(tick), order, -1) for risk, order in zip(risks, np.atleast_2d(starts).argsort(), strict=True)]
    found: dict[bytes, np.ndarray] = {}
    while len(found) < k:
        risk, _, order, place = heapq.heappop(queue)
        if place >= 0:
            order = order.copy()
            order[place], order[place + 1] = order[place + 1], order[place]
        if found.setdefault(order.tobytes(), order) is order:
            changes = swap_costs(order)
            cheapest = changes.argsort(kind="stable")[:k]
            for place, change in zip(cheapest.tolist(), changes[cheapest].tolist(), strict=True):
                heapq.heappush(queue, (risk + change, next(tick), order, place))
    return np.argsort(list(found.values()), axis=1) + 1


def kbest_sorted(scores: np.ndarray, worth: np.ndarray, k: int) -> np.ndarray:
    """The ``k`` ranks that maximise ``sum(scores * worth[ranks - 1])``, (q, k, m), if ``worth`` never rises."""
    drops = -np.diff(worth).astype(np.float64)
    if k <= _SHORT_LIST:
        return swaps.best_sorted(np.ascontiguousarray(scores), drops, sorted_ranks(-scores), k)

    def search(row: np.ndarray, best: np.ndarray) -> np.ndarray:
        return kbest_by_swaps(best, lambda order: -np.diff(row[order]) * drops, k)

    return np.array(list(map(search, scores, sorted_ranks(-scores))))


def lead_with(best: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Put each query's decoded ranking ahead of those that tie with it in ``listed``, (q, k, m)."""
    for query in np.flatnonzero((listed[:, 0] != best).any(axis=1)):
        others = listed[query][(listed[query] != best[query]).any(axis=1)]
        listed[query] = np.vstack([best[query], others[: listed.shape[1] - 1]])
    return listed
