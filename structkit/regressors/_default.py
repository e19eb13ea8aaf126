"""The regressor to use when the user names none."""

from ._ridge._feature_ridge import NystromRidge
from ._ridge._kernel_ridge import KernelRidge

# An exact fit on this many rows takes about ten seconds on two cores.
EXACT_ROWS = 20_000
_CENTRES = 4000


def default_regressor(n: int, sharded: bool = False) -> KernelRidge | NystromRidge:
    """Exact kernel ridge for ``n`` rows while that is quick, else Nystrom.

    Free memory has no say: the same data must give the same model on every machine, or a refusal.
    """
    return KernelRidge() if n <= EXACT_ROWS and not sharded else NystromRidge(n_centers=_CENTRES, random_state=0)


def default_for_chunks() -> NystromRidge:
    """Nystrom with fewer centres, since each chunk pays for a solve."""
    return NystromRidge(random_state=0)
