"""Labels for the nodes of graphs, under a cost for each node's label and for each edge's pair of labels.

Messages pass through the nodes in breadth-first order and back, so one sweep is exact on a forest. On other graphs
the sweeps raise a lower bound (Kolmogorov's TRW-S), and a search branches until that meets the best labels found.
"""

cimport cython
from libc.math cimport INFINITY, exp, fabs, log
from libc.stdint cimport int64_t

import numpy as np

# Sweeps without branching; and the share of the gap that a sweep must close for another to follow.
cdef int ASCENT = 50
cdef double PROGRESS = 0.02


@cython.final
cdef class Field:
    """Graphs whose nodes lie in turn: ``nodes`` is (n, a), ``links`` (m, a * a), and ``edges`` (m, 2) numbers nodes.

    End ``h`` of the flattened edges lies at node ``ends[h]``, and receives ``messages[h]`` from end ``h ^ 1``.
    """

    cdef double[:, ::1] nodes, messages
    cdef const double[:, ::1] links
    cdef const int64_t[::1] ends, bounds, incident
    cdef int64_t[::1] order, rank, labels, kept
    cdef double[::1] belief, terms
    cdef Py_ssize_t a, first, stop, sweeps
    cdef double least, change

    def __init__(self, nodes, links, edges):
        n, self.a = nodes.shape
        self.nodes, self.links, self.ends = nodes.copy(), links, edges.ravel()
        self.incident = np.argsort(edges.ravel(), kind="stable")
        self.bounds = np.append(0, np.bincount(edges.ravel(), minlength=n).cumsum())
        self.messages, (self.belief, self.terms) = np.zeros((edges.size, self.a)), np.empty((2, self.a))
        self.order, self.labels, self.kept = np.zeros((3, n), np.int64)
        self.rank = np.full(n, -1)
        cdef Py_ssize_t root, at, node, done = 0, found = 0
        for root in range(n):
            if self.rank[root] < 0:
                self.order[found], self.rank[root], found = root, found, found + 1
            while done < found:
                for at in range(self.bounds[self.order[done]], self.bounds[self.order[done] + 1]):
                    node = self.ends[self.incident[at] ^ 1]
                    if self.rank[node] < 0:
                        self.order[found], self.rank[node], found = node, found, found + 1
                done += 1

    cdef inline double link(self, Py_ssize_t end, Py_ssize_t here, Py_ssize_t there) noexcept nogil:
        return self.links[end >> 1, there * self.a + here if end & 1 else here * self.a + there]

    cdef Py_ssize_t believe(self, Py_ssize_t node, bint labelled) noexcept nogil:
        """Set the node's belief, and return its best label. ``labelled`` takes the earlier nodes' labels as given."""
        cdef Py_ssize_t at, end, other, label, best = 0
        for label in range(self.a):
            self.belief[label] = self.nodes[node, label]
        for at in range(self.bounds[node], self.bounds[node + 1]):
            end = self.incident[at]
            other = self.ends[end ^ 1]
            for label in range(self.a):
                if labelled and self.rank[other] < self.rank[node]:
                    self.belief[label] += self.link(end, label, self.labels[other])
                else:
                    self.belief[label] += self.messages[end, label]
        for label in range(self.a):
            best = label if self.belief[label] < self.belief[best] else best
        return best

    cdef double send(self, Py_ssize_t end, double share, bint soft) noexcept nogil:
        """Pass a share of the belief along an edge, and return the constant that was taken off the message."""
        cdef Py_ssize_t here, there
        cdef double least, total, base = 0
        for there in range(self.a):
            least, total = INFINITY, 0
            for here in range(self.a):
                self.terms[here] = share * self.belief[here] - self.messages[end, here] + self.link(end, here, there)
                least = min(least, self.terms[here])
            if soft:
                for here in range(self.a):
                    total += exp(least - self.terms[here]) if self.terms[here] < least + 30 else 0
                least -= log(total)
            base = base if there else least
            self.change = max(self.change, fabs(self.messages[end ^ 1, there] - (least - base)))
            self.messages[end ^ 1, there] = least - base
        return base

    cdef double sweep(self, int way, bint soft, bint wholly) noexcept nogil:
        """Send to the later nodes (``way`` 1) or the earlier (-1). Returns a lower bound, unless ``soft``."""
        cdef Py_ssize_t step, node, at, ahead, degree, best
        cdef double share, bound = 0
        for step in range(self.stop - self.first):
            node = self.order[self.first + step if way > 0 else self.stop - 1 - step]
            ahead, degree, best = 0, self.bounds[node + 1] - self.bounds[node], self.believe(node, False)
            for at in range(self.bounds[node], self.bounds[node + 1]):
                ahead += way * (self.rank[self.ends[self.incident[at] ^ 1]] - self.rank[node]) > 0
            share = 1 if soft else 1.0 / max(1, ahead, 0 if wholly else degree - ahead)
            bound += (1 - share * ahead) * self.belief[best]
            for at in range(self.bounds[node], self.bounds[node + 1]):
                if way * (self.rank[self.ends[self.incident[at] ^ 1]] - self.rank[node]) > 0:
                    bound += self.send(self.incident[at], share, soft)
        return bound

    cdef void label(self) noexcept nogil:
        """Label the nodes in order, and keep the labels if they are the best yet."""
        cdef Py_ssize_t step, node, at, other
        cdef double total = 0
        for step in range(self.first, self.stop):
            node = self.order[step]
            self.labels[node] = self.believe(node, True)
            total += self.nodes[node, self.labels[node]]
            for at in range(self.bounds[node], self.bounds[node + 1]):
                other = self.ends[self.incident[at] ^ 1]
                if self.rank[other] < step:
                    total += self.link(self.incident[at], self.labels[node], self.labels[other])
        if total < self.least:
            self.least = total
            for node in range(self.first, self.stop):
                self.kept[node] = self.labels[node]

    cdef bint search(self) except -1:
        """Whether it was proven, within the sweeps that are left, that no labels beat those kept."""
        cdef Py_ssize_t number, node, label, best, chosen = -1, favourite = 0
        cdef double bound, before = -INFINITY, closest = INFINITY
        with nogil:
            for number in range(ASCENT):
                if self.sweeps <= 0:
                    return False
                bound, self.sweeps = self.sweep(-1, False, number == 0), self.sweeps - 1
                self.label()
                if self.least - bound <= 1e-10 * (1 + fabs(bound)):
                    return True
                self.sweep(1, False, False)
                if number > 1 and bound - before < PROGRESS * (self.least - bound):
                    break
                before = bound
            # Branch where two labels come closest to a tie.
            for node in range(self.first, self.stop):
                best = self.believe(node, False)
                for label in range(self.a):
                    if label != best and self.belief[label] - self.belief[best] < closest:
                        chosen, favourite, closest = node, best, self.belief[label] - self.belief[best]
        if chosen < 0:
            return True
        costs, is_favourite, proven = np.asarray(self.nodes[chosen]), np.arange(self.a) == favourite, True
        given = costs.copy()
        for side in (is_favourite, ~is_favourite):
            costs[:] = np.where(side, given, INFINITY)
            proven &= self.search()
        costs[:] = given
        return proven

    def best(self, counts, Py_ssize_t sweeps):
        """The cheapest labels found for graphs of ``counts`` nodes, and whether each graph's are proven so."""
        proven = []
        for count in counts.tolist():
            self.first, self.stop, self.sweeps, self.least = self.stop, self.stop + count, sweeps, INFINITY
            proven.append(self.search())
        return np.asarray(self.kept), np.array(proven)

    def marginals(self, counts, Py_ssize_t sweeps):
        """Minus the logarithm, but for a constant, of each node's and each edge's probabilities: belief propagation."""
        cdef Py_ssize_t node, number
        for count in counts.tolist():
            self.first, self.stop, self.change = self.stop, self.stop + count, INFINITY
            with nogil:
                for number in range(sweeps):
                    if self.change > 1e-4:
                        self.change = 0
                        self.sweep(-1, True, True)
                        self.sweep(1, True, True)
        beliefs, messages = np.array(self.nodes), np.asarray(self.messages)
        np.add.at(beliefs, np.asarray(self.ends), messages)
        own = (beliefs[np.asarray(self.ends)] - messages).reshape(-1, 2, self.a)
        return beliefs, (own[:, 0, :, None] + own[:, 1, None]).reshape(-1, self.a * self.a) + np.asarray(self.links)
