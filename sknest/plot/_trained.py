"""What the displays read from a trained estimator. Importing this imports torch."""

import copy
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from sknest._estimators.base import NestNetEstimator
from sknest._model.ensemble import Ensemble
from sknest._model.folded import Inputs
from sknest._model.isolation import ordinary_torch
from sknest._model.member import Member, tensors
from sknest._model.parts.inputs import FeatureActivations

_MAX_ROWS = 2000


def check_trained(estimator: Any) -> Ensemble:
    if not isinstance(estimator, NestNetEstimator):
        raise TypeError(
            "This display takes a NestNetClassifier or a NestNetRegressor; got a "
            f"{type(estimator).__name__}. From a search or a pipeline, take best_estimator_ or "
            "the last step."
        )
    check_is_fitted(estimator)
    return estimator._store.ensemble


class Probe:
    """A copy of one member to run on some rows of X, and the same member as it started."""

    def __init__(self, estimator: Any, X: Any, member: int) -> None:
        ensemble = check_trained(estimator)
        ensemble.check_unchanged("This display")
        n_members = len(ensemble.members)
        if not isinstance(member, int | np.integer) or not 0 <= int(member) < n_members:
            raise ValueError(
                f"member must be an integer from 0 to {n_members - 1}; got {member!r}."
            )
        self.encoder, state = ensemble.encoder, ensemble.members[member]
        self.architecture, self.weights = state.architecture, state.weights
        self.features = state.architecture.find(FeatureActivations)
        # Each column with feature activations: its group, its index there, and its encoded place.
        self.activated = {
            j: (group, i, first + i)
            for _, group, first in self.encoder.numbers_with_knots()
            for i, j in enumerate(group.positions[: len(group.quantiles)].tolist())
        }
        self.table = estimator._fitted_table(X)
        n_rows = self.table.shape[0]
        self.rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _MAX_ROWS), replace=False)
        with ordinary_torch(grad=False):
            self.initial: Any = Member(state.architecture, state.seed).double().eval()
            self.learned: Any = copy.deepcopy(self.initial)
            for name, tensor in tensors(self.learned).items():
                tensor.copy_(torch.tensor(state.weights[name]))

    def run(self, module: torch.nn.Module, x: np.ndarray) -> np.ndarray:
        with ordinary_torch(grad=False):
            return module(torch.from_numpy(x)).numpy()

    def feature_channels(self, j: int, values: np.ndarray) -> np.ndarray:
        """Return what the first layer reads from the activations of one column."""
        assert self.features is not None
        group, index, place = self.activated[j]
        names = "features.weight", "features.lines"
        weight, lines = (self.weights[name].astype(np.float64) for name in names)
        (ramps,) = self.features.fold({names[0]: weight[[place]], names[1]: lines[:, [place]]})
        column = group.scale(values, index)[None]
        channels = ramps(column[:0], Inputs(np, column)).T
        if "gain" not in self.weights:
            return channels
        first = self.encoder.n_numbers + place * self.features.n_channels
        return channels * self.weights["gain"][first:][: self.features.n_channels]

    def activation_inputs(self) -> list[np.ndarray]:
        """Return what each hidden layer passes to its activation, of shape (rows, neurons)."""
        seen: dict[Any, list[np.ndarray]] = {each: [] for each in self.learned.network.linears}
        for linear in seen:
            linear.register_forward_hook(lambda module, _, out: seen[module].append(out.numpy()))
        size = self.architecture.chunk_rows
        for start in range(0, len(self.rows), size):
            self.run(self.learned, self.encoder.dense(self.table, self.rows[start : start + size]))
        return [np.concatenate(parts) for parts in seen.values()][:-1]
