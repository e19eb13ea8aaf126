"""How a class says what a model file holds of it.

A file holds an estimator's parameters, and the fields that its class and bases declare with `saves`. Anything else is
a cache, and must be a ``cached_property`` or have a default on the class. Three optional methods complete this:

- ``_check_loaded()`` raises a ValueError unless the shapes and index tables that reach compiled loops are sound.
  It may also derive tables from the saved fields.
- ``_before_saving()`` finishes any learning that was put off.
- ``_without_training()`` returns the fields to write in place of those that only hold training data.
"""

from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any, TypeVar

import numpy as np

Class = TypeVar("Class", bound=type)

#: How to get what a file leaves out by default.
KEEP_TRAINING = "This model's file left out its training data. Save it with keep_training=True."
_DECLARED: dict[type, tuple[str, ...]] = {}


def saves(*fields: str) -> Callable[[Class], Class]:
    """Declare the learnt fields of a class that cannot be derived from its others."""

    def declare(kind: Class) -> Class:
        _DECLARED[kind] = fields
        return kind

    return declare


@cache
def saved_fields(kind: Any) -> frozenset[str]:
    """The names of all that a file may hold of an object of this class."""
    return frozenset(parameters(kind)).union(*(_DECLARED.get(base, ()) for base in kind.__mro__))


@cache
def parameters(kind: Any) -> dict[str, Any]:
    """The parameters of an estimator's class, with their defaults."""
    found = signature(kind).parameters if hasattr(kind, "get_params") else {}
    return {name: parameter.default for name, parameter in found.items()}


def require_shape(array: Any, *shape: int | None) -> None:
    """Refuse a saved array of another shape. None stands for any length."""
    if len(array.shape) != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError(f"an array has shape {array.shape}, not {shape}")


def require_indices(table: np.ndarray, stop: int, *, ascending: bool = False) -> None:
    """Refuse a saved table unless it holds integers from 0 to below ``stop``."""
    is_ordered = not ascending or (table.ndim == 1 and (table[:-1] <= table[1:]).all())
    if table.dtype.kind != "i" or not is_ordered or (table.size and not 0 <= table.min() <= table.max() < stop):
        raise ValueError("an index table points outside its array")
