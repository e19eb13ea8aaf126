"""Input-output kernel regression and its three sketches on bibtex (El Ahmad et al., AISTATS 2024).

Reads DATA/bibtex/bibtex-{train,test}.arff. All settings are the authors', so nothing is tuned. The input sketch has
2250 rows, and the output sketch 200 sparse combinations.
"""

from collections.abc import Iterator

from scipy import sparse
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Bunch

from structkit import StructuredPredictor
from structkit.datasets import load_multilabel
from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge, NystromRidge
from structkit.spaces import Multilabel, Objects, OutputKernel

from ._report import Score, command_line, report

# The authors' scripts print half a standard deviation; these are whole ones.
PUBLISHED = {"IOKR": "44.9", "SIOKR": "44.7 ± 0.18", "ISOKR": "44.8 ± 0.02", "SISOKR": "44.1 ± 0.14"}
# reg, the output kernel's variance, and the sizes of the input and the output sketch.
SETTINGS = {
    "IOKR": (1e-5, 1.0, None, None),
    "SIOKR": (1e-6, 1e7, 2250, None),
    "ISOKR": (1e-5, 1e6, None, 200),
    "SISOKR": (1e-5, 1e4, 2250, 200),
}


def scores(train: Bunch, test: Bunch, repeats: int) -> Iterator[Score]:
    """Gaussian kernels, no intercept, and the distinct training label sets as candidates."""
    # The Gaussian kernel ignores the features' means, so they can stay sparse.
    scaler = StandardScaler(with_mean=False).fit(train.data)
    X, queries = scaler.transform(train.data), scaler.transform(test.data)
    Y, truth = (sparse.csr_array(part.target).toarray() for part in (train, test))
    for method, (reg, variance, inputs, outputs) in SETTINGS.items():
        for seed in range(repeats if inputs or outputs else 1):
            ridge: dict = {"kernel": Gaussian(1 / 2e4), "reg": reg, "fit_intercept": False}
            regressor = NystromRidge(n_centers=inputs, random_state=seed, **ridge) if inputs else KernelRidge(**ridge)
            # Another seed, so that the two sketches are independent.
            sketch: dict = {"sketch": "sparse", "random_state": 10**6 + seed} if outputs else {}
            loss = OutputKernel(Gaussian(1 / (2 * variance)), n_components=outputs, **sketch)
            predicted = StructuredPredictor(Objects(loss), regressor).fit(X, Y).predict(queries)
            yield "bibtex", method, 100 - 100 * Multilabel("f1").evaluate(truth, predicted).mean()


if __name__ == "__main__":
    options = command_line(__doc__, 30, "draws of each sketch")
    train, test = (load_multilabel(options.data / "bibtex" / f"bibtex-{part}.arff") for part in ("train", "test"))
    report(options.output / "bibtex", scores(train, test, options.repeats), {"bibtex": PUBLISHED}, "Example F1, %", 2)
