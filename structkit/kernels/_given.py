"""Kernels whose values the user supplies: as a function, or as a matrix."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from .._backend import _array
from .._backend._batches import dense
from .._backend._tiling import tiling
from .._base import Array
from ..parallel import spans
from ._base import Kernel, TiledKernel, checked_tile


class Function(TiledKernel):
    """A function as a kernel. Any callable that is passed as a kernel becomes one of these.

    Parameters
    ----------
    function : callable
        Either ``function(x, z)``, a number for two samples of any type, or ``function(X, Z)``, a matrix for
        two batches. Trial calls on batches of two and three samples tell which. The second form is faster.
    """

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def fit(self, X: Array, sample_weight: Array = None) -> Self:
        trial = X[_array.to_device_of(np.arange(3) % X.shape[0], X)]
        try:
            # One shape could match by chance, as it does for x @ z with three features.
            shapes = [tuple(np.shape(self.function(trial[:a], trial[:b]))) for a, b in ((2, 3), (3, 2))]
            self.batched_ = shapes == [(2, 3), (3, 2)]
        except Exception:
            # A function of two samples may fail in any way on batches. A real fault raises again in `tile`.
            self.batched_ = False
        return self

    def tile(self, X: Array, Z: Array) -> Array:
        if self.batched_:
            return checked_tile(self.function(X, Z), self.function, X, Z)
        references = list(dense(Z))
        values = [[self.function(x, z) for z in references] for x in dense(X)]
        return _array.to_device_of(checked_tile(values, self.function, X, Z), X)

    def paired(self, X: Array, Z: Array) -> Array:
        if self.batched_ or _array.on_device(X):
            return super().paired(X, Z)
        return np.array([self.tile(X[row : row + 1], Z[row : row + 1])[0, 0] for row in range(X.shape[0])])


class Precomputed(Kernel):
    """``X`` holds the kernel values: (n, n) at fit, and (q, n) against the training samples afterwards."""

    pairwise = True

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """``X`` itself."""
        return self.check(X)

    @property
    def takes_rows(self) -> bool:
        return True

    def fit(self, X: Array, sample_weight: Array = None) -> Self:
        if X.shape[0] != X.shape[1]:
            raise ValueError(
                f"With Precomputed, X must be the square kernel matrix of the training samples; got {X.shape}."
            )
        tolerance = 1e-4 * float(abs(self.diagonal(X)).max())
        for rows in spans(X.shape[0], tiling(X).rows):
            gaps = dense(abs(X[rows, : rows.stop] - X[: rows.stop, rows].T))
            if float(gaps.max()) > tolerance:
                row, column = divmod(int(gaps.argmax()), rows.stop)
                raise ValueError(
                    f"With Precomputed, X must be symmetric, but row {rows.start + row} and column {column} "
                    "differ from their mirror image. Pass the kernel matrix of the training samples."
                )
        return self

    def references(self, X: Array) -> Array:
        return _array.to_device_of(np.arange(X.shape[0]), X)

    def tile(self, X: Array, Z: Array) -> Array:
        return _array.as_float64(X[:, Z])

    def diagonal(self, X: Array) -> Array:
        return _array.copied(X.diagonal() if sparse.issparse(X) else _array.namespace(X).linalg.diagonal(X))

    def cost(self, X: Array) -> float:
        return 100.0


def as_kernel(kernel: Any) -> Kernel:
    """An unfitted `Kernel` for a kernel object or a callable."""
    if isinstance(kernel, Kernel):
        return clone(kernel)
    if callable(kernel) and not isinstance(kernel, type):
        return Function(kernel)
    raise ValueError(
        f"kernel must be an object from structkit.kernels, such as Gaussian(), or a callable; got {kernel!r}."
    )
