"""Histograms: rows of non-negative shares that sum to 1."""

from typing import Any, ClassVar, Self

import numpy as np

from ..._base import Array, check_number
from ..._data._frames import column_names
from ..._saving import saves
from .._decode._candidates import TrainingOutputs
from .._decode._decoder import Decoder, Direct
from .._loss import BilinearLoss, Loss
from ._base import ContinuousSpace, check_table, column_label, refuse_rows, squared_lengths, stray_column, unless_one
from ._sphere import SquaredAngle
from ._wasserstein import Wasserstein

__all__ = ["KL", "Simplex"]

# What rounding may do to a sum: this much in all, and half a unit of the fourth decimal for each bin.
_SUM_TOLERANCE, _BIN_TOLERANCE, _LARGEST_TOLERANCE = 2e-3, 5e-5, 0.1
# A share such as 1 - 0.9 - 0.1.
_ROUNDED_ZERO = -1e-14


class Hellinger(BilinearLoss):
    """``sum((sqrt(y) - sqrt(z))**2)``."""

    carries_total = True

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return squared_lengths(np.sqrt(Y_true) - np.sqrt(Y_pred))

    def encode(self, Y: Array) -> Array:
        T = np.ones((len(Y), Y.shape[1] + 1))
        T[:, :-1] = Y
        return np.sqrt(T, out=T)

    def coefficients(self, Z: Array) -> np.ndarray:
        return np.column_stack([-2 * np.sqrt(Z), np.full(len(Z), 2.0)]).T

    def decode(self, G: np.ndarray) -> Array:
        return _positive_shares(G[:, :-1], 2)


@saves("n_bins_", "floor_")
class KL(Loss):
    """The Kullback-Leibler divergence ``sum(y * log(y / z))`` of a prediction ``z`` from the truth ``y``.

    Signed weights make the risk unbounded as a bin empties, so predictions keep every bin at ``floor`` or above, and
    a smaller share counts as ``floor`` inside the logarithm. Decoding is exact, and costs ``O(m log m)`` a query.

    Parameters
    ----------
    floor : float, default=1e-8
        Below ``1 / m``; the default leaves the minimiser unchanged to rounding. A larger one softens the loss of a bin
        that was wrongly predicted empty, and is worth tuning when histograms have empty bins.

    Examples
    --------
    >>> Simplex(KL(floor=0.1)).aggregate([[1, 0, 0], [0, 1, 0]], [[2, 1]]).round(6)
    array([[0.6, 0.3, 0.1]])
    """

    def __init__(self, floor: float = 1e-8) -> None:
        self.floor = floor

    @property
    def _entropy_scale(self) -> float:
        """The last column is the entropy, which only `risk` needs. It is faint, to stay out of a forest's splits."""
        return 0.0 if self.explicit else 2.0**-20

    def _floor(self, m: int) -> float:
        return check_number(self.floor, f"floor, for {m} bins,", high=1 / m, strict=True)

    def _logs(self, Y: Array) -> np.ndarray:
        return np.log(np.maximum(Y, self._floor(Y.shape[1])))

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return (Y_true * (self._logs(Y_true) - self._logs(Y_pred))).sum(axis=1)

    def fit(self, Y: Array) -> Self:
        self.n_bins_, self.floor_ = Y.shape[1], self._floor(Y.shape[1])
        return self

    def encode(self, Y: Array) -> Array:
        own = (Y * self._logs(Y)).sum(axis=1)
        return np.column_stack([Y, self._entropy_scale * own]) if self._entropy_scale else Y.copy()

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        shares = G[:, : self.n_bins_]
        own = G[:, -1] / self._entropy_scale if self._entropy_scale else (shares * self._logs(shares)).sum(axis=1)
        return own[:, None] - shares @ self._logs(Z).T

    def decoder(self, training: TrainingOutputs) -> Decoder:
        return Direct(self, training, lambda Z: Z.min(axis=1) >= self.floor_ * (1 - 1e-9))

    def decode(self, G: np.ndarray) -> Array:
        shares = _positive_shares(G[:, : self.n_bins_], 1)
        # With k bins above the floor, they share what the others leave. The right k gives the least factor.
        largest = np.sort(shares, axis=1)[:, ::-1].cumsum(axis=1)
        left = 1 - self.floor_ * np.arange(self.n_bins_)[::-1]
        return np.maximum(shares * (left / largest).min(axis=1, keepdims=True), self.floor_)


