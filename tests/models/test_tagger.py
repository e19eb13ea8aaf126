import pickle
from collections import Counter
from itertools import pairwise, product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.tree import DecisionTreeRegressor

from structkit._data._labels import Alphabet
from structkit._data._schemes import allowed_transitions
from structkit._models.parts import SequenceTagger
from structkit.kernels import Gaussian, Precomputed
from structkit.regressors import Forest, KernelRidge, LinearRidge, Neighbors, NystromRidge
from structkit.structures import Chain, Likelihood
from structkit.structures._automaton import LabelModel, Trellis


def naive_cost(training, a, strengths, allowed, emissions, path):
    """The cost of one path, with every probability counted afresh."""
    events = [(tuple(s[i - 2 : i]), s[i]) for s in ([a, a, *y, a] for y in training) for i in range(2, len(s))]

    def probability(history, label):
        lower = probability(history[1:], label) if history else 1 / (a + 1)
        if history == (a, a):
            return lower
        counts = Counter(found for before, found in events if before[2 - len(history) :] == history)
        return (counts[label] + len(counts) * lower) / (counts.total() + len(counts)) if counts else lower

    marked = (a, a, *path, a)
    if not all(allowed[pair] for pair in pairwise(marked[1:])):
        return np.inf
    return emissions[np.arange(len(path)), list(path)].sum() - sum(
        strength * np.log(probability(marked[i - level : i], marked[i]))
        for i in range(2, len(marked))
        for level, strength in enumerate(strengths)
    )


def chain_of(training, a, strengths, allowed):
    lengths = np.array(list(map(len, training)))
    model = LabelModel(np.concatenate(training), lengths, np.ones(len(lengths)), a, len(strengths) - 1)
    return model.automaton(np.array(strengths), allowed)


def trellis(emissions, lengths):
    a = emissions.shape[1]
    return Trellis(emissions, np.zeros((len(emissions), 1)), np.zeros((a + 1, a), np.int64), np.array(lengths))


def noisy(rng, n=60, noise=0.6):
    """Labels that mostly cycle, seen through noise."""
    codes = [np.cumsum(np.where(rng.random(size) < 0.9, 1, 2)) % 3 for size in rng.integers(2, 9, n)]
    return [np.eye(3)[y] + noise * rng.normal(size=(len(y), 3)) for y in codes], [["abc"[c] for c in y] for y in codes]


def linear(**options):
    return SequenceTagger(LinearRidge(), **options)


@pytest.mark.parametrize("strengths", [[0.5], [-0.3, 1.0], [-0.4, 0.2, 1.1]])
@pytest.mark.parametrize("forbidden_share", [0, 0.3])
def test_the_k_best_equal_enumeration(rng, strengths, forbidden_share):
    training, lengths = [rng.integers(3, size=size) for size in (1, 3, 4)], np.array([3, 0, 1, 4, 2, 2, 1, 3, 0, 2, 1])
    allowed, emissions = rng.random((4, 4)) >= forbidden_share, rng.normal(size=(lengths.sum(), 3))
    paths, costs = chain_of(training, 3, strengths, allowed).best_paths(trellis(emissions, lengths), 20)
    for stop, length, found in zip(np.cumsum(lengths), lengths, costs, strict=True):
        own = emissions[stop - length : stop]
        every = {
            path: naive_cost(training, 3, strengths, allowed, own, path) for path in product(range(3), repeat=length)
        }
        expected = sorted(cost for cost in every.values() if cost < np.inf)[:20]
        listed = list(map(tuple, paths[: len(expected), stop - length : stop].tolist()))
        np.testing.assert_allclose(found, expected + [np.inf] * (20 - len(expected)))
        np.testing.assert_allclose([every[path] for path in listed], expected)
        assert len(set(listed)) == len(listed)


