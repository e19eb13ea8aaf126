"""Histograms: rows of non-negative shares that sum to 1."""

from typing import Any, ClassVar, Self

import numpy as np

from ... import _jit
from ..._base import Array, check_number
from .._decode._candidates import TrainingOutputs
from .._decode._decoder import Decoder, Direct
from .._loss import BilinearLoss, Loss
from ._base import ContinuousSpace, check_table, paired
from ._sphere import SquaredAngle
from ._wasserstein import Wasserstein

__all__ = ["KL", "Simplex"]

# What rounding may do to a sum: this much in all, and half a unit of the fourth decimal for each bin.
_SUM_TOLERANCE, _BIN_TOLERANCE, _LARGEST_TOLERANCE = 2e-3, 5e-5, 0.1


class Hellinger(BilinearLoss):
    """``sum((sqrt(y) - sqrt(z))**2)``."""

    carries_total = True

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return paired(_jit.histograms.hellinger, Y_true, Y_pred, 0.0)[0]

    def encode(self, Y: Array) -> Array:
        T = np.empty((len(Y), Y.shape[1] + 1))
        _jit.histograms.encode_roots(np.ascontiguousarray(Y), T)
        return T

    def coefficients(self, Z: Array) -> np.ndarray:
        T = self.encode(Z)
        T[:, -1] = -1.0
        return np.multiply(T, -2, out=T).T

    def paired_risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return np.vecdot(G, self.coefficients(Z).T)

    def decode(self, G: np.ndarray) -> Array:
        return _positive_shares(G, G.shape[1] - 1, squares=True)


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
        shares = _positive_shares(G, self.n_bins_, squares=False)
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

    Parameters
    ----------
    loss : {"hellinger", "kl", "fisher", "wasserstein"}, KL or Wasserstein, default="hellinger"
        ``"hellinger"`` is ``sum((sqrt(y) - sqrt(z))**2)``. It and ``"kl"`` are exact and suit every regressor.
        ``"fisher"`` is ``arccos(sum(sqrt(y * z)))**2``, and descends like `Sphere`. ``"wasserstein"`` puts the bins
        at 0, 1, 2, ... on a line.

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
        if (row := _jit.histograms.correct_inplace(shares, _tolerance(shares.shape[1]))) < 0:
            return shares
        least, total = shares[row].min(), shares[row].sum()
        if least < 0:
            raise ValueError(
                f"{name} row {row} has the negative share {least:.3g} in bin {shares[row].argmin()}. "
                "Clip it at 0 and divide the row by its sum."
            )
        if total == 0:
            raise ValueError(f"{name} row {row} is all zeros, which is no distribution. Drop the row.")
        raise ValueError(f"{name} row {row} sums to {total:.6g}, not 1. Divide each row of counts by its sum.")


def _tolerance(m: int) -> float:
    return min(_SUM_TOLERANCE + _BIN_TOLERANCE * m, _LARGEST_TOLERANCE)


def _positive_shares(G: np.ndarray, m: int, squares: bool) -> np.ndarray:
    out = np.empty((len(G), m))
    _jit.histograms.positive_shares(np.ascontiguousarray(G, np.float64), squares, out)
    return out
