"""Programs and pickles from earlier releases keep working. `released/record.py` made the records."""

import json
import pickle
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone

import structsparse as ss
from released import examples, record
from structsparse._base import stored as formats

FORMATS = 1, 2, 3
ANSWERS = {number: json.loads((record.HERE / f"answers-{number}.json").read_text()) for number in FORMATS}
SIGNATURES = {number: json.loads((record.HERE / f"signatures-{number}.json").read_text()) for number in FORMATS}


@cache
def contents(number):
    return pickle.loads((record.HERE / f"version-{number}.pickle").read_bytes())


def stored(number, name):
    """The first release pickled its objects together, and the later ones one by one."""
    return contents(number)[name] if number == 1 else pickle.loads(contents(number)[name])


def cases(among=None):
    return [(number, name) for number in FORMATS for name in ANSWERS[number] if among is None or name in among]


@pytest.mark.parametrize(("number", "name"), cases())
def test_a_stored_object_answers_as_it_did(number, name):
    old = stored(number, name)
    for thing in old, pickle.loads(pickle.dumps(old)):
        found = record.answers(name, thing)
        for question, expected in ANSWERS[number][name].items():
            if isinstance(expected, dict) and question.endswith("bounds"):
                assert found[question] == pytest.approx(expected)
            elif np.asarray(expected).dtype.kind == "f":
                assert_allclose(found[question], expected, rtol=1e-8, atol=1e-12, err_msg=question)
            else:
                assert found[question] == expected, question
        assert "structsparse" not in repr(thing)  # which the default repr of an object would show


@pytest.mark.parametrize(("number", "name"), cases(examples.structures()))
def test_a_stored_structure_equals_a_new_one_and_its_fit_is_a_warm_start(number, name):
    X, y = examples.sample()
    structure, old = examples.structures()[name], stored(number, f"Fit, {name}")
    assert stored(number, name) == structure and structure == stored(number, name)
    assert_allclose(ss.solve(X, y, structure, old.alpha, warm_start=old).predict(X), old.predict(X), atol=5e-3)


@pytest.mark.filterwarnings("ignore:the score still improves")  # the stored grids are short
def test_estimators_of_the_first_release_fit_again():
    X, y = examples.sample()
    estimators = [thing for thing in contents(1).values() if isinstance(thing, BaseEstimator)]
    assert len(estimators) == 6
    for old in estimators:
        target = old.predict(X) if hasattr(old, "classes_") else y
        again = pickle.loads(pickle.dumps(old)).fit(X, target)
        assert_allclose(again.coef_, clone(old).fit(X, target).coef_)


@pytest.mark.filterwarnings("ignore:the score still improves")
@pytest.mark.parametrize("name", [name for name in ANSWERS[2] if name.startswith(("GroupLasso", "MultipleKernel"))])
def test_a_stored_estimator_keeps_the_settings_that_it_was_fitted_with(name):
    _, X, y, more = examples.estimators()[name]
    old = stored(2, name)
    again = clone(pickle.loads(pickle.dumps(old))).fit(X, y, **more)
    assert again.alpha_ == pytest.approx(old.alpha_)
    assert_allclose(again.coef_, old.coef_, atol=1e-3)
    if hasattr(old, "cv_scores_"):
        assert_allclose(again.cv_scores_, old.cv_scores_, atol=1e-2)


def test_an_upgrade_spells_out_the_old_defaults_once():
    old = stored(2, "GroupLassoCV")
    assert (old.standardize, old.weights, old.n_alphas, old.eps) == (False, 1, None, None)
    assert repr(old.cv) == "KFold(n_splits=5, random_state=None, shuffle=False)"
    assert stored(2, "GroupLasso, some weights").weights == (1, {"c": 0})
    assert stored(2, "GroupLassoCoxCV, table").scoring == "concordance"
    new = ss.GroupLassoCoxCV(weights={"c": 0}, n_alphas=100, eps=0.01)
    assert pickle.loads(pickle.dumps(new)).get_params() == new.get_params()


@pytest.mark.parametrize(
    "name", ["Groups", "Fit, L1", "Path", "Certificate", "GroupLasso", "CertifiedRegressor, table"]
)
def test_a_newer_format_is_refused_before_its_classes_are_looked_up(name, monkeypatch):
    thing = stored(2, name)
    with monkeypatch.context() as patch:
        patch.setattr(formats, "own_stamp", lambda: formats.Stamp(formats.FORMAT + 1, "9.1.0"))
        newer = pickle.dumps(thing, protocol=2).replace(type(thing).__module__.encode(), b"structsparse.not_yet")
    with pytest.raises(ValueError, match=rf"structsparse 9\.1\.0 in format 4, but structsparse {ss.__version__} reads"):
        pickle.loads(newer)


def test_private_names_that_pickles_hold():
    """A Dask fit's lazy dual point names the first, and a stored warning the second."""
    fitted = pickle.loads(b"cstructsparse.solvers.distributed\n_fitted\n.")
    assert_allclose(fitted(np.eye(2), np.array([3.0, 4.0]), 1.0), [4, 5])
    assert pickle.loads(b"cstructsparse._checks\nConvergenceWarning\n.") is ss.ConvergenceWarning


FIXED = ["GroupLasso", "GroupLassoClassifier", "GroupLassoCox"]
CROSS_VALIDATED = [name + "CV" for name in FIXED]
CHANGED_DEFAULTS = [
    (["solve"], "alpha", "None"),  # it had none, so no call breaks
    (FIXED + CROSS_VALIDATED, "standardize", "True"),
    (["stability_selection"], "standardize", "True"),
    (CROSS_VALIDATED, "n_alphas", "None"),
    (CROSS_VALIDATED, "eps", "None"),
    (["GroupLassoClassifier", "GroupLassoClassifierCV"], "multi_class", "'auto'"),
]


@pytest.mark.parametrize("number", FORMATS)
def test_released_signatures_and_defaults_stand(number):
    """A signature may only gain parameters that have defaults, after its positional ones."""
    now = record.signatures()
    changed = {(name, parameter): default for names, parameter, default in CHANGED_DEFAULTS for name in names}
    for name, recorded in SIGNATURES[number].items():
        released = [[each, kind, changed.get((name, each), default)] for each, kind, default in recorded]
        positional = [parameter for parameter in released if parameter[1].startswith("POSITIONAL")]
        assert now[name][: len(positional)] == positional, name
        assert [parameter for parameter in released if parameter not in now[name]] == [], name
        required = [p for p in now[name] if p not in released and "_empty" in p[2] and not p[1].startswith("VAR")]
        assert required == [], name
