"""Ensembles beside vectorised NumPy, and on generated and real experts."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from structkit import StructuredPredictor
from structkit.datasets import load_multilabel, load_ocr
from structkit.ensemble import WMWP, ESPBoost, Experts, PerPosition, PerturbedLeader, WeightedMajority
from structkit.spaces import Multiclass, Multilabel

from ._table import Row, best_times, main, speed_row

# The NumPy versions work in blocks of rows that fit the cache.
_BLOCK = 512


def _numpy_wmwp(P: np.ndarray, Y: np.ndarray, stride: int) -> np.ndarray:
    """One pass, with the same suffixes as ours: those that start at a multiple of ``stride``."""
    n, p, length = P.shape
    total, weight_sums, paid = np.zeros((p, length)), np.zeros((-(-n // stride), p, length)), np.zeros(-(-n // stride))
    block = min(_BLOCK, stride)
    for start in range(0, n, block):
        losses = (P[start : start + block] != Y[start : start + block, None]).astype(np.float64)
        weights = np.cumsum(losses, axis=0)
        weights += total
        total = weights[-1].copy()
        weights -= losses
        weights -= weights.min(axis=1, keepdims=True)
        weights *= -np.sqrt(np.log(p) / np.arange(start + 1, start + len(losses) + 1))[:, None, None]
        np.exp(weights, out=weights)
        weights /= weights.sum(axis=1, keepdims=True)
        weight_sums[start // stride] += weights.sum(axis=0)
        paid[start // stride] += np.vdot(weights, losses) / length
    sizes = n - np.arange(0, n, stride)
    first = np.argmin(np.cumsum(paid[::-1])[::-1] / sizes + np.sqrt(np.log(20) / sizes))
    return weight_sums[first:].sum(axis=0).T / sizes[first]


def _numpy_boost(P: np.ndarray, Y: np.ndarray, n_rounds: int) -> np.ndarray:
    """Errors are laid out so that a round is one matrix-vector product per position."""
    wrong = np.ascontiguousarray((Y[:, None] != P).transpose(2, 1, 0), dtype=np.float64)
    length, p, n = wrong.shape
    masses, weights, positions = np.full((length, n), 1 / (n * length)), np.zeros((length, p)), np.arange(length)
    for _ in range(n_rounds):
        errors = (wrong @ masses[:, :, None])[:, :, 0]
        path, error = errors.argmin(axis=1), errors.min(axis=1).sum()
        step = np.log((1 - error) / error) / 2
        weights[positions, path] += step
        masses *= np.exp(-step) + 2 * np.sinh(step) * wrong[positions, path]
        masses /= masses.sum()
    return weights


def _numpy_vote(P: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Add the weights into a table of (position, label) scores, for labels that are small integers."""
    n, _, length = P.shape
    n_labels, voted = int(P.max()) + 1, np.empty((n, length), dtype=P.dtype)
    cells = n_labels * np.arange(_BLOCK * length).reshape(_BLOCK, 1, length)
    shares = np.tile(weights.T.ravel(), _BLOCK)
    for start in range(0, n, _BLOCK):
        block = P[start : start + _BLOCK]
        scores = np.bincount(
            (block + cells[: len(block)]).ravel(), shares[: block.size], len(block) * length * n_labels
        )
        voted[start : start + _BLOCK] = scores.reshape(-1, length, n_labels).argmax(axis=2)
    return voted


def speed() -> Iterator[Row]:
    """n = 100,000, p = 10, l = 50, with 26 labels as int64."""
    random = np.random.default_rng(0)
    Y = random.integers(26, size=(100_000, 50))
    right = random.random((100_000, 10, 50), dtype=np.float32) < random.uniform(0.55, 0.8, (10, 50))
    P = np.where(right, Y[:, None], random.integers(26, size=right.shape, dtype=np.uint8))
    model, booster = WMWP().fit(P, Y), ESPBoost(8).fit(P, Y)
    cases = {
        "WMWP fit": (lambda: WMWP().fit(P, Y).weights_, lambda: _numpy_wmwp(P, Y, 512)),
        f"ESPBoost fit, {booster.n_rounds_} rounds": (
            lambda: ESPBoost(8).fit(P, Y).weights_,
            lambda: _numpy_boost(P, Y, booster.n_rounds_),
        ),
        "Predict": (lambda: model.predict(P), lambda: _numpy_vote(P, model.weights_)),
    }
    for work, (ours, theirs) in cases.items():
        note = "same result" if np.allclose(ours(), theirs()) else "RESULTS DIFFER"
        our_time, their_time = best_times(ours, theirs)
        yield speed_row(work, our_time, "NumPy", their_time, note)


class TextbookWMWP(WMWP):
    """With the rate ``sqrt(8 log(p) / t)``."""

    def _schedule(self) -> tuple[float, bool]:
        return float(np.sqrt(8 * np.log(self.n_experts_))), True


