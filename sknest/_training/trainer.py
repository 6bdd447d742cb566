"""The trainer. It shares out the rows and the time, trains the members, and concludes."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel, delayed

from sknest._data.sample import Sample
from sknest._engines.batches import Data, Rows
from sknest._model.ensemble import Ensemble
from sknest._model.isolation import ordinary_torch
from sknest._model.losses import LogLink, Softmax
from sknest._model.settings import Settings, places
from sknest._training import devices, findings, folds
from sknest._training.budget import Allowance, Budget, Clock
from sknest._training.crossfit import with_statistics
from sknest._training.mixture import Opinion, set_votes
from sknest._training.monitor import Monitor, Observer
from sknest._training.net import Net
from sknest._training.roster import Roster
from sknest._training.run import Run, choose_engine
from sknest._training.warmup import warm_up

_TIMED_TOTAL_ROWS = 50_000  # Under a limit of time, predictions are summed over a sample.


@dataclass(frozen=True)
class Trainer:
    settings: list[Settings]  # Of each member.
    validation_fraction: float
    one_pass: bool
    device: Any
    engine: str
    n_jobs: int | None
    callbacks: list[Any]
    verbose: bool
    has_bar: bool = True
    budget: Budget = field(default_factory=Budget)
    observer: Observer | None = None

    @property
    def n_tasks(self) -> int:
        """An observer is told of each member or, if there is only one, of each epoch."""
        return len(self.settings) if len(self.settings) > 1 else self.settings[0].max_iter

    def train(self, roster: Roster, sample: Sample, valid: Sample | None = None) -> Ensemble:
        """Train the roster's nets, and return the model that it is to commit.

        The nets come back as copies if joblib uses other processes.
        """
        nets = roster.nets
        job = nets[0].architecture, self.settings[0], len(sample.y)
        device = devices.choose_device(self.device, self.engine, *job)
        with ordinary_torch():
            for index, (net, settings) in enumerate(zip(nets, self.settings, strict=True)):
                net.configure(settings, self.callbacks, f"member{index}_" * (len(nets) > 1))
                net.device = device
                choose_engine(net, self.engine)  # A refusal comes before any work.
        shares = self._share_rows(roster, sample, valid)
        if self.verbose or self.observer or self.budget.is_limited:
            with self.budget.paused():
                warm_up(nets[0], shares[0][0], self.engine, self.verbose, self.observer)
        roster.move(device)
        n_epochs = sum(each.max_iter for each in self.settings)
        with Monitor(n_epochs, self.verbose and self.has_bar) as monitor:
            opinions = self._train_members(roster, shares, monitor)
        with ordinary_torch():
            return self._conclude(roster, shares, opinions, sample.table.shape[1])

    def _train_members(
        self, roster: Roster, shares: list[folds.Fold], monitor: Monitor
    ) -> list[Opinion | None]:
        """Return the opinions of the members that were trained, who are the first ones."""
        nets, is_new, observer = roster.nets, not roster.committed.members, self.observer
        if observer and len(nets) == 1:
            monitor.before_epoch = partial(observer.begin, "epoch")
            monitor.after_epoch, observer = partial(observer.end, roster.snapshot), None
        n_jobs = self.n_jobs if len(nets) > 1 else 1
        size = effective_n_jobs(n_jobs) if observer or self.budget.is_limited else len(nets)
        waves = [range(len(nets))[start : start + size] for start in range(0, len(nets), size)]
        # A new model needs one member of each recipe before it needs a second of any.
        n_needed = places(self.settings).count(0) if is_new else len(nets)
        allowances = self.budget.allowances(len(waves), -(-n_needed // size), may_drop=is_new)
        engines: set[str] = set()
        opinions: list[Opinion | None] = []
        for wave, allowance in zip(waves, allowances, strict=False):
            if observer:
                for _ in wave:
                    observer.begin("member")
            given = self.engine, self.one_pass, monitor, allowance
            results = Parallel(n_jobs=n_jobs, prefer="threads")(
                delayed(_train_member)(nets[i], *given, *_as_arguments(shares[i])) for i in wave
            )
            nets[wave.start : wave.stop], names, heard = zip(*results, strict=True)
            engines, opinions = engines.union(names), [*opinions, *heard]
            so_far = (partial(roster.snapshot, i + 1 if is_new else None) for i in wave)
            if observer and any([*map(observer.end, so_far)]):
                break
        roster.engine = "compiled" if engines == {"compiled"} else "torch"
        return opinions

    def _conclude(
        self, roster: Roster, shares: list[folds.Fold], opinions: list[Opinion | None],
        n_columns: int,
    ) -> Ensemble:  # fmt: skip
        nets, found, data = roster.nets, roster.committed.findings, shares[0][0].data
        if not roster.committed.members and len(opinions) < len(nets):
            found = replace(found, n_planned=len(nets))
            del nets[len(opinions) :]
        held = [valid for _, valid in shares[: len(nets)]]
        opinions = opinions + [None] * (len(nets) - len(opinions))
        if self.settings[0].early_stopping:
            set_votes(nets, held, opinions)
        if any(valid is not None and valid.data is data for valid in held):
            found = replace(found, validation_fraction=self.validation_fraction)
        ensemble = roster.snapshot()
        shift = np.zeros(ensemble.targets.n_outputs)
        if isinstance(ensemble.targets.loss, LogLink) and not self.one_pass:
            most_rows = _TIMED_TOTAL_ROWS if self.budget.is_limited else len(data.y)
            shift = findings.match_totals(nets, ensemble, data, most_rows)
            ensemble = roster.snapshot()
        fresh = findings.find_importances(ensemble, data, n_columns)
        if self.one_pass:
            fresh = findings.blended(found.importances, fresh, len(data.y))
        ensemble = replace(ensemble, findings=replace(found, importances=fresh))
        bands = findings.find_bands(ensemble, held, opinions, shift)
        return replace(ensemble, findings=replace(ensemble.findings, bands=bands))

    def _share_rows(self, roster: Roster, sample: Sample, valid: Sample | None) -> list[folds.Fold]:
        ensemble, n_members, a = roster.ensemble, len(roster.nets), roster.nets[0].architecture
        rows = folds.encode(ensemble, sample, a.dtype)
        if valid is None and self.settings[0].early_stopping:
            stratify, seed = isinstance(ensemble.targets.loss, Softmax), ensemble.problem.seed
            own = places(self.settings)
            drawn = folds.draw_folds(
                rows.data, stratify, max(own) + 1, self.validation_fraction, seed
            )
            shares = [drawn[place] for place in own]
        else:
            shares = [(rows, folds.encode(ensemble, valid, a.dtype) if valid else None)] * n_members
        if a.layers.batch_norm and min(len(train) for train, _ in shares) < 2:
            raise ValueError(
                "batch_norm=True needs at least 2 rows to train on; got 1 sample. Turn it off."
            )
        return shares


def _as_arguments(share: folds.Fold) -> list[Any]:
    """Dask sends a large argument once for all members, but only if it stands on its own."""
    return [part for rows in share if rows is not None for part in (rows.data, rows.index)]


def _train_member(
    net: Net, engine: str, one_pass: bool, monitor: Monitor, allowance: Allowance, data: Data,
    index: np.ndarray, *valid: Any,
) -> tuple[Net, str, Opinion | None]:  # fmt: skip
    with monitor.running(), ordinary_torch():
        given = Rows(data, index), Rows(*valid) if valid else None
        clock = Clock(allowance)
        train, held = with_statistics(net, *given, updates_table=not one_pass)
        run = Run(net, train, held, engine, monitor, clock)
        name, outputs = run(), run.outputs
        return net, name, None if held is None or outputs is None else Opinion.of(held, outputs)
