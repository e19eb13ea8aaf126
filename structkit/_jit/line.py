"""Signed sums of losses on the real line and the circle, and their minimisers."""

import numpy as np

from ._compile import helper, kernel, reduction

# A gain below this share of the steepest slope times the distance is rounding, and the tie goes to the first.
_TIED = 1e-14
_NEWTON_STEPS = 100


@helper
def _gaps_and_bends(knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gap before each knot, and whether a quadratic piece is open after it. If none is, rounding is forgotten."""
    gaps, has_bends = np.empty(len(knots)), np.empty(len(knots), np.bool_)
    bends = 0.0
    for k in range(len(knots)):
        bends += knots[k, 2]
        gaps[k], has_bends[k] = knots[k, 0] - knots[max(k - 1, 0), 0], bends != 0
    return gaps, has_bends


@kernel("const T[:, ::1], const T[:, ::1], const intp[::1], const T[::1], const T[::1], T, T, T, T[::1]")
def sweep(
    weights: np.ndarray,
    knots: np.ndarray,
    owners: np.ndarray,
    slopes: np.ndarray,
    curvatures: np.ndarray,
    steepest: float,
    low: float,
    high: float,
    out: np.ndarray,
) -> None:
    """The least point in ``[low, high]`` of a continuous, piecewise quadratic function, for each row of weights.

    A row of ``knots`` is a position, in ascending order, and the jumps there in slope and in curvature per unit of
    its owner's weight. A finite bound is a knot without jumps. ``slopes`` and ``curvatures`` hold before the first.
    """
    first, last, slack = 0, len(knots) - 1, _TIED * steepest
    while knots[first, 0] < low:
        first += 1
    while knots[last, 0] > high:
        last -= 1
    gaps, has_bends = _gaps_and_bends(knots)
    for row in range(len(weights)):
        w, slope, curvature = weights[row], slopes[row], curvatures[row]
        # Heights count from the best point so far, so that a far outlier costs no digits.
        best, height, k, falls = np.nan, 0.0, -1, True
        while k < last:
            # A minimum lies only at an end or where the function stops falling, which is rare.
            stop = np.uintp(first if k < first else last)
            at = np.uintp(k + 1)
            while True:
                weight, rise = w[np.uintp(max(owners[at], 0))], curvature * gaps[at]
                before, beyond = slope + rise, slope + (rise + weight * knots[at, 1])
                bent = curvature + weight * knots[at, 2] if has_bends[at] else curvatures[row]
                if at == stop or (max(before, beyond) >= -slack if falls else min(before, beyond) < -slack):
                    break
                height += (slope + 0.5 * rise) * gaps[at]
                slope, curvature, at = beyond, bent, at + np.uintp(1)
            k = int(np.intp(at))
            there, gain = knots[k, 0], (slope + 0.5 * rise) * gaps[k]
            if k > first and slope < -slack <= before:
                here = knots[k - 1, 0]
                lowest = min(here - slope / curvature, there)
                height += 0.5 * slope * (lowest - here)
                if np.isnan(best) or height < -slack * (lowest - best):
                    best, height = lowest, 0.0
                gain = 0.5 * before * (there - lowest)
            height, slope, curvature, falls = height + gain, beyond, bent, beyond < -slack
            is_minimum = k >= first and (before < -slack or k == first) and (not falls or k == last)
            if is_minimum and (np.isnan(best) or height < -slack * (there - best)):
                best, height = there, 0.0
        out[row] = best


@reduction
def _cauchy_slopes(weights: np.ndarray, values: np.ndarray, z: float, gamma: float) -> tuple[float, float]:
    first = second = 0.0
    for i in range(len(values)):
        r = z - values[i]
        damping = gamma / (gamma + r * r)
        first += weights[i] * damping * r
        second += weights[i] * damping * (2 * damping - 1)
    return first, second


@kernel("const T[:, ::1], const intp[::1], const T[::1], T, const T[:, ::1], T[::1], bool[::1]")
def cauchy_minima(
    weights: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    gamma: float,
    brackets: np.ndarray,
    out: np.ndarray,
    converged: np.ndarray,
) -> None:
    """A local minimum of the Cauchy risk in each bracket (left, start, right): Newton steps, guarded by bisection."""
    for j, row in enumerate(rows):
        left, z, right = brackets[j, 0], brackets[j, 1], brackets[j, 2]
        precision = 1e-8 * (right - left) + 4e-16 * abs(z)
        converged[j] = False
        for _ in range(_NEWTON_STEPS):
            first, second = _cauchy_slopes(weights[row], values, z, gamma)
            left, right = (left, z) if first > 0 else (z, right)
            target = z - first / second
            if not (second > 0 and left <= target <= right):
                target = 0.5 * (left + right)
            moved, z = abs(target - z), target
            if moved <= precision:
                converged[j] = True
                break
        out[j] = z


@reduction
def _arc_risk(weights: np.ndarray, angles: np.ndarray, z: float, period: float) -> float:
    total = 0.0
    for i in range(len(angles)):
        gap = abs(angles[i] - z)
        total += weights[i] * (gap if gap < period / 2 else period - gap) ** 2
    return total


@kernel("const T[:, ::1], const T[::1], const T[::1], T, T[::1]")
def paired_arc_risks(weights: np.ndarray, angles: np.ndarray, Z: np.ndarray, period: float, out: np.ndarray) -> None:
    """Each row's weighted sum of the squared arcs from ``angles`` to its own entry of ``Z``."""
    for row in range(len(weights)):
        out[row] = _arc_risk(weights[row], angles, Z[row], period)


@kernel(
    "const T[:, ::1], const T[:, ::1], const T[:, ::1], const intp[::1], "
    "const intp[:, ::1], const T[:, ::1], const T[::1], T[:, ::1]"
)
def add_values(
    weights: np.ndarray,
    starts: np.ndarray,
    knots: np.ndarray,
    owners: np.ndarray,
    pieces: np.ndarray,
    offsets: np.ndarray,
    scales: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add values of `sweep`'s functions to ``out``: for each of the ``scales``, at ``offsets`` beyond knots ``pieces``.

    ``starts`` holds each row's value, slope and curvature just before the first knot.
    """
    gaps, has_bends = _gaps_and_bends(knots)
    at_knots = np.empty((len(knots), 3))
    for row in range(len(weights)):
        w, line = weights[row], out[row]
        height, slope, curvature = starts[row, 0], starts[row, 1], starts[row, 2]
        level = curvature
        for k in range(len(knots)):
            weight, rise = w[np.uintp(max(owners[k], 0))], curvature * gaps[k]
            height += (slope + 0.5 * rise) * gaps[k]
            slope += rise + weight * knots[k, 1]
            curvature = curvature + weight * knots[k, 2] if has_bends[k] else level
            at_knots[k, 0], at_knots[k, 1], at_knots[k, 2] = height, slope, 0.5 * curvature
        for term, scale in enumerate(scales):
            for j in range(len(line)):
                piece, offset = np.uintp(pieces[term, j]), offsets[term, j]
                line[j] += scale * (at_knots[piece, 0] + (at_knots[piece, 1] + at_knots[piece, 2] * offset) * offset)
