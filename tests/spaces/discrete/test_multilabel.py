import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from naive_discrete import assert_equals_enumeration, f_beta, jaccard, risks, signed_weights, subsets
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from structkit import StructuredPredictor
from structkit.spaces import FBeta, Multilabel, Objects, PrecisionAtK, Product, Restricted, Tabulated

LOSSES = ["hamming", "f1", "exact", "jaccard"]
ROWS = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1], [1, 0, 1]])
NAMES = ["x", "b", "m"]


def random_sets(rng, n, labels):
    return [{label for label in labels if rng.random() < density} for density in rng.random(n) * 0.8]


def three_per_row(rng, n, m):
    indices = np.sort(rng.choice(m, (n, 3), replace=False), axis=1).ravel()
    return sparse.csr_array((np.ones(3 * n), indices, np.arange(0, 3 * n + 1, 3)), shape=(n, m))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("loss", "naive"),
    [
        ("hamming", lambda true, predicted: len(true ^ predicted) / 7),
        ("f1", f_beta),
        (FBeta(0.3), lambda true, predicted: f_beta(true, predicted, 0.3)),
        (FBeta(2.5), lambda true, predicted: f_beta(true, predicted, 2.5)),
        ("exact", lambda true, predicted: true != predicted),
        ("jaccard", jaccard),
    ],
)
def test_equals_enumeration(loss, naive, seed):
    rng = np.random.default_rng(seed)
    Y = random_sets(rng, 12, "acdfg") + [set()] * (seed % 2)
    space = Multilabel(loss, labels=list("abcdefg"))
    assert_equals_enumeration(space, naive, Y, subsets("abcdefg"), signed_weights(rng, 40, len(Y)))


@pytest.mark.parametrize("k", [1, 3, 6])
def test_precision_at_k_equals_enumeration(k):
    rng = np.random.default_rng(k)
    assert_equals_enumeration(
        Multilabel(PrecisionAtK(k), labels=range(6)),
        lambda true, predicted: 1 - len(true & predicted) / k,
        random_sets(rng, 12, range(1, 5)),
        [chosen for chosen in subsets(range(6)) if len(chosen) == k],
        signed_weights(rng, 20, 12),
        k=16,
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_twenty_best_when_only_eight_exist(loss):
    space = Multilabel(loss)
    G = signed_weights(np.random.default_rng(0), 6, 4) @ space.fit_encode(ROWS)
    best, found = space.topk(G, 20)
    assert [len(np.unique(listed, axis=0)) for listed in best] == [8] * 6
    assert_allclose(found, np.sort(space.risk(G, best[0])), atol=1e-12)


@pytest.mark.parametrize("beta", [0.2, 1.0, 4.0])
@pytest.mark.parametrize("m", [1, 2, 13, 37, 80, 81, 200])
def test_f_beta_equals_trying_every_size(beta, m):
    rng = np.random.default_rng(m)
    Y = rng.random((80, m)) < rng.random((80, 1)) ** 3 * rng.random(m)
    weights = np.vstack([signed_weights(rng, 60, 80), rng.dirichlet(np.full(80, 0.1), 60)])
    sizes = Y.sum(axis=1)
    best = weights @ (sizes == 0)
    for k in range(1, m + 1):
        scores = weights @ (Y * (1 + beta**2) / (beta**2 * sizes + k)[:, None])
        best = np.maximum(best, np.sort(scores)[:, -k:].sum(axis=1))
    space = Multilabel(FBeta(beta))
    found = [1 - space.evaluate(Y, np.tile(z, (80, 1))) for z in space.aggregate(Y, weights)]
    assert_allclose((weights * found).sum(axis=1), best, atol=1e-12)


def test_f1_on_rare_labels_equals_trying_every_size():
    rng = np.random.default_rng(0)
    sizes = np.arange(1, 25)
    Y = np.repeat(np.eye(24, dtype=int), sizes, axis=1)
    weights = rng.dirichlet(np.full(24, 0.2), 30)
    # With disjoint sets, all labels of one set score alike.
    scores = [np.sort(np.repeat(2 * weights / (sizes + k), sizes, axis=1))[:, -k:].sum(axis=1) for k in range(1, 301)]
    space = Multilabel("f1")
    G = weights @ space.fit_encode(Y)
    assert_allclose(1 - space.risk(G, space.decode(G)).diagonal(), np.max(scores, axis=0))


def test_f1_predicts_a_set_never_seen():
    assert Multilabel("f1").aggregate([{"a"}, {"b"}], [[0.5, 0.5]]).tolist() == [{"a", "b"}]


@pytest.mark.parametrize("loss", LOSSES)
def test_two_empty_sets_agree(loss):
    Y = np.zeros((2, 30), dtype=int)
    assert_array_equal(Multilabel(loss).evaluate(Y, Y), 0)
    assert_array_equal(Multilabel(loss).aggregate(Y, np.eye(2)), Y)


def test_f1_says_when_it_may_need_labels_that_have_no_column():
    Y = sparse.csr_array((np.ones(301), np.arange(301), [0, 1, 301]), shape=(2, 10_000))
    _, info = Multilabel("f1").aggregate(Y, [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0]], return_info=True)
    assert info.exact.tolist() == [True, True, False]


