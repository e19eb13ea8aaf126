"""Batches of permutations: ranks within rows, sorting, assignment, and the k best of each."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._decoders import assignment, ranks, swaps


def are_permutations(table: Any) -> bool:
    """Whether this is a plain table with each of 1..m once in each row, as predictions are. They need no checks."""
    is_plain = type(table) is np.ndarray and table.ndim == 2 and table.size > 0
    return is_plain and table.dtype in (np.int64, np.float64) and ranks.are_permutations(table)


def tied_spans(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last place that each value shares with its equals in its row, smallest first and NaN last."""
    return (values, values) if are_permutations(values) else tuple(ranks.tied_spans(np.asarray(values, np.float64)))


def midranks(values: np.ndarray) -> np.ndarray:
    """The middle of each of the `tied_spans`."""
    first, last = tied_spans(values)
    return (first + last) / 2


def sorted_ranks(keys: np.ndarray, largest_first: bool = False) -> np.ndarray:
    """The rank of each key in its row, by default smallest first. NaN comes last, and ties go to the first column."""
    return ranks.sorted_ranks(np.asarray(keys, np.float64), -1.0 if largest_first else 1.0)


def assigned_ranks(costs: np.ndarray) -> np.ndarray:
    """The ranks of least total cost, for ``costs[query, item, place]``."""
    if not np.isfinite(costs).all():
        raise ValueError("The weighted costs overflow. Scale the weights down.")
    return assignment.best_places(np.ascontiguousarray(costs, np.float64))


def kbest_assignments(costs: np.ndarray, k: int) -> np.ndarray:
    """The ``k`` cheapest ranks for ``costs[query, item, place]``, shape (q, k, m). Needs ``k <= m!``."""
    listed = np.repeat(assigned_ranks(costs)[:, None], k, axis=1)
    assignment.list_places_inplace(np.ascontiguousarray(costs, np.float64), listed)
    return listed


def kbest_by_swaps(best: np.ndarray, swap_costs: Callable[[int, np.ndarray], np.ndarray], k: int) -> np.ndarray:
    """Ranks (q, k, m) near each query's ``best``. ``swap_costs(query, order)`` prices each swap of neighbours."""
    return swaps.best_by_swaps(swap_costs, best[:, None], np.zeros((len(best), 1)), k)


def kbest_sorted(scores: np.ndarray, worth: np.ndarray, k: int) -> np.ndarray:
    """The ``k`` ranks that maximise ``sum(scores * worth[ranks - 1])``, (q, k, m), if ``worth`` never rises."""
    best = sorted_ranks(scores, largest_first=True)
    return swaps.best_by_swaps(scores, best[:, None], np.zeros((len(best), 1)), k, worth[:-1] - worth[1:])


def lead_with(best: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """Put each query's decoded ranking ahead of those that tie with it in ``listed``, (q, k, m)."""
    for query in np.flatnonzero((listed[:, 0] != best).any(axis=1)):
        others = listed[query][(listed[query] != best[query]).any(axis=1)]
        listed[query] = np.vstack([best[query], others[: listed.shape[1] - 1]])
    return listed
