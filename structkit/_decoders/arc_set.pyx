"""Minimum feedback arc sets: the order of the items that agrees most with signed pairwise margins.

A margin ``N[a, b] = -N[b, a]`` is gained when ``a`` is placed before ``b``. Strong components of the positive
margins can be ordered one by one. Small ones get an exact recursion over subsets, large ones a local search.
"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memmove

import numpy as np

cdef enum:
    MAX_EXACT = 20
    MAX_SWEEPS = 200
    MAX_RESTARTS = 64
    # Restarts times pairs: small components can afford many, large ones none.
    RESTART_PAIRS = 1 << 19

EXACT_ITEMS = MAX_EXACT


cdef struct Prefix:
    # The best known order of a set of items that come first.
    double score  # margins of every pair that has an item in the set
    uint32_t items
    int32_t parent
    int32_t last


cdef struct Workspace:
    double* margins  # (m, m)
    double* sums  # (2, m)
    int32_t* integers  # (8, m)
    double* tables
    Prefix* prefixes
    int32_t* slots  # for each subset, its place in `prefixes` or 0; all 0 between uses


cdef Py_ssize_t find_components(const double* N, Py_ssize_t m, int32_t* members, int32_t* ends,
                                int32_t* scratch) noexcept nogil:
    """Tarjan's algorithm along incoming arcs, so that components come out best first. Returns their number."""
    cdef int32_t* number = scratch
    cdef int32_t* low = scratch + m
    cdef int32_t* resume = scratch + 2 * m
    cdef int32_t* path = scratch + 3 * m
    cdef int32_t* pending = scratch + 4 * m
    cdef Py_ssize_t root, v, u, depth, n_pending = 0, placed = 0, count = 0
    cdef int32_t seen = 0, finished = <int32_t> m + 1, reached, lowest
    for v in range(m):
        number[v] = 0
    for root in range(m):
        if number[root]:
            continue
        depth = 0
        path[0] = root
        while depth >= 0:
            v = path[depth]
            if not number[v]:
                seen += 1
                number[v] = low[v] = seen
                resume[v] = 0
                pending[n_pending] = v
                n_pending += 1
            u = resume[v]
            lowest = low[v]
            while u < m:
                reached = number[u] + finished * (N[v * m + u] >= 0)
                if not reached:
                    break
                lowest = min(lowest, reached)
                u += 1
            low[v] = lowest
            if u < m:
                resume[v] = u + 1
                depth += 1
                path[depth] = u
                continue
            depth -= 1
            if lowest < number[v]:
                low[path[depth]] = min(low[path[depth]], lowest)
                continue
            while number[v] != finished:
                n_pending -= 1
                members[placed] = pending[n_pending]
                number[members[placed]] = finished
                placed += 1
            ends[count] = placed
            count += 1
    return count


cdef Py_ssize_t split_tournament(const double* pairs, Py_ssize_t m, int32_t* members, int32_t* ends,
                                 int32_t* scratch) noexcept nogil:
    """`find_components` when no margin is zero, several times faster; otherwise returns 0.

    By Landau's theorem, the k items that lose fewest pairs end a component if they lose only to each other.
    """
    cdef int32_t* defeats = scratch
    cdef int32_t* starts = scratch + m
    cdef Py_ssize_t a, b, count = 0, total = 0
    cdef int32_t won, lost, decided
    for a in range(m):
        defeats[a] = starts[a] = 0
    starts[m] = 0
    for a in range(m):
        lost = decided = 0
        for b in range(m - a - 1):
            won = pairs[b] > 0
            defeats[a + 1 + b] += won
            decided += won
            lost += pairs[b] < 0
        if decided + lost < m - a - 1:
            return 0
        pairs += m - a - 1
        defeats[a] += lost
        starts[defeats[a] + 1] += 1
    for a in range(m):
        starts[a + 1] += starts[a]
    for a in range(m):
        members[starts[defeats[a]]] = a
        starts[defeats[a]] += 1
    for a in range(m):
        total += defeats[members[a]] - a
        ends[count] = a + 1
        count += total == 0
    return count


