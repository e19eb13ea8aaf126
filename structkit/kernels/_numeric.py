"""Kernels on rows of numbers, dense or sparse."""

import math
import operator
from copy import copy
from typing import Self

import numpy as np
from scipy import sparse, special

from .._backend import _array
from .._backend._batches import dense
from .._base import Array, check_choice, check_count, check_number
from .._data._axis import Axis
from .._data._scaling import (
    deviations,
    inverse_deviations,
    inverse_stream_units,
    inverse_units,
    outlier_clipper,
    scaled_columns,
    unit_rows,
    varying_features,
)
from .._saving import saves
from ._base import TiledKernel

# The polynomial factor of the Matern kernels that have a closed form.
_HALF_INTEGER_MATERN = {0.5: (0.0, 0.0), 1.5: (1.0, 0.0), 2.5: (1.0, 1 / 3)}

_COLUMN_SCALES = {
    "features": inverse_deviations,
    "units": inverse_units,
    "stream": inverse_stream_units,
    "varying": varying_features,
}

# A default width gives way to one that is this many times as large.
_OUTGROWN = 2.0


class _NumericKernel(TiledKernel):
    @property
    def takes_rows(self) -> bool:
        return True

    def cost(self, X: Array) -> float:
        if sparse.issparse(X):
            return min(X.shape[1], 10 * X.nnz / X.shape[0]) + 100
        return X.shape[1] + 40


@saves("scale_", "gamma_")
class RadialKernel(_NumericKernel):
    """A kernel that decays with distance at a rate ``gamma``, and is 1 at distance 0."""

    #: The power of distance that ``gamma`` multiplies.
    distance_power = 1
    #: A subclass need not take this parameter.
    normalize: str | None = None

    def __init__(self, gamma: float | None = None, *, normalize: str | None = None) -> None:
        self.gamma = gamma
        self.normalize = normalize

    def fit(self, X: Array, sample_weight: Array = None) -> Self:
        check_choice(self.normalize, "normalize", (None, "rows", *_COLUMN_SCALES))
        if self.normalize in _COLUMN_SCALES:
            self.scale_ = _COLUMN_SCALES[self.normalize](X, sample_weight)
        if self.gamma is not None:
            self.gamma_ = check_number(self.gamma, "gamma", strict=True)
        else:
            self.gamma_ = _inverse(self._typical_distance(X, sample_weight))
        return self

    def axes(self) -> list[Axis]:
        return [Axis("gamma", lambda power: self.gamma_ * 4.0**power, (-6, 12))] if self.gamma is None else []

    def _widened(self, samples: Array) -> Self:
        if self.gamma is not None:
            return self
        twin, plain = copy(self), self._unfitted_twin()
        plain.normalize = None
        twin.gamma_ = plain.fit(samples).gamma_
        return twin if _OUTGROWN**self.distance_power * twin.gamma_ < self.gamma_ else self

    def _rescaled(self, centres: Array, X: Array) -> tuple[Self, Array]:
        if self.normalize != "stream" or sparse.issparse(centres):
            return self, centres
        known, new = _array.to_host(centres), dense(_array.to_host(self.transform(X)))
        ranges, reach = np.ptp(known, axis=0), abs(new - known[0]).max(axis=0)
        if not (ranges.any() and (is_new := (ranges == 0) & (reach > _OUTGROWN * ranges.max())).any()):
            return self, centres
        twin, factors = copy(self), np.ones(len(ranges))
        factors[is_new] = np.median(ranges[ranges > 0]) / reach[is_new]
        twin.scale_ = factors if self.scale_ is None else factors * self.scale_
        return twin, scaled_columns(centres, factors)

    def transform(self, X: Array) -> Array:
        if self.normalize == "rows":
            return unit_rows(X)
        return X if self.normalize is None or self.scale_ is None else scaled_columns(X, self.scale_)

    def diagonal(self, X: Array) -> Array:
        return _array.zeros((X.shape[0],), X) + 1.0

    def _typical_distance(self, X: Array, sample_weight: Array) -> float:
        return float(deviations(X, sample_weight, 2, transform=outlier_clipper(X, self.transform)).sum()) ** (
            self.distance_power / 2
        )


