"""Ranks within rows, and counts of the pairs that two rankings order differently."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint64_t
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


cdef _Places _places_for(const int64_t[::1] indptr):
    cdef Py_ssize_t row, longest = 0
    for row in range(indptr.shape[0] - 1):
        longest = max(longest, indptr[row + 1] - indptr[row])
    return _Places(longest)


def tied_spans(const double[::1] values, const int64_t[::1] indptr):
    """The first and last place, from 1, that each value shares with its equals in its row. NaN comes last."""
    cdef Py_ssize_t row, start, a
    cdef _Places places = _places_for(indptr)
    result = np.empty((2, values.shape[0]))
    cdef double[::1] first = result[0], last = result[1]
    with nogil:
        for row in range(indptr.shape[0] - 1):
            start = indptr[row]
            if indptr[row + 1] > start:
                places.find(&values[start], indptr[row + 1] - start)
            for a in range(indptr[row + 1] - start):
                first[start + a], last[start + a] = places.first[a], places.last[a]
    return result


def midranks(const double[::1] values, const int64_t[::1] indptr):
    """The middle of each of the `tied_spans`."""
    cdef Py_ssize_t row, start, a
    cdef _Places places = _places_for(indptr)
    result = np.empty(values.shape[0])
    cdef double[::1] middles = result
    with nogil:
        for row in range(indptr.shape[0] - 1):
            start = indptr[row]
            if indptr[row + 1] > start:
                places.find(&values[start], indptr[row + 1] - start)
            for a in range(indptr[row + 1] - start):
                middles[start + a] = 0.5 * (places.first[a] + places.last[a])
    return result


def pair_sums(const double[::1] ratings, const double[::1] keys, const int64_t[::1] indptr):
    """For each row, the sum over its pairs of the rating of larger key less the other's. Equal keys add nothing."""
    cdef Py_ssize_t row, start, size, a
    cdef double total
    cdef _Places places = _places_for(indptr)
    result = np.zeros(indptr.shape[0] - 1)
    cdef double[::1] sums = result
    with nogil:
        for row in range(sums.shape[0]):
            start, size, total = indptr[row], indptr[row + 1] - indptr[row], 0
            if size:
                places.find(&keys[start], size)
            # Ratings count from the first of their row, so that no offset cancels.
            for a in range(size):
                total += (ratings[start + a] - ratings[start]) * (places.first[a] + places.last[a] - size - 1)
            sums[row] = total
    return result


def are_permutations(const int64_t[:, ::1] ranks):
    """Whether each row holds each of 1..m once."""
    cdef Py_ssize_t m = ranks.shape[1], row, item
    cdef int64_t[::1] last_row = np.full(m + 1, -1, np.int64)
    for row in range(ranks.shape[0]):
        for item in range(m):
            if not 1 <= ranks[row, item] <= m or last_row[ranks[row, item]] == row:
                return False
            last_row[ranks[row, item]] = row
    return True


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


def reversed_share(const double[:, ::1] truth, const double[:, ::1] predicted):
    """The share of the pairs ordered in ``truth`` that ``predicted`` reverses, a tie counting half; 0 if none.

    NaN in ``truth`` leaves an item out. Costs m log m a row.
    """
    cdef Py_ssize_t n = truth.shape[0], m = truth.shape[1], row, item
    if predicted.shape[0] != n or predicted.shape[1] != m:
        raise ValueError("The two tables of ranks must have one shape.")
    cdef _Places true = _Places(m), guessed = _Places(m)
    result = np.zeros(n)
    cdef double[::1] shares = result
    cdef int32_t[:, ::1] scratch = np.empty((4, m + 1), np.int32)
    with nogil:
        for row in range(n):
            true.find(&truth[row, 0], m)
            guessed.find(&predicted[row, 0], m)
            for item in range(m):
                if truth[row, item] != truth[row, item]:
                    true.first[item] = 0
            if m <= 64:
                shares[row] = _share_by_masks(true.first, guessed.first, m)
            else:
                shares[row] = _share_by_tree(true.first, guessed.first, m, &scratch[0, 0])
    return result


cdef inline uint64_t _bytewise_bits(uint64_t mask) noexcept nogil:
    mask -= mask >> 1 & 0x5555555555555555ULL
    mask = (mask & 0x3333333333333333ULL) + (mask >> 2 & 0x3333333333333333ULL)
    return (mask + (mask >> 4)) & 0x0F0F0F0F0F0F0F0FULL


cdef double _share_by_masks(const int32_t* truth, const int32_t* predicted, Py_ssize_t m) noexcept nogil:
    """With a bit for each item: entry p of a table marks the items whose place is at most p."""
    cdef uint64_t better[65]
    cdef uint64_t earlier[65]
    cdef uint64_t above, pairs = 0, halves = 0, each_byte = 0x0101010101010101ULL
    cdef Py_ssize_t item, place
    memset(better, 0, (m + 1) * sizeof(uint64_t))
    memset(earlier, 0, (m + 1) * sizeof(uint64_t))
    for item in range(m):
        better[truth[item]] |= <uint64_t>1 << item
        earlier[predicted[item]] |= <uint64_t>1 << item
    better[0] = 0
    for place in range(m):
        better[place + 1] |= better[place]
        earlier[place + 1] |= earlier[place]
    for item in range(m):
        if truth[item]:
            above, place = better[truth[item] - 1], predicted[item]
            pairs += truth[item] - 1
            halves += (
                (_bytewise_bits(above & ~earlier[place - 1]) + _bytewise_bits(above & ~earlier[place])) * each_byte
            ) >> 56
    return halves / (2.0 * pairs) if pairs else 0


cdef double _share_by_tree(
    const int32_t* truth, const int32_t* predicted, Py_ssize_t m, int32_t* scratch
) noexcept nogil:
    cdef Py_ssize_t item, level, node, entered = 0
    cdef int64_t pairs = 0, halves = 0
    cdef int32_t* tree = scratch  # Fenwick tree over the predicted places of better items
    cdef int32_t* counts = tree + m + 1
    cdef int32_t* heads = counts + m + 1  # the items of each true place, as linked lists
    cdef int32_t* links = heads + m + 1
    for level in range(m + 1):
        tree[level] = counts[level] = 0
        heads[level] = -1
    for item in range(m):
        links[item] = heads[truth[item]]
        heads[truth[item]] = item
    for level in range(1, m + 1):
        item = heads[level]
        while item >= 0:
            node = predicted[item]
            pairs += entered
            halves += 2 * entered + counts[node]
            while node:
                halves -= 2 * tree[node]
                node &= node - 1
            item = links[item]
        item = heads[level]
        while item >= 0:
            node = predicted[item]
            entered += 1
            counts[node] += 1
            while node <= m:
                tree[node] += 1
                node += node & -node
            item = links[item]
    return halves / (2.0 * pairs) if pairs else 0
