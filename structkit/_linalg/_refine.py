"""Ridge solves in mixed precision: factor in float32, correct in float64, and start over if that stalls."""

import numpy as np

from .._backend import _array
from .._backend._memory import require_memory
from .._base import Array
from ._cholesky import Cholesky, NotPositiveDefiniteError
from ._symmetric import Symmetric

# The relative error left in each column. Predictions are promised to 1e-6.
_TOLERANCE = 1e-8
# A float32 pivot this small beside its diagonal entry shows a matrix that refinement would be slow to solve.
_PIVOT_FLOOR = 2e-3
_USUAL_PASSES = 2
_MAX_PASSES = 6


def solve_ridge(matrix: Symmetric, shift: float, B: Array) -> tuple[Array, str]:
    """``(matrix + shift * I)^-1 B`` to float64 accuracy, and the precision that gave it: mixed or float64."""
    if mixed_precision_pays(matrix, B.shape[1]):
        solution = solve_mixed(matrix, shift, B)
        if solution is not None:
            return solution, "mixed"
    return factor_float64(matrix, shift, B.shape[1]).solve(B), "float64"


def mixed_precision_pays(matrix: Symmetric, width: int) -> bool:
    """Whether halving the factorisation saves more multiply-adds than the usual passes of refinement cost."""
    one_pass = matrix.cost / 2 + 2 * width + 40
    if _array.on_device(matrix.like):
        # Half-precision products save nearly all of the factorisation, but take more passes.
        return _array.has_tensor_cores(matrix.like) and matrix.n / 8 > 5 * (one_pass + 200)
    return matrix.n / 12 > _USUAL_PASSES * one_pass


def require_factor_memory(matrix: Symmetric, width: int, itemsize: int = 8) -> None:
    """Refuse an exact solve that would not fit. A device's library does that itself."""
    n = matrix.n
    if _array.on_device(matrix.like):
        return
    require_memory(
        Cholesky.bytes_needed(n, itemsize) + 5 * 8 * n * width,
        f"An exact solve on {n:,} rows",
        "Use NystromRidge, whose memory does not grow with the rows, or fewer rows",
        size=n,
        growth=2,
    )


def factor_float64(matrix: Symmetric, shift: float, width: int) -> Cholesky:
    """The float64 factor, for ``width`` right-hand sides at a time."""
    require_factor_memory(matrix, width)
    # A smaller pivot is rounding error: the matrix is singular, and a solution would be noise.
    return Cholesky(matrix, shift, floor=1e-15)


def solve_mixed(matrix: Symmetric, shift: float, B: Array) -> Array | None:
    """The refined solution, or None if float32 is too coarse for this matrix."""
    require_factor_memory(matrix, B.shape[1], 4)
    try:
        factor = Cholesky(matrix, shift, "float32", _PIVOT_FLOOR)
    except NotPositiveDefiniteError:
        return None
    solution, residual = _array.zeros(B.shape, B), B
    # Sizes of the residual (the error in fitted values) and of the step (the error in coefficients).
    history: list[np.ndarray] = []
    with np.errstate(all="ignore"):
        for _ in range(_MAX_PASSES + 1):
            size = _column_sizes(residual)
            # Unit columns neither overflow nor underflow in float32.
            scale = _array.to_device_of(size, B)
            step = factor.solve(residual / scale) * scale
            solution += step
            history.append(np.stack([size, _column_sizes(step)]))
            if len(history) > 1:
                # The next error is about the last one times the rate at which errors shrink.
                live = history[0][0] > np.finfo(float).tiny
                left = (history[-1] / history[0])[:, live].max(initial=0.0)
                rate = (history[-1] / history[-2])[:, live].max(initial=0.0)
                if left * rate < _TOLERANCE:
                    return solution
                if not left * rate ** (_MAX_PASSES + 2 - len(history)) < _TOLERANCE:
                    break
            residual = B - matrix.times(solution) - shift * solution
    return None


def _column_sizes(values: Array) -> np.ndarray:
    return np.maximum(_array.to_host(_array.namespace(values).max(abs(values), axis=0)), np.finfo(float).tiny)
