"""The way in for data frames and their columns, of pandas, polars, Arrow or Dask."""

import re
from datetime import date, datetime, timedelta
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies

_EPOCH, _SECOND = np.datetime64(0, "s"), np.timedelta64(1, "s")
_CONTAINERS = (list, tuple, set, frozenset, np.ndarray)
# How the libraries name their types of plain numbers.
_NUMBER_TYPE = re.compile(r"(u?int\d\d?|float\d*|double|bool(ean)?)(\[pyarrow])?", re.IGNORECASE)


def frame_library(values: Any) -> str | None:
    """``"pandas"``, ``"polars"`` or ``"pyarrow"`` if ``values`` is a data frame of that library, in memory."""
    if isinstance(values, _CONTAINERS):  # asked of every batch, and the tests below are slow
        return None
    if dependencies.is_pandas_dataframe(values):
        return "pandas"
    if dependencies.is_polars_dataframe(values):
        return "polars"
    return "pyarrow" if dependencies.is_pyarrow_table(values) else None


def in_memory(values: Any) -> Any:
    """A lazy frame or column, computed, and Arrow's batches as a table. Anything else as it is."""
    if isinstance(values, _CONTAINERS):
        return values
    if dependencies.is_polars_lazyframe(values):
        return values.collect()
    if (arrow := dependencies.get_pyarrow()) and isinstance(values, arrow.Table | arrow.RecordBatch):
        # Arrow keeps the row numbers of a shuffled pandas frame in such a column.
        indexes = [name for name in values.column_names if name.startswith("__index_level_")]
        return values if isinstance(values, arrow.Table) and not indexes else arrow.table(values).drop_columns(indexes)
    return values.compute() if hasattr(values, "__dask_graph__") else values


def column_names(values: Any) -> list[Any] | None:
    """The names of a frame's columns, or None for anything else."""
    if (library := frame_library(values)) is None:
        return None
    return list(values.column_names if library == "pyarrow" else values.columns)


def columns_in(frame: Any) -> list[Any]:
    """The columns of a frame, each in its library's own type."""
    if frame_library(frame) == "pandas":  # whose names may repeat
        return [column for _, column in frame.items()]
    return [column.to_native() for column in nw.from_native(frame, eager_only=True).iter_columns()]


def number_types(values: Any) -> set[Any]:
    """The types of a frame's columns if all are plain numbers, which can be read at once. Otherwise none."""
    if (library := frame_library(values)) is None:
        return set()
    types = set(values.schema.types if library == "pyarrow" else values.dtypes)
    return types if all(_NUMBER_TYPE.fullmatch(str(kind)) for kind in types) else set()


def _at_once(frame: Any, types: set[Any]) -> np.ndarray:
    """A frame of these `number_types` as an array, which may be of objects if it has gaps."""
    may_refuse = not all(isinstance(kind, np.dtype) for kind in types)
    if frame_library(frame) != "pandas" or (may_refuse and frame.isna().to_numpy().any()):
        return np.asarray(frame)
    return frame.to_numpy(np.result_type(*(getattr(kind, "numpy_dtype", kind) for kind in types)))


def in_column_order(values: Any, columns: list[Any] | None, name: str) -> Any:
    """A frame with its columns in the given order. Anything else, or any frame if there is no order, as it is."""
    values = in_memory(values)
    if columns is None or (found := column_names(values)) in (None, columns):
        return values
    if odd := set(found) ^ set(columns):
        raise ValueError(
            f"The columns of {name} differ from those expected, in {sorted(odd, key=str)[:10]}. Rename them, or give "
            "an array to match them by position."
        )
    if not len(found) == len(columns) == len(set(found)):
        raise ValueError(f"{name} repeats a column name, so its columns cannot be matched. Give each its own.")
    return values.select(columns) if frame_library(values) == "pyarrow" else values[columns]


def column_of(values: Any, position: int) -> str:
    """How an error names a column: by its name if ``values`` is a frame, else by its position."""
    names = column_names(values)
    return f"column {position if names is None or position >= len(names) else names[position]!r}"


