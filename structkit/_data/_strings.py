"""Strings and token lists as users hold them, whether inputs or outputs."""

from collections.abc import Mapping, Set
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from .._backend._batches import object_array
from ._labels import by_value

_PLAIN = (str, bytes, list, tuple)


def check_strings(values: Any, name: str) -> np.ndarray:
    """A 1-D object array of strings, bytes, or lists or tuples of hashable tokens."""
    if isinstance(values, str | bytes | Set | Mapping) or sparse.issparse(values) or not hasattr(values, "__len__"):
        raise ValueError(f"{name} must be a list with one string or token list per row; got {type(values).__name__}.")
    if hasattr(values, "__array__"):
        values = np.asanyarray(values)
        if values.ndim == 2 and values.shape[1] == 1 and values.dtype.kind in "OUS":
            raise ValueError(
                f"{name} has one column, which could hold strings or single tokens. Pass that column, or token lists."
            )
        values = values.tolist()
    batch = object_array(values)
    kinds = set(map(type, batch))
    if kinds == {str}:
        return batch
    if not all(issubclass(kind, _PLAIN) for kind in kinds):
        batch = object_array(_plain(item, name, row) for row, item in enumerate(batch))
    tokens = list(chain.from_iterable(batch))
    if by_value(tokens) is not tokens:
        batch = object_array(map(by_value, batch))
    if not _all_tokens(chain.from_iterable(batch)):
        row, token = next((row, token) for row, item in enumerate(batch) for token in item if not _all_tokens([token]))
        raise ValueError(
            f"{name} row {row} has {token!r}, which is no token. Tokens are hashable, and not missing or NaN: "
            "correct the value or drop the row."
        )
    return batch


def holds_strings(values: Any) -> bool:
    """Whether samples are strings or lists of words, going by the first that is not empty.

    A list of numerals is no such thing: it is a row of a table that was read as text.
    """
    if isinstance(values, str | Mapping) or len(getattr(values, "shape", (0,))) != 1 or not hasattr(values, "__len__"):
        return False
    first: Any = next((item for item in values if not (isinstance(item, list | tuple) and not item)), None)
    if not isinstance(first, list | tuple | np.ndarray):
        return isinstance(first, str | bytes)
    return (
        getattr(first, "ndim", 1) == 1
        and len(first) > 0
        and all(isinstance(t, str) for t in first)
        and not all(map(is_numeral, first))
    )


def is_numeral(value: Any) -> bool:
    """Whether this is a number, or text that reads as one."""
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _plain(item: Any, name: str, row: int) -> Any:
    if isinstance(item, _PLAIN):
        return item
    if len(getattr(item, "shape", ())) != 1:
        raise ValueError(f"{name} row {row} is {item!r}, not a string or a list of tokens. Correct it or drop the row.")
    return np.asanyarray(item).tolist()


def _all_tokens(tokens: Any) -> bool:
    try:
        return all(token is not None and bool(token == token) for token in set(tokens))
    except TypeError:  # unhashable, or pandas.NA
        return False
