"""Labels of any hashable type: reading them, and numbering them."""

from collections.abc import Callable, Mapping, Set
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._backend._batches import object_array
from .._base import Array
from .._saving import saves
from ._frames import time_dtype, to_numpy

_NUMBERS = (int, float, np.integer, np.floating)


@saves("labels")
class Alphabet:
    """Distinct labels in a fixed order. A label's position is its code."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def declared(cls, labels: Any) -> Self:
        """The alphabet of a ``labels=`` argument, in its order."""
        if isinstance(labels, Set):
            return cls.found_in(label_array(list(labels), "labels"))
        array = label_array(list(labels) if isinstance(labels, str) else labels, "labels")
        if array.dtype == object:
            array = narrowest(array)
        if not len(array) or len(set(array.tolist())) < len(array):
            raise ValueError(f"labels must list at least one label, and each only once; got {labels!r}.")
        return cls(array.copy())

    @classmethod
    def found_in(cls, *arrays: np.ndarray) -> Self:
        """The labels that occur, sorted. Labels that cannot be compared are sorted by type and text."""
        if _comparable(*arrays):
            return cls(sorted_distinct(np.concatenate(arrays, axis=None)))
        labels = set().union(*(array.ravel().tolist() for array in arrays))
        # The first sort also settles partial orders, such as that of frozensets.
        by_text = sorted(labels, key=lambda label: (type(label).__name__, repr(label)))
        try:
            return cls(object_array(sorted(by_text)))
        except TypeError:
            return cls(object_array(by_text))

    def codes(self, values: np.ndarray) -> np.ndarray:
        """The code of each value, or -1, in the shape of ``values``."""
        labels, values = _times_alike(self.labels, values)
        if not (labels.size and values.size and _comparable(labels, values)):
            known = {label: code for code, label in enumerate(labels.tolist())}
            return np.array([known.get(value, -1) for value in values.ravel().tolist()], np.int64).reshape(values.shape)
        are_counts = labels.dtype.kind == values.dtype.kind == "i" and min(labels.min(), values.min()) >= 0
        if are_counts and (top := int(max(labels.max(), values.max()))) < values.size:
            # Small integers index a table, which is several times as fast as a search.
            table = np.full(top + 1, -1)
            table[labels] = np.arange(len(labels))
            return table.take(values)
        order = labels.argsort()
        nearest = order.take(labels[order].searchsorted(values), mode="clip")
        return np.where(labels[nearest] == values, nearest, -1)

    def require(self, values: np.ndarray, name: str, row_of: Callable[[int], int] = int) -> np.ndarray:
        """Like `codes`, but refuse an unknown value. ``row_of`` maps a flat position to its row."""
        codes = self.codes(values)
        if codes.min(initial=0) < 0:
            position = int(codes.argmin())
            shown = ", ".join(map(repr, self.labels[:10].tolist())) + ", ..." * (len(self) > 10)
            raise ValueError(
                f"{name} row {row_of(position)} has {values.item(position)!r}, which is not one of the labels "
                f"({shown}). Correct it, or declare every possible label with labels=."
            )
        return codes


def sorted_distinct(values: np.ndarray) -> np.ndarray:
    """``np.unique`` of a 1-D array without NaN. For numbers, a plain sort takes a fraction of its time."""
    if values.dtype.kind not in "iuf" or not values.size:
        return np.unique(values)
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])]


def label_array(values: Any, name: str, row_of: Callable[[int], int] = int) -> np.ndarray:
    """One label per entry, as a 1-D array: of numbers or text if all are, else of objects. May share memory."""
    if isinstance(values, list | tuple | range):
        array = narrowest(values)
    else:
        array = as_array(values, name)
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        if array.ndim != 1:
            raise ValueError(f"{name} must hold one label per row, with shape (n,); got shape {array.shape}.")
    if array.dtype == object and (plain := by_value(array)) is not array:
        array = narrowest(plain)
    if array.dtype.kind in "fcmM" and not np.isfinite(array).all():
        position = int(np.isfinite(array).argmin())
    elif array.dtype == object and not _all_labels(array):
        position = next(position for position, value in enumerate(array) if not _is_label(value))
    else:
        return array
    raise ValueError(
        f"{name} row {row_of(position)} has {array.item(position)!r}, which is no label. Labels are hashable, and "
        "not missing, NaN or infinite: correct the value or drop the row."
    )


def by_value(items: Any) -> Any:
    """The items, with arrays of no axes as their values. A tensor is hashed by identity, so each would be a label."""
    if not any(map(_is_array_type, set(map(type, items)))):
        return items
    return [item.tolist() if _is_array_type(type(item)) and getattr(item, "ndim", 1) == 0 else item for item in items]


def as_array(values: Any, name: str) -> np.ndarray:
    """An array, series or frame as a NumPy array, in which masked entries are None."""
    if type(values) is np.ndarray:
        return values
    if sparse.issparse(values):
        raise ValueError(f"{name} is sparse, but this space takes one label per entry. Call .toarray() first.")
    if values is None or isinstance(values, str | bytes | Set | Mapping) or not hasattr(values, "__len__"):
        raise ValueError(f"{name} must be a list or an array with one output per row; got {type(values).__name__}.")
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    return to_numpy(values)


def differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where two arrays of labels differ."""
    first, second = _times_alike(first, second)
    if _comparable(first, second):
        return first != second
    return first.astype(object, copy=False) != second.astype(object, copy=False)


