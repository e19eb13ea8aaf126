"""Optimal transport between histograms on a line, through their quantile functions."""

import numpy as np

from ._compile import helper, kernel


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


@kernel("const T[:, ::1], const T[::1], const intp[::1], const T[::1], const T[::1], T[:, ::1]")
def barycentres(
    weights: np.ndarray, levels: np.ndarray, owners: np.ndarray, jumps: np.ndarray, edges: np.ndarray, out: np.ndarray
) -> None:
    """Average quantile functions, make the average monotone, and add each block's mass to its nearest bin.

    Each owner's function starts at 0 and rises by ``jumps`` at the sorted ``levels``. ``edges`` enclose the bins.
    The answer never changes bin while the average stays nearest to one bin, so each such run is pooled as a whole.
    """
    ends, areas = np.empty(len(levels) + 2), np.empty(len(levels) + 2)
    for row in range(len(weights)):
        w, count, ends[0] = weights[row], 0, 0.0
        quantile = area = here = 0.0
        nearest, below, above = 1, edges[0], edges[1]
        for k in range(len(levels)):
            area += quantile * (levels[k] - here)
            here, quantile = levels[k], quantile + w[np.uintp(owners[k])] * jumps[k]
            if not below < quantile <= above:
                if here > ends[count]:
                    count, area = _pool(ends, areas, count, here, area), 0.0
                while not edges[nearest - 1] < quantile <= edges[nearest] and np.isfinite(quantile):
                    nearest += 1 if quantile > edges[nearest] else -1
                below, above = edges[nearest - 1], edges[nearest]
        if ends[count] < 1:
            count = _pool(ends, areas, count, 1.0, area + quantile * (1 - here))
        position = 0
        for block in range(1, count + 1):
            mass = ends[block] - ends[block - 1]
            while position < len(edges) - 2 and areas[block] > edges[position + 1] * mass:
                position += 1
            out[row, position] += mass
