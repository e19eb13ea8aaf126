# Part of ranks.pyx and ratings.pyx, whose rows are the runs of a flat array between offsets.


cdef inline Py_ssize_t _longest(const int64_t[::1] indptr):
    cdef Py_ssize_t row, longest = 0
    for row in range(indptr.shape[0] - 1):
        longest = max(longest, indptr[row + 1] - indptr[row])
    return longest
