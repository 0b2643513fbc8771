"""The certificate from rows that the model never saw."""

from math import log
from typing import Any

import numpy as np

from .._base.checks import labels, vector
from .binomial import binomial_limit, bounded_limit
from .losses import RegressionLoss, require_known
from .result import IID, UNSEEN, Certificate


def holdout(predictions: Any, classes: Any, y: Any, loss: RegressionLoss | None, delta: float) -> Certificate:
    n = len(predictions)
    if loss is not None:
        y = loss.targets(y, n)
        mean = loss.mean(y, vector(np.ravel(predictions), "the predictions", n))
        bound = bounded_limit(min(mean / loss.worst, 1), n, -log(delta)) * loss.worst
        facts = loss.name, mean, loss.best_constant(y), loss.worst
        return Certificate(bound, "holdout", delta, n, *facts, {}, (IID, UNSEEN, loss.assumption))
    found, codes = labels(y, "y", n)
    if classes is not None:
        require_known(found, np.asarray(classes))
    errors = int((np.asarray(predictions) != found[codes]).sum())
    facts = "error rate", errors / n, float(1 - np.bincount(codes).max() / n), 1.0
    return Certificate(
        binomial_limit(errors, n, -log(delta)), "holdout", delta, n, *facts, {"errors": errors}, (IID, UNSEEN)
    )
