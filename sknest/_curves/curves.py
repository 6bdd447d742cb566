"""The public function that compares ways to approximate a function."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from sknest._approximators.modulus import Modulus
from sknest._approximators.neighbours import sample_pairs
from sknest._curves.methods import METHODS, Problem
from sknest._utils import rules
from sknest.exact._domain import Bounds, Target, check_box, sample_with_rounding
from sknest.exact._smooth.samples import rounding_at_nodes

MAX_FEATURES, MAX_EVALUATIONS = 32, 2**22
_MOST_TESTS, _MOST_COMPARED = 100_000, 2000
_COLUMNS = {
    "method": str,
    "n_parameters": int,
    "n_bits": int,
    "max_error": float,
    "error_bound": float,
    "certified": bool,
    "fit_time": float,
}


def approximation_curves(
    f: Target, bounds: Bounds, *, lipschitz: float | None = None,
    methods: Sequence[str] | None = None, max_evaluations: int = 100_000,
    verbose: bool = False,
) -> dict[str, np.ndarray]:  # fmt: skip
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
        polynomials have a proved bound.
    methods : sequence of str, default=None
        Some of ``"constructed, height 1"``, ``"constructed, height 2"``, ``"constructed, height
        3"``, ``"Liang-Srikant"``, ``"shallow network"``, ``"trained NestNet"``, ``"trained ReLU
        network"``, ``"linear interpolation"`` and ``"Chebyshev interpolation"``. None takes all
        that suit the number of features.
    max_evaluations : int, default=100_000
        The most values of f for one fit, for one proof, or for the test; from 16 to 4,194,304. It
        sets how far the curves go. "Liang-Srikant" also takes thousands to estimate each error.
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
    box, names = _checked_box(bounds), _checked_names(methods)
    n_tests, stated = min(int(max_evaluations), _MOST_TESTS), lipschitz and float(lipschitz)
    problem = Problem(f, box, stated, int(max_evaluations), n_tests, spread=1, slack=0)
    X = problem.scaled(np.random.default_rng(0).random((n_tests, len(box))))
    y, rounding = sample_with_rounding(f, X)
    rounding = rounding_at_nodes(y, rounding)
    largest = abs(y).max() + (stated or 0) * (abs(box).sum() + np.ptp(box, axis=1).sum())
    slack = float(max(rounding.relative, 2.0**-40) * largest + rounding.absolute)
    problem = problem._replace(spread=float(max(np.ptp(y), slack * 2**10)) or 1.0, slack=slack)
    some = X[:_MOST_COMPARED], y[:_MOST_COMPARED]
    if stated and (excess := Modulus.holder(stated, 1).least_noise(sample_pairs(*some))) > slack:
        raise problem.contradiction(f"two samples differ by {2 * excess:.3g} more")

    rows = []
    for name in tqdm(names, desc="Approximating", unit="method") if verbose else names:
        rows += (found := list(_measured(name, problem, X, y)))
        if methods is not None and not found:
            raise ValueError(
                f"{name!r} has no fit for {len(box)} features within max_evaluations="
                f"{max_evaluations:,}. Leave it out of methods."
            )
    columns = zip(_COLUMNS.items(), zip(*rows, strict=True), strict=True)
    return {name: np.array(column, dtype=kind) for (name, kind), column in columns}


def _measured(name: str, problem: Problem, X: np.ndarray, y: np.ndarray) -> Iterator[Any]:
    start = time.perf_counter()
    for fit in METHODS[name](problem):
        seconds, error = time.perf_counter() - start, abs(fit.predict(X) - y).max()
        bound, is_proved = fit.bound()
        if problem.lipschitz and is_proved and error > bound + problem.slack:
            raise problem.contradiction(f"{name!r} misses the bound that follows")
        yield name, fit.n_parameters, fit.n_bits, error, bound, is_proved, seconds
        start = time.perf_counter()


def _checked_box(bounds: Bounds) -> np.ndarray:
    if len(box := check_box(bounds)) > MAX_FEATURES:
        raise ValueError(
            f"bounds may have {MAX_FEATURES} features, but has {len(box):,}. Fix some inside f."
        )
    if len(flat := np.flatnonzero(box[:, 0] == box[:, 1])):
        raise ValueError(
            f"bounds must have low < high, but feature {flat[0]} has {box[flat[0]].tolist()}. Fix "
            "it inside f."
        )
    return box


def _checked_names(methods: Any) -> list[str]:
    is_one = isinstance(methods, str) or not isinstance(methods, Iterable)
    names = list(METHODS) if methods is None else [methods] if is_one else list(methods)
    if not names or not all(isinstance(name, str) and name in METHODS for name in names):
        raise ValueError(f"methods must list some of {list(METHODS)}; got {methods!r:.200}.")
    return list(dict.fromkeys(names))
