"""Figures show the numbers that they claim to, and users' text as it is."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from structkit import StructuredPredictor, StructuredPredictorCV, load, plot, save
from structkit.datasets import make_multilabel
from structkit.ensemble import WMWP
from structkit.kernels import Gaussian, Laplacian
from structkit.regressors import KernelRidge, LinearRidge, Neighbors
from structkit.spaces import Multilabel, Rankings

X, Y = make_multilabel(80, n_labels=3, random_state=0)
REGS, GAMMAS = [1e-2, 1e-5, 1e-3], [0.01, 0.03, 1.0]
# None of these is valid mathtext.
AWKWARD = ["$^$", "_hidden", r"$\nope$"]


def axes():
    return Figure().add_subplot()


def texts(labels):
    return [label.get_text() for label in labels]


def searched(grid, regressor=None):
    return StructuredPredictorCV(Multilabel(), regressor, grid).fit(X, Y)


@pytest.fixture(scope="module")
def search():
    return searched({"regressor__reg": REGS, "regressor__kernel__gamma": GAMMAS})


def test_tuning_curves_hold_the_scores(search):
    losses = -search.cv_results_["mean_test_score"].reshape(3, 3)
    ax = axes()
    assert plot.plot_tuning(search, ax=ax) is ax
    *curves, star = ax.lines
    assert len(curves) == 3
    for curve, name in zip(curves, texts(ax.get_legend().get_texts()), strict=True):
        assert_array_equal(curve.get_xdata(), sorted(REGS))
        assert_array_equal(curve.get_ydata(), losses[GAMMAS.index(float(name.split("=")[1])), np.argsort(REGS)])
    assert star.get_xydata().tolist() == [[search.best_params_["regressor__reg"], -search.best_score_]]
    assert (ax.get_xscale(), len(plot.plot_tuning(search, top=1, ax=axes()).lines)) == ("log", 2)
    assert_array_equal(plot.plot_tuning(search, "gamma", ax=axes()).lines[0].get_ydata(), losses.min(axis=1))


def test_tuning_keeps_sample_sizes_apart(monkeypatch):
    monkeypatch.setattr("structkit._models.search._estimator._SCREEN_ROWS", 40)
    model = searched(None, KernelRidge())
    results = model.cv_results_
    for n_samples, rows in [(None, 80), (40, 40)]:
        ax = plot.plot_tuning(model, top=100, n_samples=n_samples, ax=axes())
        drawn = np.concatenate([line.get_ydata() for line in ax.lines[:-1]])
        assert set(drawn) == set(-results["mean_test_score"][results["n_samples"] == rows])


def test_tuning_over_objects_in_a_pipeline_and_after_loading(tmp_path):
    grid = {"regressor__kernel": [Gaussian(), Laplacian()], "regressor__reg": REGS}
    save(searched(grid), tmp_path / "model")
    for model in (make_pipeline(StandardScaler(), searched(grid)), load(tmp_path / "model")):
        ax = plot.plot_tuning(model, "kernel", ax=axes())
        assert texts(ax.get_xticklabels()) == ["Gaussian()", "Laplacian()"]
    assert plot.plot_tuning(searched(None, Neighbors()), ax=axes()).get_xlabel() == "n_neighbors"


def test_functions_of_one_name_get_a_curve_each():
    kernels = [lambda A, B, power=power: (1 + A @ B.T) ** power for power in (1, 2)]
    assert len(plot.plot_tuning(searched({"regressor__kernel": kernels, "regressor__reg": REGS}), ax=axes()).lines) == 3


def test_bars_are_the_largest_weights_and_add_up():
    frame = pd.DataFrame(X, index=range(80, 0, -1)).add_prefix("x")
    model = make_pipeline(StandardScaler(), StructuredPredictor(Multilabel())).fit(frame, Y)
    query = frame.iloc[[3]] / 2
    weights = model[-1].weights(model[0].transform(query))[0]
    order = np.argsort(-abs(weights))[:20]
    ax = plot.plot_example_weights(model, query, top=20, names=frame.index, ax=axes())
    lengths = [bar.get_width() for bar in ax.patches]
    assert min(lengths[:20]) < 0
    assert_allclose(lengths, [*weights[order], 1 - weights[order].sum()])
    assert texts(ax.get_yticklabels()) == [*map(str, 80 - order), "60 others"]


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame, pl.DataFrame, sparse.coo_array])
def test_covariances_equal_their_formulas(form):
    before, T, K = Y.copy(), Y - Y.mean(axis=0), Gaussian(0.1)(X)

    def drawn(**options):
        return plot.plot_output_covariance(form(Y), ax=axes(), **options).images[0].get_array()

    assert_allclose(drawn(), np.cov(Y.T, bias=True))
    assert_allclose(drawn(correlation=True), np.corrcoef(Y.T))
    conditional = 0.01 * T.T @ np.linalg.solve(K + 0.8 * np.eye(80), T)
    assert_allclose(drawn(given=form(X), kernel=Gaussian(0.1), eps=0.01), conditional, atol=1e-6)
    assert_array_equal(Y, before)


def test_a_constant_column_has_no_correlation():
    ax = plot.plot_output_covariance(pd.DataFrame({"a": [0.1] * 3, "b": [1, 2, 4]}), correlation=True, ax=axes())
    assert ax.images[0].get_array().mask.tolist() == [[True, True], [True, False]]
    assert texts(ax.get_yticklabels()) == ["a", "b"]


def test_crossings_count_kendalls_loss(rng):
    true, predicted = rng.permutation(9) + 1, rng.permutation(9) + 1
    ends = np.array([line.get_ydata() for line in plot.plot_rankings([true, predicted], ax=axes()).lines])
    crossings = ((ends[:, None] - ends).prod(axis=2) < 0).sum() / 2
    assert_allclose(crossings / 36, Rankings().evaluate([true], [predicted]))


def test_rankings_with_ties_gaps_and_shuffled_names():
    rankings = {"x": pd.Series({"a": 5, "b": 5, "c": None, "d": 1}), "y": pd.Series({"d": 4, "c": 1, "b": 2, "a": 3})}
    for given in (rankings, pd.DataFrame(rankings).T):
        ax = plot.plot_rankings(given, ax=axes())
        assert ("".join(texts(ax.texts)), texts(ax.get_xticklabels())) == ("dabcbad", ["x", "y"])
        assert [(round(box.get_y(), 1), round(box.get_height(), 1)) for box in ax.patches] == [(1.6, 1.8)]
        assert len(ax.lines) == 3
    assert texts(plot.plot_rankings([np.arange(100_000)[::-1]], top=2, ax=axes()).texts) == ["99999", "99998"]


@pytest.mark.parametrize(
    "form",
    [
        dict,
        pd.Series,
        lambda ranks: pd.DataFrame([ranks]),
        lambda ranks: pl.DataFrame({str(item): [rank] for item, rank in ranks.items()}),
    ],
)
def test_a_ranking_is_read_by_the_names_of_its_items(form):
    rankings = {"a": form({10: 2, 20: 3, 30: 1}), "b": form({30: 3, 20: 2, 10: 1}), "c": np.array([[3, 1, 2]])}
    assert " ".join(texts(plot.plot_rankings(rankings, ax=axes()).texts)) == "30 10 20 10 20 30 20 30 10"
    with pytest.raises(ValueError, match="one ranking"):
        plot.plot_rankings({"a": [[1, 2], [2, 1]]}, ax=axes())


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_array])
def test_a_table_of_outputs_names_the_examples_by_its_rows(form):
    ax = plot.plot_example_weights(Neighbors(1).fit(X, Y), X[[7]], names=form(Y), ax=axes())
    assert texts(ax.get_yticklabels()) == [str(Y[7])]


def test_experts_and_positions_take_the_names_of_the_training_frames():
    ax = plot.plot_expert_weights(WMWP().fit(pd.DataFrame(Y, columns=list("abc")), Y[:, 0]), ax=axes())
    assert texts(ax.get_yticklabels()) == list("abc")
    ax = plot.plot_expert_weights(WMWP().fit(Y[:, None], pd.DataFrame(Y, columns=list("uvw"))), ax=axes())
    assert texts(ax.get_xticklabels()) == list("uvw")


def test_a_penalty_of_zero_does_not_squeeze_the_others():
    search = StructuredPredictorCV(Multilabel(), LinearRidge(), {"regressor__reg": [0, *REGS]}).fit(X, Y)
    ax = plot.plot_tuning(search, ax=axes())
    gaps = np.diff(ax.xaxis.get_transform().transform(ax.lines[0].get_xdata()))
    assert gaps.min() > gaps.max() / 3


def test_strokes_follow_the_angles_and_the_spacing(rng):
    points, angles = np.mgrid[:4, :5].reshape(2, -1).T * 10, rng.uniform(0, 360, 20)
    ax = plot.plot_orientations(points, angles, degrees=True, arrows=True, image=np.eye(50), ax=axes())
    strokes = ax.collections[0]
    assert_allclose(strokes.U + 1j * strokes.V, 8 * np.exp(1j * np.deg2rad(angles)))
    assert_array_equal(strokes.XY, points)
    assert ax.yaxis_inverted()
    assert plot.plot_orientations([[1, 1], [1, 1]], [0, 0], length=3, ax=axes()).collections[0].U.tolist() == [3, 3]


def test_text_stays_text():
    def kernel(A, B):
        return A @ B.T

    kernel.__name__ = AWKWARD[0]
    model = searched({"regressor__kernel": [kernel, Gaussian()], "regressor__reg": REGS})
    for ax in [
        plot.plot_tuning(model, ax=axes()),
        plot.plot_tuning(model, "kernel", ax=axes()),
        plot.plot_example_weights(KernelRidge().fit(X[:3], Y[:3]), X[:1], names=AWKWARD, ax=axes()),
        plot.plot_output_covariance(Y, names=AWKWARD, ax=axes()),
        plot.plot_rankings(dict.fromkeys(AWKWARD, (1, 2, 3)), item_names=AWKWARD, ax=axes()),
    ]:
        ax.figure.draw_without_rendering()
        assert ax.findobj(lambda artist: hasattr(artist, "get_text") and AWKWARD[0] in artist.get_text())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: plot.plot_tuning(s.best_estimator_), TypeError, "must be a StructuredPredictorCV"),
        (lambda s: plot.plot_tuning(StructuredPredictorCV(Multilabel())), NotFittedError, "not fitted"),
        (lambda s: plot.plot_tuning(s, "alpha"), ValueError, "param must name one of .*regressor__reg"),
        (lambda s: plot.plot_tuning(s, by="reg"), ValueError, "horizontal axis"),
        (lambda s: plot.plot_tuning(s, n_samples=7), ValueError, "n_samples must be one of 80"),
        (lambda s: plot.plot_tuning(searched({})), ValueError, "tuned no parameter"),
        (lambda s: plot.plot_example_weights(s, X[0]), ValueError, "batch of one query"),
        (lambda s: plot.plot_example_weights(s, X[:1], names=["a"]), ValueError, "1 names, but the figure needs 80"),
        (lambda s: plot.plot_example_weights(StandardScaler(), X[:1]), TypeError, "has weights"),
        (lambda s: plot.plot_output_covariance(Y, eps=0.1), ValueError, "given=X"),
        (lambda s: plot.plot_output_covariance(Y, given=X[:5]), ValueError, "given has 5 rows, but Y has 80"),
        (lambda s: plot.plot_output_covariance(sparse.eye_array(2, 10**6)), MemoryError, "fewer columns"),
        (lambda s: plot.plot_rankings(np.ones((13, 2))), ValueError, "at most 12"),
        (lambda s: plot.plot_rankings({"a": [1, 2], "b": [1]}), ValueError, "row 1 has 1 values"),
        (lambda s: plot.plot_rankings({"a": pd.Series({0: 1}), "b": pd.Series({1: 1})}), ValueError, "other items"),
        (lambda s: plot.plot_orientations(X[:2], [0, 1]), ValueError, r"shape \(n, 2\)"),
        (lambda s: plot.plot_orientations(X[:2, :2], [0]), ValueError, "2 positions"),
        (lambda s: plot.plot_orientations(X[:2, :2], [0, np.nan]), ValueError, "angles has NaN or infinity in row 1"),
    ],
)
def test_bad_input_is_named(search, call, error, message):
    with pytest.raises(error, match=message):
        call(search)
