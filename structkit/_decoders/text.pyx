"""Python strings and token lists: turning them into codes, and the edit distances of pairs of any length."""

import numpy as np

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.dict cimport PyDict_GetItemWithError
from cpython.ref cimport PyObject
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset


cdef extern from "Python.h":
    PyObject* PyList_GetItem(object strings, Py_ssize_t position) except NULL
    bint PyUnicode_CheckExact(PyObject* item)
    Py_ssize_t PyUnicode_GetLength(PyObject* text) except -1
    void* PyUnicode_AsUCS4(PyObject* text, uint32_t* codes, Py_ssize_t room, int ends_with_zero) except NULL

cdef extern from "text.h" nogil:
    enum:
        LANES
    ctypedef struct Row:
        pass
    ctypedef struct Symbols:
        pass
    void block_pairs(
        Py_ssize_t m, const Symbols* symbols, Py_ssize_t longest, const Symbols* z, const int16_t* lengths, Row* row,
        int16_t* distances,
    )

# Strings of up to this length, with codes of up to 15 bits, can be compared side by side.
cdef enum:
    SHORT = 64


def is_text(strings):
    """Whether every item of a 1-D object array is a plain ``str``. A memoryview would refuse a read-only one."""
    cdef Py_buffer view
    cdef Py_ssize_t i, count = 0
    cdef PyObject* item
    PyObject_GetBuffer(strings, &view, PyBUF_STRIDES)
    for i in range(view.shape[0]):
        item = (<PyObject**>(<char*>view.buf + i * view.strides[0]))[0]
        count += item != NULL and PyUnicode_CheckExact(item)
    PyBuffer_Release(&view)
    return count == len(strings)


def pack_text(list strings):
    """Like `pack`, with code points for codes. None unless every item is a plain ``str``."""
    cdef Py_ssize_t i, n = len(strings)
    cdef PyObject* item
    bounds = np.empty(n + 1, np.int64)
    cdef int64_t[::1] starts = bounds
    starts[0] = 0
    for i in range(n):
        item = PyList_GetItem(strings, i)
        if not PyUnicode_CheckExact(item):
            return None
        starts[i + 1] = starts[i] + PyUnicode_GetLength(item)
    packed = np.empty(starts[n] + 1, np.int32)
    cdef int32_t[::1] codes = packed
    joined = "".join(strings)
    PyUnicode_AsUCS4(<PyObject*>joined, <uint32_t*>&codes[0], starts[n] + 1, True)
    return packed, bounds


def pack(list strings, dict numbering):
    """The codes and starts of strings: string ``i`` is ``codes[starts[i]:starts[i + 1]]``.

    Symbols without a number share the next one. A spare code at the end gives an empty string an address.
    """
    cdef Py_ssize_t i, at, n = len(strings), unknown = len(numbering)
    cdef PyObject* number
    bounds = np.zeros(n + 1, np.int64)
    cdef int64_t[::1] starts = bounds
    for i in range(n):
        starts[i + 1] = starts[i] + len(strings[i])
    packed = np.zeros(starts[n] + 1, np.int32)
    cdef int32_t[::1] codes = packed
    cdef tuple symbols
    for i in range(n):
        symbols = tuple(strings[i])
        for at in range(min(len(symbols), starts[i + 1] - starts[i])):
            number = PyDict_GetItemWithError(numbering, symbols[at])
            codes[starts[i] + at] = <int32_t><object>number if number else <int32_t>unknown
    return packed, bounds


