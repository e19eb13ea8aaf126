"""Passes over 0/1 matrices, held as bytes or as the columns ``indices[indptr[i]:indptr[i + 1]]`` of each row."""

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

ctypedef fused index:
    int32_t
    int64_t

# Columns that are marked at once.
cdef enum:
    WINDOW = 16384


cdef inline uint64_t _eight(const int8_t* cells) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, cells, 8)
    return word


cdef inline Py_ssize_t _shared(const int8_t* one, const int8_t* other, Py_ssize_t m) noexcept nogil:
    """The columns in which both rows have a 1. A product adds up the bytes of a word in its top byte."""
    cdef Py_ssize_t word, column, count = 0
    for word in range(m // 8):
        count += (_eight(one + 8 * word) & _eight(other + 8 * word)) * 0x0101010101010101ULL >> 56
    for column in range(m % 8):
        count += one[m - 1 - column] & other[m - 1 - column]
    return count


cdef inline bint _are_bits(const int8_t* one, const int8_t* other, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at
    cdef int8_t bits = 0
    for at in range(size):
        bits |= one[at] | other[at]
    return 0 <= bits <= 1


def count_ones(const int8_t[:, ::1] matrix, double divisor, double[::1] counts):
    """The number of ones in each row, over ``divisor``. Needs a column."""
    cdef Py_ssize_t row
    with nogil:
        for row in range(matrix.shape[0]):
            counts[row] = _shared(&matrix[row, 0], &matrix[row, 0], matrix.shape[1]) / divisor


def count_overlaps(const int8_t[:, ::1] first, const int8_t[:, ::1] second, double[:, ::1] counts):
    """For each row, the ones in both matrices, in the first and in the second. ``counts`` has shape (3, rows).

    Returns whether they hold nothing but 0 and 1.
    """
    cdef Py_ssize_t row, m = first.shape[1]
    cdef bint are_bits = True
    with nogil:
        for row in range(first.shape[0]):
            counts[0, row] = _shared(&first[row, 0], &second[row, 0], m)
            counts[1, row] = _shared(&first[row, 0], &first[row, 0], m)
            counts[2, row] = _shared(&second[row, 0], &second[row, 0], m)
        if first.shape[0] and m:
            are_bits = _are_bits(&first[0, 0], &second[0, 0], first.shape[0] * m)
    return are_bits


def count_sparse_overlaps(
    const index[::1] indices,
    const index[::1] indptr,
    const index[::1] other_indices,
    const index[::1] other_indptr,
    double[:, ::1] counts,
):
    """Like `count_overlaps`, for rows of ascending columns. Marks, unlike a merge, need no branch on a column."""
    cdef uint8_t marks[WINDOW]
    cdef Py_ssize_t row, start, stop, end, at, other, other_end, shared
    cdef int64_t low
    with nogil:
        memset(marks, 0, WINDOW)
        for row in range(counts.shape[1]):
            stop, end, other, other_end = indptr[row], indptr[row + 1], other_indptr[row], other_indptr[row + 1]
            counts[1, row], counts[2, row], shared = end - stop, other_end - other, 0
            while stop < end:
                start, low = stop, indices[stop]
                while stop < end and indices[stop] - low < WINDOW:
                    marks[indices[stop] & (WINDOW - 1)] = 1
                    stop += 1
                while other < other_end and other_indices[other] - low < WINDOW:
                    shared += marks[other_indices[other] & (WINDOW - 1)] & (other_indices[other] >= low)
                    other += 1
                for at in range(start, stop):
                    marks[indices[at] & (WINDOW - 1)] = 0
            counts[0, row] = shared


def list_ones(const int8_t[:, ::1] matrix, int64_t[::1] indices, int64_t[::1] indptr):
    """The columns of each row's ones. ``indices`` has one spare entry."""
    cdef Py_ssize_t row, column, word, count = 0, m = matrix.shape[1]
    cdef const int8_t* cells
    cdef int64_t* listed = &indices[0]
    with nogil:
        indptr[0] = 0
        for row in range(matrix.shape[0]):
            cells = &matrix[row, 0] if m else NULL
            for word in range(m // 8):
                if _eight(cells + 8 * word):
                    for column in range(8):
                        listed[count] = 8 * word + column
                        count += cells[8 * word + column] != 0
            for column in range(m - m % 8, m):
                listed[count] = column
                count += cells[column] != 0
            indptr[row + 1] = count


def place_ones(const int64_t[::1] indices, const int64_t[::1] indptr, double[:, ::1] matrix):
    """Undo `list_ones`, in a matrix of zeros."""
    cdef Py_ssize_t row, at
    with nogil:
        for row in range(matrix.shape[0]):
            for at in range(indptr[row], indptr[row + 1]):
                matrix[row, indices[at]] = 1.0


def append_ones(
    const int64_t[::1] indices,
    const int64_t[::1] indptr,
    const int64_t[::1] columns,
    int64_t[::1] new_indices,
    int64_t[::1] new_indptr,
):
    """Copy the rows, and add to each its entry of ``columns`` unless that is -1."""
    cdef Py_ssize_t row, at, count = 0
    with nogil:
        new_indptr[0] = 0
        for row in range(columns.shape[0]):
            for at in range(indptr[row], indptr[row + 1]):
                new_indices[count] = indices[at]
                count += 1
            new_indices[count] = columns[row]
            count += columns[row] >= 0
            new_indptr[row + 1] = count
