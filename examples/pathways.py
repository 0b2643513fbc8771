"""From an expression table and a .gmt file to stable pathways, with p-values.

Usage: pathways.py EXPRESSION.csv CLASS_COLUMN PATHWAYS.gmt PLOT.png [COLUMN_TO_IGNORE ...]   (a column for each gene)
"""

import sys

from spreadsheet import read_table

import structsparse as ss

file, label, gmt, picture, *ignored = sys.argv[1:]
table = read_table(file).drop(columns=ignored).dropna(subset=label)
y = table.pop(label)
X = table.fillna(table.median(numeric_only=True))
print(f"{len(X)} samples have a class; {table.isna().sum().sum()} missing values became their gene's median")

pathways = ss.Groups.from_gmt(gmt, weights="sqrt_size", uncovered="drop")
loss = "logistic" if y.nunique() == 2 else "multinomial"
stable = ss.stability_selection(X, y, pathways, loss=loss, standardize=True, rng=0)
print(stable, ss.group_pvalues(X, y, pathways, loss=loss, rng=0), sep="\n\n")
ss.plots.stability(stable).figure.savefig(picture)
