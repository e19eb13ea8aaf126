"""Exact minimisation of signed sums of piecewise quadratic losses of one variable."""

import math
from typing import Any

import numpy as np

from .. import _jit


class Knots:
    """The sorted points at which the anchors' losses change form, and the interval to search.

    ``kinds`` lists ``(positions, slope jump, curvature jump)``, with one position per anchor.
    """

    def __init__(self, kinds: list[tuple[np.ndarray, Any, Any]], low: float, high: float) -> None:
        ends, u = [bound for bound in (low, high) if math.isfinite(bound)], len(kinds[0][0])
        table, owners = np.zeros((len(ends) + len(kinds) * u, 3)), np.empty(len(ends) + len(kinds) * u, np.intp)
        table[: len(ends), 0], owners[: len(ends)] = ends, -1
        for first, kind in zip(range(len(ends), len(table), u), kinds, strict=True):
            rows = slice(first, first + u)
            table[rows, 0], table[rows, 1], table[rows, 2], owners[rows] = *kind, np.arange(u)
        order = table[:, 0].argsort(kind="stable")
        self.table, self.owners = table.take(order, 0), owners[order]
        self.low, self.high = float(low), float(high)

    def minimise(self, G: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray, steepest: float) -> np.ndarray:
        """The least minimiser for each row of `rescaled` weights, given its slope and curvature before the first knot.

        ``steepest`` bounds the slope of one anchor's loss.
        """
        out = np.empty(len(G))
        _jit.line.sweep(G, self.table, self.owners, slopes, curvatures, float(steepest), self.low, self.high, out)
        return out
