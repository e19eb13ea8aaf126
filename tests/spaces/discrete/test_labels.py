"""Reading labels and numbering them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from structkit._data._labels import Alphabet, sorted_distinct
from structkit.spaces import Multiclass, Multilabel, Ordinal, Sequences, Strings

DTYPES = "? i1 u2 >i4 i8 >i8 u8 f2 f4 f8 g c16 U1 U5 >U4 S9 M8[D] m8[s]".split()  # noqa: SIM905


class Tensor:
    """Like torch's: compared by value, but hashed by identity."""

    __hash__ = object.__hash__

    def __init__(self, value):
        self.value, self.ndim = value, np.ndim(value)

    def __eq__(self, other):
        return self.value == getattr(other, "value", other)

    def __array__(self, dtype=None, copy=None):
        return np.array(self.value, dtype)

    def tolist(self):
        return self.value


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("count", [1, 40, 3000])
def test_labels_are_numbered_as_by_a_dictionary(dtype, count):
    rng = np.random.default_rng(0)
    values = rng.integers(count, size=(500, 6)).astype(dtype)[:, ::2]
    labels = np.unique(values[:200])
    assert_array_equal(sorted_distinct(values[:200].ravel()), labels, strict=True)
    labels = rng.permutation(labels)
    known = {label: code for code, label in enumerate(labels.tolist())}
    assert Alphabet(labels).codes(values).tolist() == [[known.get(v, -1) for v in row] for row in values.tolist()]


@pytest.mark.parametrize(
    ("labels", "values", "codes"),
    [
        ([0.0, 1.0], [-0.0, 1.0, 0.5], [0, 1, -1]),
        ([2, 1], [1.0, 1.5, 2.0], [1, -1, 0]),
        ([1, 0], [False, True], [1, 0]),
        ([1, 2], ["1", "2"], [-1, -1]),
        (["ab", "abc", ""], ["abcd", "", "abc", "a"], [-1, 2, 1, -1]),
        (np.array([2**63 - 1, -1]), np.array([2**63 - 1, 2**63 - 2, 2**64 - 1], np.uint64), [0, -1, -1]),
        (np.array(["2020-01-02"], "M8[D]"), np.array(["2020-01-02T00", "2020-01-02T01"], "M8[h]"), [0, -1]),
    ],
)
def test_labels_of_other_dtypes_match_by_value(labels, values, codes):
    assert Alphabet(np.array(labels)).codes(np.array(values)).tolist() == codes


def test_zero_and_minus_zero_are_one_class():
    assert len(Multiclass().fit(np.array([0.0, -0.0, 1.0])).classes_) == 2


@pytest.mark.parametrize("wrap", [Tensor, np.array])
@pytest.mark.parametrize("space", [Multiclass(), Ordinal(), Multilabel(), Sequences(), Strings()])
def test_arrays_of_no_axes_are_read_by_value(space, wrap):
    def outputs(label):
        if isinstance(space, Multiclass | Ordinal):
            return [label(value) for value in (3, 5, 5)]
        return [[label(value) for value in row] for row in ([3], [4, 5], [4, 5])]

    weights = [[0.4, 0.3, 0.3]]
    assert space.aggregate(outputs(wrap), weights).tolist() == space.aggregate(outputs(int), weights).tolist()
    assert not space.evaluate(outputs(wrap), outputs(wrap)).any()


def test_a_tensor_with_an_axis_is_no_label():
    with pytest.raises(ValueError, match=r"Y row 0 .* no label"):
        Multiclass().fit([Tensor([1]), Tensor([1])])
