"""Row-aligned data, processed block by block."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._backend._array import empty, to_host
from .._backend._batches import rows_of, stack
from .._base import Array
from ._shards import Shards, add_fields
from ._tasks import run


def spans(stop: int, block: int, start: int = 0) -> list[slice]:
    """Cut ``range(start, stop)`` into consecutive slices of at most ``block`` rows."""
    return [slice(first, min(first + block, stop)) for first in range(start, stop, block)]


def even_block(n: int, most: int) -> int:
    """The size that cuts ``n`` rows into an even number of like blocks, so that two threads finish together."""
    size = -(-n // (2 * -(-n // (2 * most))))
    return size if size < 32 else min(size + -size % 8, most)  # whole register blocks


class Rows:
    """Arrays that share their rows. Solvers see data only through `map`, `sum` and `take`.

    Block boundaries and the order of summation do not depend on the thread count, so neither do results.

    Parameters
    ----------
    *arrays : array, sparse matrix, Shards or None
        A function passed to `map` or `sum` receives one block of each; ``None`` stays ``None``.
    """

    def __init__(self, *arrays: Array) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return self.arrays[0].shape[0]

    def map(self, function: Callable[..., Any], block: int, label: str | None = None) -> Any:
        """Apply ``function`` to blocks of ``block`` rows and join the results by rows."""
        first, *others = self.arrays
        if isinstance(first, Shards):
            return first.apply(lambda *arrays: Rows(*arrays).map(function, block), *others)
        return stack(self._run(function, block, label=label))

    def fill(self, function: Callable[..., Array], block: int, width: int, label: str | None = None) -> Array:
        """`map` for float64 results of this width, without holding a second copy of them."""
        if len(self) <= block or isinstance(self.arrays[0], Shards):
            return self.map(function, block)
        out = empty((len(self), width), self.arrays[0])

        def write(span: slice) -> None:
            out[span] = function(*self.take(span))

        run(write, spans(len(self), block), label=label)
        return out

    def sum(self, function: Callable[..., tuple[Any, ...]], block: int, label: str | None = None) -> list[Any]:
        """Add up, field by field, the tuples of new arrays that ``function`` returns for the blocks.

        On shards the function travels to the data, so it must not hold the data itself.
        """
        first, *others = self.arrays
        if isinstance(first, Shards):
            return first.total(lambda *arrays: Rows(*arrays).sum(function, block), tuple(others))
        totals: list[Any] = []
        self._run(function, block, consume=partial(add_fields, totals), label=label)
        return totals

    def take(self, rows: np.ndarray | slice) -> tuple[Array, ...]:
        """The given rows of each array."""
        return tuple(None if array is None else rows_of(array, rows) for array in self.arrays)

    def _run(self, function: Callable[..., Any], block: int, **options: Any) -> list[Any]:
        if len(self) <= block:
            return run(lambda arrays: function(*arrays), [self.arrays], **options)
        return run(lambda span: function(*self.take(span)), spans(len(self), block), **options)


def sample_rows(n: int, weights: Array, count: int, random: np.random.RandomState) -> np.ndarray:
    """Up to ``count`` distinct rows of positive weight, in random order, without a pass over all ``n``."""
    seed, drawn = random.randint(2**31), count
    while True:
        rows = np.random.default_rng(seed).choice(n, min(drawn, n), replace=False)
        live = rows if weights is None else rows[to_host(weights[rows]) > 0]
        if len(live) >= count or drawn >= n:
            return live[:count]
        drawn *= 4
