"""From an expression table and a .gmt file to the pathways that predict a label.

Usage: pathways.py EXPRESSION.csv LABEL_COLUMN PATHWAYS.gmt PLOT.png   (one row per sample, one column per gene)
"""

import sys

import pandas as pd

import structsparse as ss

table, label, gmt, picture = sys.argv[1:]
X = pd.read_csv(table)
y = X.pop(label)

pathways = ss.Groups.from_gmt(gmt, weights="sqrt_size", uncovered="drop")
model = ss.GroupLassoClassifierCV(pathways, standardize=True, rule="1se").fit(X, y)
print(*model.selected_groups_, sep="\n")

path = ss.path(X, y, model.structure_, loss="logistic", standardize=True)
ss.plots.path(path).figure.savefig(picture)
