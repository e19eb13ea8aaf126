import pickle
import tracemalloc
from functools import partial
from itertools import product

import naive_rankings as naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.stats import rankdata
from sklearn.metrics import average_precision_score, ndcg_score

from structkit._base import IncompatibleError, TooLargeError
from structkit.spaces import NDCG, AveragePrecision, Relevance
from structkit.spaces._orders import _order_loss
from structkit.testing import check_loss

nan = np.nan
LOSSES = {
    "pairwise": ("pairwise", naive.pairwise),
    "ndcg": ("ndcg", naive.ndcg),
    "ndcg_at_2": (NDCG(2, gain="exponential"), partial(naive.ndcg, k=2, gain="exponential")),
    "ndcg_own": (NDCG(3, unrated="ignored"), partial(naive.ndcg, k=3, unrated="ignored")),
    "precision": ("average_precision", naive.average_precision),
    "precision_own": (
        AveragePrecision(1, unrated="ignored"),
        partial(naive.average_precision, threshold=1, unrated="ignored"),
    ),
}
each_loss = pytest.mark.parametrize(("loss", "twin"), LOSSES.values(), ids=LOSSES)


def ratings(n, m, density, rng):
    Y = rng.integers(0, 4, (n, m)).astype(float)
    Y[0] = 0
    if density < 1:
        Y[rng.random((n, m)) > density] = nan
        Y[1] = nan
    return Y


def weighted(loss, Y, weights, Z):
    return weights @ np.array([Relevance(loss).evaluate(np.tile(y, (len(Z), 1)), Z) for y in Y])


@pytest.fixture(params=["coordinates", "anchored"])
def encoding(request, monkeypatch):
    if request.param == "anchored":
        monkeypatch.setattr(_order_loss, "_WIDEST", 0)


@pytest.mark.parametrize("m", [1, 6, 90])
@pytest.mark.parametrize("density", [0, 0.7, 1])
@each_loss
def test_losses_equal_their_definitions(loss, twin, density, m):
    rng = np.random.default_rng(m)
    Y, Z = ratings(6, m, density, rng), rng.random((6, m)).argsort() + 1
    assert Relevance(loss).evaluate(Y, Z) == pytest.approx(list(map(twin, Y, Z)))


@each_loss
def test_rows_of_very_different_lengths_are_scored_together(loss, twin):
    rng = np.random.default_rng(0)
    Y = np.where(rng.random((5, 300)) < [[0.9], [0.01], [0], [0.5], [0.1]], 3 * rng.random((5, 300)), nan)
    Z = rng.random(Y.shape).argsort() + 1
    assert Relevance(loss).evaluate(Y, Z) == pytest.approx(list(map(twin, Y, Z)))


@each_loss
def test_ratings_are_refused_exactly_if_no_ranking_can_be_wrong(loss, twin):
    space, Z = Relevance(loss), naive.all_rankings(3)
    for y in product([0, 2, 3, nan], repeat=3):
        Y = space.check([y, [nan] * 3])
        if max(twin(np.array(y, float), z) for z in Z) > 1e-12:
            space.make_loss().require_something_to_learn(Y)
        else:
            with pytest.raises(ValueError, match="nothing to learn"):
                space.make_loss().require_something_to_learn(Y)


@pytest.mark.parametrize(
    ("loss", "Y", "remedy"),
    [
        ("pairwise", sparse.csr_array([[1, 0, 1], [0, 1, 0]]), "For clicks.*'ndcg'"),
        ("average_precision", [[1, 5], [4, 2]], "threshold"),
        ("ndcg", [[1], [4]], "one item"),
    ],
)
def test_ratings_with_nothing_to_learn_get_a_remedy(loss, Y, remedy):
    space = Relevance(loss)
    with pytest.raises(ValueError, match=remedy):
        space.make_loss().require_something_to_learn(space.check(Y))


def test_losses_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    y, z = rng.integers(0, 4, (1, 30)), rng.permutation(30)[None] + 1
    assert 1 - Relevance(NDCG(5)).evaluate(y, z)[0] == pytest.approx(ndcg_score(y, -z, k=5))
    assert 1 - Relevance(AveragePrecision(1)).evaluate(y, z)[0] == pytest.approx(
        average_precision_score(y[0] > 1, -z[0])
    )


def test_pairwise_halves_ties_and_ignores_offsets():
    rng = np.random.default_rng(0)
    Y, Z = ratings(8, 7, 0.8, rng), rankdata(rng.integers(0, 3, (8, 7)), axis=1)
    assert Relevance().evaluate(Y + 1e15, Z) == pytest.approx(list(map(naive.pairwise, Y, Z)))


@pytest.mark.usefixtures("encoding")
@pytest.mark.parametrize("m", [1, 2, 6])
@pytest.mark.parametrize("density", [0.7, 1])
@each_loss
def test_decoders_and_topk_equal_enumeration(loss, twin, density, m):
    rng = np.random.default_rng(m)
    Y, weights, Z = ratings(8, m, density, rng), rng.normal(size=(8, 8)), naive.all_rankings(m)
    risks = weighted(loss, Y, weights, Z)

    found, info = Relevance(loss).aggregate(Y, weights, return_info=True)
    assert info.exact.all()
    assert np.diag(naive.weighted_losses(twin, Y, weights, found)) == pytest.approx(risks.min(axis=1))

    naive.assert_topk_equals_enumeration(Relevance(loss, completion=None), Y, weights, Z, risks)


