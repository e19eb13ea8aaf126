"""The vote, the forms of input, bad input, `Experts` and the heat map."""

import io
import pickle
import sys

import naive_ensemble as naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from structkit import SequenceTagger, StructuredPredictor
from structkit._backend._batches import object_array
from structkit._decoders.vote import first_equal
from structkit.datasets import make_multilabel
from structkit.ensemble import WMWP, ESPBoost, Experts, GraphWMWP, PerPosition, PerturbedLeader, WeightedMajority
from structkit.plot import plot_expert_weights
from structkit.regressors import KernelRidge
from structkit.spaces import Multilabel

MODELS = [WMWP(), WeightedMajority(), PerturbedLeader(), ESPBoost()]
P, Y = naive.random_experts(60, 4, 3)


@pytest.mark.parametrize("p", [1, 2, 7, 32, 33, 200])
@pytest.mark.parametrize("n_labels", [2, 1000])
def test_vote_equals_counting(p, n_labels):
    random = np.random.default_rng(p)
    table = random.integers(-1, n_labels, (45, p, 5))
    table[0] = -1
    rows, truth = naive.cut_ragged(table, table[:, 0] % 2, random.integers(0, 6, 45))
    model = WMWP(abstain=-1).fit(rows, truth)
    model._vote_weights = random.integers(0, 3, (5, p)).astype(float)  # many ties and zeros
    assert list(model.predict(rows)) == naive.vote(rows, model._vote_weights, -1)


def test_an_abstention_by_nan_leaves_integers_as_they_are():
    rows = [[[1, 2], [np.nan, 2]]] * 3
    assert WMWP().fit(rows, [[1, 2]] * 3).predict(rows).dtype.kind == "i"


def test_first_equal_outgrows_its_table():
    words = np.random.default_rng(0).integers(0, 60, (9000, 2), dtype=np.uint32)
    _, first, inverse = np.unique(words, axis=0, return_index=True, return_inverse=True)
    assert_array_equal(first_equal(words), first[inverse.ravel()])


# Three labels, an abstention, and the value of abstain that says so.
ALPHABETS = [
    (np.array([0, 1, -128, -1], dtype=np.int8), -1),
    (np.array([0, 1, 300, 7], dtype=">i2"), 7),
    (np.array([2**64 - 1, 2**64 - 2, 0, 5], dtype=np.uint64), 5),
    (np.array([0.0, 0.5, -1, np.nan], dtype=np.float32), None),
    (np.array([0.0, 0.5, 2, -1]), -1),
    (np.array(["a", "b", "é", "?"]), "?"),
    (np.array(["NOUN", "NOUNS", "VERB", ""]), ""),
    (np.array([b"abc", b"abd", b"x", b"-"]), b"-"),
    (np.array(["2020", "2021", "2022", "NaT"], dtype="datetime64[D]"), None),
    (object_array([1, "1", frozenset({1}), None]), None),
    (object_array(["x", ("x",), 2.5, pd.NA]), None),
]


@pytest.mark.parametrize(("alphabet", "abstain"), ALPHABETS)
@pytest.mark.parametrize("model", MODELS)
def test_labels_of_any_type(model, alphabet, abstain):
    codes = P.copy()
    codes[::2, 0] = 3
    expected, model = clone(model).set_params(abstain=3).fit(codes, Y), clone(model).set_params(abstain=abstain)
    for table, truth in ((alphabet[codes], alphabet[Y]), (alphabet[codes].tolist(), alphabet[Y].tolist())):
        assert_allclose(model.fit(table, truth).weights_, expected.weights_)
        assert model.predict(table).tolist() == alphabet[expected.predict(codes)].tolist()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("table", "truth"),
    [
        (np.asfortranarray(P), np.asfortranarray(Y)),
        (read_only(P), read_only(Y)),
        (P.astype(np.uint8), Y),
        (np.where(P == 0, -0.0, P), Y.astype(np.int16)),
        (P.astype(object), sparse.coo_array(Y)),
        (list(P), pd.DataFrame(Y)),
        ([list(row) for row in P], pl.DataFrame(Y)),
        (tuple(tuple(map(tuple, row)) for row in P.tolist()), pd.Series(Y.tolist(), index=range(60, 0, -1))),
        (np.ma.masked_array(P), list(Y)),
        (pd.DataFrame({j: P[:, j].tolist() for j in range(4)}), Y),
        (pl.DataFrame({str(j): P[:, j].tolist() for j in range(4)}), pl.Series(Y.tolist())),
    ],
)
def test_containers_give_the_same_result(table, truth):
    expected, model = WMWP().fit(P, Y), WMWP().fit(table, truth)
    assert_array_equal(model.weights_, expected.weights_)
    assert np.asarray(model.predict(table)).tolist() == expected.predict(P).tolist()


