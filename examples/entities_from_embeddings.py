"""Tag entities from a pretrained text encoder's embeddings, beside a tagger on word features.

usage: python entities_from_embeddings.py [TRAIN TEST] [--encoder NAME] [--sentences N]

The files have a word and, last, its BIO tag on each line, and a blank line after each sentence. Without them, a few
generated sentences serve. Needs ``pip install torch transformers``; the encoder is downloaded, or read from a folder.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from structkit import SequenceTagger
from structkit.structures import Likelihood


def read(path):
    """The words and the tags of each sentence."""
    blocks = re.split(r"\n\s*\n", Path(path).read_text(encoding="utf-8").strip())
    rows = [[line.split() for line in block.splitlines()] for block in blocks]
    return [[row[0] for row in own] for own in rows], [[row[-1] for row in own] for own in rows]


def generated(people, places):
    """Lower-case sentences in which only the names tell people from places."""
    names = [(name, "PER") for name in people.split(",")] + [(name, "LOC") for name in places.split(",")]
    words, tags = [], []
    for name, kind in names:
        for before, after in (("we talked about", "today"), ("", "was in the news"), ("i really like", "")):
            words.append(f"{before} {name} {after}".split())
            span = [f"B-{kind}"] + [f"I-{kind}"] * name.count(" ")
            tags.append(["O"] * len(before.split()) + span + ["O"] * len(after.split()))
    return words, tags


def embeddings(sentences, tokenizer, encoder):
    """A (words, d) array for each sentence: the mean of each word's pieces. A word without any gets zeros."""
    found = []
    for first in range(0, len(sentences), 16):
        batch = sentences[first : first + 16]
        pieces = tokenizer(batch, is_split_into_words=True, padding=True, truncation=True, return_tensors="pt")
        with torch.no_grad():
            states = encoder(**pieces).last_hidden_state.numpy()
        for row, words in enumerate(batch):
            owns = np.arange(len(words))[:, None] == np.array(pieces.word_ids(row))
            found.append(owns @ states[row] / np.maximum(owns.sum(axis=1, keepdims=True), 1))
    return found


def word_features(words):
    return [{"word": word.lower(), "end": word[-3:], "title": word.istitle()} for word in words]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("files", nargs="*")
parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--sentences", type=int, help="use only the first of each file")
options = parser.parse_args()
parts = list(map(read, options.files)) or [
    generated("ada lovelace,alan turing,grace hopper,darwin,marie curie,mozart", "paris,new york,peru,oslo,hong kong"),
    generated("isaac newton,einstein,jane austen", "berlin,los angeles,kenya"),
]
(train, Y), (test, truth) = ((words[: options.sentences], tags[: options.sentences]) for words, tags in parts)
tokenizer, encoder = AutoTokenizer.from_pretrained(options.encoder), AutoModel.from_pretrained(options.encoder)

for name, window, inputs in (
    ("word features", 1, lambda sentences: list(map(word_features, sentences))),
    ("embeddings", 0, lambda sentences: embeddings(sentences, tokenizer, encoder)),  # which have seen their context
):
    tagger = SequenceTagger(Likelihood(), loss="span_f1", forbidden="BIO", window=window).fit(inputs(train), Y)
    print(f"{name}: span F1 {1 + tagger.score(inputs(test), truth):.3f}")
