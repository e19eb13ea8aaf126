"""Anchored losses on label sets: exact match and Jaccard."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ..._backend._batches import dense, stack
from ..._base import Array
from ..._decoders import jaccard
from ..._saving import require_shape, saves
from .._decode._answers import Decoded
from .._decode._candidates import CandidateSearch, TrainingOutputs
from .._decode._decoder import AmongCandidates, Decoder
from .._decode._kbest import least, require_room, rows_per_call
from ._label_matrix import LabelColumns, set_sizes
from ._set_losses import SetLoss

# Jaccard tries every set while the table of their losses has at most this many entries.
_ENUMERATED_ENTRIES = 2**22


@saves("columns_")
class _AnchoredSetLoss(SetLoss):
    def fit(self, Y: Array) -> Self:
        self.columns_ = LabelColumns(Y, self._alphabet)
        return super().fit(Y)

    def _check_loaded(self) -> None:
        if "anchors_" in vars(self) and self.anchors_.ndim == 2:
            require_shape(self.anchors_, None, self.columns_.total)

    def coefficients(self, Z: Array) -> np.ndarray:
        return self.pairwise(self.anchors_, Z)

    def _numbered_sets(self, numbers: np.ndarray) -> Array:
        """The sets whose labels are the binary digits of these numbers."""
        chosen = np.zeros((len(numbers), len(self.columns_)), bool)
        digits = int(numbers.max(initial=0)).bit_length()
        chosen[:, :digits] = numbers[:, None] >> np.arange(digits) & 1
        return self.columns_.batch(chosen)


@saves("options_")
class ExactMatch(_AnchoredSetLoss):
    """1 unless the sets are equal. Where every training set has a negative weight, an unseen set is best."""

    def _from_counts(self, shared: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return (true + predicted > 2 * shared).astype(np.float64)

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        self.options_ = self._options(1)
        return self

    def _options(self, unseen: int) -> Array:
        """The training sets, then this many others if there are so many."""
        anchors = self.columns_.matrix(self.anchors_)
        digits = min(len(self.columns_), (anchors.shape[0] + unseen).bit_length())
        leading = dense(anchors[:, :digits])
        taken = leading[leading.sum(axis=1) == set_sizes(anchors)] @ (1 << np.arange(digits))
        return stack([self.anchors_, self._numbered_sets(np.setdiff1d(np.arange(1 << digits), taken)[:unseen])])

    def decode(self, G: np.ndarray) -> Array:
        best = G.argmax(axis=1)
        if self.options_.shape[0] > G.shape[1]:
            best[G[np.arange(len(G)), best] < 0] = G.shape[1]
        return self.options_[best]

    def kbest(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray]:
        require_room(len(G), min(k, 2 ** min(len(self.columns_), 62)), len(self.columns_) // 2)
        options = self._options(k)
        costs = np.pad(-G, ((0, 0), (0, options.shape[0] - G.shape[1])))
        best, costs = least(costs, k)
        return options[best.ravel()], G.sum(axis=1, keepdims=True) + costs


class Jaccard(_AnchoredSetLoss):
    """One minus the size of the intersection over that of the union, and 0 for two empty sets.

    With few labels every set is tried. Otherwise single labels are added and dropped, starting from the best
    training set and from the empty set.
    """

    def _from_counts(self, shared: np.ndarray, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        joint = true + predicted - shared
        return (joint - shared) / np.maximum(joint, 1)

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        self.__dict__.pop("_holders", None)
        return self

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return rows_per_call(int(set_sizes(self.anchors_).sum()) + len(self.columns_))

    @cached_property
    def _holders(self) -> list[np.ndarray]:
        """The size of each anchor, then the anchors that hold each label, as ``indptr`` and ``indices``."""
        anchors = self.columns_.matrix(self.anchors_) != 0
        holders = sparse.csc_array(anchors)
        return [part.astype(np.int64) for part in (set_sizes(anchors), holders.indptr, holders.indices)]

    def decoder(self, training: TrainingOutputs) -> Decoder:
        m = len(self.columns_)
        if m <= 16 and self.anchors_.shape[0] << m <= _ENUMERATED_ENTRIES:
            return AmongCandidates(CandidateSearch(self, self._numbered_sets(np.arange(1 << m))))
        return super().decoder(training)

    def refine(self, G: np.ndarray, start: Array) -> Decoded:
        chosen = np.zeros((2, len(G), len(self.columns_)), np.uint8)
        chosen[0] = dense(self.columns_.matrix(start)) != 0
        gains, converged = np.empty((2, len(G))), np.empty((2, len(G)), np.uint8)
        sizes, holder_starts, holders = self._holders
        for search in zip(chosen, gains, converged, strict=True):
            jaccard.climb_inplace(np.ascontiguousarray(G), sizes, holder_starts, holders, *search)
        best = gains.argmax(axis=0), np.arange(len(G))
        return Decoded(self.columns_.batch(chosen[best]), False, converged[best])
