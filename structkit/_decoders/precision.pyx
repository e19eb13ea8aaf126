"""The order of highest average precision, for a symmetric matrix ``M`` of signed gains.

Placing ``v`` after the set ``S`` gains ``(M[v, v] + sum(M[b, v] for b in S)) / (len(S) + 1)``. Equally, the first t
items earn ``(1/t - 1/(t + 1)) * F``, where ``F`` sums ``M[a, b]`` over their pairs a <= b.
"""

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

import numpy as np

from .arc_set import EXACT_ITEMS

cdef enum:
    MAX_SWEEPS = 200


cdef struct Prefix:
    double regret  # what its beginnings earn less than the best sets of their sizes
    double total  # F
    uint32_t items
    int32_t parent


cdef void order_greedily(const double* M, Py_ssize_t m, int32_t* order, double* gains) noexcept nogil:
    cdef Py_ssize_t p, other, chosen
    cdef int32_t item
    for p in range(m):
        order[p], gains[p] = p, M[p * m + p]
    for p in range(m):
        chosen = p
        for other in range(p + 1, m):
            if gains[order[other]] > gains[order[chosen]]:
                chosen = other
        item = order[chosen]
        for other in range(chosen, p, -1):
            order[other] = order[other - 1]
        order[p] = item
        for other in range(m):
            gains[other] += M[item * m + other]


cdef bint improve(const double* M, const double* scale, Py_ssize_t m, int32_t* order, double* held) noexcept nogil:
    """Move single items to their best places. ``held[p]`` is the unscaled gain of the item at place ``p``."""
    cdef Py_ssize_t _sweep, p, source, target, step
    cdef int32_t item
    cdef const double* row
    cdef double own, others, best, change, slack = 0
    cdef bint moved
    for p in range(m):
        held[p] = 0
        for source in range(p + 1):
            held[p] += M[order[p] * m + order[source]]
        slack += 1e-13 * scale[p] * fabs(held[p])
    for _sweep in range(MAX_SWEEPS):
        moved = False
        for source in range(m):
            item = order[source]
            row = M + item * m
            best, target = slack, source
            for step in range(-1, 2, 2):
                own, others, p = held[source], -scale[source] * held[source], source + step
                while 0 <= p < m:
                    own += step * row[order[p]]
                    others += scale[p - step] * (held[p] - step * row[order[p]]) - scale[p] * held[p]
                    change = others + scale[p] * own
                    if change > best:
                        best, target = change, p
                    p += step
            step = 1 if target > source else -1
            own, p = held[source], source
            while p != target:
                order[p] = order[p + step]
                own += step * row[order[p]]
                held[p] = held[p + step] - step * row[order[p]]
                p += step
                moved = True
            order[target], held[target] = item, own
        if not moved:
            return True
    return False


cdef inline double added(const double* M, Py_ssize_t m, uint32_t items, Py_ssize_t v) noexcept nogil:
    """What ``v`` adds to the F of a set without it."""
    cdef Py_ssize_t b
    cdef double total = M[v * m + v]
    for b in range(m):
        total += M[v * m + b] * (items >> b & 1)
    return total


cdef void best_totals(const double* M, Py_ssize_t m, const uint8_t* sizes, double* best, double* work) noexcept nogil:
    """``best[t]``: the highest F of t items. A Gray code over the upper items leaves vector loops over the lower."""
    cdef Py_ssize_t half = (m + 1) // 2, width = 1 << half, v, item, low, step
    cdef double* sums = work  # (m, width): the gains of each item with each lower set
    cdef double* row = work + m * width
    cdef double* peaks = row + width  # (m - half + 1, width), by the number of upper items
    cdef double* line
    cdef double* peak
    cdef double upper = 0, sign, value
    cdef uint32_t items = 0
    row[0] = 0
    for v in range(m):
        line = sums + v * width
        line[0] = 0
        for item in range(half):
            for low in range(1 << item):
                line[low + (1 << item)] = line[low] + M[v * m + item]
        for low in range(1 << v if v < half else 0):
            row[low + (1 << v)] = row[low] + line[low] + M[v * m + v]
    for low in range((m - half + 1) * width):
        peaks[low] = row[low] if low < width else -INFINITY
    for step in range(1, 1 << (m - half)):
        v = half + sizes[(step & -step) - 1]
        sign = -1 if items >> v & 1 else 1
        items ^= 1 << v
        upper += sign * added(M, m, items & ~(1 << v), v)
        line, peak = sums + v * width, peaks + sizes[items >> half] * width
        for low in range(width):
            row[low] += sign * line[low]
            value = row[low] + upper
            peak[low] = value if value > peak[low] else peak[low]
    for v in range(m + 1):
        best[v] = -INFINITY
    for v in range(m - half + 1):
        for low in range(width):
            best[v + sizes[low]] = max(best[v + sizes[low]], peaks[v * width + low])


