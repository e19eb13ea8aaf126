"""Pivoted Cholesky: a low-rank factor of a positive semidefinite matrix from a few of its columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backend import _array
from .._backend._memory import require_memory
from .._backend._tiling import tiling
from ..parallel import run, spans

_PROPOSALS = 96
# A greedy proposal is taken while earlier ones in its block have left this share of its residual.
_GREEDY_SHARE = 0.1
# A residual this small beside its diagonal entry is rounding error.
_NOISE = 1e-13


class PivotedCholesky(NamedTuple):
    """``matrix ~ factor @ factor.T``, exact on the pivots' rows. ``factor[pivots]`` is lower triangular."""

    pivots: np.ndarray
    factor: np.ndarray


def pivoted_cholesky(
    diagonal: np.ndarray,
    entries: Callable[[Any, np.ndarray], np.ndarray],
    *,
    tolerance: float = 0.0,
    max_rank: int | None = None,
    weights: np.ndarray | None = None,
    random: np.random.RandomState | None = None,
) -> PivotedCholesky:
    """Add pivots until the residual trace is at most ``tolerance`` times the trace.

    ``entries(rows, columns)`` returns a block. Pivots are the largest residuals or, with ``random``, are drawn in
    proportion to them. ``weights`` scale each row's part in both. Pivots are proposed in blocks and then thinned,
    so that the work is matrix products; for random pivots the thinning is exact rejection sampling.
    """
    n = len(diagonal)
    weights = np.ones(n) if weights is None else weights
    max_rank = n if max_rank is None else min(max_rank, n)
    residual, goal = diagonal.clip(0), tolerance * (weights @ diagonal)
    factor, pivots = np.empty((n, 0)), np.empty(0, np.intp)
    while len(pivots) < max_rank and (priority := weights * residual).sum() > goal:
        rank = len(pivots)
        if random is None:
            proposed = np.argsort(-priority, kind="stable")[: min(_PROPOSALS, np.count_nonzero(priority))]
            # Pivots far below the largest would lose the stability that pivoting gives.
            thresholds = _GREEDY_SHARE * priority.max() / weights[proposed]
        else:
            proposed = random.choice(n, _PROPOSALS, p=priority / priority.sum())
            thresholds = random.uniform(size=_PROPOSALS) * residual[proposed]
        known = factor[proposed, :rank]
        block = entries(proposed, proposed)
        _array.add_product_inplace(block, known, known.T, -1.0)
        residual[proposed] = block.diagonal()
        taken = _eliminate_inplace(block, np.maximum(thresholds, _NOISE * diagonal[proposed]))[: max_rank - rank]
        if len(taken):
            factor = _widened(factor, rank + len(taken), max_rank)
            lower = np.tril(block[np.ix_(taken, taken)].T).copy()
            _fill_columns(factor, rank, entries, proposed[taken], lower)
            factor[pivots, rank : rank + len(taken)] = 0
            squares = factor[:, rank : rank + len(taken)] ** 2
            # The block may overshoot the tolerance: keep only as much of it as is needed.
            count = 1 + np.count_nonzero(priority.sum() - np.cumsum(weights @ squares)[:-1] > goal)
            residual -= squares[:, :count].sum(axis=1)
            pivots = np.append(pivots, proposed[taken[:count]])
            residual[pivots] = 0
        residual[residual <= 2 * _NOISE * diagonal] = 0
    return PivotedCholesky(pivots, factor[:, : len(pivots)])


def _eliminate_inplace(block: np.ndarray, thresholds: np.ndarray) -> list[int]:
    """The proposals whose residual is still above its threshold in their turn. Their rows become their factor's."""
    taken: list[int] = []
    residual = block.diagonal().copy()
    for i, threshold in enumerate(thresholds):
        if residual[i] > threshold:
            block[i, i:] = (block[i, i:] - block[:i, i] @ block[:i, i:]) / residual[i] ** 0.5
            residual[i:] -= block[i, i:] ** 2
            taken.append(i)
        else:
            block[i] = 0
    return taken


def _widened(factor: np.ndarray, rank: int, max_rank: int) -> np.ndarray:
    if rank <= factor.shape[1]:
        return factor
    n, capacity = len(factor), min(max(2 * rank, 256), max_rank)
    require_memory(8 * n * capacity, f"A factor of rank {capacity:,} on {n:,} rows", "Raise the rank tolerance.")
    wider = np.empty((n, capacity))
    wider[:, : factor.shape[1]] = factor
    return wider


def _fill_columns(
    factor: np.ndarray, rank: int, entries: Callable[..., np.ndarray], pivots: np.ndarray, lower: np.ndarray
) -> None:
    known = factor[pivots, :rank].T

    def fill(rows: slice) -> None:
        columns = entries(rows, pivots)
        _array.add_product_inplace(columns, factor[rows, :rank], known, -1.0)
        _array.triangular_solve_inplace(columns, lower, from_right=True, transpose=True)
        factor[rows, rank : rank + len(pivots)] = columns

    run(fill, spans(len(factor), 4 * tiling(factor).rows))
    factor[pivots, rank : rank + len(pivots)] = lower