def cell(values: Any, row: int, position: int) -> str:
    """What follows "row" in an error about one entry of a table: its number and, in a frame, its column's name."""
    return f"{row}, {column_of(values, position)}," if frame_library(values) else str(row)


def ordered_categories(values: Any) -> list[Any] | None:
    """The categories, lowest first, of a column that declares their order. A frame may hold that one column."""
    if len(column_names(values) or ()) == 1:
        values = columns_in(values)[0]
    categories, is_ordered = categories_of(values)
    return categories if is_ordered else None


def categories_of(column: Any) -> tuple[list[Any] | None, bool]:
    """The categories that a column declares, if any, and whether they are ordered."""
    column = arrow_within(column)
    if hasattr(getattr(column, "type", None), "ordered"):  # Arrow keeps them with the values
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        return whole.dictionary.to_pylist(), column.type.ordered
    dtype: Any = getattr(column, "dtype", None)
    if type(dtype).__name__ == "Enum":
        return list(dtype.categories), True
    return (list(dtype.categories), bool(dtype.ordered)) if hasattr(dtype, "ordered") else (None, False)


def arrow_within(column: Any) -> Any:
    """The Arrow array in a pandas column of an Arrow type. Anything else as it is."""
    is_backed = hasattr(getattr(column, "dtype", None), "pyarrow_dtype")
    return import_module("pyarrow").array(column) if is_backed else column


def to_numpy(values: Any) -> np.ndarray:
    """An array, column or frame as an array. A frame with one column of lists, sets or arrays is that column."""
    if len(column_names(values := in_memory(values)) or ()) == 1:
        column = to_numpy(columns_in(values)[0])
        return column if column.ndim > 1 or (len(column) and isinstance(column[0], _CONTAINERS)) else column[:, None]
    if hasattr(getattr(values, "type", None), "index_type"):  # Arrow would fill a category in for each null
        values = values.cast(values.type.value_type)
    array = _at_once(values, types) if len(types := number_types(values)) == 1 else np.asarray(values)
    # Polars and Arrow give lists of lists, or of text, as arrays of objects within arrays.
    is_nested = array.ndim == 1 and len(array) and getattr(array[0], "dtype", int) == np.dtype(object)
    is_column = hasattr(values, "to_pylist") or hasattr(values, "to_list")
    return np.fromiter(as_list(values), object) if is_nested and is_column else array


def as_list(values: Any) -> list[Any]:
    """The entries of a sequence or column as Python objects. Polars and Arrow would give their own types."""
    return getattr(values, "to_pylist", getattr(values, "to_list", lambda: list(values)))()


def to_numbers(values: Any, name: str) -> Any:
    """A frame, column or array as numbers. Anything else as it is.

    Dates and durations become seconds, missing values NaN, and a column of vectors as many columns.
    """
    values = in_memory(values)
    if (types := number_types(values)) and (array := _at_once(values, types)).dtype.kind in "biuf":
        return array
    if frame_library(values) == "pandas" and all(_is_plain_or_sparse(dtype) for dtype in set(values.dtypes)):
        return values
    if frame_library(values) and values.shape[1]:
        named = zip(columns_in(values), column_names(values) or (), strict=True)
        parts = [column_numbers(to_numpy(column), f"{name} column {key!r}") for column, key in named]
        return np.column_stack([part.reshape(len(part), -1) if part.ndim > 2 else part for part in parts])
    if isinstance(values, list | tuple):
        return column_numbers(np.fromiter(values, object), name) if values and _holds_times(values) else values
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.array(column_numbers(values.data, name), mask=values.mask) if values.dtype.kind in "mM" else values
    if not hasattr(values, "__array__"):
        return values
    array = to_numpy(values)
    if array.dtype == object and array.ndim == 2 and len(array) and _holds_times(array):
        return np.column_stack([column_numbers(column, f"{name} column {key}") for key, column in enumerate(array.T)])
    return (
        column_numbers(array, name)
        if array.dtype.kind in "mM" or (array.dtype == object and array.ndim == 1)
        else array
    )


