"""Decoders for classes, label sets and sequences."""

import numpy as np
from scipy import sparse

from structkit import StructuredPredictor
from structkit.datasets import make_multilabel
from structkit.spaces import Multilabel, Ordinal, Product, Sequences


def _case(name):
    rng = np.random.default_rng(0)
    few, many = (rng.random((500, m)) < rng.random((500, 1)) / np.arange(1, m + 1) ** 0.6 for m in (14, 300))
    grades = rng.integers(10, size=500)
    return {
        "hamming": (Multilabel(), many),
        "f1_few": (Multilabel("f1"), few),
        "f1_many": (Multilabel("f1"), many),
        "jaccard": (Multilabel("jaccard"), many),
        "ragged": (Sequences(), [rng.integers(26, size=3 + length).tolist() for length in grades]),
        "product": (Product([Multilabel(), Ordinal()]), list(zip(few, grades, strict=True))),
    }[name]


class _Decoding:
    param_names = ["case"]

    def setup(self, name):
        self.space, Y = _case(name)
        weights = np.random.default_rng(1).dirichlet(np.full(500, 0.02), 500)
        self.G = np.ascontiguousarray((1.2 * weights - 0.2 / 500) @ self.space.fit_encode(Y))


class Decode(_Decoding):
    params = ["hamming", "f1_few", "f1_many", "jaccard", "ragged", "product"]

    def time_decode(self, name):
        self.space.decode(self.G)


class TopK(_Decoding):
    params = ["hamming", "f1_many"]

    def time_top_ten(self, name):
        self.space.topk(self.G, 10)


class MillionLabels:
    def setup(self):
        columns = np.random.default_rng(0).choice(1_000_000, 600, replace=False)
        self.Y = sparse.csr_array((np.ones(600), (np.arange(600) // 3, columns)), shape=(200, 1_000_000))

    def peakmem_aggregate(self):
        Multilabel("f1").aggregate(self.Y, np.eye(200))


class Quality:
    def track_f1_loss(self):
        X, Y = make_multilabel(800)
        return -StructuredPredictor(Multilabel("f1")).fit(X[:400], Y[:400]).score(X[400:], Y[400:])
