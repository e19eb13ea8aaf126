"""Trees, matchings, graphs and a user's structure, from inputs to outputs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

from structkit import ConformalPredictor, PartPredictor, load, save
from structkit.regressors import LinearRidge
from structkit.structures import Chain, Graph, Likelihood, Matching, Structure, Tree, _likelihood
from structkit.testing import check_structure

QUICK = Likelihood(3.0, 0.1)


def sentences(rng, n):
    """Noun phrases around a verb. A preposition's word decides whether its phrase belongs to the verb."""
    X, Y = [], []
    for _ in range(n):
        before, after = (["DET"] * rng.integers(2) + ["ADJ"] * rng.integers(3) + ["NOUN"] for _ in range(2))
        tags, verb, word = [*before, "VERB", *after, "ADP", "NOUN"], len(before) + 1, rng.choice(["of", "at"])
        noun = verb + len(after)
        X.append([{"kind": tag, "form": word if tag == "ADP" else f"{tag}{rng.integers(9)}"} for tag in tags])
        heads = [verb - 1] * (verb - 2) + [verb, 0] + [noun] * (len(after) - 1) + [verb, len(tags)]
        Y.append([*heads, noun if word == "of" else verb])
    return X, Y


def arcs(rng, n):
    Y = sentences(rng, n)[1]
    return [np.eye(len(y) + 1)[y][..., None] + 0.2 * rng.normal(size=(len(y), len(y) + 1, 2)) for y in Y], Y


def tables(rng, n):
    """B holds most items of A in other coordinates, and some of its own."""
    X, Y, mixing = [], [], np.random.default_rng(0).normal(size=(6, 7))
    for size in rng.integers(1, 6, n):
        A, kept = rng.normal(size=(size, 6)), np.flatnonzero(rng.random(size) < 0.85)
        B = np.r_[A[kept], rng.normal(size=(rng.integers(2), 6))] @ mixing * 50 + 1000
        order, y = rng.permutation(len(B)), np.full(size, -1)
        y[kept] = np.argsort(order)[: len(kept)]
        X.append((A, B[order]))
        Y.append(y.tolist())
    return X, Y


def pairs(rng, n):
    X, Y = tables(rng, n)
    signals = [np.equal.outer(y, np.arange(len(B)))[..., None] for (_, B), y in zip(X, Y, strict=True)]
    return [signal + 0.2 * rng.normal(size=(*signal.shape[:2], 2)) for signal in signals], Y


def networks(rng, n):
    """Only one node shows its label. An edge's feature says whether its ends agree."""
    X, Y = [], []
    for size in rng.integers(2, 7, n):
        y, edges = rng.integers(2, size=size), np.array([(rng.integers(node), node) for node in range(1, size)])
        nodes = np.eye(2)[y] * (np.arange(size) == 0)[:, None]
        X.append((nodes, edges, np.eye(2)[y[edges[:, 0]] ^ y[edges[:, 1]]]))
        Y.append(["ab"[label] for label in y])
    return X, Y


class Rising(Structure):
    """Picks that never fall."""

    def best(self, costs):
        for slot in range(1, len(costs)):
            costs[slot] += np.minimum.accumulate(costs[slot - 1])
        picks = [costs.shape[1] - 1]
        for row in costs[::-1]:
            picks.append(row[: picks[-1] + 1].argmin())
        return picks[:0:-1]


def rising(rng, n):
    Y = [np.sort(rng.integers(4, size=size)).tolist() for size in rng.integers(1, 5, n)]
    return [np.eye(4)[y][..., None] + 0.25 * rng.normal(size=(len(y), 4, 2)) for y in Y], Y


