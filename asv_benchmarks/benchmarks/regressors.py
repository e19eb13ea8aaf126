"""Whole jobs with the default regressor: an output kernel, a search, one query and a cold start."""

from sklearn.base import clone

from structkit import StructuredPredictor, StructuredPredictorCV, regressors
from structkit.datasets import make_multilabel
from structkit.kernels import Gaussian
from structkit.spaces import Multilabel, Objects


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