class Gaussian(RadialKernel):
    """``exp(-gamma * ||x - z||**2)``, scikit-learn's ``rbf``.

    Parameters
    ----------
    gamma : float, optional
        By default 1 over the sum of the features' variances, with gross outliers clipped. The fitted kernel has
        it as ``gamma_``.
    normalize : {None, "features", "rows", "units", "stream", "varying"}
        Measure distances after scaling each feature to unit variance, or each sample to unit length. ``"units"`` is
        like ``"features"``, but does not blow up rare values, ignores features that are constant in training, and
        leaves most word counts and rows of unit length alone. ``"varying"`` only ignores the constant ones.
        ``"stream"`` is for first rows that may be sorted: it scales only if ranges differ twentyfold, and a dense
        feature that starts constant once it varies.

    Examples
    --------
    >>> Gaussian(gamma=0.5)([[0.0], [2.0]]).round(3)
    array([[1.   , 0.135],
           [0.135, 1.   ]])
    """

    distance_power = 2

    def tile(self, X: Array, Z: Array) -> Array:
        return _array.gaussian(X, Z, self.gamma_)

    def paired(self, X: Array, Z: Array) -> Array:
        if not (type(X) is type(Z) is np.ndarray):
            return super().paired(X, Z)
        gaps = np.subtract(X, Z, dtype=np.float64)
        return _array.decay_inplace(np.einsum("ij,ij->i", gaps, gaps), self.gamma_)

    def log_tile(self, X: Array, Z: Array) -> np.ndarray:
        return operator.imul(_array.pair_sums(X, Z, _array.SQUARED), -self.gamma_)

    def frequencies(self, d: int, m: int, random: np.random.RandomState) -> np.ndarray:
        return random.normal(scale=math.sqrt(2 * self.gamma_), size=(d, m))


class Laplacian(RadialKernel):
    """``exp(-gamma * ||x - z||_1)``, as in scikit-learn. For the Euclidean norm use ``Matern(0.5)``.

    Parameters
    ----------
    gamma : float, optional
        By default 1 over the sum of the features' mean absolute deviations.
    normalize : {None, "features", "rows", "units", "stream", "varying"}
        As for `Gaussian`.
    """

    def tile(self, X: Array, Z: Array) -> Array:
        return _array.decay_inplace(_array.pair_sums(X, Z, _array.ABSOLUTE), self.gamma_)

    def log_tile(self, X: Array, Z: Array) -> np.ndarray:
        return operator.imul(_array.pair_sums(X, Z, _array.ABSOLUTE), -self.gamma_)

    def frequencies(self, d: int, m: int, random: np.random.RandomState) -> np.ndarray:
        return self.gamma_ * random.standard_cauchy((d, m))

    def cost(self, X: Array) -> float:
        return 2 * super().cost(X)

    def _typical_distance(self, X: Array, sample_weight: Array) -> float:
        return float(deviations(X, sample_weight, 1, transform=outlier_clipper(X, self.transform)).sum())


