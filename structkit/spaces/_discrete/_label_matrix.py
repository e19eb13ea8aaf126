"""Label sets as batches: reading them, and numbering their labels as columns.

A batch of label sets is a 0/1 array, a 0/1 CSR array with sorted entries, or an object array of frozensets.
"""

from collections.abc import Callable, Set
from typing import Any

import numpy as np
from scipy import sparse

from ..._backend._batches import dense, object_array
from ..._base import Array
from ..._data._frames import cell
from ..._data._gaps import gaps_in
from ..._data._labels import Alphabet, as_array, by_value, join_rows, label_array, row_finder, split_rows
from ..._saving import require_indices, require_shape, saves
from ._indicators import listed_ones, ones_at, starts_of

# Labels that no training output has all behave alike. Past this many, only a few of them get a column.
_MOST_UNSEEN = 4096
SPARE_LABELS = 256
# How a file spells the cells of a label matrix.
_BIT_WORDS = frozenset(["0", "1", "0.0", "1.0", "false", "true", "no", "yes"])


def holds_sets(batch: Array) -> bool:
    """Whether a batch holds sets, as opposed to 0/1 rows."""
    return batch.ndim == 1


def read_label_sets(Y: Any, name: str, alphabet: Alphabet | None, expected: Callable[[], Any] = tuple) -> Array:
    """A user's label sets as a batch. Matrices get dtype int8.

    ``expected()`` gives the labels of any sets that these go with, which settle whether ``[[0], [1]]`` lists ids.
    """
    if sparse.issparse(Y):
        batch = _read_sparse(Y, name)
    else:
        rows = Y if isinstance(Y, list | tuple) else as_array(Y, name)
        if getattr(rows, "ndim", 1) == 1 and _lists_labels(rows, alphabet, expected):
            batch = _plain_sets(rows, alphabet)
            return _read_sets(rows, name, alphabet) if batch is None else batch
        batch = _read_dense(rows, name, Y)
    if alphabet is not None and batch.shape[1] != len(alphabet):
        raise ValueError(f"{name} has {batch.shape[1]} columns, but labels lists {len(alphabet)}. Give one per label.")
    return batch


def with_missing_cells(Y: Any, name: str) -> np.ndarray | None:
    """A dense label matrix as floats, with NaN for its missing cells. None if it has none, or is no such matrix."""
    rows = Y if sparse.issparse(Y) or isinstance(Y, list | tuple) else as_array(Y, name)
    if sparse.issparse(rows) or getattr(rows, "dtype", np.dtype(object)).kind not in "fO" or not len(rows):
        return None
    if getattr(rows, "ndim", 1) == 1:
        if not all(isinstance(row, list | tuple | np.ndarray) for row in rows) or len(set(map(len, rows))) > 1:
            return None
        rows = np.array(list(rows), object)
    if rows.ndim != 2 or not (gaps := gaps_in(rows)).any():
        return None
    return np.where(gaps, np.nan, _read_dense(np.where(gaps, 0, rows), name))


def shows_empty_sets(table: np.ndarray) -> bool:
    """Whether a matrix with gaps has a whole empty row, or more rows without a label than its gaps explain."""
    table = table[~np.isnan(table).all(axis=1)]
    gaps = np.isnan(table)
    # Over random gaps, a row's term has the mean 1 if its true set is empty, and 0 otherwise.
    with np.errstate(over="ignore", invalid="ignore"):
        terms = np.where(table == 1, -gaps.sum(axis=0) / (~gaps).sum(axis=0), 1).prod(axis=1)
        return bool((table == 0).all(axis=1).any() or terms.sum() > 3 * np.linalg.norm(terms))


def as_label_sets(batch: Array, name: str) -> Array:
    """A batch that may come from another space, which does not vouch for a matrix as 0/1 rows."""
    is_read = holds_sets(batch) or (sparse.issparse(batch) and batch.dtype == np.int8 and (batch.data == 1).all())
    return batch if is_read else read_label_sets(batch, name, None)


def _names_labels(row: Any) -> bool:
    if isinstance(row, list | tuple | np.ndarray):
        return len(row) == 0 or isinstance(row[0], str)
    return isinstance(row, Set)


def _lists_ids(row: Any) -> bool:
    """Whether a row is a list of distinct integers, which a row of a 0/1 matrix seldom is."""
    if not (isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1):
        return False
    ids = by_value(row)
    return all(isinstance(item, int | np.integer) for item in ids) and len(set(ids)) == len(ids)


def _lists_labels(rows: Any, alphabet: Alphabet | None, expected: Callable[[], Any]) -> bool:
    """Whether rows list their labels. Integers are ids only where they cannot be a 0/1 matrix."""
    if any(map(_names_labels, rows)):
        return True
    if not len(rows) or not all(map(_lists_ids, rows)):
        return False
    widths, exceeds_bits = set(map(len, rows)), any(max(by_value(row)) > 1 for row in rows)
    # Predictions come in an object array, and may all have one length.
    is_array = isinstance(rows, np.ndarray)
    if (alphabet is None or is_array) and len(labels := expected()) and _lists_ids(labels):
        return True
    if alphabet is None:
        return exceeds_bits and (len(widths) > 1 or is_array)
    return _lists_ids(alphabet.labels) and (exceeds_bits or widths != {len(alphabet)})


