"""The learners against their naive twins, and their guarantees."""

import pickle
import tracemalloc

import naive_ensemble as naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from structkit.datasets import make_ads
from structkit.ensemble import WMWP, ESPBoost, GraphWMWP, PerturbedLeader, WeightedMajority, _table
from structkit.parallel import threads


def chain(p, length):
    return [(k, k + 1, j, k) for k in range(length) for j in range(p)]


ONLINE = [WMWP(), WMWP(0.7), WeightedMajority(), PerturbedLeader(), GraphWMWP(chain(3, 4))]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, request):
    if "full_size" not in request.node.name:
        monkeypatch.setattr(_table, "_BLOCK_ENTRIES", 500)


@pytest.mark.parametrize("beta", [None, 0.95, 0.3])
def test_wmwp_is_weighted_majority_on_all_paths(beta):
    P, Y = naive.random_experts(90, 3, 4)
    losses = naive.mistakes(P, Y)
    rate = (lambda t: np.sqrt(np.log(3) / t)) if beta is None else (lambda t: -np.log(beta))
    weights, totals = naive.hedge_on_paths(losses, naive.all_paths(3, 4), rate)
    start = naive.best_suffix(weights, losses)
    model = WMWP(beta).fit(P, Y)
    assert model.start_ == start
    assert_allclose(model.weights_, weights[start:].mean(axis=0), rtol=1e-11)
    assert_allclose(model.regret_, (weights * losses).sum() - totals.min())
    assert_allclose(model.expert_losses_, losses.mean(axis=0))
    assert_array_equal(model.predict(P), naive.vote(P, model.weights_))


@pytest.mark.parametrize("conversion", ["suffix", "balanced", "all_suffixes", "cv", "last"])
def test_three_learners_agree_on_the_same_paths(conversion):
    P, Y = naive.random_experts(300, 3, 4)
    paths = naive.all_paths(3, 4)
    on_paths = P[:, paths, np.arange(4)]
    model = WMWP(0.9, conversion=conversion).fit(P, Y)
    whole = WeightedMajority(0.9, conversion=conversion).fit(on_paths, Y)
    graph = GraphWMWP(chain(3, 4), 0.9, conversion=conversion).fit(P, Y)
    assert_allclose([np.bincount(experts, whole.weights_) for experts in paths.T], model.weights_)
    assert_allclose(graph.weights_, model.weights_)
    assert_allclose([whole.regret_, graph.regret_], model.regret_)
    assert_array_equal(whole.predict(on_paths), model.predict(P))


@pytest.mark.parametrize("abstains", [False, True])
def test_conversions(abstains):
    P, Y = naive.random_experts(700, 4, 3)
    P[:150] = (Y[:150, None] + 1) % 3  # a bad start, so that the best suffix is not the whole stream
    losses = naive.mistakes(P, Y)
    if abstains:
        P[np.random.default_rng(0).random(P.shape) < 0.4] = -1
        losses[P.transpose(0, 2, 1) == -1] = np.nan
    weights, losses = naive.hedge(losses)
    for conversion, starts in (("all_suffixes", None), ("suffix", range(0, 700, 4))):
        model, start = WMWP(conversion=conversion, abstain=-1).fit(P, Y), naive.best_suffix(weights, losses, starts)
        assert model.start_ == start > 100
        assert_allclose(model.weights_, weights[start:].mean(axis=0))
        mean = naive.round_losses(weights, losses)[start:].mean()
        assert_allclose(model.risk_bound_, mean + np.sqrt(np.log(700 / 0.05) / (700 - start)))
    model = WMWP(conversion="cv", abstain=-1).fit(P, Y)
    assert model.start_ == naive.best_round(weights, losses) > 0
    assert_allclose(model.weights_, weights[model.start_])
    assert_allclose(WMWP(conversion="last", abstain=-1).fit(P[:-1], Y[:-1]).weights_, weights[-1])


@pytest.mark.parametrize("conversion", ["suffix", "all_suffixes", "cv", "last"])
def test_ragged_positions_learn_from_the_rows_that_have_them(conversion):
    P, Y = naive.random_experts(120, 3, 5)
    lengths = np.random.default_rng(1).integers(0, 6, 120)
    lengths[-1] = 5
    model = WMWP(conversion=conversion).fit(*naive.cut_ragged(P, Y, lengths))
    for k in range(5):
        rows = np.flatnonzero(lengths > k)
        weights = naive.hedge(naive.mistakes(P, Y)[[*rows, 0], k : k + 1])[0][:, 0]
        first = np.searchsorted(rows, model.start_)
        assert_allclose(model.weights_[k], weights[first:-1].mean(axis=0) if "suffix" in conversion else weights[first])


