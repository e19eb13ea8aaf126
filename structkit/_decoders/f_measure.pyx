"""Exact F-beta decoding for signed weights, by branch and bound on the size of the predicted set.

For a set of size k, label j adds sum_s P[s, j] / (offsets[s] + k), so the best one takes the k top labels. Scoring
one size bounds all the others, and most are never scored.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset


cdef extern from "lanes.h" nogil:
    ctypedef void vector_void "VECTOR_VOID"

# A dense table of the votes pays while it has at most this many cells per vote.
cdef enum:
    CELLS_PER_VOTE = 6


cdef struct Query:
    Py_ssize_t m, groups
    const double* votes
    double* table  # the votes as [group, label], with zeros up to a multiple of four groups; or NULL
    const int64_t* starts  # of each group of columns, one group per true size
    const int64_t* labels  # of each column
    const double* offsets  # beta^2 times each true size
    double* gains  # sum of the positive votes of each group
    double* losses  # and of the negative ones
    double* shares  # weight of each group at the size scored last
    double* scores  # of each label at that size
    int64_t* order  # all labels; the first `size` are a heap with the weakest on top
    double total, weakest, runner_up, positive, centre


cdef inline bint _beats(const double* scores, int64_t a, int64_t b) noexcept nogil:
    return scores[a] > scores[b] or (scores[a] == scores[b] and a < b)


cdef inline void _sift(int64_t* heap, Py_ssize_t at, Py_ssize_t size, const double* scores) noexcept nogil:
    cdef int64_t item = heap[at]
    cdef Py_ssize_t child = 2 * at + 1
    while child < size:
        child += child + 1 < size and _beats(scores, heap[child], heap[child + 1])
        if not _beats(scores, item, heap[child]):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = item


cdef Py_ssize_t _begin(Query* query) noexcept nogil:
    """Add up each group's votes, and return the mean true size as a first size to try."""
    cdef Py_ssize_t group, column
    cdef double net, gross, mass = 0.0, moment = 0.0, labels = 0.0
    for group in range(query.groups):
        net = gross = 0.0
        for column in range(query.starts[group], query.starts[group + 1]):
            net += query.votes[column]
            gross += fabs(query.votes[column])
            if query.table != NULL:
                query.table[group * query.m + query.labels[column]] = query.votes[column]
        query.gains[group], query.losses[group] = 0.5 * (gross + net), 0.5 * (net - gross)
        mass += gross
        moment += gross * query.offsets[group]
        labels += net
    query.centre = moment / mass if mass > 0 else 0.0
    return query.m if labels >= query.m else <Py_ssize_t>(labels + 0.5) if labels >= 1 else 1


cdef vector_void _add_rows(
    const double* table, const double* shares, Py_ssize_t groups, Py_ssize_t m, double* scores
) noexcept nogil:
    cdef Py_ssize_t group, at
    cdef double a, b, c, d
    for group in range(0, groups, 4):
        a, b, c, d = shares[group], shares[group + 1], shares[group + 2], shares[group + 3]
        for at in range(m):
            scores[at] += (a * table[at] + b * table[m + at]) + (c * table[2 * m + at] + d * table[3 * m + at])
        table += 4 * m


