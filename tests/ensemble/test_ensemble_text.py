"""Ensembles of taggers: forbidden transitions, weights for each label, and the vote on spans."""

from itertools import combinations, pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from structkit import IncompatibleError
from structkit._data._labels import Alphabet
from structkit._data._schemes import Spans, allowed_transitions, require_allowed
from structkit.ensemble import WMWP, ESPBoost, PerturbedLeader, WeightedMajority
from structkit.ensemble._text import best_disjoint

PAIRS = [("a", "b"), ("c", "c"), (None, "c"), ("b", None)]
SCHEMES = {"BIO": "BIIB", "IOB1": "IIII", "IOBES": "BIES", "BIOUL": "BILU", "BMES": "BMES"}


def allowed(length):
    return [y for y in product("abc", repeat=length) if not set(pairwise([None, *y, None])) & set(PAIRS)]


def tagged(pieces, scheme):
    """Labels for pieces, each a length and a kind or None."""
    tags, (opens, inner, closes, single), before = [], SCHEMES[scheme], None
    for length, kind in pieces:
        prefixes = [single] if length == 1 else [opens, *inner * (length - 2), closes]
        prefixes[0] = "B" if scheme == "IOB1" and kind == before else prefixes[0]
        tags, before = tags + [f"{prefix}-{kind}" if kind else "O" for prefix in prefixes], kind
    return tags


def taggers(rng, n, scheme="BIO", recalls=(0.4, 0.4, 0.3)):
    """Experts that each miss most spans, and sometimes split one or invent one."""

    def seen(pieces, recall):
        for length, kind in pieces:
            kind = (kind if rng.random() < recall else None) if kind else "X" if rng.random() < 0.03 else None
            yield from (
                [(1, kind), (length - 1, "Y")] if length > 1 and kind and rng.random() < 0.2 else [(length, kind)]
            )

    rows = [
        [(rng.integers(1, 4), [None, "X", "Y"][k]) for k in rng.integers(0, 3, rng.integers(1, 6))] for _ in range(n)
    ]
    return [[tagged(seen(row, r), scheme) for r in recalls] for row in rows], [tagged(row, scheme) for row in rows]


def span_f1(Y, Z, scheme):
    labels = Alphabet.found_in(np.concatenate([*Y, *Z]))
    true, found, lengths = labels.codes(np.concatenate(Y)), labels.codes(np.concatenate(Z)), np.array(list(map(len, Y)))
    require_allowed(found, lengths, allowed_transitions(scheme, labels), labels, "the prediction")
    return 1 - np.divide(*np.sum(Spans.of(labels.labels.tolist()).counts(true, found, lengths), axis=1))


@pytest.mark.parametrize(
    "model",
    [WMWP(), ESPBoost(), PerturbedLeader(), WeightedMajority(), WMWP(by="label"), ESPBoost(by="label")],
    ids=repr,
)
def test_the_vote_equals_enumeration(rng, model):
    Y = [list(every[rng.integers(len(every))]) for every in map(allowed, rng.integers(1, 6, 80))]
    P = [[[t if rng.random() < 0.6 else [*"abc", None][rng.integers(4)] for t in y] for _ in range(3)] for y in Y]
    model.set_params(forbidden=PAIRS).fit(P, Y)

    def weight(experts, z):
        cells = [(j, k) for j, own in enumerate(experts) for k, label in enumerate(own) if label == z[k]]
        if model.label_weights_ is not None:
            return sum(model.label_weights_[model.labels_.index(z[k]), j] for j, k in cells)
        return sum(np.broadcast_to(model.weights_, (5, 3))[k, j] for j, k in cells)

    for experts, z in zip(P, found := model.predict(P), strict=True):
        assert tuple(z) in allowed(len(z))
        assert_allclose(weight(experts, z), max(weight(experts, other) for other in allowed(len(z))), atol=1e-9)
    assert_allclose(model.score(P, Y), -np.mean([np.mean(np.not_equal(y, z)) for y, z in zip(Y, found, strict=True)]))
    if hasattr(model, "sample"):
        assert all(tuple(z) in allowed(len(z)) for z in model.sample(P, random_state=0))


