"""What one worker does at a time: train a member, or those that share a stack."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sklearn.utils.parallel import delayed

from sknest._engines.batches import Rows
from sknest._model.isolation import ordinary_torch
from sknest._training import devices
from sknest._training.budget import Allowance, Clock
from sknest._training.choice import classes
from sknest._training.crossfit import with_statistics
from sknest._training.folds import Fold
from sknest._training.mixture import Opinion
from sknest._training.monitor import Monitor
from sknest._training.net import Net
from sknest._training.pupil import Pupil
from sknest._training.run import Run


class Orders(NamedTuple):
    engine: str
    one_pass: bool
    monitor: Monitor
    remote: tuple[Any, devices.Load, int] | None  # For a worker that chooses its own device.

    def call(self, nets: list[Net], shares: Sequence[Fold], allowance: Allowance) -> Any:
        """Dask sends a large argument once for all jobs, but only if it stands on its own."""
        pairs = ((rows.data, rows.index) if rows else (None, None) for s in shares for rows in s)
        return delayed(_train)(self, nets, allowance, *(part for pair in pairs for part in pair))


def _train(
    orders: Orders, nets: list[Net], allowance: Allowance, *parts: Any
) -> list[tuple[Net, str, Opinion | None]]:
    rows: list[Any] = [d and Rows(d, i) for d, i in zip(parts[::2], parts[1::2], strict=True)]
    with orders.monitor.running(), ordinary_torch():
        clock, pupils = Clock(allowance), []
        engines: dict[Pupil, str] = {}
        device = orders.remote and devices.choose(*orders.remote)
        for net, train, valid in zip(nets, rows[::2], rows[1::2], strict=True):
            if device:
                net.move(device)
            pupils.append(Pupil(net, *with_statistics(net, train, valid)))
        groups = classes(pupils, orders.engine)
        for index, (group, is_stacked) in enumerate(groups):
            own = clock.share(len(groups) - index)
            engines |= dict.fromkeys(
                group, Run(group, orders.engine, orders.monitor, own, is_stacked)()
            )
        for net in nets if device else ():
            net.move("cpu")  # The caller's machine may have no GPU.
        return [(pupil.net, engines[pupil], _opinion(pupil)) for pupil in pupils]


def _opinion(pupil: Pupil) -> Opinion | None:
    if pupil.valid is None or pupil.outputs is None:
        return None
    return Opinion.of(pupil.valid, pupil.outputs)
