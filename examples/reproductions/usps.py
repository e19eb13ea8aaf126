"""The lower half of a USPS digit from its upper half, under three operators (Kadri, Ghavamzadeh and Preux, 2013).

Reads DATA/usps/zip.train.gz. The first 1000 digits form five folds; one trains and the other four test.
The loss is 2 - 2 exp(-|y - z|^2 / (2 width^2)).
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from sklearn.model_selection import RepeatedKFold

from structkit.datasets import load_usps
from structkit.kernels import Gaussian
from structkit.spaces import Objects, OutputKernel

from ._operators import searches
from ._report import Score, command_line, report

# The paper scores the identity with one output width and the other operators with another.
PUBLISHED = {
    "Output width 10": {"Identity": "0.9247 ± 0.0112"},
    "Output width 12": {"Covariance": "0.7550 ± 0.0142", "Conditional covariance": "0.6276 ± 0.0106"},
}


def scores(pixels: np.ndarray, repeats: int) -> Iterator[Score]:
    """All operators are tuned and scored on one loss, and then on the other. Pixels are in [-1, 1]."""
    X, Y = np.hsplit(pixels, 2)
    folds = RepeatedKFold(n_splits=5, n_repeats=repeats, random_state=0).split(X)
    for (test, train), width in product(folds, (10, 12)):
        space = Objects(OutputKernel(Gaussian(1 / (2 * width**2))))
        for method, model in searches(space, [0.003, 0.01, 0.03, 0.1], cv=5):
            yield f"Output width {width}", method, -model.fit(X[train], Y[train]).score(X[test], Y[test])


if __name__ == "__main__":
    options = command_line(__doc__, 3, "repeats of the five folds")
    digits = load_usps(options.data / "usps" / "zip.train.gz").data[:1000]
    report(options.output / "usps", scores(digits, options.repeats), PUBLISHED, "Gaussian loss", 3)
