"""Probabilities and thousands of labels."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegressionCV, Ridge
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier

from structkit import StructuredPredictor, StructuredPredictorCV, regressors, spaces

from ..data import regression
from ..job import Case, Job


def probabilities(n):
    X, T, Q, truth = regression(n, 16, 20, 1000)
    ours = StructuredPredictorCV(spaces.Multilabel())
    peer = LogisticRegressionCV(l1_ratios=(0,), scoring="neg_log_loss", use_legacy_attributes=False)

    def run(model):
        return lambda: model.fit(X, (T > 0).astype(int)).predict_proba(Q)

    return Case(
        run(ours),
        lambda: {"`LogisticRegressionCV` per label": run(OneVsRestClassifier(peer))},
        lambda P: log_loss(truth.ravel() > 0, P.ravel()),
    )


def tagged_texts(n, labels, words=5000):
    """Rows with three labels of Zipf's frequencies, three of each label's ten words, and ten other words."""
    rng = np.random.default_rng(0)
    own = (labels ** rng.random((n, 3)) - 1).astype(int)
    topical = rng.integers(words, size=(labels, 10))[own.repeat(3, axis=1), rng.integers(10, size=(n, 9))]

    def table(columns, width):
        cells = np.arange(n).repeat(columns.shape[1]), columns.ravel()
        return (sparse.csr_array((np.ones(columns.size), cells), (n, width)) > 0).astype(np.int8)

    return table(np.hstack([topical, rng.integers(words, size=(n, 10))]), words).astype(float), table(own, labels)


def many_labels(n):
    X, Y = tagged_texts(n + 1000, 1000)
    Q, truth, X, Y = X[:1000], Y[:1000], X[1000:], Y[1000:]
    ours = StructuredPredictor(spaces.Multilabel(spaces.PrecisionAtK(3)), regressors.SparseRidge())

    def peer():
        G = Ridge(1.5 * X.nnz / n).fit(X, Y.toarray()).predict(Q)
        return np.partition(G, -3, axis=1)[:, -3:-2] <= G

    return Case(
        lambda: ours.fit(X, Y).predict(Q), lambda: {"`Ridge`": peer}, lambda Z: 1 - truth.multiply(Z).sum() / 3000
    )


JOBS = [
    Job("Probabilities of labels", "default search, d = 16, 20 labels, 1000 queries", 150, probabilities),
    Job("Precision at 3", "5000 sparse features, 1000 labels, 1000 queries", 1000, many_labels),
]
