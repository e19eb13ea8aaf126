"""Distinct values and their positions, by hashing. A value is ``width`` consecutive words, compared bit by bit."""

import numpy as np

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp


cdef struct Slot:
    uint64_t key
    # One more than the position of the value, or 0 in a free slot.
    Py_ssize_t entry


cdef struct Table:
    Slot* slots
    int bits
    const int64_t* values
    Py_ssize_t width, count


cdef inline uint64_t _key(const int64_t* value, Py_ssize_t width) noexcept nogil:
    """A hash whose top bits depend on every bit. Values of one word never share one."""
    cdef uint64_t key = 0
    cdef Py_ssize_t word
    for word in range(width):
        key ^= <uint64_t>value[word]
        key = (key ^ key >> 32) * 0x9E3779B97F4A7C15ULL
    return key


cdef inline Slot* _probe(Table table, uint64_t key, const int64_t* value, Py_ssize_t width) noexcept nogil:
    """The slot that holds this value, or else the free one where it belongs."""
    cdef size_t at = key >> (64 - table.bits)
    while table.slots[at].entry and not (
        table.slots[at].key == key
        and (width == 1 or not memcmp(table.values + (table.slots[at].entry - 1) * width, value, 8 * width))
    ):
        at = (at + 1) & ((<size_t>1 << table.bits) - 1)
    return table.slots + at


cdef int _resize(Table* table, int bits) except -1 nogil:
    cdef Slot* old = table.slots
    cdef size_t at, size = <size_t>1 << table.bits if old else 0
    table.slots, table.bits = <Slot*>calloc(<size_t>1 << bits, sizeof(Slot)), bits
    if table.slots:
        for at in range(size):
            if old[at].entry:
                _probe(table[0], old[at].key, table.values + (old[at].entry - 1) * table.width, table.width)[0] = old[at]
    free(old)
    if not table.slots:
        raise MemoryError
    return 0


cdef inline int _fill(Table* table, Py_ssize_t n, Py_ssize_t width) except -1 nogil:
    """Enter the first copy of each value."""
    cdef Py_ssize_t position
    cdef uint64_t key
    cdef Slot* slot
    _resize(table, 7)
    for position in range(n):
        key = _key(table.values + position * width, width)
        slot = _probe(table[0], key, table.values + position * width, width)
        if not slot.entry:
            slot[0] = Slot(key, position + 1)
            table.count += 1
            # A collision costs a mispredicted branch, so tables are kept emptier while they fit in the cache.
            if (4 if table.bits < 16 else 2) * table.count > <Py_ssize_t>1 << table.bits:
                _resize(table, table.bits + 1)
    return 0


cdef inline Py_ssize_t _look_up(
    Table table, const int64_t* values, Py_ssize_t n, Py_ssize_t width, int64_t* positions
) noexcept nogil:
    cdef Py_ssize_t i, entry, missing = 0
    for i in range(n):
        entry = _probe(table, _key(values + i * width, width), values + i * width, width).entry
        positions[i] = entry - 1
        missing += not entry
    return missing


def first_copies(const int64_t[::1] values, Py_ssize_t width):
    """The position of the first copy of each distinct value, in no particular order. Needs a value."""
    cdef Table table = Table(NULL, 0, &values[0], width, 0)
    cdef Py_ssize_t at, count = 0, n = values.shape[0] // width
    cdef int64_t[::1] found
    try:
        with nogil:
            # A literal width lets the compiler drop the loops over words.
            _fill(&table, n, 1) if width == 1 else _fill(&table, n, width)
        found = positions = np.empty(table.count, np.int64)
        for at in range(<Py_ssize_t>1 << table.bits):
            if table.slots[at].entry:
                found[count] = table.slots[at].entry - 1
                count += 1
    finally:
        free(table.slots)
    return positions


def find(const int64_t[::1] known, const int64_t[::1] values, Py_ssize_t width, int64_t[::1] positions):
    """Store where each value stands among the ``known`` ones, or -1, and count the -1s. Neither may be empty."""
    cdef Table table = Table(NULL, 0, &known[0], width, 0)
    cdef Py_ssize_t missing, n = positions.shape[0]
    with nogil:
        _fill(&table, known.shape[0] // width, width)
        if width == 1:
            missing = _look_up(table, &values[0], n, 1, &positions[0])
        else:
            missing = _look_up(table, &values[0], n, width, &positions[0])
        free(table.slots)
    return missing
