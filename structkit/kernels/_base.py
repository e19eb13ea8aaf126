"""The kernel protocol, and sums and products of kernels."""

import operator
from numbers import Real
from typing import Any, Self

import numpy as np

from .._backend import _array
from .._backend._batches import row_cutter, rows_of
from .._backend._memory import require_memory
from .._backend._tiling import tiling
from .._base import Array, Component, IncompatibleError, check_number
from .._data._axis import Axis
from .._data._frames import column_names, in_column_order, in_memory
from .._data._inputs import check_features, check_objects
from .._saving import saves
from ..parallel import Rows, even_block, run, spans, threads_for

# Multiply-adds from which a second thread is worth starting.
_THREADS_PAY = 2**23


class Kernel(Component):
    """Base class of positive semidefinite kernels. A subclass needs only ``__call__(X, Z)``.

    Solvers never ask for a whole Gram matrix. They `check` the samples, `fit` a copy of the kernel,
    `transform` the samples once, and call `tile` on small batches, from several threads.
    """

    #: Whether ``X`` holds kernel values against the training samples, not the samples themselves.
    pairwise = False
    # Lets ``numpy_scalar * kernel`` reach __rmul__.
    __array_ufunc__ = None

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """The matrix of ``k(X[i], Z[j])``. ``Z`` defaults to ``X``."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(X, Z).")

    @property
    def takes_rows(self) -> bool:
        """Whether samples must be rows of numbers. Otherwise they may be any objects."""
        return False

    def check(self, X: Any, name: str = "X") -> Array:
        """A user's samples as a batch: a numeric table if they form one, else a 1-D object array."""
        return check_features(X, name) if self.takes_rows else check_objects(X, name)

    def fit(self, X: Array, sample_weight: Array = None) -> Self:
        """Check the parameters and settle those that come from the data, such as a width."""
        return self

    def axes(self) -> list[Axis]:
        """What a search may move, counted from the fitted defaults."""
        return []

    def _widened(self, samples: Array) -> Self:
        """This kernel, or a copy with a new default width if these transformed samples have far outgrown its own."""
        return self

    def _rescaled(self, centres: Array, X: Array) -> tuple[Self, Array]:
        """This kernel and its ``centres``, or copies that scale the features which ``X`` is the first to vary."""
        return self, centres

    def transform(self, X: Array) -> Array:
        """A checked batch as the methods below take it."""
        return X

    def references(self, X: Array) -> Array:
        """What stands for the training batch ``X`` as the second argument of `tile`."""
        return X

    def tile(self, X: Array, Z: Array) -> Array:
        """The kernel matrix of two small checked batches, as a new float64 array."""
        return checked_tile(self(X, Z), self, X, Z)

    def log_tile(self, X: Array, Z: Array) -> np.ndarray:
        """The logarithm of `tile`. Radial kernels compute it without underflow."""
        values = self.tile(X, Z)
        if values.min() < 0:
            raise IncompatibleError(f"{self!r} has negative values, so it cannot weight an average. Use Gaussian.")
        with np.errstate(divide="ignore"):
            return np.log(values)

    def frequencies(self, d: int, m: int, random: np.random.RandomState) -> np.ndarray:
        """``m`` draws from the kernel's Fourier transform in ``d`` dimensions, shape (d, m)."""
        raise IncompatibleError(
            f"{self!r} has no Fourier features. Use Gaussian, Laplacian or Matern, or NystromRidge with this kernel."
        )

    def diagonal(self, X: Array) -> Array:
        """``k(x, x)`` for each row of a checked batch."""
        return self.paired(X, self.references(X))

    def paired(self, X: Array, Z: Array) -> Array:
        """``k(X[i], Z[i])`` for each row."""

        def diagonal(rows: Array, references: Array) -> Array:
            tile = self.tile(rows, references)
            return _array.copied(_array.namespace(tile).linalg.diagonal(tile))

        return Rows(X, Z).map(diagonal, 64)

    def cost(self, X: Array) -> float:
        """Roughly the time of one kernel value, in multiply-adds of a matrix product."""
        return np.inf

    def matrix(self, X: Array, Z: Array) -> Array:
        """The whole kernel matrix of two checked batches, built tile by tile."""
        n, m, sizes = X.shape[0], Z.shape[0], tiling(X)
        if not _array.on_device(X):
            require_memory(8 * n * m, f"A {n} x {m} kernel matrix", "Pass fewer rows at a time.")
        if m <= sizes.columns and n * m <= sizes.rows * sizes.columns:
            return self.tile(X, Z)
        out, references = _array.empty((n, m), X), row_cutter(Z)

        def fill(rows: slice) -> None:
            block = rows_of(X, rows)
            for columns in spans(m, sizes.columns):
                out[rows, columns] = self.tile(block, references(columns))

        run(fill, spans(n, sizes.rows))
        return out

    def times(self, X: Array, Z: Array, coefficients: Array, constant: Array = 0.0) -> Array:
        """``matrix(X, Z) @ coefficients + constant``, holding one tile per thread."""
        q, n, sizes = X.shape[0], Z.shape[0], tiling(X)
        is_small = q * n * (min(self.cost(Z), 1e4) + coefficients.shape[1]) <= _THREADS_PAY and q <= 4 * sizes.rows
        out, references = _array.empty((q, coefficients.shape[1]), coefficients), row_cutter(Z)

        def fill(block: Array, target: Array) -> None:
            target[...] = constant
            for columns in spans(n, sizes.columns * max(1, sizes.rows // block.shape[0])):
                _array.add_product_inplace(target, self.tile(block, references(columns)), coefficients[columns])

        # Few references make tall tiles.
        most = sizes.rows * max(1, sizes.columns // n)
        Rows(X, out).map(fill, q if is_small else even_block(q, most), "Predicting")
        return out

    def __add__(self, other: Any) -> "Kernel":
        return Sum(self, _operand(other))

    def __mul__(self, other: Any) -> "Kernel":
        return Product(self, _operand(other))

    __radd__ = __add__
    __rmul__ = __mul__


class TiledKernel(Kernel):
    """A kernel that defines `tile`, from which the whole matrix follows."""

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """The matrix of ``k(X[i], Z[j])``. ``Z`` defaults to ``X``; unless fitted, a width comes from ``Z``."""
        Z = in_column_order(Z, column_names(X := in_memory(X)), "Z")
        X = self.check(X)
        Z = X if Z is None else self.check(Z, "Z")
        if X.shape[1:] != Z.shape[1:]:
            raise ValueError(f"X has shape {X.shape} and Z has shape {Z.shape}. They need the same features.")
        is_fitted = any(name.endswith("_") for name in vars(self))
        with threads_for(X):
            kernel = self if is_fitted else self._unfitted_twin().fit(Z)
            return kernel.matrix(kernel.transform(X), kernel.transform(_array.to_device_of(Z, X)))


def checked_tile(values: Any, kernel: Any, X: Array, Z: Array) -> Array:
    """What a user's kernel returned, as a new float64 array of the right shape."""
    values = _array.copied(values if hasattr(values, "shape") else np.asarray(values, dtype=np.float64))
    if tuple(values.shape) != (X.shape[0], Z.shape[0]):
        raise ValueError(
            f"The kernel {kernel!r} returned shape {tuple(values.shape)} for {X.shape[0]} and {Z.shape[0]} "
            "samples. It must return one number for each pair."
        )
    if not _array.namespace(values).isfinite(values).all():
        raise ValueError(f"The kernel {kernel!r} returned NaN or infinity. It must be finite on every pair.")
    return values


class Constant(TiledKernel):
    """``k(x, z) = value``: what a number stands for in a sum or product of kernels."""

    def __init__(self, value: float = 1.0) -> None:
        self.value = value

    def fit(self, X: Array, sample_weight: Array = None) -> Self:
        check_number(self.value, "A constant kernel's value")
        return self

    def tile(self, X: Array, Z: Array) -> Array:
        return _array.zeros((X.shape[0], Z.shape[0]), X) + float(self.value)

    def cost(self, X: Array) -> float:
        return 10.0


@saves("parts_")
class _Pair(TiledKernel):
    def __init__(self, left: Any, right: Any) -> None:
        self.left = left
        self.right = right

    def _fresh_parts(self) -> list[Kernel]:
        from ._given import as_kernel

        parts = [as_kernel(self.left), as_kernel(self.right)]
        if any(part.pairwise for part in parts):
            raise IncompatibleError("Precomputed cannot be part of a sum or product. Combine the matrices instead.")
        return parts

    @property
    def takes_rows(self) -> bool:
        return any(part.takes_rows for part in getattr(self, "parts_", None) or self._fresh_parts())

    def fit(self, X: Array, sample_weight: Array = None) -> Self:
        self.parts_ = [part.fit(X, sample_weight) for part in self._fresh_parts()]
        return self

    def cost(self, X: Array) -> float:
        return sum(part.cost(X) for part in self.parts_)

    def _tiles(self, X: Array, Z: Array) -> list[Array]:
        return [part.tile(part.transform(X), part.transform(Z)) for part in self.parts_]


class Sum(_Pair):
    """``left(x, z) + right(x, z)``, also written ``left + right``."""

    def tile(self, X: Array, Z: Array) -> Array:
        return operator.iadd(*self._tiles(X, Z))


class Product(_Pair):
    """``left(x, z) * right(x, z)``, also written ``left * right``."""

    def tile(self, X: Array, Z: Array) -> Array:
        return operator.imul(*self._tiles(X, Z))


def _operand(other: Any) -> Any:
    return Constant(float(other)) if isinstance(other, Real) else other
