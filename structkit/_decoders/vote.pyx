"""Comparing experts' labels: the weighted vote, and who is wrong.

Labels arrive as codes, equal where the labels are. Row after row, a block holds p runs of ``lengths[row]`` codes.
A *cell* is one position of one row.
"""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

import numpy as np

cdef extern from "lanes.h":
    ctypedef void vector_void "VECTOR_VOID"

ctypedef fused code:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    LANES = 32
    # Up to here, comparing all pairs of experts in vector code beats hashing.
    FEW_EXPERTS = 32

cdef uint64_t GOLDEN = 0x9E3779B97F4A7C15ULL


def vote(
    const code[::1] codes,
    const int64_t[::1] lengths,
    const double[:, ::1] weights,
    bint may_abstain,
    uint64_t abstention,
    int64_t[::1] winners,
):
    """For each cell, the index in ``codes`` of the label with most weight. ``weights`` is (positions, p), not negative.

    Ties go to the label of the first expert among them. An abstention wins only if there is nothing else.
    """
    cdef Py_ssize_t p = weights.shape[1]
    if p > FEW_EXPERTS:
        _vote_by_hashing(codes, lengths, weights, may_abstain, abstention, winners)
        return
    cdef const double[:, ::1] by_expert = np.ascontiguousarray(weights.T)
    if winners.shape[0]:
        with nogil:
            _vote_by_pairs(
                &codes[0], &lengths[0], &by_expert[0, 0], p, by_expert.shape[1], may_abstain, abstention, &winners[0],
                winners.shape[0],
            )


cdef vector_void _vote_by_pairs(
    const code* codes, const int64_t* lengths, const double* weights, Py_ssize_t p, Py_ssize_t width, bint may_abstain,
    uint64_t abstention, int64_t* winners, Py_ssize_t n_cells,
) noexcept nogil:
    """Gather cells, across rows if need be, into the lanes of one vote."""
    cdef uint64_t labels[FEW_EXPERTS * LANES]
    cdef double shares[FEW_EXPERTS * LANES]
    cdef int64_t strides[LANES]
    cdef int64_t chosen[LANES]
    cdef Py_ssize_t j, i, run, filled, k = 0, start = 0, length = lengths[0]
    for i in range(p * LANES):
        labels[i], shares[i] = 0, 0
    while n_cells:
        filled = 0
        while filled < min(<Py_ssize_t> LANES, n_cells):
            while k == length:
                lengths += 1
                k, start, length = 0, start + p * length, lengths[0]
            run = min(length - k, LANES - filled)
            for j in range(p):
                for i in range(run):
                    labels[j * LANES + filled + i] = codes[start + j * length + k + i]
                    shares[j * LANES + filled + i] = weights[j * width + k + i]
            for i in range(run):
                winners[filled + i], strides[filled + i] = start + k + i, length
            filled += run
            k += run
        _vote_in_lanes(labels, shares, p, may_abstain, abstention, chosen)
        for i in range(filled):
            winners[i] += chosen[i] * strides[i]
        winners += filled
        n_cells -= filled


cdef vector_void _vote_in_lanes(
    const uint64_t* labels, const double* shares, Py_ssize_t p, bint may_abstain, uint64_t abstention, int64_t* chosen
) noexcept nogil:
    cdef double pooled[LANES]
    cdef double best[LANES]
    cdef int64_t leader[LANES]
    cdef double share, most
    cdef Py_ssize_t j, other, lane
    for lane in range(LANES):
        best[lane] = -1
        leader[lane] = 0
    # Later experts suffice: the first to give a label collects all its weight, and the others get no more.
    for j in range(p):
        for lane in range(LANES):
            pooled[lane] = shares[j * LANES + lane]
        for other in range(j + 1, p):
            for lane in range(LANES):
                share = shares[other * LANES + lane]
                pooled[lane] += share if labels[other * LANES + lane] == labels[j * LANES + lane] else 0.0
        if may_abstain:
            for lane in range(LANES):
                pooled[lane] = -1.0 if labels[j * LANES + lane] == abstention else pooled[lane]
        for lane in range(LANES):
            share, most = pooled[lane], best[lane]
            leader[lane] = j if share > most else leader[lane]
            best[lane] = share if share > most else most
    for lane in range(LANES):
        chosen[lane] = leader[lane]


