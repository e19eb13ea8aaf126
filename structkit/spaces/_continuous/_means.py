"""Squared Euclidean distances in some coordinates, whose minimiser is the weighted mean."""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from ... import _jit
from ..._base import Array
from .._decode._times import times
from .._loss import Loss
from ._base import paired
from ._weights import unbounded

# Keeps the column of squared norms out of a forest's splits and of a search's tie-breaks.
_FAINT = 2.0**-20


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
        return paired(_jit.means.squared_distances, self.coordinates(Y_true), self.coordinates(Y_pred))[0]

    def fit(self, Y: Array) -> Self:
        return self._fit(self.coordinates(Y), Y.shape[1:])

    def _fit(self, rows: np.ndarray, shape: tuple[int, ...]) -> Self:
        # The point of the range nearest to 0 removes an offset, ignores a huge outlier and needs only the extreme rows,
        # which are all that shards send.
        self.shape_, self.centre_ = shape, np.empty(rows.shape[1])
        self.spread_ = float(_jit.means.frame(rows, self.centre_) or np.abs(self.centre_).max() or 1.0)
        return self

    def encode(self, Y: Array) -> Array:
        return self._encode(self.coordinates(Y))

    def _encode(self, rows: np.ndarray) -> np.ndarray:
        T = np.empty((len(rows), len(self.centre_) + 2 - self.explicit))
        _jit.means.encode(rows, self.centre_, self.spread_, _FAINT, T)
        return T

    def sums(self, G: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weighted sums of the coordinates, shape (q, d), and the sums of the weights, shape (q, 1)."""
        return G[:, : len(self.centre_)], G[:, -1:]

    def means(self, G: np.ndarray, remedy: str = "") -> np.ndarray:
        """The weighted means of the coordinates."""
        out = np.empty((len(G), len(self.centre_)))
        if (row := _jit.means.divide_sums(np.ascontiguousarray(G, np.float64), self.centre_, self.spread_, out)) >= 0:
            raise unbounded(G[row, -1], remedy)
        return out

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self._risk(G, self._coefficients(Z))

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        return partial(self._risk, coefficients=self._coefficients(Z))

    def _risk(self, G: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return times(self._centred(G), coefficients.T)

    def paired_risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return np.vecdot(self._centred(G), self._coefficients(Z))

    def _coefficients(self, Z: Array) -> np.ndarray:
        """What each column of the `_centred` estimates adds to the risk of each candidate, shape (c, d + 2)."""
        out = np.empty((len(Z), len(self.centre_) + 2))
        _jit.means.coefficients(self.coordinates(Z), self.centre_, 1.0 if self.explicit else self.spread_ / _FAINT, out)
        return out

    def _centred(self, G: np.ndarray) -> np.ndarray:
        """The sums of the coordinates less the centre, of their squared norms, and of the weights."""
        if not (self.explicit or self.centre_.any()):
            return G
        sums, totals = self.sums(G)
        sums = sums - totals * self.centre_
        return np.column_stack([sums, np.vecdot(sums, sums) if self.explicit else G[:, -2], totals])
