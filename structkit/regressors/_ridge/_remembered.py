"""What one call of ``weights`` works out for the next. It is held beside the model, so it is never saved or pickled."""

from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from ..._backend._memory import fits_in_memory

Value = TypeVar("Value")

# The most that one model may keep.
_MOST_BYTES = 2**28
_VALUES: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def is_worth_keeping(size: int) -> bool:
    """Whether this many bytes are within the limit, and little beside the free memory."""
    return size <= _MOST_BYTES and fits_in_memory(4 * size)


def remembered(solution: Any, build: Callable[[], Value]) -> Value:
    """``build()``, called once while ``solution`` lives. The value must not refer to the solution."""
    if solution not in _VALUES:
        _VALUES[solution] = build()
    return _VALUES[solution]
