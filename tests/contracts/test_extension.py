"""The protocols stay small, and a new loss needs only its own file and a name in one list."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import structkit
from structkit import ConformalPredictor, StructuredPredictorCV, load, save
from structkit._saving import saves
from structkit.io import _classes
from structkit.spaces import Loss, Objects, Space
from structkit.testing import check_loss

DOCS = Path(__file__).parents[2] / "docs"


@saves("top_")
class Shortage(Loss):
    """Whole orders from 0 to the largest demand seen. A missing unit costs ``price`` times as much as a spare one."""

    def __init__(self, price=3.0):
        self.price = price

    def __call__(self, Y_true, Y_pred):
        return np.maximum(self.price * (Y_true - Y_pred), Y_pred - Y_true)

    def fit(self, Y):
        self.top_ = int(Y.max())
        return self

    def encode(self, Y):
        return np.eye(self.top_ + 1)[Y]

    def risk(self, G, orders):
        return G @ self(np.arange(self.top_ + 1)[:, None], orders)

    def decode(self, G):
        return self.kbest(G, 1)[0]

    def kbest(self, G, k):
        risks = self.risk(G, np.arange(self.top_ + 1))
        best = risks.argsort(axis=1, kind="stable")[:, :k]
        return best.ravel(), np.take_along_axis(risks, best, 1)


def test_a_new_loss_decodes_lists_covers_and_saves(rng, tmp_path, monkeypatch):
    monkeypatch.setitem(_classes.LOCATIONS, "losses.Shortage", (__name__, "Shortage"))
    X = rng.normal(size=(400, 2))
    y = 2 * (X[:, 0] + rng.normal(size=400) / 2 + 2).round().clip(0, 4).astype(int)  # no odd demand occurs
    check_loss(Objects(Shortage()), y[:40], candidates=np.arange(9))
    save(ConformalPredictor(StructuredPredictorCV(Objects(Shortage()))).fit(X[:300], y[:300]), tmp_path / "model")
    model = load(tmp_path / "model")
    top, _ = model.estimator_.predict_topk(X[300:], 99)
    assert_array_equal(np.sort(top), np.tile(np.arange(9), (100, 1)))
    assert_array_equal(top[:, 0], model.predict(X[300:]))
    assert_array_equal(top[:, 0], model.estimator_.predict(X[300:], candidates=np.arange(9)))
    assert sum(true in listed for true, listed in zip(y[300:], model.predict_set(X[300:]), strict=True)) >= 80


@pytest.mark.parametrize(("kind", "most", "page"), [(Space, 22, "custom-space.md"), (Loss, 16, "custom-loss.md")])
def test_a_protocol_is_small_and_on_its_page(kind, most, page):
    members = {name for name in vars(kind) if name == "__call__" or not name.startswith("__")}
    members -= {"set_fit_request"}  # which scikit-learn adds
    assert len(members) <= most
    text = (DOCS / page).read_text(encoding="utf-8")
    assert [name for name in members if not name.startswith("_") and name not in text] == []


def test_no_folder_is_crowded():
    modules = [path for suffix in ("py", "pyx") for path in Path(structkit.__file__).parent.rglob(f"*.{suffix}")]
    assert max(Counter(path.parent for path in modules).values()) <= 25


def test_topk_refuses_to_list_training_outputs_that_are_no_predictions():
    class Regret(Loss):
        def __call__(self, costs, chosen):
            return (costs * chosen).sum(axis=1)

        def encode(self, costs):
            return costs

        def risk(self, G, Z):
            return G @ Z.T

        def decode(self, G):
            return np.eye(G.shape[1])[G.argmin(axis=1)]

    class Choice(Space):
        def check(self, Y, name="Y"):
            return np.asarray(Y, float)

        def check_candidates(self, Z, name="Z"):
            if not np.isin(Z, (0, 1)).all():
                raise ValueError(f"{name} must be one-hot.")
            return np.asarray(Z, float)

    space, G = Choice(Regret()).fit([[0.1, 0.3], [0.2, 0.1]]), [[2.0, 1.0]]
    with pytest.raises(structkit.IncompatibleError, match="Pass candidates"):
        space.topk(G, 2)
    assert_array_equal(space.topk(G, 2, candidates=np.eye(2))[0], [[[0, 1], [1, 0]]])
