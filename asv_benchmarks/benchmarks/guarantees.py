"""Conformal prediction and comparison constants."""

from structkit import ConformalPredictor, StructuredPredictor, theory
from structkit.datasets import make_multilabel, make_rankings
from structkit.spaces import Multilabel, Rankings


class Conformal:
    def setup(self):
        X, Y = make_rankings(2500)
        self.held_out, self.new = (X[500:1500], Y[500:1500]), (X[1500:], Y[1500:])
        fitted = StructuredPredictor(Rankings()).fit(X[:500], Y[:500])
        self.model = ConformalPredictor(fitted).calibrate(*self.held_out)

    def time_calibrate(self):
        self.model.calibrate(*self.held_out)

    def time_predict_set(self):
        self.model.predict_set(self.new[0][:200])

    def track_miscoverage(self):
        return 1 - self.model.covers(*self.new).mean()


class Constants:
    def setup(self):
        self.space = Multilabel("f1").fit(make_multilabel(2000, n_labels=200)[1])

    def time_comparison_constant(self):
        theory.comparison_constant(self.space)
