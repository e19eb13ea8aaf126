"""The k cheapest ways to take one option at each position, and the k best subsets of given sizes.

Only the k - 1 positions that are cheapest to change, the *loose* ones, can differ from the best way. Any other way is
an earlier one with one more change, at a later loose position, so a heap lists them in O(k log k).
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stddef cimport ptrdiff_t
from libc.string cimport memcpy

include "heap.pxi"

cdef extern from "select.h" nogil:
    void select_smallest(
        const double* values, ptrdiff_t q, ptrdiff_t width, ptrdiff_t k, int64_t* positions, double* least, int* finite
    )


def smallest(const double[:, ::1] values, Py_ssize_t k):
    """Where each row's ``k`` smallest values stand, those values, and whether all of ``values`` are finite.

    Ties go to the first, and NaN counts as infinity. A row costs up to ``k`` times its width, so this suits a small k.
    """
    cdef Py_ssize_t q = values.shape[0], width = values.shape[1]
    cdef int finite = True
    k = min(k, width)
    cdef int64_t[:, ::1] positions = np.empty((q, k), np.int64)
    cdef double[:, ::1] least = np.empty((q, k))
    if q and k:
        with nogil:
            select_smallest(&values[0, 0], q, width, k, &positions[0, 0], &least[0, 0], &finite)
    return np.asarray(positions), np.asarray(least), finite != 0


cdef inline Py_ssize_t _best_way(
    const double* costs, const int64_t* starts, Py_ssize_t positions, int64_t* way, double* total, Item* loose,
    Py_ssize_t most,
) noexcept nogil:
    """Find the best way and its total. List up to ``most`` loose positions in order, and return their number."""
    cdef Py_ssize_t position, option, best, count = 0
    cdef double least, second, beaten
    total[0] = 0.0
    for position in range(positions):
        best = starts[position]
        least, second = costs[best], INFINITY
        for option in range(best + 1, starts[position + 1]):
            beaten = costs[option] if costs[option] > least else least
            second = beaten if beaten < second else second
            best = option if costs[option] < least else best
            least = costs[option] if costs[option] < least else least
        way[position] = best - starts[position]
        total[0] += least
        if most and starts[position + 1] - starts[position] > 1:
            count = offer(loose, count, most, Item(second - least, position, 0))
    sort_heap(loose, count)
    return count


cdef inline Py_ssize_t _changes(
    const double* costs, Py_ssize_t options, Py_ssize_t best, Item* changes, Py_ssize_t most
) noexcept nogil:
    """List up to ``most`` other options of a position, by what they add to the best, and return their number."""
    cdef Py_ssize_t option, count = 0
    for option in range(options):
        if option != best:
            count = offer(changes, count, most, Item(costs[option] - costs[best], option, 0))
    sort_heap(changes, count)
    return count


cdef inline Py_ssize_t _propose(
    Item* heap, Py_ssize_t size, const double* added, Py_ssize_t way, Item* changes, Py_ssize_t change
) noexcept nogil:
    # Negated, the first proposal is at the root.
    return push(heap, size, Item(-(added[way] + changes[change].cost), -change, way))


def cheapest(const double[:, ::1] costs, const int64_t[::1] starts, int64_t[:, :, ::1] ways, double[:, ::1] totals):
    """Position ``p`` has the options ``costs[:, starts[p]:starts[p + 1]]``, at least one. Ties go to the first.

    ``ways`` has shape (q, k, positions) and ``totals`` (q, k). There must be a position, and ``k`` ways.
    """
    cdef Py_ssize_t k = ways.shape[1], positions = ways.shape[2], query, rank, count, place, at, way, change, size
    cdef double[::1] memory = np.empty(3 * (3 * k + positions + costs.shape[1] + 1))
    cdef Item* heap = <Item*>&memory[0]
    cdef Item* loose = heap + 3 * k
    # Position by position, each with its place among the loose ones. A last one has no place.
    cdef Item* changes = loose + positions
    cdef double* added
    cdef double least
    with nogil:
        for query in range(costs.shape[0]):
            count = _best_way(&costs[query, 0], &starts[0], positions, &ways[query, 0, 0], &least, loose, k - 1)
            change = 0
            for place in range(count):
                at, loose[place].payload = loose[place].number, change
                size = _changes(
                    &costs[query, starts[at]], starts[at + 1] - starts[at], ways[query, 0, at], changes + change, k - 1
                )
                for at in range(change, change + size):
                    changes[at].payload = place
                change += size
            changes[change].payload = -1
            added = &totals[query, 0]
            added[0] = 0.0
            size = _propose(heap, 0, added, 0, changes, 0) if count else 0
            for rank in range(1, k):
                added[rank], change, way = -heap[0].cost, -heap[0].number, heap[0].payload
                size -= 1
                replace_root(heap, size, heap[size])
                place = changes[change].payload
                memcpy(&ways[query, rank, 0], &ways[query, way, 0], positions * sizeof(int64_t))
                ways[query, rank, loose[place].number] = changes[change].number
                if changes[change + 1].payload == place:
                    size = _propose(heap, size, added, way, changes, change + 1)
                if place + 1 < count:
                    size = _propose(heap, size, added, rank, changes, loose[place + 1].payload)
                    if change == loose[place].payload:
                        size = _propose(heap, size, added, way, changes, loose[place + 1].payload)
            for rank in range(k):
                added[rank] += least


ctypedef struct Subset:
    # In its family's order, it has the first `kept` items, the one at `moved`, and no other before `limit`.
    # It is the listed subset `parent` with one item moved down by one place.
    Py_ssize_t family, kept, moved, limit, parent


def subsets(
    const double[:, :, ::1] scores, const int64_t[:, ::1] sizes, const double[:, ::1] bases,
    unsigned char[:, :, ::1] chosen, double[:, ::1] totals,
):
    """The k subsets that score most, among families that each have one size, their own scores and a base score.

    ``scores`` has shape (q, families, items), ``chosen`` (q, k, items) and ``totals`` (q, k). ``chosen`` must be zero,
    and there must be an item. Each subset has one parent, which scores no less.
    """
    cdef Py_ssize_t families = scores.shape[1], m = scores.shape[2], k = chosen.shape[1], room = families + 2 * k
    cdef Py_ssize_t query, family, item, count, waiting, made, rank
    cdef double[::1] memory = np.empty(3 * (room + families * m) + 5 * room)
    cdef Item* heap = <Item*>&memory[0]
    cdef Item* orders = heap + room
    cdef Subset* found = <Subset*>(orders + families * m)
    cdef Item* order
    cdef Subset one
    cdef double total
    with nogil:
        for query in range(scores.shape[0]):
            waiting = 0
            for family in range(families):
                order, count, total = orders + family * m, 0, bases[query, family]
                for item in range(m):
                    count = offer(order, count, sizes[query, family] + k, Item(-scores[query, family, item], item, 0))
                sort_heap(order, count)
                for item in range(sizes[query, family]):
                    total -= order[item].cost
                found[family] = Subset(family, sizes[query, family], count, count, -1)
                waiting = push(heap, waiting, Item(total, -family, 0))
            made = families
            for rank in range(k):
                if not waiting:  # scores that overflow can leave too few sizes
                    break
                total, one = heap[0].cost, found[-heap[0].number]
                waiting -= 1
                replace_root(heap, waiting, heap[waiting])
                order, totals[query, rank] = orders + one.family * m, total
                if one.parent < 0:
                    for item in range(one.kept):
                        chosen[query, rank, order[item].number] = 1
                else:
                    memcpy(&chosen[query, rank, 0], &chosen[query, one.parent, 0], m)
                    chosen[query, rank, order[one.moved - 1].number] = 0
                    chosen[query, rank, order[one.moved].number] = 1
                if one.moved + 1 < one.limit:
                    found[made] = Subset(one.family, one.kept, one.moved + 1, one.limit, rank)
                    waiting = push(heap, waiting, Item(total + _drop(order, one.moved), -made, 0))
                    made += 1
                if 0 < one.kept < one.moved:
                    found[made] = Subset(one.family, one.kept - 1, one.kept, one.moved, rank)
                    waiting = push(heap, waiting, Item(total + _drop(order, one.kept - 1), -made, 0))
                    made += 1


cdef inline double _drop(const Item* order, Py_ssize_t place) noexcept nogil:
    """The change in score when the item at this place gives way to the next."""
    return order[place].cost - order[place + 1].cost
