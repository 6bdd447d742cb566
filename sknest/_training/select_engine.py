"""Which engine trains each member, and which members train together."""

from collections.abc import Sequence
from typing import NamedTuple

from sknest._engines.compiled.engine import CompiledEngine
from sknest._engines.eager import EagerEngine
from sknest._engines.full_batch import FullBatchEngine
from sknest._engines.stacked.engine import StackedEngine
from sknest._training.members.net import Net

_MAX_STACKED_MEMBERS = 32
_MAX_STACKED_CELLS = 2**24  # A stack's weights, or the values of its widest step for a batch.


class EngineChoice(NamedTuple):
    kind: type[EagerEngine]
    can_stack: bool  # Whether a `StackedEngine` may take its place, for several members at once.
    requested: str  # The estimator's parameter.


def select_engine(net: Net, requested: str) -> EngineChoice:
    """A faster engine must opt in. What none takes trains in eager torch, if that is allowed.

    A call selects once for each member. It selects again only if the member itself changes: after
    a callback has run, or on a remote worker, which finds its own device.
    """
    if net.architecture.directions.numbers and (layer := net.edited_layer()):
        raise ValueError(
            f"monotonic_cst holds for members as they were built, but {layer} has other layers, "
            "options or hooks. Undo that change, or fit afresh without the constraint."
        )
    if requested != "torch":
        obstacle = CompiledEngine.obstacle(net)
        if obstacle is None:
            return EngineChoice(CompiledEngine, can_stack=False, requested=requested)
        if requested == "compiled":
            raise ValueError(f'engine="compiled" cannot train with {obstacle}. Use engine="auto".')

    solver = net.solver
    if obstacle := solver.obstacle(net):
        raise ValueError(
            f'solver={solver.name!r} cannot train with {obstacle}. Use solver="adamw".'
        )
    if solver.is_full_batch:
        return EngineChoice(FullBatchEngine, can_stack=False, requested=requested)
    can_stack = StackedEngine.obstacle(net) is None
    return EngineChoice(EagerEngine, can_stack=can_stack, requested=requested)


def share_weights(nets: Sequence[Net]) -> bool:
    """A user may have tied members together. Those have to train in turn."""
    weights = [id(weight) for net in nets if net.exposed_ for weight in net.module_.parameters()]
    return len(set(weights)) < len(weights)


def group_into_jobs(nets: Sequence[Net], engines: Sequence[EngineChoice]) -> list[list[int]]:
    """Return the members of each job. Those of a recipe go together, in order, if all can stack."""
    if share_weights(nets) or not all(engine.can_stack for engine in engines):
        return [[index] for index in range(len(nets))]
    jobs: list[list[int]] = []
    open_jobs: dict[str, list[int]] = {}  # By recipe.
    for index, net in enumerate(nets):
        architecture = net.architecture
        n_cells = max(architecture.n_parameters, net.batch_size * architecture.cells_per_row)
        max_members = min(_MAX_STACKED_MEMBERS, _MAX_STACKED_CELLS // n_cells)
        recipe = net.settings.recipe
        if recipe not in open_jobs or len(open_jobs[recipe]) >= max_members:
            open_jobs[recipe] = []
            jobs.append(open_jobs[recipe])
        open_jobs[recipe].append(index)
    return jobs
