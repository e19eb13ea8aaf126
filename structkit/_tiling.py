"""The sizes of tiles and blocks. They depend on where the data lives, never on the thread count."""

from typing import Any, NamedTuple

from ._array import on_device


class Tiling(NamedTuple):
    """Rows and columns of a kernel tile, the side of a Cholesky block, and the bandwidth of a band form."""

    rows: int
    columns: int
    block: int
    band: int


# Host sizes are multiples of the register block, and a tile fits the second-level cache.
HOST = Tiling(rows=240, columns=384, block=240, band=48)
DEVICE = Tiling(rows=16384, columns=8192, block=2048, band=0)


def tiling(like: Any) -> Tiling:
    """The sizes for work on arrays that live where ``like`` does."""
    return DEVICE if on_device(like) else HOST
