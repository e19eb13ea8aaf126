"""The k best rankings under a risk that sorting minimises, by best-first search over swaps of neighbours."""

from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

import numpy as np


def best_sorted(const double[:, ::1] scores, const double[::1] drops, const int64_t[:, ::1] best, Py_ssize_t k):
    """Ranks (q, k, m), led by ``best``. A swap at place p costs the difference of the scores times ``drops[p]``.

    Needs ``k <= m!``. Each new ranking is compared with those before it, so this suits a small ``k``.
    """
    cdef Py_ssize_t q = scores.shape[0], m = scores.shape[1], width = min(k, m - 1)
    cdef Py_ssize_t query, found, listed, parent, other, place, item
    result = np.empty((q, k, m), np.int64)
    cdef int64_t[:, :, ::1] ranks = result
    # For each ranking found: its items in order, the places and costs of its cheapest swaps, and how many are tried.
    cdef int64_t[:, ::1] orders = np.empty((k, m), np.int64), places = np.empty((k, width + 1), np.int64)
    cdef double[:, ::1] costs = np.empty((k, width + 1))
    cdef int64_t[::1] tried = np.empty(k, np.int64)
    cdef double[::1] risks = np.zeros(k)
    cdef double risk, least = 0
    with nogil:
        for query in range(q):
            for item in range(m):
                orders[0, best[query, item] - 1] = item
            found, listed = 1, 0
            while found < k:
                if listed < found:
                    _cheapest(
                        &scores[query, 0], &drops[0], &orders[listed, 0], m, width,
                        &places[listed, 0], &costs[listed, 0],
                    )
                    tried[listed] = 0
                    listed += 1
                parent = -1
                for other in range(found):
                    if tried[other] < width:
                        risk = risks[other] + costs[other, tried[other]]
                        if parent < 0 or risk < least:
                            parent, least = other, risk
                place = places[parent, tried[parent]]
                tried[parent] += 1
                memcpy(&orders[found, 0], &orders[parent, 0], m * sizeof(int64_t))
                orders[found, place], orders[found, place + 1] = orders[parent, place + 1], orders[parent, place]
                for other in range(found):
                    if memcmp(&orders[other, 0], &orders[found, 0], m * sizeof(int64_t)) == 0:
                        break
                else:
                    risks[found] = least
                    found += 1
            for other in range(k):
                for place in range(m):
                    ranks[query, other, orders[other, place]] = place + 1
    return result


cdef void _cheapest(
    const double* scores, const double* drops, const int64_t* order, Py_ssize_t m, Py_ssize_t width,
    int64_t* places, double* costs,
) noexcept nogil:
    """The ``width`` cheapest swaps in ascending order. Ties go to the first."""
    cdef Py_ssize_t place, slot
    cdef double cost
    for place in range(m - 1):
        cost, slot = (scores[order[place]] - scores[order[place + 1]]) * drops[place], min(place, width)
        while slot and cost < costs[slot - 1]:
            costs[slot], places[slot] = costs[slot - 1], places[slot - 1]
            slot -= 1
        costs[slot], places[slot] = cost, place
