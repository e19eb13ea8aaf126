"""Local search for the label set of largest weighted Jaccard index."""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint8_t


cdef inline double _gathered_sum(const double* values, const int64_t* at, const int64_t* stop) noexcept nogil:
    # Four sums, so that no addition waits for the one before.
    cdef double a = 0.0, b = 0.0, c = 0.0, d = 0.0
    while stop - at >= 4:
        a, b, c, d = a + values[at[0]], b + values[at[1]], c + values[at[2]], d + values[at[3]]
        at += 4
    while at < stop:
        a += values[at[0]]
        at += 1
    return (a + b) + (c + d)


def climb_inplace(
    const double[:, ::1] G,
    const int64_t[::1] set_sizes,
    const int64_t[::1] holder_starts,
    const int64_t[::1] holders,
    uint8_t[:, ::1] chosen,
    double[::1] gains,
    uint8_t[::1] converged,
):
    """Add or drop the label that helps most until none does, and store the weighted index reached.

    Column ``i`` of ``G`` weighs a set of ``set_sizes[i]`` labels. The sets that hold label ``j`` are
    ``holders[holder_starts[j]:holder_starts[j + 1]]``.
    """
    cdef Py_ssize_t u = G.shape[1], m = chosen.shape[1], row, anchor, label, at, size, joint, best, change, _step
    cdef int64_t[::1] shared = np.empty(u, np.int64)
    # What holding the label changes for each set, when it is added (row 0) or dropped (row 1).
    cdef double[:, ::1] bonus = np.empty((2, u))
    # inverse[joint + 1] is 1 / joint. A union of size 0 scores through `empty` instead.
    cdef double[::1] inverse = np.concatenate([[0.0, 0.0], 1.0 / np.arange(1, m + 2)])
    cdef double weight, held, now, added, dropped, same, wider, narrower, gain, top, mass, empty
    cdef uint8_t is_on
    cdef const int64_t* listed = &holders[0] if holders.shape[0] else NULL
    with nogil:
        for row in range(G.shape[0]):
            size, mass, empty, converged[row] = 0, 0.0, 0.0, False
            for anchor in range(u):
                shared[anchor] = 0
                mass += fabs(G[row, anchor])
                empty += G[row, anchor] if set_sizes[anchor] == 0 else 0.0
            for label in range(m):
                if chosen[row, label]:
                    size += 1
                    for at in range(holder_starts[label], holder_starts[label + 1]):
                        shared[holders[at]] += 1
            for _step in range(4 * m + 1):
                now, added, dropped = empty * (size == 0), 0.0, empty * (size == 1)
                for anchor in range(u):
                    weight, joint = G[row, anchor], set_sizes[anchor] + size - shared[anchor]
                    held = weight * shared[anchor]
                    narrower, same, wider = held * inverse[joint], held * inverse[joint + 1], held * inverse[joint + 2]
                    now, added, dropped = now + same, added + wider, dropped + narrower
                    weight *= inverse[joint + 1]
                    bonus[0, anchor], bonus[1, anchor] = same + weight - wider, same - weight - narrower
                best, top = 0, -INFINITY
                for label in range(m):
                    is_on = chosen[row, label]
                    gain = (dropped if is_on else added) + _gathered_sum(
                        &bonus[is_on, 0], listed + holder_starts[label], listed + holder_starts[label + 1]
                    )
                    if gain > top:
                        best, top = label, gain
                if top <= now + 1e-13 * mass:
                    gains[row], converged[row] = now, True
                    break
                change = -1 if chosen[row, best] else 1
                size += change
                chosen[row, best], gains[row] = change > 0, top
                for at in range(holder_starts[best], holder_starts[best + 1]):
                    shared[holders[at]] += change