def time_dtype(values: Any) -> str | None:
    """NumPy's type for an array or list of dates or durations, or None if it holds neither."""
    dtype = getattr(values, "dtype", np.dtype(object))
    if dtype.kind != "O":
        return dtype.name if dtype.kind in "mM" else None
    first = next((value for value in values if not is_missing(value)), None)
    if isinstance(first, np.datetime64 | np.timedelta64):
        return first.dtype.name
    return "timedelta64[us]" if isinstance(first, timedelta) else "datetime64[us]" if isinstance(first, date) else None


def from_seconds(seconds: np.ndarray, dtype: str) -> np.ndarray:
    """Undo `to_numbers` for dates or durations, to the nearest unit."""
    dtype = "datetime64[D]" if dtype in ("datetime64[M]", "datetime64[Y]") else dtype  # which have no fixed length
    step: Any = np.datetime_data(np.dtype(dtype))
    unit = np.timedelta64(1, step)
    return np.rint(seconds * (_SECOND / unit)).astype(np.int64).view(dtype)


def with_index_of(outputs: Any, X: Any) -> Any:
    """Predictions whose pandas frames carry the index of the queries, if those have one."""
    if isinstance(outputs, tuple):
        parts = [with_index_of(part, X) for part in outputs]
        return getattr(type(outputs), "_make", tuple)(parts)
    if frame_library(outputs) == "pandas" and (dependencies.is_pandas_dataframe(X) or dependencies.is_pandas_series(X)):
        return outputs.set_axis(X.index)
    return outputs


def _holds_times(rows: Any) -> bool:
    """Whether these are dates or durations, or rows of which the first has any."""
    if not isinstance(first := rows[0], _CONTAINERS):
        return bool(time_dtype(rows))
    if isinstance(first, np.ndarray) and (first.dtype != object or not first.ndim):
        return first.dtype.kind in "mM"
    return any(isinstance(value, date | timedelta | np.datetime64 | np.timedelta64) for value in first)


def _is_plain_or_sparse(dtype: Any) -> bool:
    """Whether scikit-learn reads such a pandas column rightly. It takes a sparse one's fill value for zero."""
    return dtype.kind in "biuf" and (isinstance(dtype, np.dtype) or getattr(dtype, "fill_value", 1) == 0)


def column_numbers(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.name in ("timedelta64[M]", "timedelta64[Y]"):
        raise ValueError(f"{name} counts months or years, which have no fixed length. Give days, or plain numbers.")
    if array.dtype.kind in "mM":
        return (array - _EPOCH if array.dtype.kind == "M" else array) / _SECOND
    if len(array) and isinstance(array[0], list | tuple | np.ndarray):
        shapes = list(map(np.shape, array))
        if row := next((row for row, shape in enumerate(shapes) if shape != shapes[0]), 0):
            raise ValueError(f"{name} row {row} has shape {shapes[row]} and row 0 has {shapes[0]}. Give one shape.")
        # NumPy would take a whole number beside a duration for another.
        stacked = np.array(
            array.tolist(), object if isinstance(array[0], list | tuple) and _holds_times(array) else None
        )
        return column_numbers(stacked.ravel(), name).reshape(stacked.shape)
    numbers = np.empty(len(array))
    for row, value in enumerate(array.tolist()):
        try:
            numbers[row] = _number(value)
        except (TypeError, ValueError):
            raise ValueError(
                f"{name} has {value!r} in row {row}, but must hold numbers. Correct it, or encode the column."
            ) from None
    return numbers


def _number(value: Any) -> float:
    if is_missing(value):
        return np.nan
    if isinstance(value, datetime) and value.tzinfo is not None:
        return value.timestamp()
    if isinstance(value, date | np.datetime64):
        return (np.datetime64(value) - _EPOCH) / _SECOND
    return np.timedelta64(value) / _SECOND if isinstance(value, timedelta | np.timedelta64) else float(value)


def is_missing(value: Any) -> bool:
    """None, NaN, NaT, a masked entry, or pandas' NA, which refuses to be compared."""
    is_scalar = isinstance(value, float | date | np.generic)
    return value is None or type(value).__name__ in ("NAType", "MaskedConstant") or (is_scalar and bool(value != value))
