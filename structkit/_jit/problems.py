"""Shortest paths and knapsacks, for many rows of costs."""

import heapq

import numpy as np

from ._compile import kernel


@kernel(
    "const T[:, ::1], const intp[::1], const intp[::1], const intp[::1], const intp[::1], "
    "intp, intp, bool, int64[:, ::1]"
)
def shortest_paths(
    costs: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    tails: np.ndarray,
    heads: np.ndarray,
    source: int,
    target: int,
    has_cycles: bool,
    out: np.ndarray,
) -> None:
    """Mark the edges of each row's cheapest path, if it has one. ``order[starts[v] : starts[v + 1]]`` leave node ``v``.

    Nodes are settled by their distance, as Dijkstra did, or without cycles by their number.
    """
    reach, via = np.empty(len(starts) - 1), np.empty(len(starts) - 1, np.intp)
    for row in range(len(costs)):
        reach[:], via[:] = np.inf, -1
        reach[source] = 0.0
        heap = [(0.0, source)]
        while len(heap) > 0:
            key, tail = heapq.heappop(heap)
            if tail == target:
                break
            if has_cycles and key > reach[tail]:
                continue
            for edge in order[starts[tail] : starts[tail + 1]]:
                head, distance = heads[edge], reach[tail] + costs[row, edge]
                if distance < reach[head]:
                    if has_cycles or via[head] < 0:
                        heapq.heappush(heap, (distance if has_cycles else 0.0, head))
                    reach[head], via[head] = distance, edge
        node = target
        while via[node] >= 0:
            out[row, via[node]], node = 1, tails[via[node]]


@kernel("const T[:, ::1], const intp[::1], intp, int64[:, ::1]")
def knapsacks(costs: np.ndarray, weights: np.ndarray, capacity: int, out: np.ndarray) -> None:
    """Mark each row's items of least total cost, among those whose weights fit."""
    least, takes = np.empty(capacity + 1), np.empty((len(weights), capacity + 1), np.bool_)
    for row in range(len(costs)):
        least[:], takes[:] = 0.0, False
        for item, weight in enumerate(weights):
            for room in range(capacity, weight - 1, -1):
                cost = least[room - weight] + costs[row, item]
                takes[item, room], least[room] = cost < least[room], min(cost, least[room])
        room = capacity
        for item in range(len(weights) - 1, -1, -1):
            out[row, item] = takes[item, room]
            room -= weights[item] * out[row, item]
