"""Measures over a whole set of rows: micro and macro F1, and weighted kappa.

Each is one minus a ratio of sums, ``N / D``. Its best rule minimises ``N - t * D`` at the best ratio ``t`` (Dinkelbach,
1967), and that is a cost per row. The costs are learnt from held-out estimates, so a prediction depends on its own
query alone.
"""

from typing import Any, Self, cast

import numpy as np
from scipy import sparse

from ..._backend._batches import dense
from ..._base import Array
from ..._data._labels import Alphabet
from ..._saving import require_shape, saves
from ._class_losses import GradeDistance
from ._label_matrix import as_label_sets, holds_sets, labels_in, set_sizes, sets_to_matrix
from ._link import EVERY
from ._set_losses import LabelHamming, ProbabilityLoss


class Measure:
    """A loss whose value for a row is that row's share in a measure of all: their mean is one minus the measure."""

    learns = True

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return self.shares(Y_true, Y_pred, np.ones(Y_true.shape[0]))

    def shares(self, Y_true: Array, Y_pred: Array, weights: np.ndarray) -> np.ndarray:
        """The loss of each row, where the measure and the mean weigh the rows."""
        raise NotImplementedError


@saves("cuts_", "scales_")
class _CutLoss(Measure, ProbabilityLoss):
    """A measure whose best rule is a cut on each label's probability. Until they are learnt, the cuts are a half."""

    def fit(self, Y: Array) -> Self:
        m = len(super().fit(Y).columns_)
        self.cuts_, self.scales_ = np.full(m, 0.5), np.ones(m)
        return self

    def shares(self, Y_true: Array, Y_pred: Array, weights: np.ndarray) -> np.ndarray:
        pair = as_label_sets(Y_true, "Y_true"), as_label_sets(Y_pred, "Y_pred")
        if are_sets := holds_sets(pair[0]):
            alphabet = Alphabet(labels_in(np.concatenate(pair)))
            pair = sets_to_matrix(pair[0], alphabet), sets_to_matrix(pair[1], alphabet)
        true, predicted = (sparse.csr_array(side, dtype=np.float64) for side in pair)
        sizes = (true + predicted).T @ weights / weights.sum()
        # Known labels that neither side has still count in a mean over labels.
        absent = max(0, (self._n_labels or 1) - len(sizes)) if are_sets else 0
        return self._shares(abs(true - predicted), np.pad(sizes, (0, absent)))

    def _shares(self, errors: Array, sizes: np.ndarray) -> np.ndarray:
        """From the 0/1 errors of each row, and the mean of truth plus prediction for each label."""
        raise NotImplementedError

    def gains(self, G: np.ndarray, labels: Any = EVERY) -> np.ndarray:
        """How much less the risk is with each label than without."""
        return (self.probabilities(G, labels) - self.cuts_[labels]) * self.scales_[labels]

    def choose(self, G: np.ndarray, labels: Any = EVERY) -> np.ndarray:
        return self.gains(G, labels) > 0

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        matrix = self.columns_.matrix(Z)
        unseen = set_sizes(Z) - set_sizes(matrix)
        return self._empty_risk(G) - self.gains(G) @ dense(matrix).T + unseen

    def _empty_risk(self, G: np.ndarray) -> np.ndarray:
        return (self.probabilities(G) @ ((1 - self.cuts_) * self.scales_))[:, None]

    def kbest(self, G: np.ndarray, k: int) -> Any:
        # These votes have the same margins under the Hamming loss.
        votes, hamming = 0.5 + self.gains(G), LabelHamming()
        hamming.columns_ = self.columns_
        # Every label has a column, so there is always a list.
        outputs, risks = cast(tuple, hamming.kbest(np.column_stack([votes, np.ones(len(G))]), k))
        return outputs, self._empty_risk(G) + (risks * votes.shape[1] - votes.sum(axis=1, keepdims=True)) / 2

    def _check_loaded(self) -> None:
        for array in (self.cuts_, self.scales_) if hasattr(self, "cuts_") else ():
            require_shape(array, len(self.columns_))


