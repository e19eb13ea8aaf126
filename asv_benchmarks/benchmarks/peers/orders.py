"""Encodings and decoders for rankings and ratings, from NumPy, SciPy and igraph."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from .plain import TOP, Code, least

_BARRED = 1e9


def _ranks(order):
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(1, order.shape[-1] + 1), -1)
    return ranks


def _with_cheapest_swaps(order, costs):
    """Each order, and those that the cheapest swaps of neighbours make of it, as ranks."""
    listed, places = np.repeat(_ranks(order)[:, None], TOP, axis=1), least(costs, TOP - 1)
    queries = np.arange(len(order))[:, None]
    listed[queries, np.arange(1, TOP), order[queries, places]] += 1
    listed[queries, np.arange(1, TOP), order[queries, places + 1]] -= 1
    return listed


def _numpy_subsets(M: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The recursion over subsets, vectorised over queries and over the sets of one size."""
    q, m, _ = M.shape
    bits = 1 << np.arange(m)
    members = (np.arange(2**m)[:, None] & bits) > 0
    gains, sizes = members.astype(float) @ M, members.sum(axis=1)
    best, last = np.zeros((q, 2**m)), np.zeros((q, 2**m), dtype=np.intp)
    for size in range(1, m + 1):
        sets = np.flatnonzero(sizes == size)
        items = np.nonzero(members[sets])[1].reshape(-1, size)
        options = best[:, sets[:, None] ^ bits[items]] + scale[size - 1] * gains[:, sets[:, None], items]
        best[:, sets], last[:, sets] = options.max(axis=2), items[np.arange(len(sets)), options.argmax(axis=2)]
    ranks, left, queries = np.empty((q, m), dtype=int), np.full(q, 2**m - 1), np.arange(q)
    for place in range(m, 0, -1):
        ranks[queries, last[queries, left]] = place
        left ^= bits[last[queries, left]]
    return ranks


def _in_blocks(M: np.ndarray, scale: np.ndarray) -> np.ndarray:
    step = max(1, 2**16 >> len(scale))
    return np.vstack([_numpy_subsets(M[start : start + step], scale) for start in range(0, len(M), step)])


def _arc_set_order(margins):
    import igraph

    graph = igraph.Graph(len(margins), np.argwhere(margins > 0).tolist(), directed=True)
    weights = margins[margins > 0].tolist()
    graph.delete_edges(graph.feedback_arc_set(weights=weights, method="ip" if len(margins) <= 20 else "eades"))
    return graph.topological_sorting()


def pair_orders(Y):
    """Exact up to 20 items, by NumPy's recursion on subsets where that beats igraph. Greedy beyond."""
    m = Y.shape[1]
    first, second = np.triu_indices(m, 1)

    def solve(G):
        M = np.zeros((len(G), m, m))
        M[:, first, second], M[:, second, first] = G, -G
        return M, _in_blocks(M, np.ones(m)).argsort(axis=1) if m <= 7 else np.array(list(map(_arc_set_order, M)))

    def top(G):
        M, order = solve(G)
        return _with_cheapest_swaps(order, M[np.arange(len(G))[:, None], order[:, :-1], order[:, 1:]])

    return Code(np.sign(Y[:, second] - Y[:, first]).astype(float), lambda G: _ranks(solve(G)[1]), top)


def _assign(costs: np.ndarray) -> np.ndarray:
    return np.array([linear_sum_assignment(table)[1] for table in costs]) + 1


def _murty(costs):
    """The cheapest assignments, as ranks. Each one listed splits the remaining ones by their first difference."""
    items, listed = np.arange(len(costs)), []
    waiting = [(0.0, linear_sum_assignment(costs)[1].tolist(), costs)]
    while True:
        _, places, table = waiting.pop(min(range(len(waiting)), key=lambda j: waiting[j][0]))
        listed.append(places)
        if len(listed) == TOP:
            return np.array(listed) + 1
        for item, place in enumerate(places[:-1]):
            part = table.copy()
            part[item, place] = _BARRED
            other = linear_sum_assignment(part)[1]
            waiting.append((part[items, other].sum(), other.tolist(), part))
            table[item, items != place] = _BARRED


def placements(Y):
    m = Y.shape[1]
    costs = np.abs(Y[:, :, None] - np.arange(1.0, m + 1)).reshape(len(Y), -1)
    return Code(
        costs, lambda G: _assign(G.reshape(-1, m, m)), lambda G: np.array(list(map(_murty, G.reshape(-1, m, m))))
    )


def _sorting(T, worth):
    def top(G):
        order = (-G).argsort(axis=1)
        return _with_cheapest_swaps(order, np.diff(np.take_along_axis(G, order, 1)) * np.diff(worth))

    return Code(T, lambda G: _ranks((-G).argsort(axis=1)), top)


def _differences(Y):
    """Each row's sum of differences over all pairs."""
    return np.maximum(np.sort(Y, axis=1) @ np.arange(1.0 - Y.shape[1], Y.shape[1], 2), 1e-30)


def ratings(Y):
    return _sorting(Y / _differences(Y)[:, None], -np.arange(Y.shape[1]))


def gains(Y):
    Y, discounts = Y.toarray(), 1 / np.log2(np.arange(2, Y.shape[1] + 2))
    return _sorting(Y / np.maximum(np.sort(Y, axis=1) @ discounts[::-1], 1e-30)[:, None], discounts)
