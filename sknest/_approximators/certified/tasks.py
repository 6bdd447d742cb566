"""Turn a function, or samples, into a task for each output."""

import math
from functools import cache, partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import qmc

from sknest._approximators.certified.checkers import (
    BlackBoxChecker,
    Checker,
    FormulaChecker,
    SampleChecker,
)
from sknest._approximators.certified.examples import ExamplePool
from sknest._approximators.certified.scaled import InputScaling
from sknest._approximators.certified.training import Examples
from sknest._approximators.certified.units import TrainingUnits
from sknest._certify.lipschitz import Lipschitz
from sknest._certify.target import FunctionValues, OneOutput, SampledTarget
from sknest._formula.graph import NotTraceableError, TracedFormula
from sknest._formula.trace import formula_on_box, trial_points
from sknest._training.resources.budget import Budget
from sknest._utils import rules
from sknest.exact._domain import Target, sample_outputs

MAX_OUTPUTS = 256
_POINTS_PER_FEATURE = 2**12  # The evenly spread examples, before rounding up to a power of two,
_POINT_LIMITS = (2**13, 2**15)  # and the fewest and the most of them.
_SAMPLING_TIME_SHARE = 0.1  # A slow f gets fewer.
_N_FIRST_POINTS = 8  # Each later call of f doubles them.
_SLOW = 1e-5  # Of max_time, for one value of f.
_RESOLUTION = 2.0**-35  # Of the largest value. A proof allows nearly so much for its own rounding.
# Errors tend to peak on the faces of the box, and a root or a logarithm is steepest just inside.
_ON_FACE = 0.06  # The share of each coordinate's values that lie on one of its ends,
_NEAR_FACE = 0.08  # and of those whose distance from that end is even in its logarithm,
_LOG_DISTANCES = (-6, -1.5)  # between these shares of the side.


class OutputTask(NamedTuple):
    box: np.ndarray
    asked_tol: float
    tol: float  # It is larger only if no proof could resolve what was asked.
    units: TrainingUnits
    pool: ExamplePool
    checker: Checker


def tasks_of_function(
    f: Target,
    box: np.ndarray,
    tol: Any,
    lipschitz: Lipschitz | None,
    budget: Budget,
    rng: np.random.Generator,
) -> list[OutputTask]:
    """Without `lipschitz`, f must have a formula."""
    trial_values, _ = sample_outputs(f, trial_points(box)[:_N_FIRST_POINTS])
    n_outputs = trial_values.shape[1]
    asked_tols = _tol_of_each_output(tol, n_outputs)
    formula = _formula(f, box) if lipschitz is None else None

    values_of = FunctionValues(f, output_shape=(n_outputs,))
    start = perf_counter()
    X, Y = _even_samples(values_of, box, lipschitz, budget.share(_SAMPLING_TIME_SHARE), rng)
    seconds_per_sample = max(perf_counter() - start, 1e-9) / len(X)
    # A formula is never slow beside its own proof.
    is_slow = formula is None and budget.is_limited and seconds_per_sample > _SLOW * budget.seconds

    @cache  # Outputs that read the same features share their inputs.
    def distinct_inputs(is_used: tuple[bool, ...]) -> tuple[InputScaling, np.ndarray, np.ndarray]:
        scaling = InputScaling.of_box(box, np.array(is_used))
        rows = np.sort(np.unique(X[:, scaling.columns], axis=0, return_index=True)[1])
        return scaling, rows, scaling(X[rows])

    tasks = []
    for output, (y, asked_tol) in enumerate(zip(Y.T, asked_tols, strict=True)):
        one_output = OneOutput(values_of, output)
        checker: Checker
        if formula is not None:
            own_formula = formula.of_output(output)
            checker = FormulaChecker(one_output, own_formula, box)
            is_used = np.isin(np.arange(len(box)), own_formula.used_inputs)
        else:
            assert lipschitz is not None
            checker = BlackBoxChecker(one_output, lipschitz, box, (X, y), seconds_per_sample)
            is_used = lipschitz.largest_change(np.eye(len(box))) > 0
        scaling, rows, inputs = distinct_inputs(tuple(is_used))
        own_tol = max(asked_tol, _RESOLUTION * float(abs(y).max()))
        units = TrainingUnits.of(scaling, y, own_tol)
        sample = partial(_sample, one_output, units, box)
        pool = ExamplePool(Examples(inputs, units.targets(y[rows])), sample, rng, is_slow)
        tasks.append(OutputTask(box, asked_tol, own_tol, units, pool, checker))
    return tasks


