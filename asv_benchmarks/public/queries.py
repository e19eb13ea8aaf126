"""Search results beside LambdaMART."""

import gzip
from pathlib import Path

import numpy as np
from sklearn.metrics import ndcg_score

from structkit import QueryRanker
from structkit.spaces import NDCG

from ..benchmarks.job import Case
from .panel import Panel


def _read(path):
    """Features, grades and query ids. A query's rows are adjacent."""
    with gzip.open(path) as file:
        table = np.load(file)
    return table[:, 2:], table[:, 0].astype(int), table[:, 1].astype(int)


def _mq2008(folder: Path) -> Case:
    (X, grades, ids), (documents, truth, test_ids) = (
        _read(folder / f"ltr-mq2008/{part}.npy.gz") for part in ("train", "test")
    )

    def ours():
        return QueryRanker(NDCG(10, gain="exponential")).fit(X, grades, groups=ids).decision_function(documents)

    def lambdamart():
        from lightgbm import LGBMRanker

        sizes = np.diff(np.flatnonzero(np.r_[True, ids[1:] != ids[:-1], True]))
        model = LGBMRanker(n_estimators=300, learning_rate=0.03, verbose=-1)
        return model.fit(X, grades, group=sizes).predict(documents)

    def loss(scores):
        """Over the queries that have a relevant document, and another."""
        groups = [rows for query in np.unique(test_ids) if truth[rows := test_ids == query].any() and rows.sum() > 1]
        return 1 - np.mean([ndcg_score([2.0 ** truth[rows] - 1], [scores[rows]], k=10) for rows in groups])

    return Case(ours, lambda: {"LambdaMART": lambdamart}, loss)


SEARCH = Panel("Search results", "1 - NDCG at 10", {"MQ2008": _mq2008})
