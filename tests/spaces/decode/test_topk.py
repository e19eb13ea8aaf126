from itertools import combinations, product
from math import comb

import numpy as np
import pandas as pd
import pytest
from naive_discrete import risks, signed_weights
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from structkit import TooLargeError
from structkit.spaces import Loss, Multiclass, Multilabel, Ordinal, PrecisionAtK, Sequences
from structkit.spaces._decode import _decoding
from structkit.spaces._decode._kbest import best_labellings, best_subsets, smallest

ROWS = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1], [1, 0, 1]])


class Mismatches(Loss):
    """A decoder that can leave the training outputs, without a k-best one."""

    def __call__(self, Y_true, Y_pred):
        return (Y_true != Y_pred).sum(axis=1)

    def decode(self, G):
        return (G @ (2 * self.anchors_ - 1) > 0).astype(np.int64)


@pytest.mark.parametrize("width", [1, 10, 300])
@pytest.mark.parametrize("k", [1, 4, 400])
def test_smallest_equals_a_stable_sort(width, k):
    values = np.random.default_rng(0).integers(20, size=(3, 5, width)).astype(float)
    assert_array_equal(smallest(values, k), np.argsort(values, kind="stable")[..., :k])


@pytest.mark.parametrize("k", [1, 2, 5, 40, 1000])
def test_best_labellings_equal_enumeration(k):
    costs = np.random.default_rng(k).normal(size=(4, 5, 3)).round(1)
    every = costs[:, range(5), list(product(range(3), repeat=5))].sum(axis=2)
    labels, totals = best_labellings(costs, k)
    assert_allclose(totals, np.sort(every)[:, :k], atol=1e-12)
    for cost, listed, claimed in zip(costs, labels, totals, strict=True):
        assert len(np.unique(listed, axis=0)) == len(listed)
        assert_allclose(cost[range(5), listed].sum(axis=1), claimed, atol=1e-12)


@pytest.mark.parametrize("size", range(1, 8))
@pytest.mark.parametrize("k", [2, 50])
def test_best_subsets_equal_enumeration(size, k):
    scores = np.random.default_rng(size).normal(size=7).round()
    chosen, totals = best_subsets(scores[None, None], np.array([[size]]), np.zeros((1, 1)), min(k, comb(7, size)))
    costs, members = -totals[0], list(map(np.flatnonzero, chosen[0]))
    assert_allclose(costs, sorted(-sum(chosen) for chosen in combinations(scores, size))[:k])
    assert_allclose(costs, [-scores[chosen].sum() for chosen in members])
    assert len(set(map(frozenset, members))) == len(members)


def test_best_subsets_stop_when_none_is_left():
    chosen, _ = best_subsets(np.ones((1, 1, 3)), np.array([[3]]), np.zeros((1, 1)), 4)
    assert chosen[0].sum(axis=1).tolist() == [3, 0, 0, 0]


def test_without_a_k_best_decoder_the_prediction_leads_the_training_outputs(monkeypatch):
    monkeypatch.setattr(_decoding, "_ESTIMATE_ENTRIES", 64 * 7)
    rng = np.random.default_rng(0)
    Y = np.unique(rng.integers(2, size=(12, 5)), axis=0)
    weights, space = signed_weights(rng, 50, len(Y)), Multilabel(Mismatches())
    G = weights @ space.fit_encode(Y)
    best, found, info = space.topk(G, 4, return_info=True)
    assert_array_equal(best[:, 0], space.decode(G))
    assert not info.exact.any()
    for row, listed, claimed in zip(weights, best, found, strict=True):
        options = np.unique(np.vstack([Y, listed[0]]), axis=0)
        assert_allclose(claimed, np.sort(risks(lambda y, z: (y != z).sum(), Y, row, options))[:4], atol=1e-12)
        assert len(np.unique(listed, axis=0)) == 4


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("space", [Multilabel(), Multilabel("f1"), Multilabel("exact"), Sequences()])
def test_the_prediction_leads_even_under_ties(space, k):
    rng = np.random.default_rng(0)
    Y = [rng.integers(2, size=rng.integers(1, 6) if isinstance(space, Sequences) else 5).tolist() for _ in range(30)]
    G = rng.multinomial(3, np.full(30, 1 / 30), 400) / 3 @ space.fit_encode(Y)
    best = space.topk(G, k)[0]
    assert [list(listed[0]) for listed in best] == list(map(list, space.decode(G)))
    assert all(len(set(map(tuple, listed))) == k for listed in best)


def test_repeated_candidates_count_once():
    space = Ordinal().fit([1, 5])
    best, found = space.topk(np.eye(2), 5, candidates=[4, 2, 4, 2])
    assert_array_equal(best, [[2, 4], [4, 2]])
    assert_allclose(found, [[1, 3], [1, 3]])


def test_lists_of_unequal_length_pad_the_risks():
    best, found = Ordinal().fit([1, 5]).topk(np.eye(2), 2, candidates_per_query=[[3], [1, 2, 4]])
    assert [listed.tolist() for listed in best] == [[3], [4, 2]]
    assert_allclose(found, [[2, np.inf], [1, 3]])


@pytest.mark.parametrize(
    ("space", "Y", "shape"), [(Multilabel(), ROWS, (4, 2, 3)), (Multiclass(), ["a", 1, (2,)], (3, 2))]
)
def test_array_outputs_gain_an_axis(space, Y, shape):
    assert space.topk(space.fit_encode(Y), 2)[0].shape == shape


@pytest.mark.parametrize(
    ("space", "Y", "kind"),
    [
        (Multilabel(), [{1}, {2}], list),
        (Sequences(), ["ab", "c"], list),
        (Multilabel(), sparse.coo_array(ROWS), sparse.csr_array),
        (Multilabel(), pd.DataFrame(ROWS), pd.DataFrame),
    ],
)
def test_other_outputs_come_as_one_batch_per_query(space, Y, kind):
    best, found = space.topk(space.fit_encode(Y), 2)
    assert [(type(listed), len(listed) if kind is list else listed.shape[0]) for listed in best] == [(kind, 2)] * len(
        found
    )


@pytest.mark.parametrize("k", [0, -1, 1.5, True])
def test_k_must_be_a_count(k):
    with pytest.raises(ValueError, match="k must be an integer"):
        Ordinal().fit([1, 5]).topk(np.eye(2), k)


@pytest.mark.parametrize("space", [Sequences(), *map(Multilabel, ["hamming", "f1", "exact", PrecisionAtK(2)])])
def test_a_huge_k_is_refused_only_if_so_many_outputs_exist(space):
    assert space.topk(space.fit_encode(np.eye(3, dtype=int)), 10**12)[1].shape[1] <= 8
    if isinstance(space.loss, PrecisionAtK):
        space.set_params(loss__k=30)
    with pytest.raises(TooLargeError, match="Lower k"):
        space.topk(space.fit_encode(np.eye(60, dtype=int)), 10**12)
