"""Exact minima and values of signed sums of piecewise quadratic losses of one variable."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import _jit

_WORTH_THINNING = 2**14


class Knots:
    """The sorted points at which the anchors' losses change form, and the interval to search.

    ``kinds`` lists ``(positions, slope jump, curvature jump)``, with one position per anchor.
    """

    def __init__(self, kinds: list[tuple[np.ndarray, Any, Any]], low: float, high: float) -> None:
        ends, u = [bound for bound in (low, high) if math.isfinite(bound)], len(kinds[0][0])
        parts = [np.column_stack(np.broadcast_arrays(*kind)) for kind in kinds]
        table = np.vstack([*([end, 0, 0] for end in ends), *parts])
        owners = np.concatenate([np.full(len(ends), -1), np.tile(np.arange(u), len(kinds))])
        order = table[:, 0].argsort(kind="stable")
        self.table, self.owners = table[order], owners[order]
        self.low, self.high = float(low), float(high)

    def minimise(self, G: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray, steepest: float) -> np.ndarray:
        """The least minimiser for each row of `rescaled` weights, given its slope and curvature before the first knot.

        ``steepest`` bounds the slope of one anchor's loss.
        """
        out, table, owners = np.empty(len(G)), self.table, self.owners
        # Under weights as sparse as those of nearest neighbours, most knots change nothing for any query.
        if G.size > _WORTH_THINNING and 0 < 8 * np.count_nonzero(G[0]) < G.shape[1]:
            kept = np.flatnonzero(np.append((G != 0).any(axis=0), True)[owners])
            table, owners = table.take(kept, 0), owners[kept]
        _jit.line.sweep(G, table, owners, slopes, curvatures, float(steepest), self.low, self.high, out)
        return out

    def adder(self, points: np.ndarray, scales: Any = (1.0,)) -> Callable[[np.ndarray, np.ndarray, np.ndarray], None]:
        """``add(G, starts, out)``, which adds each query's function at ``points``, shape (terms, c), in ``O(u + c)``.

        Each term counts by its scale, and no point may lie below ``low``. ``starts`` holds each query's value, slope
        and curvature before the first knot.
        """
        points, scales = np.atleast_2d(points), np.asarray(scales, np.float64)
        pieces = np.ascontiguousarray(self.table[:, 0].searchsorted(points, "right") - 1)
        offsets = np.ascontiguousarray(points - self.table[pieces, 0])

        def add(G: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
            _jit.line.add_values(np.ascontiguousarray(G), starts, self.table, self.owners, pieces, offsets, scales, out)

        return add
