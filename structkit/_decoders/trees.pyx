"""Dependency trees with a single root: the cheapest, and each arc's probability.

A sentence of ``n`` tokens has the costs ``[dependent, head]``, shape (n, n + 1), where head 0 is the root. The tables
of all sentences lie in turn in one vector. Infinity bars an arc. Every routine takes O(n^3) at worst.
"""

cimport cython
from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int64_t

import numpy as np

# In the matrix-tree sums, an arc costs at most this much more than its token's cheapest, and a barred one twice that.
cdef double FARTHEST = 100

# A span whose first or last token heads all the others: OPEN if that token has just taken the other end.
cdef enum:
    OPEN_RIGHT, OPEN_LEFT, CLOSED_RIGHT, CLOSED_LEFT


@cython.final
cdef class _Chart:
    """Eisner's chart. Its backward pass shares each span's probability among its splits, or gives all to the best."""

    cdef double[:, :, ::1] costs, shares
    cdef double[::1] terms
    cdef bint soft

    def __init__(self, Py_ssize_t n, bint soft):
        self.costs, self.shares, self.terms, self.soft = np.zeros((4, n, n)), np.zeros((4, n, n)), np.empty(n), soft

    cdef double combine(self, Py_ssize_t count) noexcept nogil:
        """The (soft) minimum of the first terms, which become their shares in it."""
        cdef Py_ssize_t at, best = 0
        cdef double least, total = 0
        for at in range(count):
            best = at if self.terms[at] < self.terms[best] else best
        least = self.terms[best]
        for at in range(count):
            self.terms[at] = exp(least - self.terms[at]) if self.soft and least < INFINITY else at == best
            total += self.terms[at]
        for at in range(count):
            self.terms[at] /= total
        return least - log(total)

    cdef double split(self, int kind, Py_ssize_t first, Py_ssize_t last, double share) noexcept nogil:
        """The cost of a span's two halves, over all its splits. Passes ``share`` on to them."""
        cdef int left = OPEN_RIGHT if kind == CLOSED_RIGHT else CLOSED_LEFT if kind == CLOSED_LEFT else CLOSED_RIGHT
        cdef int right = CLOSED_RIGHT if kind == CLOSED_RIGHT else OPEN_LEFT if kind == CLOSED_LEFT else CLOSED_LEFT
        cdef Py_ssize_t at, end = first + (kind == CLOSED_RIGHT), start = first + (kind != CLOSED_LEFT)
        for at in range(last - first):
            self.terms[at] = self.costs[left, first, end + at] + self.costs[right, start + at, last]
        cdef double total = self.combine(last - first)
        for at in range(last - first if share else 0):
            self.shares[left, first, end + at] += share * self.terms[at]
            self.shares[right, start + at, last] += share * self.terms[at]
        return total

    cdef void fill(self, const double* arcs, Py_ssize_t n, double* out) noexcept nogil:
        cdef Py_ssize_t width, first, last
        cdef int kind
        cdef double halves
        self.shares[:, :n, :n] = 0
        for width in range(1, n):
            for first in range(n - width):
                last = first + width
                halves = self.split(OPEN_RIGHT, first, last, 0)
                self.costs[<int>OPEN_RIGHT, first, last] = halves + arcs[last * (n + 1) + first + 1]
                self.costs[<int>OPEN_LEFT, first, last] = halves + arcs[first * (n + 1) + last + 1]
                for kind in range(CLOSED_RIGHT, 4):
                    self.costs[kind, first, last] = self.split(kind, first, last, 0)
        for first in range(n):
            halves = self.costs[<int>CLOSED_LEFT, 0, first] + self.costs[<int>CLOSED_RIGHT, first, n - 1]
            self.terms[first] = halves + arcs[first * (n + 1)]
        if self.combine(n) == INFINITY:
            return
        for first in range(n):
            out[first * (n + 1)] = self.terms[first]
            self.shares[<int>CLOSED_LEFT, 0, first] += self.terms[first]
            self.shares[<int>CLOSED_RIGHT, first, n - 1] += self.terms[first]
        for width in range(n - 1, 0, -1):
            for first in range(n - width):
                last = first + width
                for kind in range(CLOSED_RIGHT, 4):
                    if self.shares[kind, first, last]:
                        self.split(kind, first, last, self.shares[kind, first, last])
                out[last * (n + 1) + first + 1] = self.shares[<int>OPEN_RIGHT, first, last]
                out[first * (n + 1) + last + 1] = self.shares[<int>OPEN_LEFT, first, last]
                if halves := out[last * (n + 1) + first + 1] + out[first * (n + 1) + last + 1]:
                    self.split(OPEN_RIGHT, first, last, halves)


