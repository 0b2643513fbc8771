"""Records what a release promises: its pickles, what they answer, and its signatures.

Run it with the released wheel installed, as `python record.py VERSION`. NumPy 1.26 writes pickles that every
supported NumPy reads.
"""

import inspect
import json
import pickle
import sys
from pathlib import Path

import numpy as np
from scipy import sparse

import structsparse as ss
import structsparse_ext as ext

HERE = Path(__file__).parent
ROWS, COLUMNS = 40, 6


def sample():
    """Without random numbers, so that it is the same under any NumPy."""
    X = np.sin(np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS) ** 2.0)
    y = 2 * X[:, 0] - X[:, 1] + 0.3 * np.cos(np.arange(ROWS) ** 2.0)
    return X, y


def structures():
    windows = [[0, 1, 2], [2, 3, 4], [4, 5]]
    steps = np.tril(np.ones((COLUMNS, COLUMNS)))
    return {
        "Euclidean": ss.Euclidean(),
        "L1": ss.L1([1, 2, 1, 1, 1, np.inf]),
        "Groups": ss.Groups(list("aabbcc"), "sqrt_size"),
        "overlap": ss.Groups(windows),
        "SumOfGroups": ss.SumOfGroups(windows),
        "sparse group": ss.SumOfGroups([[0, 1, 2], [3, 4, 5], *([j] for j in range(COLUMNS))]),
        "Cone": ss.Cone(steps),
        "Wedge": ss.Wedge(),
        "Operators": ss.Operators([steps[:, [j]] for j in range(COLUMNS)]),
        "sparse Operators": ss.Operators([sparse.csc_array(np.eye(COLUMNS)), sparse.csc_array(steps)]),
        "Kernels": ss.Kernels([ss.kernels.Linear(), ss.kernels.Polynomial(2), ss.kernels.Gaussian(0.5)]),
    }


def objects():
    X, y = sample()
    labels, three = np.where(y > 0, "yes", "no"), np.digitize(y, [-0.7, 0.7])
    found = structures()
    groups = found["Groups"]
    for name, structure in structures().items():
        found[f"Fit, {name}"] = ss.solve(X, y, structure, 0.05)
    logistic = ss.solve(X, labels, groups, 0.02, loss="logistic")
    return found | {
        "Fit, logistic": logistic,
        "Fit, options": ss.solve(X, y, groups, 0.05, ridge=0.1, standardize=True, sample_weight=1 + y**2, q=1.5),
        "Path": ss.path(X, y, groups, n_alphas=12),
        "Path, logistic": ss.path(X, labels, ss.L1(), n_alphas=3, loss="logistic", duals=False),
        "Complexity": ss.rademacher_complexity(X, groups, draws=64, rng=0),
        "Comparison": ss.bounds.compare(X, groups, draws=64, rng=0),
        "Decomposition": ss.decompose(X[0], found["overlap"]),
        "Decomposition, Cone": ss.decompose(X[0], found["Cone"]),
        "Decomposition, Wedge": ss.decompose(X[0], found["Wedge"]),
        "Certificate": ss.certify(logistic, X, labels),
        "Scorecard": ss.fit_certified(X, labels, groups),
        "GroupLasso": ss.GroupLasso(2, 0.05).fit(X, y),
        "GroupLassoClassifier": ss.GroupLassoClassifier(2, 0.02).fit(X, three),
        "GroupLassoCV": ss.GroupLassoCV(2, n_alphas=5).fit(X, y),
        "GroupLassoClassifierCV": ss.GroupLassoClassifierCV(2, n_alphas=5).fit(X, labels),
        "MultipleKernelRegressor": ss.MultipleKernelRegressor().fit(X, y),
        "MultipleKernelClassifier": ss.MultipleKernelClassifier().fit(X, labels),
    }


ATTRIBUTES = """alpha alphas coef coefs intercept intercepts gap gaps dual converged n_iter selected selected_names
    group_norms parts loss classes estimate stderr samples bounds lower upper bound method training_error points
    coef_ intercept_ alpha_ selected_groups_ group_norms_ dual_gap_ cv_scores_ kernel_weights_ classes_"""


def answers(thing):
    """What a user would read from a stored object, as plain lists and numbers."""
    X, y = sample()
    if isinstance(thing, ss.Structure):
        return {"hs_norms": ss.hs_norms(X, thing).tolist(), "alpha_max": ss.alpha_max(X, y, thing)}
    found = {}
    for name in ATTRIBUTES.split():
        value = getattr(thing, name, None)
        if callable(value):
            value = value(0.1)
        elif name == "parts" and value is not None:
            value = np.concatenate(list(value))
        if value is not None:
            found[name] = json.loads(json.dumps(value)) if isinstance(value, dict) else np.asarray(value).tolist()
    for name in ("predict", "decision_function"):
        if hasattr(thing, name):
            found[name] = getattr(thing, name)(X).tolist()
    return found


def public_callables():
    for prefix, module in [("", ss), ("bounds.", ss.bounds), ("formulas.", ss.formulas)]:
        for name in dir(module):
            yield from _callables(prefix + name, getattr(module, name))
    for name in ("bounds", "certificates", "cross_validation", "kernel_weights", "path"):
        yield from _callables("plots." + name, getattr(ss.plots, name))
    for name in ("Linear", "Polynomial", "Gaussian"):
        yield from _callables("kernels." + name, getattr(ss.kernels, name))
    for name in ext.__all__:
        yield from _callables("ext." + name, getattr(ext, name))


def _callables(name, thing):
    if name.rpartition(".")[2].startswith("_") or not callable(thing):
        return
    if not getattr(thing, "__module__", "").startswith("structsparse"):
        return
    if not (inspect.isclass(thing) and issubclass(thing, Warning)):
        yield name, thing
    if inspect.isclass(thing):
        for member, value in inspect.getmembers(thing):
            yield from _callables(f"{name}.{member}", value)


def signatures():
    """Per callable, each parameter's name, kind and default."""
    return {
        name: [[p.name, p.kind.name, repr(p.default)] for p in inspect.signature(thing).parameters.values()]
        for name, thing in public_callables()
    }


def _one_entry_a_line(entries):
    return "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items()) + "\n}\n"


if __name__ == "__main__":
    version, stored = sys.argv[1], objects()
    (HERE / f"version-{version}.pickle").write_bytes(pickle.dumps(stored, protocol=4))
    (HERE / f"answers-{version}.json").write_text(_one_entry_a_line({k: answers(v) for k, v in stored.items()}))
    (HERE / f"signatures-{version}.json").write_text(_one_entry_a_line(signatures()))
