"""Directions: unit vectors under the great-circle distance."""

from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from .. import _jit
from .._base import Array
from ._candidates import CandidateSearch
from ._continuous import ContinuousSpace, check_table, evenly, refuse_rows, rescaled
from ._descent import Minima, descend, restart
from ._loss import Decoded, Loss
from ._times import times

__all__ = ["Sphere"]

_LENGTH_TOLERANCE = 1e-2
# Other basins are sought among this many anchors, as many mixtures of anchors, and the antipodes of both.
_LANDMARKS = 48


class Sphere(ContinuousSpace):
    """Unit vectors, shape (n, d). The loss is the squared angle between two of them, in radians.

    Decoding descends from the weighted mean direction, and again from any training output or mixture of them whose
    risk hints at a better basin. A step costs ``O(u * d)`` a query for ``u`` distinct training outputs. The result
    is marked exact, with a proof, when no weight is negative and the weighted sum of ``t / tan(t)`` over the angles
    ``t`` to the training outputs is not negative either.

    Lengths within 1% of 1 count as rounding, and are corrected.

    Examples
    --------
    >>> Sphere().aggregate([[1, 0, 0], [0, 1, 0]], [[2 / 3, 1 / 3]]).round(3)
    array([[0.866, 0.5  , 0.   ]])
    """

    def __init__(self) -> None:
        pass

    def make_loss(self) -> Loss:
        return SquaredAngle()

    def check(self, Y: Any, name: str = "Y") -> Array:
        vectors = check_table(Y, name)
        if vectors.shape[1] < 2:
            raise ValueError(f"{name} must have at least 2 columns, one per coordinate. Use Circle for angles.")
        lengths = _lengths(vectors)
        if not 0 < lengths.min() <= lengths.max() < np.inf:  # the squares may have left the range of floats
            lengths = np.hypot.reduce(vectors, axis=1)
        refuse_rows(lengths == 0, name, lambda row: "is a zero vector, which has no direction. Drop the row.")
        refuse_rows(
            np.abs(lengths - 1) > _LENGTH_TOLERANCE,
            name,
            lambda row: f"has length {lengths[row]:.6g}, not 1. Scale the rows with sklearn.preprocessing.normalize.",
        )
        return np.divide(vectors, lengths[:, None], out=vectors)


