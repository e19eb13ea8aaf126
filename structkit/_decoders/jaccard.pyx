"""Local search for the label set of largest weighted Jaccard index."""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.stdint cimport int64_t, uint8_t


cdef inline double _index(double shared, double joint) noexcept nogil:
    return shared / joint if joint > 0 else 1.0


def climb_inplace(
    const double[:, ::1] G,
    const int64_t[::1] indptr,
    const int64_t[::1] indices,
    const int64_t[::1] holder_starts,
    const int64_t[::1] holders,
    uint8_t[:, ::1] chosen,
    double[::1] gains,
    uint8_t[::1] converged,
):
    """Add or drop the label that helps most until none does, and store the weighted index reached.

    Column ``i`` of ``G`` weighs the set ``indices[indptr[i]:indptr[i + 1]]``. The sets that hold label ``j`` are
    ``holders[holder_starts[j]:holder_starts[j + 1]]``.
    """
    cdef Py_ssize_t u = G.shape[1], m = chosen.shape[1], row, anchor, label, at, size, best, _step
    cdef double[::1] shared = np.empty(u)
    # What holding the label changes for each set, when it is added (row 0) or dropped (row 1).
    cdef double[:, ::1] bonus = np.empty((2, u))
    cdef double weight, joint, now, added, dropped, wider, narrower, gain, top, mass, change
    cdef uint8_t is_on
    with nogil:
        for row in range(G.shape[0]):
            size, mass, converged[row] = 0, 0.0, False
            for label in range(m):
                size += chosen[row, label]
            for anchor in range(u):
                shared[anchor] = 0
                mass += fabs(G[row, anchor])
                for at in range(indptr[anchor], indptr[anchor + 1]):
                    shared[anchor] += chosen[row, indices[at]]
            for _step in range(4 * m + 1):
                now = added = dropped = 0.0
                for anchor in range(u):
                    weight, joint = G[row, anchor], indptr[anchor + 1] - indptr[anchor] + size - shared[anchor]
                    wider, narrower = shared[anchor] / (joint + 1), _index(shared[anchor], joint - 1)
                    now += weight * _index(shared[anchor], joint)
                    added += weight * wider
                    dropped += weight * narrower
                    bonus[0, anchor] = weight * (_index(shared[anchor] + 1, joint) - wider)
                    bonus[1, anchor] = weight * (_index(shared[anchor] - 1, joint) - narrower)
                best, top = 0, -INFINITY
                for label in range(m):
                    is_on = chosen[row, label]
                    gain = dropped if is_on else added
                    for at in range(holder_starts[label], holder_starts[label + 1]):
                        gain += bonus[is_on, holders[at]]
                    if gain > top:
                        best, top = label, gain
                if top <= now + 1e-13 * mass:
                    gains[row], converged[row] = now, True
                    break
                change = -1.0 if chosen[row, best] else 1.0
                size += <Py_ssize_t>change
                chosen[row, best], gains[row] = not chosen[row, best], top
                for at in range(holder_starts[best], holder_starts[best + 1]):
                    shared[holders[at]] += change
