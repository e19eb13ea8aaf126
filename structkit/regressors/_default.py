"""The regressor to use when the user names none."""

from ..kernels import Gaussian
from ._ridge._feature_ridge import NystromRidge
from ._ridge._kernel_ridge import KernelRidge
from ._ridge._local_ridge import LocalRidge

#: So many rows are fitted exactly whatever the targets, for a factor serves any number of them.
EXACT_ROWS = 20_000
# Passes fit this many rows and columns in a few minutes on two cores. Their time grows as rows squared by columns.
_ITERATED_ROWS, _ITERATED_COLUMNS = 120_000, 64
# Local models hold several coefficients for each target, and shards must be gathered for them and for exact fits.
_LOCAL_COLUMNS, _MOST_ENTRIES = 1024, 2**26
_CENTRES = 4000


def default_regressor(n: int, sharded: bool = False, width: int = 1, features: int = 1) -> KernelRidge | NystromRidge:
    """For ``n`` rows of targets of this ``width``: exact kernel ridge while that is affordable, then local models.

    Nystrom is left for targets too wide for either, and for shards with too many ``features`` to gather.
    Free memory has no say: the same data must give the same model on every machine, or a refusal.
    """
    if not sharded or n * features <= _MOST_ENTRIES:
        if n <= EXACT_ROWS or n**2 * max(width, _ITERATED_COLUMNS) <= _ITERATED_ROWS**2 * _ITERATED_COLUMNS:
            return KernelRidge()
        if width <= _LOCAL_COLUMNS and n * width <= _MOST_ENTRIES:
            return LocalRidge()
    return NystromRidge(n_centers=_CENTRES, random_state=0)


def default_for_chunks() -> NystromRidge:
    """Nystrom with fewer centres, since each chunk pays for a solve."""
    return NystromRidge(Gaussian(normalize="stream"), random_state=0)
