# Part of hedge.pyx: how cumulative losses become weights.

# No weight falls below exp(-600), far from the subnormal numbers that make arithmetic slow.
cdef double LEAST_EXPONENT = -600
cdef double NEVER = 1e200


cdef class Rule:
    """Turns cumulative losses into weights. The rate is ``rate``, or ``rate / sqrt(seen)`` if ``decays``."""

    cdef double rate
    cdef bint decays
    # Whether weighing again without the experts that abstain gives the weights of the others.
    cdef bint reweighs
    cdef double[::1] rates, scratch, flows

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

    def __init__(self, double rate, bint decays, Py_ssize_t n_positions, graph):
        super().__init__(rate, decays, n_positions)
        self.first_edge, self.targets, self.experts = graph.first_edge, graph.targets, graph.experts
        self.first_position, self.positions = graph.first_position, graph.positions
        self.flows, self.nodes = np.empty(len(graph.targets)), np.empty(len(graph.first_edge) - 1)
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
