"""Decisions and their problems, against enumeration."""

from itertools import permutations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

from structkit import IncompatibleError, StructuredPredictor, StructuredPredictorCV, load, save
from structkit.problems import Assignment, IntegerProgram, Knapsack, ShortestPath
from structkit.spaces import Decisions, Loss, Space
from structkit.testing import check_loss

ACYCLIC = [(3, 4), (0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (1, 4), (1, 4), (5, 0), (4, 6)]
CYCLIC = [*ACYCLIC, (2, 1), (3, 1), (3, 2), (4, 0), (2, 2)]


def paths(edges, node=0, seen=(0,)):
    if node == 4:
        yield np.zeros(len(edges), int)
    for j, (tail, head) in enumerate(edges * (node != 4)):
        if tail == node and head not in seen:
            yield from (rest + (np.arange(len(edges)) == j) for rest in paths(edges, head, (*seen, head)))


def points(values, m, A, high):
    every = np.array(list(product(values, repeat=m)))
    return every[(every @ np.atleast_2d(A).T <= high).all(axis=1)]


WEIGHTS = np.array([[3, 0, 2, 4, 9], [1, 2, 2, 1, 1]])
CASES = {
    "acyclic": (ShortestPath(ACYCLIC, 0, 4), np.array(list(paths(ACYCLIC)))),
    "cyclic": (ShortestPath(CYCLIC, 0, 4), np.array(list(paths(CYCLIC)))),
    "assignment": (Assignment(4), np.eye(4, dtype=int)[list(permutations(range(4)))].reshape(24, 16)),
    "knapsack": (Knapsack(WEIGHTS[0], 6.5), points((0, 1), 5, WEIGHTS[0], 6.5)),
    "two limits": (Knapsack(WEIGHTS / 2, [3, 2]), points((0, 1), 5, WEIGHTS / 2, [3, 2])),
    "program": (IntegerProgram(([[1, 2, -1]], -np.inf, 1), bounds=(-1, 1)), points((-1, 0, 1), 3, [1, 2, -1], 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_solutions_and_top_k_equal_enumeration(name, rng):
    problem, every = CASES[name]
    costs = rng.normal(size=(3 if name in ("two limits", "program") else 25, every.shape[1]))
    costs = np.abs(costs) if name == "cyclic" else costs
    totals, space = (-1 if problem.maximize else 1) * costs @ every.T, Decisions(problem)
    assert_allclose((problem.solve(costs) * costs).sum(axis=1), (costs * every[totals.argmin(axis=1)]).sum(axis=1))
    G = space.fit_encode(costs)
    listed, regrets, info = space.topk(G, 99, return_info=True)
    assert_allclose(regrets, np.sort(totals) - totals.min(axis=1, keepdims=True), atol=1e-9)
    assert info.exact.all()
    assert all(set(map(tuple, own)) == set(map(tuple, every)) for own in listed)
    assert_allclose(space.topk(G, 3)[1], regrets[:, :3], atol=1e-9)
    others = rng.integers(0, 2, size=(200, every.shape[1]))
    assert_array_equal(problem.contains(others), [tuple(z) in set(map(tuple, every)) for z in others])
    assert problem.contains(every).all()


@pytest.mark.parametrize("name", ["acyclic", "assignment", "knapsack"])
def test_regret_obeys_the_laws(name, rng):
    problem, every = CASES[name]
    check_loss(Decisions(problem), rng.normal(size=(20, every.shape[1])), every)


def test_a_negative_estimate_among_cycles_gives_a_path_that_is_not_proven():
    costs = np.ones((2, len(CYCLIC)))
    costs[1, 3] = 9
    found, info = Decisions(CASES["cyclic"][0]).aggregate(costs, [[2.0, -1.0]], return_info=True)
    assert CASES["cyclic"][0].contains(found).all()
    assert not info.exact[0]


@pytest.mark.parametrize("regressor", [None, Ridge()])
def test_a_search_learns_costs(rng, regressor, tmp_path):
    X, problem = rng.normal(size=(400, 2)), Assignment(3)
    costs = np.exp(X @ rng.normal(size=(2, 9)) / 2) * rng.uniform(0.8, 1.2, (400, 9))
    model = StructuredPredictorCV(Decisions(problem), regressor).fit(X[:200], costs[:200])
    blind = Decisions(problem).evaluate(costs[200:], [problem.solve(costs.mean(axis=0))] * 200).mean()
    assert 0 <= -model.score(X[200:], costs[200:]) < 0.3 * blind
    if regressor is None:
        assert "param_space__damping" in model.cv_results_
        save(model, tmp_path / "model")
        assert_array_equal(load(tmp_path / "model").predict_topk(X[:9], 2)[0][:, 0], model.predict(X[:9]))


def test_damping_solves_for_the_square_of_the_mean_root():
    costs = [[0.0, 4.0], [9.0, 4.0]]  # the first has the mean 4.5, and the squared mean root 2.25
    choose = ShortestPath([(0, 1), (0, 1)], 0, 1)
    assert Decisions(choose).aggregate(costs, [[0.5, 0.5]]).tolist() == [[0, 1]]
    assert Decisions(choose, damping=1).aggregate(costs, [[0.5, 0.5]]).tolist() == [[1, 0]]


def test_a_function_lists_its_own_solutions(rng):
    X = rng.normal(size=(60, 4))

    def richest(gains):
        return np.arange(4) == gains.argmax()

    model = StructuredPredictor(Decisions(richest, maximize=True)).fit(X, np.exp(X / 3))
    top, regrets = model.predict_topk(X[:5], 4)
    assert_array_equal(top.argmax(axis=2), np.argsort(-model.predict_embedding(X[:5])[:, :4]))
    assert np.isin(top, (0, 1)).all()
    assert (np.diff(regrets) >= 0).all()
    with pytest.raises(ValueError, match="maximize=True"):
        Decisions(richest).fit(X)


def test_training_outputs_that_are_no_predictions_are_not_listed(rng):
    class Paid(Loss):
        def __call__(self, costs, Z):
            return (costs * Z).sum(axis=1)

    class Choice(Space):
        def check(self, Y, name="Y"):
            return np.asarray(Y, float)

        def check_candidates(self, Z, name="Z"):
            if not np.isin(Z, (0, 1)).all():
                raise ValueError(f"{name} must be one-hot")
            return np.asarray(Z, float)

    model = StructuredPredictor(Choice(Paid())).fit(X := rng.random((20, 3)), X)
    for call in (model.predict, lambda X: model.predict_topk(X, 2)):
        with pytest.raises(IncompatibleError, match="no valid predictions"):
            call(X)
    assert model.predict_topk(X, 2, candidates=np.eye(3))[0].shape == (20, 2, 3)


@pytest.mark.parametrize(
    ("problem", "width", "message"),
    [
        (ShortestPath([(0, 1), (2, 1)], 0, 2), 2, "No path"),
        (ShortestPath([(0, 1), (2,)], 0, 1), 2, "edges row 1"),
        (ShortestPath([(0, 1)], 0, 7), 1, "target is 7"),
        (ShortestPath([(0, 1), (1, 0)], 0, 1), 2, "Y row 1 has a negative cost"),
        (Assignment(3), 8, "8 columns, but the Assignment has 9"),
        (Knapsack([1, -1], 3), 2, "negative"),
        (Knapsack([1, 1], -3), 2, "capacity"),
        (IntegerProgram(([[1, 1]], 3, 4)), 2, "infeasible"),
        (IntegerProgram(([[1, 1]], -np.inf, 4), bounds=(-np.inf, np.inf)), 2, "no best solution"),
        (lambda costs: costs.argmin(), 2, "must return 2 finite numbers"),
        ("path", 2, "problem must be"),
    ],
)
def test_bad_input_is_refused(problem, width, message):
    with pytest.raises(ValueError, match=message):
        Decisions(problem).fit([[1.0] * width, [-1.0] * width])


def test_only_solutions_are_scored():
    with pytest.raises(ValueError, match="Y_pred row 1 is no solution"):
        Decisions(Assignment(2)).evaluate(np.ones((2, 4)), [[1, 0, 0, 1], [1, 1, 0, 0]])


def test_known_costs_are_solved_exactly_or_refused():
    edges = [(0, 1), (1, 2), (0, 2)]
    assert ShortestPath(edges, 0, 2).solve([2, -5, 1]).tolist() == [1, 1, 0]
    with pytest.raises(ValueError, match="no negative cost"):
        ShortestPath([*edges, (2, 0)], 0, 2).solve([2, -5, 1, 9])
