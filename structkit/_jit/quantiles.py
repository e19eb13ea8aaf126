"""Optimal transport between histograms on a line, through their quantile functions."""

import numpy as np

from ._compile import helper, kernel


@kernel("const T[:, ::1], T[:, ::1]")
def cumulate(Y: np.ndarray, out: np.ndarray) -> None:
    """The cumulative sums of each row, which end at exactly 1."""
    for row in range(len(Y)):
        total = 0.0
        for i in range(Y.shape[1]):
            total += Y[row, i]
            out[row, i] = total
        for i in range(Y.shape[1]):
            out[row, i] /= total


@kernel("const T[:, ::1], const T[:, ::1], const T[::1], T[::1]")
def distances(first: np.ndarray, second: np.ndarray, support: np.ndarray, out: np.ndarray) -> None:
    """The squared Wasserstein distance between paired rows of cumulative sums."""
    m = np.uintp(len(support))
    for row in range(len(first)):
        i = k = np.uintp(0)
        level = total = 0.0
        while i < m and k < m:
            reached = min(first[row, i], second[row, k])
            total += (reached - level) * (support[i] - support[k]) ** 2
            level, ahead = reached, first[row, i] <= second[row, k]
            i, k = i + np.uintp(ahead), k + np.uintp(not ahead)
        out[row] = total


@helper
def _pool(ends: np.ndarray, areas: np.ndarray, count: int, level: float, area: float) -> int:
    """Extend an isotonic fit, whose blocks end at ``ends[1:]``, by a block that reaches ``level``."""
    while count and area * (ends[count] - ends[count - 1]) <= areas[count] * (level - ends[count]):
        area += areas[count]
        count -= 1
    ends[count + 1], areas[count + 1] = level, area
    return count + 1


@helper
def _nearest_bin(middles: np.ndarray, quantile: float, old: int) -> tuple[int, float, float]:
    """The bin of a value, which is usually beside the ``old`` one, and the two middles around it."""
    left, right = max(old - 1, 0), min(old + 1, len(middles))
    left = 0 if left and middles[left - 1] >= quantile else left
    right = len(middles) if right < len(middles) and middles[right] < quantile else right
    while left < right:
        half = (left + right) // 2
        left, right = (half + 1, right) if middles[half] < quantile else (left, half)
    return left, middles[left - 1] if left else -np.inf, middles[left] if left < len(middles) else np.inf


@kernel("const T[:, ::1], const T[::1], const intp[::1], const T[::1], const T[::1], T[:, ::1]")
def barycentres(
    weights: np.ndarray, levels: np.ndarray, owners: np.ndarray, jumps: np.ndarray, middles: np.ndarray, out: np.ndarray
) -> None:
    """Average quantile functions, make the average monotone, and add each block's mass to its nearest bin.

    Each owner's function starts at 0 and rises by ``jumps`` at the sorted ``levels``. ``middles`` divide the bins.
    The answer never changes bin while the average stays nearest to one bin, so each such run is pooled as a whole.
    """
    ends, areas = np.empty(len(levels) + 2), np.empty(len(levels) + 2)
    for row in range(len(weights)):
        w, count, ends[0] = weights[row], 0, 0.0
        quantile = area = here = 0.0
        nearest, below, above = _nearest_bin(middles, quantile, 0)
        for k in range(len(levels)):
            area += quantile * (levels[k] - here)
            here, quantile = levels[k], quantile + w[np.uintp(owners[k])] * jumps[k]
            if not below < quantile <= above:
                if here > ends[count]:
                    count, area = _pool(ends, areas, count, here, area), 0.0
                nearest, below, above = _nearest_bin(middles, quantile, nearest)
        if ends[count] < 1:
            count = _pool(ends, areas, count, 1.0, area + quantile * (1 - here))
        position = 0
        for block in range(1, count + 1):
            mass = ends[block] - ends[block - 1]
            while position < len(middles) and areas[block] > middles[position] * mass:
                position += 1
            out[row, position] += mass