@pytest.mark.usefixtures("encoding")
@pytest.mark.parametrize("density", [0.15, 0.7, 1])
@each_loss
def test_own_items_equal_enumeration(loss, twin, density):
    rng = np.random.default_rng(0)
    Y, weights, items = ratings(12, 30, density, rng), rng.normal(size=(3, 12)), [[17, 3, 29, 8, 0], [4], []]
    found, info = Relevance(loss).aggregate(Y, weights, items=items, return_info=True)
    assert info.exact.all()
    for own, ranks, row in zip(items, found, weights, strict=True):
        assert np.delete(ranks, own).tolist() == list(range(len(own) + 1, 31))
        Z = np.tile(ranks, (len(naive.all_rankings(len(own))), 1))
        Z[:, own] = naive.all_rankings(len(own))
        assert weighted(loss, Y, row, ranks[None])[0] == pytest.approx(weighted(loss, Y, row, Z).min())


@pytest.mark.parametrize("density", [0.7, 1])
@each_loss
def test_loss_laws(loss, twin, density):
    check_loss(
        Relevance(loss, completion=None), ratings(12, 4, density, np.random.default_rng(0)), naive.all_rankings(4)
    )


def test_forms_of_items():
    rng = np.random.default_rng(0)
    Y, weights, mask = ratings(9, 6, 0.7, rng), rng.normal(size=(4, 9)), rng.random((4, 6)) < 0.6
    lists = list(map(np.flatnonzero, mask))
    rank = partial(Relevance().aggregate, Y, weights)
    for items in (mask, pd.DataFrame(mask), sparse.coo_array(mask), sparse.csr_matrix(3 * mask), list(map(set, lists))):
        assert (rank(items=items) == rank(items=lists)).all()


@pytest.mark.parametrize("name", ["pairwise", "precision", "ndcg_own", "precision_own"])
def test_many_items_give_a_flagged_local_optimum(name):
    loss, rng, m = LOSSES[name][0], np.random.default_rng(0), 26
    Y, weights = ratings(30, m, 0.6, rng), rng.normal(size=(1, 30))
    space = Relevance(loss, completion=None)
    G = weights @ space.fit_encode(Y)
    (ranks,), info = space.decode(G, return_info=True)
    assert (info.exact[0], info.converged[0]) == (False, True)
    order = ranks.argsort()
    moves = np.array([np.insert(np.delete(order, a), b, order[a]).argsort() + 1 for a in range(m) for b in range(m)])
    risks = weighted(loss, Y, weights[0], moves)
    assert risks[0] <= risks.min() + 1e-10
    (listed,), (listed_risks,), info = space.topk(G, 4, return_info=True)
    assert not info.exact[0]
    assert len(np.unique(listed, axis=0)) == 4
    assert listed_risks == pytest.approx(weighted(loss, Y, weights[0], listed))
    assert listed_risks[1] <= np.sort(risks[1 :: m + 1])[0] + 1e-10