cdef double unpack(const double* pairs, Py_ssize_t m, const int32_t* items, Py_ssize_t size, double* N) noexcept nogil:
    """Write the square of margins among the ascending ``items``. Returns the largest."""
    cdef Py_ssize_t a, b, offset
    cdef double margin, largest = 0
    for a in range(size):
        N[a * size + a] = 0
        offset = items[a] * (2 * m - items[a] - 3) // 2 - 1
        for b in range(a + 1, size):
            margin = pairs[offset + items[b]]
            N[a * size + b] = margin
            N[b * size + a] = -margin
            largest = max(largest, fabs(margin))
    return largest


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


cdef bint reserve_subsets(Workspace* work, Py_ssize_t m) noexcept nogil:
    """Allocate the recursion's tables on first use. Pages that it never reaches cost nothing."""
    m = min(m, <Py_ssize_t> MAX_EXACT)
    if work.slots == NULL:
        work.tables = <double*> malloc((m << (m // 2 + 2)) * sizeof(double))
        work.prefixes = <Prefix*> malloc(sizeof(Prefix) << m)
        work.slots = <int32_t*> calloc(1 << m, sizeof(int32_t))
    return work.tables != NULL and work.prefixes != NULL and work.slots != NULL


cdef bint rank_one(const double* pairs, Py_ssize_t m, int64_t* ranks, uint8_t* exact, uint8_t* converged,
                   Workspace* work) noexcept nogil:
    """Decode one query. Returns False when memory runs out."""
    cdef double* N = work.margins
    cdef int32_t* order = work.integers + 5 * m
    cdef int32_t* ends = work.integers + 6 * m
    cdef int32_t* members = work.integers + 7 * m
    cdef Py_ssize_t a, b, component, size, start = 0
    cdef Py_ssize_t count = split_tournament(pairs, m, members, ends, work.integers)
    cdef double unit
    if not count:
        for a in range(m):
            members[a] = a
        unpack(pairs, m, members, m, N)
        count = find_components(N, m, members, ends, work.integers)
    for component in range(count):
        size = ends[component] - start
        order[0] = 0
        if size > 1:
            for a in range(1, size):  # in column order, so that ties go to the first
                b = a
                while b and members[b - 1] > members[a]:
                    b -= 1
                move(members, a, b)
            # At unit scale no sum can overflow, and one slack covers the rounding of all.
            unit = 1 / max(unpack(pairs, m, members, size, N), 1e-300)
            for a in range(size * size):
                N[a] *= unit
            if size > MAX_EXACT:
                exact[0] = False
                converged[0] &= order_locally(N, size, 1e-14 * size, order, work)
            elif reserve_subsets(work, m):
                order_exactly(N, size, 1e-11, order, work)
            else:
                return False
        for a in range(size):
            ranks[members[order[a]]] = start + a + 1
        members += size
        start += size
    return True


def best_ranks(const double[:, ::1] margins, Py_ssize_t m):
    """Ranks (q, m), and the flags exact and converged, for finite margins of the pairs a < b in row order."""
    cdef Py_ssize_t q = margins.shape[0], j
    if m < 1 or margins.shape[1] < m * (m - 1) // 2:
        raise ValueError(f"{m} items need {m * (m - 1) // 2} margins; got {margins.shape[1]}.")
    if not np.isfinite(margins).all():
        raise ValueError("The weighted preferences overflow. Scale the weights down.")
    result = np.ones((q, m), np.int64), np.ones(q, bool), np.ones(q, bool)
    if m == 1:
        return result
    cdef int64_t[:, ::1] ranks = result[0]
    cdef uint8_t[::1] exact = result[1].view(np.uint8), converged = result[2].view(np.uint8)
    cdef double[:, ::1] reals = np.empty((m + 2, m))
    cdef int32_t[::1] integers = np.empty(8 * m, np.int32)
    cdef Workspace work = Workspace(&reals[0, 0], &reals[m, 0], &integers[0], NULL, NULL, NULL)
    cdef bint done = True
    with nogil:
        for j in range(q):
            done = done and rank_one(&margins[j, 0], m, &ranks[j, 0], &exact[j], &converged[j], &work)
        free(work.tables)
        free(work.prefixes)
        free(work.slots)
    if not done:
        raise MemoryError("No memory for the tables of the exact ranking decoder.")
    return result
