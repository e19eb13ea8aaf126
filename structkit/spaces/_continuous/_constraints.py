"""Sets that real outputs are restricted to: a projection, SciPy's constraints, or a list of points."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from ..._backend._batches import row_keys
from ..._saving import saves
from .._decode._answers import Decoded, flagged
from ._base import check_table, evenly
from ._descent import Box, Objective, descend
from ._real_losses import RealLoss, Squared
from ._smooth import Smooth, weighted_losses
from ._weights import normalised

_SCIPY_FORMS = (dict, optimize.LinearConstraint, optimize.NonlinearConstraint)
_LANDMARKS = 16
_FEASIBLE = 1e-9


@saves("loss")
class Region:
    """A set of outputs, and the minimiser of a fitted loss's risk over it. Points are rows of coordinates."""

    can_draft = True

    def __init__(self, loss: RealLoss) -> None:
        self.loss = loss

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which points belong to the set, up to rounding."""
        return (self.loss.limits.clip(points) == points).all(axis=1)

    def samples(self, outputs: np.ndarray) -> np.ndarray:
        """Points of the set that stand in for the training outputs as alternatives to a prediction."""
        return self.loss.limits.clip(outputs)

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        """The best point of the set for each query, as a batch of outputs."""
        return flagged(self.loss.decode(G, draft) if isinstance(self.loss, Smooth) else self.loss.decode(G))


@saves("points")
class Points(Region):
    """A finite set, whose points are the candidates of the space's decoder."""

    def __init__(self, loss: RealLoss, points: Any) -> None:
        super().__init__(loss)
        points = check_table(points, "constraint", ndim=0)
        self.points = points.reshape(len(points), -1)
        if self.points.shape[1] != len(loss.limits.low):
            raise ValueError(
                f"constraint must list outputs of shape {loss.shape_}, one per row; got shape {points.shape}."
            )
        self.points = self.points[super().contains(self.points)]
        if not len(self.points):
            raise ValueError("No point of constraint lies within bounds. Widen them.")

    def contains(self, points: np.ndarray) -> np.ndarray:
        known = set(row_keys(self.points))
        return np.array([key in known for key in row_keys(points)])


