"""Tables as users hold them, beside boosted trees."""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy.io.arff import loadarff
from sklearn.model_selection import KFold

from structkit import StructuredPredictorCV, spaces

from ..benchmarks.job import Case
from .panel import Panel

_MOST_ROWS, _MOST_QUERIES = 3000, 6000
_SPACES = {"reals": spaces.Reals, "labels": spaces.Multilabel, "grades": spaces.Ordinal, "classes": spaces.Multiclass}


def _arff(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="latin-1") as file:
        return pd.DataFrame(loadarff(file)[0])


def _without(*columns):
    return lambda path: pd.read_csv(path).drop(columns=list(columns))


def _ames(path):
    return _without("Order", "PID")(path).assign(SalePrice=lambda table: np.log(table["SalePrice"]))


_csv, _bare = pd.read_csv, partial(pd.read_csv, header=None, skipinitialspace=True, na_values="?")
# The kind of output, the file, its reader, and the output's name or else how many of the last columns are outputs.
_TABLES = {
    "air": ("reals", "mtr-air/air.csv", _csv, 6),
    "bike": ("reals", "mtr-bike-sharing/hour.csv.gz", _without("instant", "dteday", "cnt"), 2),
    "enb": ("reals", "mtr-enb/enb.arff", _arff, 2),
    "atp1d": ("reals", "mtr-atp1d/atp1d.arff.gz", _arff, 6),
    "wq": ("reals", "mtr-wq/wq.arff", _arff, 14),
    "california": ("reals", "tab-california/housing.csv.gz", _csv, "median_house_value"),
    "protein": ("reals", "tab-protein/bio.csv.gz", _csv, "RMSD"),
    "concrete": ("reals", "tab-concrete/concrete.csv", _csv, 1),
    "ames": ("reals", "tab-ames/AmesHousing.csv", _ames, "SalePrice"),
    "myocardial": ("labels", "ml-myocardial/MI.data", lambda path: _bare(path).iloc[:, 1:123], 11),
    "skill": ("grades", "ord-skill/skill.csv", _csv, "response"),
    "ailerons": ("grades", "ord-ailerons/ailerons.csv.gz", _csv, "response"),
    "abalone": ("grades", "ord-abalone/abalone.csv", _bare, 1),
    "adult": ("classes", "tab-adult/adult-train.csv.gz", _bare, 1),
    "electricity": ("classes", "tab-electricity/elec.csv.gz", _csv, 1),
    "credit": ("classes", "tab-credit-g/german.csv", _bare, 1),
}


def split(kind, table, outputs):
    """Raw frames of inputs, and arrays of outputs: standardised reals, 0/1 labels, or grades and classes from 0."""
    outputs = [outputs] if isinstance(outputs, str) else table.columns[-outputs:]
    X, Y = table.drop(columns=outputs), table[outputs].to_numpy()
    X.columns = [f"c{j}" for j in range(X.shape[1])]
    order, cut = np.random.default_rng(0).permutation(len(X)), min(_MOST_ROWS, 2 * len(X) // 3)
    train, test = order[:cut], order[cut : cut + _MOST_QUERIES]
    if kind == "reals":
        Y = (Y - Y[train].mean(axis=0)) / Y[train].std(axis=0)
    elif kind != "labels":
        Y = np.unique(Y.ravel(), return_inverse=True)[1]
    return X.iloc[train], Y[train], X.iloc[test], Y[test]


def _text_columns(X):
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


def _catboost(kind, X, Y, queries):
    """Its defaults, with a model per output."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    text = _text_columns(X)
    X, queries = (part.fillna(dict.fromkeys(text, "none")).astype(dict.fromkeys(text, object)) for part in (X, queries))
    booster = CatBoostClassifier if kind == "classes" else CatBoostRegressor
    model = booster(verbose=0, cat_features=text, allow_writing_files=False, thread_count=cpu_count())
    G = np.column_stack([model.fit(X, y).predict(queries) for y in Y.reshape(len(Y), -1).T])
    return G if kind == "reals" else G > 0.5 if kind == "labels" else np.rint(G)


def _lightgbm(kind, X, Y, queries):
    """The mean of four boosters per output, each stopped early on its own fold. Grades have an output per threshold."""
    import lightgbm

    both = pd.concat([X, queries])
    types = {name: pd.CategoricalDtype(both[name].dropna().unique()) for name in _text_columns(X)}
    X, queries = X.astype(types), queries.astype(types)
    T = (Y[:, None] > np.arange(Y.max()) if kind == "grades" else Y.reshape(len(Y), -1)).astype(float)
    settings = {"objective": "l2" if kind == "reals" else "binary", "learning_rate": 0.07, "num_leaves": 15}
    settings |= {"feature_fraction": 0.6, "bagging_fraction": 0.8, "bagging_freq": 1, "min_data_in_leaf": 10}
    settings |= {"verbose": -1}
    G = np.zeros((len(queries), T.shape[1]))
    for fold in KFold(4, shuffle=True, random_state=0).split(X):
        for j, t in enumerate(T.T):
            train, held = (lightgbm.Dataset(X.iloc[rows], t[rows]) for rows in fold)
            stop = lightgbm.early_stopping(25, verbose=False)
            G[:, j] += lightgbm.train(settings, train, 600, [held], callbacks=[stop]).predict(queries) / 4
    if kind == "grades":
        return np.column_stack([np.zeros(len(G)), np.cumsum(1 - 2 * G, axis=1)]).argmin(axis=1)
    return G if kind == "reals" else G > 0.5


def _case(kind, file, read, outputs, folder: Path) -> Case:
    X, Y, queries, truth = split(kind, read(folder / file), outputs)

    def loss(predicted):
        errors = np.asarray(predicted, float).reshape(truth.shape) - truth
        return np.mean(abs(errors) ** (2 if kind == "reals" else 1))

    peers = {"CatBoost": _catboost, "LightGBM": _lightgbm}
    return Case(
        lambda: StructuredPredictorCV(_SPACES[kind]()).fit(X, Y).predict(queries),
        lambda: {name: partial(peer, kind, X, Y, queries) for name, peer in peers.items()},
        loss,
    )


TABLES = Panel("Tables", "each table's own", {name: partial(_case, *row) for name, row in _TABLES.items()})
