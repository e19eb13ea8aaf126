"""A linear scorer that is trained on the likelihood of whole outputs, whatever their structure."""

from collections.abc import Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from .. import _jit
from .._backend._batches import with_column
from .._backend._memory import require_memory
from .._base import Array, Component, check_count, check_number
from .._data._axis import Axis
from .._saving import require_shape, saves
from ._features import Scaling, is_wide
from ._parts import Examples, Parts, Table, clamped, runs
from ._structure import Structure

_RATE, _DAMPING = 2.5, 0.1
# In training, a true pick costs this much more than it does, so that it must win by a margin.
_MARGIN = 2.0
# The most slots in one step; and the steps of a pass, where the data allow that many.
_STEP_SLOTS, _STEPS = 512, 128
_PASSES, _MOST_PASSES = 3, 50
# Weights of dense features settle slowly, so they get up to this many passes, over this many slots in all.
_DENSE_PASSES, _DENSE_SLOTS = 20, 2**19
# A scaled feature counts as at most this, so that sums stay finite in float32.
_LARGEST = 1e9
# Beyond this many entries, and this many for each of the input's, features are made anew in each pass.
_HELD_ENTRIES, _HELD_PER_INPUT = 2**25, 4


class _Step(NamedTuple):
    """The examples of one update. For each kind of part: CSR arrays, rows per example, row weights, true cells."""

    parts: Parts
    picks: np.ndarray
    kinds: list[tuple[tuple[np.ndarray, ...], np.ndarray, np.ndarray, np.ndarray]]


