"""Weighted sums of targets that are mostly zero, in time proportional to the entries that are not."""

cimport cython
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free, malloc

import numpy as np

cdef extern from "weighted.h" nogil:
    enum:
        TILE_QUERIES
        TILE_ROWS

    ctypedef struct Entry:
        int32_t row
        int32_t column
        double value

    void weigh_entries(
        const double* weights, ptrdiff_t q, ptrdiff_t n, const Entry* entries, ptrdiff_t r, double* scratch,
        double* out, int* finite,
    )
    void count_nonzero(const double* values, ptrdiff_t size, ptrdiff_t* count)

QUERIES_PER_TILE = TILE_QUERIES

ctypedef fused Index:
    int32_t
    int64_t


@cython.final
cdef class Targets:
    """The entries of an (n, r) table that are not zero. Both sides must be below 2**31."""

    cdef Entry* entries
    cdef Py_ssize_t n, r
    cdef readonly Py_ssize_t count

    def __cinit__(self, Py_ssize_t n, Py_ssize_t r, Py_ssize_t count):
        self.n, self.r, self.count, self.entries = n, r, count, <Entry*> malloc((count + 1) * sizeof(Entry))
        if self.entries == NULL:
            raise MemoryError(f"No memory for {count:,} entries of targets.")

    def __dealloc__(self):
        free(self.entries)

    cdef Targets arranged(self):
        """Turn entries in row order into runs, by one counting sort within each tile."""
        cdef Targets runs = Targets(self.n, self.r, self.count)
        cdef Py_ssize_t start = 0, stop, at, used, end
        cdef Entry entry
        # For each column of this tile its count and then its next slot; after those, the columns in use.
        cdef Py_ssize_t* slots = <Py_ssize_t*> calloc(2 * self.r + 1, sizeof(Py_ssize_t))
        if slots == NULL:
            raise MemoryError(f"No memory for {self.r:,} columns of targets.")
        cdef Py_ssize_t* columns = slots + self.r
        while start < self.count:
            stop, used, end = start, 0, (self.entries[start].row // TILE_ROWS + 1) * <Py_ssize_t> TILE_ROWS
            while stop < self.count and self.entries[stop].row < end:
                columns[used] = self.entries[stop].column
                slots[columns[used]] += 1
                used += slots[columns[used]] == 1
                stop += 1
            end = start
            for at in range(used):
                slots[columns[at]], end = end, end + slots[columns[at]]
            for at in range(start, stop):
                entry = self.entries[at]
                runs.entries[slots[entry.column]] = Entry(entry.row, -1, entry.value)
                slots[entry.column] += 1
            for at in range(used):
                runs.entries[slots[columns[at]] - 1].column = columns[at]
                slots[columns[at]] = 0
            start = stop
        runs.entries[self.count].row = self.n
        free(slots)
        return runs

    def weigh_inplace(self, const double[:, ::1] weights, double[:, ::1] out):
        """Set ``out = weights @ targets``, and return whether all weights are finite."""
        cdef Py_ssize_t q = weights.shape[0]
        cdef int finite = True
        if not (q and self.n and self.r) or weights.shape[1] != self.n or (out.shape[0], out.shape[1]) != (q, self.r):
            raise ValueError("The weights, the targets and their product have shapes that do not fit.")
        cdef double* scratch = <double*> malloc((TILE_ROWS + self.r + 1) * TILE_QUERIES * sizeof(double))
        if scratch == NULL:
            raise MemoryError(f"No memory for {self.r:,} sums.")
        with nogil:
            weigh_entries(&weights[0, 0], q, self.n, self.entries, self.r, scratch, &out[0, 0], &finite)
        free(scratch)
        return finite != 0


def from_csr(const Index[::1] indptr, const Index[::1] indices, const double[::1] data, Py_ssize_t r):
    """The `Targets` of a CSR array."""
    cdef Py_ssize_t n = indptr.shape[0] - 1, row, at
    cdef Targets targets = Targets(n, r, indptr[n])
    for row in range(n):
        for at in range(indptr[row], indptr[row + 1]):
            targets.entries[at] = Entry(row, indices[at], data[at])
    return targets.arranged()


def from_dense(const double[:, ::1] T, double most_per_row):
    """The `Targets` of a table, or None if its rows have more entries than this on average."""
    cdef Py_ssize_t n = T.shape[0], r = T.shape[1], row, column
    cdef ptrdiff_t count = 0, found = 0
    for row in range(0, n if r else 0, TILE_ROWS):
        count_nonzero(&T[row, 0], min(<Py_ssize_t> TILE_ROWS, n - row) * r, &found)
        count += found
        if count > most_per_row * n:
            return None
    cdef Targets targets = Targets(n, r, count)
    cdef Entry* entry = targets.entries
    cdef const double* values
    for row in range(n if r else 0):
        values = &T[row, 0]
        for column in range(r):
            entry.row, entry.column, entry.value = row, column, values[column]
            entry += values[column] != 0
    return targets.arranged()
