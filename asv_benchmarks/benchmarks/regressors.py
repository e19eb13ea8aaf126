"""Fitting, predicting and tuning with each regressor."""

from sklearn.base import clone

from structkit import StructuredPredictor, StructuredPredictorCV, regressors
from structkit.datasets import make_multilabel
from structkit.kernels import Gaussian
from structkit.operators import ConditionalCovariance
from structkit.spaces import Multilabel, Objects

# Each regressor, and the rows that it trains on.
CASES = {
    "exact": (regressors.KernelRidge(), 4000),
    "operator": (regressors.KernelRidge(operator=ConditionalCovariance()), 2000),
    "low rank": (regressors.KernelRidge(operator=ConditionalCovariance(), rank_tol=0.1), 4000),
    "filter": (regressors.KernelRidge(filter="nu"), 1000),
    "block system": (regressors.OperatorKernelRidge(reg=1e-3), 1000),
    "nystrom": (regressors.NystromRidge(n_centers=500, random_state=0), 30_000),
    "falkon": (regressors.NystromRidge(n_centers=500, solver="cg", random_state=0), 10_000),
    "fourier": (regressors.FourierRidge(n_components=500, random_state=0), 30_000),
    "sketch": (regressors.SketchedRidge(n_components=200, random_state=0), 2000),
    "linear": (regressors.LinearRidge(), 30_000),
    "neighbours": (regressors.Neighbors(), 4000),
    "kernel average": (regressors.NadarayaWatson(), 4000),
    "forest": (regressors.Forest(random_state=0), 500),
}


class _Task:
    timeout = 240

    def prepare(self, model, n):
        X, Y = make_multilabel(n + 2000, random_state=0)
        self.train, self.test = (X[:n], Y[:n]), (X[n:], Y[n:])
        self.blank = model
        self.model = clone(model).fit(*self.train)
        self.model.predict(X[:1])

    def time_fit(self, *_):
        clone(self.blank).fit(*self.train)

    def time_predict(self, *_):
        self.model.predict(self.test[0])

    def peakmem_fit_and_predict(self, *_):
        clone(self.blank).fit(*self.train).predict(self.test[0])

    def track_loss(self, *_):
        return -self.model.score(*self.test)


class Regressors(_Task):
    params, param_names = list(CASES), ["regressor"]

    def setup(self, name):
        regressor, n = CASES[name]
        self.prepare(StructuredPredictor(Multilabel(), regressor), n)


class OutputKernel(_Task):
    def setup(self):
        self.prepare(StructuredPredictor(Objects()), 2000)

    def time_weights(self):
        self.model.weights(self.test[0][:100])


class Search(_Task):
    params, param_names = ["penalties", "default"], ["search"]

    def setup(self, name):
        grid = {"regressor__reg": [10.0**power for power in range(-8, 0)]}
        options = (regressors.KernelRidge(Gaussian()), grid) if name == "penalties" else ()
        self.prepare(StructuredPredictorCV(Multilabel(), *options), 1500 if options else 500)


class Latency:
    def setup(self):
        X, Y = make_multilabel(4000, random_state=0)
        self.model, self.query = StructuredPredictor(Multilabel()).fit(X, Y), X[:1]
        self.model.predict(self.query)

    def time_one_query(self):
        self.model.predict(self.query)

    def timeraw_import_and_first_fit(self):
        return """
        from structkit import StructuredPredictor, datasets, spaces
        StructuredPredictor(spaces.Multilabel()).fit(*datasets.make_multilabel(200, random_state=0))
        """
