from itertools import combinations, permutations, product
from math import comb

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import binom, multinomial
from sklearn.exceptions import NotFittedError

from structkit import IncompatibleError, StructuredPredictor, theory
from structkit._backend._batches import dense
from structkit.ensemble import WMWP
from structkit.kernels import Linear
from structkit.regressors import KernelRidge
from structkit.spaces import (
    NDCG,
    FBeta,
    Multiclass,
    Multilabel,
    Objects,
    Ordinal,
    OutputKernel,
    PrecisionAtK,
    Product,
    Rankings,
    Reals,
    Relevance,
    Restricted,
    Sequences,
    Simplex,
    Sphere,
    Tabulated,
)

SETS = np.array(list(product([0, 1], repeat=4)))
RANKS = np.array(list(permutations(range(1, 5))))
PARTIAL = np.vstack([RANKS, [1, np.nan, 3, np.nan]])
RATINGS = np.array(list(product([0.0, 1.0, 3.0], repeat=4)))
GAPS = np.vstack([RATINGS, [1, np.nan, 3, 2]])
WORDS = np.array(list(product(range(3), repeat=3)))
RAGGED = [word for size in (1, 2, 3) for word in product(range(2), repeat=size)]
COSTS = np.random.default_rng(0).uniform(size=(3, 3, 3))
PAIRS = list(product(range(3), range(4)))
HISTOGRAMS = np.vstack([np.eye(3), np.random.default_rng(0).dirichlet(np.ones(3), 20)])
POINTS = np.random.default_rng(0).normal(size=(9, 2))

# The space, the outputs that can occur, every prediction, and whether the diameter is exact.
CASES = [
    *[(Multiclass(loss), range(3), range(3), True) for loss in ("zero_one", "simplex", COSTS[0])],
    (Multiclass(), [0], [0], True),
    (Multiclass(lambda true, pred: true * (1 - pred)), range(3), range(3), True),
    *[(Ordinal(loss), [1, 2, 7], [1, 2, 7], True) for loss in ("absolute", "squared")],
    *[
        (Multilabel(loss), Y, SETS, True)
        for loss in ("hamming", "exact", "jaccard")
        for Y in (SETS, SETS[3:4], SETS[::3])
    ],
    *[(Multilabel(FBeta(beta)), Y, SETS, False) for beta in (0.3, 1, 3) for Y in (SETS, SETS[::3])],
    *[(Multilabel(PrecisionAtK(k)), SETS, SETS[SETS.sum(axis=1) == k], True) for k in (1, 3, 4)],
    *[
        (Sequences(loss), Y, WORDS, True)
        for loss in ("hamming", [1, 0.5, 4], COSTS[0], COSTS)
        for Y in (WORDS, WORDS[:5])
    ],
    *[(Sequences(loss), RAGGED, RAGGED, False) for loss in ("hamming", [1, 0.5, 4], COSTS[:, :2, :2])],
    *[(Rankings(loss), Y, RANKS, True) for loss in Rankings.named_losses for Y in (RANKS, PARTIAL)],
    *[(Relevance(loss), RATINGS, RANKS, True) for loss in ("pairwise", "ndcg", NDCG(2))],
    (Relevance("pairwise", completion=None), GAPS, RANKS, True),
    (Relevance("average_precision"), RATINGS, RANKS, False),
    (Simplex("hellinger"), HISTOGRAMS, HISTOGRAMS, True),
    (Objects(lambda true, pred: (true - 2 * pred) ** 2), range(5), range(5), True),
    (Objects(OutputKernel(Linear())), POINTS, POINTS, True),
    (Objects(Tabulated(lambda true, pred: abs(true - pred), [0, 3])), range(5), [0, 3], True),
    (Restricted(Multilabel("f1"), SETS[::5]), SETS, SETS[::5], True),
    (Product([Multiclass(), Ordinal()], [2, 0.5]), PAIRS, PAIRS, True),
]


