"""Labels with parents, against enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit.spaces import Multiclass, Multilabel, PrecisionAtK, Product, Reals, Restricted
from structkit.spaces._discrete import _hierarchy

ANIMALS = {"animal": [], "cat": ["animal", "pet"], "owl": ["animal"], "pet": []}


def random_graph(rng, m, most):
    order = rng.permutation(m).tolist()
    return {order[j]: rng.permutation(order[:j])[: rng.integers(0, most + 1)].tolist() for j in range(m)}


def allowed_sets(parents):
    sets = np.array(list(product((0, 1), repeat=len(parents))))
    return sets[[all(z[c] <= z[p] for c in parents for p in parents[c]) for z in sets]]


def broken(Z, parents):
    return sum(int((Z[:, child] > Z[:, parent]).sum()) for child in parents for parent in parents[child])


@pytest.mark.parametrize("most", [1, 3], ids=["tree", "graph"])
def test_the_best_closure_equals_enumeration(most):
    rng = np.random.default_rng(most)
    for _ in range(30):
        parents = random_graph(rng, 9, most)
        sets, gains = allowed_sets(parents), np.vstack([rng.normal(size=(40, 9)), rng.integers(-2, 3, (40, 9))])
        chosen = _hierarchy.Hierarchy(parents, _hierarchy.labels_of(parents)).best(gains)
        assert not broken(chosen, parents)
        np.testing.assert_allclose((chosen * gains).sum(axis=1), (gains @ sets.T).max(axis=1), atol=1e-12)


@pytest.mark.parametrize("loss", ["hamming", "f1", "exact", "jaccard", PrecisionAtK(3)], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_every_loss_equals_enumeration_for_signed_weights(loss, form):
    rng = np.random.default_rng(0)
    for most in (1, 2, 3):
        sets = allowed_sets(parents := random_graph(rng, 7, most))
        Y, weights = sets[rng.integers(0, len(sets), 12)], rng.normal(size=(30, 12))
        space = Multilabel(loss, hierarchy=parents)
        options = sets if isinstance(loss, str) else sets[sets.sum(axis=1) == 3]

        def risks(Z, Y=Y, weights=weights):
            return weights @ np.array([Multilabel(loss).evaluate(Y, np.tile(z, (12, 1))) for z in Z]).T

        Z, info = space.aggregate(form(Y), weights, return_info=True)
        Z, every = sparse.csr_array(Z).toarray(), np.sort(risks(options), axis=1)
        assert not broken(Z, parents)
        assert info.exact.all()
        np.testing.assert_allclose(risks(Z).diagonal(), every[:, 0], atol=1e-10)
        G = weights @ space.fit_encode(form(Y))
        np.testing.assert_allclose(space.topk(G, 3)[1], every[:, :3], atol=1e-10)


@pytest.mark.parametrize("loss", ["hamming", "f1", "jaccard", "micro_f1", "macro_f1", PrecisionAtK(4)], ids=str)
def test_no_answer_breaks_a_large_hierarchy(loss):
    rng = np.random.default_rng(0)
    parents, X = random_graph(rng, 40, 2), rng.normal(size=(150, 3))
    leaves = (X @ rng.normal(size=(3, 40)) + rng.normal(size=(150, 40)) > 3).astype(int)
    model = StructuredPredictor(Multilabel(loss, hierarchy=parents)).fit(X[:100], leaves[:100])
    Z, P = model.predict(X[100:]), model.predict_proba(X[100:])
    assert Z.any()
    assert broken(Z, parents) == broken(P, parents) == 0
    assert not broken(model.predict_topk(X[100:], 3)[0].reshape(-1, 40), parents)
    decided = Multilabel(loss, hierarchy=parents).decide(rng.random((50, 40)))
    assert not broken(decided, parents)
    assert isinstance(loss, str) or (decided.sum(axis=1) == 4).all()


def test_sets_and_frames_gain_their_ancestors():
    X, sets = np.arange(30.0)[:, None] % 2, [{"cat"}, {"owl"}] * 15
    model = StructuredPredictorCV(Multilabel("micro_f1", hierarchy=ANIMALS)).fit(X, sets)
    assert model.predict(X[:2]).tolist() == [{"cat", "animal", "pet"}, {"owl", "animal"}]
    assert model.score(X, sets) == 0
    frame = pd.DataFrame([[name in row for name in ("owl", "pet", "cat", "animal")] for row in sets])
    frame.columns = ["owl", "pet", "cat", "animal"]
    model = StructuredPredictor(Multilabel(hierarchy=ANIMALS, labels=sorted(ANIMALS))).fit(X, frame)
    assert model.classes_.tolist() == list(frame.columns)
    np.testing.assert_array_equal(model.predict(X[:2]), [[0, 1, 1, 1], [1, 0, 0, 1]])
    np.testing.assert_array_equal(model.predict_proba(X[:2]) > 0.5, model.predict(X[:2]))


@pytest.mark.parametrize(
    ("space", "Y", "message"),
    [
        (Multilabel(hierarchy={"a": ["b"], "b": ["a"]}), [{"a"}], "cycle, 'a' -> 'b' -> 'a'"),
        (Multiclass("tree", hierarchy={"a": ["a"]}), ["a"], "cycle, 'a'"),
        (Multilabel(hierarchy={"a": ["ghost"]}), pd.DataFrame({"a": [1], "b": [0]}), "names 'ghost'"),
        (Multilabel(hierarchy=ANIMALS), [{"cat"}, {"eel"}], "row 1 has 'eel'"),
        (Multiclass("tree", hierarchy=ANIMALS), ["cat", "eel"], "row 1 has 'eel'"),
        (Multilabel(hierarchy=ANIMALS), [[0, 1, 0, 0]], "'cat' without its parent"),
        (Multiclass("tree"), ["cat"], "needs a hierarchy"),
        (Multilabel(hierarchy=[("a", "b")]), [{"a"}], "must be a dict"),
    ],
)
def test_a_bad_hierarchy_is_refused_by_name(space, Y, message):
    with pytest.raises(ValueError, match=message):
        space.fit(Y)


def test_tree_distance_equals_shortest_paths():
    rng = np.random.default_rng(0)
    parents, edges = random_graph(rng, 12, 1), np.zeros((13, 13))
    for child, own in parents.items():
        edges[child, own or 12] = 1
    distances, space = shortest_path(edges, directed=False)[:12, :12], Multiclass("tree", hierarchy=parents)
    y, weights = rng.integers(0, 12, 9), rng.normal(size=(50, 9))
    np.testing.assert_array_equal(space.evaluate(y, y[::-1]), distances[y, y[::-1]])
    risks = weights @ distances[y]
    np.testing.assert_allclose(risks[np.arange(50), space.aggregate(y, weights)], risks.min(axis=1), atol=1e-12)
    unsure = pd.DataFrame({"cat": [0.4], "owl": [0.4], "fern": [0.2]})
    assert Multiclass("tree", hierarchy={"cat": "animal", "owl": "animal", "fern": None}).decide(unsure) == "animal"


@pytest.mark.parametrize("wrap", [lambda space: space, lambda space: Restricted(space, [[1, 1, 0], [0, 1, 1]])])
def test_the_key_of_a_product_names_the_columns(wrap):
    X, Y = (
        np.arange(30.0)[:, None] % 2,
        pd.DataFrame({"dog": [0, 1] * 15, "mammal": 0, "price": 1.0, "cat": [1, 0] * 15}),
    )
    labels = wrap(Multilabel(hierarchy={"cat": ["mammal"], "dog": ["mammal"]}))
    space = Product({("cat", "mammal", "dog"): labels, "price": Reals()})
    model = StructuredPredictorCV(space).fit(X, Y)
    pd.testing.assert_frame_equal(model.predict(X), Y.assign(mammal=1))
    np.testing.assert_allclose([model.score(X, Y), *space.evaluate(Y, model.predict(X))], 0, atol=1e-12)


def test_jaccard_on_many_labels_is_exact_if_few_sets_are_allowed():
    rng, chain = np.random.default_rng(0), np.tri(10, 9, -1, int)
    sets = np.hstack([chain.repeat(10, axis=0), np.tile(chain, (10, 1))])
    Y, weights = sets[rng.choice(100, 12, replace=False)], rng.dirichlet(np.ones(12), 100)
    space = Multilabel("jaccard", hierarchy={j: [j - 1] for j in range(18) if j % 9})
    Z, info = space.aggregate(Y, weights, return_info=True)
    free = Multilabel("jaccard")
    risks = free.risk(weights @ free.fit_encode(Y), np.vstack([Z, sets]))
    assert info.exact.all()
    np.testing.assert_allclose(risks.diagonal(), risks.min(axis=1), atol=1e-12)
