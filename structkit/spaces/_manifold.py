"""A user's own manifold, given by its exponential and logarithmic maps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._base import Array
from ..parallel import spans
from ._continuous import ContinuousSpace, check_arrays, normalised
from ._descent import descend
from ._loss import Decoded, Loss

__all__ = ["Manifold"]

_STARTS = 4
_ENTRIES_PER_CALL = 2**18


class Manifold(ContinuousSpace):
    """Points of any Riemannian manifold, as arrays of one shape. The loss is ``||log(z, y)||**2``.

    Decoding descends from the best of the four training outputs of greatest weight, with the line search of `Sphere`
    and `SPD`. A step calls ``log`` on the pairs of a query and an output of non-zero weight. The result is a local
    minimum. The weights must have a positive sum. Override ``check`` to refuse points off the manifold.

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

    decode_block = 8

    def __init__(self, exp: Callable[..., Any], log: Callable[..., Any]) -> None:
        self.exp = exp
        self.log = log

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return (self._velocities(Y_pred, Y_true) ** 2).sum(axis=1)

    def decode(self, G: np.ndarray) -> Decoded:
        G, queries = normalised(G), np.arange(len(G))
        objective = partial(self._objective, G)
        heaviest = np.argsort(-G, axis=1, kind="stable")[:, :_STARTS].T
        risks = np.array([objective(queries, self.anchors_[chosen])[0] for chosen in heaviest])
        if not np.isfinite(risks).all():
            raise ValueError("log gives NaN or infinity between training outputs. log(Z, Z) must be 0.")
        best = heaviest[np.where(G[queries, heaviest] > 0, risks, np.inf).argmin(axis=0), queries]
        start = self.anchors_[best]
        shape = np.shape(self.log(start[:1], start[:1]))[1:]

        def move(Z: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            moved = np.asarray(self.exp(Z, steps.reshape(len(Z), *shape)), dtype=np.float64)
            if moved.shape != Z.shape:
                raise ValueError(f"exp must return one point per row, shape {Z.shape}; got {moved.shape}.")
            return moved, steps

        # Without parallel transport, only the gradient itself is sure to be tangent.
        found = descend(objective, move, start, 0.5, memory=0)
        return Decoded(found.points, False, found.converged)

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
