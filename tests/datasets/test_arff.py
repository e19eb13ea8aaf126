"""ARFF files as Weka, MEKA, MOA, Mulan and Clus write them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from structkit.datasets import load_multilabel

ARFF = """% a comment
@RELATION r
@attribute first {1,0}
@attribute\tsize\tinteger % another
@attribute colour{red, 'sky blue'}
@attribute 'last one' {0,1}
@data
"""
DENSE, SPARSE = "1,2.5,red,0\n\n0,?,'sky blue',1\n", "{1 2.5}\n\n{0 0,1 ?,2 'sky blue',3 1}\n"
XML = '<m:labels xmlns:m="urn:x"><m:label name="last one"><m:label name="first"/></m:label></m:labels>'
FORMS = {
    "dense": DENSE,
    "sparse": SPARSE,
    "mixed": "{1 2.5}\n0,?,'sky blue',1\n",
    "trailing commas": DENSE.replace("\n", ",\n"),
    "tabs": DENSE.replace(",", "\t"),
    "double quotes and comments": DENSE.replace("'", '"').replace("\n", " % it's checked\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_rows_read_alike(write, form):
    write("set.xml", XML)
    read = load_multilabel(write("set-train.arff.gz", ARFF + FORMS[form]))
    assert sparse.issparse(read.data) == (form == "sparse")
    assert_array_equal(sparse.csr_array(read.data).toarray(), [[2.5, 1, 0], [np.nan, 0, 1]])
    assert_array_equal(read.target, [[1, 0], [0, 1]])
    assert read.feature_names == ["size", "colour=red", "colour=sky blue"]
    assert read.target_names == ["first", "last one"]
    assert read.hierarchy == {"first": ["last one"], "last one": []}


def test_instance_weights(write):
    read = load_multilabel(write("a.arff", ARFF + "1,2,red,0,{5}\n{3 1},{0.5}\n{}, {2}\n{}\n"), n_labels=1)
    assert_array_equal(read.sample_weight, [5, 0.5, 2, 1])
    assert_array_equal(read.target[:, 0], [0, 1, 0, 0])


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("{'{','}',c} {2.0}", "'}'", [0, 1, 0]),
        ("date yyyy {0.5}", "1971", [365 * 86400]),
        ("date 'EEE, d MMMM yyyy hh a'", "'Fri, 2 January 1970 01 PM'", [37 * 3600]),
    ],
)
def test_braces_weights_and_dates_in_a_header(write, kind, value, expected):
    text = f"@relation 'svm -C 5 runs: -C 1'\n@attribute y {{0,1}}\n@attribute x {kind}\n@data\n1,{value}\n"
    assert_array_equal(load_multilabel(write("a.arff", text)).data, [expected])


def weka_quote(text):
    for plain, escaped in zip("\\'\t\n\r\"%", "\\'tnr\"%", strict=True):
        text = text.replace(plain, "\\" + escaped)
    return f"'{text}'"


def test_any_text_survives_quoting(write):
    random = np.random.default_rng(0)
    texts = ["?", "{", "}", "Swainson's Thrush"]
    texts += sorted({"".join(random.choice(list("\\'\"\t\n\r%{}, ?ntñ"), 5)) for _ in range(200)})
    quoted = list(map(weka_quote, texts))
    header = [f"@attribute kind {{{','.join(quoted[:1] + quoted[3:])}}}", "@attribute note string"]
    header += [f"@attribute {name} {{0,1}}" for name in quoted]
    rows = [f"{{0 '?',1 {text}}}" for text in quoted]
    read = load_multilabel(write("a.arff", "\n".join([*header, "@data", *rows])), n_labels=len(texts))
    assert read.target_names == list(read.strings["note"]) == texts
    assert read.feature_names == [f"kind={text}" for text in texts[:1] + texts[3:]]
    assert read.data.sum() == read.data[:, [0]].sum() == len(texts)


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        ("{10115,80331,20095}", "80331", [0, 1, 0]),
        ("{a,b}", "?", [np.nan, np.nan]),
        ("{YES,NO}", "YES", [1]),
        ("{1,0}", "?", [np.nan]),
        ("real {0.5}", "-1.0E-3", [-0.001]),
        ("date", "1970-01-02T00:00:01", [86401]),
        (r"date 'yyyy-MM-dd\'T\'HH:mmZ'", "1970-01-02T01:00+0100", [86400]),
        ('DATE "dd/MM/yyyy HH:mm"', '"01/02/1970 00:01"', [31 * 86400 + 60]),
        ("string", "text", []),
    ],
)
def test_kinds_of_feature(write, kind, cell, expected):
    read = load_multilabel(write("a.arff", f"@attribute x {kind}\n@attribute y {{0,1}}\n@data\n{cell},1"), n_labels=1)
    assert_array_equal(read.data, [expected])


@pytest.mark.parametrize("n_labels", [None, 2])
@pytest.mark.parametrize(
    ("relation", "labels"), [("'Mail: -C 2'", "ab"), ("'Mail:-C -2 -split-number 5'", "de"), ("Mail: -C 2", "ab")]
)
def test_the_relation_counts_the_labels(write, relation, labels, n_labels):
    header = "".join(f"@attribute {name} {{0,1}}\n" for name in "abcde")
    read = load_multilabel(write("a.arff", f"@relation {relation}\n{header}@data\n{{0 1,3 1}}"), n_labels=n_labels)
    assert (read.target_names, read.target.tolist(), read.hierarchy) == (list(labels), [[1, 0]], None)


def clus(entries, *cells):
    rows = "".join(f"?,{cell}\n" for cell in cells)
    return f"@RELATION r\n@ATTRIBUTE x numeric\n@ATTRIBUTE class hierarchical {entries}\n@DATA\n{rows}"


@pytest.mark.parametrize(
    ("text", "hierarchy", "target"),
    [
        (clus("1/2/1,1,2,1/2", "1/2/1", "2@1"), {"1/2/1": ["1/2"], "1": [], "2": [], "1/2": ["1"]}, ["1101", "0110"]),
        (clus("a/b,a/c", "a/c", "a"), {"a/b": ["a"], "a/c": ["a"], "a": []}, ["011", "001"]),
        (clus("b/c,root/a,a/b,d/c", "c", "b"), {"c": ["b", "d"], "a": [], "b": ["a"], "d": []}, ["1111", "0110"]),
    ],
)
def test_hierarchies_are_closed_under_ancestors(write, text, hierarchy, target):
    read = load_multilabel(write("a.arff", text))
    assert (read.hierarchy, read.target_names) == (hierarchy, list(hierarchy))
    assert ["".join(map(str, row)) for row in read.target] == target
    assert_array_equal(read.data, [[np.nan]] * 2)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (ARFF + DENSE, {}, "Give n_labels= or xml="),
        (ARFF + DENSE, {"n_labels": 1, "xml": "x"}, "not both"),
        (ARFF + DENSE, {"n_labels": 4}, "must have features"),
        (ARFF + DENSE, {"n_labels": 2}, "'colour' must be 0 or 1"),
        (ARFF.replace(" r\n", " 'r: -C 1'\n") + DENSE, {"n_labels": 2}, "says -C 1"),
        (ARFF + DENSE + "1,2,red,?", {"n_labels": 1}, "line 11: the label 'last one'"),
        (ARFF + "1;2;red;0", {"n_labels": 1}, "line 8: .* split by commas"),
        (ARFF + "1,1,200,red,0", {"n_labels": 1}, "line 8: expected 4 values"),
        (ARFF + "1,'1,200',red,0", {"n_labels": 1}, "line 8: .*1,200.* 'size'"),
        (ARFF + "1,2,RED,0", {"n_labels": 1}, "line 8: 'RED' .* 'colour'"),
        *((ARFF + row, {"n_labels": 1}, "line 8: .* index") for row in ("{1 2,1 3}", "{4 1}", "{-1 1}", "{1 2", "{1}")),
        (ARFF.replace("integer", "relational"), {"n_labels": 1}, "line 4: 'size' must be numeric"),
        (ARFF.replace("size", "first"), {"n_labels": 1}, "line 4: .* a new name"),
        (ARFF.replace("one'", "one"), {"n_labels": 1}, "line 6"),
        (ARFF, {"n_labels": 1}, "no rows"),
        ("", {"n_labels": 1}, "expected @relation"),
        (clus("a,a/b", "a@c"), {}, "line 5: the label 'c'"),
        (clus("a,a/b", "?"), {}, r"line 5: the label '\?'"),
        (clus("root/a,a/b,b/a", "a"), {}, "no cycle"),
    ],
)
def test_bad_files(write, text, options, message):
    with pytest.raises(ValueError, match=message):
        load_multilabel(write("a.arff", text), **options)


@pytest.mark.parametrize("gap", ["?", "-1e3"])
def test_plain_rows_read_like_those_that_need_the_tokenizer(write, gap):
    header = "@relation 'r: -C 1'\n@attribute y {1,0}\n@attribute x real\n@attribute c {2,1,b}\n@attribute s string\n"
    text = f"{header}@attribute d date yyyy\n@data\n% note\n1,{gap},b,?,1999\n\n0\t.5,, 1 2 2001,\r\n1,7,2,x,1970"
    text = text.replace("b,?", f"b,{gap}")
    plain, other = (load_multilabel(write("set.arff", text + end)) for end in ("", " % a comment"))
    for field in ("data", "target", "sample_weight"):
        assert_array_equal(plain[field], other[field], strict=True)
    assert_array_equal(plain.strings["s"], other.strings["s"])
    assert plain.data[1].tolist() == [0.5, 0, 1, 0, 978_307_200]
    with pytest.raises(ValueError, match="line 12: the label 'y'"):
        load_multilabel(write("set.arff", text.replace("\n1,7", "\n?,7")))
