"""Comparing experts' labels: the weighted vote, and who is wrong.

Labels arrive as codes, equal where the labels are. Row after row, a block holds p runs of ``lengths[row]`` codes.
A *cell* is one position of one row. ``marker`` holds the code of an abstention, or nothing.
"""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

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


def vote(const code[::1] codes, const code[::1] marker, const int64_t[::1] lengths, const double[:, ::1] weights):
    """For each cell, the index in ``codes`` of the label with most weight. ``weights`` is (positions, p), not negative.

    Ties go to the label of the first expert among them. An abstention wins only if there is nothing else.
    """
    cdef int64_t[::1] winners = np.empty(codes.shape[0] // weights.shape[1], dtype=np.int64)
    cdef const double[:, ::1] by_expert = np.ascontiguousarray(weights.T)
    if weights.shape[1] > FEW_EXPERTS:
        _vote_by_hashing(codes, marker, lengths, weights, winners)
    else:
        with nogil:
            _vote_by_pairs(codes, marker, lengths, by_expert, winners)
    return np.asarray(winners)


cdef vector_void _vote_by_pairs(
    const code[::1] codes, const code[::1] marker, const int64_t[::1] lengths, const double[:, ::1] weights,
    int64_t[::1] winners,
) noexcept nogil:
    cdef uint64_t labels[FEW_EXPERTS][LANES]
    cdef double shares[FEW_EXPERTS][LANES]
    cdef int64_t[LANES] strides, leader
    cdef double[LANES] pooled, best
    cdef double share, most
    cdef Py_ssize_t p = weights.shape[0], j, other, i, run, filled, cell = 0, row = 0, k = 0, start = 0
    memset(labels, 0, sizeof(labels))
    memset(shares, 0, sizeof(shares))
    while cell < winners.shape[0]:
        # Gather cells, across rows if need be, into the lanes of one vote.
        filled = 0
        while filled < min(<Py_ssize_t> LANES, winners.shape[0] - cell):
            while k == lengths[row]:
                row, k, start = row + 1, 0, start + p * k
            run = min(lengths[row] - k, LANES - filled)
            for j in range(p):
                other = start + j * lengths[row] + k
                for i in range(run):
                    labels[j][filled + i], shares[j][filled + i] = codes[other + i], weights[j, k + i]
            for i in range(run):
                winners[cell + filled + i], strides[filled + i] = start + k + i, lengths[row]
            filled, k = filled + run, k + run
        for i in range(LANES):
            best[i], leader[i] = -1, 0
        # Later experts suffice: the first to give a label collects all its weight, and the others get no more.
        for j in range(p):
            for i in range(LANES):
                pooled[i] = shares[j][i]
            for other in range(j + 1, p):
                for i in range(LANES):
                    share = shares[other][i]
                    pooled[i] += share if labels[other][i] == labels[j][i] else 0.0
            if marker.shape[0]:
                for i in range(LANES):
                    pooled[i] = -1.0 if labels[j][i] == marker[0] else pooled[i]
            for i in range(LANES):
                share, most = pooled[i], best[i]
                leader[i], best[i] = j if share > most else leader[i], share if share > most else most
        for i in range(filled):
            winners[cell + i] += leader[i] * strides[i]
        cell += filled


cdef _vote_by_hashing(
    const code[::1] codes, const code[::1] marker, const int64_t[::1] lengths, const double[:, ::1] weights,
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
                    if marker.shape[0] and codes[index] == marker[0]:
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


def mark(const code[::1] codes, const code[::1] marker, const code[::1] truth, const int64_t[::1] lengths, int p):
    """Mark each code 0 if it is the cell's ``truth``, 1 if it is an abstention, and 2 if it is wrong."""
    cdef uint8_t[::1] marks = np.empty(codes.shape[0], dtype=np.uint8)
    if codes.shape[0]:
        with nogil:
            _mark(&codes[0], marker, &truth[0], lengths, p, &marks[0])
    return np.asarray(marks)


cdef vector_void _mark(
    const code* codes, const code[::1] marker, const code* truth, const int64_t[::1] lengths, int p, uint8_t* marks
) noexcept nogil:
    cdef Py_ssize_t row, j, k, length, done = 0
    cdef code abstention = marker[0] if marker.shape[0] else 0
    for row in range(lengths.shape[0]):
        length = lengths[row]
        for j in range(p):
            for k in range(length):
                marks[done + k] = 2 * (codes[done + k] != truth[k])
            done += length
        truth += length
    for k in range(done if marker.shape[0] else 0):
        marks[k] = 1 if codes[k] == abstention else marks[k]


def first_equal(const uint32_t[:, ::1] words, int bits=8):
    """For each row of ``words``, the first row that equals it. ``2 ** bits`` slots are tried first."""
    cdef uint32_t[::1] first = np.empty(words.shape[0], dtype=np.uint32)
    cdef int64_t[::1] owners = np.full(1 << bits, -1, dtype=np.int64)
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
                owners[slot], room = row, room - 1
                if not room:
                    break
            first[row] = owners[slot]
    # Labels are few, so a small table that stays in the cache nearly always holds them.
    return np.asarray(first) if room else first_equal(words, bits + 3)
