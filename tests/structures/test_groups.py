"""Groups in the forms that people have them."""

import copy
import gzip
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import structsparse as ss
import twins
from twins import lists


@pytest.mark.parametrize("wrap", [list, tuple, np.array, pd.Series, pd.Categorical, pl.Series, pd.Index])
@pytest.mark.parametrize("labels", [["b", "a", "b", "c"], [7, -2, 7, 30], [0.5, 0.25, 0.5, 2.0]])
def test_labels_are_sorted(labels, wrap):
    assert lists(ss.Groups(wrap(labels))) == {labels[1]: [1], labels[0]: [0, 2], labels[3]: [3]}


def test_weights():
    labels = ["b", "a", "b", "c"]
    assert list(ss.Groups(labels, {"c": 3, "a": 2}).weights) == [2, 1, 3]
    assert list(ss.Groups(labels, pd.Series({"c": 3, "a": 2, "b": 5})).weights) == [2, 5, 3]
    assert_allclose(ss.Groups(labels, "sqrt_size").weights, [1, 2**0.5, 1])


def test_from_sizes_and_prefixes():
    assert lists(ss.Groups.from_sizes([2, 1])) == {0: [0, 1], 1: [2]}
    columns = ["hot__size_s", "hot__size_x_l", "age", "spline__home_town_sp_0", "home_owner_yes"]
    assert lists(ss.Groups.from_prefixes(columns)) == {"size": [0, 1], "age": [2], "home": [3, 4]}
    known = ["size", "home", "home_town"]
    assert lists(ss.Groups.from_prefixes(columns, prefixes=known)) == {
        "size": [0, 1],
        "age": [2],
        "home_town": [3],
        "home": [4],
    }


@pytest.mark.parametrize(
    ("policy", "names", "norm"),
    [("singletons", ("g", 1, 3), 8), ("unpenalized", ("g", "unpenalized"), 5), ("drop", ("g",), np.inf)],
)
def test_uncovered_columns(policy, names, norm):
    groups = ss.Groups({"g": [0, 2]}, uncovered=policy)
    assert groups.for_columns(4).names == names
    assert_allclose(ss.norm([3, 1, 4, 2], groups), norm)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_names_are_matched_when_used(frame, rng):
    X = frame({name: rng.standard_normal(20) for name in "abc"})
    groups = ss.Groups({"first": ["c", "a", "x"], "second": ["b", "y"], "gone": ["x"]}, "sqrt_size")
    with pytest.warns(UserWarning, match="2 of the 5 members.*1 of the groups empty") as caught:
        fit = ss.solve(X, X["b"], groups, 0.1)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert lists(fit.structure) == {"first": [2, 0], "second": [1], "gone": []}
    assert fit.selected_names == ["second"]
    with pytest.raises(ValueError, match="same order"):
        fit.predict(X[["b", "a", "c"]])
    with pytest.raises(ValueError, match=r"Members: 'A'.*Columns: 'a'"):
        ss.hs_norms(X, ss.Groups({"g": ["A", "B"]}))
    with pytest.raises(ValueError, match="in no group: 'b', 'c'"):
        ss.hs_norms(X, ss.Groups({"g": ["a"]}))
    with pytest.raises(ValueError, match="no column names"):
        ss.hs_norms(np.eye(3), groups)


@pytest.mark.parametrize("kind", twins.KINDS)
def test_structures_are_immutable_values(kind, rng):
    structure, other, z = (
        twins.make_case(kind, 6, rng).structure,
        ss.Groups([0, 0, 1, 1, 2, 3]),
        rng.standard_normal(6),
    )
    value = ss.dual_norm(z, structure)
    for twin in (pickle.loads(pickle.dumps(structure)), copy.deepcopy(structure)):
        assert twin == structure != other and hash(twin) == hash(structure) and ss.dual_norm(z, twin) == value
    with pytest.raises(AttributeError, match="immutable"):
        structure.weights = None


def test_a_structure_does_not_alias_its_arguments():
    weights = np.ones(2)
    structure = ss.L1(weights)
    weights[0] = 5
    assert_allclose(ss.norm([1, 1], structure), 2)


CLEAN = "réponse\tabout it\tA\tB\nsecond\tna\tB\tC\tD\n"
VARIANTS = {
    "clean": CLEAN.encode(),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "trailing tabs": CLEAN.replace("\n", "\t\t\n").encode(),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n \n\t\t\n")).encode(),
    "quoted": '"réponse"\t"about\t""it"""\t"A"\t"B"\nsecond\tna\t B \t"C"\tD'.encode(),
    "stray quote": CLEAN.replace("about", '"about').encode(),
    "no description": CLEAN.replace("about it", "").encode(),
    "repeated member": CLEAN.replace("D", "D\tB").encode(),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "two files joined": b"".join(line.encode("utf-8-sig") for line in CLEAN.splitlines(True)),
    "comments": ('#name\tabout\tgenes\n # no tabs\n"# saved, by a spreadsheet"\t\t\n' + CLEAN + "#").encode(),
    "weights": CLEAN.replace("\tB", "\tB,0.87").replace("C", "C, -1e-3\tC,1").replace("D", "D,.5\t,1.0").encode(),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_gmt_variants(variant, tmp_path):
    (tmp_path / "sets.gmt").write_bytes(VARIANTS[variant])
    assert lists(ss.Groups.from_gmt(tmp_path / "sets.gmt")) == {
        "réponse": ["A", "B"],
        "second": ["B", "C", "D"],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\t\tA\n\n\t\tB\n", "line 3 has no set name"),
        (b"a\t\tA\nb,na,B\n", "line 2 has no tabs"),
        (b"a\tA\n", "line 1.*no members"),
        (b"\n", "empty"),
        (b"a\t\tA\nb\t\t\x81\n", "is not UTF-8.*encoding="),
        (gzip.compress(b"a\t\tA\n" * 9)[:-9], "damaged"),
        (gzip.compress(bytes(10**6)), "limit"),
    ],
    ids=range(7),
)
def test_gmt_errors(content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(ss.limits, "GMT_BYTES", 10**5)
    (tmp_path / "sets.gmt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        ss.Groups.from_gmt(tmp_path / "sets.gmt")


@pytest.mark.parametrize(
    ("weights", "plain", "default"),
    [
        (None, [1, 1, 1], [2, 3**0.5, 1]),
        ({"a": 0}, [0, 1, 1], [0, 3**0.5, 1]),
        ({"b": 1}, [1, 1, 1], [2, 1, 1]),
        (1, [1, 1, 1], [1, 1, 1]),
        ([1, 1, 1], [1, 1, 1], [1, 1, 1]),
        ((2, {"a": 0}), [0, 2, 2], [0, 2, 2]),
    ],
)
def test_only_groups_that_were_given_no_weight_get_the_default(weights, plain, default):
    labels = list("aaaabbbc")
    for groups in ss.Groups(labels, weights), ss.SumOfGroups(labels, weights), ss.SparseGroups(labels, 0.5, weights):
        assert groups.weights.tolist() == plain
        assert groups._with_default_weights().weights == pytest.approx(default)
