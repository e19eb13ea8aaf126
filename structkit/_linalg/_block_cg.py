"""Conjugate gradients on vectors that share their search directions, with rough products under exact checks."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._backend import _array
from .._backend._tiles import product
from .._base import Array

# Directions whose energy, at unit diagonal, is below this depend on the others to within a rough product's error.
_DEPENDENT = 1e-6
_SAFETY = 30


class System(NamedTuple):
    """Equations ``times(X) = B``, one for each row of ``B``. Those with equal ``shifts`` have the same matrix."""

    #: ``times(X, exact)``. Unless ``exact``, it may err by about ``drift`` of the residual that it has removed.
    times: Callable[[Array, bool], Array]
    precondition: Callable[[Array], Array]
    B: Array
    shifts: np.ndarray
    drift: float
    #: The rounding error of an exact product with a vector of length 1.
    rounding: float


def block_cg(system: System, X: Array, tolerance: float, checked: bool) -> Iterator[float]:
    """Improve ``X`` in place, and yield its relative error before each step. Stop once that is within ``tolerance``.

    The error is the larger of the residual's length, which bounds that of the estimates, and its energy, which light
    rows add to. If ``checked``, exact products keep the residual true. An error of infinity is a breakdown.
    """
    times, precondition, B, shifts, drift, rounding = system
    shared, R, P, Q, inverse = shifts[:, None] == shifts, _array.copied(B), None, None, None
    if bool(X.any()):  # a start may be for another shift, so only its direction is used
        image = times(X, checked)
        scale = _array.to_device_of(_dots(X, B) / np.maximum(_dots(X, image), 1e-300), X)[:, None]
        X *= scale
        R -= scale * image
    lengths, last_checked = np.maximum(_dots(B, B), 1e-300), 1.0

    def error_of(Z: Array) -> float:
        energy = abs(_dots(R, Z))
        return float(np.maximum(_dots(R, R) / lengths, energy / (abs(_dots(X, B)) + energy + 1e-300)).max() ** 0.5)

    while True:
        Z = precondition(R)
        error = error_of(Z)
        if checked and error <= max(tolerance, drift * last_checked):
            # The residual that the steps update drifts from the true one, which then takes its place.
            is_due, R = error <= tolerance, B - times(X, True)
            Z = precondition(R)
            error = error_of(Z)
            if is_due and (_dots(R, R) <= tolerance**2 * lengths + rounding**2 * _dots(X, X)).all():
                return
            # What is left bounds the drift so far. That of the remaining steps may be too small to need a check.
            checked = not (drift and _SAFETY * max(drift, error / last_checked) * error < tolerance)
            error = last_checked = error if error < last_checked / 2 else np.inf
        if error <= tolerance:
            return
        yield error
        if P is not None:
            Z -= product(_array.to_device_of(_host_product(Z, Q) * shared @ inverse, Z), P)
        # Directions of length 1 neither overflow nor underflow in float32.
        P = Z / _array.to_device_of(np.maximum(_dots(Z, Z) ** 0.5, 1e-300), Z)[:, None]
        Q = times(P, False)
        if (inverse := _pseudo_inverse(_host_product(P, Q) * shared)) is None:
            yield np.inf
        steps = _array.to_device_of(_host_product(R, P) * shared @ inverse * shared, P)
        _array.add_product_inplace(X, steps, P)
        _array.add_product_inplace(R, steps, Q, -1.0)


def _dots(A: Array, B: Array) -> np.ndarray:
    return _array.to_host(_array.namespace(A).einsum("ij,ij->i", A, B))


def _host_product(A: Array, B: Array) -> np.ndarray:
    return _array.to_host(A @ B.T)


def _pseudo_inverse(energies: np.ndarray) -> np.ndarray | None:
    """The inverse on the independent directions, or None if the matrix is not positive semidefinite."""
    diagonal = energies.diagonal()
    if not (np.isfinite(energies).all() and (diagonal >= 0).all()):
        return None
    scale = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(scale[:, None] * (energies + energies.T) / 2 * scale)
    root = scale[:, None] * vectors[:, values > _DEPENDENT] / values[values > _DEPENDENT] ** 0.5
    return root @ root.T