def test_a_true_label_outside_the_experts_dtype_does_not_wrap():
    assert WMWP().fit(np.zeros((2, 2, 1), np.uint8), [[256], [256]]).expert_losses_.min() == 1


@pytest.mark.parametrize("model", MODELS)
def test_cost_matrices_find_their_labels(model):
    costs, names, order = np.array([[0, 1, 4], [2, 0, 1], [3, 0.5, 0]]), np.array(["low", "mid", "high"]), [2, 0, 1]
    expected, frame = clone(model).set_params(loss=costs).fit(P, Y), pd.DataFrame(costs, names, names)
    for options in (
        {"loss": costs, "labels": names},
        {"loss": costs[np.ix_(order, order)].tolist()},  # sorted
        {"loss": [costs] * 3, "labels": names},
        {"loss": frame},
        {"loss": frame.iloc[order]},
    ):
        named = clone(model).set_params(**options).fit(names[P], names[Y])
        assert_allclose(named.weights_, expected.weights_)
        assert named.score(names[P], names[Y]) == pytest.approx(expected.score(P, Y))


def test_ways_to_abstain():
    silent = np.zeros(P.shape, dtype=bool)
    silent[::3, 1] = True
    whole = [[None if row % 3 == 0 and j == 1 else run for j, run in enumerate(runs)] for row, runs in enumerate(P)]
    expected = WMWP(abstain=-1).fit(np.where(silent, -1, P), Y)
    for table in (np.ma.masked_array(P, silent), np.where(silent, np.nan, P), whole):
        assert_array_equal(WMWP().fit(table, Y).weights_, expected.weights_)
    assert expected.predict([[[1, None, 2]] * 4]).tolist() == [[1, None, 2]]
    assert expected.score([[[1, None, 2]] * 4], [[1, 1, 2]]) == pytest.approx(-1 / 3)


def test_one_label_per_row_and_named_columns():
    frame = pd.DataFrame({"bad": ["cat", "cat", "cat"], "good": ["dog", "cat", "owl"]})
    model = WMWP().fit(frame, frame["good"])
    assert model.predict(frame[["good", "bad"]]).tolist() == ["dog", "cat", "owl"]
    assert model.predict([["cat", "owl"]]).tolist() == ["owl"]


@pytest.mark.parametrize("model", MODELS)
def test_longer_rows_than_in_training_go_to_the_best_expert(model):
    model = clone(model).fit([[[0], [0], [1]], [[0, 0], [0, 0], [1, 1]]] * 20, [[1], [1, 1]] * 20)
    predicted = model.predict([[[5] * 4, [5] * 4, [6] * 4]])
    assert (predicted.shape, predicted[0]) == ((1,), [6] * 4)
    assert list(model.predict([[[], [], []]])) == [[]]


