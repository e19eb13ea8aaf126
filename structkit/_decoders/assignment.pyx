"""Losses that add a cost for the place of each item: their tables of costs, and the cheapest assignment."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t

import numpy as np

cdef extern from "assignment.h" nogil:
    enum:
        LANES

    void assign(const double* costs, ptrdiff_t m, double* reals, int64_t* integers, int64_t* column_of, int* solved)
    void price_places(
        const double* first, const double* last, const double* share, ptrdiff_t count, int m, int is_binary,
        double* costs,
    )
    void mean_distances(const int64_t* truth, const int64_t* predicted, ptrdiff_t n, ptrdiff_t m, double* means)


def best_places(const double[:, :, ::1] costs):
    """The ranks, from 1, of least total cost for ``costs[query, item, place]``. Infinity bars a place. O(m^3)."""
    cdef Py_ssize_t q = costs.shape[0], m = costs.shape[1], width = (m + LANES - 1) // LANES * LANES, query, item
    cdef int solved = True
    if m < 1 or costs.shape[2] != m:
        raise ValueError("The costs must be square.")
    result = np.zeros((q, m), np.int64)
    cdef int64_t[:, ::1] ranks = result
    cdef double[::1] reals = np.empty((m + 4) * width + LANES)
    cdef int64_t[::1] integers = np.empty(4 * width + LANES, np.int64)
    with nogil:
        for query in range(q):
            if solved:
                assign(&costs[query, 0, 0], m, &reals[0], &integers[0], &ranks[query, 0], &solved)
            for item in range(m):
                ranks[query, item] += 1
    if not solved:
        raise ValueError("The weighted costs overflow. Scale the weights down.")
    return result


def place_costs(const double[:, :, ::1] spans, int m, bint is_binary):
    """The cost of each of m places for each item, shape (n, items * m).

    ``spans`` (3, n, items) holds the first and last true place of each item, and its weight. A place costs its
    distance from their middle or, with ``is_binary``, 1 if it lies outside them.
    """
    cdef Py_ssize_t count = spans.shape[1] * spans.shape[2]
    result = np.empty((spans.shape[1], spans.shape[2] * m))
    cdef double[:, ::1] costs = result
    if count:
        with nogil:
            price_places(&spans[0, 0, 0], &spans[1, 0, 0], &spans[2, 0, 0], count, m, is_binary, &costs[0, 0])
    return result


def footrule(const int64_t[:, ::1] truth, const int64_t[:, ::1] predicted):
    """Each row's mean absolute difference."""
    cdef Py_ssize_t n = truth.shape[0], m = truth.shape[1]
    if predicted.shape[0] != n or predicted.shape[1] != m:
        raise ValueError("The two tables of ranks must have one shape.")
    result = np.zeros(n)
    cdef double[::1] means = result
    if n and m:
        with nogil:
            mean_distances(&truth[0, 0], &predicted[0, 0], n, m, &means[0])
    return result
