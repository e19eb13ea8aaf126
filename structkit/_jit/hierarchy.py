"""Values on the labels of a hierarchy, whose edges lead from ``children[e]`` to ``parents[e]``."""

import numpy as np

from ._compile import kernel


@kernel("float64[:, ::1], const int64[::1], const int64[::1]")
def order_inplace(P: np.ndarray, children: np.ndarray, parents: np.ndarray) -> None:
    """Replace each value by the mean of the least above it and the greatest below it. Upper edges come first."""
    for row in range(len(P)):
        low, high = P[row].copy(), P[row].copy()
        for edge in range(len(children)):
            low[children[edge]] = min(low[children[edge]], low[parents[edge]])
        for edge in range(len(children) - 1, -1, -1):
            high[parents[edge]] = max(high[parents[edge]], high[children[edge]])
        for label in range(P.shape[1]):
            P[row, label] = (low[label] + high[label]) / 2


@kernel("const float64[:, ::1], const int64[::1], const int64[::1], const int64[::1], const int64[::1], uint8[:, ::1]")
def best_closures(
    gains: np.ndarray,
    children: np.ndarray,
    parents: np.ndarray,
    starts: np.ndarray,
    edges: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Mark in ``chosen``, which starts at 0, the smallest set of most gain that holds all its labels' parents.

    This is a minimum cut (Picard, 1976). Each label spends its gain on the losses of its ancestors, along shortest
    paths that may also undo what others have spent. If some is left, all that it can reach is worth having. The edges
    that touch label ``j`` are ``edges[starts[j]:starts[j + 1]]``.
    """
    m = gains.shape[1]
    queue, via, seen, search = np.empty(m, np.int64), np.empty(m, np.int64), np.zeros(m, np.int64), 0
    for row in range(len(gains)):
        left, flows, taken = gains[row].copy(), np.zeros(len(children)), chosen[row]
        for source in range(m):
            while left[source] > 0 and not taken[source]:
                search += 1
                queue[0], seen[source], head, size = source, search, 0, 1
                while head < size and left[queue[head]] >= 0:
                    label, head = queue[head], head + 1
                    for edge in edges[starts[label] : starts[label + 1]]:
                        other = children[edge] + parents[edge] - label
                        if seen[other] != search and not taken[other] and (label == children[edge] or flows[edge] > 0):
                            queue[size], via[other], seen[other] = other, edge, search
                            size += 1
                if head == size:
                    for label in queue[:size]:
                        taken[label] = 1
                    break
                label = sink = queue[head]
                amount = min(left[source], -left[sink])
                while label != source:
                    edge = via[label]
                    amount = min(amount, flows[edge]) if label == children[edge] else amount
                    label = children[edge] + parents[edge] - label
                label = sink
                while label != source:
                    edge = via[label]
                    flows[edge] += -amount if label == children[edge] else amount
                    label = children[edge] + parents[edge] - label
                left[source] -= amount
                left[sink] += amount
