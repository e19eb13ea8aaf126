"""Angles between unit vectors, and the steps of a descent on their weighted squares."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from ._compile import helper, kernel
from ._row_sums import Vector, dot, row_sums

# Numba's arccos does not vectorise. This is arcsin(h) / h as a polynomial in 4 h^2 - 1, for h^2 up to 1/2.
_TAYLOR = Polynomial([math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(56)])
_ARCSINE = chebyshev.cheb2poly(_TAYLOR.convert(domain=[0, 0.5], kind=Chebyshev).coef[:20])
# Two short chains are unrolled, and run side by side. One long one is left as a loop.
_ODD, _EVEN = map(tuple, _ARCSINE[::-1].reshape(-1, 2).T.tolist())
# Nearer to -1 than this, a cosine no longer tells on which side of the antipode a point lies.
_ANTIPODAL = 1e-14 - 1
# Beyond this cosine, either way, an angle taken from it has lost three digits.
_ALIGNED = 0.999
_LENGTH_TOLERANCE = 1e-2
# Pairs whose angles are taken together.
_CHUNK = 256


@helper
def _arc_per_chord(squared_chord: float) -> float:
    """For a chord of at most a quarter circle."""
    t, odd, even = squared_chord - 1, 0.0, 0.0
    for coefficient in _ODD:
        odd = odd * (t * t) + coefficient
    for coefficient in _EVEN:
        even = even * (t * t) + coefficient
    return even + t * odd


@helper
def _angle(squared_chord: float, cosine: float) -> float:
    """From the chord to the nearer of the other vector and its antipode."""
    arc = math.sqrt(squared_chord) * _arc_per_chord(squared_chord)
    return arc if cosine >= 0 else math.pi - arc


@row_sums(3)
def _products(y: Vector, z: Vector) -> tuple[Vector, ...]:
    return y * y, z * z, y * z


@row_sums(1)
def _squared_chord(y: Vector, z: Vector, a: Vector, b: Vector) -> tuple[Vector, ...]:
    # As one fused multiply-add, a * y - b * z would not be 0 for equal vectors.
    return ((a * (y - z) + (a - b) * z).squared(),)


@helper
def _is_unit(squared_length: float) -> bool:
    return (squared_length >= (1 - _LENGTH_TOLERANCE) ** 2) & (squared_length <= (1 + _LENGTH_TOLERANCE) ** 2)


@helper
def _scale_to_unit(vector: np.ndarray) -> float:
    """Returns the old length."""
    length = math.sqrt(dot((vector, vector), ())[0])
    for i in range(len(vector)):
        vector[i] *= 1 / length
    return length


@helper
def _project(vector: np.ndarray, z: np.ndarray) -> float:
    """Remove the part along ``z``, and return it."""
    along = dot((vector, z), ())[0]
    for i in range(len(vector)):
        vector[i] -= along * z[i]
    return along


@kernel("T[:, ::1]")
def units_inplace(vectors: np.ndarray) -> int:
    """Correct rounding in the lengths, up to the first row that is no unit vector. Return that row, or -1."""
    for row in range(len(vectors)):
        if not _is_unit(dot((vectors[row], vectors[row]), ())[0]):
            return row
        _scale_to_unit(vectors[row])
    return -1


@kernel("const T[:, ::1], const T[:, ::1], float64[::1]")
def squared_angles(Y: np.ndarray, Z: np.ndarray, out: np.ndarray) -> bool:
    """The squared angle between paired rows, and whether all are unit vectors."""
    first, second, cosines, chords = np.empty(_CHUNK), np.empty(_CHUNK), np.empty(_CHUNK), np.empty(_CHUNK)
    invalid = 0
    for start in range(0, len(Y), _CHUNK):
        y, z, angles = Y[start:], Z[start:], out[start : start + _CHUNK]
        for j in range(len(angles)):
            first[j], second[j], cosines[j] = _products((y[j], z[j]), ())
        for j in range(len(angles)):
            invalid += not (_is_unit(first[j]) & _is_unit(second[j]))
            cosines[j] /= math.sqrt(first[j] * second[j])
            chords[j] = 2 - 2 * abs(cosines[j])
        for j in range(len(angles)):
            if abs(cosines[j]) > _ALIGNED:
                scales = 1 / math.sqrt(first[j]), math.copysign(1 / math.sqrt(second[j]), cosines[j])
                chords[j] = _squared_chord((y[j], z[j]), scales)[0]
        for j in range(len(angles)):
            angles[j] = _angle(chords[j], cosines[j]) ** 2
    return invalid == 0


@kernel("T[:, ::1], const T[:, ::1], const T[:, ::1]")
def angle_table_inplace(cosines: np.ndarray, Y: np.ndarray, Z: np.ndarray) -> None:
    """Turn the products of all rows of ``Y`` and ``Z`` into squared angles."""
    for row in range(len(Y)):
        line, opposite = cosines[row], 0
        for i in range(len(Z)):
            opposite += line[i] < -_ALIGNED
            line[i] = -1.0 if line[i] < -_ALIGNED else _angle(2 - 2 * min(abs(line[i]), 1.0), line[i]) ** 2
        for i in range(len(Z) if opposite else 0):
            if line[i] < 0:
                line[i] = _angle(_squared_chord((Y[row], Z[i]), (1.0, -1.0))[0], -1.0) ** 2


@kernel("T[:, ::1], const T[:, ::1], const T[:, ::1], bool")
def directions_inplace(means: np.ndarray, weights: np.ndarray, anchors: np.ndarray, in_orthant: bool) -> None:
    """Scale weighted means to unit length. One that cancels gives way to the anchor of greatest weight."""
    for row in range(len(means)):
        for i in range(means.shape[1] if in_orthant else 0):
            means[row, i] = max(means[row, i], 0.0)
        if _scale_to_unit(means[row]) < 1e-12:
            heaviest = 0
            for k in range(len(anchors)):
                heaviest = k if weights[row, k] > weights[row, heaviest] else heaviest
            for i in range(means.shape[1]):
                means[row, i] = anchors[heaviest, i]


@row_sums(3)
def _weighted(w: Vector, square: Vector, opposite: Vector) -> tuple[Vector, ...]:
    return w * square, abs(w) * square, w * opposite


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
        sums[0, j], size, sums[2, j] = _weighted((w, squares, opposite), ())
        # A cosine's rounding error does not shrink with the angle.
        sums[1, j] = size + 0.1


@helper
def _leave_tip(gradient: np.ndarray, z: np.ndarray, weight: float) -> None:
    """At an antipode every direction gains the same slope, so the steepest one keeps its bearing."""
    length = _scale_to_unit(gradient)
    if not length > 1e-12:
        axis = 0
        for i in range(len(z)):
            axis = i if abs(z[i]) < abs(z[axis]) else axis
            gradient[i] = 0.0
        gradient[axis] = 1.0
    _project(gradient, z)
    _scale_to_unit(gradient)
    for i in range(len(z)):
        gradient[i] *= max(length + 2 * math.pi * weight, 0.0)


@kernel("T[:, ::1], const T[:, ::1], const T[::1], const intp[::1], bool, bool[::1]")
def gradients_inplace(
    pulls: np.ndarray, Z: np.ndarray, tips: np.ndarray, rows: np.ndarray, in_orthant: bool, outwards: np.ndarray
) -> None:
    """Turn the total pulls at ``Z`` into gradients. ``outwards[rows]`` says whether a pull points outwards.

    ``tips`` are the weights of the anchors whose antipode each point is.
    """
    for j, row in enumerate(rows):
        gradient, z = pulls[j], Z[j]
        outwards[row] = (_project(gradient, z) >= 0) & (tips[j] == 0)
        for i in range(len(z)):
            gradient[i] *= -2
        if tips[j]:
            _leave_tip(gradient, z, tips[j])
        for i in range(len(z) if in_orthant else 0):
            if z[i] == 0 and gradient[i] > 0:
                gradient[i] = 0.0


@kernel("T[:, ::1], T[:, ::1], bool")
def move_inplace(Z: np.ndarray, steps: np.ndarray, in_orthant: bool) -> None:
    """Make the steps tangent, stop them at the orthant's faces, and take them."""
    for row in range(len(Z)):
        z, step = Z[row], steps[row]
        _project(step, z)
        for i in range(len(z)):
            step[i] = -z[i] if in_orthant & (step[i] < -z[i]) else step[i]
            z[i] += step[i]
        _scale_to_unit(z)
