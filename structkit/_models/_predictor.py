"""The estimator: encode the outputs, regress the encoding, decode the estimate."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import ClassifierTags, RegressorTags, get_tags
from sklearn.utils.metaestimators import available_if

from .._backend import _array
from .._backend._batches import take_rows
from .._base import Component, IncompatibleError
from .._data._inputs import check_weights, weighs_nothing
from .._data._scaling import row_weights
from .._data._validation import count_rows
from .._saving import saves
from ..parallel import MPIRows, Rows, Shards, apply, as_shards, fitting_lock, job, sharded, threads
from ..regressors import KernelRidge, Regressor, Smoother
from ..spaces import Ordinal
from ._by_pattern import ByPattern
from ._calibration import calibrate, calibrate_on_sample, held_out_parts, is_measure, label_space, learns, row_losses
from ._chunks import continued, with_chunk
from ._explaining import influences
from ._pair import Pair
from ._pairing import aligned_outputs, default_kernel, prepare, sets_kernel, training_inputs


class Predictor(Component):
    """The prediction methods of an estimator that fits a `Pair`. A call reads it once, and so sees one model."""

    space: Any
    regressor: Any
    n_jobs: int | None
    pair_: Pair
    _default_parts: ClassVar = {"regressor": KernelRidge}

    def predict(
        self,
        X: Any,
        candidates: Any = None,
        *,
        candidates_per_query: Any = None,
        return_info: bool = False,
        **options: Any,
    ) -> Any:
        """The output of least estimated loss for each query.

        Parameters
        ----------
        X : q samples
            A Dask array gives a lazy result, and `MPIRows` the answers for this rank's rows.
        candidates : outputs, optional
            Choose among these, for every query.
        candidates_per_query : q lists of outputs, optional
            Choose among each query's own.
        return_info : bool, default=False
            Also return the per-query flags ``info.exact`` and ``info.converged``.
        **options
            Those of the space, such as ``items=`` for `Relevance`.
        """
        per_query = candidates_per_query is not None or bool(options)
        options.update(candidates=candidates, candidates_per_query=candidates_per_query, return_info=return_info)
        return self._answer(partial(self._fitted().predict, **options), X, per_query=per_query, whole=return_info)

    def predict_topk(
        self, X: Any, k: int, candidates: Any = None, *, candidates_per_query: Any = None, return_info: bool = False
    ) -> Any:
        """The ``k`` best distinct outputs of each query, best first, and their estimated losses, shape (q, k).

        There are fewer than ``k`` if no more exist. The options are those of `predict`.
        """
        options = {"candidates": candidates, "candidates_per_query": candidates_per_query, "return_info": return_info}
        topk = partial(self._fitted().topk, k=k, **options)
        return self._answer(topk, X, per_query=candidates_per_query is not None, whole=True)

    @available_if(lambda self: label_space(self.space) is not None)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of ``classes_``, calibrated on held-out rows.

        The shape is (q, classes), (q, labels) for label sets, or (q, positions, labels) for sequences.
        """
        return self._answer(partial(self._fitted().per_label, "probabilities"), X)

    @available_if(lambda self: label_space(self.space) is not None)
    def decision_function(self, X: Any) -> np.ndarray:
        """Minus the risk of each class, shape (q,) for two; for label sets and sequences, each label's log-odds."""
        return self._answer(partial(self._fitted().per_label, "scores"), X)

    def calibrate(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the probabilities, and the costs of a measure, anew from rows in memory that the model has not seen."""
        with fitting_lock(self), threads(self.n_jobs):
            pair = self._fitted()
            if label_space(pair.space) is None and not learns(pair.space):
                raise IncompatibleError(f"{pair.space!r} has no labels, so there is nothing to calibrate.")
            G, y = pair.embedding(X), pair.space.by_rows(pair.space.form_.aligned(y, "y"))
            weights = check_weights(sample_weight, X, count_rows(X, y)).values
            pair.space.evaluate(y, pair.space.decode(G))  # refuses bad outputs, or too few
            rows = np.arange(len(G)) if weights is None else np.flatnonzero(weights)
            space = deepcopy(pair.space)
            calibrate(space, [(space, *(take_rows(part, rows) for part in (G, y, weights)))], None)
            self.pair_ = pair._replace(space=space, for_probabilities=None)
        return self

    def predict_embedding(self, X: Any) -> np.ndarray:
        """The regressor's estimate of the encoded output, before decoding, shape (q, r)."""
        return self._answer(self._fitted().embedding, X)

    def predict_risk(self, X: Any, candidates: Any) -> np.ndarray:
        """The estimated expected loss of each candidate for each query, shape (q, c)."""
        return self._answer(partial(self._fitted().risk, candidates=candidates), X)

    def weights(self, X: Any) -> np.ndarray:
        """The weight of each training example behind each answer, shape (q, n); ``beta`` under an operator.

        ``Other(...).aggregate(Y, model.weights(X))`` decodes for another loss without a new fit.
        """
        if isinstance(self.regressor_, ByPattern):
            raise IncompatibleError("Y had missing cells, so no one set of weights serves all targets. Fit one target.")
        pair = self._fitted()
        if not isinstance(regressor := pair.regressor, Smoother):
            raise IncompatibleError(
                f"{type(regressor).__name__} is not a linear smoother, so it has no weights. "
                "Use KernelRidge, Neighbors, Forest or another smoother of structkit.regressors."
            )
        with threads(self.n_jobs):
            return _array.to_host(regressor.weights(pair.features(X)))

    def explain(self, X: Any) -> np.ndarray:
        """How much each column moved each answer, shape (q, columns).

        It is the distance from the estimate to the mean of those made with eight usual values in that column: in
        the output's units for squared loss, and in the loss's for an anchored one. Each value costs a prediction.
        """
        with threads(self.n_jobs):
            return influences(self._fitted(), X)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the mean square of `explain`, on 64 training rows. They sum to 1."""
        try:
            with threads(self.n_jobs):
                squares = (influences(self._fitted()) ** 2).mean(axis=0) + 1e-300
        except IncompatibleError as error:
            raise AttributeError(str(error)) from None
        return squares / squares.sum()

    def evaluate(self, X: Any, Y: Any) -> np.ndarray:
        """The task loss of each prediction against ``Y``, shape (q,)."""
        pair, X = self._fitted(), sharded(X)
        if is_measure(pair.space):
            return self._measured(pair, X, Y, None)[0]
        return self._answer(pair.losses, X, aligned_outputs(pair.space, X, Y))

    def aggregate(self, Y: Any, weights: Any, **options: Any) -> Any:
        """The space's ``aggregate``: minimisers of the weighted loss to ``Y``. Needs no fit."""
        return self.space.aggregate(Y, weights, **options)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the mean task loss."""
        pair, X = self._fitted(), sharded(X)
        if is_measure(pair.space):
            losses, shares = self._measured(pair, X, y, sample_weight)
            return -float(np.average(losses, weights=shares))
        with job(X, self.n_jobs):
            losses = apply(pair.losses, X, aligned_outputs(pair.space, X, y))
            weights = check_weights(sample_weight, X, len(losses))
            total = Rows(losses, weights.values).sum(lambda part, w: (row_weights(part, w) @ part,), len(losses))[0]
        return -float(total / weights.total)

    @property
    def space_(self) -> Any:
        """The fitted copy of the space."""
        return self._fitted().space

    @property
    def regressor_(self) -> Any:
        """The fitted copy of the regressor."""
        return self._fitted().regressor

    @property
    def n_features_in_(self) -> int:
        """The number of features seen in `fit`."""
        table = self._fitted().table
        return self.regressor_.n_features_in_ if table is None else table.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the features, if ``X`` had any."""
        names = getattr(self._fitted().table, "names", None) or [None]
        are_names = all(isinstance(name, str) for name in names)
        return np.array(names, object) if are_names else self.regressor_.feature_names_in_

    @property
    def classes_(self) -> np.ndarray:
        """The labels, for a space of classes, label sets or sequences."""
        return self.space_.classes_

    def _measured(self, pair: Pair, X: Any, y: Any, sample_weight: Any) -> tuple[np.ndarray, Any]:
        """The rows' losses and weights under a measure of them all, which gathers the outputs of any shards."""
        with job(X, self.n_jobs):
            sides = aligned_outputs(pair.space, X, y), apply(pair.predict, X)
            weights = check_weights(sample_weight, X, count_rows(X, y)).values
            true, predicted, weights = (side[:] if isinstance(side, Shards) else side for side in (*sides, weights))
            return row_losses(pair.space, true, predicted, weights), weights

    def _fitted(self) -> Pair:
        self._require_fitted("pair_")
        return self.pair_

    def _answer(
        self, method: Callable[..., Any], X: Any, *others: Any, per_query: bool = False, whole: bool = False
    ) -> Any:
        """A `Pair`'s method on the queries, wherever they are. A mapped array is cut only if the call allows it."""
        shards = as_shards(X, mapped=not (per_query or whole))
        if per_query and shards is not None and not isinstance(shards, MPIRows):
            raise IncompatibleError("Options for each query cannot follow a Dask array. Use X.map_blocks.")
        with threads(self.n_jobs):
            return method(X, *others) if shards is None else shards.deliver(method, others)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        regressor = KernelRidge() if self.regressor is None else self.regressor
        tags.input_tags = get_tags(regressor).input_tags
        if isinstance(regressor, Regressor) and regressor.takes_rows:
            tags.input_tags.allow_nan = tags.input_tags.categorical = True
        if getattr(self.space, "estimator_type", None) == "classifier":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
            tags.target_tags.multi_output = False
        elif getattr(self.space, "estimator_type", None) == "regressor":
            # scikit-learn's checks would take `score` for R^2.
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags(poor_score=True)
        return tags


@saves("pair_")
class StructuredPredictor(Predictor):
    """Predict the output ``z`` that minimises ``sum_i alpha_i(x) * loss(y_i, z)``.

    This is inner risk minimisation (Ciliberto, Rudi and Rosasco, 2016). The weights ``alpha`` come from the
    regressor, and the loss and its minimiser from the space.

    Parameters
    ----------
    space : Space
        What a valid output is, and its loss.
    regressor : estimator, optional
        One from `structkit.regressors`, or for a loss with a finite encoding any scikit-learn regressor. For
        labels it may be a classifier. By default `KernelRidge` up to 120,000 rows and `LocalRidge` beyond.
    n_jobs : int, optional
        Threads. By default ``OMP_NUM_THREADS``, or else every core that the process may use.

    Attributes
    ----------
    space_ : Space
    regressor_ : estimator
        The fitted copies. ``regressor_`` shows which default was chosen.

    Examples
    --------
    >>> from structkit.spaces import Rankings
    >>> X, ranks = [[0.0], [0.1], [1.0], [1.1]], [[1, 2, 3], [1, 2, 3], [3, 1, 2], [3, 1, 2]]
    >>> StructuredPredictor(Rankings("kendall")).fit(X, ranks).predict([[0.05], [1.05]])
    array([[1, 2, 3],
           [3, 1, 2]])
    """

    def __init__(self, space: Any, regressor: Any = None, *, n_jobs: int | None = None) -> None:
        self.space = space
        self.regressor = regressor
        self.n_jobs = n_jobs

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A key such as ``regressor__reg`` keeps the default's kernel, unless another sets that."""
        keys = [key for key in params if key.startswith("regressor__")]
        if keys and not sets_kernel(keys) and params.get("regressor", self.regressor) is None:
            params["regressor"] = KernelRidge(default_kernel())
        return super().set_params(**params)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit outputs ``y``, one per row of ``X``. A failed fit leaves the model as it was."""
        with fitting_lock(self):
            return self._fit(self.space, X, y, sample_weight, chunked=False)

    def _takes_chunks(self) -> bool:
        regressor = getattr(self, "regressor_", self.regressor)
        return regressor is None or hasattr(regressor, "partial_fit")

    @available_if(_takes_chunks)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Add a chunk of rows, with a regressor that has ``partial_fit``. The default is `NystromRidge`.

        A chunk may bring new labels, sizes or items: the encoding grows. Only a regressor from outside structkit needs
        them declared, by the space's ``labels=`` or, as in scikit-learn, by ``classes``. Only the regressor's ``reg``
        may change between chunks. Calls from several threads take turns.
        """
        with fitting_lock(self):
            space = self.space if classes is None else self._space_with(classes)
            if "pair_" not in vars(self):
                return self._fit(space, X, y, sample_weight, chunked=True)
            pair = continued(self.space, self.regressor, self.pair_)
            if weighs_nothing(sample_weight, X := training_inputs(X, pair.regressor), y):
                return self
            with job(X, self.n_jobs):
                pair = with_chunk(pair, pair.features(X), y, sample_weight)._replace(table=pair.table)
            self.pair_ = pair
        return self

    def _space_with(self, classes: Any) -> Any:
        space = self.space
        if space.estimator_type != "classifier":
            raise IncompatibleError(f"classes is for Multiclass and Ordinal. Give {space!r} its own labels=.")
        known = getattr(self, "classes_", space.labels)
        if known is not None and set(known) != set(classes):
            raise ValueError(f"classes={list(classes)} differs from the model's labels, {list(known)}.")
        # Numbers have an order of their own, and unordered classes are sorted as in scikit-learn.
        is_ordered = isinstance(space, Ordinal) and np.asarray(list(classes)).dtype.kind not in "biuf"
        labels = classes if is_ordered else np.unique(list(classes))
        return space if known is not None else clone(space).set_params(labels=labels)

    def _fit(self, space: Any, X: Any, y: Any, sample_weight: Any, chunked: bool, held_out: Any = None) -> Self:
        """``held_out`` has a search's estimates for the rows that it scored."""
        X = training_inputs(X, self.regressor)
        with job(X, self.n_jobs):
            inputs, Y, weights, encoding, regressor, table = prepare(
                space, self.regressor, X, y, sample_weight, chunked
            )
            fitted = encoding.fit(regressor, inputs, weights.values, chunked)
            if held_out is not None:
                calibrate(encoding.space, held_out_parts(held_out, Y), regressor)
            elif not chunked:
                model = StructuredPredictor(space, regressor, n_jobs=self.n_jobs)
                features, n = X if table is None else inputs, encoding.T.shape[0]
                calibrate_on_sample(encoding.space, model, fitted, features, Y, weights.values, n)
        self.pair_ = Pair(encoding.space, fitted, encoding.adds_total, table)
        return self
