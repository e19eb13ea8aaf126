"""Raw tables."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

from structkit import StructuredPredictorCV, spaces

from ..cases import race
from ..job import Job

QUERIES = 1000


def raw_table(n):
    """Eight numbers with gaps, of which half matter, and two categories."""
    rng, rows = np.random.default_rng(0), n + QUERIES
    X, towns = rng.normal(size=(rows, 8)), rng.integers(12, size=rows)
    y = np.sin(2 * X[:, 0]) * X[:, 1] + (X[:, 2] > 0.5) + abs(X[:, 3]) + rng.normal(size=12)[towns]
    y += 0.3 * rng.normal(size=rows)
    frame = pd.DataFrame(np.where(rng.random(X.shape) < 0.02, np.nan, X * np.logspace(-2, 4, 8))).add_prefix("x")
    frame = frame.assign(town=pd.Categorical(towns), colour=pd.Categorical(rng.choice(["red", "blue"], rows)))

    def peers():
        return {"`HistGradientBoostingRegressor`": HistGradientBoostingRegressor()}

    return race(StructuredPredictorCV(spaces.Reals()), peers, frame[:n], y[:n], frame[n:], y[n:])


JOBS = [Job("Default search on a raw table", "8 numbers with gaps, 2 categories, 1000 queries", 300, raw_table)]
