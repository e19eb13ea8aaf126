"""The k best rankings by best-first search over swaps of neighbours."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy

import numpy as np

include "heap.pxi"


def best_by_swaps(costs, const int64_t[:, :, ::1] starts, const double[:, ::1] start_risks, Py_ssize_t k,
                  const double[::1] drops=None):
    """Ranks (q, k, m), reached from each query's ``starts``, of which one with infinite risk is absent. Needs k <= m!.

    They are the k best if each of those leads to a start by swaps that never cost anything, as it does whenever
    sorting minimises the risk. ``costs`` gives the m - 1 changes in risk of an order's swaps, in one of three ways:

    - scores (q, m), with ``drops``: the swap at place p costs the difference of two scores times ``drops[p]``;
    - the margins of the pairs a < b, for each query;
    - a function of the query's number and the order.
    """
    cdef Py_ssize_t q = starts.shape[0], m = starts.shape[2], query, found, size, at, parent, place
    cdef bint is_function = callable(costs), is_scores = drops is not None
    cdef const double[:, :] table = np.empty((0, 0)) if is_function else costs
    result, ordered, changes = np.empty((q, k, m), np.int64), np.empty(m, np.int64), np.empty((k, m))
    cdef int64_t[:, :, ::1] ranks = result
    cdef int64_t[::1] order = ordered, slots = np.empty(4 * k, np.int64)
    cdef const uint64_t[::1] multipliers = np.full(m, 0x9E3779B97F4A7C15, np.uint64).cumprod()
    cdef double[:, ::1] untried = changes  # for each ranking found, the cost of each swap; infinity once it is queued
    cdef double[::1] risks = np.empty(k), memory = np.empty((k + starts.shape[1]) * sizeof(Item) // sizeof(double))
    # The queue holds the starts, and the cheapest untried swap of each ranking found. Its root has the least risk.
    cdef Item* queue = <Item*> &memory[0]
    cdef int64_t* rank
    with nogil:
        for query in range(q):
            found = size = 0
            slots[:] = -1
            for at in range(starts.shape[1]):
                if start_risks[query, at] < INFINITY:
                    size = push(queue, size, Item(-start_risks[query, at], k + starts.shape[1] - at, at))
            while size:
                risks[found], parent, at = -queue[0].cost, k - queue[0].number, queue[0].payload
                size -= 1
                replace_root(queue, size, queue[size])
                rank = &ranks[query, found, 0]
                memcpy(rank, &starts[query, at, 0] if parent < 0 else &ranks[query, parent, 0], m * sizeof(int64_t))
                for place in range(m):
                    order[rank[place] - 1] = place
                if parent >= 0:
                    order[at], order[at + 1] = order[at + 1], order[at]
                    rank[order[at]], rank[order[at + 1]] = at + 1, at + 2
                    size = _queue_cheapest(queue, size, &untried[parent, 0], m, risks[parent], k - parent)
                if not _is_new(&ranks[query, 0, 0], found, m, &multipliers[0], &slots[0], 4 * k):
                    continue
                if found + 1 == k:
                    break
                if is_function:
                    with gil:
                        changes[found, : m - 1] = costs(query, ordered)
                elif is_scores:
                    for at in range(m - 1):
                        untried[found, at] = (table[query, order[at]] - table[query, order[at + 1]]) * drops[at]
                else:
                    for at in range(m - 1):
                        untried[found, at] = _margin(&table[query, 0], m, order[at], order[at + 1])
                size = _queue_cheapest(queue, size, &untried[found, 0], m, risks[found], k - found)
                found += 1
            else:
                with gil:
                    raise ValueError("The weighted costs overflow. Scale the weights down.")
    return result


cdef inline Py_ssize_t _queue_cheapest(Item* queue, Py_ssize_t size, double* untried, Py_ssize_t m, double risk,
                                       int64_t number) noexcept nogil:
    """Move a ranking's cheapest untried swap, if it has one, to the queue. Returns the new size."""
    cdef Py_ssize_t place, cheapest = -1
    cdef double least = INFINITY
    for place in range(m - 1):
        if untried[place] < least:
            cheapest, least = place, untried[place]
    if cheapest < 0:
        return size
    untried[cheapest] = INFINITY
    return push(queue, size, Item(-(risk + least), number, cheapest))


cdef inline bint _is_new(const int64_t* listed, Py_ssize_t last, Py_ssize_t m, const uint64_t* multipliers,
                         int64_t* slots, uint64_t n_slots) noexcept nogil:
    """Enter the ``last`` of the listed rankings in a hash table of those before it, unless it is one of them."""
    cdef const int64_t* ranks = listed + last * m
    cdef uint64_t slot = 0
    cdef Py_ssize_t item
    for item in range(m):
        slot += ranks[item] * multipliers[item]
    slot = (slot >> 32) % n_slots
    while slots[slot] >= 0:
        if memcmp(listed + slots[slot] * m, ranks, m * sizeof(int64_t)) == 0:
            return False
        slot = (slot + 1) % n_slots
    slots[slot] = last
    return True


cdef inline double _margin(const double* pairs, Py_ssize_t m, int64_t a, int64_t b) noexcept nogil:
    """What is gained by placing ``a`` before ``b``."""
    cdef int64_t low = min(a, b), high = max(a, b)
    return pairs[low * (2 * m - low - 3) // 2 - 1 + high] * (2 * <int> (a < b) - 1)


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
