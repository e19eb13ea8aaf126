"""Real numbers and vectors, under plain, robust or constrained regression."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..._base import Array, IncompatibleError
from ..._saving import saves
from .._decode._candidates import CandidateSearch
from .._decode._decoder import AmongCandidates, Decoder
from .._loss import FunctionLoss, Loss
from ._base import ContinuousSpace, NumericDecoder, PrunedSearch, check_table, refuse_rows
from ._constraints import Points, Region, make_region
from ._real_losses import Absolute, RealLoss, Squared
from ._smooth import SmoothFunction

__all__ = ["Reals"]


@saves("region_")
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
    estimator_type = "regressor"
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

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        batch = super().check_candidates(Z, name)
        if self.region_ is not None:
            outside = ~self.region_.contains(batch.reshape(len(batch), -1))
            refuse_rows(outside, name, lambda row: "breaks the space's bounds or constraint. Drop it.")
        return batch

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        T, self.region_ = super()._fit(Y, sample_weight, explicit), None
        if isinstance(self.loss_, RealLoss) and (self.bounds is not None or self.constraint is not None):
            rows = self._training.batch.reshape(len(self._training.rows), -1)
            self.region_ = make_region(self.loss_, self.constraint, rows, self.bounds is not None)
        return T

    @cached_property
    def decoder_(self) -> Decoder:
        if self.region_ is None:
            return self.loss_.decoder(self._training)
        if isinstance(self.region_, Points):
            return AmongCandidates(PrunedSearch(self.loss_, self.region_.loss.shaped(self.region_.points)))
        return _WithinRegion(self.region_.loss, self._training, self.region_)


class _WithinRegion(NumericDecoder):
    """Minimises over a `Region`, whose own points stand in for the training outputs."""

    @cached_property
    def alternatives(self) -> CandidateSearch:
        outputs = self.training.distinct
        return self.search(self.loss.shaped(self.solver.samples(outputs.reshape(len(outputs), -1)))).without_repeats()