def test_ties_go_to_the_first_labels():
    chain = chain_of([np.arange(2)], 2, [0.0, 0.0], np.ones((3, 3), bool))
    assert chain.best_paths(trellis(np.zeros((3, 2)), [3]), 20)[0].tolist() == list(
        map(list, product((0, 1), repeat=3))
    )


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_windows_stay_within_their_sequence(storage):
    X, chain = storage([[1.0, 0.0], [2.0, 0.0], [6.0, 8.0]]), Chain(window=1, order=0)
    parts, _ = chain._fit_read([X[:2], X[:0], X[2:]], ["ab", "", "a"])
    ((found, _),) = chain._configured({"joint": False}, None)._features(parts)
    expected = [[1, 0, 1.5, 0, 1, 0], [2, 0, 0.5, 0, 1.5, 0], [6, 8, 1.5, 0, 1.5, 0]]
    np.testing.assert_array_equal(sparse.csr_array(found).toarray(), expected)


@pytest.mark.parametrize(
    ("scheme", "labels", "valid"),
    [
        ("BIO", "O B-x I-x B-y I-y", 11),
        ("BIO", "O B I", 5),
        ("BIOES", "O B-x I-x E-x S-x B-y E-y", 6),
        ("BILOU", "O B-x I-x L-x U-x", 5),
    ],
)
def test_schemes_allow_the_well_formed_sequences_of_two(scheme, labels, valid):
    allowed = allowed_transitions(scheme, Alphabet(np.array(labels.split())))
    assert (allowed[-1, :-1, None] & allowed[:-1, :-1] & allowed[:-1, -1]).sum() == valid


def test_label_dependencies_help(rng):
    (X, Y), (Q, Z) = noisy(rng, 100), noisy(rng, 200)
    model = SequenceTagger(window=0).fit(X, Y)
    assert model.order_ > 0
    assert model.score(Q, Z) > linear(window=0, order=0).fit(X, Y).score(Q, Z) + 0.1


def test_second_order_is_found_when_first_order_says_nothing(rng):
    codes = [np.roll([0, 0, 1, 1] * 3, shift) for shift in rng.integers(4, size=120)]
    X = [(y + rng.normal(size=12) * 0.7)[:, None] for y in codes]
    model = linear(window=0).fit(X[:60], codes[:60])
    assert model.order_ == 2
    assert (
        model.score(X[60:], codes[60:])
        > linear(window=0, order=1).fit(X[:60], codes[:60]).score(X[60:], codes[60:]) + 0.1
    )


@pytest.mark.parametrize("offset", [0, 1, 2])
def test_the_window_widens_as_far_as_it_helps(rng, offset):
    X = rng.choice([-1.0, 1.0], size=(100, 10, 2))
    Y = np.pad(X[:, offset:, 0] > 0, [(0, 0), (0, offset)])
    model = linear().fit(X[:70], Y[:70])
    assert model.window_ == offset
    assert model.score(X[70:], Y[70:]) > -0.11


def test_tuning_holds_out_whole_sequences_and_groups(rng):
    # A sequence's rows are alike and share a random label, which only a leak could predict.
    X, Y = np.repeat(rng.normal(size=(60, 1, 5)), 6, axis=1), np.repeat(rng.integers(4, size=(60, 1)), 6, axis=1)
    model = SequenceTagger(Neighbors(1), window=0)
    assert model.fit(X, Y).best_score_ < -0.5
    assert model.fit([*X, *X + 1e-3], [*Y, *Y], groups=[*range(60)] * 2).best_score_ < -0.5
    assert model.fit([*X, *X], [*Y, *Y]).best_score_ < -0.5
    assert model.fit([*X, *X + 1e-3], [*Y, *Y]).best_score_ > -0.5


@pytest.mark.parametrize(
    "regressor",
    [
        KernelRidge(Gaussian(0.3)),
        NystromRidge(Gaussian(0.3), n_centers=20),
        Neighbors(),
        Forest(),
        Likelihood(),
        DecisionTreeRegressor(),
    ],
)
def test_any_regressor(rng, regressor):
    X, Y = noisy(rng, 50, 0.25)
    assert SequenceTagger(regressor, window=0).fit(X[:30], Y[:30]).score(X[30:], Y[30:]) > -0.1


