"""Encodings, decoders and losses for the discrete spaces, from NumPy, SciPy, igraph and Levenshtein."""

from functools import cache

import Levenshtein
import numpy as np
from rapidfuzz import process
from rapidfuzz.distance.Levenshtein import distance
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import f1_score, ndcg_score

from ..benchmarks._spaces import ALLOWED, TOP
from ..compare.discrete import _numpy_f1
from ..compare.rankings import _assign, _graph, _in_blocks
from ._continuous_peers import vectors
from ._plain import Code, least, then_training_outputs

_BARRED = 1e9


def _one_hot(columns, width):
    """A 1 in each row's listed columns. Wide rows are sparse, which speeds up their weighted sums."""
    n, count = columns.shape
    if width > 50 * count:
        return sparse.csr_array((np.ones(columns.size), columns.ravel(), np.arange(n + 1) * count), (n, width))
    T = np.zeros((n, width))
    np.put_along_axis(T, columns, 1, 1)
    return T


def classes(y):
    labels, codes = np.unique(y, return_inverse=True)
    return Code(_one_hot(codes[:, None], len(labels)), lambda G: labels[G.argmax(axis=1)], lambda G: labels[least(-G)])


def grades(y):
    """The targets are the losses of all grades."""
    labels = np.unique(y)
    return Code(np.abs(y[:, None] - labels * 1.0), lambda G: labels[G.argmin(axis=1)], lambda G: labels[least(G)])


def label_sets(Y):
    form = sparse.csr_array if sparse.issparse(Y) else np.asarray

    def top(G):
        listed = np.repeat((G > 0.5)[:, None], TOP, axis=1)
        listed[np.arange(len(G))[:, None], np.arange(1, TOP), least(np.abs(G - 0.5), TOP - 1)] ^= True
        return listed

    return Code(Y.astype(float), lambda G: form(G > 0.5), top)


def allowed_sets(Y):
    """The Hamming risk of each allowed set, less that of the empty set."""
    signs = 1.0 - 2 * Y
    return Code(signs, lambda G: ALLOWED[(G @ ALLOWED.T).argmin(axis=1)], lambda G: ALLOWED[least(G @ ALLOWED.T)])


def _best_f1_sets(P, sizes, empty):
    """A size's three best sets are among its best labels and three swaps around the last of them."""
    (q, m, _), last = P.shape, np.arange(P.shape[1])
    scores = (2 / (sizes + last[:, None] + 1)) @ P.mT
    ranked = -np.sort(-scores, axis=2)
    padded = np.pad(ranked, ((0, 0), (0, 0), (0, 2)), constant_values=-np.inf)
    out, into = last + np.array([[0], [0], [0], [-1]]), last + np.array([[0], [1], [2], [1]])
    gains = ranked.cumsum(axis=2)[:, last, last][:, None] + padded[:, last, into] - ranked[:, last, out]
    gains[:, 3, 0] = -np.inf
    swaps, ends = np.divmod(least(-np.column_stack([gains.reshape(q, -1), empty])), m)
    places, kinds = _ranks((-scores[np.arange(q)[:, None], ends]).argsort(axis=2)) - 1, swaps % 4
    kept = (places <= ends[..., None]) & (places != out[kinds, ends, None])
    return (kept | (places == into[kinds, ends, None])) & (swaps < 4)[..., None]


def label_sets_by_size(Y):
    """A column for each label and size of set, and one for the empty set."""
    m, counts = Y.shape[1], Y.sum(axis=1)
    sizes = np.unique(counts[counts > 0])
    T = np.column_stack([(Y[:, :, None] & (counts[:, None] == sizes)[:, None]).reshape(len(Y), -1), counts == 0])

    def through(decoder):
        return lambda G: decoder(G[:, :-1].reshape(len(G), m, -1), sizes, G[:, -1])

    return Code(T.astype(float), through(_numpy_f1), through(_best_f1_sets))


def f1_loss(Y, Z):
    return 1 - f1_score(Y, Z, average="samples", zero_division=1)


