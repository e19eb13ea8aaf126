"""Readers for data sets in delimited tables."""

import re
from math import isqrt
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from .._backend._batches import object_array
from ._delimited import FilePath, Table, read_table

_NOT_IN_A_LABEL = re.compile(r"[<\x00-\x1f]")
_FIRST_GENRE = 5
_WINE_FEATURES = (
    "fixed acidity",
    "volatile acidity",
    "citric acid",
    "residual sugar",
    "chlorides",
    "free sulfur dioxide",
    "total sulfur dioxide",
    "density",
    "pH",
    "sulphates",
    "alcohol",
)


def load_usps(path: FilePath) -> Bunch:
    """Read USPS digits, such as ``zip.train.gz``: on each line a digit, then 16 x 16 pixels.

    Returns
    -------
    Bunch
        ``data`` (n, 256), row by row, so that ``data[:, :128]`` is the upper half; ``images`` (n, 16, 16), a view
        of it; ``target`` (n,), the digits.
    """
    table = read_table(path)
    table.require_width(257, "a digit and 256 pixels")
    data = table.numbers(range(1, 257))
    return Bunch(data=data, target=table.integers(0, 0, 9), images=data.reshape(-1, 16, 16))


def load_wine_quality(path: FilePath) -> Bunch:
    """Read a wine quality table: 11 measurements and a grade, which is last or headed ``quality``.

    With the usual header, the columns may come in any order and among others.

    Returns
    -------
    Bunch
        ``data`` (n, 11); ``target`` (n,), whole grades; ``feature_names``.
    """
    table = read_table(path)
    if columns := table.find([*_WINE_FEATURES, "quality"]):
        *features, grade = columns
    else:
        table.require_width(12, "11 measurements and a grade")
        (grade,) = table.find(["quality"]) or [11]
        features = table.other_than(grade)
    names = table.names(features) or list(_WINE_FEATURES)
    return Bunch(data=table.numbers(features), target=table.integers(grade, 0, 10), feature_names=names)


def load_label_ranking(path: FilePath) -> Bunch:
    """Read a table of features with a column of orderings such as ``b>c>a``, best first, as rank vectors.

    ``b>c>a`` gives a, b and c the ranks 3, 1 and 2. ``b=c>a`` is a tie, with ranks 3, 1 and 1.

    Returns
    -------
    Bunch
        ``data`` (n, d); ``target`` (n, m), the rank of each label, as integers, or as floats with NaN if an
        ordering leaves labels out; ``target_names``, sorted; ``feature_names``, or None without a header.
    """
    table = read_table(path, row_mark=">")
    column = next((column for column, cell in enumerate(table.rows[0]) if ">" in cell), table.width - 1)
    orderings = table.text(column)
    if not any(">" in ordering for ordering in orderings):
        raise table.error(0, f"the last column has {orderings[0]!r}, but must be an ordering such as 'b>a>c'.")
    ranks = [_ranks(table, row, ordering) for row, ordering in enumerate(orderings)]
    # Otherwise a note such as "n/a" would become one more label, ranked first.
    compared = {label for ranking in ranks if len(ranking) > 1 for label in ranking}
    table.require(np.array([compared >= set(ranking) for ranking in ranks]), [column], "an ordering such as 'b>a>c'")
    labels = sorted(compared, key=_natural_order)
    if table.header and table.header[column] in labels:
        raise table.error(0, f"the line above ranks only {table.header[column]!r}, or is a header. Add or mend one.")
    spellings: dict[str, str] = {}
    for row, ranking in enumerate(ranks):
        for label in ranking:
            if (known := spellings.setdefault(label.casefold(), label)) != label:
                raise table.error(row, f"the labels {label!r} and {known!r} differ only in case. Spell them alike.")
    target = np.array([[ranking.get(label, np.nan) for label in labels] for ranking in ranks])
    features = table.other_than(column)
    return Bunch(data=table.numbers(features), target=target, feature_names=table.names(features), target_names=labels)


def _ranks(table: Table, row: int, ordering: str) -> dict[str, int]:
    ranks: dict[str, int] = {}
    for tied in ordering.split(">"):
        rank = len(ranks) + 1
        for label in map(str.strip, tied.split("=")):
            if not label or _NOT_IN_A_LABEL.search(label) or label in ranks:
                raise table.error(row, f"{ordering!r} must name each label once, best first, as in 'b>a>c'.")
            ranks[label] = rank
    return ranks


