"""From a clinical table with factors to a Cox model and its summary.

Usage: clinical.py TABLE.csv TIME_COLUMN EVENT_COLUMN PLOT.png [COLUMN_TO_IGNORE ...]   (1 is an event, 0 is censored)
"""

import sys

from spreadsheet import read_table

import structsparse as ss

file, time, event, picture, *ignored = sys.argv[1:]
table = read_table(file).drop(columns=ignored)
complete = table.dropna(subset=[time, event, *table.select_dtypes("number")])  # a factor's missing cells are a level
print(f"{len(complete)} of {len(table)} rows have all their numbers")

model = ss.GroupLassoCoxCV(weights="sqrt_size", standardize=True, scoring="neg_deviance")
model.fit(complete.drop(columns=[time, event]), complete[[time, event]])
print(model.summary())
ss.plots.summary(model).figure.savefig(picture)
