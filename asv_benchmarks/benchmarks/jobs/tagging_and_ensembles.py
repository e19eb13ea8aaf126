"""Tagging and ensembles."""

import numpy as np
from scipy import sparse

from structkit import SequenceTagger
from structkit.ensemble import WMWP, ESPBoost

from ..job import Case, Job
from ..peers import ensembles as plain

# The settings of sklearn-crfsuite's tutorial, and its defaults.
CRF_SETTINGS = {"CRFsuite, 100 passes": {"c1": 0.1, "c2": 0.1, "max_iterations": 100}, "CRFsuite, defaults": {}}


def tagger(n):
    rng = np.random.default_rng(0)
    Y = np.cumsum(rng.geometric(0.6, (n + 500, 15)), axis=1) % 12
    # Each word is shared by two labels.
    words = rng.zipf(1.3, Y.shape) % 200 * 12 + (Y + 5 * rng.integers(2, size=Y.shape)) % 12
    X = [sparse.csr_array((np.ones(15), row, np.arange(16)), (15, 2400)) for row in words]

    def peers():
        from sklearn_crfsuite import CRF

        tokens, tags = [[["bias", word] for word in row] for row in words.astype(str).tolist()], Y.astype(str).tolist()
        return {
            name: lambda settings=settings: CRF(**settings).fit(tokens[:n], tags[:n]).predict(tokens[n:])
            for name, settings in CRF_SETTINGS.items()
        }

    def ours():
        return SequenceTagger().fit(X[:n], Y[:n]).predict(X[n:])

    return Case(ours, peers, lambda Z: np.mean(np.array(list(Z)).astype(int) != Y[n:]))


def _ensemble(model, weigh, n):
    rng = np.random.default_rng(0)
    Y = rng.integers(26, size=(2 * n, 50))
    right = rng.random((2 * n, 10, 50), dtype=np.float32) < rng.uniform(0.35, 0.6, (10, 50))
    P = np.where(right, Y[:, None], rng.integers(26, size=right.shape, dtype=np.uint8))
    return Case(
        lambda: model().fit(P[:n], Y[:n]).predict(P[n:]),
        lambda: {"NumPy": lambda: plain.vote(P[n:], weigh(P[:n], Y[:n]))},
        lambda Z: np.mean(Y[n:] != Z),
    )


def weighted_majority(n):
    return _ensemble(WMWP, lambda P, Y: plain.wmwp(P, Y, 512), n)


def boosting(n):
    return _ensemble(lambda: ESPBoost(8), lambda P, Y: plain.boost(P, Y, 8), n)


JOBS = [
    Job("SequenceTagger", "sentences of 15 words, 12 tags, 500 queries", 150, tagger),
    Job("WMWP", "10 experts, 50 positions, 26 labels", 3000, weighted_majority),
    Job("ESPBoost", "8 rounds, 10 experts, 50 positions, 26 labels", 3000, boosting),
]