class Matern(RadialKernel):
    """``2**(1 - nu) / Gamma(nu) * r**nu * K_nu(r)`` with ``r = sqrt(2 * nu) * gamma * ||x - z||``.

    Parameters
    ----------
    nu : float, default=1.5
        Smoothness, at most 50. 0.5 is the exponential kernel. 0.5, 1.5 and 2.5 have closed forms; other values
        need Bessel functions, and are far slower.
    gamma : float, optional
        1 over the length scale. By default 1 over the root of the sum of the features' variances.
    normalize : {None, "features", "rows", "units", "stream", "varying"}
        As for `Gaussian`.
    """

    def __init__(self, nu: float = 1.5, gamma: float | None = None, *, normalize: str | None = None) -> None:
        super().__init__(gamma, normalize=normalize)
        self.nu = nu

    def fit(self, X: Array, sample_weight: Array = None) -> Self:
        check_number(self.nu, "nu (use Gaussian for the limit of large nu)", high=50, strict=True)
        return super().fit(X, sample_weight)

    def tile(self, X: Array, Z: Array) -> Array:
        if self.nu not in _HALF_INTEGER_MATERN:
            logs = self.log_tile(_array.to_host(X), _array.to_host(Z))
            return _array.to_device_of(_array.decay_inplace(logs, -1.0), X)
        squared = _array.pair_sums(X, Z, _array.SQUARED)
        return _array.matern_inplace(squared, math.sqrt(2 * self.nu) * self.gamma_, *_HALF_INTEGER_MATERN[self.nu])

    def log_tile(self, X: Array, Z: Array) -> np.ndarray:
        r = self.gamma_ * np.sqrt(2 * self.nu * _array.pair_sums(X, Z, _array.SQUARED))
        if self.nu in _HALF_INTEGER_MATERN:
            linear, quadratic = _HALF_INTEGER_MATERN[self.nu]
            return np.log1p(r * (linear + quadratic * r)) - r
        constant, bounded = (1 - self.nu) * math.log(2) - special.gammaln(self.nu), np.minimum(r, 1e8)
        with np.errstate(all="ignore"):
            logs = constant + np.log(special.kve(self.nu, bounded)) + self.nu * np.log(bounded) - r
        # The Bessel function overflows only where the kernel is 1.
        return np.where(logs < 0, logs, 0.0)

    def frequencies(self, d: int, m: int, random: np.random.RandomState) -> np.ndarray:
        return self.gamma_ * random.normal(size=(d, m)) * np.sqrt(2 * self.nu / random.chisquare(2 * self.nu, m))

    def cost(self, X: Array) -> float:
        return super().cost(X) if self.nu in _HALF_INTEGER_MATERN else np.inf


class Linear(_NumericKernel):
    """``<x, z>``."""

    def tile(self, X: Array, Z: Array) -> Array:
        return _array.pair_sums(X, Z, _array.PRODUCT)

    def paired(self, X: Array, Z: Array) -> Array:
        if sparse.issparse(X):
            return X.astype(np.float64, copy=False).multiply(Z).sum(axis=1)
        return _array.namespace(X).einsum("ij,ij->i", _array.as_float64(X), _array.as_float64(Z))


@saves("gamma_")
class Polynomial(_NumericKernel):
    """``(gamma * <x, z> + coef0) ** degree``.

    Parameters
    ----------
    degree : int, default=3
    gamma : float, optional
        By default 1 over the mean of ``<x, x>``.
    coef0 : float, default=1.0
        Not negative, or the kernel would not be positive semidefinite.
    """

    def __init__(self, degree: int = 3, gamma: float | None = None, coef0: float = 1.0) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def fit(self, X: Array, sample_weight: Array = None) -> Self:
        check_count(self.degree, "degree")
        check_number(self.coef0, "coef0")
        if self.gamma is not None:
            self.gamma_ = check_number(self.gamma, "gamma", strict=True)
        else:
            self.gamma_ = _inverse(float(deviations(X, sample_weight, 2, centred=False).sum()))
        return self

    def tile(self, X: Array, Z: Array) -> Array:
        base = _array.pair_sums(X, Z, _array.PRODUCT)
        base *= self.gamma_
        base += self.coef0
        values = _array.copied(base)
        for _ in range(self.degree - 1):  # many times faster than pow
            values *= base
        return values


def _inverse(spread: float) -> float:
    if not math.isfinite(spread):
        raise ValueError("X is too large in magnitude to square. Rescale it, for example with MaxAbsScaler.")
    # Identical samples have no scale, and any width fits them equally well.
    return 1 / spread if spread > 1e-300 else 1.0
