"""Optimal transport between histograms: exact on a line, entropic for any ground cost."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from ... import _jit
from ..._base import Array, IncompatibleError, check_number
from ...parallel import Rows, even_block
from .._decode._answers import Decoded
from ._base import NumericLoss, check_table
from ._piecewise import Knots
from ._sinkhorn import Transport
from ._weights import normalised

__all__ = ["Wasserstein"]

# Terms of the loss that are cheaper than a sweep: in a table that is kept, and in pairs that are not.
_CHEAP_TABLE, _CHEAP_PAIRS = 2**20, 2**14
# A sweep's rounding grows with the square of the widest gap between bins, and would drown moves this much shorter.
_UNEVEN = 1e3


class Wasserstein(NumericLoss):
    """The least cost of moving the mass of a histogram ``y`` to make a histogram ``z``.

    Without a ``cost`` the bins lie on a line, and the loss is the squared 2-Wasserstein distance. Decoding is exact
    for signed weights, and costs ``O(u * m)`` a query for ``u`` distinct training outputs of ``m`` bins.

    With a ``cost`` the loss is the least ``<cost, P> + epsilon * KL(P || y 1' / m)`` over the plans ``P`` from ``y``
    to ``z``. The entropy blurs predictions, and the loss of ``y`` for itself is not 0. Decoding takes Sinkhorn
    iterations of ``O(u * m**2)``. It is exact when no weight is negative, and otherwise finds a stationary point.
    Candidates take a whole table of losses, unless the weights are sparse.
    Either way the weights must have a positive sum.

    Parameters
    ----------
    cost : array of shape (m, m), optional
        The cost of moving a unit of mass from a true bin (row) to a predicted bin (column).
    epsilon : float, optional
        The weight of the entropy, in the units of ``cost``. By default 1% of its range, or a tenth of the typical
        cost of moving to the nearest bin if that is more. Smaller is sharper and slower, and may not converge.
    support : array of shape (m,), optional
        The increasing positions of the bins on the line; by default 0, 1, 2, ...

    Examples
    --------
    >>> from structkit.spaces import Simplex
    >>> Simplex(Wasserstein(support=[0, 1, 5])).evaluate([[1, 0, 0]], [[0, 0.5, 0.5]])
    array([13.])
    >>> ring = [[0, 1, 4, 1], [1, 0, 1, 4], [4, 1, 0, 1], [1, 4, 1, 0]]
    >>> Simplex(Wasserstein(ring)).aggregate([[1, 0, 0, 0], [0, 0, 1, 0]], [[0.5, 0.5]]).round(2)
    array([[0. , 0.5, 0. , 0.5]])
    """

    can_draft = True

    def __init__(self, cost: Any = None, *, epsilon: float | None = None, support: Any = None) -> None:
        self.cost = cost
        self.epsilon = epsilon
        self.support = support

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return max(1, (2**19 if self.cost is None else 2**13) // self.anchors_.size)

    def _positions(self, m: int) -> np.ndarray:
        if self.epsilon is not None:
            raise IncompatibleError("epsilon needs a cost: on the line the distance is exact. Give one or drop it.")
        if self.support is None:
            return np.arange(float(m))
        positions = check_table(self.support, "support", ndim=0)
        if positions.shape != (m,) or (np.diff(positions) <= 0).any():
            raise ValueError(f"support must hold {m} increasing numbers, one per bin; got {self.support!r}.")
        return positions - positions[0]

    def _transport(self, m: int) -> Transport:
        if self.support is not None:
            raise IncompatibleError("Give support, for bins on a line, or cost, but not both.")
        cost = check_table(self.cost, "cost")
        if cost.shape != (m, m):
            raise ValueError(f"cost has shape {cost.shape}, but the histograms have {m} bins. Give ({m}, {m}).")
        # With less than a tenth of a step between neighbours, bins barely exchange mass and Sinkhorn stalls.
        steps = np.diff(np.sort(cost, axis=1)[:, :2]).sum(axis=1)
        default = float(max(0.01 * np.ptp(cost), 0.1 * np.median(steps))) or 1.0
        return Transport(cost, default if self.epsilon is None else check_number(self.epsilon, "epsilon", strict=True))

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        m = Y_true.shape[1]
        if self.cost is not None:
            return Rows(Y_true, Y_pred).map(self._transport(m).losses, max(1, 2**14 // m))
        out = np.empty(len(Y_true))
        _jit.quantiles.distances(_cumulative(Y_true), _cumulative(Y_pred), self._positions(m), out)
        return out

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        self._plan  # noqa: B018 (bad parameters are refused here, not at the first prediction)
        return self

    @cached_property
    def _plan(self) -> Any:
        """The `Transport`, or on a line: the sorted steps of all quantile functions, and the edges of the bins."""
        m = self.anchors_.shape[1]
        if self.cost is not None:
            return self._transport(m)
        positions, levels = self._positions(m), _cumulative(self.anchors_)[:, :-1].ravel()
        order, gaps = levels.argsort(), np.diff(positions)
        owners, bins = np.divmod(order, max(m - 1, 1))
        return levels[order], owners, gaps[bins], np.r_[-np.inf, positions[:-1] + gaps / 2, np.inf]

    def _avoids_table(self, q: int, c: int) -> bool:
        u, m = self.anchors_.shape
        # In multiply-adds of a matrix product, a step of a sweep costs about 60 and a term of the table about 100.
        return u * c * m > _CHEAP_TABLE and 60 * q * m * (u + c) < u * c * (q + 100 * m) and self._can_sweep(m)

    def _can_sweep(self, m: int) -> bool:
        if self.support is None:
            return self.cost is None
        gaps = np.diff(self._positions(m))
        return bool(gaps.max(initial=0) <= _UNEVEN * gaps.min(initial=np.inf))

    def _contenders(self, Z: Array) -> Callable[[np.ndarray, int], np.ndarray]:
        """The loss is a squared distance of quantile functions, whose cross term is linear in their weighted sum."""
        Y, positions = self.anchors_, self._positions(Z.shape[1])
        levels, owners, jumps, _ = self._plan
        knots = Knots([(levels, jumps, 0.0)], 0.0, np.inf)
        knots.owners[1:] = owners
        # The integral of that sum, up to each level where a candidate's own function rises.
        add = knots.adder(_cumulative(Z).T[:-1], 2 * np.diff(positions))
        true, own = Y @ (positions * (positions - 2 * positions[-1])), Z @ positions**2

        def risks(G: np.ndarray, k: int) -> np.ndarray:
            add(G, np.zeros((len(G), 3)), out := (G @ true)[:, None] + G.sum(axis=1)[:, None] * own)
            return out

        return risks

    def paired_risk(self, G: np.ndarray, Z: Array) -> np.ndarray:
        if G.size * Z.shape[1] < _CHEAP_PAIRS or not self._can_sweep(Z.shape[1]):
            return super().paired_risk(G, Z)
        return Rows(G, Z).map(lambda rows, own: self._contenders(own)(rows, 1).diagonal(), even_block(len(G), 64))

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        G = normalised(G)
        if self.cost is not None and draft:
            return Decoded(np.array([self._plan.draft(self.anchors_, row) for row in G]), False, False)
        if self.cost is not None:
            outputs, converged = zip(*(self._plan.barycentre(self.anchors_, row) for row in G), strict=True)
            return Decoded(np.array(outputs), np.array(converged) & (G.min(axis=1) >= 0), np.array(converged))
        # Rounding the best monotone quantile function to the nearest bins gives the best one on the bins.
        out = np.zeros((len(G), self.anchors_.shape[1]))
        _jit.quantiles.barycentres(G, *self._plan, out)
        return Decoded(out)


def _cumulative(Y: np.ndarray) -> np.ndarray:
    """The cumulative sums of each row, which end at exactly 1."""
    sums = np.ascontiguousarray(Y, np.float64).cumsum(axis=1)
    return sums / sums[:, -1:]