def _natural_order(label: str) -> list[str | int]:
    """A key that puts L2 before L10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", label.casefold()))]


def load_ocr(path: FilePath) -> Bunch:
    """Read handwritten words, such as ``letter.data.gz``.

    Each line has a letter's id, the letter, the next id (-1 at a word's end), a word id, the position, the fold
    and 16 x 8 pixels.

    Returns
    -------
    Bunch
        ``data`` (n,), an object array of float32 arrays (length, 128); ``target`` (n,), an object array of lists
        of letters; ``words`` (n,), the same as strings; ``folds`` (n,).
    """
    table = read_table(path)
    table.require_width(134, "id, letter, next id, word id, position, fold and 128 pixels")
    letters = [letter.lower() for letter in table.text(1)]
    table.require(np.array([len(letter) == 1 for letter in letters]), [1], "one letter")
    ids, next_ids = table.integers(0), table.integers(2)
    continues = next_ids == np.append(ids[1:], -1)
    table.require(continues | (next_ids == -1), [2], "-1 or the id on the next line; keep words whole and in order")
    stops = np.flatnonzero(next_ids == -1) + 1
    words = list(map(slice, [0, *stops[:-1]], stops))
    pixels = table.numbers(range(6, 134)).astype(np.float32)
    return Bunch(
        data=object_array(pixels[word] for word in words),
        target=object_array(letters[word] for word in words),
        words=object_array("".join(letters[word]) for word in words),
        folds=table.integers(5)[stops - 1],
    )


def load_connectomes(path: FilePath) -> Bunch:
    """Read correlation matrices from ``train_FNC.csv``, and diagnoses from ``train_labels.csv`` beside it.

    ``path`` is their folder or the first file, whose rows hold an id and the entries above a matrix's diagonal.

    Returns
    -------
    Bunch
        ``data`` (n, d, d), symmetric with a unit diagonal; ``ids`` (n,); ``target`` (n,), the classes matched by
        id, or None if there is no label file.
    """
    file = Path(path) / "train_FNC.csv" if Path(path).is_dir() else Path(path)
    table = read_table(file)
    (key,) = table.find(["id"]) or [0]
    n_named = sum(heading.upper().startswith("FNC") for heading in table.header or ())
    columns = table.find([f"FNC{number + 1}" for number in range(n_named)]) or table.other_than(key)
    size = (1 + isqrt(1 + 8 * len(columns))) // 2
    if not columns or len(columns) != size * (size - 1) // 2:
        problem = f"{len(columns)} columns beside the id cannot be the d (d - 1) / 2 entries above a matrix's diagonal."
        raise table.error(0, problem)
    entries = table.numbers(columns)
    table.require(np.abs(entries) <= 1, columns, "a correlation, from -1 to 1")
    above, right = np.triu_indices(size, 1)
    data = np.ones((len(entries), size, size))
    data[:, above, right] = data[:, right, above] = entries
    ids, target = table.integers(key), None
    label_file = file.with_name(file.name.replace("FNC", "labels"))
    if label_file != file and label_file.exists():
        labels = read_table(label_file)
        labels.require_width(2, "an id and a class")
        (label_key,) = labels.find(["id"]) or [0]
        target = labels.integers(1 - label_key)[table.look_up(key, labels, label_key)]
    return Bunch(data=data, target=target, ids=ids)


def load_movielens(path: FilePath, *, split: str | None = None, encoding: str = "latin-1") -> Bunch:
    """Read the MovieLens 100K folder: ``u.data``, ``u.user``, ``u.item`` and ``u.genre``.

    Parameters
    ----------
    path : path
        The folder.
    split : str, optional
        A standard split, such as ``"u1"`` or ``"ua"``. The ratings in ``<split>.test`` then move from ``target``
        to ``test_target``.
    encoding : str, default "latin-1"
        That of the titles in ``u.item``. Give ``"utf-8-sig"`` for a copy that was saved as UTF-8.

    Returns
    -------
    Bunch
        ``data`` (users, d): age, then gender and occupation one-hot; ``feature_names``; ``target``, a CSR array
        (users, films) of ratings, in which an absent entry is unrated; ``test_target``, the same or None;
        ``target_names``, the titles; ``genres`` (films, genres), 0/1; ``genre_names``; ``user_ids``; ``item_ids``.
    """
    folder = Path(path)
    if folder.is_file():
        raise ValueError(f"{path} is a file. Give the folder that holds u.data, u.user, u.item and u.genre.")
    users, genres = read_table(folder / "u.user"), read_table(folder / "u.genre")
    items = read_table(folder / "u.item", encoding=encoding)
    users.require_width(5, "id, age, gender, occupation and postcode")
    genres.require_width(2, "a genre and its position")
    layout = f"id, title, two dates, address and a flag for each of the {len(genres.rows)} genres in u.genre"
    items.require_width(_FIRST_GENRE + len(genres.rows), layout)

    features = {"age": users.numbers([1])[:, 0]}
    for column, name, spell in ((2, "gender", str.upper), (3, "occupation", str.lower)):
        values = np.array([spell(value) for value in users.text(column)])
        features.update({f"{name}={value}": values == value for value in np.unique(values)})

    target, test_target = _ratings(folder / "u.data", users, items), None
    if split is not None:
        test_target = _ratings(folder / f"{split}.test", users, items)
        target = target - target.multiply(test_target != 0)
    return Bunch(
        data=np.column_stack(list(features.values())),
        feature_names=list(features),
        target=target,
        test_target=test_target,
        target_names=items.text(1),
        genres=np.column_stack([items.integers(column, 0, 1) for column in range(_FIRST_GENRE, items.width)]),
        genre_names=[genres.text(0)[row] for row in np.argsort(genres.integers(1))],
        user_ids=users.integers(0),
        item_ids=items.integers(0),
    )


def _ratings(path: Path, users: Table, items: Table) -> sparse.csr_array:
    table = read_table(path)
    table.require_width(4, "user, film, rating and time")
    user, item, rating = table.look_up(0, users), table.look_up(1, items), table.numbers([2])
    table.require(rating > 0, [2], "a rating above 0")
    is_first = np.zeros(len(user), dtype=bool)
    is_first[np.unique(user * len(items.rows) + item, return_index=True)[1]] = True
    table.require(is_first, [1], "a film that this user has not rated on an earlier line")
    coordinates = user.astype(np.int32), item.astype(np.int32)
    return sparse.csr_array((rating[:, 0], coordinates), shape=(len(users.rows), len(items.rows)))
