"""Ranking decoders beside igraph and NumPy, and ranking quality beside cheap baselines."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import igraph
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from sklearn.metrics.pairwise import rbf_kernel

from structkit.datasets import load_label_ranking, load_movielens, make_rankings, make_ratings
from structkit.spaces import AveragePrecision, Rankings, Relevance

from ._table import Row, best_times, main, seconds, speed_row


def _ridge_weights(X: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return np.linalg.solve(rbf_kernel(X) + 0.1 * np.eye(len(X)), rbf_kernel(X, queries)).T


def _square(pairs: np.ndarray, m: int) -> np.ndarray:
    margins = np.zeros((m, m))
    margins[np.triu_indices(m, 1)] = pairs
    return margins - margins.T


def _graph(margins: np.ndarray) -> tuple[igraph.Graph, list[float]]:
    return igraph.Graph(len(margins), np.argwhere(margins > 0).tolist(), directed=True), margins[margins > 0].tolist()


def _reversed(margins: np.ndarray, ranks: np.ndarray) -> float:
    return margins[(margins > 0) & (ranks[:, None] > ranks)].sum()


def _cut(graphs: list[tuple[igraph.Graph, list[float]]], method: str) -> list[list[int]]:
    return [graph.feedback_arc_set(weights=weights, method=method) for graph, weights in graphs]


def _beside_exact(kind: str, space: Rankings, G: np.ndarray, few: int) -> Row:
    """Time per query. igraph gets its graphs ready-made, and solves only the first ``few``."""
    squares = [_square(row[:-1], space.n_items_) for row in G[:few]]
    graphs = list(map(_graph, squares))
    ours, peer = best_times(partial(space.decode, G), partial(_cut, graphs, "ip"), repeats=2)
    costs = [np.take(weights, cut).sum() for (_, weights), cut in zip(graphs, _cut(graphs, "ip"), strict=True)]
    same = np.allclose(list(map(_reversed, squares, space.decode(G[:few]))), costs, rtol=1e-6, atol=1e-9)
    note = "same objective" if same else "OBJECTIVES DIFFER"
    return speed_row(f"Exact Kendall, {space.n_items_} items, {kind}", ours / len(G), "igraph", peer / few, note)


def exact_kendall() -> Iterator[Row]:
    """Batches of 2000 queries: signed ridge estimates, and random margins."""
    for m, few in ((10, 100), (15, 15)):
        X, Y = make_rankings(2500, 10, m)
        space = Rankings()
        G = _ridge_weights(X[:500], X[500:]) @ space.fit_encode(Y[:500])
        yield _beside_exact("ridge estimates", space, G, len(G))
        yield _beside_exact("random", space, np.random.default_rng(m).normal(size=G.shape), few)


def exact_vowel(data: Path) -> Iterator[Row]:
    """Ridge estimates for half of the vowel data from the other half, at one kernel width and at eight."""
    vowel, space = load_label_ranking(data / "label-ranking" / "vowel.txt"), Rankings()
    T = space.fit_encode(vowel.target[::2])
    for scales in ([1.0], np.geomspace(0.5, 2, 8)):
        G = np.vstack([_ridge_weights(scale * vowel.data[::2], scale * vowel.data[1::2]) @ T for scale in scales])
        yield _beside_exact(f"vowel, {len(G)} queries", space, G, len(G))


def _beside_greedy(work: str, decode: partial, margins: np.ndarray) -> Row:
    graph, weights = _graph(margins)
    ours, peer = best_times(decode, partial(_cut, [(graph, weights)], "eades"), repeats=2)
    cost = np.take(weights, _cut([(graph, weights)], "eades")[0]).sum()
    lower = 1 - _reversed(margins, decode()[0]) / cost
    return Row(work, seconds(ours), f"igraph, greedy {seconds(peer)}", f"objective {lower:.1%} lower")


def large_ranking() -> Iterator[Row]:
    """One ranking of 1682 items from random margins, the hardest kind."""
    space = Rankings().fit(np.arange(1682)[None], explicit=True)
    G = np.random.default_rng(0).normal(size=(1, space.n_columns_))
    yield _beside_greedy("1682 items, random", partial(space.decode, G), _square(G[0, :-1], 1682))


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


def _beside_numpy(work: str, space: Rankings | Relevance, G: np.ndarray, plain: partial) -> Row:
    ours, peer = best_times(partial(space.decode, G), plain)
    same = np.allclose(np.diag(space.risk(G, space.decode(G))), np.diag(space.risk(G, plain())))
    return speed_row(f"{work}, {len(G)} queries", ours, "NumPy, SciPy", peer, "" if same else "RISKS DIFFER")


def _assign(costs: np.ndarray) -> np.ndarray:
    return np.array([linear_sum_assignment(table)[1] for table in costs]) + 1


def decoders() -> Iterator[Row]:
    """Each exact decoder beside a vectorised NumPy or SciPy one."""
    rng = np.random.default_rng(0)
    for m, q in ((10, 1000), (15, 16)):
        space = Rankings().fit(np.arange(m)[None])
        G = rng.normal(size=(q, space.n_columns_))
        M = np.array([_square(row[:-1], m) for row in G])
        yield _beside_numpy(f"Kendall, {m} items", space, G, partial(_in_blocks, M, np.ones(m)))
        space = Relevance(AveragePrecision(3))
        G = rng.normal(size=(q, 200)) @ space.fit_encode(make_ratings(200, 5, m)[1])
        M = np.zeros((q, m, m))
        M[:, *np.triu_indices(m)] = M[:, *np.triu_indices(m)[::-1]] = G[:, :-1]
        yield _beside_numpy(f"Average precision, {m} items", space, G, partial(_in_blocks, M, 1 / np.arange(1, m + 1)))
    space = Rankings("footrule")
    G = rng.normal(size=(2000, 200)) @ space.fit_encode(make_rankings(200, 5, 20)[1])
    yield _beside_numpy("Footrule, 20 items", space, G, partial(_assign, G.reshape(-1, 20, 20)))
    space = Relevance("ndcg")
    G = rng.normal(size=(1000, 200)) @ space.fit_encode(make_ratings(200, 5, 1682)[1])
    yield _beside_numpy("NDCG, 1682 items", space, G, partial(rankdata, -G[:, :-1], "ordinal", axis=1))


def movielens_literal(data: Path) -> Iterator[Row]:
    """One ranking of all films by the literal loss. Our time includes summing the margins; igraph's does not."""
    from examples.reproductions.movielens import split_users

    split = split_users(load_movielens(data / "movielens-100k").target.toarray(), 1)
    (X, X_test), Y = split.inputs(), split.train
    weights = X_test[:1] @ X.T @ np.linalg.inv(X @ X.T + np.eye(len(X)))
    weights += (1 - weights.sum()) / len(X)
    totals = np.array([np.abs(row[row == row] - row[row == row, None]).sum() / 2 for row in Y])
    products = (np.nan_to_num(Y).T * weights / totals) @ (Y == Y)
    yield _beside_greedy("1682 items, MovieLens", partial(Relevance().aggregate, Y, weights), products - products.T)


if __name__ == "__main__":
    main([exact_kendall, large_ranking, decoders], [exact_vowel, movielens_literal])
