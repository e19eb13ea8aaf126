# Part of arc_set.pyx: the best orders of one small component.


cdef bint reserve_subsets(Workspace* work, Py_ssize_t m, Py_ssize_t count) noexcept nogil:
    """Allocate the recursion's tables on first use, and room for ``count`` prefixes."""
    cdef void* grown
    m = min(m, <Py_ssize_t> MAX_EXACT)
    if work.slots == NULL:
        work.tables = <double*> malloc((m << (m // 2 + 2)) * sizeof(double))
        # Pages that the recursion never reaches cost nothing.
        work.slots = <int32_t*> calloc(1 << m, sizeof(int32_t))
    if count > work.capacity:
        grown = realloc(work.prefixes, 2 * count * sizeof(Prefix))
        if grown == NULL:
            return False
        work.prefixes, work.capacity = <Prefix*> grown, 2 * count
    return work.tables != NULL and work.slots != NULL


cdef void tabulate(const double* N, Py_ssize_t m, Py_ssize_t first, Py_ssize_t count, double* table) noexcept nogil:
    """``table[S, v]``: the margins over ``v`` of a subset ``S`` of the ``count`` items from ``first``."""
    cdef Py_ssize_t item, S, v
    for v in range(m):
        table[v] = 0
    for item in range(count):
        for S in range(1 << item):
            for v in range(m):
                table[(S + (1 << item)) * m + v] = table[S * m + v] + N[(first + item) * m + v]


cdef Py_ssize_t order_exactly(const double* N, Py_ssize_t m, double slack, Py_ssize_t k,
                              Workspace* work) noexcept nogil:
    """Recursion over the sets that can begin an order within ``slack`` of the best, with the ``k`` best of each.

    No single move gains such an order more than ``slack``, so a prefix is extended only by items that keep this true.
    That leaves a small share of the 2^m sets. Returns where the ``k`` full orders stand among the prefixes, best
    first and with a score of minus infinity if absent, or 0 when memory runs out.
    """
    cdef Py_ssize_t half = m // 2, head = 0, count = 1, v, j, at, n_next, depth = 0, layer_end = 1, slot
    cdef int32_t order[MAX_EXACT]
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
        if count + k * m > work.capacity and not reserve_subsets(work, m, count + k * m):
            return 0
        prefixes = work.prefixes
        S = prefixes[head].items
        low_sums = lower + (S & ((1 << half) - 1)) * m
        high_sums = upper + (S >> half) * m
        row = N + prefixes[head].last * m if depth else lower
        n_next = 0
        for v in range(m if prefixes[head].score > -INFINITY else 0):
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
                for slot in range(count, count + k):
                    prefixes[slot] = Prefix(-INFINITY, grown, 0, 0)
                count += k
            slot = work.slots[grown] + k - 1
            if score > prefixes[slot].score:
                while slot > work.slots[grown] and score > prefixes[slot - 1].score:
                    prefixes[slot] = prefixes[slot - 1]
                    slot -= 1
                prefixes[slot] = Prefix(score, grown, head, v)
        head += 1
        if head == layer_end:
            depth += 1
            layer_end = count
    for j in range(count):
        work.slots[prefixes[j].items] = 0
    return head


cdef void trace(const Prefix* prefixes, Py_ssize_t at, Py_ssize_t m, int32_t* order) noexcept nogil:
    cdef Py_ssize_t place
    for place in range(m - 1, -1, -1):
        order[place], at = prefixes[at].last, prefixes[at].parent
