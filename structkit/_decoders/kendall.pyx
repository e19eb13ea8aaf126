"""The pairs of items that a ranking orders, and those that another reverses."""

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int32_t, int64_t, uint64_t

include "places.pxi"

cdef extern from "kendall.h" nogil:
    void sign_pairs(const double* ranks, ptrdiff_t m, ptrdiff_t first, ptrdiff_t stop, double size, double* signs)
    void share_inversions(const int64_t* truth, const int64_t* predicted, ptrdiff_t n, ptrdiff_t m, double* shares)
    uint64_t count_bits(uint64_t mask)

MASK_ITEMS = 64


def ordered_pairs(const double[:, ::1] ranks):
    """How many pairs each row orders. NaN leaves an item out."""
    cdef Py_ssize_t m = ranks.shape[1], row, item
    cdef _Places places = _Places(m)
    result = np.zeros(ranks.shape[0], np.int64)
    cdef int64_t[::1] pairs = result
    with nogil:
        for row in range(ranks.shape[0] if m else 0):
            places.find(&ranks[row, 0], m)
            for item in range(m):
                pairs[row] += (places.first[item] - 1) * (ranks[row, item] == ranks[row, item])
    return result


def pair_margins_inplace(const double[:, ::1] ranks, const int64_t[::1] pairs, Py_ssize_t first, Py_ssize_t stop,
                         double[:, ::1] out):
    """For the pairs a < b with a from ``first`` to ``stop``: one over the row's `ordered_pairs`, signed by who leads.

    The last item begins no pair. Its column is 1 if the row orders any.
    """
    cdef Py_ssize_t m = ranks.shape[1], row
    with nogil:
        for row in range(ranks.shape[0]):
            sign_pairs(&ranks[row, 0], m, first, stop, 1.0 / max(pairs[row], 1), &out[row, 0])
            if stop == m:
                out[row, out.shape[1] - 1] = pairs[row] > 0


def signed_margins(const double[:, ::1] margins, const int64_t[:, :, ::1] listed):
    """For each of a query's rankings: the margins of the pairs a < b that it reverses, less those of the others."""
    cdef Py_ssize_t m = listed.shape[2], query, at, a, b
    cdef const double* pairs
    cdef const int64_t* ranks
    cdef double total, part
    result = np.empty((listed.shape[0], listed.shape[1]))
    cdef double[:, ::1] totals = result
    with nogil:
        for query in range(listed.shape[0]):
            for at in range(listed.shape[1]):
                pairs, ranks, total = &margins[query, 0], &listed[query, at, 0], 0
                for a in range(m - 1):
                    part = 0
                    for b in range(a + 1, m):
                        part += pairs[b - a - 1] * (2 * <int> (ranks[a] > ranks[b]) - 1)
                    total += part
                    pairs += m - a - 1
                totals[query, at] = total
    return result


def inverted_share(const int64_t[:, ::1] truth, const int64_t[:, ::1] predicted):
    """`reversed_share` for permutations of at most ``MASK_ITEMS`` items."""
    cdef Py_ssize_t n = truth.shape[0], m = truth.shape[1]
    if predicted.shape[0] != n or predicted.shape[1] != m or m > 64:
        raise ValueError("The two tables of ranks must have one shape, and at most 64 items.")
    result = np.zeros(n)
    cdef double[::1] shares = result
    if n and m > 1:
        with nogil:
            share_inversions(&truth[0, 0], &predicted[0, 0], n, m, &shares[0])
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


cdef double _share_by_masks(const int32_t* truth, const int32_t* predicted, Py_ssize_t m) noexcept nogil:
    """With a bit for each item: entry p of a table marks the items whose place is at most p."""
    cdef uint64_t better[65]
    cdef uint64_t earlier[65]
    cdef uint64_t above, pairs = 0, halves = 0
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
            halves += count_bits(above & ~earlier[place - 1]) + count_bits(above & ~earlier[place])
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
