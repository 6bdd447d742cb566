"""The public function that explains predictions."""

from operator import itemgetter
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sknest._data.reading.records import is_records
from sknest._data.sample import read_weights
from sknest._data.table import Table
from sknest._explain.folded_predictor import FoldedPredictor, PathEnds
from sknest._explain.masked_rows import MaskedRowPredictor, as_cells
from sknest._explain.records import in_model_order, on_records
from sknest._explain.shapley import PathPredictor, shapley_values
from sknest._model.estimator_interface import EnsembleEstimator

MAX_VALUES = 2**30
MAX_COLUMNS = 2000


def explain(model: Any, X: Any, background: Any, *, background_weight: Any = None) -> Bunch:
    """Estimate how much each column contributes to each prediction, as Shapley values.

    These are the SHAP values of [1]_. To leave a column out, its value is replaced by that of a
    background row. The values of a row, plus its base value, sum to its prediction.

    Parameters
    ----------
    model : estimator
        A fitted regressor or classifier, which may be a Pipeline or a search. The values explain a
        regressor's ``predict``, and a classifier's ``predict_proba``.
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        The rows to explain, in any form that the model accepts. There may be up to 2,000 columns.
    background : array-like, sparse matrix or data frame of shape (n_background, n_features)
        The rows to compare X with. All of them are used, and a hundred typical ones are enough.
    background_weight : array-like of shape (n_background,), default=None
        A non-negative weight for each background row. None weights them equally.

    Returns
    -------
    result : sklearn.utils.Bunch
        For shap's plots, convert it with ``shap.Explanation(**result)``. Its attributes are:

        values : ndarray of shape (n_samples, n_features, ...)
            The Shapley values. Any further axes are the prediction's classes, targets or quantiles.
        base_values : ndarray of shape (n_samples, ...)
            The mean prediction on the background, repeated for each row.
        data : ndarray of shape (n_samples, n_features)
            The values in X.
        feature_names : list of str
            The names of the columns, or ``x0``, ``x1`` and so on.

    See Also
    --------
    NestNetRegressor.predict_gradient : The derivative of the prediction by each numeric column.
    sklearn.inspection.permutation_importance : How much each column contributes to a score.

    Notes
    -----
    The values are exact for up to three columns. For more, they are estimated by sampling orders of
    the columns, and they still sum to the prediction.

    References
    ----------
    .. [1] S. M. Lundberg and S.-I. Lee, "A Unified Approach to Interpreting Model Predictions",
       NeurIPS 2017. https://arxiv.org/abs/1705.07874

    Examples
    --------
    >>> import numpy as np
    >>> import sknest
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> model = sknest.NestNetRegressor(effort="fast", random_state=0).fit(X, 3 * X[:, 0] - X[:, 1])
    >>> sknest.explain(model, [[1, 2]], background=[[0, 0]]).values.round().tolist()
    [[3.0, -2.0]]
    """
    method = _method_to_explain(model)
    check_is_fitted(model)
    model = getattr(model, "best_estimator_", model)
    predict = getattr(model, method)
    if is_records(X) or is_records(background):
        X, background = in_model_order(model, X, background)
        predict = on_records(predict, list(X[0]))

    table = Table(X)
    background_table = Table(background)
    n_rows, n_columns = table.shape
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"explain takes at most {MAX_COLUMNS:,} columns, as its time grows with their square; "
            f"got {n_columns:,}. Select columns by feature_importances_, and fit on those."
        )
    weight = _normalized_weights(background_weight, background_table.shape[0])
    background_predictions = np.asarray(predict(background), dtype=float)
    base_value = np.tensordot(weight, background_predictions, 1)
    n_values = n_rows * n_columns * base_value.size
    if n_values > MAX_VALUES:
        raise ValueError(
            f"explain returns at most {MAX_VALUES:,} values, one for each row, column and output; "
            f"these rows need {n_values:,}. Explain fewer at a time."
        )
    predictions = np.asarray(predict(X), dtype=float)  # It refuses a table that does not suit.

    shape = n_rows, n_columns, base_value.size
    predictor = _folded_predictor(
        model, PathEnds(table, predictions), PathEnds(background_table, background_predictions)
    )
    if predictor is None:
        predictor = MaskedRowPredictor(predict, X, background, shape)
    with np.errstate(all="ignore"):
        values = shapley_values(predictor, shape, weight)
    if not np.isfinite(values).all():
        raise ValueError(
            "The prediction overflowed for a row with some values from X and the others from the "
            'background. Clip X, or fit with scaling="robust".'
        )

    names = table.names or getattr(model, "feature_names_in_", [f"x{j}" for j in range(n_columns)])
    return _Explanation(
        values=values.reshape(n_rows, n_columns, *base_value.shape),
        base_values=base_value[None].repeat(n_rows, axis=0),
        data=as_cells(X),
        feature_names=list(map(str, names)),
    )


class _Explanation(Bunch):
    """In a plain Bunch, the attribute ``values`` would be the dict's method."""

    values = property(itemgetter("values"))  # type: ignore[assignment]


def _method_to_explain(model: Any) -> str:
    # is_classifier fails on an object that is no estimator.
    method = "predict_proba" if hasattr(model, "fit") and is_classifier(model) else "predict"
    if not hasattr(model, method):
        raise TypeError(
            f"explain takes a fitted model with {method}, then X and a background; got a "
            f"{type(model).__name__}."
        )
    return method


def _normalized_weights(background_weight: Any, n_rows: int) -> np.ndarray:
    weight = read_weights(background_weight, n_rows, "background_weight")
    if not weight.any():
        raise ValueError("background_weight must contain a non-zero number; got only zeros.")
    return weight / weight.sum()


def _folded_predictor(model: Any, rows: PathEnds, background: PathEnds) -> PathPredictor | None:
    """Return the fast predictor, if the model is one of ours and allows it."""
    if not isinstance(model, EnsembleEstimator) or model._is_user_subclass():
        return None
    return FoldedPredictor.of(model._current_ensemble(), rows, background)