@pytest.mark.parametrize(
    ("options", "table", "truth", "message"),
    [
        ({}, P, Y[:-1], "Y has 59 rows, but P has 60"),
        ({}, P.transpose(1, 0, 2), Y, "along axis 1"),
        ({}, P, Y[:, :2], "Y row 0 has 2 labels"),
        ({}, [[[1], [1]], [[1, 2], [1]]], [[1], [1, 2]], "row 1: expert 1 has 1 labels"),
        ({}, [[[1], [1]], [[1]]], [[1], [1]], "row 1 has 1 experts"),
        ({}, [[[1], [1]], [[1], 1]], [[1], [1]], "row 1: expert 1 has 1, not a list"),
        ({}, [[["a", "b"]]], ["ab"], r"list\(text\)"),
        ({}, [[[{1}], [{1}]]], [[1]], "hashable"),
        ({}, P, np.where(np.arange(60)[:, None] == 7, np.nan, Y), "Y row 7 has a missing label"),
        ({}, P.astype(str), Y, "Expert 0 gives text"),
        ({}, [[[1], ["1"]]], [[1]], "Expert 1 gives text"),
        ({}, P.astype("S1"), Y.astype(str), "Expert 0 gives bytes"),
        ({}, [], [], "no rows"),
        ({}, P[:, :0], Y, "none empty"),
        ({}, P, None, "requires y"),
        ({"abstain": 2}, P, Y, "mark given as abstain"),
        ({"loss": "edit"}, P, Y, "loss must be"),
        ({"loss": [1, 1]}, P, Y, "3 positions, but loss has 2"),
        ({"loss": [1, 1, 1, 1]}, P, Y, "3 positions, but loss has 4"),
        ({"loss": [1, -1, 1]}, P, Y, "at least 0"),
        ({"loss": lambda true, predicted: abs(true - predicted)}, P, Y, r"in row \d+, but must lie in"),
        ({"loss": 1 - np.eye(2)}, P, Y, "2 rows, but there are 3 labels"),
        ({"loss": 1 - np.eye(2), "labels": [0, 1]}, P, Y, "label 2 has no row"),
        ({"labels": [0, 1, 2]}, P, Y, "Leave labels out"),
    ],
)
@pytest.mark.parametrize("model", [WMWP(), ESPBoost()])
def test_bad_input_is_named_and_leaves_the_model_whole(model, options, table, truth, message):
    model = clone(model).fit(P, Y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(table, truth)
    model.set_params(loss="hamming", labels=None, abstain=None)
    assert_array_equal(model.predict(P), pickle.loads(before).predict(P))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (WMWP(0), "beta"),
        (WMWP(1.5), "beta"),
        (WMWP(conversion="best"), "conversion"),
        (WMWP(delta=0), "delta"),
        (PerturbedLeader(-1), "epsilon"),
        (ESPBoost(0), "n_rounds"),
        (GraphWMWP([]), "one source"),
        (GraphWMWP([(0, 1, 0, [0, 1, 2]), (1, 0, 0, [])]), "cycle"),
        (GraphWMWP([(0, 1, 0, [0, 1, 2]), (0, 2, 0, [0, 1, 2])]), "one sink"),
        (GraphWMWP([(0, 1, 0, [0, 1, 2]), (0, 1, 1, [0, 1])]), r"edges\[1\] repeats or skips"),
        (GraphWMWP([(0, 1, 0, [0, 1]), (1, 2, 1, [1, 2])]), r"edges\[1\] repeats or skips"),
        (GraphWMWP([(0, 1, 0, [0, 2])]), "position 1"),
        (GraphWMWP([(0, 1, 4, [0, 1, 2])]), "only 4 experts"),
    ],
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(P, Y)


def test_later_data_must_match():
    with pytest.raises(NotFittedError):
        ESPBoost().staged_predict(P)
    with pytest.raises(ValueError, match="more than once"):
        WMWP(conversion="cv").partial_fit(P, Y)
    model = WMWP(loss=lambda true, predicted: abs(true - predicted) / 2).fit(P, Y)
    for table, truth, message in (
        (P[:, :3], Y, "expert 3 is missing"),
        (P[:, [0, 1, 2, 3, 0]], Y, "expert 4 is new"),
        (P[:, :, :2], Y[:, :2], "row 0 has 2 positions"),
        (P[0], Y[0], r"For one row, give \[row\]"),
        (P, Y + 9, "must lie in"),
    ):
        for method in (model.score, model.partial_fit):
            with pytest.raises(ValueError, match=message):
                method(table, truth)
    assert_allclose(model.partial_fit(P, Y).weights_, clone(model).fit([*P, *P], [*Y, *Y]).weights_)
    with pytest.raises(ValueError, match="largest cost in loss has changed"):
        model.set_params(loss=[1, 1, 5]).partial_fit(P, Y)
    with pytest.raises(ValueError, match="rate has changed"):
        model.set_params(beta=0.5).partial_fit(P, Y)


