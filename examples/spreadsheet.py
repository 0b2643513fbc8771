"""The other examples' reader of CSV files."""

import csv
import io

import pandas as pd
from charset_normalizer import from_path


def read_table(file: str) -> pd.DataFrame:
    """Between semicolons a comma is a decimal mark. Elsewhere "1,234" stays text, which the fit refuses by name."""
    text = str(from_path(file, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()).strip("\r\n")
    separator = csv.Sniffer().sniff(io.StringIO(text, None).readline(), ",;\t|").delimiter
    options = {"sep": separator, "decimal": "," if separator == ";" else ".", "skipinitialspace": True}
    # "None" is a level in many clinical tables, so the missing cells are listed.
    missing = {"na_values": ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "."], "keep_default_na": False}
    table = pd.read_csv(io.StringIO(text, None), engine="python", index_col=False, **options, **missing)
    table = table.rename(columns=str.strip).replace(r"^\s+|\s+$", "", regex=True)
    return table.dropna(how="all").dropna(how="all", axis="columns")
