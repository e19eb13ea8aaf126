"""The MovieLens 100K folder."""

from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.utils import Bunch

from ._delimited import FilePath, Table, read_table

_FIRST_GENRE = 5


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
