"""Preconditioned conjugate gradients on several right-hand sides at once."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

from sklearn.exceptions import ConvergenceWarning

from .. import _array
from .._base import Array
from ..parallel import progress


class Iterated(NamedTuple):
    """What an iterative solve found, in how many steps, and whether it met its tolerance."""

    solution: Array
    n_iter: int
    converged: bool


def conjugate_gradients(
    times: Callable[[Array], Array],
    B: Array,
    precondition: Callable[[Array], Array] | None = None,
    *,
    tolerance: float,
    max_iter: int,
) -> Iterated:
    """Solve ``times(X) = B`` for a symmetric positive semidefinite map, each column on its own.

    Stops when every preconditioned residual is ``tolerance`` times its first size, and warns if it never is.
    """
    xp = _array.namespace(B)
    solution, residual = xp.zeros_like(B), _array.copied(B)
    direction = _array.copied(B if precondition is None else precondition(B))
    size = first = _column_products(residual, direction)
    active = first > 0
    n_iter = 0
    for _ in progress(range(max_iter), None, "Conjugate gradients"):
        if not active.any():
            break
        n_iter += 1
        image = times(direction)
        step = _ratio(size, _column_products(direction, image), active)
        solution += step * direction
        residual -= step * image
        smoothed = residual if precondition is None else precondition(residual)
        size, before = _column_products(residual, smoothed), size
        direction *= _ratio(size, before, active)
        direction += smoothed
        active = active & ~(size <= tolerance**2 * first)
    if active.any():
        left = float((abs(size[active] / first[active]) ** 0.5).max())
        warnings.warn(
            f"Conjugate gradients did not converge in {max_iter} iterations: the relative residual is {left:.1e}, "
            f"above tol={tolerance:g}. Raise max_iter or reg.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return Iterated(solution, n_iter, not active.any())


def _column_products(A: Array, B: Array) -> Array:
    return _array.namespace(A).einsum("ij,ij->j", A, B)


def _ratio(top: Array, bottom: Array, active: Array) -> Array:
    usable = active & (bottom > 0)
    return top * usable / _array.namespace(top).where(usable, bottom, 1.0)