JOBS = {
    "tokens": (Tree(), sentences),
    "arcs": (Tree(projective=False), arcs),
    "tables": (Matching(), tables),
    "pairs": (Matching(), pairs),
    "graph": (Graph(), networks),
    "own": (Rising(), rising),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_structure_learns_lists_covers_and_saves(rng, tmp_path, name):
    structure, make = JOBS[name]
    (X, Y), (Q, Z) = make(rng, 300 if name == "tables" else 80), make(rng, 60)
    model = PartPredictor(structure, QUICK).fit(X, Y)
    predicted, (listed, costs) = model.predict(Q).tolist(), model.predict_topk(Q, 3)
    assert model.score(Q, Z) > -0.1
    assert [row[0] for row in listed] == predicted
    assert (costs[:, 1:] >= costs[:, :-1]).all()
    assert_allclose(np.concatenate([own.sum(axis=1) for own in model.predict_proba(Q)]), 1)
    assert model.predict(Q, known=[row[-1] for row in listed]).tolist() == [row[-1] for row in listed]

    conformal = ConformalPredictor(model, 0.95, prefit=True).fit(Q, Z)
    covered = [true in found for true, found in zip(Z, conformal.predict_set(Q), strict=True)]
    assert covered == conformal.covers(Q, Z).tolist()
    assert np.mean(covered) >= 0.95

    assert pickle.loads(pickle.dumps(model)).predict(Q).tolist() == predicted
    if name != "own":
        save(model, tmp_path / "model")
        assert_allclose(load(tmp_path / "model", mmap=True).predict_topk(Q, 3)[1], costs)


@pytest.mark.parametrize("name", JOBS)
def test_a_structure_passes_its_checks(rng, name):
    check_structure(JOBS[name][0], *JOBS[name][1](rng, 3))


@pytest.mark.parametrize("name", ["arcs", "pairs", "graph", "own"])
@pytest.mark.parametrize("regressor", [None, LinearRidge(), DecisionTreeRegressor(min_samples_leaf=5)], ids=repr)
def test_any_regressor_scores_the_parts(rng, name, regressor):
    structure, make = JOBS[name]
    assert PartPredictor(structure, regressor).fit(*make(rng, 40)).score(*make(rng, 40)) > -0.15


@pytest.mark.parametrize("name", ["tokens", "pairs", "graph", "own"])
def test_unknown_picks_teach_nothing_wrong(rng, name):
    structure, make = JOBS[name]
    X, Y = make(rng, 150)
    Y = [[None if rng.random() < 0.3 else pick for pick in y] for y in Y]
    assert PartPredictor(structure, QUICK).fit(X, Y).score(*make(rng, 40)) > -0.1


def test_features_that_are_made_anew_give_the_same_model(rng, monkeypatch):
    X, Y = sentences(rng, 250)
    expected = PartPredictor(Tree(), QUICK, n_jobs=2).fit(X, Y).regressor_.weights_[0]
    monkeypatch.setattr(_likelihood, "_HELD_ENTRIES", -(10**9))
    assert (PartPredictor(Tree(), QUICK, n_jobs=1).fit(X, Y).regressor_.weights_[0] == expected).all()


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_array, np.ndarray.tolist, lambda x: x.astype(np.int8)])
def test_tables_as_users_hold_them(rng, form):
    X, Y = networks(rng, 40)
    given = [(form(nodes), edges.tolist(), form(own)) for nodes, edges, own in X]
    expected = PartPredictor(Graph(), QUICK).fit(X, Y).predict_topk(X, 2)[1]
    assert_allclose(PartPredictor(Graph(), QUICK).fit(given, Y).predict_topk(given, 2)[1], expected, atol=1e-3)

    X, Y = tables(rng, 30)
    X = [(np.round(9 * A), np.round(B[:, :6] / 50)) for A, B in X]
    given = [(form(A), form(B)) for A, B in X]
    expected = PartPredictor(Matching(), QUICK).fit(X, Y).predict(X).tolist()
    assert PartPredictor(Matching(), QUICK).fit(given, Y).predict(given).tolist() == expected


def test_one_graph_with_a_few_labels(rng):
    y = np.arange(200) // 100
    edges = [(i, j) for i, j in rng.integers(200, size=(900, 2)) if i != j and (y[i] == y[j] or rng.random() < 0.05)]
    X, known = [(y[:, None] + rng.normal(size=(200, 1)), edges)], [np.where(rng.random(200) < 0.4, y, None)]
    assert np.mean(PartPredictor(Graph()).fit(X, known).predict(X, known=known)[0] == y) > 0.9


def test_a_chain_is_a_structure_too(rng):
    Y = rng.integers(3, size=(40, 4))
    X = np.eye(3)[Y] + 0.1 * rng.normal(size=(40, 4, 3))
    check_structure(Chain(), X[:3], Y[:3])
    assert PartPredictor(Chain(window=0), QUICK).fit(X, Y).predict(X).tolist() == Y.tolist()


def test_the_checks_find_faults(rng):
    class Greedy(Rising):
        def best(self, costs):
            return np.maximum.accumulate(costs.argmin(axis=1))

    class Uniform(Rising):
        def marginals(self, costs):
            return np.full(costs.shape, 1 / costs.shape[1])

    class Shifted(Rising):
        def output(self, picks, shape):
            return picks[::-1].tolist()

    for kind, message in (Greedy, "cheaper"), (Uniform, "marginals"), (Shifted, "encode"):
        with pytest.raises(AssertionError, match=message):
            check_structure(kind(), *rising(rng, 8))


WORDS, NODES = [[{"word": "a"}] * 3] * 2, np.eye(3)


