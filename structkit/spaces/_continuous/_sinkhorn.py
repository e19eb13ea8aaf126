"""Entropic transport in the log domain, with Anderson acceleration.

The plan from ``y`` to ``z`` is ``exp(a_i + b_j - cost_ij / epsilon)``. The state of an iteration is ``h``, the log of
its column sums without ``b``, so that ``b = log(z) - h``. Unlike ``b`` it stays finite when a bin is empty.
"""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.special import xlogy
from sklearn.exceptions import ConvergenceWarning

from ... import _jit
from ._descent import descend

# Within this many epsilons of range, the kernel's products neither underflow nor go subnormal.
_PLAIN_RANGE = 300.0
_MEMORY = 8
MAX_ITERATIONS = 300
_DRAFT_ITERATIONS = 30
# Errors of a marginal, as a Hellinger-like norm. The objective's error is about their square.
_TOLERANCE, _WARM_UP_TOLERANCE = 1e-6, 1e-2

#: ``(rows, states) -> (next states, weighted residuals)``, one problem per row.
_Update = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Transport:
    """Entropic transport under one ground cost."""

    def __init__(self, cost: np.ndarray, epsilon: float) -> None:
        self.cost, self.epsilon = cost, epsilon
        self.logs = (cost.min() - cost) / epsilon
        self.kernel = np.exp(self.logs) if self.logs.min() >= -_PLAIN_RANGE else None

    def losses(self, Y: np.ndarray, Z: np.ndarray) -> np.ndarray:
        """The loss between paired rows."""
        h = np.zeros(Z.shape)
        for stage, tolerance, ratio in self._stages():
            h, converged = stage._match(Y, Z, h * ratio, tolerance)
        if not converged.all():
            warnings.warn(
                f"Sinkhorn's iteration did not converge for {np.sum(~converged)} pairs of histograms, so their "
                "losses are lower bounds. Raise epsilon.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self._values(Y, Z, h)

    def barycentre(self, Y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, bool]:
        """The histogram of least weighted loss, for weights that sum to 1, and whether the search converged."""
        Y, weights = Y[weights != 0], weights[weights != 0]
        positive = weights.clip(0) / weights.clip(0).sum()
        h = np.zeros(Y.shape)
        for stage, tolerance, ratio in self._stages():
            z, h, converged = stage._balance(
                Y, positive, h * ratio, tolerance if weights.min() > 0 else _WARM_UP_TOLERANCE
            )
        if weights.min() > 0:
            return (z, True) if converged else self._descend(Y, weights, z, h)
        # The same iteration finds a stationary point for signed weights, but does not promise a minimum.
        found, found_h, converged = self._balance(Y, weights, h, _TOLERANCE)
        h = self._match(Y, np.broadcast_to(z, Y.shape), h, 1e-4)[0]
        if (
            converged
            and weights @ self._values(Y, found, found_h) <= weights @ self._values(Y, z, h) + 1e-7 * self.epsilon
        ):
            return found, True
        return self._descend(Y, weights, z, h)

    def draft(self, Y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Nearly the `barycentre`, from a few iterations."""
        Y, weights = Y[weights != 0], weights[weights != 0]
        h = np.zeros(Y.shape)
        for stage, _, ratio in self._stages():
            z, h, _ = stage._balance(Y, weights, h * ratio, 3 * _WARM_UP_TOLERANCE, _DRAFT_ITERATIONS)
        return z

    def _stages(self) -> list[tuple["Transport", float, float]]:
        """Problems of falling epsilon, each a warm start for the next: with its tolerance, and the factor for ``h``."""
        count = int(max(0, np.ceil(np.log(max(-self.logs.min(), 1) / 120) / np.log(4))))
        warm_ups = [Transport(self.cost, self.epsilon * 4**level) for level in range(count, 0, -1)]
        return [*((stage, _WARM_UP_TOLERANCE, 4.0) for stage in warm_ups), (self, _TOLERANCE, 4.0)]

    def _soft(self, exponents: np.ndarray, transposed: bool) -> np.ndarray:
        """``log(exp(exponents) @ kernel)``, or the same with its transpose. It may overwrite ``exponents``."""
        if self.kernel is not None:
            scalings, top = _scalings(exponents)
            return np.log(scalings @ (self.kernel.T if transposed else self.kernel)) + top
        out, logs = np.empty(exponents.shape), self.logs.T if transposed else self.logs
        step = max(1, 2**15 // logs.size)
        for first in range(0, len(out), step):
            terms = exponents[first : first + step, :, None] + logs
            top = terms.max(axis=1)
            terms -= top[:, None]
            out[first : first + step] = np.log(np.exp(terms.clip(-50, out=terms), out=terms).sum(axis=1)) + top
        return out

    def _iterate(self, Y: np.ndarray, log_z: np.ndarray, h: np.ndarray) -> np.ndarray:
        if self.kernel is None:
            return self._soft(_log(Y) - self._soft(log_z - h, True), False)
        # The kernel's range bounds the row scalings, so they need no logarithms.
        scalings, top = _scalings(log_z - h)
        return np.log((Y / (scalings @ self.kernel.T)) @ self.kernel) - top

    def _values(self, Y: np.ndarray, Z: np.ndarray, h: np.ndarray) -> np.ndarray:
        """The dual objective, a lower bound on each loss whose error is quadratic in that of ``h``."""
        dual = (xlogy(Z, Z) - Z * h - Y * self._soft(_log(Z) - h, True)).sum(axis=1)
        return self.epsilon * (dual + np.log(h.shape[1])) + self.cost.min()

    def _match(self, Y: np.ndarray, Z: np.ndarray, h: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
        """Solve for the plan between each pair of rows."""
        log_z, roots = _log(Z), np.sqrt(Z)

        def update(rows: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            new = self._iterate(Y[rows], log_z[rows], states)
            return new, roots[rows] * (new - states)

        h, converged = _fixed_points(update, h, tolerance, MAX_ITERATIONS)
        if len(slow := np.flatnonzero(~converged)):
            h[slow], converged[slow] = self._climb(Y[slow], Z[slow], h[slow])
        return h, converged

    def _climb(self, Y: np.ndarray, Z: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Maximise the dual by line search, which strides across the long, gentle slopes that stall Sinkhorn."""
        log_y, log_z, units = _log(Y), _log(Z), np.maximum(Z, 1e-6) ** -0.5

        def objective(rows: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            states = h[rows] + shifts * units[rows]
            inner = self._soft(log_z[rows] - states, True)
            marginals = np.exp(log_z[rows] - states + self._soft(log_y[rows] - inner, False))
            terms = np.hstack([Z[rows] * states, Y[rows] * inner])
            return terms.sum(axis=1), (Z[rows] - marginals) * units[rows], 1 + np.abs(terms).sum(axis=1)

        found = descend(objective, lambda x, steps: (x + steps, steps), 0 * h, 1.0, memory=20, tolerance=1e-15)
        return self._iterate(Y, log_z, h + found.points * units), found.converged

    def _balance(
        self, Y: np.ndarray, weights: np.ndarray, h: np.ndarray, tolerance: float, limit: int | None = None
    ) -> tuple[np.ndarray, np.ndarray, bool]:
        """Iterative Bregman projections: solve for all the plans and their common marginal at once."""
        shares = np.sqrt(np.abs(weights) / np.abs(weights).sum())[:, None]

        def update(_: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            old = states.reshape(Y.shape)
            log_z = _log_normalised(weights @ old)
            new = self._iterate(Y, log_z, old)
            # A bin that is empty now still counts if the next step would fill it.
            roots = np.exp(np.maximum(log_z, _log_normalised(weights @ new)).clip(-200) / 2)
            return new.reshape(1, -1), ((new - old) * shares * roots).reshape(1, -1)

        states, converged = _fixed_points(update, h.reshape(1, -1), tolerance, limit or 4 * MAX_ITERATIONS)
        h = states.reshape(Y.shape)
        z = np.exp(_log_normalised(weights @ h))
        return z / z.sum(), h, bool(converged[0])

    def _descend(self, Y: np.ndarray, weights: np.ndarray, z: np.ndarray, h: np.ndarray) -> tuple[np.ndarray, bool]:
        """Descend on the roots of ``z``, solving for the plans at each point."""

        def objective(_: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            Z = np.broadcast_to(roots**2, Y.shape)
            h[:] = self._match(Y, Z, h, _TOLERANCE)[0]
            values, slopes = self._values(Y, Z, h), self.epsilon * (_log(Z[0]) - weights @ h)
            size = np.abs(weights) @ (values - self.cost.min()) + self.epsilon
            return np.array([weights @ values]), 2 * roots * (slopes - Z[0] @ slopes), np.array([size])

        def move(roots: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            moved = np.maximum(roots + steps, 0.01 * roots).clip(1e-100)
            return moved / np.linalg.norm(moved), moved - roots

        start = np.sqrt(z + 1e-12)[None]
        rate = 0.1 / (np.ptp(self.cost) + self.epsilon)
        found = descend(objective, move, start / np.linalg.norm(start), rate, tolerance=1e-9)
        return found.points[0] ** 2, bool(found.converged[0])


def _scalings(exponents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``exp(exponents - top)`` and ``top``, the greatest of each row. It may overwrite ``exponents``."""
    exponents, top = np.ascontiguousarray(exponents), np.empty((len(exponents), 1))
    _jit.anderson.shift_inplace(exponents, -_PLAIN_RANGE - 50, top)
    return np.exp(exponents, out=exponents), top


def _log(shares: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(shares)


def _log_normalised(logs: np.ndarray) -> np.ndarray:
    logs = logs - logs.max()
    return logs - np.log(np.exp(logs).sum())


def _fixed_points(update: _Update, start: np.ndarray, tolerance: float, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Iterate each row until its residual is small, mixing its last few iterates by Anderson's method."""
    (q, width), rows = start.shape, np.arange(len(start))
    latest = np.ascontiguousarray(np.stack(update(rows, start), axis=1))
    errors = np.vecdot(latest[:, 1], latest[:, 1])
    state = latest, np.empty((q, _MEMORY, 2, width)), np.empty((q, _MEMORY, _MEMORY)), np.zeros(q, np.intp), errors
    states = latest[:, 0].copy()
    for _ in range(limit):
        if (done := errors[rows] <= tolerance**2).any():
            rows, states = rows[~done], states[~done]
        if not len(rows):
            break
        states, residuals = map(np.ascontiguousarray, update(rows, states))
        _jit.anderson.advance_inplace(*state, rows, states, residuals)
    return latest[:, 0].copy(), errors <= tolerance**2
