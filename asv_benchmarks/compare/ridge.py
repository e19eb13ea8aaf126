"""Exact kernel ridge and operators against scikit-learn and plain SciPy."""

import os
import subprocess
import sys
import tempfile

import numpy as np
from scipy import linalg, sparse
from sklearn import kernel_ridge
from sklearn.metrics.pairwise import rbf_kernel

from structkit import StructuredPredictor
from structkit.datasets import load_multilabel
from structkit.kernels import Gaussian
from structkit.operators import Covariance
from structkit.regressors import KernelRidge
from structkit.spaces import Multilabel

from ._table import Row, best_times, main, seconds, speed_row

REG = 1e-4


def problem(n, d, r=20, q=10_000):
    """Standard normal features, noisy smooth targets, and queries."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + q, d))
    T = np.sin(X @ rng.normal(size=(d, r)) / np.sqrt(d)) + rng.normal(size=(n + q, r)) / 4
    return X[:n], T[:n], X[n:], T[n:]


def models(n, gamma):
    """Ours has the intercept that scikit-learn's lacks."""
    return KernelRidge(Gaussian(gamma), reg=REG), kernel_ridge.KernelRidge(kernel="rbf", gamma=gamma, alpha=n * REG)


def careful_scipy(X, T, gamma):
    """One product, exp and Cholesky, all in place."""
    norms = (X * X).sum(axis=1)
    K = X @ X.T
    K *= 2 * gamma
    K -= gamma * norms[:, None]
    K -= gamma * norms
    np.exp(K, out=K)
    K.flat[:: len(K) + 1] += len(K) * REG
    return linalg.cho_solve(linalg.cho_factor(K.T, overwrite_a=True, check_finite=False), T, check_finite=False)


def in_new_process(script, **environment):
    """A script's wall time and peak resident bytes."""
    # The kernel's own high-water mark; ru_maxrss would inherit this process's.
    script += "\nprint(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
    peaks = []

    def call():
        peaks.append(subprocess.check_output([sys.executable, "-c", script], env={**os.environ, **environment}))

    return best_times(call, repeats=1)[0], 1024 * int(peaks[0])


def fit_scripts(n, d):
    data = f"import numpy as np\nX = np.random.default_rng(0).normal(size=({n}, {d})); Y = 1.0 * (X[:, :20] > 0)\n"
    ours = "from structkit import StructuredPredictor as P, regressors, spaces\n"
    ours += "P(spaces.Multilabel(), regressors.KernelRidge()).fit(X, Y).predict(X[:99])"
    theirs = "from sklearn.kernel_ridge import KernelRidge\nKernelRidge(kernel='rbf').fit(X, Y).predict(X[:99])"
    return data + ours, data + theirs


def fit():
    X, T, _, _ = problem(8000, 128)
    ours, theirs = models(8000, 1 / 128)
    times = best_times(lambda: ours.fit(X, T), lambda: theirs.fit(X, T), lambda: careful_scipy(X, T, 1 / 128))
    yield speed_row("Fit, n = 8000, d = 128, 20 targets", times[0], "scikit-learn", times[1])
    yield speed_row("The same fit", times[0], "careful SciPy", times[2])


def memory():
    ours, theirs = (in_new_process(script)[1] / 1e6 for script in fit_scripts(8000, 128))
    yield Row(
        "Peak memory of that fit, whole process",
        f"{ours:.0f} MB",
        f"scikit-learn {theirs:.0f} MB",
        f"{theirs / ours:.1f}x",
    )


def predict():
    for d in (128, 16):
        yield from _predict(d)


def _predict(d):
    X, T, Q, _ = problem(8000, d)
    ours, theirs = models(8000, 1 / d)
    ours, theirs = StructuredPredictor(Multilabel(), ours).fit(X, T > 0), theirs.fit(X, T > 0)
    times = best_times(lambda: ours.predict(Q), lambda: theirs.predict(Q) > 0.5, repeats=5)
    yield speed_row(f"Predict 10,000 queries, d = {d}, decoding included", times[0], "scikit-learn", times[1])
    singles = Q[:300, None]
    times = best_times(lambda: [ours.predict(x) for x in singles], lambda: [theirs.predict(x) > 0.5 for x in singles])
    yield speed_row(f"Predict one query, d = {d}, decoding included", times[0] / 300, "scikit-learn", times[1] / 300)


def _fit_and_predict(work, X, Y, Q, gamma):
    ours, theirs = models(X.shape[0], gamma)
    ours = StructuredPredictor(Multilabel(), ours)
    times = best_times(lambda: ours.fit(X, Y).predict(Q), lambda: theirs.fit(X, Y).predict(Q) > 0.5, repeats=4)
    return speed_row(work, times[0], "scikit-learn", times[1])


def small():
    for n in (200, 2000):
        X, T, Q, _ = problem(n, 128, q=n)
        yield _fit_and_predict(f"Fit plus predict, n = {n}", X, 1.0 * (T > 0), Q, 1 / 128)


def bibtex(data):
    train, test = (load_multilabel(data / "bibtex" / f"bibtex-{part}.arff") for part in ("train", "test"))
    Y = sparse.csr_array(train.target).toarray().astype(float)
    yield _fit_and_predict("Fit plus predict, sparse bibtex", train.data, Y, test.data, 0.01)


def covariance_by_eigh(X, T, gamma):
    """Coefficients under the covariance operator, from LAPACK's fastest eigensolver."""
    s, U = linalg.eigh(rbf_kernel(X, gamma=gamma), driver="evd", overwrite_a=True, check_finite=False)
    t, E = linalg.eigh(T.T @ T / len(T))
    return U @ ((U.T @ (T @ E)) * t / (np.outer(s, t) + len(T) * REG)) @ E.T


def covariance():
    X, T, Q, _ = problem(4000, 128, r=128, q=100)
    ours, found = KernelRidge(Gaussian(1 / 128), reg=REG, fit_intercept=False, operator=Covariance()), []
    times = best_times(lambda: ours.fit(X, T), lambda: found.append(covariance_by_eigh(X, T, 1 / 128)), repeats=2)
    gap = np.abs(ours.predict(Q) - rbf_kernel(Q, X, gamma=1 / 128) @ found[0]).max()
    yield speed_row(
        "Covariance operator, n = 4000, 128 outputs", times[0], "SciPy `eigh`", times[1], f"differ by {gap:.0e}"
    )


def start_up():
    ours, theirs = fit_scripts(200, 128)
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (in_new_process(ours, NUMBA_CACHE_DIR=cache)[0] for _ in range(2))
    peer = in_new_process(theirs)[0]
    for work, time in (
        ("Import and a first fit, new process", warm),
        ("The same, compiling on the very first run", cold),
    ):
        yield Row(work, seconds(time), f"scikit-learn {seconds(peer)}", f"{time - peer:+.1f} s")


def large():
    time, peak = in_new_process(fit_scripts(30_000, 128)[0])
    yield Row("Exact fit, n = 30,000, whole process", f"{seconds(time)}, {peak / 1e9:.1f} GB", "not run", "")


CASES = [fit, memory, predict, small, covariance, start_up, large]
DATA_CASES = [bibtex]

if __name__ == "__main__":
    main(CASES, DATA_CASES)
