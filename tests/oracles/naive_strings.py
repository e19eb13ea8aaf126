"""Slow, obvious twins of the string routines."""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np


@cache
def distance(y, z):
    row = list(range(len(z) + 1))
    for i, first in enumerate(y, 1):
        before, row = row, [i]
        for j, second in enumerate(z):
            row.append(min(before[j] + (first != second), before[j + 1] + 1, row[j] + 1))
    return row[-1]


def table(Y, Z):
    return np.array([[distance(y, z) for z in Z] for y in Y], dtype=float)


def all_strings(alphabet, longest):
    return ["".join(letters) for size in range(longest + 1) for letters in product(alphabet, repeat=size)]


def single_edits(z, alphabet):
    edits = {z[:i] + new + z[i + cut :] for i in range(len(z) + 1) for cut in (0, 1) for new in ["", *alphabet]}
    return sorted(edits - {z})


def substring_kernel(x, z, max_length, gamma, decay):
    def features(string):
        marked, counts = (("start",), *string, ("end",)), Counter()
        for size in range(1, max_length + 1):
            for i in range(len(marked) - size + 1):
                counts[marked[i : i + size]] += decay ** (size - 1)
        del counts[marked[:1]], counts[marked[-1:]]
        norm = np.sqrt(sum(value**2 for value in counts.values()))
        return Counter({key: value / norm for key, value in counts.items()})

    first, second = features(x), features(z)
    return np.exp(-gamma * sum((first[key] - second[key]) ** 2 for key in first | second))