def test_hashed_features_stay_sparse(rng):
    words, columns = rng.integers(30, size=(80, 6)), rng.choice(2**40, 30)
    X = [sparse.csr_array((np.ones(6), columns[row], np.arange(7)), (6, 2**40)) for row in words]
    model = SequenceTagger().fit(X[:60], words[:60] % 3)
    assert isinstance(model.regressor_, Likelihood)
    assert model.score(X[60:], words[60:] % 3) == 0


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        sparse.csr_matrix,
        sparse.coo_array,
        pd.DataFrame,
        pl.DataFrame,
        np.asfortranarray,
        lambda x: x.astype(np.int16),
        lambda x: sparse.lil_array(x) if len(x) % 2 else x,
        lambda x: x + 1e8,
    ],
)
def test_data_as_users_hold_it(rng, convert):
    X, Y = noisy(rng, 30)
    X = [np.round(x * 10) for x in X]
    expected, given = linear(window=1).fit(X, Y).predict(X), [convert(x) for x in X]
    model = linear(window=1).fit(given, pd.Series(["".join(y) for y in Y]))
    assert model.predict(given).tolist() == expected.tolist()


def test_forbidden_transitions_and_the_lexicon_bind(rng):
    X = [np.eye(3)[[0, 1, 2]], np.eye(3)[[1, 2, 2]], np.eye(3)[[0, 0, 1]]] * 5
    Y, queries = [list("OBI"), list("BII"), list("OOB")] * 5, list(rng.normal(size=(30, 3, 3)) * 3)

    def outputs(**options):
        listed, _ = linear(window=0, order=0, **options).fit(X, Y).predict_topk(queries, 2)
        return {"".join(labels) for row in listed for labels in row}

    assert any("OI" in "O" + word for word in outputs())
    assert not any("OI" in "O" + word for word in outputs(forbidden="BIO"))
    assert outputs(forbidden=[("O", "I"), (None, "I")]) == outputs(forbidden="BIO")
    assert outputs(lexicon={"OOO", "BBB", "BI", "IOB"}) == {"OOO", "BBB", "IOB"}
    with pytest.raises(ValueError, match=r"X\[1\] has 3 positions, but lexicon"):
        linear(lexicon=["OB"]).fit(X, Y).predict([X[0][:2], X[0]])


def test_the_twenty_best_of_nine(rng):
    X, Y = noisy(rng)
    model, queries = linear().fit(X, Y), [X[0][:2], X[0][:1], []]
    listed, costs = model.predict_topk(queries, 20)
    assert [len(set(map(tuple, row))) for row in listed] == np.isfinite(costs).sum(axis=1).tolist() == [9, 3, 1]
    assert [row[0] for row in listed] == model.predict(queries).tolist()
    assert [G.shape for G in model.predict_embedding(queries)] == [(2, 3), (1, 3), (0, 3)]
    assert model.predict([[]]).tolist() == [[]]


def test_weight_zero_drops_a_sequence(rng):
    X, Y = noisy(rng)
    weighted = linear().fit([*X, X[0] * 9, []], [*Y, Y[0][::-1], []], [2.0] * 60 + [0, 2])
    np.testing.assert_allclose(weighted.predict_topk(X, 2)[1], linear().fit(X, Y).predict_topk(X, 2)[1])


@pytest.mark.parametrize("Y", [[[(1, 2)]], [["a", "a"], ["a"]], [[1, "x"]], [[0, 1], [1]], [[0, 1, 1] * 40]])
def test_little_data(Y):
    labels = list(dict.fromkeys(label for y in Y for label in y))
    X = [[[labels.index(label)] for label in y] for y in Y]
    assert SequenceTagger().fit(X, Y).predict(X).tolist() == Y