cdef void _score(Query* query, Py_ssize_t size) noexcept nogil:
    """Score the labels for this size, and move the best ones to the front of the order."""
    cdef Py_ssize_t group, column, at
    cdef double share, score, total = 0.0, gross = 0.0, net = 0.0, runner_up = -INFINITY
    cdef double* scores = query.scores
    cdef int64_t* order = query.order
    memset(scores, 0, query.m * sizeof(double))
    for group in range(query.groups):
        share = query.shares[group] = 1.0 / (query.offsets[group] + size)
        if query.table == NULL:
            for column in range(query.starts[group], query.starts[group + 1]):
                scores[query.labels[column]] += share * query.votes[column]
    if query.table != NULL:
        _add_rows(query.table, query.shares, query.groups, query.m, scores)
    for at in range(size // 2 - 1, -1, -1):
        _sift(order, at, size, scores)
    for at in range(size, query.m):
        if scores[order[at]] >= scores[order[0]] and _beats(scores, order[at], order[0]):
            order[0], order[at] = order[at], order[0]
            _sift(order, 0, size, scores)
        score = scores[order[at]]
        runner_up = score if score > runner_up else runner_up
        net += score
        gross += fabs(score)
    for at in range(size):
        total += scores[order[at]]
        gross += fabs(scores[order[at]])
    query.total, query.weakest, query.runner_up = total, scores[order[0]], runner_up
    query.positive = 0.5 * (gross + net + total)


cdef inline double _bound(const Query* query, Py_ssize_t scored, Py_ssize_t size, double* ceiling) noexcept nogil:
    """No set of this size gains more. ``ceiling`` gets a looser bound that also holds for all larger sizes."""
    cdef Py_ssize_t group
    # The weights at this size are a multiple of those scored, plus a remainder that is bounded group by group.
    cdef double ratio = (query.centre + scored) / (query.centre + size), share, rest, slack = 0.0, loose = 0.0
    # The sum of the top scores is concave in their number.
    cdef double top = query.total + (size - scored) * (query.runner_up if size > scored else query.weakest)
    for group in range(query.groups):
        share = 1.0 / (query.offsets[group] + size)
        rest = share - ratio * query.shares[group]
        slack += max(rest * query.gains[group], rest * query.losses[group])
        loose += share * query.gains[group]
    ceiling[0] = loose
    return min(loose, ratio * min(top, query.positive) + slack)


cdef inline bint _enters(double gain, int64_t size, double held, int64_t held_size) noexcept nogil:
    return gain > held or (gain == held and size < held_size)


cdef void _search(
    Query* query, double* bounds, int64_t* open_sizes, Py_ssize_t wanted, int64_t* sizes, double* gains, uint8_t* chosen
) noexcept nogil:
    cdef Py_ssize_t scored = _begin(query), last = wanted - 1, count = query.m, kept, at, size, following
    cdef double ceiling, bound, highest
    cdef bint first = True
    while scored:
        _score(query, scored)
        if _enters(query.total, scored, gains[last], sizes[last]):
            at = last
            while at and _enters(query.total, scored, gains[at - 1], sizes[at - 1]):
                sizes[at], gains[at] = sizes[at - 1], gains[at - 1]
                at -= 1
            sizes[at], gains[at] = scored, query.total
            if at == 0:
                memset(chosen, 0, query.m)
                for at in range(scored):
                    chosen[query.order[at]] = 1
        kept, following, highest = 0, 0, -INFINITY
        for at in range(count):
            size = at + 1 if first else open_sizes[at]
            if size == scored or not (first or _enters(bounds[at], size, gains[last], sizes[last])):
                continue
            bound = _bound(query, scored, size, &ceiling)
            if not _enters(ceiling, size, gains[last], sizes[last]):
                break
            bound = bound if first else min(bound, bounds[at])
            if _enters(bound, size, gains[last], sizes[last]):
                open_sizes[kept], bounds[kept] = size, bound
                kept += 1
                if bound > highest:
                    following, highest = size, bound
        scored, count, first = following, kept, False


def best_sizes(
    const double[:, ::1] G,
    const int64_t[::1] starts,
    const int64_t[::1] labels,
    const double[::1] offsets,
    int64_t[:, ::1] sizes,
    double[:, ::1] gains,
    uint8_t[:, ::1] chosen,
):
    """The sizes whose best sets gain most, in order, their gains, and the best set of all. Ties go to the smaller.

    ``sizes`` and ``chosen`` come in as zeros, and each row of ``gains`` as the empty set's, then minus infinity.
    """
    cdef Py_ssize_t row, label, m = chosen.shape[1], groups = offsets.shape[0]
    cdef double[::1] reals = np.zeros(2 * m + 3 * groups + 4)
    cdef bint is_dense = m * groups <= CELLS_PER_VOTE * labels.shape[0]
    cdef double[::1] table = np.zeros(m * (groups + 3) if is_dense else 1)
    cdef int64_t[::1] integers = np.arange(2 * m, dtype=np.int64)
    cdef Query query
    query.m, query.groups, query.starts, query.order = m, groups, &starts[0], &integers[0]
    query.table = &table[0] if is_dense else NULL
    query.labels = &labels[0] if groups else NULL
    query.offsets = &offsets[0] if groups else NULL
    query.scores, query.gains = &reals[m], &reals[2 * m]
    query.losses, query.shares = query.gains + groups, query.gains + 2 * groups
    with nogil:
        for row in range(G.shape[0]):
            query.votes = &G[row, 0]
            # A fresh order keeps the rounding of sums independent of the other rows.
            for label in range(m):
                query.order[label] = label
            _search(
                &query, &reals[0], &integers[m], sizes.shape[1], &sizes[row, 0], &gains[row, 0], &chosen[row, 0]
            )


def add_label_scores(
    const double[:, ::1] G,
    const int64_t[::1] starts,
    const int64_t[::1] labels,
    const double[::1] offsets,
    const int64_t[:, ::1] sizes,
    double[:, :, ::1] scores,
):
    """Add what each label gains a set of each of its row's ``sizes``. The empty set's scores are left alone."""
    cdef Py_ssize_t row, place, group, column
    cdef double share
    with nogil:
        for row in range(G.shape[0]):
            for place in range(sizes.shape[1]):
                for group in range(offsets.shape[0] if sizes[row, place] else 0):
                    share = 1 / (offsets[group] + sizes[row, place])
                    for column in range(starts[group], starts[group + 1]):
                        scores[row, place, labels[column]] += share * G[row, column]
