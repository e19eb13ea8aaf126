"""Finding the best candidates without the whole table of losses, and the work that a fit leaves for later."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import normalize

from structkit import StructuredPredictor, load, save
from structkit import spaces as s


def matrices(rng, n, d=4, spread=0.3):
    values, vectors = np.linalg.eigh((noise := rng.normal(size=(n, d, d))) + noise.mT)
    return (vectors * np.exp(spread * values)[:, None]) @ vectors.mT


def with_antipodes(rng, n):
    half = normalize(rng.normal(size=(n // 2, 3)))
    return np.vstack([half, -half])


def with_outlier(rng, n):
    return np.append([-1e15, 1e15], rng.normal(size=n - 2))


CASES = {
    "matrices": (s.SPD(), matrices),
    "numbers as matrices": (s.SPD(), lambda rng, n: matrices(rng, n, 1)),
    "spread matrices": (s.SPD(), lambda rng, n: matrices(rng, n, 3, 1.5)),
    "scaled matrices": (s.SPD(), lambda rng, n: matrices(rng, n, 2) * [[1e-6, 1], [1, 1e6]] * 1e80),
    "cap": (s.Sphere(), lambda rng, n: normalize(rng.normal(size=(n, 5)) + 1)),
    "antipodes": (s.Sphere(), with_antipodes),
    "fisher": (s.Simplex("fisher"), lambda rng, n: rng.dirichlet([0.3] * 4, n)),
    "wasserstein": (s.Simplex("wasserstein"), lambda rng, n: rng.multinomial(20, [0.2, 0, 0.7, 0.1], n) / 20),
    "support": (s.Simplex(s.Wasserstein(support=[-3, 0, 9])), lambda rng, n: rng.dirichlet([1] * 3, n)),
    "pinball": (s.Reals(s.Pinball(0.2)), lambda rng, n: rng.integers(9, size=(n, 3)) + 1e6),
    "huber": (s.Reals(s.Huber(0.7)), lambda rng, n: rng.normal(size=(n, 2))),
    "huber outlier": (s.Reals(s.Huber(0.01)), with_outlier),
    "circle": (s.Circle(24), lambda rng, n: rng.uniform(0, 24, n)),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("noise", [0, 0.01, 1])
@pytest.mark.parametrize("own", [True, False])
def test_contenders_hold_the_best_of_the_whole_table(rng, name, noise, own):
    space, draw = CASES[name]
    loss = space.fit(draw(rng, 80)).loss_
    Y = loss.anchors_
    Z = Y if own else space.check(draw(rng, 50))
    G = rng.dirichlet([0.1] * len(Y), 4) + noise * rng.normal(size=(4, len(Y)))
    G[:, :2] = 0
    risks = G @ loss.pairwise(Y, Z)
    for k in (1, 3, 200):
        found = loss._contenders(Z)(G, k)
        best = found.argsort(axis=1)[:, :k]
        assert_allclose(np.take_along_axis(found, best, 1), np.take_along_axis(risks, best, 1), 1e-8, 1e-9)
        assert_allclose(np.take_along_axis(risks, best, 1), np.sort(risks, axis=1)[:, :k], 1e-8, 1e-9)
    if hasattr(loss, "_risk_floors"):
        assert not (loss._risk_floors(Z)(G) > risks).any()


def count_pairs(monkeypatch, kind):
    pairs, pairwise = [], kind.pairwise
    monkeypatch.setattr(kind, "pairwise", lambda self, Y, Z: pairs.append(len(Y) * len(Z)) or pairwise(self, Y, Z))
    return pairs


@pytest.mark.parametrize(("name", "n"), [("matrices", 300), ("cap", 1500), ("huber", 1500), ("support", 700)])
def test_few_queries_build_no_table(rng, monkeypatch, name, n):
    space, draw = CASES[name]
    Y = draw(rng, n)
    space, G = clone(space).fit(Y), rng.dirichlet([0.1] * n, 2) + 0.1 * rng.normal(size=(2, n)) / n
    risks = np.sort(space.risk(G, Y), axis=1)
    pairs = count_pairs(monkeypatch, type(space.loss_))
    assert_allclose(space.topk(G, 3)[1][:, 1:], risks[:, :2], 1e-9)
    assert_allclose(space.topk(G, 3, candidates=Y)[1], risks[:, :3], 1e-9)
    assert sum(pairs) < n * n / 5


def test_sparse_weights_build_only_their_rows_and_keep_them(rng, monkeypatch):
    y, G = rng.normal(size=400), np.zeros((3, 400))
    G[:, [5, 70, 399]] = rng.uniform(size=(3, 3))
    space = s.Reals(s.Cauchy()).fit(y)
    risks, search = space.risk(G, y), space.decoder_.alternatives
    pairs = count_pairs(monkeypatch, s.Cauchy)
    for _ in range(2):
        assert_array_equal(search.best(G, 4)[0], risks.argsort(axis=1)[:, :4])
    assert sum(pairs) == 3 * 400


def test_swept_paired_risks_match_the_table(rng):
    space, Z = s.Simplex("wasserstein").fit(Y := rng.dirichlet([0.2] * 9, 90)), rng.dirichlet([1] * 9, 70)
    G = rng.normal(size=(70, 90))
    assert_allclose(space.loss_.paired_risk(G, Z), (G @ space.loss_.pairwise(Y, Z)).diagonal(), atol=1e-10)


def test_knots_without_weight_change_no_minimum(rng):
    y, weights = rng.normal(size=2000), np.zeros((30, 2000))
    np.put_along_axis(weights, rng.integers(2000, size=(30, 5)), rng.uniform(-0.2, 1, size=(30, 5)), 1)
    for space in (s.Reals("absolute"), s.Reals(s.Huber(0.3), bounds=(-0.2, 0.4)), s.Circle()):
        singly = [space.aggregate(y[row != 0], [row[row != 0]])[0] for row in weights]
        assert_allclose(space.aggregate(y, weights), singly, atol=1e-12)


def towards(Z, Y):
    return Y - Z


DEFERRING = {
    "matrices": CASES["matrices"],
    "antipodes": CASES["antipodes"],
    "manifold": (s.Manifold(np.add, towards), lambda rng, n: rng.normal(size=(n, 2))),
}


@pytest.mark.parametrize("name", DEFERRING)
def test_first_predictions_may_race_each_other_and_copies(rng, tmp_path, name):
    space, draw = DEFERRING[name]
    X, Y = rng.normal(size=(200, 2)), draw(rng, 200)

    def fitted():
        return StructuredPredictor(space).fit(X, Y)

    def answers(model):
        return model.predict(X[:40], return_info=True)[0], model.predict_topk(X[:2], 3, return_info=True)[0]

    def copied(model, job):
        if job % 3 == 1 and name != "manifold":  # a model file holds no functions
            save(model, tmp_path / str(job))
            return load(tmp_path / str(job))
        return pickle.loads(pickle.dumps(model)) if job % 3 == 2 else model

    expected, model = answers(fitted()), fitted()
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda job: answers(copied(model, job)), range(9)))
    for result in [*found, answers(copied(fitted(), 1)), answers(copied(fitted(), 2))]:
        for part, twin in zip(result, expected, strict=True):
            assert_array_equal(part, twin)


@pytest.mark.parametrize("forms", [(sparse.csr_array, np.asarray), (np.asarray, sparse.csr_array)])
def test_training_outputs_are_encoded_in_either_storage(forms):
    Y = np.array([[0.0, 1.0], [2.0, 0.0], [0.0, 0.0]])
    space = s.Objects().fit(forms[0](Y))
    np.testing.assert_array_equal(space.encode(forms[1](Y[::-1])).toarray(), np.eye(3)[::-1])
