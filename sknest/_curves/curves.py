"""The public function that compares ways to approximate a function."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from sknest._certify.contradictions import contradiction_message
from sknest._curves.methods import METHODS
from sknest._curves.problem import ApproximationProblem
from sknest._utils import rules
from sknest.exact._domain import Bounds, Target, check_box

MAX_FEATURES = 32
MAX_EVALUATIONS = 2**22
_COLUMN_TYPES = {
    "method": str,
    "n_parameters": int,
    "n_bits": int,
    "max_error": float,
    "error_bound": float,
    "certified": bool,
    "fit_time": float,
}


def approximation_curves(
    f: Target,
    bounds: Bounds,
    *,
    lipschitz: float | None = None,
    methods: Sequence[str] | None = None,
    max_evaluations: int = 100_000,
    verbose: bool = False,
) -> dict[str, np.ndarray]:
    """Approximate a function by each method at several sizes, and measure the errors.

    See :doc:`/curves`. :class:`sknest.plot.ApproximationCurvesDisplay` draws the result.

    Parameters
    ----------
    f : callable
        Maps an array of shape (n, n_features) to n values.
    bounds : sequence or mapping of (low, high), or data frame
        The box, with one pair for each of up to 32 features. f gets them in this order.
    lipschitz : float, default=None
        A constant L with ``abs(f(x) - f(y)) <= L * norm(x - y)``. With it, all methods but the two
        polynomials have a proved bound. "certified NestNet" needs it only if f is not written with
        NumPy's functions.
    methods : sequence of str, default=None
        Some of ``"constructed, height 1"``, ``"constructed, height 2"``, ``"constructed, height
        3"``, ``"Liang-Srikant"``, ``"shallow network"``, ``"certified NestNet"``, ``"trained
        NestNet"``, ``"trained ReLU network"``, ``"linear interpolation"`` and ``"Chebyshev
        interpolation"``. None takes all that suit the function.
    max_evaluations : int, default=100_000
        The most values of f for one fit, for one proof, or for the test; from 16 to 4,194,304. It
        sets how far the curves go. "Liang-Srikant" also takes thousands to estimate each error.
        "certified NestNet" takes as many as it can use in ten seconds for each fit.
    verbose : bool, default=False
        Whether to show progress.

    Returns
    -------
    dict of str to ndarray
        A table with a row for each fit, which ``pandas.DataFrame`` takes as it is. Its columns:

        method
            One of the names above.
        n_parameters, n_bits
            The size. A float counts as 64 bits.
        max_error
            The largest error on up to 100,000 random points, the same for all.
        error_bound, certified
            A bound for the whole box, and whether it is proved. If not it is an estimate, or NaN.
        fit_time
            In seconds, without the test and the proof of a trained network.

    Raises
    ------
    ValueError
        If two samples of f contradict `lipschitz`.

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import approximation_curves
    >>> table = approximation_curves(
    ...     lambda X: np.abs(X[:, 0]), [(-1, 2)], lipschitz=1, max_evaluations=1000,
    ...     methods=["constructed, height 2", "linear interpolation"],
    ... )
    >>> bool((table["max_error"] <= table["error_bound"]).all() and table["certified"].all())
    True
    """
    rules.check_arguments(
        f=(f, rules.CALLABLE),
        lipschitz=(lipschitz, rules.POSITIVE | rules.NONE),
        max_evaluations=(max_evaluations, rules.integer(16, MAX_EVALUATIONS)),
        verbose=(verbose, rules.VERBOSE),
    )
    box = _checked_box(bounds)
    names = _checked_names(methods)
    problem = ApproximationProblem(f, box, lipschitz, int(max_evaluations))

    rows = []
    for name in tqdm(names, desc="Approximating", unit="method") if verbose else names:
        method_rows = list(_measure(name, problem))
        if methods is not None and not method_rows:
            advice = "Leave it out of methods."
            if name == "certified NestNet":
                advice = "It needs an f that sknest.certify can enclose, or else lipschitz."
            raise ValueError(
                f"{name!r} has no fit for {len(box)} features within max_evaluations="
                f"{max_evaluations:,}. {advice}"
            )
        rows += method_rows
    return {
        column: np.array([row[column] for row in rows], dtype=dtype)
        for column, dtype in _COLUMN_TYPES.items()
    }


def _measure(name: str, problem: ApproximationProblem) -> Iterator[dict[str, Any]]:
    """Yield a row of the table for each fit of one method."""
    start = time.perf_counter()
    for fit in METHODS[name](problem):
        fit_time = time.perf_counter() - start
        max_error = abs(fit.predict(problem.X_test) - problem.y_test).max()
        error_bound, certified = fit.bound()
        is_refuted = certified and max_error > error_bound + problem.rounding_error
        if is_refuted and problem.modulus is not None:
            evidence = f"{name!r} has an error above the bound that follows from it"
            raise ValueError(contradiction_message(problem.modulus, evidence))
        yield {
            "method": name,
            "n_parameters": fit.n_parameters,
            "n_bits": fit.n_bits,
            "max_error": max_error,
            "error_bound": error_bound,
            "certified": certified,
            "fit_time": fit_time,
        }
        start = time.perf_counter()


def _checked_box(bounds: Bounds) -> np.ndarray:
    box = check_box(bounds)
    if len(box) > MAX_FEATURES:
        raise ValueError(
            f"bounds may have {MAX_FEATURES} features, but has {len(box):,}. Fix some inside f."
        )
    for feature, (low, high) in enumerate(box.tolist()):
        if low == high:
            raise ValueError(
                f"bounds must have low < high, but feature {feature} has {[low, high]}. Fix it "
                "inside f."
            )
    return box


def _checked_names(methods: Any) -> list[str]:
    """Return the names of the methods to run, each once."""
    if methods is None:
        return list(METHODS)
    is_single = isinstance(methods, str) or not isinstance(methods, Iterable)
    names = [methods] if is_single else list(methods)
    if not names or not all(isinstance(name, str) and name in METHODS for name in names):
        raise ValueError(f"methods must list some of {list(METHODS)}; got {methods!r:.200}.")
    return list(dict.fromkeys(names))
