"""Kernel dependency estimation on public data, beside the published figures."""

import numpy as np
from scipy import sparse
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit.datasets import load_multilabel, load_usps
from structkit.kernels import Gaussian
from structkit.operators import ConditionalCovariance, Covariance
from structkit.regressors import KernelRidge, NystromRidge
from structkit.spaces import Multilabel, Objects, OutputKernel

from ._table import Row, best_times, main, seconds

# El Ahmad et al. (2024): published F1, reg, the output kernel's variance, and the sizes of the two sketches.
SKETCHES = {
    "IOKR": (44.9, 1e-5, 1.0, None, None),
    "SIOKR": (44.7, 1e-6, 1e7, 2250, None),
    "ISOKR": (44.8, 1e-5, 1e6, None, 200),
    "SISOKR": (44.1, 1e-5, 1e4, 2250, 200),
}


def bibtex(data):
    """The published settings: standardised features, Gaussian kernels, no intercept."""
    train, test = (load_multilabel(data / "bibtex" / f"bibtex-{part}.arff") for part in ("train", "test"))
    # The Gaussian kernel ignores the features' means, so they can stay sparse.
    scaler = StandardScaler(with_mean=False).fit(train.data)
    X, Q = scaler.transform(train.data), scaler.transform(test.data)
    Y, truth = (sparse.csr_array(part.target).toarray() for part in (train, test))
    for name, (published, reg, variance, inputs, outputs) in SKETCHES.items():
        scores = []
        for seed in range(1 if name == "IOKR" else 3):
            options = {"kernel": Gaussian(1 / 2e4), "reg": reg, "fit_intercept": False}
            regressor = (
                NystromRidge(n_centers=inputs, random_state=seed, **options) if inputs else KernelRidge(**options)
            )
            sketch = {"n_components": outputs, "sketch": "sparse", "random_state": seed} if outputs else {}
            model = StructuredPredictor(Objects(OutputKernel(Gaussian(1 / (2 * variance)), **sketch)), regressor)
            time = best_times(lambda model=model: model.fit(X, Y), repeats=1)[0]
            scores.append(100 - 100 * Multilabel("f1").evaluate(truth, model.predict(Q)).mean())
        spread = f" ± {np.std(scores):.1f}" * (len(scores) > 1)
        yield Row(
            f"{name} on bibtex, F1", f"{np.mean(scores):.1f}{spread}", f"published {published}", f"fit {seconds(time)}"
        )


def _halves(data, name):
    pixels = (load_usps(data / "usps" / name).data + 1) / 2
    return pixels[:, :128], pixels[:, 128:]


def usps(data):
    """Kadri's protocol (train on 200 of the first 1000 digits), with each operator tuned on its training fold."""
    X, Y = (half[:1000] for half in _halves(data, "zip.train.gz"))
    space = Objects(OutputKernel(Gaussian(1 / 20)))
    grid = {"regressor__kernel__gamma": [0.01, 0.03, 0.1], "regressor__reg": np.logspace(-8, -1, 8)}
    for operator, extra in [
        (None, {}),
        (Covariance(), {}),
        (ConditionalCovariance(), {"regressor__operator__eps": [1e-3, 0.1]}),
    ]:
        model = StructuredPredictorCV(space, KernelRidge(operator=operator), {**grid, **extra}, cv=5)
        losses = [-model.fit(X[a], Y[a]).score(X[b], Y[b]) for b, a in KFold(5, shuffle=True, random_state=0).split(X)]
        name = "identity" if operator is None else f"`{type(operator).__name__}`"
        yield Row(f"USPS halves, 200 training rows, {name}", f"{np.mean(losses):.3f} ± {np.std(losses):.3f}", "")


DATA_CASES = [bibtex, usps]

if __name__ == "__main__":
    main([], DATA_CASES)