def test_scikit_learn_conventions(rng):
    X, Y = noisy(rng, 30)
    with pytest.raises(NotFittedError):
        SequenceTagger().predict(X)
    assert isinstance(SequenceTagger().set_params(regressor__reg=0.1).regressor, KernelRidge)
    model = GridSearchCV(linear(window=0), {"order": [0, 1]}, cv=2).fit(X, Y).best_estimator_
    assert cross_val_predict(clone(model), X, np.fromiter(Y, object), cv=2).shape == (30,)
    expected = model.predict(X).tolist()
    with pytest.raises(ValueError, match="sequences"):
        model.fit(X, Y[1:])
    assert pickle.loads(pickle.dumps(model)).predict(X).tolist() == expected
    assert clone(model).set_params(n_jobs=2).fit(X, Y).predict(X).tolist() == expected


def entities(rng, n, scheme="BBII"):
    """Names follow a cue word, and most are new. ``scheme`` marks a lone, first, inner and last token."""
    X, Y = [], []
    for _ in range(n):
        words, tags = [], []
        for kind, size in zip(rng.choice(["PER", "LOC"], 2), rng.integers(4, size=2), strict=True):
            words += [f"w{rng.integers(300)}", f"cue{kind}".lower(), *(f"N{rng.integers(900)}" for _ in range(size))]
            prefixes = scheme[1] + scheme[2] * (size - 2) + scheme[3] if size > 1 else scheme[0] * size
            tags += ["O", "O", *(f"{prefix}-{kind}" for prefix in prefixes)]
        pairs = zip(["", *words], words, strict=False)
        X.append([{"word": word, "title": word.istitle(), "before": before} for before, word in pairs])
        Y.append(tags)
    return X, Y


@pytest.mark.parametrize(
    ("name", "prefixes"), [("BIO", "BBII"), ("IOB1", "IIII"), ("IOBES", "SBIE"), ("BMES", "SBME"), (None, "UBIL")]
)
def test_entities_in_every_scheme(rng, name, prefixes):
    model = SequenceTagger(loss="span_f1", forbidden=name).fit(*entities(rng, 200, prefixes))
    X, Y = entities(rng, 50, prefixes)
    assert isinstance(model.regressor_, Likelihood)
    assert model.predict(X).tolist() == Y


def test_span_f1_is_pooled_and_counts_kinds_that_training_lacked(rng):
    model, (X, Y) = SequenceTagger(loss="span_f1").fit(*entities(rng, 200)), entities(rng, 20)
    spans = [sum(tag[0] == "B" for tag in y) for y in Y]
    Y[0] = ["B-NEW", *Y[0][1:]]
    assert model.score(X, Y) == pytest.approx(-1 / (2 * sum(spans) + 1))
    assert model.evaluate(X, Y).tolist() == [1 / (2 * spans[0] + 1)] + [0] * 19


def test_feature_dicts_in_every_form(rng):
    X, Y = entities(rng, 60)

    def costs(form):
        given = [[form(token) for token in x] for x in X]
        return SequenceTagger(Likelihood(3, 0.1), order=1).fit(given, Y).predict_topk(given, 2)[1]

    expected = costs(dict)
    for form in (
        lambda token: {**token, "title": int(token["title"]), "gap": None},
        lambda token: {**token, "title": np.bool_(token["title"]), "word": [np.str_(token["word"])]},
        lambda token: {"all": token},
        lambda token: [f"{key}={value}" for key, value in token.items()],
    ):
        np.testing.assert_allclose(costs(form), expected, atol=0.05)


def test_the_units_of_a_number_do_not_matter_to_the_likelihood(rng):
    X, Y = noisy(rng)
    model = SequenceTagger(Likelihood(), window=0)
    expected = np.vstack(model.fit(X, Y).predict_proba(X))
    moved = [[dict(enumerate(row)) for row in x * [1e-6, 1, 1e6] + [0, 1e8, 0]] for x in X]
    np.testing.assert_allclose(np.vstack(model.fit(moved, Y).predict_proba(moved)), expected, atol=1e-3)


