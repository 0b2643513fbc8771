"""From a clinical table with factors to a Cox model and its summary.

Usage: clinical.py TABLE.csv TIME_COLUMN EVENT_COLUMN PLOT.png [COLUMN_TO_IGNORE ...]   (1 is an event, 0 is censored)
"""

import sys
import warnings

import pandas as pd

import structsparse as ss

# pandas' own list of missing cells has "None", which is a level in many clinical tables.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"]


def analyse(table: pd.DataFrame, time: str, event: str, picture: str) -> None:
    table = table.drop(columns=table.columns[table.isna().all()].difference([time, event]))
    complete = table.dropna(subset=[time, event, *table.select_dtypes("number")])  # a factor's gaps are a level
    print(f"{len(complete)} of {len(table)} rows have all their numbers")
    y = ss.Survival(complete[time], complete[event])
    model = ss.GroupLassoCoxCV().fit(complete.drop(columns=[time, event]), y)
    print(model.summary())
    ss.plots.summary(model).figure.savefig(picture)


if __name__ == "__main__":
    file, time, event, picture, *ignored = sys.argv[1:]
    warnings.simplefilter("error", pd.errors.ParserWarning)  # rows that are longer than the header
    try:
        table = pd.read_csv(file, index_col=False, skipinitialspace=True, na_values=MISSING, keep_default_na=False)
        if lacking := [name for name in (time, event, *ignored) if name not in table]:
            raise ValueError(f"its first line, cut at the commas, has no column {lacking[0]!r}")
        analyse(table.drop(columns=ignored), time, event, picture)
    except (OSError, ValueError, pd.errors.ParserWarning) as error:
        sys.exit(f"{file}: {error}")
