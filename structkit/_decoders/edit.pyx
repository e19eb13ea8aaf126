"""Edit distances, and descent towards the string of least weighted distance to many anchors.

Strings are ``codes[starts[i]:starts[i + 1]]``. Their distances to anchors must fit in 16 bits.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int16_t, int32_t, uint8_t, uint16_t
from libc.string cimport memcmp, memcpy, memset

include "heap.pxi"


cdef extern from "edit.h" nogil:
    enum:
        LANES
        GROUP
    ctypedef struct Row:
        pass
    ctypedef struct Symbols:
        pass
    void block_distances(
        Py_ssize_t m, const Symbols* symbols, Py_ssize_t length, const int32_t* z, Row* row, const double* weights,
        double* sums,
    )
    void block_edits(
        Py_ssize_t m, const Symbols* symbols, const double* weights, Py_ssize_t length, const int32_t* z, Py_ssize_t a,
        const double* bits, uint16_t* seen, Row* table, double* sums, double* savings,
    )

BLOCK = LANES

cdef enum:
    INSERT
    SUBSTITUTE
    DELETE
    # A short string takes one edit a step. A longer one tries many, this far apart, and further each time that fails.
    SHORT = 12
    APART = 4

cdef const double[:, ::1] BITS = ((np.arange(256)[:, None] >> np.arange(8)) & 1).astype(np.float64)


cdef struct Edit:
    double risk
    int32_t kind, symbol


cdef inline double total(const double* sums) noexcept nogil:
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]))


cdef inline void* aligned(void* address) noexcept nogil:
    # Whole cache lines load faster.
    return <char*>address + (-<size_t>address % 64)


def paired_distances(const int32_t[::1] codes, const int64_t[::1] starts):
    """The edit distance from each string in the first half to its counterpart in the second, at any length."""
    cdef Py_ssize_t n = starts.shape[0] // 2, pair, i, j, length, diagonal, left
    cdef int64_t[::1] row = np.empty(np.diff(starts).max(initial=0) + 1, np.int64)
    cdef double[::1] distances = np.empty(n)
    with nogil:
        for pair in range(n):
            length = starts[pair + 1] - starts[pair]
            for j in range(length + 1):
                row[j] = j
            for i in range(starts[n + pair], starts[n + pair + 1]):
                diagonal = row[0]
                row[0] = left = diagonal + 1
                for j in range(length):
                    left = min(min(row[j + 1] + 1, diagonal + (codes[starts[pair] + j] != codes[i])), left + 1)
                    diagonal, row[j + 1] = row[j + 1], left
            distances[pair] = row[length]
    return np.asarray(distances)


cdef class Workspace:
    """One thread's view of the anchors, for strings of at most ``capacity`` symbols.

    Block ``b`` holds anchors ``order[b * BLOCK:][:BLOCK]`` in rows ``bounds[b]`` to ``bounds[b + 1]`` of ``symbols``.
    Blocks grow in length. Codes are below ``a``, except that a string which is only compared may have others.
    """

    cdef const int16_t[:, ::1] symbols
    cdef const int64_t[::1] bounds, order
    cdef Py_ssize_t a, blocks, longest, capacity
    cdef double[::1] weights, sum_memory, saving_memory
    cdef uint8_t[::1] live
    cdef uint16_t[::1] seen
    cdef int16_t[::1] table_memory
    cdef double* sums
    cdef double* savings
    cdef Row* table

    def __init__(self, symbols, bounds, order, Py_ssize_t a, Py_ssize_t capacity=0):
        self.symbols, self.bounds, self.order, self.a, self.capacity = symbols, bounds, order, a, capacity
        self.blocks = self.bounds.shape[0] - 1
        self.longest = self.bounds[self.blocks] - self.bounds[self.blocks - 1]
        self.weights, self.live = np.zeros(self.blocks * LANES), np.zeros(self.blocks, np.uint8)
        self.seen = np.zeros(a + 1, np.uint16)
        self.table_memory = np.empty(((capacity + 3) * (self.longest + 1) + 1) * LANES, np.int16)
        self.sum_memory = np.empty(32 * (capacity + 1) + 8)
        self.saving_memory = np.empty((capacity // GROUP + 1) * a * 2 * GROUP + 8)
        self.table = <Row*>aligned(&self.table_memory[0])
        self.sums, self.savings = <double*>aligned(&self.sum_memory[0]), <double*>aligned(&self.saving_memory[0])

    def distances(self, const int32_t[::1] codes, const int64_t[::1] starts, double[:, ::1] out):
        """``out[i, j]`` becomes the distance from string ``i`` to anchor ``j``."""
        cdef Py_ssize_t i, block, lane, m
        cdef const int16_t* found = <int16_t*>self.table
        with nogil:
            for i in range(out.shape[0]):
                for block in range(self.blocks):
                    m = self.bounds[block + 1] - self.bounds[block]
                    block_distances(
                        m, self.block(block), starts[i + 1] - starts[i], &codes[starts[i]], self.table, NULL, NULL
                    )
                    for lane in range(min(<Py_ssize_t>LANES, self.order.shape[0] - block * LANES)):
                        out[i, self.order[block * LANES + lane]] = found[m * LANES + lane]

    def risks(self, const double[:, ::1] G, const int32_t[::1] codes, const int64_t[::1] starts, double[:, ::1] out):
        """``out[query, s]`` becomes the risk of that query's string ``s``. The strings come query by query."""
        cdef Py_ssize_t query, s, i, block
        with nogil:
            for query in range(out.shape[0]):
                self.load(&G[query, 0])
                for s in range(out.shape[1]):
                    i = query * out.shape[1] + s
                    memset(self.sums, 0, 8 * sizeof(double))
                    for block in range(self.blocks):
                        if self.live[block]:
                            block_distances(
                                self.bounds[block + 1] - self.bounds[block], self.block(block),
                                starts[i + 1] - starts[i], &codes[starts[i]], self.table,
                                &self.weights[block * LANES], self.sums,
                            )
                    out[query, s] = total(self.sums)

    def best_edits(
        self,
        const double[:, ::1] G,
        const int32_t[::1] codes,
        const int64_t[::1] starts,
        int64_t[:, ::1] edits,
        double[:, ::1] risks,
    ):
        """The best distinct strings one edit from each query's own, and their risks. Unused places keep their values.

        An edit is ``i * (2 * a + 1)`` plus the symbol put before ``i``, ``a`` and the one put at it, or ``2 * a``.
        """
        cdef Py_ssize_t k = edits.shape[1], a = self.a, query, length, i, symbol, size
        cdef double[::1] memory = np.empty(3 * k)
        cdef Item* heap = <Item*>&memory[0]
        cdef const int32_t* z
        cdef int32_t before
        cdef int kind
        cdef double foreign, risk
        with nogil:
            for query in range(G.shape[0]):
                z, length, size = &codes[starts[query]], starts[query + 1] - starts[query], 0
                self.load(&G[query, 0])
                self.survey(z, length)
                for i in range(length + 1):
                    # Within a run of one symbol, only the first place gives new insertions of it and deletions.
                    before = z[i - 1] if i else -1
                    for kind in range(self.first_kind(length), DELETE if i < length else SUBSTITUTE):
                        foreign = self.foreign(i, kind)
                        for symbol in range(a):
                            if symbol != (before if kind == INSERT else z[i]):
                                risk = foreign - self.saved(i, kind)[symbol * 2 * GROUP]
                                size = offer(heap, size, k, Item(risk, i * (2 * a + 1) + kind * a + symbol, 0))
                    if i < length and z[i] != before:
                        size = offer(heap, size, k, Item(total(self.sums + 32 * i + 16), i * (2 * a + 1) + 2 * a, 0))
                sort_heap(heap, size)
                for i in range(size):
                    edits[query, i], risks[query, i] = heap[i].number, heap[i].cost

    def descend(
        self,
        const double[:, ::1] G,
        const int32_t[::1] codes,
        const int64_t[::1] starts,
        int32_t[:, ::1] found,
        int64_t[::1] lengths,
        double[::1] risks,
    ):
        """Edit each of a query's equally many strings until no single edit helps, and keep the best result."""
        cdef Py_ssize_t per_query = (starts.shape[0] - 1) // G.shape[0], query, i, length
        cdef int32_t[:, ::1] strings = np.empty((3, self.capacity + 1), np.int32)
        cdef double[::1] edits = np.empty(2 * (self.capacity + 1))
        cdef double tolerance, risk
        with nogil:
            for query in range(G.shape[0]):
                tolerance, risks[query] = 1e-12 * self.load(&G[query, 0]) * (self.longest + 1), INFINITY
                for i in range(query * per_query, (query + 1) * per_query):
                    length = starts[i + 1] - starts[i]
                    memcpy(&strings[0, 0], &codes[starts[i]], length * sizeof(int32_t))
                    risk = self.settle(
                        &strings[0, 0], &length, &strings[1, 0], <Edit*>&edits[0], tolerance, &found[query, 0],
                        lengths[query] if i > query * per_query else -1,
                    )
                    if i == query * per_query or risk < risks[query] - tolerance:
                        risks[query], lengths[query] = risk, length
                        memcpy(&found[query, 0], &strings[0, 0], length * sizeof(int32_t))

    cdef inline const Symbols* block(self, Py_ssize_t block) noexcept nogil:
        return <const Symbols*>&self.symbols[self.bounds[block], 0]

    cdef inline int first_kind(self, Py_ssize_t length) noexcept nogil:
        return INSERT if length < self.capacity else SUBSTITUTE

    cdef inline double foreign(self, Py_ssize_t i, int kind) noexcept nogil:
        return total(self.sums + 32 * i + 16 * kind + 8)

    cdef inline const double* saved(self, Py_ssize_t i, int kind) noexcept nogil:
        return self.savings + (i // GROUP * self.a * GROUP + i % GROUP) * 2 + kind

    cdef double load(self, const double* weights) noexcept nogil:
        """Take one query's weights, and return the sum of their sizes."""
        cdef Py_ssize_t place
        cdef double size = 0
        memset(&self.live[0], 0, self.blocks)
        for place in range(self.order.shape[0]):
            self.weights[place] = weights[self.order[place]]
            self.live[place // LANES] |= self.weights[place] != 0
            size += fabs(self.weights[place])
        return size

    cdef double survey(self, const int32_t* z, Py_ssize_t length) noexcept nogil:
        """Find the risk of every single edit of ``z``, and return that of ``z``."""
        cdef Py_ssize_t block
        memset(self.sums, 0, 32 * (length + 1) * sizeof(double))
        memset(self.savings, 0, (length // GROUP + 1) * self.a * 2 * GROUP * sizeof(double))
        for block in range(self.blocks):
            if self.live[block]:
                block_edits(
                    self.bounds[block + 1] - self.bounds[block], self.block(block), &self.weights[block * LANES],
                    length, z, self.a, &BITS[0, 0], &self.seen[0], self.table, self.sums, self.savings,
                )
        return total(self.sums)

    cdef Edit best_edit(self, Py_ssize_t i, Py_ssize_t length, double tolerance) noexcept nogil:
        cdef Edit best = Edit(total(self.sums + 32 * i + 16) if i < length else INFINITY, DELETE, 0)
        cdef const double* saved
        cdef double foreign
        cdef int kind
        cdef Py_ssize_t symbol
        for kind in range(self.first_kind(length), DELETE if i < length else SUBSTITUTE):
            foreign, saved = self.foreign(i, kind), self.saved(i, kind)
            for symbol in range(self.a):
                if foreign - saved[symbol * 2 * GROUP] < best.risk - tolerance:
                    best = Edit(foreign - saved[symbol * 2 * GROUP], kind, <int32_t>symbol)
        return best

    cdef double settle(
        self, int32_t* z, Py_ssize_t* size, int32_t* spare, Edit* edits, double tolerance, const int32_t* known,
        Py_ssize_t known_length,
    ) noexcept nogil:
        """Steepest descent on ``z``, in place. ``spare`` has room for two strings.

        A descent that reaches ``known``, the end of an earlier one, stops there and returns infinity.
        """
        cdef Py_ssize_t length = size[0], i, best, trial_length, single_length, room, apart = APART
        cdef int32_t* single = spare + self.capacity + 1
        cdef double risk = self.survey(z, length)
        cdef bint several, leads
        while True:
            best = 0
            for i in range(length + 1):
                edits[i] = self.best_edit(i, length, tolerance)
                if edits[i].risk < edits[best].risk - tolerance:
                    best = i
            if not edits[best].risk < risk - 2 * tolerance:
                size[0] = length
                return risk
            single_length = trial_length = 0
            several, room = False, (self.capacity - length - 1) * (length > SHORT)
            for i in range(length + 1):
                single_length = append(single, single_length, z, i, length, edits + i if i == best else NULL)
                leads = room > 0 and i != best and edits[i].risk < risk - 2 * tolerance
                leads = leads and is_best_nearby(edits, i, length, apart)
                several, room = several or leads, room - leads
                trial_length = append(spare, trial_length, z, i, length, edits + i if leads or i == best else NULL)
            if not several and trial_length == known_length and not memcmp(spare, known, 4 * known_length):
                return INFINITY
            risk, length = self.survey(spare, trial_length), trial_length
            if several and risk > edits[best].risk:
                risk, length, apart = self.survey(single, single_length), single_length, min(2 * apart, length)
                memcpy(z, single, length * sizeof(int32_t))
            else:
                memcpy(z, spare, length * sizeof(int32_t))


cdef inline bint is_best_nearby(const Edit* edits, Py_ssize_t i, Py_ssize_t length, Py_ssize_t apart) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(max(i - apart + 1, 0), min(i + apart, length + 1)):
        if edits[j].risk < edits[i].risk or (j < i and edits[j].risk == edits[i].risk):
            return False
    return True


cdef inline Py_ssize_t append(
    int32_t* out, Py_ssize_t size, const int32_t* z, Py_ssize_t i, Py_ssize_t length, Edit* edit
) noexcept nogil:
    """Add what position ``i`` of ``z`` becomes under ``edit``, if any, and return the new size."""
    if edit != NULL and edit.kind != DELETE:
        out[size] = edit.symbol
        size += 1
    if i < length and (edit == NULL or edit.kind == INSERT):
        out[size] = z[i]
        size += 1
    return size
