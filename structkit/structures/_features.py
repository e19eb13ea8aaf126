"""The features of many examples, as arrays, frames or dicts, joined into one table; and their scale."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._backend import _array
from .._backend._memory import require_memory
from .._base import Array
from .._data._frames import as_list, column_names
from .._data._inputs import check_features
from .._data._labels import join_rows, row_finder
from .._data._scaling import scaled_columns, shifted
from .._decoders import tokens
from .._saving import require_indices, saves
from ._parts import Table

_FORM = "Give a list with one array of shape (length, n_features), or one list of feature dicts, per example"
# Features this many and this rare are indicators of words or the like, on which a kernel gains little.
_WIDE, _RARE = 500, 0.05


def as_examples(X: Any) -> list[Any]:
    """A user's inputs as a list."""
    if sparse.issparse(X) or isinstance(X, str | Mapping) or hasattr(X, "columns") or not hasattr(X, "__len__"):
        raise ValueError(f"X is one {type(X).__name__}. {_FORM}.")
    if len(X) == 0:
        raise ValueError(f"X has no sequences or other examples. {_FORM}.")
    return as_list(X)


def is_wide(X: Array) -> bool:
    """Whether a table has many columns and few entries that are not zero, however it is stored."""
    return X.shape[1] >= _WIDE and np.count_nonzero(X.data if sparse.issparse(X) else X) <= _RARE * np.prod(
        X.shape, 0, float
    )


def column_counts(X: Array) -> np.ndarray:
    """How many entries of each column are not zero."""
    return np.bincount(X.indices, X.data != 0, X.shape[1]) if sparse.issparse(X) else np.count_nonzero(X, axis=0)


def kept_columns(X: Array, columns: np.ndarray | None) -> Array:
    """``X[:, columns]`` for sorted columns, or all of them."""
    if columns is None or not sparse.issparse(X):
        return X if columns is None else X[:, columns]
    # Indexing by columns would allocate by the full width, which hashing can make billions.
    found = np.searchsorted(columns, X.indices).clip(max=len(columns) - 1)
    known = columns[found] == X.indices
    starts = np.append(0, np.cumsum(known))[X.indptr]
    return sparse.csr_array((X.data[known], found[known], starts), (X.shape[0], len(columns)))


def side_by_side(tables: list[Array]) -> Array:
    """Join tables by columns. The result is sparse if any is."""
    if any(map(sparse.issparse, tables)):
        return sparse.hstack([sparse.csr_array(table) for table in tables], "csr")
    return np.hstack(tables)


def products(left: Array, right: Array) -> Array:
    """Each entry of a row of ``left`` times each of that row of ``right``."""
    n, width = left.shape[0], left.shape[1] * right.shape[1]
    if not (sparse.issparse(left) or sparse.issparse(right)):
        require_memory(32.0 * n * width, "The products of the features", "Use fewer features.")
        return (left[:, :, None] * right[:, None]).reshape(n, width)
    left, right = sparse.coo_array(left), sparse.csr_array(right)
    require_memory(64.0 * (np.diff(right.indptr)[left.row].sum() + width), "The products of the features", "Use fewer.")
    spread = right[left.row].tocoo()
    columns = left.col[spread.row].astype(np.int64) * right.shape[1] + spread.col
    return sparse.csr_array((left.data[spread.row] * spread.data, (left.row[spread.row], columns)), (n, width))


@saves("width", "names", "vocabulary", "columns")
class Features:
    """Reads one table of each example. The first batch fixes the columns, and later ones must match it."""

    width: int | None = None
    #: A frame's columns; for dicts, the column of each key and value.
    names: list[Any] | None = None
    vocabulary: dict[Any, dict[Any, int]] | None = None
    #: Of a wide table, the only columns that training used.
    columns: np.ndarray | None = None

    def read(self, items: list[Any], suffix: str = "") -> Table:
        """The rows of all items. Messages call an item ``X[row]`` and then ``suffix``."""
        is_first = self.width is None
        sample = next((item[0] for item in items if _is_list(item) and len(item)), None)
        holds_names = isinstance(sample, list | tuple | Set) and all(isinstance(name, str) for name in sample)
        if self.vocabulary is not None or (is_first and (isinstance(sample, Mapping) or holds_names)):
            return self._read_dicts(items, suffix)
        (X, counts), names = _joined(items, suffix)
        if is_first:
            self.width, self.names = X.shape[1], names
            if is_wide(X) and len(used := np.unique(X.nonzero()[1])):
                self.columns = used
        elif not counts.any():
            X = sparse.csr_array((0, self.width))
        elif X.shape[1] != self.width:
            raise ValueError(f"X{suffix} has {X.shape[1]} features, but the model is expecting {self.width} features.")
        elif None not in (names, self.names) and names != self.names:
            raise ValueError(f"X{suffix} has the columns {names}, but training had {self.names}. Use those.")
        return Table(kept_columns(X, self.columns), counts)

    def _read_dicts(self, items: list[Any], suffix: str) -> Table:
        for row, item in enumerate(items):
            if not _is_list(item):
                raise ValueError(f"X[{row}]{suffix} is no list of feature dicts, as training's first is. Give one.")
        (rows, counts), vocabulary = join_rows(items), self.vocabulary or {}
        reader = tokens.Reader(vocabulary, self.width is None)
        try:
            values, columns, starts = reader.read(rows)
        except ValueError as error:
            row = row_finder(counts)(reader.done)
            raise ValueError(f"X[{row}]{suffix}[{reader.done - counts[:row].sum()}] is unusable: {error}.") from None
        self.vocabulary, self.width = vocabulary, max(reader.width, 1)
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts  # or SciPy would widen the columns
        return Table(sparse.csr_array((values, columns, starts), (len(rows), self.width)), counts)

    def _check_loaded(self) -> None:
        if self.vocabulary is not None:
            columns = [column for known in self.vocabulary.values() for column in dict.values(known)]
            require_indices(np.array(columns or [0]), len(columns) or 1)


