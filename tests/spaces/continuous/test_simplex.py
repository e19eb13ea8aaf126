import naive_continuous as naive
import numpy as np
import pytest
from naive_continuous import entropic_cost, signed_weights, simplex_grid, transport_cost, unit
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge

from structkit import StructuredPredictor
from structkit.spaces import KL, Simplex, Wasserstein
from structkit.spaces._continuous import _descent, _sinkhorn
from structkit.testing import check_loss

SUPPORT = np.array([0.0, 1.0, 3.5])
COST = np.array([[0, 1, 2.0], [0.5, 0, 1], [3, 0.3, 0]])


def histograms(rng, n, m):
    """With empty bins, and one that is a single bin."""
    counts = rng.gamma(1, size=(n, m)) * (rng.random((n, m)) < 0.7) + np.eye(m)[rng.integers(m, size=n)] / 10
    counts[0] = np.eye(m)[-1]
    return counts / counts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("hellinger", lambda y, z: ((y**0.5 - z**0.5) ** 2).sum()),
        ("kl", lambda y, z: special.rel_entr(y, z).sum()),
        ("fisher", lambda y, z: np.arccos(np.sqrt(y * z).sum()) ** 2),
        ("wasserstein", lambda y, z: transport_cost(y, z, np.subtract.outer(range(3), range(3)) ** 2)),
        (Wasserstein(support=SUPPORT), lambda y, z: transport_cost(y, z, np.subtract.outer(SUPPORT, SUPPORT) ** 2)),
        (Wasserstein(COST, epsilon=0.3), lambda y, z: entropic_cost(y, z, COST, 0.3)),
    ],
)
def test_values_and_the_loss_law(rng, loss, formula):
    Y, Z = histograms(rng, 6, 3), rng.dirichlet(np.ones(3), 6)
    np.testing.assert_allclose(Simplex(loss).evaluate(Y, Z), list(map(formula, Y, Z)), atol=1e-8)
    check_loss(Simplex(loss), Y, rtol=1e-6)


@pytest.mark.parametrize("loss", ["hellinger", KL(0.02), "fisher", "wasserstein", Wasserstein(support=SUPPORT)])
def test_signed_weights_match_a_grid(rng, loss):
    for _ in range(6):
        Y, weights = histograms(rng, 6, 3), signed_weights(rng, 50, 6, 1.0)
        space = Simplex(loss)
        if "asserstein" not in str(loss):  # the others take any sum
            weights[:10] -= 0.3
        G, grid = weights @ space.fit_encode(Y), simplex_grid(100)
        found, info = space.decode(G, return_info=True)
        best = space.risk(G, grid[grid.min(axis=1) >= getattr(loss, "floor", 0)]).min(axis=1)
        assert (space.risk(G, found).diagonal() <= best + 1e-9).all()
        assert found.min() >= getattr(loss, "floor", 0)
        np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-14)
        assert info.converged.all()


@pytest.mark.parametrize("forced_descent", [False, True])
def test_entropic_barycentres_match_a_grid(rng, forced_descent):
    Y, grid = histograms(rng, 5, 3), simplex_grid(40)
    weights = np.vstack([rng.dirichlet(np.ones(5), 2), signed_weights(rng, 8, 5)])
    found, info = Simplex(Wasserstein(COST, epsilon=0.4)).aggregate(Y, weights, return_info=True)
    assert info.converged.all()
    assert (info.exact == (weights.min(axis=1) > 0)).all()
    if forced_descent:
        transport = _sinkhorn.Transport(COST, 0.4)
        found = np.array([transport._descend(Y, row, np.ones(3) / 3, np.zeros(Y.shape))[0] for row in weights])
    best = (weights @ entropic_cost(Y[:, None], grid, COST, 0.4)).min(axis=1)
    assert ((weights * entropic_cost(Y, found[:, None], COST, 0.4)).sum(axis=1) <= best + 1e-7).all()


@pytest.mark.parametrize("weights", [[0.2, 0.8], [-0.1, 1.1]])
def test_single_bins_with_little_entropy(weights):
    cost = np.subtract.outer(*[np.linspace(0, 1, 32)] * 2) ** 2
    found = Simplex(Wasserstein(cost, epsilon=1e-4)).aggregate(np.eye(32)[[3, 25]], [weights])
    # Each plan is forced, so the objective is linear in z, plus the entropy.
    np.testing.assert_allclose(found[0], special.softmax(-(weights @ cost[[3, 25]]) / 1e-4), atol=1e-9)


def test_little_entropy_approaches_the_line(rng):
    Y, weights, cost = histograms(rng, 3, 8), [[0.2, 0.5, 0.3]], np.subtract.outer(range(8), range(8)) ** 2
    line, entropic = Simplex("wasserstein"), Simplex(Wasserstein(cost, epsilon=5e-3))
    sharp, blurred = (space.aggregate(Y, np.repeat(weights, 3, axis=0)) for space in (line, entropic))
    assert weights @ (line.evaluate(Y, blurred) - line.evaluate(Y, sharp)) < 5e-3 * np.log(8)
    np.testing.assert_allclose(entropic.evaluate(Y, Y[::-1]), line.evaluate(Y, Y[::-1]), atol=5e-3 * np.log(8) + 1e-9)