def row_finder(lengths: np.ndarray) -> Callable[[int], int]:
    """Map a position in joined rows of these lengths to its row."""
    return lambda position: int(np.searchsorted(np.cumsum(lengths), position, "right"))


def join_rows(rows: Array) -> tuple[list[Any], np.ndarray]:
    """The items of all rows in one list, and the length of each row."""
    return list(chain.from_iterable(rows)), np.fromiter(map(len, rows), np.int64, len(rows))


def split_rows(items: list[Any], lengths: np.ndarray, container: Callable[[Any], Any]) -> np.ndarray:
    """Undo `join_rows`: an object array of containers."""
    stops = np.cumsum(lengths).tolist()
    return object_array(container(items[start:stop]) for start, stop in zip([0, *stops], stops, strict=False))


def _times_alike(*arrays: np.ndarray) -> tuple[np.ndarray, ...]:
    """Python's dates or durations as NumPy's, if they are to be compared with those."""
    if not any(array.dtype.kind in "mM" for array in arrays):
        return arrays
    return tuple(array.astype(time_dtype(array.ravel()) or array.dtype, copy=False) for array in arrays)


def _comparable(*arrays: np.ndarray) -> bool:
    """Whether NumPy compares these labels by value. It would round a mix of int64 and uint64."""
    kinds = {array.dtype.kind for array in arrays}
    if kinds <= set("biuf"):
        return "f" in kinds or np.result_type(*arrays).kind != "f"
    return len(kinds) == 1 and "O" not in kinds


def _is_array_type(kind: type) -> bool:
    return hasattr(kind, "__array__") and not issubclass(kind, np.generic)


def narrowest(values: Any) -> np.ndarray:
    # NumPy alone would turn [1, "a"] into text and unpack tuples.
    types = set(map(type, values))
    if all(issubclass(kind, _NUMBERS) and kind.__module__ in ("builtins", "numpy") for kind in types):
        array = np.array(values, dtype=None if types else np.int64)
        # Large integers lose digits as floats, and would then merge.
        rounded = array.dtype.kind == "f" and int in types and np.nanmax(np.abs(array)) >= 2**53
        return object_array(values) if rounded else array
    return np.array(values) if types <= {str, np.str_} or types == {np.bool_} else object_array(values)


def _all_labels(array: np.ndarray) -> bool:
    try:
        return all(map(_is_label, set(array.tolist())))
    except TypeError:
        return False


def _is_label(value: Any) -> bool:
    try:
        hash(value)
        if value is None or _is_array_type(type(value)):
            return False
        return bool(value == value) and not (isinstance(value, float) and np.isinf(value))
    except TypeError:  # unhashable, or pandas.NA
        return False
