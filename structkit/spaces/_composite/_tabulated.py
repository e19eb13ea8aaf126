"""Any loss over a fixed list of possible outputs."""

from copy import copy
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._backend._batches import distinct
from ..._backend._memory import require_memory
from ..._base import Array
from ..._saving import saves
from .._decode._candidates import TrainingOutputs, positions_among
from .._decode._decoder import Decoder, Direct
from .._decode._kbest import smallest
from .._loss import Loss
from .._space import checked_pair

__all__ = ["Tabulated"]


@saves("_inner", "candidates_")
class Tabulated(Loss):
    """A loss over a fixed list of predictions, which suits every regressor. A loss for any space.

    An output is encoded as its loss against each of the c candidates, so the regressor estimates their risks
    and decoding is an argmin: exact, in O(c) per query. The encoding holds n * c numbers.

    Parameters
    ----------
    loss : str, Loss or callable
        Whatever the space takes as its loss.
    candidates : outputs
        The possible predictions, in the form of the training outputs, which need not be among them.

    Examples
    --------
    >>> from structkit.spaces import Objects, Tabulated
    >>> too_short = lambda true, predicted: 10.0 * (predicted < true) + 0.1 * predicted
    >>> Objects(Tabulated(too_short, [10, 20, 40])).aggregate([7, 12, 33], [[0.6, 0.3, 0.1]]).tolist()
    [20]
    """

    _inner: Loss

    def __init__(self, loss: Any, candidates: Any) -> None:
        self.loss = loss
        self.candidates = candidates

    def within(self, space: Any) -> Self:
        self._space, space = space, copy(space)
        space.loss = self.loss
        self._inner = space.make_loss()
        return self

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return self._inner(Y_true, Y_pred)

    def fit(self, Y: Array) -> Self:
        space = self.__dict__.pop("_space")
        if (self.candidates.shape[0] if sparse.issparse(self.candidates) else len(self.candidates)) == 0:
            raise ValueError("The candidates of Tabulated are empty. Give at least one output.")
        try:
            batch = checked_pair(space, Y, self.candidates)[1]
        except ValueError as error:
            raise ValueError(str(error).replace("Y_pred", "candidates").replace("Y_true", "Y")) from None
        self.candidates_ = batch[distinct(batch)[0]]
        return self

    def encode(self, Y: Array) -> Array:
        n, c = Y.shape[0], self.candidates_.shape[0]
        require_memory(16.0 * n * c, f"A table of {n:,} outputs by {c:,} candidates", "Give fewer candidates.")
        first, inverse = distinct(Y)
        table = np.asarray(self._inner.pairwise(Y[first], self.candidates_), dtype=np.float64)
        if not np.isfinite(table).all():
            row = first[np.argwhere(~np.isfinite(table))[0, 0]]
            raise ValueError(f"The loss is NaN or infinite for Y row {row}. It must be finite for every candidate.")
        return table[inverse]

    def risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        return G[:, positions_in(self.candidates_, Z, "candidates", "the candidates of Tabulated")]

    def decoder(self, training: TrainingOutputs) -> Decoder:
        return Direct(self, training, lambda Z: positions_among(self.candidates_, Z) >= 0)

    def decode(self, G: np.ndarray) -> Array:
        return self.candidates_[G.argmin(axis=1)]

    def kbest(self, G: np.ndarray, k: int) -> tuple[Array, np.ndarray]:
        best = smallest(G, k)
        return self.candidates_[best.ravel()], np.take_along_axis(G, best, 1)


def positions_in(listed: Array, batch: Array, name: str, list_name: str) -> np.ndarray:
    """Where each row of ``batch`` stands in ``listed``. A row that is not there is refused."""
    found = positions_among(listed, batch)
    if found.min() < 0:
        raise ValueError(f"{name} row {found.argmin()} is not among {list_name}. Drop it, or add it there.")
    return found
