"""Ranks within rows, and counts of the pairs that two rankings order differently."""

from libc.stdint cimport int32_t, int64_t

import numpy as np

cdef enum:
    # Below this, comparing all pairs without a branch beats sorting.
    SHORT_ROW = 48


def tied_spans(const double[::1] values, const int64_t[::1] indptr):
    """The first and last place, from 1, that each value shares with its equals in its row. None may be NaN."""
    cdef Py_ssize_t row, start, size, a, b, stop
    cdef Py_ssize_t below, level
    cdef double value
    cdef const int64_t[::1] order
    result = np.empty((2, values.shape[0]))
    cdef double[::1] first = result[0], last = result[1]
    array = np.asarray(values)
    with nogil:
        for row in range(indptr.shape[0] - 1):
            start = indptr[row]
            size = indptr[row + 1] - start
            if size <= SHORT_ROW:
                for a in range(start, start + size):
                    value = values[a]
                    below = level = 0
                    for b in range(start, start + size):
                        below += values[b] < value
                        level += values[b] <= value
                    first[a], last[a] = below + 1, level
                continue
            with gil:
                order = array[start : start + size].argsort().astype(np.int64, copy=False)
            a = 0
            while a < size:
                stop = a + 1
                while stop < size and values[start + order[stop]] == values[start + order[a]]:
                    stop += 1
                for b in range(a, stop):
                    first[start + order[b]], last[start + order[b]] = a + 1, stop
                a = stop
    return result


def stable_ranks(const double[:, ::1] keys, const int64_t[:, ::1] order):
    """Ranks from 1, given any ascending ``order`` of each row of ``keys``. Equal keys keep their column order."""
    cdef Py_ssize_t q = keys.shape[0], m = keys.shape[1], j, p, start
    result = np.empty((q, m), np.int64)
    cdef int64_t[:, ::1] ranks = result
    cdef int64_t[::1] next_rank = np.empty(m, np.int64)
    with nogil:
        for j in range(q):
            start = 0
            for p in range(m):
                if keys[j, order[j, p]] != keys[j, order[j, start]]:
                    start = p
                ranks[j, order[j, p]] = start
                next_rank[p] = p
            for p in range(m):
                start = ranks[j, p]
                next_rank[start] += 1
                ranks[j, p] = next_rank[start]
    return result


def reversed_share(const int32_t[:, ::1] truth, const int32_t[:, ::1] predicted):
    """The share of the pairs ordered in ``truth`` that ``predicted`` reverses, a tie counting half; 0 if none.

    Both hold places from 1 to m, and 0 in ``truth`` leaves an item out. Costs m log m a row.
    """
    cdef Py_ssize_t n = truth.shape[0], m = truth.shape[1], row, item, level, node, entered
    cdef int64_t pairs, halves
    result = np.zeros(n)
    cdef double[::1] shares = result
    cdef int32_t[:, ::1] scratch = np.empty((4, m + 1), np.int32)
    cdef int32_t* tree = &scratch[0, 0]  # Fenwick tree over the predicted places of better items
    cdef int32_t* counts = &scratch[1, 0]
    cdef int32_t* heads = &scratch[2, 0]  # the items of each true place, as linked lists
    cdef int32_t* links = &scratch[3, 0]
    with nogil:
        for row in range(n):
            for level in range(m + 1):
                tree[level] = counts[level] = 0
                heads[level] = -1
            for item in range(m):
                links[item] = heads[truth[row, item]]
                heads[truth[row, item]] = item
            pairs = halves = entered = 0
            for level in range(1, m + 1):
                item = heads[level]
                while item >= 0:
                    node = predicted[row, item]
                    pairs += entered
                    halves += 2 * entered + counts[node]
                    while node:
                        halves -= 2 * tree[node]
                        node &= node - 1
                    item = links[item]
                item = heads[level]
                while item >= 0:
                    node = predicted[row, item]
                    entered += 1
                    counts[node] += 1
                    while node <= m:
                        tree[node] += 1
                        node += node & -node
                    item = links[item]
            if pairs:
                shares[row] = halves / (2.0 * pairs)
    return result
