from itertools import product

import numpy as np
import pytest
from scipy import sparse

from structkit.spaces import (
    Decoded,
    FBeta,
    Loss,
    Multiclass,
    Multilabel,
    Objects,
    Ordinal,
    PrecisionAtK,
    Product,
    Rankings,
    Relevance,
    Restricted,
    Sequences,
    Tabulated,
)
from structkit.testing import check_loss

ROWS = np.random.default_rng(0).integers(2, size=(10, 4))
EVERY_ROW = np.array(list(product([0, 1], repeat=4)))


class MissesCostMore(Loss):
    carries_total = True

    def __call__(self, Y_true, Y_pred):
        return (3 * (Y_true > Y_pred) + (Y_true < Y_pred)).sum(axis=1)

    def encode(self, Y):
        return np.column_stack([Y, np.ones(len(Y))])

    def risk(self, G, Z):
        return 3 * G[:, :-1] @ (1 - Z.T) + (G[:, -1:] - G[:, :-1]) @ Z.T

    def decode(self, G):
        return (4 * G[:, :-1] > G[:, -1:]).astype(int)


@pytest.mark.parametrize(
    ("loss", "Y"),
    [
        (MissesCostMore(), ROWS),
        (FBeta(2.0), ROWS),
        (lambda true, predicted: len(true - predicted), [{1}, {1, 2}, set()]),
        (Objects(), ROWS),
        (Objects(Tabulated(lambda true, predicted: max(true - predicted, 0), [1, 3])), [1, 2, 5]),
        *[(Multilabel(loss), ROWS) for loss in ("hamming", "f1", "exact", "jaccard", PrecisionAtK(2))],
        (Multilabel("jaccard"), sparse.csr_array(np.tile(ROWS, 8))),
        (Multilabel(), [{"a"}, {"a", "b"}, set()]),
        (Multiclass("simplex"), list("abca")),
        (Multiclass([[0, 1], [5, 0]]), ["no", "yes"]),
        (Ordinal(), [3, 1, 8]),
        (Sequences(), ["ab", "b", "cab"]),
        (Rankings(), [[1, 2, 3], [3, 1, 2], [1, 1, np.nan]]),
        (Relevance(), [[1, 5, 3], [3, 1, 2], [1, 4, np.nan]]),
        (Restricted(Multilabel("f1"), EVERY_ROW[3:9]), ROWS),
        (Product([Multilabel("f1"), Rankings(), Ordinal()]), [({1}, [1, 2, 3], 0.5), ({1, 2}, [3, 1, 2], 2.0)]),
    ],
)
def test_sound_losses_pass(loss, Y):
    check_loss(loss, Y)


def changes_its_input(self, G):
    G *= 2
    return MissesCostMore.decode(self, G)


def repeats_the_best(self, G, k):
    best = self.decode(G)
    return best.repeat(k, axis=0), self.risk(G, best).diagonal()[:, None].repeat(k, axis=1)


def skips_the_second_best(self, G, k):
    risks = self.risk(G, EVERY_ROW)
    order = np.delete(risks.argsort(axis=1), 1, axis=1)[:, :k]
    return EVERY_ROW[order.ravel()], np.take_along_axis(risks, order, 1)


@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        ("__call__", lambda self, Y, Z: MissesCostMore.__call__(self, Z, Y), r"risk\(encode\(Y\), Z\) is"),
        ("__call__", lambda self, Y, Z: np.abs(Y - Z).sum(), "one number per row"),
        ("__call__", lambda self, Y, Z: np.full(len(Y), np.nan), "NaN"),
        ("pairwise", lambda self, Y, Z: Loss.pairwise(self, Z, Y).T, "pairwise"),
        ("encode", lambda self, Y: np.column_stack([Y, Y[:, 0]]), "column of ones"),
        ("risk", lambda self, G, Z: MissesCostMore.risk(self, G.clip(0), Z), "weighted loss"),
        ("decode", lambda self, G: (4 * G[:, :-1] > 1).astype(int), "not exact under signed weights"),
        ("decode", lambda self, G: 2 * MissesCostMore.decode(self, G), "invalid output"),
        ("decode", lambda self, G: Decoded((G[:, :-1] > G[:, :-1].mean(axis=0)).astype(int), False), "alone"),
        ("decode", changes_its_input, "changes its arguments"),
        ("kbest", repeats_the_best, "not distinct"),
        ("kbest", skips_the_second_best, "kbest is not exact"),
    ],
)
def test_each_fault_is_named(method, fault, message):
    faulty = type("Faulty", (MissesCostMore,), {method: fault})
    with pytest.raises(AssertionError, match=message):
        check_loss(Multilabel(faulty()), ROWS, EVERY_ROW)


def test_a_search_that_ends_worse_than_it_began_is_named():
    class Worsens(Loss):
        __call__ = MissesCostMore.__call__

        def refine(self, G, start):
            return Decoded(1 - start, exact=False)

    with pytest.raises(AssertionError, match="worse than its start"):
        check_loss(Multilabel(Worsens()), ROWS)
