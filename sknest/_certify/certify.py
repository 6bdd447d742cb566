"""The public function that proves how far a trained regressor can be from a function."""

import math
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sknest._certify.enclosure import Encloser, obstacle
from sknest._certify.search import Model, Search
from sknest._data.columns.numbers import Numbers
from sknest._data.table import Table
from sknest._estimators.regressor import NestNetRegressor
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Values
from sknest._utils import rules
from sknest.exact._bounds import pairs_in_order
from sknest.exact._domain import Bounds, Target, check_box, sample_outputs

MAX_FEATURES = 1000
_MOST_PRODUCTS, _LEAST_PRODUCTS, _MOST_CELLS = 2**39, 2**17, 2**26  # For all tiles, and for one.


def certify(
    model: NestNetRegressor, f: Target, *, lipschitz: float,
    bounds: Bounds, tol: float | None = None,
    max_evaluations: int = 100_000_000,
) -> Bunch:  # fmt: skip
    """Prove a bound on ``abs(model.predict(X) - f(X))`` for every float64 point of a box.

    The proof is by branch and bound, and allows for rounding. It takes `lipschitz` as true.
    See :doc:`/certificates`.

    Parameters
    ----------
    model : NestNetRegressor
        A fitted one, whose columns are all numbers. There may be up to 1,000.
    f : callable
        Maps an array of shape (n, n_features) to the values that `model` is meant to predict. It is
        called many times, and only within the box. It gets an array even if `model` had a frame.
    lipschitz : float
        A constant L with ``abs(f(x) - f(y)) <= L * norm(x - y)`` in the box, for each output.
        Distances are Euclidean, in the features' own units.
    bounds : sequence or mapping of (low, high), or data frame
        The box, with one pair for each feature, in their order or by their names, as in pandas'
        ``X.agg(["min", "max"])``.
    tol : float, default=None
        How far the bound may lie above the worst error that is found. By default it may be twice
        that error.
    max_evaluations : int, default=100_000_000
        The most points at which to evaluate f. If they do not suffice, the bound is looser, and
        still true.

    Returns
    -------
    sklearn.utils.Bunch
        With these attributes:

        error_bound : float
            The proved bound, for all outputs.
        worst_error : float
            The largest error that was found. The true largest lies between the two.
        worst_point : ndarray of shape (n_features,)
            Where it was found.
        n_evaluations : int
            The points at which f was evaluated.
        converged : bool
            Whether the bound is as close to `worst_error` as `tol` asks.

    Raises
    ------
    ValueError
        If samples of f are seen to contradict `lipschitz`, or if `model` overflows in the box.

    Examples
    --------
    >>> import numpy as np
    >>> import sknest
    >>> X = np.linspace(0, 3, 200)[:, None]
    >>> model = sknest.NestNetRegressor(n_estimators=1, random_state=0).fit(X, np.sin(X[:, 0]))
    >>> found = sknest.certify(model, lambda X: np.sin(X[:, 0]), lipschitz=1, bounds=[(0, 3)])
    >>> found.converged, found.worst_error < found.error_bound <= 2 * found.worst_error < 0.5
    (True, True)
    """
    rules.check_arguments(
        f=(f, rules.CALLABLE),
        lipschitz=(lipschitz, rules.NON_NEGATIVE),
        tol=(tol, rules.POSITIVE | rules.NONE),
        max_evaluations=(max_evaluations, rules.COUNT),
    )
    ensemble = _suitable(model)
    assert isinstance(ensemble.targets, Values)
    names = model._feature_names() or model._column_labels
    box = check_box(pairs_in_order(bounds, names), model.n_features_in_)
    shape, budget = ensemble.targets.centre.shape, min(int(max_evaluations), 2**62)

    def columns(points: np.ndarray) -> np.ndarray:
        values = np.asarray(f(points))
        return values.reshape(len(values), -1) if shape and values.shape[1:] == shape else values

    sample = np.errstate(**np.geterr())(
        partial(sample_outputs, columns, n_outputs=math.prod(shape))
    )
    with np.errstate(all="ignore"):  # A bound that overflows is infinite.
        search = Search(_folded(ensemble, box), sample, float(lipschitz), box, budget)
        converged = search.run(None if tol is None else float(tol))
    return Bunch(
        error_bound=search.bound,
        worst_error=search.worst,
        worst_point=search.worst_point,
        n_evaluations=search.n_evaluations,
        converged=bool(converged),
    )


def _suitable(model: Any) -> Ensemble:
    if (
        not isinstance(model, NestNetRegressor)
        or type(model).predict is not NestNetRegressor.predict
    ):
        raise TypeError(
            f"certify takes a NestNetRegressor with its own predict; got {type(model).__name__}. "
            "Of a search, pass best_estimator_. Of a Pipeline, pass the last step, and state f, "
            "lipschitz and bounds for that step's inputs. An approximator has its bound in "
            "error_bound_."
        )
    check_is_fitted(model)
    ensemble = model._store.ensemble
    ensemble.check_unchanged("certify")
    if model.n_features_in_ > MAX_FEATURES:
        raise ValueError(
            f"certify takes at most {MAX_FEATURES:,} features; got {model.n_features_in_:,}. Its "
            "cost grows exponentially with them, so fit on a few."
        )
    for group in ensemble.encoder.in_use:
        if type(group) is not Numbers:
            column = model.columns_[group.positions[0]]
            raise ValueError(
                f"certify needs a model of numbers alone, but column {column['name']!r} was read "
                f"as a {column['kind']}. Fit one model for each level, or give it as a number."
            )
    if found := obstacle(ensemble):
        raise ValueError(f"certify knows only sknest's own parts and losses; got {found}.")
    return ensemble


def _folded(ensemble: Ensemble, box: np.ndarray) -> Model:
    def predict(points: np.ndarray) -> np.ndarray:
        try:
            return ensemble.predict(Table(points), ensemble.targets.decide).reshape(len(points), -1)
        except ValueError as error:
            raise ValueError(
                f"certify needs finite predictions, but the model has none at some points within "
                f"bounds={box.tolist()}. Narrow them towards the training data, or fit afresh."
            ) from error

    encloser, scales = Encloser(ensemble), np.zeros(len(box))
    scales[encloser.numbers.positions] = encloser.numbers.multiplier
    size = len(box) + 2, ensemble.targets.n_outputs
    cost = max(encloser.n_weights * (sum(size) + 1), _LEAST_PRODUCTS)
    most_tiles = min(_MOST_PRODUCTS // cost, _MOST_CELLS // (size[0] * (size[1] + 2)))
    return Model(predict, encloser, scales, dict(encloser.jumps(box)), most_tiles)
