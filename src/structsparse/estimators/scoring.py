"""A scikit-learn scorer on a fold: the metadata that it takes, and test rows that lack a class.

A scorer's only public account of its metric is its repr, which is the call of `make_scorer` that builds it.
"""

from collections.abc import Callable, Mapping

from .._base.checks import Indices
from .inputs import take

Scorer = Callable[..., float]


def refuses_weights(error: TypeError) -> bool:
    return "unexpected keyword argument 'sample_weight'" in str(error)


def ranks_classes(scorer: Scorer) -> bool:
    """Whether it is an area under the ROC curve, which only the classes among the rows have."""
    return repr(scorer).startswith("make_scorer(roc_auc_score,")


def reads_every_class(scorer: Scorer) -> bool:
    """Whether it is a metric of probabilities or scores, which takes their columns for the classes among the rows."""
    return repr(scorer).startswith("make_scorer(") and "response_method='predict'" not in repr(scorer)


def on_rows(metadata: Mapping[str, object], n: int, rows: Indices) -> dict[str, object]:
    """Values with an entry per row are cut, and the others passed whole."""
    return {name: take(value, rows) if _length(value) == (n,) else value for name, value in metadata.items()}


def _length(value: object) -> tuple[int, ...]:
    return (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())[:1]
