"""The manual's code and the examples run."""

import os
import re
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import pytest
from matplotlib import pyplot
from placements import MPIEXEC

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXAMPLES = ROOT / "examples"
# These need data sets that are not shipped.
REPRODUCTIONS = sorted((EXAMPLES / "reproductions").glob("[!_]*.py"))
SCRIPTS = sorted(set(EXAMPLES.rglob("[!_]*.py")) - set(REPRODUCTIONS))
NEEDS = {"dask_job.py": "distributed", "mpi_job.py": "mpi4py", "entities_from_embeddings.py": "transformers"}


@pytest.mark.parametrize("page", [page for page in PAGES if CODE.search(page.read_text("utf-8"))], ids=lambda p: p.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    # Pickle finds a page's classes through their module.
    monkeypatch.setitem(sys.modules, "manual", manual := ModuleType("manual"))
    for block in CODE.findall(page.read_text("utf-8")):
        exec(compile(block, str(page), "exec"), vars(manual))
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_page_installs_the_unrelated_project(page):
    assert not re.search(r"""pip install ["']?structkit(?!-learn)""", page.read_text("utf-8"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_examples_run(script, tmp_path):
    if script.name in NEEDS and find_spec(NEEDS[script.name]) is None:
        pytest.skip(f"needs {NEEDS[script.name]}")
    command = [sys.executable, script]
    if script.name == "mpi_job.py":
        if MPIEXEC is None:
            pytest.skip("needs mpiexec")
        command = [MPIEXEC, "-n", "2", sys.executable, "-m", "mpi4py", script]
    environment = {**os.environ, "MPLBACKEND": "agg"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=tmp_path, env=environment)
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip()
    assert not re.search(r"\bnan\b", result.stdout)


@pytest.mark.parametrize("script", REPRODUCTIONS, ids=lambda script: script.name)
def test_reproductions_start(script, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr(sys, "argv", [script.name, "--help"])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module(f"examples.reproductions.{script.stem}", run_name="__main__")
    assert "--data" in capsys.readouterr().out
