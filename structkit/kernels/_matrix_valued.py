"""Matrix-valued kernels that are not one scalar kernel times one operator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._backend import _array
from .._backend._batches import dense
from .._backend._memory import require_memory
from .._backend._tiling import tiling
from .._base import Array, Component, IncompatibleError
from .._data._inputs import check_features, check_objects
from .._saving import saves
from ..parallel import Rows, spans
from ._numeric import Gaussian


class MatrixKernel(Component):
    """Base class of kernels whose value ``K(x, z)`` is an (r, r) matrix. A subclass defines `apply`."""

    def check(self, X: Any, name: str = "X") -> Array:
        """A user's samples as a batch."""
        return check_features(X, name)

    def fit(self, X: Array, r: int, sample_weight: Array = None) -> Self:
        """Check the parameters against the inputs and the ``r`` outputs, and settle any width."""
        return self

    def apply(self, X: Array, Z: Array, C: np.ndarray) -> np.ndarray:
        """``sum_j K(X[i], Z[j]) @ C[j]`` for each ``i``, on small batches."""
        raise NotImplementedError(f"{type(self).__name__} must define apply(X, Z, C).")

    def bound(self, X: Array) -> Callable[[np.ndarray], np.ndarray]:
        """``C -> apply(X, X, C)`` for the whole training batch, to be called many times."""
        return lambda C: self.times(X, X, C)

    def times(self, X: Array, Z: Array, C: np.ndarray) -> np.ndarray:
        """`apply` for batches of any size, tile by tile."""
        columns = spans(Z.shape[0], tiling(X).columns)
        return Rows(X).map(lambda rows: sum(self.apply(rows, Z[span], C[span]) for span in columns), tiling(X).rows)


@saves("gamma_")
class _GaussianField(MatrixKernel):
    def __init__(self, gamma: float | None = None) -> None:
        self.gamma = gamma

    def fit(self, X: Array, r: int, sample_weight: Array = None) -> Self:
        if r != X.shape[1]:
            raise IncompatibleError(
                f"{type(self).__name__} learns a vector field, so it needs as many target columns as features; "
                f"got {r} and {X.shape[1]}. Use a scalar kernel, or pairs of a kernel and an operator."
            )
        self.gamma_ = Gaussian(self.gamma).fit(X, sample_weight).gamma_
        return self

    def _parts(self, X: Array, Z: Array, C: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With ``u = sqrt(2 gamma) (x - z)``: ``k(x, z)``, ``|u|^2``, and the sum of ``k u u' c`` over ``Z``."""
        origin = _array.as_float64(Z[:1])
        X, Z = ((_array.as_float64(side) - origin) * (2 * self.gamma_) ** 0.5 for side in (X, Z))
        squared = _array.pair_sums(X, Z, _array.SQUARED)
        k = _array.decay_inplace(squared.copy(), 0.5)
        along = k * (_array.product(X, C.T) - (Z * C).sum(axis=1))
        return k, squared, X * along.sum(axis=1, keepdims=True) - _array.product(along, Z)


class CurlFree(_GaussianField):
    """``2 gamma k(x, z) (I - u u')``, where ``k`` is Gaussian and ``u = sqrt(2 gamma) (x - z)``.

    It is minus the Gaussian's Hessian, so every fitted field is a gradient. ``gamma`` is as for `Gaussian`.
    """

    def apply(self, X: Array, Z: Array, C: np.ndarray) -> np.ndarray:
        k, _, outer = self._parts(X, Z, C)
        return 2 * self.gamma_ * (_array.product(k, C) - outer)


class DivergenceFree(_GaussianField):
    """``2 gamma k(x, z) (u u' + (d - 1 - |u|^2) I)``, with ``k`` and ``u`` as for `CurlFree`.

    Every fitted field has zero divergence.
    """

    def apply(self, X: Array, Z: Array, C: np.ndarray) -> np.ndarray:
        k, squared, outer = self._parts(X, Z, C)
        return 2 * self.gamma_ * (outer + _array.product(k * (X.shape[1] - 1 - squared), C))


class MatrixFunction(MatrixKernel):
    """A user's ``function(x, z)`` that returns an (r, r) matrix, with ``K(z, x) = K(x, z)'``.

    Python calls are too slow to repeat in every iteration, so training keeps all ``(n r)^2`` values.
    """

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def check(self, X: Any, name: str = "X") -> Array:
        return check_objects(X, name)

    def apply(self, X: Array, Z: Array, C: np.ndarray) -> np.ndarray:
        return np.array([self._row(x, Z, C.shape[1]) @ C.ravel() for x in dense(X)])

    def fit(self, X: Array, r: int, sample_weight: Array = None) -> Self:
        self.width_ = r
        return self

    def bound(self, X: Array) -> Callable[[np.ndarray], np.ndarray]:
        size = X.shape[0] * self.width_
        require_memory(16 * size**2, f"A matrix-valued function on {X.shape[0]:,} rows", "Subclass MatrixKernel.")
        blocks = np.vstack([self._row(x, X, self.width_) for x in dense(X)])
        return lambda C: (blocks @ C.ravel()).reshape(C.shape)

    def _row(self, x: Any, Z: Array, r: int) -> np.ndarray:
        values = np.array([self.function(x, z) for z in dense(Z)], dtype=np.float64)
        if values.shape[1:] != (r, r) or not np.isfinite(values).all():
            raise ValueError(f"The kernel must return a finite ({r}, {r}) matrix; got shape {values.shape[1:]}.")
        return values.transpose(1, 0, 2).reshape(r, -1)
