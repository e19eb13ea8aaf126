"""0/1 rows as lists of columns: row ``i`` has its ones at ``indices[indptr[i]:indptr[i + 1]]``, in ascending order."""

from typing import Any

import numpy as np
from scipy import sparse

from ..._base import Array

# Targets this narrow and this small are cheaper dense.
_DENSE_COLUMNS, _DENSE_ENTRIES = 256, 2**22


def listed_ones(matrix: Array) -> tuple[np.ndarray, np.ndarray]:
    """The ``indices`` and ``indptr`` of a 0/1 array, dense or CSR."""
    if sparse.issparse(matrix):
        return matrix.indices, matrix.indptr
    # SciPy's own conversion takes several times as long, which a search would pay for every setting.
    (n, width), cells = matrix.shape, np.flatnonzero(matrix.view(bool) if matrix.itemsize == 1 else matrix)
    return cells % width, cells.searchsorted(width * np.arange(n + 1))


def with_last(indices: np.ndarray, indptr: np.ndarray, columns: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The rows with one more 1 each, at these columns. A column of -1 adds none."""
    last = np.broadcast_to(columns, len(indptr) - 1)
    grows = last >= 0
    return np.insert(indices, indptr[1:][grows], last[grows]), indptr + starts_of(grows)


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """The ``indptr`` of rows of these lengths."""
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


def ones_at(indices: np.ndarray, indptr: np.ndarray, width: int, dtype: Any = np.int8) -> Array:
    """The rows as a CSR array."""
    return sparse.csr_array((np.ones(len(indices), dtype), indices, indptr), shape=(len(indptr) - 1, width))


def indicator_targets(indices: np.ndarray, indptr: np.ndarray, width: int) -> Array:
    """The rows as regression targets: a CSR array, unless dense is as cheap."""
    T = ones_at(indices, indptr, width, np.float64)
    entries = T.shape[0] * width
    return T.toarray() if entries <= 4 * T.nnz or (width <= _DENSE_COLUMNS and entries <= _DENSE_ENTRIES) else T


def one_hot(codes: np.ndarray, width: int) -> Array:
    """`indicator_targets` with a single 1 in each row."""
    return indicator_targets(codes, np.arange(len(codes) + 1), width)
