"""All that fitting a trained estimator makes, and how it predicts and is stored."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch

from sknest._estimators import consistency
from sknest._estimators.consistency import read_record, require, write_record
from sknest._estimators.defaults import Problem
from sknest._estimators.encoder import Encoder
from sknest._estimators.state import State
from sknest._estimators.stored import read
from sknest._estimators.table import Table
from sknest._estimators.targets import Classes, Values
from sknest._training import inference, snapshot
from sknest._training.batches import chunk_rows
from sknest._training.layout import Layout, can_compile
from sknest._training.member import Architecture
from sknest._training.net import Net
from sknest._training.settings import Settings


@dataclass
class Ensemble:
    encoder: Encoder
    targets: Classes | Values
    problem: Problem
    weight_unit: float  # The first call's mean weight. Later calls keep their weights on its scale.
    seed: int
    nets: list[Net] = field(default_factory=list)
    engine: str = "torch"
    _layouts: list[Layout] = field(default_factory=list, init=False, repr=False)

    @property
    def architecture(self) -> Architecture:
        return self.nets[0].module_.architecture

    @property
    def device(self) -> torch.device:
        return torch.device(self.nets[0].device)

    def predict(self, table: Table, decode: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Decode the mean of the members' outputs, a chunk of rows at a time."""
        n_rows, forwards = table.shape[0], self._forwards(table.shape[0])
        size, parts = chunk_rows(self.architecture), []
        for start in range(0, n_rows, size):
            X = self.encoder.dense(table, slice(start, start + size))
            with np.errstate(all="ignore"):
                outputs = np.add.reduce([forward(X) for forward in forwards]) / len(forwards)
                parts.append(decode(outputs))
            overflow = parts[-1].dtype.kind == "f" and not np.isfinite(parts[-1]).all()
            if overflow or not np.isfinite(outputs).all():
                raise ValueError(
                    f"The prediction overflowed: after scaling, X holds {np.abs(X).max():.3g}, far "
                    'outside the training data. Clip X, or fit with scaling="robust".'
                )
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _forwards(self, n_rows: int) -> list[inference.Forward]:
        members = [net.module_ for net in self.nets]
        if self.engine != "compiled" or self.device.type != "cpu":
            return [inference.torch_forward(member, self.device) for member in members]
        if [layout.member for layout in self._layouts] != members:
            self._layouts = [Layout(member) for member in members]
        return [inference.compiled_forward(layout, n_rows) for layout in self._layouts]

    def move(self, device: torch.device) -> None:
        if device != self.device:
            self._layouts = []
            for net in self.nets:
                net.move(device)

    def curve(self, key: str) -> list[float] | None:
        """Average a column of the histories over the members that have it at each epoch."""
        epochs: dict[int, list[float]] = {}
        for net in self.nets:
            for index, epoch in enumerate(net.history):
                if key in epoch:
                    epochs.setdefault(index, []).append(epoch[key])
        return [sum(values) / len(values) for _, values in sorted(epochs.items())] or None

    def export(self) -> State:
        members = [
            {"seed": net.module__seed, "history": snapshot.export_history(net)}
            | snapshot.export_tensors(net)
            for net in self.nets
        ]
        return {
            "encoder": write_record(self.encoder),
            "targets": write_record(self.targets),
            "problem": write_record(self.problem),
            "weight_unit": self.weight_unit,
            "seed": self.seed,
            "engine": self.engine,
            "architecture": write_record(self.architecture),
            "settings": write_record(self.nets[0].settings),
            "members": members,
        }

    @classmethod
    def restore(cls, state: State, n_features: int, classifies: bool) -> Self:
        """Rebuild on the CPU, from a state that is not trusted."""
        encoder = read_record(Encoder, state, "encoder")
        kind: type[Classes | Values] = Classes if classifies else Values
        targets: Classes | Values = read_record(kind, state, "targets")
        problem = read_record(Problem, state, "problem")
        architecture = read_record(Architecture, state, "architecture")
        settings = read_record(Settings, state, "settings")
        members, unit = read(state, "members", list), read(state, "weight_unit", float)
        engine = read(state, "engine", str)

        consistency.check_encoder(encoder, n_features)
        consistency.check_targets(targets, architecture, settings.loss)
        consistency.check_architecture(architecture, settings, encoder)
        consistency.check_members(members, architecture)
        consistency.check_seed(state)
        require(problem.n_rows > 0 and 0 < unit < np.inf, "it was fitted on no rows or no weight")
        require(problem.loss == settings.loss, "it names two different losses")
        require(engine in ("torch", "compiled"), f"there is no engine {engine!r}")

        nets = [Net.build(architecture, settings, member["seed"]) for member in members]
        for net, member in zip(nets, members, strict=True):
            snapshot.check_tensors(net, member)
            snapshot.import_tensors(net, member)
            snapshot.import_history(net, member["history"])
            net.module_.eval()
        engine = engine if can_compile(architecture) else "torch"
        return cls(encoder, targets, problem, unit, state["seed"], nets, engine)
