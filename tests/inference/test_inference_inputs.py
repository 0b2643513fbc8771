"""What `stability_selection` and `group_pvalues` take as X and as a structure."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse.linalg import aslinearoperator

import structsparse as ss

RNG = np.random.default_rng(0)
CELLS = {"site": RNG.choice(list("abc"), 80), "age": RNG.standard_normal(80), "arm": RNG.choice(["x", "y"], 80)}
TABLE = pd.DataFrame(CELLS)
BY_HAND = np.column_stack([pd.get_dummies(TABLE["site"]), TABLE["age"], pd.get_dummies(TABLE["arm"])]).astype(float)
Y = (CELLS["site"] == "b") - 0.5 * CELLS["age"] + RNG.standard_normal(80)
SIZES = {"site": 3, "age": 1, "arm": 2}
stability = partial(ss.stability_selection, pairs=5, n_alphas=10, standardize=True, rng=0)
pvalues = partial(ss.group_pvalues, draws=200, rng=0)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("run", "field"), [(stability, "frequencies"), (pvalues, "pvalues")])
@pytest.mark.parametrize(
    ("own", "coded"),
    [
        (ss.L1(), ss.Groups.from_sizes(SIZES)),
        (
            ss.Groups({"a": ["arm", "site"], "b": ["age"]}, "sqrt_size"),
            ss.Groups({"a": [4, 5, 0, 1, 2], "b": [3]}, "sqrt_size"),
        ),
    ],
)
def test_factors_are_their_indicators(frame, run, field, own, coded):
    found, expected = run(frame(CELLS), Y, own), run(BY_HAND, Y, coded)
    assert found.names == expected.names
    assert_array_equal(getattr(found, field), getattr(expected, field))
    assert len(set(getattr(found, field))) > 1


def test_positive_speaks_of_the_tables_columns():
    found = stability(TABLE, Y, ss.L1(), positive=[False, True, False])
    assert found.frequencies[1] == 0 < stability(TABLE, Y, ss.L1()).frequencies[1]
    assert "the same levels" in found.assumptions[-1]


@pytest.mark.parametrize("run", [stability, pvalues])
def test_a_shuffled_y_is_refused(run):
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        run(TABLE, pd.Series(Y)[::-1], ss.L1())


class Absolute(ss.Norm):
    def norm(self, b):
        return np.abs(b).sum()

    def dual_norm(self, z):
        return np.abs(z).max()

    def prox(self, v, step):
        return ss.prox(v, ss.L1(), step)


@pytest.mark.parametrize("run", [stability, pvalues])
def test_refusals(run):
    with pytest.raises(ValueError, match=r"needs groups .*Absolute"):
        run(BY_HAND, Y, Absolute())
    with pytest.raises(TypeError, match="X is a LinearOperator"):
        run(aslinearoperator(BY_HAND), Y, ss.L1())
    with pytest.raises(ValueError, match="NaN at row 0, column 'age'"):
        run(TABLE.assign(age=np.nan), Y, ss.L1())
