"""The work of one call on a surrogate, before and after its members train."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.parts.modes import Modes, OutputModes
from sknest._surrogate import sizing
from sknest._surrogate.evidence import EvidenceMaximizer
from sknest._surrogate.mode_processes import ModeProcess, fit_further_modes, fit_modes
from sknest._surrogate.points import Points
from sknest._surrogate.posterior import Posterior, ProcessPosterior
from sknest._surrogate.process.fit import affordable_rows
from sknest._surrogate.residuals import fit_residuals
from sknest._surrogate.updates import checksum
from sknest._surrogate.votes import Assessment, Ranking

if TYPE_CHECKING:
    from skorch import NeuralNet

    from sknest._rows.subset import RowSubset

_NEGLIGIBLE_VOTE = 1e-3  # With less than this, the processes are left out of the prediction.
# A member's noise may be this multiple of the most that the process allows, plus a small misfit.
_NOISE_LEEWAY = 3.0
_MISFIT = 1e-5
_TIMES_ROUNDING = 1e6  # The least median variance of an exact process, over its rounding.
_TIME_SHARE = 0.15  # Of max_time, for the processes that come before the members.


class SurrogateFit:
    """It begins by fitting a Gaussian process to each mode that the members will predict.

    Each of a few targets is a mode of its own. ``known_noise`` holds each encoded target's
    variance, or is empty.
    """

    def __init__(
        self,
        nets: list[NeuralNet],
        rows: RowSubset,
        encoder: Encoder,
        known_noise: tuple[float, ...],
        max_time: float | None,
    ) -> None:
        self.rows = rows
        arrays = rows.data.dense(rows.index)
        self.checksum = checksum(*arrays)
        n_modes = nets[0].architecture.layers.sizes[-1]
        max_rows = affordable_rows(_TIME_SHARE * (max_time or np.inf) / n_modes)
        X, y, weight = arrays
        self.points = Points(encoder, X, y, weight, max_rows)
        self.known_noise = np.array(known_noise) if known_noise else None
        self.rng = np.random.default_rng(nets[0].module__seed)
        self.reduction = nets[0].architecture.find(OutputModes)

        y = self.points.y
        self.modes, self.is_varying = _modes_of_members(nets[0].architecture, y)
        self.shared = fit_modes(self.points.inputs, y, self.modes, self.known_noise, self.rng)

    def noise_ranges(self) -> tuple[tuple[float, float], ...]:
        """Return the least and the most variance for each output of the members' layers.

        Left free, a member often settles on a crude fit, and takes the rest for noise.
        """
        ranges = np.tile([0.0, _MISFIT], (len(self.is_varying), 1))
        if self.known_noise is not None:
            ranges[self.is_varying] += (self.modes.projection**2 @ self.known_noise)[:, None]
        most = [mode.process.most_noise[0] for mode in self.shared]
        ranges[self.is_varying, 1] += _NOISE_LEEWAY * np.array(most)
        return tuple(map(tuple, ranges.tolist()))

    def finish(
        self, nets: list[NeuralNet], read_ensemble: Callable[[], Ensemble], n_rows_of_full_fit: int
    ) -> tuple[Ensemble, Posterior]:
        """Set the trained members' noise and votes. Return the whole ensemble and its posterior."""
        points = self.points
        processes = list(map(self._posterior_of, self.shared))
        members = list(map(self._assess_member, nets))
        ranking = Ranking(members, self._assess_processes(processes), points)
        if len(nets) > 1:
            for net, vote in zip(nets, ranking.votes_among_members, strict=True):
                net.write_tensors({"vote.weight": np.array(vote * len(nets))})

        further, remainder = self._fit_further_modes(ranking)
        processes = sizing.size_processes(processes, ranking, points)
        processes += map(self._posterior_of, further)
        if self.known_noise is None:
            noise = self.modes.loadings**2 @ ranking.noise + remainder
            noise += sum(mode.loading**2 * mode.process.noise for mode in further)
            remainder = np.zeros_like(remainder)
        else:
            noise = self.known_noise
            remainder = (remainder - noise).clip(min=0)
        return self._with_waves(read_ensemble(), ranking, further, noise), Posterior(
            processes=tuple(processes),
            disagreement=sizing.size_disagreement(ranking, points, self.modes.projection),
            noise=noise,
            remainder=remainder,
            training_box=points.box,
            checksum=self.checksum,
            n_rows_of_full_fit=n_rows_of_full_fit,
        )

    def _assess_member(self, net: NeuralNet) -> Assessment:
        maximizer = EvidenceMaximizer.of(net, self.rows)
        maximizer.update_noise()  # A fit that was cut short has not measured it yet.
        net.write_tensors({"prior.noise": maximizer.noise})
        maximizer.linearize()
        factor, leverage = maximizer.covariance_factor_and_leverage()
        on_probes, variance = maximizer.predict_with_variance(self.points.probes, factor)
        arrays = maximizer.noise, maximizer.leave_one_out_error(leverage), variance, on_probes
        return Assessment(*(array[self.is_varying] for array in arrays))

    def _assess_processes(self, posteriors: list[ProcessPosterior]) -> Assessment:
        probes = self.points.as_inputs(self.points.probes)
        on_probes = np.empty((len(posteriors), len(probes)))
        variances = np.empty(len(posteriors))
        for index, posterior in enumerate(posteriors):
            on_probes[index], shapes = posterior.mean_and_shapes(probes)
            variances[index] = np.square(shapes).sum(axis=0).mean()
        processes = [mode.process for mode in self.shared]
        return Assessment(
            noise=np.ravel([process.noise for process in processes]),
            leave_one_out_error=np.ravel([process.leave_one_out_error for process in processes]),
            posterior_variance=variances,
            on_probes=on_probes,
        )

    def _posterior_of(self, mode: ModeProcess) -> ProcessPosterior:
        process = mode.process
        on_probes = process.waves(self.points.as_inputs(self.points.probes))
        covariance_factor = process.covariance_factor(on_probes, self.rng)
        variances = np.square(covariance_factor @ on_probes).sum(axis=0)
        median_variance = np.median(variances)
        if process.is_exact:  # The variance at its points must be far below this, even on many.
            median_variance = max(median_variance, _TIMES_ROUNDING * process.noise[0])
        return ProcessPosterior(
            loading=mode.loading,
            centre=process.centre,
            frequencies=process.frequencies,
            mean=process.weights[0],
            covariance_factor=covariance_factor,
            median_variance=float(median_variance),
            gain=sizing.PROCESS_GAIN,
            members_variance=0.0,
        )

    def _fit_further_modes(self, ranking: Ranking) -> tuple[list[ModeProcess], np.ndarray]:
        """Of many outputs, processes alone predict what the members' modes leave."""
        if self.reduction is None:
            return [], np.zeros(self.points.y.shape[1])
        return fit_further_modes(
            self.points.inputs,
            self.points.y,
            self.modes,
            ranking.votes @ ranking.errors,
            self.reduction.importance,
            self.known_noise,
            self.rng,
        )

    def _with_waves(
        self, ensemble: Ensemble, ranking: Ranking, further: list[ModeProcess], noise: np.ndarray
    ) -> Ensemble:
        """Add the processes to the members' prediction."""
        weighted = [(mode, 1.0) for mode in further]
        members_share = 1.0
        if self.shared and ranking.votes[-1] >= _NEGLIGIBLE_VOTE:
            weighted += [(mode, ranking.votes[-1]) for mode in self.shared]
            members_share = float(ranking.votes[:-1].sum())
        networks = [
            mode.process.network(ensemble.encoder.n_levels, share * mode.loading[:, None])
            for mode, share in weighted
        ]
        ensemble = replace(ensemble, waves=tuple(networks), members_share=members_share)
        networks += fit_residuals(ensemble, self.points, noise, self.rng)
        return replace(ensemble, waves=tuple(networks))


def _modes_of_members(architecture: Architecture, y: np.ndarray) -> tuple[Modes, np.ndarray]:
    """Return the modes whose scores the layers predict and that are not all zero, and a mask of
    those among the layers' outputs."""
    part = architecture.find(OutputModes)
    if part is None:
        loadings = projection = np.eye(y.shape[1])
    else:
        loadings, projection = part.loadings, part.projection
    is_varying = (y @ projection.T).any(axis=0)
    return Modes(loadings[:, is_varying], projection[is_varying]), is_varying
