"""Any table as features: text, categories, gaps, booleans, dates and columns of vectors."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._backend import _array
from .._backend._batches import dense, take_rows
from .._backend._memory import require_memory
from .._saving import require_indices, require_shape, saves
from ..parallel import sample_rows
from ._columns import Numbers, Reader, reader_for
from ._frames import categories_of, column_names, columns_in, frame_library, in_column_order, to_numpy
from ._strings import holds_strings

# Rows from which a table of plain numbers takes the values for later gaps.
_FILL_ROWS = 1000
_SAMPLE_ROWS, _FEW_ROWS = 64, 4


def as_table(X: Any) -> Any:
    """``X`` as a frame or an array of rows and columns in this process, or None if it is no dense table."""
    if library := frame_library(X):
        is_sparse = library == "pandas" and any(hasattr(dtype, "fill_value") for dtype in X.dtypes)
        # A sparse matrix could not hold text or dates, so beside those a sparse column is one like any other.
        return None if 0 in X.shape or (is_sparse and all(dtype.kind in "biuf" for dtype in X.dtypes)) else X
    if isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple) and not holds_strings(X):
        X = np.array(X, dtype=object)
        if set(map(type, X.flat)) <= {float, int, np.float64, np.float32, np.int64}:  # objects are read cell by cell
            X = X.astype(np.float64)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    return np.asarray(X) if isinstance(X, np.ndarray) and X.ndim == 2 and X.size and X.dtype.kind != "c" else None


@saves("names", "n_columns", "readers", "sources", "fill", "flagged", "sample")
class Table:
    """How a table becomes finite features. It learns from the rows of positive weight, and sees no outputs.

    Numbers keep their units. A gap gets its feature's mean, and an indicator if training had one there.
    """

    #: The features of a few training rows, if the model keeps its rows anyway. They show a column's usual values.
    sample: np.ndarray | None = None

    def __init__(self, X: Any, weights: np.ndarray | None) -> None:
        self.names, self.n_columns = column_names(X), X.shape[1]
        live = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
        #: One for each column; None for plain numbers, which reach the regressor as they were given.
        self.readers: list[Reader] | None = None
        #: The column behind each feature, and the features that are followed by an indicator of their gaps.
        self.sources, self.flagged = np.arange(self.n_columns), np.arange(0)
        if _are_numbers(X) and not _has_gaps(numbers := np.asarray(X)):
            with np.errstate(all="ignore"):  # the regressor refuses infinity
                self.fill = numbers[live[:: len(live) // _FILL_ROWS + 1]].mean(axis=0, dtype=np.float64)
            return
        self.readers = [
            reader_for(to_numpy(column)[live], categories_of(column), self._name(position))
            for position, column in enumerate(columns_in(X) if frame_library(X) else X.T)
        ]
        features, self.sources = self._read(X)
        gaps = np.isnan(features := features[live])
        shares = ~gaps * (1.0 if weights is None else weights[live, None])
        self.fill = (np.where(gaps, 0.0, features) * shares).sum(axis=0) / np.maximum(shares.sum(axis=0), 1e-300)
        firsts = np.unique(self.sources, return_index=True)[1]
        self.flagged = firsts[gaps[:, firsts].any(axis=0)]
        self.sources = np.append(self.sources, self.sources[self.flagged])

    @property
    def families(self) -> np.ndarray:
        """A number for each feature, which those of one category, text or vector share."""
        is_apart = np.array([hasattr(reader, "periods") for reader in self.readers or [Numbers()] * self.n_columns])
        is_first = (np.diff(self.sources, prepend=-1) != 0) | is_apart[self.sources]
        is_first[len(self.fill) :] = True
        return np.cumsum(is_first) - 1

    def features(self, X: Any) -> Any:
        """What the regressor takes for these rows."""
        if self.readers is None:
            return self._filled(X)
        table = as_table(dense(_array.to_host(in_column_order(X, self.names, "X"))))
        if table is None and isinstance(X, list | tuple):  # rows of text alone look like lists of words
            table = as_table(np.array(X, dtype=object))
        if table is None or table.shape[1] != self.n_columns:
            found = f"has {table.shape[1]} features" if table is not None else "is no table with at least one row"
            raise ValueError(f"X {found}, but the model is expecting {self.n_columns} features as input.")
        features = self._read(table)[0]
        gaps = np.isnan(features)
        np.copyto(features, self.fill, where=gaps)
        return np.hstack([features, gaps[:, self.flagged]]) if len(self.flagged) else features

    def keep_sample(self, features: Any, weights: np.ndarray | None) -> None:
        """Keep some of the training ``features``, drawn by weight."""
        rows = sample_rows(features.shape[0], weights, _SAMPLE_ROWS, np.random.RandomState(0))
        self.sample = np.asarray(take_rows(features, np.sort(rows)), np.float64)

    def fill_row(self) -> np.ndarray:
        """The features of a row of means, shape (1, d)."""
        return np.append(self.fill, np.zeros(len(self.flagged)))[None]

    def _filled(self, X: Any) -> Any:
        """Plain numbers as they are, unless they have gaps. What else is wrong with them is the regressor's to say."""
        table = None if sparse.issparse(X) else as_table(X)
        if table is None or table.shape[1] != self.n_columns:
            return X
        numbers = np.asarray(table) if _are_numbers(table) else self._read(table)[0]
        if not _has_gaps(numbers) or column_names(table) not in (None, self.names or column_names(table)):
            return X
        filled, names = np.where(np.isnan(numbers), self.fill, numbers), column_names(table) or [None]
        are_names = all(isinstance(name, str) for name in names)
        return nw.from_numpy(filled, names, backend=nw.get_native_namespace(table)).to_native() if are_names else filled

    def _read(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The features with their gaps, and the column behind each."""
        require_memory(24 * X.shape[0] * len(self.sources), f"The features of {X.shape[0]:,} rows", "Pass fewer rows.")
        named = zip(self.readers or [Numbers()] * self.n_columns, _columns(X), strict=True)
        parts = [read(column, self._name(position)) for position, (read, column) in enumerate(named)]
        if not any(part.shape[1] for part in parts):  # only names that never repeat
            parts[0] = np.zeros((X.shape[0], 1))
        features = np.concatenate(parts, axis=1, dtype=np.float64)
        sources = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        if np.isinf(features).any():
            row, feature = np.argwhere(np.isinf(features))[0]
            column = self._name(sources[feature]).removeprefix("X ")
            raise ValueError(f"X has infinity in row {row}, {column}. Correct it, or make it a gap (NaN).")
        return features, sources

    def _name(self, position: int) -> str:
        return f"X column {int(position) if self.names is None else self.names[position]!r}"

    def _check_loaded(self) -> None:
        require_indices(self.sources, self.n_columns)
        require_indices(self.flagged, len(self.fill))
        require_shape(self.sources, len(self.fill) + len(self.flagged))
        require_shape(self.fill_row() if self.sample is None else self.sample, None, len(self.sources))


def _columns(X: Any) -> list[np.ndarray]:
    if frame_library(X) == "pandas" and len(X) <= _FEW_ROWS:  # whose columns take longer to fetch than to read
        X = X.to_numpy(object)
    return list(map(to_numpy, columns_in(X))) if frame_library(X) else list(X.T)


def _are_numbers(X: Any) -> bool:
    if frame_library(X) in (None, "pandas"):
        dtypes = [X.dtype] if isinstance(X, np.ndarray) else set(X.dtypes)
        are_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        return are_plain and len({dtype.kind == "b" for dtype in dtypes}) == 1  # which together would be objects
    return all(dtype.is_integer() or dtype.is_float() for dtype in nw.from_native(X).schema.values())


def _has_gaps(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind == "f" and bool(np.isnan(numbers.min()))
