"""Feature dicts, as sklearn-crfsuite takes them, turned into the rows of a sparse table."""

cimport cython
from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t

from collections.abc import Mapping
from numbers import Real

import numpy as np


@cython.final
cdef class Reader:
    """``columns[key][text]`` numbers each category. A number's column is under None, and that for 0 under False."""

    cdef dict columns
    cdef bint grows
    cdef int32_t[::1] indices
    cdef double[::1] values
    cdef Py_ssize_t size
    #: The number of columns, and of tokens read.
    cdef readonly Py_ssize_t width, done

    def __init__(self, dict columns, bint grows):
        self.columns, self.grows, self.width = columns, grows, sum(map(len, columns.values()))
        self.indices, self.values = np.empty(1024, np.int32), np.empty(1024)

    cdef int put(self, key, category, double value) except -1:
        known = self.columns.get(key)
        column = None if known is None else (<dict>known).get(category)
        if column is None:
            if not self.grows:
                return 0
            column = self.columns.setdefault(key, {})[category] = self.width
            self.width += 1
        if self.size == self.values.shape[0]:
            self.reserve(2 * self.size)
        self.indices[self.size], self.values[self.size] = column, value
        self.size += 1
        return 0

    cdef int reserve(self, Py_ssize_t size) except -1:
        indices, values = np.empty(size, np.int32), np.empty(size)
        indices[: self.size], values[: self.size] = self.indices[: self.size], self.values[: self.size]
        self.indices, self.values = indices, values
        return 0

    cdef int add(self, key, value) except -1:
        cdef double number
        if isinstance(value, str):
            self.put(key, value, 1)
        elif value is True or value is False or isinstance(value, (float, int, Real, np.bool_)):
            number = 1 if value is True else 0 if value is False else value
            if not isfinite(number):
                raise ValueError(f"{key!r} is {value!r}. Fill the value in, or give None")
            self.put(key, None if number else False, number or 1)
        elif isinstance(value, Mapping):
            for inner, item in value.items():
                self.add((key, inner), item)
        elif isinstance(value, (list, tuple, set, frozenset, np.ndarray)):
            for place, item in enumerate(sorted(value) if isinstance(value, (set, frozenset)) else value):
                self.add(key if isinstance(item, str) else (key, place), item)
        elif value is not None:
            raise ValueError(f"{key!r} is {value!r}. Give text, a number, or a list or dict of those")
        return 0

    def read(self, list tokens):
        """The values, column numbers and row starts of the table."""
        cdef int64_t[::1] starts = np.zeros(len(tokens) + 1, np.int64)
        self.reserve(1 + sum([len(token) for token in tokens if type(token) is dict]))
        for token in tokens:
            if type(token) is dict:
                for key, value in (<dict>token).items():
                    self.add(key, value)
            elif isinstance(token, Mapping):
                for key, value in token.items():
                    self.add(key, value)
            elif isinstance(token, (list, tuple, set, frozenset)) and all([isinstance(name, str) for name in token]):
                for name in sorted(token):
                    self.put(name, None, 1)
            else:
                raise ValueError(f"it is {token!r}. Give a dict of features, or a list of their names")
            self.done += 1
            starts[self.done] = self.size
        return np.asarray(self.values)[: self.size], np.asarray(self.indices)[: self.size], np.asarray(starts)
