"""Short lists of the best: the smallest values of each row, and how a decoder's own answer joins them."""

from libc.math cimport fabs
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t

import numpy as np

cdef extern from "select.h" nogil:
    void select_smallest(
        const double* values, ptrdiff_t q, ptrdiff_t width, ptrdiff_t k, int64_t* positions, double* least, int* finite
    )
    void largest_magnitude(const double* values, ptrdiff_t size, double* largest)

# Relative difference below which two risks count as tied.
cdef double TIED = 1e-10


def smallest(const double[:, ::1] values, Py_ssize_t k):
    """Where each row's ``k`` smallest values stand, those values, and whether all of ``values`` are finite.

    Ties go to the first, and NaN counts as infinity. A row costs up to ``k`` times its width, so this suits a small k.
    """
    cdef Py_ssize_t q = values.shape[0], width = values.shape[1]
    cdef int finite = True
    k = min(k, width)
    found = np.empty((q, k), np.int64), np.empty((q, k))
    cdef int64_t[:, ::1] positions = found[0]
    cdef double[:, ::1] least = found[1]
    if q and k:
        with nogil:
            select_smallest(&values[0, 0], q, width, k, &positions[0, 0], &least[0, 0], &finite)
    return found[0], found[1], finite != 0


def tied_queries(const double[:, :] risks, const double[:, ::1] G):
    """The queries whose first two risks are equal but for rounding in their estimates ``G``."""
    cdef Py_ssize_t query, count = 0
    cdef double scale = 0
    if risks.shape[0] != G.shape[0]:
        raise ValueError(f"kbest must give one row of risks per query; got {risks.shape[0]} for {G.shape[0]}.")
    result = np.empty(G.shape[0], np.int64)
    cdef int64_t[::1] tied = result
    with nogil:
        for query in range(G.shape[0] if risks.shape[1] > 1 and G.shape[1] else 0):
            largest_magnitude(&G[query, 0], G.shape[1], &scale)
            tied[count] = query
            count += risks[query, 1] - risks[query, 0] <= TIED * scale
    return result[:count]


def merge_own_inplace(
    int64_t[:, ::1] positions, double[:, ::1] risks, const int64_t[::1] own, const double[::1] own_risks
):
    """Put each query's own answer into its list of ascending risks, as position -1. It leads unless clearly beaten.

    ``own`` is the place in the list that holds the same output, which is dropped, or else -1.
    """
    cdef Py_ssize_t query, slot, k = risks.shape[1]
    cdef double risk
    with nogil:
        for query in range(risks.shape[0]):
            risk, slot = own_risks[query], own[query]
            if risk <= risks[query, 0] + TIED * max(fabs(risks[query, 0]), fabs(risks[query, k - 1])):
                risk = min(risk, risks[query, 0])
            if slot < 0:
                slot = k - 1
                if not risk <= risks[query, slot]:
                    continue
            while slot and risk <= risks[query, slot - 1]:
                positions[query, slot], risks[query, slot] = positions[query, slot - 1], risks[query, slot - 1]
                slot -= 1
            positions[query, slot], risks[query, slot] = -1, risk
