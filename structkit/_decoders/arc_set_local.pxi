# Part of arc_set.pyx: a good order of one large component.

cdef extern from "arc_set.h" nogil:
    void screen_moves(const double* N, ptrdiff_t m, const int32_t* order, double* held, double* most, double* sums)
    enum: LANES

cdef enum:
    MAX_SWEEPS = 200
    MAX_RESTARTS = 64
    # Restarts times pairs: small components can afford many, large ones none.
    RESTART_PAIRS = 1 << 19
    # Restarts end once so many of them have come back to the best score, or to within the share `ALIKE` of it.
    REPEATS = 4

cdef double ALIKE = 1e-4


cdef inline void move(int32_t* order, Py_ssize_t source, Py_ssize_t target) noexcept nogil:
    cdef int32_t item = order[source]
    if target < source:
        memmove(order + target + 1, order + target, (source - target) * sizeof(int32_t))
    else:
        memmove(order + source, order + source + 1, (target - source) * sizeof(int32_t))
    order[target] = item


cdef bint move_to_best_place(const double* row, Py_ssize_t m, double slack, int32_t item, int32_t* order,
                             double* gains) noexcept nogil:
    """Returns whether the item moved."""
    cdef Py_ssize_t source = 0, target = 0, p
    cdef double gain = 0, best = 0
    # gains[p] is what the item wins by standing at p, and not at the front. No step of this loop branches.
    for p in range(m):
        source = p if order[p] == item else source
        gains[p] = gain
        gain -= row[order[p]]
        best = gain if gain > best else best
    gains[m] = gain
    if best <= gains[source] + slack:
        return False
    while gains[target] != best:
        target += 1
    move(order, source, target - (target > source))
    return True


cdef bint improve(const double* N, Py_ssize_t m, double slack, int32_t* order, Workspace* work,
                  double* agreement) noexcept nogil:
    """Move single items to their best places. Returns whether no move is left."""
    cdef Py_ssize_t sweep, j
    cdef int32_t* turn = work.integers + m
    cdef double* held = work.sums
    cdef double* most = work.sums + work.width
    cdef bint moved
    for sweep in range(MAX_SWEEPS + 1):
        screen_moves(N, m, order, held, most, most + work.width)
        memcpy(turn, order, m * sizeof(int32_t))
        moved = False
        for j in range(m if sweep < MAX_SWEEPS else 0):
            if most[turn[j]] > held[turn[j]] + slack:
                moved |= move_to_best_place(N + turn[j] * m, m, slack, turn[j], order, most + work.width)
        if not moved:
            break
    agreement[0] = 0
    for j in range(m):
        agreement[0] += held[j]
    return sweep < MAX_SWEEPS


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
    cdef Py_ssize_t attempt, _shake, repeats = 0
    cdef uint64_t state = 1
    cdef double score, best = -INFINITY
    cdef bint settled, converged = False
    for attempt in range(1 if work.draft else 2 + min(<Py_ssize_t> MAX_RESTARTS, RESTART_PAIRS // (m * m))):
        if attempt < 2:
            order_greedily(N, m, attempt, trial, work.sums)
        else:
            memcpy(trial, order, m * sizeof(int32_t))
            for _shake in range(m // 2):
                state = state * 6364136223846793005ULL + 1442695040888963407ULL
                move(trial, (state >> 48) * m >> 16, (state >> 32 & 0xFFFF) * m >> 16)
        settled = improve(N, m, slack, trial, work, &score)
        repeats = 0 if score > best + ALIKE * score else repeats + (score >= best - ALIKE * score)
        if score > best + slack:
            best, converged = score, settled
            memcpy(order, trial, m * sizeof(int32_t))
        if repeats == REPEATS:
            break
    return converged
