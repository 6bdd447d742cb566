"""Muon for the hidden matrices, with AdamW for all else."""

from sknest._model.parts.base import ParamGroup, Part
from sknest._model.parts.layers import Layers
from sknest._model.settings import Settings
from sknest._solvers.adam import AdamWSolver
from sknest._solvers.base import OptimizerSpec

_RATE = 2.0  # Its steps are more even than AdamW's, so they can be longer.
_HIDDEN_MATRICES = ParamGroup("matrices", rate=_RATE, decay=1 / _RATE, orthogonal=True)


class MuonSolver(AdamWSolver):
    name = "muon"

    def suits(self, widest_layer: int, batch_size: int) -> bool:
        # Its step costs as much as a batch of three times as many rows as a layer has units.
        return widest_layer <= 2 * batch_size

    def optimizer(self, settings: Settings) -> OptimizerSpec:
        from sknest._solvers.muon_optimizer import Muon

        options = {"weight_decay": settings.weight_decay, "betas": (0.9, 0.95)}
        return OptimizerSpec(Muon, settings.learning_rate_init, options)

    def param_group(self, part: Part, tensor_name: str, settings: Settings) -> ParamGroup:
        if isinstance(part, Layers) and part.is_hidden_matrix(tensor_name):
            return _HIDDEN_MATRICES
        return super().param_group(part, tensor_name, settings)
