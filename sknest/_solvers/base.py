"""What a solver is.

Serving a stored model reads these classes, so a solver imports torch only inside its methods.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.architecture import Architecture
from sknest._model.ensemble import Ensemble
from sknest._model.parts.base import Attachment, ParamGroup, Part, PartOptions
from sknest._model.settings import PLAIN, Settings
from sknest._utils.rules import require

if TYPE_CHECKING:
    from skorch import NeuralNet
    from torch.optim import Optimizer

    from sknest._rows.batches import Batches
    from sknest._rows.subset import RowSubset

Params = dict[str, Any]

MAX_STORED_STEPS = 2**36  # More than years of training could reach.
_NO_PROGRESS = 1e-9  # A relative fall in the loss that counts as none.
_MAX_STALLS = 3


class ProblemSize(NamedTuple):
    n_rows: int
    n_inputs: int  # The encoded numbers, and all the levels of the categorical columns.
    n_outputs: int


class OptimizerSpec(NamedTuple):
    kind: type[Optimizer]
    learning_rate: float
    options: dict[str, Any]


class Solver:
    """A way to train members. Subclass `StochasticSolver` or `FullBatchSolver`.

    In these methods, ``user_params`` are the estimator's parameters without those left at "auto".
    """

    name: ClassVar[str]
    """The value of the estimators' parameter ``solver``."""
    is_full_batch: ClassVar[bool]
    dtype: ClassVar[str]
    part_options: ClassVar[PartOptions]

    needs_squared_error: ClassVar[bool] = False
    can_add_levels: ClassVar[bool] = True
    """If not, a warm start on rows with new levels builds new members."""
    has_kernels: ClassVar[bool] = False
    """Whether the compiled engine can take its optimiser's steps."""
    can_stack: ClassVar[bool] = False
    """Whether its optimiser takes the same steps on the stacked tensors of several members."""
    gains_from_gpu: ClassVar[bool] = True
    weighs_members: ClassVar[bool] = False
    """Whether `after_training` sets the members' votes."""

    # What it refuses.

    def check_params(self, user_params: Params) -> None:
        """Raise ValueError for a parameter that this solver cannot honour."""

    def check_size(self, architectures: list[Architecture], n_rows: int) -> None:
        """Raise ValueError if these members and rows would take too much memory."""

    def obstacle(self, net: NeuralNet) -> str | None:
        """Name anything about a member that this solver cannot train."""
        return None

    def unused_parameters(self, params: Params) -> list[str]:
        """Name the parameters that have no effect. A user who has set one is warned."""
        return ["noise"] if "noise" in params else []

    # What "auto" becomes.

    def recipes(self, n_members: int | None, effort: str) -> list[str] | None:
        """Name the recipe of each member, or return None for the estimators' usual mixture."""
        return None

    def auto_values(self, user_params: Params, recipe: str, size: ProblemSize) -> Params:
        """Return values that replace the usual rules for parameters that are left at "auto"."""
        return {}

    def forced_values(self, user_params: Params, recipe: str, size: ProblemSize) -> Params:
        """Return values that hold whatever the user has set."""
        return {}

    def suits(self, widest_layer: int, batch_size: int) -> bool:
        """Tell whether ``solver="auto"`` should follow a recipe that asks for this solver."""
        return True

    # How it trains.

    def optimizer(self, settings: Settings) -> OptimizerSpec:
        raise NotImplementedError

    def param_group(self, part: Part, tensor_name: str, settings: Settings) -> ParamGroup:
        """Return the rate and the decay of one tensor."""
        return part.param_group(tensor_name, settings)

    def initialize(self, net: NeuralNet, params: Params) -> None:
        """Replace a new member's starting weights."""

    def before_training(
        self,
        nets: list[NeuralNet],
        rows: RowSubset,
        encoder: Encoder,
        params: Params,
        posterior: Any,
    ) -> None:
        """Prepare all members for a call. ``posterior`` is the one that the last call made."""

    def after_training(
        self, nets: list[NeuralNet], read_ensemble: Callable[[], Ensemble]
    ) -> tuple[Ensemble, Any]:
        """Finish all members. Return their ensemble, and the posterior of its error bars or None.

        It is called on the instance that `before_training` was. ``read_ensemble`` returns the
        ensemble of the nets as they then are.
        """
        return read_ensemble(), None

    # What it stores.

    state_names: ClassVar[tuple[str, ...]] = ()
    """The optimiser's state for each tensor, which is saved so that training can go on.

    "step" is a count, and any other entry has the shape of its tensor.
    """
    attachments: ClassVar[tuple[type[Attachment], ...]] = ()
    """Further tensors that each of its members carries."""
    has_error_bars: ClassVar[bool] = False

    def check_state(self, tensor_name: str, state: Mapping[str, np.ndarray]) -> None:
        """Raise ValueError unless a stored state, which has the right shapes, can be trained on."""
        for key, values in state.items():
            if key == "step":
                step = float(values)
                is_count = 0 <= step <= MAX_STORED_STEPS and step.is_integer()
                require(is_count, f"{tensor_name} took {step:g} steps")
            else:
                require(
                    self.is_valid_moment(key, values),
                    f"the optimiser's moments of {tensor_name} are negative or not finite",
                )

    def is_valid_moment(self, key: str, values: np.ndarray) -> bool:
        return bool(np.isfinite(values).all())


