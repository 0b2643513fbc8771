"""From an expression table and a .gmt file to the pathways that matter, given covariates such as age and sex.

Usage: pathways.py EXPRESSION.csv CLASS_COLUMN PATHWAYS.gmt PLOT.png [COLUMN_TO_IGNORE ...] [--covariates COLUMN ...]
"""

import argparse
import sys
import warnings

import pandas as pd

import structsparse as ss


def analyse(table: pd.DataFrame, label: str, covariates: list[str], gmt: str, picture: str) -> None:
    table = table.dropna(subset=[label, *covariates])
    y = table[label].astype("category")
    genes = table.drop(columns=[label, *covariates]).dropna(axis="columns", how="all")
    complete = "a class and the covariates" if covariates else "a class"
    print(f"{len(y)} samples have {complete}; {genes.isna().sum().sum()} missing values became their gene's median")
    genes = genes.fillna(genes.median(numeric_only=True))
    X = genes.join(table[covariates])

    # The covariates are in every fit, so a pathway enters only for what it adds to them.
    pathways = ss.Groups.from_gmt(gmt, uncovered="drop", covariates=covariates)
    model = ss.GroupLassoClassifierCV(pathways, rule="1se").fit(X, y)
    stable = ss.stability_selection(X, y, pathways, loss="logistic" if y.nunique() == 2 else "multinomial", rng=0)
    print(model.summary().by_group(), stable, sep="\n\n", end="\n\n")
    ss.plots.stability(stable).figure.savefig(picture)

    if covariates and y.nunique() > 2:
        print("There are no p-values: a test given covariates needs two classes.")
        return
    sets = ss.Groups.from_gmt(gmt, uncovered="drop")
    print(ss.group_pvalues(genes, y, sets, covariates=table[covariates] if covariates else None, rng=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "file", "label", "gmt", "picture":
        parser.add_argument(name)
    parser.add_argument("ignored", nargs="*", help="columns that are neither genes nor covariates")
    parser.add_argument("--covariates", nargs="+", default=[], help="columns of numbers or text to adjust for")
    given = parser.parse_args()
    warnings.simplefilter("error", pd.errors.ParserWarning)  # rows that are longer than the header
    try:
        table = pd.read_csv(given.file, index_col=False, skipinitialspace=True)
        if lacking := [name for name in (given.label, *given.ignored, *given.covariates) if name not in table]:
            raise ValueError(f"its first line, cut at the commas, has no column {lacking[0]!r}")
        analyse(table.drop(columns=given.ignored), given.label, given.covariates, given.gmt, given.picture)
    except (OSError, ValueError, pd.errors.ParserWarning) as error:
        sys.exit(f"{given.file}: {error}")
