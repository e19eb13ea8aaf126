# Part of ranks.pyx and kendall.pyx: the places that the values of a row share with their equals.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

import numpy as np

cdef enum:
    # Below this, comparing all pairs without a branch beats sorting.
    SHORT_ROW = 48
    # Whole numbers are counted, not sorted, if their range is below twice their number plus this.
    SPARE_RANGE = 8


cdef class _Places:
    """The first and last place, from 1, that each value of one row shares with its equals. NaN counts as infinity."""

    cdef int32_t[:, ::1] memory
    cdef double[::1] values
    cdef int32_t* first
    cdef int32_t* last
    cdef int32_t* counts

    def __init__(self, Py_ssize_t longest):
        self.memory, self.values = np.empty((4, longest + SPARE_RANGE), np.int32), np.empty(longest + 1)
        self.first, self.last, self.counts = &self.memory[0, 0], &self.memory[1, 0], &self.memory[2, 0]

    cdef int find(self, const double* row, Py_ssize_t size) except -1 nogil:
        cdef Py_ssize_t a, b, below, level
        cdef double* values = &self.values[0]
        if size == 0 or _count_places(row, size, self.counts, self.first, self.last):
            return 0
        for a in range(size):
            values[a] = row[a] if row[a] == row[a] else INFINITY
        if size > SHORT_ROW:
            with gil:
                self.sort(size)
            return 0
        for a in range(size):
            below = level = 0
            for b in range(size):
                below += values[b] < values[a]
                level += values[b] <= values[a]
            self.first[a], self.last[a] = below + 1, level
        return 0

    cdef sort(self, Py_ssize_t size):
        cdef const int64_t[::1] order = np.asarray(self.values)[:size].argsort().astype(np.int64, copy=False)
        cdef Py_ssize_t a = 0, b, stop
        while a < size:
            stop = a + 1
            while stop < size and self.values[order[stop]] == self.values[order[a]]:
                stop += 1
            for b in range(a, stop):
                self.first[order[b]], self.last[order[b]] = a + 1, stop
            a = stop


cdef bint _count_places(
    const double* row, Py_ssize_t size, int32_t* counts, int32_t* first, int32_t* last
) noexcept nogil:
    """Find the places by counting, if the values are small multiples of a half, as ranks and ratings are."""
    cdef Py_ssize_t a, width = 2 * size + SPARE_RANGE
    cdef int32_t key, top = 0
    cdef double doubled
    memset(counts, 0, (width + 1) * sizeof(int32_t))
    for a in range(size):
        doubled = 2 * row[a]
        if not (0 <= doubled < width):
            return False
        first[a] = key = <int32_t>doubled
        if key != doubled:
            return False
        counts[key + 1] += 1
        top = max(top, key)
    key = 0
    for a in range(1, top + 2):
        key += counts[a]
        counts[a] = key
    for a in range(size):
        key = first[a]
        first[a], last[a] = counts[key] + 1, counts[key + 1]
    return True
