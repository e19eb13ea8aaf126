"""The k cheapest label sequences under position costs and a deterministic automaton.

A backward pass finds each state's least cost to the end. With that exact look-ahead, the k best sequences always
pass through the k best prefixes, so a forward beam of width k loses none of them.

A prefix is an item of a heap. Its cost is how much more than the best sequence its best completion costs, since small
numbers keep their digits. Its number is parent * labels + label, and its payload its state.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

include "heap.pxi"


cdef extern from "viterbi.h" nogil:
    enum:
        LANES
    ctypedef struct Lanes:
        pass
    void step_back(
        Py_ssize_t groups,
        Py_ssize_t labels,
        const int64_t* bounds,
        const int64_t* successors,
        const int64_t* columns,
        const double* costs,
        Lanes* emissions,
        Lanes* links,
        Lanes* later,
        Lanes* ahead,
        Lanes* now,
    )


cdef struct Automaton:
    Py_ssize_t states, groups, labels, pairs
    const int64_t* bounds
    const int64_t* group_of
    const int64_t* successors
    const int64_t* columns
    const double* costs
    const double* final
    const double* emissions
    const double* links


cdef void look_ahead(
    Automaton* chain, Py_ssize_t count, const int64_t* starts, const int64_t* lengths, double** to_go, double* scratch
) noexcept nogil:
    """Fill ``to_go[lane]``, (length + 1, states), for ``count`` sequences, which are aligned at their ends."""
    cdef Py_ssize_t states = chain.states, labels = chain.labels, back = 0, longest = 0, lane, state, label, position
    cdef double* here = scratch
    cdef double* linked = here + LANES * labels
    cdef double* ahead = linked + LANES * chain.pairs
    cdef double* later = ahead + LANES * labels
    cdef double* now = later + LANES * states
    for lane in range(count):
        longest = max(longest, lengths[lane])
        for state in range(states):
            later[state * LANES + lane] = to_go[lane][lengths[lane] * states + state] = chain.final[state]
    for back in range(1, longest + 1):
        for lane in range(count):
            position = lengths[lane] - back
            for label in range(labels if position >= 0 else 0):
                here[label * LANES + lane] = chain.emissions[(starts[lane] + position) * labels + label]
            for label in range(chain.pairs if position >= 0 else 0):
                linked[label * LANES + lane] = chain.links[(starts[lane] + position) * chain.pairs + label]
        step_back(
            chain.groups, labels, chain.bounds, chain.successors, chain.columns, chain.costs,
            <Lanes*>here, <Lanes*>linked, <Lanes*>later, <Lanes*>ahead, <Lanes*>now,
        )
        for lane in range(count):
            position = lengths[lane] - back
            for state in range(states if position >= 0 else 0):
                to_go[lane][position * states + state] = now[state * LANES + lane]
        later, now = now, later


cdef Py_ssize_t extend(
    Automaton* chain, Py_ssize_t row, const double* to_go, Item* beam, Py_ssize_t width, Item* heap, Py_ssize_t k
) noexcept nogil:
    """Put the ``k`` best one-label extensions of ``beam`` in ``heap``, best first, and return their number."""
    cdef Py_ssize_t labels = chain.labels, size = 0, parent, label, state
    cdef const int64_t* successors
    cdef const int64_t* columns
    cdef const double* costs
    cdef const double* emission = chain.emissions + row * labels
    cdef const double* links = chain.links + row * chain.pairs
    cdef const double* later = to_go + chain.states
    cdef double excess
    for parent in range(width):
        if size == k and beam[parent].cost >= heap[0].cost:
            break
        state = beam[parent].payload
        successors, costs = chain.successors + chain.group_of[state] * labels, chain.costs + state * labels
        columns = chain.columns + chain.group_of[state] * labels
        for label in range(labels):
            # The same sum as in step_back, so the best label adds exactly zero.
            excess = costs[label] + ((emission[label] + links[columns[label]]) + later[successors[label]])
            excess = beam[parent].cost + (excess - to_go[state])
            if excess < (heap[0].cost if size == k else INFINITY):
                size = offer(heap, size, k, Item(excess, parent * labels + label, successors[label]))
    sort_heap(heap, size)
    return size


def best_paths(
    const double[:, ::1] emissions,
    const int64_t[::1] starts,
    const int64_t[::1] lengths,
    const int64_t[::1] bounds,
    const int64_t[:, ::1] successors,
    const double[:, ::1] costs,
    const double[::1] final,
    int32_t[:, ::1] paths,
    double[:, ::1] totals,
    const double[:, ::1] links=None,
    const int64_t[:, ::1] columns=None,
):
    """The best paths from state 0 of the sequences at rows ``starts[i]`` onwards of ``emissions``, (positions, labels).

    Sequences of similar length should be neighbours. ``paths`` is (k, positions) and ``totals`` (sequences, k).
    A path that does not exist keeps the values that it came with.
    With ``links``, a label after a state of group ``g`` also costs ``links[position, columns[g, label]]``.
    """
    if links is None:
        links, columns = np.zeros((emissions.shape[0], 1)), np.zeros_like(successors)
    cdef Py_ssize_t k = paths.shape[0], states = costs.shape[0], labels = costs.shape[1], q = starts.shape[0]
    cdef Py_ssize_t first = 0, count, lane, row, position, width, rank, at, used = 0, most = 0, longest = 0
    for row in range(q):
        used = (used if row % LANES else 0) + lengths[row] + 1
        most, longest = max(most, used), max(longest, lengths[row])
    cdef const int64_t[::1] group_of = np.repeat(np.arange(bounds.shape[0] - 1), np.diff(bounds))
    cdef double[::1] memory = np.zeros(LANES * (2 * states + 2 * labels + links.shape[1] + 1))
    cdef double[::1] table = np.empty(most * states + 1)
    cdef double[:, ::1] prefixes = np.empty((2, 3 * k))
    cdef int64_t[:, ::1] steps = np.empty((longest, k), np.int64)
    cdef Automaton chain = Automaton(
        states, successors.shape[0], labels, links.shape[1], &bounds[0], &group_of[0], &successors[0, 0],
        &columns[0, 0], &costs[0, 0], &final[0], NULL, NULL,
    )
    if longest:
        chain.emissions, chain.links = &emissions[0, 0], &links[0, 0]
    # Whole cache lines load faster.
    cdef double* scratch = &memory[(-<size_t>&memory[0] % 64) // sizeof(double)]
    cdef Item* beam = <Item*>&prefixes[0, 0]
    cdef Item* heap = <Item*>&prefixes[1, 0]
    cdef double* to_go[LANES]
    cdef int64_t sizes[LANES]
    with nogil:
        while first < q:
            count, used = min(<Py_ssize_t>LANES, q - first), 0
            for lane in range(count):
                sizes[lane], to_go[lane] = lengths[first + lane], &table[used * states]
                used += sizes[lane] + 1
            look_ahead(&chain, count, &starts[first], sizes, to_go, scratch)
            for lane in range(count):
                beam[0], width = Item(0.0, 0, 0), to_go[lane][0] < INFINITY
                for position in range(sizes[lane]):
                    width = extend(
                        &chain, starts[first + lane] + position, to_go[lane] + position * states, beam, width, heap, k
                    )
                    beam, heap = heap, beam
                    for rank in range(width):
                        steps[position, rank] = beam[rank].number
                for rank in range(width):
                    totals[first + lane, rank], at = to_go[lane][0] + beam[rank].cost, rank
                    for position in range(sizes[lane] - 1, -1, -1):
                        paths[rank, starts[first + lane] + position] = <int32_t>(steps[position, at] % labels)
                        at = steps[position, at] // labels
            first += count
