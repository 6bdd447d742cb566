"""The public function that proves how far a trained regressor can be from a function."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Bunch
from tqdm import tqdm

from sknest._certify.enclosure import has_smooth_steps
from sknest._certify.formula_search import FormulaSearch
from sknest._certify.lipschitz import read_lipschitz
from sknest._certify.model import EnclosedModel, certifiable_ensemble
from sknest._certify.search import BranchAndBound
from sknest._certify.target import FunctionValues, SampledTarget
from sknest._estimators.regressor import NestNetRegressor
from sknest._formula.graph import NotTraceableError
from sknest._formula.trace import trace
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Values
from sknest._utils import rules
from sknest._utils.warn import warn
from sknest.exact._bounds import pairs_in_order
from sknest.exact._domain import Bounds, Target, check_box

_MAX_BUDGET = 2**62  # NumPy's integers can hold it, and no search gets that far.
_MAX_QUADRATIC_FEATURES = 12  # The quadratic terms grow as their square.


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
    """Prove a bound on ``abs(model.predict(X) - f(X))`` for every float64 point of a box.

    The proof is by branch and bound, and allows for rounding. It follows the formula of f, or
    else takes `lipschitz` as true. See :doc:`/certificates`.

    Parameters
    ----------
    model : NestNetRegressor
        A fitted one, whose columns are all numbers. There may be up to 1,000.
    f : callable
        Maps an array of shape (n, n_features) to the values that `model` is meant to predict. It is
        called many times, and only within the box. It gets an array even if `model` had a frame.
        Without `lipschitz`, it must be written with NumPy's functions.
    bounds : sequence or mapping of (low, high), or data frame
        The box, with one pair for each feature, in their order or by their names, as in pandas'
        ``X.agg(["min", "max"])``.
    lipschitz : float, or sequence or mapping of float, default=None
        Only for an f that is a black box, such as a compiled routine. It makes the proof slower.
        A constant L with ``abs(f(x) - f(y)) <= L * norm(x - y)`` in the box, for each output.
        Distances are Euclidean, in the features' own units. Or one constant for each feature, in
        their order or by their names, with ``abs(f(x) - f(y)) <= sum(L * abs(x - y))``. Bounds on
        the absolute partial derivatives are such constants, and 0 says that f ignores a feature.
    tol : float, default=None
        How far the bound may lie above the worst error that is found. By default it may be twice
        that error.
    max_evaluations : int, default=100_000_000
        The most points and tiles on which to evaluate f. If they do not suffice, the bound is
        looser and still true, and there is a ``ConvergenceWarning``.
    verbose : bool, default=False
        Whether to show the bound and the worst error as the search goes on.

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
            The points and tiles on which f was evaluated.
        converged : bool
            Whether the bound is as close to `worst_error` as `tol` asks.

    Raises
    ------
    ValueError
        If f cannot be enclosed or may have a pole in the box, if its samples are seen to contradict
        `lipschitz`, or if `model` overflows in the box.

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
    ensemble = certifiable_ensemble(model)
    names = model._feature_names() or model._column_labels
    box = check_box(pairs_in_order(bounds, names), model.n_features_in_)
    assert isinstance(ensemble.targets, Values)
    values_of = FunctionValues(f, output_shape=ensemble.targets.centre.shape)
    budget = min(int(max_evaluations), _MAX_BUDGET)

    # A bound that overflows is infinite.
    with (
        np.errstate(all="ignore"),
        _offering_a_black_box(),
        _showing_progress(bool(verbose)) as report,
    ):
        search: FormulaSearch | BranchAndBound
        if lipschitz is None:
            search = _formula_search(ensemble, values_of, box, budget)
        else:
            constants = read_lipschitz(lipschitz, names, model.n_features_in_)
            target = SampledTarget(values_of, constants, box)
            search = BranchAndBound(EnclosedModel(ensemble, box), target, budget)
        converged = search.run(None if tol is None else float(tol), report)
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


def _formula_search(
    ensemble: Ensemble, values_of: FunctionValues, box: np.ndarray, budget: int
) -> FormulaSearch:
    is_quadratic = has_smooth_steps(ensemble) and len(box) <= _MAX_QUADRATIC_FEATURES
    model = EnclosedModel(ensemble, box, degree=2 if is_quadratic else 1)
    formula = trace(values_of.f, len(box))
    return FormulaSearch(model, lambda points: values_of(points)[0], formula, box, budget)


@contextmanager
def _offering_a_black_box() -> Iterator[None]:
    try:
        yield
    except NotTraceableError as error:
        raise ValueError(
            f"certify cannot prove a bound from the formula of f: {error} To treat f as a black "
            "box, state its lipschitz constant."
        ) from error.__cause__


@contextmanager
def _showing_progress(verbose: bool) -> Iterator[Callable[[float, float], None]]:
    """Yield a function that takes the bound and the worst error so far."""
    if not verbose:  # Even a disabled bar starts a thread.
        yield lambda bound, worst_error: None
        return
    with tqdm(bar_format="Certifying: round {n} [{elapsed}]{postfix}") as bar:

        def report(bound: float, worst_error: float) -> None:
            bar.set_postfix_str(f"error from {worst_error:.3g} to {bound:.3g}", refresh=False)
            bar.update()

        yield report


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
