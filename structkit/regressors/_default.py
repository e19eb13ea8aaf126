"""The regressor to use when the user names none."""

import math

from .._backend import _memory
from .._linalg import Cholesky
from ..parallel import thread_count
from ._ridge._feature_ridge import NystromRidge
from ._ridge._kernel_ridge import KernelRidge

# An exact fit on this many rows takes about ten seconds on two cores.
EXACT_ROWS = 20_000
_CENTRES = 4000


def default_regressor(n: int, r: int, sharded: bool = False) -> KernelRidge | NystromRidge:
    """Exact kernel ridge for ``n`` rows and ``r`` target columns while that is affordable, else Nystrom."""
    # Half the memory is left for the data's copies, decoding and the caller.
    if (
        not sharded
        and n <= EXACT_ROWS
        and _memory.fits_in_memory(2 * (Cholesky.bytes_needed(n) + 40 * n * min(r, 3 * n // 4)))
    ):
        return KernelRidge()
    entries = _memory.available_bytes() / 16
    # Very wide targets are sparse, and take no coefficients.
    m = min(_CENTRES, math.sqrt(entries / 2 / (8 + 3 * thread_count())), entries / 2 / (8 * min(r, 4096)))
    return NystromRidge(n_centers=max(int(m), 16), random_state=0)
