"""Ratings on a scale that all rows share. A search scores the same rows many times, so this is compiled."""

from libc.math cimport fabs
from libc.stdint cimport int64_t

import numpy as np


def shares(const double[::1] ratings, const double[::1] ascending, const int64_t[::1] offsets,
           const double[::1] discounts):
    """Each rating over its row's total, or 0 if that is; and which rows have a total.

    Rows are the runs between ``offsets``, and ``ascending`` has each sorted. With ``discounts``, the total is the
    discounted gain of the best order. With None, it sums the differences of all pairs, and ratings are centred.
    """
    cdef Py_ssize_t row, start, size, at
    cdef double peak, unit, least, height, total, mean
    cdef bint is_pairwise = discounts is None
    result, totals = np.empty(ratings.shape[0]), np.zeros(offsets.shape[0] - 1)
    cdef double[::1] out = result, row_total = totals
    with nogil:
        for row in range(row_total.shape[0]):
            start, size = offsets[row], offsets[row + 1] - offsets[row]
            if not size:
                continue
            # A power of two changes no share, and keeps the total and its reciprocal from overflowing.
            peak = max(fabs(ascending[start]), fabs(ascending[start + size - 1]))
            unit = 2.0**-600 if peak > 1e200 else 2.0**600 if peak < 1e-200 else 1
            least = total = mean = 0
            if is_pairwise:
                least = unit * ascending[start]
                for at in range(size):
                    height = unit * ascending[start + at] - least
                    total += height * (2 * at + 1 - size)
                    mean += height
            else:
                for at in range(size):
                    total += unit * ascending[start + at] * discounts[size - 1 - at]
            row_total[row], mean, total = total, mean / size, 1 / total if total else 0
            for at in range(start, start + size):
                out[at] = (unit * ratings[at] - least - mean) * total
    return result, totals > 0
