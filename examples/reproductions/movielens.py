"""Rank films for new users of MovieLens 100K, beside four learning-to-rank baselines and the mean-rating order.

Reads DATA/movielens-100k. 643 random users train. Each of the others shows half of their ratings; the rest are ranked.
Two of the baselines' 24 features are estimates from similar users, and the structured SVM searches all rankings.
structkit gets the user's ratings, less film and user means, at unit length. Its literal loss has a linear kernel.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler, normalize

from structkit import StructuredPredictor, StructuredPredictorCV
from structkit.datasets import load_movielens
from structkit.kernels import Linear
from structkit.regressors import KernelRidge
from structkit.spaces import Relevance

from ._rankers import Lists
from ._report import Score, command_line, report

TASK = "MovieLens 100K"
PUBLISHED = {
    "Linear": "0.430 ± 0.004",
    "Hinge": "0.432 ± 0.008",
    "Logistic": "0.432 ± 0.012",
    "Structured SVM": "0.451 ± 0.008",
    "structkit, literal loss": "0.396 ± 0.003",
}
SURROGATES = {"Linear": "linear", "Hinge": "hinge", "Logistic": "logistic", "Structured SVM": "structured_svm"}


class Split(NamedTuple):
    """Ratings with NaN: those of the training users, and the two halves of the other users'."""

    train: np.ndarray
    shown: np.ndarray
    hidden: np.ndarray

    def film_means(self) -> np.ndarray:
        """Shrunk by five ratings of 3.3."""
        return (np.nansum(self.train, axis=0) + 5 * 3.3) / (np.isfinite(self.train).sum(axis=0) + 5)

    def residuals(self) -> list[np.ndarray]:
        """The training and the shown ratings, less film and user means; 0 where unrated."""
        gaps = (table - self.film_means() for table in (self.train, self.shown))
        return [np.nan_to_num(gap - np.nanmean(gap, axis=1, keepdims=True)) for gap in gaps]

    def inputs(self) -> list[np.ndarray]:
        """The residuals at unit length."""
        return [normalize(table) for table in self.residuals()]

    def loss(self, scores: np.ndarray) -> float:
        """The pairwise loss of sorting by ``scores``, one for each hidden rating."""
        table = np.zeros(self.hidden.shape)
        table[np.isfinite(self.hidden)] = scores
        return Relevance().evaluate(self.hidden, rankdata(-table, axis=1)).mean()


def halved(train: np.ndarray, others: np.ndarray, random: np.random.Generator) -> Split:
    """Show a random half of each other user's ratings."""
    shown = np.full(others.shape, np.nan)
    for visible, row in zip(shown, others, strict=True):
        rated = random.permutation(np.flatnonzero(np.isfinite(row)))
        visible[rated[: len(rated) // 2]] = row[rated[: len(rated) // 2]]
    return Split(train, shown, np.where(np.isnan(shown), others, np.nan))


def split_users(ratings: np.ndarray, seed: int) -> Split:
    """643 training users in every 943. A rating of 0 is none."""
    random, ratings = np.random.default_rng(seed), np.where(ratings > 0, ratings, np.nan)
    train, others = np.split(random.permutation(ratings), [len(ratings) * 643 // 943])
    return halved(train, others, random)


def features(split: Split, genres: np.ndarray) -> np.ndarray:
    """A row for each hidden rating, from the film, the user's shown ratings, and the ratings of similar users."""
    (known, shown), (X, queries), is_rated = split.residuals(), split.inputs(), np.isfinite(split.train)
    similarity, (users, films) = queries @ X.T, np.nonzero(np.isfinite(split.hidden))
    tastes = shown @ genres / (np.isfinite(split.shown) @ genres.astype(float) + 5)
    personal = [
        tastes @ normalize(genres, "l1").T,
        similarity @ known / (np.abs(similarity) @ is_rated + 1),
        similarity @ np.linalg.solve(X @ X.T + np.eye(len(X)), known),
    ]
    general = np.column_stack([split.film_means(), np.log1p(is_rated.sum(axis=0)), genres])
    table = np.column_stack([general[films], *(column[users, films] for column in personal)])
    # Only differences within a user's list matter.
    means = np.array([np.bincount(users, column) for column in table.T]) / np.bincount(users)
    return table - means.T[users]


def baselines(split: Split, folds: list[Split], genres: np.ndarray) -> Iterator[tuple[str, float]]:
    """Each fold's features come from the other folds' users. The last fold chooses the penalty; all then train."""
    tables = [features(fold, genres) for fold in folds]
    scale = StandardScaler(with_mean=False).fit(np.vstack(tables)).transform
    every, validation, test = (scale(table) for table in (np.vstack(tables), tables[-1], features(split, genres)))
    fewer, lists = (Lists(np.vstack([fold.hidden for fold in some])) for some in (folds[:-1], folds))
    for method, name in SURROGATES.items():
        w, path = np.zeros(every.shape[1]), {}
        for reg in (1.0, 0.1, 0.01, 1e-3, 1e-4):
            w = path[reg] = fewer.fit(getattr(fewer, name), every[: -len(validation)], reg, w)
        losses = {reg: folds[-1].loss(validation @ w) for reg, w in path.items()}
        best = min(losses, key=losses.__getitem__)
        yield method, split.loss(test @ lists.fit(getattr(lists, name), every, best, path[best]))


def literal_loss(split: Split, reg: float) -> float:
    """The published estimator: ridge weights on the pairwise loss itself, decoded as a feedback arc set."""
    X, queries = split.inputs()
    model = StructuredPredictor(Relevance(completion=None), KernelRidge(Linear(), reg=reg)).fit(X, split.train)
    ranks = model.space_.decode(model.predict_embedding(queries), items=np.isfinite(split.hidden))
    return Relevance().evaluate(split.hidden, ranks).mean()


def scores(ratings: np.ndarray, genres: np.ndarray, repeats: int) -> Iterator[Score]:
    """Every method on the same splits."""
    for seed in range(1, repeats + 1):
        split, random = split_users(ratings, seed), np.random.default_rng([seed, 1])
        folds = [halved(split.train[rest], split.train[fold], random) for rest, fold in KFold(5).split(split.train)]
        yield TASK, "Mean rating", split.loss(split.film_means()[np.nonzero(np.isfinite(split.hidden))[1]])
        yield from ((TASK, method, loss) for method, loss in baselines(split, folds, genres))
        losses = {reg: literal_loss(folds[-1], reg) for reg in (0.03, 0.1, 0.3, 1, 10)}
        yield TASK, "structkit, literal loss", literal_loss(split, min(losses, key=losses.__getitem__))
        X, queries = split.inputs()
        model = StructuredPredictorCV(Relevance()).fit(X, split.train)
        yield TASK, "structkit, defaults", -model.score(queries, split.hidden)


if __name__ == "__main__":
    options = command_line(__doc__, 10, "random splits of the users")
    films = load_movielens(options.data / "movielens-100k")
    found = scores(films.target.toarray(), films.genres, options.repeats)
    report(options.output / "movielens", found, {TASK: PUBLISHED}, "Pairwise loss", 3, comparable=False)
