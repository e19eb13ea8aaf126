"""Labels of any hashable type: reading them, and numbering them."""

from collections.abc import Callable, Mapping, Set
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._backend._batches import object_array
from .._base import Array
from .._decoders import numbering
from ._frames import to_numpy
from ._validation import all_finite

_NUMBERS = (int, float, np.integer, np.floating)
_INT64 = np.dtype(np.int64)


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
            array = _narrowest(array)
        if not len(array) or len(set(array.tolist())) < len(array):
            raise ValueError(f"labels must list at least one label, and each only once; got {labels!r}.")
        return cls(array.copy())

    @classmethod
    def found_in(cls, *arrays: np.ndarray) -> Self:
        """The labels that occur, sorted. Labels that cannot be compared are sorted by type and text."""
        if len(arrays) == 1 and arrays[0].dtype.kind != "O":
            return cls(sorted_distinct(arrays[0].ravel()))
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
        return self._find(values)[0]

    def _find(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        """`codes`, and how many are -1."""
        labels = self.labels
        if labels.size and values.size and (kind := _word_type(labels.dtype, values.dtype)) is not None:
            codes = np.empty(values.size, np.int64)
            missing = numbering.find(_words(labels, kind), _words(values, kind), kind.itemsize // 8, codes)
        else:
            known = {label: code for code, label in enumerate(labels.tolist())}
            codes = np.array([known.get(value, -1) for value in values.ravel().tolist()], dtype=np.int64)
            missing = int(np.count_nonzero(codes < 0))
        return codes if values.ndim == 1 else codes.reshape(values.shape), missing

    def require(self, values: np.ndarray, name: str, row_of: Callable[[int], int] = int) -> np.ndarray:
        """Like `codes`, but refuse an unknown value. ``row_of`` maps a flat position to its row."""
        codes, missing = self._find(values)
        if missing:
            position = int(codes.argmin())
            shown = ", ".join(map(repr, self.labels[:10].tolist())) + ", ..." * (len(self) > 10)
            raise ValueError(
                f"{name} row {row_of(position)} has {values.item(position)!r}, which is not one of the labels "
                f"({shown}). Correct it, or declare every possible label with labels=."
            )
        return codes


def sorted_distinct(values: np.ndarray) -> np.ndarray:
    """``np.unique`` of a 1-D array without NaN, at a small part of its cost."""
    if not values.size or (kind := _word_type(values.dtype, values.dtype)) is None:
        return np.unique(values)
    found = values.take(numbering.first_copies(_words(values, kind), kind.itemsize // 8))
    found.sort()
    return found


def label_array(values: Any, name: str, row_of: Callable[[int], int] = int) -> np.ndarray:
    """One label per entry, as a 1-D array: of numbers or text if all are, else of objects. May share memory."""
    if type(values) is np.ndarray and values.ndim == 1:
        array = values
    elif isinstance(values, list | tuple | range):
        array = _narrowest(values)
    else:
        array = as_array(values, name)
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        if array.ndim != 1:
            raise ValueError(f"{name} must hold one label per row, with shape (n,); got shape {array.shape}.")
    kind = array.dtype.kind
    if (kind == "f" and not all_finite(array)) or (kind in "cmM" and not np.isfinite(array).all()):
        position = int(np.isfinite(array).argmin())
    elif kind == "O" and not _all_labels(array):
        position = next(position for position, value in enumerate(array) if not _is_label(value))
    else:
        return array
    raise ValueError(
        f"{name} row {row_of(position)} has {array.item(position)!r}, which is no label. Labels are hashable, and "
        "not missing, NaN or infinite: correct the value or drop the row."
    )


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
    if first.dtype == second.dtype or _comparable(first, second):
        return first != second
    return first.astype(object) != second.astype(object)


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


def _comparable(*arrays: np.ndarray) -> bool:
    kinds = {array.dtype.kind for array in arrays}
    return kinds <= set("biuf") or (len(kinds) == 1 and "O" not in kinds)


def _word_type(first: np.dtype, second: np.dtype) -> np.dtype | None:
    """A dtype of whole 8-byte words in which labels of these dtypes are equal just if their bits are, if any."""
    if first is second is _INT64:
        return first
    kinds = {first.kind, second.kind}
    if not (kinds <= set("biuf") or kinds in ({"U"}, {"S"}, {"m"}, {"M"})):
        return None
    common = np.promote_types(first, second)
    if common.kind in "US":
        return np.dtype(f"{common.kind}{(common.itemsize + 7) // 8 * (2 if common.kind == 'U' else 8) or 8}")
    if common.kind == "f":  # which would round a mix of int64 and uint64
        return np.dtype(np.float64) if "f" in kinds and common.itemsize <= 8 else None
    return common if common.itemsize == 8 else _INT64


def _words(values: np.ndarray, kind: np.dtype) -> np.ndarray:
    # Adding zero turns -0.0 into 0.0.
    flat = (np.add(values, 0.0, dtype=kind) if kind.kind == "f" else values.astype(kind, copy=False)).ravel()
    return flat if kind is _INT64 else flat.view(np.int64)


def _narrowest(values: Any) -> np.ndarray:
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
        return value is not None and bool(value == value) and not (isinstance(value, float) and np.isinf(value))
    except TypeError:  # unhashable, or pandas.NA
        return False
