"""Plain ridge with a penalty of its own along each direction of the targets."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..._backend import _array
from ..._base import Array
from ..._saving import require_shape, saves


@saves("plain", "T", "reg", "intercept", "method", "penalty", "n_iter")
class PerTargetSolution:
    """Solves a ``plain`` problem once for each distinct factor, and keeps each solve's own directions of the targets.

    So the intercept stays free, and leave-one-out exact. See `Solution` for the methods.
    """

    def __init__(self, plain: Any, operator: Any, T: Array) -> None:
        self.plain, self.penalty, self.T = plain, plain.penalty, T
        self.parts = [(factor, _array.to_device_of(part, T)) for factor, part in operator.projections()]

    @property
    def scale(self) -> float:
        return self.plain.scale

    def fit(self, reg: float | None) -> None:
        plain = self.plain
        if reg is None:
            plain.fit(None)
        self.reg = plain.reg if reg is None else reg
        coefficients: Array = 0.0
        intercept: Array = 0.0
        for factor, projection in self.parts:
            plain.fit(self.reg * factor)
            coefficients, intercept = (
                coefficients + plain.coefficients @ projection,
                intercept + plain.intercept @ projection,
            )
        plain.coefficients, plain.intercept = coefficients, intercept
        self.intercept, self.method, self.n_iter = intercept, plain.method, getattr(plain, "n_iter", 0)

    def finish(self) -> None:
        self.plain.finish()
        self.T = _array.copied(self.T)

    def predict(self, X: Array) -> Array:
        return self.plain.predict(X)

    def weights(self, X: Array) -> Array:
        """Those at the factor nearest 1, changed as little as it takes to give the estimates."""
        weights = self.plain.weights(X)
        return weights + (self.predict(X) - weights @ self.T) @ self._inverse

    def leave_one_out(self, rows: np.ndarray) -> Callable[[float], Array]:
        estimate = self.plain.leave_one_out(rows)
        return lambda reg: sum(estimate(reg * factor) @ projection for factor, projection in self.parts)

    @cached_property
    def _inverse(self) -> Array:
        """The pseudo-inverse of the centred targets, which leaves the sum of the weights as it is."""
        T = _array.to_host(self.T)
        live = _array.to_host(getattr(self.plain, "root", np.ones(len(T))))[:, None] > 0
        centred = (T - T[live[:, 0]].mean(axis=0)) * live
        sizes = np.linalg.norm(centred, axis=0) + 1e-300
        return _array.to_device_of(np.linalg.pinv(centred / sizes, 1e-10) / sizes[:, None], self.T)

    def _check_loaded(self) -> None:
        require_shape(self.T, None, len(self.intercept))