@pytest.mark.parametrize("loss", ["pairwise", "ndcg"])
def test_sparse_ratings_stay_sparse(loss):
    rng = np.random.default_rng(0)
    columns = rng.choice(10**6, 600, replace=False)
    Y = sparse.csr_array((np.tile([1.0, 3.0, 5.0], 200), columns, np.arange(0, 601, 3)), shape=(200, 10**6))
    tracemalloc.start()
    space = Relevance(loss)
    ranks = space.decode(space.fit_encode(Y)[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert space.evaluate(Y[:1], ranks)[0] == pytest.approx(0)
    assert peak < 100e6  # the dense table would take 1600 MB
    with pytest.raises(TooLargeError, match="1,000,000 items"):
        Relevance(completion=None).fit(Y)


def test_literal_pairwise_keeps_no_column_per_pair():
    Y = ratings(40, 1682, 0.03, np.random.default_rng(0))
    space = Relevance(completion=None)
    T = space.fit_encode(Y)
    assert T.shape == (40, 40)
    assert space.evaluate(Y[5:6], space.decode(T[5:6]))[0] == pytest.approx(0)


def stored(Y):
    return sparse.coo_array((Y[Y == Y], np.nonzero(Y == Y)), shape=Y.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.float32,
        np.ma.masked_invalid,
        lambda Y: pd.DataFrame(Y).astype("Int64"),
        lambda Y: pl.DataFrame(Y).fill_nan(None),
        stored,
        lambda Y: sparse.csc_matrix(stored(Y)).astype(np.uint8),
        lambda Y: stored(Y).tobsr((2, 2)),
        lambda Y: stored(Y).todia(),
        lambda Y: stored(Y).tolil(),
        lambda Y: stored(Y).todok(),
        sparse.csr_array,
    ],
)
def test_forms_of_input(form):
    Y = ratings(8, 6, 0.7, np.random.default_rng(0)) + 1
    Y.setflags(write=False)
    np.testing.assert_array_equal(Relevance().fit_encode(form(Y)), Relevance().fit_encode(Y))


def test_a_stored_zero_is_a_rating():
    Y = np.array([[0, 2, nan]])
    assert Relevance().evaluate(stored(Y), [[1, 2, 3]]).tolist() == [1]
    assert Relevance().evaluate(sparse.csr_array(np.nan_to_num(Y)), [[1, 2, 3]]).tolist() == [0]


def test_a_function_gets_gaps_and_chooses_among_rankings():
    space = Relevance(lambda true, predicted: np.nanmax(true) - np.nan_to_num(true)[predicted.argmin()])
    assert space.aggregate(sparse.csr_array([[1, 0, 5], [0, 4, 2]]), np.eye(2)).tolist() == [[2, 3, 1], [3, 1, 2]]


@each_loss
def test_pickle(loss, twin):
    Y = ratings(8, 5, 0.7, np.random.default_rng(0))
    space = Relevance(loss)
    T = space.fit_encode(Y)
    assert (pickle.loads(pickle.dumps(space)).decode(T) == space.decode(T)).all()


def test_own_lists_have_no_coordinates():
    with pytest.raises(IncompatibleError, match="completion='auto'"):
        Relevance(NDCG(unrated="ignored"), completion=None).fit([[1, nan]], explicit=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Relevance().fit([[1, 2], [1, np.inf]]), "Y row 1 has infinity"),
        (lambda: Relevance().fit(sparse.csr_array([[0, 2], [0, -np.inf]])), "Y row 1 has infinity"),
        (lambda: Relevance().fit([["good", "bad"]]), "one rating per item"),
        (lambda: Relevance("ndcg").fit([[1, 2], [1, -1]]), "Y row 1 has a negative"),
        (lambda: Relevance(NDCG(gain="exponential")).fit([[1, 2000]]), "Y row 0 has a rating whose gain overflows"),
        (lambda: Relevance(NDCG(0)).fit([[1, 2]]), "k must be"),
        (lambda: Relevance(NDCG(gain="log")).evaluate([[1, 2]], [[1, 2]]), "gain must be"),
        (lambda: Relevance(NDCG(unrated="zero")).fit([[1, 2]]), "unrated must be"),
        (lambda: Relevance(AveragePrecision("3")).fit([[1, 2]]), "threshold must be"),
        (lambda: Relevance().fit([[1, 2]]).encode([[1, 2], [1, nan]]), "Y row 1 has unrated"),
        (lambda: Relevance().fit([[1, 2, nan]]).encode([[1, 2]]), "Y has 2 items"),
        (lambda: Relevance().evaluate([[1, 2]] * 2, [[1, 2], [0.3, 0.9]]), "Y_pred row 1 is not ranks"),
        (lambda: Relevance().evaluate([[1, 2, 3]], [[1, 1, 2]]), "Y_pred row 0 is not ranks"),
        (lambda: Relevance().evaluate([[1, 2]], [[1, nan]]), "Y_pred row 0 is not ranks"),
        (lambda: Relevance("ndcg").evaluate([[1, 2]], [[1, 1]]), "Y_pred row 0 has tied"),
        (lambda: Relevance().evaluate([[1, 2]], [[1, 2, 3]]), "Y_pred has 3 items"),
        (lambda: Relevance().aggregate([[1, 2]], [[1]], candidates=[[1, 2], [1, 1]]), "candidates row 1 has a tie"),
        (lambda: Relevance().aggregate([[1, 2, 3]], [[1]], items=[[1, 1]]), "items row 0 must be distinct"),
        (lambda: Relevance().aggregate([[1, 2]], [[1]], items=[[2]]), "items row 0"),
        (lambda: Relevance().aggregate([[1, 2]], [[1]], items=[[nan, 1]]), "isnan"),
        (lambda: Relevance().aggregate([[1, 2]], [[1]], items=[[0], [1]]), "2 rows for 1 queries"),
        (lambda: Relevance().aggregate([[1, 2]], [[1]], items=[[0]], candidates=[[1, 2]]), "not both"),
        (lambda: Relevance(naive.pairwise).aggregate([[1, 2]], [[1]], items=[[0]]), "built-in"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("loss", ["pairwise", "ndcg"])
@pytest.mark.parametrize("m", [5, 30, 90])
@pytest.mark.parametrize("scale", [2.0**-1060, 2.0**-900, 2.0**1016])
def test_the_scale_of_ratings_does_not_matter(loss, m, scale):
    rng = np.random.default_rng(m)
    Y, ranks = rng.integers(m, size=(4, m)), rng.random((4, m)).argsort() + 1
    space = Relevance(loss, completion=None)
    assert space.evaluate(Y * scale, ranks) == pytest.approx(space.evaluate(Y, ranks))
    assert space.fit_encode(Y * scale) == pytest.approx(space.fit_encode(Y))
