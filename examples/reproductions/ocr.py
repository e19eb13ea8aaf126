"""Read whole handwritten words under three operators (Kadri, Ghavamzadeh and Preux, 2013).

Reads DATA/ocr/letter.data.gz. One of its ten folds trains and the other nine test. A word has one feature per training
letter: the kernel (1 + x.y)^3 with its own letter in that position. Those, at unit length, go to a Gaussian kernel.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils import Bunch

from structkit.datasets import load_ocr
from structkit.spaces import Loss, Objects

from ._operators import searches
from ._report import Score, command_line, report

PUBLISHED = {"Covariance": "89.2 ± 1.5", "Conditional covariance": "91.8 ± 1.3"}


class WrongLetters(Loss):
    """The number of a word's letters that are wrong. Words are rows of codes from 0 to 25, padded with -1."""

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return ((Y_true != Y_pred) & (Y_true >= 0)).sum(axis=1)

    def encode(self, Y: np.ndarray) -> np.ndarray:
        return (Y[:, :, None] == np.arange(26)).reshape(len(Y), -1).astype(float)

    def decode(self, G: np.ndarray) -> np.ndarray:
        return G.reshape(len(G), -1, 26).argmax(axis=2)


def word_features(images: np.ndarray, train: np.ndarray) -> np.ndarray:
    """One column per letter of the words ``train``: the cubic kernel with a word's letter in that position, or 0."""
    lengths, blocks = np.array([len(word) for word in images]), []
    for position in range(lengths[train].max()):
        is_long = lengths > position
        letters = np.array([word[position] for word in images[is_long]])
        cubes = (1 + letters @ letters[train[is_long]].T) ** 3
        blocks.append(np.zeros((len(images), cubes.shape[1]), dtype=cubes.dtype))
        blocks[-1][is_long] = cubes
    return normalize(np.hstack(blocks), copy=False)


def scores(words: Bunch, repeats: int) -> Iterator[Score]:
    """The share of the test letters that are right, for each of the first ``repeats`` training folds."""
    Y = np.full((len(words.words), max(map(len, words.words))), -1)
    for row, word in zip(Y, words.words, strict=True):
        row[: len(word)] = [ord(letter) - ord("a") for letter in word]
    for fold in range(repeats):
        train = words.folds == fold
        X, mean_length = word_features(words.data, train), (Y[~train] >= 0).sum(axis=1).mean()
        for method, model in searches(Objects(WrongLetters()), [0.15, 0.5, 1.5], cv=3):
            wrong = -model.fit(X[train], Y[train]).score(X[~train], Y[~train])
            yield "OCR", method, 100 - 100 * wrong / mean_length


if __name__ == "__main__":
    options = command_line(__doc__, 10, "how many of the ten folds take a turn at training", most=10)
    found = scores(load_ocr(options.data / "ocr" / "letter.data.gz"), options.repeats)
    report(options.output / "ocr", found, {"OCR": PUBLISHED}, "Letters right, %", 1)
