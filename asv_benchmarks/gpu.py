"""A GPU through torch, against the same models in plain PyTorch: ``python -m asv_benchmarks.gpu``."""

import numpy as np
import torch

from structkit.kernels import Gaussian
from structkit.regressors import KernelRidge, NystromRidge

from ._report import PAGE, machine, replace_block, seconds, table
from .benchmarks.timing import least_times, require_full_speed_blas


def _problem(n, d, q=10_000):
    random = {"generator": torch.Generator("cuda").manual_seed(0), "device": "cuda", "dtype": torch.float64}
    X = torch.randn(n + q, d, **random)
    T = torch.sin(X @ torch.randn(d, 20, **random) / d**0.5) + torch.randn(n + q, 20, **random) / 4
    return X[:n], T[:n], X[n:]


def _gaussian(X, Z, gamma):
    """One product, then in place."""
    K = torch.addmm(-gamma * (Z * Z).sum(1), X, Z.T, alpha=2 * gamma)
    return K.sub_(gamma * (X * X).sum(1)[:, None]).exp_()


def _compare(work, ours, plain):
    results = {}

    def finished(function):
        results[function] = function()
        torch.cuda.synchronize()

    times = least_times([lambda: finished(ours), lambda: finished(plain)], turns=3)
    gap = float((results[ours] - results[plain]).abs().max() / results[plain].abs().max())
    return work, *map(seconds, times), f"{times[1] / times[0]:.1f}x", f"{gap:.0e}"


def exact():
    n, reg = 50_000, 1e-4
    X, T, Q = _problem(n, 128)

    def plain():
        K = _gaussian(X, X, 1 / 128)
        K.diagonal().add_(n * reg)
        L = torch.linalg.cholesky(K)
        del K
        # Two triangular solves; cholesky_solve would copy the factor.
        C = torch.linalg.solve_triangular(L.mT, torch.linalg.solve_triangular(L, T, upper=False), upper=True)
        return _gaussian(Q, X, 1 / 128) @ C

    model = KernelRidge(Gaussian(1 / 128), reg=reg, fit_intercept=False)
    yield _compare("Exact fit plus predict, n = 50,000, d = 128", lambda: model.fit(X, T).predict(Q), plain)


def nystrom():
    n, reg = 10_000_000, 1e-6
    X, T, Q = _problem(n, 32)
    for m in (1000, 2000):

        def plain(centres=X[:m]):
            A, B = n * reg * _gaussian(centres, centres, 1 / 32), 0
            for rows, targets in zip(X.split(2**17), T.split(2**17), strict=True):
                K = _gaussian(rows, centres, 1 / 32)
                A.addmm_(K.T, K)
                B = B + K.T @ targets
            return _gaussian(Q, centres, 1 / 32) @ torch.cholesky_solve(B, torch.linalg.cholesky(A))

        model = NystromRidge(Gaussian(1 / 32), centers=np.arange(m), reg=reg, fit_intercept=False)
        work = f"Nystrom fit plus predict, n = 10,000,000, d = 32, {m} centres"
        yield _compare(work, lambda model=model: model.fit(X, T).predict(Q), plain)


if __name__ == "__main__":
    require_full_speed_blas()
    rows = table(["Job", "structkit", "Plain PyTorch", "Ratio", "Relative difference"], [*exact(), *nystrom()])
    text = f"{rows}\n\nMeasured on an {torch.cuda.get_device_name()} with torch {torch.__version__}, and {machine()}."
    print(text)
    replace_block(PAGE, "gpu", text)