@pytest.mark.parametrize(
    ("structure", "X", "Y", "message"),
    [
        (Tree(), WORDS, [[0, 1, 1], [0, 3, 2]], "Y row 1 has a cycle"),
        (Tree(), WORDS, [[0, 1, 1], [0, 2, 1]], "Y row 1 has a cycle through token 2"),
        (Tree(), WORDS, [[0, 1, 1], [0, 0, 1]], "Y row 1 has 2 roots"),
        (Tree(), WORDS, [[0, 1, 1], [0, 4, 1]], "Y row 1 has 4. Give whole numbers from 0 to 3"),
        (Tree(), WORDS, [[0, 1, 1], [-1, 0, 1]], "Y row 1 has -1"),
        (Tree(), WORDS, [[0, 1, 1], ["0", 1, 1]], "Y row 1 has '0'"),
        (Tree(), WORDS, [[0, 1, 1], [0, 1]], r"Y row 1 has 2 .* X\[1\] has 3"),
        (Tree(), [np.ones((2, 2, 1))], [[0, 1]], r"X\[0\] has 2 heads for 2 tokens"),
        (Tree(), [np.ones((2, 2))], [[0, 1]], r"X\[0\] has features of shape \(2, 2\)"),
        (Tree("yes"), WORDS, [[0, 1, 1]] * 2, "projective must be"),
        (Matching(), [(NODES, NODES)] * 2, [[0, 1, 2], [1, -1, 1]], "Y row 1 takes row 1 of B more than once"),
        (Matching(), [(NODES, NODES)], [[0, 1, 3]], "from -1 to 2"),
        (Matching(), [(NODES, NODES), (NODES,)], [[0, 1, 2]] * 2, r"X\[1\] must be \(A, B\)"),
        (Matching(), [(NODES, NODES), (NODES, NODES * np.nan)], [[0, 1, 2]] * 2, r"X\[1\]\[1\] has NaN"),
        (
            Graph(),
            [(NODES, [(0, 1)]), (NODES, [(0, 1), (1, 3)])],
            ["aab"] * 2,
            r"X\[1\] has the edge \(1, 3\) in row 1",
        ),
        (Graph(), [(NODES, [(1, 1)])], ["aab"], "two different nodes"),
        (Graph(), [(NODES, [(0, 1, 2)])], ["aab"], r"shape \(m, 2\)"),
        (Graph(), [(NODES, [(0, 1)], NODES)], ["aab"], "1 edges, but 3 rows"),
        (Graph(), [(NODES, [(0, 1)]), NODES], ["aab"] * 2, r"X\[1\] must be \(node_features"),
        (Rising(), [np.ones((2, 3, 1))] * 2, [[0, 1], [1, 0]], "Y row 1 is no valid output"),
        ("tree", WORDS, [[0, 1, 1]] * 2, "structure must be"),
    ],
)
def test_bad_input_is_refused_with_its_row(structure, X, Y, message):
    with pytest.raises(ValueError, match=message):
        PartPredictor(structure).fit(X, Y)


def test_known_heads_that_no_allowed_tree_has_are_refused(rng):
    model = PartPredictor(Tree(projective=True), QUICK).fit(*sentences(rng, 9))
    with pytest.raises(ValueError, match=r"X\[0\] has 3 positions, but projective with known"):
        model.predict(WORDS[:1], known=[[3, 0, 2]])


@pytest.mark.parametrize(("vocabulary", "size"), [(400, 80), (2**20, 40)])
def test_wide_tables_of_one_width_are_compared_by_column(rng, vocabulary, size, tmp_path):
    def example():
        words = rng.choice(vocabulary, 3 * size, replace=False)
        A = sparse.csr_array((np.ones(3 * size), words, np.arange(4) * size), (3, 2**20))
        rare = sparse.csr_array(([1.0], ([0], [rng.integers(400, 2**20)])), A.shape)
        return (A, A[order := rng.permutation(3)] + rare), np.argsort(order)

    X, Y = zip(*(example() for _ in range(40)), strict=True)
    save(PartPredictor(Matching(), QUICK).fit(X, Y), tmp_path / "model")
    model = load(tmp_path / "model")
    assert not model.structure_.crosses_
    assert model.score(X, Y) == 0


def test_any_kind_of_gap_is_an_unknown_match(rng):
    X = list(rng.normal(size=(6, 2, 2, 3)))
    model = PartPredictor(Matching(), QUICK).fit(X, [[0, pd.NA], [1, 0]] * 3)
    assert [z[1] for z in model.predict(X, known=[[pd.NA, 1], [None, 1], [np.nan, 1]] * 2)] == [1] * 6
