"""The scripts in examples/, and the one that draws the docs' pictures."""

import os
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import structsparse as ss
import structsparse_ext as ext

ROOT = Path(__file__).parents[2]
matplotlib.use("Agg")


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(os.fspath, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        matplotlib.pyplot.close("all")
        return capsys.readouterr().out

    return run


def test_the_demo(example):
    printed = example("demo.py")
    assert f"instruction set: {ext.INSTRUCTION_SET}" in printed
    assert "dimension_free    0.2719   3.54x" in printed and "sampled upper     0.07772  1.01x" in printed
    assert "3 of 10: concave points, radius, texture" in printed
    assert "With 95% confidence, the error rate on new data is at most 0.227." in printed


def test_the_insurance_example(example):
    frequency, severity, balance = example("insurance.py").split("\n\n")
    assert "area[city]" in frequency and "car[van]" in severity and "colour" not in frequency + severity
    assert float(balance.split()[-1]) == pytest.approx(1, abs=0.05)


@pytest.fixture
def patients(rng):
    table = pd.DataFrame({"id": [f"P{k}" for k in range(200)], "tumour stage": rng.choice(["None", "II", None], 200)})
    table["age"] = rng.normal(60, 10, 200).round(1)
    years = rng.exponential(np.exp(-1.5 * (table["tumour stage"] == "II") - 0.08 * (table["age"] - 60)))
    table.loc[:2, "age"] = np.nan
    return table.assign(years=np.minimum(years, 2).round(4), died=(years < 2).astype(int))


def test_the_clinical_example(example, tmp_path, patients):
    patients.assign(remarks=np.nan).to_csv(tmp_path / "x.csv", index=False, encoding="utf-8-sig")
    clean = example("clinical.py", tmp_path / "x.csv", "years", "died", tmp_path / "p.png", "id")
    assert "197 of 200 rows" in clean and "tumour stage[<missing>]" in clean
    names = r"stage\[None\]", r"stage\[II\]", " age  "
    first, second, age = np.log([float(re.search(rf"{name} .* (\S+)\n", clean)[1]) for name in names])
    rows = patients[3:]
    columns = np.c_[rows["tumour stage"] == "II", rows["age"], rows["tumour stage"].isna()]
    unpenalized = ss.solve(columns, rows[["years", "died"]], ss.L1(), 0, loss="cox")
    assert [second - first, age] == pytest.approx(unpenalized.coef[:2], rel=0.1)
    assert (tmp_path / "p.png").stat().st_size > 5000


def test_the_clinical_example_keeps_a_patient_in_one_fold(example, tmp_path, patients, monkeypatch):
    calls = []
    fit = ss.GroupLassoCoxCV.fit
    monkeypatch.setattr(ss.GroupLassoCoxCV, "fit", lambda *given, **named: calls.append(named) or fit(*given, **named))
    visits = pd.concat([patients[3:]] * 2)
    visits.to_csv(tmp_path / "x.csv", index=False)
    printed = example("clinical.py", tmp_path / "x.csv", "years", "died", tmp_path / "p.png", "--row-groups", "id")
    assert calls[0]["row_groups"].tolist() == visits["id"].tolist() and "id[" not in printed


def test_the_clinical_example_refuses_a_column_of_censoring(example, tmp_path, patients):
    patients.assign(censored=1 - patients["died"]).to_csv(tmp_path / "x.csv", index=False)
    with pytest.raises(SystemExit, match="'censored', in which 1 may mean that there was no event"):
        example("clinical.py", tmp_path / "x.csv", "years", "censored", tmp_path / "p.png", "id", "died")


@pytest.mark.parametrize("arguments", [("clinical.py", "years", "died"), ("pathways.py", "died", "p.gmt")])
@pytest.mark.parametrize(("title", "separator"), [("", ";"), ("Trial 7\n\n", ","), ("Trial 7,,,,\n", ",")])
def test_a_file_of_another_form_ends_with_its_cause(arguments, title, separator, example, tmp_path, patients):
    (tmp_path / "x.csv").write_text(title + patients.to_csv(index=False, sep=separator))
    with pytest.raises(SystemExit, match=r"x\.csv.*(commas|header)"):
        example(arguments[0], tmp_path / "x.csv", *arguments[1:], tmp_path / "p.png", "id")


def test_a_comma_that_may_mark_thousands_is_refused(example, tmp_path, patients):
    patients.assign(cells=[f"{900 + k:,}" for k in range(200)]).to_csv(tmp_path / "x.csv", index=False)
    with pytest.raises(SystemExit, match=r"column 'cells' .* numbers as text"):
        example("clinical.py", tmp_path / "x.csv", "years", "died", tmp_path / "p.png", "id")


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_the_pathway_example(cuts, example, tmp_path, rng):
    table = pd.DataFrame(rng.standard_normal((120, 40)), columns=[f"G{j}" for j in range(40)])
    table["state"] = np.array(["ill", "well", "cured"])[np.digitize(table.iloc[:, 8:13].sum(axis=1), cuts)]
    table.iloc[0, -1] = table.iloc[1, 9] = np.nan
    table.rename(index="S{}".format).to_csv(tmp_path / "x.csv", index_label="sample")
    sets = ("\t".join([f"P{k}", "na", *(f"G{j}" for j in range(4 * k, 4 * k + 5))]) for k in range(6))
    (tmp_path / "p.gmt").write_text("\n".join(sets))
    printed = example("pathways.py", tmp_path / "x.csv", "state", tmp_path / "p.gmt", tmp_path / "p.png", "sample")
    assert "119 samples have a class; 1 missing" in printed
    assert re.findall(r"(P\d) +\S+ +selected", printed) == ["P2"]
    assert re.search(r"statistic\n +P2 +0.000245", printed)
    assert (tmp_path / "p.png").stat().st_size > 5000


def test_a_pathway_that_only_follows_age_is_lost_once_age_is_given(example, tmp_path, rng):
    age = rng.standard_normal(200)
    table = pd.DataFrame(rng.standard_normal((200, 24)), columns=[f"G{j}" for j in range(24)])
    table.iloc[:, :4] += age[:, None]
    risk = 2 * age + table.iloc[:, 8:12].sum(axis=1) + rng.logistic(size=200)
    table = table.assign(age=60 + 9 * age, sex=rng.choice(["f", "m"], 200), state=np.where(risk > 0, "ill", "well"))
    table.to_csv(tmp_path / "x.csv", index=False)
    sets = ("\t".join([f"P{k}", "na", *(f"G{j}" for j in range(4 * k, 4 * k + 4))]) for k in range(6))
    (tmp_path / "p.gmt").write_text("\n".join(sets))
    files = tmp_path / "x.csv", "state", tmp_path / "p.gmt", tmp_path / "p.png"
    sets = ss.Groups.from_gmt(files[2], uncovered="drop")
    assert ss.group_pvalues(table.iloc[:, :24], table["state"], sets, rng=0).pvalues[0] < 0.001
    printed = example("pathways.py", *files, "--covariates", "age", "sex")
    assert re.search(r"statistic\n +P2 +0.000245(.*\n)+ +P0 +0\.[5-9]", printed)
    assert re.findall(r"(P\d) +\S+ +selected", printed) == ["P2"]
    assert re.search(r"\n  age +\S+ +1 +age -0\.[12]", printed)


def test_every_picture_in_the_docs_is_drawn_by_the_script(tmp_path, monkeypatch):
    folder = ROOT / "docs" / "pictures"
    monkeypatch.setattr(sys, "argv", ["draw.py", str(tmp_path)])
    runpy.run_path(str(folder / "draw.py"), run_name="__main__")
    pages = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *folder.parent.rglob("*.md")])
    drawn = {file.name for file in tmp_path.iterdir()}
    assert drawn == {file.name for file in folder.glob("*.png")} == set(re.findall(r"pictures/([\w-]+\.png)", pages))
    for name in drawn:
        with Image.open(tmp_path / name) as new, Image.open(folder / name) as kept:
            assert new.size == kept.size and len(new.getcolors()) > 10
        assert (folder / name).stat().st_size < 40_000