class SquaredAngle(Loss):
    """The squared angle between unit vectors."""

    #: Whether the search stays among vectors with no negative coordinate.
    in_orthant = False
    can_draft = True

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return int(np.clip(2**17 // len(self.vectors_), 8, 256))

    def embed(self, Y: Array) -> np.ndarray:
        """Outputs as unit vectors."""
        return Y

    def outputs(self, vectors: np.ndarray) -> Array:
        """The inverse of `embed`."""
        return vectors

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        y, z = self.embed(Y_true), self.embed(Y_pred)
        # The arccosine of the inner product loses half of its digits near 0 and pi.
        return (2 * np.arctan2(_lengths(y - z), _lengths(y + z))) ** 2

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        cosines = self.embed(Y) @ self.embed(Z).T
        table, opposite = _squared_angles(cosines), np.nonzero(cosines < -0.9999)
        table[opposite] = self(Y[opposite[0]], Z[opposite[1]])
        return table

    def fit(self, Y: Array) -> Self:
        super().fit(Y)
        self.vectors_ = self.embed(self.anchors_)
        chosen = self.vectors_[evenly(len(self.vectors_), _LANDMARKS)]
        random = np.random.default_rng(0)
        mixtures = random.normal(size=(_LANDMARKS, len(chosen))) @ chosen / np.sqrt(len(chosen))
        points = np.vstack([chosen, mixtures + 0.3 * _unit(random.normal(size=mixtures.shape))])
        points = np.vstack([points, -points])
        if self.in_orthant:
            corners = np.arange(chosen.shape[1]) == evenly(chosen.shape[1], _LANDMARKS)[:, None]
            points = np.vstack([points[points.max(axis=1) > 0].clip(0), corners])
        self.landmarks_ = CandidateSearch(copy(self), self.outputs(_unit(points)))
        return self

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        G = rescaled(G)
        found, exact = self._descend(G, np.arange(len(G)), self._first_guess(G), draft)
        if not (draft or exact.all()):
            self._restart(G, np.flatnonzero(~exact), found)
        return Decoded(self.outputs(found.points), exact, found.converged)

    def _first_guess(self, G: np.ndarray) -> np.ndarray:
        means = times(G, self.vectors_)
        means = means.clip(0) if self.in_orthant else means
        cancelled = np.linalg.norm(means, axis=1) < 1e-12
        means[cancelled] = self.vectors_[G[cancelled].argmax(axis=1)]
        return _unit(means)

    def _restart(self, G: np.ndarray, rows: np.ndarray, found: Minima) -> None:
        landmarks, weights = self.embed(self.landmarks_.candidates), G if len(rows) == len(G) else G[rows]
        restart(
            found,
            rows,
            self.landmarks_.risk(weights),
            np.maximum(weights.sum(axis=1), 0.1),
            landmarks,
            lambda points: _squared_angles(points @ landmarks.T),
            lambda rows, starts: self._descend(G, rows, starts)[0],
        )

    def _descend(
        self, G: np.ndarray, rows: np.ndarray, starts: np.ndarray, draft: bool = False
    ) -> tuple[Minima, np.ndarray]:
        """Local minima, and which of them are surely global.

        A squared angle is convex in its cosine. So without negative weights, the risk lies above its linearisation
        in the surrounding space, and that is least at a stationary point whose total pull points outwards.
        """
        outwards, signed = np.zeros(len(G), dtype=bool), G.min(axis=1)[rows] < 0
        rates = 0.5 / np.maximum(G.sum(axis=1)[rows], 0.02)
        objective = partial(self._objective, G, outwards)
        found = descend(objective, self._move, starts, rates, rows=rows, draft=draft)
        # The antipode of a negative weight is the tip of a cone, which a descent only creeps towards.
        if len(stuck := np.flatnonzero(signed & ~found.converged)) and not (self.in_orthant or draft):
            cosines = np.where(G[rows[stuck]] < 0, found.points[stuck] @ self.vectors_.T, np.inf)
            tips = -self.vectors_[cosines.argmin(axis=1)]
            again = descend(objective, self._move, tips, rates[stuck], rows=rows[stuck])
            # Beside a tip the values have only half of their digits.
            found.values[stuck] += 1e-7 * again.converged
            found.improve(stuck, again)
        return found, found.converged & outwards[rows] & ~signed

    def _objective(
        self, G: np.ndarray, outwards: np.ndarray, rows: np.ndarray, Z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cosines, sums = times(Z, self.vectors_.T), np.empty((3, len(Z)))
        _jit.geodesics.arcs_inplace(cosines, G, rows, sums)
        pulls = times(cosines, self.vectors_)
        outwards[rows] = (np.einsum("ij,ij->i", pulls, Z) >= 0) & (sums[2] == 0)
        gradients = -2 * _tangent(Z, pulls)
        if len(tips := np.flatnonzero(sums[2])):
            # At an antipode every direction gains the same slope, so the steepest one keeps its bearing.
            lengths = np.linalg.norm(gradients[tips], axis=1, keepdims=True)
            any_way = np.arange(Z.shape[1]) == np.abs(Z[tips]).argmin(axis=1)[:, None]
            bearings = _unit(_tangent(Z[tips], np.where(lengths > 1e-12, gradients[tips], any_way)))
            gradients[tips] = bearings * np.maximum(lengths + 2 * np.pi * sums[2, tips, None], 0)
        if self.in_orthant:
            gradients[(Z == 0) & (gradients > 0)] = 0
        # A cosine's rounding error does not shrink with the angle.
        return sums[0], gradients, sums[1] + 0.1

    def _move(self, Z: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = _tangent(Z, steps)
        if self.in_orthant:
            steps = np.maximum(steps, -Z)
        return _unit(Z + steps), steps


def _squared_angles(cosines: np.ndarray) -> np.ndarray:
    return np.arccos(cosines.clip(-1, 1)) ** 2


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / _lengths(vectors)[:, None]


def _tangent(Z: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return vectors - np.einsum("ij,ij->i", Z, vectors)[:, None] * Z
