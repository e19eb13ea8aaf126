# A binary heap whose root is its last item, by cost and then by number.

from libc.stdint cimport int64_t


cdef struct Item:
    double cost
    int64_t number, payload


cdef inline bint precedes(Item* first, Item* second) noexcept nogil:
    return first.cost < second.cost or (first.cost == second.cost and first.number < second.number)


cdef inline void replace_root(Item* heap, Py_ssize_t size, Item item) noexcept nogil:
    cdef Py_ssize_t at = 0, child = 1
    while child < size:
        child += child + 1 < size and precedes(heap + child, heap + child + 1)
        if not precedes(&item, heap + child):
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = item


cdef inline Py_ssize_t push(Item* heap, Py_ssize_t size, Item item) noexcept nogil:
    """Add an item, and return the new size."""
    cdef Py_ssize_t at = size
    while at and precedes(heap + (at - 1) // 2, &item):
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = item
    return size + 1


cdef inline Py_ssize_t offer(Item* heap, Py_ssize_t size, Py_ssize_t k, Item item) noexcept nogil:
    """Keep the ``k`` first of items that come in the order of their numbers, and return the new size."""
    if size < k:
        return push(heap, size, item)
    if item.cost < heap[0].cost:
        replace_root(heap, size, item)
    return size


cdef inline void sort_heap(Item* heap, Py_ssize_t size) noexcept nogil:
    """Turn a heap into a list, first item first."""
    cdef Py_ssize_t at
    cdef Item item
    for at in range(size - 1, 0, -1):
        item, heap[at] = heap[at], heap[0]
        replace_root(heap, at, item)
