"""The sequence tagger."""

from typing import Any

import numpy as np

from ..._backend._batches import object_array
from ...structures import Chain
from ._estimator import PartModel


class SequenceTagger(PartModel):
    """Label each token of a sequence, given a feature row or a feature dict per token.

    This is a `PartPredictor` of a `structkit.structures.Chain`. A scorer gives each label of each token a cost, and
    Viterbi's algorithm finds, exactly, the allowed sequence of least cost. Whatever is left as None is tuned on
    held-out sequences. In ``y``, None marks a token whose label is unknown.

    Parameters
    ----------
    regressor : estimator, optional
        As for `PartPredictor`.
    loss : {"hamming", "span_f1"}, default="hamming"
        What to tune for and to score. For ``"span_f1"``, `predict` gives the spans that are probable enough, with a
        tuned cut. Labels are then ``"O"``, or like ``"B-PER"`` in any of the schemes below. For calibrated
        probabilities the best cut is half the F1 that it reaches. New text is usually harder than held-out text, so
        the search starts from half the square of the held-out F1.
    window : int, optional
        The neighbours on each side whose features the scorer sees. For feature dicts, 0 unless given. Beyond a
        sequence's ends, a feature that is mostly zero is zero, and any other has its training mean.
    order : {0, 1, 2}, optional
        How many earlier labels a label depends on. The search keeps to at most 1 if labels times seen label pairs
        exceed 262,144, and for the likelihood under ``"span_f1"``.
    forbidden : {"BIO", "IOB2", "IOB1", "BIOES", "IOBES", "BILOU", "BIOUL", "BMES"} or list of pairs, optional
        Transitions ``(previous, next)`` that no output has; None stands for the start or the end. A scheme's name
        forbids the malformed spans of labels such as ``"B-PER"``.
    lexicon : list of label sequences, optional
        Predict only these. A query is compared with each entry of its length.
    labels : sequence, optional
        All possible labels. By default those that occur in training, sorted.
    random_state, n_jobs
        As for `PartPredictor`.

    Attributes
    ----------
    labels_ : ndarray of shape (a,)
        In the order of the columns of `predict_proba`.
    window_, order_ : int
    structure_, regressor_, best_params_, best_score_
        As for `PartPredictor`.

    Notes
    -----
    A regressor estimates each label's probability ``G``, and token ``t`` costs
    ``-log(max(G[t, y_t], 0) + floor) - strength * (log p(y_t | y_t-1, y_t-2) - prior * log p(y_t))``. Here ``p`` are
    training counts with Witten-Bell smoothing, without the held-out sequences. A sequence's end counts as a label.

    The likelihood adds such counts at second order. With sparse features, its cost for a pair of labels also depends on
    those of the two tokens that occur 20 times outside the commonest pair, unless a token would take over 4,096
    multiplications. Sequences longer than 200 tokens are cut up for tuning, and for training the likelihood.

    Examples
    --------
    >>> texts = ["Ada wrote", "to Alan Kay"]
    >>> X = [[{"word": word, "title": word.istitle()} for word in text.split()] for text in texts]
    >>> Y = [["B-PER", "O"], ["O", "B-PER", "I-PER"]]
    >>> SequenceTagger(loss="span_f1", forbidden="BIO").fit(X * 5, Y * 5).predict(X).tolist()
    [['B-PER', 'O'], ['O', 'B-PER', 'I-PER']]
    """

    def __init__(
        self,
        regressor: Any = None,
        *,
        loss: str = "hamming",
        window: int | None = None,
        order: int | None = None,
        forbidden: Any = None,
        lexicon: Any = None,
        labels: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.regressor = regressor
        self.loss = loss
        self.window = window
        self.order = order
        self.forbidden = forbidden
        self.lexicon = lexicon
        self.labels = labels
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def labels_(self) -> np.ndarray:
        """The labels."""
        return self.structure_.labels_

    @property
    def window_(self) -> int:
        """The neighbours on each side whose features the scorer sees."""
        return self.best_params_["window"]

    @property
    def order_(self) -> int:
        """How many earlier labels a label depends on."""
        return self.best_params_["order"]

    def predict_embedding(self, X: Any) -> np.ndarray:
        """A regressor's estimates before decoding, or else `predict_proba`: one (length, a) array per sequence."""
        parts = self._read(X)
        if self.scorer_._is_joint:
            return self.predict_proba(X)
        blocks = self._by_block(
            parts, lambda span: self.scorer_._estimates(self.structure_, parts.take(span))[0].split()
        )
        return object_array(G for block in blocks for G in block)

    def _fresh_structure(self) -> Chain:
        return Chain(**{name: getattr(self, name) for name in Chain._get_param_names()})
