"""Angles, orientations and times of day."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .. import _jit
from .._base import Array, check_number
from ._continuous import ContinuousSpace, check_table, if_valid, paired
from ._loss import Loss
from ._piecewise import Knots
from ._weights import rescaled

__all__ = ["Circle"]


class Circle(ContinuousSpace):
    """Values that wrap around. The loss is the squared length of the shorter arc, in the units of the period.

    Outputs have shape (n,) and may be any real numbers. Predictions lie in ``[0, period)``. Decoding is exact for
    weights of any sign, and costs ``O(u)`` a query for ``u`` distinct training outputs. The risks of ``c``
    candidates cost ``O(u + c)``.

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
            raise ValueError(
                f"{name} must hold one angle per row; got shape {angles.shape}. Use Sphere for unit vectors, "
                "or a Product of circles for several angles."
            )
        return _wrapped(angles.ravel(), self._period())

    def _period(self) -> float:
        return check_number(self.period, "period", strict=True)

    def _clean_losses(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray | None:
        return if_valid(*paired(_jit.line.squared_arcs, Y_true, Y_pred, self._period())) if Y_true.ndim == 1 else None


class SquaredArc(Loss):
    """The squared distance on a circle, between angles in ``[0, period)``."""

    _is_light = True

    def __init__(self, period: float) -> None:
        self.period = period

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return max(32, 2**16 // len(self.anchors_))

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return paired(_jit.line.squared_arcs, Y_true, Y_pred, float(self.period))[0]

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        return self(Y.repeat(len(Z)), np.tile(Z, len(Y))).reshape(len(Y), len(Z))

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        # Seen from 0, each anchor lies within half a period. Past its antipode it lies one period further on.
        self.unrolled_ = np.where(self.anchors_ < self.period / 2, self.anchors_, self.anchors_ - self.period)
        self.knots_ = Knots([(self.unrolled_ + self.period / 2, -self.period, 0.0)], 0.0, self.period)
        return self

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self.scorer(Z)(G)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        """One sweep around the circle passes every candidate, so a query costs ``O(u + c)``."""
        # The knots are those of half the risk.
        add, y = self.knots_.adder(Z, [2.0]), self.unrolled_
        moments = np.array([0.5 * y * y, -y, np.ones(len(y))]).T

        def risks(G: np.ndarray) -> np.ndarray:
            add(G, G @ moments, out := np.zeros((len(G), len(Z))))
            return out

        return risks

    def _avoids_table(self, q: int, c: int) -> bool:
        return True

    def _contenders(self, Z: Array) -> Callable[[np.ndarray, int], np.ndarray]:
        risks = self.scorer(Z)
        return lambda G, k: risks(G)

    def decode(self, G: np.ndarray) -> Array:
        G, totals, _ = rescaled(G)
        return _wrapped(self.knots_.minimise(G, -(G @ self.unrolled_), totals, self.period), self.period)


def _wrapped(angles: np.ndarray, period: float) -> np.ndarray:
    _jit.line.wrap_inplace(angles, float(period))
    return angles
