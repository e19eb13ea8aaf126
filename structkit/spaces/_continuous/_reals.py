"""Real numbers and vectors, under plain, robust or constrained regression."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ... import _jit
from ..._base import Array, IncompatibleError
from .._decode import _topk
from .._decode._candidates import CandidateSearch
from .._loss import FunctionLoss, Loss
from ._base import ContinuousSpace, check_table, if_valid, paired, refuse_rows
from ._constraints import Points, Region, make_region
from ._real_losses import Absolute, Pinball, RealLoss, Squared
from ._smooth import SmoothFunction

__all__ = ["Reals"]


class Reals(ContinuousSpace):
    """Numbers, shape (n,), or vectors, shape (n, d). The built-in losses add up over the coordinates.

    Parameters
    ----------
    loss : {"squared", "absolute"}, Pinball, Huber, Cauchy, Smooth or callable, default="squared"
        ``"squared"`` suits every regressor and operator: the first ``d`` columns of its embedding estimate ``y``
        itself. The others need a linear smoother. A ``function(true, predicted)`` on single outputs must be smooth,
        and is minimised like a `Smooth` loss.
    bounds : (low, high), optional
        Limits on predictions. Each is None, a number, or an array with one entry per coordinate. Unless all are
        finite, the weights of a query must have a positive sum.
    constraint : callable, SciPy constraints or array, optional
        The set that predictions must lie in; the training outputs need not. Give a function that maps one output to
        the nearest allowed one, the constraints of `scipy.optimize.minimize`, or the allowed outputs themselves.

    Examples
    --------
    >>> Reals("absolute").aggregate([1, 2, 50], [[1, 1, 1]])
    array([2.])
    >>> on_circle = Reals(constraint=lambda z: z / np.linalg.norm(z))
    >>> on_circle.aggregate([[1, 0], [0, 1]], [[3, 4]])
    array([[0.6, 0.8]])
    """

    named_losses: ClassVar = {"squared": Squared, "absolute": Absolute}
    region_: Region | None

    def __init__(self, loss: Any = "squared", *, bounds: Any = None, constraint: Any = None) -> None:
        self.loss = loss
        self.bounds = bounds
        self.constraint = constraint

    def make_loss(self) -> Loss:
        loss = super().make_loss()
        if isinstance(loss, FunctionLoss):
            return SmoothFunction(loss.function).within(self)
        if not isinstance(loss, RealLoss) and (self.bounds is not None or self.constraint is not None):
            raise IncompatibleError(
                f"{loss!r} has its own decoding, which knows no bounds or constraint. Wrap it: Smooth(loss)."
            )
        return loss

    def check(self, Y: Any, name: str = "Y") -> Array:
        return check_table(Y, name, ndim=0)

    def _clean_losses(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray | None:
        loss, Y, Z = self.loss, Y_true.reshape(len(Y_true), -1), Y_pred.reshape(len(Y_true), -1)
        if Y_true.ndim > 2 or type(loss) not in (str, Pinball):
            return None
        if loss == "squared":
            return if_valid(*paired(_jit.means.squared_distances, Y, Z))
        loss = self.make_loss() if type(loss) is str else loss
        return if_valid(*loss.scored(Y, Z))

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        batch = super().check_candidates(Z, name)
        if self.region_ is not None:
            outside = ~self.region_.contains(batch.reshape(len(batch), -1))
            refuse_rows(outside, name, lambda row: "breaks the space's bounds or constraint. Drop it.")
        return batch

    def _fit_targets(self, Y: Any, batch: Array, sample_weight: np.ndarray | None) -> Array:
        T, self.region_ = super()._fit_targets(Y, batch, sample_weight), None
        if isinstance(self.loss_, RealLoss) and (self.bounds is not None or self.constraint is not None):
            rows = batch.reshape(len(batch), -1)
            self.region_ = make_region(self.loss_, self.constraint, rows, self.bounds is not None)
        return T

    def _decodes_lightly(self) -> bool:
        return self.region_ is None and self.loss_._is_light

    def _solver(self) -> Any:
        return self.loss_ if self.region_ is None else self.region_

    def _own_ranker(self, k: int) -> Callable[[np.ndarray, slice], _topk.Ranked]:
        if self.region_ is None:
            return super()._own_ranker(k)
        outputs = self._training.batch
        points = self.region_.samples(outputs.reshape(len(outputs), -1))
        search = CandidateSearch(self.loss_, self.region_.loss.shaped(points)).without_repeats()
        if isinstance(self.region_, Points):
            return lambda G, span: _topk.among_candidates(search, G, k)
        decode = self._own_decoder(None)
        return lambda G, span: _topk.with_own_answer(search, decode(G, span), G, k)
