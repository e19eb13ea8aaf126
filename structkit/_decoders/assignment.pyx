"""Losses that add a cost for the place of each item: their tables of costs, and the cheapest assignments."""

cimport cython
from libc.math cimport INFINITY, fabs
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t

import numpy as np

include "heap.pxi"

cdef extern from "assignment.h" nogil:
    enum:
        LANES

    void assign(const double* costs, ptrdiff_t m, double* reals, int64_t* integers, int64_t* column_of, int* solved)


@cython.final
cdef class _Partition:
    """Murty's partition. A part keeps the first items of a listed assignment, and bars the next from its place."""

    cdef Py_ssize_t m
    cdef double[::1] reals, table
    cdef int64_t[::1] integers, columns, trial
    # For each listed assignment: the one whose part it leads, and how many items that part keeps.
    cdef int64_t[::1] parents, kept

    def __init__(self, Py_ssize_t m, Py_ssize_t k):
        self.m = m
        self.reals, self.integers = _scratch(m)
        self.table, self.columns, self.trial = np.empty(m * m), np.zeros(m, np.int64), np.empty(m, np.int64)
        self.parents, self.kept = np.zeros(k, np.int64), np.zeros(k, np.int64)

    cdef double solve(self, const double* costs, const int64_t* listed, Py_ssize_t parent, Py_ssize_t kept,
                      int64_t* ranks) noexcept nogil:
        """Write the best of a part, and return its cost, or infinity if the part is empty."""
        cdef Py_ssize_t m = self.m, size = m - kept, item, column, earlier = parent
        cdef const int64_t* given = listed + parent * m
        cdef double total = 0
        cdef int solved = False
        for item in range(size):
            for column in range(size):
                self.table[item * size + column] = costs[(kept + item) * m + given[kept + column] - 1]
        self.table[0] = INFINITY
        # A part of a part that keeps as many items inherits what that one bars.
        while earlier and self.kept[earlier] == kept:
            earlier = self.parents[earlier]
            for column in range(size):
                if given[kept + column] == listed[earlier * m + kept]:
                    self.table[column] = INFINITY
        assign(&self.table[0], size, &self.reals[0], &self.integers[0], &self.columns[0], &solved)
        if not solved:
            return INFINITY
        for item in range(m):
            ranks[item] = given[item if item < kept else kept + self.columns[item - kept]]
            total += costs[item * m + ranks[item] - 1]
        return total

    cdef bint extend(self, const double* costs, int64_t* listed, Py_ssize_t k, Item* heap) noexcept nogil:
        """List assignments after the first, until there are ``k``. Returns False if their costs overflow."""
        cdef Py_ssize_t m = self.m, found, kept, size = 0, code
        cdef double total
        for found in range(1, k):
            for kept in range(self.kept[found - 1], m - 1):
                total, code = self.solve(costs, listed, found - 1, kept, &self.trial[0]), (found - 1) * m + kept
                if total < INFINITY:
                    size = push(heap, size, Item(-total, -code, code))
            if not size:
                return False
            # Solving the chosen part again spares the heap a ranking for each of the others.
            self.parents[found], self.kept[found] = heap[0].payload // m, heap[0].payload % m
            self.solve(costs, listed, self.parents[found], self.kept[found], listed + found * m)
            size -= 1
            replace_root(heap, size, heap[size])
        return True


cdef tuple _scratch(Py_ssize_t m):
    cdef Py_ssize_t width = (m + LANES - 1) // LANES * LANES
    return np.empty((m + 4) * width + LANES), np.empty(4 * width + LANES, np.int64)


def best_places(const double[:, :, ::1] costs):
    """The ranks, from 1, of least total cost for ``costs[query, item, place]``. Infinity bars a place. O(m^3)."""
    cdef Py_ssize_t q = costs.shape[0], m = costs.shape[1], query, item
    cdef int solved = True
    cdef double[::1] reals
    cdef int64_t[::1] integers
    if m < 1 or costs.shape[2] != m:
        raise ValueError("The costs must be square.")
    result = np.zeros((q, m), np.int64)
    cdef int64_t[:, ::1] ranks = result
    reals, integers = _scratch(m)
    with nogil:
        for query in range(q):
            if solved:
                assign(&costs[query, 0, 0], m, &reals[0], &integers[0], &ranks[query, 0], &solved)
            for item in range(m):
                ranks[query, item] += 1
    if not solved:
        raise ValueError("The weighted costs overflow. Scale the weights down.")
    return result


def list_places_inplace(const double[:, :, ::1] costs, int64_t[:, :, ::1] listed):
    """Fill ``listed`` (q, k, m), which begins with each query's `best_places`, with the next best. Needs k <= m!."""
    cdef Py_ssize_t k = listed.shape[1], m = listed.shape[2], query
    cdef _Partition partition = _Partition(m, k)
    cdef double[::1] heap = np.empty(k * m * sizeof(Item) // sizeof(double))
    cdef bint done = True
    with nogil:
        for query in range(listed.shape[0]):
            done = done and partition.extend(&costs[query, 0, 0], &listed[query, 0, 0], k, <Item*> &heap[0])
    if not done:
        raise ValueError("The weighted costs overflow. Scale the weights down.")


def place_costs(const double[:] first, const double[:] last, const double[:] share, int m, bint is_binary):
    """For items that share the places from ``first`` to ``last``: ``share`` times the cost of each place 1..m.

    That is its distance from their middle or, with ``is_binary``, whether it lies outside them.
    """
    cdef Py_ssize_t item
    cdef int place
    cdef double middle, reach, weight, gap
    result = np.empty((first.shape[0], m))
    cdef double[:, ::1] costs = result
    with nogil:
        for item in range(first.shape[0]):
            middle, reach, weight = (first[item] + last[item]) / 2, (last[item] - first[item]) / 2, share[item]
            for place in range(m):
                gap = fabs(middle - (place + 1))
                costs[item, place] = (weight if gap > reach else 0) if is_binary else weight * gap
    return result
