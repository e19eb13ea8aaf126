"""Label ranking with the Kemeny, Lehmer and Hamming embeddings (Korba, Garcia and d'Alché-Buc, NeurIPS 2018).

Reads DATA/label-ranking/*.txt. Each repeat has ten folds, and the authors' grids are searched on five within each.
They cover widths, penalties and neighbours. Ridge has no intercept. Kemeny is Rankings("kendall"); Lehmer is custom.
"""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
from sklearn.model_selection import RepeatedKFold
from sklearn.utils import Bunch

from structkit import StructuredPredictorCV
from structkit.datasets import load_label_ranking
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge, Neighbors
from structkit.spaces import Loss, Objects, Rankings

from ._report import Score, command_line, report

NAMES = "authorship", "glass", "iris", "vehicle", "vowel", "wine"
_ROWS = {
    "Ridge, Kemeny": ("0.94 ± 0.02", "0.86 ± 0.06", "0.97 ± 0.05", "0.89 ± 0.03", "0.92 ± 0.01", "0.94 ± 0.05"),
    "Ridge, Lehmer": ("0.92 ± 0.02", "0.83 ± 0.05", "0.97 ± 0.03", "0.85 ± 0.02", "0.86 ± 0.01", "0.84 ± 0.08"),
    "kNN, Kemeny": ("0.94 ± 0.02", "0.85 ± 0.06", "0.95 ± 0.05", "0.85 ± 0.03", "0.85 ± 0.02", "0.94 ± 0.05"),
    "kNN, Lehmer": ("0.93 ± 0.02", "0.85 ± 0.05", "0.95 ± 0.04", "0.84 ± 0.03", "0.78 ± 0.03", "0.94 ± 0.06"),
}
PUBLISHED = {name: {method: row[column] for method, row in _ROWS.items()} for column, name in enumerate(NAMES)}
VALUES = [factor * 10.0**-power for power in range(6) for factor in (5, 1)]


class Lehmer(Loss):
    """Regress, for each item, how many earlier items it is ranked ahead of. Judged by Kendall's loss."""

    def __call__(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return Rankings().evaluate(Y_true, Y_pred)

    def encode(self, Y: np.ndarray) -> np.ndarray:
        return np.tril(Y[:, :, None] < Y[:, None, :]).sum(axis=2, dtype=float)

    def decode(self, G: np.ndarray) -> np.ndarray:
        items = np.arange(G.shape[1])
        ranks = items + 1 - np.rint(G).clip(0, items).astype(int)
        for item in items:
            ranks[:, :item] += ranks[:, :item] >= ranks[:, [item]]
        return ranks


def scores(data_sets: Mapping[str, Bunch], repeats: int) -> Iterator[Score]:
    """Kendall's tau in each fold. The authors' penalty is our ``reg`` times the number of rows."""
    spaces = {"Kemeny": Rankings("kendall"), "Lehmer": Objects(Lehmer()), "Hamming": Rankings("hamming")}
    for name, data in data_sets.items():
        X, Y = data.data, data.target
        for train, test in RepeatedKFold(n_splits=10, n_repeats=repeats, random_state=0).split(X):
            searches = {
                "Ridge": (
                    KernelRidge(Gaussian(), fit_intercept=False),
                    {"regressor__kernel__gamma": VALUES, "regressor__reg": np.divide(VALUES, len(train))},
                ),
                "kNN": (Neighbors(), {"regressor__n_neighbors": [1, 2, 3, 4, 5, 8, 10, 15, 20, 30, 50]}),
            }
            for (regressor, search), (embedding, space) in product(searches.items(), spaces.items()):
                model = StructuredPredictorCV(space, *search, cv=5).fit(X[train], Y[train])
                loss = Rankings().evaluate(Y[test], model.predict(X[test])).mean()
                yield name, f"{regressor}, {embedding}", 1 - 2 * loss


if __name__ == "__main__":
    options = command_line(__doc__, 5, "repeats of the ten folds")
    data_sets = {name: load_label_ranking(options.data / "label-ranking" / f"{name}.txt") for name in NAMES}
    report(options.output / "label_ranking", scores(data_sets, options.repeats), PUBLISHED, "Kendall's tau", 3)
