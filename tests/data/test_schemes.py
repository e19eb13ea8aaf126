from itertools import groupby, pairwise, product

import numpy as np
import pytest

from structkit._data._labels import Alphabet
from structkit._data._schemes import Spans, allowed_transitions

# The prefixes of a lone token, and of a span's first, inner and last ones.
PREFIXES = {"BIO": "BBII", "IOB2": "BBII", "IOB1": "IIII", "IOBES": "SBIE", "BIOUL": "UBIL", "BMES": "SBME"}


def layouts(length, first=0):
    """Every list of disjoint spans (first, last, kind)."""
    if first == length:
        return [[]]
    opened = [(first, last, kind) for last in range(first, length) for kind in "xy"]
    return layouts(length, first + 1) + [[span, *rest] for span in opened for rest in layouts(length, span[1] + 1)]


def written(spans, length, scheme):
    tags, (lone, opening, inner, closing) = ["O"] * length, PREFIXES[scheme]
    for first, last, kind in spans:
        prefixes = [opening, *inner * (last - first - 1), closing] if last > first else [lone]
        if scheme == "IOB1" and first and tags[first - 1][2:] == kind:
            prefixes[0] = "B"
        tags[first : last + 1] = [f"{prefix}-{kind}" for prefix in prefixes]
    return tuple(tags)


@pytest.mark.parametrize("scheme", PREFIXES)
def test_a_scheme_allows_exactly_the_ways_to_write_spans_and_they_are_read_back(scheme):
    every = {written(spans, 4, scheme): spans for spans in layouts(4)}
    labels = sorted({tag for tags in every for tag in tags})
    allowed = allowed_transitions(scheme, Alphabet(np.array(labels)))
    paths = [p for p in product(range(len(labels)), repeat=4) if all(allowed[pair] for pair in pairwise((-1, *p, -1)))]
    assert {tuple(labels[code] for code in path) for path in paths} == set(every)
    found = Spans.of(labels).find(np.ravel(paths), np.full(len(paths), 4)).tolist()
    by_row = {row: [(i % 4, j % 4, " xy"[k]) for i, j, k in own] for row, own in groupby(found, lambda s: s[0] // 4)}
    assert [by_row.get(row, []) for row in range(len(paths))] == [every[tuple(labels[c] for c in p)] for p in paths]


def test_spans_count_when_their_ends_and_kind_agree():
    spans, lengths = Spans.of(["O", "B-x", "I-x", "B-y"]), np.array([3, 0, 2, 2])
    wrong, total = spans.counts(np.array([1, 2, 3, 2, 2, 1, 0]), np.array([1, 0, 3, 1, 2, 3, 0]), lengths)
    assert (wrong.tolist(), total.tolist()) == ([2, 0, 0, 2], [4, 0, 2, 2])
