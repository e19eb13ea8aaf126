"""Readers, on tiny files written here, and generators."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from structkit import datasets

RANKING = "x,y,ranking\n0.5,-1,b>c>a\n2,3.25,a>b>c\n4,5,c>b>a\n"
SAME_TABLE = {
    "plain": RANKING,
    "crlf": RANKING.replace("\n", "\r\n"),
    "bom": "\ufeff" + RANKING,
    "semicolons": RANKING.replace(",", ";"),
    "decimal comma": RANKING.replace(",", ";").replace(".", ","),
    "tabs": RANKING.replace(",", "\t"),
    "tabs and decimal comma": RANKING.replace(",", "\t").replace(".", ","),
    "spaces": RANKING.replace(",", "  "),
    "padded": RANKING.replace(",", " , ").replace(">", " > "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in RANKING.splitlines()),
    "title": "Export of 2020\n\n" + RANKING,
    "padded title": "Export,,\n,,\n" + RANKING,
    "units": RANKING.replace("ranking\n", "ranking\nkg,m,best first\n"),
    "blank rows": RANKING.replace("\n", "\n\n") + ",,\n",
    "comment": RANKING + "# checked, 3 rows\n",
    "trailing separator": RANKING.replace("\n", ",\n"),
    "index": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(RANKING.splitlines())),
    "index, read and written again": "".join(
        f"{i - 1 if i else 'Unnamed: 0'},{line}\n" for i, line in enumerate(RANKING.splitlines())
    ),
    "minus sign": RANKING.replace("-", "\N{MINUS SIGN}"),
    "title with a year": "Export,2020,\n" + RANKING,
    "ordering first": "ranking,x,y\nb>c>a,0.5,-1\na>b>c,2,3.25\nc>b>a,4,5\n",
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_table_forms_read_alike(write, form):
    read = datasets.load_label_ranking(write("r.txt", SAME_TABLE[form]))
    assert_array_equal(read.data, [[0.5, -1], [2, 3.25], [4, 5]])
    assert_array_equal(read.target, [[3, 1, 2], [1, 2, 3], [3, 2, 1]])
    assert (read.feature_names, read.target_names) == (["x", "y"], ["a", "b", "c"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5", "#N/A", "line 2: column 1 has '#N/A'"),
        ("0.5", "", "line 2: column 1 has ''"),
        ("3.25", "inf", "line 3: column 2 has 'inf'"),
        ("3.25", '"3,250"', "line 3: column 2 has '3,250'"),
        ("0.5,", "", "line 2: found 2 columns"),
        ("3.25", "3,25", "line 3: found 4 columns"),
        ("a>b>c", "a>b>a", "line 3: .* each label once"),
        ("a>b>c", "A>b>c", "line 3: .* only in case"),
        ("a>b>c", "n/a", "line 3: column 3 has 'n/a', but must be an ordering"),
        ("a>b>c", "a>b>c\0", "line 3: .* each label once"),
        ("a>b>c", '"a>b\n>c"', "line 3: a quote is not closed"),
        ("0.5,-1", "n/a,n/a", "line 2: column 1 has 'n/a'"),
        (">", "", "line 2: .* an ordering"),
        (RANKING, "x,y,ranking\n", "no rows"),
        (RANKING, "", "no rows"),
    ],
)
def test_damaged_tables_name_the_line(write, old, new, message):
    with pytest.raises(ValueError, match=message):
        datasets.load_label_ranking(write("r.txt", RANKING.replace(old, new)))


@pytest.mark.parametrize("delimiter", ";\t")
@pytest.mark.parametrize(("mark", "other"), [",.", ".,"])
def test_a_mark_before_three_digits_needs_another_number_to_explain_it(write, delimiter, mark, other):
    def read(second):
        text = f"1{mark}200;St. Paul>Rome\n{second};Rome>St. Paul\n"
        return datasets.load_label_ranking(write("r.txt", text.replace(";", delimiter))).data

    assert_array_equal(read(f"0{mark}125"), [[1.2], [0.125]])
    for second in ("950", f"52{mark}000", f"8{other}5"):
        with pytest.raises(ValueError, match=f"line 1: column 1 has '1{mark}200'.* thousands"):
            read(second)


@pytest.mark.parametrize("header", ["0,1,ranking", "0,1,2", "age,income>50k,ranking"])
def test_headers_that_look_like_data(write, header):
    read = datasets.load_label_ranking(write("r.txt", f"{header}\n0,1,a>b\n45,0,b>a\n"))
    assert (read.feature_names, read.data.tolist()) == (header.split(",")[:2], [[0, 1], [45, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('"age" "ranking"\n"1" 31 "a>b"\n"2" 45 "b>a"\n', "row names"),
        ("x,y,ranking\n1,200,3,400,a>b\n", "too few names"),
        ("0,1,a\n2,3,b>a\n", "ranks only 'a'"),
    ],
)
def test_ambiguous_headers_are_refused(write, text, message):
    with pytest.raises(ValueError, match=message):
        datasets.load_label_ranking(write("r.txt", text))


def test_damaged_gzip_names_the_file(write):
    path = write("r.gz", "".join(f"{i},{i * i},a>b\n" for i in range(500)))
    whole = path.read_bytes()
    for damaged in (whole[:50], whole[:20] + b"\xff" * 20 + whole[40:], whole[:-8] + bytes(8), b"text"):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"r\.gz cannot be read"):
            datasets.load_label_ranking(path)


def test_other_encodings_are_refused(write):
    with pytest.raises(ValueError, match="UTF-8"):
        datasets.load_label_ranking(write("r.txt", RANKING, "utf-16"))


def test_partial_and_tied_orderings(write):
    read = datasets.load_label_ranking(write("r.txt", "1,L10>L2\n2,L2=L10>L1\n"))
    assert read.target_names == ["L1", "L2", "L10"]
    assert_array_equal(read.target, [[np.nan, 2, 1], [3, 1, 1]])


def test_usps(write):
    pixels = np.linspace(-1, 1, 256).round(3)
    lines = [f"{digit} {' '.join(map(str, sign * pixels))} \n" for digit, sign in (("6.0000", 1), ("9", -1))]
    read = datasets.load_usps(write("zip.gz", "".join(lines)))
    assert_array_equal(read.target, [6, 9])
    assert_array_equal(read.images[1, 1], -pixels[16:32])
    with pytest.raises(ValueError, match="expected 257 columns"):
        datasets.load_usps(write("short", "1 0 0\n"))


def test_wine_columns_are_found_by_name(write):
    row = list(map(str, [*range(20, 31), 5]))
    plain = datasets.load_wine_quality(write("w.csv", ",".join(row)))
    header = [name.replace(" ", "_").upper() for name in [*plain.feature_names, "quality"]]
    named = datasets.load_wine_quality(write("w.csv", f"{';'.join(header[::-1])};type\n{';'.join(row[::-1])};red"))
    for read in (plain, named):
        assert_array_equal(read.data, [range(20, 31)])
        assert_array_equal(read.target, [5])


def test_ocr(write):
    heads = ["1 c 2 1 1 0", "2 a -1 1 2 0", "3 t -1 2 1 7"]
    lines = ["\t".join([*head.split(), *[str(i % 2)] * 128]) + "\t\n" for i, head in enumerate(heads)]
    read = datasets.load_ocr(write("letter.data.gz", "".join(lines)))
    assert (list(read.target), list(read.words), list(read.folds)) == ([["c", "a"], ["t"]], ["ca", "t"], [0, 7])
    assert_array_equal(read.data[0], np.repeat([[0], [1]], 128, axis=1))
    with pytest.raises(ValueError, match=r"line 1: .* keep words whole"):
        datasets.load_ocr(write("cut", lines[0] + lines[2]))


def test_connectomes_match_columns_and_labels_by_name(write):
    file = write("train_FNC.csv", "FNC3,FNC2,FNC1,Id\n0.3,0.2,0.1,7\n0,0,0,5\n")
    assert datasets.load_connectomes(file).target is None
    write("train_labels.csv", "Id,Class\n5,0\n7,1\n")
    read = datasets.load_connectomes(file.parent)
    assert_array_equal(read.data[0], [[1, 0.1, 0.2], [0.1, 1, 0.3], [0.2, 0.3, 1]])
    assert_array_equal(read.target, [1, 0])
    noted = datasets.load_connectomes(write("noted.csv", "Id,FNC1,FNC2,FNC3,note\n7,0.1,0.2,0.3,checked\n"))
    assert_array_equal(noted.data, read.data[:1])
    with pytest.raises(ValueError, match="line 2: 2 columns beside the id"):
        datasets.load_connectomes(write("short.csv", "Id,FNC1,FNC2\n7,0.1,0.2\n"))


def test_movielens(write):
    write("u.user", "1|24|M|writer|85711\n2|53|f|Writer|T8H1N\n")
    write("u.genre", "Drama|0|\nWar|1|\n\n")
    write("u.item", "1|Café, Le (1995)|01-Jan-1995||x|1|0\n4|unknown||||0|1\n", "latin-1")
    write("ua.test", "2\t1\t2\t0\n")
    folder = write("u.data", "1\t4\t5\t0\n2\t1\t2\t0\n").parent
    read = datasets.load_movielens(folder, split="ua")
    assert read.feature_names == ["age", "gender=F", "gender=M", "occupation=writer"]
    assert read.target_names == ["Café, Le (1995)", "unknown"]
    assert_array_equal(read.data, [[24, 0, 1, 1], [53, 1, 0, 1]])
    assert_array_equal(read.target.toarray(), [[0, 5], [0, 0]])
    assert read.target.nnz == 1
    assert_array_equal(read.test_target.toarray(), [[0, 0], [2, 0]])
    write("u.item", "1|Café|||x|1|0\n4|unknown||||0|1\n", "utf-8-sig")
    assert datasets.load_movielens(folder, encoding="utf-8-sig").target_names[0] == "Café"
    with pytest.raises(ValueError, match=r"u\.item, line 1: column 1"):
        datasets.load_movielens(folder)
    write("u.item", "1|Heat|||x|1|0\n4|unknown||||0|1\n")
    for rows, message in (("1\t4\t5\t0\n1\t4\t3\t0\n", "line 2: .* not rated"), ("1\t3\t5\t0\n", "an id that is in")):
        write("u.data", rows)
        with pytest.raises(ValueError, match=message):
            datasets.load_movielens(folder)


CONLLU = """# text = don't go
1-2 don't _ _ _ _ _ _ _ _
1 do do AUX VBP _ 3 aux _ _
2 n't not PART RB _ 3 advmod _ _
3 go go VERB VB _ 0 root _ _
3.1 x x X X _ _ _ _ _

