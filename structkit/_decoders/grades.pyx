"""The risk of every grade under the absolute or squared difference, in time linear in their number."""


cdef inline void _add_side(
    const double* weights, const double* values, double* risks, Py_ssize_t count, Py_ssize_t step, bint squared
) noexcept nogil:
    """Add what the grades before each one contribute. Only gaps enter, so grades such as years lose no digits."""
    cdef double mass = 0.0, distance = 0.0, square = 0.0, gap
    cdef Py_ssize_t grade, at = 0
    for grade in range(count - 1):
        mass += weights[at]
        gap = step * (values[at + step] - values[at])
        square += gap * (2 * distance + gap * mass)
        distance += gap * mass
        at += step
        risks[at] += square if squared else distance


def add_risks(const double[:, ::1] G, const double[::1] values, bint squared, double[:, ::1] risks):
    """``G`` has the weight of each grade, and ``values`` ascend. Needs a grade."""
    cdef Py_ssize_t row, a = values.shape[0]
    with nogil:
        for row in range(G.shape[0]):
            _add_side(&G[row, 0], &values[0], &risks[row, 0], a, 1, squared)
            _add_side(&G[row, a - 1], &values[a - 1], &risks[row, a - 1], a, -1, squared)