def test_jaccard_on_many_labels_is_a_local_optimum_no_worse_than_any_training_set():
    rng = np.random.default_rng(0)
    Y = [*random_sets(rng, 25, range(30)), set()]
    weights = signed_weights(rng, 15, len(Y))
    space = Multilabel("jaccard")
    found, info = space.aggregate(Y, weights, return_info=True)
    assert info.converged.all()
    assert not info.exact.any()
    for row, z in zip(weights, found, strict=True):
        own, *rivals = risks(jaccard, Y, row, [z, *Y, *(z ^ {label} for label in range(30))])
        assert own <= min(rivals) + 1e-12
    assert [listed[0] for listed in space.topk(weights @ space.fit_encode(Y), 3)[0]] == found.tolist()


@pytest.mark.parametrize("loss", ["f1", "exact", "jaccard"])
def test_candidates_may_hold_labels_never_seen(loss):
    Y, Z, space = [{"a"}, {"a", "b"}], [{"a", "new"}, {"new"}], Multilabel(loss)
    G = space.fit_encode(Y) @ np.eye(space.n_columns_)
    assert_allclose(space.risk(G, Z), [space.evaluate([y, y], Z) for y in Y])


def test_hamming_encodes_the_labels_and_the_total():
    assert_array_equal(Multilabel().fit_encode(ROWS), np.column_stack([ROWS, np.ones(4)]))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_arrays_keep_their_dtype(loss, dtype):
    Y = np.asfortranarray(ROWS, dtype)
    Y.flags.writeable = False
    assert_array_equal(Multilabel(loss).aggregate(Y, np.eye(4)), Y, strict=True)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csr_matrix, sparse.coo_array, sparse.lil_matrix])
def test_sparse_labels_come_back_sparse(loss, form):
    found = Multilabel(loss).aggregate(form(ROWS), np.eye(4))
    assert type(found) is form
    assert_array_equal(found.toarray(), ROWS)
    assert_allclose(Multilabel(loss).evaluate(ROWS[::-1], found), Multilabel(loss).evaluate(ROWS[::-1], ROWS))


def test_stored_zeros_are_no_labels_and_stay_stored():
    Y = sparse.csr_array(([1, 0, 1], [2, 0, 1], [0, 2, 3]), shape=(2, 3))
    assert_array_equal(Multilabel().aggregate(Y, np.eye(2)).toarray(), [[0, 0, 1], [0, 1, 0]])
    assert Y.indices.tolist() == [2, 0, 1]


@pytest.mark.parametrize("labels", [None, sorted(NAMES)])
@pytest.mark.parametrize("Y", [pd.DataFrame(ROWS, columns=NAMES), pl.DataFrame(ROWS == 1, NAMES, orient="row")])
def test_frames_come_back_and_are_matched_by_column_name(Y, labels):
    space = Multilabel(labels=labels)
    found = space.aggregate(Y, np.eye(4))
    assert found.equals(Y)
    assert_allclose(space.evaluate(Y, found[NAMES[::-1]]), 0)
    assert_allclose(space.evaluate(Y, [{"x", "m"}, set(), {"b", "m"}, {"x", "m"}]), 0)
    assert space.aggregate(Y, np.eye(4), candidates=Y[NAMES[::-1]]).equals(Y)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "Y",
    [[{1, "a"}, set(), {(2, 3)}], [frozenset("ab"), frozenset("c")], [[], ["a", "b"], ["c"]], pd.Series([{1}, {2}])],
)
def test_sets_come_back_as_they_came(loss, Y):
    found = Multilabel(loss).aggregate(Y, np.eye(len(Y)))
    assert [(type(row), row) for row in found] == [(type(row), row) for row in Y]


