"""Programs and pickles from earlier releases keep working. `released/record.py` made the records."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone

import structsparse as ss
from released import record

ANSWERS = json.loads((record.HERE / "answers-1.json").read_text())
SIGNATURES = json.loads((record.HERE / "signatures-1.json").read_text())


@pytest.fixture(scope="module")
def stored():
    return pickle.loads((record.HERE / "version-1.pickle").read_bytes())


@pytest.mark.parametrize("name", ANSWERS)
def test_a_stored_object_answers_as_it_did(name, stored):
    for thing in stored[name], pickle.loads(pickle.dumps(stored[name])):
        found = record.answers(thing)
        for question, expected in ANSWERS[name].items():
            if isinstance(expected, dict) and question == "bounds":
                assert found[question] == pytest.approx(expected)
            elif np.asarray(expected).dtype.kind == "f":
                assert_allclose(found[question], expected, rtol=1e-8, atol=1e-12, err_msg=question)
            else:
                assert found[question] == expected, question
        assert "object at 0x" not in repr(thing)


def test_stored_structures_equal_new_ones(stored):
    for name, structure in record.structures().items():
        assert stored[name] == structure and structure == stored[name]


def test_stored_fits_are_warm_starts(stored):
    X, y = record.sample()
    for name, structure in record.structures().items():
        old = stored[f"Fit, {name}"]
        assert_allclose(ss.solve(X, y, structure, old.alpha, warm_start=old).predict(X), old.predict(X), atol=5e-3)


@pytest.mark.filterwarnings("ignore:the score still improves")  # the stored grids are short
def test_stored_estimators_fit_again(stored):
    X, y = record.sample()
    estimators = [thing for thing in stored.values() if isinstance(thing, BaseEstimator)]
    assert len(estimators) == 6
    for old in estimators:
        target = old.predict(X) if hasattr(old, "classes_") else y
        again = pickle.loads(pickle.dumps(old)).fit(X, target)
        assert_allclose(again.coef_, clone(old).fit(X, target).coef_)


def test_private_names_that_pickles_hold():
    """A Dask fit's lazy dual point names the first, and a stored warning the second."""
    fitted = pickle.loads(b"cstructsparse.solvers.distributed\n_fitted\n.")
    assert_allclose(fitted(np.eye(2), np.array([3.0, 4.0]), 1.0), [4, 5])
    assert pickle.loads(b"cstructsparse._checks\nConvergenceWarning\n.") is ss.ConvergenceWarning


def test_released_signatures_and_defaults_stand():
    """A signature may only gain parameters that have defaults, after its positional ones."""
    now = record.signatures()
    now["solve"][3][2] = SIGNATURES["solve"][3][2]  # alpha has gained a default, which breaks no call
    for name, released in SIGNATURES.items():
        positional = [parameter for parameter in released if parameter[1].startswith("POSITIONAL")]
        assert now[name][: len(positional)] == positional, name
        assert [parameter for parameter in released if parameter not in now[name]] == [], name
        required = [p for p in now[name] if p not in released and "_empty" in p[2] and not p[1].startswith("VAR")]
        assert required == [], name
