"""Finish a surrogate whose members have trained: add the Gaussian processes, weigh all, and size
the error bars.

The constants here were fitted for the log predictive density on test functions, with a penalty on
any design that the 95% band covered too little.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.parts.modes import Modes, OutputModes
from sknest._model.waves import wave_inputs
from sknest._surrogate import votes
from sknest._surrogate.evidence import EvidenceMaximizer
from sknest._surrogate.mode_processes import ModeProcess, fit_further_modes, fit_modes
from sknest._surrogate.noise import interpolate_residuals
from sknest._surrogate.posterior import Posterior, ProcessPosterior
from sknest._surrogate.process.fit import Inputs
from sknest._surrogate.updates import checksum
from sknest._surrogate.votes import Assessment

if TYPE_CHECKING:
    from collections.abc import Callable

    from skorch import NeuralNet

    from sknest._rows.subset import RowSubset

_NEGLIGIBLE_VOTE = 1e-3  # With less than this, the processes are left out of the prediction.
_PROCESS_GAIN = 1.25  # On the deviation of a process.
_MEMBER_GAIN = 0.25  # On that of a member's own posterior.
_GAIN_BETWEEN_LEVELS = 14.0
_POWER_BETWEEN_LEVELS = 0.45
_MIN_ROWS_PER_LEVEL = 3  # In a grid.
_LOW_QUANTILE = 0.05  # Of a process's variance over the probes.


class Sparsity(NamedTuple):
    """How few the rows are. The fewer, the less the ranking of the members can be trusted, and the
    more often all of them make the same mistake."""

    n_rows: float  # Unevenly weighted rows count as fewer, by Kish's formula.
    n_columns: int

    @property
    def value(self) -> float:
        return self.n_columns**0.5 / self.n_rows

    @property
    def power(self) -> float:
        """A predictor's weight in the error bars falls as this power of its error."""
        return 4.6 / (1 + 48 * self.value)

    @property
    def disagreement_gain(self) -> float:
        return 0.45 + 12 * self.value


def finish(
    nets: list[NeuralNet],
    rows: RowSubset,
    read_ensemble: Callable[[], Ensemble],
    n_rows_of_full_fit: int,
) -> tuple[Ensemble, Posterior]:
    """Set the members' noise and votes. Return the whole ensemble, and its posterior."""
    all_X, all_y, all_weight = rows.data.dense(rows.index)
    X, y, weight = _merge_copies(all_X, all_y, all_weight / all_weight.mean())
    architecture = nets[0].architecture
    encoder = read_ensemble().encoder
    known_noise = np.array(nets[0].settings.known_noise) if nets[0].settings.known_noise else None
    rng = np.random.default_rng(nets[0].module__seed)

    distinct_X, inverse = np.unique(X, axis=0, return_inverse=True)
    shares_of_weight = np.bincount(inverse.ravel(), weight) / weight.sum()
    sparsity = Sparsity(1 / np.square(shares_of_weight).sum(), X.shape[1])
    probes = votes.draw_probes(distinct_X, encoder.n_numbers)
    probe_inputs = wave_inputs(np, probes, encoder.n_numbers, encoder.n_levels)
    inputs = Inputs.of(wave_inputs(np, X, encoder.n_numbers, encoder.n_levels), weight)

    # Fit a process to each mode that the members predict, and rank it among them.
    modes, is_varying = _modes_of_members(architecture, y)
    members = [_assess_member(net, rows, probes, is_varying) for net in nets]
    shared = fit_modes(inputs, y, modes, known_noise, rng)
    posteriors = [_process_posterior(mode, probe_inputs, rng) for mode in shared]
    process = _assess_processes(shared, posteriors, probe_inputs)
    log_errors = np.zeros(len(nets) + 1)
    if shared:
        log_errors = votes.log_errors(members, process, sparsity.n_rows)
    vote_shares = votes.shares(log_errors, votes.VOTE_POWER)
    if len(nets) > 1:
        member_shares = votes.shares(log_errors[:-1], votes.VOTE_POWER)
        for net, share in zip(nets, member_shares, strict=True):
            net.write_tensors({"vote.weight": np.array(share * len(nets))})
    everyone = [*members, process]
    mode_noise = vote_shares @ [each.noise for each in everyone]

    # Of many outputs, processes alone predict the further modes.
    further: list[ModeProcess] = []
    remainder = np.zeros(y.shape[1])
    if architecture.find(OutputModes):
        errors = vote_shares @ [e.leave_one_out_error + e.posterior_variance for e in everyone]
        further, remainder = fit_further_modes(inputs, y, modes, errors, known_noise, rng)

    # Put the prediction together.
    process_share = vote_shares[-1] if vote_shares[-1] >= _NEGLIGIBLE_VOTE else 0.0
    weighted = [(mode, process_share) for mode in shared] + [(mode, 1.0) for mode in further]
    networks = [
        mode.process.network(encoder.n_levels, share * mode.loading[:, None])
        for mode, share in weighted
        if share
    ]
    members_share = float(vote_shares[:-1].sum()) if process_share else 1.0
    ensemble = replace(read_ensemble(), waves=tuple(networks), members_share=members_share)
    if known_noise is not None and not known_noise.all():
        networks += interpolate_residuals(ensemble, X, y, known_noise == 0, rng)
        ensemble = replace(ensemble, waves=tuple(networks))

    # Size the error bars.
    weights = votes.shares(log_errors, sparsity.power)
    gains = _process_gains(members, process, weights, is_noise_known=known_noise is not None)
    posteriors = [replace(each, gain=gain) for each, gain in zip(posteriors, gains, strict=True)]
    posteriors += [_process_posterior(mode, probe_inputs, rng) for mode in further]
    if known_noise is None:
        noise = modes.loadings**2 @ mode_noise + remainder
        noise += sum(mode.loading**2 * mode.process.noise for mode in further)
        remainder = np.zeros_like(remainder)
    else:
        noise = known_noise
        remainder = (remainder - known_noise).clip(min=0)
    exact = (index for index, mode in enumerate(shared + further) if mode.is_exact)
    numbers = distinct_X[:, : encoder.n_numbers]
    grid = _grid_levels(numbers)
    return ensemble, Posterior(
        processes=tuple(posteriors),
        projection=modes.projection,
        disagreement_weights=sparsity.disagreement_gain**2 * weights,
        weights_between_levels=(
            _GAIN_BETWEEN_LEVELS**2 * votes.shares(log_errors, _POWER_BETWEEN_LEVELS)
        ),
        grid_columns=tuple(grid),
        grid_levels=tuple(grid.values()),
        noise=noise,
        remainder=remainder,
        exact_process=next(exact, None),
        training_box=np.array([numbers.min(axis=0), numbers.max(axis=0)]),
        checksum=checksum(all_X, all_y, all_weight),
        n_rows_of_full_fit=n_rows_of_full_fit,
    )


