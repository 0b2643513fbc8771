"""Records what a release promises: its pickles, what they answer, and its signatures.

Run it in `tests`, with the released wheel installed, as `python -m released.record VERSION`. NumPy 1.26 writes pickles
that every supported NumPy reads. Each object is pickled alone, so that one whose extra is missing spoils no other.
"""

import inspect
import json
import pickle
import sys
from pathlib import Path

import numpy as np

import structsparse as ss
import structsparse_ext as ext
from released import examples

HERE = Path(__file__).parent
ATTRIBUTES = """alpha alphas coef coefs intercept intercepts gap gaps dual converged n_iter selected selected_names
    group_norms parts loss classes estimate stderr samples bounds lower upper bound method training_error points
    coef_ intercept_ alpha_ selected_groups_ group_norms_ dual_gap_ cv_scores_ kernel_weights_ classes_
    deviance null_deviance df aic bic ebic penalized_norms radius max_groups search stationarity coef_names_
    frequencies names assumptions pvalues statistics draws class_bounds balanced_bound advice jump_times log_jumps
    marginal_pvalues exact held_out time event start"""
METHODS = "predict decision_function predict_proba predict_survival_function"


def _plain(value):
    return json.loads(json.dumps(value, default=lambda array: np.asarray(array).tolist()))


def _read(thing, name):
    value = getattr(thing, name)
    if callable(value):
        return value(0.1)
    if name == "parts":
        return np.concatenate([np.ravel(part) for part in value])
    return {str(key): entry for key, entry in value.items()} if isinstance(value, dict) else value


def _terms(thing):
    return (thing.summary() if hasattr(thing, "summary") else thing).terms


def answers(name, thing):
    """What a user would read from a stored object, as plain lists and numbers. What it refuses is left out."""
    X, y = examples.sample()
    if isinstance(thing, ss.losses.BaseLoss):
        return {"alpha_max": ss.alpha_max(X, examples.response_for(thing), ss.L1(), loss=thing)}
    if isinstance(thing, ss.Entropy | ss.Norm):
        return {"coef": ss.solve(X, y, thing, 0.05, tol=1e-12).coef.round(4).tolist()}
    if isinstance(thing, ss.Structure):
        return {"hs_norms": ss.hs_norms(X, thing).tolist(), "alpha_max": ss.alpha_max(X, y, thing)}
    rows = examples.table() if "table" in name else X
    offset = {"offset": examples.offset()} if "offset" in name else {}
    strata = {"strata": examples.strata()} if "strata" in name else {}
    questions = {each: lambda each=each: _read(thing, each) for each in ATTRIBUTES.split()}
    questions |= {each: lambda each=each: getattr(thing, each)(rows, **offset) for each in METHODS.split()}
    questions["predict_survival_function"] = lambda: thing.predict_survival_function(rows, [1], **offset, **strata)
    questions["certified"] = lambda: thing.certificate_.bound
    questions["terms"] = lambda: [term.name for term in _terms(thing)]
    questions["term_coefs"] = lambda: [term.coef for term in _terms(thing)]
    found = {}
    for question, ask in questions.items():
        try:
            value = ask()
        except (AttributeError, ValueError):
            continue
        if value is not None:
            found[question] = _plain(value)
    return found


def public_callables():
    for prefix, module in [("", ss), ("bounds.", ss.bounds), ("formulas.", ss.formulas), ("losses.", ss.losses)]:
        for name in module.__all__ if module is ss.losses else dir(module):
            yield from _callables(prefix + name, getattr(module, name))
    for name in ss.plots.__all__:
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
    version, stored = sys.argv[1], examples.objects()
    # The answers come second, so that the pickles hold nothing that was only cached by asking.
    pickles = {name: pickle.dumps(thing, protocol=4) for name, thing in stored.items()}
    (HERE / f"version-{version}.pickle").write_bytes(pickle.dumps(pickles, protocol=4))
    (HERE / f"answers-{version}.json").write_text(_one_entry_a_line({k: answers(k, v) for k, v in stored.items()}))
    (HERE / f"signatures-{version}.json").write_text(_one_entry_a_line(signatures()))
