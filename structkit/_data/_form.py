"""The way out: predictions in the frame, column types and category orders of the training outputs."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .._backend._batches import object_array
from ._frames import (
    arrow_within,
    categories_of,
    column_names,
    columns_in,
    frame_library,
    from_seconds,
    in_column_order,
    number_types,
    time_dtype,
    to_numbers,
    to_numpy,
)


class Column(NamedTuple):
    """The type of a column, as plain data."""

    #: NumPy's nearest type.
    plain: str
    #: The library's own type, where that says more.
    native: Any = None
    categories: list[Any] | None = None
    ordered: bool = False
    #: That of a cell, which a space of numbers spreads over as many columns.
    shape: tuple[int, ...] = ()


class Form(NamedTuple):
    """How a user held the outputs. The default stands for anything but a frame or a column of times."""

    library: str | None = None
    #: The names of a frame's columns, in the order in which a space reads them.
    names: list[Any] | None = None
    #: The type of each column, or of the outputs if they are times but no frame.
    columns: Sequence[Column] = ()
    #: The names in the user's order, if that is another.
    shown: list[Any] | None = None

    @classmethod
    def of(cls, Y: Any) -> "Form":
        """The form of these outputs."""
        if library := frame_library(Y):
            if len(number_types(Y)) == 1:
                first = Y.iloc[:, 0] if library == "pandas" else Y.to_series() if library == "polars" else Y.column(0)
                return cls(library, column_names(Y), [_type_of(first, library)] * Y.shape[1])
            return cls(library, column_names(Y), [_type_of(column, library) for column in columns_in(Y)])
        if isinstance(Y, list | tuple) or hasattr(Y, "__array__"):
            times = time_dtype(Y if isinstance(Y, list | tuple) else np.asarray(Y).ravel())
            return cls(columns=[Column(times)] if times else ())
        return cls()

    def read_as(self, names: list[Any]) -> "Form":
        """This form for a space that reads a frame's columns in another order."""
        if self.names is None:
            return self
        columns = dict(zip(self.names, self.columns, strict=True))
        return Form(self.library, names, [columns[name] for name in names], self.names)

    def read_by(self, check: Callable[[Any], Any], Y: Any, batch: Any) -> "Form":
        """This form for a space that made ``batch`` of ``Y``. One that counts time in its own unit predicts numbers."""
        is_time = [np.dtype(column.plain).kind in "mM" for column in self.columns]
        if not any(is_time) or batch.dtype.kind != "f" or np.allclose(check(to_numbers(Y, "Y")), batch, 1e-12, 0, True):
            return self
        columns = [Column("float64") if time else column for time, column in zip(is_time, self.columns, strict=True)]
        return self._replace(columns=columns if self.library else ())

    def aligned(self, Y: Any, name: str) -> Any:
        """Further outputs, in memory. A frame gets its columns in this order, and must have no others."""
        return in_column_order(Y, self.names, name)

    def build(self, Z: Any) -> Any:
        """An array of outputs as a frame like the user's, if it has the width of one."""
        if not isinstance(Z, np.ndarray) or not self.columns:
            return Z
        if self.library is None:
            return from_seconds(Z, self.columns[0].plain) if Z.dtype.kind == "f" else Z
        first, width = self.columns[0], len(self.columns)
        are_alike = Z.dtype.kind in "biuf" and Z.shape[1:] == (width,) and self.columns.count(first) == width
        if are_alike and self.library == "pandas" and first.native is None and (whole := _typed(Z, first))[1]:
            return in_column_order(import_module("pandas").DataFrame(whole[0], None, self.names), self.shown, "Y")
        stops = np.cumsum([math.prod(column.shape) for column in self.columns])
        if len(stops) > 1 and Z.dtype != object and Z.shape[1:] == (stops[-1],):
            blocks = zip(np.hsplit(Z, stops[:-1]), (column.shape for column in self.columns), strict=True)
            parts = [object_array(block.reshape(-1, *shape)) if shape else block[:, 0] for block, shape in blocks]
        elif Z.shape[1:] == (len(self.columns),):
            parts = list(Z.T)
        elif len(self.columns) == 1:
            parts = [Z if Z.ndim == 1 else object_array(Z)]
        else:
            return Z
        typed = [_typed(values, column) for values, column in zip(parts, self.columns, strict=True)]
        return in_column_order(_WRITERS[self.library](import_module(self.library), self.names, typed), self.shown, "Y")


