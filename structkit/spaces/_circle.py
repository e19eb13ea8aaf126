"""Angles, orientations and times of day."""

from typing import Any, Self

import numpy as np

from .._base import Array, check_number
from ._continuous import ContinuousSpace, check_table, rescaled
from ._loss import Loss
from ._piecewise import Knots

__all__ = ["Circle"]


class Circle(ContinuousSpace):
    """Values that wrap around. The loss is the squared length of the shorter arc, in the units of the period.

    Outputs have shape (n,) and may be any real numbers. Predictions lie in ``[0, period)``. Decoding is exact for
    weights of any sign, and costs ``O(u)`` a query for ``u`` distinct training outputs.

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
        return SquaredArc(check_number(self.period, "period", strict=True))

    def check(self, Y: Any, name: str = "Y") -> Array:
        angles = check_table(Y, name, ndim=0)
        if angles.size != len(angles):
            raise ValueError(
                f"{name} must hold one angle per row; got shape {angles.shape}. Use Sphere for unit vectors, "
                "or a Product of circles for several angles."
            )
        return _wrapped(angles.ravel(), check_number(self.period, "period", strict=True))


class SquaredArc(Loss):
    """The squared distance on a circle, between angles in ``[0, period)``."""

    decode_block = 256

    def __init__(self, period: float) -> None:
        self.period = period

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        gaps = np.abs(Y_true - Y_pred)
        return np.minimum(gaps, self.period - gaps) ** 2

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        return self(Y[:, None], Z)

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        # Seen from 0, each anchor lies within half a period. Past its antipode it lies one period further on.
        self.unrolled_ = np.where(self.anchors_ < self.period / 2, self.anchors_, self.anchors_ - self.period)
        self.knots_ = Knots([(self.unrolled_ + self.period / 2, -self.period, 0.0)], 0.0, self.period)
        return self

    def decode(self, G: np.ndarray) -> Array:
        G = rescaled(G)
        return _wrapped(self.knots_.minimise(G, -(G @ self.unrolled_), G.sum(axis=1), self.period), self.period)


def _wrapped(angles: np.ndarray, period: float) -> np.ndarray:
    if angles.min() >= 0 and angles.max() < period:
        return angles + 0.0  # which turns -0.0 into 0.0
    # The remainder of a tiny negative number rounds up to the period itself.
    return angles % period % period
