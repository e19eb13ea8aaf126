"""Hashed features of every arc of some sentences. Saved weights depend on these hashes."""

import numpy as np

from ._compile import helper, kernel

_ODD = 0x9E3779B1
# The class of each arc length; longer arcs take the last.
_REACH = np.digitize(np.arange(22), [1, 2, 3, 4, 5, 7, 11, 21])


@helper
def _column(key: int, bits: int) -> np.uint32:
    mixed = np.uint32(np.uint32(key) ^ np.uint32(np.uint32(key) >> np.uint32(15)))
    return np.uint32(np.uint32(mixed * np.uint32(0x85EBCA6B)) >> np.uint32(32 - bits))


@kernel(
    "const uint32[:, ::1], const uint32[:, ::1], const int64[::1], const int64[::1], const int64[::1], intp, intp, "
    "int32[::1], int32[::1]"
)
def features(
    as_head: np.ndarray,
    as_dependent: np.ndarray,
    tags: np.ndarray,
    guide: np.ndarray,
    lengths: np.ndarray,
    guided: int,
    bits: int,
    starts: np.ndarray,
    columns: np.ndarray,
) -> None:
    """Fill a CSR table's ``starts`` and ``columns``, with a row per token and head, the root first.

    A template adds a key of each end, and the arc's direction; then again with its length. The first template is also
    joined with each tag that lies between the ends, and whether it does so more than once. The first ``guided``
    are joined with how the ends are related in a ``guide`` tree, and with the nearest sibling that it offers.
    """
    first, arc, entry, templates = 0, 0, np.uint64(0), np.uint64(as_head.shape[1])
    counts, present = np.zeros(tags.max() + 1, np.int64), np.empty(tags.max() + 2, np.int64)
    root = np.zeros(as_head.shape[1], np.uint32)
    for n in lengths:
        for token in range(n):
            for head in range(-1, n):
                own, other = as_dependent[first + token], as_head[first + head] if head >= 0 else root
                side = np.sign(head - token) if head >= 0 else 0
                direction = np.uint32(side * _ODD)
                reach = np.uint32((side * _REACH[min(abs(head - token), len(_REACH) - 1)] + 16) * _ODD)
                for template in range(templates):
                    key = np.uint32(own[template] + other[template])
                    columns[entry + template] = _column(key + direction, bits)
                    columns[entry + templates + template] = _column(key + reach, bits)
                entry += templates + templates
                kinds, sibling = 0, -1
                for between in range(first + min(head, token) + 1, first + max(head, token)):
                    present[kinds] = tags[between]
                    kinds += counts[tags[between]] == 0
                    counts[tags[between]] += 1
                    if guide[between] == head + 1 and (head < token or sibling < 0):
                        sibling = tags[between]
                above, own_above = guide[first + head] if head >= 0 else -1, guide[first + token]
                is_grandchild = own_above > 0 and guide[first + own_above - 1] == head + 1
                kin = (own_above == head + 1) + 2 * (above == token + 1) + 3 * (above == own_above) + 4 * is_grandchild
                for template in range(guided):
                    key = np.uint32(own[template] + other[template] + direction)
                    columns[entry] = _column(key + np.uint32((1000 + 3 * kin) * _ODD), bits)
                    columns[entry + np.uint64(1)] = _column(key + np.uint32((2000 + 3 * sibling) * _ODD), bits)
                    entry += np.uint64(2)
                for tag in present[:kinds]:
                    extra = np.uint32((32 + 3 * (2 * tag + (counts[tag] > 1))) * _ODD)
                    columns[entry] = _column(own[0] + other[0] + direction + extra, bits)
                    entry, counts[tag] = entry + np.uint64(1), 0
                arc += 1
                starts[arc] = entry
        first += n
