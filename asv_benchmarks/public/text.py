"""Entities beside CRFsuite. Both sides start from the same feature dicts."""

import gzip
import re
from pathlib import Path

from structkit import SequenceTagger

from ..benchmarks.job import Case
from .panel import Panel


def _sentences(path):
    """Each sentence's rows of a word, its part of speech and its tag."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        blocks = re.split(r"\n[ \t]*\n", file.read())
    cut = ([line.split() for line in block.split("\n") if line.strip()] for block in blocks)
    return [rows for rows in cut if rows and rows[0][0] != "-DOCSTART-"]


def _features(rows):
    """The word, its shape and its part of speech, for each token and its two neighbours."""

    def own(row, at):
        found = {"word": row[0].lower(), "title": row[0].istitle(), "upper": row[0].isupper()}
        return {f"{at}{name}": value for name, value in (found | {"pos": row[1], "pos2": row[1][:2]}).items()}

    features = []
    for t, row in enumerate(rows):
        found = own(row, "") | {"end3": row[0][-3:], "end2": row[0][-2:], "digit": row[0].isdigit()}
        for step in (-1, 1):
            found |= own(rows[t + step], step) if 0 <= t + step < len(rows) else {f"{step}edge": True}
        features.append(found)
    return features


def _as_bio(tags):
    """An I that continues nothing opens a span."""
    pairs = zip(["O", *tags], tags, strict=False)
    return ["B" + tag[1:] if tag[0] == "I" and before[1:] != tag[1:] else tag for before, tag in pairs]


def spans(sequences):
    """The sentence, the first and last token and the kind of every entity."""
    found = []
    for i, tags in enumerate(sequences):
        for t, tag in enumerate(_as_bio(tags)):
            if tag[0] == "B":
                found.append([i, t, t, tag[2:]])
            elif tag[0] == "I":
                found[-1][2] = t
    return set(map(tuple, found))


def _spanish(folder: Path) -> Case:
    parts = [_sentences(folder / "ner-conll2002-spanish" / name) for name in ("esp.train.gz", "esp.testb")]
    X, queries = ([_features(rows) for rows in part] for part in parts)
    Y, truth = ([_as_bio([row[-1] for row in rows]) for rows in part] for part in parts)

    def crfsuite(algorithm, **settings):
        from sklearn_crfsuite import CRF

        return lambda: CRF(algorithm, all_possible_transitions=True, **settings).fit(X, Y).predict(queries)

    def loss(predicted):
        true, guessed = spans(truth), spans(predicted)
        return 1 - 2 * len(true & guessed) / (len(true) + len(guessed))

    return Case(
        lambda: SequenceTagger(loss="span_f1", forbidden="BIO").fit(X, Y).predict(queries),
        lambda: {
            "CRFsuite L-BFGS": crfsuite("lbfgs", c1=0.1, c2=0.1, max_iterations=100),
            "CRFsuite PA": crfsuite("pa", max_iterations=15),
        },
        loss,
    )


ENTITIES = Panel("Entities", "1 - span F1", {"CoNLL-2002 Spanish": _spanish})