@pytest.mark.filterwarnings("error")
def test_nearly_equal_histograms_converge(rng):
    Y, cost = rng.dirichlet(np.ones(3) * 9, 30), 1 - np.eye(3)
    Z = special.softmax(np.log(Y) + rng.normal(size=Y.shape) * np.logspace(-4, -1, 30)[:, None], axis=1)
    # One bin gives to the others or takes from them, so the plan of least cost is unique.
    plans = np.hstack([np.minimum(Y, Z), np.sort(abs(Y - Z))[:, :2]])
    entropies = special.entr(Y).sum(axis=1) - special.entr(plans).sum(axis=1) + np.log(3)
    expected = abs(Y - Z).sum(axis=1) / 2 + 0.01 * entropies
    np.testing.assert_allclose(Simplex(Wasserstein(cost, epsilon=0.01)).evaluate(Y, Z), expected, atol=1e-8)


def test_the_default_entropy_converges_on_unordered_bins(rng):
    Y, weights = rng.dirichlet(np.ones(6), 20), signed_weights(rng, 4, 20, 0.1)
    assert Simplex(Wasserstein(1 - np.eye(6))).aggregate(Y, weights, return_info=True)[1].converged.all()


def test_an_unfinished_iteration_is_reported(rng, monkeypatch):
    monkeypatch.setattr(_sinkhorn, "MAX_ITERATIONS", 1)
    monkeypatch.setattr(_descent, "MAX_ROUNDS", 1)
    Y, space = rng.dirichlet(np.ones(3), 4), Simplex(Wasserstein(COST))
    found, info = space.aggregate(Y, np.ones((1, 4)), return_info=True)
    assert not info.converged[0]
    np.testing.assert_allclose(found.sum(), 1)
    with pytest.warns(ConvergenceWarning):
        space.evaluate(Y, Y[::-1])


@pytest.mark.parametrize("loss", ["hellinger", "kl", "fisher", "wasserstein"])
def test_rounded_sparse_and_single_bin_histograms(rng, loss):
    Y = histograms(rng, 4, 300)
    for held in (Y.round(4), Y.astype(np.float32), sparse.csc_array(Y)):
        np.testing.assert_allclose(Simplex(loss).aggregate(held, np.eye(4)), Y, atol=1e-3)
    np.testing.assert_allclose(Simplex(loss).aggregate([[1], [1]], [[2, -1]]), 1)


@pytest.mark.parametrize("loss", ["hellinger", "kl"])
def test_any_regressor(problem, loss):
    X, T, queries = problem
    model = StructuredPredictor(Simplex(loss), Ridge()).fit(X, special.softmax(4 * T, axis=1))
    found = model.predict(5 * queries)
    np.testing.assert_allclose(Simplex().check(found), found, atol=1e-15)
    risks = model.predict_risk(5 * queries, found)
    assert (risks.diagonal() <= risks.min(axis=1) + 1e-9).all()


@pytest.mark.parametrize(
    ("loss", "row", "message"),
    [
        ("kl", [1.001, -0.001], "row 1 has the negative share -0.001 in column 1"),
        ("kl", [0, 0], "row 1 is all zeros"),
        ("kl", [3, 4], "row 1 sums to 7"),
        (KL(0.6), [1, 0], "floor"),
        (Wasserstein(epsilon=1), [1, 0], "epsilon needs a cost"),
        (Wasserstein(COST), [1, 0], "2 bins"),
        (Wasserstein(np.eye(2), support=[0, 1]), [1, 0], "not both"),
        (Wasserstein(support=[1, 0]), [1, 0], "increasing"),
    ],
)
def test_bad_input(loss, row, message):
    with pytest.raises(ValueError, match=message):
        Simplex(loss).fit([[0.5, 0.5], row])


def test_a_share_that_rounds_below_zero_counts_as_zero():
    assert_allclose(Simplex().evaluate(np.array([[0.9, 0.1, 1 - 0.9 - 0.1]]), np.array([[0.9, 0.1, 0]])), 0, atol=1e-30)


@pytest.mark.parametrize("deviation", [0.01, 1])
def test_barycentres_on_the_line_match_isotonic_regression(rng, deviation):
    Y, support = rng.dirichlet(np.full(12, 0.3), 40), np.cumsum(rng.lognormal(size=12))
    weights = signed_weights(rng, 20, 40, deviation)
    expected = [naive.line_barycentre(Y, row, support) for row in weights]
    assert_allclose(Simplex(Wasserstein(support=support)).aggregate(Y, weights), expected, atol=1e-10)


@pytest.mark.parametrize("scale", [1e-250, 1, 1e250])
def test_hellinger_means_match_numpy_at_any_scale(rng, scale):
    space, G = Simplex().fit(np.eye(3)), rng.normal(size=(50, 4))
    scores = np.where(G[:, :3].max(axis=1, keepdims=True) > 0, G[:, :3].clip(0), np.eye(3)[G[:, :3].argmax(axis=1)])
    assert_allclose(space.decode(scale * G), unit(scores) ** 2)


def test_a_far_bin_costs_the_transport_risks_no_digits(rng):
    Y, weights = np.column_stack([np.zeros(600), rng.dirichlet(np.ones(4), 600)]), rng.random((8, 600))
    space = Simplex(Wasserstein(support=[-1e6, 1, 2, 3, 4]))
    listed, risks = space.topk(weights @ space.fit_encode(Y), 2)
    for row, outputs, own in zip(weights, listed, risks, strict=True):
        assert_allclose(own, [row @ space.evaluate(Y, np.tile(z, (600, 1))) for z in outputs], rtol=1e-10)
