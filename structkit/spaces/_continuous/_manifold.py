"""A user's own manifold, given by its exponential and logarithmic maps."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ... import _jit
from ..._base import Array
from ..._data._validation import all_finite
from ...parallel import Rows, spans
from .._decode._answers import Decoded
from .._decode._times import times
from .._loss import Loss
from ._base import ContinuousSpace, NumericLoss, check_arrays, evenly, squared_lengths
from ._descent import Minima, descend, restart
from ._weights import normalised

__all__ = ["Manifold"]

# Other basins are sought among this many anchors, and this many midpoints of pairs of them.
_LANDMARKS, _MIDPOINTS = 16, 64
_ENTRIES_PER_CALL = 2**16


class Manifold(ContinuousSpace):
    """Points of any Riemannian manifold, as arrays of one shape. The loss is ``||log(z, y)||**2``.

    Decoding descends from the training output of greatest weight, with the line search of `Sphere` and `SPD`, and
    again wherever the risk at 80 fixed points hints at a better basin. A step calls ``log`` on the pairs of a query
    and an output of non-zero weight. The result is a local minimum. The weights must have a positive sum.
    Override ``check`` to refuse points off the manifold. Candidates take a whole table of losses, as `Smooth`'s do.

    Parameters
    ----------
    exp : callable
        ``exp(Z, V)``: where the geodesic from ``Z[i]`` with velocity ``V[i]`` ends, for each row ``i``.
    log : callable
        ``log(Z, Y)``: the velocity of the shortest geodesic from ``Z[i]`` to ``Y[i]``. Write velocities in
        coordinates whose Euclidean length is the geodesic's.

    Examples
    --------
    Positive numbers, with distances measured by ratio:

    >>> positive = Manifold(exp=lambda Z, V: Z * np.exp(V), log=lambda Z, Y: np.log(Y / Z))
    >>> positive.aggregate([[1.0], [100.0]], [[0.5, 0.5]]).round(6)
    array([[10.]])
    """

    def __init__(self, exp: Callable[..., Any], log: Callable[..., Any]) -> None:
        self.exp = exp
        self.log = log

    def make_loss(self) -> Loss:
        for name, function in (("exp", self.exp), ("log", self.log)):
            if not callable(function):
                raise ValueError(f"{name} must be a function of two batches; got {function!r}.")
        return SquaredGeodesic(self.exp, self.log)

    def check(self, Y: Any, name: str = "Y") -> Array:
        return check_arrays(Y, name)


class SquaredGeodesic(NumericLoss):
    """The squared length of ``log(z, y)``."""

    can_draft = True

    def __init__(self, exp: Callable[..., Any], log: Callable[..., Any]) -> None:
        self.exp = exp
        self.log = log

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return min(max(_ENTRIES_PER_CALL // self.anchors_.size, 2), 64) * 2

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return squared_lengths(_velocities(self.log, Y_pred, Y_true))

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        def columns(points: np.ndarray) -> np.ndarray:
            return squared_lengths(self._from_each(points, Y)).reshape(len(points), -1)

        return Rows(Z).fill(columns, max(1, _ENTRIES_PER_CALL // Y.size), len(Y)).T

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        first = self.anchors_[:1]
        self.velocity_shape_ = np.shape(self.log(first.copy(), first.copy()))[1:]
        # Maps of the wrong shapes are refused here, not at the first prediction.
        with np.errstate(all="ignore"):
            self._move(first.copy(), self._from_each(first, first))
        return self

    @cached_property
    def _landmarks(self) -> tuple[np.ndarray, np.ndarray]:
        """The points at which other basins are sought, and their losses. Drafts never ask."""
        chosen = self.anchors_[evenly(len(self.anchors_), _LANDMARKS)]
        pairs = np.array(np.triu_indices(len(chosen)))
        starts, ends = chosen[pairs[:, evenly(pairs.shape[1], _MIDPOINTS)]]
        # Far apart, the maps may have no value. Such a landmark is of no use, and no fault.
        with np.errstate(all="ignore"):
            points = self._move(starts, _velocities(self.log, starts.copy(), ends) / 2)[0]
            points = np.concatenate([chosen, points[np.isfinite(points).reshape(len(points), -1).all(axis=1)]])
            table = self.pairwise(self.anchors_, points)
        usable = slice(None) if all_finite(table) else np.isfinite(table).all(axis=0)
        return points[usable], table[:, usable]

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        G, queries = normalised(G), np.arange(len(G))
        objective = partial(self._objective, G)

        def run(rows: np.ndarray, starts: np.ndarray) -> Minima:
            # Without parallel transport, only the gradient itself is sure to be tangent.
            return descend(objective, self._move, starts, 0.5, rows=rows, memory=0, draft=draft)

        found = run(queries, self.anchors_[G.argmax(axis=1)])
        if not all_finite(found.values):
            raise ValueError("log gives NaN or infinity between training outputs. log(Z, Z) must be 0.")
        if not draft and len(self._landmarks[0]):
            landmarks, losses = self._landmarks

            def distances(points: np.ndarray) -> np.ndarray:
                return np.ascontiguousarray(self.pairwise(points, landmarks))

            # Basins are often as steep as flat ground and close together, so a slight hint is enough.
            with np.errstate(all="ignore"):
                restart(found, queries, times(G, losses), np.full(len(G), 2.0), landmarks, distances, run)
        return Decoded(found.points, False, found.converged)

    def _move(self, Z: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved = np.asarray(self.exp(Z, steps.reshape(len(Z), *self.velocity_shape_)), dtype=np.float64)
        if moved.shape != Z.shape:
            raise ValueError(f"exp must return one point per row, shape {Z.shape}; got {moved.shape}.")
        return moved, steps

    def _from_each(self, Z: np.ndarray, Y: np.ndarray) -> np.ndarray:
        """The velocities from each of ``Z`` in turn to all of ``Y``."""
        return _velocities(self.log, Z.repeat(len(Y), axis=0), Y[None].repeat(len(Z), axis=0).reshape(-1, *Y.shape[1:]))

    def _objective(self, G: np.ndarray, rows: np.ndarray, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        sums = np.zeros((len(Z), 2 + math.prod(self.velocity_shape_)))
        for span in spans(len(Z), max(1, _ENTRIES_PER_CALL // self.anchors_.size)):
            weights = G[rows[span]]
            if weights.all():
                velocities = self._from_each(Z[span], self.anchors_)
            else:
                queries, anchors = weights.nonzero()
                velocities = _velocities(self.log, Z[span].take(queries, 0), self.anchors_.take(anchors, 0))
            if velocities.shape[1] != sums.shape[1] - 2:
                raise ValueError(f"log must return velocities of one shape, {self.velocity_shape_}.")
            _jit.descent.add_velocities(weights, velocities, sums[span])
        return sums[:, 0], sums[:, 2:], sums[:, 1] + 1e-16 * squared_lengths(Z.reshape(len(Z), -1))


def _velocities(log: Callable[..., Any], Z: np.ndarray, Y: np.ndarray) -> np.ndarray:
    velocities = np.asarray(log(Z, Y), dtype=np.float64, order="C")
    if velocities.shape[:1] != Z.shape[:1]:
        raise ValueError(f"log must return one velocity for each of its {len(Z)} rows; got {velocities.shape}.")
    return velocities.reshape(len(Z), -1)