def decoding_side(space, Z):
    """Phi(z) for each prediction, read off the risk one coordinate at a time."""
    r = space.n_columns_
    return (space.risk(np.eye(r), Z) - space.risk(np.zeros((1, r)), Z)).T


@pytest.mark.parametrize(("space", "Y", "Z", "exact"), CASES)
def test_constants_equal_enumeration(space, Y, Z, exact):
    Phi = decoding_side(space.fit(Y), Z)
    constant, diameter = np.linalg.norm(Phi, axis=1).max(), pdist(Phi).max(initial=0)
    assert theory.comparison_constant(space) == pytest.approx(constant)
    assert theory.comparison_constant(space, Z) == pytest.approx(constant)
    assert theory.comparison_diameter(space, Z) == pytest.approx(diameter)
    assert diameter - 1e-9 <= theory.comparison_diameter(space) <= (diameter if exact else 2 * constant) + 1e-9


@pytest.mark.parametrize(("space", "Y", "Z", "exact"), CASES)
def test_the_comparison_inequality_holds_for_every_distribution_tried(rng, space, Y, Z, exact):
    T, n = dense(space.fit_encode(Y)), len(Y)

    def table(outputs):
        repeated = [output for output in outputs for _ in range(n)]
        return space.evaluate(list(Y) * len(outputs), repeated).reshape(-1, n)

    chances = rng.dirichlet(np.full(n, 0.3), 30)
    errors = rng.normal(size=(30, T.shape[1])) * np.geomspace(0.01, 1, 30)[:, None]
    if isinstance(space, Objects) and isinstance(space.loss, OutputKernel):
        errors -= errors.mean(axis=1, keepdims=True)  # the pre-image form takes the weights to sum to 1
    excess = (table(space.decode(chances @ T + errors)) * chances).sum(axis=1) - (chances @ table(Z).T).min(axis=1)
    assert (excess <= theory.excess_risk_bound(space, (errors**2).sum(axis=1)) + 1e-12).all()


def test_the_inequality_is_tight_so_the_constant_alone_would_fail():
    space, chances, estimate = Multiclass().fit([0, 1]), np.array([0.8, 0.2]), np.array([0.5 - 1e-9, 0.5])
    excess, squared = chances[0] - chances[space.decode([estimate])[0]], ((estimate - chances) ** 2).sum()
    assert theory.excess_risk_bound(space, squared) == pytest.approx(excess)
    assert theory.comparison_constant(space) * np.sqrt(squared) < excess


def test_upper_bounds_for_jaccard_and_candidates_for_unbounded_losses(rng):
    Y = rng.integers(0, 2, (12, 20))
    space = Multilabel("jaccard").fit(Y)
    assert theory.comparison_constant(space) == pytest.approx(theory.comparison_constant(space, np.zeros((1, 20))))
    assert theory.comparison_diameter(space) > theory.comparison_diameter(space, rng.integers(0, 2, (500, 20)))
    for explicit in (False, True):
        space = Reals().fit([0.0, 1.0, 5.0], explicit=explicit)
        gap = np.diff(decoding_side(space, [1.0, 3.0]), axis=0)
        assert theory.comparison_diameter(space, [1.0, 3.0]) == pytest.approx(np.linalg.norm(gap))


