"""Sums over the rows of finite ratings that depend on their order. Rows are runs of a flat array, between offsets."""

cimport cython
from libc.math cimport fabs, ldexp
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

import numpy as np

include "runs.pxi"

cdef extern from "ratings.h" nogil:
    enum:
        LANES
        MOST_COUNTED

    void count_ranks(const double* keys, ptrdiff_t m, double sign, int64_t* ranks)
    void find_levels(
        const double* values, ptrdiff_t size, int64_t* keys, double* levels, ptrdiff_t* ends, ptrdiff_t* count
    )
    void product_with_whole(const double* ratings, const int64_t* factors, ptrdiff_t size, double centre, double* sum)
    void product_with_real(const double* ratings, const double* factors, ptrdiff_t size, double centre, double* sum)
    void centre_ratings(const double* ratings, ptrdiff_t size, double scale, double* out)

cdef enum:
    # Up to here, visiting every pair is faster than finding the levels.
    FEW_ITEMS = 12


@cython.final
cdef class _Levels:
    """The values of one row in ascending order, each with how many stand up to it. Few distinct ones are merged."""

    cdef double* values
    cdef ptrdiff_t* ends
    cdef int64_t* keys
    cdef double* scaled
    cdef ptrdiff_t count, longest
    cdef object sortable
    cdef double[::1] sorted_values

    def __cinit__(self, Py_ssize_t longest):
        self.longest, self.values = longest, <double*> malloc(4 * (longest + LANES) * sizeof(double))
        if self.values == NULL:
            raise MemoryError
        self.scaled = self.values + longest + LANES
        self.keys = <int64_t*> self.scaled + longest + LANES
        self.ends = <ptrdiff_t*> (self.keys + longest + LANES)

    def __dealloc__(self):
        free(self.values)

    cdef int find(self, const double* row, Py_ssize_t size) except -1 nogil:
        cdef Py_ssize_t at
        find_levels(row, size, self.keys, self.values, self.ends, &self.count)
        if self.count:
            return 0
        if size <= MOST_COUNTED:
            count_ranks(row, size, 1, self.keys)
            for at in range(size):
                self.values[self.keys[at] - 1] = row[at]
        else:
            with gil:
                self.sort(row, size)
        for at in range(size):
            self.ends[at] = at + 1
        self.count = size
        return 0

    cdef sort(self, const double* row, Py_ssize_t size):
        if self.sortable is None:
            self.sorted_values = self.sortable = np.empty(self.longest)
        memcpy(&self.sorted_values[0], row, size * sizeof(double))
        self.sortable[:size].sort()
        memcpy(self.values, &self.sorted_values[0], size * sizeof(double))

    cdef double differences(self, const double* row, Py_ssize_t size) except -1 nogil:
        """The sum of the absolute differences of all pairs. A step between levels counts for each pair across it."""
        cdef Py_ssize_t at, other
        cdef double total = 0, part
        if size <= FEW_ITEMS:
            for at in range(1, size):
                part = 0
                for other in range(at):
                    part += fabs(row[at] - row[other])
                total += part
        else:
            self.find(row, size)
            for at in range(self.count - 1):
                total += (self.values[at + 1] - self.values[at]) * (self.ends[at] * (size - self.ends[at]))
        return total

    cdef const double* with_differences(self, const double* row, Py_ssize_t size, double* total) except NULL nogil:
        """The row, `rescaled` if need be, and in ``total`` its `differences`."""
        total[0] = self.differences(row, size)
        if _is_extreme(total[0]):
            row = self.rescaled(row, size, total[0])
            total[0] = self.differences(row, size)
        return row

    cdef double best_gain(self, const double* row, Py_ssize_t size, const double* reach) except? -1 nogil:
        """The discounted gain of the best order. A step between levels counts for each place above it."""
        cdef Py_ssize_t at
        self.find(row, size)
        cdef double total = self.values[0] * reach[size - 1]
        for at in range(self.count - 1):
            total += (self.values[at + 1] - self.values[at]) * reach[size - self.ends[at] - 1]
        return total

    cdef const double* rescaled(self, const double* row, Py_ssize_t size, double total) noexcept nogil:
        """The row times a power of two that makes its `_is_extreme` ``total`` an ordinary number."""
        cdef Py_ssize_t at
        for at in range(size):
            self.scaled[at] = ldexp(row[at], 600 if total < 1 else -600)
        return self.scaled


