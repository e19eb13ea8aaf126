"""The steps of a descent on the weighted squares of the angles between unit vectors."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from ._compile import helper, kernel, reduction
from .descent import add, inner

# Numba's arccos does not vectorise. This is arcsin(h) / h as a polynomial in 4 h^2 - 1, for h^2 up to 1/2.
_TAYLOR = Polynomial([math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(56)])
_ARCSINE = chebyshev.cheb2poly(_TAYLOR.convert(domain=[0, 0.5], kind=Chebyshev).coef[:20])
# Two short chains are unrolled, and run side by side. One long one is left as a loop.
_ODD, _EVEN = map(tuple, _ARCSINE[::-1].reshape(-1, 2).T.tolist())
# Nearer to -1 than this, a cosine no longer tells on which side of the antipode a point lies.
_ANTIPODAL = 1e-14 - 1


@helper
def _arc_per_chord(squared_chord: float) -> float:
    """For a chord of at most a quarter circle."""
    t, odd, even = squared_chord - 1, 0.0, 0.0
    for coefficient in _ODD:
        odd = odd * (t * t) + coefficient
    for coefficient in _EVEN:
        even = even * (t * t) + coefficient
    return even + t * odd


@reduction
def _weighted(w: np.ndarray, squares: np.ndarray, opposite: np.ndarray) -> tuple[float, float, float]:
    value = size = tip = 0.0
    for i in range(len(w)):
        value, size, tip = value + w[i] * squares[i], size + abs(w[i]) * squares[i], tip + w[i] * opposite[i]
    return value, size, tip


@kernel("T[:, ::1], const T[:, ::1], const intp[::1], T[:, ::1]")
def arcs_inplace(cosines: np.ndarray, weights: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    """Turn each ``cos(t)`` into ``w * t / sin(t)``, or 0 at an antipode, with ``w`` from ``weights[rows]``.

    The rows of ``sums`` get the sum of ``w * t**2``, the size of its terms, and the sum of the antipodes' ``w``.
    """
    u = cosines.shape[1]
    squares, opposite = np.empty(u), np.empty(u)
    for j, row in enumerate(rows):
        line, w = cosines[j], weights[row]
        for i in range(u):
            c = line[i]
            near = min(abs(c), 1.0)
            ratio, chord = _arc_per_chord(2 - 2 * near), math.sqrt(2 - 2 * near)
            angle = chord * ratio if c >= 0 else math.pi - chord * ratio
            stretch = (ratio if c >= 0 else angle) / (math.sqrt(0.5 + 0.5 * near) * (1.0 if c >= 0 else chord))
            squares[i] = math.pi**2 if c < _ANTIPODAL else angle * angle
            opposite[i] = 1.0 if c < _ANTIPODAL else 0.0
            line[i] = 0.0 if c < _ANTIPODAL else w[i] * stretch
        sums[0, j], size, sums[2, j] = _weighted(w, squares, opposite)
        # A cosine's rounding error does not shrink with the angle.
        sums[1, j] = size + 0.1


@kernel("T[:, ::1], const T[:, ::1], const intp[::1], bool[::1]")
def gradients_inplace(pulls: np.ndarray, Z: np.ndarray, rows: np.ndarray, outwards: np.ndarray) -> None:
    """Turn the total pulls at ``Z`` into gradients. ``outwards[rows]`` says whether a pull points outwards."""
    for j, row in enumerate(rows):
        along = inner(pulls[j], Z[j])
        outwards[row] = along >= 0
        for i in range(Z.shape[1]):
            pulls[j, i] = 2 * (along * Z[j, i] - pulls[j, i])


@kernel("T[:, ::1], T[:, ::1], bool")
def move_inplace(Z: np.ndarray, steps: np.ndarray, in_orthant: bool) -> None:
    """Make the steps tangent, stop them at the orthant's faces, and take them."""
    for row in range(len(Z)):
        z, step = Z[row], steps[row]
        add(step, -inner(step, z), z)
        for i in range(len(z)):
            step[i] = -z[i] if in_orthant & (step[i] < -z[i]) else step[i]
            z[i] += step[i]
        scale = 1 / math.sqrt(inner(z, z))
        for i in range(len(z)):
            z[i] *= scale
