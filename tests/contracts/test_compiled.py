"""Odd shapes, dtypes and values, through the public entries into compiled code.

A call must return, or be refused by a ``raise`` in Python, and must leave its arguments as they were. To catch stray
reads and writes too, build with ``STRUCTKIT_BOUNDSCHECK=1`` and run with ``NUMBA_BOUNDSCHECK=1`` and an empty
``NUMBA_CACHE_DIR``. ``STRUCTKIT_FUZZ_SEED`` draws other cases.
"""

import dis
import faulthandler
import os
import pickle
import sys
import traceback
import zlib
from pathlib import Path

import model_zoo as zoo
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from structkit import ConformalPredictor, SequenceTagger, StructuredPredictor, StructuredPredictorCV, ensemble, kernels
from structkit import regressors as r
from structkit import spaces as s

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning",  # overflow is among the odd values
    "ignore::UserWarning",
    "error::pytest.PytestUnraisableExceptionWarning",  # how a loop without the GIL reports a bad index
)

# Around the widths of vector registers and machine words.
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 17, 31, 33, 64, 65]
DTYPES = ["?", "i1", "u1", "i2", "u4", "i8", "u8", "f2", "f4", "f8", ">f8", ">i4", "g", "O"]
EXTREMES = [0, -0.0, -1, 5e-324, 1e-300, 1e154, 1e300, -1.7e308, 1.7e308, 2.0**31, 2.0**63, np.inf, -np.inf, np.nan]
RAISE = dis.opmap["RAISE_VARARGS"]


class Fuzz:
    """Draws odd arrays, and makes calls with them."""

    def __init__(self, seed):
        self.rng, self.returned, self.faults = np.random.default_rng(seed), 0, set()

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def size(self, most=65):
        return self.pick([size for size in SIZES if size <= most])

    def reals(self, *shape):
        """Plain, tied, constant, tiny or huge numbers."""
        values = self.rng.normal(size=shape)
        return self.pick([values, values, values.round(), abs(values), 0 * values + 1, values * 1e-300, values * 1e150])

    def odd(self, array, chance=0.25, may_be_sparse=True):
        """The array in any layout and any dtype that holds it. By this chance, its shape or values are spoiled."""
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            return array
        array = array.astype(float)
        if self.rng.random() < chance:
            spoilt = np.where(self.rng.random(array.shape) < self.pick([0.05, 1]), self.pick(EXTREMES), array)
            array = self.pick([spoilt] * 6 + [array[:0], array[..., :0], array[1:], array[..., 1:], array[None]])
        dtype = self.pick(DTYPES)
        if np.array_equal(cast := array.astype(dtype), array) or dtype == "f4":
            array = cast
        if may_be_sparse and array.ndim == 2 and array.dtype in ("?", "i1", "f4", "f8") and self.rng.random() < 0.2:
            return self.pick([sparse.csr_array, sparse.csc_matrix, sparse.coo_array])(array)
        unaligned = np.empty(array.nbytes + 1, np.uint8)[1:]
        if array.dtype != object and self.rng.random() < 0.1:
            unaligned = unaligned.view(array.dtype).reshape(array.shape)
            unaligned[...] = array
            return unaligned
        array = self.pick([array, np.asfortranarray(array), np.flip(np.flip(array).copy()), array.repeat(2, 0)[::2]])
        array.flags.writeable = self.rng.random() < 0.5
        return array

    def call(self, function, *arguments):
        """The result, or None if the call was refused."""
        before, result = contents(arguments), None
        try:
            result = function(*arguments)
            self.returned += 1
        except Exception as error:
            if not is_refusal(error):
                frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "structkit" in frame.filename]
                where = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
                self.faults.add(f"{function.__name__}: {error!r:.150} at {where}")
        if contents(arguments) != before:
            self.faults.add(f"{function.__qualname__} changed an argument")
        return result


def contents(value):
    if isinstance(value, list | tuple):
        return list(map(contents, value))
    if sparse.issparse(value):  # without the flags that SciPy caches on it
        return contents([value.data, *(value.coords if value.format == "coo" else (value.indices, value.indptr))])
    return pickle.dumps(value, protocol=4)


