"""The k orders with the highest sums of gains, where a gain depends on the set of items placed earlier.

Placing ``v`` after the set ``S`` gains ``scale[len(S)] * (M[v, v] + sum(M[b, v] for b in S))``. Average precision
and Kendall agreement both have this form.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport qsort

import numpy as np

from .arc_set import EXACT_ITEMS


cdef struct Step:
    double bound  # the gain of the best full order that begins so
    double gain
    int64_t code  # parent * m + item
    uint32_t items


cdef int best_first(const void* left, const void* right) noexcept nogil:
    cdef const Step* a = <const Step*> left
    cdef const Step* b = <const Step*> right
    if a.bound != b.bound:
        return -1 if a.bound > b.bound else 1
    return (a.code > b.code) - (a.code < b.code)


cdef void tabulate(const double* M, Py_ssize_t m, Py_ssize_t first, Py_ssize_t count, double* table) noexcept nogil:
    """Extend ``table[0]`` to every subset of the ``count`` items from ``first``. Members get minus infinity."""
    cdef Py_ssize_t item, S, v
    for item in range(count):
        for S in range(1 << item):
            for v in range(m):
                table[(S + (1 << item)) * m + v] = table[S * m + v] + M[(first + item) * m + v]
            table[(S + (1 << item)) * m + first + item] = -INFINITY


cdef void fill_remaining(const double* lower, const double* upper, const double* scale, const uint8_t* sizes,
                         Py_ssize_t m, double* remaining) noexcept nogil:
    """``remaining[S]``: the most that can still be gained once the set ``S`` is placed."""
    cdef Py_ssize_t half = m // 2, width = 1 << half, high, low, v, base
    cdef double best, shared
    cdef double* values
    cdef const double* later
    for high in range((1 << (m - half)) - 1, -1, -1):
        base = high << half
        values = remaining + base
        for low in range(width):
            values[low] = -INFINITY
        if base + width == 1 << m:
            values[width - 1] = 0
        # Items of the upper half lead to finished blocks, so these steps do not wait for each other.
        for v in range(half, m):
            if not base >> v & 1:
                later = values + (1 << v)
                shared = upper[high * m + v]
                for low in range(width):
                    best = scale[sizes[high] + sizes[low]] * (lower[low * m + v] + shared) + later[low]
                    values[low] = max(values[low], best)
        for low in range(width - 2, -1, -1):
            best = values[low]
            shared = scale[sizes[high] + sizes[low]]
            for v in range(half - 1, -1, -1):
                best = max(best, shared * (lower[low * m + v] + upper[high * m + v]) + values[low | 1 << v])
            values[low] = best


def best_orders(const double[:, :, ::1] M, const double[::1] scale, Py_ssize_t k):
    """The ``k`` best orders as ranks, (q, k, m), best first. Needs a positive ``scale`` and ``k <= m!``.

    A beam of width ``k`` is exact, since it knows what the best continuation of each prefix gains.
    """
    cdef Py_ssize_t q = M.shape[0], m = M.shape[1], half = m // 2, j, v, depth, b, count, kept
    if not 1 <= m <= EXACT_ITEMS or M.shape[2] != m or scale.shape[0] != m:
        raise ValueError(f"The recursion over subsets takes square gains for 1 to {EXACT_ITEMS} items.")
    if not np.isfinite(np.abs(M).sum()):
        raise ValueError("The weighted gains overflow. Scale the weights down.")
    result = np.ones((q, k, m), np.int64)
    cdef int64_t[:, :, ::1] ranks = result
    cdef double[:, ::1] lower = np.empty((1 << half, m)), upper = np.zeros((1 << (m - half), m))
    cdef double[::1] remaining = np.empty(1 << m)
    cdef const uint8_t[::1] sizes = np.bitwise_count(np.arange(1 << (m - half)))
    cdef int64_t[:, ::1] codes = np.empty((m, k), np.int64)
    cdef double[::1] storage = np.empty((k * m + k) * sizeof(Step) // sizeof(double) + 1)
    cdef Step* beam = <Step*> &storage[0]
    cdef Step* steps = beam + k
    cdef uint32_t S
    cdef double gain
    with nogil:
        for j in range(q):
            for v in range(m):
                lower[0, v] = M[j, v, v]
            tabulate(&M[j, 0, 0], m, 0, half, &lower[0, 0])
            tabulate(&M[j, 0, 0], m, half, m - half, &upper[0, 0])
            fill_remaining(&lower[0, 0], &upper[0, 0], &scale[0], &sizes[0], m, &remaining[0])
            beam[0] = Step(0, 0, 0, 0)
            kept = 1
            for depth in range(m):
                count = 0
                for b in range(kept):
                    S = beam[b].items
                    for v in range(m):
                        if S >> v & 1:
                            continue
                        gain = beam[b].gain + scale[depth] * (lower[S & ((1 << half) - 1), v] + upper[S >> half, v])
                        steps[count] = Step(gain + remaining[S | 1 << v], gain, b * m + v, S | 1 << v)
                        if k > 1 or not count:
                            count += 1
                        elif steps[1].bound > steps[0].bound:
                            steps[0] = steps[1]
                qsort(steps, count, sizeof(Step), best_first)
                kept = min(k, count)
                for b in range(kept):
                    beam[b] = steps[b]
                    codes[depth, b] = steps[b].code
            for b in range(kept):
                count = b
                for depth in range(m - 1, -1, -1):
                    ranks[j, b, codes[depth, count] % m] = depth + 1
                    count = codes[depth, count] // m
    return result