def tasks_of_samples(
    X: np.ndarray, Y: np.ndarray, box: np.ndarray, tol: Any, rng: np.random.Generator
) -> list[OutputTask]:
    # Neither the order of the rows nor their repeats should matter.
    distinct_rows = rng.permutation(np.unique(np.hstack([X, Y]), axis=0))
    X, Y = np.hsplit(distinct_rows, [X.shape[1]])
    n_distinct = len(np.unique(X, axis=0))
    scaling = InputScaling.of_box(box, is_used=np.ptp(X, axis=0) > 0)
    inputs = scaling(X)
    tasks = []
    for y, own_tol in zip(Y.T, _tol_of_each_output(tol, Y.shape[1]), strict=True):
        units = TrainingUnits.of(scaling, y, own_tol)
        pool = ExamplePool(Examples(inputs, units.targets(y)), None, rng)
        checker = SampleChecker(X, y, n_distinct)
        tasks.append(OutputTask(box, own_tol, own_tol, units, pool, checker))
    return tasks


def _tol_of_each_output(tol: Any, n_outputs: int) -> list[float]:
    if n_outputs > MAX_OUTPUTS:
        raise ValueError(
            f"CertifiedApproximator takes at most {MAX_OUTPUTS} outputs, since each gets its own "
            f"network; got {n_outputs:,}. Fit them in several parts."
        )
    if rules.POSITIVE.accepts(tol):
        return [float(tol)] * n_outputs
    if len(tol) != n_outputs:
        raise rules.ParameterError(
            f"tol must hold one number for each of the {n_outputs} outputs, but has {len(tol)}: "
            f"{tol!r:.200}. Give a single number, not in a list, for all outputs alike."
        )
    return [float(each) for each in tol]


def _formula(f: Target, box: np.ndarray) -> TracedFormula:
    try:
        return formula_on_box(f, box)
    except NotTraceableError as error:
        raise ValueError(
            f"CertifiedApproximator cannot prove a bound from the formula of f: {error} To treat "
            "f as a black box, state its lipschitz constant."
        ) from error.__cause__


def _even_samples(
    f: FunctionValues,
    box: np.ndarray,
    lipschitz: Lipschitz | None,
    budget: Budget,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return Sobol points and the values there. Raise ValueError if they contradict `lipschitz`."""
    exponent = math.ceil(math.log2(np.clip(_POINTS_PER_FEATURE * len(box), *_POINT_LIMITS)))
    X = _crowded_at_faces(qmc.Sobol(len(box), seed=rng).random_base2(exponent), box)

    black_box = None if lipschitz is None else SampledTarget(f, lipschitz, box)
    Y = np.empty((0, f.n_outputs))
    while len(Y) == 0 or (len(Y) < len(X) and not budget.is_spent):
        points = X[len(Y) : max(2 * len(Y), _N_FIRST_POINTS)]
        Y = np.vstack([Y, f(points)[0] if black_box is None else black_box(points)])
    X = X[: len(Y)]
    if black_box is not None:
        black_box.check_pool([np.hstack([X, Y])])
    return X, Y


def _crowded_at_faces(uniform: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Map points of the unit cube into the box."""
    from_end = np.minimum(uniform, 1 - uniform)
    inner_start = _ON_FACE + _NEAR_FACE
    near = 10 ** np.interp(from_end, [_ON_FACE, inner_start], _LOG_DISTANCES)
    inner = np.interp(from_end, [inner_start, 0.5], [0, 0.5])
    shares = np.select([from_end < _ON_FACE, from_end < inner_start], [0, near], inner)
    low, high = box.T
    distances = shares * (high - low)
    return np.where(uniform < 0.5, low + distances, high - distances).clip(low, high)


def _sample(
    f: FunctionValues, units: TrainingUnits, box: np.ndarray, inputs: np.ndarray
) -> Examples:
    X = units.scaling.points(inputs, box)
    values, _ = f(X)
    return units.examples(X, values[:, 0])
