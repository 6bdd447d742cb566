"""Decide whether an output's error bound covers float32, and how much of `tol` rounding takes.

A search begins in float32. It turns to float64 once the rounding of several networks has left too
little of `tol`.
"""

import numpy as np

from sknest._approximators.certified.decoder import BoundedNetwork
from sknest._approximators.certified.rounding import RoundingAnalysis
from sknest._approximators.certified.scaled import ScaledNetwork

_MAX_SHARE = 0.6  # Of tol, that rounding may take.
_EXCESS = 1.25  # About how much the proved rounding exceeds that at the points which are tried.
_PROOF_GAP = 0.02  # Of tol. The rounding is proved this closely,
_LOOSE_PROOF_GAP = 0.3  # or this closely for a network that misses tol anyway.
_MAX_HIGH_ESTIMATES = 4  # In a row.
_MAX_LOSSES = 3
_MAX_FLOAT32_INPUT = 1e37


class Precision:
    """The `points` of its methods are rows of X, at which the rounding is estimated."""

    def __init__(self, box: np.ndarray, tol: float) -> None:
        self._box = box
        self._tol = tol
        self._fits_float32 = bool(abs(box).max() < _MAX_FLOAT32_INPUT)
        self.is_float32 = self._fits_float32
        self._n_high_estimates = 0
        self._n_losses = 0

    def allowed_error(self, network: ScaledNetwork, points: np.ndarray) -> float:
        """Estimate how much of `tol` the network's rounding leaves."""
        rounding = self._estimate(network, points, self.is_float32)
        return self._tol - min(rounding, _MAX_SHARE * self._tol)

    def is_affordable(self, rounding: float) -> bool:
        return rounding <= _MAX_SHARE * self._tol

    def review(self, network: ScaledNetwork, points: np.ndarray) -> None:
        """Given the most accurate network so far, turn to float64 if float32 looks hopeless."""
        if not self.is_float32:
            return
        if self.is_affordable(self._estimate(network, points, in_float32=True)):
            self._n_high_estimates = 0
            return
        self._n_high_estimates += 1
        is_linear = not network.network.layers  # Then no other network will round less.
        if is_linear or self._n_high_estimates >= _MAX_HIGH_ESTIMATES:
            self.is_float32 = False

    def turn_to_float64_after_loss(self) -> bool:
        """Count a network that only its proved rounding has spoilt. Tell if the type changed."""
        self._n_losses += 1
        is_turning = self.is_float32 and self._n_losses >= _MAX_LOSSES
        if is_turning:
            self.is_float32 = False
        return is_turning

    def with_rounding(self, network: ScaledNetwork) -> BoundedNetwork:
        """Round the parameters, and prove the rounding. The exact error is left infinite."""
        return self._proved(network, self.is_float32, _PROOF_GAP * self._tol)

    def with_loose_rounding(
        self, network: ScaledNetwork, points: np.ndarray, error: float
    ) -> BoundedNetwork:
        """Do the same quickly, for a network whose error misses `tol`. Choose its type afresh."""
        if self._fits_float32 and self.is_affordable(self._estimate(network, points, True)):
            result = self._proved(network, True, _LOOSE_PROOF_GAP * self._tol)
            if self.is_affordable(result.rounding):
                return result
        return self._proved(network, False, _PROOF_GAP * max(error, self._tol))

    def _proved(self, network: ScaledNetwork, in_float32: bool, gap: float) -> BoundedNetwork:
        float32_rounding = None
        if in_float32:
            network = network.rounded_to_float32()
            float32_rounding = RoundingAnalysis(network, self._box, np.float32).bound(gap)
        float64_rounding = RoundingAnalysis(network, self._box, np.float64).bound(gap)
        return BoundedNetwork(network, np.inf, float64_rounding, float32_rounding)

    def _estimate(self, network: ScaledNetwork, points: np.ndarray, in_float32: bool) -> float:
        if in_float32:
            analysis = RoundingAnalysis(network.rounded_to_float32(), self._box, np.float32)
        else:
            analysis = RoundingAnalysis(network, self._box, np.float64)
        return _EXCESS * float(analysis.at_points(points).max())
