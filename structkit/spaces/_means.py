"""Squared Euclidean distances in some coordinates, whose minimiser is the weighted mean."""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from sklearn.base import clone

from .._base import Array
from ._continuous import require_positive
from ._loss import Loss
from ._times import times

# Keeps the column of squared norms out of a forest's splits and of a search's tie-breaks.
_FAINT = 2.0**-20


class MeanLoss(Loss):
    """``||coordinates(y) - coordinates(z)||**2``.

    The encoding is the coordinates, their squared norm, which only `risk` needs, and a constant 1. A regressor that
    mixes columns gets no norm. Its risks then lack the outputs' variance, which is the same for every candidate.
    """

    carries_total = True
    _keeps_norm = True

    def coordinates(self, Y: Array) -> np.ndarray:
        """Outputs as rows of numbers."""
        return Y.reshape(len(Y), -1)

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        gaps = self.coordinates(Y_true) - self.coordinates(Y_pred)
        return np.einsum("ij,ij->i", gaps, gaps)

    def explicit(self) -> Loss:
        twin = clone(self)
        twin.__dict__.update(vars(self), _keeps_norm=False)
        return twin

    def fit(self, Y: Array) -> Self:
        rows = self.coordinates(Y)
        # The point of the range nearest to 0 removes an offset, ignores a huge outlier and needs only the extreme rows,
        # which are all that shards send.
        self.shape_, self.centre_ = Y.shape[1:], np.clip(0.0, rows.min(axis=0), rows.max(axis=0))
        self.spread_ = float(np.abs(rows - self.centre_).max() or np.abs(self.centre_).max() or 1.0)
        return self

    def encode(self, Y: Array) -> Array:
        rows = self.coordinates(Y)
        scaled = rows - self.centre_
        scaled /= self.spread_
        norms = np.einsum("ij,ij->i", scaled, scaled) * (_FAINT * self.spread_)
        return np.column_stack([rows, *[norms] * self._keeps_norm, np.ones(len(rows))])

    def sums(self, G: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted sums of the coordinates, shape (q, d), and the sums of the weights, shape (q, 1)."""
        return G[:, : len(self.centre_)], G[:, -1:]

    def means(self, G: np.ndarray, remedy: str = "") -> np.ndarray:
        """The weighted means of the coordinates."""
        sums, totals = self.sums(G)
        # A sum that is 0 but for rounding shows against the magnitudes, for which the coordinates give a lower bound.
        sizes = np.abs(sums - totals * self.centre_).max(axis=1, keepdims=True) / self.spread_
        return sums / require_positive(totals, remedy, np.minimum(sizes, 1e6))

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self._risk(G, *self._centred(Z))

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        if type(self).risk is not MeanLoss.risk:
            return super().scorer(Z)
        rows, squares = self._centred(Z)
        return partial(self._risk, rows=rows, squares=squares)

    def _centred(self, Z: Array) -> tuple[np.ndarray, np.ndarray]:
        rows = self.coordinates(Z) - self.centre_
        return rows, np.einsum("ij,ij->i", rows, rows)

    def _risk(self, G: np.ndarray, rows: np.ndarray, squares: np.ndarray) -> np.ndarray:
        sums, totals = self.sums(G)
        sums = sums - totals * self.centre_
        norms = G[:, -2] * (self.spread_ / _FAINT) if self._keeps_norm else (sums**2).sum(axis=1)
        risks = times(sums, rows.T)
        risks *= -2
        risks += norms[:, None]
        risks += totals * squares
        return risks
