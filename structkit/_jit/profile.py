"""Distances to kernel values. Numba's ``exp`` and ``cos`` do not vectorise, so this file has ones that do."""

import math
from typing import Any

import numpy as np

from ._compile import helper, kernel, reduction

_LOG2_E = 1 / math.log(2)
# ln 2 in two parts, the first with enough trailing zeros that multiplying it by the exponent is exact.
_LN2_HIGH = float(np.float32(math.log(2)))
_LN2_LOW = -1.904654299957768e-09
# Adding this rounds to an integer, and leaves that integer plus the exponent bias in the low bits.
_ROUNDER = 1.5 * 2**52 + 1023
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_COSINE = tuple((-4 * math.pi**2) ** power / math.factorial(2 * power) for power in range(14, -1, -1))
# Smaller values become 0, since products of them would be subnormal and a hundred times slower.
SMALLEST_EXPONENT = -230.0
# A float32 constant leaves float32 arithmetic as it is.
_LARGEST_DISTANCE: Any = np.float32(-2 * SMALLEST_EXPONENT)
_SMALLEST_SINGLE_EXPONENT, _SINGLE_ROUNDER = np.float32(-25), np.float32(1.5 * 2**23 + 127)


@helper
def _exp(x: float) -> float:
    """``exp(x)`` for ``x <= 0``, to about 3e-16."""
    rounded = x * _LOG2_E + _ROUNDER
    power = rounded - _ROUNDER
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    total = 0.0
    for coefficient in _TAYLOR:
        total = total * rest + coefficient
    two_to_the_power = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
    return 0.0 if x < SMALLEST_EXPONENT else total * two_to_the_power


@helper
def _exp_single(x: np.float32) -> np.float32:
    """`_exp` in float32, to about 1e-7."""
    rounded = x * np.float32(_LOG2_E) + _SINGLE_ROUNDER
    power = rounded - _SINGLE_ROUNDER
    rest = x - power * np.float32(_LN2_HIGH) - power * np.float32(_LN2_LOW)
    total = np.float32(0)
    for coefficient in _TAYLOR[-8:]:
        total = total * rest + np.float32(coefficient)
    two_to_the_power = np.int32(np.float32(rounded).view(np.int32) << 23).view(np.float32)
    return np.float32(0) if x < _SMALLEST_SINGLE_EXPONENT else total * two_to_the_power


@kernel("T[::1], T")
def decay_inplace(distances: np.ndarray, rate: float) -> None:
    """``exp(-rate * d)`` of each entry ``d``."""
    for i in range(len(distances)):
        x = -rate * distances[i]
        distances[i] = _exp(x) if distances.itemsize == 8 else _exp_single(np.float32(x))


@reduction
def _sum(values: np.ndarray) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    return total


@helper
def _largest(values: np.ndarray, weights: np.ndarray) -> float:
    """The largest value of positive weight. Running maxima by position vectorise; a single one does not."""
    best = np.full(min(64, len(values)), -np.inf)
    for first in range(0, len(values), 64):
        part, live = values[first : first + 64], weights[first : first + 64]
        for j in range(len(part)):
            best[j] = max(best[j], part[j] if live[j] > 0 else -np.inf)
    return best.max()


@kernel("T[:, ::1], const T[::1], const intp[::1]")
def softmax_inplace(logs: np.ndarray, weights: np.ndarray, left_out: np.ndarray) -> None:
    """Make each row proportional to ``weights * exp(row)``, without its column in ``left_out`` if that has any.

    A row whose exponentials are all zero gets the weights themselves.
    """
    for i in range(len(logs)):
        row = logs[i]
        if len(left_out):
            row[left_out[i]] = -np.inf
        largest = _largest(row, weights)
        for j in range(len(row)):
            row[j] = weights[j] * _exp(min(row[j] - largest, 0.0) if largest > -np.inf else 0.0)
        if len(left_out):
            row[left_out[i]] = 0.0
        total = _sum(row)
        for j in range(len(row)):
            row[j] /= total


@kernel("T[::1], T, T, T")
def matern_inplace(squared: np.ndarray, rate: float, linear: float, quadratic: float) -> None:
    """``(1 + linear * r + quadratic * r**2) * exp(-r)`` of each entry, with ``r = rate * sqrt(entry)``."""
    for i in range(len(squared)):
        r = min(rate * math.sqrt(squared[i]), _LARGEST_DISTANCE)
        factor = np.float32(1) + r * (linear + quadratic * r)
        squared[i] = factor * _exp(-r) if squared.itemsize == 8 else factor * _exp_single(np.float32(-r))


@kernel("T[::1], T")
def cosine_inplace(turns: np.ndarray, amplitude: float) -> None:
    """``amplitude * cos(2 * pi * t)`` of each entry ``t``."""
    for i in range(len(turns)):
        square = (turns[i] - np.rint(turns[i])) ** 2
        total = 0.0
        for coefficient in _COSINE:
            total = total * square + coefficient
        turns[i] = amplitude * total