@saves("scale")
class _Searched(Region):
    """A set that is searched from the unconstrained answer, and from the best of a few of its own points."""

    def __init__(self, loss: RealLoss, outputs: np.ndarray) -> None:
        super().__init__(loss)
        spreads = np.ptp(outputs, axis=0)
        #: The range of each coordinate. Rounding is judged beside it, since coordinates may be in any units.
        self.scale = np.where(spreads > 0, spreads, spreads.max() or np.abs(outputs).max() or 1.0)

    @property
    def reach(self) -> float:
        """The widest range, which sets the length of steps."""
        return float(np.max(self.scale))

    def best_landmarks(self, G: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        return landmarks[self.loss.risk(G, self.loss.shaped(landmarks)).argmin(axis=1)]


class Projection(_Searched):
    """The range of a function that maps one output to the nearest allowed one."""

    def __init__(self, loss: RealLoss, outputs: np.ndarray, function: Callable[[Any], Any]) -> None:
        super().__init__(loss, outputs)
        self.function, loss.is_slowed = function, loss.anchored
        self.landmarks = self._nearest(outputs[evenly(len(outputs), _LANDMARKS)], must_exist=False)
        self.landmarks = self.landmarks[np.isfinite(self.landmarks).all(axis=1)]
        if not len(self.landmarks):
            raise ValueError("constraint returns NaN or infinity for the training outputs. It must return a point.")

    def _nearest(self, points: np.ndarray, must_exist: bool = True) -> np.ndarray:
        with np.errstate(all="ignore"):
            found = np.array([self.function(point) for point in self.loss.shaped(points.copy())], dtype=np.float64)
        if found.size != points.size:
            raise ValueError(f"constraint must return an output of shape {self.loss.shape_}; got {found.shape[1:]}.")
        found = found.reshape(points.shape)
        # The centre of a circle has no one nearest point, and a formula gives 0 / 0 there.
        if must_exist and (lost := ~np.isfinite(found).all(axis=1)).any():
            found[lost] = self._nearest(points[lost] + 1e-9 * (self.landmarks[0] - points[lost]), False)
            if not np.isfinite(found).all():
                point = points[np.argmin(np.isfinite(found).all(axis=1))]
                raise ValueError(f"constraint returns NaN or infinity for {point}. It must return a point.")
        return found

    def contains(self, points: np.ndarray) -> np.ndarray:
        return np.isclose(self._nearest(points), points, rtol=1e-6, atol=1e-6 * self.scale).all(axis=1)

    def samples(self, outputs: np.ndarray) -> np.ndarray:
        return self._nearest(outputs)

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        loss = self.loss
        start = self._nearest(loss.limits.clip(super().decode(G, draft).outputs.reshape(len(G), -1)))
        if isinstance(loss, Squared):
            return Decoded(loss.shaped(start))
        objective = partial(self._objective, partial(weighted_losses, loss, normalised(G)))
        run = partial(descend, objective, self._move, rate=self._rates(G, start), memory=0, tolerance=1e-10)
        found = run(start, draft=draft)
        found.improve(np.arange(len(G)), run(self.best_landmarks(G, self.landmarks), draft=draft))
        return Decoded(loss.shaped(found.points), False, found.converged)

    def _rates(self, G: np.ndarray, start: np.ndarray) -> np.ndarray:
        sizes = weighted_losses(self.loss, normalised(G), np.arange(len(G)), start)[2]
        return 0.01 * self.reach**2 / np.where(sizes > 0, sizes, 1.0)

    def _objective(self, free: Objective, rows: np.ndarray, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The part of the gradient that survives a short projected step."""
        values, gradients, sizes = free(rows, Z)
        lengths = 1e-7 * self.reach / np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), 1e-200)
        return values, (Z - self._nearest(Z - lengths * gradients, False)) / lengths, sizes

    def _move(self, Z: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moved = self._nearest(Z + steps, False)
        return moved, moved - Z


@saves("is_convex", "landmarks", "constraints")
class Inequalities(_Searched):
    """The points that satisfy SciPy's constraints, searched by SLSQP one query at a time."""

    def __init__(self, loss: RealLoss, outputs: np.ndarray, constraints: list[Any]) -> None:
        super().__init__(loss, outputs)
        self.constraints, loss.is_slowed = constraints, True
        self.is_convex = all(isinstance(constraint, optimize.LinearConstraint) for constraint in constraints)
        starts = loss.box_.clip(outputs[evenly(len(outputs), 1 if self.is_convex else _LANDMARKS)])
        for box in loss.box_, loss.limits:  # the loss is known to be finite on the first
            found = np.array([self._solve(self._distance_to(start), start, box=box)[0] for start in starts])
            self.landmarks = found[self.contains(found)]
            if len(self.landmarks):
                return
        raise ValueError(
            "No point near the training outputs satisfies constraint and bounds. Check that they do not conflict."
        )

    def contains(self, points: np.ndarray) -> np.ndarray:
        return super().contains(points) & np.array([self._satisfies(point) for point in points])

    def _satisfies(self, point: np.ndarray) -> bool:
        nudged = point + _FEASIBLE * (self.scale + 1e-4 * np.abs(point)) * np.eye(len(point))
        for constraint in self.constraints:
            values, low, high = _limits(constraint, point)
            excess = np.maximum(low - values, values - high)
            # A constraint has its own units, so its slack is what a tiny move of the point changes it by.
            if not (excess <= 0).all():
                slack = sum(np.abs(_limits(constraint, moved)[0] - values) for moved in nudged)
                if not (excess <= slack).all():
                    return False
        return True

    def samples(self, outputs: np.ndarray) -> np.ndarray:
        return np.vstack([outputs[self.contains(outputs)], self.landmarks])

    def decode(self, G: np.ndarray, draft: bool = False) -> Decoded:
        free = super().decode(G, draft)
        points, exact, converged = free.outputs.reshape(len(G), -1).copy(), free.exact, free.converged
        spare = self.best_landmarks(G, self.landmarks)
        for row in np.flatnonzero(~self.contains(points)):
            risk = self._risk(G[row : row + 1], spare[row])
            attempts = [self._solve(risk, points[row], draft)]
            if draft:
                points[row], exact[row] = attempts[0][0] if attempts[0][1] else spare[row], False
                continue
            if not (self.is_convex and attempts[0][1]):
                attempts += [self._solve(risk, spare[row]), (spare[row], False)]
            feasible = [attempt for attempt in attempts if self.contains(attempt[0][None])[0]] or [(spare[row], False)]
            points[row], converged[row] = min(feasible, key=lambda found: risk(found[0])[0] - 1e-9 * found[1])
            exact[row] = converged[row] and self.is_convex and isinstance(self.loss, Squared)
        return Decoded(self.loss.shaped(points), exact, converged)

    def _distance_to(self, target: np.ndarray) -> Callable[[np.ndarray], Any]:
        return lambda z: ((z - target) @ (z - target) / 2 / self.reach**2, (z - target) / self.reach**2)

    def _risk(self, weights: np.ndarray, typical: np.ndarray) -> Callable[[np.ndarray], Any]:
        """One query's risk and its gradient, in units that make it about 1."""
        if isinstance(self.loss, Squared):
            return self._distance_to(self.loss.means(weights)[0])
        objective = partial(weighted_losses, self.loss, weights, np.zeros(1, np.intp))
        size = objective(typical[None])[2][0] or 1.0

        def risk(z: np.ndarray) -> tuple[float, np.ndarray]:
            # A trial outside the loss's domain is only a step to shorten.
            with np.errstate(all="ignore"):
                values, gradients, _ = objective(z[None])
            return np.inf if np.isnan(values[0]) else values[0] / size, gradients[0] / size

        return risk

    def _solve(
        self, risk: Callable[[np.ndarray], Any], start: np.ndarray, draft: bool = False, box: Box | None = None
    ) -> tuple[np.ndarray, bool]:
        """SLSQP's tolerances are absolute, so it works on the step from ``start``, in units of the outputs' range."""
        box, scale = box or self.loss.limits, self.reach

        def scaled_risk(step: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = risk(box.clip(start + scale * step))
            return value, scale * gradient

        result = optimize.minimize(
            scaled_risk,
            np.zeros(len(start)),
            jac=True,
            method="SLSQP",
            bounds=optimize.Bounds(*(np.array(box) - start) / scale) if np.isfinite(box).any() else None,
            constraints=[part for given in self.constraints for part in _scaled(given, start, scale, self.scale)],
            options={"ftol": 1e-4, "maxiter": 20} if draft else {"ftol": 1e-12, "maxiter": 200},
        )
        return box.clip(start + scale * result.x), bool(result.success)


def _limits(constraint: Any, point: np.ndarray) -> tuple[np.ndarray, Any, Any]:
    """A constraint's values at a point, and the limits that they must keep."""
    if isinstance(constraint, dict):
        values = constraint["fun"](point.copy(), *constraint.get("args", ()))
        return np.ravel(values), 0.0, 0.0 if constraint["type"] == "eq" else np.inf
    is_linear = isinstance(constraint, optimize.LinearConstraint)
    return np.ravel(constraint.A @ point if is_linear else constraint.fun(point.copy())), constraint.lb, constraint.ub


def _jacobian(constraint: Any, point: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    if isinstance(constraint, optimize.LinearConstraint):
        return constraint.A @ np.eye(len(point))
    given, arguments = getattr(constraint, "jac", None), ()
    if isinstance(constraint, dict):
        given, arguments = constraint.get("jac"), constraint.get("args", ())
    if callable(given):
        return np.atleast_2d(given(point.copy(), *arguments) @ np.eye(len(point)))
    shifts = 1e-6 * spreads * np.eye(len(point))
    rises = [_limits(constraint, point + shift)[0] - _limits(constraint, point - shift)[0] for shift in shifts]
    return np.transpose(rises) / (2e-6 * spreads)


def _scaled(constraint: Any, start: np.ndarray, scale: float, spreads: np.ndarray) -> list[dict[str, Any]]:
    """A constraint on ``start + scale * step`` as SLSQP's equalities and inequalities, that vary by about 1."""
    _, low, high = np.broadcast_arrays(*_limits(constraint, start))
    units = np.linalg.norm(_jacobian(constraint, start, spreads) * spreads, axis=1)
    units = np.where(units > 0, units, 1.0)

    def part(kind: str, chosen: np.ndarray, limits: np.ndarray, sign: int) -> dict[str, Any]:
        factors = sign / units[chosen]
        return {
            "type": kind,
            "fun": lambda step: factors * (_limits(constraint, start + scale * step)[0] - limits)[chosen],
            "jac": lambda step: scale * factors[:, None] * _jacobian(constraint, start + scale * step, spreads)[chosen],
        }

    sides = [
        ("eq", low == high, low, 1),
        ("ineq", np.isfinite(low) & (low < high), low, 1),
        ("ineq", np.isfinite(high) & (low < high), high, -1),
    ]
    return [part(*side) for side in sides if side[1].any()]


def make_region(loss: RealLoss, constraint: Any, outputs: np.ndarray, has_bounds: bool) -> Region:
    """The set that a space's ``constraint`` describes, for a fitted loss and its training outputs as rows."""
    listed = list(constraint) if isinstance(constraint, list | tuple) else [constraint]
    if constraint is None:
        return Region(loss)
    if listed and all(isinstance(part, _SCIPY_FORMS) for part in listed):
        for part in listed:
            if isinstance(part, dict) and not (part.get("type") in ("eq", "ineq") and callable(part.get("fun"))):
                raise ValueError(
                    f'A dict in constraint needs "type", "eq" or "ineq", and a function "fun"; got {part}.'
                )
            if isinstance(part, optimize.LinearConstraint) and part.A.shape[1] != outputs.shape[1]:
                raise ValueError(f"constraint has {part.A.shape[1]} columns, but outputs have {outputs.shape[1]}.")
        return Inequalities(loss, outputs, listed)
    if not callable(constraint):
        return Points(loss, constraint)
    if has_bounds:
        raise ValueError("A projection cannot be combined with bounds. Make it project on the part within them.")
    return Projection(loss, outputs, constraint)
