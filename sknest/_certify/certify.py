"""The public function that proves how far a trained regressor can be from a function."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from sknest._certify.lipschitz import read_lipschitz
from sknest._certify.model import EnclosedModel, certifiable_ensemble
from sknest._certify.search import BranchAndBound
from sknest._certify.target import SampledTarget
from sknest._estimators.regressor import NestNetRegressor
from sknest._model.targets import Values
from sknest._utils import rules
from sknest.exact._bounds import pairs_in_order
from sknest.exact._domain import Bounds, Target, check_box

_MAX_BUDGET = 2**62  # NumPy's integers can hold it, and no search gets that far.


def certify(
    model: NestNetRegressor,
    f: Target,
    *,
    lipschitz: float | ArrayLike | Mapping[Any, float],
    bounds: Bounds,
    tol: float | None = None,
    max_evaluations: int = 100_000_000,
) -> Bunch:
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
    lipschitz : float, or sequence or mapping of float
        A constant L with ``abs(f(x) - f(y)) <= L * norm(x - y)`` in the box, for each output.
        Distances are Euclidean, in the features' own units. Or one constant for each feature, in
        their order or by their names, with ``abs(f(x) - f(y)) <= sum(L * abs(x - y))``. Bounds on
        the absolute partial derivatives are such constants, and 0 says that f ignores a feature.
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
    >>> proof = sknest.certify(model, lambda X: np.sin(X[:, 0]), lipschitz=1, bounds=[(0, 3)])
    >>> proof.converged, proof.worst_error < proof.error_bound <= 2 * proof.worst_error < 0.5
    (True, True)
    """
    rules.check_arguments(
        f=(f, rules.CALLABLE),
        tol=(tol, rules.POSITIVE | rules.NONE),
        max_evaluations=(max_evaluations, rules.COUNT),
    )
    ensemble = certifiable_ensemble(model)
    assert isinstance(ensemble.targets, Values)
    names = model._feature_names() or model._column_labels
    box = check_box(pairs_in_order(bounds, names), model.n_features_in_)
    constants = read_lipschitz(lipschitz, names, model.n_features_in_)
    target = SampledTarget(f, constants, box, output_shape=ensemble.targets.centre.shape)
    budget = min(int(max_evaluations), _MAX_BUDGET)
    with np.errstate(all="ignore"):  # A bound that overflows is infinite.
        search = BranchAndBound(EnclosedModel(ensemble, box), target, budget)
        converged = search.run(None if tol is None else float(tol))
        error_bound = search.error_bound
    return Bunch(
        error_bound=error_bound,
        worst_error=search.worst_error,
        worst_point=search.worst_point,
        n_evaluations=target.n_evaluations,
        converged=converged,
    )
