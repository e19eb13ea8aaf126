# Part of arc_set.pyx: the best order of one small component.


cdef bint reserve_subsets(Workspace* work, Py_ssize_t m) noexcept nogil:
    """Allocate the recursion's tables on first use. Pages that it never reaches cost nothing."""
    m = min(m, <Py_ssize_t> MAX_EXACT)
    if work.slots == NULL:
        work.tables = <double*> malloc((m << (m // 2 + 2)) * sizeof(double))
        work.prefixes = <Prefix*> malloc(sizeof(Prefix) << m)
        work.slots = <int32_t*> calloc(1 << m, sizeof(int32_t))
    return work.tables != NULL and work.prefixes != NULL and work.slots != NULL


cdef void tabulate(const double* N, Py_ssize_t m, Py_ssize_t first, Py_ssize_t count, double* table) noexcept nogil:
    """``table[S, v]``: the margins over ``v`` of a subset ``S`` of the ``count`` items from ``first``."""
    cdef Py_ssize_t item, S, v
    for v in range(m):
        table[v] = 0
    for item in range(count):
        for S in range(1 << item):
            for v in range(m):
                table[(S + (1 << item)) * m + v] = table[S * m + v] + N[(first + item) * m + v]


cdef void order_exactly(const double* N, Py_ssize_t m, double slack, int32_t* order, Workspace* work) noexcept nogil:
    """Recursion over the sets that can begin an optimal order.

    No single move improves an optimal order, so a prefix is extended only by items that keep this true.
    That leaves a small share of the 2^m sets.
    """
    cdef Py_ssize_t half = m // 2, head = 0, count = 1, v, j, at, n_next, depth = 0, layer_end = 1
    cdef double* lower = work.tables
    cdef double* upper = work.tables + (m << half)
    cdef Prefix* prefixes = work.prefixes
    cdef double totals[MAX_EXACT]
    cdef double ahead[MAX_EXACT]
    cdef double passed[MAX_EXACT]
    cdef int32_t following[MAX_EXACT]
    cdef const double* row
    cdef const double* low_sums
    cdef const double* high_sums
    cdef uint32_t S, grown
    cdef double score, running, worst
    tabulate(N, m, 0, half, lower)
    tabulate(N, m, half, m - half, upper)
    for v in range(m):
        totals[v] = -lower[((1 << half) - 1) * m + v] - upper[((1 << (m - half)) - 1) * m + v]
    prefixes[0] = Prefix(0, 0, 0, 0)
    while depth < m:
        S = prefixes[head].items
        low_sums = lower + (S & ((1 << half) - 1)) * m
        high_sums = upper + (S >> half) * m
        row = N + prefixes[head].last * m if depth else lower
        n_next = 0
        for v in range(m):
            # v must not gain by moving to the front, to the back, or one place up.
            ahead[v] = low_sums[v] + high_sums[v]
            following[n_next] = v
            n_next += (~S >> v & 1) & (min(ahead[v], ahead[v] + totals[v], row[v]) >= -slack)
        if n_next:
            at = head
            for j in range(depth):
                order[j] = prefixes[at].last
                at = prefixes[at].parent
                # The margin of this item over those that follow it in the prefix.
                grown = S ^ prefixes[at].items
                passed[j] = -lower[(grown & ((1 << half) - 1)) * m + order[j]] - upper[(grown >> half) * m + order[j]]
        for at in range(n_next):
            v = following[at]
            row = N + v * m
            running = worst = 0
            for j in range(depth):
                running -= row[order[j]]
                worst = min(worst, running, passed[j] - row[order[j]])
            if worst < -slack:
                continue
            score = prefixes[head].score + ahead[v] + totals[v]
            grown = S | (<uint32_t> 1 << v)
            if not work.slots[grown]:
                work.slots[grown] = count
                count += 1
            elif score <= prefixes[work.slots[grown]].score:
                continue
            prefixes[work.slots[grown]] = Prefix(score, grown, head, v)
        head += 1
        if head == layer_end:
            depth += 1
            layer_end = count
    for j in range(m - 1, -1, -1):
        order[j] = prefixes[head].last
        head = prefixes[head].parent
    for j in range(count):
        work.slots[prefixes[j].items] = 0