class StochasticSolver(Solver):
    """Its optimiser takes a step for each batch. The engines run the epochs."""

    is_full_batch = False
    dtype = "float32"
    part_options = PartOptions(shortcut_and_gains=True, gains_without_feature_activations=True)


class FullBatchSolver(Solver):
    """An epoch is one iteration on all rows, which `iterate` takes.

    Each member has an instance of its own for one call, so an instance may keep state.
    """

    is_full_batch = True
    dtype = "float64"
    part_options = PartOptions()

    operations_per_iteration: ClassVar[int] = 380
    """About how many operations an iteration launches on a GPU. The default is that of L-BFGS."""
    waits_per_iteration: ClassVar[int] = 55
    """About how often the host then waits for a value. ``device="auto"`` prices both."""

    converged = False
    """Set by `iterate` when it can make no more progress, to end the member's training."""
    _n_stalls = 0

    def check_params(self, user_params: Params) -> None:
        for name in "dropout", "batch_norm", "batch_size":
            if user_params.get(name):
                raise ValueError(
                    f"solver={self.name!r} needs one fixed loss over all rows, so it cannot use "
                    f"{name}={user_params[name]!r}. Leave {name} at its default, or use "
                    'solver="adamw".'
                )
        if user_params["monotonic_cst"]:
            raise ValueError(
                f"monotonic_cst cannot hold with solver={self.name!r}, only with a solver that "
                'takes steps on batches. Leave solver at "auto".'
            )

    def unused_parameters(self, params: Params) -> list[str]:
        unused = super().unused_parameters(params)
        unused += ["learning_rate_init", "learning_rate", "activation_lr_factor"]
        if params["input_sparsity"]:
            unused.append("input_sparsity")
        if params["effort"] != "plain":
            unused.append("effort")
        return unused

    def recipes(self, n_members: int | None, effort: str) -> list[str]:
        return [PLAIN] * (n_members or 1)

    def auto_values(self, user_params: Params, recipe: str, size: ProblemSize) -> Params:
        return {
            "hidden_layer_sizes": (64, 64),
            "feature_channels": 0,
            "dropout": 0.0,
            "max_iter": 500,
            "weight_decay": 0.0,
            "early_stopping": False,
        }

    def reset(self) -> None:
        """Forget anything that was read from the member, as a callback may have changed it."""

    def loss_has_changed(self) -> None:
        """Huber's threshold has moved, so the next loss cannot be compared with the last."""
        self._n_stalls = 0
        self.reset()

    def iterate(
        self, net: NeuralNet, batches: Batches, check_cancelled: Callable[[], None]
    ) -> float:
        """Take one step, and return the training loss. The batches only bound the memory."""
        raise NotImplementedError

    def track_progress(self, loss_before: float, loss_after: float) -> None:
        """Set `converged` once the loss has stalled for several iterations in a row."""
        if loss_before - loss_after <= _NO_PROGRESS * abs(loss_after):
            self._n_stalls += 1
        else:
            self._n_stalls = 0
        self.converged = self._n_stalls >= _MAX_STALLS
