"""Preconditioned conjugate gradients on several right-hand sides at once."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.exceptions import ConvergenceWarning

from .._backend import _array
from .._base import Array, check_count, check_number
from ..parallel import progress
from ._checkpoint import Checkpoint

_STATE = ["solution", "residual", "direction", "size", "n_iter"]


class Iteration(NamedTuple):
    """The settings of conjugate gradients."""

    tolerance: float
    max_iter: int
    checkpoint: str | None
    #: Whether the caller will solve directly if this does not converge, so that no warning is due.
    is_trial: bool = False


class Iterated(NamedTuple):
    """What an iterative solve found, in how many steps, and whether it met its tolerance."""

    solution: Array
    n_iter: int
    converged: bool


def check_iteration(tol: Any, max_iter: Any, checkpoint: Any) -> Iteration:
    """A regressor's parameters as settings."""
    tolerance = check_number(tol, "tol", high=1, strict=True)
    return Iteration(tolerance, check_count(max_iter, "max_iter"), check_checkpoint(checkpoint))


def check_checkpoint(checkpoint: Any) -> str | None:
    """A regressor's ``checkpoint`` as a path, or None."""
    if checkpoint is not None and not (isinstance(checkpoint, str | os.PathLike) and Path(checkpoint).parent.is_dir()):
        raise ValueError(f"checkpoint must be the path of a file in a folder that exists; got {checkpoint!r}.")
    return None if checkpoint is None else str(checkpoint)


def conjugate_gradients(
    times: Callable[[Array], Array],
    B: Array,
    settings: Iteration,
    precondition: Callable[[Array], Array] | None = None,
    agree: Callable[[Any], Any] = lambda state: state,
) -> Iterated:
    """Solve ``times(X) = B`` for a symmetric positive semidefinite map, each column on its own.

    Stops when every residual is ``tolerance`` times its first size, and warns if it never is.
    With a checkpoint it resumes from the saved state, which ``agree`` makes the same in all of a job's processes.
    """
    solution, residual = _array.namespace(B).zeros_like(B), _array.copied(B)
    direction = _array.copied(B if precondition is None else precondition(B))
    size = first = _column_products(residual, direction)
    n_iter, checkpoint = 0, None if settings.checkpoint is None else Checkpoint(settings.checkpoint)
    if checkpoint is not None and (saved := agree(checkpoint.read(_STATE))) is not None:
        solution, residual, direction, size = (_array.to_device_of(saved[name], B) for name in _STATE[:-1])
        n_iter = int(saved["n_iter"])
        # The saved residual belongs to this system only if recomputing it gives the same.
        if solution.shape != B.shape or not abs(B - times(solution) - residual).max() <= 1e-8 * abs(B).max():
            raise ValueError(
                f"checkpoint={settings.checkpoint!r} is from a fit with other data, parameters or random_state. "
                "Remove it or name another."
            )

    def goal() -> Array:
        if precondition is None or n_iter == 0:
            return first
        # A poor preconditioner inflates the first residual. The solution's energy is what the error compares to.
        return _array.namespace(B).minimum(first, abs(_column_products(solution, B)))

    for _ in progress(range(n_iter, settings.max_iter + 1), None, "Conjugate gradients"):
        active = (first > 0) & ~(size <= settings.tolerance**2 * goal())
        if not active.any() or n_iter == settings.max_iter:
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
        if checkpoint is not None and (checkpoint.is_due or n_iter == settings.max_iter):
            state = (solution, residual, direction, size, n_iter)
            checkpoint.write(dict(zip(_STATE, map(_array.to_host, state), strict=True)))
    active = (first > 0) & ~(size <= settings.tolerance**2 * goal())
    if active.any() and not settings.is_trial:
        left = float((abs(size[active] / goal()[active]) ** 0.5).max())
        warnings.warn(
            f"Conjugate gradients did not converge in {n_iter} iterations: the relative residual is {left:.1e}, "
            f"above tol={settings.tolerance:g}. Raise max_iter or reg.",
            ConvergenceWarning,
            stacklevel=2,
        )
    elif checkpoint is not None:
        agree(None)  # no process may still be writing
        checkpoint.remove()
    return Iterated(solution, n_iter, not active.any())


def _column_products(A: Array, B: Array) -> Array:
    return _array.namespace(A).einsum("ij,ij->j", A, B)


def _ratio(top: Array, bottom: Array, active: Array) -> Array:
    usable = active & (bottom > 0)
    return top * usable / _array.namespace(top).where(usable, bottom, 1.0)