@saves("weights_", "scalings_")
class Likelihood(Component):
    """A conditional random field: each part's costs are linear in its features, and trained on whole outputs.

    Give it as the ``regressor`` of a `structkit.PartPredictor` or `structkit.SequenceTagger`. It is their default for
    sparse features. Training is averaged AdaGrad on the softmax-margin loss (Gimpel and Smith, 2010), in float32, and
    takes time in proportion to the features' nonzero entries. Unknown picks are summed over. On more than 32,768
    sparse parts, ``rate`` and ``damping`` are tuned only for labels under the Hamming loss.

    Parameters
    ----------
    rate : float, optional
        The step size, for feature rows of length 1. If None it is tuned from 2.5, where a sample can tell.
    damping : float, optional
        What each feature's sum of squared gradients begins with. More keeps the weights of rare features small. Tuned
        like ``rate``, from 0.1.
    passes : int, optional
        Passes over all examples. They continue the held-out fit, which takes one fewer. By default 3, or more for few
        examples or dense features.
    """

    _is_joint = True
    weights_: list[np.ndarray]
    #: None for a table of indicators.
    scalings_: list[Scaling | None]

    def __init__(self, rate: float | None = None, damping: float | None = None, passes: int | None = None) -> None:
        self.rate = rate
        self.damping = damping
        self.passes = passes

    def _axes(self) -> list[Axis]:
        axes = [
            Axis("rate", lambda power: _RATE * 3.0**power, (-4, 2), "refit", (0,), (1,)),
            Axis("damping", lambda power: _DAMPING * 30.0**power, (0, 3), "refit", (0,), (1,)),
        ]
        return [axis for axis in axes if getattr(self, axis.key) is None]

    def _estimates(self, structure: Structure, parts: Parts) -> list[Table]:
        found = []
        for (X, counts), scaling, weights, width in zip(
            structure._features(parts), self.scalings_, self.weights_, structure._widths(), strict=True
        ):
            X = _prepared(X, scaling, width)
            require_shape(weights, X.shape[1], width)
            found.append(Table(_product(weights, _arrays(X)), counts))
        return found

    def _costs(self, estimates: list[Table]) -> list[Table]:
        return estimates

    def _fits(self, structure: Structure, stages: list[Examples], seed: int) -> Iterator[Self]:
        """A fit to the first stage's examples. Each further fit goes on from there, with one more stage's too."""
        rate = check_number(_RATE if self.rate is None else self.rate, "rate", strict=True)
        damping = check_number(_DAMPING if self.damping is None else self.damping, "damping", strict=True)
        random = np.random.default_rng(seed)
        stages = [examples.take(random.permutation(len(examples.weights))) for examples in stages]
        blocks = [[examples.take(span) for span in structure._blocks(examples.parts)] for examples in stages]
        slots = sum(len(examples.picks) for examples in stages)
        size = np.clip(slots // _STEPS, 1, _STEP_SLOTS)
        feed = _Feed(structure, [block for stage in blocks for block in stage], size)
        # Links have many more weights to overfit with, so they learn at half the rate.
        learners = [_Learner(*form, rate / 2**kind, damping) for kind, form in enumerate(feed.forms)]
        for count in np.cumsum(list(map(len, blocks))):
            steps = sum(len(runs(block.parts.slots, size)) for block in feed.blocks[:count])
            usual = _PASSES if feed.is_sparse else min(_DENSE_SLOTS // slots, _DENSE_PASSES)
            passes = max(_PASSES, usual, min(_PASSES * _STEPS // steps, _MOST_PASSES))
            passes = passes if self.passes is None else check_count(self.passes, "passes")
            passes, time = passes - (count < len(feed.blocks) and passes > 1), 0
            for number in range(passes):
                for step in feed.shuffled(count, random):
                    _learn(structure, learners, step, time)
                    time += number >= passes // 3  # the first third is left out of the mean
            twin = copy(self)
            twin.scalings_, twin.weights_ = feed.scalings, [learner.mean(time) for learner in learners]
            yield twin


class _Feed:
    """Blocks of examples, as scaled features that are cut into steps."""

    def __init__(self, structure: Structure, blocks: list[Examples], size: int) -> None:
        self.structure, self.blocks, self.size, self.widths = structure, blocks, size, structure._widths()
        self.held: dict[int, list[Table]] = {}
        self.steps: dict[int, list[_Step]] = {}
        room = _HELD_ENTRIES + _HELD_PER_INPUT * sum(rows.size for block in blocks for rows, _ in block.parts.tables)
        entries, is_plain = 0, np.ones(len(self.widths), bool)
        for number, block in enumerate(blocks):
            tables = structure._features(block.parts)
            values = [X.data if sparse.issparse(X) else X for X, _ in tables]
            is_plain &= [((part == 1) | (part == 0)).all() for part in values]
            if (entries := entries + sum(part.size for part in values)) <= room or not number:
                self.held[number] = tables
        self.scalings = [
            None if plain else Scaling.of(self._tables(number)[kind].rows for number in range(len(blocks)))
            for kind, plain in enumerate(is_plain)
        ]
        self.is_sparse = is_wide(self.held[0][0].rows)
        samples = map(_prepared, (X for X, _ in self.held[0]), self.scalings, self.widths)
        #: For each kind of part: its features, its costs, and the mean squared length of its rows.
        self.forms = [
            (X.shape[1], width, (X.data**2).sum() / max(X.shape[0], 1))
            for X, width in zip(samples, self.widths, strict=True)
        ]

    def _tables(self, number: int) -> list[Table]:
        return self.held.get(number) or self.structure._features(self.blocks[number].parts)

    def shuffled(self, count: int, random: np.random.Generator) -> Iterator[_Step]:
        """The steps of the first ``count`` blocks."""
        for number in random.permutation(count).tolist():
            steps = self.steps.get(number) or self._cut(self.blocks[number], self._tables(number))
            if self.held.pop(number, None):
                self.steps[number] = steps
            yield from map(steps.__getitem__, random.permutation(len(steps)))

    def _cut(self, block: Examples, tables: list[Table]) -> list[_Step]:
        spans = runs(block.parts.slots, self.size)
        # Marginals read no features, and sparse ones are slow to cut.
        bare = [
            Table(np.empty((X.shape[0], 0)) if sparse.issparse(X) else X, counts) for X, counts in block.parts.tables
        ]
        parts, picks = block.parts._replace(tables=bare), Table(block.picks, block.parts.slots)
        steps = [_Step(parts.take(span), picks.take(span).rows, []) for span in spans]
        taken = self.structure._taken(block.picks, block.parts)
        for (X, counts), scaling, width, cells in zip(tables, self.scalings, self.widths, taken, strict=True):
            (starts, *entries), bounds = _arrays(_prepared(X, scaling, width)), np.append(0, counts.cumsum())
            weights = np.repeat(block.weights, counts).astype(np.float32)[:, None]
            for step, span in zip(steps, spans, strict=True):
                first, stop, true = bounds[span.start], bounds[span.stop], cells.take(span).rows
                arrays = starts[first : stop + 1], *entries
                step.kinds.append((arrays, counts[span], weights[first:stop], true[true >= 0] - first * width))
        return steps


class _Learner:
    """The weights of one kind of part, and what AdaGrad and their mean need."""

    def __init__(self, d: int, width: int, squared_length: float, rate: float, damping: float) -> None:
        require_memory(20.0 * d * (width + 1), f"Weighing {d:,} features for {width:,} costs", "Use fewer features.")
        self.weights, self.lags, gradient = (np.zeros((d, width), np.float32) for _ in range(3))
        self.state = np.full(d, damping, np.float32), np.full(d, -1, np.int32), np.zeros(d, np.uint32), gradient
        # A part with one cost competes with other parts, whose features move too.
        self.rate = rate / np.sqrt(max(squared_length, 1)) / (1 if width > 1 else 3)

    def mean(self, time: int) -> np.ndarray:
        """The mean of the weights since the time was 0. A new mean begins."""
        mean = self.weights - self.lags / np.float32(time)
        self.lags[:] = 0
        return mean


def _learn(structure: Structure, learners: list[_Learner], step: _Step, time: int) -> None:
    pairs = list(zip(learners, step.kinds, strict=True))
    costs = [Table(_product(learner.weights, arrays), counts) for learner, (arrays, counts, *_) in pairs]
    is_whole = len(step.kinds[0][3]) == len(step.picks)
    wanted = None if is_whole else structure._shares(clamped(costs, step.parts, step.picks), step.parts)
    costs[0].rows.ravel()[step.kinds[0][3]] += _MARGIN
    for kind, shares in enumerate(structure._shares(costs, step.parts)):
        learner, (arrays, _, weights, true) = pairs[kind]
        errors = (shares if wanted is None else np.nan_to_num(shares - wanted[kind])).astype(np.float32, order="C")
        errors.ravel()[true] -= is_whole
        errors *= weights
        _jit.likelihood.step_inplace(learner.weights, learner.lags, *learner.state, *arrays, errors, learner.rate, time)


def _prepared(X: Array, scaling: Scaling | None, width: int) -> sparse.csr_array:
    """Scaled sparse rows, with a bias unless all of a slot's options would share it."""
    X = sparse.csr_array(X if scaling is None else scaling(X))
    return with_column(X, 1.0) if width > 1 else X


def _arrays(X: sparse.csr_array) -> tuple[np.ndarray, ...]:
    indices = (part.astype(np.int32, copy=False).view(np.uint32) for part in (X.indptr, X.indices))
    return *indices, X.data if X.dtype == np.float32 else X.data.clip(-_LARGEST, _LARGEST).astype(np.float32)


def _product(weights: np.ndarray, arrays: tuple[np.ndarray, ...]) -> np.ndarray:
    costs = np.empty((len(arrays[0]) - 1, weights.shape[1]))
    _jit.likelihood.product(weights, *arrays, costs)
    return costs
