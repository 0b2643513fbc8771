"""A column whose name says that 1 may be a censored time is never taken for the event."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import structsparse as ss

TIME = np.arange(1.0, 13)
CENSORED = np.arange(12) % 3 == 0


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("name", ["censored", "Censor", "cens", "os_cen", "CNSR", "rightCensored", "is alive"])
def test_it_is_refused_until_it_is_renamed(name, library):
    table = library({"time": TIME, name: CENSORED.astype(int)})
    repair = rf"column '{name}'.*\(column == 0\).rename\('event'\)"
    with pytest.raises(ValueError, match=repair):
        ss.Survival(table["time"], table[name])
    with pytest.raises(ValueError, match=repair):
        ss.GroupLassoCox().fit(np.cos(TIME)[:, None], table)
    assert_array_equal(ss.Survival(table["time"], (table[name] == 0).rename("event")).event, ~CENSORED)


@pytest.mark.parametrize("name", [None, 3, "status", "relapse", "licensed", "in_census", "recent"])
def test_other_names_pass(name):
    assert_array_equal(ss.Survival(TIME, pd.Series(~CENSORED, name=name)).event, ~CENSORED)
