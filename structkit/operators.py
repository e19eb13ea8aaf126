"""Output operators ``A`` of separable operator-valued kernels ``K(x, x') = k(x, x') A``.

Along an eigenvector of ``A`` with eigenvalue ``t``, the regression is plain ridge with penalty ``reg / t``:
outputs share strength along the directions that ``A`` favours.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._backend import _array
from ._base import Array, Component, IncompatibleError, check_number
from ._data._validation import check_matrix
from ._linalg import Cholesky, NotPositiveDefiniteError, Symmetric

__all__ = ["ConditionalCovariance", "Covariance", "Fixed", "Operator", "Penalties"]


class Operator(Component):
    """Base class of operators. A subclass defines `build`."""

    #: Whether `build` is linear in its arguments. Predictions are then weighted sums of training outputs.
    linear = False

    def check(self, r: int) -> None:
        """Refuse bad parameters for ``r`` output columns, before any work."""

    def build(self, second: Array, unexplained: Callable[[float], Array]) -> Array:
        """The positive semidefinite (r, r) matrix ``A``.

        ``second`` is the targets' second moment ``T'T / n``; they are centred if there is an intercept.
        ``unexplained(eps)`` is the part of it that ridge with ``reg=eps`` leaves: ``eps T'(K + n eps I)^-1 T``.
        """
        raise NotImplementedError(f"{type(self).__name__} must define build(second, unexplained).")


class Covariance(Operator):
    """The outputs' covariance (Kadri, Ghavamzadeh and Preux, 2013); their second moment without an intercept."""

    linear = True

    def build(self, second: Array, unexplained: Callable[[float], Array]) -> Array:
        return second


class ConditionalCovariance(Operator):
    """The outputs' covariance given the inputs: ``C_YY - C_YX (C_XX + eps I)^-1 C_XY``.

    Parameters
    ----------
    eps : float, default=1e-3
        On the scale of ``reg``. As it grows, the operator tends to `Covariance`.
    """

    linear = True

    def __init__(self, eps: float = 1e-3) -> None:
        self.eps = eps

    def check(self, r: int) -> None:
        check_number(self.eps, "eps", strict=True)

    def build(self, second: Array, unexplained: Callable[[float], Array]) -> Array:
        return unexplained(float(self.eps))


class Fixed(Operator):
    """A given operator, such as a similarity between tasks.

    Parameters
    ----------
    matrix : array of shape (r, r)
        Symmetric and positive semidefinite, with one row per column of the targets.
    """

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix

    def check(self, r: int) -> None:
        A = self._checked()
        if A.shape != (r, r):
            raise IncompatibleError(
                f"Fixed's matrix has shape {A.shape}, but the targets have {r} columns. Give ({r}, {r})."
            )
        slack = 1e-6 * abs(A).max()
        if abs(A - A.T).max() > slack:
            row = abs(A - A.T).max(axis=1).argmax()
            raise ValueError(f"Fixed's matrix is not symmetric in row {row}. Use (matrix + matrix.T) / 2.")
        try:
            Cholesky(Symmetric.stored(A), slack * r or 1.0)
        except NotPositiveDefiniteError:
            least = np.linalg.eigvalsh(A)[0]
            raise ValueError(
                f"Fixed's matrix must be positive semidefinite, but has the eigenvalue {least:.3g}. "
                f"Add {-least:.3g} to its diagonal."
            ) from None

    def build(self, second: Array, unexplained: Callable[[float], Array]) -> Array:
        return _array.to_device_of(self._checked(), second)

    def _checked(self) -> np.ndarray:
        return _array.as_float64(check_matrix(_array.to_host(self.matrix), "Fixed's matrix"))


class Penalties(Operator):
    """A penalty of ``reg * factors[j]`` for each target ``j``, or along each of some directions of the targets.

    `KernelRidge` solves once for each distinct factor, and keeps its free intercept, its exact leave-one-out and its
    ``weights``, which are those of plain ridge, changed as little as gives the estimates. In other regressors it is the
    operator ``directions @ diag(1 / factors) @ directions.T``.

    Parameters
    ----------
    factors : array of shape (r,)
        Positive.
    directions : array of shape (r, r), optional
        Orthonormal columns. By default the targets themselves.
    """

    def __init__(self, factors: Any, directions: Any = None) -> None:
        self.factors = factors
        self.directions = directions

    def check(self, r: int) -> None:
        factors, V = self._checked()
        if factors.shape != (r,) or factors.min() <= 0:
            raise IncompatibleError(f"Penalties needs {r} positive factors, one for each column of the targets.")
        if V.shape != (r, r) or not np.allclose(V.T @ V, np.eye(r)):
            raise ValueError(f"The directions of Penalties must be {r} orthonormal columns of {r} numbers.")

    def build(self, second: Array, unexplained: Callable[[float], Array]) -> Array:
        return _array.to_device_of(sum(projection / factor for factor, projection in self.projections()), second)

    def projections(self) -> list[tuple[float, np.ndarray]]:
        """Each distinct factor and the projection on its directions. The factor nearest 1 comes last."""
        factors, V = self._checked()
        distinct = sorted(set(factors.tolist()), key=lambda factor: (-abs(np.log(factor)), factor))
        return [(factor, V[:, factors == factor] @ V[:, factors == factor].T) for factor in distinct]

    def _checked(self) -> tuple[np.ndarray, np.ndarray]:
        factors = check_matrix(self.factors, "factors", ndim=0)
        return factors, np.eye(len(factors)) if self.directions is None else check_matrix(self.directions, "directions")
