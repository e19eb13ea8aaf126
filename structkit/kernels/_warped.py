"""A kernel on columns that are each stretched and bent, as a search learns it from the outputs."""

from typing import Any, Self

import numpy as np

from .. import _jit
from .._backend import _array
from .._backend._batches import dense
from .._base import Array, check_number
from .._data._axis import Axis
from .._saving import require_indices, require_shape, saves
from ._base import TiledKernel


@saves("gamma_")
class Warped(TiledKernel):
    """``share * exp(-gamma ||u(x) - u(z)||_1) + (1 - share) * (1 + r) * exp(-r)``, with ``r = gamma ||v(x) - v(z)||``.

    The first term follows steps and the second smooth trends. ``u`` and ``v`` warp each feature by a sum of ramps,
    so a flat warp ignores it. `StructuredPredictorCV` learns all of this; other regressors can reuse its kernel.

    Parameters
    ----------
    features : array of shape (k,)
        The feature that each ramp reads.
    bounds : array of shape (2, k)
        Where each ramp starts and ends. It is flat outside.
    slopes : array of shape (2, k)
        In ``u`` and in ``v``.
    share : float, default=0.5
    gamma : float, optional
        By default 1.
    nugget : float, default=0.0
        Added for equal samples, so that a query which repeats a training row stays near that row's output.

    Examples
    --------
    >>> only_first = Warped([0], [[0.0], [1.0]], [[1.0], [1.0]], share=1.0)
    >>> only_first([[0.0, 5.0], [3.0, 9.0]]).round(3)
    array([[1.   , 0.368],
           [0.368, 1.   ]])
    """

    takes_rows = True

    def __init__(
        self,
        features: Any,
        bounds: Any,
        slopes: Any,
        share: float = 0.5,
        gamma: float | None = None,
        nugget: float = 0.0,
    ) -> None:
        self.features = features
        self.bounds = bounds
        self.slopes = slopes
        self.share = share
        self.gamma = gamma
        self.nugget = nugget

    @property
    def is_stationary(self) -> bool:
        """Whether solvers may centre the rows and round them to float32. A nugget would take near rows for copies."""
        return not self.nugget

    def fit(self, X: Array, sample_weight: Array = None) -> Self:
        check_number(self.share, "share", high=1)
        check_number(self.nugget, "nugget")
        self.gamma_ = 1.0 if self.gamma is None else check_number(self.gamma, "gamma", strict=True)
        return self

    def axes(self) -> list[Axis]:
        return [Axis("gamma", lambda power: 2.0**power, (-8, 8))] if self.gamma is None else []

    def transform(self, X: Array) -> Array:
        """``u(X)`` beside ``v(X)``, for the features that have a ramp."""
        features = np.asarray(self.features, np.intp)
        try:
            require_indices(features, X.shape[1])
            for table in (self.bounds, self.slopes):
                require_shape(np.asarray(table), 2, len(features))
        except ValueError:
            raise ValueError(
                f"Warped needs features below {X.shape[1]}, the width of X, and two rows of bounds and of slopes with "
                "an entry for each."
            ) from None
        used, places = np.unique(features, return_inverse=True)
        columns = _array.as_float64(dense(_array.to_host(X))[:, used].T)
        both = warped(columns, places, *(np.array(table, np.float64) for table in (self.bounds, self.slopes)))
        return _array.to_device_of(np.ascontiguousarray(both.reshape(-1, X.shape[0]).T), X)

    def tile(self, X: Array, Z: Array) -> Array:
        d = X.shape[1] // 2
        rough = _array.decay_inplace(_array.pair_sums(X[:, :d], Z[:, :d], _array.ABSOLUTE), self.gamma_)
        smooth = _array.matern_inplace(_array.pair_sums(X[:, d:], Z[:, d:], _array.SQUARED), self.gamma_, 1.0, 0.0)
        if self.nugget:
            are_equal = rough >= 1 - 1e-12
        rough -= smooth
        rough *= self.share
        rough += smooth
        if self.nugget:
            rough[are_equal] += self.nugget
        return rough

    def diagonal(self, X: Array) -> Array:
        return _array.zeros((X.shape[0],), X) + (1.0 + self.nugget)

    def cost(self, X: Array) -> float:
        return 1.5 * X.shape[1] + 120

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        gamma = "" if self.gamma is None else f", gamma={self.gamma:g}"
        return f"Warped(<{len(self.features)} ramps>, share={self.share:.2g}{gamma})"


def warped(columns: np.ndarray, features: np.ndarray, bounds: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The (d, n) ``columns`` under each row of ``slopes``, shape (len(slopes), d, n)."""
    out = np.zeros((len(slopes), *columns.shape))
    for target, own in zip(out, slopes, strict=True):
        _jit.ramps.warp_inplace(target, columns, features, bounds[0], bounds[1], own)
    return out
