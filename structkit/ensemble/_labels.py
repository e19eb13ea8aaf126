"""Labels of any hashable type as unsigned integers that are equal where the labels are."""

from collections import defaultdict
from itertools import count
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .._backend._batches import object_array
from .._decoders import vote


class Codes(NamedTuple):
    """The codes of some labels. If ``may_abstain``, all abstentions have the code ``abstention``."""

    codes: np.ndarray
    may_abstain: bool
    abstention: int

    def abstained(self) -> np.ndarray:
        return self.codes == self.abstention if self.may_abstain else np.zeros(len(self.codes), dtype=bool)


def is_missing(value: Any) -> bool:
    """Whether a value is None, NaN or the like."""
    if isinstance(value, list | tuple | np.ndarray):
        return False
    try:
        return value is None or value is np.ma.masked or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True


def missing(labels: np.ndarray) -> np.ndarray:
    """Where a flat array has None, NaN or the like."""
    return encode(labels, None).abstained() if labels.dtype.kind not in "biuSU" else np.zeros(0, dtype=bool)


def narrowest(labels: list[Any]) -> np.ndarray:
    """A flat array of numbers or of text if all labels are of one such kind. NumPy alone turns [1, "a"] into text."""
    types = set(map(type, labels))
    for family in ((bool, np.bool_), (int, np.integer), (float, np.floating), (str, np.str_)):
        if all(kind is family[0] or issubclass(kind, family[1]) for kind in types):
            array = np.array(labels)
            # Integers on both sides of 2^63 would be rounded to floats.
            return object_array(labels) if family[0] is int and array.dtype.kind == "f" else array
    return object_array(labels)


def common_type(*arrays: np.ndarray) -> np.dtype:
    """A dtype that holds the labels of all the arrays, and keeps different ones apart."""
    kinds = {array.dtype.kind for array in arrays}
    if len(kinds) == 1 or kinds <= set("biuf"):
        dtype = np.result_type(*arrays)
        if dtype.kind != "f" or "f" in kinds:
            return dtype
    return np.dtype(object)


def encode(labels: np.ndarray, abstain: Any) -> Codes:
    """Code a flat array. Missing values and labels equal to ``abstain`` are abstentions."""
    kind, size = labels.dtype.kind, labels.dtype.itemsize
    if kind == "f" and size <= 8:
        labels = labels + 0  # a copy, in which -0.0 has become 0.0
        absent = np.isnan(labels)
        if isinstance(abstain, Number):
            absent |= labels == abstain
        labels[absent] = np.nan
        return Codes(labels.view(f"u{size}"), bool(absent.any()), labels.dtype.type(np.nan).view(f"u{size}").item())
    if kind in "biuSU":
        marker = _marker(abstain, labels.dtype)
        if size in (1, 2, 4, 8):
            unsigned = f"u{size}"
            return Codes(labels.view(unsigned), len(marker) > 0, marker.view(unsigned).item() if len(marker) else 0)
        # With the marker first, abstentions get the code 0.
        padded = labels.astype(f"S{-(-size // 4) * 4}") if size % 4 else labels
        padded = np.concatenate([marker, padded]) if len(marker) else padded
        words = padded.view(np.uint32).reshape(len(padded), padded.dtype.itemsize // 4)
        return Codes(first_equal(words)[len(marker) :], len(marker) > 0, 0)

    known: dict[Any, int] = defaultdict(count(1).__next__)
    try:
        codes = np.fromiter(map(known.__getitem__, labels.tolist()), np.uint32, len(labels))
    except TypeError as error:
        raise ValueError(
            f"Labels must be hashable ({error}). Give one label per position; "
            "sklearn.preprocessing.MultiLabelBinarizer turns label sets into 0/1 rows."
        ) from None
    silent = [code for label, code in known.items() if is_missing(label) or code == known.get(abstain)]
    if silent:
        codes[np.isin(codes, silent)] = 0
    return Codes(codes, bool(silent), 0)


def encode_pair(labels: np.ndarray, truth: np.ndarray, abstain: Any) -> tuple[Codes, np.ndarray]:
    """`encode` experts' labels, and the true ones with the same codes."""
    if labels.dtype.kind in "biu" and truth.dtype.kind in "biu":
        cast = truth.astype(labels.dtype, copy=False)
        if cast is truth or np.array_equal(cast, truth):  # the large array is not copied
            return encode(labels, abstain), encode(cast, None).codes
    both = encode(np.concatenate([labels, truth], dtype=common_type(labels, truth)), abstain)
    return both._replace(codes=both.codes[: len(labels)]), both.codes[len(labels) :]


def first_equal(words: np.ndarray) -> np.ndarray:
    """For each row of a uint32 matrix, the first row that equals it."""
    first = np.empty(len(words), dtype=np.uint32)
    vote.first_equal(words, first)
    return first


def _marker(abstain: Any, dtype: np.dtype) -> np.ndarray:
    """``[abstain]`` in this dtype, or nothing if no label of the dtype equals it."""
    try:
        marker = np.array([abstain], dtype=dtype)
    except (TypeError, ValueError, OverflowError):
        return np.empty(0, dtype)
    return marker if marker.item() == abstain else marker[:0]
