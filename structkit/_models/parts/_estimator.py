"""The estimator for outputs that take their shape from the input."""

from collections.abc import Callable
from itertools import compress
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state, get_tags

from ..._backend._batches import object_array
from ..._base import Component, IncompatibleError, check_count
from ..._data._labels import Alphabet, label_array
from ..._data._validation import check_sample_weight
from ..._saving import saves
from ...parallel import run, threads
from ...regressors import KernelRidge
from ...spaces._decode._answers import Info
from ...structures import Structure
from ...structures._features import as_examples
from ...structures._parts import Examples, Parts, Table, clamped
from ...structures._structure import Listed, as_outputs
from ._tuning import tune


@saves("structure_", "scorer_", "best_params_", "best_score_")
class PartModel(Component):
    """What `PartPredictor` and `SequenceTagger` share: all but how their parameters name the structure."""

    _default_parts: ClassVar = {"regressor": KernelRidge}
    regressor: Any
    random_state: Any
    n_jobs: int | None
    structure_: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune and fit. A failed fit leaves the model as it was.

        Parameters
        ----------
        X : n inputs, such as sentences
        y : n outputs
            None, in place of a label, head or match, marks one that is unknown.
        sample_weight : array of shape (n,), optional
            One weight per input.
        groups : array of shape (n,), optional
            Inputs of one group, such as a writer or a document, are held out together.
        """
        if hasattr(self.regressor, "__sklearn_tags__") and get_tags(self.regressor).input_tags.pairwise:
            raise IncompatibleError(
                f"{type(self).__name__} makes features of parts, so it takes no precomputed matrix."
            )
        twin = self._unfitted_twin()
        with threads(self.n_jobs):
            structure, examples = self._read_training(X, y, sample_weight, groups)
            tuned = tune(structure, self.regressor, examples, check_random_state(self.random_state).randint(2**31))
        twin.structure_, twin.scorer_, twin.best_params_, twin.best_score_ = *tuned[:3], -tuned.loss
        return self._adopt(twin)

    @property
    def regressor_(self) -> Any:
        """The fitted regressor or `structkit.structures.Likelihood`. Of a graph's two regressors, that of its nodes."""
        return self.scorer_ if self.scorer_._is_joint else self.scorer_.predictors[0].regressor_

    @property
    def n_features_in_(self) -> int:
        """The number of features of an input's first table."""
        return self.structure_.features_.width

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Their names, if it is a frame."""
        if self.structure_.features_.names is None:
            raise AttributeError("Only frames name their features.")
        return object_array(self.structure_.features_.names)

    def predict(self, X: Any, *, known: Any = None, return_info: bool = False) -> Any:
        """The best valid output for each input, as a 1-D object array.

        Parameters
        ----------
        X : q inputs
        known : q outputs, optional
            What is known of each output already, with None for the rest. The prediction agrees with it.
        return_info : bool, default=False
            Also return ``info``, where ``info.exact`` says which outputs are proven the best.
        """
        parts = self._read(X)
        listed = self._listed(parts, known, lambda *block: self.structure_._predict(*block))
        outputs = self.structure_._outputs(listed.picks[0], parts)
        return (outputs, Info(listed.exact, listed.exact)) if return_info else outputs

    def predict_topk(self, X: Any, k: int, *, known: Any = None, return_info: bool = False) -> Any:
        """The ``k`` cheapest distinct outputs for each input, best first, and their costs, shape (q, k).

        An input has fewer outputs if no more exist, and its missing costs are infinite. The options are `predict`'s.
        """
        k, parts = check_count(k, "k"), self._read(X)
        listed = self._listed(parts, known, lambda *block: self.structure_._topk(*block, k))
        found = self._lists(listed, parts)
        return (*found, Info(listed.exact, listed.exact)) if return_info else found

    def predict_proba(self, X: Any, *, known: Any = None) -> np.ndarray:
        """The marginal probabilities, given what is ``known``: an object array of (slots, options) arrays.

        That is (tokens, labels) for a chain, (tokens, 1 + tokens) for a tree, (a, b + 1) for a matching, whose last
        column means none, and (nodes, labels) for a graph.
        """

        def marginals(costs: list[Table], block: Parts) -> tuple[Any, np.ndarray]:
            least = self.structure_._topk(costs, block, 1).costs
            return block.by_example(self._shares(costs, block)) if np.isfinite(least).all() else [], least

        return object_array(own for shares, _ in self._each(self._read(X), known, marginals) for own in shares)

    def evaluate(self, X: Any, Y: Any) -> np.ndarray:
        """The loss of each prediction, shape (q,): by default the share of its known labels or heads that are wrong."""
        wrong, total, _ = self._errors(X, Y)
        return wrong / np.maximum(total, 1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean of `evaluate`. For ``loss="span_f1"``, the F1 of all spans together, minus 1.

        Outputs that are wholly unknown are left out.
        """
        wrong, total, true = self._errors(X, y)
        weights = check_sample_weight(1.0 if sample_weight is None else sample_weight, len(wrong))
        known = Table(true.rows >= 0, true.counts).totals()
        if true.counts.any() and not known @ weights:
            raise ValueError("Every output in y is unlabelled or of weight zero. Give at least one label to score.")
        weights = weights * ((known > 0) | (true.counts == 0))
        if self.structure_._is_pooled:
            return -float(np.average(wrong, weights=weights) / (np.average(total, weights=weights) or 1))
        return -float(np.average(wrong / np.maximum(total, 1), weights=weights))

    def _fresh_structure(self) -> Structure:
        raise NotImplementedError

    def _read_training(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Structure, Examples]:
        """A structure that has learnt its words, labels and scales from the inputs of positive weight, and those."""
        structure = self._fresh_structure()
        examples = _examples(*structure._fit_read(X, y), sample_weight, groups)  # names a bad row by its own number
        if sample_weight is None or (weights := check_sample_weight(sample_weight, len(X))).all():
            return structure, examples
        X, y = (list(compress(rows, weights)) for rows in (as_examples(X), as_outputs(y, "Y")))
        groups = None if groups is None else label_array(groups, "groups")[weights > 0]
        return self._read_training(X, y, weights[weights > 0], groups)

    def _read(self, X: Any) -> Parts:
        self._require_fitted("structure_")
        return self.structure_._read(X)

    def _costs(self, parts: Parts) -> list[Table]:
        return self.scorer_._costs(self.scorer_._estimates(self.structure_, parts))

    def _shares(self, costs: list[Table], parts: Parts) -> np.ndarray:
        return self.structure_._shares(costs, parts, self.best_params_.get("temperature", 1.0))[0]

    def _by_block(self, parts: Parts, function: Callable[[slice], Any]) -> list[Any]:
        with threads(self.n_jobs):
            return run(function, self.structure_._blocks(parts))

    def _each(self, parts: Parts, known: Any, decode: Callable[[list[Table], Parts], tuple[Any, ...]]) -> list[Any]:
        """Decode block by block. Refuses an input that has no output."""
        given = None if known is None else Table(self.structure_._picks(known, parts, "known"), parts.slots)

        def answer(span: slice) -> tuple[Any, ...]:
            costs = self._costs(block := parts.take(span))
            return decode(costs if given is None else clamped(costs, block, given.take(span).rows), block)

        blocks = self._by_block(parts, answer)
        if (impossible := ~np.isfinite(np.concatenate([block[1][:, 0] for block in blocks]))).any():
            causes = [
                name
                for name in ("lexicon", "forbidden", "projective")
                if getattr(self.structure_, name, None) is not None
            ]
            row, cause = impossible.argmax(), " with ".join(causes + ["known"] * (known is not None)) or "the structure"
            raise ValueError(
                f"X[{row}] has {parts.slots[row]} positions, but {cause} leaves it no output. Change that."
            )
        return blocks

    def _listed(self, parts: Parts, known: Any, decode: Callable[[list[Table], Parts], Listed]) -> Listed:
        picks, costs, exact = zip(*self._each(parts, known, decode), strict=True)
        k = max(map(len, picks))
        picks = tuple(np.pad(own, [(0, k - len(own)), (0, 0)]) for own in picks)
        costs = tuple(np.pad(own, [(0, 0), (0, k - own.shape[1])], constant_values=np.inf) for own in costs)
        return Listed(np.hstack(picks), np.vstack(costs), np.concatenate(exact))

    def _lists(self, listed: Listed, parts: Parts) -> tuple[list[list[Any]], np.ndarray]:
        counts = np.isfinite(listed.costs).sum(axis=1)
        by_rank = [self.structure_._outputs(picks, parts) for picks in listed.picks[: counts.max()]]
        return [[own[row] for own in by_rank[:count]] for row, count in enumerate(counts)], listed.costs[
            :, : len(by_rank)
        ]

    def _errors(self, X: Any, Y: Any) -> tuple[np.ndarray, np.ndarray, Table]:
        """The numerator and the denominator of each loss, and the true picks."""
        parts = self._read(X)
        judge, listed = self.structure_._knowing(Y), self._listed(parts, None, self.structure_._predict)
        true = judge._picks(Y, parts, "Y")
        wrong, total = judge._errors(true, listed.picks[0], parts)
        return wrong, total, Table(true, parts.slots)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        return tags


