"""A user's smooth loss on real outputs, minimised on a box."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ..._base import Array
from ...parallel import spans
from .._decode._answers import Decoded
from .._decode._candidates import CandidateSearch
from .._loss import FunctionLoss
from ._base import check_bounds, evenly
from ._descent import Box, descend, differences
from ._real_losses import RealLoss
from ._weights import rescaled

__all__ = ["Smooth"]

_SCATTERED, _TRAINING_STARTS = 257, 64
_DESCENTS = 3
_ENTRIES_PER_CALL = 2**15


class Smooth(RealLoss):
    """A smooth loss given on whole batches, which is far faster than a function of single outputs.

    Decoding scores points spread over a box, and descends from the best, and from up to two more that may lie in
    other basins. A side of the box that the space's ``bounds`` leave open is that of the training outputs. The
    result is a local minimum. A step evaluates the loss on each pair of a query and an output of non-zero weight.

    Parameters
    ----------
    function : callable
        ``function(Y_true, Y_pred)``: the loss of each row, shape (n,). It must be finite on the box, which a
        ``constraint`` may leave on a side without a bound.
    derivative : callable, optional
        ``derivative(Y_true, Y_pred)``: the gradient in each prediction, in the shape of ``Y_pred``. By default
        central differences, which take two more calls for each coordinate.

    Examples
    --------
    >>> from structkit.spaces import Reals
    >>> gamma_deviance = Smooth(lambda true, pred: true / pred - np.log(true / pred) - 1)
    >>> Reals(gamma_deviance, bounds=(0.1, 10)).aggregate([1.0, 4.0], [[0.5, 0.5]]).round(5)
    array([2.5])
    """

    can_draft = True
    _takes_batches = True

    def __init__(self, function: Callable[..., Any], derivative: Callable[..., Any] | None = None) -> None:
        self.function = function
        self.derivative = derivative

    def free_block(self) -> int:
        return int(np.clip(2**12 // self.anchors_.size, 2, 32))

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        losses = np.asarray(self.function(Y_true, Y_pred), dtype=np.float64)
        if losses.size != len(Y_true):
            raise ValueError(
                f"Smooth's function must return one loss for each of its {len(Y_true)} rows; got shape "
                f"{losses.shape}. Sum over axis=1."
            )
        return losses.ravel()

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        rows = self.anchors_.reshape(len(self.anchors_), -1)
        seen = self.box_.clip(np.array([rows.min(axis=0), rows.max(axis=0)]))
        self.box_ = box = Box(*np.where(np.isfinite(self.box_), self.box_, seen))
        # Wide bounds say nothing of the loss's scale, unless the outputs say even less.
        self.widths_ = np.where(seen[1] > seen[0], seen[1] - seen[0], box.high - box.low)
        return self

    @cached_property
    def limits(self) -> Box:
        return check_bounds(self._bounds, self.shape_)

    @property
    def _units(self) -> np.ndarray:
        return np.where(self.widths_ > 0, self.widths_, 1.0)

    @cached_property
    def _starts(self) -> CandidateSearch:
        """Points spread over the box, and some of the anchors."""
        box, rows = self.box_, self.anchors_.reshape(len(self.anchors_), -1)
        scattered = box.low + (box.high - box.low) * _scattered(rows.shape[1])
        starts = box.clip(np.vstack([scattered, rows[evenly(len(rows), _TRAINING_STARTS)]]))
        return CandidateSearch(self, self.shaped(np.unique(starts, axis=0)))

    def gradient(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        true = self.shaped(Y_true)
        if self.derivative is None:
            return differences(lambda Z: self(true, self.shaped(Z)), Y_pred, self.box_, 1e-6 * self._units)
        gradients = np.asarray(self.derivative(true, self.shaped(Y_pred)), dtype=np.float64)
        if gradients.shape != true.shape:
            raise ValueError(f"Smooth's derivative must return shape {true.shape}; got {gradients.shape}.")
        return gradients.reshape(Y_pred.shape)

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        G, box, rows = rescaled(G)[0], self.box_, np.arange(len(G))
        if draft and not self._takes_batches:  # even one step would call Python for every pair
            return Decoded(self._starts.choose(G).outputs, False, False)
        risks = self._starts.risk(G)
        starts = self._starts.candidates.reshape(risks.shape[1], -1)
        # Steps count in widths, so that coordinates in different units descend alike.
        widths = self._units
        relief = np.maximum(np.quantile(risks, 0.25, axis=1) - risks.min(axis=1), 1e-12 * np.abs(risks).max(axis=1))
        rates = 0.02 / np.maximum(relief, 1e-280)

        def objective(rows: np.ndarray, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            values, gradients, sizes = weighted_losses(self, G, rows, Z)
            return values, box.free(Z, gradients) * widths, sizes + 1e-3 * relief[rows]

        run = partial(descend, objective, partial(box.move, units=widths), tolerance=1e-12, draft=draft)
        found = run(starts[risks.argmin(axis=1)], rates)
        rivals = np.where(_dips(starts / widths, risks), risks, np.inf)
        rivals[rows, risks.argmin(axis=1)] = np.inf
        for _ in range(0 if draft else _DESCENTS - 1):
            if len(open_rows := np.flatnonzero(rivals.min(axis=1) < found.values + relief)):
                chosen = rivals[open_rows].argmin(axis=1)
                found.improve(open_rows, run(starts[chosen], rates[open_rows], rows=open_rows))
                rivals[open_rows, chosen] = np.inf
        return Decoded(self.shaped(found.points), False, found.converged)


class SmoothFunction(Smooth):
    """A smooth loss given as ``function(true, predicted)`` on single outputs."""

    _takes_batches = False

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return super().__call__(Y_true, Y_pred) if self._takes_batches else FunctionLoss(self.function)(Y_true, Y_pred)

    def fit(self, Y: Array) -> Self:
        self._takes_batches = False
        self._takes_batches = self._works_on_arrays(super().fit(Y)._starts.candidates)
        return self

    def _works_on_arrays(self, starts: np.ndarray) -> bool:
        """Most formulas on scalars work on arrays unchanged, and then run a hundred times faster."""
        if starts.ndim > 1 or len(starts) == 1:
            return False
        true = np.resize(self.anchors_, len(starts))
        with np.errstate(all="ignore"):
            singly = self(true, starts)
            try:
                together = np.asarray(self.function(true.copy(), starts.copy()), dtype=np.float64)
            except Exception:  # such as a branch on the sign of the residual
                return False
        return together.shape == singly.shape and np.allclose(together, singly, 1e-12, 0)


def weighted_losses(
    loss: RealLoss, G: np.ndarray, rows: np.ndarray, Z: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An `Objective`: the risk of each row of ``Z`` under an anchored loss and the weights ``G[rows]``."""
    anchors = loss.anchors_.reshape(len(loss.anchors_), -1)
    values, sizes, gradients = np.zeros(len(Z)), np.zeros(len(Z)), np.zeros(Z.shape)
    for span in spans(len(Z), max(1, _ENTRIES_PER_CALL // anchors.size)):
        weights = G[rows[span]]
        if len(used := np.flatnonzero(weights.any(axis=0))):
            weights = weights[:, used]
            true, predicted = np.tile(anchors[used], (len(weights), 1)), np.repeat(Z[span], len(used), axis=0)
            terms = weights * loss(loss.shaped(true), loss.shaped(predicted)).reshape(weights.shape)
            values[span], sizes[span] = terms.sum(axis=1), np.abs(terms).sum(axis=1)
            gradients[span] = (weights[:, None] @ loss.gradient(true, predicted).reshape(*weights.shape, -1))[:, 0]
    return values, gradients, sizes


def _scattered(d: int) -> np.ndarray:
    """Points spread over the unit cube: a grid while that has several to a side, else a seeded sample."""
    if d > 3:
        return np.random.default_rng(0).uniform(size=(_SCATTERED, d))
    side = round(_SCATTERED ** (1 / d))
    return np.indices([side] * d).reshape(d, -1).T / (side - 1)


def _dips(points: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """Which points have no higher risk than their nearest neighbours, for each query."""
    if points.shape[1] == 1:
        neighbours = (np.arange(len(points))[:, None] + np.array([-1, 1])).clip(0, len(points) - 1)
    else:
        points = points - points[0]
        neighbours = np.argsort((points**2).sum(axis=1) - 2 * points @ points.T, axis=1)[:, :9]
    return risks <= risks[:, neighbours].min(axis=2)
