"""The comparison on public data scores fairly, and writes into the docs what it measured."""

import json
import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score

from structkit.datasets import make_multilabel

sys.path.append(str(Path(__file__).parents[2]))

from asv_benchmarks.benchmarks import timing
from asv_benchmarks.public import labels, text


@pytest.fixture
def public(monkeypatch, tmp_path):
    """The command, on copies of its files."""
    public = import_module("asv_benchmarks.public.__main__")
    for name in ("PAGE", "README", "RESULTS"):
        monkeypatch.setattr(public, name, Path(shutil.copy(getattr(public, name), tmp_path)))
    monkeypatch.setattr(public, "PICTURE", tmp_path / "public.png")
    monkeypatch.setattr(public, "machine", lambda: "a machine")
    monkeypatch.setattr(timing, "get_host_cpu_features", dict)
    return public


def test_the_docs_hold_the_committed_results(public):
    before = public.PAGE.read_text("utf-8"), public.README.read_text("utf-8")
    public.write(json.loads(public.RESULTS.read_text()))
    assert (public.PAGE.read_text("utf-8"), public.README.read_text("utf-8")) == before


def test_a_pattern_replaces_its_own_figures_and_every_defeat_is_stated(public, monkeypatch, tmp_path):
    def run(pattern, seconds, loss):
        sides = {"structkit": {"seconds": 2.0, "loss": 0.2}, "Trees": {"seconds": seconds, "loss": loss}}
        monkeypatch.setattr(public, "measure", lambda _: sides)
        monkeypatch.setattr(sys, "argv", ["public", "--data", str(tmp_path), pattern])
        public.main()
        return " ".join(public.README.read_text("utf-8").split())

    cases = dict.fromkeys("abcde", lambda _: None)
    monkeypatch.setattr(public, "PANELS", [public.PANELS[0]._replace(title="Toys", loss="error", cases=cases)])
    assert "No peer has a lower loss. No peer finishes a job sooner." in run("Toys", 3.0, 0.25)
    assert "Our loss is above Trees's on b (by 25.0%). No peer finishes" in run(": b", 0.5, 0.16)
    readme = run(": [cd]", 0.75, 0.1)
    assert "Trees's on toys (3 of 5 data sets, by up to 100.0% on c). We take 1.2 times as long as Trees on" in readme
    ratio = (0.8**2 * 1.25 * 2**2) ** (1 / 5)
    row = f"| Trees | **{ratio:.3f}** (**c 2.000**, **d 2.000**, **b 1.250**) | **10 s / 8 s** |"
    assert row in public.PAGE.read_text("utf-8")
    assert public.PICTURE.stat().st_size


@pytest.mark.parametrize(
    ("arguments", "message"), [([], "--data must be"), (["--data", ".", "absent"], "matches none of: Tables: air")]
)
def test_bad_options_are_refused(public, monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(sys, "argv", ["public", *arguments])
    with pytest.raises(SystemExit):
        public.main()
    assert message in capsys.readouterr().err


def test_a_slowed_blas_is_refused(public, monkeypatch):
    monkeypatch.setattr(timing, "get_host_cpu_features", lambda: {"avx512vl": True})
    monkeypatch.setattr(timing, "blas_libraries", lambda: [{"internal_api": "openblas", "architecture": "Haswell"}])
    monkeypatch.setattr(sys, "argv", ["public", "--data", "."])
    with pytest.raises(SystemExit, match="AVX-512"):
        public.main()


def test_spans_open_at_b_and_at_a_stray_i():
    tags = [["B-PER", "I-PER", "B-PER", "I-LOC", "O"], ["I-LOC", "I-LOC"]]
    assert text.spans(tags) == {(0, 0, 1, "PER"), (0, 2, 2, "PER"), (0, 3, 3, "LOC"), (1, 0, 1, "LOC")}


def test_the_peers_cut_is_the_best_of_all(rng):
    Y = make_multilabel(30, n_labels=3)[1]
    P = np.round(Y / 3 + rng.random(Y.shape), 1)
    best = max((f1_score(Y, cut <= P, average="micro"), cut) for cut in np.unique(P))
    assert labels.best_cut(Y, P) == pytest.approx(best)
