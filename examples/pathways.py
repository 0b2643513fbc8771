"""From an expression table and a .gmt file to stable pathways, with p-values.

Usage: pathways.py EXPRESSION.csv CLASS_COLUMN PATHWAYS.gmt PLOT.png [COLUMN_TO_IGNORE ...]   (a column for each gene)
"""

import sys
import warnings

import pandas as pd

import structsparse as ss


def analyse(table: pd.DataFrame, label: str, gmt: str, picture: str) -> None:
    genes = table.dropna(subset=label)
    y = genes.pop(label).astype("category")
    genes = genes.dropna(axis="columns", how="all")
    X = genes.fillna(genes.median(numeric_only=True))
    print(f"{len(X)} samples have a class; {genes.isna().sum().sum()} missing values became their gene's median")

    pathways = ss.Groups.from_gmt(gmt, uncovered="drop")
    stable = ss.stability_selection(X, y, pathways, loss="logistic" if y.nunique() == 2 else "multinomial", rng=0)
    print(stable, ss.group_pvalues(X, y, pathways, rng=0), sep="\n\n")
    ss.plots.stability(stable).figure.savefig(picture)


if __name__ == "__main__":
    file, label, gmt, picture, *ignored = sys.argv[1:]
    warnings.simplefilter("error", pd.errors.ParserWarning)  # rows that are longer than the header
    try:
        table = pd.read_csv(file, index_col=False, skipinitialspace=True)
        if lacking := [name for name in (label, *ignored) if name not in table]:
            raise ValueError(f"its first line, cut at the commas, has no column {lacking[0]!r}")
        analyse(table.drop(columns=ignored), label, gmt, picture)
    except (OSError, ValueError, pd.errors.ParserWarning) as error:
        sys.exit(f"{file}: {error}")
