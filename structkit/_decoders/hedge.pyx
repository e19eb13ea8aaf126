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

# No weight falls below exp(-600), far from the subnormal numbers that make arithmetic slow.
cdef double LEAST_EXPONENT = -600
cdef double NEVER = 1e200


cdef class Rule:
    """Turns cumulative losses into weights. The rate is ``rate``, or ``rate / sqrt(seen)`` if ``decays``."""

    cdef double rate
    cdef bint decays
    # Whether weighing again without the experts that abstain gives the weights of the others.
    cdef bint reweighs
    cdef double[::1] rates, scratch
    cdef double[::1] flows

    def __init__(self, double rate, bint decays, Py_ssize_t n_positions):
        self.rate, self.decays, self.reweighs = rate, decays, True
        self.rates, self.scratch = np.full(n_positions, rate), np.empty(n_positions)
        self.flows = np.empty(0)

    cdef void schedule(self, const double* seen, double step, Py_ssize_t length) noexcept nogil:
        cdef Py_ssize_t k
        if self.decays:
            for k in range(length):
                if k and seen[k] == seen[k - 1]:
                    self.rates[k] = self.rates[k - 1]
                else:
                    self.rates[k] = self.rate / sqrt(seen[k] + step)

    cdef void weigh(
        self, const double* losses, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t length, int64_t t, double* weights
    ) noexcept nogil:
        """Fill ``weights``, (p, length), from ``losses``, whose rows are ``stride`` apart."""
        _softmax(losses, stride, p, length, &self.rates[0], &self.scratch[0], weights)

    def peek(self, const double[:, ::1] losses, const double[::1] seen, double span, int64_t t):
        """The weights, (p, positions), and the edge flows that round ``t`` would use."""
        cdef Py_ssize_t p = losses.shape[0], length = losses.shape[1]
        cdef double[:, ::1] weights = np.empty((p, length))
        self.schedule(&seen[0], span * span, length)
        self.weigh(&losses[0, 0], length, p, length, t, &weights[0, 0])
        return np.asarray(weights), np.array(self.flows)


cdef vector_void _softmax(
    const double* losses, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t length, const double* rates, double* scratch,
    double* weights,
) noexcept nogil:
    cdef Py_ssize_t j, k
    cdef double value, other, least = LEAST_EXPONENT
    for k in range(length):
        scratch[k] = losses[k]
    for j in range(1, p):
        for k in range(length):
            value, other = losses[j * stride + k], scratch[k]
            scratch[k] = value if value < other else other
    for j in range(p):
        for k in range(length):
            value = rates[k] * (scratch[k] - losses[j * stride + k])
            weights[j * length + k] = value if value > least else least
    for k in range(p * length):
        weights[k] = bounded_exp(weights[k])
    for k in range(length):
        scratch[k] = weights[k]
    for j in range(1, p):
        for k in range(length):
            scratch[k] += weights[j * length + k]
    for k in range(length):
        scratch[k] = 1 / scratch[k]
    for j in range(p):
        for k in range(length):
            weights[j * length + k] *= scratch[k]


cdef class LeaderRule(Rule):
    """All weight to the expert with the least loss plus Laplace noise of scale ``1 / rate``."""

    cdef uint64_t seed

    def __init__(self, double rate, bint decays, Py_ssize_t n_positions, uint64_t seed):
        super().__init__(rate, decays, n_positions)
        self.seed = seed

    cdef void weigh(
        self, const double* losses, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t length, int64_t t, double* weights
    ) noexcept nogil:
        cdef Py_ssize_t j, k, leader
        cdef uint64_t bits, key = _mix(self.seed + t)
        cdef double value, least
        for k in range(length):
            leader, least = 0, NEVER
            for j in range(p):
                # The noise is a function of (t, k, j), so it does not depend on how the stream is cut.
                bits = _mix(key + k * p + j)
                value = log(<int64_t> ((bits >> 11) + 1) / 9007199254740992.0) * (2.0 * <int> (bits & 1) - 1)
                value += self.rates[k] * losses[j * stride + k]
                if value < least:
                    leader, least = j, value
                weights[j * length + k] = 0
            weights[leader * length + k] = 1


