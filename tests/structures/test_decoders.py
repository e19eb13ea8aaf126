"""Every structure's decoder, list and marginals, beside enumeration on small signed costs."""

from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from structkit import _jit
from structkit._data._schemes import Spans
from structkit.structures import Chain, Graph, Matching, Tree
from structkit.structures._parts import Examples, Table, clamped

TAGS = ["B-x", "B-y", "I-x", "I-y", "O"]


def is_tree(heads, projective):
    def ancestors(token):
        found = []
        while token and token not in found:
            found.append(token)
            token = heads[token - 1]
        return [*found, token]

    if heads.count(0) != 1 or any(ancestors(token + 1)[-1] for token in range(len(heads))):
        return False
    arcs = enumerate(heads, 1)
    return not projective or all(h in ancestors(t) for d, h in arcs for t in range(min(d, h) + 1, max(d, h)))


def is_bio(tags):
    return all(tag[0] != "I" or before[1:] == tag[1:] for before, tag in zip(["O", *tags], tags, strict=False))


class Case:
    """A fitted structure with random costs, and every valid output of each example with its cost."""

    def __init__(self, rng, structure, X, Y, is_valid, draw=None):
        self.parts, picks = structure._fit_read(X, Y)
        ones = np.ones(len(X))
        self.structure = structure._configured({"joint": True}, Examples(self.parts, picks, ones, ones))
        kinds = zip(self.structure._features(self.parts), self.structure._widths(), strict=True)
        draw = draw or (lambda shape: 2 * rng.normal(size=shape))
        self.costs = [Table(draw((counts.sum(), width)), counts) for (_, counts), width in kinds]
        self.every = [
            {
                picks: self.cost(row, picks)
                for picks in product(range(options), repeat=slots)
                if is_valid(picks, options)
            }
            for row, (slots, options) in enumerate(zip(self.parts.slots, self.parts.options, strict=True))
        ]

    def cost(self, row, picks):
        own = [table.split()[row] for table in self.costs]
        total = sum(self.parts.by_example(self.costs[0].rows)[row][slot, pick] for slot, pick in enumerate(picks))
        if isinstance(self.structure, Graph):
            a, edges = self.parts.options[row], self.parts.tables[1].split()[row]
            total += sum(costs[picks[i] * a + picks[j]] for costs, (i, j) in zip(own[1], edges, strict=True))
        if isinstance(self.structure, Chain):
            pairs = zip(own[1], (-1, *picks), picks, strict=False)
            total += sum(costs[self.structure.columns_[before + 1, pick]] for costs, before, pick in pairs)
            total += self.structure.automaton_.cost_of(np.array([picks], int))[0]
        return total

    def know(self, rng):
        """Fix about a third of the picks of some valid output."""
        chosen = [np.array(list(every)[rng.integers(len(every))], int) for every in self.every]
        known = [np.where(rng.random(len(picks)) < 0.35, picks, -1) for picks in chosen]
        self.costs = clamped(self.costs, self.parts, np.concatenate(known))
        self.every = [
            {picks: cost for picks, cost in every.items() if ((own < 0) | (own == picks)).all()}
            for every, own in zip(self.every, known, strict=True)
        ]

    def assert_lists(self, k):
        listed = self.structure._topk(self.costs, self.parts, k)
        assert listed.exact.all()
        for every, picks, costs in zip(
            self.every, Table(listed.picks.T, self.parts.slots).split(), listed.costs, strict=True
        ):
            expected = sorted(every.values())[:k]
            found = list(map(tuple, picks.T[: len(expected)].tolist()))
            assert_allclose(costs, expected + [np.inf] * (len(costs) - len(expected)), atol=1e-9)
            assert_allclose([every[own] for own in found], expected, atol=1e-9)
            assert len(set(found)) == len(found)

    def assert_marginals(self, temperature, atol=1e-9):
        found = self.parts.by_example(self.structure._shares(self.costs, self.parts, temperature)[0])
        for every, own in zip(self.every, found, strict=True):
            weights, picks = softmax(-np.array(list(every.values())) / temperature), np.array(list(every), int)
            assert_allclose(own, np.tensordot(weights, np.eye(own.shape[1])[picks], 1), atol=atol)


def chains(rng, draw=None, **options):
    Y = [["B-x", "I-x", "O", "B-y"], [], ["O"], ["B-y", "I-y", "B-x"], ["O", "O"]]
    entries = options.get("lexicon")

    def is_valid(picks, _):
        tags = [TAGS[pick] for pick in picks]
        return is_bio(tags) and (entries is None or not tags or tags in entries)

    return Case(rng, Chain(forbidden="BIO", **options), [np.ones((len(y), 1)) for y in Y], Y, is_valid, draw)


def trees(rng, draw=None, projective=False):
    sizes = [4, 1, 0, 5, 2, 3]
    X, Y = [np.ones((n, n + 1, 1)) for n in sizes], [list(range(n)) for n in sizes]
    return Case(rng, Tree(projective), X, Y, lambda heads, _: not heads or is_tree(heads, projective), draw)


def matchings(rng, draw=None, sizes=((3, 3), (4, 2), (0, 2), (2, 0), (2, 5), (1, 12))):
    def is_valid(picks, options):
        return all(picks.count(column) < 2 for column in range(options - 1))

    return Case(rng, Matching(), [np.ones((*size, 1)) for size in sizes], [[-1] * a for a, _ in sizes], is_valid, draw)