def _merge_copies(X: np.ndarray, y: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
    """Keep one of each set of equal rows, which would otherwise prove that there is no noise."""
    _, firsts, inverse, counts = np.unique(np.hstack([X, y]), True, True, True, axis=0)
    return [X[firsts], y[firsts], np.bincount(inverse.ravel(), weight) / counts]


def _modes_of_members(architecture: Architecture, y: np.ndarray) -> tuple[Modes, np.ndarray]:
    """Return the modes whose scores the layers predict and that are not all zero, and a mask of
    those among the layers' outputs. Each of a few targets is a mode of its own."""
    part = architecture.find(OutputModes)
    if part is None:
        loadings = projection = np.eye(y.shape[1])
    else:
        loadings, projection = part.loadings, part.projection
    is_varying = (y @ projection.T).any(axis=0)
    return Modes(loadings[:, is_varying], projection[is_varying]), is_varying


def _assess_member(
    net: NeuralNet, rows: RowSubset, probes: np.ndarray, is_varying: np.ndarray
) -> Assessment:
    maximizer = EvidenceMaximizer.of(net, rows)
    maximizer.update_noise()  # A fit that was cut short has not measured it yet.
    net.write_tensors({"prior.noise": maximizer.noise})
    maximizer.linearize()
    covariance_factor, leverage = maximizer.covariance_factor_and_leverage()
    on_probes, variance = maximizer.predict_with_variance(probes, covariance_factor)
    arrays = maximizer.noise, maximizer.leave_one_out_error(leverage), variance, on_probes
    return Assessment(*(array[is_varying] for array in arrays))


def _process_posterior(
    mode: ModeProcess, probe_inputs: np.ndarray, rng: np.random.Generator
) -> ProcessPosterior:
    process = mode.process
    on_probes = process.waves(probe_inputs)
    covariance_factor = process.covariance_factor(on_probes, rng)
    variances = np.square(covariance_factor @ on_probes).sum(axis=0)
    return ProcessPosterior(
        loading=mode.loading,
        centre=process.centre,
        frequencies=process.frequencies,
        mean=process.weights[0],
        covariance_factor=covariance_factor,
        low_variance=float(np.quantile(variances, _LOW_QUANTILE)) + np.finfo(float).tiny,
        gain=_PROCESS_GAIN,
    )


def _assess_processes(
    modes: list[ModeProcess], posteriors: list[ProcessPosterior], probe_inputs: np.ndarray
) -> Assessment:
    predictions = [posterior.mean_and_shapes(probe_inputs) for posterior in posteriors]
    return Assessment(
        noise=np.ravel([mode.process.noise for mode in modes]),
        leave_one_out_error=np.ravel([mode.process.leave_one_out_error for mode in modes]),
        posterior_variance=np.array([np.square(shapes).sum(0).mean() for _, shapes in predictions]),
        on_probes=np.array([mean for mean, _ in predictions]),
    )


def _process_gains(
    members: list[Assessment], process: Assessment, weights: np.ndarray, is_noise_known: bool
) -> list[float]:
    """Return the factor on the deviation of each shared process.

    The members' own posteriors would be too large to store, so they take the process's shape.
    """
    variances = np.array([_MEMBER_GAIN**2 * member.posterior_variance for member in members])
    if is_noise_known:  # Whatever more a member takes for noise is its own error.
        variances += np.clip([member.noise - process.noise for member in members], 0, None)
    of_members = weights[:-1] @ variances / process.posterior_variance
    return np.sqrt(weights[-1] * _PROCESS_GAIN**2 + of_members).tolist()


def _grid_levels(numbers: np.ndarray) -> dict[int, np.ndarray]:
    """Return the values of each column that repeats a few of them."""
    levels = {column: np.unique(values) for column, values in enumerate(numbers.T)}
    most = len(numbers) // _MIN_ROWS_PER_LEVEL
    return {column: values for column, values in levels.items() if 1 < len(values) <= most}
