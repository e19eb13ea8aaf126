"""The best candidates under an anchored loss, from only those columns of its table that can hold one."""

from collections.abc import Callable

import numpy as np

from .._base import Array
from ..parallel import run
from ._candidates import _KEPT_ENTRIES, _TABLE_ENTRIES
from ._kbest import least
from ._loss import Loss

# A floor may exceed its risk by this share of the terms' magnitudes, through rounding.
FLOOR_ROUNDING = 1e-7


class PrunedTable:
    """Scores candidates in the order of their ``floors(G)``, which no risk is below, until the best are certain.

    Columns are kept for later calls while they are few enough. Threads that race store equal columns.
    """

    def __init__(self, loss: Loss, candidates: Array, floors: Callable[[np.ndarray], np.ndarray]) -> None:
        self.loss, self.candidates, self.floors = loss, candidates, floors
        self.columns: dict[int, np.ndarray] = {}

    def __call__(self, G: np.ndarray, k: int) -> np.ndarray:
        """Risks, shape (q, c), that are exact for each query's ``k`` best and no lower than those elsewhere."""
        most = max(1, _TABLE_ENTRIES // G.shape[1])
        with np.errstate(all="ignore"):
            floors = self.floors(G)
        floors[~np.isfinite(floors)] = -np.inf
        risks, bars, count = np.full(floors.shape, np.finfo(float).max), np.array(np.inf), k + 1
        while True:
            positions, lowest = least(floors, count)
            if not len(wanted := np.unique(positions[(lowest <= bars) & (lowest < np.inf)])):
                return risks
            for part in np.split(wanted, range(most, len(wanted), most)):
                risks[:, part] = G @ self._columns(part.tolist()).T
            floors[:, wanted], bars, count = np.inf, least(risks, k)[1][:, -1:], 2 * count

    def _columns(self, positions: list[int]) -> np.ndarray:
        missing = [position for position in positions if position not in self.columns]
        new = dict(zip(missing, run(self._column, missing), strict=True))
        if (len(self.columns) + len(new)) * len(self.loss.anchors_) <= _KEPT_ENTRIES:
            self.columns.update(new)
        return np.array([new[position] if position in new else self.columns[position] for position in positions])

    def _column(self, position: int) -> np.ndarray:
        """One at a time, so that its last digits do not depend on the others."""
        return self.loss.pairwise(self.loss.anchors_, self.candidates[position : position + 1])[:, 0]
