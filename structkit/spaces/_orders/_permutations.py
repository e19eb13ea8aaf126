"""Batches of permutations: ranks within rows, sorting, assignment, and the k best of each."""

import heapq
from collections.abc import Callable, Iterable
from itertools import count

import numpy as np

from ..._data._validation import all_finite
from ..._decoders import assignment, swaps
from ..._decoders import ranks as compiled

# The compiled search is quadratic in the length of the list.
SHORT_LIST = 256


def tied_spans(values: np.ndarray, indptr: np.ndarray | None = None) -> np.ndarray:
    """The first and last place that each value shares with its equals, smallest first and NaN last.

    Rows are those of a table, or the runs of a flat array between the offsets ``indptr``.
    """
    return compiled.tied_spans(*_runs(values, indptr)).reshape(2, *values.shape)


def _runs(values: np.ndarray, indptr: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if indptr is None:
        indptr = np.arange(len(values) + 1, dtype=np.int64) * values.shape[1]
    return np.ascontiguousarray(values, np.float64).ravel(), indptr.astype(np.int64, copy=False)


def midranks(values: np.ndarray, indptr: np.ndarray | None = None) -> np.ndarray:
    """Like `tied_spans`, with the middle of each span."""
    return compiled.tied_spans(*_runs(values, indptr), middle=True).reshape(values.shape)


def sorted_ranks(keys: np.ndarray, largest_first: bool = False) -> np.ndarray:
    """The rank of each key in its row, by default smallest first. NaN comes last, and ties go to the first column."""
    return compiled.sorted_ranks(_by_rows(keys), -1.0 if largest_first else 1.0)


def _by_rows(table: np.ndarray) -> np.ndarray:
    """A float64 table whose rows are contiguous, such as some columns of the estimates."""
    return table if table.dtype == np.float64 and table.strides[1] == 8 else np.array(table, np.float64, order="C")


def assigned_ranks(costs: np.ndarray) -> np.ndarray:
    """The ranks of least total cost, for ``costs[query, item, place]``."""
    if not all_finite(costs):
        raise ValueError("The weighted costs overflow. Scale the weights down.")
    return assignment.best_places(np.ascontiguousarray(costs, np.float64))


def kbest_assignments(costs: np.ndarray, k: int) -> np.ndarray:
    """The ``k`` cheapest ranks for ``costs[query, item, place]``, shape (q, k, m). Needs ``k <= m!``."""
    listed = np.empty((len(costs), k, costs.shape[1]), np.int64)
    listed[:, 0] = assigned_ranks(costs)
    assignment.list_places_inplace(np.ascontiguousarray(costs, np.float64), listed)
    return listed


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
    drops = np.subtract(worth[:-1], worth[1:], dtype=np.float64)
    best = sorted_ranks(scores, largest_first=True)
    if k <= SHORT_LIST:
        return swaps.best_by_swaps(_by_rows(scores), drops, best[:, None], np.zeros((len(best), 1)), k)

    def search(row: np.ndarray, best: np.ndarray) -> np.ndarray:
        return kbest_by_swaps(best, lambda order: -np.diff(row[order]) * drops, k)

    return np.array(list(map(search, scores, best)))


def lead_with(best: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Put each query's decoded ranking ahead of those that tie with it in ``listed``, (q, k, m)."""
    for query in np.flatnonzero((listed[:, 0] != best).any(axis=1)):
        others = listed[query][(listed[query] != best[query]).any(axis=1)]
        listed[query] = np.vstack([best[query], others[: listed.shape[1] - 1]])
    return listed
