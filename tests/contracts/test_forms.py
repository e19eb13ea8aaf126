"""Data as users hold it gives the result of clean data, in every estimator and every space."""

from collections import defaultdict
from functools import cache, partial

import model_zoo as zoo
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from structkit import ConformalPredictor, SequenceTagger, StructuredPredictor, StructuredPredictorCV, ensemble
from structkit._backend._batches import dense
from structkit.regressors import KernelRidge, LinearRidge
from structkit.spaces import Multiclass, Multilabel, Sequences


def names(table):
    # Not in alphabetical order, so that sorting them would show.
    return [f"c{99 - column}" for column in range(table.shape[1])]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def pandas_frame(table):
    # The index runs backwards, so that a row's label is not its position.
    index = np.arange(len(table))[::-1]
    return pd.Series(table, index) if table.ndim == 1 else pd.DataFrame(table, index, names(table))


def polars_frame(table):
    return pl.Series(table) if table.ndim == 1 else pl.DataFrame(table, names(table), orient="row")


def unsorted_with_duplicates(table):
    """Each entry as two halves, which SciPy reads as their sum."""
    halves = sparse.csr_array(np.hstack([table[:, ::-1], table[:, ::-1]]) / 2)
    return sparse.csr_array((halves.data, (-1 - halves.indices) % table.shape[1], halves.indptr), table.shape)


LAYOUTS = {
    "list": np.ndarray.tolist,
    "list of arrays": list,
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "object": partial(np.asarray, dtype=object),
}
DTYPES = {
    code: partial(np.asarray, dtype=code)
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "g", ">i4", ">f8")
}
FRAMES = {
    "pandas": pandas_frame,
    "pandas nullable": lambda table: pandas_frame(table).convert_dtypes(),
    "polars": polars_frame,
}
SPARSE = {
    kind: getattr(sparse, kind)
    for layout in ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")
    for kind in (f"{layout}_array", f"{layout}_matrix")
} | {"csr with duplicates": unsorted_with_duplicates}
FORMS = LAYOUTS | DTYPES | FRAMES | SPARSE

ridge = partial(KernelRidge, reg=1e-2)
GRID = {"regressor__reg": [1e-2, 1.0]}
WRAPPERS = {
    "predictor": lambda space: StructuredPredictor(space),
    "search": lambda space: StructuredPredictorCV(space, param_grid=GRID),
    "search with folds": lambda space: StructuredPredictorCV(space, LinearRidge(), GRID, cv=2),
    "conformal": lambda space: ConformalPredictor(StructuredPredictor(space), 0.7),
    "experts": lambda space: make_pipeline(
        ensemble.Experts([StructuredPredictor(space, regressor) for regressor in (ridge(), LinearRidge())], cv=2),
        ensemble.WMWP(),
    ),
}
TAGGERS = {
    "tagger": SequenceTagger(ridge(), window=1, order=1),
    "per position": ensemble.PerPosition(StructuredPredictor(Multiclass())),
    "conformal": ConformalPredictor(SequenceTagger(ridge(), window=0, order=0), 0.5),
}
ENSEMBLES = {
    "wmwp": ensemble.WMWP(),
    "weighted majority": ensemble.WeightedMajority(),
    "perturbed leader": ensemble.PerturbedLeader(),
    "boost": ensemble.ESPBoost(5),
    "conformal": ConformalPredictor(ensemble.WMWP(), 0.7),
}


