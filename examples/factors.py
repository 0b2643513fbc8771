"""Keep or drop whole columns of a table, whether they are one-hot coded or expanded into splines.

Usage: factors.py TABLE.csv LABEL_COLUMN
"""

import sys
from functools import partial

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

import structsparse as ss

X = pd.read_csv(sys.argv[1])
y = X.pop(sys.argv[2])

expand = make_column_transformer(
    (
        OneHotEncoder(sparse_output=False, handle_unknown="ignore"),
        make_column_selector(dtype_exclude="number"),
    ),
    (SplineTransformer(), make_column_selector(dtype_include="number")),
).set_output(transform="pandas")
factors = partial(ss.Groups.from_prefixes, prefixes=X.columns, weights="sqrt_size")
pipeline = make_pipeline(expand, ss.GroupLassoClassifierCV(factors, n_alphas=30, rule="1se")).fit(X, y)
print(*pipeline[-1].selected_groups_, sep="\n")
