"""Tables with one column per item. A gap is NaN in a dense table, or no entry in a CSR array."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse

from ..._base import Array
from ..._data._validation import _convert, all_finite
from ..._decoders import ranks as compiled

# Targets up to this size are cheaper dense.
_DENSE_ENTRIES = 2**22


def read_table(Y: Any, name: str, hint: str) -> tuple[Array, bool]:
    """Numbers or NaN, one column per item, as an array or a CSR array, and whether any is NaN. May share memory."""
    table: Array
    is_array = type(Y) is np.ndarray or (type(Y) is sparse.csr_array and Y.has_canonical_format)
    if is_array and Y.dtype.kind in "fiu" and Y.ndim == 2 and 0 not in Y.shape:
        table = Y if Y.dtype == np.float64 else Y.astype(np.float64)
    else:
        try:
            table = _convert(Y, name, (np.float64,), 2)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{error}\n{hint}") from None
        if sparse.issparse(Y) and Y.format in ("bsr", "dia"):  # their zeros are padding
            table = table.copy()
            table.eliminate_zeros()
    if all_finite(table if type(table) is np.ndarray else table.data):
        return table, False
    refuse_entries(table, np.isinf, name, "has infinity. Use a finite number, or NaN for a missing one.")
    return table, True


def read_ranks(Y: Any, name: str) -> np.ndarray:
    """Ranks as a dense table, with NaN for those that are missing."""
    hint = "Give the rank of each item. To convert lists of items, best first, use orderings_to_ranks."
    return with_gaps(read_table(Y, name, hint)[0])


def are_permutations(ranks: Any) -> bool:
    """Whether this is a plain table of numbers, with each of 1..m once in each row."""
    if type(ranks) is not np.ndarray or ranks.ndim != 2 or not ranks.size or (kind := ranks.dtype.kind) not in "iuf":
        return False
    return compiled.are_permutations(np.ascontiguousarray(ranks, np.float64 if kind == "f" else np.int64))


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


def entries(table: Array) -> tuple[np.ndarray, np.ndarray]:
    """The stored entries of a CSR array, or all of a dense table, and the offset at which each row begins."""
    if type(table) is np.ndarray:
        return np.ascontiguousarray(table, np.float64).ravel(), np.arange(
            0, table.size + 1, table.shape[1], dtype=np.int64
        )
    return np.ascontiguousarray(table.data, np.float64), table.indptr.astype(np.int64, copy=False)


def with_data(table: Array, data: np.ndarray) -> Array:
    """The same `entries` with other values."""
    if type(table) is np.ndarray:
        return data.reshape(table.shape)
    # The constructor would check the structure again, which takes longer than a small job.
    twin = copy(table)
    twin.data = data
    return twin


def refuse_entries(table: Array, test: Callable[[np.ndarray], np.ndarray], name: str, problem: str) -> None:
    """`refuse_rows` for the stored entries of a dense or CSR table that ``test`` flags."""
    if np.count_nonzero(faults := test(table if type(table) is np.ndarray else table.data)):
        refuse_rows(with_data(table, faults), name, problem)


def refuse_rows(faults: Array, name: str, problem: str) -> None:
    """Raise a ValueError for the first row of a dense or CSR table of flags that has one set."""
    if (faults if type(faults) is np.ndarray else faults.data).any():
        raise ValueError(f"{name} row {faults.nonzero()[0][0]} {problem}")


def without_gaps(table: Array) -> sparse.csr_array:
    """A CSR array of the entries that are not NaN, zeros included. May share memory."""
    if sparse.issparse(table):
        return table if all_finite(table.data) else kept_entries(table, table.data == table.data)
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


def row_totals(table: Array, values: np.ndarray) -> np.ndarray:
    """The sum in each row of ``values``, which has one number for each of the `entries`."""
    if type(table) is np.ndarray:
        return values.reshape(table.shape).sum(axis=1)
    starts = table.indptr[:-1]
    totals, filled = np.zeros(len(starts)), starts < table.indptr[1:]
    totals[filled] = np.add.reduceat(values, starts[filled], dtype=np.float64)
    return totals


def per_entry(table: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """The value of its row, for each stored entry."""
    return np.repeat(values, np.diff(table.indptr), axis=0)


def suits_dense(table: Array) -> bool:
    """Whether a table is dense, or its dense form is small or no larger."""
    return type(table) is np.ndarray or table.shape[0] * table.shape[1] <= max(_DENSE_ENTRIES, 2 * len(table.data))


def append_columns(table: sparse.csr_array, *columns: np.ndarray) -> Array:
    """The table with dense columns added. The result is dense too if the table `suits_dense`."""
    extra = np.column_stack(columns)
    if suits_dense(table):
        return np.hstack([table.toarray(), extra])
    return sparse.hstack([table, sparse.csr_array(extra)], format="csr")
