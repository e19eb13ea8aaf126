"""Tags beside logistic regression, and thousands of tags beside label trees."""

import gzip
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from joblib import cpu_count, parallel_config
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.model_selection import train_test_split
from sklearn.multiclass import OneVsRestClassifier

from structkit import StructuredPredictorCV
from structkit.datasets import load_multilabel
from structkit.spaces import Multilabel, PrecisionAtK

from ..benchmarks.job import Case
from .panel import Panel

_VALUES_OF_C = 0.1, 0.3, 1, 3, 10


def _probabilities(C, X, Y, queries):
    model = OneVsRestClassifier(LogisticRegression(C=C, solver="liblinear"), n_jobs=-1)
    with parallel_config("threading"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Label .* is present in all training examples")
        return model.fit(X, Y).predict_proba(queries)


def best_cut(Y, P):
    """The greatest micro F1 of ``P >= cut``, and that cut."""
    precision, recall, cuts = precision_recall_curve(Y.ravel(), P.ravel())
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-12))[:-1]
    return f1.max(), cuts[f1.argmax()]


def logistic(X, Y, queries):
    """A model per label. The penalty and the cut are the best on a quarter of the rows, and then all rows train."""
    rest, held, Y_rest, Y_held = train_test_split(X, Y, test_size=0.25, random_state=0)
    (_, cut), C = max((best_cut(Y_held, _probabilities(C, rest, Y_rest, held)), C) for C in _VALUES_OF_C)
    return _probabilities(C, X, Y, queries) >= cut


def _tags(name, folder: Path) -> Case:
    train, test = (load_multilabel(folder / name / f"{name}-{part}.arff") for part in ("train", "test"))
    X, Y, queries = train.data, train.target, test.data
    return Case(
        lambda: StructuredPredictorCV(Multilabel("micro_f1")).fit(X, Y).predict(queries),
        lambda: {"scikit-learn": partial(logistic, X, Y, queries)},
        lambda predicted: 1 - f1_score(test.target, predicted, average="micro"),
    )


def citeulike(folder):
    """21,944 training and 4,000 test articles as tf-idf, with the 8,311 tags that occur at least five times."""
    with gzip.open(folder / "xml-citeulike-t/mult.dat.gz", "rt") as file:
        cells = [(i, *map(int, cell.split(":"))) for i, line in enumerate(file) for cell in line.split()[1:]]
    rows, words, counts = np.array(cells, np.int32).T
    X = sparse.csr_matrix((counts.astype(float), (rows, words)))
    with gzip.open(folder / "xml-citeulike-t/tag-item.dat.gz", "rt") as file:
        tags = [rows for rows in (line.split()[1:] for line in file) if len(rows) >= 5]
    cells = np.array([(int(i), j) for j, rows in enumerate(tags) for i in rows], np.int32)
    Y = sparse.csr_matrix((np.ones(len(cells), np.int8), cells.T), (X.shape[0], len(tags)))
    order = np.random.default_rng(0).permutation(np.flatnonzero((Y.getnnz(1) > 0) & (X.getnnz(1) > 0)))
    train, test = order[4000:], order[:4000]
    X = TfidfTransformer().fit(X[train]).transform(X)
    return X[train], Y[train], X[test], Y[test]


def _many_tags(folder: Path) -> Case:
    X, Y, queries, truth = citeulike(folder)

    def ours():
        return StructuredPredictorCV(Multilabel(PrecisionAtK(5))).fit(X, Y).predict(queries).tolil().rows

    def napkinxc():
        from napkinxc.models import PLT

        with tempfile.TemporaryDirectory() as files:
            trees = PLT(files, ensemble=3, threads=cpu_count())
            trees.fit(X.astype(np.float32), [list(map(int, row)) for row in Y.tolil().rows])
            trees.load()
            return trees.predict(queries.astype(np.float32), top_k=5)

    def loss(lists):
        return 1 - np.mean([len({*true} & {*top}) / 5 for true, top in zip(truth.tolil().rows, lists, strict=True)])

    return Case(ours, lambda: {"napkinXC": napkinxc}, loss)


TAGS = Panel("Tags", "1 - micro F1", {name: partial(_tags, name) for name in ("scene", "yeast", "bibtex")})
MANY_TAGS = Panel("8,311 tags", "1 - precision at 5", {"citeulike-t": _many_tags})
