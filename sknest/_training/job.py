"""What one worker does at a time: train a member, or those that share a stack."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from sknest._engines.stacked.engine import StackedEngine
from sknest._model.isolation import ordinary_torch
from sknest._rows.device_data import is_streamed, stream
from sknest._rows.folds import Fold
from sknest._rows.held_out import HeldOutOutputs
from sknest._rows.subset import RowSubset
from sknest._training.crossfit import with_statistics
from sknest._training.epochs.loop import EpochLoop
from sknest._training.epochs.member_progress import MemberProgress
from sknest._training.epochs.scoring import ValidationScorer
from sknest._training.interactions.terms import choose_terms
from sknest._training.members.net import Net
from sknest._training.members.snapshots import keep_training_state
from sknest._training.monitor import Monitor
from sknest._training.resources import devices
from sknest._training.resources.budget import Allowance, Clock
from sknest._training.resources.cost import Workload
from sknest._training.resources.device_lock import exclusive_use
from sknest._training.resources.memory import is_out_of_memory
from sknest._training.select_engine import EngineChoice, select_engine
from sknest._utils.rollback import rolling_back_on_failure
from sknest._utils.warn import warn


class DeviceRequest(NamedTuple):
    """What a remote worker needs to find its own device."""

    device: Any
    workload: Workload
    n_workers: int


class JobSpec(NamedTuple):
    nets: list[Net]
    engines: list[EngineChoice]
    scorers: list[ValidationScorer | None]
    allowance: Allowance
    monitor: Monitor
    device_request: DeviceRequest | None
    may_leave_gpu: bool  # Whether the device is "auto".


class _Task(NamedTuple):
    """One member's part of a job."""

    net: Net
    engine: EngineChoice
    fold: Fold
    scorer: ValidationScorer | None


class MemberResult(NamedTuple):
    net: Net  # A copy, if the worker is another process.
    engine_name: str
    held_out_outputs: HeldOutOutputs | None


def job_arguments(spec: JobSpec, folds: Sequence[Fold]) -> list[Any]:
    """Return the arguments of `run_job`."""
    # Dask sends a large argument once for all jobs, but only if it stands on its own.
    arguments: list[Any] = [spec]
    for fold in folds:
        for rows in fold:
            arguments += [None, None] if rows is None else [rows.data, rows.index]
    return arguments


def _join_folds(arguments: Sequence[Any]) -> list[Fold]:
    folds: list[Fold] = []
    for start in range(0, len(arguments), 4):
        train_data, train_index, valid_data, valid_index = arguments[start : start + 4]
        valid = None if valid_data is None else RowSubset(valid_data, valid_index)
        folds.append((RowSubset(train_data, train_index), valid))
    return folds


def run_job(spec: JobSpec, *fold_arguments: Any) -> list[MemberResult]:
    use_of_device = exclusive_use(spec.nets[0].device)
    if spec.device_request:
        use_of_device = exclusive_use(spec.device_request.device)

    with spec.monitor.running(), use_of_device, ordinary_torch():
        clock = Clock(spec.allowance)
        engines = spec.engines
        if spec.device_request:
            device = devices.choose(*spec.device_request)
            devices.move_or_stay_on_cpu(partial(_move, spec.nets), device, spec.may_leave_gpu)
            engines = [select_engine(net, engines[0].requested) for net in spec.nets]

        folds = _join_folds(fold_arguments)
        tasks = [_Task(*each) for each in zip(spec.nets, engines, folds, spec.scorers, strict=True)]
        if _is_on_cpu(spec.nets[0]):
            results = _train(tasks, spec.monitor, clock)
        else:
            results = _train_on_gpu(tasks, spec, clock)

        if spec.device_request:
            _move(spec.nets, "cpu")  # The caller's machine may have no GPU.
        return results


def _move(nets: list[Net], device: str) -> None:
    for net in nets:
        net.move(device)


def _train_on_gpu(tasks: list[_Task], spec: JobSpec, clock: Clock) -> list[MemberResult]:
    """If the memory runs out, start again with the data in batches, then with half of the stack,
    and at last on the CPU."""
    device = torch.device(tasks[0].net.device)
    tables = [rows.data for task in tasks for rows in task.fold if rows is not None]
    may_hold_data = not all(is_streamed(table, device) for table in tables)
    try:
        with rolling_back_on_failure() as rollback:
            keep_training_state([task.net for task in tasks], rollback)
            return _train(tasks, spec.monitor, clock)
    except RuntimeError as error:
        has_way_out = may_hold_data or len(tasks) > 1 or spec.may_leave_gpu
        if not (is_out_of_memory(error) and has_way_out):
            raise

    # This stands outside the handler, whose traceback holds on to the attempt's tensors.
    if may_hold_data:
        _warn_of_restart("the data is sent in batches")
        for table in tables:
            stream(table, device)
        return _train_on_gpu(tasks, spec, clock)

    if len(tasks) > 1:
        _warn_of_restart("fewer members train at once, which changes the model's rounding")
        middle = len(tasks) // 2
        first_results = _train_on_gpu(tasks[:middle], spec, clock.share(2))
        return first_results + _train_on_gpu(tasks[middle:], spec, clock)

    devices.warn_of_move_to_cpu()
    (task,) = tasks
    task.net.move("cpu")
    engine = select_engine(task.net, task.engine.requested)
    return _train([task._replace(engine=engine)], spec.monitor, clock)


def _warn_of_restart(change: str) -> None:
    warn(
        f"The GPU ran out of memory, so some members start again, and {change}. That is slower. To "
        "avoid it, lower batch_size or hidden_layer_sizes."
    )


def _train(tasks: list[_Task], monitor: Monitor, clock: Clock) -> list[MemberResult]:
    members = []
    for net, engine, fold, scorer in tasks:
        choose_terms(net, train=fold[0])
        train, valid = with_statistics(net, *fold)
        members.append(MemberProgress(net, engine, train, valid, scorer))

    engine_names: dict[MemberProgress, str] = {}
    groups = _group_by_step(members)
    for index, group in enumerate(groups):
        loop = EpochLoop(group, monitor, clock.share(len(groups) - index), _stacks(group))
        engine_names |= dict.fromkeys(group, loop.run())
    return [
        MemberResult(member.net, engine_names[member], member.held_out_outputs())
        for member in members
    ]


def _group_by_step(members: Sequence[MemberProgress]) -> list[list[MemberProgress]]:
    """Sort a job's members into groups that can take each step together."""
    if not all(member.engine.can_stack for member in members):
        return [[member] for member in members]
    groups: dict[Hashable, list[MemberProgress]] = defaultdict(list)
    n_steps = max(len(member.batches) for member in members)
    for member in members:
        if len(member.batches) >= 0.9 * n_steps - 1:  # Folds seldom have just as many rows.
            member.batches.cut(n_steps)
        stack_key = StackedEngine.stack_key(member.net, member.batches)
        groups[stack_key, member.initial_softness, member.valid is None].append(member)
    return list(groups.values())


def _stacks(group: Sequence[MemberProgress]) -> bool:
    """One member alone on the CPU gains nothing from a stack."""
    return group[0].engine.can_stack and (len(group) > 1 or not _is_on_cpu(group[0].net))


def _is_on_cpu(net: Net) -> bool:
    return torch.device(net.device).type == "cpu"
