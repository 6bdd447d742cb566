"""What the displays read from a trained estimator. Importing this imports torch."""

import copy
from numbers import Integral
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from sknest._estimators.encoder import Encoder
from sknest._estimators.table import Table
from sknest._estimators.trained import NestNetEstimator
from sknest._training.batches import chunk_rows
from sknest._training.isolation import ordinary_torch
from sknest._training.member import Architecture, Member

_MAX_ROWS = 2000


def check_trained(estimator: Any) -> NestNetEstimator:
    if not isinstance(estimator, NestNetEstimator):
        raise TypeError(
            "This display takes a NestNetClassifier or a NestNetRegressor; got a "
            f"{type(estimator).__name__}. From a search or a pipeline, take best_estimator_ or "
            "the last step."
        )
    check_is_fitted(estimator)
    return estimator


class Probe:
    """A copy of one member to run on some rows of X, and the same member as it started."""

    encoder: Encoder
    architecture: Architecture
    table: Table
    rows: np.ndarray
    learned: Member
    initial: Member

    def __init__(self, estimator: Any, X: Any, member: int) -> None:
        nets = check_trained(estimator).nets_
        if not isinstance(member, Integral) or not 0 <= int(member) < len(nets):
            raise ValueError(
                f"member must be an integer from 0 to {len(nets) - 1}; got {member!r}."
            )
        self.encoder = estimator._ensemble.encoder
        self.architecture = estimator._ensemble.architecture
        self.table = estimator._fitted_table(X)
        n_rows = self.table.shape[0]
        self.rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _MAX_ROWS), replace=False)
        with ordinary_torch(grad=False):
            self.learned = copy.deepcopy(nets[member].module_).cpu().double().eval()
            self.initial = Member(self.architecture, nets[member].module__seed).double()

    def run(self, module: torch.nn.Module, x: np.ndarray) -> np.ndarray:
        with ordinary_torch(grad=False):
            return module(torch.from_numpy(x)).numpy()

    def feature_channels(self, place: int, values: np.ndarray) -> np.ndarray:
        """Return what the first layer reads from the activations of one encoded column."""
        a, seen = self.architecture, []
        X = np.zeros((len(values), a.n_plain + len(a.n_levels)))
        X[:, place] = self.encoder._scale(values.copy(), place)
        first = self.learned.network.linears[0]
        with first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].numpy())):
            size = chunk_rows(a)
            for start in range(0, len(X), size):
                self.run(self.learned, X[start : start + size])
        start = a.n_plain + place * a.feature_channels
        return np.vstack([inputs[:, start : start + a.feature_channels] for inputs in seen])

    def activation_inputs(self) -> list[np.ndarray]:
        """Return what each hidden layer passes to its activation, of shape (rows, neurons)."""
        seen: dict[Any, list[np.ndarray]] = {each: [] for each in self.learned.network.linears}
        for linear in seen:
            linear.register_forward_hook(lambda module, _, out: seen[module].append(out.numpy()))
        size = chunk_rows(self.architecture)
        for start in range(0, len(self.rows), size):
            self.run(self.learned, self.encoder.dense(self.table, self.rows[start : start + size]))
        return [np.concatenate(parts) for parts in seen.values()][:-1]