def graphs(rng, draw=None, is_forest=True):
    X = []
    for n in (6, 1, 0, 5, 2, 6):
        edges = [(node, rng.integers(node)) for node in range(1, n)] if is_forest else list(combinations(range(n), 2))
        names = rng.permutation(n)
        X.append((np.ones((n, 1)), [rng.permutation(names[list(edge)]) for edge in edges if rng.random() < 0.8]))
    # A forest must need no more than one sweep.
    structure = Graph(labels=range(3), max_sweeps=1 if is_forest else 3000)
    return Case(rng, structure, X, [[0] * len(nodes) for nodes, _ in X], lambda *_: True, draw)


LEXICON = [list(tags) for n in range(1, 5) for tags in product(TAGS, repeat=n) if is_bio(tags)][::2]
EXACT = {
    "chain": chains,
    "second order": lambda *given: chains(*given, order=2),
    "lexicon": lambda *given: chains(*given, order=2, lexicon=LEXICON),
    "tree": trees,
    "projective tree": lambda *given: trees(*given, projective=True),
    "matching": matchings,
    "forest": graphs,
}
ALL = EXACT | {"loops": lambda *given: graphs(*given, is_forest=False)}


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("ties", [False, True], ids=["reals", "ties"])
def test_the_best_outputs_equal_enumeration(rng, name, ties):
    for _ in range(3):
        case = ALL[name](rng, (lambda shape: rng.integers(-1, 2, shape) * 1.0) if ties else None)
        case.assert_lists(1)
        case.assert_lists(12)
        case.know(rng)
        case.assert_lists(12)


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("temperature", [1.5, 0.2])
def test_marginals_equal_enumeration(rng, name, temperature):
    case = EXACT[name](rng)
    case.assert_marginals(temperature)
    case.know(rng)
    case.assert_marginals(temperature)


def test_belief_propagation_is_close_to_enumeration(rng):
    graphs(rng, lambda shape: 0.5 * rng.normal(size=shape), is_forest=False).assert_marginals(1.0, atol=0.03)
    matchings(rng, sizes=[(3, 11)]).assert_marginals(2.0, atol=0.05)


@pytest.mark.parametrize("make", [chains, graphs])
def test_the_marginals_of_links_equal_enumeration(rng, make):
    case = make(rng)
    found = case.structure._shares(case.costs, case.parts, 1.0)[1]
    for row, (every, own) in enumerate(zip(case.every, Table(found, case.costs[1].counts).split(), strict=True)):
        expected, parts = np.zeros(own.size), case.parts.take(np.array([row]))
        for picks, weight in zip(every, softmax(-np.array(list(every.values()))), strict=True):
            expected[case.structure._taken(np.array(picks, int), parts)[1].rows] += weight
        assert_allclose(own.ravel(), expected, atol=1e-9)


def test_a_search_that_runs_out_says_so(rng):
    exact = []
    for _ in range(8):
        case = graphs(rng, is_forest=False)
        case.structure.max_sweeps = 2
        listed = case.structure._topk(case.costs, case.parts, 1)
        least = np.array([min(every.values()) for every in case.every])
        assert_allclose(listed.costs[listed.exact, 0], least[listed.exact])
        exact += listed.exact.tolist()
    assert any(exact)
    assert not all(exact)


@pytest.mark.parametrize("cut", [0.05, 0.2, 0.5])
def test_the_predicted_spans_have_the_most_probability_above_the_cut(rng, cut):
    def spans_of(picks):
        return set(map(tuple, Spans.of(TAGS).find(np.array(picks, int), np.array([len(picks)])).tolist()))

    case = chains(rng, lambda shape: rng.normal(size=shape), loss="span_f1")
    case.structure.settings_["cut"] = cut
    predicted = Table(case.structure._predict(case.costs, case.parts).picks[0], case.parts.slots).split()
    for every, picks in zip(case.every, predicted, strict=True):
        spans, weights = list(map(spans_of, every)), softmax(-np.array(list(every.values())))
        gains = {span: weights[[span in own for own in spans]].sum() - cut for span in set().union(*spans)}
        assert tuple(picks) in every
        assert sum(map(gains.get, spans_of(picks))) == pytest.approx(max(sum(map(gains.get, own)) for own in spans))


def test_a_step_of_training_is_adagrad(rng):
    X = (rng.normal(size=(9, 12)) * (rng.random((9, 12)) < 0.6)).astype(np.float32)
    rows, columns = np.nonzero(X)
    arrays = np.searchsorted(rows, np.arange(10)).astype(np.uint32), columns.astype(np.uint32), X[rows, columns]
    for width in (1, 5):
        weights, errors = (rng.normal(size=(n, width)).astype(np.float32) for n in (12, 9))
        _jit.likelihood.product(weights, *arrays, costs := np.empty((9, width)))
        assert_allclose(costs, X @ weights, atol=1e-5)
        gradient, lags = X.T @ errors, np.zeros_like(weights)
        change = 0.5 * gradient / np.sqrt(1 + (gradient**2).sum(axis=1, keepdims=True))
        expected = weights + change
        scratch = np.full(12, -1, np.int32), np.zeros(12, np.uint32), np.zeros_like(weights)
        _jit.likelihood.step_inplace(weights, lags, np.ones(12, np.float32), *scratch, *arrays, errors, 0.5, 3)
        assert_allclose([weights, lags], [expected, 3 * change], atol=0.03)