def test_disjoint_spans_equal_enumeration(rng):
    for _ in range(100):
        gains = {(first, first + rng.integers(3), j): rng.normal() for j, first in enumerate(rng.integers(0, 7, 7))}
        subsets = (sorted(subset) for size in range(8) for subset in combinations(gains, size))
        best = max(sum(map(gains.get, own)) for own in subsets if all(a[1] < b[0] for a, b in pairwise(own)))
        chosen = best_disjoint(gains)
        assert all(a[1] < b[0] for a, b in pairwise(chosen))
        assert_allclose(sum(map(gains.get, chosen)), best)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("kind", [WMWP, ESPBoost])
def test_spans_are_well_formed_and_beat_every_expert(rng, kind, scheme):
    model, (P, Y) = kind(forbidden=scheme).fit(*taggers(rng, 150, scheme)), taggers(rng, 150, scheme)
    assert span_f1(Y, model.predict(P), scheme) > 0.1 + max(span_f1(Y, own, scheme) for own in zip(*P, strict=True))
    assert model.predict([[y] * 3 for y in Y]).tolist() == Y


@pytest.mark.parametrize("kind", [WMWP, ESPBoost])
def test_weights_by_label_find_each_expert_s_speciality(rng, kind):
    Y = rng.integers(0, 3, (200, 6))
    P = np.stack([np.where(j == Y, j, 0) for j in (1, 2)], axis=1)  # each sees one label, and else says 0
    assert kind(by="label").fit(P, Y).score(P, Y) == 0 > kind().fit(P, Y).score(P, Y) + 0.2


@pytest.mark.parametrize("by", ["span", "label"])
def test_a_stream_gives_the_result_of_one_fit(rng, by):
    (P, Y), model = taggers(rng, 90), WMWP(forbidden="BIO", by=by)
    for rows in (slice(1), slice(1, 40), slice(40, 90)):
        model.partial_fit(P[rows], Y[rows])
    assert model.predict(P).tolist() == WMWP(forbidden="BIO", by=by).fit(P, Y).predict(P).tolist()


def test_bad_input_is_refused():
    P, Y = [[["B", "O"], ["O", "O"]], [["O", "B"], ["O", "O"]]], [["B", "O"], ["O", "I"]]
    with pytest.raises(ValueError, match="Y row 1 goes from 'O' to 'I'"):
        WMWP(forbidden="BIO").fit(P, Y)
    with pytest.raises(ValueError, match="needs the scheme"):
        ESPBoost(by="span").fit(P, Y)
    with pytest.raises(ValueError, match="forbidden row 0 has 'E'"):
        WMWP(forbidden=[("O", "E")]).fit(P, Y)
    assert WMWP(forbidden=[("O", "E")], labels="BIOE").fit(P, Y).labels_ == list("BIOE")
    with pytest.raises(IncompatibleError, match="sample_weight"):
        ESPBoost(by="label").fit(P, Y, [1, 2])
    with pytest.raises(ValueError, match="length of P row 1"):
        WMWP(forbidden=[("a", "a")]).fit([[["a"]]], [["a"]]).predict([[["a"]], [["a", "a"]]])


@pytest.mark.parametrize("kind", [WMWP, ESPBoost])
@pytest.mark.parametrize("by", ["position", "label"])
def test_a_refit_forgets_the_spans_of_the_earlier_fit(kind, by):
    Y, blank = [["B", "I", "O"], ["O", "B", "O"]] * 10, [["O"] * 3] * 20
    P = [[none, none, y] for none, y in zip(blank, Y, strict=True)]
    model = kind(forbidden="BIO").fit(P, Y).set_params(by=by)
    if kind is WMWP:
        with pytest.raises(ValueError, match="changed since the stream began"):
            model.partial_fit(P, Y)
    assert model.fit(P, blank).predict(P).tolist() == blank
