"""Squared Euclidean distances in some coordinates, whose minimiser is the weighted mean."""

from collections.abc import Callable
from typing import Self

import numpy as np

from ..._base import Array
from ..._saving import saves
from .._decode._times import times
from .._loss import Loss
from ._base import squared_lengths
from ._weights import require_positive

# Keeps the column of squared norms out of a forest's splits and of a search's tie-breaks.
_FAINT = 2.0**-20


@saves("spread_", "shape_", "centre_")
class MeanLoss(Loss):
    """``||coordinates(y) - coordinates(z)||**2``.

    The encoding is the coordinates, their squared norm, which only `risk` needs, and a constant 1. A regressor that
    mixes columns gets no norm. Its risks then lack the outputs' variance, which is the same for every candidate.
    """

    carries_total = True

    def coordinates(self, Y: Array) -> np.ndarray:
        """Outputs as rows of numbers."""
        return np.ascontiguousarray(Y, np.float64).reshape(len(Y), -1)

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return squared_lengths(self.coordinates(Y_true) - self.coordinates(Y_pred))

    def fit(self, Y: Array) -> Self:
        # The point of the range nearest to 0 removes an offset, ignores a huge outlier and needs only the extreme rows,
        # which are all that shards send.
        columns = np.ascontiguousarray(self.coordinates(Y).T)
        ends = np.array([columns.min(axis=1), columns.max(axis=1)])
        self.shape_, self.centre_ = Y.shape[1:], np.clip(0.0, *ends)
        self.spread_ = float(np.abs(ends - self.centre_).max() or np.abs(self.centre_).max() or 1.0)
        return self

    def encode(self, Y: Array) -> Array:
        rows = self.coordinates(Y)
        T = np.ones((len(rows), len(self.centre_) + 2 - self.explicit))
        T[:, : len(self.centre_)] = rows
        if not self.explicit:
            gaps = rows - self.centre_ if self.centre_.any() else rows
            T[:, -2] = squared_lengths(gaps / self.spread_) * (_FAINT * self.spread_)
        return T

    def sums(self, G: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted sums of the coordinates, shape (q, d), and the sums of the weights, shape (q, 1)."""
        return G[:, : len(self.centre_)], G[:, -1:]

    def means(self, G: np.ndarray, remedy: str = "") -> np.ndarray:
        """The weighted means of the coordinates."""
        sums, totals = self.sums(G)
        # The coordinates give a lower bound on the magnitudes of the weights, against which a rounded zero shows.
        low = G[~(G[:, -1] > 1e-8)]
        gaps = np.abs(low[:, : len(self.centre_)] - low[:, -1:] * self.centre_)
        require_positive(low[:, -1], gaps.max(axis=1) / self.spread_, remedy)
        return sums / totals

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self.scorer(Z)(G)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        table = self._coefficients(Z).T
        return lambda G: times(self._centred(G), table)

    def _coefficients(self, Z: Array) -> np.ndarray:
        """What each column of the `_centred` estimates adds to the risk of each candidate, shape (c, d + 2)."""
        gaps, per_norm = self.centre_ - self.coordinates(Z), 1.0 if self.explicit else self.spread_ / _FAINT
        return np.column_stack([2 * gaps, np.full(len(Z), per_norm), squared_lengths(gaps)])

    def _centred(self, G: np.ndarray) -> np.ndarray:
        """The sums of the coordinates less the centre, of their squared norms, and of the weights."""
        if not (self.explicit or self.centre_.any()):
            return G
        sums, totals = self.sums(G)
        sums = sums - totals * self.centre_
        return np.column_stack([sums, squared_lengths(sums) if self.explicit else G[:, -2], totals])
