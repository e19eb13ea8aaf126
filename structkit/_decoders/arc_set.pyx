"""Minimum feedback arc sets: the order of the items that agrees most with signed pairwise margins.

A margin ``N[a, b] = -N[b, a]`` is gained when ``a`` is placed before ``b``. Strong components of the positive
margins can be ordered one by one. Small ones get an exact recursion over subsets, large ones a local search.
"""

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcpy, memmove

import numpy as np

cdef enum:
    MAX_EXACT = 20

EXACT_ITEMS = MAX_EXACT
cdef double ROUNDING = 1e-11


cdef struct Prefix:
    # The best known order of a set of items that come first.
    double score  # margins of every pair that has an item in the set
    uint32_t items
    int32_t parent
    int32_t last


cdef struct Workspace:
    double* margins  # (m, m)
    double* sums  # (3, width)
    Py_ssize_t width  # m, rounded up to whole vectors
    int32_t* integers  # (8, m)
    double* tables
    Prefix* prefixes
    Py_ssize_t capacity  # of `prefixes`
    int32_t* slots  # for each subset, its place in `prefixes` or 0; all 0 between uses
    bint draft  # whether a local search makes no restarts


include "arc_set_components.pxi"
include "arc_set_exact.pxi"
include "arc_set_local.pxi"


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


@cython.final
cdef class _Memory:
    """Owns the `Workspace` for m items."""

    cdef Workspace work

    def __cinit__(self, Py_ssize_t m):
        self.work.width = (m + LANES - 1) // LANES * LANES
        self.work.margins = <double*> calloc(m * m + 4 * self.work.width + LANES, sizeof(double))
        self.work.integers = <int32_t*> malloc(8 * m * sizeof(int32_t))
        if self.work.margins == NULL or self.work.integers == NULL:
            raise MemoryError(f"No memory for the margins of {m:,} items.")
        self.work.sums = self.work.margins + m * m + LANES
        self.work.sums += -<size_t> self.work.sums // sizeof(double) % LANES

    def __dealloc__(self):
        free(self.work.margins)
        free(self.work.integers)
        free(self.work.tables)
        free(self.work.prefixes)
        free(self.work.slots)


cdef double unpack_scaled(const double* pairs, Py_ssize_t m, int32_t* members, Py_ssize_t size,
                          double* N) noexcept nogil:
    """Put ``members`` in column order, so that ties go to the first, and `unpack` them times the factor returned.

    At unit scale no sum can overflow, and one slack covers the rounding of all.
    """
    cdef Py_ssize_t a, b
    for a in range(1, size):
        b = a
        while b and members[b - 1] > members[a]:
            b -= 1
        move(members, a, b)
    cdef double unit = 1 / max(unpack(pairs, m, members, size, N), 1e-300)
    for a in range(size * size):
        N[a] *= unit
    return unit


cdef bint rank_one(const double* pairs, Py_ssize_t m, int64_t* ranks, uint8_t* exact, uint8_t* converged,
                   Workspace* work) noexcept nogil:
    """Decode one query. Returns False when memory runs out."""
    cdef double* N = work.margins
    cdef int32_t* order = work.integers + 5 * m
    cdef int32_t* ends = work.integers + 6 * m
    cdef int32_t* members = work.integers + 7 * m
    cdef Py_ssize_t a, found, component, size, start = 0
    for a in range(m):
        members[a] = a
    unpack(pairs, m, members, m, N)
    cdef Py_ssize_t count = find_components(N, m, members, ends, work.integers)
    for component in range(count):
        size = ends[component] - start
        order[0] = 0
        if size > 1:
            unpack_scaled(pairs, m, members, size, N)
            if size > MAX_EXACT:
                exact[0] = False
                converged[0] &= order_locally(N, size, 1e-14 * size, order, work)
            else:
                found = reserve_subsets(work, m, 1) and order_exactly(N, size, ROUNDING, 1, work)
                if not found:
                    return False
                trace(work.prefixes, found, size, order)
        for a in range(size):
            ranks[members[order[a]]] = start + a + 1
        members += size
        start += size
    return True


def best_ranks(const double[:, ::1] margins, Py_ssize_t m, bint draft=False):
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
    cdef _Memory memory = _Memory(m)
    cdef bint done = True
    memory.work.draft = draft
    with nogil:
        for j in range(q):
            done = done and rank_one(&margins[j, 0], m, &ranks[j, 0], &exact[j], &converged[j], &memory.work)
    if not done:
        raise MemoryError("No memory for the tables of the exact ranking decoder.")
    return result


def near_best_inplace(const double[:, ::1] margins, const int64_t[:, ::1] orders, const int64_t[:, ::1] sizes,
                      const double[::1] slacks, int64_t[:, :, ::1] ranks, double[:, :, ::1] costs):
    """List the k best orders of each small component, as far as they cost at most the query's slack more than its best.

    ``sizes`` has the size of each component at its first place in ``orders``. The i-th order of a query's c-th small
    component goes to its items in ``ranks[query, i]``, and its extra cost to ``costs[c, query, i]``.
    """
    cdef Py_ssize_t m = orders.shape[1], k = ranks.shape[1], query, start, size, component, found = 1, i, a
    cdef _Memory memory = _Memory(m)
    cdef Workspace* work = &memory.work
    cdef int32_t members[MAX_EXACT]
    cdef int32_t order[MAX_EXACT]
    cdef double unit, best
    with nogil:
        for query in range(orders.shape[0]):
            component = 0
            for start in range(m):
                size = sizes[query, start]
                if not (found and 1 < size <= MAX_EXACT):
                    continue
                for a in range(size):
                    members[a] = orders[query, start + a]
                unit = unpack_scaled(&margins[query, 0], m, members, size, work.margins)
                found = reserve_subsets(work, m, 1)
                found = found and order_exactly(work.margins, size, unit * slacks[query] + ROUNDING, k, work)
                for i in range(k if found else 0):
                    if work.prefixes[found + i].score > -INFINITY:
                        trace(work.prefixes, found + i, size, order)
                        for a in range(size):
                            ranks[query, i, members[order[a]]] = start + a + 1
                        best = work.prefixes[found].score
                        costs[component, query, i] = (best - work.prefixes[found + i].score) / 2 / unit
                component += 1
    if not found:
        raise MemoryError("No memory for the tables of the exact ranking decoder.")
