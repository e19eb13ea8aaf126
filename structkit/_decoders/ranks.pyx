"""Ranks within rows."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc, qsort
from libc.string cimport memchr, memcpy, memset

include "places.pxi"
include "runs.pxi"

cdef extern from "ranks.h" nogil:
    int64_t ordered_bits(double key)
    void count_ranks(const double* keys, ptrdiff_t m, double sign, int64_t* ranks)
    void pack_keys(const double* keys, ptrdiff_t m, double sign, int64_t mask, int64_t* packed)
    void fill_words(const int64_t* ranks, ptrdiff_t n, ptrdiff_t m, int* complete)

cdef enum:
    # Ranks that are ticked off before the ticks are read back.
    TICKS = 4096
    # Rows up to this long are ranked sooner by comparing all pairs than by sorting.
    FEW_KEYS = 24

ctypedef fused Rank:
    int64_t
    double


def tied_spans(const double[::1] values, const int64_t[::1] indptr, bint middle=False):
    """The first and last place, from 1, that each value shares with its equals in its row, or only their ``middle``.

    NaN comes last.
    """
    cdef Py_ssize_t row, start, a
    cdef _Places places = _Places(_longest(indptr))
    result = np.empty((1 if middle else 2, values.shape[0]))
    cdef double[:, ::1] spans = result
    with nogil:
        for row in range(indptr.shape[0] - 1):
            start = indptr[row]
            if indptr[row + 1] > start:
                places.find(&values[start], indptr[row + 1] - start)
            for a in range(indptr[row + 1] - start):
                if middle:
                    spans[0, start + a] = 0.5 * (places.first[a] + places.last[a])
                else:
                    spans[0, start + a], spans[1, start + a] = places.first[a], places.last[a]
    return result


def are_permutations(ranks):
    """Whether each row holds each of 1..m once, in a C-ordered table of int64 or float64 that is not empty."""
    cdef const int64_t[:, ::1] whole
    cdef const double[:, ::1] real
    cdef int complete = False
    if ranks.dtype.kind == "f":
        real = ranks
        return _ticks_all(&real[0, 0], real.shape[0], real.shape[1])
    whole = ranks
    if whole.shape[1] <= 64:
        with nogil:
            fill_words(&whole[0, 0], whole.shape[0], whole.shape[1], &complete)
        return complete != 0
    return _ticks_all(&whole[0, 0], whole.shape[0], whole.shape[1])


cdef bint _ticks_all(const Rank* ranks, Py_ssize_t n, Py_ssize_t m) except -1:
    cdef Py_ssize_t rows = 1 + TICKS // m, first, count
    cdef bint complete = True
    cdef uint8_t* ticks = <uint8_t*> malloc(rows * m)
    if ticks == NULL:
        raise MemoryError
    with nogil:
        first = 0
        while complete and first < n:
            count = min(rows, n - first)
            memset(ticks, 0, count * m)
            complete = _tick(ranks + first * m, count, m, ticks) and memchr(ticks, 0, count * m) == NULL
            first += count
    free(ticks)
    return complete


cdef inline bint _tick(const Rank* ranks, Py_ssize_t n, Py_ssize_t m, uint8_t* ticks) noexcept nogil:
    cdef Py_ssize_t _row, item
    for _row in range(n):
        for item in range(m):
            if Rank is double:
                if not 1 <= ranks[item] <= m or ranks[item] != <int64_t> ranks[item]:
                    return False
            elif <uint64_t> ranks[item] - 1 >= <uint64_t> m:
                return False
            ticks[<int64_t> ranks[item] - 1] = 1
        ranks += m
        ticks += m
    return True


def sorted_ranks(const double[:, :] keys, double sign):
    """The rank, from 1, of ``sign * keys`` in each row. NaN counts as infinity, and equal keys keep their order.

    Each row must be contiguous. A key's last bits make room for its column, since NumPy sorts plain integers several
    times faster than it sorts positions. Those bits then settle the keys that are otherwise equal.
    """
    cdef Py_ssize_t q = keys.shape[0], m = keys.shape[1], query, start, stop, place
    cdef int bits = 0
    result = np.empty((q, m), np.int64)
    if q == 0 or m == 0:
        return result
    if m > 1 and keys.strides[1] != sizeof(double):
        raise ValueError("The rows of keys must be contiguous.")
    while m - 1 >> bits:
        bits += 1
    cdef int64_t mask = (<int64_t> 1 << bits) - 1
    cdef int64_t[:, ::1] ranks = result
    if m <= FEW_KEYS:
        with nogil:
            for query in range(q):
                count_ranks(&keys[query, 0], m, sign, &ranks[query, 0])
        return result
    with nogil:
        for query in range(q):
            pack_keys(&keys[query, 0], m, sign, mask, &ranks[query, 0])
    result.sort()
    cdef int64_t* order = <int64_t*> malloc(m * sizeof(int64_t))
    if order == NULL:
        raise MemoryError
    with nogil:
        for query in range(q):
            memcpy(order, &ranks[query, 0], m * sizeof(int64_t))
            start = 0
            while start < m:
                stop = start + 1
                while stop < m and order[stop] >> bits == order[start] >> bits:
                    stop += 1
                if stop - start > 1:
                    _settle(&keys[query, 0], sign, bits, order + start, stop - start)
                for place in range(start, stop):
                    ranks[query, order[place] & mask] = place + 1
                start = stop
    free(order)
    return result


cdef void _settle(const double* keys, double sign, int bits, int64_t* run, Py_ssize_t size) noexcept nogil:
    """Order columns whose keys differ at most in their last ``bits``."""
    cdef int64_t mask = (<int64_t> 1 << bits) - 1
    cdef Py_ssize_t at
    cdef bint in_order = True
    for at in range(size):
        run[at] = (ordered_bits(sign * keys[run[at] & mask]) & mask) << bits | run[at] & mask
        in_order &= at == 0 or run[at - 1] < run[at]
    if not in_order:
        qsort(run, size, sizeof(int64_t), _ascending)


cdef int _ascending(const void* left, const void* right) noexcept nogil:
    return ((<const int64_t*> left)[0] > (<const int64_t*> right)[0]) * 2 - 1
