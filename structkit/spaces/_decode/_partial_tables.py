"""The best candidates under an anchored loss, from only the rows or columns of its table that the queries need."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..._base import Array
from ...parallel import run, spans
from ._kbest import least

# A floor may exceed its risk by this share of the terms' magnitudes, through rounding.
FLOOR_ROUNDING = 1e-7
# Sizes in float64 entries: the lines that are multiplied at once, and those that are kept between calls.
_PART_ENTRIES, _KEPT_ENTRIES = 2**22, 2**26


class _Lines:
    """Rows or columns of a table, made on demand. Each is made alone, so threads that race store equal ones."""

    def __init__(self, make: Callable[[slice], np.ndarray], length: int) -> None:
        self.make, self.length = make, length
        self.kept: dict[int, np.ndarray] = {}

    def parts(self, positions: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
        """Some of the positions at a time, and their lines."""
        for span in spans(len(positions), max(1, _PART_ENTRIES // self.length)):
            part = positions[span].tolist()
            missing = [at for at in part if at not in self.kept]
            new = dict(zip(missing, run(lambda at: self.make(slice(at, at + 1)).ravel(), missing), strict=True))
            if (len(self.kept) + len(new)) * self.length <= _KEPT_ENTRIES:
                self.kept.update(new)
            yield part, np.array([new[at] if at in new else self.kept[at] for at in part])


class WeightedRows:
    """Scores every candidate against only the anchors that have weight."""

    def __init__(self, loss: Any, Z: Array) -> None:
        self.rows = _Lines(lambda at: loss.pairwise(loss.anchors_[at], Z), Z.shape[0])

    def __call__(self, G: np.ndarray, k: int) -> np.ndarray:
        risks = np.zeros((len(G), self.rows.length))
        for part, rows in self.rows.parts(weighted_anchors(G)):
            risks += G[:, part] @ rows
        return risks


class PrunedColumns:
    """Scores candidates in the order of their ``floors(G)``, which no risk is below, until the best are certain."""

    def __init__(self, loss: Any, Z: Array, floors: Callable[[np.ndarray], np.ndarray]) -> None:
        self.floors = floors
        self.columns = _Lines(lambda at: loss.pairwise(loss.anchors_, Z[at]), len(loss.anchors_))

    def __call__(self, G: np.ndarray, k: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            floors = self.floors(G)
        floors[~np.isfinite(floors)] = -np.inf
        risks, bars, count = np.full(floors.shape, np.finfo(float).max), np.array(np.inf), k + 1
        while True:
            positions, lowest = least(floors, count)
            if not len(wanted := np.unique(positions[(lowest <= bars) & (lowest < np.inf)])):
                return risks
            for part, columns in self.columns.parts(wanted):
                risks[:, part] = G @ columns.T
            floors[:, wanted], bars, count = np.inf, least(risks, k)[1][:, -1:], 2 * count


def weighted_anchors(G: np.ndarray) -> np.ndarray:
    """The anchors to which some query gives weight."""
    return np.flatnonzero((G != 0).any(axis=0))
