"""What one call of ``weights`` works out for the next. It is held beside the model, so it is never saved or pickled."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

Value = TypeVar("Value")

#: The most that one model may keep.
REMEMBERED_BYTES = 2**28
_VALUES: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def remembered(solution: Any, build: Callable[[], Value]) -> Value:
    """``build()``, called once while ``solution`` lives. The value must not refer to the solution."""
    if solution not in _VALUES:
        _VALUES[solution] = build()
    return _VALUES[solution]
