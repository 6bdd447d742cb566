"""The trainer. It shares out the rows and the time, trains the members, and concludes."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from sknest._data.copies import find_copies
from sknest._data.sample import Sample
from sknest._intervals.fit_intervals import with_intervals
from sknest._model.ensemble import Ensemble
from sknest._model.isolation import ordinary_torch
from sknest._model.losses import LogLink, Softmax
from sknest._model.parts.statistics import LevelStatistics
from sknest._model.settings import Settings, places
from sknest._surrogate import member_weights, training
from sknest._training import folds, totals
from sknest._training.job import JobSpec
from sknest._training.kernel_warmup import warm_up
from sknest._training.members.store import MemberStore
from sknest._training.mixture import HeldOutOutputs, set_votes
from sknest._training.monitor import Monitor, Observer
from sknest._training.resources import devices, memory
from sknest._training.resources.budget import Budget
from sknest._training.resources.workers import Workers
from sknest._training.select_engine import choose_engine, jobs, share_weights

_TIMED_TOTAL_ROWS = 50_000  # When time is short, predictions are summed over a sample.
_SECONDS_FOR_A_THREAD = 0.01  # With less work than this, it would only wait for the interpreter.

Opinions = dict[int, HeldOutOutputs | None]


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

    @property
    def has_priors(self) -> bool:
        return self.settings[0].solver == "evidence"

    def train(self, store: MemberStore, sample: Sample, valid: Sample | None = None) -> Ensemble:
        """Train the roster's nets, and return the model that it is to commit.

        The nets come back as copies if joblib uses other processes.
        """
        nets, workers = store.nets, Workers.of(self.n_jobs, len(store.nets))
        members = [(net.architecture, each) for net, each in zip(nets, self.settings, strict=True)]
        load = devices.Workload.of(members, len(sample.y), stacks=not self.callbacks)
        seconds, stays = load.seconds, self.engine == "compiled" or sample.table.is_sparse
        load = load._replace(seconds=0) if stays or self.has_priors else load
        # A user's callbacks may not be made for threads.
        workers = workers.at_most(1 if self.callbacks else int(seconds / _SECONDS_FOR_A_THREAD))
        choose = devices.intended if workers.are_remote else devices.choose
        device = choose(self.device, load, workers.size)
        with ordinary_torch():
            for index, (net, settings) in enumerate(zip(nets, self.settings, strict=True)):
                net.configure(settings, self.callbacks, f"member{index}_" * (len(nets) > 1))
                net.device = torch.device(device)
            engines = {choose_engine(net, self.engine).name for net in nets}  # Or refuses.
            all_jobs = jobs(nets, self.engine)
        shares = self._share_rows(store, sample, valid)
        if self.has_priors:
            training.check_rows([a for a, _ in members], len(sample.y))
            with ordinary_torch():
                member_weights.reopen(nets, store.committed.findings.doubt, shares[0][0])
        # torch has threads of its own.
        room = memory.count_fitting([a for a, _ in members], shares[0][0].data.__sizeof__())
        workers = workers.at_most(
            room if engines == {"compiled"} and not share_weights(nets) else 1
        )
        store.move("cpu" if workers.are_remote else device)
        if self.verbose or self.observer or self.budget.is_limited:
            with self.budget.paused():
                warm_up(nets, shares[0][0], self.engine, self.verbose, self.observer)
        n_epochs = sum(each.max_iter for each in self.settings)
        with Monitor(n_epochs, self.verbose and self.has_bar) as monitor:
            remote = (self.device, load, workers.size) if workers.are_remote else None
            orders = JobSpec(self.engine, self.one_pass, monitor, remote)
            opinions = self._train_members(store, shares, all_jobs, workers, orders)
        with ordinary_torch():
            return self._conclude(store, shares, opinions, sample, valid)

    def _train_members(
        self, store: MemberStore, shares: list[folds.Fold], all_jobs: list[list[int]],
        workers: Workers, orders: JobSpec,
    ) -> Opinions:  # fmt: skip
        """Return the opinion of each member that was trained."""
        nets, is_new, observer = store.nets, not store.committed.members, self.observer
        if observer and len(nets) == 1:
            orders.monitor.before_epoch = partial(observer.begin, "epoch")
            orders.monitor.after_epoch, observer = partial(observer.end, store.snapshot), None
        size = workers.size if observer or self.budget.is_limited else len(all_jobs)
        waves = [all_jobs[start : start + size] for start in range(0, len(all_jobs), size)]
        # A new model needs one member of each recipe before it needs a second of any.
        own = places(self.settings)
        n_needed = sum(not (is_new and own[job[0]]) for job in all_jobs)
        allowances = self.budget.allowances(len(waves), -(-n_needed // size), may_drop=is_new)
        engines: set[str] = set()
        opinions: Opinions = {}
        for wave, allowance in zip(waves, allowances, strict=False):
            indices, so_far = [index for job in wave for index in job], []
            if observer:
                for _ in indices:
                    observer.begin("member")
            results = workers.run(
                orders.call([nets[i] for i in job], [shares[i] for i in job], allowance)
                for job in wave
            )
            for index, (net, engine, opinion) in zip(indices, chain(*results), strict=True):
                nets[index], opinions[index] = net, opinion
                so_far.append(partial(store.snapshot, sorted(opinions) if is_new else None))
                engines.add(engine)
            # It must hear of every member's end, even once it has asked to stop.
            if observer and any(stops := [*map(observer.end, so_far)]):
                for index in indices[stops.index(True) + 1 :] if is_new else ():
                    del opinions[index]  # With fewer workers, it would not have been trained.
                break
        store.engine = "compiled" if engines == {"compiled"} else "torch"
        return opinions

    def _conclude(
        self, store: MemberStore, shares: list[folds.Fold], heard: Opinions, sample: Sample,
        valid: Sample | None,
    ) -> Ensemble:  # fmt: skip
        nets, found, data = store.nets, store.committed.findings, shares[0][0].data
        kept = range(len(nets)) if store.committed.members else sorted(heard)
        if len(kept) < len(nets):
            found, nets[:] = replace(found, n_planned=len(nets)), [nets[i] for i in kept]
        held, opinions = [shares[i][1] for i in kept], [heard.get(i) for i in kept]
        if self.settings[0].early_stopping:
            set_votes(nets, held, opinions)
        if self.has_priors:
            found = replace(found, doubt=member_weights.settle(nets, shares[0][0]))
        drawn = [rows for rows in held if rows is not None and rows.data is data]
        holdout = folds.checksum(drawn[0]) if drawn else None
        if store.committed.members and holdout != found.holdout:
            holdout = None  # The members may have trained on the rows that they now hold out.
        fraction = self.validation_fraction if drawn else found.validation_fraction
        found = replace(found, validation_fraction=fraction, holdout=holdout)
        ensemble = store.snapshot()
        shift = np.zeros(ensemble.targets.n_outputs)
        if isinstance(ensemble.targets.loss, LogLink) and not self.one_pass:
            most_rows = _TIMED_TOTAL_ROWS if self.budget.is_short else len(data.y)
            own = [opinion for opinion in opinions if opinion and drawn]  # Not those of X_val.
            shift = totals.match_totals(nets, ensemble, data, most_rows, own)
            ensemble = store.snapshot()
        fresh = totals.find_importances(ensemble, data, sample.table.shape[1])
        if self.one_pass:
            fresh = totals.blended(found.importances, fresh, len(data.y))
        found = replace(found, importances=fresh, bands=(), novelty=None)
        ensemble = replace(ensemble, findings=found)
        if drawn and not holdout:
            return ensemble
        return with_intervals(ensemble, [shares[i] for i in kept], opinions, shift, sample, valid)

    def _share_rows(
        self, store: MemberStore, sample: Sample, valid: Sample | None
    ) -> list[folds.Fold]:
        ensemble = replace(store.ensemble, encoder=store.encoder)
        n_members, a = len(store.nets), store.nets[0].architecture
        # With no held-out rows and no statistics, copies would make no difference.
        has_statistics = any(net.architecture.find(LevelStatistics) for net in store.nets)
        needs_copies = has_statistics or self.settings[0].early_stopping or valid is not None
        copies = find_copies(ensemble.encoder, sample) if needs_copies else None
        rows = folds.encode(ensemble, sample, a.dtype, copies)
        if valid is None and self.settings[0].early_stopping:
            stratify, seed = isinstance(ensemble.targets.loss, Softmax), ensemble.problem.seed
            own = places(self.settings)
            drawn = folds.draw_folds(
                rows.data, stratify, max(own) + 1, self.validation_fraction, seed
            )
            shares = [drawn[place] for place in own]
        elif valid is None:
            shares = [(rows, None)] * n_members
        else:
            held = folds.encode(ensemble, valid, a.dtype, find_copies(ensemble.encoder, valid))
            shares = [(rows, held)] * n_members
        if a.layers.batch_norm and min(len(train) for train, _ in shares) < 2:
            raise ValueError(
                "batch_norm=True needs at least 2 rows to train on; got 1 sample. Turn it off."
            )
        return shares
