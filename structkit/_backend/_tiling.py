"""The sizes of tiles and blocks. They depend on where the data lives, never on the thread count."""

from typing import Any, NamedTuple

from ._array import on_device


class Tiling(NamedTuple):
    """Sizes in rows or columns."""

    #: A kernel tile.
    rows: int
    columns: int
    #: A block of a triangular matrix, and a strip within a diagonal block.
    block: int
    strip: int
    #: The bandwidth of a band form.
    band: int


# Host sizes are multiples of the register block, and a tile fits the second-level cache.
HOST = Tiling(rows=240, columns=384, block=240, strip=72, band=48)
DEVICE = Tiling(rows=8192, columns=16384, block=2048, strip=256, band=0)


def tiling(like: Any) -> Tiling:
    """The sizes for work on arrays that live where ``like`` does."""
    return DEVICE if on_device(like) else HOST
