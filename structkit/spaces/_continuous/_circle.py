"""Angles, orientations and times of day."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ... import _jit
from ..._base import Array, check_number
from ..._data._frames import column_names
from .._loss import Loss
from ._base import ContinuousSpace, NumericLoss, check_table
from ._piecewise import Knots
from ._weights import rescaled

__all__ = ["Circle"]

# A risk below this share of its sweep's terms has lost half of its digits.
_CANCELLED = 1e-8


class Circle(ContinuousSpace):
    """Values that wrap around. The loss is the squared length of the shorter arc, in the units of the period.

    Outputs have shape (n,) and may be any real numbers. Predictions lie in ``[0, period)``. Decoding is exact for
    weights of any sign, and costs ``O(u)`` a query for ``u`` distinct training outputs. The risks of ``c``
    candidates cost ``O(u + c)``, unless that would lose digits.

    Parameters
    ----------
    period : float, default=2 * pi
        360 for degrees, 24 for hours, ``pi`` for orientations, which have no head or tail.

    Examples
    --------
    >>> Circle(period=360).aggregate([350, 30], [[0.5, 0.5]]).round(6)
    array([10.])
    >>> Circle(period=24).evaluate([23], [2])
    array([9.])
    """

    def __init__(self, period: float = 2 * np.pi) -> None:
        self.period = period

    def make_loss(self) -> Loss:
        return SquaredArc(self._period())

    def check(self, Y: Any, name: str = "Y") -> Array:
        angles = check_table(Y, name, ndim=0)
        if angles.size != len(angles):
            given = f"the columns {names}" if (names := column_names(Y)) else f"shape {angles.shape}"
            raise ValueError(
                f"{name} must hold one angle per row; got {given}. "
                "Select one, or use Sphere for unit vectors, or a Product of circles for several angles."
            )
        return _wrapped(angles.ravel(), self._period())

    def _period(self) -> float:
        return check_number(self.period, "period", strict=True)


class SquaredArc(NumericLoss):
    """The squared distance on a circle, between angles in ``[0, period)``."""

    def __init__(self, period: float) -> None:
        self.period = period

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return max(32, 2**16 // len(self.anchors_))

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        gaps = np.abs(Y_true - Y_pred)
        return np.minimum(gaps, self.period - gaps) ** 2

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        return self(Y[:, None], Z)

    @cached_property
    def _unrolled(self) -> tuple[np.ndarray, Knots]:
        return self._seen_from(0.0)

    def _seen_from(self, origin: float) -> tuple[np.ndarray, Knots]:
        """Each anchor's place within half a period of ``origin``. Past its antipode it lies one period further on."""
        gaps = self.anchors_ - origin
        places = gaps - self.period * (gaps >= self.period / 2) + self.period * (gaps < -self.period / 2)
        return places, Knots([(places + self.period / 2, -self.period, 0.0)], 0.0, self.period)

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self.scorer(Z)(G)

    def paired_risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        G, Z, out = np.ascontiguousarray(G, np.float64), np.ascontiguousarray(Z), np.empty(len(G))
        _jit.line.paired_arc_risks(G, self.anchors_, Z, float(self.period), out)
        return out

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        """One sweep passes every candidate, so a query costs ``O(u + c)``.

        Rounding grows with the square of the way gone, so the sweep starts after the widest gap between candidates.
        """
        ordered = np.sort(Z)
        origin = ordered[np.diff(ordered, prepend=ordered[-1] - self.period).argmax()]
        (y, knots), ways = self._seen_from(origin), _wrapped(Z - origin, self.period)
        # The knots are those of half the risk.
        add, bars = knots.adder(ways, [2.0]), _CANCELLED * ways**2
        moments = np.array([0.5 * y * y, -y, np.ones(len(y))]).T

        def risks(G: np.ndarray) -> np.ndarray:
            add(G, G @ moments, out := np.zeros((len(G), len(Z))))
            # The length of a row of weights bounds the sum of their magnitudes, and is quicker to find.
            doubtful = np.abs(out).min(axis=1) < np.sqrt(G.shape[1] * np.vecdot(G, G)) * bars.max()
            for row in np.flatnonzero(doubtful):
                small = np.abs(out[row]) < np.abs(G[row]).sum() * bars
                out[row, small] = G[row] @ self.pairwise(self.anchors_, Z[small])
            return out

        return risks

    def _avoids_table(self, q: int, c: int) -> bool:
        return True

    def _contenders(self, Z: Array) -> Callable[[np.ndarray, int], np.ndarray]:
        risks = self.scorer(Z)
        return lambda G, k: risks(G)

    def decode(self, G: np.ndarray) -> Array:
        (G, totals), (places, knots) = rescaled(G), self._unrolled
        return _wrapped(knots.minimise(G, -(G @ places), totals, self.period), self.period)


def _wrapped(angles: np.ndarray, period: float) -> np.ndarray:
    wrapped = angles % period
    # A tiny negative angle rounds up to the period itself.
    return np.where(wrapped < period, wrapped, 0.0)
