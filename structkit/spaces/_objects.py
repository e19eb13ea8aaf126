"""Outputs of any type, decoded by choosing among candidates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .._base import Array
from .._batches import dense, object_array
from .._inputs import check_objects
from ._base import Space
from ._loss import Decoded, Loss
from ._output_kernel import OutputKernel, samples

__all__ = ["Objects"]


class Objects(Space):
    """Any Python values, or the rows of an array. A prediction is the candidate of least estimated risk.

    The candidates are the distinct training outputs, unless ``predict`` is given others. The choice among them
    is exact, and costs ``O(u * c)`` a query for ``u`` distinct training outputs and ``c`` candidates.

    Parameters
    ----------
    loss : callable or Loss, default=OutputKernel()
        ``function(true, predicted)``, an `OutputKernel`, or any other `Loss`.

    Examples
    --------
    >>> Objects(lambda true, pred: len(true ^ pred)).aggregate([{1}, {1, 2}, {2, 3}], [[1, 1, 1]])
    array([{1, 2}], dtype=object)
    """

    def make_loss(self) -> Loss:
        return OutputKernel().within(self) if self.loss is None else super().make_loss()

    def check(self, Y: Any, name: str = "Y") -> Array:
        loss = OutputKernel() if self.loss is None else self.loss
        if isinstance(loss, OutputKernel):
            batch = check_objects(Y, name)
            if batch.dtype == object and batch.ndim > 1:  # a frame of mixed dtypes
                return loss.new_kernel().check(Y, name)
            samples(loss.new_kernel(), batch, name)
            return batch
        # A function must get the user's own lists, not arrays made from them.
        if isinstance(Y, Sequence) and not isinstance(Y, str) and any(isinstance(output, list) for output in Y):
            return object_array(Y)
        return check_objects(Y, name)

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        return _like(self._training.batch, self.check(Z, name), name)

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        true = self.check(Y_true, "Y_true")
        return true, _like(true, self.check(Y_pred, "Y_pred"), "Y_pred")

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        """The loss of each prediction, shape (n,). A fitted output kernel keeps the width that it learnt."""
        loss = getattr(self, "loss_", None)
        if not isinstance(loss, OutputKernel):
            return super().evaluate(Y_true, Y_pred)
        true, predicted = self.check_pair(Y_true, Y_pred)
        if true.shape[0] != predicted.shape[0]:
            raise ValueError(f"Y_true has {true.shape[0]} rows, but Y_pred has {predicted.shape[0]}. Give one per row.")
        return loss(true, predicted)

    def _refine(self, G: np.ndarray, start: Array) -> Decoded:
        # With nothing to improve on them, the training outputs are the whole space.
        searches_further = type(self.loss_).refine is not Loss.refine
        return self.loss_.refine(G, start) if searches_further else Decoded(start)


def _like(model: Array, batch: Array, name: str) -> Array:
    """``batch`` in the storage of ``model``, so that the two can be compared and joined."""
    if model.ndim == 1 and model.dtype == object:
        return batch if batch.ndim == 1 and batch.dtype == object else object_array(dense(batch))
    if batch.ndim == 1 and batch.dtype == object and model.ndim > 1:
        batch = check_objects(batch.tolist(), name)
    if batch.shape[1:] != model.shape[1:]:
        raise ValueError(f"Each output in {name} must have shape {model.shape[1:]}; got {batch.shape[1:]}.")
    return sparse.csr_array(batch) if sparse.issparse(model) else dense(batch)
