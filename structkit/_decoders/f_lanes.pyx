"""Exact F-beta decoding of few labels, for several queries at once in vector code."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t


cdef extern from "f_lanes.h" nogil:
    enum:
        LANES
        SIZES
    ctypedef struct Lanes:
        pass
    void decode_lanes(
        Py_ssize_t m,
        Py_ssize_t groups,
        const double* shares,
        const int64_t* network,
        Py_ssize_t comparisons,
        Lanes* votes,
        double* gains,
        Lanes* scratch,
        Lanes* chosen,
    )


def best_sets(
    const double[:, ::1] G,
    const int64_t[::1] cells,
    const double[::1] offsets,
    const int64_t[::1] network,
    double empty_share,
    uint8_t[:, ::1] chosen,
):
    """The best set of each query. Ties go to the smaller set, then to the first labels.

    Column ``c`` of ``G`` votes for ``cells[c]``, which is label * groups + group, and the column after those for the
    empty set. ``network`` holds the pairs of a sorting network on the labels.
    """
    cdef Py_ssize_t m = chosen.shape[1], groups = offsets.shape[0], width = cells.shape[0]
    cdef Py_ssize_t first = 0, count, lane, column, label, size, group, cell
    cdef double[::1] memory = np.zeros(LANES * (m * (groups + SIZES + 1) + groups + 3) + (m + SIZES) * groups)
    # Whole cache lines load faster.
    cdef double* gains = &memory[(-<size_t>&memory[0] % 64) // sizeof(double)]
    cdef double* votes = gains + LANES
    cdef double* found = votes + LANES * m * groups
    cdef double* scratch = found + LANES * m
    cdef double* shares = scratch + LANES * (SIZES * m + groups)
    cdef const double* rows[LANES]
    cdef const int64_t* pairs = &network[0] if network.shape[0] else NULL
    with nogil:
        for size in range(1, m + SIZES):
            for group in range(groups):
                shares[size * groups + group] = 1.0 / (offsets[group] + size)
        while first < G.shape[0]:
            count = min(<Py_ssize_t>LANES, G.shape[0] - first)
            for lane in range(LANES):
                rows[lane] = &G[first + min(lane, count - 1), 0]
                gains[lane] = empty_share * rows[lane][width]
            for column in range(width):
                cell = cells[column] * LANES
                for lane in range(LANES):
                    votes[cell + lane] = rows[lane][column]
            decode_lanes(
                m, groups, shares, pairs, network.shape[0] // 2, <Lanes*>votes, gains, <Lanes*>scratch, <Lanes*>found
            )
            for lane in range(count):
                for label in range(m):
                    chosen[first + lane, label] = <uint8_t>found[label * LANES + lane]
            first += count
