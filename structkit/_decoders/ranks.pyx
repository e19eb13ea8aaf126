"""Ranks within the rows of a table, and the pairs that two rankings order differently."""

from libc.stdint cimport INT64_MAX, int64_t, uint8_t
from libc.string cimport memcpy

import numpy as np

ctypedef fused Rank:
    int64_t
    double


def are_permutations(const Rank[:, :] ranks):
    """Whether each row holds each of 1..m once."""
    cdef Py_ssize_t m = ranks.shape[1], row, item
    cdef int64_t[::1] last_row = np.full(m + 1, -1, np.int64)
    cdef Rank rank
    for row in range(ranks.shape[0]):
        for item in range(m):
            rank = ranks[row, item]
            if not 1 <= rank <= m or rank != <int64_t> rank or last_row[<int64_t> rank] == row:
                return False
            last_row[<int64_t> rank] = row
    return True


cdef inline int64_t ordered_bits(double key) noexcept nogil:
    """An integer in the order of the keys. NaN comes last, and the two zeros are equal."""
    cdef int64_t bits
    memcpy(&bits, &key, sizeof(bits))
    cdef int64_t negative = bits >> 63
    return ((bits & INT64_MAX) ^ negative) - negative if key == key else INT64_MAX


def sorted_ranks(const double[:, :] keys, double sign):
    """The rank, from 1, of ``sign * keys`` in each row. NaN comes last, and equal keys keep their order.

    A key's last bits make room for its column, since NumPy sorts plain integers many times faster than it sorts
    positions stably. The rare rows in which those bits mattered are sorted again.
    """
    cdef Py_ssize_t q = keys.shape[0], m = keys.shape[1], row, at
    cdef int64_t mask = (<int64_t> 1 << <int> int(m).bit_length()) - 1
    result, unsettled = np.empty((q, m), np.int64), np.zeros(q, np.uint8)
    cdef int64_t[:, ::1] ranks = result
    cdef int64_t[::1] packed = np.empty(m, np.int64)
    cdef uint8_t[::1] is_unsettled = unsettled
    with nogil:
        for row in range(q):
            for at in range(m):
                ranks[row, at] = ordered_bits(sign * keys[row, at]) & ~mask | at
    result.sort()
    with nogil:
        for row in range(q if m else 0):
            memcpy(&packed[0], &ranks[row, 0], m * sizeof(int64_t))
            for at in range(m):
                ranks[row, packed[at] & mask] = at + 1
                if at and packed[at] | mask == packed[at - 1] | mask:
                    is_unsettled[row] |= sign * keys[row, packed[at] & mask] < sign * keys[row, packed[at - 1] & mask]
    if len(rows := unsettled.nonzero()[0]):
        result[rows] = (sign * np.asarray(keys)[rows]).argsort(kind="stable").argsort() + 1
    return result


def tied_spans(const double[:, :] keys):
    """The first and last place that each key shares with its equals in its row, shape (2, q, m). NaNs tie for last."""
    cdef Py_ssize_t q = keys.shape[0], m = keys.shape[1], row, at, edge = 0
    cdef const int64_t[:, ::1] ranks = sorted_ranks(keys, 1)
    cdef int64_t[::1] order = np.empty(m, np.int64), values = np.empty(m, np.int64)
    result = np.empty((2, q, m))
    cdef double[:, :, ::1] spans = result
    with nogil:
        for row in range(q):
            for at in range(m):
                order[ranks[row, at] - 1], values[ranks[row, at] - 1] = at, ordered_bits(keys[row, at])
            for at in range(m):
                edge = edge if at and values[at] == values[at - 1] else at + 1
                spans[0, row, order[at]] = edge
            for at in range(m - 1, -1, -1):
                edge = edge if at + 1 < m and values[at] == values[at + 1] else at + 1
                spans[1, row, order[at]] = edge
    return result


def reversed_share(const double[:, :] truth, const int64_t[:, :] places):
    """The share of the pairs ordered in ``truth`` that a prediction reverses, a tie counting half; 0 if none.

    NaN in ``truth`` leaves an item out. The predicted ``places`` must be from 1 to m. Costs m log m a row.
    """
    cdef Py_ssize_t n = truth.shape[0], m = truth.shape[1], row, at, item, node, better
    if places.shape[0] != n or places.shape[1] != m:
        raise ValueError("The two tables of ranks must have one shape.")
    cdef const int64_t[:, ::1] ranks = sorted_ranks(truth, 1)
    # How many of the truly better items stand at each predicted place, and a Fenwick tree over those counts.
    cdef int64_t[::1] counts = np.empty(m + 1, np.int64), tree = np.empty(m + 1, np.int64)
    cdef int64_t[::1] order = np.empty(m, np.int64)
    cdef int64_t pairs, halves
    result = np.empty(n)
    cdef double[::1] shares = result
    with nogil:
        for row in range(n):
            pairs = halves = better = 0
            for item in range(m):
                order[ranks[row, item] - 1], counts[item + 1], tree[item + 1] = item, 0, 0
            for at in range(m):
                item = order[at]
                if truth[row, item] != truth[row, item]:
                    break
                while truth[row, order[better]] < truth[row, item]:
                    node = places[row, order[better]]
                    counts[node] += 1
                    better += 1
                    while node <= m:
                        tree[node] += 1
                        node += node & -node
                node = places[row, item]
                pairs += better
                halves += 2 * better + counts[node]
                while node:
                    halves -= 2 * tree[node]
                    node &= node - 1
            shares[row] = halves / (2.0 * pairs) if pairs else 0
    return result