@pytest.mark.parametrize("regressor", [Likelihood(), LinearRidge()])
def test_unlabelled_tokens_known_tags_and_probabilities(rng, regressor):
    (X, Y), (Q, Z) = noisy(rng, 300), noisy(rng, 300)
    Y = [[rng.choice([None, np.nan]) if rng.random() < 0.4 else tag for tag in y] for y in Y]
    model = SequenceTagger(regressor, window=0).fit(X, Y)
    assert model.labels_.tolist() == ["a", "b", "c"]
    assert model.score(Q, Z) > -0.17
    P, true = np.vstack(model.predict_proba(Q)), np.searchsorted(model.labels_, np.concatenate(Z))
    assert P.max(axis=1).mean() == pytest.approx(np.mean(P.argmax(axis=1) == true), abs=0.06)

    known = [[z[0]] + [None] * (len(z) - 1) for z in Z]
    assert np.mean(np.concatenate(model.predict(Q, known=known)) == np.concatenate(Z)) > np.mean(
        P.argmax(axis=1) == true
    )
    given = model.predict_proba(Q[:1], known=[["c"] + [None] * (len(Z[0]) - 1)])[0]
    np.testing.assert_allclose(given[0], [0, 0, 1])


@pytest.mark.parametrize("words", [0, 100, 600])
def test_a_rare_tag_is_found_however_sparse_the_features(rng, words):
    tags = (rng.random((400, 20)) < 0.03) * 1
    X = 2.0 * tags[..., None] + rng.normal(size=(400, 20, 2))
    X = np.dstack([X, rng.integers(words + 1, size=(400, 20, 1)) == np.arange(words)])
    found = np.array(SequenceTagger(window=0).fit(X[:200], tags[:200]).predict(X[200:]).tolist())
    assert 2 * (found & tags[200:]).sum() / (found.sum() + tags[200:].sum()) > 0.45


def test_one_long_sequence_trains_in_pieces(rng):
    X, Y = ([[item for row in rows for item in row]] for rows in entities(rng, 300))
    assert SequenceTagger(loss="span_f1", forbidden="BIO").fit(X, Y).score(*entities(rng, 50)) > -0.02


GOOD = [np.eye(2), np.eye(2)], [["O", "B"], ["B", "I"]]


@pytest.mark.parametrize(
    ("options", "X", "Y", "message"),
    [
        ({}, np.eye(2), GOOD[1], r"X\[0\] has shape \(2,\)"),
        ({}, sparse.eye_array(2), GOOD[1], "one array of shape"),
        ({}, [np.eye(2), np.ones((2, 3))], GOOD[1], r"X\[1\] has 3 features"),
        ({}, [np.eye(2), np.diag([1, np.nan])], GOOD[1], r"X\[1\] has NaN or infinity in row 1"),
        ({}, [[{"word": "a"}], [{}, {"size": np.nan}]], [["O"], "OO"], r"X\[1\]\[1\] is unusable: 'size' is nan"),
        ({}, [[{"word": "a"}], np.eye(2)], [["O"], "OO"], r"X\[1\] is no list of feature dicts"),
        ({}, [{"word": "a"}], [["O"]], r"X\[0\] is one dict"),
        ({}, [["a", "word"]], [["O", "O"]], r"X\[0\] holds str"),
        ({"loss": "f1"}, *GOOD, "loss must be"),
        ({"loss": "span_f1"}, GOOD[0], [["O", "B"], ["NOUN", "B"]], "got 'NOUN'"),
        ({"regressor": Likelihood(rate=0)}, *GOOD, "rate must be"),
        ({}, [pd.DataFrame(np.eye(2), columns=c) for c in ([0, 1], [1, 0])], GOOD[1], r"X\[1\] has other columns"),
        ({}, GOOD[0], [["O", "B"], ["B"]], "Y row 1 has 1 labels"),
        ({}, GOOD[0], [["O", "B"], ["B", {}]], "Y row 1 has {}"),
        ({}, GOOD[0], [0, 1], "Y row 0 is 0"),
        ({}, [[]], [[]], "empty"),
        ({"forbidden": "BIO"}, GOOD[0], [["O", "B"], ["I", "I"]], "Y row 1 goes from its start to 'I'"),
        ({"forbidden": "BIO"}, GOOD[0], [["O", "B"], ["NOUN", "B"]], "got 'NOUN'"),
        ({"forbidden": "bio"}, *GOOD, "forbidden must be"),
        ({"forbidden": [("O", "J")]}, *GOOD, "forbidden row 0 has 'J'"),
        ({"forbidden": ["OI"]}, *GOOD, "forbidden row 0 is 'OI'"),
        ({"lexicon": ["OB", "OX"]}, *GOOD, "lexicon row 1 has 'X'"),
        ({"lexicon": []}, *GOOD, "lexicon is empty"),
        ({"labels": ["O", "B"]}, *GOOD, "Y row 1 has 'I'"),
        ({"order": 3}, *GOOD, "order must be"),
        ({"window": -1}, *GOOD, "window must be"),
        ({"regressor": "ridge"}, *GOOD, "regressor must be"),
        ({"regressor": KernelRidge(Precomputed())}, *GOOD, "precomputed"),
    ],
)
def test_bad_input_is_refused(options, X, Y, message):
    with pytest.raises(ValueError, match=message):
        SequenceTagger(**options).fit(X, Y)


