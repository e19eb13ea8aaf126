"""A user's own manifold, given by its exponential and logarithmic maps."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from .._base import Array
from ..parallel import spans
from ._continuous import ContinuousSpace, check_arrays, evenly
from ._descent import Minima, descend, restart
from ._loss import Decoded, Loss
from ._weights import normalised

__all__ = ["Manifold"]

_STARTS = 4
# Other basins are sought among this many anchors, and this many midpoints of pairs of them.
_LANDMARKS, _MIDPOINTS = 16, 64
_ENTRIES_PER_CALL = 2**18


class Manifold(ContinuousSpace):
    """Points of any Riemannian manifold, as arrays of one shape. The loss is ``||log(z, y)||**2``.

    Decoding descends from the best of the four training outputs of greatest weight, with the line search of `Sphere`
    and `SPD`, and again wherever the risk hints at a better basin. A step calls ``log`` on the pairs of a query and an
    output of non-zero weight. The result is a local minimum. The weights must have a positive sum. Override ``check``
    to refuse points off the manifold.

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


class SquaredGeodesic(Loss):
    """The squared length of ``log(z, y)``."""

    can_draft = True

    def __init__(self, exp: Callable[..., Any], log: Callable[..., Any]) -> None:
        self.exp = exp
        self.log = log

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return int(np.clip(2**11 // self.anchors_.size, 2, 8))

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return (self._velocities(Y_pred, Y_true) ** 2).sum(axis=1)

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        chosen = self.anchors_[evenly(len(self.anchors_), _LANDMARKS)]
        self.velocity_shape_ = np.shape(self.log(chosen[:1], chosen[:1]))[1:]
        pairs = np.transpose(np.triu_indices(len(chosen)))
        starts, ends = chosen[pairs[evenly(len(pairs), _MIDPOINTS)].T]
        # Far apart, the maps may have no value. Such a landmark is of no use, and no fault.
        with np.errstate(all="ignore"):
            points = self._move(starts, self._velocities(starts, ends) / 2)[0]
            points = points[np.isfinite(points).reshape(len(points), -1).all(axis=1)]
            points = np.concatenate([chosen, points])
            table = self.pairwise(self.anchors_, points)
        usable = np.isfinite(table).all(axis=0)
        self.landmarks_, self.landmark_losses_ = points[usable], table[:, usable]
        return self

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        G, queries = normalised(G).weights, np.arange(len(G))
        objective = partial(self._objective, G)
        heaviest = np.argsort(-G, axis=1, kind="stable")[:, :_STARTS].T
        risks = np.array([objective(queries, self.anchors_[chosen])[0] for chosen in heaviest])
        if not np.isfinite(risks).all():
            raise ValueError("log gives NaN or infinity between training outputs. log(Z, Z) must be 0.")
        best = heaviest[np.where(G[queries, heaviest] > 0, risks, np.inf).argmin(axis=0), queries]

        def run(rows: np.ndarray, starts: np.ndarray) -> Minima:
            # Without parallel transport, only the gradient itself is sure to be tangent.
            return descend(objective, self._move, starts, 0.5, rows=rows, memory=0, draft=draft)

        found, landmarks = run(queries, self.anchors_[best]), self.landmarks_
        if len(landmarks) and not draft:
            distances = partial(self.pairwise, Z=landmarks)
            # Basins are often as steep as flat ground and close together, so a slight hint is enough.
            with np.errstate(all="ignore"):
                restart(found, queries, G @ self.landmark_losses_, np.full(len(G), 2.0), landmarks, distances, run)
        return Decoded(found.points, False, found.converged)

    def _move(self, Z: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved = np.asarray(self.exp(Z, steps.reshape(len(Z), *self.velocity_shape_)), dtype=np.float64)
        if moved.shape != Z.shape:
            raise ValueError(f"exp must return one point per row, shape {Z.shape}; got {moved.shape}.")
        return moved, steps

    def _velocities(self, Z: np.ndarray, Y: np.ndarray) -> np.ndarray:
        velocities = np.asarray(self.log(Z, Y), dtype=np.float64)
        if velocities.shape[:1] != Z.shape[:1]:
            raise ValueError(f"log must return one velocity for each of its {len(Z)} rows; got {velocities.shape}.")
        return velocities.reshape(len(Z), -1)

    def _objective(self, G: np.ndarray, rows: np.ndarray, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        parts = []
        for span in spans(len(Z), max(1, _ENTRIES_PER_CALL // self.anchors_.size)):
            queries, anchors = np.nonzero(G[rows[span]])
            weights = G[rows[span][queries], anchors]
            velocities = self._velocities(Z[span][queries], self.anchors_[anchors])
            terms = weights * np.einsum("ij,ij->i", velocities, velocities)
            table = np.column_stack([terms, np.abs(terms), -2 * weights[:, None] * velocities])
            parts.append(np.add.reduceat(table, np.flatnonzero(np.diff(queries, prepend=-1))))
        sums = np.vstack(parts)
        return sums[:, 0], sums[:, 2:], sums[:, 1] + 1e-16 * (Z.reshape(len(Z), -1) ** 2).sum(axis=1)
