"""The public function that proves how far a trained regressor can be from a function."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sknest._certify.enclosure import has_smooth_steps, unsupported_component
from sknest._certify.ensemble import EnclosedEnsemble
from sknest._certify.formula_search import FormulaSearch
from sknest._certify.goal import Goal
from sknest._certify.lipschitz import read_lipschitz
from sknest._certify.model import MAX_QUADRATIC_FEATURES
from sknest._certify.search import BranchAndBound
from sknest._certify.target import FunctionValues, SampledTarget
from sknest._data.columns.numbers import Numbers
from sknest._estimators.regressor import NestNetRegressor
from sknest._formula.graph import NotTraceableError
from sknest._formula.trace import trace
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Values
from sknest._utils import rules
from sknest._utils.progress import status_line
from sknest._utils.warn import warn
from sknest.exact._bounds import pairs_in_order
from sknest.exact._domain import Bounds, Target, check_box

_MAX_BUDGET = 2**62  # NumPy's integers can hold it, and no search gets that far.
_MAX_FEATURES = 1000


def certify(
    model: NestNetRegressor,
    f: Target,
    *,
    bounds: Bounds,
    lipschitz: float | ArrayLike | Mapping[Any, float] | None = None,
    tol: float | None = None,
    max_evaluations: int = 100_000_000,
    verbose: bool = False,
) -> Bunch:
    """Prove a bound on a fitted regressor's error against a function, over a box.

    The bound holds for ``abs(model.predict(X) - f(X))`` at every float64 point of the box, and
    includes rounding errors.

    Parameters
    ----------
    model : NestNetRegressor
        A fitted regressor with at most 1,000 columns, all numeric.
    f : callable
        The true function. It maps an array of shape (n, n_features) to the values that `model`
        should predict. It is called many times, only inside the box, and with arrays even if
        `model` was fitted on a data frame. Without `lipschitz`, it must be written with NumPy's
        functions.
    bounds : sequence or mapping of (low, high), or data frame
        The box, as one pair for each feature. Give the pairs in the features' order or by name, or
        pass a data frame such as ``X.agg(["min", "max"])``.
    lipschitz : float, or sequence or mapping of float, default=None
        Lipschitz constants of f in the box, in the features' own units. Give them only if f is not
        written with NumPy's functions, because they make the proof slower.

        - One number L states that ``abs(f(x) - f(y)) <= L * norm(x - y)`` for each output, with the
          Euclidean norm.
        - One number for each feature, in order or by name, states that
          ``abs(f(x) - f(y)) <= sum(L * abs(x - y))``. Bounds on the absolute partial derivatives
          satisfy this. Give 0 for a feature that f ignores.
    tol : float, default=None
        The search stops once the bound is within `tol` of the largest error found. With None, it
        stops once the bound is at most twice that error.
    max_evaluations : int, default=100_000_000
        The largest number of evaluations of f, at points or over sub-boxes. If the search reaches
        it, the bound is still valid but looser, and there is a ``ConvergenceWarning``.
    verbose : bool, default=False
        Whether to show the bound and the largest error during the search.

    Returns
    -------
    proof : sklearn.utils.Bunch
        Its attributes are:

        error_bound : float
            The proved bound, which holds for all outputs.
        worst_error : float
            The largest error found. The true maximum lies between this and ``error_bound``.
        worst_point : ndarray of shape (n_features,)
            The point with that error.
        n_evaluations : int
            The number of evaluations of f.
        converged : bool
            Whether the bound came as close to ``worst_error`` as `tol` asks.

    Raises
    ------
    ValueError
        If f cannot be bounded from its formula, if it may have a pole in the box, if its values
        contradict `lipschitz`, or if `model` overflows in the box.

    See Also
    --------
    CertifiedApproximator : Train a small network until its error is proved to be within a limit.

    Notes
    -----
    The proof is by branch and bound, following the idea of [1]_. It encloses the model and f on
    sub-boxes, and splits those on which the bound is too high. Its cost can grow exponentially with
    the number of features.

    Without `lipschitz`, the proof traces the NumPy operations in f. It assumes that f treats every
    row alike, and that the maths library is accurate to ``2**-46``. With `lipschitz`, it samples f,
    and assumes that the constants are true and that f is computed accurately.

    References
    ----------
    .. [1] F. B. Mathiesen, N. Vertovec, F. Fabiano, L. Laurenti and A. Abate, "Certified Neural
       Approximations of Nonlinear Dynamics", 2025. https://arxiv.org/abs/2505.15497

    Examples
    --------
    >>> import numpy as np
    >>> import sknest
    >>> X = np.linspace(0, 3, 200)[:, None]
    >>> model = sknest.NestNetRegressor(n_estimators=1, random_state=0).fit(X, np.sin(X[:, 0]))
    >>> proof = sknest.certify(model, lambda X: np.sin(X[:, 0]), bounds=[(0, 3)])
    >>> proof.converged, proof.worst_error < proof.error_bound <= 2 * proof.worst_error < 0.5
    (True, True)
    """
    rules.check_arguments(
        f=(f, rules.CALLABLE),
        tol=(tol, rules.POSITIVE | rules.NONE),
        max_evaluations=(max_evaluations, rules.COUNT),
        verbose=(verbose, rules.VERBOSE),
    )
    ensemble = _certifiable_ensemble(model)
    names = model._feature_names() or model._column_labels
    box = check_box(pairs_in_order(bounds, names), model.n_features_in_)
    assert isinstance(ensemble.targets, Values)
    values_of = FunctionValues(f, output_shape=ensemble.targets.centre.shape)
    budget = min(int(max_evaluations), _MAX_BUDGET)

    # A bound that overflows is infinite.
    with (
        np.errstate(all="ignore"),
        _offering_a_black_box(),
        status_line("Certifying", bool(verbose)) as show,
    ):

        def report(bound: float, worst_error: float) -> None:
            show(f"error from {worst_error:.3g} to {bound:.3g}")

        goal = Goal(None if tol is None else float(tol), report)
        search: FormulaSearch | BranchAndBound
        if lipschitz is None:
            search = _formula_search(ensemble, values_of, box, goal, budget)
        else:
            constants = read_lipschitz(lipschitz, names, model.n_features_in_)
            target = SampledTarget(values_of, constants, box)
            search = BranchAndBound(EnclosedEnsemble(ensemble, box), target, goal, budget)
        converged = search.run()
        proof = Bunch(
            error_bound=search.error_bound,
            worst_error=search.worst_error,
            worst_point=search.worst_point,
            n_evaluations=search.n_evaluations,
            converged=converged,
        )
    if not converged:
        _warn_of_loose_bound(proof, is_black_box=lipschitz is not None)
    return proof


def _certifiable_ensemble(model: Any) -> Ensemble:
    """Return the ensemble of a fitted regressor, or say why it cannot be certified."""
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
    if model.n_features_in_ > _MAX_FEATURES:
        raise ValueError(
            f"certify takes at most {_MAX_FEATURES:,} features; got {model.n_features_in_:,}. Its "
            "cost grows exponentially with them, so fit on a few."
        )
    for group in ensemble.encoder.in_use:
        if type(group) is not Numbers:
            column = model.columns_[group.positions[0]]
            raise ValueError(
                f"certify needs a model of numbers alone, but column {column['name']!r} has the "
                f"kind {column['kind']!r}. Give it as a number, leave it out, or fit one model for "
                "each of its values."
            )
    unsupported = unsupported_component(ensemble)
    if unsupported is not None:
        raise ValueError(f"certify knows only sknest's own parts and losses; got {unsupported}.")
    return ensemble


def _formula_search(
    ensemble: Ensemble, values_of: FunctionValues, box: np.ndarray, goal: Goal, budget: int
) -> FormulaSearch:
    is_quadratic = has_smooth_steps(ensemble) and len(box) <= MAX_QUADRATIC_FEATURES
    model = EnclosedEnsemble(ensemble, box, degree=2 if is_quadratic else 1)
    formula = trace(values_of.f, len(box))
    return FormulaSearch(model, lambda points: values_of(points)[0], formula, box, goal, budget)


@contextmanager
def _offering_a_black_box() -> Iterator[None]:
    try:
        yield
    except NotTraceableError as error:
        raise ValueError(
            f"certify cannot prove a bound from the formula of f: {error} To treat f as a black "
            "box, state its lipschitz constant."
        ) from error.__cause__


def _warn_of_loose_bound(proof: Bunch, is_black_box: bool) -> None:
    remedy = "Raise tol or max_evaluations, or narrow the bounds."
    if is_black_box:
        remedy += " If f is written in NumPy, leave lipschitz out."
    warn(
        f"certify stopped after {proof.n_evaluations:,} evaluations, with a bound of "
        f"{proof.error_bound:.3g} and a worst error of {proof.worst_error:.3g}. The bound is true, "
        f"but further from that error than was asked. {remedy}",
        ConvergenceWarning,
    )
