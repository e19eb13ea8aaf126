"""Fit on a Dask cluster. Give a scheduler's address, or none to start two workers on this machine."""

import sys

import dask.array as da
from distributed import Client, LocalCluster

from structkit import StructuredPredictor
from structkit.regressors import NystromRidge
from structkit.spaces import Multilabel

if __name__ == "__main__":
    local = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(sys.argv[1] if len(sys.argv) > 1 else LocalCluster(**local)):
        # A fit makes several passes, so keep the rows in the workers' memory if they fit.
        X = da.random.default_rng(0).normal(size=(100_000, 8), chunks=(25_000, 8)).persist()
        Y = da.sin(X[:, :4] + X[:, 4:]) > 0
        model = StructuredPredictor(Multilabel("hamming"), NystromRidge(n_centers=500, random_state=0)).fit(X, Y)
        predictions = model.predict(X)  # lazy
        print(f"Training Hamming loss: {(predictions != Y).mean().compute():.4f}")
