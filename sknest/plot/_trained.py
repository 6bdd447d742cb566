"""What the displays read from a trained estimator. Importing this imports torch."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from sknest._data.columns.dates import Dates
from sknest._data.columns.numbers import Numbers
from sknest._estimators.base import NestNetEstimator
from sknest._model.ensemble import Ensemble
from sknest._model.folded import Inputs, Ramps
from sknest._model.isolation import ordinary_torch
from sknest._model.member import Member, tensors
from sknest._model.parts.inputs import FeatureActivations

_MAX_ROWS = 2000


def check_trained(estimator: Any) -> Ensemble:
    """Return the ensemble of a fitted classifier or regressor, and refuse anything else."""
    if not isinstance(estimator, NestNetEstimator):
        raise TypeError(
            "This display takes a NestNetClassifier or a NestNetRegressor; got a "
            f"{type(estimator).__name__}. From a search or a pipeline, take best_estimator_ or "
            "the last step."
        )
    check_is_fitted(estimator)
    return estimator._store.ensemble


class _ActivatedColumn(NamedTuple):
    """Where to find a column of the table that has feature activations."""

    group: Numbers
    index_in_group: int
    encoded_index: int


class InspectedMember:
    """A copy of one member to run on some rows of X, and the same member as it started."""

    def __init__(self, estimator: Any, X: Any, member: int) -> None:
        ensemble = check_trained(estimator)
        ensemble.check_unchanged("This display")
        n_members = len(ensemble.members)
        if not isinstance(member, int | np.integer) or not 0 <= int(member) < n_members:
            raise ValueError(
                f"member must be an integer from 0 to {n_members - 1}; got {member!r}."
            )
        state = ensemble.members[member]
        self.encoder = ensemble.encoder
        self.architecture = state.architecture
        self.weights = state.weights
        self.features = state.architecture.find(FeatureActivations)

        self.activated_columns: dict[int, _ActivatedColumn] = {}  # By position in the table.
        for _, group, first in self.encoder.numbers_with_knots():
            for index, j in enumerate(group.positions[: len(group.quantiles)].tolist()):
                self.activated_columns[j] = _ActivatedColumn(group, index, first + index)

        self.table = estimator._fitted_table(X)
        n_rows = self.table.shape[0]
        self.rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _MAX_ROWS), replace=False)

        with ordinary_torch(grad=False):
            self.initial: Any = Member(state.architecture, state.seed).double().eval()
            self.learned: Any = copy.deepcopy(self.initial)
            for name, tensor in tensors(self.learned).items():
                tensor.copy_(torch.tensor(state.weights[name]))

    def holds_dates(self, j: int) -> bool:
        is_date_dtype = self.table.column(j).dtype.kind == "M"
        return is_date_dtype or isinstance(self.activated_columns[j].group, Dates)

    def feature_values(self, j: int) -> np.ndarray:
        """Return a column's values in the chosen rows, without gaps. Dates are in seconds."""
        group, index_in_group, _ = self.activated_columns[j]
        values = group.read(self.table, self.rows)[:, index_in_group]
        return values[np.isfinite(values)]

    def feature_channels(self, j: int, values: np.ndarray) -> np.ndarray:
        """Return what the first layer reads from a column's activations: (n_values, n_channels)."""
        assert self.features is not None
        group, index_in_group, encoded_index = self.activated_columns[j]
        # Fold the activations of this column alone.
        weight = self.features.weight_by_column(self.weights)[[encoded_index]].astype(np.float64)
        lines = self.weights["features.lines"][:, [encoded_index]].astype(np.float64)
        slopes, intercepts = lines[..., None]
        ramps = Ramps(slopes, intercepts, weight, key=b"")
        scaled = group.scale(values, index_in_group)[None]
        # The step appends the channels to its first argument, which is empty here.
        channels = ramps(scaled[:0], Inputs(np, scaled)).T
        if "gain" not in self.weights:
            return channels
        n_channels = self.features.n_channels
        first = self.encoder.n_numbers + encoded_index * n_channels
        return channels * self.weights["gain"][first : first + n_channels]

    def activation_inputs(self) -> list[np.ndarray]:
        """Return what each hidden layer passes to its activation, as (n_rows, n_neurons)."""
        *hidden_linears, _ = self.learned.network.linears
        outputs: dict[Any, list[np.ndarray]] = {linear: [] for linear in hidden_linears}

        def record(linear: Any, _: Any, output: torch.Tensor) -> None:
            outputs[linear].append(output.numpy())

        for linear in hidden_linears:
            linear.register_forward_hook(record)
        size = self.architecture.chunk_rows
        for start in range(0, len(self.rows), size):
            _run(self.learned, self.encoder.dense(self.table, self.rows[start : start + size]))
        return [np.concatenate(chunks) for chunks in outputs.values()]


def evaluate_activations(member: Any, x: list[np.ndarray]) -> list[np.ndarray]:
    """Apply the activation of a member's hidden layer ``i`` to ``x[i]``, for each ``i``."""
    return [_run(member.network.activations[layer], points) for layer, points in enumerate(x)]


def _run(module: torch.nn.Module, x: np.ndarray) -> np.ndarray:
    with ordinary_torch(grad=False):
        return module(torch.from_numpy(x)).numpy()
