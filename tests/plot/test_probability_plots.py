"""The curves of the calibration and precision-recall plots."""

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score

from structkit import StructuredPredictor
from structkit.datasets import make_multilabel
from structkit.plot import plot_calibration, plot_precision_recall
from structkit.spaces import Multilabel

Figure = pytest.importorskip("matplotlib.figure").Figure


def test_the_curves_are_scikit_learns():
    X, Y = make_multilabel(300, random_state=0)
    model = StructuredPredictor(Multilabel()).fit(X[:150], Y[:150])
    X, Y, P = X[150:], Y[150:], model.predict_proba(X[150:])
    drawn = plot_calibration(model, X, Y, ax=Figure().subplots()).containers[0][0].get_data()
    np.testing.assert_allclose(np.array(drawn[::-1], float), calibration_curve(Y.ravel(), P.ravel(), n_bins=10))
    legend = plot_precision_recall(model, X, Y, labels=[2], ax=Figure().subplots()).get_legend()
    assert legend.get_texts()[0].get_text() == f"2 ({average_precision_score(Y[:, 2], P[:, 2]):.3f})"
    with pytest.raises(ValueError, match="99"):
        plot_calibration(model, X, Y, labels=[99])
