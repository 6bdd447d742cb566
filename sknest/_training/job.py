"""What one worker does at a time: train a member, or those that share a stack."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from sknest._engines.stacked.engine import StackedEngine
from sknest._model.isolation import ordinary_torch
from sknest._rows.folds import Fold
from sknest._rows.held_out import HeldOutOutputs
from sknest._rows.subset import RowSubset
from sknest._training.crossfit import with_statistics
from sknest._training.epochs.loop import EpochLoop
from sknest._training.epochs.member_progress import MemberProgress
from sknest._training.epochs.scoring import ValidationScorer
from sknest._training.interactions.terms import choose_terms
from sknest._training.members.net import Net
from sknest._training.monitor import Monitor
from sknest._training.resources import devices
from sknest._training.resources.budget import Allowance, Clock
from sknest._training.resources.cost import Workload
from sknest._training.select_engine import EngineChoice, select_engine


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
    with spec.monitor.running(), ordinary_torch():
        clock = Clock(spec.allowance)
        engines = spec.engines
        if spec.device_request:
            device = devices.choose(*spec.device_request)
            for net in spec.nets:
                net.move(device)
            engines = [select_engine(net, engines[0].requested) for net in spec.nets]

        members = []
        for index, fold in enumerate(_join_folds(fold_arguments)):
            net = spec.nets[index]
            choose_terms(net, train=fold[0])
            train, valid = with_statistics(net, *fold)
            members.append(MemberProgress(net, engines[index], train, valid, spec.scorers[index]))

        engine_names: dict[MemberProgress, str] = {}
        groups = _group_by_step(members)
        for index, group in enumerate(groups):
            loop = EpochLoop(group, spec.monitor, clock.share(len(groups) - index), _stacks(group))
            engine_names |= dict.fromkeys(group, loop.run())

        if spec.device_request:
            for net in spec.nets:
                net.move("cpu")  # The caller's machine may have no GPU.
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
    is_on_cpu = torch.device(group[0].net.device).type == "cpu"
    return group[0].engine.can_stack and (len(group) > 1 or not is_on_cpu)
