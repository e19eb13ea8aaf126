"""The sequence tagger against NumPy and CRFsuite."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from sklearn.feature_extraction import DictVectorizer

from structkit import StructuredPredictorCV
from structkit._models.parts import SequenceTagger
from structkit._models.parts._chain import Chain, LabelModel
from structkit.datasets import load_conllu, load_ocr
from structkit.spaces import Multiclass

from ._table import Row, best_times, main, seconds, speed_row

# The settings of sklearn-crfsuite's tutorial, its defaults, and a weaker penalty run to convergence.
_CRF_SETTINGS = {
    "c1=c2=0.1, 100 passes": {"c1": 0.1, "c2": 0.1, "max_iterations": 100},
    "defaults": {},
    "c2=0.1": {"c2": 0.1},
}


def _numpy_viterbi(model: Chain, emissions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The same automaton, with sequences of one length decoded together in blocks that stay in the cache."""
    group = np.repeat(np.arange(len(model.successors)), np.diff(model.bounds))
    costs, successors, starts = model.costs[:, :-1], model.successors[group], np.cumsum(lengths) - lengths
    path, block = np.empty(len(emissions), int), max(32, 2**17 // costs.size)
    for length in np.unique(lengths):
        firsts = starts[lengths == length]
        for first in np.array_split(firsts, len(firsts) // block + 1):
            to_go = [np.repeat(model.costs[:, -1:], len(first), axis=1)]
            for position in reversed(range(length)):
                ahead = (to_go[-1][model.successors] + emissions[first + position].T)[group]
                ahead += costs[:, :, None]
                to_go.append(ahead.min(axis=1))
            state, columns = np.zeros(len(first), int), np.arange(len(first))[:, None]
            for position, later in enumerate(to_go[-2::-1]):
                labels = (costs[state] + emissions[first + position] + later[successors[state], columns]).argmin(axis=1)
                path[first + position], state = labels, successors[state, labels]
    return path


def viterbi() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for a, order in ((5, 1), (26, 1), (26, 2)):
        lengths = rng.integers(3, 30, 1000)
        codes = np.cumsum(rng.geometric(0.4, lengths.sum())) % a
        labels = LabelModel(codes, lengths, np.ones(len(lengths)), a, order)
        model, emissions = labels.chain(np.ones(order + 1), np.ones((a + 1, a + 1), bool)), rng.random((len(codes), a))
        ours, plain = (partial(decode, model, emissions, lengths) for decode in (Chain.best_paths, _numpy_viterbi))
        assert (ours()[0][0] == plain()).all()
        fast, slow = best_times(ours, plain)
        yield speed_row(f"Viterbi, 1,000 sequences, {a} labels, order {order}", fast, "NumPy", slow)


def _accuracy(true: np.ndarray, predicted: np.ndarray) -> str:
    return f"{np.mean(np.concatenate(list(true)) == np.concatenate(list(predicted))):.2%}"


def ocr(data: Path) -> Iterator[Row]:
    """Train on the first fold and test on the other nine."""
    from sklearn_crfsuite import CRF

    words = load_ocr(data / "ocr" / "letter.data.gz")
    train = words.folds == 0
    X, Y, queries, true = words.data[train], words.target[train], words.data[~train], words.target[~train]
    pixels = np.fromiter(([["bias", *map(str, np.flatnonzero(row))] for row in word] for word in words.data), object)
    start = time.perf_counter()
    crf = CRF(**_CRF_SETTINGS["defaults"]).fit(pixels[train], Y)
    peer = f"in {seconds(time.perf_counter() - start)}"
    start = time.perf_counter()
    model = SequenceTagger().fit(X, Y)
    ours = f"in {seconds(time.perf_counter() - start)}"
    ours, peer = (
        f"{_accuracy(true, model.predict(queries))} {ours}",
        f"{_accuracy(true, crf.predict(pixels[~train]))} {peer}",
    )
    yield Row("OCR, letters right", ours, f"CRFsuite {peer}", f"window {model.window_}, order {model.order_}")
    first_order = SequenceTagger(model.regressor_, window=model.window_, order=1).fit(X, Y)
    ridge = StructuredPredictorCV(Multiclass()).fit(np.vstack(X), np.concatenate(Y)).predict(np.vstack(queries))
    yield Row(
        "OCR, `order=1`", _accuracy(true, first_order.predict(queries)), f"ridge per letter {_accuracy(true, [ridge])}"
    )


def _word_features(words: list[str]) -> list[dict[str, float]]:
    rows = []
    for position, word in enumerate(words):
        lower = word.lower()
        names = [
            "bias",
            f"word={lower}",
            *(test for test in ("istitle", "isupper", "isdigit") if getattr(word, test)()),
        ]
        names += [
            name for size in (1, 2, 3) for name in (f"prefix{size}={lower[:size]}", f"suffix{size}={lower[-size:]}")
        ]
        for offset in (-1, 1):
            if 0 <= position + offset < len(words):
                other = words[position + offset]
                names += [f"{offset}:word={other.lower()}"]
                names += [f"{offset}:{test}" for test in ("istitle", "isupper") if getattr(other, test)()]
            else:
                names += [f"{offset}:edge"]
        rows.append(dict.fromkeys(names, 1.0))
    return rows


def ud(data: Path) -> Iterator[Row]:
    """Train on the development set and test on the test set. Both sides' times start from the same dictionaries."""
    from sklearn_crfsuite import CRF

    train, test = (load_conllu(data / "ud-english-ewt" / f"en_ewt-ud-{part}.conllu") for part in ("dev", "test"))
    features, queries = (list(map(_word_features, part.data)) for part in (train, test))
    vectorizer, model = DictVectorizer(), SequenceTagger()
    crfs = [CRF(**settings) for settings in _CRF_SETTINGS.values()]

    def fit() -> None:
        table, stops = vectorizer.fit_transform(chain.from_iterable(features)), np.cumsum(list(map(len, features)))
        model.fit([table[stop - len(rows) : stop] for rows, stop in zip(features, stops, strict=True)], train.target)

    ours, *times = best_times(fit, *(partial(crf.fit, features, train.target) for crf in crfs), repeats=2)
    accuracy = _accuracy(test.target, model.predict([vectorizer.transform(rows) for rows in queries]))
    for name, crf, peer in zip(_CRF_SETTINGS, crfs, times, strict=True):
        theirs = f"CRFsuite ({name}) {_accuracy(test.target, crf.predict(queries))} in {seconds(peer)}"
        yield Row("UD English, words right", f"{accuracy} in {seconds(ours)}", theirs, f"{peer / ours:.1f}x")


if __name__ == "__main__":
    main([viterbi], [ocr, ud])
