"""AdamW and RAdam, as torch defines them."""

from typing import ClassVar

import numpy as np

from sknest._model.parts.base import PartOptions
from sknest._model.settings import Settings
from sknest._solvers.base import OptimizerSpec, Params, StochasticSolver


class AdamWSolver(StochasticSolver):
    name: ClassVar[str] = "adamw"
    has_kernels = True
    can_stack = True
    state_names = "step", "exp_avg", "exp_avg_sq"

    def optimizer(self, settings: Settings) -> OptimizerSpec:
        from torch.optim import AdamW

        options = {"weight_decay": settings.weight_decay, "betas": (0.9, 0.95), "fused": True}
        return OptimizerSpec(AdamW, settings.learning_rate_init, options)

    def is_valid_moment(self, key: str, values: np.ndarray) -> bool:
        if key == "exp_avg_sq":  # A square may overflow in training, which only stops that weight.
            return bool((values >= 0).all())
        return super().is_valid_moment(key, values)


class RAdamSolver(AdamWSolver):
    """The paper's solver. Without feature activations, it trains the paper's networks unchanged."""

    name = "radam"
    part_options = PartOptions(shortcut_and_gains=True)

    def unused_parameters(self, params: Params) -> list[str]:
        unused = super().unused_parameters(params)
        has_gains = bool(params["feature_channels"])
        if params["input_sparsity"] and not has_gains:
            unused.append("input_sparsity")
        return unused

    def optimizer(self, settings: Settings) -> OptimizerSpec:
        from torch.optim import RAdam

        options = {
            "weight_decay": settings.weight_decay,
            "decoupled_weight_decay": True,
            "foreach": True,
        }
        return OptimizerSpec(RAdam, settings.learning_rate_init, options)
