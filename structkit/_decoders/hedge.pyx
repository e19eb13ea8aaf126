"""One pass of an on-line learner, or of boosting, over a block of experts' losses.

Row after row, a block holds p runs of ``lengths[row]`` entries. They are marks (0 right, 1 abstained, 2 wrong), or
graded losses with NaN for an abstention. State arrays are (p, positions), so that loops run along positions.
"""

from libc.math cimport exp, log, sqrt
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

import numpy as np

cdef extern from "lanes.h" nogil:
    ctypedef void vector_void "VECTOR_VOID"
    double bounded_exp(double x)

ctypedef fused entry:
    uint8_t
    double

include "hedge_rules.pxi"


def advance(
    Rule rule, stream, const entry[::1] entries, const int64_t[::1] lengths, const double[::1] spans,
    const double[::1] costs, const int64_t[::1] segments, double[:, ::1] ahead, double[::1] paid, double[::1] foresight,
):
    """Play one round per row: weigh the experts, pay their weighted loss, then add it to the stream's ``losses``.

    A row's entries are at most ``spans[row]``, and ``seen`` adds up the squares of that. A wrong mark loses
    ``costs[k]``. The weights of a row are added to ``weight_sums[segments[row]]``, and ``checkpoints`` gets the
    ``losses`` at each segment's end. If ``ahead`` is not empty, each row's losses per position are taken off it, and
    ``foresight`` gets the loss of the row's weights on the rest.
    """
    cdef double[:, :, ::1] weight_sums = stream.weight_sums, checkpoints = stream.checkpoints
    cdef double[:, ::1] losses = stream.losses, flow_sums = stream.flow_sums
    cdef double[::1] seen = stream.seen
    cdef int64_t first_round = stream.t
    cdef Py_ssize_t p = losses.shape[0], width = losses.shape[1], row, j, k, length, weighed, start = 0
    cdef double[:, ::1] scratch = np.empty((5, p * width))
    cdef double* weights = &scratch[0, 0]
    cdef double* current = &scratch[1, 0]
    cdef double step
    cdef bint abstains, looks_ahead = ahead.shape[0] > 0
    with nogil:
        for row in range(lengths.shape[0]):
            length, step = lengths[row], spans[row] * spans[row]
            weighed = width if looks_ahead else length
            rule.schedule(&seen[0], step, weighed)
            rule.weigh(&losses[0, 0], width, p, weighed, first_round + row, weights)
            paid[row] = 0
            if length:
                _read(&entries[start], &costs[0], p, length, current, &abstains)
                if abstains:
                    _charge_sleepers(
                        rule, &entries[start], &costs[0], spans[row], &losses[0, 0], width, p, length,
                        first_round + row, weights, weighed, current, &scratch[2, 0], &scratch[3, 0],
                    )
                _settle(
                    weights, weighed, current, p, length, &losses[0, 0], &weight_sums[segments[row], 0, 0], width,
                    &scratch[4, 0],
                )
            for k in range(length):
                paid[row] += scratch[4, k]
                seen[k] += step
            for k in range(rule.flows.shape[0]):
                flow_sums[segments[row], k] += rule.flows[k]
            if row + 1 == lengths.shape[0] or segments[row + 1] != segments[row]:
                memcpy(&checkpoints[segments[row], 0, 0], &losses[0, 0], p * width * sizeof(double))
            if looks_ahead:
                foresight[row] = 0
                for j in range(p):
                    for k in range(length):
                        ahead[j, k] -= current[j * length + k] / (length * spans[row])
                    for k in range(width):
                        foresight[row] += weights[j * width + k] * ahead[j, k]
            start += p * length


cdef inline bint _abstained(entry value) noexcept nogil:
    if entry is double:
        return value != value
    else:
        return value & 1


cdef vector_void _read(
    const entry* entries, const double* costs, Py_ssize_t p, Py_ssize_t length, double* current, bint* abstains
) noexcept nogil:
    cdef Py_ssize_t j, k
    cdef bint found = False
    for k in range(p * length):
        found |= _abstained(entries[k])
        if entry is double:
            current[k] = entries[k]
        else:
            current[k] = entries[k] >> 1
    abstains[0] = found
    if entry is uint8_t:
        for j in range(p):
            for k in range(length):
                current[j * length + k] *= costs[k]


cdef void _charge_sleepers(
    Rule rule, const entry* entries, const double* costs, double span, const double* losses, Py_ssize_t width,
    Py_ssize_t p, Py_ssize_t length, int64_t t, const double* weights, Py_ssize_t weighed, double* current,
    double* masked, double* awake,
) noexcept nogil:
    """Charge each expert that abstains the weighted loss of the others, so that it neither gains nor loses."""
    cdef Py_ssize_t j, k
    cdef double mass, charge
    if rule.reweighs:
        for j in range(p):
            for k in range(length):
                masked[j * length + k] = NEVER if _abstained(entries[j * length + k]) else losses[j * width + k]
        rule.weigh(masked, length, p, length, t, awake)
        weights, weighed = awake, length
    for k in range(length):
        mass = charge = 0
        for j in range(p):
            if not _abstained(entries[j * length + k]):
                mass += weights[j * weighed + k]
                charge += weights[j * weighed + k] * current[j * length + k]
        charge = charge / mass if mass > 0 else costs[k] * span
        for j in range(p):
            if _abstained(entries[j * length + k]):
                current[j * length + k] = charge


cdef vector_void _settle(
    const double* weights, Py_ssize_t weighed, const double* current, Py_ssize_t p, Py_ssize_t length, double* losses,
    double* weight_sums, Py_ssize_t width, double* paid,
) noexcept nogil:
    cdef Py_ssize_t j, k
    for k in range(length):
        paid[k] = 0
    for j in range(p):
        for k in range(length):
            paid[k] += weights[j * weighed + k] * current[j * length + k]
        for k in range(length):
            weight_sums[j * width + k] += weights[j * weighed + k]
        for k in range(length):
            losses[j * width + k] += current[j * length + k]


def reweight(
    const entry[::1] entries, const int64_t[::1] lengths, const int64_t[::1] path, double step, double scale,
    double[::1] masses, double[:, ::1] errors,
):
    """Multiply each cell's mass by ``scale * exp(step * (2 e - 1))``, where the ``path`` has the error e there.

    Then add each expert's errors, weighted by the new masses, to ``errors``. An abstention has the error 1/2.
    """
    cdef Py_ssize_t p = errors.shape[0], row, k, length, start = 0, cell = 0
    cdef double[3] factors = [scale * exp(-step), scale, scale * exp(step)]
    with nogil:
        for row in range(lengths.shape[0]):
            length = lengths[row]
            for k in range(length):
                if entry is double:
                    masses[cell + k] *= scale * exp(step * (2 * _error(entries[start + path[k] * length + k]) - 1))
                else:
                    masses[cell + k] *= factors[entries[start + path[k] * length + k]]
            if length:
                _add_errors(&entries[start], &masses[cell], p, length, &errors[0, 0], errors.shape[1])
            start += p * length
            cell += length


cdef inline double _error(entry value) noexcept nogil:
    if entry is double:
        return value if value == value else 0.5
    else:
        return 0.5 * value


cdef vector_void _add_errors(
    const entry* entries, const double* masses, Py_ssize_t p, Py_ssize_t length, double* errors, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t j, k
    for j in range(p):
        for k in range(length):
            errors[j * width + k] += masses[k] * _error(entries[j * length + k])