def test_balanced_is_the_best_suffix_of_the_mean_stream():
    P, Y = naive.random_experts(200, 4, 3)
    losses = np.tile(naive.mistakes(P, Y).mean(axis=0), (200, 1, 1))
    weights, model = naive.hedge(losses)[0], WMWP(conversion="balanced").fit(P[::-1], Y[::-1])
    assert model.start_ == naive.best_suffix(weights, losses)
    assert_allclose(model.weights_, weights[model.start_ :].mean(axis=0))


@pytest.mark.parametrize("model", [WMWP(), WeightedMajority(), PerturbedLeader(), GraphWMWP(chain(2, 2))])
def test_rows_sorted_by_class_give_the_choice_of_shuffled_rows(model):
    # Expert 0 always says 1, which is right on all of the first class. Expert 1 is right 85% of the time.
    random = np.random.default_rng(0)
    Y = np.repeat([[1, 1], [0, 0]], [700, 300], axis=0)
    P, order = np.stack([np.ones_like(Y), Y ^ (random.random(Y.shape) < 0.15)], axis=1), random.permutation(1000)
    ordered, shuffled = clone(model).fit(P, Y), clone(model).fit(P[order], Y[order])
    assert (ordered.conversion_, shuffled.conversion_) == ("balanced", "suffix")
    assert ordered.winners_.tolist() == shuffled.winners_.tolist() == [1, 1]
    assert clone(model).set_params(conversion="suffix").fit(P, Y).winners_.tolist() == [0, 0]


