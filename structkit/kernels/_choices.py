"""The kernels that a search compares when the user names none."""

from typing import Any

import numpy as np
from scipy import sparse

from .._backend import _array
from .._data._scaling import deviations, outlier_clipper, varying_features
from .._data._strings import holds_strings
from ._base import Kernel
from ._numeric import Gaussian, Laplacian, Matern
from ._strings import Substrings

# On fewer rows a kernel of the largest feature alone can win by chance, and then extrapolates wildly along it.
_FEWEST_ROWS = 30


def first_choices(X: Any) -> list[Kernel]:
    """For numbers, the Gaussian with no normalisation, and with each one that would change the distances by much."""
    if holds_strings(X):
        return [Substrings()]
    X = _array.to_host(Gaussian().check(X))
    # A feature that is constant in training, such as the day's date, may be far off in a query.
    has_constants = (varying := varying_features(X, None)) is not None and not varying.all()
    options: list[str | None] = ["varying" if has_constants else None]
    variances = deviations(X, None, 2, transform=outlier_clipper(X))
    variances = variances[variances > 0]
    if varying is not None and len(variances) and variances.max() > 4 * variances.min():
        if X.shape[0] < _FEWEST_ROWS:
            return [Gaussian(normalize="units")]
        # Scaling up a sparse table's rare features only adds noise.
        stored = X.count_nonzero() if sparse.issparse(X) else np.count_nonzero(X)
        options.append("units" if has_constants or stored <= 0.1 * np.prod(X.shape) else "features")
    lengths = np.sqrt((X.astype(np.float64) ** 2).sum(axis=1))
    if X.shape[1] >= 16 and lengths.std() > 0.1 * lengths.mean():
        options.append("rows")
    return [Gaussian(normalize=option) for option in options]


def rivals_of(best: Kernel) -> list[Kernel]:
    """Rougher families, normalised as the best of the first choices is."""
    if not isinstance(best, Gaussian):
        return []
    return [Matern(0.5, normalize=best.normalize), Laplacian(normalize=best.normalize)]
