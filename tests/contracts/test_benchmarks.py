"""The benchmarks refuse a slowed BLAS, and write into the docs what they measured."""

import json
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def timing(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return import_module("asv_benchmarks.benchmarks.timing")


@pytest.fixture
def page(timing, monkeypatch, tmp_path):
    """The page's command, on copies of its files."""
    page = import_module("asv_benchmarks.page")
    for name in ("PAGE", "README", "RESULTS"):
        monkeypatch.setattr(page, name, Path(shutil.copy(getattr(page, name), tmp_path)))
    monkeypatch.setattr(page, "PICTURE", tmp_path / "speed.png")
    monkeypatch.setattr(page, "machine", lambda: "2 cores (a processor)")
    return page


def pretend(monkeypatch, timing, features, *kernels):
    libraries = [{"internal_api": "openblas", "architecture": name} for name in kernels]
    monkeypatch.setattr(timing, "get_host_cpu_features", lambda: dict.fromkeys(features, True))
    monkeypatch.setattr(timing, "blas_libraries", lambda: libraries)


@pytest.mark.parametrize(
    ("features", "suited", "slowed"), [(["avx2", "avx512vl"], "SkylakeX", "Haswell"), (["avx2"], "Zen", "Sandybridge")]
)
def test_only_a_blas_that_lacks_the_cpus_instructions_is_refused(timing, monkeypatch, features, suited, slowed):
    pretend(monkeypatch, timing, features, suited, suited)
    timing.require_full_speed_blas()
    pretend(monkeypatch, timing, features, suited, slowed)
    with pytest.raises(SystemExit, match=f"{slowed}.*OPENBLAS_CORETYPE"):
        timing.require_full_speed_blas()


@pytest.mark.parametrize("command", [["page"], ["against", "."]])
def test_commands_refuse_a_slowed_blas(timing, page, monkeypatch, command):
    pretend(monkeypatch, timing, ["avx512vl"], "Haswell")
    monkeypatch.setattr(sys, "argv", command)
    with pytest.raises(SystemExit, match="AVX-512"):
        import_module(f"asv_benchmarks.{command[0]}").main()


def test_the_docs_hold_the_committed_results(page):
    before = page.PAGE.read_text("utf-8"), page.README.read_text("utf-8")
    page.write(json.loads(page.RESULTS.read_text()))
    assert (page.PAGE.read_text("utf-8"), page.README.read_text("utf-8")) == before


def test_every_job_that_misses_the_bar_has_its_cause(page):
    def size(seconds, loss):
        return {"sides": {"structkit": {"seconds": seconds, "loss": loss}, "peer": {"seconds": 1.0, "loss": 1.0}}}

    cases = [(0.5, 1.01), (9.0, 0.9), (0.6, 0.97), (0.1, 1.03)]
    assert [page._misses_bar(size(*case)) for case in cases] == [False, False, True, True]
    assert page.UNEXPLAINED not in page._shortfalls(json.loads(page.RESULTS.read_text()))


def test_a_pattern_replaces_only_its_own_rows(timing, page, monkeypatch):
    def run(pattern, peer_seconds):
        sides = {
            name: {"seconds": peer_seconds, "loss": 0.5, "bytes": 4e8} for name in ("scikit-learn", "`GridSearchCV`")
        }
        sizes = [{"rows": 70, "sides": {"structkit": {"seconds": 2.0, "loss": 0.25, "bytes": 1e8}, **sides}}]
        monkeypatch.setattr(page, "measure", lambda *_: {"machine": page.machine(), "about": "made up", "sizes": sizes})
        monkeypatch.setattr(sys, "argv", ["page", pattern])
        page.main()

    pretend(monkeypatch, timing, [])
    page.RESULTS.write_text("{}")
    run("Exact fit$|Predict 10|over 10", 6.0)
    run("over 10", 1.0)
    readme = " ".join(page.README.read_text("utf-8").split())
    assert "3.0x the speed of scikit-learn in 25% of its memory, prediction at 3.0x" in readme
    assert "ten penalties at 0.5x its `GridSearchCV`. The fastest peer wins 1 of 3 timings" in readme
    assert "n=70, made up | scikit-learn | **3.0x**, 2 s, 0.25/0.5, 100/400 MB |" in page.PAGE.read_text("utf-8")
    assert page.PICTURE.stat().st_size
