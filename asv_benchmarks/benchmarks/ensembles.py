"""Ensembles of path experts, and the table reader."""

import tempfile
from pathlib import Path

import numpy as np

from structkit.datasets import load_usps, make_ads
from structkit.ensemble import WMWP, ESPBoost


class Ensembles:
    params = [["WMWP", "ESPBoost"]]
    param_names = ["model"]

    def setup(self, model):
        random = np.random.default_rng(0)
        self.Y = random.integers(26, size=(20_000, 50), dtype=np.int32)
        right = random.random((20_000, 10, 50), dtype=np.float32) < random.uniform(0.55, 0.8, (10, 50))
        self.P = np.where(right, self.Y[:, None], random.integers(26, size=right.shape, dtype=np.int32))
        self.model = (WMWP() if model == "WMWP" else ESPBoost(8)).fit(self.P, self.Y)

    def time_fit(self, model):
        self.model.fit(self.P, self.Y)

    def time_predict(self, model):
        self.model.predict(self.P)


class Streams:
    def setup(self):
        self.P, self.Y = make_ads(3, 2000)

    def time_row_by_row(self):
        model = WMWP()
        for row in range(300):
            model.partial_fit(self.P[row : row + 1], self.Y[row : row + 1])

    def peakmem_a_million_rows(self):
        model = WMWP()
        for _ in range(500):
            model.partial_fit(self.P, self.Y)

    def track_hamming_loss(self):
        return -WMWP().fit(self.P[:200], self.Y[:200]).score(self.P[200:], self.Y[200:])


class Reading:
    def setup(self):
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "digits.txt"
        pixels = np.random.default_rng(0).uniform(-1, 1, (1000, 256))
        np.savetxt(self.path, np.column_stack([np.arange(1000) % 10, pixels]), fmt="%.3f")

    def teardown(self):
        self.folder.cleanup()

    def time_load_usps(self):
        load_usps(self.path)
