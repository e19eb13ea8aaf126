"""Decoders for losses that add up over labels or positions. Right for signed weights with any sum."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t


cdef extern from "hamming.h" nogil:
    enum:
        MANY_VOTES
    void choose_majority(const double* votes, uint8_t* chosen, Py_ssize_t q, Py_ssize_t m)
    void find_margins(const double* votes, Py_ssize_t m, double* margins, double* risk)
    void first_of_many(const double* votes, Py_ssize_t start, Py_ssize_t stop, int64_t* winner)


def majority(const double[:, ::1] G, uint8_t[:, ::1] chosen):
    """Choose the labels whose vote exceeds half of the total, which is the last column of ``G``."""
    if chosen.shape[0] and chosen.shape[1]:
        with nogil:
            choose_majority(&G[0, 0], &chosen[0, 0], chosen.shape[0], chosen.shape[1])


def margins(const double[:, ::1] G, double[:, ::1] margins, double[::1] risks):
    """What flipping each label adds to the risk of the `majority`, and that risk, in wrong labels. Needs a label."""
    cdef Py_ssize_t row
    with nogil:
        for row in range(G.shape[0]):
            find_margins(&G[row, 0], margins.shape[1], &margins[row, 0], &risks[row])


cdef inline Py_ssize_t _argmax(const double* votes, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t slot, best = start
    cdef double top = votes[start]
    for slot in range(start + 1, stop):
        best = slot if votes[slot] > top else best
        top = votes[slot] if votes[slot] > top else top
    return best


cdef inline void _argmax_of_two(
    const double* one, const double* other, Py_ssize_t start, Py_ssize_t stop, int64_t* winner, int64_t* other_winner
) noexcept nogil:
    """Two rows at once, so that the comparisons of one run while those of the other wait."""
    cdef Py_ssize_t slot, best = start, other_best = start
    cdef double top = one[start], other_top = other[start]
    for slot in range(start + 1, stop):
        best = slot if one[slot] > top else best
        top = one[slot] if one[slot] > top else top
        other_best = slot if other[slot] > other_top else other_best
        other_top = other[slot] if other[slot] > other_top else other_top
    winner[0], other_winner[0] = best, other_best


def plurality(const double[:, ::1] G, const int64_t[::1] starts, int64_t[:, ::1] winners):
    """The column of most votes at each position. Position ``p`` owns the columns ``starts[p]:starts[p + 1]``."""
    cdef Py_ssize_t row, other, position, start, stop, half = (G.shape[0] + 1) // 2
    with nogil:
        for row in range(half):
            other = min(row + half, G.shape[0] - 1)
            for position in range(winners.shape[1]):
                start, stop = starts[position], starts[position + 1]
                if stop - start >= MANY_VOTES:
                    first_of_many(&G[row, 0], start, stop, &winners[row, position])
                    first_of_many(&G[other, 0], start, stop, &winners[other, position])
                else:
                    _argmax_of_two(
                        &G[row, 0], &G[other, 0], start, stop, &winners[row, position], &winners[other, position]
                    )


def ragged_plurality(
    const double[:, ::1] G,
    const int64_t[::1] starts,
    const int64_t[::1] slots,
    const int64_t[::1] true_lengths,
    const double[::1] position_weights,
    const double[:, ::1] base_risks,
    double[:, ::1] scratch,
    int64_t[:, ::1] winners,
    int64_t[::1] lengths,
):
    """The best length, and the winning slot at each of its positions, when votes count 1 / (the longer length).

    Column ``c`` of ``G`` is the vote for slot ``slots[c]`` by sequences of length ``true_lengths[c]``, and the
    columns are sorted by that length. ``base_risks[row, i]`` is the risk without any match of the ``i``-th
    length; the last is the longest. ``scratch`` has shape (3, slots).
    """
    cdef Py_ssize_t longest = winners.shape[1], shortest = longest + 1 - base_risks.shape[1]
    cdef Py_ssize_t row, column, slot, position, length, width = slots.shape[0]
    cdef double risk, least, share
    cdef double* shorter = &scratch[0, 0]
    cdef double* longer = &scratch[1, 0]
    cdef double* votes = &scratch[2, 0]
    with nogil:
        for row in range(G.shape[0]):
            for slot in range(scratch.shape[1]):
                shorter[slot] = longer[slot] = 0.0
            for column in range(width):
                shorter[slots[column]] += G[row, column]
            column, least = width - 1, INFINITY
            for length in range(longest, shortest - 1, -1):
                while column >= 0 and true_lengths[column] > length:
                    shorter[slots[column]] -= G[row, column]
                    longer[slots[column]] += G[row, column] / true_lengths[column]
                    column -= 1
                share = 1.0 / length if length else 0.0
                for slot in range(starts[length]):
                    votes[slot] = shorter[slot] * share + longer[slot]
                risk = base_risks[row, length - shortest]
                for position in range(length):
                    risk -= position_weights[position] * votes[_argmax(votes, starts[position], starts[position + 1])]
                if risk <= least or length == longest:
                    least, lengths[row] = risk, length
                    for position in range(length):
                        winners[row, position] = _argmax(votes, starts[position], starts[position + 1])
