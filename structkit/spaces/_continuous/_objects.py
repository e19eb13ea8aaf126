"""Outputs of any type, decoded by choosing among candidates."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from ..._backend._batches import dense, object_array
from ..._base import Array, IncompatibleError, check_choice
from ..._data._frames import in_column_order
from ..._data._inputs import check_objects
from ...parallel import Rows
from .._decode import _topk
from .._decode._candidates import CandidateSearch
from .._loss import Decoded, Loss, flagged
from ._base import ReportingSpace, check_arrays, check_bounds, shaped_like
from ._output_kernel import OutputKernel, samples
from ._preimage import Preimages

__all__ = ["Objects"]

# Queries that descend together. The loss's own block is smaller, to tell a search that each is slow.
_DESCENT_BLOCK, _SLOW_BLOCK = 64, 4


class Objects(ReportingSpace):
    """Any Python values, or the rows of an array. A prediction is the candidate of least estimated risk.

    The candidates are the distinct training outputs, unless ``predict`` is given others. The choice among them
    is exact, and costs ``O(u * c)`` a query for ``u`` distinct training outputs and ``c`` candidates.

    Parameters
    ----------
    loss : callable or Loss, default=OutputKernel()
        ``function(true, predicted)``, an `OutputKernel`, or any other `Loss`. In `evaluate`, a fitted output kernel
        keeps the width that it learnt.
    preimage : bool, default=False
        For an `OutputKernel` on numeric outputs: descend from the best training output to a local minimum of
        ``l(z, z) - 2 sum_i alpha_i l(y_i, z)``, so that predictions are new arrays. It works under every operator
        and sketch. A step costs ``O(u * d)``; for a kernel of your own, ``2 d`` times that. Candidates given to
        ``predict`` are still only chosen among.
    bounds : (low, high), optional
        Limits on a pre-image. Each is None, a number, or an array in the shape of an output.

    Examples
    --------
    >>> Objects(lambda true, pred: len(true ^ pred)).aggregate([{1}, {1, 2}, {2, 3}], [[1, 1, 1]])
    array([{1, 2}], dtype=object)
    >>> from structkit.kernels import Gaussian
    >>> Objects(OutputKernel(Gaussian(0.1)), preimage=True).aggregate([[0, 0], [1, 2]], [[0.5, 0.5]]).round(4)
    array([[0.5, 1. ]])
    """

    _default_parts: ClassVar = {"loss": OutputKernel}

    def __init__(self, loss: Any = None, *, preimage: bool = False, bounds: Any = None) -> None:
        self.loss = loss
        self.preimage = preimage
        self.bounds = bounds

    def make_loss(self) -> Loss:
        check_choice(self.preimage, "preimage", (False, True))
        if self.bounds is not None and not self.preimage:
            raise IncompatibleError("bounds limit a continuous pre-image. Set preimage=True, or drop them.")
        if self.preimage and not isinstance(self.loss, OutputKernel | None):
            raise IncompatibleError(
                f"preimage=True needs an OutputKernel; got {self.loss!r}. For a smooth loss of your own, use Reals."
            )
        return OutputKernel().within(self) if self.loss is None else super().make_loss()

    def check(self, Y: Any, name: str = "Y") -> Array:
        loss = OutputKernel() if self.loss is None else self.loss
        if isinstance(loss, OutputKernel):
            if self.preimage:
                return check_arrays(Y, name)
            batch = check_objects(Y, name)
            if batch.dtype == object and batch.ndim > 1:  # a frame of mixed dtypes
                return loss.given_kernel().check(Y, name)
            samples(loss.given_kernel(), batch, name)
            return batch
        # A function must get the user's own lists, not arrays made from them.
        if isinstance(Y, Sequence) and not isinstance(Y, str) and any(isinstance(output, list) for output in Y):
            return object_array(Y)
        return check_objects(Y, name)

    def _check_like(self, model: Array, columns: list[Any] | None, Z: Any, name: str) -> Array:
        """``Z`` also in the storage of ``model``, so that the two can be compared and joined."""
        batch = self.check(in_column_order(Z, columns, name), name)
        if model.ndim == 1 and model.dtype == object:
            return batch if batch.ndim == 1 and batch.dtype == object else object_array(dense(batch))
        if batch.ndim == 1 and batch.dtype == object and model.ndim > 1:
            batch = check_objects(batch.tolist(), name)
        batch = shaped_like(model, batch, name)
        return sparse.csr_array(batch) if sparse.issparse(model) else dense(batch)

    def _clean_losses(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray | None:
        loss = vars(self).get("loss_", self.loss)
        if type(loss) is not OutputKernel or Y_true.ndim != 2 or self.preimage is not False or self.bounds is not None:
            return None
        return loss.clean_losses(Y_true, Y_pred)

    def _losses(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        loss = getattr(self, "loss_", None)
        if not isinstance(loss, OutputKernel):
            return super()._losses(Y_true, Y_pred)
        true, predicted = self.check_pair(Y_true, Y_pred)
        if true.shape[0] != predicted.shape[0]:
            raise ValueError(f"Y_true has {true.shape[0]} rows, but Y_pred has {predicted.shape[0]}. Give one per row.")
        return loss(true, predicted)

    def _fit_targets(self, Y: Any, batch: Array, sample_weight: np.ndarray | None) -> Array:
        if self.preimage and isinstance(self.loss_, OutputKernel):
            self.preimages_ = Preimages(self.loss_, check_bounds(self.bounds, batch.shape[1:]))
            self.loss_.decode_block = _SLOW_BLOCK
        return super()._fit_targets(Y, batch, sample_weight)

    def _own_decoder(self, held_out: np.ndarray | None) -> Callable[[np.ndarray, slice], Decoded]:
        if not self.preimage:
            return super()._own_decoder(held_out)

        def descend(G: np.ndarray, span: slice) -> Decoded:
            excluded = None if held_out is None else self._training.own_candidate(held_out[span])
            start = self._training.search().choose(G, excluded).outputs
            return Rows(G, start).map(lambda *rows: flagged(self.preimages_.refine(*rows)), _DESCENT_BLOCK)

        return descend

    def _own_ranker(self, k: int) -> Callable[[np.ndarray, slice], _topk.Ranked]:
        if type(self.loss_) is OutputKernel and not self.preimage:
            return lambda G, span: _topk.among_training_outputs(self._training.search(), G, k)
        if self.bounds is None:
            return super()._own_ranker(k)
        outputs, decode = self._training.batch, self._own_decoder(None)
        inside = self.preimages_.box.clip(outputs.reshape(len(outputs), -1)).reshape(outputs.shape)
        search = CandidateSearch(self.loss_, inside).without_repeats()
        return lambda G, span: _topk.with_own_answer(search, decode(G, span), G, k)

    def _refine(self, G: np.ndarray, start: Array) -> Decoded:
        # With nothing to improve on them, the training outputs are the whole space.
        searches_further = type(self.loss_).refine is not Loss.refine
        return self.loss_.refine(G, start) if searches_further else Decoded(start)
