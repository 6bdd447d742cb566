"""What one worker does at a time: train a member, or those that share a stack."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sklearn.utils.parallel import delayed

from sknest._engines.batches import RowSubset
from sknest._model.isolation import ordinary_torch
from sknest._training.crossfit import with_statistics
from sknest._training.epoch_loop import EpochLoop
from sknest._training.folds import Fold
from sknest._training.member_progress import MemberProgress
from sknest._training.members.net import Net
from sknest._training.mixture import HeldOutOutputs
from sknest._training.monitor import Monitor
from sknest._training.resources import devices
from sknest._training.resources.budget import Allowance, Clock
from sknest._training.select_engine import classes


class JobSpec(NamedTuple):
    engine: str
    one_pass: bool
    monitor: Monitor
    remote: tuple[Any, devices.Workload, int] | None  # For a worker that chooses its own device.

    def call(self, nets: list[Net], shares: Sequence[Fold], allowance: Allowance) -> Any:
        """Dask sends a large argument once for all jobs, but only if it stands on its own."""
        pairs = ((rows.data, rows.index) if rows else (None, None) for s in shares for rows in s)
        return delayed(_train)(self, nets, allowance, *(part for pair in pairs for part in pair))


def _train(
    orders: JobSpec, nets: list[Net], allowance: Allowance, *parts: Any
) -> list[tuple[Net, str, HeldOutOutputs | None]]:
    rows: list[Any] = [d and RowSubset(d, i) for d, i in zip(parts[::2], parts[1::2], strict=True)]
    with orders.monitor.running(), ordinary_torch():
        clock, pupils = Clock(allowance), []
        engines: dict[MemberProgress, str] = {}
        device = orders.remote and devices.choose(*orders.remote)
        for net, train, valid in zip(nets, rows[::2], rows[1::2], strict=True):
            if device:
                net.move(device)
            pupils.append(MemberProgress(net, *with_statistics(net, train, valid)))
        groups = classes(pupils, orders.engine)
        for index, (group, is_stacked) in enumerate(groups):
            own = clock.share(len(groups) - index)
            engines |= dict.fromkeys(
                group, EpochLoop(group, orders.engine, orders.monitor, own, is_stacked)()
            )
        for net in nets if device else ():
            net.move("cpu")  # The caller's machine may have no GPU.
        return [(pupil.net, engines[pupil], _opinion(pupil)) for pupil in pupils]


def _opinion(pupil: MemberProgress) -> HeldOutOutputs | None:
    if pupil.valid is None or pupil.outputs is None:
        return None
    return HeldOutOutputs.of(pupil.valid, pupil.outputs)