def test_queries_must_match_the_training_features():
    model = linear().fit([pd.DataFrame(x, columns=["a", "b"]) for x in GOOD[0]], GOOD[1])
    with pytest.raises(ValueError, match="expecting 2 features"):
        model.predict([np.eye(3)])
    with pytest.raises(ValueError, match="training had"):
        model.predict([pd.DataFrame(np.eye(2), columns=["b", "a"])])


def test_score_leaves_out_unlabelled_sequences(rng):
    X, Y = noisy(rng, 20, noise=2.0)
    model, unknown = linear(window=0, order=0).fit(X, Y), [[None] * len(y) for y in Y]
    assert model.score([*X, *X], [*Y, *unknown]) == pytest.approx(model.score(X, Y)) != 0
    for arguments in ((X, unknown), ([*X, *X], [*Y, *unknown], [0] * 20 + [1] * 20)):
        with pytest.raises(ValueError, match="unlabelled"):
            model.score(*arguments)


def test_a_sequence_of_weight_zero_leaves_no_trace():
    X = [[{"word": word} for word in text.split()] for text in ["Secret name"] + ["Ada wrote", "to Alan"] * 3]
    Y, weights = [["SecretTag", "O"]] + [["B", "O"], ["O", "B"]] * 3, [0] + [1] * 6
    model = SequenceTagger(Likelihood(3.0, 0.1)).fit(X, Y, weights, groups=range(7))
    assert b"Secret" not in pickle.dumps(model)
    with pytest.raises(ValueError, match="row 6 has 1 labels"):
        model.fit(X, [*Y[:-1], ["O"]], weights)


@pytest.mark.parametrize("hold", [pd.Series, pl.Series, pa.array])
def test_sentences_and_tags_may_be_columns_of_any_library(hold):
    X, Y = [[{"word": "a"}, {"word": "b"}], [{"word": "b"}]] * 5, [["x", "y"], ["y"]] * 5
    assert SequenceTagger().fit(hold(X), hold(Y)).predict(hold(X)).tolist() == Y


@pytest.mark.parametrize("hold", [pl.DataFrame, pa.table])
def test_a_sequence_may_be_a_frame_of_any_library(hold):
    X, Y = [hold({"a": [0.0, 5.0 + row / 9], "b": [1.0, 2.0]}) for row in range(10)], [["x", "y"]] * 10
    assert SequenceTagger().fit(X, Y).predict(X).tolist() == Y
