"""The k best rankings by best-first search over swaps of neighbours."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

import numpy as np


def best_by_swaps(const double[:, :] table, const double[::1] drops, const int64_t[:, :, ::1] starts,
                  const double[:, ::1] start_risks, Py_ssize_t k):
    """Ranks (q, k, m), reached from each query's ``starts``, which have ascending risks; an infinite one is absent.

    With ``drops``, ``table`` holds scores, and a swap at place p costs their difference times ``drops[p]``. With None,
    it holds the margins of the pairs a < b. Its rows must be contiguous. Needs ``k <= m!``. Each new ranking is
    compared with those before it, so this suits a small ``k``.
    """
    cdef Py_ssize_t q = starts.shape[0], m = starts.shape[2], width = min(k, m - 1)
    cdef Py_ssize_t query, found, listed, started, parent, other, place
    cdef const double* place_drops = &drops[0] if drops is not None and m > 1 else NULL
    result = np.empty((q, k, m), np.int64)
    cdef int64_t[:, :, ::1] ranks = result
    # For each ranking found: its items in order, the places and costs of its cheapest swaps, and how many are tried.
    cdef int64_t[:, ::1] orders = np.empty((k, m), np.int64), places = np.empty((k, width + 1), np.int64)
    cdef double[:, ::1] costs = np.empty((k, width + 1))
    cdef int64_t[::1] tried = np.empty(k, np.int64)
    cdef double[::1] risks = np.zeros(k)
    cdef double risk, least
    cdef int64_t* order
    cdef int64_t* rank
    with nogil:
        for query in range(q):
            found = listed = started = 0
            while found < k:
                if listed < found:
                    _cheapest(
                        &table[query, 0], place_drops, &orders[listed, 0], m, width,
                        &places[listed, 0], &costs[listed, 0],
                    )
                    tried[listed] = 0
                    listed += 1
                parent, least = -1, start_risks[query, started] if started < starts.shape[1] else INFINITY
                for other in range(found):
                    if tried[other] < width:
                        risk = risks[other] + costs[other, tried[other]]
                        if risk < least or (parent < 0 and not least < INFINITY):
                            parent, least = other, risk
                order, rank = &orders[found, 0], &ranks[query, found, 0]
                if parent < 0:
                    memcpy(rank, &starts[query, started, 0], m * sizeof(int64_t))
                    for place in range(m):
                        order[rank[place] - 1] = place
                    started += 1
                else:
                    place = places[parent, tried[parent]]
                    tried[parent] += 1
                    memcpy(order, &orders[parent, 0], m * sizeof(int64_t))
                    memcpy(rank, &ranks[query, parent, 0], m * sizeof(int64_t))
                    order[place], order[place + 1] = order[place + 1], order[place]
                    rank[order[place]], rank[order[place + 1]] = place + 1, place + 2
                for other in range(found):
                    if memcmp(&orders[other, 0], order, m * sizeof(int64_t)) == 0:
                        break
                else:
                    risks[found] = least
                    found += 1
    return result


cdef inline double _margin(const double* pairs, Py_ssize_t m, int64_t a, int64_t b) noexcept nogil:
    """What is gained by placing ``a`` before ``b``."""
    cdef int64_t low = min(a, b), high = max(a, b)
    return pairs[low * (2 * m - low - 3) // 2 - 1 + high] * (2 * <int> (a < b) - 1)


cdef void _cheapest(
    const double* row, const double* drops, const int64_t* order, Py_ssize_t m, Py_ssize_t width,
    int64_t* places, double* costs,
) noexcept nogil:
    """The ``width`` cheapest swaps in ascending order. Ties go to the first."""
    cdef Py_ssize_t place, slot
    cdef double cost
    for place in range(m - 1):
        if drops:
            cost = (row[order[place]] - row[order[place + 1]]) * drops[place]
        else:
            cost = _margin(row, m, order[place], order[place + 1])
        slot = min(place, width)
        while slot and cost < costs[slot - 1]:
            costs[slot], places[slot] = costs[slot - 1], places[slot - 1]
            slot -= 1
        costs[slot], places[slot] = cost, place


def component_sizes(const double[:, ::1] margins, const int64_t[:, ::1] orders):
    """Cut each order wherever no reversed pair spans the cut. A piece has its size at its first place, then zeros."""
    cdef Py_ssize_t q = orders.shape[0], m = orders.shape[1], query, start, reach, place, later
    result = np.zeros((q, m), np.int64)
    cdef int64_t[:, ::1] sizes = result
    with nogil:
        for query in range(q):
            start = reach = 0
            for place in range(m):
                reach = max(reach, place)
                for later in range(m - 1, reach, -1):
                    if _margin(&margins[query, 0], m, orders[query, place], orders[query, later]) < 0:
                        reach = later
                        break
                if reach == place:
                    sizes[query, start], start = place + 1 - start, place + 1
    return result


def earned(const double[:, :] scores, const double[::1] worth, const int64_t[:, :, ::1] listed):
    """For each of a query's rankings, the sum of each item's score times the worth of its place."""
    cdef Py_ssize_t m = listed.shape[2], query, at, item
    cdef const int64_t* ranks
    cdef double even, odd
    result = np.empty((listed.shape[0], listed.shape[1]))
    cdef double[:, ::1] totals = result
    with nogil:
        for query in range(listed.shape[0]):
            for at in range(listed.shape[1]):
                ranks, even, odd = &listed[query, at, 0], 0, 0
                for item in range(m):
                    even, odd = odd, even + scores[query, item] * worth[ranks[item] - 1]
                totals[query, at] = even + odd
    return result