cdef inline uint64_t _mix(uint64_t counter) noexcept nogil:
    """The output of SplitMix64 at a position in its sequence."""
    cdef uint64_t bits = (counter + 1) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef class GraphRule(Rule):
    """Weight pushing. Nodes are in topological order, and edges in the order of the nodes that they leave."""

    cdef const int64_t[::1] first_edge, targets, experts, first_position, positions
    cdef double[::1] nodes

    def __init__(self, double rate, bint decays, Py_ssize_t n_positions, first_edge, targets, experts, first_position,
                 positions):
        super().__init__(rate, decays, n_positions)
        self.first_edge, self.targets, self.experts = first_edge, targets, experts
        self.first_position, self.positions = first_position, positions
        self.flows, self.nodes = np.empty(len(targets)), np.empty(len(first_edge) - 1)
        self.reweighs = False

    cdef void weigh(
        self, const double* losses, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t length, int64_t t, double* weights
    ) noexcept nogil:
        cdef Py_ssize_t node, edge, index, sink = self.nodes.shape[0] - 1
        cdef double value, most, total
        # Backwards, nodes hold the log weight of their paths to the sink, and flows the chance to take each edge.
        self.nodes[sink] = 0
        for node in range(sink - 1, -1, -1):
            most, total = -NEVER, 0
            for edge in range(self.first_edge[node], self.first_edge[node + 1]):
                value = 0
                for index in range(self.first_position[edge], self.first_position[edge + 1]):
                    value += losses[self.experts[edge] * stride + self.positions[index]]
                self.flows[edge] = self.nodes[self.targets[edge]] - self.rates[0] * value
                most = max(most, self.flows[edge])
            for edge in range(self.first_edge[node], self.first_edge[node + 1]):
                self.flows[edge] = bounded_exp(max(self.flows[edge] - most, LEAST_EXPONENT))
                total += self.flows[edge]
            for edge in range(self.first_edge[node], self.first_edge[node + 1]):
                self.flows[edge] /= total
            self.nodes[node] = most + log(total)
        # Forwards, both hold the chance that a path passes through them.
        for index in range(p * length):
            weights[index] = 0
        for node in range(sink + 1):
            self.nodes[node] = node == 0
        for node in range(sink):
            for edge in range(self.first_edge[node], self.first_edge[node + 1]):
                self.flows[edge] *= self.nodes[node]
                self.nodes[self.targets[edge]] += self.flows[edge]
                for index in range(self.first_position[edge], self.first_position[edge + 1]):
                    weights[self.experts[edge] * length + self.positions[index]] += self.flows[edge]


def advance(
    Rule rule,
    const entry[::1] entries,
    const int64_t[::1] lengths,
    const double[::1] spans,
    const double[::1] costs,
    int64_t first_round,
    const int64_t[::1] segments,
    double[:, ::1] losses,
    double[::1] seen,
    double[:, :, ::1] weight_sums,
    double[:, ::1] flow_sums,
    double[:, :, ::1] checkpoints,
    double[::1] paid,
    double[:, ::1] ahead,
    double[::1] foresight,
):
    """Play one round per row: weigh the experts, pay their weighted loss, then add the row to ``losses``.

    A row's entries are at most ``spans[row]``, and ``seen`` adds up the squares of that. A wrong mark loses
    ``costs[k]``. The weights of a row are added to ``weight_sums[segments[row]]``, and ``checkpoints`` gets the
    ``losses`` at each segment's end. If ``ahead`` is not empty, each row's losses per position are taken off it, and
    ``foresight`` gets the loss of the row's weights on the rest.
    """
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
    cdef Py_ssize_t j, k, index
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
            index = j * length + k
            if _abstained(entries[index]):
                current[index] = charge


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
    const entry[::1] entries,
    const int64_t[::1] lengths,
    const int64_t[::1] path,
    double step,
    double scale,
    double[::1] masses,
    double[:, ::1] errors,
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