X, LABELS = make_multilabel(150, 4, 3)


def test_experts_predict_out_of_fold():
    noise = np.random.default_rng(0).integers(2, size=LABELS.shape)
    experts, memoriser = Experts([("a", KNeighborsClassifier(1)), ("b", RidgeClassifier())]), KNeighborsClassifier(1)
    table = experts.fit_transform(X, noise)
    assert_array_equal(table[:, 0], cross_val_predict(memoriser, X, noise, cv=KFold(5, shuffle=True, random_state=0)))
    assert_array_equal(experts.transform(X)[:, 0], noise)
    twice = np.repeat(X, 2, axis=0), np.repeat(noise, 2, axis=0)
    grouped = experts.set_params(cv=GroupKFold(3)).fit_transform(*twice, groups=np.arange(300) // 2)
    assert (grouped[:, 0] != twice[1]).mean() > 0.4


@pytest.mark.parametrize("model", [*MODELS, GraphWMWP([(0, 1, j, [0, 1, 2]) for j in range(2)])])
def test_pipeline_search_clone_and_pickle(model):
    experts = Experts({"near": KNeighborsClassifier(), "linear": RidgeClassifier()}, cv=2)
    search = GridSearchCV(make_pipeline(experts, model), {"experts__near__n_neighbors": [35, 3]}, cv=2).fit(X, LABELS)
    assert search.best_params_ == {"experts__near__n_neighbors": 3}
    assert experts.estimators["near"].n_neighbors == 5
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_fitted_experts_are_neither_retrained_nor_reused_unasked():
    fitted = DecisionTreeClassifier(random_state=0).fit(X[:50], LABELS[:50])
    with pytest.raises(ValueError, match="'tree' is already fitted"):
        clone(Experts([("tree", fitted)])).fit(X, LABELS)
    for experts in (
        Experts([fitted], prefit=True),
        Experts([("tree", fitted), RidgeClassifier()], prefit=["tree"]),
        Experts([FrozenEstimator(fitted)]),
        Experts([fitted.predict]),
    ):
        assert_array_equal(clone(experts).fit_transform(X[50:], LABELS[50:])[:, 0], fitted.predict(X[50:]))
    assert_array_equal(Experts([fitted], prefit=False).fit(X, LABELS).transform(X)[:, 0], LABELS)
    with pytest.raises(ValueError, match="cannot be tuned"):
        Experts([("tree", fitted)], prefit=True).set_params(tree__max_depth=1)
    assert fitted.max_depth is None


def test_precomputed_kernels_and_single_labels():
    names = np.array(["no", "yes"])[LABELS[:, 0]]
    named, given = (make_pipeline(Experts([SVC(kernel=k)], cv=2), WMWP()) for k in ("linear", "precomputed"))
    assert_array_equal(cross_val_predict(given, X @ X.T, names, cv=2), cross_val_predict(named, X, names, cv=2))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, np.ndarray.tolist])
def test_ragged_taggers_in_cross_validation(container):
    cuts = np.cumsum([2] * 40 + [1, 3] * 17)
    sequences = [container(part) for part in np.split(X, cuts)]
    tags = object_array(part.tolist() for part in np.split(np.where(X[:, 0] > 0, "up", "down"), cuts))
    experts = Experts([PerPosition(RidgeClassifier()), PerPosition(DecisionTreeClassifier(random_state=0))], cv=2)
    predicted = cross_val_predict(make_pipeline(experts, WMWP()), sequences, tags, cv=2)
    assert list(map(len, predicted)) == list(map(len, tags))
    assert (np.concatenate(predicted) == np.concatenate(tags)).mean() > 0.9


