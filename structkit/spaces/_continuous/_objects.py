"""Outputs of any type, decoded by choosing among candidates."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from ..._backend._batches import dense, object_array
from ..._base import Array, IncompatibleError, check_choice
from ..._data._inputs import check_objects
from .._decode._answers import Decoded, Ranked, flagged
from .._decode._candidates import CandidateSearch, TrainingOutputs
from .._decode._decoder import Decoder, Queries, Refined, in_blocks
from .._decode._topk import among_candidates
from .._loss import Loss
from .._space import checked_pair, losses
from ._base import ShapedSpace, check_arrays, check_bounds, require_named_alike, shaped_like
from ._output_kernel import OutputKernel, samples
from ._preimage import Preimages

__all__ = ["Objects"]

# Queries that descend together, and those that a search can afford for each setting.
_DESCENT_BLOCK, _SCORED_ROWS = 64, 256


class Objects(ShapedSpace):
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

    def _check_like(self, model: Array, Z: Any, name: str) -> Array:
        """``Z`` also in the storage of ``model``, so that the two can be compared and joined."""
        batch = self.check(Z, name)
        if model.ndim == 1 and model.dtype == object:
            return batch if batch.ndim == 1 and batch.dtype == object else object_array(dense(batch))
        if batch.ndim == 1 and batch.dtype == object and model.ndim > 1:
            batch = check_objects(batch.tolist(), name)
        batch = shaped_like(model, batch, name)
        return sparse.csr_array(batch) if sparse.issparse(model) else dense(batch)

    def evaluate(self, Y_true: Any, Y_pred: Any) -> np.ndarray:
        loss = getattr(self, "loss_", None)
        return losses(loss if isinstance(loss, OutputKernel) else self.make_loss(), *checked_pair(self, Y_true, Y_pred))

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        T = super()._fit(Y, sample_weight, explicit)
        require_named_alike(self.bounds, self.form_.names)
        check_bounds(self.bounds, self._training.batch.shape[1:])
        return T

    @cached_property
    def decoder_(self) -> Decoder:
        if self.preimage:
            return _PreimageDecoder(self.loss_, self._training, self.bounds)
        decoder = self.loss_.decoder(self._training)
        return _AmongTrainingOutputs(self.loss_, self._training) if decoder.only_chooses else decoder


class _AmongTrainingOutputs(Refined):
    """With nothing to improve on them, the training outputs are the whole space, and the best of them is exact."""

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        return flagged(self.start(G, queries))

    def topk(self, G: np.ndarray, k: int, queries: Queries) -> Ranked:
        return among_candidates(self.alternatives, G, k)._replace(exact=np.full(len(G), k == 1))


class _PreimageDecoder(Refined):
    """Descends from the best training output, within bounds."""

    warns = True
    scored_rows = _SCORED_ROWS

    def __init__(self, loss: Any, training: TrainingOutputs, bounds: Any) -> None:
        super().__init__(loss, training)
        self.only_chooses, self.preimages = False, Preimages(loss, check_bounds(bounds, training.batch.shape[1:]))

    def best(self, G: np.ndarray, queries: Queries) -> Decoded:
        return in_blocks(self.preimages.refine, _DESCENT_BLOCK, G, self.start(G, queries))

    @cached_property
    def starts(self) -> CandidateSearch:
        return self.search(self.training.distinct)

    @cached_property
    def alternatives(self) -> CandidateSearch:
        outputs = self.training.batch
        inside = self.preimages.box.clip(outputs.reshape(len(outputs), -1))
        return self.search(inside.reshape(outputs.shape)).without_repeats()
