import pickle
import tracemalloc
from itertools import product

import naive_rankings as naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.stats import kendalltau

from structkit._base import TooLargeError
from structkit.spaces import Rankings, orderings_to_ranks, ranks_to_orderings
from structkit.spaces._orders import _order_loss, _pair_orders
from structkit.testing import check_loss

LOSSES = ["kendall", "footrule", "spearman", "hamming"]
KINDS = ["full", "ties", "missing"]
nan = np.nan


def rankings(kind, n, m, rng):
    Y = rng.random((n, m)).argsort() + 1.0
    if kind != "full":
        Y = np.minimum(Y, rng.integers(1, m + 1, (n, m)))
    if kind == "missing":
        Y[rng.random((n, m)) < 0.3] = nan
        Y[0] = nan
    return Y


@pytest.fixture(params=["coordinates", "anchored"])
def encoding(request, monkeypatch):
    if request.param == "anchored":
        monkeypatch.setattr(_order_loss, "_WIDEST", 0)


@pytest.mark.parametrize("m", [1, 2, 7, 60])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_losses_equal_their_definitions(loss, kind, m):
    rng = np.random.default_rng(m)
    Y, Z = rankings(kind, 6, m, rng), rankings("full", 6, m, rng)
    assert Rankings(loss).evaluate(Y, Z) == pytest.approx(list(map(getattr(naive, loss), Y, Z)))


def test_kendall_agrees_with_scipy_and_halves_predicted_ties():
    rng = np.random.default_rng(0)
    y, z = rankings("full", 2, 300, rng)
    assert 1 - 2 * Rankings().evaluate([y], [z])[0] == pytest.approx(kendalltau(y, z).statistic)
    Y, Z = rankings("missing", 9, 8, rng), rankings("ties", 9, 8, rng)
    assert Rankings().evaluate(Y, Z) == pytest.approx(list(map(naive.kendall, Y, Z)))


@pytest.mark.usefixtures("encoding")
@pytest.mark.parametrize("m", [1, 2, 6])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_decoders_and_topk_equal_enumeration(loss, kind, m):
    rng = np.random.default_rng(m)
    Y, weights, Z = rankings(kind, 5, m, rng), rng.normal(size=(12, 5)), naive.all_rankings(m)
    weights[-2:] = weights[-2:].round()
    table = np.array([Rankings(loss).evaluate(np.tile(y, (len(Z), 1)), Z) for y in Y])
    risks, column = weights @ table, {tuple(z): j for j, z in enumerate(Z)}

    found, info = Rankings(loss).aggregate(Y, weights, return_info=True)
    assert info.exact.all()
    assert [row[column[tuple(z)]] for row, z in zip(risks, found, strict=True)] == pytest.approx(risks.min(axis=1))

    naive.assert_topk_equals_enumeration(Rankings(loss), Y, weights, Z, risks)


@pytest.mark.parametrize("loss", LOSSES)
def test_topk_lists_a_whole_small_space(loss):
    space = Rankings(loss).fit([[1, 2, 3, 4]])
    listed, _ = space.topk(space.encode([[1, 2, 3, 4]]), 100)
    assert sorted(listed[0].tolist()) == naive.all_rankings(4).tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", LOSSES)
def test_loss_laws(loss, kind):
    check_loss(Rankings(loss), rankings(kind, 12, 4, np.random.default_rng(0)), naive.all_rankings(4))


@pytest.mark.parametrize("m", [7, 17])
@pytest.mark.parametrize("whole_numbers", [False, True])
@pytest.mark.parametrize("k", [2, 7, 40, 300])
def test_topk_by_components_equals_the_recursion_over_all_items(m, whole_numbers, k, monkeypatch):
    rng = np.random.default_rng(m)
    space = Rankings().fit(np.arange(m)[None])
    G = space.encode(np.arange(m)[None] // 4) * m**2 + rng.normal(size=(10, space.n_columns_))
    G = G.round() if whole_numbers else G
    monkeypatch.setattr(_pair_orders, "_SUBSETS_PER_RANKING", 0)
    listed, risks, info = space.topk(G, k, return_info=True)
    monkeypatch.setattr(_pair_orders, "_SUBSETS_PER_RANKING", 2**20)
    np.testing.assert_allclose(risks, space.topk(G, k)[1], atol=1e-10)
    assert info.exact.all()
    assert all(len(np.unique(rankings, axis=0)) == k for rankings in listed)


def test_forty_items_are_flagged_unless_they_agree():
    rng = np.random.default_rng(0)
    space, Y = Rankings(), rankings("full", 30, 40, rng)
    G = np.vstack([rng.normal(size=30), np.eye(30)[0]]) @ space.fit_encode(Y)
    found, info = space.decode(G, return_info=True)
    assert (np.sort(found) == np.arange(1, 41)).all()
    assert info.exact.tolist() == [False, True]
    listed, risks, info = space.topk(G, 42, return_info=True)
    assert info.exact.tolist() == [False, True]
    assert len(np.unique(listed[0], axis=0)) == 42
    assert risks[0, 0] <= space.risk(G, found)[0, 0] + 1e-12
    assert risks[1] * 780 == pytest.approx([0] + [1] * 39 + [2] * 2, abs=1e-9)


@pytest.mark.parametrize("loss", LOSSES)
def test_many_items_are_not_stored_per_pair(loss):
    Y = rankings("full", 200, 300, np.random.default_rng(0))
    tracemalloc.start()
    found = Rankings(loss).aggregate(Y, np.eye(200)[:2])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found == Y[:2]).all()
    assert peak < 20e6  # a column per pair would take 72 MB