def _is_list(item: Any) -> bool:
    return isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim == 1)


def _joined(items: list[Any], suffix: str) -> tuple[Table, list[Any] | None]:
    """Tables of numbers as one, and the names of their features if they are frames."""
    tables = [_table(item, f"X[{row}]{suffix}") for row, item in enumerate(items)]
    counts = np.array([table.shape[0] for table in tables], dtype=np.int64)
    rows = np.flatnonzero(counts).tolist()
    if not rows:
        return Table(np.empty((0, 0)), counts), None
    width, names = tables[rows[0]].shape[1], None
    for row in rows:
        if tables[row].shape[1] != width:
            raise ValueError(f"X[{row}]{suffix} has {tables[row].shape[1]} features, but X[{rows[0]}] has {width}.")
        if (own := column_names(items[row])) is not None and own != (names := names or own):
            raise ValueError(f"X[{row}]{suffix} has other columns than the frames before it. Use one order.")
    try:
        return Table(check_features(_stacked([tables[row] for row in rows])), counts), names
    except (TypeError, ValueError):
        # Checking each table alone is slow, and needed only to name the bad one.
        for row in rows:
            check_features(tables[row], f"X[{row}]{suffix}")
        raise


def _table(item: Any, name: str) -> Array:
    if type(item) is np.ndarray or sparse.issparse(item):
        table = item
    elif isinstance(item, Mapping):
        raise ValueError(f"{name} is one dict. {_FORM}; for a single example, pass [X].")
    elif isinstance(item, list | tuple) and len(item) and isinstance(item[0], Mapping | str):
        raise ValueError(f"{name} holds {type(item[0]).__name__} values, not rows of numbers. {_FORM}, all alike.")
    elif hasattr(item, "__len__") and len(item):
        table = check_features(_array.to_host(item), name)
    else:
        table = np.asarray(item)
    if table.ndim != 2 and table.shape != (0,):
        raise ValueError(f"{name} has shape {table.shape}. {_FORM}; for a single example, pass [X].")
    return table


def _stacked(tables: list[Array]) -> Array:
    if not any(map(sparse.issparse, tables)):
        return np.concatenate(tables)
    return sparse.vstack([table if sparse.issparse(table) else sparse.csr_array(table) for table in tables], "csr")


class Scaling(NamedTuple):
    """Centres each column that is hardly ever zero, and gives the entries that are not zero a mean square of 1.

    So units and offsets do not matter, and indicators stay as they are.
    """

    offset: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, tables: Iterable[Array]) -> "Scaling":
        """The scaling of a table that comes in blocks, of which the first is a fair sample."""
        offset: Any = None
        squares: Any = 0
        counts: Any = 0
        for X in tables:
            if offset is None:
                sums = np.asarray(X.sum(axis=0, dtype=np.float64))
                # An indicator that is nearly always 1 is a bias, and needs no centre.
                is_centred = ((used := column_counts(X)) > 0.9 * X.shape[0]) & (sums != used)
                offset = np.where(is_centred, sums / max(X.shape[0], 1), 0)
            X = sparse.csr_array(shifted(X, offset))
            squares, counts = squares + np.bincount(X.indices, X.data**2, X.shape[1]), counts + column_counts(X)
        size = np.sqrt(squares / np.maximum(counts, 1))
        return cls(offset, 1 / np.where(size > 1e-13 * abs(offset), size, np.maximum(abs(offset), 1)))

    def __call__(self, X: Array) -> Array:
        return scaled_columns(shifted(X, self.offset), self.factor)