cdef void eliminate(const double* arcs, Py_ssize_t n, double* weights, double* slopes, double* out) noexcept nogil:
    """The matrix-tree theorem's determinant, and the derivatives of its logarithm.

    Tokens are eliminated from the last. A pivot is the sum of the token's remaining arcs, so nothing cancels however
    sure the model is. Leaving the root's arc out of that sum counts only the trees with a single root.
    """
    cdef Py_ssize_t size = n + 1, token, other, head
    cdef double least, pivot, back
    cdef double* row
    for token in range(n):
        least = INFINITY
        for head in range(size):
            least = least if head == token + 1 else min(least, arcs[token * size + head])
        for head in range(token * size, (token + 1) * size):
            out[head] = exp(max(least - arcs[head], -FARTHEST) if arcs[head] < INFINITY else -2 * FARTHEST)
            weights[head], slopes[head] = out[head], 0
    for token in range(n - 1, 0, -1):
        row, pivot = weights + token * size, 0
        for head in range(1, token + 1):
            pivot += row[head]
        row[token + 1] = pivot
        for other in range(token):
            back = weights[other * size + token + 1] / pivot
            for head in range(token + 1):
                weights[other * size + head] += back * row[head]
    slopes[0] = 1 / weights[0]
    for token in range(1, n):
        row, pivot, least = weights + token * size, weights[token * size + token + 1], 1
        for other in range(token):
            back = 0
            for head in range(token + 1):
                back += slopes[other * size + head] * (row[head] / pivot)
                slopes[token * size + head] += slopes[other * size + head] * (weights[other * size + token + 1] / pivot)
            slopes[other * size + token + 1] = back
            least -= back * weights[other * size + token + 1]
        for head in range(1, token + 1):
            slopes[token * size + head] += least / pivot
    for head in range(n * size):
        out[head] = min(max(out[head] * slopes[head], 0), 1) if arcs[head] < INFINITY else 0


cdef void contract(const double* arcs, Py_ssize_t n, double* left, int64_t[:, ::1] work, double* out) noexcept nogil:
    """Chu, Liu and Edmonds' algorithm, on groups of tokens. A group takes the root only when it holds them all."""
    cdef Py_ssize_t size = n + 1, groups = n, group = 0, token, cell, best, other
    cdef double least
    # For a token, its outermost group. For a group, the one that swallowed it, and the arc that enters it.
    cdef int64_t* top = &work[0, 0]
    cdef int64_t* parent = &work[1, 0]
    cdef int64_t* entry = &work[2, 0]
    for token in range(2 * n):
        top[token], parent[token], entry[token] = token, -1, -1
    for cell in range(n * size):
        left[cell] = arcs[cell]
    while group < groups:
        best, least = -1, INFINITY
        for token in range(n):
            for other in range(n if top[token] == group else 0):
                if top[other] != group and left[token * size + other + 1] < least:
                    best, least = token * size + other + 1, left[token * size + other + 1]
        entry[group] = best
        if best >= 0:
            for token in range(n):
                for cell in range(token * size, (token + 1) * size if top[token] == group else 0):
                    left[cell] -= least
            other = top[best % size - 1]
            while other != group and entry[other] >= 0:
                other = top[entry[other] % size - 1]
            if other == group:
                while parent[other] < 0:
                    parent[other], other = groups, top[entry[other] % size - 1]
                for token in range(n):
                    top[token] = groups if parent[top[token]] == groups else top[token]
                groups += 1
        group += 1
    # Only a group that no token can head takes the root. If two do, the caller finds two roots.
    for token in range(n):
        group = top[token]
        if entry[group] < 0 or (entry[group] % size == 0 and left[token * size] < left[entry[group]]):
            entry[group] = token * size
    for group in range(groups - 1, -1, -1):
        if entry[group] >= 0:
            cell = entry[group]
            out[cell], other = 1, cell // size
            while other != group:
                entry[other], other = -1, parent[other]


def arc_shares(const double[::1] costs, const int64_t[::1] lengths, bint projective, bint soft):
    """Each arc's probability if ``soft``, else 1 for the arcs of the cheapest tree, in the layout of ``costs``."""
    cdef Py_ssize_t n, row, first = 0, longest = np.max(lengths, initial=1)
    result = np.zeros(costs.shape[0])
    cdef double[::1] out = result
    cdef double[:, ::1] scratch = np.empty((2, longest * (longest + 1)))
    cdef int64_t[:, ::1] work = np.empty((3, 2 * longest), np.int64)
    cdef _Chart chart = _Chart(longest if projective else 1, soft)
    with nogil:
        for row in range(lengths.shape[0]):
            n = lengths[row]
            if n and projective:
                chart.fill(&costs[first], n, &out[first])
            elif n and soft:
                eliminate(&costs[first], n, &scratch[0, 0], &scratch[1, 0], &out[first])
            elif n:
                contract(&costs[first], n, &scratch[0, 0], work, &out[first])
            first += n * (n + 1)
    return result
