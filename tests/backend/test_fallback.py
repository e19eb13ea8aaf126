"""The library without its register-blocked kernels, and without Numba's compiler, gives the same answers."""

import os
import pickle
import subprocess
import sys

import model_zoo as zoo
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from structkit import StructuredPredictor, _jit, kernels, operators
from structkit import regressors as r

# Each reads this file in a new process, and writes what one of its functions returns.
SCRIPT = """
import pickle, runpy, sys
{sabotage}
with open(sys.argv[3], "wb") as file:
    pickle.dump(runpy.run_path(sys.argv[1])[sys.argv[2]](), file)
"""
SABOTAGE = {
    "import": "import numba.extending, sys; sys.modules['structkit._jit._registers'] = None",
    "compile": "from structkit._jit import _registers; _registers._splat = lambda builder, value: value",
}


def in_new_process(function, folder, sabotage="", **variables):
    script, out = SCRIPT.format(sabotage=sabotage), folder / "answers"
    environment = {**os.environ, "STRUCTKIT_PORTABLE": "0", "PYTHONPATH": os.pathsep.join(sys.path), **variables}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", script, __file__, function.__name__, out]
    subprocess.run(command, check=True, env=environment, timeout=300)
    return pickle.loads(out.read_bytes())


def kernels_in_use():
    names = "accumulate_inplace", "solve_lower_inplace"
    return [name for name in names if _jit.fallback.register_kernel(name, np.dtype(float))]


def solves():
    """Distances, products, and triangular and band solves."""
    X = np.random.default_rng(0).normal(size=(260, 3))
    model = r.KernelRidge(reg=1e-3).fit(X, np.sin(X))
    return kernels_in_use(), model.predict(X), model.leave_one_out(X, np.sin(X))(1e-3)


@pytest.mark.parametrize("cause", [*SABOTAGE, "request"])
def test_the_fallback_takes_over(tmp_path, cause):
    variables = {"request": {"STRUCTKIT_PORTABLE": "1"}, "compile": {"NUMBA_CACHE_DIR": str(tmp_path)}}.get(cause, {})
    in_use, *answers = in_new_process(solves, tmp_path, SABOTAGE.get(cause, ""), **variables)
    assert in_use == []
    assert_allclose(answers, solves()[1:], atol=1e-9)


@pytest.mark.skipif(_jit.fallback.IS_PORTABLE, reason="the fallback was asked for")
def test_the_register_kernels_compile():
    """Or the fallback would hide their loss."""
    for dtype in map(np.dtype, ("float32", "float64")):
        for name in ("accumulate_inplace", "solve_lower_inplace"):
            assert getattr(_jit.product, name).compiled(dtype) is _jit.fallback.register_kernel(name, dtype)


def every_space_and_regressor():
    rng, answers = np.random.default_rng(0), {}
    X = rng.normal(size=(zoo.N, 2))
    for case in zoo.every_space():
        space, Y = case.values
        model = StructuredPredictor(space).fit(X, Y)
        answers[case.id] = space.evaluate(Y, model.predict(X + 0.1))
    X, T = rng.normal(size=(2, 110, 2))
    for name, regressor in zoo.regressors():
        answers["regressor", name] = regressor.fit(X, T).predict(X[:9] + 0.1)
    table = sparse.random_array((110, 40), density=0.08, format="csr", rng=rng)
    for kernel in (kernels.Gaussian(), kernels.Laplacian(), kernels.Polynomial()):
        regressor = r.KernelRidge(kernel, operator=operators.Covariance())
        answers["sparse", repr(kernel)] = regressor.fit(table, T).predict(table[:9].toarray())
    return answers


def test_everything_works_when_numba_compiles_nothing(tmp_path):
    found = in_new_process(every_space_and_regressor, tmp_path, NUMBA_DISABLE_JIT="1")
    for name, expected in every_space_and_regressor().items():
        assert_allclose(found[name], expected, atol=1e-5, err_msg=str(name))