@pytest.mark.parametrize(("n", "stride"), [(256, 1), (257, 2), (700, 4)])
def test_a_fixed_beta_is_the_published_algorithm_in_any_order(n, stride):
    P, Y = make_ads(1, n)
    P[: n // 3] = P[: n // 3, ::-1]  # the experts change places after a third of the stream
    losses = naive.mistakes(P, Y)
    weights, model = naive.hedge(losses, 0.9)[0], WMWP(0.9).fit(P, Y)
    assert (model.conversion_, WMWP().fit(P, Y).conversion_) == ("suffix", "balanced")
    assert model.start_ == naive.best_suffix(weights, losses, range(0, n, stride))
    assert abs(model.start_ - naive.best_suffix(weights, losses)) < stride
    assert_allclose(model.weights_, weights[model.start_ :].mean(axis=0))


def test_random_order_is_seldom_taken_for_sorted():
    used = [WMWP().fit(*naive.random_experts(300, 3, 2, seed)).conversion_ for seed in range(100)]
    assert used.count("balanced") <= 2


@pytest.mark.parametrize("model", ONLINE)
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("ordered", [False, True])
def test_pieces_equal_one_fit(model, ragged, ordered):
    P, Y = naive.random_experts(1100, 3, 4)
    P[: 500 * ordered, 0] = Y[: 500 * ordered]
    P[::7, 1, 2] = -1
    if ragged and not isinstance(model, GraphWMWP):
        P, Y = naive.cut_ragged(P, Y, np.minimum(1 + np.arange(1100) // 200, 1 + np.arange(1100) % 4))
    whole, pieces = (clone(model).set_params(abstain=-1) for _ in range(2))
    with threads(1):
        whole.fit(P, Y)
    for start, stop in zip([0, 1, 2, 256, 300, 1025], [1, 2, 256, 300, 1025, 1100], strict=True):
        with threads(3):
            pieces = pickle.loads(pickle.dumps(pieces.partial_fit(P[start:stop], Y[start:stop])))
    for name in ("weights_", "expert_losses_", "regret_", "regret_bound_", "risk_bound_", "start_", "winners_"):
        assert_allclose(getattr(pieces, name), getattr(whole, name), rtol=1e-10)
    assert pieces.conversion_ == whole.conversion_
    assert list(map(list, pieces.sample(P, random_state=0))) == list(map(list, whole.sample(P, random_state=0)))


@pytest.mark.parametrize("model", [WMWP(), WMWP(0.5), WMWP(0.8), WeightedMajority(), GraphWMWP(chain(3, 4))])
def test_regret_against_an_adversary_who_sees_the_weights(model):
    model, Y = clone(model).set_params(conversion="last"), np.zeros((1, 4), dtype=int)
    model.fit(np.arange(3)[None, :, None] % 2 + Y, Y)
    for _ in range(250):
        # Only the expert with least weight is right.
        weights = np.broadcast_to(model.weights_, (4, 3))
        model.partial_fit((np.arange(3)[:, None] != weights.argmin(axis=1))[None].astype(int), Y)
        assert model.regret_ <= model.regret_bound_
    assert model.regret_ > 0.05 * model.regret_bound_


@pytest.mark.parametrize("p", [2, 3, 50, 1000])
def test_the_default_rate_keeps_the_bound_in_its_worst_case(p):
    # Hoeffding's lemma bounds the regret of any falling rate by log(p) / eta_T + sum(eta_t) / 8.
    model, rounds = WMWP().fit(np.zeros((1, p, 1)), np.zeros((1, 1))), np.arange(1, 10**5)
    rates = model._rate[0] / np.sqrt(rounds)
    assert (np.log(p) / rates + np.cumsum(rates) / 8 <= np.sqrt(2 * rounds * np.log(p)) + np.sqrt(np.log(p) / 8)).all()


def test_stated_regret_bounds():
    P, Y = naive.random_experts(100, 3, 4)
    assert_allclose(WMWP().fit(P, Y).regret_bound_, 4 * (np.sqrt(200 * np.log(3)) + np.sqrt(np.log(3) / 8)))
    assert_allclose(WMWP(np.exp(-0.5)).fit(P, Y).regret_bound_, 4 * (np.log(3) / 0.5 + 0.5 * 100 / 8))


def test_perturbed_leader_has_laplace_noise_and_survives_alternation():
    # After one mistake, an expert leads if the difference of two Laplace variables exceeds epsilon.
    P, Y = np.array([[[0] * 40_000, [1] * 40_000]]), np.zeros((1, 40_000), dtype=int)
    share = PerturbedLeader(0.8, conversion="last").fit(P, Y).weights_[:, 1].mean()
    assert abs(share - np.exp(-0.8) * 2.8 / 4) < 0.01
    # The plain leader is wrong in every round here.
    P, Y = np.tile([[[1] * 20, [0] * 20], [[0] * 20, [1] * 20]], (1000, 1, 1)), np.zeros((2000, 20), dtype=int)
    model = PerturbedLeader().fit(P, Y)
    assert model.regret_ < model.regret_bound_ < PerturbedLeader(100).fit(P, Y).regret_


def test_full_size_stream_is_stable_and_small():
    P, Y = naive.random_experts(20_000, 10, 50)
    P, Y = P.astype(np.int8), Y.astype(np.int8)
    tracemalloc.start()
    with threads(2):
        model = WMWP(1e-3).fit(P, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * P.size  # an array of floats would take 8
    assert_allclose(model.weights_.sum(axis=1), 1)
    assert len(pickle.dumps(model.partial_fit(P, Y))) < 2.5e6


def test_graph_equals_enumeration_and_samples_its_own_paths():
    # Expert 0, then expert 1 for good; or expert 2 throughout.
    edges = [("s", "end", 2, [0, 1, 2]), ("s", "a1", 0, 0), ("a1", "a2", 0, 1), ("a2", "end", 0, 2)]
    edges += [("s", "b1", 1, 0), ("b1", "b2", 1, 1), ("b2", "end", 1, 2), ("a1", "b1", 0, []), ("a2", "b2", 0, [])]
    paths = np.array([[2, 2, 2], [0, 0, 0], [1, 1, 1], [0, 1, 1], [0, 0, 1]])
    P, Y = naive.random_experts(30, 3, 3, seed=3)
    losses = naive.mistakes(P, Y)
    weights, totals = naive.hedge_on_paths(losses, paths, lambda t: np.sqrt(8 * np.log(5) / t) / 3)
    model = GraphWMWP(edges).fit(P, Y)
    assert_allclose(model.weights_, weights[model.start_ :].mean(axis=0))
    assert_allclose(model.regret_, (weights * losses).sum() - totals.min())
    assert sum(losses[:, edges[edge][3], edges[edge][2]].sum() for edge in model.best_path_) == totals.min()
    drawn = model.sample(np.broadcast_to(np.arange(3)[:, None], (5000, 3, 3)), random_state=0)
    assert set(map(tuple, drawn)) == set(map(tuple, paths))
    assert_allclose((drawn[:, :, None] == np.arange(3)).mean(axis=0), model.weights_, atol=0.03)


def test_sample_draws_a_round_and_then_the_positions():
    # All the weight swings between two experts, so a product of mean weights would mix them within a row.
    P = np.repeat(np.array([[0, 1], [1, 0], [1, 0], [0, 1]] * 10)[:, :, None], 2, axis=2)
    Y = np.zeros((40, 2), dtype=int)
    model, weights = WMWP(1e-9).fit(P, Y), naive.hedge(naive.mistakes(P, Y), 1e-9)[0]
    drawn = model.sample(np.broadcast_to(np.arange(2)[:, None], (8000, 2, 2)), random_state=0)
    joint = np.einsum("ti,tj->ij", *weights[model.start_ :].transpose(1, 0, 2)) / (40 - model.start_)
    assert_allclose(np.bincount(drawn @ [2, 1]) / 8000, joint.ravel(), atol=0.02)
    assert joint[0, 1] < 0.15


@pytest.mark.parametrize("model", ONLINE)
def test_vote_loses_at_most_twice_the_sample(model):
    P, Y = naive.random_experts(3000, 3, 4)
    P[::3, 0] = -1
    model = clone(model).set_params(abstain=-1).fit(P[:60], Y[:60])
    expected, drawn = model.expected_loss(P, Y), model.sample(P, random_state=0)
    assert ((model.predict(P) != Y).mean(axis=1) <= 2 * expected + 1e-12).all()
    assert abs((drawn != Y).mean() - expected.mean()) < 0.015
    assert drawn.min() == 0


def test_whole_experts_are_sampled_whole():
    model = WeightedMajority(0.99).fit(*naive.random_experts(10, 3, 4))
    drawn = model.sample(np.broadcast_to(np.arange(3)[:, None], (99, 3, 4)), random_state=0)
    assert set(map(tuple, drawn)) == {(0,) * 4, (1,) * 4, (2,) * 4}


@pytest.mark.parametrize("model", [WMWP(), WMWP(0.01), PerturbedLeader(), WeightedMajority(), ESPBoost()])
def test_a_specialist_decides_when_it_speaks_and_the_best_of_the_rest_otherwise(model):
    random = np.random.default_rng(0)
    Y = random.integers(1, 50, (3000, 1))
    P = np.where(random.random((3000, 4, 1)) < [[0.1], [0.1], [0.7], [1]], Y[:, None], 50)
    P[::2, 3] = 0
    predicted = clone(model).set_params(abstain=0).fit(P, Y).predict(P)
    assert_array_equal(predicted[1::2], Y[1::2])
    assert (predicted[::2] == Y[::2]).mean() > 0.65


COSTS = np.array([[0, 1, 4], [2, 0, 1], [3, 0.5, 0]])


@pytest.mark.parametrize(
    ("loss", "tables"),
    [
        ([1, 0, 3], np.multiply.outer([1, 0, 3], 1 - np.eye(3))),
        (COSTS, [COSTS] * 3),
        ([COSTS, COSTS.T, COSTS / 2], [COSTS, COSTS.T, COSTS / 2]),
        (lambda true, predicted: COSTS[true, predicted] / 4, [COSTS / 4] * 3),
        (
            [lambda true, predicted: true > predicted, "hamming", 0.5],
            [np.tri(3, k=-1), 1 - np.eye(3), 0.5 - np.eye(3) / 2],
        ),
    ],
)
def test_position_losses(loss, tables):
    (P, Y), tables = naive.random_experts(80, 4, 3), np.array(tables)
    losses, scale = tables[np.arange(3), Y[:, None], P].transpose(0, 2, 1), tables.max()
    model, weights = WMWP(loss=loss).fit(P, Y), naive.hedge(losses / scale)[0]
    assert_allclose(model.weights_, weights[model.start_ :].mean(axis=0))
    assert_allclose(model.expert_losses_, losses.mean(axis=0))
    assert_allclose(model.score(P, Y), -tables[np.arange(3), Y, model.predict(P)].mean())
    assert_allclose(model.expected_loss(P, Y), naive.round_losses(model.weights_, losses))
    assert_allclose(WeightedMajority(loss=loss).fit(P, Y).expert_losses_, losses.mean(axis=(0, 1)))


@pytest.mark.parametrize("case", ["plain", "abstentions", "costs", "ragged", "graded"])
def test_boosting_equals_search_over_paths(case):
    P, Y = naive.random_experts(150, 3, 3, seed=5)
    random, options = np.random.default_rng(0), {}
    losses, sample_weight = naive.mistakes(P, Y), random.random(150)
    masses, data = np.outer(sample_weight, np.ones(3)), (P, Y)
    if case == "abstentions":
        P[random.random(P.shape) < 0.3] = -1
        losses[P.transpose(0, 2, 1) == -1] = 0.5
    elif case == "costs":
        options, masses = {"loss": [1, 2, 5]}, masses * [1, 2, 5]
    elif case == "ragged":
        lengths = random.integers(0, 4, 150)
        data, masses = naive.cut_ragged(P, Y, lengths), masses * (np.arange(3) < lengths[:, None])
    elif case == "graded":
        options, losses = {"loss": COSTS}, COSTS[Y[:, None], P].transpose(0, 2, 1) / 4
    model = ESPBoost(6, abstain=-1, **options).fit(*data, sample_weight=sample_weight)
    weights, normalizers = naive.boost(losses, 6, masses)
    assert model.n_rounds_ > 2
    assert_allclose(model.weights_, weights)
    assert_allclose(model.normalizers_, normalizers)
    if case != "graded":
        assert np.average(np.array(naive.vote(P, weights, -1)) != Y, weights=masses) <= model.loss_bound_


@pytest.mark.parametrize("seed", range(4))
def test_every_stage_stays_under_the_product_of_normalisers(seed):
    P, Y = naive.random_experts(100, 25, 4, seed, n_labels=2)
    model = ESPBoost(30).fit(P, Y)
    stages = list(model.staged_predict(P))
    assert (np.mean(np.array(stages) != Y, axis=(1, 2)) <= np.cumprod(model.normalizers_)).all()
    assert_allclose(model.normalizers_, 2 * np.sqrt(model.errors_ * (1 - model.errors_)))
    assert_array_equal(stages[4], ESPBoost(5).fit(P, Y).predict(P))
    assert (model.stop_reason_, len(stages)) == ("n_rounds", 30)
    assert model.loss_bound_ < 0.2


def test_boosting_keeps_a_first_path_that_has_no_edge():
    model = ESPBoost().fit([[[1], [0]], [[1], [1]], [[1], [1]]], [[0], [0], [0]])
    assert (model.stop_reason_, model.weights_.tolist()) == ("no_edge", [[0, 1]])


def test_boosting_falls_back_on_the_best_of_the_experts_that_it_never_chose():
    model = ESPBoost().fit([[[0], [0], [1]], [[0], [1], [1]]], [[1], [1]])
    assert model.weights_.tolist() == [[0, 0, 1]]
    query = [[[7], [8], [None]]]
    assert model.predict(query).tolist() == next(model.staged_predict(query)).tolist() == [[8]]


@pytest.mark.parametrize("model", [WMWP(), PerturbedLeader(), ESPBoost(), GraphWMWP(chain(4, 4))])
def test_experts_each_right_at_one_position_make_a_perfect_ensemble(model):
    Y = np.random.default_rng(0).integers(9, size=(200, 4))
    P = np.where(np.eye(4, dtype=bool), Y[:, None], Y[:, None] + 1)
    assert clone(model).fit(P[:100], Y[:100]).score(P[100:], Y[100:]) == 0


@pytest.mark.parametrize(("number", "expert", "voted"), [(1, 0.5635, 0.0197), (2, 0.4, 0.2172), (3, 0.2957, 0.1788)])
def test_full_size_ads_gives_the_published_losses(number, expert, voted):
    P, Y = make_ads(number, 8200)
    assert abs((Y[:, None] != P).mean(axis=(0, 2)).min() - expert) < 0.025
    assert abs(WMWP(0.95).fit(P[:200], Y[:200]).score(P[200:], Y[200:]) + voted) < 0.015