def test_explicit_coordinates_on_request_and_a_limit():
    Y = rankings("full", 3, 100, np.random.default_rng(0))
    assert Rankings().fit(Y).loss_.anchored
    assert Rankings().fit_encode(Y, explicit=True).shape == (3, 4951)
    with pytest.raises(TooLargeError, match="1,000,000 items"):
        Rankings().fit(np.arange(1e6)[None])


@pytest.mark.parametrize("loss", LOSSES)
def test_topk_labels(loss):
    Y = [[nan, nan, 2, nan, 1]]
    assert Rankings(loss, missing="last").aggregate(Y, [[1]])[0, [4, 2]].tolist() == [1, 2]
    Z = naive.all_rankings(5)
    last = Rankings(loss, missing="last").evaluate(Y * 120, Z)
    assert last == pytest.approx(Rankings(loss).evaluate([[3, 3, 2, 3, 1]] * 120, Z))


def test_missing_ranks_say_nothing_by_default():
    assert Rankings().evaluate([[nan, nan, 2, nan, 1]] * 2, [[1, 2, 5, 3, 4], [3, 4, 1, 5, 2]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.float32,
        np.ma.masked_invalid,
        lambda Y: np.where(np.isnan(Y), None, Y),
        lambda Y: np.repeat(Y, 2, axis=1)[:, ::2],
        lambda Y: pd.DataFrame(Y).astype("Int64"),
        lambda Y: pl.DataFrame(Y).fill_nan(None),
        lambda Y: sparse.coo_matrix(np.nan_to_num(Y)),
    ],
)
def test_forms_of_input(form):
    rng = np.random.default_rng(0)
    Y, weights = rankings("missing", 8, 5, rng), rng.normal(size=(4, 8))
    Y.setflags(write=False)
    np.testing.assert_array_equal(Rankings().aggregate(form(Y), weights), Rankings().aggregate(Y, weights))


@pytest.mark.parametrize("loss", LOSSES)
def test_only_the_order_of_a_full_row_matters(loss):
    Y, Z = rankings("ties", 5, 6, np.random.default_rng(0)), naive.all_rankings(6)[:5]
    assert Rankings(loss).evaluate(10 * Y - 30, Z - 1) == pytest.approx(Rankings(loss).evaluate(Y, Z))


def test_a_function_chooses_among_completed_training_rankings():
    space = Rankings(lambda true, predicted: float(np.nanargmin(true) != predicted.argmin()))
    assert space.aggregate([[2, 2, 1], [1, nan, 2]], np.eye(2)).tolist() == [[2, 3, 1], [1, 3, 2]]


@pytest.mark.parametrize("loss", LOSSES)
def test_rankings_with_nothing_to_get_wrong_are_refused(loss):
    def require(Y):
        Rankings(loss).make_loss().require_something_to_learn(Rankings(loss).check(Y))

    require([[1, 1], [nan, nan], [2, 1]])
    with pytest.raises(ValueError, match="one item"):
        require([[1], [3]])
    for Y in ([[1, 1], [nan, nan]], [[nan, nan]]):
        with pytest.raises(ValueError, match="nothing to learn"):
            require(Y)
    if loss == "kendall":
        with pytest.raises(ValueError, match="missing='last'"):
            require([[1, nan], [nan, 1]])
    else:
        require([[1, nan], [nan, 1]])


