"""The one descent behind every continuous decoder that has no closed form."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ... import _jit

#: ``(rows, points) -> (values, gradients, sizes)`` for some of the queries. A size is the sum of the magnitudes of
#: the value's terms, which sets its rounding error. A gradient of exactly 0 holds a coordinate still.
Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
#: ``(points, steps) -> (new points, the steps really taken)``. Steps have the gradients' coordinates. It may
#: overwrite both arguments.
Move = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

MAX_ROUNDS = 300
_DRAFT_ROUNDS, _DRAFT_TOLERANCE = 8, 1e-5
_RESTARTS = 4
# On flat ground, the risk rises by the weights' sum times the squared distance. Less than this share hints at a basin.
_BOWL = 0.4


class Minima(NamedTuple):
    """Where each descent ended, its value there, and whether that is a stationary point."""

    points: np.ndarray
    values: np.ndarray
    converged: np.ndarray

    def improve(self, rows: np.ndarray, other: "Minima") -> None:
        """Take over the ``other`` results for these distinct rows, where they are better."""
        slack = 1e-11 * np.abs(other.values) * (other.converged.astype(int) - self.converged[rows])
        better = other.values < self.values[rows] + slack
        for mine, theirs in zip(self, other, strict=True):
            mine[rows[better]] = theirs[better]


def descend(
    objective: Objective,
    move: Move,
    start: np.ndarray,
    rate: float | np.ndarray,
    *,
    rows: np.ndarray | None = None,
    memory: int = 6,
    tolerance: float = 1e-13,
    draft: bool = False,
) -> Minima:
    """Minimise one objective per row of ``start``, all in step, by L-BFGS with a backtracking line search.

    ``rate`` is a guess at 1 over the curvature, and ``rows`` are the queries that the starts belong to. With no
    ``memory`` every step follows the gradient, at the Barzilai-Borwein rate. A descent ends when its next step
    promises less than ``tolerance`` times the size, and never ends above its start by more than rounding.
    A ``draft`` ends after a few rounds.
    """
    rounds, tolerance = (_DRAFT_ROUNDS, max(tolerance, _DRAFT_TOLERANCE)) if draft else (MAX_ROUNDS, tolerance)
    kernels, q = _jit.descent, len(start)
    points, active = np.array(start, dtype=np.float64, order="C"), np.arange(q)
    rows = active.copy() if rows is None else rows
    trial, found = points, objective(rows, points)
    gradients, steps, taken = np.zeros((3, q, found[1].size // q))
    scalars = np.empty((q, 4))
    scalars[:, 0], scalars[:, 1], scalars[:, 2], scalars[:, 3] = np.inf, 0.0, rate, rate
    history = np.empty((q, memory, 2, steps.shape[1]))
    counts, status = np.zeros((2, q), dtype=np.intp)
    state = scalars, points.reshape(q, -1), gradients, steps, history, counts, status
    # A trial that overflows or leaves the loss's domain is only a step to shorten.
    with np.errstate(all="ignore"):
        for _ in range(rounds):
            trial, taken, values, slopes, sizes = map(np.ascontiguousarray, (trial, taken, *found))
            results = trial.reshape(len(active), -1), taken, values, slopes.reshape(taken.shape), sizes
            active = active[: kernels.advance_inplace(*state, active, *results, tolerance)]
            if not len(active):
                break
            trial, taken = move(points.take(active, 0), steps.take(active, 0))
            found = objective(rows[active], trial)
    # The last step is too small for the values to judge, but it still adds digits to the point.
    if len(done := np.flatnonzero((status == kernels.CONVERGED) & steps.any(axis=1))):
        points[done] = move(points[done], steps[done])[0]
    return Minima(points, scalars[:, 0], (status == kernels.CONVERGED) | (status == kernels.AT_NOISE_FLOOR))


def restart(
    found: Minima,
    rows: np.ndarray,
    risks: np.ndarray,
    curvatures: np.ndarray,
    landmarks: np.ndarray,
    squared_distances: Callable[[np.ndarray], np.ndarray],
    run: Callable[[np.ndarray, np.ndarray], Minima],
) -> None:
    """Improve some ``rows`` by ``run(rows, starts)``, from landmarks well below the bowl around the minimum found.

    ``risks`` are those of the landmarks, and ``squared_distances(points)`` those to them, each with a row per query.
    """
    for _ in range(_RESTARTS):
        bowl = found.values[rows, None] + _BOWL * curvatures[:, None] * squared_distances(found.points[rows])
        hints = np.where(risks < bowl - 1e-12 * np.abs(bowl), risks, np.inf)
        if not len(open_rows := np.flatnonzero(hints.min(axis=1) < np.inf)):
            return
        rows, risks, curvatures = rows[open_rows], risks[open_rows], curvatures[open_rows]
        starts = landmarks[hints[open_rows].argmin(axis=1)]
        found.improve(rows, run(rows, starts))
        distances = squared_distances(starts)
        risks[distances <= 0.02 * distances.max(axis=1, keepdims=True)] = np.inf


class Box(NamedTuple):
    """A lower and an upper bound for each coordinate, which may be infinite."""

    low: np.ndarray
    high: np.ndarray

    @property
    def is_finite(self) -> bool:
        """Whether every coordinate is bounded on both sides."""
        return bool(np.isfinite(self.high - self.low).all())

    def clip(self, points: np.ndarray) -> np.ndarray:
        """The nearest points of the box."""
        return np.minimum(np.maximum(points, self.low), self.high)

    def move(self, points: np.ndarray, steps: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A `Move` that stops at the bounds. Each coordinate's steps count in its ``units``."""
        moved = self.clip(points + steps * units)
        return moved, (moved - points) / units

    def free(self, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The gradients, with 0 wherever a bound blocks the way down."""
        return np.where(np.where(gradients > 0, points <= self.low, points >= self.high), 0.0, gradients)


def differences(function: Callable[[np.ndarray], np.ndarray], Z: np.ndarray, box: Box, steps: np.ndarray) -> np.ndarray:
    """The gradients of a row-wise function by central differences, which leave the box no farther than ``Z`` does."""
    gradients, box = np.zeros(Z.shape), Box(np.minimum(box.low, Z), np.maximum(box.high, Z))
    for column in np.flatnonzero((box.low < box.high).any(axis=0)):
        shift = np.zeros(Z.shape)
        shift[:, column] = np.maximum(steps[column], 1e-11 * np.abs(Z[:, column]))
        ahead, behind = box.clip(Z + shift), box.clip(Z - shift)
        runs = (ahead - behind)[:, column]
        np.divide(function(ahead) - function(behind), runs, out=gradients[:, column], where=runs != 0)
    return gradients
