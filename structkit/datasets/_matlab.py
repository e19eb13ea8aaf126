"""Label distributions in MATLAB files."""

import zlib

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError
from sklearn.utils import Bunch

from .._backend._batches import dense
from .._data._validation import check_matrix
from ._delimited import FilePath


def load_label_distributions(path: FilePath) -> Bunch:
    """Read a ``.mat`` file with the matrices ``features`` and ``labels``, one example per row.

    Returns
    -------
    Bunch
        ``data`` (n, d); ``target`` (n, m), rescaled so that no rounding is left in the row sums of 1.
    """
    with open(path, "rb") as file:
        try:
            variables = loadmat(file)
        except (MatReadError, NotImplementedError, ValueError, OSError, IndexError, zlib.error) as error:
            raise ValueError(f"{path} is not a MATLAB file up to version 7: {error}. Save it with -v7.") from None
    if not {"features", "labels"} <= set(variables):
        found = [name for name in variables if not name.startswith("__")]
        raise ValueError(f"{path} must hold the variables 'features' and 'labels', but has {found}.")
    data, target = (check_matrix(variables[name], f"{name!r} in {path}") for name in ("features", "labels"))
    target = dense(target)
    if data.shape[0] != len(target):
        raise ValueError(f"{path} has {data.shape[0]} rows of features and {len(target)} of labels. Give one each.")
    sums = target.sum(axis=1, keepdims=True)
    # Published files round each share, to two digits or more.
    tolerance = min(0.1, target.shape[1] * (0.005 if np.allclose(target, target.round(2)) else 0.0005))
    if (invalid := (target < 0).any(axis=1) | (np.abs(sums[:, 0] - 1) > tolerance)).any():
        raise ValueError(f"Row {invalid.argmax()} of 'labels' in {path} must be non-negative and sum to 1.")
    return Bunch(data=data, target=np.ascontiguousarray(target / sums))
