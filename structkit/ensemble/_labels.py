"""Labels of any hashable type as unsigned integers that are equal where the labels are."""

from collections import defaultdict
from itertools import count
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .._data._frames import is_missing
from .._decoders import vote


class Codes(NamedTuple):
    """The codes of some labels. ``marker`` holds the one code of all abstentions, or nothing."""

    codes: np.ndarray
    marker: np.ndarray

    def abstained(self) -> np.ndarray:
        return np.isin(self.codes, self.marker, kind="sort")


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
        labels[absent := np.isnan(labels) | (labels == abstain if isinstance(abstain, Number) else False)] = np.nan
        return Codes(labels.view(f"u{size}"), np.full(int(absent.any()), np.nan, labels.dtype).view(f"u{size}"))
    if kind in "biuSU":
        marker = _marker(abstain, labels.dtype)
        if size in (1, 2, 4, 8):
            return Codes(labels.view(f"u{size}"), marker.view(f"u{size}"))
        # With the marker first, abstentions get the code 0.
        padded = labels.astype(f"S{-(-size // 4) * 4}") if size % 4 else labels
        padded = np.concatenate([marker, padded]) if len(marker) else padded
        words = padded.view(np.uint32).reshape(len(padded), padded.dtype.itemsize // 4)
        return Codes(vote.first_equal(words)[len(marker) :], np.zeros(len(marker), np.uint32))

    known: dict[Any, int] = defaultdict(count(1).__next__)
    try:
        codes = np.fromiter(map(known.__getitem__, labels.tolist()), np.uint32, len(labels))
    except TypeError as error:
        raise ValueError(
            f"Labels must be hashable ({error}). Give one label per position; "
            "sklearn.preprocessing.MultiLabelBinarizer turns label sets into 0/1 rows."
        ) from None
    silent = [code for label, code in known.items() if is_missing(label) or code == known.get(abstain)]
    codes[np.isin(codes, silent)] = 0
    return Codes(codes, np.zeros(min(len(silent), 1), np.uint32))


def encode_pair(labels: np.ndarray, truth: np.ndarray, abstain: Any) -> tuple[Codes, np.ndarray]:
    """`encode` experts' labels, and the true ones with the same codes."""
    if labels.dtype.kind in "biu" and truth.dtype.kind in "biu":
        cast = truth.astype(labels.dtype, copy=False)
        if cast is truth or np.array_equal(cast, truth):  # the large array is not copied
            return encode(labels, abstain), encode(cast, None).codes
    both = encode(np.concatenate([labels, truth], dtype=common_type(labels, truth)), abstain)
    return both._replace(codes=both.codes[: len(labels)]), both.codes[len(labels) :]


def _marker(abstain: Any, dtype: np.dtype) -> np.ndarray:
    """``[abstain]`` in this dtype, or nothing if no label of the dtype equals it."""
    try:
        marker = np.array([abstain], dtype=dtype)
    except (TypeError, ValueError, OverflowError):
        return np.empty(0, dtype)
    return marker if marker.item() == abstain else marker[:0]
