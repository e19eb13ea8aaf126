"""One cell of the sweep: an operation on one shape, timed beside its peer."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from structkit._linalg import multiply

# Each side repeats until it has taken this long.
_BUDGET_SECONDS = 0.25


class Cell(NamedTuple):
    """``ours`` and ``peer`` take no arguments and do the same job.

    ``flops`` is the least arithmetic of the job, where it is matrix products. ``quality`` turns either side's
    result into the loss or error that is shown beside its time.
    """

    subject: str
    operation: str
    size: str
    shape: str
    ours: Callable[[], Any]
    peer_name: str
    peer: Callable[[], Any]
    flops: float = 0.0
    quality: Callable[[Any], float] | None = None
    #: Whether our side is a wrapper of the peer, which may add 10%.
    wraps: bool = False

    @property
    def name(self) -> str:
        return f"{self.subject} {self.operation} {self.size} ({self.shape})"


class Timed(NamedTuple):
    """A cell's least times, and the quality of each side's result."""

    subject: str
    operation: str
    size: str
    shape: str
    peer_name: str
    ours: float
    peer: float
    #: Our flop rate as a share of the machine's matrix-product rate.
    rate: float
    losses: list[float]
    wraps: bool

    @property
    def ratio(self) -> float:
        return self.peer / self.ours

    @property
    def is_slower(self) -> bool:
        return self.ratio < (1 / 1.1 if self.wraps else 1)

    @property
    def is_short(self) -> bool:
        """Whether a large cell reaches neither three times its peer nor 70% of the matrix-product rate."""
        return self.size == "large" and self.ratio < 3 and self.rate < 0.7 and not self.wraps


def least_time(function: Callable[[], Any]) -> tuple[float, Any]:
    """The least time of repeated calls, and the last result."""
    # OpenBLAS threads spin for a while after a call, which would slow whoever comes next.
    time.sleep(0.1)
    start = time.perf_counter()
    function()  # which may compile
    first = time.perf_counter() - start
    times, deadline = [first], time.perf_counter() + _BUDGET_SECONDS
    while time.perf_counter() < deadline or len(times) < 2:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def product_rate() -> float:
    """The flops per second of a float64 matrix product on all cores: NumPy's or structkit's, whichever is faster."""
    A, B = np.random.default_rng(0).normal(size=(2, 2500, 2500))
    return 2 * 2500**3 / min(least_time(partial(product, A, B))[0] for product in (np.matmul, multiply))


def measure(cell: Cell, rate: float) -> Timed:
    """Time both sides."""
    (ours, found), (peer, expected) = least_time(cell.ours), least_time(cell.peer)
    losses = [] if cell.quality is None else [float(cell.quality(result)) for result in (found, expected)]
    return Timed(*cell[:4], cell.peer_name, ours, peer, cell.flops / ours / rate, losses, cell.wraps)