1 # # SYM NN _ _ root _ _""".replace(" ", "\t")


def test_conllu(write):
    read = datasets.load_conllu(write("a.conllu", CONLLU))
    assert list(read.data) == [["do", "n't", "go"], ["#"]]
    assert list(read.target) == [["AUX", "PART", "VERB"], ["SYM"]]
    assert list(read.heads) == [[3, 3, 0], [None]]
    for old, new, message in (("\t", " ", "line 2: .* tabs"), ("\n\n", "\n", "line 7: expected word 4")):
        with pytest.raises(ValueError, match=message):
            datasets.load_conllu(write("a.conllu", CONLLU.replace(old, new)))


def test_cmudict(write):
    text = ";;; old comment\nREAD  R IY1 D\nread(2)\tr eh1 d # past\n\n#hash HH AE1 SH\n"
    read = datasets.load_cmudict(write("d", text))
    assert list(read.data) == ["read", "read", "#hash"]
    assert read.target[1] == ["R", "EH1", "D"]
    assert datasets.load_cmudict(write("d", text), stress=False).target[1] == ["R", "EH", "D"]
    with pytest.raises(ValueError, match="line 1: 'dictionary' is not a phone"):
        datasets.load_cmudict(write("d", "My dictionary\n" + text))


def test_label_distributions(tmp_path, write):
    savemat(tmp_path / "a.mat", {"features": np.eye(2), "labels": [[0.3333, 0.6666], [1, 0]]})
    assert_allclose(datasets.load_label_distributions(tmp_path / "a.mat").target, [[1 / 3, 2 / 3], [1, 0]])
    shares = np.random.default_rng(0).dirichlet(np.ones(18), 50)
    for digits in (2, 3):
        savemat(tmp_path / "a.mat", {"features": np.ones((50, 2)), "labels": shares.round(digits)})
        assert_allclose(datasets.load_label_distributions(tmp_path / "a.mat").target, shares, atol=2 * 10**-digits)
    savemat(tmp_path / "a.mat", {"features": np.eye(2), "labels": [[0.5, 0.5], [1, 1]]})
    with pytest.raises(ValueError, match="Row 1"):
        datasets.load_label_distributions(tmp_path / "a.mat")
    with pytest.raises(ValueError, match="not a MATLAB file"):
        datasets.load_label_distributions(write("b.mat", "1,2\n"))


@pytest.mark.parametrize("n_features", [2, 100])
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (datasets.make_multilabel, {}),
        (datasets.make_rankings, {}),
        (datasets.make_ratings, {"density": 1}),
        (datasets.make_sequences, {"n_labels": 2}),
    ],
)
def test_generators_are_seeded_learnable_and_nonlinear(make, options, n_features):
    X, Y = make(700, n_features, **options)
    assert_array_equal(make(700, n_features, **options)[1], Y)
    assert not np.array_equal(make(700, n_features, random_state=1, **options)[1], Y)
    Y = Y - Y[:500].mean(axis=0)
    kernel, linear = (
        np.mean((model.fit(X[:500], Y[:500]).predict(X[500:]) - Y[500:]) ** 2)
        for model in (KernelRidge(kernel="rbf", alpha=0.5), Ridge(100))
    )
    assert kernel < 0.7 * linear


def test_sparse_ratings_hold_the_rated_entries():
    ratings, compressed = (datasets.make_ratings(sparse_output=flag)[1] for flag in (False, True))
    assert_array_equal(compressed.toarray(), np.nan_to_num(ratings))
    assert compressed.nnz == np.isfinite(ratings).sum()
