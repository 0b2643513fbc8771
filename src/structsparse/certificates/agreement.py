"""A certificate from coefficients is about the model only if its `predict` follows them. This checks that."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._base.checks import Floats, is_sparse, plain_array, require_present, vector
from .._base.frames import column_names, row_labels
from .._matrix.data import Data
from .models import Model, Scores

ROOM = 1e-4  # of a score's terms, since a model may add them up in float32
NEAREST_PROBE = 1e-6  # of a typical score
FARTHEST_PROBE = 16  # times the largest score
PROBES = 8  # on each side of 0
DIFFERS = "model does not predict X @ coef_ + intercept_, or its sign"
REPAIR = "use method='holdout'"
PREDICTIONS = "model.predict(X)"


def predicted(model: object, X: object, n: int | None = None) -> NDArray[np.generic]:
    """`model.predict(X)` as a vector. A column would be broadcast against y."""
    predictions = plain_array(model.predict(X), PREDICTIONS)  # type: ignore[attr-defined]
    if predictions.shape[1:] == (1,):
        predictions = predictions[:, 0]
    if predictions.ndim != 1 or (n is not None and len(predictions) != n):
        raise ValueError(f"model.predict must return one value per row of X, got shape {predictions.shape}")
    if predictions.dtype == object:
        require_present(predictions, PREDICTIONS)
    return predictions


def are_among(predictions: NDArray[np.generic], labels: NDArray[np.generic]) -> bool:
    return set(predictions.tolist()) <= set(labels.tolist())


def require_centred(scores: Floats, signs: Floats, classes: NDArray[np.generic]) -> None:
    """Regression values are cut at 0. That makes no sense if they estimate labels such as 0 and 1, or 1 and 2."""
    if classes.dtype.kind not in "biuf":
        return
    low, high = classes.astype(np.float64)
    labels = np.where(signs > 0, high, low)
    if low != -high and abs(np.mean(scores - labels)) < abs(np.mean(scores - signs)):
        raise ValueError(
            f"the model predicts values on the scale of the labels {low:g} and {high:g}, and no labels; cutting "
            "those at 0 would certify another classifier. Fit a classifier, or regress on -1 and +1"
        )


def departures(
    model: Model, X: object, data: Data, scores: Scores, labels: NDArray[np.generic] | None
) -> tuple[Floats, bool]:
    """Per row, how far the score is from what `predict` implies; and whether that was seen to return `labels`.

    More than rounding is refused: a link function or a moved threshold makes it another model.
    """
    if model.predict is None:
        return np.zeros(data.n), False
    if model.coef.ndim > 1 and not model.is_ours:
        raise ValueError(f"a kernel model with a predict of its own cannot be checked; {REPAIR}")
    predictions = predicted(model, X, data.n)
    if model.classes is None and labels is not None and not are_among(predictions, labels):
        labels = None
    distances = _distances(predictions, scores.values, labels)
    if not (distances <= np.maximum(ROOM * scores.sizes, scores.slack)).all():
        raise ValueError(f"{DIFFERS}; {REPAIR}")
    if not model.is_ours and model.coef.any():
        _probe(model, X, data, scores.values, labels)
    return distances, labels is not None


def _distances(predictions: NDArray[np.generic], scores: Floats, labels: NDArray[np.generic] | None) -> Floats:
    if labels is not None:
        return np.where(predictions == labels[(scores > 0).astype(np.intp)], 0, np.abs(scores))
    if predictions.dtype.kind not in "biufO":
        raise ValueError(f"{DIFFERS}; {REPAIR}")
    return np.abs(vector(predictions, PREDICTIONS) - scores)


def _probe(model: Model, X: object, data: Data, scores: Floats, labels: NDArray[np.generic] | None) -> None:
    """New rows may fall where none of these did, as between 0 and a moved threshold. So rows are made up there."""
    sizes = np.abs(scores[scores != 0]) if scores.any() else np.ones(1)
    single = model.is_single or data.array.dtype == np.float32
    rounding = 8 * float(np.finfo(np.float32 if single else np.float64).eps) * abs(model.intercept)
    nearest = NEAREST_PROBE * np.median(sizes) + rounding
    targets = np.outer([-1, 1], np.geomspace(2 * nearest, FARTHEST_PROBE * (sizes.max() + nearest), PROBES)).ravel()
    column = int(np.abs(model.coef).argmax())
    rows = _rows_like(X, data, column, (targets - model.intercept) / model.coef[column])
    try:
        predictions = predicted(model, rows, len(targets))
    except (TypeError, ValueError) as error:
        raise ValueError(f"model.predict cannot be checked on made-up rows ({error}); {REPAIR}") from error
    room = 0 if labels is not None else nearest + NEAREST_PROBE * np.abs(targets)
    if (wrong := _distances(predictions, targets, labels) > room).any():
        raise ValueError(f"{DIFFERS}, where that is {targets[wrong][0]:.3g}; {REPAIR}")


def _rows_like(X: object, data: Data, column: int, values: Floats) -> ArrayLike:
    """Rows that are 0 outside one column, held as X is."""
    values = values.astype(data.float_type)
    count = len(values)
    if is_sparse(X):
        from scipy import sparse

        kind = sparse.csr_matrix if isinstance(X, sparse.spmatrix) else sparse.csr_array
        return kind((values, np.full(count, column, np.int32), np.arange(count + 1, dtype=np.int32)), (count, data.d))
    rows = np.zeros((count, data.d), values.dtype)
    rows[:, column] = values
    if (names := column_names(X)) is None:
        return rows
    if row_labels(X) is not None:  # pandas, whose names may repeat
        import pandas as pd

        return pd.DataFrame(rows, columns=X.columns)  # type: ignore[attr-defined]
    import narwhals

    backend = narwhals.get_native_namespace(X)  # type: ignore[arg-type]
    return narwhals.from_dict(dict(zip(names, rows.T, strict=True)), backend=backend).to_native()  # type: ignore[arg-type]
