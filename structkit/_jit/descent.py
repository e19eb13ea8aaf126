"""One round of a batched quasi-Newton descent: judge each query's trial point, then choose its next step."""

import numpy as np

from ._compile import helper, kernel, reduction

RUNNING, CONVERGED, AT_NOISE_FLOOR, STUCK = range(4)
_SUFFICIENT_DECREASE = 1e-4
_ROUNDING = 4e-16


@reduction
def inner(a: np.ndarray, b: np.ndarray) -> float:
    """The inner product."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def add(out: np.ndarray, factor: float, vector: np.ndarray) -> None:
    """``out += factor * vector``."""
    for i in range(len(out)):
        out[i] += factor * vector[i]


@helper
def _plan(step: np.ndarray, gradient: np.ndarray, history: np.ndarray, count: int, rate: float) -> None:
    """The L-BFGS step. ``history`` is a ring of (step, change of gradient) pairs, of which ``count`` were stored."""
    memory = len(history)
    kept = min(count, memory)
    factors = np.empty((kept, 2))
    for i in range(len(step)):
        step[i] = -gradient[i]
    for age in range(kept):
        slot = (count - 1 - age) % memory
        factors[age, 0] = 1 / inner(history[slot, 0], history[slot, 1])
        factors[age, 1] = factors[age, 0] * inner(history[slot, 0], step)
        add(step, -factors[age, 1], history[slot, 1])
    for i in range(len(step)):
        step[i] *= rate
    for age in range(kept - 1, -1, -1):
        slot = (count - 1 - age) % memory
        add(step, factors[age, 1] - factors[age, 0] * inner(history[slot, 1], step), history[slot, 0])
    # A zero in the gradient is how a problem holds a coordinate at its bound.
    for i in range(len(step)):
        if gradient[i] == 0:
            step[i] = 0.0


@kernel(
    "T[:, ::1], T[:, ::1], T[:, ::1], T[:, ::1], T[:, :, :, ::1], intp[::1], intp[::1], intp[::1], "
    "const T[:, ::1], const T[:, ::1], const T[::1], const T[:, ::1], const T[::1], T"
)
def advance_inplace(
    scalars: np.ndarray,
    points: np.ndarray,
    gradients: np.ndarray,
    steps: np.ndarray,
    history: np.ndarray,
    counts: np.ndarray,
    status: np.ndarray,
    rows: np.ndarray,
    trials: np.ndarray,
    taken: np.ndarray,
    new_values: np.ndarray,
    new_gradients: np.ndarray,
    new_sizes: np.ndarray,
    tolerance: float,
) -> int:
    """Accept or shorten the step ``taken`` by each of ``rows``. Move those still running to the front, and count them.

    A row of ``scalars`` holds the value, the size of its terms, the current rate and the first rate.
    """
    memory = history.shape[1]
    change = np.empty(gradients.shape[1])
    for j, row in enumerate(rows):
        gradient, step = gradients[row], steps[row]
        value, size, rate, first_rate = scalars[row, 0], scalars[row, 1], scalars[row, 2], scalars[row, 3]
        slope = min(inner(gradient, taken[j]), 0.0)
        finite = np.isfinite(new_values[j] + inner(new_gradients[j], new_gradients[j]))
        if finite and new_values[j] <= value + _SUFFICIENT_DECREASE * slope + _ROUNDING * size:
            for i in range(points.shape[1]):
                points[row, i] = trials[j, i]
            for i in range(len(change)):
                change[i] = new_gradients[j, i] - gradient[i] if gradient[i] != 0 or taken[j, i] != 0 else 0.0
                gradient[i] = new_gradients[j, i]
            curvature = inner(change, taken[j])
            if curvature > -1e-10 * slope:
                rate = curvature / inner(change, change)
                if memory:
                    for i in range(len(change)):
                        history[row, counts[row] % memory, 0, i] = taken[j, i]
                        history[row, counts[row] % memory, 1, i] = change[i]
                    counts[row] += 1
            elif slope < 0:
                rate, counts[row] = 4 * rate, 0
            scalars[row, 0], scalars[row, 1], scalars[row, 2] = new_values[j], new_sizes[j], rate
            _plan(step, gradient, history[row], counts[row], rate)
            # The second test keeps a rate that collapsed at a kink from passing for convergence.
            promised = max(-inner(gradient, step), 1e-4 * first_rate * inner(gradient, gradient))
            if promised <= tolerance * new_sizes[j]:
                status[row] = CONVERGED
            continue

        parabola = -0.5 * slope / (new_values[j] - value - slope)
        shrink = min(parabola, 0.5) if finite and parabola > 0.1 else 0.1
        for i in range(len(step)):
            step[i] *= shrink
        if -inner(gradient, step) > 1e-3 * tolerance * size:
            continue
        if counts[row]:
            counts[row] = 0
            _plan(step, gradient, history[row], 0, first_rate)
        elif np.isfinite(value) and first_rate * inner(gradient, gradient) <= np.sqrt(tolerance) * size:
            status[row] = AT_NOISE_FLOOR
        else:
            status[row] = STUCK
    running = 0
    for row in rows:
        rows[running] = row
        running += status[row] == RUNNING
    return running


@kernel("const T[:, ::1], const T[:, ::1], T[:, ::1]")
def add_velocities(weights: np.ndarray, velocities: np.ndarray, sums: np.ndarray) -> None:
    """Fill rows of zeros with a risk, its size and its gradient. Each non-zero weight has one velocity."""
    pair = np.uintp(0)
    for row in range(len(weights)):
        gradient, value, size = sums[row, 2:], 0.0, 0.0
        for weight in weights[row]:
            if weight != 0:
                term = weight * inner(velocities[pair], velocities[pair])
                add(gradient, -2 * weight, velocities[pair])
                value, size, pair = value + term, size + abs(term), pair + np.uintp(1)
        sums[row, 0], sums[row, 1] = value, size


@kernel("const T[:, ::1], bool, T[:, ::1], T[::1], T[::1]")
def rescale(weights: np.ndarray, by_total: bool, out: np.ndarray, totals: np.ndarray, sizes: np.ndarray) -> None:
    """Sum each row and its magnitudes. Then divide it by the first sum, or by the second unless that is 0."""
    for row in range(len(weights)):
        totals[row], sizes[row] = _total_and_size(weights[row])
        divisor = totals[row] if by_total else sizes[row] or 1.0
        # Where only the scale matters, the faster reciprocal will do, unless it overflows.
        scale, divides = 1 / divisor, by_total or divisor < 1e-300
        for i in range(weights.shape[1]):
            out[row, i] = weights[row, i] / divisor if divides else weights[row, i] * scale


@reduction
def _total_and_size(weights: np.ndarray) -> tuple[float, float]:
    total = size = 0.0
    for i in range(len(weights)):
        total, size = total + weights[i], size + abs(weights[i])
    return total, size
