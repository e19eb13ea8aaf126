"""Any space, with its predictions restricted to a list."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._base import Array
from ..._saving import saves
from .._decode._decoder import AmongCandidates, Decoder
from .._decode._decoding import candidate_search
from .._loss import Loss
from .._space import Space, checked_pair
from ._tabulated import positions_in

__all__ = ["Restricted"]


@saves("space_", "allowed_")
class Restricted(Space):
    """A space that predicts only allowed outputs, in tuning and scoring as well as in `predict`.

    The loss and the encoding are those of ``space``, and training outputs need not be allowed. Decoding tries
    all c allowed outputs: exact, in O(r * c) per query.

    Parameters
    ----------
    space : Space
        The space to restrict.
    allowed : outputs
        The possible predictions.

    Examples
    --------
    >>> from structkit.spaces import Restricted, Sequences
    >>> Restricted(Sequences(), ["cat", "hut"]).aggregate(["cat", "cot", "hut"], [[0.3, 0.3, 0.4]]).tolist()
    ['cat']
    """

    def __init__(self, space: Space, allowed: Any) -> None:
        self.space = space
        self.allowed = allowed

    @property
    def estimator_type(self) -> str | None:  # type: ignore[override]
        return self._inner.estimator_type

    @property
    def classes_(self) -> np.ndarray:
        """The classes of the fitted space."""
        return self.space_.classes_

    @property
    def _inner(self) -> Space:
        if not isinstance(self.space, Space):
            raise ValueError(f"The first argument of Restricted must be a space object; got {self.space!r}.")
        return self.__dict__.get("space_", self.space)

    def make_loss(self) -> Loss:
        return self._inner.make_loss()

    def with_labels_of(self, Y: Any) -> Self:
        space = self.space.with_labels_of(Y)
        try:
            checked_pair(space, Y, self.allowed)
        except ValueError:  # An allowed output may have a label that Y lacks.
            return self
        return type(self)(space, self.allowed)

    def by_rows(self, Y: Any) -> Any:
        return self._inner.by_rows(Y)

    def check(self, Y: Any, name: str = "Y") -> Array:
        return self._inner.check(Y, name)

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        return self._inner.check_pair(Y_true, Y_pred)

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        batch = self.space_.check_candidates(Z, name)
        positions_in(self.allowed_, batch, name, "the allowed outputs")
        return batch

    def restore(self, Z: Array) -> Any:
        return self.space_.restore(Z)

    def encode(self, Y: Any) -> Array:
        self._require_fitted("loss_")
        return self.space_.encode(Y)

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        return self._inner.evaluate(Y_true, Y_pred)

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        self.space_: Any = self._inner._unfitted_twin()
        T = self.space_.fit_encode(Y, sample_weight, explicit=explicit, narrow=self._narrow)
        self.loss_, self.form_, self._training = self.space_.loss_, self.space_.form_, self.space_._training
        self.allowed_ = candidate_search(self.space_, self.allowed, "allowed").without_repeats().candidates
        return T

    def _literal_twin(self) -> Self:
        return type(self)(self._inner._literal_twin(), self.allowed)

    @cached_property
    def decoder_(self) -> Decoder:
        return _AmongAllowed(self.space_.decoder_, self.allowed_)


class _AmongAllowed(AmongCandidates):
    def __init__(self, free: Decoder, allowed: Array) -> None:
        super().__init__(free.search(allowed))
        self.free, self.rates_truths, self.learns_from_others = free, free.rates_truths, free.learns_from_others

    def require_something_to_learn(self) -> None:
        self.free.require_something_to_learn()
