"""Which engine trains a member, and which members train together."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import torch

from sknest._engines.compiled.engine import CompiledEngine
from sknest._engines.eager import EagerEngine
from sknest._engines.stacked.engine import StackedEngine
from sknest._solvers.lbfgs import LBFGSEngine
from sknest._solvers.lm_optimizer import LevenbergEngine
from sknest._surrogate.training import EvidenceEngine
from sknest._training.member_progress import MemberProgress
from sknest._training.members.net import Net

_FULL_BATCH_ENGINES: dict[str, type[EagerEngine]] = {
    "lbfgs": LBFGSEngine,
    "lm": LevenbergEngine,
    "evidence": EvidenceEngine,
}
_MOST_STACKED, _MOST_CELLS = 32, 2**24  # Members in a stack, and its weights or a batch's values.


def choose_engine(net: Net, wanted: str) -> type[EagerEngine]:
    """An engine must opt in. What none takes trains in eager torch, if the parameters allow."""
    solver = net.settings.solver
    if net.architecture.directions.numbers and (layer := net.altered_layer()):
        raise ValueError(
            f"monotonic_cst holds for members as they were built, but {layer} has other layers, "
            "options or hooks. Undo that change, or fit afresh without the constraint."
        )
    if wanted != "torch":
        if (obstacle := CompiledEngine.obstacle(net)) is None:
            return CompiledEngine
        if wanted == "compiled":
            raise ValueError(f'engine="compiled" cannot train with {obstacle}. Use engine="auto".')
    kind = _FULL_BATCH_ENGINES.get(solver, EagerEngine)
    if obstacle := kind.obstacle(net):
        raise ValueError(f'solver={solver!r} cannot train with {obstacle}. Use solver="adamw".')
    return kind


def can_stack(net: Net, wanted: str) -> bool:
    return choose_engine(net, wanted) is EagerEngine and StackedEngine.obstacle(net) is None


def share_weights(nets: Sequence[Net]) -> bool:
    """A user may have tied members together. Those have to train in turn."""
    weights = [id(weight) for net in nets if net.exposed_ for weight in net.module_.parameters()]
    return len(set(weights)) < len(weights)


def jobs(nets: Sequence[Net], wanted: str) -> list[list[int]]:
    """Share the members into jobs. Those of a recipe go together, in order, if they can stack."""
    if share_weights(nets) or not all(can_stack(net, wanted) for net in nets):
        return [[index] for index in range(len(nets))]
    found: list[list[int]] = []
    latest: dict[str, list[int]] = {}
    for index, net in enumerate(nets):
        a, recipe = net.architecture, net.settings.recipe
        cells = max(a.n_parameters, net.batch_size * max(a.layers.sizes))
        if recipe not in latest or len(latest[recipe]) >= min(_MOST_STACKED, _MOST_CELLS // cells):
            latest[recipe] = []
            found.append(latest[recipe])
        latest[recipe].append(index)
    return found


def classes(
    pupils: Sequence[MemberProgress], wanted: str
) -> list[tuple[list[MemberProgress], bool]]:
    """Sort a job's members into those that can keep in step, and say which of these are stacks.

    One member alone on the CPU gains nothing from a stack.
    """
    if not all(can_stack(pupil.net, wanted) for pupil in pupils):
        return [([pupil], False) for pupil in pupils]
    alike: dict[Hashable, list[MemberProgress]] = defaultdict(list)
    n_steps = max(len(each.batches) for each in pupils)
    for each in pupils:
        if len(each.batches) >= 0.9 * n_steps - 1:  # Folds seldom have just as many rows.
            each.batches.cut(n_steps)
        alike[StackedEngine.likeness(each.net, each.batches), each.softness, not each.valid].append(
            each
        )
    on_cpu = torch.device(pupils[0].net.device).type == "cpu"
    return [(group, len(group) > 1 or not on_cpu) for group in alike.values()]
