import naive_rankings as naive
import numpy as np
import pytest
from scipy import sparse

from structkit.datasets import make_ratings
from structkit.spaces import NDCG, AveragePrecision, Completion, Relevance
from structkit.spaces._orders import _completion

COMPLETING = ["pairwise", NDCG(3, unrated="ignored"), AveragePrecision(3, unrated="ignored")]


def tastes(n, m, density, seed=0):
    """Inputs, noisy ratings with gaps, and the ratings without either."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    truth = 3 + 0.5 * rng.normal(size=m) + 0.4 * X @ rng.normal(size=(3, m))
    Y = np.maximum(truth + 0.8 * rng.normal(size=(n, m)), 0)
    return X, np.where(rng.random((n, m)) < density, Y, np.nan), np.maximum(truth, 0)


def smoother_weights(X, queries):
    def kernel(A):
        return np.exp(-0.1 * ((A[:, None] - X) ** 2).sum(axis=2))

    weights = np.linalg.solve(kernel(X) + np.eye(len(X)), kernel(queries).T).T
    return weights + (1 - weights.sum(axis=1, keepdims=True)) / len(X)


@pytest.mark.parametrize("loss", COMPLETING)
def test_default_beats_the_literal_form_and_the_mean(loss):
    X, Y, truth = tastes(230, 120, 0.25)
    weights, space = smoother_weights(X[:200], X[200:]), Relevance(loss)
    own = np.random.default_rng(0).random((30, 120)).argsort() < 8
    held_out = np.where(own, truth[200:], np.nan)
    default = space.decode(weights @ space.fit_encode(Y[:200]), items=own)
    literal = space.aggregate(Y[:200], weights, items=own)
    by_mean = np.tile((-np.nanmean(Y[:200], axis=0)).argsort().argsort() + 1, (30, 1))
    losses = [space.evaluate(held_out, ranks).mean() for ranks in (default, literal, by_mean)]
    assert losses[0] < 0.8 * min(losses[1:])


def test_rows_too_short_for_the_model_still_teach_the_regressor():
    X, Y = make_ratings(500, 5, 40, density=0.1)
    weights, space = smoother_weights(X[:300], X[300:]), Relevance()
    default = space.decode(weights @ space.fit_encode(Y[:300]))
    assert space.evaluate(Y[300:], default).mean() < space.evaluate(Y[300:], space.aggregate(Y[:300], weights)).mean()


def test_row_posterior_equals_a_sum_over_its_ratings():
    _, Y, _ = tastes(40, 12, 0.6)
    space = Relevance(completion=Completion(rank=2, residual=1.0))
    T, stage = space.fit_encode(Y), space.completion_
    utilities = space.loss_.loss.utilities(space.check(Y))[[0]]
    precision, linear = np.diag(1 / stage.row_variance_), np.zeros(3)
    for item, value in zip(utilities.indices, utilities.data / stage.scale_, strict=True):
        mean, covariance = stage.items_[item], stage.item_covariances_[item]
        x, spread = np.r_[1, mean[1:]], np.pad(covariance[1:, 1:], (1, 0))
        precision += (np.outer(x, x) + spread) / stage.noise_
        linear += (x * (value - mean[0]) - np.r_[0, covariance[0, 1:]]) / stage.noise_
    assert T[0, 12:15] == pytest.approx(np.linalg.solve(precision, linear) * stage.scale_)
    assert stage.expand(T)[0, utilities.indices] == pytest.approx(utilities.data)


@pytest.mark.parametrize("loss", COMPLETING)
def test_decode_and_topk_minimise_the_completed_risk(loss):
    _, Y, _ = tastes(30, 6, 0.6)
    Y[:, 2] = np.nan
    space = Relevance(loss)
    G = np.random.default_rng(0).normal(size=(5, 30)) @ space.fit_encode(Y)
    risks = np.sort(space.risk(G, naive.all_rankings(6)))
    assert np.diag(space.risk(G, space.decode(G))) == pytest.approx(risks[:, 0])
    np.testing.assert_allclose(space.topk(G, 9)[1], risks[:, :9], atol=1e-12)


@pytest.mark.parametrize("loss", COMPLETING)
def test_complete_ratings_are_left_alone(loss):
    Y = tastes(10, 5, 1)[1]
    np.testing.assert_array_equal(Relevance(loss).fit_encode(Y), Relevance(loss, completion=None).fit_encode(Y))


def test_encoding_depends_on_neither_units_nor_blocks_nor_rows_of_no_weight(monkeypatch):
    _, Y, _ = tastes(60, 10, 0.6)
    T = Relevance().fit_encode(Y)
    np.testing.assert_allclose(Relevance().fit_encode(Y * np.arange(1, 61)[:, None] + 1000), T, atol=1e-7)
    padded = Relevance().fit(np.vstack([Y, Y[:20, ::-1]]), np.repeat([0.01, 0], [60, 20]))
    np.testing.assert_allclose(padded.encode(Y), T, atol=1e-7)
    monkeypatch.setattr(_completion, "_BLOCK", 7)
    np.testing.assert_allclose(Relevance().fit_encode(sparse.csr_array(np.nan_to_num(Y + 1))), T, atol=1e-7)


@pytest.mark.parametrize(
    ("Y", "ranks"),
    [([[1, 5, np.nan]], [3, 1, 2]), ([[1, np.nan, 5]] * 50, [3, 2, 1]), ([[2, 2, np.nan], [np.nan] * 3], [1, 2, 3])],
)
def test_scant_data(Y, ranks):
    space = Relevance()
    assert space.decode(space.fit_encode(Y)[:1]).tolist() == [ranks]


def test_parameters():
    assert Relevance().set_params(completion__rank=3).fit(tastes(20, 8, 0.5)[1]).completion_.items_.shape == (9, 4)
    for space, message in [
        (Relevance(completion=True), "completion must be"),
        (Relevance(completion=Completion(rank=0)), "rank must be"),
        (Relevance(completion=Completion(residual=-1)), "residual must be"),
        (Relevance("ndcg", completion=Completion()), "completion is not used"),
    ]:
        with pytest.raises(ValueError, match=message):
            space.fit([[1, 2]])
