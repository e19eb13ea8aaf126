"""Readers for public data formats, and seeded generators. Nothing here downloads or ships data."""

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