class Fisher(SquaredAngle):
    """``arccos(sum(sqrt(y * z)))**2``: the squared angle between the roots."""

    in_orthant = True

    def embed(self, Y: Array) -> np.ndarray:
        return np.sqrt(Y)

    def outputs(self, vectors: np.ndarray) -> Array:
        return vectors**2


class Simplex(ContinuousSpace):
    """Histograms over ``m`` bins, shape (n, m). Sums that miss 1 by rounding are corrected.

    A sum may be off by ``0.002 + 0.00005 * m``, and at most by 0.1. Any other, or a negative bin, is refused by row.

    Parameters
    ----------
    loss : {"hellinger", "kl", "fisher", "wasserstein"}, KL or Wasserstein, default="hellinger"
        ``"hellinger"`` is ``sum((sqrt(y) - sqrt(z))**2)``. It and ``"kl"`` are exact and suit every regressor.
        ``"fisher"`` is ``arccos(sum(sqrt(y * z)))**2``, and searches like `Sphere`, also among candidates.
        ``"wasserstein"`` puts the bins at 0, 1, 2, ... on a line.

    Examples
    --------
    >>> Simplex("hellinger").aggregate([[1, 0, 0], [0, 0, 1]], [[0.5, 0.5]])
    array([[0.5, 0. , 0.5]])
    >>> Simplex("wasserstein").aggregate([[1, 0, 0], [0, 0, 1]], [[0.5, 0.5]])
    array([[0., 1., 0.]])
    """

    named_losses: ClassVar = {"hellinger": Hellinger, "kl": KL, "fisher": Fisher, "wasserstein": Wasserstein}

    def __init__(self, loss: Any = "hellinger") -> None:
        self.loss = loss

    def check(self, Y: Any, name: str = "Y") -> Array:
        shares = check_table(Y, name)
        totals = np.einsum("ij->i", shares)
        bad = np.abs(totals - 1) > min(_SUM_TOLERANCE + _BIN_TOLERANCE * shares.shape[1], _LARGEST_TOLERANCE)
        if (least := shares.min()) < _ROUNDED_ZERO:
            bad |= shares.min(axis=1) < _ROUNDED_ZERO
        refuse_rows(bad, name, lambda row: _fault(shares[row], column_names(Y)))
        return np.divide(shares.clip(0) if least < 0 else shares, unless_one(totals)[:, None], out=shares)


def _fault(shares: np.ndarray, columns: list[Any] | None) -> str:
    """Why a row is no histogram."""
    if shares.min() < _ROUNDED_ZERO:
        where = column_label(columns, int(shares.argmin()))
        return f"has the negative share {shares.min():.3g} in {where}. Clip it at 0 and divide the row by its sum."
    if not shares.any():
        return "is all zeros, which is no distribution. Drop the row."
    return f"sums to {shares.sum():.6g}, not 1.{stray_column(shares, columns)} Divide each row of counts by its sum."


def _positive_shares(scores: np.ndarray, power: int) -> np.ndarray:
    """Shares in proportion to a power of the positive scores. Where none is positive, the greatest takes all."""
    shares = np.maximum(scores, 0.0, dtype=np.float64)
    totals = np.einsum("ij->i", shares)
    # The powers of tiny or huge scores would leave the range of floats.
    for row in np.flatnonzero(~((totals > 1e-100) & (totals < 1e100))):
        shares[row] = shares[row] / totals[row] if totals[row] else np.arange(scores.shape[1]) == scores[row].argmax()
    shares **= power
    return np.divide(shares, np.einsum("ij->i", shares)[:, None], out=shares)
