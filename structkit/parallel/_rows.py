"""Row-aligned data, processed block by block."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._base import Array
from .._batches import stack
from ._threads import run


def spans(stop: int, block: int, start: int = 0) -> list[slice]:
    """Cut ``range(start, stop)`` into consecutive slices of at most ``block`` rows."""
    return [slice(first, min(first + block, stop)) for first in range(start, stop, block)]


class Rows:
    """Arrays that share their rows. Solvers see data only through `map`, `sum` and `take`.

    Block boundaries and the order of summation do not depend on the thread count, so neither do results.

    Parameters
    ----------
    *arrays : array, sparse matrix or None
        A function passed to `map` or `sum` receives one block of each; ``None`` stays ``None``.
    """

    def __init__(self, *arrays: Array) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return self.arrays[0].shape[0]

    def map(self, function: Callable[..., Any], block: int, label: str | None = None) -> Any:
        """Apply ``function`` to blocks of ``block`` rows and join the results by rows."""
        return stack(self._run(function, block, label=label))

    def sum(self, function: Callable[..., tuple[Any, ...]], block: int, label: str | None = None) -> list[Any]:
        """Add up, field by field, the tuples of new arrays that ``function`` returns for the blocks."""
        totals: list[Any] = []

        def add(terms: tuple[Any, ...]) -> None:
            if not totals:
                totals.extend(terms)
                return
            for position, term in enumerate(terms):
                totals[position] += term

        self._run(function, block, consume=add, label=label)
        return totals

    def take(self, rows: np.ndarray | slice) -> tuple[Array, ...]:
        """The given rows of each array."""
        return tuple(None if array is None else array[rows] for array in self.arrays)

    def _run(self, function: Callable[..., Any], block: int, **options: Any) -> list[Any]:
        if len(self) <= block:
            return run(lambda arrays: function(*arrays), [self.arrays], **options)
        return run(lambda span: function(*self.take(span)), spans(len(self), block), **options)
