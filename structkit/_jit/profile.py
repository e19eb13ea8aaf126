"""Distances to kernel values. Numba's ``exp`` and ``cos`` do not vectorise, so this file has ones that do."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ._compile import helper, kernel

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


@intrinsic
def _low_bits_to_exponent(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(64))
        return builder.bitcast(builder.shl(bits, bits.type(52)), ir.DoubleType())

    return types.float64(types.float64), generate


@helper
def _exp(x: float) -> float:
    """``exp(x)`` for ``x <= 0``, to about 3e-16."""
    rounded = x * _LOG2_E + _ROUNDER
    power = rounded - _ROUNDER
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    total = 0.0
    for coefficient in _TAYLOR:
        total = total * rest + coefficient
    return 0.0 if x < SMALLEST_EXPONENT else total * _low_bits_to_exponent(rounded)


@kernel("T[::1], T")
def decay_inplace(distances: np.ndarray, rate: float) -> None:
    """``exp(-rate * d)`` of each entry ``d``."""
    for i in range(len(distances)):
        distances[i] = _exp(-rate * distances[i])


@kernel("T[::1], T, T, T")
def matern_inplace(squared: np.ndarray, rate: float, linear: float, quadratic: float) -> None:
    """``(1 + linear * r + quadratic * r**2) * exp(-r)`` of each entry, with ``r = rate * sqrt(entry)``."""
    for i in range(len(squared)):
        r = min(rate * math.sqrt(squared[i]), -2 * SMALLEST_EXPONENT)
        squared[i] = (1 + r * (linear + quadratic * r)) * _exp(-r)


@kernel("T[::1], T")
def cosine_inplace(turns: np.ndarray, amplitude: float) -> None:
    """``amplitude * cos(2 * pi * t)`` of each entry ``t``."""
    for i in range(len(turns)):
        square = (turns[i] - np.rint(turns[i])) ** 2
        total = 0.0
        for coefficient in _COSINE:
            total = total * square + coefficient
        turns[i] = amplitude * total