cdef void perfect(const double* M, Py_ssize_t m, const double* best, int32_t* order, Prefix* prefixes,
                  int32_t* slots) noexcept nogil:
    """Replace ``order`` by the best one. Only prefixes whose regret is below the whole of its own can do better."""
    cdef Py_ssize_t t, v, at, start = 0, stop = 1, count = 1
    cdef uint32_t items = 0
    cdef double total = 0, limit = 0, regret
    for t in range(1, m):
        total += added(M, m, items, order[t - 1])
        items |= 1 << order[t - 1]
        limit += (best[t] - total - 1e-13 * (fabs(best[t]) + fabs(total))) / (t * (t + 1))
    prefixes[0] = Prefix(0, 0, 0, 0)
    for t in range(1, m + 1):
        for at in range(start, stop):
            for v in range(m):
                if prefixes[at].items >> v & 1:
                    continue
                total = prefixes[at].total + added(M, m, prefixes[at].items, v)
                regret = prefixes[at].regret + (best[t] - total) / (t * (t + 1)) * (t < m)
                items = prefixes[at].items | 1 << v
                if regret >= (prefixes[slots[items]].regret if slots[items] else limit):
                    continue
                if not slots[items]:
                    slots[items] = count
                    count += 1
                prefixes[slots[items]] = Prefix(regret, total, items, at)
        start, stop = stop, count
    at = start
    for t in range(m if start < stop else 0):
        items = prefixes[at].items ^ prefixes[prefixes[at].parent].items
        v = 0
        while items >> v > 1:
            v += 1
        order[m - 1 - t], at = v, prefixes[at].parent
    for at in range(count):
        slots[prefixes[at].items] = 0


def best_ranks(const double[:, :, ::1] M):
    """Ranks (q, m) and whether each search converged. Exact up to ``EXACT_ITEMS``, else a local optimum."""
    cdef Py_ssize_t q = M.shape[0], m = M.shape[1], j, p
    if m < 1 or M.shape[2] != m:
        raise ValueError("The gains must be square.")
    if not np.isfinite(2.0 * m * m * max(np.max(M), -np.min(M))):
        raise ValueError("The weighted gains overflow. Scale the weights down.")
    cdef bint exact = m <= EXACT_ITEMS
    cdef Py_ssize_t bits = m if exact else 0, width = 1 << (bits + 1) // 2
    result = np.empty((q, m), np.int64), np.ones(q, bool)
    cdef int64_t[:, ::1] ranks = result[0]
    cdef uint8_t[::1] converged = result[1].view(np.uint8)
    cdef const uint8_t[::1] sizes = np.bitwise_count(np.arange(width))
    cdef const double[::1] scale = 1 / np.arange(1.0, m + 1)
    cdef int32_t[::1] order = np.empty(m, np.int32), slots = np.zeros(1 << bits, np.int32)
    cdef double[::1] values = np.empty(m + 1), work = np.empty((2 * bits + 2) * width)
    # Pages that the search never reaches cost nothing.
    cdef double[::1] prefixes = np.empty((sizeof(Prefix) << bits) // sizeof(double) + 1)
    with nogil:
        for j in range(q):
            order_greedily(&M[j, 0, 0], m, &order[0], &values[0])
            converged[j] = improve(&M[j, 0, 0], &scale[0], m, &order[0], &values[0]) or exact
            if exact:
                best_totals(&M[j, 0, 0], m, &sizes[0], &values[0], &work[0])
                perfect(&M[j, 0, 0], m, &values[0], &order[0], <Prefix*> &prefixes[0], &slots[0])
            for p in range(m):
                ranks[j, order[p]] = p + 1
    return result
