"""solver="evidence". docs/reference/fitting.md states its limits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.parts.base import PartOptions
from sknest._model.parts.inputs import Embeddings
from sknest._model.parts.layers import Layers
from sknest._model.parts.modes import OutputModes
from sknest._model.settings import Settings
from sknest._solvers.base import FullBatchSolver, OptimizerSpec, Params, ProblemSize
from sknest._surrogate.designs import DESIGNS, GRID, N_KNOTS, Design
from sknest._surrogate.evidence import EvidenceMaximizer
from sknest._surrogate.fit import SurrogateFit
from sknest._surrogate.initial_weights import draw_initial_weights
from sknest._surrogate.posterior import Posterior
from sknest._surrogate.prior import INITIAL_VALUES, Prior
from sknest._utils.blas_threads import one_blas_thread

if TYPE_CHECKING:
    from skorch import NeuralNet

    from sknest._rows.batches import Batches
    from sknest._rows.subset import RowSubset

MAX_DERIVATIVES = 2**27

_MAX_MODES = 6  # Of many outputs, the members predict so many modes.
_UPDATE_SHARE = 0.08  # Of the usual steps, for a warm start with a few more rows.
_FEW_INPUTS = 8  # Up to here, a design may learn two functions of each input.
_STEPS_BEFORE_FIRST_UPDATE = 10  # Of the precisions and the noise.
_STEPS_BETWEEN_UPDATES = 5
_NEGLIGIBLE_GAIN = 1e-3  # If new precisions gain less than this, they are as good as the old ones.
_REFUSED_PARAMETERS = "feature_channels", "value_embeddings", "target_statistics", "early_stopping"


class _Effort(NamedTuple):
    n_members: int
    max_iter: int


_EFFORTS = {
    "plain": _Effort(1, 250),
    "fast": _Effort(4, 150),
    "normal": _Effort(9, 250),
    "thorough": _Effort(18, 500),
}


class EvidenceSolver(FullBatchSolver):
    """A member's recipe is the name of its `Design`. The history keeps the damping."""

    name = "evidence"
    part_options = PartOptions(one_hot_levels=True, max_modes=_MAX_MODES)
    needs_squared_error = True
    can_add_levels = False  # Each level is an input, with unknowns of its own.
    gains_from_gpu = False
    weighs_members = True
    attachments = (Prior,)
    has_error_bars = True

    _maximizer: EvidenceMaximizer | None = None  # On the instance that trains a member.
    _surrogate_fit: SurrogateFit  # These two are on the instance that prepares and finishes all.
    _n_rows_of_full_fit: int

    def check_params(self, user_params: Params) -> None:
        super().check_params(user_params)
        for name in _REFUSED_PARAMETERS:
            if user_params.get(name):
                raise ValueError(
                    f'solver="evidence" cannot use {name}={user_params[name]!r}. Leave it at '
                    '"auto", or use solver="auto".'
                )
        if user_params["height"] != 2:
            raise ValueError(
                'solver="evidence" trains networks of height 2; got '
                f'height={user_params["height"]}. Leave it at 2, or use solver="lm".'
            )

    def check_size(self, architectures: list[Architecture], n_rows: int) -> None:
        priors = filter(None, (architecture.find(Prior) for architecture in architectures))
        derivatives_per_row = max(len(prior.groups) * prior.n_outputs for prior in priors)
        max_rows = MAX_DERIVATIVES // derivatives_per_row
        if n_rows > max_rows:
            raise ValueError(
                'solver="evidence" holds a derivative for each row, target and unknown, and at '
                f"most {MAX_DERIVATIVES:,}. That allows {max_rows:,} rows here; got {n_rows:,}. "
                'Fit on a sample or on one target at a time, or use solver="lm" or "auto".'
            )

    def obstacle(self, net: NeuralNet) -> str | None:
        edit = net.user_edit()
        if edit:
            return edit
        for part in net.architecture.parts:
            if type(part) not in (Embeddings, Layers, OutputModes):
                return f"the part {type(part).__name__}"
        if not net.architecture.find(Prior):
            return "a member that another solver began"
        if not all(weight.requires_grad for weight in net.module_.parameters()):
            return "frozen weights"
        return None

    def unused_parameters(self, params: Params) -> list[str]:
        unused = [
            name for name in super().unused_parameters(params) if name not in ("effort", "noise")
        ]
        unused += ["activation_layer_sizes", "activation_init", "activation_sharing"]
        if params["weight_decay"]:
            unused.append("weight_decay")
        return unused

    def recipes(self, n_members: int | None, effort: str) -> list[str]:
        usual_count = _EFFORTS[effort].n_members
        names = list(DESIGNS)[:usual_count]
        return list(islice(cycle(names), n_members or usual_count))

    def auto_values(self, user_params: Params, recipe: str, size: ProblemSize) -> Params:
        design = _design(user_params, recipe, size)
        # The layers widen with the rows and with the targets, by at most 2 for each.
        input_steps = np.clip((size.n_rows / 300) ** 0.35, 1, 2) * min(size.n_outputs**0.5, 2)
        layer_sizes = [round(width * input_steps) for width in design.widths]
        if design.input_curves:
            layer_sizes.insert(0, size.n_inputs * len(design.input_curves))
        max_iter = _EFFORTS[user_params["effort"]].max_iter
        if user_params.get("is_small_update"):
            max_iter = round(_UPDATE_SHARE * max_iter)
        return super().auto_values(user_params, recipe, size) | {
            "hidden_layer_sizes": tuple(layer_sizes),
            "max_iter": max_iter,
        }

    def forced_values(self, user_params: Params, recipe: str, size: ProblemSize) -> Params:
        design = _design(user_params, recipe, size)
        is_per_neuron = design.input_curves or design.activation_per_neuron
        return {
            "activation_layer_sizes": (N_KNOTS,),
            "activation_init": "grid",
            "activation_sharing": "neuron" if is_per_neuron else "layer",
            "feature_channels": 0,
            "value_embeddings": False,
            "target_statistics": False,
            "early_stopping": False,
            "design": design,
            "grid": GRID,
        }

    def optimizer(self, settings: Settings) -> OptimizerSpec:
        from sknest._solvers.lm_optimizer import LevenbergMarquardt

        return OptimizerSpec(LevenbergMarquardt, 1, {})  # skorch needs one. It takes no steps.

    def initialize(self, net: NeuralNet, params: Params) -> None:
        layers = net.architecture.layers
        net.write_tensors(draw_initial_weights(layers, params["design"], net.module__seed))

    def before_training(
        self,
        nets: list[NeuralNet],
        rows: RowSubset,
        encoder: Encoder,
        params: Params,
        posterior: Any,
    ) -> None:
        with one_blas_thread():
            self._surrogate_fit = SurrogateFit(
                nets, rows, encoder, params["known_noise"], params["max_time"]
            )
        for net in nets:
            net.settings = replace(net.settings, noise_ranges=self._surrogate_fit.noise_ranges())

        is_small_update = params.get("is_small_update")
        self._n_rows_of_full_fit = posterior.n_rows_of_full_fit if is_small_update else len(rows)
        has_same_rows = posterior is not None and posterior.checksum == self._surrogate_fit.checksum
        if not (is_small_update or has_same_rows):
            for net in nets:
                for name, value in INITIAL_VALUES.items():
                    net.module_.get_buffer(name).fill_(value)

    def after_training(
        self, nets: list[NeuralNet], read_ensemble: Callable[[], Ensemble]
    ) -> tuple[Ensemble, Posterior]:
        with one_blas_thread():
            return self._surrogate_fit.finish(nets, read_ensemble, self._n_rows_of_full_fit)

    def reset(self) -> None:
        self._maximizer = None

    def iterate(
        self, net: NeuralNet, batches: Batches, check_cancelled: Callable[[], None]
    ) -> float:
        check_cancelled()
        n_steps_done = len(net.history) - 1
        if self._maximizer is None:
            self._maximizer = EvidenceMaximizer.of(net, batches.rows)
            self._write_tensors = net.tensor_writer()
            if n_steps_done:
                self._maximizer.damping = net.history[-2].get("damping", 1.0)
        maximizer = self._maximizer

        with one_blas_thread(), np.errstate(all="ignore"):  # A step that overflows is not taken.
            maximizer.linearize()
            gain = maximizer.take_step()
            self.converged = gain < _NEGLIGIBLE_GAIN and _is_time_to_update(n_steps_done)
            if _is_time_to_update(n_steps_done + 1):
                maximizer.update_hyperparameters()
            self._write_tensors(maximizer.tensors())
            net.history.record("damping", float(maximizer.damping))
            return maximizer.training_loss()


def _design(user_params: Params, recipe: str, size: ProblemSize) -> Design:
    # A warm start keeps its layers, so any design serves a member whose own is no longer listed.
    design = DESIGNS.get(recipe, next(iter(DESIGNS.values())))
    if "hidden_layer_sizes" in user_params:
        n_input_functions = 0
    elif size.n_inputs <= _FEW_INPUTS:
        n_input_functions = 2
    else:
        n_input_functions = 1
    return design._replace(input_curves=design.input_curves[:n_input_functions])


def _is_time_to_update(n_steps: int) -> bool:
    return n_steps >= _STEPS_BEFORE_FIRST_UPDATE and n_steps % _STEPS_BETWEEN_UPDATES == 0
