"""Train a student that is too large, prune it to the budget, and train it again."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from sknest._distill.objective import Objective
from sknest._distill.pruning.prune import prune
from sknest._distill.student import OUTPUT_LAYER, Student, StudentSpec
from sknest._model.ensemble import Ensemble, MemberState
from sknest._model.isolation import ordinary_torch
from sknest._model.settings import Settings
from sknest._rows.encoded_data import EncodedData
from sknest._rows.subset import RowSubset
from sknest._training.members.net import Net
from sknest._training.members.store import MemberStore
from sknest._training.plan import Plan, RunOptions
from sknest._training.resources.budget import Budget
from sknest._training.trained_model import TrainedModel
from sknest._training.trainer import train_members


class _Stage(NamedTuple):
    share: float  # Of the steps, and of the time.
    rate: float
    input_sparsity: float  # It makes the network choose among columns that say the same.


# A first rate of 0.02 is as good on tables, but leaves the network constant on the spiral.
_BEFORE_PRUNING = _Stage(share=0.35, rate=0.014, input_sparsity=0.01)
_AFTER_PRUNING = _Stage(share=0.65, rate=0.015, input_sparsity=0.0)
_TIME_SHARE = 0.9  # Of what labelling has left.
# Labelling and pruning can use up a time limit. A stage then overruns it by this share, or by these
# seconds, since a student that has not trained is worth nothing.
_MIN_STAGE_TIME_SHARE = 0.05
_MIN_STAGE_SECONDS = 0.05
_BATCH_SIZE = 256
_WEIGHT_DECAY = 0.07
_ACTIVATION_RATE = 1.5
_MAX_MUON_INPUTS = 1000  # Its step takes the whole first matrix, even for sparse rows.


class StudentTrainer:
    """``ensemble`` has the targets and the problem of the model that the student is to become."""

    def __init__(
        self,
        ensemble: Ensemble,
        objective: Objective,
        n_steps: int,
        options: RunOptions,
        rng: np.random.Generator,
    ) -> None:
        self.ensemble = ensemble
        self.objective = objective
        self.n_steps = n_steps
        self.options = options
        self.rng = rng
        self.history: list[dict[str, Any]] = []

    def train(
        self, student: Student, spec: StudentSpec, data: EncodedData, budget: Budget
    ) -> TrainedModel:
        """``budget`` is that of the whole fit."""
        min_seconds = max(_MIN_STAGE_TIME_SHARE * budget.seconds, _MIN_STAGE_SECONDS)
        budget = budget.share(_TIME_SHARE)

        start = {f"{OUTPUT_LAYER}.bias": self.objective.start(data.y, data.weight)}
        student = replace(student, weights=start)
        first_budget = budget.share(_BEFORE_PRUNING.share, min_seconds)
        model = self._run(student, data, _BEFORE_PRUNING, first_budget)

        student = replace(student, weights=model.ensemble.members[0].weights)
        student, data = prune(student, spec, data, self.objective, self.rng)
        model = self._run(student, data, _AFTER_PRUNING, budget.share(1, min_seconds))

        (member,) = model.ensemble.members
        student = self.objective.decode(replace(student, weights=member.weights).without_gains())
        # The optimiser's state would triple the file, and belongs to another loss.
        member = MemberState(
            architecture=student.architecture,
            settings=member.settings,
            seed=member.seed,
            weights=student.weights,
            optimizer_state={},
            history=self.history,
        )
        return TrainedModel(replace(model.ensemble, members=(member,)), model.engine)

    def _run(
        self, student: Student, data: EncodedData, stage: _Stage, budget: Budget
    ) -> TrainedModel:
        settings = self._settings(student, len(data.y), stage)
        seed = int(self.rng.integers(2**31))
        net = Net.build(student.architecture, self.objective.loss, settings, seed)
        with ordinary_torch():
            net.write_tensors(student.weights)

        ensemble = replace(self.ensemble.without_waves(), encoder=student.encoder, members=())
        store = MemberStore(TrainedModel(ensemble), [net])
        plan = Plan([asdict(settings)], validation_fraction=0.0, one_pass=False)
        fold = RowSubset(data, np.arange(len(data.y))), None
        train_members(store, plan, [fold], [None], self.options, budget)
        for epoch in net.history:
            self.history.append(epoch | {"epoch": len(self.history) + 1})
        return store.snapshot()

    def _settings(self, student: Student, n_rows: int, stage: _Stage) -> Settings:
        # With few rows, smaller batches keep the epochs, each of which has a fixed cost, few.
        batch_size = min(_BATCH_SIZE, max(n_rows // 32, 16))
        n_epochs = max(round(stage.share * self.n_steps * batch_size / max(n_rows, batch_size)), 1)
        is_wide = student.architecture.layers.n_inputs > _MAX_MUON_INPUTS
        return Settings(
            solver="adamw" if is_wide else "muon",
            max_iter=n_epochs,
            batch_size=batch_size,
            learning_rate_init=stage.rate,
            learning_rate="cosine",
            activation_lr_factor=_ACTIVATION_RATE,
            weight_decay=_WEIGHT_DECAY,
            dropout=0.0,
            early_stopping=False,
            n_iter_no_change=n_epochs,
            input_sparsity=0.0 if is_wide else stage.input_sparsity,
        )
