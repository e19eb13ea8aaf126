"""Multilabel prediction, label ranking and image completion on scikit-learn's digits, through one estimator.

The input is the upper half of a handwritten digit, and each task predicts something about its lower half.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.kernel_ridge import KernelRidge as ScikitKernelRidge
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsRegressor

from structkit import StructuredPredictorCV
from structkit.kernels import Gaussian
from structkit.operators import Covariance
from structkit.regressors import KernelRidge
from structkit.spaces import Multilabel, Objects, OutputKernel, Rankings

pixels = load_digits().data / 16
upper, lower = pixels[:, :32], pixels[:, 32:]
train, test = train_test_split(np.arange(len(pixels)), train_size=1000, random_state=0)


def ranks(scores):
    return scores.argsort(axis=1, kind="stable").argsort(axis=1) + 1


# Each task: its space, its regressor, its outputs, and how a plain regressor's estimate becomes a valid output.
ink_per_column = lower.reshape(-1, 4, 8).sum(axis=1)[:, 1:7]
tasks = {
    "Inked pixels (Hamming)": (Multilabel("hamming"), None, 1 * (lower > 0.5), lambda G: 1 * (G > 0.5)),
    "Columns by ink (Kendall)": (Rankings("kendall"), None, ranks(-ink_per_column), ranks),
    "Lower half (Gaussian)": (
        Objects(OutputKernel(Gaussian(0.25))),
        KernelRidge(Gaussian(0.5), operator=Covariance()),
        lower,
        lambda G: lower[train][((G[:, None] - lower[train]) ** 2).sum(axis=2).argmin(axis=1)],
    ),
}
ridge = GridSearchCV(ScikitKernelRidge(kernel="rbf"), {"alpha": [0.01, 0.1, 1], "gamma": [0.1, 0.3, 1]}, cv=3)

print(f"{'Test loss':26}{'structkit':>10}{'tuned sklearn ridge':>21}{'nearest neighbour':>19}{'constant':>10}")
for name, (space, regressor, Y, to_output) in tasks.items():
    model = StructuredPredictorCV(space, regressor).fit(upper[train], Y[train])
    predictions = [
        model.predict(upper[test]),
        to_output(ridge.fit(upper[train], Y[train]).predict(upper[test])),
        KNeighborsRegressor(1).fit(upper[train], Y[train]).predict(upper[test]),
        space.aggregate(Y[train], np.full((len(test), len(train)), 1 / len(train))),
    ]
    losses = [space.evaluate(Y[test], predicted).mean() for predicted in predictions]
    print("{:26}{:10.4f}{:21.4f}{:19.4f}{:10.4f}".format(name, *losses))
