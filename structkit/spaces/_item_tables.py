"""Tables with one column per item and gaps: NaN in a dense table, or no entry in a CSR array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from .._base import Array
from .._decoders import ranks as compiled
from .._validation import _convert


def read_table(Y: Any, name: str, hint: str) -> Array:
    """Numbers or NaN, one column per item, as an array or a CSR array. May share memory."""
    table: Array
    if type(Y) is np.ndarray and Y.dtype.kind in "fiu" and Y.ndim == 2 and Y.size:
        table = Y.astype(np.float64, copy=False)
    else:
        try:
            table = _convert(Y, name, (np.float64,), 2)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{error}\n{hint}") from None
    if sparse.issparse(Y) and Y.format in ("bsr", "dia"):  # their zeros are padding
        table = table.copy()
        table.eliminate_zeros()
    refuse_rows(flag_entries(table, np.isinf), name, "has infinity. Use a finite number, or NaN for a missing one.")
    return table


def read_ranks(Y: Any, name: str) -> np.ndarray:
    """Ranks as a dense table, with NaN for those that are missing."""
    hint = "Give the rank of each item. To convert lists of items, best first, use orderings_to_ranks."
    return with_gaps(read_table(Y, name, hint))


def are_permutations(ranks: Any) -> bool:
    """Whether this is a plain table of numbers, with each of 1..m once in each row."""
    if type(ranks) is not np.ndarray or ranks.ndim != 2 or ranks.size == 0 or ranks.dtype.kind not in "iuf":
        return False
    if ranks.dtype.kind == "f" and not (
        0 < float(ranks.min()) <= float(ranks.max()) < 2**31 and (ranks == ranks.round()).all()
    ):
        return False
    return compiled.are_permutations(np.ascontiguousarray(ranks, np.int64))


def with_gaps(table: Array) -> np.ndarray:
    """A dense table, with NaN where a CSR array has no entry."""
    if not sparse.issparse(table):
        return table
    filled = np.full(table.shape, np.nan)
    filled[entry_rows(table), table.indices] = table.data
    return filled


def entry_rows(table: sparse.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return per_entry(table, np.arange(table.shape[0]))


def with_data(table: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    """The same stored entries with other values."""
    return sparse.csr_array((data, table.indices, table.indptr), shape=table.shape)


def flag_entries(table: Array, test: Callable[[np.ndarray], np.ndarray]) -> Array:
    """``test`` on the stored entries of a dense or CSR table."""
    return with_data(table, test(table.data)) if sparse.issparse(table) else test(table)


def refuse_rows(faults: Array, name: str, problem: str) -> None:
    """Raise a ValueError for the first row of a dense or CSR table of flags that has one set."""
    if (faults.data if sparse.issparse(faults) else faults).any():
        raise ValueError(f"{name} row {faults.nonzero()[0][0]} {problem}")


def without_gaps(table: Array) -> sparse.csr_array:
    """A CSR array of the entries that are not NaN, zeros included."""
    if sparse.issparse(table):
        return kept_entries(table, table.data == table.data)
    known = table == table
    if known.all():
        (n, m), index = table.shape, np.int32 if table.size < 2**31 else np.int64
        parts = table.flatten(), np.tile(np.arange(m, dtype=index), n), np.arange(n + 1, dtype=index) * m
        return sparse.csr_array(parts, shape=table.shape)
    positions = np.flatnonzero(known)
    indptr = np.searchsorted(positions, np.arange(len(table) + 1) * table.shape[1])
    return sparse.csr_array((table.ravel()[positions], positions % table.shape[1], indptr), shape=table.shape)


def kept_entries(table: sparse.csr_array, keep: np.ndarray) -> sparse.csr_array:
    """The stored entries that ``keep`` marks, zeros included."""
    indptr = np.concatenate([[0], keep.cumsum()])[table.indptr]
    return sparse.csr_array((table.data[keep], table.indices[keep], indptr), shape=table.shape)


def row_totals(table: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """The sum in each row of ``values``, which has one number for each stored entry."""
    totals, filled = np.zeros(table.shape[0]), np.diff(table.indptr) > 0
    totals[filled] = np.add.reduceat(values, table.indptr[:-1][filled], dtype=np.float64)
    return totals


def pair_sums(table: sparse.csr_array, keys: np.ndarray) -> np.ndarray:
    """The sum over each row's pairs of the entry of larger key less the other. Equal keys add nothing."""
    values, keys = (np.ascontiguousarray(part, np.float64) for part in (table.data, keys))
    return compiled.pair_sums(values, keys, table.indptr.astype(np.int64))


def per_entry(table: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """The value of its row, for each stored entry."""
    return np.repeat(values, np.diff(table.indptr), axis=0)


def append_columns(table: sparse.csr_array, *columns: np.ndarray) -> Array:
    """The table with dense columns added. The result is dense too while that is small or no larger."""
    extra = np.column_stack(columns)
    if table.shape[0] * table.shape[1] <= max(2**22, 2 * table.nnz):
        is_full = table.nnz == table.shape[0] * table.shape[1] and table.has_sorted_indices
        return np.hstack([table.data.reshape(table.shape) if is_full else table.toarray(), extra])
    return sparse.hstack([table, sparse.csr_array(extra)], format="csr")
