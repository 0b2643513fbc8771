"""How much can a group Lasso overfit the breast cancer data, what does it select, and how wrong can it be?"""

import numpy as np
from sklearn.datasets import load_breast_cancer

import structsparse as ss

data = load_breast_cancer()
# Ten measurements, each as a mean, a standard error and a worst value.
groups = ss.Groups([name.removeprefix("mean ") for name in data.feature_names[:10]] * 3)

# A certificate needs scaling that does not come from the certified rows, so 50 rows are spent on it.
pilot, rows = np.split(np.random.default_rng(0).permutation(len(data.target)), [50])
X = np.clip((data.data[rows] - data.data[pilot].mean(0)) / (3 * data.data[pilot].std(0)), -1, 1)
y = data.target_names[data.target[rows]]

ss.show_config()
print("", ss.bounds.compare(X, groups, rng=0), sep="\n")
fit = ss.solve(X, y, groups, alpha=0.03, loss="logistic")
print("", fit, sep="\n")
print("", ss.certify(fit, X, y, rng=0), sep="\n")