@pytest.mark.parametrize("loss", [*LOSSES, PrecisionAtK(3)])
def test_a_million_sparse_labels_are_never_dense(loss):
    Y = three_per_row(np.random.default_rng(0), 200, 1_000_000)
    tracemalloc.start()
    space = Multilabel(loss)
    G = space.fit_encode(Y).toarray()
    found = pickle.loads(pickle.dumps(space)).decode(G)
    losses, (best, _) = space.evaluate(Y, found), space.topk(G[:3], 4)
    risks = space.risk(G, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert (found != Y).nnz == 0
    assert (best[2][:1] != Y[2:3]).nnz == 0
    assert_allclose([losses, risks.diagonal()], 0, atol=1e-12)


def test_a_negative_total_turns_on_labels_that_have_no_column():
    Y = three_per_row(np.random.default_rng(0), 4, 6000)
    weights = signed_weights(np.random.default_rng(1), 6, 4)[[1, 2, 4, 5]]
    assert_array_equal(Multilabel().aggregate(Y, weights).toarray(), Multilabel().aggregate(Y.toarray(), weights))


def test_a_function_loss_does_not_overflow():
    Y = np.ones((1, 300), dtype=bool)
    assert Multilabel(lambda true, predicted: true @ predicted).evaluate(Y, Y) == 300


@pytest.mark.parametrize(
    ("space", "Y", "message"),
    [
        (Multilabel(), [[0, 1], [2, 0]], "Y row 1 has 2"),
        (Multilabel(), np.array([[0, 1], [256, 0]]), "Y row 1 has 256"),
        (Multilabel(), [[0, 1], [-1, 1]], "Y row 1 has -1"),
        (Multilabel(np.dot), [[0, 1], [np.nan, 0]], "row 1, column 0, and the loss"),
        (Multilabel(), [[0, 2], [None, 0]], "Y row 0 has 2"),
        (Multilabel(), pd.DataFrame({"a": [None, None], "b": [0, 1]}, dtype="Int64"), "'a' is missing in every"),
        (Multilabel(), np.ma.masked_array([[0, 1], [1, 0]], [[0, 1], [0, 1]]), "column 1 is missing"),
        (Multilabel(), sparse.csr_array([[0, 0], [0, 1], [0.5, 0]]), "Y row 2 has 0.5"),
        (Multilabel(), sparse.coo_array(([1, 1], ([1, 1], [0, 0]))), "Y row 1 has 2"),
        (Multilabel(), [[0, 1], [1]], "Y row 1 is"),
        (Multilabel(), [{"a"}, "b"], "Y row 1 is 'b'"),
        (Multilabel(), [{"a"}, {np.nan}], "Y row 1 has nan"),
        (Multilabel(), [0, 1], "Multiclass"),
        (Multilabel(), [], "no rows"),
        (Multilabel(), [set()], "labels="),
        (Multilabel(labels=["a"]), [{"a"}, {"b"}], "Y row 1 has 'b'"),
        (Multilabel(labels=["a"]), [[0, 1]], "2 columns"),
        (Multilabel(FBeta(0)), [[0, 1]], "beta must be"),
        (Multilabel(PrecisionAtK(3)), [[0, 1]], "only 2 labels"),
    ],
)
def test_bad_outputs_are_refused(space, Y, message):
    with pytest.raises(ValueError, match=message):
        space.fit(Y)


def test_predictions_of_another_width_are_refused():
    with pytest.raises(ValueError, match="Y_pred has 1 columns"):
        Multilabel().evaluate(ROWS, ROWS[:, :1])


FOUR_LABELS = [{"a"}, {"b"}, {"a", "c"}, {"d"}]


@pytest.mark.parametrize(
    ("space", "wrap"),
    [
        (Multilabel(), set),
        (Multilabel(Tabulated("hamming", [{"a"}, {"z"}])), set),
        (Restricted(Multilabel(), [{"a"}, {"z"}]), set),
        (Product([Multilabel()]), lambda labels: (labels,)),
    ],
)
def test_fitted_hamming_on_sets_has_one_scale_for_every_batch(space, wrap):
    X = np.zeros((4, 1))
    model = StructuredPredictor(space).fit(X, list(map(wrap, FOUR_LABELS)), [9, 1, 1, 1])
    true = list(map(wrap, [{"b"}, {"a"}, {"a", "unseen"}, set()]))
    assert_allclose(model.evaluate(X, true), [0.5, 0, 0.25, 0.25])
    assert_allclose([model.score(X[:1], [row]) for row in true], [-0.5, 0, -0.25, -0.25])
    assert_allclose(model.predict_risk(X[:1], [wrap({"a"})]), 5 / 12 / 4)


def test_a_refit_counts_the_labels_anew():
    space = Multilabel().fit(FOUR_LABELS).fit(FOUR_LABELS[:2])
    assert space.n_labels_ == 2
    assert space.evaluate([{"a"}], [set()]) == 0.5


@pytest.mark.parametrize("m", [1, 3, 7, 8, 9, 14, 65])
@pytest.mark.parametrize("q", [1, 2, 9, 30])
def test_hamming_is_the_majority_at_every_width(m, q):
    G = np.random.default_rng(m).integers(-2, 3, (q, m + 1)).astype(float)
    assert_array_equal(Multilabel().fit(np.ones((1, m))).decode(G), G[:, :-1] > G[:, -1:] / 2)


def test_lists_may_mix_the_types_of_their_labels():
    assert Multilabel().aggregate([["a", 1], ["a", 1]], [[1, 1]]).tolist() == [[1, "a"]]


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
@pytest.mark.parametrize("value", [-1, 2])
def test_a_set_loss_in_another_space_refuses_what_is_no_bit(dtype, value):
    bits, other = np.ones((2, 3, 12), dtype)
    other[2, 11] = value
    with pytest.raises(ValueError, match="Y_true row 2"):
        Objects(FBeta()).evaluate(other, bits)
    with pytest.raises(ValueError, match="Y_pred row 2"):
        Objects(FBeta()).evaluate(bits, other)


def test_columns_far_apart_do_not_overlap():
    rng = np.random.default_rng(0)
    columns = (2**14 * np.array([0, 1, 2, 3, 2**20])[:, None] + [0, 1, 2**14 - 1]).ravel()
    first, second = rng.random((2, 200, len(columns))) < 0.4
    wide = [
        sparse.csr_array((M.data, columns[M.indices], M.indptr), shape=(200, 2**35))
        for M in map(sparse.csr_array, (first, second))
    ]
    assert_allclose(Multilabel("f1").evaluate(*wide), Multilabel("f1").evaluate(first, second))


@pytest.mark.parametrize("m", [1, 8, 21])
def test_hamming_lists_the_sets_of_least_risk(m):
    rng = np.random.default_rng(0)
    space = Multilabel().fit(np.eye(m, dtype=int))
    G = rng.normal(size=(5, m + 1))
    listed, risks = space.topk(G, 2)
    flips = np.abs(2 * G[:, :-1] - G[:, -1:]).min(axis=1) / m
    assert_array_equal(listed[:, 0], 2 * G[:, :-1] > G[:, -1:])
    assert_allclose(risks[:, 1] - risks[:, 0], flips)
    assert_allclose(risks, [space.risk(row[None], sets)[0] for row, sets in zip(G, listed, strict=True)])


@pytest.mark.parametrize("first_form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("second_form", [np.asarray, sparse.csr_array])
def test_dense_and_sparse_rows_score_alike(first_form, second_form):
    first, second = np.random.default_rng(0).random((2, 9, 300)) < np.linspace(0, 1, 9)[:, None]
    assert_allclose(Multilabel().evaluate(first_form(first), second_form(second)), (first != second).mean(axis=1))


@pytest.mark.parametrize("row", [list, tuple, np.array])
@pytest.mark.parametrize("labels", [None, [0, 1, 12]])
def test_lists_of_ids_are_sets(row, labels):
    ids = [[0, 12], [1], [0, 1, 12], []]
    found = Multilabel("f1", labels=labels).aggregate(list(map(row, ids)), np.eye(4))
    assert list(map(set, found)) == list(map(set, ids))


@pytest.mark.parametrize("ids", [[[0]], [[1], [0, 1]], [[0, 1, 2]], [[2], [2]]])
def test_declared_ids_are_sets_in_any_subset_of_rows(ids):
    assert not Multilabel(labels=range(3)).evaluate(ids, list(map(set, ids))).any()


@pytest.mark.parametrize(
    ("Y", "labels"),
    [
        ([[0, 1, 0], [1, 0]], None),
        ([[0, 2, 0], [1, 0, 0]], [0, 1, 2]),
        ([[0.2, 3.5], [2.0]], None),
        ([[], [0, 1, 0]], None),
    ],
)
def test_a_damaged_matrix_is_not_read_as_ids(Y, labels):
    with pytest.raises(ValueError, match=r"Y row \d"):
        Multilabel(labels=labels).fit(Y)


@pytest.mark.parametrize(
    "Y", [[["0", "1", "0"]], [["a", "b"], ["0", "1"], ["1", "0"]], [("True", " False", "True")], [["1.0", "1.0"], []]]
)
def test_a_matrix_of_text_is_refused(Y):
    with pytest.raises(ValueError, match="read as text"):
        Multilabel().fit(Y)


def test_numerals_can_be_labels():
    assert Multilabel().fit([["0", "1"], ["1"], ["2", "0"]]).n_labels_ == 3


@pytest.mark.parametrize("loss", ["f1", "jaccard", "exact"])
@pytest.mark.parametrize(("empty", "hidden"), [(0, 0.03), (0, 0.5), (0.02, 0.03), (0.4, 0.5)])
def test_only_true_empty_sets_allow_empty_predictions_among_gaps(loss, empty, hidden):
    rng = np.random.default_rng(0)
    Y = np.eye(20)[rng.integers(20, size=400)] * (rng.random((400, 1)) >= empty)
    Y[rng.random(Y.shape) < hidden] = np.nan
    Y[:40] = np.nan
    space, P = Multilabel(loss).fit(Y), np.full((1, 20), 0.01)
    assert space.decode(np.c_[P, 1]).any() == space.decide(P).any() == (empty == 0)


def test_calibration_takes_gaps_in_more_rows_than_training_had():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    held = np.where(rng.random(X.shape) < [0, 0.5, 1], np.nan, X > 0)
    model = StructuredPredictor(Multilabel()).fit(X[:80], X[:80] > 0).calibrate(X[80:], held[80:])
    assert_allclose(model.space_.calibration_.link.rates_, 0.5, atol=0.1)
    assert np.abs(model.predict_proba(X) - (X > 0)).mean() < 0.15


@pytest.mark.parametrize("form", [list, pd.Series, lambda Y: pd.DataFrame({"y": Y}), lambda Y: pl.DataFrame({"y": Y})])
@pytest.mark.parametrize("ids", [[[0], [1], [0, 2]], [[0], [0, 1], []]])
def test_a_model_of_ids_reads_lists_of_zeros_and_ones_as_ids(form, ids):
    X, Y = np.eye(3).repeat(4, axis=0), [row for row in ids for _ in range(4)]
    model = StructuredPredictor(Multilabel()).fit(X, form(Y))
    for rows in slice(0, 4), slice(4, 8), slice(0, 8):
        assert model.score(X[rows], form(Y[rows])) == 0
    assert_array_equal(Multilabel("exact").evaluate(form(ids), form([[0]] * 3)), [0, 1, 1])


def test_a_column_of_whole_rows_or_sets_names_no_label():
    assert_array_equal(Multilabel().fit(pd.DataFrame({"y": [[1, 0, 0], [0, 1, 1]]})).classes_, [0, 1, 2])
    sets = pd.DataFrame({"y": [{"a"}, {"b"}]})
    assert Multilabel(labels=["a", "b"]).aggregate(sets, [[1, 0]], candidates=np.eye(2))["y"][0] == {"a"}
    with pytest.raises(ValueError, match="holds sets and the other a matrix"):
        Multilabel().fit(sets).evaluate(sets, [[0], [1]])
