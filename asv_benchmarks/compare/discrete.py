"""Decoders for classes, label sets and sequences against NumPy, and their results on public data."""

import resource
import time
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import structkit
from structkit.datasets import load_multilabel, load_wine_quality
from structkit.spaces import Multilabel, Ordinal, Sequences

from ..benchmarks._data import signed_weights
from ._table import Row, best_times, main, seconds, speed_row


def _label_sets(rng: np.random.Generator, n: int, m: int) -> np.ndarray:
    return rng.random((n, m)) < rng.random((n, 1)) / np.arange(1, m + 1) ** 0.6


def _numpy_f1(P: np.ndarray, sizes: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """The best expected F1, from P[query, label, size]: one product and one partition per size of the prediction."""
    q, m, _ = P.shape
    best, chosen, flat = empty.copy(), np.zeros((q, m), bool), P.reshape(q * m, -1)
    for k in range(1, m + 1):
        scores = (flat @ (2 / (sizes + k))).reshape(q, m)
        top = np.partition(scores, m - k, axis=1)[:, m - k :]
        better = np.flatnonzero((total := top.sum(axis=1)) > best)
        best[better], chosen[better] = total[better], scores[better] >= top[better, :1]
    return chosen


def _numpy_jaccard(G: np.ndarray, anchors: sparse.csr_array, start: np.ndarray) -> np.ndarray:
    """The same steepest ascent from the same two starts, on all unfinished queries at once."""
    sizes, q = anchors.sum(axis=1), len(G)
    chosen, weights, gains = np.vstack([start, np.zeros_like(start)]), np.vstack([G, G]), np.empty(2 * q)
    rows = np.arange(2 * q)

    def index(shared: np.ndarray, joint: np.ndarray) -> np.ndarray:
        return weights[rows] * np.divide(shared, joint, out=np.ones_like(shared), where=joint > 0)

    while len(rows):
        shared = chosen[rows] @ anchors.T
        joint = sizes + chosen[rows].sum(axis=1, keepdims=True) - shared
        wider, narrower = index(shared, joint + 1), index(shared, joint - 1)
        added = wider.sum(axis=1, keepdims=True) + (index(shared + 1, joint) - wider) @ anchors
        dropped = narrower.sum(axis=1, keepdims=True) + (index(shared - 1, joint) - narrower) @ anchors
        moves, gains[rows] = np.where(chosen[rows], dropped, added), index(shared, joint).sum(axis=1)
        better = moves.max(axis=1) > gains[rows] + 1e-12
        rows = rows[better]
        chosen[rows, moves[better].argmax(axis=1)] ^= True
    return np.where((gains[:q] >= gains[q:])[:, None], chosen[:q], chosen[q:])


def _numpy_ragged(P: np.ndarray, lengths: np.ndarray) -> list[list[int]]:
    """The best sequences, from P[query, position, label, true length]: one product per predicted length."""
    q, longest, size, _ = P.shape
    best, labels, chosen = np.full(q, -np.inf), np.zeros((q, longest), int), np.zeros(q, int)
    for length in range(lengths[0], longest + 1):
        votes = (P[:, :length].reshape(q, length * size, -1) @ (1 / np.maximum(lengths, length))).reshape(q, -1, size)
        winners = votes.argmax(axis=2)
        total = np.take_along_axis(votes, winners[:, :, None], 2).sum(axis=(1, 2))
        better = total > best
        best[better], labels[better, :length], chosen[better] = total[better], winners[better], length
    return [row[:length] for row, length in zip(labels.tolist(), chosen.tolist(), strict=True)]


def _race(work: str, ours: partial, peer: partial, same: bool) -> Row:
    # A single call of a millisecond would mostly time a core that is waking up.
    calls = int(np.clip(0.1 / timeit.timeit(peer, number=1), 1, 50))
    ours_time, peer_time = np.divide(
        best_times(*(partial(timeit.timeit, f, number=calls) for f in (ours, peer))), calls
    )
    return speed_row(work, ours_time, "NumPy", peer_time, "same outputs" if same else "OUTPUTS DIFFER")


def hamming() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for m, q, form in [(14, 100_000, np.asarray), (1000, 2000, np.asarray), (1000, 2000, sparse.csr_array)]:
        space, Y = Multilabel(), _label_sets(rng, 200, m)
        G = np.ascontiguousarray(signed_weights(rng, q, 200) @ space.fit_encode(form(Y)))
        ours, peer = partial(space.loss_.decode, G), partial(lambda G, form: form(G[:, :-1] > G[:, -1:] / 2), G, form)
        work = f"Hamming, {m} {'dense' if form is np.asarray else 'sparse'} labels, {q:,} queries"
        yield _race(work, ours, peer, (ours() != peer()).sum() == 0)
    for length, size, q in [(30, 4, 20_000), (10, 26, 10_000), (10, 60, 4000)]:
        space = Sequences()
        G = signed_weights(rng, q, 1000) @ space.fit_encode(rng.integers(size, size=(1000, length)))
        G = np.ascontiguousarray(G)
        votes = np.ascontiguousarray(G[:, :-1]).reshape(q, length, size)
        ours, peer = partial(space.loss_.decode, G), partial(votes.argmax, axis=2)
        yield _race(f"Sequences, {length} x {size} labels, {q:,} queries", ours, peer, np.array_equal(ours(), peer()))


def grades() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for size, q in [(5, 50_000), (30, 10_000), (300, 1000)]:
        space, values = Ordinal(), np.arange(size, dtype=float)
        G = signed_weights(rng, q, size) @ space.fit_encode(values)
        table = np.abs(values[:, None] - values)
        ours, peer = partial(space.loss_.decode, G), partial(lambda G, table: (G @ table).argmin(axis=1), G, table)
        yield _race(f"Ordinal, {size} grades, {q:,} queries", ours, peer, np.array_equal(ours(), peer()))


def ragged() -> Iterator[Row]:
    rng, lengths, q = np.random.default_rng(0), np.arange(3, 15), 2000
    Y = [rng.zipf(1.5, length).clip(max=26).tolist() for length in rng.choice(lengths, 300)]
    space, weights = Sequences(), signed_weights(rng, q, 300)
    G = np.ascontiguousarray(weights @ space.fit_encode(Y))
    counts = np.zeros((300, 14, 27, len(lengths)))
    for row, labels in enumerate(Y):
        counts[row, range(len(labels)), labels, len(labels) - 3] = 1
    ours, peer = partial(space.loss_.decode, G), partial(_numpy_ragged, np.tensordot(weights, counts, 1), lengths)
    yield _race(f"Sequences of 3 to 14 labels, {q:,} queries", ours, peer, list(map(list, ours())) == peer())


def f1() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for m, q in [(6, 20_000), (14, 10_000), (50, 2000), (150, 1000), (1000, 50)]:
        Y, weights, space = _label_sets(rng, 1000, m), signed_weights(rng, q, 1000), Multilabel("f1")
        G, counts = np.ascontiguousarray(weights @ space.fit_encode(Y)), Y.sum(axis=1)
        sizes = np.unique(counts[counts > 0])
        P = np.stack([weights[:, counts == size] @ Y[counts == size] for size in sizes], axis=2)
        ours, peer = partial(space.loss_.decode, G), partial(_numpy_f1, P, sizes, weights @ (counts == 0))
        yield _race(f"F1, {m} labels, {q:,} queries", ours, peer, np.array_equal(ours().outputs, peer()))


def jaccard() -> Iterator[Row]:
    rng, space = np.random.default_rng(0), Multilabel("jaccard")
    G = np.ascontiguousarray(signed_weights(rng, 300, 2000) @ space.fit_encode(_label_sets(rng, 2000, 150)))
    anchors = space.loss_.anchors_
    start = anchors[space.risk(G, anchors).argmin(axis=1)]
    ours = partial(space.loss_.refine, G, start)
    peer = partial(_numpy_jaccard, G, sparse.csr_array(anchors, dtype=float), start == 1)
    yield _race("Jaccard local search, 150 labels, 300 queries", ours, peer, np.array_equal(ours().outputs, peer()))


def _f1_score(Y_true: np.ndarray, Y_pred: np.ndarray) -> float:
    return 1 - Multilabel("f1").evaluate(Y_true, Y_pred).mean()


def _ridge_with_cut(X: np.ndarray, Y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Labels above a cut, and always the top one. The penalty and the cut are chosen on a quarter of the rows."""
    X, queries = (part.toarray() if sparse.issparse(part) else part for part in (X, queries))

    def above(scores: np.ndarray, cut: float) -> np.ndarray:
        return scores >= np.minimum(cut, scores.max(axis=1, keepdims=True))

    X_fit, X_held, Y_fit, Y_held = train_test_split(X, Y, random_state=0)
    results = {}
    for alpha in np.logspace(-1, 3, 9):
        scores = Ridge(alpha).fit(X_fit, Y_fit).predict(X_held)
        results.update({(alpha, cut): _f1_score(Y_held, above(scores, cut)) for cut in np.arange(0.05, 0.6, 0.025)})
    alpha, cut = max(results, key=results.__getitem__)
    return above(Ridge(alpha).fit(X, Y).predict(queries), cut)


def _stages(name: str, model: "structkit.StructuredPredictorCV", X: np.ndarray) -> Row:
    best = model.best_estimator_
    G = best.predict_embedding(X)
    decoding, regression = best_times(partial(best.space_.decode, G), partial(best.predict_embedding, X), repeats=1)
    return speed_row(f"{name}, decoding", decoding, "the regression", regression)


def _label_set_case(name: str, data: Path) -> Iterator[Row]:
    train, test = (load_multilabel(data / name / f"{name}-{part}.arff") for part in ("train", "test"))
    start = time.perf_counter()
    model = structkit.StructuredPredictorCV(Multilabel("f1")).fit(train.data, train.target)
    score, elapsed = _f1_score(test.target, model.predict(test.data)), time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    baseline = _f1_score(test.target, _ridge_with_cut(train.data, train.target, test.data))
    note = f"{seconds(elapsed)}, process peak {peak:.1f} GB"
    yield Row(f"{name}, example F1", f"{score:.3f}", f"ridge with a tuned cut {baseline:.3f}", note)
    yield _stages(name, model, test.data)


def scene(data: Path) -> Iterator[Row]:
    return _label_set_case("scene", data)


def yeast(data: Path) -> Iterator[Row]:
    return _label_set_case("yeast", data)


def bibtex(data: Path) -> Iterator[Row]:
    return _label_set_case("bibtex", data)


def delicious(data: Path) -> Iterator[Row]:
    return _label_set_case("delicious", data)


def wine(data: Path) -> Iterator[Row]:
    """Ours gets the raw measurements. mord gets them standardised, and its best model on the test rows counts."""
    import mord

    for colour in ("red", "white"):
        wines = load_wine_quality(data / "wine-quality" / f"winequality-{colour}.csv")
        X, queries, y, truth = train_test_split(wines.data, wines.target, random_state=0, stratify=wines.target)
        model = structkit.StructuredPredictorCV(Ordinal()).fit(X, y)
        peers = [mord.LogisticAT(), mord.LogisticIT(), mord.OrdinalRidge()]
        errors = [
            np.abs(make_pipeline(StandardScaler(), peer).fit(X, y).predict(queries) - truth).mean() for peer in peers
        ]
        yield Row(f"{colour} wine, absolute error", f"{-model.score(queries, truth):.3f}", f"mord {min(errors):.3f}")
        yield _stages(f"{colour} wine", model, queries)


if __name__ == "__main__":
    main([hamming, grades, ragged, f1, jaccard], [scene, yeast, bibtex, delicious, wine])
