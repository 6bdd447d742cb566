"""Turn an estimator's parameters into members and their trainer. Importing this imports torch."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from sknest._data.columns.base import ColumnContext
from sknest._data.copies import find_copies, without_copies
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample
from sknest._estimators import auto
from sknest._model.ensemble import Ensemble, Problem
from sknest._model.settings import FULL_BATCH_SOLVERS
from sknest._model.targets import Targets, Values
from sknest._registry import COLUMNS, PARTS
from sknest._training.members.store import MemberStore
from sknest._utils.loading import heavy_imports
from sknest._utils.warn import already_warned

with heavy_imports():
    import torch

    from sknest._training import streaming
    from sknest._training.members import build, growth
    from sknest._training.members.callbacks import check_callbacks
    from sknest._training.resources import devices
    from sknest._training.resources.workers import Workers
    from sknest._training.trainer import Trainer

    torch.optim.SGD([torch.zeros(1, device="cpu")])  # The first optimiser imports much more.

__all__ = [
    "begin",
    "can_continue",
    "check_callbacks",
    "device_for",
    "devices",
    "growth",
    "streaming",
    "trainer_for",
]


def begin(
    params: dict[str, Any], sample: Sample, targets: Targets, n_rows: int, streamed: bool
) -> MemberStore:
    """Learn the encoding of X, and make members that have not been trained."""
    if params["device"] != "auto" and not Workers.of(params["n_jobs"], 2).are_remote:
        devices.find(params["device"])  # Missing hardware is refused before any work.
    kinds = [record.kind for record in COLUMNS.values()]
    encoder, different = Encoder.learn(_study(params, sample, targets, streamed), kinds), sample
    # Copies would make a level of each identifier, and a clear trend of each slight one.
    if (copies := find_copies(encoder, sample)) is not None:
        different = without_copies(sample, copies)
        encoder = encoder.relearned(_study(params, different, targets, streamed))
    subsample, weight = build.Subsample(encoder, different), sample.weight
    if isinstance(targets, Values):
        targets = targets.within_reach(subsample.y, subsample.weight, lambda: subsample.X)
        has_features = params["height"] > 1 and params["feature_channels"]
        if has_features and params["solver"] not in FULL_BATCH_SOLVERS:
            subsample = build.with_straight_columns_linear(subsample, targets)
    # Without a seed, fresh entropy leaves NumPy's global generator as it was.
    seed = params["random_state"]
    rng = np.random.RandomState() if seed is None else check_random_state(seed)
    unit = float((weight / weight.max()).mean() * weight.max())
    problem = Problem(n_rows, streamed, unit, int(rng.randint(2**31 - 1)), fixed={})

    choices = auto.choose_members(params, Ensemble(subsample.encoder, targets, problem))
    subsample = build.with_derived_codes(subsample, choices)
    parts = [record.kind for record in PARTS.values()]
    names = ["scaling", "categorical_features", "monotonic_cst", "solver", "loss"]
    names += vars(targets.loss)
    names += [name for part in parts for name in part.parameters]
    problem = replace(problem, fixed=auto.in_common(choices, names))
    ensemble = Ensemble(subsample.encoder, targets, problem)
    return MemberStore(ensemble, build.untrained_nets(ensemble, sample, subsample, parts, choices))


def _study(
    params: dict[str, Any], sample: Sample, targets: Targets, streamed: bool
) -> ColumnContext:
    return ColumnContext(
        table=sample.table,
        rows=sample.rows,
        weight=sample.weight if np.ptp(sample.weight) else None,
        y=sample.y,
        classifies=targets.loss.classifies,
        params=params,
        more_to_come=streamed,
        # A full-batch solver fits a function, and has neither trends nor a shortcut.
        levels_off=params["solver"] not in FULL_BATCH_SOLVERS,
    )


def can_continue(ensemble: Ensemble, sample: Sample) -> bool:
    """solver="evidence" has an input for each level, so new levels need new members."""
    if ensemble.problem.fixed["solver"] != "evidence":
        return True
    ensemble.encoder.parse(sample.table)  # A table is parsed once, so its warnings must come now.
    with already_warned():  # Training will extend the encoder again.
        extended = growth.extended_encoder(ensemble.encoder, ensemble, sample, more_to_come=False)
    return extended.n_levels == ensemble.encoder.n_levels


def device_for(device: Any, ensemble: Ensemble) -> str:
    """Return where a fit like the model's first would run."""
    members = [(each.architecture, each.settings) for each in ensemble.members]
    load = devices.Workload.of(members, ensemble.problem.n_rows)
    return devices.choose(device, load, Workers.of(None, len(members)).size)


def trainer_for(params: dict[str, Any], store: MemberStore, one_pass: bool) -> Trainer:
    ensemble, members = store.committed, [net.settings for net in store.nets]
    return Trainer(
        settings=auto.settings_for(params, ensemble, members, one_pass),
        validation_fraction=auto.validation_fraction(
            params["validation_fraction"], ensemble, members
        ),
        one_pass=one_pass,
        device=store.device if store.overridden == str(params["device"]) else params["device"],
        engine=params["engine"],
        n_jobs=params["n_jobs"],
        callbacks=list(params["skorch_callbacks"] or ()),
        verbose=bool(params["verbose"]),
    )