def _refuse_spelt_bits(rows: Any, name: str) -> None:
    """Refuse a label matrix that was read as text. As sets, its rows would lose their repeats and their order."""
    seen: dict[frozenset[str], tuple[str, ...]] = {}
    for position, row in enumerate(rows):
        if isinstance(row, Set) or not _names_labels(row) or not all(str(v).strip().lower() in _BIT_WORDS for v in row):
            continue
        if len(words := frozenset(row)) < len(row) or seen.setdefault(words, tuple(row)) != tuple(row):
            raise ValueError(
                f"{name} row {position} is {row!r}, which looks like a row of a 0/1 matrix that was read as text. "
                "Convert the matrix to numbers; if these words are the labels, give a set per row."
            )


def _plain_sets(rows: Any, alphabet: Alphabet | None) -> np.ndarray | None:
    """The batch, if a look at the distinct labels shows these to be valid sets of words or ids, or lists of words."""
    if not (kinds := set(map(type, rows))) <= {set, frozenset, list, tuple}:
        return None
    try:
        batch, are_sets = object_array(map(frozenset, rows)), kinds <= {set, frozenset}
    except TypeError:
        return None
    labels = frozenset().union(*batch)
    if not set(map(type, labels)) <= ({str, int} if are_sets else {str}):
        return None
    is_doubtful = not are_sets and any(label.strip().lower() in _BIT_WORDS for label in labels)
    return None if is_doubtful or (alphabet is not None and labels - set(alphabet.labels.tolist())) else batch


def _read_sets(rows: Any, name: str, alphabet: Alphabet | None) -> np.ndarray:
    _refuse_spelt_bits(rows, name)
    for position, row in enumerate(rows):
        if not (isinstance(row, Set) or _names_labels(row) or _lists_ids(row)):
            raise ValueError(
                f"{name} row {position} is {row!r}, but other rows are sets of labels, or empty. Give a set in every "
                "row, or a 0/1 matrix."
            )
    items, lengths = join_rows(rows)
    labels = label_array(items, name, row_finder(lengths))
    if alphabet is not None:
        alphabet.require(labels, name, row_finder(lengths))
    return split_rows(by_value(items), lengths, frozenset)


def _read_dense(rows: Any, name: str, given: Any = None) -> np.ndarray:
    if len(rows) == 0:
        raise ValueError(f"{name} has no rows. Give at least one label set.")
    if getattr(rows, "ndim", 1) == 1 and hasattr(rows[0], "__len__") and not isinstance(rows[0], str):
        for position, row in enumerate(rows):
            if not hasattr(row, "__len__") or len(row) != len(rows[0]):
                raise ValueError(
                    f"{name} row {position} is {row!r}, but row 0 has {len(rows[0])} values. "
                    "Give 0/1 rows of equal length, or a set of labels per row."
                )
        rows = list(rows)
    matrix = np.asarray(rows)
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise ValueError(
            f"{name} must be a 0/1 matrix of shape (n, labels) or a list of sets; got shape {matrix.shape}. "
            "For one label per row, use Multiclass."
        )
    _require_bits(matrix, name, lambda at: cell(given, *divmod(at, matrix.shape[1])))
    return matrix.astype(np.int8, order="C", copy=False)


def _read_sparse(Y: Any, name: str) -> Array:
    if Y.ndim != 2 or Y.shape[1] == 0:
        raise ValueError(f"{name} must be a 0/1 matrix of shape (n, labels); got shape {Y.shape}.")
    matrix = Y.tocsr()
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    _require_bits(matrix.data, name, lambda position: row_finder(np.diff(matrix.indptr))(position))
    return ones_at(matrix.indices, matrix.indptr, matrix.shape[1])


def _require_bits(values: np.ndarray, name: str, row_of: Callable[[int], Any]) -> None:
    if values.dtype.kind in "biuf" or set(map(type, values.flat)) <= {bool, int, float}:
        valid = (values == 0) | (values == 1)
    else:
        valid = np.array([isinstance(v, int | float | np.number | np.bool_) and v in (0, 1) for v in values.flat])
    if not valid.all():
        position = int(valid.argmin())
        value = values.item(position)
        raise ValueError(
            f"{name} row {row_of(position)} has {'NaN' if repr(value) == 'nan' else repr(value)}, but a label "
            "matrix holds only 0 and 1. Correct or drop the row; to name the labels instead, give a set per row."
        )


def set_sizes(batch: Array) -> np.ndarray:
    """The number of labels in each row."""
    if holds_sets(batch):
        return np.fromiter(map(len, batch), np.int64, len(batch))
    if sparse.issparse(batch):
        return np.diff(batch.indptr)
    # On short rows, einsum takes a third of the time of sum.
    return np.einsum("ij->i", batch, dtype=np.promote_types(batch.dtype, np.int32))


