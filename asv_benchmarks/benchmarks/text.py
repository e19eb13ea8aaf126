"""The sequence tagger, median strings and the string kernel."""

import numpy as np
from scipy import sparse

from structkit import SequenceTagger, StructuredPredictor
from structkit.kernels import Substrings
from structkit.regressors import KernelRidge
from structkit.spaces import Strings


class Tagger:
    def setup(self):
        rng = np.random.default_rng(0)
        self.Y = np.cumsum(rng.geometric(0.6, (600, 15)), axis=1) % 12
        # Each word is shared by two labels.
        words = rng.zipf(1.3, self.Y.shape) % 200 * 12 + (self.Y + 5 * rng.integers(2, size=self.Y.shape)) % 12
        self.X = [sparse.csr_array((np.ones(15), row, np.arange(16)), (15, 2400)) for row in words]
        self.model = SequenceTagger().fit(self.X[:400], self.Y[:400])

    def time_fit(self):
        SequenceTagger().fit(self.X, self.Y)

    def time_top_ten(self):
        self.model.predict_topk(self.X, 10)

    def track_loss(self):
        return -self.model.score(self.X[400:], self.Y[400:])


class Spelling:
    def setup(self):
        rng = np.random.default_rng(0)
        self.X = ["".join(rng.choice(list("abcdeghinorst"), size)) for size in rng.integers(4, 10, 1700)]
        self.Y = [word.replace("th", "0").replace("h", "").replace("i", "ay").upper() for word in self.X]
        self.model = StructuredPredictor(Strings(), KernelRidge(Substrings())).fit(self.X[200:], self.Y[200:])
        self.G = self.model.predict_embedding(self.X[:200])

    def time_kernel(self):
        Substrings()(self.X)

    def time_decode(self):
        self.model.space_.decode(self.G)

    def track_edits(self):
        return -self.model.score(self.X[:200], self.Y[:200])


class ManyStrings:
    def setup(self):
        rng = np.random.default_rng(0)
        self.Y, self.weights = rng.integers(39, size=(40_000, 7)), rng.dirichlet(np.full(40_000, 1e-3), 20)

    def peakmem_aggregate(self):
        Strings().aggregate(self.Y, self.weights)
