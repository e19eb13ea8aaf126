"""Ensembles of experts on three artificial sets and on OCR (Cortes, Kuznetsov and Mohri, ICML 2014).

Reads DATA/ocr/letter.data.gz. Each repeat trains on another 200 sequences and tests on all the rest. Except for the
defaults, beta is 0.95 (0.5 on OCR), epsilon is 0.5 / (p l), and the conversion is "all_suffixes" or, for CV, "cv".
The OCR experts are kernel ridge, logistic regression, a linear SVM and naive Bayes, trained letter by letter on fold 0.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.svm import LinearSVC
from sklearn.utils import Bunch

from structkit import StructuredPredictor
from structkit.datasets import load_ocr, make_ads
from structkit.ensemble import WMWP, ESPBoost, PerPosition, PerturbedLeader
from structkit.spaces import Multiclass

from ._report import Score, command_line, report

_ROWS = {
    "Vote": ("0.0197 ± 0.00002", "0.2172 ± 0.00983", "0.1788 ± 0.00004", "0.1992 ± 0.00274"),
    "Vote, CV": ("0.0197 ± 0.00002", "0.2385 ± 0.00002", "0.1788 ± 0.00004", "0.1993 ± 0.00266"),
    "Perturbed leader": ("0.0228 ± 0.00947", "0.2517 ± 0.05322", "0.2189 ± 0.04097", "0.1992 ± 0.00270"),
    "Perturbed leader, CV": ("0.0741 ± 0.04087", "0.4001 ± 0.00028", "0.3148 ± 0.00387", "0.2030 ± 0.00278"),
    "ESPBoost": ("0.0197 ± 0.00002", "0.2267 ± 0.00834", "0.1831 ± 0.00240", "0.1992 ± 0.00274"),
    "Randomised": ("0.1112 ± 0.00540", "0.4000 ± 0.00018", "0.3196 ± 0.00018", "0.1994 ± 0.00276"),
    "Best expert": ("0.5635 ± 0.00004", "0.4000", "0.2957 ± 0.00005", "0.1994 ± 0.00306"),
}
PUBLISHED = {
    task: {method: row[column] for method, row in _ROWS.items()}
    for column, task in enumerate(("ADS1", "ADS2", "ADS3", "OCR"))
}


def scores(task: str, P: np.ndarray, Y: np.ndarray, beta: float, repeats: int) -> Iterator[Score]:
    """Hamming losses with the paper's settings, and with our defaults. The best expert is chosen on the test set."""
    alone = np.array([np.not_equal(guesses, truth).mean(axis=1) for guesses, truth in zip(P, Y, strict=True)])
    epsilon = 0.5 / (alone.shape[1] * max(map(len, Y)))
    for fold in range(repeats):
        train = np.arange(len(Y)) // 200 == fold
        test = P[~train], Y[~train]
        models = {
            "Vote": WMWP(beta, conversion="all_suffixes"),
            "Vote, CV": WMWP(beta, conversion="cv"),
            "Perturbed leader": PerturbedLeader(epsilon, conversion="all_suffixes", random_state=fold),
            "Perturbed leader, CV": PerturbedLeader(epsilon, conversion="cv", random_state=fold),
            "ESPBoost": ESPBoost(),
            "Vote, defaults": WMWP(),
            "Perturbed leader, defaults": PerturbedLeader(random_state=fold),
        }
        for method, model in models.items():
            yield task, method, -model.fit(P[train], Y[train]).score(*test)
        yield task, "Randomised", models["Vote"].expected_loss(*test).mean()
        yield task, "Best expert", alone[~train].mean(axis=0).min()


def artificial(repeats: int, *, as_stated: bool) -> Iterator[Score]:
    """With the generators that fit the paper's table, or those in its text. ADS2 is the same in both."""
    for number in (1, 3) if as_stated else (1, 2, 3):
        yield from scores(f"ADS{number}", *make_ads(number, 40_000, as_stated=as_stated), 0.95, repeats)


def ocr_experts(words: Bunch) -> tuple[np.ndarray, np.ndarray]:
    """The guesses of four experts trained on fold 0, and the truth, for the other folds in random order."""
    train, rest = words.folds == 0, np.random.default_rng(0).permutation(np.flatnonzero(words.folds != 0))
    classifiers = StructuredPredictor(Multiclass()), LogisticRegression(max_iter=300), LinearSVC(), BernoulliNB()
    experts = map(PerPosition, classifiers)
    guesses = [expert.fit(words.data[train], words.target[train]).predict(words.data[rest]) for expert in experts]
    return np.fromiter(map(list, zip(*guesses, strict=True)), dtype=object), words.target[rest]


if __name__ == "__main__":
    options = command_line(__doc__, 10, "disjoint training sets", most=30)
    ocr = scores("OCR", *ocr_experts(load_ocr(options.data / "ocr" / "letter.data.gz")), 0.5, options.repeats)
    for name, found in {
        "ensembles": chain(artificial(options.repeats, as_stated=False), ocr),
        "ensembles_as_stated": artificial(options.repeats, as_stated=True),
    }.items():
        report(options.output / name, found, PUBLISHED, "Hamming loss", 4)
