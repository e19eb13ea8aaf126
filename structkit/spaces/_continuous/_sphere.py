"""Directions: unit vectors under the great-circle distance."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Any

import numpy as np

from ... import _jit
from ..._base import Array
from ..._data._frames import column_names
from ...parallel import spans
from .._decode._answers import Decoded
from .._decode._candidates import CandidateSearch
from .._decode._partial_tables import FLOOR_ROUNDING, PrunedColumns
from .._decode._times import times
from .._loss import Loss
from ._base import (
    ContinuousSpace,
    NumericLoss,
    check_table,
    evenly,
    refuse_rows,
    squared_lengths,
    stray_column,
    unless_one,
)
from ._descent import Minima, descend, restart
from ._weights import rescaled

__all__ = ["Sphere"]

# Other basins are sought among this many anchors, as many mixtures of anchors, and the antipodes of both.
_LANDMARKS = 48
# The whole table of losses pays if it has few entries, or if many queries share it.
_CHEAP_TABLE, _CANDIDATES_PER_QUERY = 2**21, 512
_FARTHEST_COSINE = -0.999
# Up to here, second moments cost no more than a few columns of the table.
_FEW_DIMENSIONS = 32
_LENGTH_TOLERANCE = 1e-2


class Sphere(ContinuousSpace):
    """Unit vectors, shape (n, d). The loss is the squared angle between two of them, in radians.

    Decoding descends from the weighted mean direction, and again from any training output or mixture of them whose
    risk hints at a better basin. A step costs ``O(u * d)`` a query for ``u`` distinct training outputs. The result
    is marked exact, with a proof, when no weight is negative and the weighted sum of ``t / tan(t)`` over the angles
    ``t`` to the training outputs is not negative either.

    Lengths within 1% of 1 count as rounding, and are corrected; any other is refused with its row. Top-k lists rule
    out candidates by lower bounds, which weaken as negative weights grow.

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
        lengths = np.sqrt(squared_lengths(vectors))
        refuse_rows(np.abs(lengths - 1) > _LENGTH_TOLERANCE, name, lambda row: _fault(vectors[row], column_names(Y)))
        return vectors / unless_one(lengths)[:, None]


def _fault(vector: np.ndarray, columns: list[Any] | None) -> str:
    """Why a row is no unit vector."""
    if not (length := np.hypot.reduce(vector)):
        return "is a zero vector, which has no direction. Drop the row."
    stray = stray_column(np.minimum(np.abs(vector), 2) ** 2, columns)
    return f"has length {length:.6g}, not 1.{stray} Scale the rows with sklearn.preprocessing.normalize."


