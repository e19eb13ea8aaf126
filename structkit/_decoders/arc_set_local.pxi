# Part of arc_set.pyx: a good order of one large component.

cdef enum:
    MAX_SWEEPS = 200
    MAX_RESTARTS = 64
    # Restarts times pairs: small components can afford many, large ones none.
    RESTART_PAIRS = 1 << 19


cdef inline void move(int32_t* order, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
    cdef int32_t item = order[source]
    if target < source:
        memmove(order + target + 1, order + target, (source - target) * sizeof(int32_t))
    else:
        memmove(order + source, order + source + 1, (target - source) * sizeof(int32_t))
    order[target] = item


cdef bint improve(const double* N, Py_ssize_t m, double slack, int32_t* order, int32_t* turn) noexcept nogil:
    """Move single items to their best places. Returns whether no move is left."""
    cdef Py_ssize_t _sweep, j, source, target, p
    cdef const double* row
    cdef double gain, best
    cdef bint moved
    for _sweep in range(MAX_SWEEPS):
        moved = False
        memcpy(turn, order, m * sizeof(int32_t))
        for j in range(m):
            row = N + turn[j] * m
            gain = 0
            best = -INFINITY
            source = target = 0
            # `gain` is what the item wins by standing after place p, and not at the front.
            while order[source] != turn[j]:
                if gain > best:
                    best, target = gain, source
                gain -= row[order[source]]
                source += 1
            if best <= gain + slack:
                best, target = gain + slack, source
            for p in range(source + 1, m):
                gain -= row[order[p]]
                if gain > best:
                    best, target = gain, p
            if target != source:
                move(order, source, target)
                moved = True
        if not moved:
            return True
    return False


cdef double agreement(const double* N, Py_ssize_t m, const int32_t* order) noexcept nogil:
    cdef Py_ssize_t a, b
    cdef double total = 0
    for a in range(m):
        for b in range(a + 1, m):
            total += N[order[a] * m + order[b]]
    return total


cdef void order_greedily(const double* N, Py_ssize_t m, bint peel, int32_t* order, double* sums) noexcept nogil:
    """Order by total margin or, with ``peel``, by the rule of Eades, Lin and Smyth on the items that remain."""
    cdef double* wins = sums
    cdef double* losses = sums + m
    cdef Py_ssize_t front = 0, back = m - 1, v, u, p, chosen
    cdef double key, best, total = 0
    cdef bint last
    for v in range(m):
        order[v] = v
        wins[v] = losses[v] = 0
        for u in range(m):
            wins[v] += max(N[v * m + u], 0.0)
            losses[v] += max(-N[v * m + u], 0.0)
        total += wins[v]
    while front < back:
        best, chosen, last = -INFINITY, front, False
        for p in range(front, back + 1):
            v = order[p]
            if peel and min(wins[v], losses[v]) <= 1e-14 * total:
                chosen, last = p, wins[v] < losses[v]
                break
            key = wins[v] - losses[v]
            if key > best:
                best, chosen = key, p
        v = order[chosen]
        move(order, chosen, back if last else front)
        back -= last
        front += not last
        for u in range(m if peel else 0):
            losses[u] -= max(N[v * m + u], 0.0)
            wins[u] -= max(-N[v * m + u], 0.0)


cdef bint order_locally(const double* N, Py_ssize_t m, double slack, int32_t* order, Workspace* work) noexcept nogil:
    """Local search from two greedy orders, then from shaken copies of the best. Returns whether it converged."""
    cdef int32_t* trial = work.integers
    cdef Py_ssize_t attempt, _shake
    cdef uint64_t state = 1
    cdef double score, best = -INFINITY
    cdef bint settled, converged = False
    for attempt in range(2 + min(<Py_ssize_t> MAX_RESTARTS, RESTART_PAIRS // (m * m))):
        if attempt < 2:
            order_greedily(N, m, attempt, trial, work.sums)
        else:
            memcpy(trial, order, m * sizeof(int32_t))
            for _shake in range(m // 2):
                state = state * 6364136223846793005ULL + 1442695040888963407ULL
                move(trial, (state >> 48) % m, (state >> 32 & 0xFFFF) % m)
        settled = improve(N, m, slack, trial, work.integers + m)
        score = agreement(N, m, trial)
        if score > best + slack:
            best, converged = score, settled
            memcpy(order, trial, m * sizeof(int32_t))
    return converged
