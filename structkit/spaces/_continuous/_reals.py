"""Real numbers and vectors, under plain, robust or constrained regression."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..._backend._batches import dense, distinct
from ..._base import Array, IncompatibleError
from ..._data._form import Form
from ..._data._gaps import blanked, filled, refuse_gaps, stand_ins
from ..._data._scaling import outlier_clipper
from ..._data._validation import _convert, all_finite
from ..._saving import saves
from .._decode._candidates import CandidateSearch, TrainingOutputs
from .._decode._decoder import AmongCandidates, Decoder
from .._loss import FunctionLoss, Loss
from .._space import fittable
from ._base import (
    ContinuousSpace,
    NumericDecoder,
    PrunedSearch,
    check_arrays,
    check_table,
    refuse_rows,
    require_named_alike,
    shaped_like,
)
from ._constraints import Points, Region, make_region
from ._grid import Gridded
from ._quantiles import Quantiles
from ._real_losses import Absolute, Pinball, RealLoss, SeparableLoss, Squared
from ._smooth import SmoothFunction

__all__ = ["Reals"]

# Knots of a coordinate's grid: for a smoother, and for a regressor that may need a model for each.
_KNOTS, _FEW_KNOTS = 64, 32
# Targets with at most so many entries keep a column for every distinct value.
_EXACT_ENTRIES = 2**20
_CELLWISE = "'squared', 'absolute', Pinball, Huber or Cauchy"


@saves("region_")
class Reals(ContinuousSpace):
    """Numbers, shape (n,), or vectors, shape (n, d). The built-in losses add up over the coordinates.

    Under them a missing cell (NaN, None, NaT or null) is left out of the fit and of the loss, and its row stays.

    A top-k list ranks the decoder's answer and the ``u`` distinct training outputs. Absolute, pinball and Huber losses
    score ``c`` candidates on a line in ``O(u + c)``, unless that would lose digits. `Cauchy` and `Smooth` take a table
    of ``u * c`` losses, unless the weights are sparse, as those of `Neighbors` are.

    Parameters
    ----------
    loss : {"squared", "absolute"}, Pinball, Huber, Cauchy, Smooth or callable, default="squared"
        ``"squared"`` suits every regressor and operator: the first ``d`` columns of its embedding estimate ``y``
        itself. The others decode exactly from a smoother's weights, or else from a grid of each coordinate's quantiles.
        A `Smooth` loss needs a smoother, and a ``function(true, predicted)`` on single outputs is minimised like one.
    bounds : (low, high), optional
        Limits on predictions. Each is None, a number, or an array with one entry per coordinate. Unless all are
        finite, the weights of a query must have a positive sum.
    constraint : callable, SciPy constraints or array, optional
        The set that predictions must lie in; the training outputs need not. Give a function that maps one output to
        the nearest allowed one, the constraints of `scipy.optimize.minimize`, or the allowed outputs themselves.
        Such a projection takes no ``bounds``. Decoding is exact for an array, and under ``"squared"`` for a projection
        or linear constraints. Otherwise it is projected descent or SLSQP, which leaves a coordinate unrefined if its
        share of the risk is below about 1e-10; rescale such a coordinate.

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
    _holds_any_reals = True
    region_: Region | None

    def __init__(self, loss: Any = "squared", *, bounds: Any = None, constraint: Any = None) -> None:
        self.loss = loss
        self.bounds = bounds
        self.constraint = constraint

    def make_loss(self) -> Loss:
        loss = super().make_loss()
        if isinstance(loss, FunctionLoss):
            return SmoothFunction(loss.function).within(self)
        if isinstance(loss, Quantiles):
            if self.constraint is not None:
                raise IncompatibleError("Several quantiles take bounds, but no constraint. Fit a model for each.")
        elif not isinstance(loss, RealLoss) and (self.bounds is not None or self.constraint is not None):
            raise IncompatibleError(
                f"{loss!r} has its own decoding, which knows no bounds or constraint. Wrap it: Smooth(loss)."
            )
        return loss

    def check(self, Y: Any, name: str = "Y") -> Array:
        return check_table(Y, name, ndim=0)

    def check_pair(self, Y_true: Any, Y_pred: Any) -> tuple[Array, Array]:
        loss = self.make_loss()
        true, gaps = self._with_gaps(Y_true, "Y_true", loss)
        predicted = self._check_like(true, Y_pred, "Y_pred")
        if gaps.any() and len(true) == len(predicted):  # a cell that is 0 in both costs nothing
            true[gaps], predicted.reshape(*true.shape, -1)[gaps] = 0, 0
        return true, predicted

    def _check_like(self, model: Array, Z: Any, name: str) -> Array:
        if not isinstance(loss := self.make_loss(), Quantiles):
            return super()._check_like(model, Z, name)
        return shaped_like(np.empty((0, *loss.predicted_shape(model.shape[1:]))), check_arrays(Z, name), name)

    def _with_gaps(self, Y: Any, name: str, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
        """The outputs, and which cells are missing."""
        table = np.array(dense(_convert(Y, name, (np.float64,), 0)), order="C")
        gaps = np.isnan(table)
        if not all_finite(table[~gaps]):
            check_table(np.where(gaps, 0, table) if gaps.any() else Y, name, ndim=0)
        if gaps.any() and not isinstance(loss, Squared | SeparableLoss | Quantiles):
            raise refuse_gaps(gaps.reshape(len(gaps), -1), Y, name, self.loss, _CELLWISE)
        return table, gaps

    def check_candidates(self, Z: Any, name: str = "candidates") -> Array:
        batch = super().check_candidates(Z, name)
        if self.region_ is not None:
            outside = ~self.region_.contains(batch.reshape(len(batch), -1))
            refuse_rows(outside, name, lambda row: "breaks the space's bounds or constraint. Drop it.")
        return batch

    def _fit(self, Y: Any, sample_weight: np.ndarray | None, explicit: bool) -> Array:
        require_named_alike(self.bounds, self.form_.names)
        loss, self.region_ = self.make_loss(), None
        batch, gaps = self._with_gaps(Y, "Y", loss)
        self._training, gaps = TrainingOutputs(batch, sample_weight), gaps.reshape(len(batch), -1)
        if has_gaps := bool(gaps.any()):
            batch = filled(batch.reshape(gaps.shape), gaps, sample_weight, Y).reshape(batch.shape)
            self._training = TrainingOutputs(batch, sample_weight)
        if sample_weight is not None:  # no model may hold a row of weight 0, and one stand-in would skew a grid
            batch = batch[stand_ins(np.asarray(sample_weight) == 0, sample_weight, "Y")]
        if isinstance(loss, Quantiles):
            loss.levels = [self._on_grid(level, batch, sample_weight, explicit, has_gaps) for level in loss.levels]
            # Several numbers do not fit in a frame's cell, but dates stay dates.
            are_times = all(np.dtype(column.plain).kind in "mM" for column in self.form_.columns)
            self.form_ = Form(names=self.form_.names, columns=self.form_.columns[:are_times])
        loss = self._on_grid(loss, batch, sample_weight, explicit, has_gaps)
        if has_gaps and loss.anchored:
            raise refuse_gaps(gaps, Y, "Y", self.loss, "'squared', or no constraint")
        self.loss_ = fittable(loss, explicit or has_gaps).fit(batch)
        T = self.loss_.encode(batch)
        if has_gaps:
            grid = loss.levels[0] if isinstance(loss, Quantiles) else loss
            T = blanked(T, gaps, grid.cells if isinstance(grid, Gridded) else np.arange(gaps.shape[1]))
        if isinstance(self.loss_, RealLoss) and (self.bounds is not None or self.constraint is not None):
            rows = self._training.batch.reshape(len(self._training.rows), -1)
            self.region_ = make_region(self.loss_, self.constraint, rows, self.bounds is not None)
        return T

    def _on_grid(self, loss: Any, batch: np.ndarray, weights: Any, explicit: bool, has_gaps: bool) -> Loss:
        """The loss with a finite encoding, if it needs one or gains from one."""
        if not isinstance(loss, SeparableLoss) or self.constraint is not None:
            return loss
        if self._narrow and isinstance(loss, Pinball) and self.bounds is None:
            loss._bounds = _short_of_strays(batch, weights)
        if explicit:
            return Gridded(loss, _FEW_KNOTS)
        n, d = len(batch), batch[0].size
        if has_gaps:
            return Gridded(loss, max(_KNOTS, _EXACT_ENTRIES // (n * d)))
        may_gain = self._narrow and isinstance(loss, Pinball) and n * n > _EXACT_ENTRIES
        is_wide = may_gain and len(distinct(batch)[0]) > max(_EXACT_ENTRIES // n, d * _KNOTS)
        return Gridded(loss, _KNOTS) if is_wide else loss

    @cached_property
    def decoder_(self) -> Decoder:
        if self.region_ is None:
            return self.loss_.decoder(self._training)
        if isinstance(self.region_, Points):
            return AmongCandidates(PrunedSearch(self.loss_, self.region_.loss.shaped(self.region_.points)))
        return _WithinRegion(self.region_.loss, self._training, self.region_)


def _short_of_strays(batch: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Bounds that keep each coordinate from its gross outliers, if they are too few to estimate a quantile from.

    Kernel ridge gives single rows large weights, so nearby queries would get such a value as their quantile.
    """
    table = batch.reshape(len(batch), -1)
    gaps, most = table - outlier_clipper(table)(table), max(2, len(table) // 500)
    rows = np.ones(len(table)) if weights is None else np.maximum(weights / np.mean(weights), 1)
    usual, counts = np.ma.array(table, mask=gaps != 0), [rows @ (side * gaps > 0) for side in (-1, 1)]
    is_low, is_high = ((count > 0) & (count <= most) for count in counts)
    return np.where(is_low, usual.min(axis=0), -np.inf), np.where(is_high, usual.max(axis=0), np.inf)


class _WithinRegion(NumericDecoder):
    """Minimises over a `Region`, whose own points stand in for the training outputs."""

    @cached_property
    def alternatives(self) -> CandidateSearch:
        outputs = self.training.distinct
        return self.search(self.loss.shaped(self.solver.samples(outputs.reshape(len(outputs), -1)))).without_repeats()
