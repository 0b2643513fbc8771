"""What published .gmt files hold. `test_groups` has the ways to save one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import structsparse as ss
from twins import lists


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    file = tmp_path_factory.mktemp("gmt") / "sets.gmt"

    def save(text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return file

    return save


def test_empty_sets_are_skipped_with_one_warning(saved):
    with pytest.warns(UserWarning, match="empty sets are skipped, 2 in all: 'hollow', 'a'") as caught:
        groups = ss.Groups.from_gmt(saved("hollow\tna\t\t\na\t\na\t\tA\nb\t\tB\n"))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert lists(groups) == {"a": ["A"], "b": ["B"]}


def test_repeated_names_are_made_distinct_with_one_warning(saved):
    with pytest.warns(UserWarning, match=r"repeated set names .* 2 in all: 'a \(3\)', 'a \(4\)'") as caught:
        groups = ss.Groups.from_gmt(saved("a\t\tA\na\t\tB\na (2)\t\tC\na\t\tA\n"))
    assert len(caught) == 1
    assert lists(groups) == {"a": ["A"], "a (3)": ["B"], "a (2)": ["C"], "a (4)": ["A"]}


@pytest.mark.parametrize("member", ["virus, whole genome", "2,3-BPG", "A,1b", "A,nan", "A,", "#N/A", "A#1", '5" end'])
def test_other_commas_and_marks_belong_to_the_member(member, saved):
    assert lists(ss.Groups.from_gmt(saved(f"set #1,2\t#\t{member}\t{member},0.5\n"))) == {"set #1,2": [member]}


@pytest.mark.parametrize("name", ['"2,3-drug"-17', '"a" and "b"', 'from "a"'])
def test_quotes_around_a_part_belong_to_the_name(name, saved):
    assert lists(ss.Groups.from_gmt(saved(f'{name}\tna\t"A"\t"B ""b"""\n'))) == {name: ["A", 'B "b"']}


@given(
    names=st.lists(st.text("aZ-αβκЖéüßµ°®’細Ã½", min_size=1, max_size=6), min_size=1, max_size=4, unique=True),  # noqa: RUF001
    members=st.lists(st.text("ABCXYZ0189", min_size=3, max_size=6), min_size=1, max_size=30, unique=True),
    about=st.sampled_from(["", "na", "http://example.org/?a=%20|||$$", "charset=latin-1"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_is_never_taken_for_another_encoding(names, members, about, encoding, saved):
    text = "".join("\t".join([name, about, *members]) + "\n" for name in names)
    assert lists(ss.Groups.from_gmt(saved(text, encoding))) == dict.fromkeys(names, members)


def test_a_named_encoding(saved):
    assert ss.Groups.from_gmt(saved("ответ\t\tA\n", "cp1251"), encoding="cp1251").names == ("ответ",)
    assert ss.SparseGroups.from_gmt(saved("é\t\tA\n", "utf-16-le"), 0.5, encoding="utf-16-le").names == ("é",)
    assert ss.Groups.from_gmt(saved("é\t\tA\n", "utf-8-sig"), encoding="utf-8").names == ("é",)
    with pytest.raises(ValueError, match="byte order mark"):
        ss.Groups.from_gmt(saved("a\t\tA\n", "utf-16-le"))
    with pytest.raises(ValueError, match="line 3 is not in the encoding 'utf-8'"):
        ss.Groups.from_gmt(saved("a\t\tA\rb\t\tA\ré\t\tA\r", "cp1252"), encoding="utf-8")
    with pytest.raises(ValueError, match="encoding must name"):
        ss.Groups.from_gmt(saved("a\t\tA\n"), encoding="gzip")


@pytest.mark.parametrize("read", [ss.Groups.from_gmt, lambda file: ss.SparseGroups.from_gmt(file, 0.1)])
def test_members_match_across_case(read, saved, rng):
    X = pd.DataFrame(rng.standard_normal((60, 4)), columns=["Ccc3", "Aaa1", "C3", "Bbb2"])
    groups = read(saved("signal\t\tAAA1\tBBB2\nnoise\t\tCCC3\tC3\n"))
    with pytest.warns(UserWarning, match="3 of the 4 members .* only in case.*'AAA1' to 'Aaa1'") as caught:
        fit = ss.solve(X, X["Aaa1"] + X["Bbb2"], groups, 0.2)
    assert len(caught) == 1
    assert lists(fit.structure) == {"signal": [1, 3], "noise": [0, 2]} and fit.selected_names == ["signal"]


@pytest.mark.parametrize(("members", "columns"), [("DL\tA", ["Dl", "dl", "A"]), ("DL\tdl\tA", ["dl", "B", "A"])])
def test_an_ambiguous_case_is_not_matched(members, columns, saved):
    with pytest.warns(UserWarning, match="'DL' would match but for case, which is ambiguous"):
        groups = ss.Groups.from_gmt(saved(f"set\t\t{members}\n"), uncovered="drop", columns=columns)
    assert [columns[j] for j in groups.members[0]] == members.split("\t")[1:]


def test_names_written_in_code_keep_their_case():
    with pytest.raises(ValueError, match="'A' would match but for case"):
        ss.hs_norms(pd.DataFrame(np.eye(2), columns=["a", "b"]), ss.Groups({"g": ["A"]}))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_quoted_description_may_hold_line_breaks(end, saved):
    text = 'a\t"one\n\n""two""\n# three"\tA\tB\nb\t"open\tC\nc\tshut"\tD\n'.replace("\n", end)
    assert lists(ss.Groups.from_gmt(saved(text))) == {"a": ["A", "B"], "b": ["C"], "c": ["D"]}
    with pytest.raises(ValueError, match="line 7 has no tabs"):
        ss.Groups.from_gmt(saved(text + "stray"))


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((60, 6)), columns=["age", "A", "B", "C", "stray", "noise"])
    table["site"] = rng.choice(["north", "south", "west"], 60)
    return table, table["age"] + table["A"] + (table["site"] == "west") + rng.standard_normal(60)


@pytest.mark.parametrize("uncovered", ["drop", "singletons", "unpenalized"])
@pytest.mark.parametrize(("kind", "ratio"), [(ss.Groups, ()), (ss.SumOfGroups, ()), (ss.SparseGroups, (0.5,))])
def test_covariates_are_fitted_by_least_squares_when_no_set_enters(kind, ratio, uncovered, saved, cohort):
    table, y = cohort
    file = saved("p\tna\tA\tB\tC\nage\tna\tB\tnoise\n")
    sets = kind.from_gmt(file, *ratio, uncovered=uncovered, covariates=["age", "site", "C"])
    model = ss.GroupLasso(sets, alpha=100).fit(table, y)
    free = pd.get_dummies(table[["age", "site", "C", *["stray"] * (uncovered == "unpenalized")]]).to_numpy(float)
    np.testing.assert_allclose(model.predict(table), free @ np.linalg.lstsq(free, y, rcond=None)[0], atol=1e-6)
    assert model.selected_groups_[-3:] == ["column age", "site", "C"]
    assert model.structure_.weights[:2].tolist() == [2**0.5] * 2


def test_a_covariate_that_is_no_column_is_an_error(saved, cohort):
    file = saved("p\tna\tA\tB\n")
    with pytest.raises(ValueError, match=r"covariates must each name one column of X.*'Age'"):
        ss.Groups.from_gmt(file, uncovered="drop", covariates=["Age", "site"], columns=cohort[0])
    assert ss.Groups.from_gmt(file, covariates="age", columns=["B", "age", "A"]).names == ("p", "age")
    assert ss.Groups.from_gmt(file, covariates="age") != ss.Groups.from_gmt(file)
