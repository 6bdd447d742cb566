"""Follow what a user does to a member through ``nets_``, ``module_`` or a callback.

An edit counts, or is refused by name; docs/pytorch.md has the table. The folded form, the kernels
and the solvers ask `EditableNet` whether they still agree with the torch module.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from skorch import NeuralNet
from torch import Tensor, nn

from sknest._model.architecture import Architecture
from sknest._model.folded import Inputs
from sknest._model.isolation import ordinary_torch
from sknest._model.losses import Loss
from sknest._model.member import Criterion, Member
from sknest._model.settings import Settings
from sknest._registry import make_solver
from sknest._solvers.base import OptimizerSpec, Solver
from sknest._training.members.outline import describe_change, outline
from sknest._utils.warn import warn
from sknest.nn._maps import GridMap


class EditableNet(NeuralNet):
    """The part of `Net` that knows what sknest made, and so what a user has replaced."""

    callbacks: Any
    criterion: Any
    module__architecture: Architecture
    loss: Loss
    settings: Settings

    exposed_ = False
    """Whether a user's code has had access to it. Until then, nothing in it can have changed."""
    outline_: Mapping[str, Any] = {"": (None, {})}  # Of the module as it was built.
    criterion_made_: type
    optimizer_made_: list[torch.optim.Optimizer]  # The list hides it from skorch.

    @property
    def architecture(self) -> Architecture:
        self._follow_straight_pieces()
        return self.module__architecture

    @property
    def solver(self) -> Solver:
        """A new instance of the solver that the settings name."""
        return make_solver(self.settings.solver)

    @property
    def uses_solver(self) -> bool:
        """Whether the optimiser is of the solver's class."""
        return type(self.optimizer_) is self.solver.optimizer(self.settings).kind

    @property
    def owns_optimizer(self) -> bool:
        """Whether the optimiser is the solver's, and not one that a user has made."""
        return self.uses_solver and self.optimizer_ in self.optimizer_made_

    # Find edits.

    def record_outline(self) -> None:
        self.outline_ = outline(self.module_)

    def edited_layer(self) -> str | None:
        """Name a submodule that is not as it was built."""
        self._follow_straight_pieces()
        return describe_change(self.outline_, self.module_) if self.exposed_ else None

    def user_edit(self) -> str | None:
        """Name anything that a user has set which only torch's own steps would honour."""
        if not self.exposed_:
            return None
        criterion = self.criterion_
        if type(criterion) is not Criterion or criterion.loss != self.loss:
            return f"the criterion {type(criterion).__name__}"
        if not self.uses_solver:
            return f"the optimizer {type(self.optimizer_).__name__}"
        if layer := self.edited_layer():
            return f"a change to {layer}"

        weights = [weight for weight in self.module_.parameters() if weight.requires_grad]
        usual_dtype = getattr(torch, self.architecture.dtype)
        if other_dtypes := {weight.dtype for weight in weights} - {usual_dtype}:
            return f"weights of dtype {other_dtypes}"
        if methods := _replaced_methods(self) + _replaced_methods(criterion):
            return f"other methods in place of {methods}"

        registrations: list[Callable[..., Any]] = [
            criterion.register_forward_hook,
            criterion.register_forward_pre_hook,
            self.optimizer_.register_step_pre_hook,
            self.optimizer_.register_step_post_hook,
        ]
        for weight in weights:
            registrations += [weight.register_hook, weight.register_post_accumulate_grad_hook]
        if any(map(_has_hooks, registrations)):
            return "a hook on a gradient, the criterion or the optimizer"
        return None

    def check_edited_layers_run(self, X: np.ndarray) -> None:
        """Try an edited module on some encoded rows, so that it fails with a clear message."""
        if self.edited_layer():
            step = EditedMemberStep(self.module_, self.architecture.layers.sizes[-1])
            step(None, Inputs(np, X.T))

    def warn_of_overruled_edits(self, new_spec: OptimizerSpec) -> None:
        """Say which gives way, if both the net and the estimator have set the optimiser's rate."""
        old_spec = self.solver.optimizer(self.settings)
        if self.owns_optimizer:
            # What the last call's callbacks did to the rate was for that call alone.
            if self.lr != old_spec.learning_rate and not self.callbacks:
                warn(
                    f"learning_rate_init replaces the lr={self.lr} that was set on a net. Set the "
                    "estimator's parameter instead."
                )
        elif new_spec != old_spec:
            warn(
                "learning_rate_init and weight_decay have no effect on an optimizer that was "
                "set on a net. Set that net's lr and optimizer__weight_decay instead."
            )

    # Follow edits.

    def _follow_straight_pieces(self) -> None:
        """Follow splines that became straight pieces, on loading an earlier release's weights.

        The member then counts as one that was built with those, and so can be folded and saved.
        """
        architecture = self.module__architecture
        if not (self.exposed_ and architecture.layers.is_spline and type(self.module_) is Member):
            return
        n_grids = sum(isinstance(module, GridMap) for module in self.module_.modules())
        if n_grids == 0 or n_grids != len(architecture.layers.function_counts):
            return
        straight = architecture.with_straight_pieces()
        self.module__architecture = straight
        self.module_.architecture = straight
        with ordinary_torch():  # The outline of a new member hides none of the user's other edits.
            self.outline_ = outline(Member(straight, self.module__seed))

    def reconcile(self) -> None:
        """Make the parameters, the module and the optimiser agree, after a user's code has run."""
        self.follow_replaced_components()
        learnable = {tensor for _, tensor in self.get_all_learnable_params()}
        optimized = {tensor for group in self.optimizer_.param_groups for tensor in group["params"]}
        if self.owns_optimizer and optimized != learnable:
            self.renew_optimizer()
        elif not optimized <= learnable:
            raise ValueError(
                f"The optimizer {type(self.optimizer_).__name__} holds weights that the module no "
                "longer has. Make it again after changing the layers, as "
                "net.initialize_optimizer() does."
            )
        if not self.solver.is_full_batch:
            self._match_moments_to_weights()

    def _match_moments_to_weights(self) -> None:
        """torch's fused step checks no sizes, so a moment of another shape would crash it."""
        uses_solver = self.uses_solver
        for tensor, state in list(self.optimizer_.state.items()):
            moments = {k: v for k, v in state.items() if isinstance(v, Tensor) and v.ndim}
            state.update({key: moment.to(tensor) for key, moment in moments.items()})
            if uses_solver and any(moment.shape != tensor.shape for moment in moments.values()):
                state.clear()

    def follow_replaced_components(self) -> None:
        """Follow whichever a user has set: ``criterion`` or ``criterion_``, and so on."""
        named = self.criterion if isinstance(self.criterion, type) else type(self.criterion)
        if named is not type(self.criterion_) and named is not self.criterion_made_:
            self.initialize_criterion()
        elif self.criterion is not type(self.criterion_):
            self.criterion = self.criterion_
            self.criterion_made_ = type(self.criterion_)

        if self.optimizer_ not in self.optimizer_made_:
            self.optimizer = type(self.optimizer_)
            self.lr = self.optimizer_.param_groups[0]["lr"]
            for name in self.get_params_for("optimizer"):
                delattr(self, f"optimizer__{name}")
        elif self.optimizer is not type(self.optimizer_):
            self.initialize_optimizer()

    def solver_state(self) -> dict[Tensor, dict[str, Tensor]]:
        """Return what the solver has learned of the tensors that are still here."""
        names = self.solver.state_names
        if not (names and self.uses_solver):
            return {}
        by_tensor = {}
        for tensor in self.module_.parameters():
            state = self.optimizer_.state.get(tensor, {})
            is_whole = all(name in state for name in names)
            if is_whole and all(state[k].shape == tensor.shape for k in names if k != "step"):
                by_tensor[tensor] = {name: state[name] for name in names}
        return by_tensor

    def renew_optimizer(self) -> None:
        """Make the optimiser again, with a copy of its state."""
        old_state = self.solver_state()
        self.initialize_optimizer()
        for tensor, state in old_state.items():
            self.optimizer_.state[tensor] = {
                key: values.clone() if key == "step" else values.to(tensor, copy=True)
                for key, values in state.items()
            }

    def drop_solver_options(self) -> None:
        """An optimiser of another class would not know the solver's options."""
        spec = self.solver.optimizer(self.settings)
        if self.optimizer is spec.kind:
            return
        for name, value in spec.options.items():
            if vars(self).get(f"optimizer__{name}") == value:
                delattr(self, f"optimizer__{name}")

    # skorch's own hooks.

    def initialize_criterion(self) -> Self:
        super().initialize_criterion()
        self.criterion_made_ = type(self.criterion_)
        return self

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        super().initialize_optimizer()
        self.optimizer_made_ = [self.optimizer_]
        return self

    def set_params(self, **params: Any) -> Self:
        if "optimizer" in params and self.initialized_:  # skorch itself fails on this.
            self.optimizer = params.pop("optimizer")
            self.initialize_optimizer()
        return super().set_params(**params)