def test_pickle():
    space = Rankings().fit([[1, 3, 2]])
    assert pickle.loads(pickle.dumps(space)).decode(space.encode([[3, 2, 1]])).tolist() == [[3, 2, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Rankings().fit([[1, 2], [1, np.inf]]), "Y row 1 has infinity"),
        (lambda: Rankings().fit([["b", "a"]]), "orderings_to_ranks"),
        (lambda: Rankings().fit([[1, 2], [1]]), "row 1 has 1 values"),
        (lambda: Rankings().fit([1, 2, 3]), "2D"),
        (lambda: Rankings(missing="first").fit([[1, 2]]), "missing must be"),
        (lambda: Rankings("tau").fit([[1, 2]]), "'kendall'"),
        (lambda: Rankings("footrule").fit([[1, 2, 3], [0, 1, nan]]), "Y row 1 has NaN"),
        (lambda: Rankings("spearman").fit([[1, 2]]).encode([[1, 2], [1, nan]]), "Y row 1 has NaN"),
        (lambda: Rankings().fit([[1, 2]]).encode([[1, 2, 3]]), "Y has 3 items"),
        (lambda: Rankings().evaluate([[1, 2]], [[1, 2, 3]]), "Y_pred has 3 items"),
        (lambda: Rankings().evaluate([[1, 2]] * 2, [[1, 2], [1, nan]]), "Y_pred row 1 has NaN"),
        (lambda: Rankings().aggregate([[1, 2]], [[1]], candidates=[[1, 2], [1, 1]]), "candidates row 1 has a tie"),
        (lambda: Rankings().aggregate([[1, 2]], [[1]], candidates=[[1, nan]]), "candidates row 0 has a tie or NaN"),
        (lambda: orderings_to_ranks([[0, 1, 2], [2, 0, 2]]), "row 1 repeats the item 2"),
        (lambda: orderings_to_ranks([["a"], [{"a", "b"}, "b"]]), "row 1 repeats the item 'b'"),
        (lambda: orderings_to_ranks([["a"], ["z"]], ["a", "b"]), "row 1 has 'z'"),
        (lambda: orderings_to_ranks(["b>a"]), "row 0 is 'b>a'"),
        (lambda: orderings_to_ranks([[[1, 2], 3]]), "row 0 has the unhashable"),
        (lambda: orderings_to_ranks([["a", 1]]), "give labels"),
        (lambda: orderings_to_ranks([["a"]], ["a", "a"]), "labels repeats"),
        (lambda: ranks_to_orderings([[1, 2]], ["a"]), "labels has 1 items"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_converters():
    assert orderings_to_ranks([["b", "c", "a"]]).tolist() == [[3, 1, 2]]
    assert orderings_to_ranks([["b", "c", "a"]], ["c", "b", "a"]).tolist() == [[2, 1, 3]]
    for padded in ([["b", "a"], ["c"]], pd.DataFrame([["b", "a"], ["c", None]], dtype="string")):
        np.testing.assert_array_equal(orderings_to_ranks(padded), [[2, 1, nan], [nan, nan, 1]])
    orderings = np.random.default_rng(0).random((9, 6)).argsort()
    assert (orderings_to_ranks(orderings) == orderings.argsort() + 1).all()
    assert (ranks_to_orderings(orderings_to_ranks(orderings)) == orderings).all()
    partial = [[{"a", "c"}, "b"], ["c"], []]
    assert ranks_to_orderings(orderings_to_ranks(partial), "abc").tolist() == partial
    assert ranks_to_orderings([[2, 1]], [(0, 1), 5]).tolist() == [[5, (0, 1)]]


@pytest.mark.parametrize("loss", LOSSES)
def test_a_bound_on_the_rankings_within_a_gap_is_true(loss):
    rng, space = np.random.default_rng(0), Rankings(loss)
    G = rng.normal(0.05, 0.1, (6, 20)) @ space.fit_encode(rankings("full", 20, 9, rng))
    claims = 0
    for estimate, risks in zip(G, space.topk(G, 2000)[1], strict=True):
        for gap, count in product(risks[[5, 60, 1999]] - risks[0] + 1e-9, [1, 7, 8, 15]):
            if space.decoder_.surely_exceeds(estimate, gap, count):
                claims += 1
                assert risks[count] - risks[0] <= gap
    assert 0 < claims < 72


@pytest.mark.parametrize("loss", ["kendall", "footrule"])
@pytest.mark.parametrize("kept", [0, 2**22])
def test_risks_of_long_rankings_are_weighted_losses(monkeypatch, loss, kept):
    monkeypatch.setattr("structkit.spaces._orders._order_loss._KEPT_ENTRIES", kept)
    rng, space = np.random.default_rng(0), Rankings(loss)
    Y, Z, weights = rankings("full", 70, 95, rng) * 1.0, rankings("full", 3, 95, rng), rng.normal(size=(2, 70))
    Y[0, :9], Y[1, :2] = np.nan, 1
    losses = np.column_stack([space.evaluate(Y, np.tile(z, (70, 1))) for z in Z])
    np.testing.assert_allclose(space.risk(weights @ space.fit_encode(Y), Z), weights @ losses)
