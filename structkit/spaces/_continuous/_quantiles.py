"""Several quantiles of real outputs, from one set of estimates."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._base import Array
from ..._saving import saves
from .._decode._answers import Decoded
from .._decode._candidates import CandidateSearch, TrainingOutputs
from .._decode._decoder import Decoder
from .._loss import Loss, smoothed
from ._base import NumericDecoder


@saves("shape_")
class Quantiles(Loss):
    """The mean of pinball losses that encode alike. A prediction has one more axis, with an entry for each.

    ``places`` gives the rank of each among the quantiles.
    """

    can_draft = False

    def __init__(self, levels: list[Any], places: list[int]) -> None:
        self.levels = levels
        self.places = places

    @property
    def anchored(self) -> bool:
        return self.levels[0].anchored

    @property
    def carries_total(self) -> bool:  # type: ignore[override]
        return self.levels[0].carries_total

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return self.levels[0].decode_block

    @property
    def anchors_(self) -> Array:
        return self.levels[0].anchors_

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return np.mean([loss(Y_true, Z) for loss, Z in self._by_level(Y_pred, Y_true.shape[1:])], axis=0)

    def pairwise(self, Y: Array, Z: Array) -> Array:
        return sum(loss.pairwise(Y, own) for loss, own in self._by_level(Z, Y.shape[1:])) / len(self.levels)

    def predicted_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a prediction, for true outputs of this shape."""
        return (*(() if shape == (1,) else shape), len(self.levels))

    def fit(self, Y: Array) -> Self:
        self.levels, self.shape_ = [loss.fit(Y) for loss in self.levels], self.predicted_shape(Y.shape[1:])
        return self

    def encode(self, Y: Array) -> Array:
        return self.levels[0].encode(Y)

    def smoothed(self, T: np.ndarray) -> np.ndarray:
        """That of the levels, which all encode alike."""
        return smoothed(self.levels[0], T)

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return self.scorer(Z)(G)

    def scorer(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        scorers = [loss.scorer(own) for loss, own in self._by_level(Z, self.levels[0].shape_)]
        return lambda G: np.mean([score(G) for score in scorers], axis=0)

    def decode(self, G: np.ndarray) -> Decoded:
        found = [loss.decode(G) for loss in self.levels]
        each = np.stack([level.outputs for level in found], axis=-1).reshape(len(G), *self.shape_)
        # Minimisers are in order already, unless the weights have a negative sum.
        ordered = np.sort(each)[..., self.places]
        return Decoded(ordered, found[0].exact & (ordered == each).reshape(len(G), -1).all(axis=1))

    def decoder(self, training: TrainingOutputs) -> Decoder:
        return _AllLevels(self, training)

    def _by_level(self, Z: Array, shape: tuple[int, ...]) -> Any:
        return zip(self.levels, np.moveaxis(Z.reshape(len(Z), *shape, len(self.levels)), -1, 0), strict=True)


class _AllLevels(NumericDecoder):
    """Its alternatives have one training output at every level."""

    def search(self, Z: Array) -> CandidateSearch:
        return CandidateSearch(self.loss, Z)

    @cached_property
    def alternatives(self) -> CandidateSearch:
        outputs, levels = self.training.distinct, self.loss.levels
        rows = levels[0].box_.clip(outputs.reshape(len(outputs), -1))
        return self.search(rows.repeat(len(levels)).reshape(len(rows), *self.loss.shape_)).without_repeats()
