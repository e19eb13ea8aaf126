"""Decoders for losses that add up over labels or positions. Right for signed weights with any sum."""

import numpy as np

from libc.stdint cimport int64_t, uint8_t


cdef extern from "lanes.h" nogil:
    ctypedef void vector_void "VECTOR_VOID"


cdef vector_void _mark_majority(const double* votes, Py_ssize_t m, uint8_t* chosen) noexcept nogil:
    cdef Py_ssize_t label
    cdef double half = 0.5 * votes[m]
    for label in range(m):
        chosen[label] = votes[label] > half


def majority(const double[:, ::1] G):
    """Mark the labels whose vote exceeds half of the total, which is the last column of ``G``."""
    cdef Py_ssize_t row, m = G.shape[1] - 1
    cdef uint8_t[:, ::1] chosen = np.empty((G.shape[0], m), np.uint8)
    with nogil:
        for row in range(G.shape[0]):
            _mark_majority(&G[row, 0], m, &chosen[row, 0])
    return np.asarray(chosen)


cdef inline Py_ssize_t _argmax(const double* votes, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t slot, best = start
    cdef double top = votes[start]
    for slot in range(start + 1, stop):
        best = slot if votes[slot] > top else best
        top = votes[slot] if votes[slot] > top else top
    return best


def plurality(const double[:, ::1] G, const int64_t[::1] starts):
    """The column of most votes at each position. Position ``p`` owns the columns ``starts[p]:starts[p + 1]``."""
    cdef Py_ssize_t row, position
    cdef int64_t[:, ::1] winners = np.empty((G.shape[0], starts.shape[0] - 1), np.int64)
    with nogil:
        for row in range(G.shape[0]):
            for position in range(winners.shape[1]):
                winners[row, position] = _argmax(&G[row, 0], starts[position], starts[position + 1])
    return np.asarray(winners)


cdef struct Tally:
    # At a given length, a slot gains shorter[slot] / length + longer[slot].
    double* shorter  # the votes of sequences no longer than that
    double* longer  # those of the others, each over its own length
    # The same two sums over the winning slots, as the change from the length before.
    double* shorter_steps
    double* longer_steps


cdef inline Py_ssize_t _winner(Tally* tally, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t slot, best = start
    cdef double share = 1.0 / length, gain, top = tally.shorter[start] * share + tally.longer[start]
    for slot in range(start + 1, stop):
        gain = tally.shorter[slot] * share + tally.longer[slot]
        best = slot if gain > top else best
        top = gain if gain > top else top
    return best


cdef void _add_winners(
    Tally* tally, Py_ssize_t start, Py_ssize_t stop, double weight, Py_ssize_t low, Py_ssize_t high
) noexcept nogil:
    """Add one position's winners at the lengths ``low`` to ``high``.

    Gains are linear in 1 / length, so a slot that wins at both ends wins in between.
    """
    cdef Py_ssize_t slot = _winner(tally, start, stop, low)
    if low < high and slot != _winner(tally, start, stop, high):
        _add_winners(tally, start, stop, weight, low, (low + high) // 2)
        _add_winners(tally, start, stop, weight, (low + high) // 2 + 1, high)
    else:
        tally.shorter_steps[low] += weight * tally.shorter[slot]
        tally.shorter_steps[high + 1] -= weight * tally.shorter[slot]
        tally.longer_steps[low] += weight * tally.longer[slot]
        tally.longer_steps[high + 1] -= weight * tally.longer[slot]


def ragged_plurality_inplace(
    const double[:, ::1] G,
    const int64_t[::1] starts,
    const int64_t[::1] slots,
    const int64_t[::1] true_lengths,
    const double[::1] weights,
    double[:, ::1] risks,
):
    """The winning slot at each position of the best length, when votes count 1 / (the longer length).

    Column ``c`` of ``G`` is the vote for slot ``slots[c]`` by sequences of length ``true_lengths[c]``, which
    ascend. Positions have ``weights``. ``risks`` has a column per length, up to the longest. It comes in as the risk
    without any match, and leaves as the least risk. The first least one is the best length.
    """
    cdef Py_ssize_t longest = starts.shape[0] - 1, shortest = longest + 1 - risks.shape[1]
    cdef Py_ssize_t row, column, position, length, low, high, best
    cdef int64_t[:, ::1] winners = np.zeros((G.shape[0], longest), np.int64)
    cdef double[:, ::1] sums = np.empty((4, max(starts[longest], longest + 2)))
    cdef Tally tally = Tally(&sums[0, 0], &sums[1, 0], &sums[2, 0], &sums[3, 0])
    cdef double shorter, longer
    with nogil:
        for row in range(G.shape[0]):
            sums[:2, :] = 0.0
            for column in range(slots.shape[0]):
                tally.shorter[slots[column]] += G[row, column]
            column, high, best = slots.shape[0] - 1, longest, longest
            # Each round takes the lengths from a true one up to the next, which all have one tally.
            while high >= max(shortest, 1):
                while column >= 0 and true_lengths[column] > high:
                    tally.shorter[slots[column]] -= G[row, column]
                    tally.longer[slots[column]] += G[row, column] / true_lengths[column]
                    column -= 1
                low = true_lengths[column] if column >= 0 else 1
                for length in range(low, high + 2):
                    tally.shorter_steps[length] = tally.longer_steps[length] = 0.0
                for position in range(high):
                    _add_winners(
                        &tally, starts[position], starts[position + 1], weights[position], max(low, position + 1), high
                    )
                shorter = longer = 0.0
                for length in range(low, high + 1):
                    shorter, longer = shorter + tally.shorter_steps[length], longer + tally.longer_steps[length]
                    risks[row, length - shortest] -= shorter / length + longer
                for length in range(high, low - 1, -1):
                    if risks[row, length - shortest] <= risks[row, best - shortest]:
                        best = length
                for position in range(best if best <= high else 0):
                    winners[row, position] = _winner(&tally, starts[position], starts[position + 1], best)
                high = low - 1
    return np.asarray(winners)