@cache
def data(is_binary):
    """Features whose squares overflow the small dtypes, or else bits; and three labels."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 128, (24, 9)) * (rng.random((24, 9)) < 0.7)
    return (X > 50 if is_binary else X).astype(float), (X[:, :3] + X[:, 3:6] > 80).astype(int)


def values(outputs):
    """Outputs as a plain array, whatever their container."""
    outputs = np.asarray(dense(outputs) if sparse.issparse(outputs) else outputs)
    return np.concatenate(outputs.tolist(), axis=None) if outputs.dtype == object else outputs.ravel()


def answers(model, X, Y):
    model = clone(model).fit(X, Y)
    found = [model.predict(X)]
    found += [model.predict_embedding(X)] if hasattr(model, "predict_embedding") else []
    found += [model.covers(X, Y), model.expected_loss(X)] if hasattr(model, "covers") else []
    found += [model.score(X, Y)] if hasattr(model, "score") else []
    return np.concatenate([values(part) for part in found]).astype(float)


def assert_alike(forms, answer):
    """``answer(form, is_binary)`` must not depend on the form."""
    expected, faults = cache(partial(answer, np.asarray)), defaultdict(list)
    for name, form in forms.items():
        try:
            assert_allclose(answer(form, name == "?"), expected(name == "?"), atol=1e-5)
        except Exception as error:
            faults[repr(error)].append(name)
    assert not faults, "\n".join(f"{forms}: {error}" for error, forms in faults.items())


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_tables_of_features_and_labels(wrapper):
    model = WRAPPERS[wrapper](Multilabel())
    assert_alike(FORMS, lambda form, is_binary: answers(model, *map(form, data(is_binary))))


@pytest.mark.parametrize("tagger", TAGGERS)
def test_sequences_of_features(tagger):
    def answer(form, is_binary):
        X, Y = (np.split(part, [2, 5, 6, 10, 13, 17, 21]) for part in data(is_binary))
        label_form = np.asarray if form in SPARSE.values() else form
        return answers(TAGGERS[tagger], list(map(form, X)), [label_form(rows[:, 0]) for rows in Y])

    # Each fit of a tagger tunes it, so the wrapper gets only the containers that it must cut up itself.
    containers = {name: FORMS[name] for name in ("list", "pandas", "polars", "coo_matrix")}
    assert_alike(containers if tagger == "conformal" else FORMS, answer)


@pytest.mark.parametrize("name", ENSEMBLES)
@pytest.mark.parametrize("positions", [0, slice(None)], ids=["one label", "three labels"])
def test_tables_of_experts(rng, name, positions):
    Y = data(True)[1]
    P = Y[:, None] ^ (rng.random((24, 4, 3)) < 0.3)
    P, Y = P[..., positions], Y[:, positions]

    def answer(form, _):
        is_sparse = form in SPARSE.values()
        table = P if P.ndim == 3 and (is_sparse or form in FRAMES.values()) else form(P)
        return answers(ENSEMBLES[name], table, Y if Y.ndim == 1 and is_sparse else form(Y))

    assert_alike(FORMS, answer)


# A restriction to the rows of a frame matches columns by name, so a renamed table is no other form of it.
NUMERIC = [case for case in zoo.every_space() if isinstance(case.values[1], np.ndarray) and case.id != "restricted"]


@pytest.mark.parametrize(("space", "Y"), NUMERIC)
def test_the_outputs_of_every_space(space, Y):
    X = data(False)[0][: zoo.N]
    with np.errstate(invalid="ignore"):
        forms = LAYOUTS | {code: form for code, form in DTYPES.items() if np.array_equal(form(Y), Y, equal_nan=True)}
    forms |= FRAMES if Y.ndim < 3 else {}
    if isinstance(space, Sequences):  # an absent entry could be the label 0 or the end of the sequence
        with pytest.raises(ValueError, match="sparse"):
            space.aggregate(sparse.csr_array(Y), np.ones((1, zoo.N)))
    elif Y.ndim == 2:
        forms |= {kind: SPARSE[kind] for kind in ("csr_array", "coo_matrix", "dok_array")}

    def answer(form, _):
        model = StructuredPredictor(space, ridge()).fit(X, form(Y))
        return np.r_[values(model.predict(X[:3])).astype(float), model.score(X[:3], form(Y[:3]))]

    assert_alike(forms, answer)


TEXT = {
    "list": np.ndarray.tolist,
    "array": np.asarray,
    "object": LAYOUTS["object"],
    "variable width": lambda labels: labels.astype(np.dtypes.StringDType()),
    "pandas": pandas_frame,
    "pandas categories": lambda labels: pandas_frame(labels).astype("category"),
    "polars": polars_frame,
    "polars categories": lambda labels: polars_frame(labels).cast(pl.Categorical),
}
WORDS = np.array(["no", "yes, é"])


@pytest.mark.parametrize("form", TEXT)
def test_text_labels_give_the_answers_of_their_codes(rng, form):
    (X, Y), text = data(False), lambda codes: TEXT[form](WORDS[codes])
    P, sentences = Y[:, :1] ^ (rng.random((24, 4)) < 0.3), np.split(X, 8)
    cases = [(wrap(Multiclass()), X, Y[:, 0], X, text(Y[:, 0])) for wrap in WRAPPERS.values()]
    cases += [(wrap(Sequences()), X, Y, X, text(Y)) for wrap in WRAPPERS.values()]
    cases += [(model, P, Y[:, 0], text(P), text(Y[:, 0])) for model in ENSEMBLES.values()]
    tags = np.split(Y[:, 0], 8)
    cases += [(model, sentences, tags, sentences, list(map(text, tags))) for model in TAGGERS.values()]
    for model, inputs, codes, given, labels in cases:
        expected = WORDS[values(clone(model).fit(inputs, codes).predict(inputs))]
        assert_array_equal(values(clone(model).fit(given, labels).predict(given)), expected, repr(model))


@pytest.mark.parametrize("frame", [pandas_frame, polars_frame])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_names_are_kept_and_checked(wrapper, frame):
    X, Y = map(frame, data(False))
    model = WRAPPERS[wrapper](Multilabel()).fit(X, Y)
    assert (list(model.feature_names_in_), model.n_features_in_) == (names(X), 9)
    predicted = model.predict(X)
    assert (type(predicted), list(predicted.columns)) == (type(Y), names(Y))
    assert model.score(X, Y[names(Y)[::-1]]) == model.score(X, Y)
    with pytest.raises(ValueError, match="order"):
        model.predict(X[names(X)[::-1]])
    with pytest.raises(ValueError, match="c99"):
        model.predict(X[names(X)[1:]])
    with pytest.raises(ValueError, match=r"c99|c96"):
        model.score(X, X[names(X)[1:4]] > 50)


@pytest.mark.parametrize("frame", [pandas_frame, polars_frame])
@pytest.mark.parametrize("tagger", TAGGERS)
def test_the_names_of_a_sequences_features_are_kept_and_checked(tagger, frame):
    X, Y = list(map(frame, np.split(data(False)[0], 8))), np.split(data(False)[1][:, 0], 8)
    model = clone(TAGGERS[tagger]).fit(X, Y)
    assert (list(model.feature_names_in_), model.n_features_in_) == (names(X[0]), 9)
    with pytest.raises(ValueError, match=r"order|columns"):
        model.predict([X[0][names(X[0])[::-1]]])


@pytest.mark.parametrize("frame", [pandas_frame, polars_frame])
@pytest.mark.parametrize("name", ENSEMBLES)
def test_experts_are_matched_by_name(rng, name, frame):
    y = data(False)[1][:, 0]
    P = frame(y[:, None] ^ (rng.random((24, 4)) < [0, 0.4, 0.5, 0.9]))
    model = clone(ENSEMBLES[name]).fit(P, y)
    assert (list(model.feature_names_in_), model.n_features_in_) == (names(P), 4)
    assert_array_equal(model.predict(P[names(P)[::-1]]), model.predict(P))
    with pytest.raises(ValueError, match="c99"):
        model.predict(P[names(P)[1:]])
