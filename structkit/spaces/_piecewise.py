"""Exact minimisation of signed sums of piecewise quadratic losses of one variable."""

from typing import Any

import numpy as np

from .. import _jit


class Knots:
    """The sorted points at which the anchors' losses change form, and the interval to search.

    ``kinds`` lists ``(positions, slope jump, curvature jump)``, with one position per anchor.
    """

    def __init__(self, kinds: list[tuple[np.ndarray, Any, Any]], low: float, high: float) -> None:
        ends = [(bound, 0.0, 0.0) for bound in (low, high) if np.isfinite(bound)]
        table = np.vstack([*ends, *(np.column_stack(np.broadcast_arrays(*kind)) for kind in kinds)])
        owners = np.concatenate([np.full(len(ends), -1), *(np.arange(len(kind[0])) for kind in kinds)])
        order = np.argsort(table[:, 0], kind="stable")
        self.table, self.owners = table[order], owners[order].astype(np.intp)
        self.low, self.high = float(low), float(high)

    def minimise(self, G: np.ndarray, slopes: Any, curvatures: Any, steepest: float) -> np.ndarray:
        """The least minimiser for each row of weights, given its slope and curvature before the first knot.

        ``steepest`` bounds the slope of one anchor's loss.
        """
        starts = np.column_stack(np.broadcast_arrays(slopes, curvatures, steepest * np.abs(G).sum(axis=1)))
        out = np.empty(len(G))
        _jit.line.sweep(np.ascontiguousarray(G), self.table, self.owners, starts, self.low, self.high, out)
        return out
