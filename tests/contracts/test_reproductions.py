"""The reproductions' baselines reach known optima, and their scripts run, on generated data."""

import csv
import sys
from itertools import combinations, islice, permutations
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from sklearn.utils import Bunch

from structkit.datasets import make_ads, make_multilabel, make_rankings, make_ratings
from structkit.spaces import Relevance

pytest.importorskip("matplotlib")
sys.path.append(str(Path(__file__).parents[2] / "examples"))

from reproductions import bibtex, ensembles, fingerprints, label_ranking, movielens, ocr, usps
from reproductions._circle_smoother import smoother, wrap
from reproductions._rankers import Lists
from reproductions._report import command_line, report

REG = 0.05


@pytest.fixture
def rated(rng):
    """Features and ratings of 60 lists of up to 4 items, with ties, gaps, a constant list and a list of one."""
    features = rng.normal(size=(60, 4, 3))
    ratings = np.rint(3 + features @ [1.0, -0.5, 0.0] + rng.normal(size=(60, 4)) / 2).clip(1, 5)
    ratings[::3, 1], ratings[1], ratings[2, 1:] = np.nan, 3, np.nan
    return features, ratings


def fitted(name, features, ratings):
    lists = Lists(ratings)
    return lists.fit(getattr(lists, name), features[np.isfinite(ratings)], REG, np.zeros(3))


def weighted_pairs(features, ratings):
    gaps, weights = [], []
    for items, row in zip(features, ratings, strict=True):
        pairs = [(i, j) for i, j in permutations(range(4), 2) if row[i] > row[j]]
        gaps += [items[i] - items[j] for i, j in pairs]
        weights += [(row[i] - row[j]) / sum(row[a] - row[b] for a, b in pairs) for i, j in pairs]
    return np.array(gaps), np.array(weights) / len(ratings)


def test_linear_ranker_has_its_closed_form(rated):
    gaps, weights = weighted_pairs(*rated)
    lists = [items[np.isfinite(row)] for items, row in zip(*rated, strict=True)]
    moments = np.mean([items.T @ items / len(items) for items in lists], axis=0)
    expected = np.linalg.solve(moments + REG * np.eye(3), weights @ gaps)
    np.testing.assert_allclose(fitted("linear", *rated), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "twin"),
    [("hinge", LinearSVC(loss="hinge", max_iter=10**5, random_state=0)), ("logistic", LogisticRegression())],
)
def test_pairwise_rankers_match_classifiers_of_differences(rated, name, twin):
    gaps, weights = weighted_pairs(*rated)
    signs = np.resize([1, -1], len(gaps))
    twin.set_params(C=1 / REG, fit_intercept=False, tol=1e-8).fit(signs[:, None] * gaps, signs, sample_weight=weights)
    np.testing.assert_allclose(fitted(name, *rated), twin.coef_[0], atol=5e-3)


def test_structured_svm_solves_the_programme_over_all_rankings(rated):
    features, ratings = (part[:20] for part in rated)
    rows, losses = [], []
    for slack, items, row in zip(np.eye(20), features, ratings, strict=True):
        items, row = items[np.isfinite(row)], row[np.isfinite(row)]
        if np.ptp(row) == 0:
            continue

        def joint(ranks, items=items):
            pairs = combinations(range(len(items)), 2)
            return np.mean([np.sign(ranks[j] - ranks[i]) * (items[i] - items[j]) for i, j in pairs], axis=0)

        every = np.array(list(permutations(range(1, len(row) + 1))))
        rows += [[*(joint(-row) - joint(ranks)), *slack] for ranks in every]
        losses += list(Relevance().evaluate(np.tile(row, (len(every), 1)), every))
    best = minimize(
        lambda v: REG * v[:3] @ v[:3] / 2 + v[3:].mean(),
        np.ones(23),
        method="SLSQP",
        bounds=[(None, None)] * 3 + [(0, None)] * 20,
        constraints=LinearConstraint(rows, losses),
        tol=1e-10,
    )
    w = fitted("structured_svm", features, ratings)
    value = Lists(ratings).structured_svm(features[np.isfinite(ratings)] @ w)[0] / 20 + REG * w @ w / 2
    assert value == pytest.approx(best.fun, rel=1e-3)
    np.testing.assert_allclose(w, best.x[:3], atol=0.02)


def test_sampled_pairs_keep_each_list_at_unit_weight(rated):
    lists = Lists(rated[1], most_pairs=2)
    n_graded = (np.nanmax(rated[1], axis=1) > np.nanmin(rated[1], axis=1)).sum()
    assert len(lists.weights) <= 2 * n_graded
    assert lists.weights.sum() == pytest.approx(n_graded)


def test_ranking_features_never_see_the_hidden_ratings(rng):
    split = movielens.split_users(make_ratings(60, n_items=30, density=0.6)[1], 0)
    genres = rng.integers(2, size=(30, 3))
    other = split._replace(hidden=-split.hidden)
    assert not np.isfinite(split.shown + split.hidden).any()
    np.testing.assert_array_equal(movielens.features(split, genres), movielens.features(other, genres))


