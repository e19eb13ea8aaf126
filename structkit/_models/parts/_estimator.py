"""The sequence tagger."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state, get_tags

from ..._backend._batches import object_array
from ..._base import Component, IncompatibleError, check_count
from ..._data._labels import Alphabet, row_finder, split_rows
from ..._data._schemes import allowed_transitions, require_allowed
from ..._data._validation import check_sample_weight
from ..._saving import saves
from ...parallel import threads
from ...regressors import KernelRidge, LinearRidge
from ...spaces._text._sequences import Sequences
from ._constraints import Lexicon, read_labels
from ._positions import Positions, join_sequences, nonzero_share
from ._tuning import Corpus, tune

# Features this many and this rare are indicators of words or the like, on which a kernel gains little.
_WIDE, _RARE = 500, 0.05
# Conjugate gradients to this residual settle the labels; more digits change almost none.
_LINEAR_TOLERANCE = 5e-2


@saves(
    "lexicon_",
    "chain_",
    "best_params_",
    "windows_",
    "predictor_",
    "labels_",
    "regressor_",
    "n_features_in_",
    "window_",
    "order_",
    "blend_",
    "best_score_",
    "feature_names_in_",
)
class SequenceTagger(Component):
    """Label each position of a sequence, given one feature row per position.

    A regressor estimates each label's probability ``G[t, label]`` from a window of rows. Viterbi's algorithm then
    finds, exactly, the allowed sequence of least cost::

        sum_t  -log(max(G[t, y_t], 0) + floor) - strength * (log p(y_t | y_t-1, y_t-2) - prior * log p(y_t))

    where ``p`` are smoothed training counts, and the end of the sequence counts as one more label. Whatever is
    left as None is tuned on held-out sequences. For ``a`` labels, decoding a position takes ``a**2`` additions at
    first order, and ``a`` more for each label pair seen in training at second order.

    Parameters
    ----------
    regressor : estimator, optional
        One from `structkit.regressors`, whose settings left as None are tuned, or any scikit-learn regressor. By
        default `LinearRidge` for 500 or more features of which at most 5% are nonzero, else kernel ridge.
    window : int, optional
        The neighbours on each side whose features the regressor sees.
    order : {0, 1, 2}, optional
        How many earlier labels a label depends on.
    forbidden : {"BIO", "BIOES", "BILOU"} or list of pairs, optional
        Transitions ``(previous, next)`` that no output has; None stands for the start or the end. A scheme's name
        forbids the malformed spans of labels such as ``"B-PER"``.
    lexicon : list of label sequences, optional
        Predict only these. A query is compared with each entry of its length.
    labels : sequence, optional
        All possible labels. By default those that occur in training, sorted.
    random_state : int, RandomState or None, default=0
        Seeds the folds and the subsamples.
    n_jobs : int, optional
        Threads. By default ``OMP_NUM_THREADS``, or else every core that the process may use.

    Attributes
    ----------
    labels_ : ndarray of shape (a,)
    regressor_ : estimator
        The fitted regressor, whose inputs are windows.
    window_, order_ : int
    best_params_ : dict
        Those two, ``neighbor_weight`` (a factor on the neighbours' features), ``strength``, ``prior`` and ``floor``.
    best_score_ : float
        Minus the share of held-out positions that were wrong, without the lexicon. It is optimistic, being the best
        of many, and NaN if there was too little to hold any out.

    Examples
    --------
    >>> X = [[[0.0], [1.0], [1.0], [0.0]], [[1.0], [0.0]], [[0.0], [0.0], [1.0], [1.0]]] * 5
    >>> Y = [["O", "B", "I", "O"], ["B", "O"], ["O", "O", "B", "I"]] * 5
    >>> SequenceTagger(forbidden="BIO").fit(X, Y).predict([[[1.0], [1.0], [0.0]]]).tolist()
    [['B', 'I', 'O']]
    """

    _default_parts: ClassVar = {"regressor": KernelRidge}

    def __init__(
        self,
        regressor: Any = None,
        *,
        window: int | None = None,
        order: int | None = None,
        forbidden: Any = None,
        lexicon: Any = None,
        labels: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.regressor = regressor
        self.window = window
        self.order = order
        self.forbidden = forbidden
        self.lexicon = lexicon
        self.labels = labels
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune and fit. A failed fit leaves the model as it was.

        Parameters
        ----------
        X : n arrays of shape (length, d), dense or sparse
        y : n sequences of labels, as long as their arrays
        sample_weight : array of shape (n,), optional
            One weight per sequence.
        groups : array of shape (n,), optional
            Sequences of one group, such as a writer or a document, are held out together.
        """
        twin = self._unfitted_twin()
        with threads(self.n_jobs):
            twin._fit(X, y, sample_weight, groups)
        return self._adopt(twin)

    def predict(self, X: Any) -> np.ndarray:
        """The cheapest allowed labels of each sequence, as a 1-D object array of lists."""
        return self._decode(*self._estimates(X))

    def predict_topk(self, X: Any, k: int) -> tuple[list[list[list[Any]]], np.ndarray]:
        """The ``k`` cheapest distinct label lists of each sequence, best first, and their costs, shape (q, k). Exact.

        A sequence has fewer lists if no more exist, and its missing costs are infinite.
        """
        k = check_count(k, "k")
        return self._topk(*self._estimates(X), k)

    def predict_embedding(self, X: Any) -> np.ndarray:
        """The regressor's estimates before decoding: an object array with one (length, a) array per sequence."""
        G, lengths = self._estimates(X)
        return object_array(np.split(G, np.cumsum(lengths)[:-1]))

    def evaluate(self, X: Any, Y: Any) -> np.ndarray:
        """The share of each sequence's positions that are predicted wrongly, shape (q,)."""
        predicted = self.predict(X)
        labels, lengths = _labels_for(Y, np.array(list(map(len, predicted))))
        return self._losses(split_rows(labels.tolist(), lengths, list), predicted)

    def _losses(self, true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return Sequences().evaluate(true, predicted)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean of `evaluate`. With the lengths as weights, this is the accuracy per position minus 1."""
        losses = self.evaluate(X, y)
        return -float(np.average(losses, weights=check_sample_weight(sample_weight, len(losses))))

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        window = None if self.window is None else check_count(self.window, "window", low=0)
        order = None if self.order is None else check_count(self.order, "order", low=0)
        if (order or 0) > 2:
            raise ValueError(f"order must be 0, 1, 2 or None; got {order}.")
        if hasattr(self.regressor, "__sklearn_tags__") and get_tags(self.regressor).input_tags.pairwise:
            raise IncompatibleError("SequenceTagger builds windows of features, so it takes no precomputed matrix.")
        positions, names = join_sequences(X)
        labels, lengths = _labels_for(y, positions.lengths)
        weights = check_sample_weight(sample_weight, len(lengths))
        groups = np.arange(len(lengths)) if groups is None else np.asarray(groups)
        if groups.shape != lengths.shape:
            raise ValueError(f"groups has shape {groups.shape}, but X has {len(lengths)} sequences. Give one each.")
        if not len(live := np.flatnonzero(lengths if weights is None else lengths * weights)):
            raise ValueError("Every training sequence is empty or has weight zero. Give at least one position.")

        alphabet = Alphabet.found_in(labels) if self.labels is None else Alphabet.declared(self.labels)
        codes = alphabet.require(labels, "Y", row_finder(lengths))
        allowed = allowed_transitions(self.forbidden, alphabet)
        require_allowed(codes, lengths, allowed, alphabet, "Y")
        self.lexicon_ = None if self.lexicon is None else Lexicon(self.lexicon, alphabet, allowed)

        corpus = Corpus(positions, codes, weights, groups)
        corpus = corpus if len(live) == len(lengths) else corpus.take(live)
        regressor, d = self.regressor, positions.X.shape[1]
        if regressor is None and d >= _WIDE and nonzero_share(corpus.positions.X) <= _RARE:
            regressor = LinearRidge(solver="cg", tol=_LINEAR_TOLERANCE)
        tuned = tune(corpus, regressor, window, order, allowed, check_random_state(self.random_state))

        self.windows_, self.predictor_, blend = tuned.windows, tuned.predictor, tuned.blend
        self.chain_ = corpus.label_model(len(alphabet), blend.order).chain(blend.strengths(), allowed)
        self.labels_, self.regressor_, self.n_features_in_ = alphabet.labels, tuned.predictor.regressor_, d
        self.window_, self.order_, self.blend_, self.best_score_ = tuned.windows.width, blend.order, blend, -tuned.loss
        self.best_params_ = {"window": self.window_, "neighbor_weight": tuned.windows.weight, **blend._asdict()}
        if names is not None:
            self.feature_names_in_ = object_array(names)

    def _estimates(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        self._require_fitted("chain_")
        (rows, lengths), names = join_sequences(X)
        if not lengths.any():
            return np.empty((0, len(self.labels_))), lengths
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {rows.shape[1]} features, but SequenceTagger is expecting {self.n_features_in_} features."
            )
        if names is not None and names != list(getattr(self, "feature_names_in_", names)):
            raise ValueError(f"X has the columns {names}, but training had {list(self.feature_names_in_)}. Use those.")
        with threads(self.n_jobs):
            return self.predictor_.predict_embedding(self.windows_(Positions(rows, lengths))), lengths

    def _decode(self, G: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return split_rows(self.labels_[self._best_paths(G, lengths, 1)[0][0]].tolist(), lengths, list)

    def _topk(self, G: np.ndarray, lengths: np.ndarray, k: int) -> tuple[list[list[list[Any]]], np.ndarray]:
        paths, costs = self._best_paths(G, lengths, k)
        counts, stops = np.isfinite(costs).sum(axis=1), np.cumsum(lengths)
        spans = zip(counts, stops - lengths, stops, strict=True)
        lists = [self.labels_[paths[:count, start:stop]].tolist() for count, start, stop in spans]
        return lists, costs[:, : counts.max()]

    def _best_paths(self, G: np.ndarray, lengths: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        emissions = self.blend_.emissions(G)
        with threads(self.n_jobs):
            if self.lexicon_ is None:
                paths, costs = self.chain_.best_paths(emissions, lengths, k)
            else:
                paths, costs = self.lexicon_.best_paths(self.chain_, emissions, lengths, k)
        if (impossible := np.isinf(costs[:, 0])).any():
            row, cause = impossible.argmax(), "forbidden" if self.lexicon_ is None else "lexicon"
            raise ValueError(
                f"X[{row}] has {lengths[row]} positions, but {cause} leaves no output that long. Change it."
            )
        return paths, costs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        return tags


def _labels_for(Y: Any, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`read_labels`, for sequences that must have these lengths."""
    labels, lengths = read_labels(Y, "Y")
    if len(lengths) != len(expected):
        raise ValueError(f"X has {len(expected)} sequences, but Y has {len(lengths)}. Give one label list for each.")
    if (odd := lengths != expected).any():
        row = odd.argmax()
        raise ValueError(f"Y row {row} has {lengths[row]} labels, but X[{row}] has {expected[row]} positions.")
    return labels, lengths
