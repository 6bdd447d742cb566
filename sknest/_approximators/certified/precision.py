"""Decide whether an output's error bound covers float32, and how much of `tol` rounding takes.

A search begins in float32. It turns to float64 once the rounding of several networks has left
 too little of `tol`.
"""

import numpy as np

from sknest._approximators.certified.decoder import BoundedNetwork
from sknest._approximators.certified.rounding import RoundingAnalysis
from sknest._approximators.certified.scaled import ScaledNetwork

_MAX_SHARE = 0.6  # Of tol, that rounding may take.
_EXCESS = 1.25  # About how much the proved rounding exceeds that at the points which are tried.
_PROOF_GAP = 0.02  # Of tol. The rounding is proved this closely.
_MAX_HIGH_ESTIMATES = 4  # In a row.
_MAX_LOSSES = 3
_MAX_FLOAT32_INPUT = 1e37


class Precision:
    def __init__(self, box: np.ndarray, tol: float) -> None:
        self._box = box
        self._tol = tol
        self.is_float32 = bool(abs(box).max() < _MAX_FLOAT32_INPUT)
        self._n_high_estimates = 0
        self._n_losses = 0

    def allowed_error(self, network: ScaledNetwork, points: np.ndarray) -> float:
        """Estimate from some points how much of `tol` the network's rounding leaves."""
        return self._tol - min(self._estimate(network, points), _MAX_SHARE * self._tol)

    def is_affordable(self, rounding: float) -> bool:
        return rounding <= _MAX_SHARE * self._tol

    def review(self, network: ScaledNetwork, points: np.ndarray) -> None:
        """Take note of the most accurate network so far."""
        if not self.is_float32:
            return
        if self.is_affordable(self._estimate(network, points)):
            self._n_high_estimates = 0
            return
        self._n_high_estimates += 1
        is_linear = not network.network.layers  # Then no other network will round less.
        if is_linear or self._n_high_estimates >= _MAX_HIGH_ESTIMATES:
            self.is_float32 = False

    def count_loss(self) -> None:
        """Take note of a network that was accurate enough, but whose proved rounding was not."""
        self._n_losses += 1
        if self._n_losses >= _MAX_LOSSES:
            self.is_float32 = False

    def with_rounding(self, network: ScaledNetwork) -> BoundedNetwork:
        """Round the parameters, and prove the rounding. The exact error is left infinite."""
        network = self._rounded(network)
        gap = _PROOF_GAP * self._tol
        in_float64 = RoundingAnalysis(network, self._box, np.float64).bound(gap)
        in_float32 = None
        if self.is_float32:
            in_float32 = RoundingAnalysis(network, self._box, np.float32).bound(gap)
        return BoundedNetwork(network, np.inf, in_float64, in_float32)

    def _rounded(self, network: ScaledNetwork) -> ScaledNetwork:
        return network.rounded_to_float32() if self.is_float32 else network

    def _estimate(self, network: ScaledNetwork, points: np.ndarray) -> float:
        float_type = np.float32 if self.is_float32 else np.float64
        analysis = RoundingAnalysis(self._rounded(network), self._box, float_type)
        return _EXCESS * float(analysis.at_points(points).max())
