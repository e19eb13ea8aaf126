"""Median strings against NumPy and Levenshtein, and pronunciations against the cheap baselines."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from structkit import StructuredPredictorCV
from structkit.datasets import load_cmudict
from structkit.kernels import Substrings
from structkit.regressors import KernelRidge
from structkit.spaces import Strings

from ._table import Row, best_times, main, seconds, speed_row


def _prefix_tables(anchors: np.ndarray, z: list[int]) -> np.ndarray:
    """Distances between all prefixes, shape (len(z) + 1, m + 1, u), for anchors (m, u) of one length."""
    tables = np.empty((len(z) + 1, len(anchors) + 1, anchors.shape[1]), np.int16)
    tables[0] = ramp = np.arange(len(anchors) + 1, dtype=np.int16)[:, None]
    for before, row, symbol in zip(tables, tables[1:], z, strict=False):
        row[0], row[1:] = before[0] + 1, np.minimum(before[1:] + 1, before[:-1] + (anchors != symbol))
        row[:] = np.minimum.accumulate(row - ramp) + ramp
    return tables


def _numpy_descent(anchors: np.ndarray, occurs: np.ndarray, weights: np.ndarray, z: list[int]) -> float:
    """The same steepest descent, with every anchor, position and symbol in one array expression."""
    while True:
        prefix, suffix = _prefix_tables(anchors, z), _prefix_tables(anchors[::-1], z[::-1])[::-1, ::-1]
        risk, moves = prefix[-1, -1] @ weights, []
        for cut in (0, 1):
            left, right = prefix[: len(prefix) - cut], suffix[cut:]
            joined, bridged = (left + right).min(axis=1), left[:, :-1] + right[:, 1:]
            best = np.minimum(joined, bridged.min(axis=1))
            hits = (bridged == best[:, None]).transpose(2, 0, 1).astype(np.float32) @ occurs > 0
            risks = ((best + 1) @ weights)[:, None] - np.tensordot(weights, hits, 1)
            position, symbol = np.unravel_index(risks.argmin(), risks.shape)
            moves.append((risks.min(), [*z[:position], symbol, *z[position + cut :]]))
        deletions = joined @ weights
        moves.append((deletions.min(), z[: deletions.argmin()] + z[deletions.argmin() + 1 :]))
        if min(moves)[0] > risk - 1e-9:
            return risk
        z = min(moves)[1]


def descent() -> Iterator[Row]:
    """Anchors of one length, which spares NumPy any padding."""
    rng = np.random.default_rng(0)
    for u, length, a in ((100, 30, 4), (5000, 8, 39)):
        anchors, space = rng.integers(a, size=(u, length)), Strings()
        weights = rng.dirichlet(np.full(u, 10 / u), 20) + rng.normal(scale=0.05 / np.sqrt(u), size=(20, u))
        G, starts = weights @ space.fit_encode(anchors), anchors[weights.argmax(axis=1)]
        search = partial(
            _numpy_descent, np.ascontiguousarray(anchors.T, np.int16), np.eye(a, dtype=np.float32)[anchors]
        )
        fast, slow = best_times(
            partial(space.loss_.refine, np.ascontiguousarray(G), space.check(starts)),
            lambda: list(map(search, weights, starts.tolist())),  # noqa: B023
        )
        yield speed_row(f"Descent, 20 queries, {u:,} outputs of length {length}", fast, "NumPy", slow)


def median() -> Iterator[Row]:
    """Noisy copies of one string, with positive weights, since the peer takes no others."""
    import Levenshtein

    rng = np.random.default_rng(0)
    for n, length, q in ((30, 10, 200), (30, 100, 10)):
        truth, letters = rng.choice(list("ACGT"), length), ["", "", *"ACGT", "AC", "GT"]
        Y = ["".join(np.where(rng.random(length) < 0.5, rng.choice(letters, length), truth)) for _ in range(n)]
        weights = rng.dirichlet(np.ones(n), q)

        def peer(Y: list[str] = Y, weights: np.ndarray = weights) -> list[str]:
            return [Levenshtein.median_improve(Levenshtein.median(Y, row), Y, row) for row in weights.tolist()]

        ours = partial(Strings().aggregate, Y, weights)
        risks = [
            np.mean([row @ Strings().evaluate(Y, [z] * n) for row, z in zip(weights, f(), strict=True)])
            for f in (ours, peer)
        ]
        fast, slow = best_times(ours, peer)
        note = f"mean distance {risks[0]:.3f} against {risks[1]:.3f}"
        yield speed_row(f"{q} medians of {n} strings of length {length}", fast, "Levenshtein", slow, note)


def _pronunciations(data: Path, n: int) -> Iterator[Row]:
    """Each word's first pronunciation, without stress: ``n`` random words to train on, and 1,000 others to test."""
    entries = load_cmudict(data / "cmudict" / "cmudict.dict", stress=False)
    rows = np.random.default_rng(0).permutation(np.unique(entries.data, return_index=True)[1])
    X, Y, queries, true = (
        column[part] for part in (rows[:n], rows[-1000:]) for column in (entries.data, entries.target)
    )
    space, start = Strings(), time.perf_counter()
    model = StructuredPredictorCV(space, KernelRidge(Substrings())).fit(X, Y)
    fitted = time.perf_counter()
    ours = space.evaluate(true, model.predict(queries)).mean()
    times = f"tuned in {seconds(fitted - start)}, predicted in {seconds(time.perf_counter() - fitted)}"
    chosen = space.evaluate(true, model.predict(queries, candidates=Y)).mean()
    by_spelling = space.make_loss().pairwise(space.check(X), space.check(queries)).argmin(axis=0)
    nearest = min(
        space.evaluate(true, Y[found]).mean() for found in (by_spelling, Substrings()(queries, X).argmax(axis=1))
    )
    peers = f"best training output {chosen:.2f}; nearest neighbour {nearest:.2f}"
    yield Row(f"CMUdict, {n:,} words, edits per word", f"{ours:.2f}", peers, times)


def cmudict(data: Path) -> Iterator[Row]:
    return _pronunciations(data, 3000)


def cmudict_large(data: Path) -> Iterator[Row]:
    return _pronunciations(data, 15_000)


if __name__ == "__main__":
    main([descent, median], [cmudict, cmudict_large])
