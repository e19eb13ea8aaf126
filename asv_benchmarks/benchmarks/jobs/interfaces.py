"""Frames, sets, files and Dask."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import arff
from sklearn.preprocessing import MultiLabelBinarizer

from structkit import StructuredPredictor, datasets, spaces
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge

from .. import data
from ..cases import fit_and_predict
from ..job import Case, Job
from ..peers import discrete, orders
from ..peers.plain import Plain

FEATURES, LABELS, QUERIES, PENALTY = 40, 30, 1000, 1e-3
ABOUT = f"d = {FEATURES}, {LABELS} labels, {QUERIES} queries"
NAMES = np.array([f"c{j:02}" for j in range(max(FEATURES, LABELS))])


def _model(space):
    return StructuredPredictor(space, KernelRidge(Gaussian(data.GAMMA), reg=PENALTY))


def _tags(n):
    X, S, Q, held_out = data.regression(n, FEATURES, LABELS, QUERIES)
    return X, data.label_sets(S), Q, data.label_sets(held_out)


def _ours(X, Y, Q):
    return fit_and_predict(_model(spaces.Multilabel()), X, Y, Q)


def _peer(X, Y, Q):
    return Plain(discrete.label_sets, None, PENALTY).fit(np.asarray(X), np.asarray(Y)).predict(np.asarray(Q))


def _in_and_out(n, wrap, is_lazy=False):
    """Both sides get ``wrap`` of each array, and answer alike or, if that is lazy, in memory."""
    *arrays, truth = _tags(n)
    given, ours, theirs = list(map(wrap, arrays)), *((np.asarray, np.asarray) if is_lazy else (lambda Z: Z, wrap))
    peers = {"scikit-learn": lambda: theirs(_peer(*given))}
    return Case(lambda: ours(_ours(*given)), lambda: peers, lambda Z: np.mean(np.asarray(Z) != truth))


def pandas_frames(n):
    return _in_and_out(n, lambda A: pd.DataFrame(A, columns=NAMES[: A.shape[1]]))


def polars_frames(n):
    import polars

    return _in_and_out(n, lambda A: polars.DataFrame(A, NAMES[: A.shape[1]].tolist(), orient="row"))


def dask_arrays(n):
    import dask.array

    return _in_and_out(n, lambda A: dask.array.from_array(A, (len(A) // 4, -1)), is_lazy=True)


def sets_of_tags(n):
    X, Y, Q, truth = _tags(n)
    Y, truth = ([set(NAMES[:LABELS][row].tolist()) for row in rows] for rows in (Y, truth))

    def binarized():
        binarizer = MultiLabelBinarizer()
        return binarizer.inverse_transform(_peer(X, binarizer.fit_transform(Y), Q))

    def loss(Z):
        return np.mean([len(true ^ set(found)) for true, found in zip(truth, Z, strict=True)]) / LABELS

    return Case(lambda: _ours(X, Y, Q), lambda: {"scikit-learn": binarized}, loss)


def arff_file(n):
    X, Y, Q, truth = _tags(n)
    kinds = ["numeric"] * FEATURES + ["{0,1}"] * LABELS
    header = [f"@relation 'tags: -C -{LABELS}'", *(f"@attribute a{j} {kind}" for j, kind in enumerate(kinds)), "@data"]
    folder = tempfile.TemporaryDirectory()  # which lasts as long as the calls that name it
    table = np.block([[X, Y], [Q, truth]])
    np.savetxt(Path(folder.name, "tags.arff"), table, "%.6g", ",", header="\n".join(header), comments="")

    def ours():
        read = datasets.load_multilabel(Path(folder.name, "tags.arff"))
        return _ours(read.data[:n], read.target[:n], read.data[n:])

    def with_scipy():
        rows, about = arff.loadarff(Path(folder.name, "tags.arff"))
        columns = [rows[name] for name in about.names()]
        features, labels = np.column_stack(columns[:FEATURES]), np.column_stack(columns[FEATURES:]) == b"1"
        return _peer(features[:n], labels[:n], features[n:])

    return Case(ours, lambda: {"`scipy.io.arff` and scikit-learn": with_scipy}, lambda Z: np.mean(truth != Z))


def csv_file(n):
    X, S, Q, held_out = data.regression(n, FEATURES, 6, QUERIES)
    orderings = list(map(">".join, NAMES[np.vstack([S, held_out]).argsort(axis=1)]))
    folder, space = tempfile.TemporaryDirectory(), spaces.Rankings()
    frame = pd.DataFrame(np.vstack([X, Q]), columns=NAMES[:FEATURES]).assign(ranking=orderings)
    frame.to_csv(Path(folder.name, "rankings.csv"), index=False, float_format="%.6g")

    def ours():
        read = datasets.load_label_ranking(Path(folder.name, "rankings.csv"))
        return fit_and_predict(_model(space), read.data[:n], read.target[:n], read.data[n:])

    def with_pandas():
        table = pd.read_csv(Path(folder.name, "rankings.csv"))
        ranks = np.array([ordering.split(">") for ordering in table.pop("ranking")]).argsort(axis=1) + 1
        features = table.to_numpy()
        return Plain(orders.pair_orders, None, PENALTY).fit(features[:n], ranks[:n]).predict(features[n:])

    peers = {"`pandas.read_csv` and scikit-learn": with_pandas}
    return Case(ours, lambda: peers, lambda Z: space.evaluate(data.ranks(held_out), Z).mean())


JOBS = [
    Job("pandas in and out", ABOUT, 500, pandas_frames),
    Job("polars in and out", ABOUT, 500, polars_frames),
    Job("Sets of tags in and out", ABOUT, 500, sets_of_tags),
    Job("Dask arrays in", f"4 chunks, {ABOUT}", 500, dask_arrays),
    Job("From an ARFF file", ABOUT, 500, arff_file),
    Job("From a CSV file", f"d = {FEATURES}, rankings of 6 items, {QUERIES} queries", 500, csv_file),
]