@pytest.mark.parametrize("n", [1, 4, 12, 30])
@pytest.mark.parametrize("reg", [None, 0.02, 3.0])
def test_learning_bounds_hold_over_every_training_set(n, reg):
    """Two inputs on the axes, so that ridge is a shrunken count and each training set can be listed."""
    space, first, chances = Multiclass().fit([0, 1]), 0.7, np.array([0.75, 0.1])
    g = np.column_stack([1 - chances, chances])
    sizes, shift = {"norm": np.linalg.norm(g), "kappa": 2.0}, n * (reg or theory.penalty_schedule(n, kappa=2)) / 4
    sizes["norm"] /= 2

    def ridge(count, ones):
        return np.array([count - ones, ones]) / (count + shift)

    model = StructuredPredictor(
        Multiclass(labels=[0, 1]), KernelRidge(Linear(), reg=4 * shift / n, fit_intercept=False)
    )
    assert model.fit([[2.0, 0.0]] * n, [1] * n).predict_embedding([[2.0, 0.0]])[0] == pytest.approx(ridge(n, n))
    squared = excess = 0.0
    for share, p, best in zip([first, 1 - first], chances, g, strict=True):
        for count, ones in combinations(range(n, -2, -1), 2):
            weight = share * binom.pmf(count, n, share) * binom.pmf(ones + 1, count, p)
            squared += weight * ((ridge(count, ones + 1) - best) ** 2).sum()
            excess += weight * (best.max() - best[ridge(count, ones + 1).argmax()])
    bound = theory.expected_learning_bound(space, n, variance=2 * 0.75 * 0.25, reg=reg, **sizes)
    assert 0 < excess <= theory.excess_risk_bound(space, squared) <= bound
    if reg is None:
        assert bound < theory.learning_bound(space, n, target_bound=1, delta=0.5, **sizes)


@pytest.mark.parametrize("seed", range(12))
def test_learning_bounds_hold_on_correlated_inputs(seed):
    """Three inputs in the plane. The counts of a training set settle its fit, so the mean error is a finite sum."""
    rng, space = np.random.default_rng(seed), Multiclass().fit([0, 1])
    n, points, shares = int(rng.integers(1, 25)), rng.normal(size=(3, 2)), rng.dirichlet(np.full(3, 0.5))
    w, kappa, C = rng.normal(size=2), np.linalg.norm(points, axis=1).max(), points.T * shares @ points
    counts = np.array([(a, b, n - a - b) for a in range(n + 1) for b in range(n + 1 - a)])
    chances, S = multinomial.pmf(counts, n, shares), np.einsum("tk,ki,kj->tij", counts / n, points, points)
    for reg in kappa**2 * np.logspace(-3, 1, 9):
        R = np.linalg.inv(S + reg * np.eye(2))
        bias, noise = reg**2 * (R @ C @ R) @ w @ w, np.trace(C @ R @ S @ R, axis1=1, axis2=2) / n
        for error, norm, variance in [(bias, np.linalg.norm(w), 0), (noise, 0, 1)]:
            bound = theory.expected_learning_bound(space, n, norm=norm, variance=variance, kappa=kappa, reg=reg)
            assert theory.excess_risk_bound(space, chances @ error) <= bound


def test_the_expected_bound_cannot_be_lowered():
    """A constant input at ``reg = 1``: ridge gives half of the mean target."""
    space, n = Multiclass().fit([0, 1]), 1000
    noise, bias = (theory.expected_learning_bound(space, n, norm=w, variance=1 - w, reg=1) for w in (0, 1))
    assert noise == pytest.approx(theory.excess_risk_bound(space, 1 / (4 * n)))
    assert bias == pytest.approx(theory.excess_risk_bound(space, 1 / 4), rel=2 / n)


def test_the_rate_is_a_fourth_root():
    space = Multiclass().fit([0, 1])
    for bound, size in [(theory.learning_bound, "target_bound"), (theory.expected_learning_bound, "variance")]:
        small, large = (bound(space, n, norm=2, **{size: 1}) for n in (10**8, 16 * 10**8))
        assert small / large == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize("delta", [0.05, 0.9])
