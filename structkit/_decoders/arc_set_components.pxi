# Part of arc_set.pyx: strong components of the positive margins, best first.


cdef Py_ssize_t find_components(const double* N, Py_ssize_t m, int32_t* members, int32_t* ends,
                                int32_t* scratch) noexcept nogil:
    """Tarjan's algorithm along incoming arcs, so that components come out best first. Returns their number."""
    cdef int32_t* number = scratch
    cdef int32_t* low = scratch + m
    cdef int32_t* resume = scratch + 2 * m
    cdef int32_t* path = scratch + 3 * m
    cdef int32_t* pending = scratch + 4 * m
    cdef Py_ssize_t root, v, u, depth, n_pending = 0, placed = 0, count = 0
    cdef int32_t seen = 0, finished = <int32_t> m + 1, reached, lowest
    for v in range(m):
        number[v] = 0
    for root in range(m):
        if number[root]:
            continue
        depth = 0
        path[0] = root
        while depth >= 0:
            v = path[depth]
            if not number[v]:
                seen += 1
                number[v] = low[v] = seen
                resume[v] = 0
                pending[n_pending] = v
                n_pending += 1
            u = resume[v]
            lowest = low[v]
            while u < m:
                reached = number[u] + finished * (N[v * m + u] >= 0)
                if not reached:
                    break
                lowest = min(lowest, reached)
                u += 1
            low[v] = lowest
            if u < m:
                resume[v] = u + 1
                depth += 1
                path[depth] = u
                continue
            depth -= 1
            if lowest < number[v]:
                low[path[depth]] = min(low[path[depth]], lowest)
                continue
            while number[v] != finished:
                n_pending -= 1
                members[placed] = pending[n_pending]
                number[members[placed]] = finished
                placed += 1
            ends[count] = placed
            count += 1
    return count