cdef _vote_by_hashing(
    const code[::1] codes,
    const int64_t[::1] lengths,
    const double[:, ::1] weights,
    bint may_abstain,
    uint64_t abstention,
    int64_t[::1] winners,
):
    cdef Py_ssize_t p = weights.shape[1]
    cdef int bits = int(4 * p).bit_length()
    cdef int64_t[::1] owners = np.full(1 << bits, -1, dtype=np.int64)
    cdef int64_t[::1] used = np.empty(p, dtype=np.int64)
    cdef double[::1] pooled = np.empty(1 << bits)
    cdef Py_ssize_t row, k, j, length, index, slot, n_used, start = 0, cell = 0, mask = owners.shape[0] - 1
    cdef double best
    with nogil:
        for row in range(lengths.shape[0]):
            length = lengths[row]
            for k in range(length):
                n_used = 0
                for j in range(p):
                    index = start + j * length + k
                    if may_abstain and codes[index] == abstention:
                        continue
                    slot = (codes[index] * GOLDEN) >> (64 - bits)
                    while owners[slot] >= 0 and codes[owners[slot]] != codes[index]:
                        slot = (slot + 1) & mask
                    if owners[slot] < 0:
                        owners[slot], pooled[slot], used[n_used] = index, 0, slot
                        n_used += 1
                    pooled[slot] += weights[k, j]
                best, winners[cell] = -1, start + k
                for j in range(n_used):
                    if pooled[used[j]] > best:
                        best, winners[cell] = pooled[used[j]], owners[used[j]]
                    owners[used[j]] = -1
                cell += 1
            start += p * length


def mark(
    const code[::1] codes,
    const code[::1] truth,
    const int64_t[::1] lengths,
    Py_ssize_t p,
    bint may_abstain,
    uint64_t abstention,
    uint8_t[::1] marks,
):
    """Mark each code 0 if it is the cell's ``truth``, 1 if it is an abstention, and 2 if it is wrong."""
    if codes.shape[0]:
        with nogil:
            _mark(&codes[0], &truth[0], &lengths[0], lengths.shape[0], p, &marks[0])
            if may_abstain:
                _mark_abstentions(&codes[0], codes.shape[0], <code> abstention, &marks[0])


cdef vector_void _mark(
    const code* codes, const code* truth, const int64_t* lengths, Py_ssize_t n, Py_ssize_t p, uint8_t* marks
) noexcept nogil:
    cdef Py_ssize_t row, j, k, length
    for row in range(n):
        length = lengths[row]
        for j in range(p):
            for k in range(length):
                marks[k] = 2 * (codes[k] != truth[k])
            codes += length
            marks += length
        truth += length


cdef vector_void _mark_abstentions(const code* codes, Py_ssize_t size, code abstention, uint8_t* marks) noexcept nogil:
    cdef Py_ssize_t index
    for index in range(size):
        marks[index] = 1 if codes[index] == abstention else marks[index]


def first_equal(const uint32_t[:, ::1] words, uint32_t[::1] first):
    """For each row of ``words``, the first row that equals it."""
    cdef int bits = 8
    cdef Py_ssize_t done = 0
    # Labels are few, so a small table that stays in the cache nearly always holds them.
    while done < words.shape[0]:
        done = _first_equal(words, first, np.full(1 << bits, -1, dtype=np.int64), bits)
        bits += 3


cdef Py_ssize_t _first_equal(const uint32_t[:, ::1] words, uint32_t[::1] first, int64_t[::1] owners, int bits):
    """Return how many rows were done before the table became half full."""
    cdef Py_ssize_t row, column, slot, width = words.shape[1], mask = owners.shape[0] - 1, room = mask // 2
    cdef uint64_t key
    cdef uint32_t difference
    with nogil:
        for row in range(words.shape[0]):
            key = 0
            for column in range(width):
                key = (key + words[row, column]) * GOLDEN
            slot = key >> (64 - bits)
            while owners[slot] >= 0:
                difference = 0
                for column in range(width):
                    difference |= words[row, column] ^ words[owners[slot], column]
                if not difference:
                    break
                slot = (slot + 1) & mask
            if owners[slot] < 0:
                if not room:
                    return row
                owners[slot] = row
                room -= 1
            first[row] = owners[slot]
    return words.shape[0]
