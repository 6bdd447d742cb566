"""The public function that explains predictions."""

from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sknest._data.sample import read_weights
from sknest._data.table import Table
from sknest._explain.masked_rows import MaskedRows, as_cells
from sknest._explain.shapley import FoldedWalk, Walk, shapley_values
from sknest._model.estimator_interface import EnsembleEstimator

MAX_VALUES = 2**30
MAX_COLUMNS = 2000


def explain(model: Any, X: Any, background: Any, *, background_weight: Any = None) -> Bunch:
    """Estimate how much each column adds to each row's prediction, as Shapley values.

    A column counts as absent when it takes the value of a background row. The values of a row and
    its base value sum to its prediction. See :doc:`/explanations`.

    Parameters
    ----------
    model : estimator
        A fitted regressor, whose ``predict`` is explained, or classifier, whose ``predict_proba``
        is. It may be a Pipeline or a search.
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        The rows to explain, as ``predict`` takes them.
    background : array-like, sparse matrix or data frame of shape (n_background, n_features)
        The rows to compare them with. All are used, and a hundred typical ones are enough.
    background_weight : array-like of shape (n_background,), default=None
        How much each background row counts.

    Returns
    -------
    sklearn.utils.Bunch
        ``shap.Explanation(**result)`` turns it into what shap's plots take.

        values : ndarray of shape (n_samples, n_features, ...)
            Any further axes are those of the prediction: its classes, targets or quantiles.
        base_values : ndarray of shape (n_samples, ...)
            The background's mean prediction, for each row.
        data : ndarray of shape (n_samples, n_features)
            The cells of X.
        feature_names : list of str
            The columns' names, or ``x0``, ``x1`` and so on.

    Examples
    --------
    >>> import numpy as np
    >>> import sknest
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = sknest.NestNetRegressor(effort="fast", random_state=0).fit(X, 3 * X[:, 0] - X[:, 1])
    >>> sknest.explain(model, [[1, 2]], background=[[0, 0]]).values.round().tolist()
    [[3.0, -2.0]]
    """
    method = "predict_proba" if hasattr(model, "fit") and is_classifier(model) else "predict"
    if not hasattr(model, method):
        raise TypeError(
            f"explain takes a fitted model with {method}, then X and a background; got a "
            f"{type(model).__name__}."
        )
    check_is_fitted(model)
    model = getattr(model, "best_estimator_", model)
    predict, table, others = getattr(model, method), Table(X), Table(background)
    n_rows, n_columns = table.shape
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"explain takes at most {MAX_COLUMNS:,} columns, as its time grows with their square; "
            f"got {n_columns:,}. Select columns by feature_importances_, and fit on those."
        )
    weight = read_weights(background_weight, others.shape[0], "background_weight")
    if not weight.any():
        raise ValueError("background_weight must contain a non-zero number; got only zeros.")
    weight = weight / weight.sum()
    base = np.tensordot(weight, np.asarray(predict(background), dtype=float), 1)
    if (count := n_rows * n_columns * base.size) > MAX_VALUES:
        raise ValueError(
            f"explain returns at most {MAX_VALUES:,} values, one for each row, column and output; "
            f"these rows need {count:,}. Explain fewer at a time."
        )
    predict(X)  # It refuses a table that does not suit the model.
    walk = _folded_walk(model, table, others) or _predicting_walk(predict, X, background, n_rows)
    with np.errstate(all="ignore"):
        values = shapley_values(walk, (n_rows, n_columns, base.size), weight)
    if not np.isfinite(values).all():
        raise ValueError(
            "The prediction overflowed for a blend of a row and a background row. Clip X, or fit "
            'with scaling="robust".'
        )
    names = table.names or getattr(model, "feature_names_in_", [f"x{j}" for j in range(n_columns)])
    return _Explanation(
        values=values.reshape(n_rows, n_columns, *base.shape),
        base_values=base[None].repeat(n_rows, axis=0),
        data=as_cells(X),
        feature_names=list(map(str, names)),
    )


class _Explanation(Bunch):
    """In a plain Bunch, the attribute ``values`` would be the dict's method."""

    values = property(itemgetter("values"))  # type: ignore[assignment]


def _folded_walk(model: Any, table: Table, background: Table) -> Walk | None:
    """Return the fast walk, if each input of the model's layers comes from one of these columns."""
    if not isinstance(model, EnsembleEstimator) or model._has_own_predictions():
        return None
    ensemble = model._current_ensemble()
    if ensemble.encoder.derived.pairs or not ensemble.opened:
        return None
    targets = ensemble.targets
    decode = partial(targets.loss.link, np) if targets.loss.classifies else targets.decide
    return FoldedWalk(ensemble, table, background, decode)


def _predicting_walk(predict: Any, X: Any, background: Any, n_rows: int) -> Walk:
    blender = MaskedRows(X, background)

    def walk(rows: np.ndarray, others: np.ndarray, masks: np.ndarray) -> np.ndarray:
        is_own = masks.swapaxes(1, 2)
        sources = np.where(is_own, rows[:, None, None, None], n_rows + others[:, None, None])
        return np.asarray(predict(blender.blend(sources.reshape(-1, masks.shape[1]))), dtype=float)

    return walk