def test_ensemble_bounds_fail_no_more_often_than_delta_over_every_sample(delta):
    """Two experts of which exactly one is right, on all 2**14 samples and every suffix."""
    n, p, rate = 14, 0.35, 1.5
    errs = np.array(list(product([0, 1], repeat=n)))
    chances = p ** errs.sum(axis=1) * (1 - p) ** (n - errs.sum(axis=1))
    trust = 1 / (1 + np.exp(rate * (2 * (errs.cumsum(axis=1) - errs) - np.arange(n))))
    paid, risks = (trust * e + (1 - trust) * (1 - e) for e in (errs, p))
    paid, risks = (np.cumsum(table[:, ::-1], axis=1) / np.arange(1, n + 1) for table in (paid, risks))
    slack = np.array([theory.ensemble_risk_bound(0, n, kept=kept, delta=delta) for kept in range(1, n + 1)])
    assert chances[(risks > paid + slack).any(axis=1)].sum() <= delta
    assert chances[(risks > paid + slack / 20).any(axis=1)].sum() > delta / 2

    chosen = risks[np.arange(len(errs)), (paid + np.sqrt(np.log(1 / delta) / np.arange(1, n + 1))).argmin(axis=1)]
    regrets = n * paid[:, -1] - np.minimum(errs.sum(axis=1), n - errs.sum(axis=1))
    assert chances[chosen > regrets / n + theory.ensemble_oracle_bound(p, 0, n, delta=delta)].sum() <= delta


def test_ensemble_bounds_on_the_real_learner(rng):
    n, errors = 3000, rng.uniform(0.1, 0.5, (4, 3))
    Y = rng.integers(0, 2, (n, 3))
    P = Y[:, None] ^ (rng.uniform(size=(n, 4, 3)) < errors)
    model = WMWP(conversion="suffix").fit(P, Y)
    risk, best, kept = (model.weights_ * errors.T).sum() / 3, errors.min(axis=0).mean(), n - model.start_
    online = model._stream.loss_sums[model._first :].sum() / kept
    assert (
        risk < theory.ensemble_risk_bound(online, n, kept=kept, delta=model.delta) == pytest.approx(model.risk_bound_)
    )
    assert best < risk < theory.ensemble_oracle_bound(best, model.regret_ / 3, n) < best + 0.2
    assert -model.score(P, Y) <= 2 * model.expected_loss(P, Y).mean()


def test_refusals():
    class Changed(FBeta):
        pass

    wide = np.random.default_rng(0).uniform(size=(3, 100)).argsort(axis=1)
    for space, Y in [
        (Objects(preimage=True), POINTS),
        (Reals(), [0.0, 1.0]),
        (Sphere(), np.eye(3)),
        (Rankings(), wide),
        (Multilabel(Changed()), SETS),
    ]:
        with pytest.raises(IncompatibleError, match="Give candidates"):
            theory.comparison_constant(space.fit(Y))
    assert theory.comparison_diameter(Rankings().fit(wide, explicit=True)) ** 2 == pytest.approx(comb(100, 2))
    with pytest.raises(IncompatibleError, match="completion=None"):
        theory.comparison_constant(Relevance().fit(GAPS))
    with pytest.raises(NotFittedError):
        theory.comparison_constant(StructuredPredictor(Multiclass()))
    model = StructuredPredictor(Multiclass()).fit([[0], [1]], [0, 1])
    for call, message in [
        (lambda: theory.comparison_constant("f1"), "fitted space"),
        (lambda: theory.excess_risk_bound(model, [0.1, -0.1]), "not negative"),
        (lambda: theory.penalty_schedule(0), "n must be"),
        (lambda: theory.learning_bound(model, 5, norm=1, target_bound=1, delta=0), "delta"),
        (lambda: theory.ensemble_risk_bound(0.1, 5, kept=6), "kept"),
        (lambda: theory.ensemble_oracle_bound(2, 0, 5), "best_risk"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("space", "Y"),
    [
        (Multilabel("micro_f1"), [[1, 0], [0, 1]]),
        (Multilabel("macro_f1"), [[1, 0], [0, 1]]),
        (Multilabel("f1"), [[1, 0], [0, 1], [1, np.nan]]),
        (Ordinal("kappa"), [0, 1]),
        (Product([Ordinal("kappa"), Multiclass()]), [(0, "a"), (1, "b")]),
    ],
)
def test_measures_and_independence_have_no_constant(space, Y):
    for candidates in None, Y[:2]:
        with pytest.raises(IncompatibleError, match="no comparison inequality"):
            theory.comparison_constant(space.fit(Y), candidates)