def test_thin_plate_recovers_a_plane_that_wraps_around(rng):
    rows, columns = np.mgrid[:9, :12]
    plane, nodes = (0.5 * rows - 0.4 * columns).ravel(), rng.permutation(108)[:40]
    field = smoother((9, 12), 2)(nodes, wrap(plane[nodes]), 1.0)
    np.testing.assert_allclose(wrap(field - plane), 0, atol=1e-6)


@pytest.mark.parametrize("order", [1, 2])
def test_circle_smoother_minimises_the_stated_energy(rng, order):
    nodes, angles = rng.permutation(30)[:14], wrap(np.pi + 0.6 * rng.normal(size=14))

    def energy(field):
        def squares(down, across):
            return (wrap(np.diff(np.diff(field.reshape(5, 6), down, axis=0), across, axis=1)) ** 2).sum()

        rough = squares(1, 0) + squares(0, 1) if order == 1 else squares(2, 0) + 2 * squares(1, 1) + squares(0, 2)
        return (wrap(field[nodes] - angles) ** 2).sum() + 0.3 * rough

    best = minimize(energy, np.full(30, np.pi))
    np.testing.assert_allclose(wrap(smoother((5, 6), order)(nodes, angles, 0.3) - best.x), 0, atol=1e-3)


def test_lehmer_codes_are_one_to_one_and_any_estimate_decodes(rng):
    loss, ranks = label_ranking.Lehmer(), np.array(list(permutations(range(1, 6))))
    np.testing.assert_array_equal(loss.decode(loss.encode(ranks)), ranks)
    found = loss.decode(3 * rng.normal(size=(50, 5)))
    np.testing.assert_array_equal(rankdata(found, "ordinal", axis=1), found)


def test_word_features_follow_their_definition(rng):
    images = np.fromiter((rng.random((length, 5)) for length in (2, 4, 3, 1)), dtype=object)
    train = np.array([True, False, True, False])
    letters = [(place, word[place]) for place in range(3) for word in images[train] if place < len(word)]
    table = np.array([[(1 + word[p] @ c) ** 3 if p < len(word) else 0 for p, c in letters] for word in images])
    np.testing.assert_allclose(ocr.word_features(images, train), table / np.linalg.norm(table, axis=1, keepdims=True))


def _movielens(rng, _):
    return movielens.scores(make_ratings(90, n_items=30, density=0.6)[1], rng.integers(2, size=(30, 3)), 1)


def _fingerprints(_, folder):
    points = 8.0 * np.argwhere(np.ones((16, 14)))
    field = Bunch(data=points, target=points @ [0.01, 0.005] % np.pi)
    return fingerprints.scores([field], 1, folder / "fields.png")


def _usps(rng, _):
    return usps.scores(np.tile(3 * rng.normal(size=(150, 1)), 8), 1)


def _ocr(rng, _):
    words = rng.choice(["ab", "cab", "bcaa"], 60)
    images = (np.eye(3)[[ord(letter) - ord("a") for letter in word]] for word in words)
    return ocr.scores(Bunch(data=np.fromiter(images, dtype=object), words=words, folds=np.arange(60) % 2), 1)


def _ensembles(*_):
    return (score for score in ensembles.scores("ADS1", *make_ads(1, 600), 0.95, 1) if score[1].startswith("Vote"))


def _label_ranking(*_):
    X, Y = make_rankings(90, 3, 4)
    return label_ranking.scores({"generated": Bunch(data=X, target=Y)}, 1)


def _bibtex(*_):
    X, Y = make_multilabel(200, n_labels=4)
    return bibtex.scores(Bunch(data=X[:150], target=Y[:150]), Bunch(data=X[150:], target=Y[150:]), 1)


@pytest.mark.parametrize(
    ("run", "n_methods", "low", "high"),
    [
        (_movielens, 7, 0, 0.5),
        (_fingerprints, 4, 0, 8),
        (_usps, 3, 0, 0.05),
        (_ocr, 3, 99, 100),
        (_ensembles, 3, 0, 0.04),
        (_label_ranking, 6, 0.3, 1),
        (_bibtex, 4, 50, 100),
    ],
)
def test_every_method_learns_an_easy_task(run, n_methods, low, high, rng, tmp_path):
    found = {method: value for _, method, value in islice(run(rng, tmp_path), n_methods)}
    assert len(found) == n_methods
    assert all(low <= value <= high for value in found.values()), found


def test_report_writes_scores_table_and_figure(tmp_path):
    scores = [("A", "ours", 1.0), ("A", "ours", 3.0), ("B", "other", 5.0)]
    report(tmp_path / "trial", scores, {"A": {"ours": "2.5 ± 0.1"}}, "Loss", 2)
    table = (tmp_path / "trial.md").read_text("utf-8")
    assert table.endswith("| ours | 2.00 ± 1.41 (2.5 ± 0.1) |  |\n| other |  | 5.00 |\n")
    assert list(csv.reader((tmp_path / "trial.csv").read_text().splitlines()))[-1] == ["B", "other", "5.0"]
    assert (tmp_path / "trial.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("option", "value"), [("--repeats", "0"), ("--repeats", "11"), ("--data", "absent")])
def test_bad_options_are_refused(option, value, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["script", "--data", ".", "--output", "out", option, value])
    with pytest.raises(SystemExit):
        command_line("", 3, "folds", most=10)
    assert f"{option} must be" in capsys.readouterr().err
