"""Conformal prediction, comparison constants and model files."""

import tempfile
from pathlib import Path

import numpy as np

from structkit import StructuredPredictor, theory
from structkit._conformal import ConformalPredictor
from structkit.datasets import make_multilabel, make_rankings
from structkit.io import load, save
from structkit.regressors import KernelRidge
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


class ModelFiles:
    def setup(self):
        rng = np.random.default_rng(0)
        self.folder = tempfile.TemporaryDirectory()
        self.model = KernelRidge().fit(rng.random((500, 10_000)), rng.random(500))
        self.path = Path(self.folder.name, "model")
        save(self.model, self.path)

    def teardown(self):
        self.folder.cleanup()

    def time_save(self):
        save(self.model, self.path)

    def time_load(self):
        load(self.path)

    def peakmem_load(self):
        load(self.path)