cdef inline bint _is_extreme(double total) noexcept nogil:
    """Whether this sum over a row, or its reciprocal, may overflow. The losses do not depend on a row's scale."""
    return total != 0 and not 1e-250 < total < 1e250


def pairwise_losses(const double[::1] ratings, const int64_t[::1] indptr, places):
    """The differences of each row's reversed pairs over those of all its pairs, or 0. A tie counts half.

    ``places`` has the predicted midrank of each rating within its row, as int64 or float64.
    """
    cdef const int64_t[::1] whole
    cdef const double[::1] real
    cdef bint is_real = places.dtype.kind == "f"
    cdef Py_ssize_t row, start, size
    cdef double total = 0, lean = 0
    cdef const double* values
    if len(places) != ratings.shape[0]:
        raise ValueError("Each rating needs one place.")
    if is_real:
        real = places
    else:
        whole = places
    cdef _Levels levels = _Levels(_longest(indptr))
    result = np.zeros(indptr.shape[0] - 1)
    cdef double[::1] losses = result
    with nogil:
        for row in range(losses.shape[0]):
            start, size = indptr[row], indptr[row + 1] - indptr[row]
            values = levels.with_differences(&ratings[start], size, &total) if size else NULL
            if size and total:
                if is_real:
                    product_with_real(values, &real[start], size, 0.5 * (size + 1), &lean)
                else:
                    product_with_whole(values, &whole[start], size, 0.5 * (size + 1), &lean)
                total = 0.5 + lean / total
                losses[row] = 0 if total < 0 else 1 if total > 1 else total
    return result


def pairwise_utilities(const double[::1] ratings, const int64_t[::1] indptr):
    """Ratings less their row's mean, in units of its mean difference; all 0 if that is."""
    cdef Py_ssize_t row, start, size
    cdef double total = 0
    cdef const double* values
    cdef _Levels levels = _Levels(_longest(indptr))
    result = np.empty(ratings.shape[0])
    cdef double[::1] out = result
    with nogil:
        for row in range(indptr.shape[0] - 1):
            start, size = indptr[row], indptr[row + 1] - indptr[row]
            if size:
                values = levels.with_differences(&ratings[start], size, &total)
                centre_ratings(values, size, 0.5 * size * (size - 1) / total if total else 0, &out[start])
    return result


def gain_shares(const double[::1] gains, const int64_t[::1] indptr, const double[::1] reach):
    """Each gain over the discounted gain of its row's best order, or 0. ``reach[p]`` sums the discounts up to p."""
    cdef Py_ssize_t row, start, size, at
    cdef double best
    cdef const double* values
    cdef _Levels levels = _Levels(_longest(indptr))
    if levels.longest > reach.shape[0]:
        raise ValueError("A row has more gains than there are places.")
    result = np.empty(gains.shape[0])
    cdef double[::1] out = result
    with nogil:
        for row in range(indptr.shape[0] - 1):
            start, size = indptr[row], indptr[row + 1] - indptr[row]
            if size:
                values = &gains[start]
                best = levels.best_gain(values, size, &reach[0])
                if _is_extreme(best):
                    values = levels.rescaled(values, size, best)
                    best = levels.best_gain(values, size, &reach[0])
                best = 1 / best if best else 0
                for at in range(size):
                    out[start + at] = values[at] * best
    return result


def fill_targets_inplace(
    const double[::1] utilities, const int64_t[::1] indptr, const int64_t[::1] items, double[:, ::1] T
):
    """Write each row's utilities at their ``items``, or for None side by side, and last whether any is not 0."""
    cdef Py_ssize_t m = T.shape[1] - 1, row, at
    cdef bint is_full = items is None
    with nogil:
        for row in range(T.shape[0]):
            if is_full:
                memcpy(&T[row, 0], &utilities[indptr[row]], m * sizeof(double))
            else:
                memset(&T[row, 0], 0, m * sizeof(double))
                for at in range(indptr[row], indptr[row + 1]):
                    T[row, items[at]] = utilities[at]
            at = indptr[row]
            while at < indptr[row + 1] and utilities[at] == 0:
                at += 1
            T[row, m] = at < indptr[row + 1]
