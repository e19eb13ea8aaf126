"""Saving and loading against pickle: one model at three sizes, then a model of each space and regressor."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

from structkit import load, save
from structkit.regressors import NadarayaWatson

from ..benchmarks import _regressors, _spaces
from ..benchmarks._data import F64, SIZES, data
from ._cells import Cell


def cells(subject, size, model):
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder) / "model", Path(folder) / "pickle"

        def dump():
            with theirs.open("wb") as file:
                pickle.dump(model, file, protocol=5)

        def read():
            with theirs.open("rb") as file:
                return pickle.load(file)

        save(model, ours), dump()
        megabytes = ours.stat().st_size / 1e6
        shape = f"{megabytes:.1f} MB" if megabytes >= 0.1 else f"{1000 * megabytes:.0f} kB"
        yield Cell(subject, "save", size, shape, partial(save, model, ours), "pickle", dump)
        yield Cell(subject, "load", size, shape, partial(load, ours), "pickle", read)


def of_size(size):
    X, T, _, _ = data({"small": 90, "usual": 900, "large": 9000}[size], 1100, 30, 1, F64)
    return cells("Model file", size, NadarayaWatson().fit(X, T))


def of_space(name):
    task = _spaces.Task(name, "usual")
    return cells(name, "usual", task.model.fit(task.X, task.Y))


def of_regressor(name):
    build, shapes = _regressors.SUBJECTS[name]
    n, d, r, storage = shapes["usual"][0]
    return cells(name, "usual", build(n, d).fit(*data(n, d, r, 1, storage)[:2]))


GROUPS = {f"files {size}": partial(of_size, size) for size in SIZES}
# A Manifold holds functions, which a model file does not.
GROUPS |= {f"files of {name}": partial(of_space, name) for name in _spaces.SUBJECTS if name != "Manifold"}
GROUPS |= {f"files of {name}": partial(of_regressor, name) for name in _regressors.SUBJECTS}
