"""Losses on label sets that decode label by label: Hamming and precision at k."""

from collections.abc import Callable
from functools import partial
from math import comb
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._backend._batches import dense
from ..._backend._memory import require_memory
from ..._base import Array, check_count
from ..._data._labels import Alphabet
from ..._decoders import hamming
from ..._saving import saves
from .._decode._answers import Decoded
from .._decode._candidates import TrainingOutputs
from .._decode._decoder import Decoder
from .._decode._kbest import best_labellings, best_subsets, least, require_room, rows_per_call, smallest_mask
from .._loss import BilinearLoss
from ._indicators import listed_ones, ones_at, starts_of, with_last
from ._label_matrix import (
    SPARE_LABELS,
    LabelColumns,
    as_label_sets,
    holds_sets,
    labels_in,
    set_sizes,
    sets_to_matrix,
    shared_counts,
)
from ._link import EVERY, LabelLink

__all__ = ["PrecisionAtK"]

# How many of a query's likeliest labels are decoded, if the regressor can find those alone.
_SHORTLIST = 200


@saves("_alphabet", "_n_labels")
class SetLoss(BilinearLoss):
    """A loss on label sets that depends on their sizes and on the size of their intersection."""

    _alphabet: Alphabet | None = None
    _n_labels: int | None = None
    columns_: LabelColumns

    def within(self, space: Any) -> Self:
        labels = getattr(space, "labels", None)
        self._alphabet = None if labels is None else Alphabet.declared(labels)
        self._n_labels = getattr(space, "n_labels_", None) if self._alphabet is None else len(self._alphabet)
        return self

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        Y_true, Y_pred = as_label_sets(Y_true, "Y_true"), as_label_sets(Y_pred, "Y_pred")
        return self._from_counts(shared_counts(Y_true, Y_pred), set_sizes(Y_true), set_sizes(Y_pred))

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        if holds_sets(Y):
            alphabet = Alphabet(labels_in(np.concatenate([Y, Z])))
            Y, Z = sets_to_matrix(Y, alphabet), sets_to_matrix(Z, alphabet)
        true, predicted = sparse.csr_array(Y, dtype=np.float64), sparse.csr_array(Z, dtype=np.float64).T
        # Against a dense factor the product is several times faster, and the factor no larger than the result.
        shared = true @ predicted.toarray() if Y.shape[1] <= Y.shape[0] else (true @ predicted).toarray()
        return self._from_counts(shared, set_sizes(Y)[:, None], set_sizes(Z))

    def admits(self, Z: Array) -> np.ndarray:
        return set_sizes(self.columns_.matrix(Z)) == set_sizes(Z)

    def decoder(self, training: TrainingOutputs) -> Decoder:
        decoder = super().decoder(training)
        decoder.enumerates &= self.columns_.complete
        # Its calls are short, so that threads can share a few queries.
        decoder.scored_blocks *= 4
        return decoder

    def _from_counts(self, shared: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _encodable(self, Y: Array) -> Array:
        """``Y`` over the fitted columns, all of its labels included."""
        matrix = self.columns_.matrix(Y)
        if matrix is not Y and (lost := set_sizes(matrix) != set_sizes(Y)).any():
            raise ValueError(
                f"Y row {lost.argmax()} has a label that no training output has. Fit on outputs that include it."
            )
        return matrix


@saves("columns_")
class _LabelwiseLoss(SetLoss):
    """A loss that encodes a set as its 0/1 row and a 1."""

    carries_total = True
    _shortlist: Any = _SHORTLIST
    #: How many labels that no training output has get a column.
    _spare: Any = SPARE_LABELS

    def fit(self, Y: Array) -> Self:
        self.columns_ = LabelColumns(Y, self._alphabet, self._spare)
        return self

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return rows_per_call(len(self.columns_))

    def encode(self, Y: Array) -> Array:
        matrix = self._encodable(Y)
        n, m = matrix.shape
        if sparse.issparse(matrix):
            return ones_at(*with_last(*listed_ones(matrix), m), m + 1, np.float64)
        return np.hstack([matrix, np.ones((n, 1))])

    def marginals(self, G: np.ndarray) -> np.ndarray:
        """The estimated share of each of the space's labels."""
        return self.columns_.widened(G[:, :-1], 0.0)

    def choose(self, G: np.ndarray, labels: Any = EVERY) -> np.ndarray:
        """Mark each row's best set. ``labels`` gives the column that each estimate is of, if a row lists only some."""
        raise NotImplementedError

    def decode(self, G: np.ndarray) -> Array:
        return self.columns_.batch(self.choose(G))

    def decoder(self, training: TrainingOutputs) -> Decoder:
        decoder = super().decoder(training)
        decoder.shortlist = self._shortlist
        return decoder

    def among(self, G: np.ndarray, labels: np.ndarray) -> Array:
        """`decode` for the estimates of each row's likeliest ``labels``, and their total. None if those are too few."""
        chosen = self.choose(G, labels)
        if chosen.shape[1] == _SHORTLIST and chosen.all(axis=1).any():
            return None
        rows, places = np.nonzero(chosen)
        cells = np.ones(len(rows), np.int8), (rows, self.columns_.kept[labels[rows, places]])
        return self.columns_.from_labels(sparse.csr_array(cells, (len(G), self.columns_.total)))


@saves("link_")
class ProbabilityLoss(_LabelwiseLoss):
    """A loss that decodes from each label's probability: its estimate, through a link if one has been learnt."""

    link_: LabelLink | None = None
    _spare = 2**62  # a label that was never seen has a probability too

    def probabilities(self, G: np.ndarray, labels: Any = EVERY) -> np.ndarray:
        """The probability of each label. Weights count as shares of their total, if that is positive."""
        return self.from_marginals(G[:, :-1] / np.where(G[:, -1:] > 0, G[:, -1:], 1), labels)

    def from_marginals(self, E: np.ndarray, labels: Any = EVERY) -> np.ndarray:
        """The probabilities for these estimates of each label's share."""
        return E.clip(0, 1) if self.link_ is None else self.link_(E, labels)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        return partial(self.risk, Z=Z)


class LabelHamming(_LabelwiseLoss):
    """The share of labels that are in one set and not in the other."""

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return super().__call__(Y_true, Y_pred) / self._label_count(Y_true, Y_pred)

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        return super().pairwise(Y, Z) / self._label_count(Y, Z)

    def _label_count(self, Y: Array, Z: Array) -> int:
        if not holds_sets(Y):
            return Y.shape[1]
        return self._n_labels or max(1, len(labels_in(np.concatenate([Y, Z]))))

    def _from_counts(self, shared: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return true + predicted - 2 * shared

    def coefficients(self, Z: Array) -> np.ndarray:
        return np.vstack([1.0 - 2.0 * dense(self.columns_.matrix(Z)).T, set_sizes(Z)]) / self.columns_.total

    def gains(self, G: np.ndarray) -> np.ndarray:
        """How much less the risk is with each label than without, times their number."""
        return 2 * G[:, :-1] - G[:, -1:]

    def choose(self, G: np.ndarray, labels: Any = EVERY) -> np.ndarray:
        return hamming.majority(np.ascontiguousarray(G))

    def decode(self, G: np.ndarray) -> Array:
        columns, chosen = self.columns_, self.choose(G)
        if columns.complete or G[:, -1].min() >= 0:
            return columns.batch(chosen)
        # Under a negative total, a label without any vote has more than half of it.
        negative = G[:, -1] < 0
        require_memory(
            32.0 * negative.sum() * columns.total,
            f"Predicting nearly all {columns.total:,} labels, as weights with a negative sum ask,",
            "Use weights that sum to more than zero, for example with fit_intercept=True.",
        )
        unseen = np.setdiff1d(np.arange(columns.total), columns.kept, assume_unique=True)
        indptr = starts_of(negative) * len(unseen)
        others = ones_at(np.tile(unseen, negative.sum()), indptr, columns.total)
        return columns.from_labels(columns.spread(chosen) + others)

    def kbest(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray] | None:
        columns, G = self.columns_, np.ascontiguousarray(G)
        if not columns.complete and (k > SPARE_LABELS or G[:, -1].min() < 0):
            return None
        chosen, margins = hamming.majority(G), np.abs(2 * G[:, :-1] - G[:, -1:])
        risks = np.minimum(G[:, :-1], G[:, -1:] - G[:, :-1]).sum(axis=1)
        # Only the k - 1 labels of least margin can be flipped in any of the k best sets.
        loose, margins = least(margins, k - 1)
        costs = np.zeros((*loose.shape, 2))
        costs[:, :, 1] = margins
        flips, added = best_labellings(costs, k)
        require_room(len(G), added.shape[1], len(columns) // 4)
        chosen = chosen.repeat(added.shape[1], axis=0)
        chosen[np.arange(len(chosen)).reshape(*added.shape, 1), loose[:, None]] ^= flips.astype(np.uint8)
        return columns.batch(chosen), (risks[:, None] + added) / columns.total


class PrecisionAtK(_LabelwiseLoss):
    """One minus the share of the ``k`` predicted labels that are true. A loss for `Multilabel`.

    Every prediction has exactly ``k`` labels, those of largest estimated probability: exact, in O(m) per query
    for m labels. When other sets are evaluated, missing places count as wrong, and a set of more than ``k``
    labels is divided by its own size.

    Parameters
    ----------
    k : int, default=1
        The number of labels to predict.

    Examples
    --------
    >>> from structkit.spaces import Multilabel, PrecisionAtK
    >>> Multilabel(PrecisionAtK(2)).aggregate([[1, 0, 0], [1, 0, 1]], [[0.9, 0.1]])
    array([[1, 0, 1]])
    """

    def __init__(self, k: int = 1) -> None:
        self.k = k

    def _from_counts(self, shared: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return 1.0 - shared / np.maximum(predicted, check_count(self.k, "k"))

    @property
    def _spare(self) -> int:
        return SPARE_LABELS + check_count(self.k, "k")

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        if self.k > self.columns_.total:
            raise ValueError(f"k is {self.k}, but there are only {self.columns_.total} labels. Lower k.")
        return self

    def _check_loaded(self) -> None:
        if "columns_" in vars(self) and not 1 <= self.k <= len(self.columns_):
            raise ValueError("k is not between 1 and the number of labels")

    def coefficients(self, Z: Array) -> np.ndarray:
        hits = dense(self.columns_.matrix(Z)).T / np.maximum(set_sizes(Z), self.k)
        return np.vstack([-hits, np.ones(Z.shape[0])])

    def admits(self, Z: Array) -> np.ndarray:
        return super().admits(Z) & (set_sizes(Z) == self.k)

    @property
    def _shortlist(self) -> int:
        return self.k

    def choose(self, G: np.ndarray, labels: Any = EVERY) -> np.ndarray:
        return smallest_mask(-G[:, :-1], self.k)

    def kbest(self, G: np.ndarray, k: int) -> tuple[Decoded, np.ndarray]:
        k = min(k, comb(len(self.columns_), self.k))
        require_room(len(G), k, len(self.columns_) // 2)
        chosen, votes = best_subsets(G[:, None, :-1], np.full((len(G), 1), self.k, np.int64), np.zeros((len(G), 1)), k)
        risks = G[:, -1:] - votes / self.k
        outputs = self.columns_.batch(chosen.reshape(risks.size, -1))
        return Decoded(outputs, self.columns_.complete or k <= SPARE_LABELS), risks
