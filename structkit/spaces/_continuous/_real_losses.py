"""Losses on real outputs that add up over the coordinates, each of which is decoded alone."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from ... import _jit
from ..._backend._batches import distinct
from ..._base import Array, IncompatibleError, check_number
from ..._saving import saves
from .._decode._answers import Decoded
from .._decode._candidates import CandidateSearch, TrainingOutputs
from .._decode._decoder import Decoder
from .._loss import Loss
from .._space import holds_any_reals
from ._base import NumericDecoder, NumericLoss, check_bounds
from ._descent import Box
from ._means import MeanLoss
from ._piecewise import Knots
from ._quantiles import Quantiles
from ._weights import rescaled

__all__ = ["Cauchy", "Huber", "Pinball"]

_GIVE_BOUNDS = ", or give finite bounds"
_LARGEST_SCAN = 10**9
# Terms in a table of losses that takes about a millisecond.
_CHEAP_TABLE = 2**18


@saves("_bounds", "box_", "shape_", "is_slowed")
class RealLoss(NumericLoss):
    """A loss on real outputs whose `decode` keeps within the ``bounds`` of its space."""

    _bounds: Any = None
    #: Spaces with fewer outputs do not use its decoder.
    _decodes_any_reals = True
    #: Whether a constraint makes each query a slow search of its own.
    is_slowed = False

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return 2 if self.is_slowed else self.free_block()

    @property
    def limits(self) -> Box:
        """The space's bounds. The ``box_`` that `decode` searches may be smaller."""
        return self.box_

    def free_block(self) -> int:
        """The `decode_block` without a constraint."""
        return Loss.decode_block

    def within(self, space: Any) -> Self:
        self._bounds = getattr(space, "bounds", None)
        return self

    def fit(self, Y: Array) -> Self:
        self.shape_, self.box_ = Y.shape[1:], check_bounds(self._bounds, Y.shape[1:])
        return super().fit(Y)

    def gradient(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        """The gradient of each pair's loss in the prediction. All three have shape (n, d)."""
        raise NotImplementedError

    def decoder(self, training: TrainingOutputs) -> Decoder:
        return _WithinBox(self, training)

    def shaped(self, rows: np.ndarray) -> np.ndarray:
        """Rows of coordinates as a batch of outputs."""
        return rows.reshape(len(rows), *self.shape_)

    def _check_loaded(self) -> None:
        if "box_" in vars(self):  # a sweep needs a point within the bounds
            check_bounds(self.box_, self.box_.low.shape)


class _WithinBox(NumericDecoder):
    """Its alternatives keep to the limits that its best output does."""

    @cached_property
    def alternatives(self) -> CandidateSearch:
        rows = self.training.distinct.reshape(len(self.training.distinct), -1)
        inside = self.loss.limits.clip(rows)
        return self.search(self.loss.shaped(inside[distinct(inside)[0]]))


class Squared(RealLoss, MeanLoss):
    """``||y - z||**2``."""

    #: The power of the error at which the loss grows.
    _degree = 2

    def decode(self, G: np.ndarray) -> Array:
        box, (sums, totals) = self.box_, self.sums(G)
        if not box.is_finite:
            return self.shaped(box.clip(self.means(G, _GIVE_BOUNDS)))
        # Without a positive sum the risk is concave, and least at an end.
        ends = np.where(totals * (box.low + box.high) < 2 * sums, box.high, box.low)
        return self.shaped(box.clip(np.divide(sums, totals, out=ends, where=totals > 0)))


class SeparableLoss(RealLoss):
    """The sum over the coordinates of a function of ``y - z``."""

    def penalty(self, residuals: np.ndarray) -> np.ndarray:
        """The loss of each residual ``y - z``."""
        raise NotImplementedError

    def plan(self, values: np.ndarray, low: float, high: float) -> Any:
        """What `minimise` needs for a coordinate whose anchors have these values."""
        raise NotImplementedError

    def minimise(self, G: np.ndarray, totals: np.ndarray, plan: Any) -> Decoded:
        """The best value of one coordinate for each query, from `rescaled` weights and their sums."""
        raise NotImplementedError

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return np.einsum("ij->i", self.penalty(Y_true - Y_pred).reshape(len(Y_true), -1))

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        columns = zip(Y.reshape(len(Y), -1).T, Z.reshape(len(Z), -1).T, strict=True)
        return sum((self.penalty(y[:, None] - z) for y, z in columns), np.zeros((len(Y), len(Z))))

    def free_block(self) -> int:
        return min(max(2**19 // self.anchors_.size, 8), 256)

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        self._plans  # noqa: B018 (bad parameters are refused here, not at the first prediction)
        return self

    @cached_property
    def _plans(self) -> list[Any]:
        columns = np.ascontiguousarray(self.anchors_.reshape(len(self.anchors_), -1).T, dtype=np.float64)
        return list(map(self.plan, columns, *self.box_))

    def decode(self, G: np.ndarray) -> Decoded:
        G, totals = rescaled(G, None if self.box_.is_finite else _GIVE_BOUNDS)
        outputs, exact, converged = np.empty((len(G), len(self._plans))), True, True
        for column, plan in enumerate(self._plans):
            found = self.minimise(G, totals, plan)
            outputs[:, column], exact, converged = found.outputs, exact & found.exact, converged & found.converged
        return Decoded(self.shaped(outputs), exact, converged)


class PiecewiseLoss(SeparableLoss):
    """A separable loss of linear and quadratic pieces, whose risk one sweep along the line finds at every candidate."""

    def _ramp(self, values: np.ndarray, side: int) -> list[tuple[np.ndarray, Any, Any]]:
        """The `Knots` of the loss of predictions above these values, or with ``side=-1`` of its mirror image."""
        raise NotImplementedError

    def _avoids_table(self, q: int, c: int) -> bool:
        u, d = len(self.anchors_), len(self._plans)
        # In multiply-adds of a matrix product, a step of a sweep costs about 60 and a term of the table about 50.
        return u * c * d > _CHEAP_TABLE and 60 * q * d * (u + c) < u * c * (q + 50 * d)

    def _contenders(self, Z: Array) -> Callable[[np.ndarray, int], np.ndarray]:
        # Each side is summed from its own end, so that a far outlier costs no digits.
        adders = [
            Knots(self._ramp(side * y, side), (side * z).min(), np.inf).adder(side * z)
            for y, z in zip(self.anchors_.reshape(len(self.anchors_), -1).T, Z.reshape(len(Z), -1).T, strict=True)
            for side in (1, -1)
        ]

        def risks(G: np.ndarray, k: int) -> np.ndarray:
            out, starts = np.zeros((len(G), len(Z))), np.zeros((len(G), 3))
            for add in adders:
                add(G, starts, out)
            return out

        return risks


class Pinball(PiecewiseLoss):
    """``max(quantile * (y - z), (quantile - 1) * (y - z))``, whose minimiser is a conditional quantile.

    Decoding is exact for signed weights, and costs ``O(u)`` a coordinate for ``u`` distinct training outputs.

    Parameters
    ----------
    quantile : float or sequence of floats, default=0.5
        Strictly between 0 and 1. With several, the loss is their mean, and predictions gain a last axis with an entry
        for each: (q, 3) for three quantiles of one target. They never cross.
        For one target they are an array, also if it came in a frame. They take ``bounds``, but no ``constraint``.

    Examples
    --------
    >>> from structkit.spaces import Reals
    >>> Reals(Pinball(0.7)).aggregate([1, 2, 3, 4], [[0.25] * 4])
    array([3.])
    >>> Reals(Pinball([0.1, 0.7])).aggregate([1, 2, 3, 4], [[0.25] * 4])
    array([[1., 3.]])
    """

    def __init__(self, quantile: Any = 0.5) -> None:
        self.quantile = quantile

    def within(self, space: Any) -> Any:
        quantiles: Any = getattr(self, "quantile", 0.5)
        if np.ndim(quantiles) != 1 or not len(quantiles):
            return super().within(space)
        if not holds_any_reals(space):
            raise IncompatibleError(
                f"Several quantiles are no output of {type(space).__name__}. Give one, or use Reals."
            )
        places = np.argsort(np.argsort(quantiles, kind="stable")).tolist()
        return Quantiles([Pinball(quantile).within(space) for quantile in quantiles], places)

    def _slopes(self) -> tuple[float, float]:
        """The slopes in ``z``, below and above ``y``."""
        quantile = check_number(self.quantile, "quantile", high=1, strict=True)
        if quantile == 1:
            raise ValueError("quantile must be below 1, where the loss has no least minimiser. Use 0.999.")
        return -quantile, 1 - quantile

    def penalty(self, residuals: np.ndarray) -> np.ndarray:
        below, above = self._slopes()
        return np.maximum(-below * residuals, -above * residuals) + 0.0

    def gradient(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return np.where(Y_pred < Y_true, *self._slopes()) * (Y_pred != Y_true)

    def plan(self, values: np.ndarray, low: float, high: float) -> Knots:
        below, above = self._slopes()
        return Knots([(values, above - below, 0.0)], low, high)

    def _ramp(self, values: np.ndarray, side: int) -> list[tuple[np.ndarray, Any, Any]]:
        return [(values, side * self._slopes()[side > 0], 0.0)]

    def minimise(self, G: np.ndarray, totals: np.ndarray, plan: Knots) -> Decoded:
        return Decoded(plan.minimise(G, self._slopes()[0] * totals, np.zeros(len(G)), 1.0))


class Absolute(Pinball):
    """``|y - z|``, whose minimiser is a conditional median."""

    def __init__(self) -> None:
        pass

    def _slopes(self) -> tuple[float, float]:
        return -1.0, 1.0


class Huber(PiecewiseLoss):
    """``r**2 / 2`` where ``|r| <= delta`` and ``delta * (|r| - delta / 2)`` beyond, for ``r = y - z``.

    Decoding is exact for signed weights, and costs ``O(u)`` a coordinate for ``u`` distinct training outputs.

    Parameters
    ----------
    delta : float, default=1.0
        The residual beyond which a point pulls no harder, in the units of ``y``.

    Examples
    --------
    >>> from structkit.spaces import Reals
    >>> Reals(Huber(1.0)).aggregate([0, 0, 100], [[1, 1, 1]])
    array([0.5])
    """

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = delta

    def penalty(self, residuals: np.ndarray) -> np.ndarray:
        sizes = np.abs(residuals)
        inner = np.minimum(sizes, check_number(self.delta, "delta", strict=True))
        return inner * (sizes - inner / 2)

    def gradient(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return np.clip(Y_pred - Y_true, -self.delta, self.delta)

    def plan(self, values: np.ndarray, low: float, high: float) -> Knots:
        delta = check_number(self.delta, "delta", strict=True)
        enter, leave = values - delta, values + delta
        # Around a huge value, rounding narrows the quadratic piece. A jump supplies the slope that it then lacks.
        return Knots([(enter, 0.0, 1.0), (leave, 2 * delta - (leave - enter), -1.0)], low, high)

    def _ramp(self, values: np.ndarray, side: int) -> list[tuple[np.ndarray, Any, Any]]:
        leave = values + self.delta
        return [(values, 0.0, 1.0), (leave, self.delta - (leave - values), -1.0)]

    def minimise(self, G: np.ndarray, totals: np.ndarray, plan: Knots) -> Decoded:
        return Decoded(plan.minimise(G, -float(self.delta) * totals, np.zeros(len(G)), self.delta))


class Cauchy(SeparableLoss):
    """``gamma * log(1 + (y - z)**2 / gamma)``. Far outliers have almost no pull.

    The risk has many local minima. Decoding scans a mesh, which has steps of ``sqrt(gamma) / 2`` near the training
    outputs and longer ones away from them, and polishes every minimum that could be the lowest. A coordinate costs
    ``O(u * c)`` for ``u`` distinct training outputs and ``c`` nodes, and ``u * c`` may be at most 1e9. Results are
    not marked exact.

    Parameters
    ----------
    gamma : float, default=1.0
        The square of the residual that pulls hardest. A few times the variance of the ordinary noise suits.

    Examples
    --------
    >>> from structkit.spaces import Reals
    >>> Reals(Cauchy(0.1)).aggregate([1.0, 1.0, 100.0], [[1, 1, 1]]).round(2)
    array([1.])
    """

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = gamma

    def penalty(self, residuals: np.ndarray) -> np.ndarray:
        gamma = check_number(self.gamma, "gamma", strict=True)
        return gamma * np.log1p(residuals**2 / gamma)

    def gradient(self, Y_true: np.ndarray, Y_pred: np.ndarray) -> np.ndarray:
        return 2 * (Y_pred - Y_true) / (1 + (Y_pred - Y_true) ** 2 / self.gamma)

    def plan(self, values: np.ndarray, low: float, high: float) -> CandidateSearch:
        coordinate = Cauchy(check_number(self.gamma, "gamma", strict=True))
        coordinate.anchors_ = values
        nodes = _mesh(values, np.sqrt(self.gamma) / 2, low, high)
        if len(nodes) * len(values) > _LARGEST_SCAN:
            raise ValueError(
                f"gamma={self.gamma:g} is tiny for outputs of deviation {values.std():.3g}: the search would pair "
                f"{len(values):,} outputs with {len(nodes):,} nodes, and the limit is {_LARGEST_SCAN:,} pairs. "
                "Raise gamma to a few times the variance of the noise, or standardise the outputs."
            )
        return CandidateSearch(coordinate, nodes)

    def free_block(self) -> int:
        return min(super().free_block(), max(1, 2**23 // max(len(plan.candidates) for plan in self._plans)))

    def minimise(self, G: np.ndarray, totals: np.ndarray, plan: CandidateSearch) -> Decoded:
        nodes, values, risks = plan.candidates, plan.loss.anchors_, plan.risk(G)
        lowest = risks.min(axis=1, keepdims=True)
        # The curvature is at most 2 where the steps are shortest, and falls as fast as their squares grow.
        rows, columns = np.nonzero(risks <= lowest + self.gamma / 8)
        around = (columns[:, None] + np.array([-1, 0, 1])).clip(0, len(nodes) - 1)
        dips = risks[rows, columns] <= risks[rows[:, None], around].min(axis=1)
        rows, brackets = rows[dips], nodes[around[dips]]
        points, converged = np.empty(len(rows)), np.empty(len(rows), dtype=bool)
        _jit.line.cauchy_minima(G, rows, values, float(self.gamma), brackets, points, converged)
        heights = np.zeros(len(rows))
        for j in np.flatnonzero(np.bincount(rows)[rows] > 1):
            heights[j] = G[rows[j]] @ self.penalty(values - points[j])
        best = np.lexsort((heights, rows))[np.flatnonzero(np.diff(rows, prepend=-1))]
        return Decoded(points[best], False, converged[best])


def _mesh(values: np.ndarray, step: float, low: float, high: float) -> np.ndarray:
    """Sorted nodes whose spacing is ``step`` near a value, and at most half the distance to the nearest elsewhere."""
    ends = [bound for bound in (low, high) if np.isfinite(bound)]
    # Signed weights can push a minimum beyond the values, but hardly by a thousand times their range.
    reach = 1e3 * (np.ptp(values) + step)
    cells, nodes = np.unique(np.floor(values / step)), [np.array(ends)]
    while step < reach:
        nodes.append(np.unique(cells[:, None] + np.arange(-4, 6)) * step)
        cells, step = np.unique(np.floor(cells / 2)), 2 * step
    return np.unique(np.concatenate(nodes).clip(low, high))