def is_refusal(error):
    """Whether a ``raise`` statement chose this error, rather than an operation that failed."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    if code.co_filename.endswith(".pyx"):
        return isinstance(error, ValueError) and "overflow" in str(error)
    is_chosen = code.co_filename.endswith(".py") and code.co_code[last.tb_lasti] == RAISE
    return isinstance(error, ValueError | TypeError) and is_chosen


@pytest.fixture
def fuzz(request):
    fuzz = Fuzz([zlib.crc32(request.node.name.encode()), int(os.environ.get("STRUCTKIT_FUZZ_SEED", 0))])
    # No signal reaches a compiled loop, so a hang can only end the process. Compiling can take minutes.
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)
    yield fuzz
    faulthandler.cancel_dump_traceback_later()


def finish(fuzz):
    assert not fuzz.faults, "\n".join(sorted(fuzz.faults))
    assert fuzz.returned >= 5, "Too few calls got past the checks."


def bits(f, n):
    return f.rng.random((n, f.size())) < f.pick([0, 0.05, 0.5, 1])


def few_bits(f, n):
    return f.rng.random((n, f.pick([1, 2, 5, 9, 17]))) < f.pick([0, 0.2, 0.5, 1])


def classes(f, n):
    return f.rng.integers(f.size(), size=n)


def tables(f, n):
    return f.rng.integers(f.size(), size=(n, f.size()))


def texts(f, n):
    longest, letters = f.size(), list("ab\0é😀"[: f.size(5)])
    return ["".join(f.pick(letters) for _ in range(f.rng.integers(longest + 1))) for _ in range(n)]


def ranks(f, n):
    m = f.pick([1, 2, 3, 5, 8, 9, 33])
    full, tied = f.rng.random((n, m)).argsort(axis=1) + 1, f.rng.integers(1, 4, (n, m))
    return f.pick([full, tied, np.where(f.rng.random((n, m)) < 0.4, np.nan, f.pick([full, tied]))])


def line(f, n):
    return f.reals(n)


def points(f, n):
    return f.reals(n, f.size(5))


def directions(f, n):
    Y = f.pick(
        [f.rng.normal(size=(n, d := f.size(9))), np.eye(d)[f.rng.integers(d, size=n)] * f.rng.choice([-1, 1], (n, 1))]
    )
    return Y / np.linalg.norm(Y, axis=1, keepdims=True)


def matrices(f, n):
    roots = f.rng.normal(size=(n, d := f.size(9), d)).round(f.pick([0, 9]))
    return (roots @ roots.transpose(0, 2, 1) + f.pick([1, 1e-9]) * np.eye(d)) * f.pick([1, 1, 1e-200, 1e200])


def histograms(f, n):
    return f.pick([f.rng.dirichlet(np.full(m := f.size(9), 0.3), n), np.eye(m)[f.rng.integers(m, size=n)]])


def named(kind, draw):
    return [(kind(loss), draw) for loss in kind.named_losses if loss != "tree"]


SPACES = [
    *named(s.Multiclass, classes),
    (s.Multiclass(), texts),
    (s.Multiclass("tree", hierarchy={1: [0], 2: [0]}), lambda f, n: f.rng.integers(3, size=n)),
    (s.Multilabel(hierarchy={1: [0], 2: [0, 1]}), lambda f, n: f.rng.integers(2, size=(n, 4))),
    *named(s.Ordinal, classes),
    *[(s.Multilabel(loss), bits) for loss in ("hamming", "f1", "exact", s.FBeta(3), s.PrecisionAtK(2))],
    (s.Multilabel("jaccard"), few_bits),
    (s.Sequences(), tables),
    (s.Sequences("hamming"), texts),
    (s.Strings(), texts),
    *named(s.Rankings, ranks),
    *named(s.Relevance, ranks),
    *[(s.Relevance(loss, completion=None), ranks) for loss in ("pairwise", s.AveragePrecision(2))],
    *[(s.Reals(loss), points) for loss in ("squared", "absolute", s.Pinball(0.2), s.Huber())],
    (s.Reals(s.Cauchy()), line),
    (s.Circle(), line),
    (s.Sphere(), directions),
    *named(s.SPD, matrices),
    (s.Manifold(np.add, lambda Z, Y: Y - Z), points),
    *named(s.Simplex, histograms),
    (s.Objects(), points),
    (s.Objects(s.OutputKernel(kernels.Gaussian(0.5))), points),
    (s.Simplex(s.Wasserstein(1 - np.eye(3))), lambda f, n: f.rng.dirichlet(np.full(3, 0.3), n)),
    (s.Objects(preimage=True), points),
    (s.Objects(s.OutputKernel(kernels.Substrings())), texts),
]


@pytest.mark.parametrize(("space", "draw"), SPACES, ids=lambda part: getattr(part, "__name__", type(part).__name__))
def test_spaces(fuzz, space, draw):
    for _ in range(20):
        n, q = fuzz.size(17), fuzz.size(9)
        Y = draw(fuzz, n)
        fuzz.call(space.evaluate, fuzz.odd(Y), fuzz.odd(Y[::-1]))
        outputs = fuzz.call(space.aggregate, fuzz.odd(Y), fuzz.odd(fuzz.reals(q, n)))
        if outputs is not None:
            fuzz.call(
                space.evaluate, fuzz.odd(Y[:1]), fuzz.odd(outputs[:1] if not sparse.issparse(outputs) else outputs)
            )
        if (fitted := fuzz.call(clone(space).fit, fuzz.odd(Y, 0.1))) is None:
            continue
        G = fuzz.reals(q, fitted.n_columns_)
        fuzz.call(fitted.encode, fuzz.odd(fuzz.pick([Y, draw(fuzz, q)])))
        fuzz.call(fitted.decode, fuzz.odd(G))
        fuzz.call(fitted.decode, fuzz.odd(abs(G), 1))
        fuzz.call(fitted.topk, fuzz.odd(G[:2]), fuzz.size(5))
        fuzz.call(fitted.risk, fuzz.odd(G), fuzz.odd(fuzz.pick([Y, draw(fuzz, q)])))
    finish(fuzz)


def test_many_weights_and_long_rankings(fuzz):
    """Sizes beyond one tile of the sparse product, and rows too long for the loops on short ones."""
    for _ in range(12):
        n, q, m = fuzz.pick([127, 129, 257]), fuzz.pick([31, 64, 97]), fuzz.pick([21, 25, 64, 65])
        fuzz.call(s.Multiclass().aggregate, fuzz.rng.integers(fuzz.size(), size=n), fuzz.odd(fuzz.reals(q, n)))
        Y, Z = (fuzz.rng.normal(size=(2, 5, m)) + np.arange(m) * fuzz.pick([0, 0.5])).argsort().argsort() + 1
        for space in (s.Rankings(), s.Rankings("footrule"), s.Relevance(), s.Relevance("ndcg")):
            given = fuzz.pick([Y, Y // 9, abs(fuzz.reals(5, m))])
            fuzz.call(space.evaluate, fuzz.odd(given), fuzz.odd(Z))
            if fuzz.call(space.fit, given) is not None:
                fuzz.call(space.topk, fuzz.odd(fuzz.reals(2, 5) @ space.encode(given)), fuzz.size(9))
    finish(fuzz)


KERNELS = [kernels.Gaussian(), kernels.Laplacian(), kernels.Matern(0.5), kernels.Matern(2.5), kernels.Polynomial()]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_kernels(fuzz, kernel):
    for _ in range(25):
        d = fuzz.size()
        fuzz.call(kernel.__call__, fuzz.odd(fuzz.reals(fuzz.size(), d)), fuzz.odd(fuzz.reals(fuzz.size(), d)))
    finish(fuzz)


REGRESSORS = dict(
    zoo.regressors(),
    exact=r.KernelRidge(),
    pivoted=r.NystromRidge(n_centers=3, centers="pivoted", random_state=0),
    manhattan=r.Neighbors(2, metric="manhattan"),
)


@pytest.mark.parametrize("name", REGRESSORS)
def test_regressors(fuzz, name, small_tiles):
    for _ in range(20):
        n, d = fuzz.size(33), fuzz.size(33)
        X, T = fuzz.reals(n, d), fuzz.reals(n, d if name.endswith("free") else 2 if name == "fixed" else fuzz.size(9))
        weights = fuzz.pick([None, None, fuzz.odd(abs(fuzz.reals(n)))])
        if (model := fuzz.call(clone(REGRESSORS[name]).fit, fuzz.odd(X, 0.15), fuzz.odd(T, 0.15), weights)) is not None:
            for method in ("predict", "predict", "weights"):
                fuzz.call(getattr(model, method, model.predict), fuzz.odd(fuzz.reals(fuzz.size(17), d), 0.4))
    finish(fuzz)


@pytest.mark.parametrize("regressor", [r.KernelRidge(kernels.Gaussian()), r.LinearRidge(), r.Neighbors()], ids=repr)
def test_searches_and_conformal_sets(fuzz, regressor, small_tiles):
    for _ in range(20):
        n = fuzz.size(33)
        X, Y = fuzz.reals(n, fuzz.size(9)), few_bits(fuzz, n)[:, :5]
        search = StructuredPredictorCV(s.Multilabel("f1"), regressor)
        fuzz.call(search.fit, fuzz.odd(X), fuzz.odd(Y, 0.1), fuzz.pick([None, fuzz.odd(abs(fuzz.reals(n)))]))
        conformal = ConformalPredictor(StructuredPredictor(s.Multilabel(), regressor), 0.5)
        if fuzz.call(conformal.fit, fuzz.odd(X, 0.1), fuzz.odd(Y, 0.1)) is not None:
            fuzz.call(conformal.predict_set, fuzz.odd(X))
            fuzz.call(conformal.covers, fuzz.odd(X), fuzz.odd(Y))
    finish(fuzz)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_taggers(fuzz, order):
    for _ in range(20):
        lengths, d, labels = fuzz.rng.integers(fuzz.size(9) + 1, size=fuzz.size(9)), fuzz.size(5), fuzz.size(33)
        X, Y = [fuzz.reals(length, d) for length in lengths], [fuzz.rng.integers(labels, size=n) for n in lengths]
        lexicon = fuzz.pick([None, None, Y])
        tagger = SequenceTagger(r.LinearRidge(reg=0.1), window=fuzz.pick([0, 3]), order=order, lexicon=lexicon)
        if fuzz.call(tagger.fit, [fuzz.odd(x, 0.03) for x in X], [fuzz.odd(y, 0.03) for y in Y]) is not None:
            fuzz.call(tagger.predict, [fuzz.odd(x, 0.1) for x in X])
            fuzz.call(tagger.predict_topk, [fuzz.odd(x, 0.1) for x in X], fuzz.size())
    finish(fuzz)


def every_path(p, width):
    return [(position, position + 1, expert, position) for position in range(width) for expert in range(p)]


@pytest.mark.parametrize("name", ["WMWP", "WeightedMajority", "PerturbedLeader", "GraphWMWP", "ESPBoost"])
def test_ensembles(fuzz, name):
    for _ in range(20):
        n, p, width, labels = fuzz.size(), fuzz.size(), fuzz.size(9), fuzz.pick([1, 2, 300])
        P, Y = fuzz.rng.integers(labels, size=(n, p, width)), fuzz.rng.integers(labels, size=(n, width))
        first = {"GraphWMWP": [every_path(p, width)], "ESPBoost": [4], "PerturbedLeader": []}
        loss = fuzz.pick(["hamming", "hamming", abs(fuzz.reals(width)).tolist(), 1 - np.eye(2)])
        arguments = first.get(name, [fuzz.pick([None, 1e-300, 0.5, 1 - 1e-16])])
        model = getattr(ensemble, name)(*arguments, loss=loss, abstain=fuzz.pick([None, 0]))
        if fuzz.rng.random() < 0.25:
            lengths = fuzz.rng.integers(width + 1, size=n)
            P, Y = ([row[..., :length].tolist() for row, length in zip(part, lengths, strict=True)] for part in (P, Y))
        if fuzz.call(model.fit, fuzz.odd(P), fuzz.odd(Y)) is None:
            continue
        for method in ("score", "partial_fit", "expected_loss"):
            fuzz.call(getattr(model, method, model.score), fuzz.odd(P), fuzz.odd(Y))
        for method in ("predict", "sample"):
            fuzz.call(getattr(model, method, model.predict), fuzz.odd(P))
    finish(fuzz)