def test_our_estimators_do_not_leak():
    random = np.random.default_rng(0)
    sequences, noise = random.normal(size=(60, 3, 30)), random.integers(2, size=(60, 3))
    for expert, inputs in (
        (StructuredPredictor(Multilabel(), KernelRidge(reg=1e-9)), sequences[:, 0]),
        (SequenceTagger(), sequences),
    ):
        model = make_pipeline(Experts([expert], cv=2), WMWP()).fit(inputs, noise)
        assert model[-1].expert_losses_.mean() > 0.35 > -model.score(inputs, noise)
        with pytest.raises(ValueError, match="already fitted"):
            Experts(model[0].estimators_).fit(inputs, noise)


def test_sparse_labels_and_one_column_of_labels():
    experts = Experts([StructuredPredictor(Multilabel()), KNeighborsClassifier()], cv=2)
    dense, compressed = (make_pipeline(clone(experts), WMWP()).fit(X, y) for y in (LABELS, sparse.csr_array(LABELS)))
    assert_array_equal(compressed.predict(X), dense.predict(X))
    with pytest.raises(MemoryError, match="It is dense"):
        experts.fit_transform(X, sparse.csr_array((150, 10**12)))
    experts = Experts([StructuredPredictor(Multilabel()), DecisionTreeClassifier()], cv=2)
    assert make_pipeline(experts, WMWP()).fit(X, LABELS[:, :1]).predict(X).shape == (150, 1)


def test_the_form_of_the_output_follows_the_training_lengths():
    # Some taggers return a 2-D array whenever a batch's rows have one length, and others never do.
    ragged = WMWP().fit([[[0], [1]], [[0, 0], [1, 1]]], [[1], [1, 1]]).predict(np.ones((1, 2, 2), dtype=int))
    assert (ragged.shape, ragged[0]) == ((1,), [1, 1])
    model = make_pipeline(Experts([PerPosition(RidgeClassifier())], cv=2), WMWP())
    assert model.fit(X.reshape(50, 3, 4), pd.DataFrame(LABELS[:50])).predict(X.reshape(50, 3, 4)).shape == (50, 3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_per_position_keeps_column_names_and_takes_empty_sequences(frame):
    sequences = [frame({"size": [0, 9], "other": [5, 5]}), frame({"size": [1], "other": [5]})]
    tagger = PerPosition(DecisionTreeClassifier()).fit(sequences, [["low", "high"], ["low"]])
    assert tagger.estimator_.feature_names_in_.tolist() == ["size", "other"]
    assert list(tagger.predict(sequences)) == [["low", "high"], ["low"]]
    assert list(tagger.predict([sequences[0][:0]])) == [[]]
    with pytest.raises(ValueError, match="Y row 0 is 1, but must have one label for each of 2"):
        tagger.fit(sequences, [1, 0])


def test_experts_that_disagree_on_a_length_are_named():
    with pytest.raises(ValueError, match=r"row 0 .*'short': 2, 'long': 3"):
        Experts({"short": lambda X: X[:, :2], "long": lambda X: X[:, :3]}).fit_transform(X)


@pytest.mark.parametrize("model", MODELS)
def test_heat_map_shows_shares_and_plain_text(model):
    names = [r"$\oops$", "cost_$1_$2"]
    experts = Experts(list(zip(names, [KNeighborsClassifier(), RidgeClassifier()], strict=True)), cv=2)
    pipeline, ax = make_pipeline(experts, clone(model)).fit(X, LABELS), Figure().add_subplot()
    assert plot_expert_weights(pipeline, position_names=["$^$", "b", "c"], ax=ax) is ax
    ax.figure.savefig(io.BytesIO(), dpi=20)  # fails if a name is parsed as mathematics
    assert [label.get_text() for label in ax.get_yticklabels()] == names
    assert_array_equal(ax.images[0].get_array().argmax(axis=0), pipeline[-1].winners_)
    assert_allclose(ax.images[0].get_array().sum(axis=0), 1)
    with pytest.raises(ValueError, match="expert_names has 1 names"):
        plot_expert_weights(pipeline, expert_names=["one"])


def test_plot_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        plot_expert_weights(WMWP().fit(P, Y))
