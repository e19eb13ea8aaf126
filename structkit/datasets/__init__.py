"""Readers for public data formats, and seeded generators. Nothing here downloads or ships data.

Files are UTF-8, except MovieLens's ``u.item``, which is Latin-1 unless you give ``encoding``. A byte-order mark and any
line ends are fine. A name that ends in ``.gz`` is decompressed.

Tables may be split by commas, semicolons, tabs, bars or spaces, but CoNLL-U only by tabs, as its specification says.
With semicolons or tabs, the decimal mark is the comma or the point, as the table's numbers show. ``1,200`` and
``1.200`` are refused unless another number, such as ``8,5``, settles it. Marks between thousands are refused.

Titles above a table, a header, a row of units, blank rows, comments after ``#`` and a space, quotes and a data frame's
unnamed index column do not change the result. A header with too few names, as R's ``write.table`` writes, is refused.
A short row, an open quote, or a cell that is empty or no number, raises a ``ValueError`` with the file, the line and
the value. Only ARFF has missing values. An ordering of one label counts only if a longer one also names that label, so
``n/a`` is refused.
"""

from ._arff import load_multilabel
from ._fingerprints import load_fingerprint
from ._generators import make_ads, make_multilabel, make_rankings, make_ratings, make_sequences
from ._language import load_cmudict, load_conllu
from ._matlab import load_label_distributions
from ._tables import load_connectomes, load_label_ranking, load_movielens, load_ocr, load_usps, load_wine_quality

__all__ = [
    "load_cmudict",
    "load_conllu",
    "load_connectomes",
    "load_fingerprint",
    "load_label_distributions",
    "load_label_ranking",
    "load_movielens",
    "load_multilabel",
    "load_ocr",
    "load_usps",
    "load_wine_quality",
    "make_ads",
    "make_multilabel",
    "make_rankings",
    "make_ratings",
    "make_sequences",
]