def _generated_experts(kind: str, n: int, p: int, n_labels: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of 10 positions. Where experts share their luck, they err together and give the same wrong label."""
    random = np.random.default_rng([seed, p, n_labels, n])
    last = np.arange(p)[:, None] == p - 1
    accuracy, sharing = {
        "alike": (random.uniform(0.75, 0.8, (p, 10)), 0),
        "varied": (random.uniform(0.55, 0.95, (p, 10)), 0),
        "one far ahead": (np.where(last, 0.92, random.uniform(0.55, 0.7, (p, 10))), 0),
        "partly shared mistakes": (random.uniform(0.7, 0.85, (p, 10)), 0.6),
        "copies and one better": (np.where(last, 0.8, 0.7), ~last),
        "shared mistakes and one better": (np.where(last, 0.8, 0.75), 1),
    }[kind]
    Y, shares = random.integers(n_labels, size=(n, 10)), random.random((n, p, 10)) < sharing
    luck, slip = (np.where(shares, random.random((n, 1, 10)), random.random((n, p, 10))) for _ in range(2))
    return (Y[:, None] + (luck >= accuracy) * (1 + slip * (n_labels - 1)).astype(int)) % n_labels, Y


def rates() -> Iterator[Row]:
    """The default rate beside the textbook one: the mean test loss over sizes, experts, alphabets and seeds."""
    independent = "alike", "varied", "one far ahead"
    for kind in (*independent, "partly shared mistakes", "copies and one better", "shared mistakes and one better"):
        losses, models = [], (WMWP(), TextbookWMWP(), ESPBoost())
        for n, p, n_labels, seed in product((50, 300, 3000), (3, 5, 15), (2, 10), range(3)):
            P, Y = _generated_experts(kind, n + 1500, p, n_labels, seed)
            losses.append([-model.fit(P[:n], Y[:n]).score(P[n:], Y[n:]) for model in models])
        ours, textbook, boosted = np.mean(losses, axis=0)
        yield Row(f"Experts: {kind}", f"{ours:.4f}", f"textbook rate {textbook:.4f}", f"ESPBoost {boosted:.4f}")


def _on_real_experts(name: str, experts: Experts, train: tuple, test: tuple) -> Iterator[Row]:
    """Hamming losses on the test set, with default settings. Even the best expert is chosen on the test set."""
    table, queries = experts.fit_transform(*train), experts.transform(test[0])

    def loss(predicted: np.ndarray) -> float:
        return float(np.mean([np.mean(np.asarray(z) != y) for y, z in zip(test[1], predicted, strict=True)]))

    alone = {name: loss([row[j] for row in queries]) for j, name in enumerate(experts.names_)}
    yield Row(f"{name}, experts", "", ", ".join(f"{name} {value:.4f}" for name, value in alone.items()))
    plain = loss(WMWP(beta=1).fit(table, train[1]).predict(queries))
    for model in (WMWP(), TextbookWMWP(), WeightedMajority(), PerturbedLeader(), ESPBoost()):
        ours = loss(clone(model).fit(table, train[1]).predict(queries))
        peers = f"best expert {min(alone.values()):.5f}; plain vote {plain:.5f}"
        yield Row(f"{name}, {type(model).__name__}", f"{ours:.5f}", peers)


def _lit_pixels(words: np.ndarray) -> list[list[list[str]]]:
    return [[["bias", *map(str, np.flatnonzero(letter).tolist())] for letter in word] for word in words]


def ocr(data: Path) -> Iterator[Row]:
    """Train on fold 0 and test on the other nine."""
    from sklearn_crfsuite import CRF

    words = load_ocr(data / "ocr" / "letter.data.gz")
    experts = {
        "CRF": make_pipeline(FunctionTransformer(_lit_pixels), CRF(max_iterations=60)),
        "logistic": PerPosition(LogisticRegression(max_iter=300)),
        "neighbours": PerPosition(KNeighborsClassifier()),
        "trees": PerPosition(ExtraTreesClassifier(50, random_state=0)),
        "Bayes": PerPosition(BernoulliNB()),
    }
    train, test = ((words.data[rows], words.target[rows]) for rows in (words.folds == 0, words.folds != 0))
    yield from _on_real_experts("OCR", Experts(experts), train, test)
    experts["kernel ridge"] = PerPosition(StructuredPredictor(Multiclass()))
    yield from _on_real_experts("OCR with kernel ridge", Experts(experts), train, test)


def multilabel(data: Path) -> Iterator[Row]:
    """The standard splits of scene and yeast."""
    experts = {
        "kernel ridge": StructuredPredictor(Multilabel()),
        "logistic": make_pipeline(StandardScaler(), MultiOutputClassifier(LogisticRegression(max_iter=300))),
        "neighbours": KNeighborsClassifier(),
        "trees": ExtraTreesClassifier(50, random_state=0),
        "Bayes": MultiOutputClassifier(GaussianNB()),
    }
    for name in ("scene", "yeast"):
        train, test = (load_multilabel(data / name / f"{name}-{part}.arff") for part in ("train", "test"))
        yield from _on_real_experts(name, Experts(experts), (train.data, train.target), (test.data, test.target))


if __name__ == "__main__":
    main([speed, rates], [ocr, multilabel])