class SquaredAngle(NumericLoss):
    """The squared angle between unit vectors."""

    #: Whether the search stays among vectors with no negative coordinate.
    in_orthant = False
    can_draft = True

    @property
    def decode_block(self) -> int:  # type: ignore[override]
        return min(max(2**19 // len(self._vectors), 8), 256)

    def embed(self, Y: Array) -> np.ndarray:
        """Outputs as unit vectors."""
        return Y

    def outputs(self, vectors: np.ndarray) -> Array:
        """The inverse of `embed`."""
        return vectors

    def __call__(self, Y_true: Array, Y_pred: Array) -> np.ndarray:
        return _squared_angles(self.embed(Y_true), self.embed(Y_pred))

    def pairwise(self, Y: Array, Z: Array) -> np.ndarray:
        return _angle_table(self.embed(Y), self.embed(Z))

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self.embed(self.anchors_)

    def _avoids_table(self, q: int, c: int) -> bool:
        return len(self._vectors) * c > _CHEAP_TABLE and _CANDIDATES_PER_QUERY * q < min(len(self._vectors), c)

    def _contenders(self, Z: Array) -> PrunedColumns:
        return PrunedColumns(self, Z, self._risk_floors(Z))

    def _risk_floors(self, Z: Array) -> Callable[[np.ndarray], np.ndarray]:
        """Bounds that are tight at each query's mean direction.

        A squared angle is convex in its cosine, which bounds the positive terms. The curvature is positive, so the
        distance in the tangent plane is too long, which bounds the negative ones.
        """
        Y, Z = self._vectors, self.embed(Z)

        def floors(G: np.ndarray) -> np.ndarray:
            bases, positive, negative = _unit(G @ Y), G.clip(0), (-G).clip(0)
            cosines, squares, stretches, is_far = _seen_from(bases, Y)
            own_cosines, own_squares, own_stretches, is_own_far = _seen_from(bases, Z)
            slopes = 2 * positive * stretches
            below = (np.vecdot(positive, squares) + np.vecdot(slopes, cosines))[:, None] - (slopes @ Y) @ Z.T
            if Y.shape[1] <= _FEW_DIMENSIONS:
                # Every derivative in 1 - cosine is positive, so the parabola that also meets the origin stays below.
                drops = np.maximum(1 - cosines, 1e-3)
                bends = np.where(drops > 1e-3, (2 * stretches * drops - squares) / drops**2, 1 / 3) * positive * ~is_far
                for line, base, row in zip(below, bases, bends, strict=True):
                    steps = Z - base
                    line += np.einsum("ij,ij->i", steps @ ((Y.T * row) @ Y), steps)
            mass, far_mass = negative.sum(axis=1)[:, None], np.vecdot(negative, is_far)[:, None]
            negative[is_far] = 0.0
            pulls = negative * stretches
            inner = (pulls @ Y) @ Z.T - np.vecdot(pulls, cosines)[:, None] * own_cosines
            above = np.vecdot(negative, squares)[:, None] + (mass - far_mass) * own_squares - 2 * own_stretches * inner
            above = np.where(is_own_far, mass * np.pi**2, above + far_mass * np.pi**2)
            return below - above - FLOOR_ROUNDING * np.abs(G).sum(axis=1, keepdims=True)

        return floors

    @cached_property
    def _landmarks(self) -> CandidateSearch:
        """Where other basins are sought. Drafts and proven minima never ask."""
        chosen = self._vectors[evenly(len(self._vectors), _LANDMARKS)]
        random = np.random.default_rng(0)
        mixtures = random.normal(size=(_LANDMARKS, len(chosen))) / np.sqrt(len(chosen)) @ chosen
        # The nudge leaves the span of the anchors.
        points = np.concatenate([chosen, mixtures + 0.3 * _unit(random.normal(size=mixtures.shape))])
        points = np.concatenate([points, -points])
        if self.in_orthant:
            corners = np.arange(chosen.shape[1]) == evenly(chosen.shape[1], _LANDMARKS)[:, None]
            points = np.concatenate([points[points.max(axis=1) > 0].clip(0), corners])
        return CandidateSearch(copy(self), self.outputs(_unit(points)))

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        G, totals = rescaled(G)
        means = times(G, self._vectors).clip(0 if self.in_orthant else -np.inf)
        cancelled = squared_lengths(means) < 1e-24
        means[cancelled] = self._vectors[G[cancelled].argmax(axis=1)]
        run = partial(self._descend, G, totals)
        found, exact = run(np.arange(len(G)), _unit(means), draft)
        if not draft and len(rows := np.flatnonzero(~exact)):
            landmarks = self.embed(self._landmarks.candidates)
            risks = self._landmarks.risk(G if len(rows) == len(G) else G[rows])
            distances = partial(_angle_table, Z=landmarks)
            restart(found, rows, risks, totals[rows].clip(0.1), landmarks, distances, lambda *again: run(*again)[0])
        return Decoded(self.outputs(found.points), exact, found.converged)

    def _descend(
        self, G: np.ndarray, totals: np.ndarray, rows: np.ndarray, starts: np.ndarray, draft: bool = False
    ) -> tuple[Minima, np.ndarray]:
        """Local minima, and which of them are surely global.

        A squared angle is convex in its cosine. So without negative weights, the risk lies above its linearisation
        in the surrounding space, and that is least at a stationary point whose total pull points outwards.
        """
        signed, rates = (G if len(rows) == len(G) else G[rows]).min(axis=1) < 0, 0.5 / np.maximum(totals[rows], 0.02)
        outwards = np.zeros(len(G), dtype=bool)
        objective = partial(self._objective, G, outwards)
        found = descend(objective, self._move, starts, rates, rows=rows, draft=draft)
        # The antipode of a negative weight is the tip of a cone, which a descent only creeps towards.
        if not (self.in_orthant or draft) and len(stuck := np.flatnonzero(signed & ~found.converged)):
            cosines = np.where(G[rows[stuck]] < 0, found.points[stuck] @ self._vectors.T, np.inf)
            tips = -self._vectors[cosines.argmin(axis=1)]
            again = descend(objective, self._move, tips, rates[stuck], rows=rows[stuck])
            # Beside a tip the values have only half of their digits.
            found.values[stuck] += 1e-7 * again.converged
            found.improve(stuck, again)
        return found, found.converged & outwards[rows] & ~signed

    def _objective(
        self, G: np.ndarray, outwards: np.ndarray, rows: np.ndarray, Z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        cosines, sums = times(Z, self._vectors.T), np.empty((3, len(Z)))
        _jit.sphere.arcs_inplace(cosines, G, rows, sums)
        gradients = times(cosines, self._vectors)
        _jit.sphere.gradients_inplace(gradients, Z, rows, outwards)
        for j in sums[2].nonzero()[0]:
            gradients[j], outwards[rows[j]] = _leaving_tip(gradients[j], Z[j], sums[2, j]), False
        if self.in_orthant:
            gradients[(Z == 0) & (gradients > 0)] = 0.0
        return sums[0], gradients, sums[1]

    def _move(self, Z: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        _jit.sphere.move_inplace(Z, steps, self.in_orthant)
        return Z, steps


def _leaving_tip(gradient: np.ndarray, z: np.ndarray, weight: float) -> np.ndarray:
    """At the antipode of an anchor, its ``weight`` adds one slope to all directions, so the steepest stays steepest."""
    length = np.linalg.norm(gradient)
    bearing = gradient / length if length > 1e-12 else np.eye(1, len(z), np.abs(z).argmin())[0]
    bearing -= (bearing @ z) * z
    return bearing / np.linalg.norm(bearing) * np.maximum(length + 2 * np.pi * weight, 0.0)


def _squared_angles(Y: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """Unlike an arccos, this keeps its digits near 0 and near pi."""
    return 4 * np.arctan2(np.sqrt(squared_lengths(Y - Z)), np.sqrt(squared_lengths(Y + Z))) ** 2


def _angle_table(Y: np.ndarray, Z: np.ndarray) -> np.ndarray:
    table = times(Y, Z.T)
    rows, columns = np.divmod(np.flatnonzero(table < _FARTHEST_COSINE), len(Z))
    np.square(np.arccos(table.clip(-1, 1, out=table), out=table), out=table)
    for span in spans(len(rows), 1 + 2**16 // Y.shape[1]):
        table[rows[span], columns[span]] = _squared_angles(Y[rows[span]], Z[columns[span]])
    return table


def _seen_from(bases: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cosines, squared angles, angles over their sines, and which were moved in from near the antipode."""
    cosines = (bases @ vectors.T).clip(_FARTHEST_COSINE, 1)
    angles = np.arccos(cosines)
    return cosines, angles**2, 1 / np.sinc(angles / np.pi), cosines == _FARTHEST_COSINE


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(squared_lengths(vectors))[:, None]
