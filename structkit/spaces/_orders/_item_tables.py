"""Tables with one column per item. A gap is NaN in a dense table, or no entry in a CSR array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ..._backend._batches import dense
from ..._base import Array
from ..._data._validation import _convert

# Targets up to this size are cheaper dense.
_DENSE_ENTRIES = 2**22
# Sparse rows shorter than this are padded to one length.
_SHORT_ROW = 128


def read_table(Y: Any, name: str, hint: str) -> Array:
    """Numbers or NaN, one column per item, as an array or a CSR array. May share memory."""
    # scikit-learn's checks would take a fifth of a search, which reads its outputs for each setting.
    is_plain = type(Y) is np.ndarray or (type(Y) is sparse.csr_array and Y.has_canonical_format)
    is_plain = is_plain and Y.dtype.kind in "fiu" and Y.ndim == 2 and 0 not in Y.shape
    try:
        table = Y.astype(np.float64, copy=False) if is_plain else _convert(Y, name, (np.float64,), 2)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{error}\n{hint}") from None
    if sparse.issparse(Y) and Y.format in ("bsr", "dia"):  # their zeros are padding
        table = table.copy()
        table.eliminate_zeros()
    refuse_entries(table, np.isinf, name, "has infinity. Use a finite number, or NaN for a missing one.")
    return table


def read_ranks(Y: Any, name: str) -> np.ndarray:
    """Ranks as a dense table, with NaN for those that are missing."""
    hint = "Give the rank of each item. To convert lists of items, best first, use orderings_to_ranks."
    return with_gaps(read_table(Y, name, hint))


def refuse_entries(table: Array, test: Callable[[np.ndarray], np.ndarray], name: str, problem: str) -> None:
    """`refuse_rows` for the `entries` that ``test`` flags."""
    if (faults := test(entries(table))).any():
        refuse_rows(with_data(table, faults), name, problem)


def refuse_rows(faults: Array, name: str, problem: str) -> None:
    """Raise a ValueError for the first row of a dense or CSR table of flags that has one set."""
    if entries(faults).any():
        raise ValueError(f"{name} row {faults.nonzero()[0][0]} {problem}")


def with_gaps(table: Array) -> np.ndarray:
    """A dense table, with NaN where a CSR array has no entry."""
    if not sparse.issparse(table):
        return table
    filled = np.full(table.shape, np.nan)
    filled[entry_rows(table), table.indices] = table.data
    return filled


def without_gaps(table: Array) -> sparse.csr_array:
    """A CSR array of the entries that are not NaN, zeros included."""
    known = ~np.isnan(entries(table))
    if sparse.issparse(table):
        return kept_entries(table, known)
    positions = np.flatnonzero(known)
    indptr = np.searchsorted(positions, np.arange(len(table) + 1) * table.shape[1])
    return sparse.csr_array((table.ravel()[positions], positions % table.shape[1], indptr), shape=table.shape)


def kept_entries(table: sparse.csr_array, keep: np.ndarray) -> sparse.csr_array:
    """The stored entries that ``keep`` marks, zeros included."""
    indptr = np.concatenate([[0], keep.cumsum()])[table.indptr]
    return sparse.csr_array((table.data[keep], table.indices[keep], indptr), shape=table.shape)


def entries(table: Array) -> np.ndarray:
    """The stored entries of a CSR array, or all of a dense table, row after row."""
    return table.data if sparse.issparse(table) else table.ravel()


def offsets(table: Array) -> np.ndarray:
    """Where each row begins among the `entries`, and last their number."""
    return table.indptr if sparse.issparse(table) else np.arange(0, table.size + 1, table.shape[1])


def row_sizes(table: Array) -> np.ndarray:
    """How many `entries` each row has."""
    return np.diff(offsets(table))


def with_data(table: Array, data: np.ndarray) -> Array:
    """The table with other values for its `entries`."""
    if sparse.issparse(table):
        return sparse.csr_array((data, table.indices, table.indptr), shape=table.shape)
    return data.reshape(table.shape)


def per_entry(table: Array, values: np.ndarray) -> np.ndarray:
    """The value of its row, for each of the `entries`."""
    return np.repeat(values, row_sizes(table), axis=0)


def entry_rows(table: Array) -> np.ndarray:
    """The row of each of the `entries`."""
    return per_entry(table, np.arange(table.shape[0]))


def row_totals(table: Array, values: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
    """Reduce ``values``, one for each of the `entries`, within each row. An empty row gives 0."""
    starts = offsets(table)
    totals, filled = np.zeros(len(starts) - 1), starts[:-1] < starts[1:]
    totals[filled] = combine.reduceat(values, starts[:-1][filled], dtype=np.float64)
    return totals


def within_rows(function: Callable[[np.ndarray], np.ndarray], table: Array, values: np.ndarray) -> np.ndarray:
    """Map ``values``, one for each of the `entries`, by a function of dense tables whose rows may end in infinity."""
    if not sparse.issparse(table):
        return function(values.reshape(table.shape)).ravel()
    sizes, result = row_sizes(table), np.empty(len(values))
    groups = np.frexp(sizes // _SHORT_ROW)[1]  # so that padding at most doubles a long row
    for group in np.bincount(groups, sizes).nonzero()[0]:
        own, lengths = np.repeat(groups == group, sizes), sizes[groups == group]
        stored = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(stored.shape, np.inf)
        padded[stored] = values[own]
        result[own] = function(padded)[stored]
    return result


def append_columns(table: Array, *columns: np.ndarray) -> Array:
    """The table with dense columns added. The result is dense if that form is small or no larger."""
    extra = np.column_stack(columns)
    if table.shape[0] * table.shape[1] <= max(_DENSE_ENTRIES, 2 * table.size):
        return np.hstack([dense(table), extra])
    return sparse.hstack([table, sparse.csr_array(extra)], format="csr")
