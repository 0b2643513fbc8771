"""From a clinical table with factors to a Cox model and its summary."""

import argparse
import sys
import warnings

import pandas as pd

import structsparse as ss

# pandas' own list of missing cells has "None", which is a level in many clinical tables.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"]


def analyse(table: pd.DataFrame, time: str, event: str, patient: str | None, picture: str) -> None:
    roles = [time, event] if patient is None else [time, event, patient]
    table = table.drop(columns=table.columns[table.isna().all()].difference(roles))
    complete = table.dropna(subset=[*roles, *table.select_dtypes("number")])  # a factor's gaps are a level
    print(f"{len(complete)} of {len(table)} rows have all their numbers")
    y = ss.Survival(complete[time], complete[event])
    model = ss.GroupLassoCoxCV().fit(complete.drop(columns=roles), y, row_groups=complete.get(patient))
    print(model.summary())
    ss.plots.summary(model).figure.savefig(picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="a CSV file")
    parser.add_argument("time", help="the column of times")
    parser.add_argument("event", help="the column with 1 for an event and 0 for a censored time")
    parser.add_argument("picture", help="the plot to write")
    parser.add_argument("ignored", nargs="*", default=[], help="columns to leave out")
    parser.add_argument("--row-groups", help="the column that names each row's patient, if one has several rows")
    given = parser.parse_intermixed_args()
    warnings.simplefilter("error", pd.errors.ParserWarning)  # rows that are longer than the header
    try:
        table = pd.read_csv(
            given.file, index_col=False, skipinitialspace=True, na_values=MISSING, keep_default_na=False
        )
        named = given.time, given.event, given.row_groups, *given.ignored
        if lacking := [name for name in named if name is not None and name not in table]:
            raise ValueError(f"its first line, cut at the commas, has no column {lacking[0]!r}")
        ignored = [name for name in given.ignored if name != given.row_groups]
        analyse(table.drop(columns=ignored), given.time, given.event, given.row_groups, given.picture)
    except (OSError, ValueError, pd.errors.ParserWarning) as error:
        sys.exit(f"{given.file}: {error}")