class PartPredictor(PartModel):
    """Predict outputs that take their shape from the input: chains, trees, matchings, graphs, or your own.

    One scorer gives a cost to every part of an output, such as a token's label or an arc, from that part's features.
    The structure's decoder then finds the valid output of least total cost. Whatever the structure and the regressor
    leave as None is tuned on held-out inputs. Each step from a default must gain a quarter of a standard error.

    Parameters
    ----------
    structure : structkit.structures.Structure
    regressor : estimator, optional
        A `structkit.structures.Likelihood`; one from `structkit.regressors`; or any scikit-learn regressor, which is
        used as it is. By default the likelihood for 500 or more features of which at most 5% are nonzero. For other
        features, the likelihood or the default kernel regressor, whichever does better on 3,000 parts. Above 32,768
        parts the kernel must win by a standard error, because it is much slower.
    random_state : int, RandomState or None, default=0
        Seeds the folds, the samples and the order of training.
    n_jobs : int, optional
        Threads. By default ``OMP_NUM_THREADS``, or else every core that the process may use.

    Attributes
    ----------
    structure_ : Structure
        The fitted structure. That of a chain or a graph has ``labels_``.
    regressor_ : estimator
    best_params_ : dict
    best_score_ : float
        Minus the held-out loss over all slots. It is optimistic, being the best of many, and NaN if there was too
        little to hold any out.

    Examples
    --------
    >>> from structkit.structures import Tree
    >>> X = [[{"pos": pos} for pos in tags.split()] for tags in ("DET NOUN VERB", "NOUN VERB DET NOUN")]
    >>> PartPredictor(Tree()).fit(X * 5, [[2, 3, 0], [2, 0, 4, 2]] * 5).predict(X).tolist()
    [[2, 3, 0], [2, 0, 4, 2]]
    """

    def __init__(
        self, structure: Any, regressor: Any = None, *, random_state: Any = 0, n_jobs: int | None = None
    ) -> None:
        self.structure = structure
        self.regressor = regressor
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fresh_structure(self) -> Structure:
        if not isinstance(self.structure, Structure):
            raise ValueError(f"structure must be one of structkit.structures, such as Tree(); got {self.structure!r}.")
        return clone(self.structure)


def _examples(parts: Parts, picks: np.ndarray, sample_weight: Any, groups: Any) -> Examples:
    """Those that have a weight and something known, with weights of mean 1."""
    n = len(parts.slots)
    weights = check_sample_weight(1.0 if sample_weight is None else sample_weight, n)
    groups = np.arange(n) if groups is None else label_array(groups, "groups")
    if len(groups) != n:
        raise ValueError(f"groups has shape {groups.shape}, but X has {n} inputs. Give one each.")
    if not len(live := np.flatnonzero(Table(picks >= 0, parts.slots).totals() * weights)):
        raise ValueError("Every training input is empty, unlabelled or of weight zero. Give at least one label.")
    weights = weights / weights[live].max()
    examples = Examples(parts, picks, weights / weights[live].mean(), Alphabet.found_in(groups).codes(groups))
    return examples if len(live) == n else examples.take(live)
