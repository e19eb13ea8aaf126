"""Any space, with its predictions restricted to a list."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ..._base import Array
from .._decode._candidates import CandidateSearch
from .._decode._topk import Ranked, among_candidates
from .._loss import Decoded, Loss
from .._space import Space
from ._tabulated import positions_in

__all__ = ["Restricted"]

# A light job times this many candidates is too small a product for BLAS to start its threads.
_FEW_ALLOWED = 16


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
    def is_classification(self) -> bool:  # type: ignore[override]
        """Whether an output is one class."""
        return self._inner.is_classification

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
            space.check_pair(Y, self.allowed)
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
        positions_in(self._allowed.candidates, batch, name, "the allowed outputs")
        return batch

    def restore(self, Z: Array) -> Any:
        return self.space_.restore(Z)

    def encode(self, Y: Any) -> Array:
        self._require_fitted("loss_")
        return self.space_.encode(Y)

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        return self._inner.evaluate(Y_true, Y_pred)

    def _fit_encode(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        self.__dict__.pop("space_", None)
        self.space_: Any = self._inner._unfitted_twin()
        T = self.space_.fit_encode(Y, sample_weight, explicit=explicit)
        self.loss_, self.n_columns_, self._training = self.space_.loss_, T.shape[1], self.space_._training
        search = self.space_._search(self.allowed, "allowed")
        # Ties go to the first, so only a top-k list would show a repeat.
        self._allowed: CandidateSearch = search.without_repeats() if self._outlives_call else search
        return T

    def _literal_twin(self) -> Self:
        twin = type(self)(self._inner._literal_twin(), self.allowed)
        twin._outlives_call = False
        return twin

    def _decodes_lightly(self) -> bool:
        return self.loss_._is_light and self._allowed.candidates.shape[0] <= _FEW_ALLOWED

    def _light_answers(self, G: np.ndarray) -> Any:
        return self.restore(self._allowed.choose_lightly(G))

    def _own_decoder(self, held_out: np.ndarray | None) -> Callable[[np.ndarray, slice], Decoded]:
        return lambda G, span: self._allowed.choose(G)

    def _own_ranker(self, k: int) -> Callable[[np.ndarray, slice], Ranked]:
        return lambda G, span: among_candidates(self._allowed, G, k)

    def _by_query(self, found: Ranked) -> tuple[Any, np.ndarray]:
        return self.space_._by_query(found)
