"""The time, peak memory and loss of every operation, for each space and regressor.

``STRUCTKIT_ASV_SIZES="small usual large"`` chooses the sizes. The default is ``usual``.
"""

import os
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

from structkit import IncompatibleError, StructuredPredictorCV, load, save
from structkit.spaces import Reals

from . import _regressors, _spaces
from ._data import data

SIZES = os.environ.get("STRUCTKIT_ASV_SIZES", "usual").split()
SHAPES = {
    f"{name}: {' '.join(map(str, shape))}": (build, shape)
    for name, (build, shapes) in _regressors.SUBJECTS.items()
    for size in SIZES
    for shape in shapes[size]
}
# A search tunes the first of these that its regressor has.
GRIDS = {
    "reg": [1e-5, 1e-3, 1e-1],
    "n_neighbors": [1, 3, 9, 27],
    "kernel__gamma": [1.0, 3.0, 10.0],
    "estimator__min_samples_leaf": [2, 8],
}


class _Operation:
    """``prepare`` gives the operation as a function of nothing, and the function that finds its result's loss."""

    timeout = 600

    def setup(self, *case):
        self.folder = tempfile.TemporaryDirectory()
        self.call, self.loss = self.prepare(*case)
        self.result = self.call()  # which also warms the JIT

    def teardown(self, *case):
        self.folder.cleanup()

    def with_file(self, operation, model, fitted_loss):
        path = Path(self.folder.name, "model")
        if operation == "save":
            return partial(save, model, path), lambda _: fitted_loss(load(path))
        save(model, path)
        return partial(load, path), fitted_loss

    def time_call(self, *case):
        self.call()

    def track_peak_memory(self, *case):
        """What the call allocates. A ``peakmem_`` benchmark would show the imports and the fit in ``setup``."""
        tracemalloc.start()
        self.call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    def track_loss(self, *case):
        return float(self.loss(self.result))

    track_peak_memory.unit, track_loss.unit = "bytes", "loss"


class Spaces(_Operation):
    param_names = ["space", "size", "operation"]
    params = [
        list(_spaces.SUBJECTS),
        SIZES,
        ["fit", "search", "predict", "top-k", "weights", "aggregate", "evaluate", "save", "load"],
    ]

    def prepare(self, name, size, operation):
        task = _spaces.Task(name, size)
        space, X, Y, Q, rows = task.space, task.X, task.Y, task.Q, task.searched_rows

        def fitted_loss(model):
            return task.loss(model.predict(Q))

        match operation:
            case "fit":
                return partial(task.model.fit, X, Y), fitted_loss
            case "search":
                return partial(task.search.fit, X[:rows], Y[:rows]), fitted_loss
            case "aggregate":
                weights = task.weights()
                return partial(space.aggregate, Y, weights), partial(task.weighted_risk, weights)
            case "evaluate":
                return partial(space.evaluate, *task.pair()), np.mean
        model = task.model.fit(X, Y)
        match operation:
            case "predict":
                return partial(model.predict, Q), task.loss
            case "top-k":
                return partial(model.predict_topk, Q, _spaces.TOP), task.last_listed
            case "weights":
                return partial(model.weights, Q), lambda weights: task.loss(space.aggregate(Y, weights))
        if name == "Manifold":
            raise NotImplementedError("A model file holds no functions.")
        return self.with_file(operation, model, fitted_loss)


class Regressors(_Operation):
    """A case is named by its rows, features, targets and storage. Top-k, aggregate and evaluate are a space's."""

    param_names = ["regressor", "operation"]
    params = [list(SHAPES), ["fit", "search", "predict", "weights", "save", "load"]]

    def prepare(self, case, operation):
        build, (n, d, r, storage) = SHAPES[case]
        model, (X, T, Q, truth) = build(n, d), data(n, d, r, min(n, 1000), storage)

        def error(G):
            return np.mean((G - truth[: len(G)]) ** 2)

        def fitted_error(model):
            return error(model.predict(Q))

        if operation == "fit":
            return partial(model.fit, X, T), fitted_error
        if operation == "search":
            key = next(key for key in GRIDS if key in model.get_params())
            search = StructuredPredictorCV(Reals(), model, {f"regressor__{key}": GRIDS[key]})
            return partial(search.fit, X[: n // 4], T[: n // 4]), fitted_error
        model.fit(X, T)
        if operation == "predict":
            return partial(model.predict, Q), error
        if operation == "weights":
            if not hasattr(model, "weights"):
                raise NotImplementedError("Its targets do not share weights.")
            try:
                model.weights(Q[:1])
            except IncompatibleError as refusal:  # it has too many rows to keep them
                raise NotImplementedError(refusal) from None
            return partial(model.weights, Q[:100]), lambda weights: error(weights @ T)
        return self.with_file(operation, model, fitted_error)
