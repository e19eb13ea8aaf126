"""Work that is dealt out to the processes that hold some shards, whatever rows those hold."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ._shards import Shards


class Shares:
    """One object on each worker or rank that ``shards`` lie on. For None there is just one, in this process."""

    def __init__(self, held: Any) -> None:
        self.held = held

    @classmethod
    def deal(cls, shards: Shards | None, build: Callable[[int, int], Any], most: int) -> Self:
        """``build(index, count)`` in each of at most ``most`` places."""
        if shards is None:
            return cls(build(0, 1))
        filled = np.flatnonzero(shards.sizes)
        count = min(len(filled), shards.processes, most)
        chosen = filled[np.arange(count) * len(filled) // count].tolist()
        index_at = {shards.bounds[shard]: index for index, shard in enumerate(chosen)}
        sizes = [size * (shard in chosen) for shard, size in enumerate(shards.sizes)]
        return cls(shards.derive(lambda first, _: build(index_at[first], count), (), sizes).persisted())

    def map(self, function: Callable[[Any], Any]) -> Self:
        """``function`` of each object, left beside it."""
        held = self.held
        return type(self)(held.apply(function).persisted() if isinstance(held, Shards) else function(held))

    def sum(self, function: Callable[[Any], tuple[Any, ...]]) -> Any:
        """The sum, field by field, of ``function`` of each object."""
        return self.held.total(function) if isinstance(self.held, Shards) else function(self.held)
