"""Sequences of feature rows, joined into one table of positions, and windows on them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ..._backend import _array
from ..._backend._batches import dense
from ..._backend._memory import require_memory
from ..._base import Array
from ..._data._inputs import check_features
from ..._saving import saves

_FORM = "Give a list with one array of shape (length, n_features) per sequence"


class Positions(NamedTuple):
    """The feature rows of all sequences in turn, dense or CSR, and each sequence's length."""

    X: Array
    lengths: np.ndarray

    def rows_of(self, sequences: np.ndarray) -> np.ndarray:
        """The rows of these sequences, in turn."""
        return ranges((np.cumsum(self.lengths) - self.lengths)[sequences], self.lengths[sequences])


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """``range(start, start + length)`` for each pair, joined."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def join_sequences(X: Any) -> tuple[Positions, list[Any] | None]:
    """A user's sequences as checked positions, and the names of their features if they are frames."""
    if sparse.issparse(X) or isinstance(X, str | Mapping) or hasattr(X, "columns") or not hasattr(X, "__len__"):
        raise ValueError(f"X is one {type(X).__name__}. {_FORM}.")
    if len(X) == 0:
        raise ValueError(f"X has no sequences. {_FORM}.")
    items = list(X)
    tables = [_table(item, row) for row, item in enumerate(items)]
    lengths = np.array([table.shape[0] for table in tables], dtype=np.int64)
    rows = np.flatnonzero(lengths).tolist()
    if not rows:
        return Positions(np.empty((0, 0)), lengths), None
    width, names = tables[rows[0]].shape[1], None
    for row in rows:
        if tables[row].shape[1] != width:
            raise ValueError(f"X[{row}] has {tables[row].shape[1]} features, but X[{rows[0]}] has {width}. {_FORM}.")
        if hasattr(items[row], "columns"):
            names = names or list(items[row].columns)
            if list(items[row].columns) != names:
                raise ValueError(f"X[{row}] has other columns than the frames before it. Use one order for all.")
    try:
        return Positions(check_features(_stacked([tables[row] for row in rows])), lengths), names
    except (TypeError, ValueError):
        # Checking each sequence alone is slow, and needed only to name the bad one.
        for row in rows:
            check_features(tables[row], f"X[{row}]")
        raise


def _table(item: Any, row: int) -> Array:
    if type(item) is np.ndarray or sparse.issparse(item):
        table = item
    elif isinstance(item, list | tuple) and len(item) and isinstance(item[0], Mapping | str):
        raise ValueError(
            f"X[{row}] holds {type(item[0]).__name__} values, not numbers. {_FORM}, made for example by "
            "sklearn.feature_extraction.DictVectorizer or FeatureHasher."
        )
    elif hasattr(item, "__len__") and len(item):
        table = check_features(_array.to_host(item), f"X[{row}]")
    else:
        table = np.asarray(item)
    if table.ndim != 2 and table.shape != (0,):
        raise ValueError(f"X[{row}] has shape {table.shape}. {_FORM}; for a single sequence, pass [X].")
    return table


def _stacked(tables: list[Array]) -> Array:
    if not any(map(sparse.issparse, tables)):
        return np.concatenate(tables)
    return sparse.vstack([table if sparse.issparse(table) else sparse.csr_array(table) for table in tables], "csr")


def nonzero_share(X: Array) -> float:
    """The share of entries that are not zero, however they are stored."""
    return np.count_nonzero(X.data if sparse.issparse(X) else X) / X.shape[0] / X.shape[1]


@saves("columns", "width", "weight", "compact", "padding")
class Windows:
    """Each position's features, followed by those of ``width`` neighbours on each side, times ``weight``.

    Beyond a sequence's ends, a feature that is mostly zero is zero and any other has its mean. So sparse features
    stay sparse, and an offset changes nothing.

    ``compact`` keeps only the features that vary in training: a linear model with an intercept ignores the rest.
    """

    def __init__(self, width: int, weight: float, compact: bool) -> None:
        self.width, self.weight, self.compact = width, weight, compact

    def fit(self, X: Array) -> Self:
        self.columns = None
        if self.compact:
            used = _varying_columns(X)
            self.columns = used if 0 < len(used) < X.shape[1] else None
        if self.width:
            entries = sparse.csr_array(self._kept(X))
            columns, inverse = np.unique(entries.indices, return_inverse=True)
            means = np.bincount(inverse, entries.data) / X.shape[0]
            common = np.bincount(inverse, entries.data != 0) > X.shape[0] / 2
            self.padding = sparse.csr_array((means[common], columns[common], [0, common.sum()]), (1, entries.shape[1]))
        return self

    def __call__(self, positions: Positions) -> Array:
        """The regressor's inputs, one row per position."""
        X, lengths, count = self._kept(positions.X), positions.lengths, 2 * self.width + 1
        if not self.width:
            return X
        n, is_sparse = X.shape[0], sparse.issparse(X)
        require_memory(count * (32 * (X.nnz + n) if is_sparse else 16 * X.size), "The windows", "Lower window.")
        padded = sparse.vstack([X, self.padding], "csr") if is_sparse else np.vstack([X, dense(self.padding)])
        padded *= self.weight
        place, size, parts = ranges(np.zeros_like(lengths), lengths), np.repeat(lengths, lengths), [X]
        for offset in (*range(-self.width, 0), *range(1, self.width + 1)):
            inside = (place + offset >= 0) & (place + offset < size)
            parts.append(padded[np.where(inside, np.arange(n) + offset, n)])
        return sparse.hstack(parts, "csr") if is_sparse else np.hstack(parts)

    def _kept(self, X: Array) -> Array:
        if self.columns is None:
            return X
        if not sparse.issparse(X):
            return X[:, self.columns]
        # Indexing by columns would allocate by the full width, which hashing can make billions.
        found = np.searchsorted(self.columns, X.indices).clip(max=len(self.columns) - 1)
        known = self.columns[found] == X.indices
        starts = np.append(0, np.cumsum(known))[X.indptr]
        return sparse.csr_array((X.data[known], found[known], starts), (X.shape[0], len(self.columns)))


def _varying_columns(X: Array) -> np.ndarray:
    if not sparse.issparse(X):
        return np.flatnonzero(X.max(axis=0) > X.min(axis=0))
    columns, counts = np.unique(X.indices[X.data != 0], return_counts=True)
    full = columns[counts == X.shape[0]]
    values = X.data[np.isin(X.indices, full)].reshape(X.shape[0], len(full))
    return np.setdiff1d(columns, full[values.max(axis=0) == values.min(axis=0)], assume_unique=True)
