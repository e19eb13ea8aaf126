"""Spectral filters: other ways than ``1 / (s + n * reg)`` to invert the kernel matrix's eigenvalues ``s``.

All take their strength from the regressor's ``reg``, so one search tunes any of them. Each name in
``NAMED_FILTERS`` stands for a filter with its defaults.
"""

import math
from typing import Any

import numpy as np

from ._base import Component, check_choice, check_count, check_number

__all__ = ["CutOff", "Filter", "IteratedRidge", "Landweber", "NuMethod"]

_MAX_NU_STEPS = 1_000_000


class Filter(Component):
    """Base class of filters. A subclass defines ``__call__``."""

    @property
    def uses_reg(self) -> bool:
        """Whether the strength comes from ``reg``."""
        return True

    def __call__(self, values: np.ndarray, shift: float) -> np.ndarray:
        """The stand-in for ``1 / s`` at each eigenvalue ``s >= 0``, where ``shift`` is ``n * reg``.

        Fits on finite features divide both arguments by ``n``.
        """
        raise NotImplementedError(f"{type(self).__name__} must define __call__(values, shift).")


class IteratedRidge(Filter):
    """Ridge refitted to its own residuals: ``(1 - (shift / (s + shift)) ** n_iter) / s``."""

    def __init__(self, n_iter: int = 3) -> None:
        self.n_iter = n_iter

    def __call__(self, values: np.ndarray, shift: float) -> np.ndarray:
        return _geometric_sum(values, 1 / (values + shift), check_count(self.n_iter, "n_iter"))


class _EarlyStopping(Filter):
    n_iter: int | None

    @property
    def uses_reg(self) -> bool:
        return self.n_iter is None

    def _steps(self, implied: float) -> int:
        return max(1, math.ceil(implied)) if self.n_iter is None else check_count(self.n_iter, "n_iter")


class Landweber(_EarlyStopping):
    """Gradient descent with the step ``tau = 1 / max(s)``, stopped early: ``(1 - (1 - tau s) ** t) / s``.

    Parameters
    ----------
    n_iter : int, optional
        The number of steps ``t``, in place of ``reg``. By default ``ceil(max(s) / (n * reg))``.
    """

    def __init__(self, n_iter: int | None = None) -> None:
        self.n_iter = n_iter

    def __call__(self, values: np.ndarray, shift: float) -> np.ndarray:
        largest = values.max() or 1.0
        return _geometric_sum(values, np.full(len(values), 1 / largest), self._steps(largest / shift))


class NuMethod(_EarlyStopping):
    """Landweber's iteration with momentum, which needs the square root of its number of steps.

    Parameters
    ----------
    nu : float, default=1.0
        The method's qualification.
    n_iter : int, optional
        The number of steps, at most 1,000,000, in place of ``reg``. By default ``ceil(sqrt(max(s) / (n * reg)))``.
    """

    def __init__(self, nu: float = 1.0, n_iter: int | None = None) -> None:
        self.nu = nu
        self.n_iter = n_iter

    def __call__(self, values: np.ndarray, shift: float) -> np.ndarray:
        nu, largest = check_number(self.nu, "nu", strict=True), values.max() or 1.0
        steps = self._steps(math.sqrt(largest / shift))
        if steps > _MAX_NU_STEPS:
            raise ValueError(f"NuMethod would take {steps:,} steps; the limit is {_MAX_NU_STEPS:,}. Raise reg.")
        before, now = np.zeros(len(values)), np.full(len(values), (4 * nu + 2) / (4 * nu + 1) / largest)
        for i in range(2, steps + 1):
            shared = (2 * i + 2 * nu - 1) / ((i + 2 * nu - 1) * (2 * i + 4 * nu - 1))
            momentum = shared * (i - 1) * (2 * i - 3) / (2 * i + 2 * nu - 3)
            rate = 4 * shared * (i + nu - 1) / largest
            before, now = now, now + momentum * (now - before) + rate * (1 - values * now)
        return now


class CutOff(Filter):
    """Principal component regression: ``1 / s`` where ``s >= n * reg``, else 0."""

    def __call__(self, values: np.ndarray, shift: float) -> np.ndarray:
        return (values >= shift) / np.maximum(values, shift)


NAMED_FILTERS = {"iterated": IteratedRidge, "landweber": Landweber, "nu": NuMethod, "cutoff": CutOff}


def as_filter(value: Any) -> Filter | None:
    """The filter that a regressor's ``filter`` argument stands for."""
    if value is None or isinstance(value, Filter):
        return value
    check_choice(value, "filter, unless it is a Filter object,", NAMED_FILTERS)
    return NAMED_FILTERS[value]()


def _geometric_sum(values: np.ndarray, step: np.ndarray, count: int) -> np.ndarray:
    """``(1 - (1 - step * s) ** count) / s``, accurate down to ``s = 0``."""
    share = np.clip(step * values, 1e-300, 1.0)
    with np.errstate(divide="ignore"):
        return step * -np.expm1(float(count) * np.log1p(-share)) / share
