"""0/1 rows as lists of columns: row ``i`` has its ones at ``indices[indptr[i]:indptr[i + 1]]``, in ascending order."""

from typing import Any

import numpy as np
from scipy import sparse

from ..._base import Array
from ..._decoders import zero_one

# Targets this narrow and this small are cheaper dense.
_DENSE_COLUMNS, _DENSE_ENTRIES = 256, 2**22


def listed_ones(matrix: Array) -> tuple[np.ndarray, np.ndarray]:
    """The ``indices`` and ``indptr`` of a 0/1 array, dense or CSR, as int64."""
    if type(matrix) is not np.ndarray:
        return matrix.indices.astype(np.int64, copy=False), matrix.indptr.astype(np.int64, copy=False)
    indices, indptr = np.empty(np.count_nonzero(matrix) + 1, np.int64), np.empty(len(matrix) + 1, np.int64)
    zero_one.list_ones(as_bytes(matrix), indices, indptr)
    return indices[:-1], indptr


def as_bytes(matrix: np.ndarray) -> np.ndarray:
    """A 0/1 array as the compiled loops take it."""
    return np.ascontiguousarray(matrix.view(np.int8) if matrix.itemsize == 1 else matrix, np.int8)


def with_last(indices: np.ndarray, indptr: np.ndarray, columns: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The rows with one more 1 each, at these columns. A column of -1 adds none."""
    last = np.empty(len(indptr) - 1, np.int64)
    last[:] = columns
    longer, new_indptr = np.empty(len(indices) + len(last), np.int64), np.empty(len(indptr), np.int64)
    zero_one.append_ones(indices, indptr, last, longer, new_indptr)
    return longer[: new_indptr[-1]], new_indptr


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """The ``indptr`` of rows of these lengths."""
    indptr = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=indptr[1:])
    return indptr


def ones_at(indices: np.ndarray, indptr: np.ndarray, width: int, dtype: Any = np.int8) -> Array:
    """The rows as a CSR array."""
    return sparse.csr_array((np.ones(len(indices), dtype), indices, indptr), shape=(len(indptr) - 1, width))


def indicator_targets(indices: np.ndarray, indptr: np.ndarray, width: int) -> Array:
    """The rows as regression targets: a CSR array, unless dense is as cheap. Every index must be a column."""
    n = len(indptr) - 1
    if n * width > 4 * len(indices) and (width > _DENSE_COLUMNS or n * width > _DENSE_ENTRIES):
        return ones_at(indices, indptr, width, np.float64)
    T = np.zeros((n, width))
    zero_one.place_ones(indices, indptr, T)
    return T


def one_hot(codes: np.ndarray, width: int) -> Array:
    """`indicator_targets` with a single 1 in each row."""
    return indicator_targets(np.ascontiguousarray(codes, np.int64), np.arange(len(codes) + 1), width)