def sequences(Y):
    length, size = Y.shape[1], Y.max() + 1

    def decode(G):
        return G.reshape(len(G), length, size).argmax(axis=2)

    def top(G):
        votes, best = G.reshape(len(G), length, size), decode(G)
        drops = np.take_along_axis(votes, best[:, :, None], 2) - votes
        np.put_along_axis(drops, best[:, :, None], np.inf, 2)
        positions, labels = np.divmod(least(drops.reshape(len(G), -1), TOP - 1), size)
        listed = np.repeat(best[:, None], TOP, axis=1)
        listed[np.arange(len(G))[:, None], np.arange(1, TOP), positions] = labels
        return listed

    return Code(_one_hot(Y + size * np.arange(length), length * size), decode, top)


def strings(Y):
    """Levenshtein takes no negative weights, so those outputs are dropped."""

    def median(row):
        kept, weights = Y[row > 0].tolist(), row[row > 0].tolist()
        return Levenshtein.median_improve(Levenshtein.median(kept, weights), kept, weights)

    def decode(W):
        return np.array(list(map(median, W)), dtype=object)

    table = cache(lambda: process.cdist(Y, Y, scorer=distance, dtype=np.float32, workers=-1))
    return Code(None, decode, then_training_outputs(Y, decode, lambda W: W.astype(np.float32) @ table()))


def edits(Y, Z):
    return process.cpdist(Y, Z, scorer=distance)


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


def _arc_set_order(margins):
    graph, weights = _graph(margins)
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


def kendall(Y, Z):
    """Vectorised over the rows, which SciPy's kendalltau is not."""
    m, true = Y.shape[1], np.take_along_axis(Y, Z.argsort(axis=1), 1).T.astype(np.int16, "C")
    return sum((true[place] > true[place + 1 :]).sum(axis=0) for place in range(m - 1)) / (m * (m - 1) / 2)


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


def footrule(Y, Z):
    return np.abs(Y - Z).mean(axis=1)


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


def pairwise_loss(Y, Z):
    return 0.5 + np.einsum("ij,ij->i", Y, Z - (Y.shape[1] + 1) / 2) / _differences(Y)


def gains(Y):
    Y, discounts = Y.toarray(), 1 / np.log2(np.arange(2, Y.shape[1] + 2))
    return _sorting(Y / np.maximum(np.sort(Y, axis=1) @ discounts[::-1], 1e-30)[:, None], discounts)


def ndcg_loss(Y, Z):
    return 1 - ndcg_score(Y.toarray(), -Z, ignore_ties=True)


def records(Y):
    """Rows of a class, a grade and a number."""
    kinds, levels = classes(Y[:, 0]), grades(Y[:, 1])
    cut = kinds.targets.shape[1]
    T = np.column_stack([kinds.targets.toarray() if sparse.issparse(kinds.targets) else kinds.targets, levels.targets])
    labels = cache(lambda: (np.unique(Y[:, 0]), np.unique(Y[:, 1])))

    def top(G):
        """The best sums of each part's own list."""
        votes, risks, listed = -G[:, :cut], G[:, cut:-1], vectors(Y[:, 2:]).top(G[:, -1:])[..., 0]
        queries, first, second = np.arange(len(G))[:, None], least(votes), least(risks)
        totals = (
            votes[queries, first, None, None]
            + risks[queries, second][:, None, :, None]
            + (listed - G[:, -1:])[:, None, None] ** 2
        )
        a, b, c = np.unravel_index(least(totals.reshape(len(G), -1)), totals.shape[1:])
        return np.stack([labels()[0][first[queries, a]], labels()[1][second[queries, b]], listed[queries, c]], axis=2)

    return Code(
        np.column_stack([T, Y[:, 2]]),
        lambda G: np.column_stack([kinds.decode(G[:, :cut]), levels.decode(G[:, cut:-1]), G[:, -1]]),
        top,
    )


def record_loss(Y, Z):
    return (Y[:, 0] != Z[:, 0]) + np.abs(Y[:, 1] - Z[:, 1]) + (Y[:, 2] - Z[:, 2]) ** 2
