"""The risk of every grade under the absolute or squared difference, in time linear in their number."""

from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc


cdef extern from "grades.h" nogil:
    enum:
        LANES
    ctypedef struct Lanes:
        pass
    void grade_lanes(Py_ssize_t a, const double* values, bint squared, Lanes* weights, Lanes* risks, double* best)


def best_grades(
    const double[:, ::1] G, const double[::1] values, bint squared, int64_t[::1] best, double[:, ::1] risks=None
):
    """Each query's first grade of least risk, and all ``risks`` if asked. ``values`` ascend, and there is one.

    Returns whether every risk is finite.
    """
    cdef Py_ssize_t a = values.shape[0], first = 0, count, lane, grade
    cdef bint has_risks = risks is not None, finite = True
    cdef const double* rows[LANES]
    cdef double winners[LANES]
    cdef char* memory = <char*>malloc((2 * a + 1) * LANES * sizeof(double))
    if not memory:
        raise MemoryError
    # Whole cache lines load faster.
    cdef double* weights = <double*>(memory + -<size_t>memory % 64)
    cdef double* found = weights + a * LANES
    with nogil:
        while first < G.shape[0]:
            count = min(<Py_ssize_t>LANES, G.shape[0] - first)
            for lane in range(LANES):
                rows[lane] = &G[first + min(lane, count - 1), 0]
            for grade in range(a):
                for lane in range(LANES):
                    weights[grade * LANES + lane] = rows[lane][grade]
            grade_lanes(a, &values[0], squared, <Lanes*>weights, <Lanes*>found, winners)
            for lane in range(count):
                finite &= winners[lane] == winners[lane]
                best[first + lane] = <int64_t>winners[lane] if finite else 0
                for grade in range(a if has_risks else 0):
                    risks[first + lane, grade] = found[grade * LANES + lane]
            first += count
        free(memory)
    return finite