class MicroF1(_CutLoss):
    """One minus the F1 score of all the cells together. One cut serves every label."""

    def _shares(self, errors: Array, sizes: np.ndarray) -> np.ndarray:
        return errors.sum(axis=1) / sizes.sum() if sizes.any() else np.ones(errors.shape[0])

    def learn(self, E: np.ndarray, truth: np.ndarray, weights: np.ndarray, link: Any, draft: bool) -> None:
        self.link_ = None if draft else link()
        known, truth = ~np.isnan(truth), np.nan_to_num(truth)
        P, positives = (self.from_marginals(E) * known).ravel(), weights @ truth.sum(axis=1)
        # The best cut passes few more cells than are true.
        count = min(len(P), 100 + 20 * int(truth.sum()))
        top = np.argpartition(-P, count - 1)[:count]
        top = top[np.argsort(-P[top], kind="stable")]
        shares, values = weights[top // E.shape[1]], np.append(P[top], 0.0 if count == len(P) else P[top[-1]])
        # Calibrated probabilities tell the hits with less noise than the truth does.
        hits = truth.ravel()[top] if self.link_ is None else P[top]
        scores = np.cumsum(shares * hits) / (np.cumsum(shares) + positives) * (values[:-1] > values[1:])
        if scores.any():
            self.cuts_ = np.full(E.shape[1], values[scores.argmax() :][:2].mean())
            self.scales_ = np.full(E.shape[1], weights.sum() / positives)


class MacroF1(_CutLoss):
    """One minus the mean of the labels' F1 scores. As in scikit-learn, a label that never occurs scores 0."""

    def _shares(self, errors: Array, sizes: np.ndarray) -> np.ndarray:
        shares = np.divide(1, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        return (errors @ shares[: errors.shape[1]] + np.sum(sizes == 0)) / len(sizes)

    def learn(self, E: np.ndarray, truth: np.ndarray, weights: np.ndarray, link: Any, draft: bool) -> None:
        self.link_, weights = link(), weights / weights.sum()
        # Each cut is half the F1 that it is expected to reach. A rare label's few true rows would be a poor guide.
        P = self.from_marginals(E)
        rates = np.maximum(weights @ P, 1e-12)
        cuts = rates / 2
        for _ in range(8):
            passed = cuts < P
            sizes = weights @ passed + rates
            cuts = np.maximum(weights @ (P * passed) / sizes, cuts)
        self.cuts_, self.scales_ = cuts, 2 / (sizes * len(sizes))


@saves("ratio_", "mean_")
class Kappa(Measure, GradeDistance):
    """One minus Cohen's kappa with quadratic weights: the squared error over that of grades paired by chance.

    Chance disagreement grows with the spread of the predictions, so the best rule pushes them away from the mean.
    """

    squared = True
    ratio_ = mean_ = 0.0

    def __init__(self) -> None:
        pass

    def shares(self, Y_true: Array, Y_pred: Array, weights: np.ndarray) -> np.ndarray:
        if not len(Y_true):
            return np.zeros(0)
        true, predicted = (self.differences(Y, Y_true[:1]) for Y in (Y_true, Y_pred))
        (a, b), (aa, bb) = np.average([[true, predicted], [true**2, predicted**2]], axis=2, weights=weights)
        return (true - predicted) ** 2 / ((aa + bb - 2 * a * b) or 1.0)

    def _heights(self, grades: Array) -> np.ndarray:
        return self.differences(grades, self.alphabet_.labels[:1])

    def coefficients(self, Z: Array) -> np.ndarray:
        heights = self._heights(Z)
        return (self._heights(self.alphabet_.labels)[:, None] - heights) ** 2 - self.ratio_ * (
            heights - self.mean_
        ) ** 2

    def class_risks(self, G: np.ndarray) -> np.ndarray:
        spreads = (self._heights(self.alphabet_.labels) - self.mean_) ** 2
        return super().class_risks(G) - self.ratio_ * G.sum(axis=1, keepdims=True) * spreads

    def learn(self, E: np.ndarray, truth: np.ndarray, weights: np.ndarray, link: Any, draft: bool) -> None:
        heights, weights = self._heights(self.alphabet_.labels), weights / weights.sum()
        means, squares = truth @ heights, weights @ truth @ heights**2
        self.mean_ = float(weights @ means)
        errors, spreads = super().class_risks(E), E.sum(axis=1, keepdims=True) * (heights - self.mean_) ** 2

        def loss(ratio: float) -> float:
            z = heights[(errors - ratio * spreads).argmin(axis=1)]
            shared = squares + weights @ z**2
            return (shared - 2 * weights @ (z * means)) / ((shared - 2 * self.mean_ * (weights @ z)) or 1.0)

        self.ratio_ = float(min(np.linspace(0, 0.95, 20), key=loss))