cdef inline Py_ssize_t _ones(uint64_t bits) noexcept nogil:
    bits -= bits >> 1 & 0x5555555555555555ULL
    bits = (bits & 0x3333333333333333ULL) + (bits >> 2 & 0x3333333333333333ULL)
    return ((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL >> 56


cdef inline Py_ssize_t _strip(
    const int32_t* down, Py_ssize_t rows, const int32_t* across, Py_ssize_t columns, uint64_t* places, int8_t* carries
) noexcept nogil:
    """What 1 to 64 more rows add to the last column of the table of distances, by Myers's bit vectors.

    ``carries`` come in as the differences along the row above, and leave as those along the 64th row. A table of
    one strip needs none. ``places`` holds a zero per symbol.
    """
    cdef uint64_t plus = ~<uint64_t>0, minus = 0, rose = 1, fell = 0, equal, vertical, rises, falls
    cdef Py_ssize_t row, column
    for row in range(rows):
        places[down[row]] |= <uint64_t>1 << row
    for column in range(columns):
        equal = places[across[column]]
        if carries:
            fell, rose = carries[column] < 0, carries[column] > 0
        vertical = equal | minus
        equal |= fell
        equal |= ((equal & plus) + plus) ^ plus
        rises, falls = minus | ~(equal | plus), plus & equal
        if carries:
            carries[column] = <int8_t>(rises >> 63) - <int8_t>(falls >> 63)
        rises, falls = 2 * rises + rose, 2 * falls + fell
        plus, minus = falls | ~(vertical | rises), rises & vertical
    for row in range(rows):
        places[down[row]] = 0
    return _ones(plus << (64 - rows)) - _ones(minus << (64 - rows))


cdef inline Py_ssize_t _distance(
    const int32_t* down, Py_ssize_t rows, const int32_t* across, Py_ssize_t columns, uint64_t* places, int8_t* carries
) noexcept nogil:
    cdef Py_ssize_t top, distance
    if rows <= 64:
        return columns + _strip(down, rows, across, columns, places, NULL) if rows else columns
    while rows and columns and down[0] == across[0]:
        down, rows, across, columns = down + 1, rows - 1, across + 1, columns - 1
    while rows and columns and down[rows - 1] == across[columns - 1]:
        rows, columns = rows - 1, columns - 1
    memset(carries, 1, columns)
    distance = columns
    for top in range(0, rows, 64):
        distance += _strip(down + top, min(<Py_ssize_t>64, rows - top), across, columns, places, carries)
    return distance


cdef bint _side_by_side(
    const int32_t* codes, const int64_t* first, const int64_t* second, Py_ssize_t count, double* out
) noexcept nogil:
    """Fill in the distances of up to LANES pairs by full tables in vector code, if that is faster than bit vectors."""
    cdef int16_t symbols[SHORT * LANES]
    cdef int16_t z[SHORT * LANES]
    cdef int16_t row[(SHORT + 1) * LANES]
    cdef int16_t lengths[LANES]
    cdef int16_t distances[LANES]
    cdef int32_t bits = 0
    cdef Py_ssize_t lane, j, m = 0, longest = 0
    for lane in range(count):
        m, longest = max(m, first[lane + 1] - first[lane]), max(longest, second[lane + 1] - second[lane])
    if max(m, longest) > SHORT or m * longest > 2 * (first[count] - first[0] + second[count] - second[0]):
        return False
    for j in range(first[0], first[count]):
        bits |= codes[j]
    for j in range(second[0], second[count]):
        bits |= codes[j]
    if bits >> 15:
        return False
    memset(symbols, -1, m * LANES * sizeof(int16_t))
    memset(z, -1, longest * LANES * sizeof(int16_t))
    memset(lengths, 0, sizeof(lengths))
    for lane in range(count):
        lengths[lane] = <int16_t>(second[lane + 1] - second[lane])
        for j in range(first[lane + 1] - first[lane]):
            symbols[j * LANES + lane] = <int16_t>codes[first[lane] + j]
        for j in range(lengths[lane]):
            z[j * LANES + lane] = <int16_t>codes[second[lane] + j]
    block_pairs(m, <Symbols*>symbols, longest, <Symbols*>z, lengths, <Row*>row, distances)
    for lane in range(count):
        out[lane] = distances[lane]
    return True


def paired_distances(const int32_t[::1] codes, const int64_t[::1] starts):
    """The edit distance from each string in the first half to its counterpart in the second."""
    cdef Py_ssize_t n = starts.shape[0] // 2, block, start, count, i, first, second
    cdef int32_t largest = 0
    cdef int64_t longest = 0
    cdef uint64_t* places = NULL
    distances = np.empty(n)
    cdef double[::1] out = distances
    with nogil:
        for block in range((n + LANES - 1) // LANES):
            start, count = block * LANES, min(<Py_ssize_t>LANES, n - block * LANES)
            if _side_by_side(&codes[0], &starts[start], &starts[n + start], count, &out[start]):
                continue
            if not places:
                for i in range(codes.shape[0]):
                    largest |= codes[i]
                for i in range(2 * n):
                    longest = max(longest, starts[i + 1] - starts[i])
                places = <uint64_t*>calloc(largest + 2 + longest // 8, 8)
                if not places:
                    raise MemoryError
            for i in range(start, start + count):
                # A column costs more than a row.
                first = i + n * (starts[i + 1] - starts[i] < starts[n + i + 1] - starts[n + i])
                second = 2 * i + n - first
                out[i] = _distance(
                    &codes[starts[first]], starts[first + 1] - starts[first], &codes[starts[second]],
                    starts[second + 1] - starts[second], places, <int8_t*>(places + largest + 1),
                )
        free(places)
    return distances
