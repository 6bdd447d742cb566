"""Fit a Gaussian process to each target or, of many targets, to each mode that is worth one."""

from typing import NamedTuple

import numpy as np

from sknest._model.parts.modes import Modes, principal_modes
from sknest._surrogate.process.fit import Process, ProcessInputs
from sknest._surrogate.process.kernel import SMOOTHNESSES

MAX_MODES = 100
# No further mode is fitted once all the others hold this share of the error so far.
_NEGLIGIBLE_SHARE = 0.02
_NEGLIGIBLE_VARIANCE = 1e-14  # As a share of the whole.
_UNPREDICTABLE = 0.8  # A mode is noise if its leave-one-out error is this share of its variance.
_MAX_UNPREDICTABLE_MODES = 3  # In a row.


class ModeProcess(NamedTuple):
    process: Process
    loading: np.ndarray  # (n_outputs,)


def fit_modes(
    inputs: ProcessInputs,
    y: np.ndarray,
    modes: Modes,
    known_noise: np.ndarray | None,
    rng: np.random.Generator,
) -> list[ModeProcess]:
    """``known_noise`` holds each encoded output's variance."""
    fitted = []
    for loading, projection in zip(modes.loadings.T, modes.projection, strict=True):
        noise = None if known_noise is None else float(projection**2 @ known_noise)
        process = Process(inputs, y @ projection[:, None], noise, SMOOTHNESSES, rng)
        fitted.append(ModeProcess(process, loading))
    return fitted


def fit_further_modes(
    inputs: ProcessInputs,
    y: np.ndarray,
    leading: Modes,
    leading_errors: np.ndarray,
    importance: np.ndarray,
    known_noise: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[list[ModeProcess], np.ndarray]:
    """Fit what the leading modes leave of y, as long as that lowers the error.

    ``leading_errors`` are the mean squared errors of their scores, and ``importance`` weighs the
    outputs. Return the new processes, and the variance that is left in each output.
    """
    rest = y - y @ leading.projection.T @ leading.loadings.T
    loadings, projection = principal_modes(rest, inputs.weight, importance)
    variances = importance**2 @ loadings**2  # Of each further mode.
    error = importance**2 @ leading.loadings**2 @ leading_errors
    least_variance = _NEGLIGIBLE_VARIANCE * importance @ importance

    fitted: list[ModeProcess] = []
    n_unpredictable = 0
    for index in range(min(len(projection), MAX_MODES - len(leading.projection))):
        is_negligible = variances[index:].sum() < _NEGLIGIBLE_SHARE * error + least_variance
        if is_negligible or n_unpredictable == _MAX_UNPREDICTABLE_MODES:
            break
        mode = Modes(loadings[:, [index]], projection[[index]])
        fitted += fit_modes(inputs, rest, mode, known_noise, rng)
        (mode_error,) = fitted[-1].process.leave_one_out_error
        error += variances[index] * mode_error
        n_unpredictable = n_unpredictable + 1 if mode_error > _UNPREDICTABLE else 0

    # The modes were chosen to suit these rows, so they leave more of a new one.
    n_rows = len(y)
    n_modes = len(leading.projection) + len(fitted)
    optimism = (n_rows / max(n_rows - n_modes, 1)) ** 2
    return fitted, optimism * np.square(loadings[:, len(fitted) :]).sum(axis=1)
