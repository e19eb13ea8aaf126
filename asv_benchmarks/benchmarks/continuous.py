"""Decoding continuous outputs."""

import numpy as np
from scipy.special import softmax

from structkit import StructuredPredictor
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge
from structkit.spaces import SPD, Cauchy, Huber, Objects, Reals, Simplex, Sphere, Wasserstein


def _case(name, T):
    """A space, outputs made from 25 smooth columns, and a number of queries that takes milliseconds."""
    roots, bins = T.reshape(-1, 5, 5), np.arange(25)
    return {
        "huber": (Reals(Huber()), T[:, 0], 500),
        "cauchy": (Reals(Cauchy()), T[:, 0], 500),
        "sphere": (Sphere(), T[:, :3] / np.linalg.norm(T[:, :3], axis=1, keepdims=True), 500),
        "spd": (SPD(), roots @ roots.mT + np.eye(5), 100),
        "wasserstein": (Simplex("wasserstein"), softmax(T, axis=1), 500),
        "entropic": (Simplex(Wasserstein((bins[:, None] - bins) ** 2)), softmax(T, axis=1), 5),
        "preimage": (Objects(preimage=True), T, 200),
    }[name]


class ContinuousDecoders:
    params = ["huber", "cauchy", "sphere", "spd", "wasserstein", "entropic", "preimage"]
    param_names = ["space"]

    def setup(self, name):
        random = np.random.default_rng(0)
        X = random.normal(size=(1000, 4))
        space, Y, q = _case(name, np.sin(X @ random.normal(size=(4, 25)) / 2) + random.normal(0, 0.2, (1000, 25)))
        model = StructuredPredictor(space).fit(X[:500], Y[:500])
        self.space, self.G = model.space_, model.predict_embedding(X[500 : 500 + q])
        self.space.decode(self.G[:1])

    def time_decode(self, name):
        self.space.decode(self.G)


class RobustRegression:
    def setup(self):
        random = np.random.default_rng(0)
        self.X = random.uniform(-1, 1, (1000, 1))
        self.clean = np.sin(6 * np.pi * self.X[:, 0])
        y = self.clean + random.normal(0, 0.1, 1000) + (random.random(1000) < 0.1) * random.uniform(-10, 10, 1000)
        self.model = StructuredPredictor(Reals(Cauchy()), KernelRidge(Gaussian(100), reg=1e-4)).fit(self.X, y)
        self.model.predict(self.X[:1])

    def peakmem_predict(self):
        self.model.predict(self.X)

    def track_rms_error(self):
        return np.mean((self.model.predict(self.X) - self.clean) ** 2) ** 0.5
