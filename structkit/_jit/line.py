"""Minimisers of signed sums of losses on the real line."""

import numpy as np

from ._compile import helper, kernel, reduction

# A gain below this share of the steepest slope times the distance is rounding, and the tie goes to the first.
_TIED = 1e-14
_NEWTON_STEPS = 100


@kernel("const T[:, ::1], const T[:, ::1], const intp[::1], const T[:, ::1], T, T, T[::1]")
def sweep(
    weights: np.ndarray,
    knots: np.ndarray,
    owners: np.ndarray,
    starts: np.ndarray,
    low: float,
    high: float,
    out: np.ndarray,
) -> None:
    """The least point in ``[low, high]`` of a continuous, piecewise quadratic function, for each row of weights.

    A row of ``knots`` is a position, in ascending order, and the jumps there in slope and in curvature per unit of
    its owner's weight. Knots with owner -1 are the bounds. A row of ``starts`` is the slope and the curvature before
    the first knot, and the scale of the slopes.
    """
    for row in range(len(weights)):
        slope, curvature, slack = starts[row, 0], starts[row, 1], _TIED * starts[row, 2]
        # Heights count from the best point so far, so that a far outlier costs no digits.
        here = best = np.nan
        height, bends = np.inf, 0.0
        for k in range(len(knots)):
            w = weights[row, owners[k]] if owners[k] >= 0 else 0.0
            if w == 0 and owners[k] >= 0:
                continue
            there = knots[k, 0]
            gap = 0.0 if np.isnan(here) else there - here
            after = slope + curvature * gap
            if there > high:
                break
            if slope < 0 < after and here >= low:
                lowest = min(here - slope / curvature, there)
                height += 0.5 * slope * (lowest - here)
                if height < -slack * (lowest - best):
                    best, height = lowest, 0.0
                height += 0.5 * after * (there - lowest)
            else:
                height += 0.5 * (slope + after) * gap
            if there >= low and (np.isnan(best) or height < -slack * (there - best)):
                best, height = there, 0.0
            here, slope = there, after + w * knots[k, 1]
            bends += knots[k, 2]
            curvature = curvature + w * knots[k, 2] if bends else starts[row, 1]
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


@kernel("const T[:, ::1], const T[:, ::1], const T[::1], T[::1]")
def quantile_distances(first: np.ndarray, second: np.ndarray, support: np.ndarray, out: np.ndarray) -> None:
    """The squared Wasserstein distance between paired rows of cumulative sums."""
    m = len(support)
    for row in range(len(first)):
        i = k = 0
        level = total = 0.0
        while i < m and k < m:
            reached = min(first[row, i], second[row, k])
            total += (reached - level) * (support[i] - support[k]) ** 2
            level = reached
            i, k = (i + 1, k) if first[row, i] <= second[row, k] else (i, k + 1)
        out[row] = total


@helper
def _pool(ends: np.ndarray, areas: np.ndarray, count: int, level: float, quantile: float) -> int:
    """Extend an isotonic fit, whose blocks end at ``ends[1:]``, by a step that reaches ``level``."""
    area = quantile * (level - ends[count])
    while count and area * (ends[count] - ends[count - 1]) <= areas[count] * (level - ends[count]):
        area += areas[count]
        count -= 1
    ends[count + 1], areas[count + 1] = level, area
    return count + 1


@kernel("const T[:, ::1], const T[::1], const intp[::1], const T[::1], const T[::1], T[:, ::1]")
def quantile_barycentres(
    weights: np.ndarray, levels: np.ndarray, owners: np.ndarray, jumps: np.ndarray, middles: np.ndarray, out: np.ndarray
) -> None:
    """Average quantile functions, make the average monotone, and add each block's mass to its nearest bin.

    Each owner's function starts at 0 and rises by ``jumps`` at the sorted ``levels``. ``middles`` divide the bins.
    """
    ends, areas = np.zeros(len(levels) + 2), np.zeros(len(levels) + 2)
    for row in range(len(weights)):
        count, quantile = 0, 0.0
        for k in range(len(levels)):
            w = weights[row, owners[k]]
            if w != 0 and levels[k] > ends[count]:
                count = _pool(ends, areas, count, levels[k], quantile)
            quantile += w * jumps[k]
        if ends[count] < 1:
            count = _pool(ends, areas, count, 1.0, quantile)
        position = 0
        for block in range(1, count + 1):
            mass = ends[block] - ends[block - 1]
            while position < len(middles) and areas[block] > middles[position] * mass:
                position += 1
            out[row, position] += mass
