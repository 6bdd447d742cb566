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
    """Compare methods of approximating a function, by their error at several sizes.

    Parameters
    ----------
    f : callable
        The function. It maps an array of shape (n, n_features) to n values.
    bounds : sequence or mapping of (low, high), or data frame
        The box, as one pair for each of up to 32 features. f gets the features in this order.
    lipschitz : float, default=None
        A constant L such that ``abs(f(x) - f(y)) <= L * norm(x - y)``. With it, every method has a
        proved bound except ``"Liang-Srikant"`` and ``"Chebyshev interpolation"``.
        ``"certified NestNet"`` needs it only if f is not written with NumPy's functions.
    methods : sequence of str, default=None
        The methods to compare. None takes all that suit the function.

        - ``"constructed, height 1"``, ``"constructed, height 2"`` and ``"constructed, height 3"``
          are :class:`ConstructiveApproximator`, the construction of [1]_.
        - ``"Liang-Srikant"`` is :class:`SmoothApproximator`, the construction of [2]_.
        - ``"certified NestNet"`` is :class:`CertifiedApproximator`.
        - ``"trained NestNet"`` and ``"trained ReLU network"`` are :class:`NestNetRegressor`.
        - ``"shallow network"``, ``"linear interpolation"`` and ``"Chebyshev interpolation"`` are
          baselines.
    max_evaluations : int, default=100_000
        The largest number of values of f that one fit, one proof or the test set may use, from 16
        to 4,194,304. Raising it extends the curves. Two methods can exceed it: ``"Liang-Srikant"``
        uses thousands more to estimate each error, and ``"certified NestNet"`` is instead limited
        to ten seconds for each fit.
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    table : dict of str to ndarray
        A table with one row for each fit, which ``pandas.DataFrame`` accepts. Its columns are:

        method
            The name of the method.
        n_parameters, n_bits
            The size of the approximation. A float counts as 64 bits.
        max_error
            The largest error on a test set of up to 100,000 random points, which all fits share.
        error_bound, certified
            A bound on the error over the whole box, and whether it is proved. A bound that is not
            proved is an estimate, or NaN.
        fit_time
            The time to fit, in seconds. It excludes the test, and the proof for a trained network.

    Raises
    ------
    ValueError
        If the values of f contradict `lipschitz`.

    See Also
    --------
    sknest.plot.ApproximationCurvesDisplay : Plot the table.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459
    .. [2] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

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
