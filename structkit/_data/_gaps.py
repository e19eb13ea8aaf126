"""Outputs with missing cells. A space is fitted with stand-ins for them, whose targets then become NaN."""

from typing import Any

import numpy as np

from .._backend._batches import dense, distinct
from .._backend._memory import require_memory
from .._base import Array, IncompatibleError
from ._frames import column_of, is_missing


def gaps_in(cells: np.ndarray) -> np.ndarray:
    """Which entries are None, NaN, NaT or null."""
    if cells.dtype != object or set(map(type, cells.flat)) <= {str, int, bool, float}:
        return cells != cells
    return np.fromiter(map(is_missing, cells.flat), bool, cells.size).reshape(cells.shape)


def stand_ins(gaps: np.ndarray, sample_weight: np.ndarray | None, name: str) -> np.ndarray:
    """Each row's own number or, in a gap, that of a known row. These take turns, so the distribution stays."""
    known = np.flatnonzero(~gaps if sample_weight is None else ~gaps & (np.asarray(sample_weight) > 0))
    if not len(known):
        raise ValueError(f"{name} is missing in every row, so nothing can be learnt of it. Drop it.")
    rows = np.arange(len(gaps))
    rows[gaps] = known[np.arange(gaps.sum()) * len(known) // max(gaps.sum(), 1)]
    return rows


def filled(table: np.ndarray, gaps: np.ndarray, sample_weight: np.ndarray | None, Y: Any) -> np.ndarray:
    """A table, read from ``Y``, with known values of the same column in its gaps."""
    rows = [stand_ins(column, sample_weight, f"Y {column_of(Y, j)}") for j, column in enumerate(gaps.T)]
    return np.take_along_axis(table, np.column_stack(rows), axis=0)


def blanked(T: Array, gaps: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Dense targets with NaN for the ``gaps``. ``cells`` gives the cell that each of the first columns encodes."""
    n, r = T.shape
    require_memory(17 * n * r, f"{n:,} x {r:,} targets with gaps", "Drop the rows that have gaps.")
    T = np.array(dense(T), np.float64)
    T[:, : len(cells)][gaps[:, cells]] = np.nan
    return T


def gap_patterns(T: np.ndarray) -> np.ndarray:
    """A number for each column, which it shares with those that have the same gaps."""
    return distinct(np.packbits(np.isnan(T), axis=0).T)[1]


def refuse_gaps(gaps: np.ndarray, Y: Any, name: str, loss: Any, others: str) -> IncompatibleError:
    """The error for missing cells under a loss that judges an output as a whole."""
    row, column = np.argwhere(gaps)[0].tolist()
    return IncompatibleError(
        f"{name} has NaN or a missing value in row {row}, {column_of(Y, column)}, and the loss {loss!r} needs whole "
        f"outputs. Drop such rows, or use {others}."
    )