def shared_counts(first: Array, second: Array) -> np.ndarray:
    """For each row, the number of labels that both batches have."""
    if holds_sets(first):
        return set_sizes(first & second)
    if first.shape != second.shape:
        raise ValueError(f"Y_true has shape {first.shape}, but Y_pred has {second.shape}. Give a column per label.")
    if sparse.issparse(first) or sparse.issparse(second):
        first, second = sparse.csr_array(first), sparse.csr_array(second)
    return set_sizes(first * second)


def labels_in(batch: np.ndarray) -> np.ndarray:
    """The distinct labels of a batch of sets."""
    return object_array(frozenset().union(*batch))


def sets_to_matrix(batch: np.ndarray, alphabet: Alphabet, name: str | None = None) -> Array:
    """Sets as a CSR array. Labels outside the alphabet are refused if there is a ``name``, else left out."""
    items, lengths = join_rows(batch)
    labels = object_array(items)
    codes = alphabet.codes(labels) if name is None else alphabet.require(labels, name, row_finder(lengths))
    matrix = _known_entries(codes, starts_of(lengths), len(alphabet))
    matrix.sort_indices()
    return matrix


def matrix_to_sets(matrix: Array, alphabet: Alphabet) -> np.ndarray:
    """0/1 rows as frozensets."""
    indices, indptr = listed_ones(matrix)
    return split_rows(alphabet.labels[indices].tolist(), np.diff(indptr), frozenset)


def _known_entries(codes: np.ndarray, indptr: np.ndarray, width: int) -> Array:
    known = codes >= 0
    return ones_at(codes[known], starts_of(known)[indptr], width)


@saves("alphabet", "is_dense", "total", "kept")
class LabelColumns:
    """The labels that a fitted loss works on, and the way between its columns and batches like the training one.

    Attributes
    ----------
    total : int
        The number of labels in the space.
    kept : ndarray
        The labels that have a column, ascending: all of them, or those seen in training and some spare ones.
    """

    def __init__(self, Y: Array, alphabet: Alphabet | None, spare: int = SPARE_LABELS) -> None:
        # Spaces other than Multilabel do not vouch for their batches as label sets.
        Y = read_label_sets(Y, "Y", None)
        self.alphabet = None
        self.is_dense = type(Y) is np.ndarray and not holds_sets(Y)
        if holds_sets(Y):
            self.alphabet = alphabet or Alphabet.found_in(labels_in(Y))
            if not len(self.alphabet):
                raise ValueError("Every set in Y is empty, so there is no label to predict. Declare them with labels=.")
        self.total = Y.shape[1] if self.alphabet is None else len(self.alphabet)
        beyond = self.total - max(_MOST_UNSEEN, spare)
        if beyond > 0 and self.alphabet is not None:
            Y = sets_to_matrix(Y, self.alphabet)
        if self.is_dense or beyond <= 0 or beyond <= len(seen := np.unique(Y.indices)):
            self.kept = np.arange(self.total)
        else:
            self.kept = np.union1d(seen, np.setdiff1d(np.arange(len(seen) + spare), seen)[:spare])

    def __len__(self) -> int:
        return len(self.kept)

    def _check_loaded(self) -> None:
        require_indices(self.kept, self.total, ascending=True)
        if self.alphabet is not None:
            require_shape(self.alphabet.labels, self.total)

    @property
    def complete(self) -> bool:
        """Whether every label has a column."""
        return len(self.kept) == self.total

    def matrix(self, batch: Array) -> Array:
        """A batch as 0/1 rows over the columns, dense or sparse as it came. Other labels are left out."""
        matrix = batch if self.alphabet is None else sets_to_matrix(batch, self.alphabet)
        if self.complete:
            return matrix
        return _known_entries(Alphabet(self.kept).codes(matrix.indices), matrix.indptr, len(self))

    def widened(self, values: np.ndarray, others: Any) -> np.ndarray:
        """Values for the columns as values for all labels, with ``others`` for those that have no column."""
        if self.complete:
            return values
        wide = np.full((len(values), self.total), others, np.float64)
        wide[:, self.kept] = values
        return wide

    def batch(self, chosen: np.ndarray) -> Array:
        """The batch for a boolean array over the columns."""
        return chosen.view(np.int8) if self.is_dense else self.from_labels(self.spread(chosen))

    def spread(self, chosen: np.ndarray) -> Array:
        """A boolean array over the columns as a CSR array over all labels."""
        indices, indptr = listed_ones(chosen)
        return ones_at(indices if self.complete else self.kept[indices], indptr, self.total)

    def from_labels(self, matrix: Array) -> Array:
        """The batch for a CSR array over all labels."""
        if self.alphabet is not None:
            return matrix_to_sets(matrix, self.alphabet)
        return dense(matrix) if self.is_dense else matrix