class EditedMemberStep(NamedTuple):
    """Predicts with a member that a user has edited, as one step of the folded form."""

    module: nn.Module
    n_outputs: int

    def __call__(self, h: Any, x: Inputs) -> np.ndarray:
        way_out = "Make its layers fit together, or call fit with warm_start=False."
        a_weight = next(self.module.parameters(), torch.zeros(0))
        try:
            with ordinary_torch(grad=False):
                rows = torch.tensor(x.columns.T).to(a_weight)
                outputs = self.module.eval()(rows).cpu().double()
        except (RuntimeError, IndexError) as error:
            raise ValueError(f"A member was changed, and fails: {error}. {way_out}") from error
        expected_shape = x.columns.shape[1], self.n_outputs
        if outputs.shape != expected_shape:
            raise ValueError(
                f"A member was changed, and gives shape {tuple(outputs.shape)} where "
                f"{expected_shape} is needed. {way_out}"
            )
        return outputs.numpy().T


def _replaced_methods(owner: object) -> list[str]:
    return [name for name in vars(owner) if callable(getattr(type(owner), name, None))]


def _has_hooks(register: Callable[..., Any]) -> bool:
    """torch shows the hooks of one kind only through the handle of another."""
    with register(print) as handle:
        return len(handle.hooks_dict_ref()) > 1