def _type_of(column: Any, library: str) -> Column:
    if (within := arrow_within(column)) is not column:
        column, library = within, "pyarrow"
    rows, shape = column.iloc if library == "pandas" else column, ()
    plain = (empty := np.asarray(rows[:0])).dtype
    if len(column) and (plain.kind == "O" or empty.ndim > 1):
        with suppress(ValueError):  # a ragged cell
            shape = np.shape(to_numpy(rows[:1])[0])
    times = time_dtype(np.asarray(column)) if plain.kind == "O" else None
    if library == "pyarrow":
        native = import_module(library).schema([("", column.type)]).serialize().to_pybytes()
    elif library == "polars":
        native = "Categorical" if "Categorical" in str(column.dtype) else getattr(column.dtype, "time_zone", None)
    else:
        native = None if isinstance(column.dtype, np.dtype) else column.dtype.name
    return Column(times or (plain.name if plain.kind in "biufmM" else "object"), native, *categories_of(column), shape)


def _typed(values: np.ndarray, column: Column) -> tuple[np.ndarray, Column | None]:
    """Predictions for a column, and its type if that can hold them. Real numbers are never rounded to whole ones."""
    if values.dtype == object and all(isinstance(value, Number | np.generic) for value in values):
        values = np.array(values.tolist())
    if column.categories is not None:
        return values, column if set(values.tolist()) <= set(column.categories) else None
    kind, wanted = values.dtype.kind, np.dtype(column.plain).kind
    if wanted in "mM" and kind in "fmM":
        return from_seconds(values, column.plain) if kind == "f" else values.astype(column.plain), column
    if wanted in "biuf" and kind in "biuf":
        cast = values.astype(column.plain) if wanted == "f" or kind != "f" else None
        return (cast, column) if cast is not None and (wanted == "f" or (cast == values).all()) else (values, None)
    return values, column if kind in "OUS" and wanted not in "biuf" else None


def _cells(values: np.ndarray) -> Any:
    """A column as the libraries that have no sets, tuples or arrays in cells take it."""
    if values.dtype.kind not in "OUS":
        return np.ascontiguousarray(values)
    return [
        sorted(cell, key=str) if isinstance(cell, set | frozenset) else cell.tolist() if hasattr(cell, "ndim") else cell
        for cell in values.tolist()
    ]


def _pandas_frame(pandas: Any, names: list[Any], typed: list[tuple[np.ndarray, Column | None]]) -> Any:
    def series(values: np.ndarray, column: Column | None) -> Any:
        if column is None or (column.native is None and values.dtype.kind not in "OUS"):
            return values
        if isinstance(column.native, bytes):
            return pandas.arrays.ArrowExtensionArray(_arrow_array(import_module("pyarrow"), values, column))
        if column.categories is not None:
            return pandas.Categorical(values, column.categories, column.ordered)
        if values.dtype.kind in "biuf" and "Sparse" not in column.native:
            return pandas.array(values, column.native)
        found = pandas.Series(values, dtype=object if column.native is None else None)
        if values.dtype.kind == "M" and getattr(pandas.api.types.pandas_dtype(column.native), "tz", None):
            found = found.dt.tz_localize("UTC")
        # pandas cannot read back the name of a sparse type with any fill value.
        is_named = column.native is not None and "Sparse" not in column.native
        return found.astype(column.native) if is_named else found

    frame = pandas.DataFrame(dict(enumerate(series(*pair) for pair in typed)))
    return frame.set_axis(pandas.Index(names), axis=1)


def _polars_frame(polars: Any, names: list[Any], typed: list[tuple[np.ndarray, Column | None]]) -> Any:
    def series(name: str, values: np.ndarray, column: Column | None) -> Any:
        found = polars.Series(name, _cells(values))
        if column is not None and column.categories is not None:
            return found.cast(polars.Enum(column.categories))
        if column is None or column.native is None:
            return found
        if column.native == "Categorical":
            return found.cast(polars.Categorical)
        return found.dt.replace_time_zone("UTC").dt.convert_time_zone(column.native)

    return polars.DataFrame([series(name, *pair) for name, pair in zip(names, typed, strict=True)])


def _arrow_array(arrow: Any, values: np.ndarray, column: Column | None) -> Any:
    found = arrow.array(_cells(values))
    if column is None:
        return found
    kind = arrow.ipc.read_schema(arrow.py_buffer(column.native))[0].type
    if column.categories is None:
        return found if kind.num_fields else found.cast(kind)
    categories = arrow.array(column.categories, kind.value_type)
    codes = import_module("pyarrow.compute").index_in(found.cast(kind.value_type), categories)
    return arrow.DictionaryArray.from_arrays(codes.cast(kind.index_type), categories, ordered=column.ordered)


def _arrow_table(arrow: Any, names: list[Any], typed: list[tuple[np.ndarray, Column | None]]) -> Any:
    return arrow.table([_arrow_array(arrow, *pair) for pair in typed], names)


_WRITERS: dict[str, Callable[..., Any]] = {"pandas": _pandas_frame, "polars": _polars_frame, "pyarrow": _arrow_table}
