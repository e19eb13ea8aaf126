"""The F-beta loss on label sets."""

from functools import cache
from typing import Self

import numpy as np

from ..._backend._batches import dense
from ..._base import Array, check_number
from ..._data._labels import Alphabet, row_finder, sorted_distinct
from ..._decoders import f_lanes, f_measure
from ..._saving import require_indices, require_shape, saves
from .._decode._answers import Decoded
from .._decode._kbest import best_subsets, require_room, rows_per_call
from ._indicators import indicator_targets, listed_ones, ones_at, with_last
from ._label_matrix import SPARE_LABELS, LabelColumns, set_sizes
from ._set_losses import SetLoss

__all__ = ["FBeta"]

# Up to this many labels, trying every size in vector code is two to four times as fast as branch and bound.
_FEW_LABELS = 80


@saves("square_", "columns_", "pairs_")
class FBeta(SetLoss):
    """One minus the F-beta score of each example. A loss for `Multilabel`, where ``"f1"`` is ``FBeta(1)``.

    The score of predicting ``z`` for ``y`` is ``(1 + beta**2) * |y & z| / (beta**2 * |y| + |z|)``, and 1 if both
    are empty. The encoding has one sparse column for each pair of a label and a set size seen in training. The
    decoder is exact over all sets, seen or not, for signed weights. It reads the encoding once for each size of the
    prediction; with more than 80 labels, only for the few sizes that its bounds cannot rule out.

    Parameters
    ----------
    beta : float, default=1.0
        How many times more recall counts than precision.

    Examples
    --------
    >>> from structkit.spaces import FBeta, Multilabel
    >>> Multilabel(FBeta(2.0)).aggregate([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [[0.5, 0.4, 0.1]])
    array([[1, 1, 0]])
    """

    carries_total = True

    def __init__(self, beta: float = 1.0) -> None:
        self.beta = beta

    @property
    def _square(self) -> float:
        return check_number(self.beta, "beta", low=1e-100, high=1e100) ** 2

    def _from_counts(self, shared: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        square = self._square
        sizes = square * true + predicted
        return (sizes - (square * shared + shared)) / np.where(sizes > 0, sizes, 1.0)

    def fit(self, Y: Array) -> Self:
        self.square_ = self._square
        self.columns_ = LabelColumns(Y, self._alphabet)
        self.pairs_ = sorted_distinct(self._pairs(Y)[0])
        self._check_loaded()
        return self

    def _check_loaded(self) -> None:
        """Derive the tables that the compiled loops read from the pairs."""
        if "pairs_" in vars(self):
            m = len(self.columns_)
            require_indices(self.pairs_, m * (m + 1), ascending=True)
            sizes, self.pair_labels_ = np.divmod(self.pairs_, m)
            distinct_sizes = sorted_distinct(sizes)
            self.offsets_ = self.square_ * distinct_sizes
            self.cells_ = self.pair_labels_ * len(distinct_sizes) + distinct_sizes.searchsorted(sizes)
            self.starts_ = sizes.searchsorted(np.concatenate([distinct_sizes, [m + 1]]))

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return 8 * rows_per_call(64 * (len(self.pairs_) + len(self.columns_)))

    def _pairs(self, Y: Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One integer for the (set size, label) of each label in ``Y``, where each set starts, and its size."""
        labels, indptr = listed_ones(self._encodable(Y))
        sizes = np.diff(indptr).astype(np.int64)
        return (sizes * len(self.columns_)).repeat(sizes) + labels, indptr, sizes

    def encode(self, Y: Array) -> Array:
        """The pairs, then whether the set is empty, then a 1."""
        pairs, indptr, sizes = self._pairs(Y)
        columns, width = Alphabet(self.pairs_).codes(pairs), len(self.pairs_)
        if columns.min(initial=0) < 0:
            raise ValueError(
                f"Y row {row_finder(sizes)(int(columns.argmin()))} has a label that no training set of its size has. "
                "Fit on outputs that include it."
            )
        rows = with_last(columns, indptr, np.where(sizes, -1, width))
        return indicator_targets(*with_last(*rows, width + 1), width + 2)

    def marginals(self, G: np.ndarray) -> np.ndarray:
        """The estimated share of each of the space's labels, whatever the size of the set."""
        labels = self.columns_.kept[self.pair_labels_]
        return G[:, :-2] @ ones_at(labels, np.arange(len(labels) + 1), self.columns_.total, np.float64)

    def _shares(self, sizes: np.ndarray | int) -> np.ndarray:
        """What each pair adds to the score of a set of each size that has its label."""
        return (1 + self.square_) / np.add.outer(np.repeat(self.offsets_, np.diff(self.starts_)), sizes)

    def coefficients(self, Z: Array) -> np.ndarray:
        sizes, held = set_sizes(Z), dense(self.columns_.matrix(Z)[:, self.pair_labels_]).T
        return np.vstack([-self._shares(sizes) * held, -1.0 * (sizes == 0), np.ones(len(sizes))])

    def _search(self, G: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The ``count`` best sizes, the scores of their best sets, and the best set."""
        sizes, gains = np.zeros((len(G), count), np.int64), np.full((len(G), count), -np.inf)
        gains[:, 0] = G[:, -2] / (1 + self.square_)
        chosen = np.zeros((len(G), len(self.columns_)), np.uint8)
        G = np.ascontiguousarray(G)
        f_measure.best_sizes(G, self.starts_, self.pair_labels_, self.offsets_, sizes, gains, chosen)
        return sizes, gains * (1 + self.square_), chosen

    def _is_exact(self, G: np.ndarray, scores: np.ndarray) -> np.ndarray | bool:
        """Whether no set that needs more unseen labels than have a column could beat these scores."""
        return self.columns_.complete or np.maximum(G[:, :-2], 0) @ self._shares(SPARE_LABELS + 1) <= scores

    def decode(self, G: np.ndarray) -> Decoded:
        require_shape(G, None, len(self.pairs_) + 2)
        if (m := len(self.columns_)) <= _FEW_LABELS:
            G, chosen = np.ascontiguousarray(G), np.empty((len(G), m), np.uint8)
            f_lanes.best_sets(G, self.cells_, self.offsets_, _sorting_network(m), 1 / (1 + self.square_), chosen)
            return Decoded(self.columns_.batch(chosen))
        _, scores, chosen = self._search(G, 1)
        return Decoded(self.columns_.batch(chosen), self._is_exact(G, scores[:, 0]))

    def kbest(self, G: np.ndarray, k: int) -> tuple[Decoded, np.ndarray]:
        require_shape(G, None, len(self.pairs_) + 2)
        m = len(self.columns_)
        k = min(k, 2 ** min(m, 62))
        require_room(len(G), k, m // 2)
        # The k best sets have sizes whose own best sets are the k best.
        G, sizes = np.ascontiguousarray(G), self._search(G, min(k, m + 1))[0]
        scores, scale = np.zeros((*sizes.shape, m)), 1 + self.square_
        f_measure.add_label_scores(G, self.starts_, self.pair_labels_, self.offsets_, sizes, scores)
        chosen, gains = best_subsets(scale * scores, sizes, np.where(sizes, 0.0, G[:, -2:-1]), k)
        exact = self._is_exact(G, gains[:, -1]) & (self.columns_.complete or k <= SPARE_LABELS)
        return Decoded(self.columns_.batch(chosen.reshape(-1, m)), exact), G[:, -1:] - gains


@cache
def _sorting_network(size: int) -> np.ndarray:
    """Batcher's odd-even merge sort: the pairs of places to put in order, one after another, flattened."""
    places = []
    for level in range((size - 1).bit_length()):
        run = 1 << level
        for gap in (run >> shift for shift in range(level + 1)):
            for start in range(gap % run, size - gap, 2 * gap):
                for first in range(start, min(start + gap, size - gap)):
                    if first // (2 * run) == (first + gap) // (2 * run):
                        places += [first, first + gap]
    return np.array(places, dtype=np.int64)
