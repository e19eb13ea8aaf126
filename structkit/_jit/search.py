"""Searches for the nearest rows, and for the leaves of trees."""

import numpy as np

from ._compile import helper, kernel

# Distances that one vector comparison rules out together.
_CHUNK = 32
# Rows that walk a tree in step, so that their cache misses overlap.
_LANES = 8


@helper
def sift(values: np.ndarray, rows: np.ndarray, size: int, value: float, row: int) -> None:
    """Replace the top of a max-heap. Of equal values, the later row counts as larger."""
    at, child = 0, 1
    while child < size:
        if child + 1 < size:
            left, right = values[child], values[child + 1]
            child += (right > left) | ((right == left) & (rows[child + 1] > rows[child]))
        if values[child] < value or (values[child] == value and rows[child] <= row):
            break
        values[at], rows[at] = values[child], rows[child]
        at, child = child, 2 * child + 1
    values[at], rows[at] = value, row


@helper
def _ceiling(distances: np.ndarray, k: int, minima: np.ndarray) -> float:
    """A value just above at least ``k`` distances, found without branches. It spares the heap most of its work."""
    minima[:] = np.inf
    for start in range(0, len(distances) - _CHUNK + 1, _CHUNK):
        for step in range(_CHUNK):
            value = distances[np.uint64(start + step)]
            minima[step] = value if value < minima[step] else minima[step]
    ceiling = np.inf
    for step in range(_CHUNK):
        value, count = minima[step], 0
        for other in range(_CHUNK):
            count += minima[other] <= value
        ceiling = value if (count >= k) & (value < ceiling) else ceiling
    return np.nextafter(ceiling, np.inf)


@kernel("float64[:, ::1], int64[:, ::1], const float64[:, ::1], int64, bool")
def keep_nearest_inplace(values: np.ndarray, rows: np.ndarray, tile: np.ndarray, first: int, last: bool) -> None:
    """Offer a tile, whose columns start at row ``first``, to each query's heap. After the ``last``, sort the heaps."""
    k, width, minima = values.shape[1], tile.shape[1], np.empty(_CHUNK)
    for query in range(len(tile)):
        heap, members, distances = values[query], rows[query], tile[query]
        worst = _ceiling(distances, k, minima) if first == 0 and k <= _CHUNK else heap[0]
        for start in range(0, width, _CHUNK):
            if start + _CHUNK <= width:
                nearer = False
                for step in range(_CHUNK):
                    nearer |= distances[np.uint64(start + step)] < worst
                if not nearer:
                    continue
            for column in range(start, min(start + _CHUNK, width)):
                if distances[np.uint64(column)] < worst:
                    sift(heap, members, k, distances[column], first + column)
                    worst = min(worst, heap[0])
        for size in range(k - 1 if last else 0, 0, -1):
            value, row = heap[size], members[size]
            heap[size], members[size] = heap[0], members[0]
            sift(heap, members, size, value, row)


@kernel("int64[:, ::1], const float32[:, ::1], const int32[::1], const int32[:, ::1], const float32[::1]")
def find_leaves_inplace(
    leaves: np.ndarray, X: np.ndarray, roots: np.ndarray, splits: np.ndarray, thresholds: np.ndarray
) -> None:
    """The leaf of each row in each tree. A split is (feature, left, right), and a negative child is ``~leaf``."""
    nodes = np.empty(_LANES, np.int32)
    for tree in range(len(roots)):
        for start in range(0, len(X), _LANES):
            count = min(_LANES, len(X) - start)
            nodes[:] = roots[tree]
            walking = roots[tree] >= 0
            while walking:
                walking = False
                for lane in range(count):
                    node = nodes[lane]
                    at = np.uint64(max(node, 0))
                    right = X[np.uint64(start + lane), np.uint64(splits[at, 0])] > thresholds[at]
                    child = splits[at, np.uint64(1 + right)]
                    nodes[lane] = child if node >= 0 else node
                    walking |= nodes[lane] >= 0
            for lane in range(count):
                leaves[start + lane, tree] = ~nodes[lane]


@kernel("T[::1], const T[:, ::1], const T[::1], const T[::1], const T[::1]")
def least_gaps_inplace(
    out: np.ndarray, tile: np.ndarray, down: np.ndarray, across: np.ndarray, units: np.ndarray
) -> None:
    """Set ``out[j]`` to the least ``(1 - down[i] * tile[i, j] * across[j]) * units[i]``."""
    out[:] = np.inf
    for i in range(len(tile)):
        row, unit, slope = tile[i], units[i], down[i] * units[i]
        for j in range(len(out)):
            gap = unit - slope * row[j] * across[j]
            out[j] = gap if gap < out[j] else out[j]
