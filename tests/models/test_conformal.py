from itertools import permutations, product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from structkit import IncompatibleError, StructuredPredictor, StructuredPredictorCV
from structkit._models.conformal import ConformalPredictor, _estimator
from structkit._models.parts import SequenceTagger
from structkit.datasets import make_multilabel, make_rankings, make_ratings
from structkit.ensemble import WMWP, ESPBoost
from structkit.kernels import Gaussian, Precomputed
from structkit.parallel import Shards
from structkit.regressors import KernelRidge, LinearRidge, Neighbors
from structkit.spaces import (
    Multiclass,
    Multilabel,
    Objects,
    PrecisionAtK,
    Product,
    Rankings,
    Reals,
    Relevance,
    Restricted,
    Sequences,
    Space,
    Sphere,
    Strings,
)


def directions(n):
    """Unit vectors, noisier where the last feature is larger."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (n, 3))
    return X, normalize(np.column_stack([X[:, :2], np.ones(n)]) + (0.2 + 0.18 * X[:, 2:]) * rng.normal(size=(n, 3)))


def classes(n, a=4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, a))
    return X, (2 * X + rng.gumbel(size=(n, a))).argmax(axis=1)


def as_sets(Y):
    return [{"abcdefgh"[j] for j in np.flatnonzero(row)} for row in Y]


def calibrated(space, X, Y, train=100, stop=199, regressor=None, **options):
    model = StructuredPredictor(space, regressor).fit(X[:train], Y[:train])
    return ConformalPredictor(model, prefit=True, **options).fit(X[train:stop], Y[train:stop])


def keys(batch):
    batch = batch.toarray() if sparse.issparse(batch) else batch
    rows = batch.to_numpy() if hasattr(batch, "to_numpy") else batch
    return [frozenset(row) if isinstance(row, set) else tuple(np.ravel(row).tolist()) for row in rows]


TASKS = {
    "multilabel": (Multilabel("f1"), lambda n: make_multilabel(n, n_labels=6)),
    "ranking": (Rankings(), lambda n: make_rankings(n, n_items=5)),
    "sphere": (Sphere(), directions),
}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("adaptive", [False, True])
def test_coverage_holds_within_sampling_error(task, adaptive):
    space, make = TASKS[task]
    X, Y = make(3100)
    model = calibrated(space, X, Y, stop=1100, adaptive=adaptive)
    losses = model.estimator_.evaluate(X[1100:], Y[1100:])
    for coverage in (0.5, 0.9):
        error = 3 * np.sqrt(coverage * (1 - coverage) * (1 / 900 + 1 / 2000))
        radii = model.predict_radius(X[1100:], coverage=coverage)
        # Ties in a discrete loss can only add coverage, so the other side counts strict inequality.
        assert np.mean(losses < radii) - error <= coverage <= np.mean(losses <= radii) + error
        assert model.covers(X[1100:], Y[1100:], coverage=coverage).mean() == pytest.approx(coverage, abs=error)


@pytest.mark.parametrize("conformity", ["risk", "loss"])
@pytest.mark.parametrize(("n", "coverage", "expected"), [(10, 0.7, 7), (10, 0.9, 9), (20, 0.82, 17)])
def test_leaving_each_row_out_covers_exactly_the_promised_number(conformity, n, coverage, expected):
    X, Y = directions(60 + n)
    model = calibrated(Sphere(), X, Y, 60, conformity=conformity, coverage=coverage)
    X, Y = X[60:], Y[60:]
    hits = [model.calibrate(np.delete(X, i, 0), np.delete(Y, i, 0)).covers(X[[i]], Y[[i]])[0] for i in range(n)]
    assert sum(hits) == expected


def test_tied_scores_survive_rounding():
    X, y = classes(300)
    model = calibrated(Multiclass(), X, y, regressor=Neighbors(3), coverage=0.85)
    together = model.covers(X[100:199], y[100:199])
    assert together.sum() >= 85
    assert_array_equal(together, [model.covers(X[[i]], y[[i]])[0] for i in range(100, 199)])


def discrete_cases():
    X, Y = make_multilabel(230, n_labels=4)
    every_set = np.array(list(product([0, 1], repeat=4)))
    for loss in ("hamming", "f1", "exact", "jaccard"):
        yield Multilabel(loss), X, Y, every_set
    yield Multilabel(), X, as_sets(Y), as_sets(every_set)
    yield Multilabel(), X, sparse.csr_array(Y), sparse.csr_array(every_set)
    yield Multilabel(), X, *(pd.DataFrame(table, columns=list("abcd")) for table in (Y, every_set))
    yield Multilabel(), X, *(pl.DataFrame(table, schema=list("abcd"), orient="row") for table in (Y, every_set))
    yield Sequences(), X, Y, every_set
    yield Restricted(Sequences(), every_set), X, Y, every_set
    yield Product([Multiclass(), Multiclass()]), X, list(map(tuple, Y[:, :2])), list(product([0, 1], repeat=2))
    yield Rankings(), *make_rankings(230, n_items=4), np.array(list(permutations(range(1, 5))))
    X, y = classes(230)
    yield Multiclass(), X, y, np.arange(4)
    yield Objects(lambda true, pred: abs(true - pred)), X, y, np.arange(4)
    words = np.array(["cat", "cart", "dog", "dot"], dtype=object)
    yield Strings(), X, words[y], words


@pytest.mark.parametrize(("space", "X", "Y", "everything"), list(discrete_cases()))
def test_sets_are_the_outputs_whose_risk_is_within_the_limit(monkeypatch, space, X, Y, everything):
    monkeypatch.setattr(_estimator, "_TABLE_ENTRIES", 40)
    monkeypatch.setattr(_estimator, "_LISTED_OUTPUTS", 50)
    model, names = calibrated(space, X, Y, coverage=0.8), keys(everything)
    risks = model.estimator_.predict_risk(X, everything)
    gaps = risks - model.expected_loss(X)[:, None]
    true = np.array([names.index(key) for key in keys(Y)])
    limit = np.sort(gaps[np.arange(100, 199), true[100:199]])[79]
    inside = gaps[199:] <= limit + 1e-9
    expected = [{names[j] for j in np.flatnonzero(row)} for row in inside]
    assert 1 < inside.sum(axis=1).mean() < len(names)
    shared = model.predict_set(X[199:], everything)
    assert [set(keys(found)) for found in shared] == expected
    assert all(np.diff(risks[199, [names.index(key) for key in keys(shared[0])]]) >= -1e-12)
    assert [
        set(keys(found)) for found in model.predict_set(X[199:], candidates_per_query=[everything] * 31)
    ] == expected
    assert [set(keys(found)) & set(names) for found in model.predict_set(X[199:])] == expected
    assert_array_equal(model.covers(X[199:], Y[199:]), inside[np.arange(31), true[199:]])


def test_a_loss_set_is_the_ball_with_the_truth_as_first_argument():
    X, y = classes(230)
    costs = np.abs(np.subtract.outer(range(4), range(4))) + 3 * np.tri(4, k=-1)
    model = calibrated(Multiclass(costs), X, y, conformity="loss", coverage=0.8)
    assert model.radius_ == np.sort(costs[y[100:199], model.predict(X[100:199])])[79] > 0
    for found, predicted in zip(model.predict_set(X[199:], range(4)), model.predict(X[199:]), strict=True):
        assert sorted(found) == np.flatnonzero(costs[:, predicted] <= model.radius_).tolist()
    with pytest.raises(ValueError, match="Give candidates"):
        model.predict_set(X)


def test_listed_sets_make_up_for_outputs_that_cannot_be_listed():
    X, y = classes(400)
    y[100::12] = 9
    model = calibrated(Multiclass(), X, y, stop=400, coverage=0.85)
    assert np.mean([true in found for true, found in zip(y[100:], model.predict_set(X[100:]), strict=True)]) >= 0.85
    with pytest.raises(ValueError, match="Only 92% of the calibration outputs"):
        model.predict_set(X, coverage=0.95)
    for space, (X, Y) in [(Sphere(), directions(200)), (Multilabel(PrecisionAtK(1)), make_multilabel(200))]:
        with pytest.raises(ValueError, match="Give candidates"):
            calibrated(space, X, Y).predict_set(X)


@pytest.mark.parametrize("loss", ["hamming", "exact"])
def test_a_tag_in_a_calibration_row_is_as_new_as_one_in_a_query(loss):
    X = np.arange(80.0)[:, None] % 2
    Y = [{f"rare {row}"} if row % 5 == 0 else {f"common {row % 2}"} for row in range(80)]
    model = ConformalPredictor(StructuredPredictor(Multilabel(loss)), 0.9, calibration_size=40).fit(X[:60], Y[:60])
    assert model.covers(X[60:], Y[60:]).mean() >= 0.9
    with pytest.raises(ValueError, match="too few for this coverage"):
        model.predict_set(X[60:])


def test_a_cost_matrix_keeps_a_class_that_only_calibration_rows_have():
    X, y, space = np.arange(12.0)[:, None], [0, 1] * 5 + [0, 2], Multiclass(1 - np.eye(3))
    for seed in range(6):
        model = ConformalPredictor(StructuredPredictor(space), 0.5, calibration_size=6, random_state=seed).fit(X, y)
        assert model.estimator_.classes_.tolist() == [0, 1, 2]


def test_truths_that_are_no_predictions_get_loss_sets():
    X, ranks = make_rankings(400, n_items=5)
    for space, inputs, Y in [(Rankings(), X, ranks // 2), (Relevance("ndcg"), *make_ratings(400, n_items=6))]:
        model = calibrated(space, inputs, Y)
        assert model.conformity_ == "loss"
        assert_array_equal(model.covers(inputs, Y), model.estimator_.evaluate(inputs, Y) <= model.radius_ + 1e-12)
    # Ties that first appear in calibration count as uncovered, and the limit rises for them.
    ranks[100::20] //= 2
    model = calibrated(Rankings(), X, ranks, stop=400)
    covered = model.covers(X[100:], ranks[100:])
    assert model.conformity_ == "risk"
    assert covered.mean() >= 0.9
    assert not covered[::20].any()
    assert keys(model.predict_set(X[:1], ranks[100:120])[0]) == keys(model.predict_set(X[:1], ranks[101:120])[0])


def test_the_scale_of_the_loss_does_not_depend_on_the_batch():
    X, Y = make_multilabel(230, n_labels=8)
    as_matrix, with_sets = (calibrated(Multilabel(), X, form, conformity="loss") for form in (Y, as_sets(Y)))
    alone = [with_sets.covers(X[[i]], as_sets(Y[[i]]))[0] for i in range(200, 230)]
    assert_array_equal(alone, as_matrix.covers(X[200:], Y[200:]))


def test_adaptive_radii_and_abstention_follow_the_noise():
    X, Y = directions(2400)
    model = calibrated(Sphere(), X, Y, 400, 1400, KernelRidge(reg=1e-2), adaptive=True)
    X, losses = X[1400:], model.estimator_.evaluate(X[1400:], Y[1400:])
    radii, noisy = model.predict_radius(X), X[:, 2] > 0
    assert radii[noisy].mean() > 1.5 * radii[~noisy].mean()
    assert not hasattr(model, "radius_")
    silent = model.abstains(X, rate=0.3)
    assert silent.mean() == pytest.approx(0.3, abs=0.06)
    assert losses[~silent].mean() < 0.5 * losses[silent].mean()
    assert not model.abstains(X, rate=0).any()
    assert model.abstains(X, rate=1).all()
    assert_array_equal(model.abstains(X, max_risk=0.05), model.expected_loss(X) > 0.05)
    curve = model.abstention_curve()
    answered = model.calibration_risks_ <= curve.max_risk[600]
    assert_allclose(
        [curve.rate[600], curve.loss[600]], [1 - answered.mean(), model.calibration_losses_[answered].mean()]
    )


@pytest.mark.parametrize("lexicon", [False, True])
def test_a_tagger(rng, lexicon):
    Y = [rng.integers(0, 2, rng.integers(1, 5)).tolist() for _ in range(330)]
    X = [np.array(labels)[:, None] + 0.5 * rng.normal(size=(len(labels), 1)) for labels in Y]
    everything = [list(labels) for size in range(1, 5) for labels in product([0, 1], repeat=size)]
    tagger = SequenceTagger(LinearRidge(reg=1e-3), window=0, order=1, lexicon=everything[:-1] if lexicon else None)
    model = ConformalPredictor(tagger, calibration_size=199).fit(X[:300], Y[:300]).calibrate(X[101:300], Y[101:300])
    assert model.radius_ == np.sort(model.estimator_.evaluate(X[101:300], Y[101:300]))[179]
    assert sum(true in found for true, found in zip(Y[101:300], model.predict_set(X[101:300]), strict=True)) == 180
    if not lexicon:
        assert model.predict_set(X[300:]) == model.predict_set(X[300:], everything)
    assert np.corrcoef(model.calibration_risks_, model.calibration_losses_)[0, 1] > 0.2
    with pytest.raises(ValueError, match="Y row 0 has no finite loss"):
        model.calibrate(X, [[*Y[0], 0], *Y[1:]])


@pytest.mark.parametrize("ensemble", [WMWP(abstain=-1), ESPBoost(abstain=-1)], ids=repr)
def test_an_ensemble(rng, ensemble):
    Y = rng.integers(0, 2, (600, 3))
    P = np.where(rng.uniform(size=(600, 5, 3)) < 0.3, 1 - Y[:, None], Y[:, None])
    P[::50, :, 1] = -1
    model = ConformalPredictor(clone(ensemble).fit(P[:201], Y[:201])).calibrate(P[201:], Y[201:])
    assert_allclose(model.calibration_losses_, (model.predict(P[201:]) != Y[201:]).mean(axis=1))
    covered = model.covers(P[201:], Y[201:])
    assert 0.9 <= covered.mean() < 0.95
    sets = model.predict_set(P[201:], [(0, 1), *product([0, 1], repeat=3)])
    assert_array_equal(covered, [tuple(true) in found for true, found in zip(Y[201:], sets, strict=True)])
    assert np.corrcoef(model.calibration_risks_, model.calibration_losses_)[0, 1] > 0.2
    assert_allclose(model.expected_loss(np.full((2, 5, 3), -1)), 1)


def test_fit_never_calibrates_on_training_rows_or_groups(rng):
    X, y = np.repeat(rng.normal(size=(40, 3)), 5, axis=0), np.repeat(rng.normal(size=40), 5)
    model = ConformalPredictor(StructuredPredictor(Reals(), Neighbors(1)))
    assert model.fit(X[::5], y[::5]).calibration_losses_.min() > 0
    assert model.fit(X, y, groups=np.arange(200) // 5).calibration_losses_.min() > 0
    assert (model.estimator_.regressor_.n_samples_fit_, len(model.calibration_losses_)) == (150, 50)


def test_wrappers_frames_and_precomputed_kernels_give_the_same_sets():
    X, y = classes(120)
    X = StandardScaler().fit_transform(X)
    plain = StructuredPredictor(Multiclass(), KernelRidge(Gaussian(0.1), reg=1e-2))
    expected = ConformalPredictor(plain).fit(X, y).predict_set(X)
    variants = [
        (make_pipeline(StandardScaler(with_mean=False, with_std=False), plain), X),
        (GridSearchCV(plain, {"regressor__reg": [1e-2]}, cv=2), X.tolist()),
        (StructuredPredictorCV(plain.space, plain.regressor, {"regressor__reg": [1e-2]}), pd.DataFrame(X)),
        (plain, pl.DataFrame(X)),
        (plain, sparse.coo_matrix(X)),
        (StructuredPredictor(Multiclass(), KernelRidge(Precomputed(), reg=1e-2)), rbf_kernel(X, gamma=0.1)),
    ]
    for estimator, inputs in variants:
        found = ConformalPredictor(estimator).fit(inputs, pd.Series(y, index=range(500, 620))).predict_set(inputs)
        assert list(map(keys, found)) == list(map(keys, expected))


def test_a_prefit_model_is_kept_through_clones_and_later_fits():
    X, y = classes(200)
    model = calibrated(Multiclass(), X, y)
    before = model.expected_loss(X)
    assert_array_equal(clone(model).fit(X[100:], y[100:]).expected_loss(X), before)
    model.estimator.fit(X[:20], y[:20])
    with pytest.raises(ValueError, match="Y row 70"):
        model.fit(X, [*y[:70], None, *y[71:]])
    assert_array_equal(model.expected_loss(X), before)


def test_refusals():
    X, y = classes(200)
    model, unfitted = calibrated(Multiclass(), X, y), StructuredPredictor(Multiclass())
    for call, message in [
        (lambda: ConformalPredictor(model.estimator).fit(X, y), "already fitted"),
        (lambda: ConformalPredictor(unfitted, prefit=True).fit(X, y), "not fitted"),
        (lambda: ConformalPredictor(unfitted, 0.99).fit(X, y), "at least 99 calibration rows; got 50"),
        (lambda: ConformalPredictor(unfitted, 90).fit(X, y), "coverage must be"),
        (lambda: ConformalPredictor(unfitted, conformity="ball").fit(X, y), "conformity"),
        (lambda: clone(model).set_params(calibration_size=0.5).fit(X, y), "not used"),
        (lambda: clone(model).fit(X, y, groups=y), "groups"),
        (lambda: model.predict_radius(X, coverage=1), "below 1"),
        (lambda: model.covers(X, y[:5]), "X has 200 rows, but Y has 5"),
        (lambda: model.predict_set(X, max_size=1), "more than max_size=1 "),
        (lambda: model.predict_set(X, [0], max_size=1), "Leave it out"),
        (lambda: model.predict_set(X, []), "empty"),
        (lambda: model.predict_set(X, [0], candidates_per_query=[[0]]), "not both"),
        (lambda: model.predict_set(X, candidates_per_query=[[0]]), "1 lists for 200"),
        (lambda: model.abstains(X), "either rate"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(IncompatibleError, match="task loss"):
        ConformalPredictor(KernelRidge()).fit(X, y)
    with pytest.raises(IncompatibleError, match="one node"):
        ConformalPredictor(unfitted).fit(type("Spread", (Shards,), {})(), y)
    with pytest.raises(NotFittedError):
        ConformalPredictor(unfitted).predict_set(X)


@pytest.mark.parametrize("is_part", [False, True])
def test_a_huge_set_of_long_rankings_is_refused_before_it_is_listed(monkeypatch, is_part):
    X, ranks = make_rankings(80, n_items=40)
    space, Y = Rankings("footrule"), list(zip(ranks, ranks[:, 0] > 20, strict=True)) if is_part else ranks
    model = ConformalPredictor(StructuredPredictor(Product([space, Multiclass()]) if is_part else space)).fit(X, Y)
    asked, topk = [], Space.topk
    monkeypatch.setattr(Space, "topk", lambda self, G, k, **more: asked.append(len(G) * k) or topk(self, G, k, **more))
    with pytest.raises(ValueError, match="row 0 has more than max_size"):
        model.predict_set(X)
    assert asked == [8]


def test_a_class_that_only_calibration_rows_have_is_in_every_set(rng):
    X = rng.normal(size=(80, 2))
    y = np.where(X[:, 0] > 0, "up", "down")
    y[next(ShuffleSplit(1, test_size=0.25, random_state=0).split(X))[1][0]] = "rare"
    model = ConformalPredictor(StructuredPredictor(Multiclass()), by="class", random_state=0).fit(X, y)
    assert all("rare" in list(found) for found in model.predict_set(X))
