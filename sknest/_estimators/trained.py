"""What NestNetClassifier and NestNetRegressor share: the course of a fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from sknest._data.blocks import Blocks, needs_streaming
from sknest._data.categories import by_position
from sknest._data.columns import Study
from sknest._data.encoder import Encoder
from sknest._data.sample import Sample, check_alignment, read_weights
from sknest._data.table import Table
from sknest._estimators import defaults
from sknest._estimators.parameters import Parameters, warn_of_idle
from sknest._estimators.portable import PortableEstimator
from sknest._io import schema
from sknest._io.migrations import State
from sknest._io.records import entry, list_of
from sknest._model.ensemble import Ensemble, Problem
from sknest._model.targets import Targets, Values
from sknest._model.whole_model import WholeModel
from sknest._registry import COLUMNS, PARTS
from sknest._rules import NONE, check_parameters, instance, integer, require
from sknest._training import devices, memory, streaming
from sknest._training.callbacks import check_callbacks
from sknest._training.net import Net
from sknest._training.roster import Roster
from sknest._training.start import (
    Glimpse,
    untrained_nets,
    with_derived_codes,
    with_straight_columns_linear,
)
from sknest._training.trainer import Trainer


def has_partial_fit(estimator: "NestNetEstimator") -> bool:
    if estimator.solver in ("lbfgs", "lm"):
        raise AttributeError(
            f'partial_fit needs a stochastic solver; got {estimator.solver!r}. Use solver="adamw".'
        )
    return True


class NestNetEstimator(Parameters, PortableEstimator):
    """Subclasses say how y is read."""

    _fitted_attributes = PortableEstimator._fitted_attributes | {
        *("_roster", "_column_labels", "engine_", "device_", "categories_", "classes_", "n_iter_"),
        *("loss_curve_", "validation_loss_curve_", "validation_scores_"),
    }
    _roster: Roster
    _column_labels: list[str] | None  # Those of a frame whose labels were not strings.

    def _read_y(self, y: Any, name: str) -> np.ndarray:
        raise NotImplementedError

    def _learn_targets(self, sample: Sample, classes: Any) -> Targets:
        raise NotImplementedError

    def _weigh(self, y: np.ndarray, weight: np.ndarray, reference: Sample | None) -> np.ndarray:
        """Adjust the weights of rows with targets ``y``, given the training rows if they differ."""
        return weight

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train the model. If the call fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Numbers, booleans, strings, categories and times, with or without missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative. A row of weight zero is ignored altogether.
        X_val, y_val, sample_weight_val : optional
            Validation data. With it, every member trains on all of X, and the validation curves
            are recorded even without early stopping.

        Returns
        -------
        self
        """
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val go together, and sample_weight_val needs them both.")
        self._check_params()
        with self._all_or_nothing(), memory.explaining_shortage():
            resume = self.warm_start and self.__sklearn_is_fitted__()
            sample, valid = self._read(X, y, sample_weight, reset=not resume), None
            if X_val is not None:
                valid = self._read(X_val, y_val, sample_weight_val, reset=False, reference=sample)
            roster = self._roster if resume else self._begin(sample, len(sample.y))
            for later in filter(None, (sample if resume else None, valid)):
                roster.committed.encoder.review(later.table)
            with self._training(roster, sample.table.names) as trainer:
                trainer.train(roster, sample, valid)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        self._check_params()
        with self._all_or_nothing(), memory.explaining_shortage():
            resume = self.__sklearn_is_fitted__()
            begin = partial(self._begin, classes=classes, streamed=True)
            if y is None or not needs_streaming(X):
                sample = self._read(X, y, sample_weight, reset=not resume)
                roster = self._roster if resume else begin(sample, len(sample.y))
                if resume:
                    roster.committed.encoder.review(sample.table)
                with self._training(roster, sample.table.names, one_pass=True) as trainer:
                    trainer.train(roster, sample)
                return self
            blocks = Blocks(X, y, sample_weight)
            read = partial(self._read, reset=not resume, may_be_empty=True)
            survey = partial(streaming.survey, blocks, read, bool(self.verbose))
            roster = self._roster if resume else begin(survey(), blocks.n_rows)
            with self._training(roster, None, one_pass=True) as trainer:
                streaming.stream(trainer, roster, blocks, partial(read, reset=False))
        return self

    def _check_params(self) -> None:
        check_parameters(self)
        if self.device != "auto":
            devices.read_device(self.device)
        check_callbacks(self.skorch_callbacks or (), self.solver)
        warn_of_idle(self)

    def _read_table(self, X: Any, reset: bool = False) -> Table:
        table = Table(X)
        unnamed = table.names is None and not reset and not hasattr(self, "feature_names_in_")
        if not (unnamed and table.shape[1] == self.n_features_in_):  # Then it would find nothing.
            validate_data(self, _with_names(X, table), reset=reset, skip_check_array=True)
        # scikit-learn keeps and compares only names that are strings.
        labelled = table.names is not None and not any(isinstance(n, str) for n in table.names)
        labels = list(map(str, table.names or ())) if labelled else None
        if reset:
            self._column_labels = labels
        elif labels and self._column_labels:
            _check_labels(labels, self._column_labels)
        return table

    def _read(
        self, X: Any, y: Any, weight: Any, reset: bool,
        reference: Sample | None = None, may_be_empty: bool = False,
    ) -> Sample:  # fmt: skip
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y_name, name = ("y_val", "sample_weight_val") if reference else ("y", "sample_weight")
        check_alignment(X, {y_name: y, name: weight})
        table, y = self._read_table(X, reset), self._read_y(y, y_name)
        check_consistent_length(range(table.shape[0]), y)
        given = read_weights(weight, len(y), name)
        weight = self._weigh(y, given, reference)
        if not (weight.any() or may_be_empty):
            raise ValueError(
                f"All weights are zero: {name} must contain at least one non-zero number."
            )
        rows = slice(None) if weight.all() else np.flatnonzero(weight)
        return Sample(table, rows, y[rows], weight[rows], y, given, y_name)

    def _params_for(self, names: list[Any] | None) -> dict[str, Any]:
        columns = self.n_features_in_, names or self._feature_names()
        listed = by_position(self.categorical_features, *columns)
        return self._all_params() | {"categorical_features": listed}

    def _begin(
        self, sample: Sample, n_rows: int, classes: Any = None, streamed: bool = False
    ) -> Roster:
        """Learn the encoding of X and y, and make members that have not been trained."""
        table, rows, _, weight = sample[:4]
        targets, params = self._learn_targets(sample, classes), self._params_for(table.names)
        study = Study(table, rows, weight if np.ptp(weight) else None, params, streamed)
        encoder = Encoder.learn(study, [record.kind for record in COLUMNS.values()])
        glimpse = Glimpse(encoder, sample)
        if isinstance(targets, Values):
            targets = targets.within_reach(glimpse.y, glimpse.weight, lambda: glimpse.X)
            if self.height > 1 and self.feature_channels and self.solver not in ("lbfgs", "lm"):
                glimpse = with_straight_columns_linear(glimpse, targets)
        # Without a seed, fresh entropy leaves NumPy's global generator as it was.
        unseeded = self.random_state is None
        rng = np.random.RandomState() if unseeded else check_random_state(self.random_state)
        unit = float((weight / weight.max()).mean() * weight.max())
        problem = Problem(n_rows, streamed, unit, int(rng.randint(2**31 - 1)), fixed={})

        choices = defaults.choose_members(params, Ensemble(glimpse.encoder, targets, problem))
        glimpse = with_derived_codes(glimpse, choices)
        parts = [record.kind for record in PARTS.values()]
        names = ["scaling", "categorical_features", "solver", "loss", *vars(targets.loss)]
        names += [name for part in parts for name in part.parameters]
        problem = replace(problem, fixed=defaults.in_common(choices, names))
        ensemble = Ensemble(glimpse.encoder, targets, problem)
        return Roster(ensemble, untrained_nets(ensemble, glimpse, parts, choices))

    @contextmanager
    def _training(
        self, roster: Roster, names: list[Any] | None, one_pass: bool = False
    ) -> Iterator[Trainer]:
        with roster.training():
            ensemble, members = roster.committed, [net.settings for net in roster.nets]
            settings = defaults.settings_for(self._params_for(names), ensemble, members, one_pass)
            size = ensemble.problem.n_rows, members
            fraction = defaults.validation_fraction(self.validation_fraction, *size)
            yield Trainer(
                settings, fraction, one_pass, self.device,
                self.engine, self.n_jobs, list(self.skorch_callbacks or ()), bool(self.verbose),
            )  # fmt: skip
            roster.commit()
            self._adopt(roster)

    def _adopt(self, roster: Roster) -> None:
        self._roster, members = roster, roster.committed.members
        self.engine_, self.device_ = roster.engine, str(roster.device)
        self.n_iter_ = max(len(member.history) for member in members)
        curves = roster.curves.update([member.history for member in members])
        self.loss_curve_, self.validation_loss_curve_, self.validation_scores_ = curves
        self.categories_ = roster.committed.encoder.categories
        self.n_parameters_ = sum(member.architecture.n_parameters for member in members)

    def _fitted_table(self, X: Any) -> Table:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        table = self._read_table(X)
        self._roster.committed.encoder.review(table)
        return table

    @property
    def columns_(self) -> list[dict[str, Any]]:
        """How each column of X was read. ``pandas.DataFrame`` shows it as a table."""
        check_is_fitted(self)
        return self._roster.committed.encoder.describe(self._column_labels or self._column_names())

    @property
    def estimator_weights_(self) -> np.ndarray:
        """Each member's share of the prediction."""
        check_is_fitted(self)
        weights = self._roster.ensemble.votes
        return weights / weights.sum()

    @property
    def nets_(self) -> list[Net]:
        """The members, as skorch nets."""
        check_is_fitted(self)
        return self._roster.lend()

    @nets_.setter
    def nets_(self, nets: list[Net]) -> None:
        roster = Roster(self._roster.committed, list(nets))
        roster.move(self._roster.device)
        roster.lend()
        roster.commit()
        self._adopt(roster)

    @property
    def module_(self) -> torch.nn.Module:
        """One torch module for the whole model, from raw numbers to its predictions."""
        members = [net.module_ for net in self.nets_]
        return WholeModel(self._roster.committed, members, self._roster.device)

    def to(self, device: str | torch.device) -> Self:
        """Move the fitted model and set ``device_``. The ``device`` parameter stays as it is.

        Parameters
        ----------
        device : str or torch.device
            ``"auto"`` applies the rule that ``fit`` does.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        with self._all_or_nothing():
            first, n_rows = self._roster.committed.members[0], self._roster.committed.problem.n_rows
            job = first.architecture, first.settings, n_rows
            self._roster.move(devices.choose_device(device, "auto", *job))
            self.device_ = str(self._roster.device)
        return self

    def _export_fitted(self) -> State:
        columns: State = {"n_features": self.n_features_in_, "feature_names": self._feature_names()}
        columns["column_labels"] = self._column_labels and list(self._column_labels)
        return columns | schema.write_ensemble(self._roster.ensemble, self.n_features_in_)

    def _import_checked(self, fitted: State) -> None:
        self.n_features_in_ = entry(fitted, "n_features", integer(1, 2**31))
        self._import_feature_names(fitted)
        labels = entry(fitted, "column_labels", list_of(instance(str, "strings")) | NONE)
        require(labels is None or len(labels) == self.n_features_in_, "a column has no label")
        self._column_labels, read = labels, ("n_features", "feature_names", "column_labels")
        rest = {key: value for key, value in fitted.items() if key not in read}
        ensemble = schema.read_ensemble(rest, self.n_features_in_)
        require(ensemble.targets.loss.classifies == is_classifier(self), "it has another's targets")
        self._adopt(Roster(ensemble))

    def __dir__(self) -> list[str]:
        """A notebook reads all that is listed, and reading these slows every later prediction."""
        names = set(object.__dir__(self)) - {"nets_", "module_"}
        return [name for name in names if hasattr(self, name)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _check_labels(given: list[str], fitted: list[str]) -> None:
    """pandas numbers the columns from 0 when it has no labels, so those alone claim nothing."""
    unlabelled = given == list(map(str, range(len(given)))) and set(given) != set(fitted)
    if given != fitted and not unlabelled:
        raise ValueError(
            f"The feature names should match those that were passed during fit, in the same order: "
            f"{', '.join(fitted):.200}. Got {', '.join(given):.200}. Select the columns as in "
            "training, or pass X.to_numpy() to match them by position."
        )


def _with_names(X: Any, table: Table) -> Any:
    """Return something from which scikit-learn can read the number and names of X's columns."""
    if table.names is None:
        return table
    if not hasattr(X, "iloc"):
        validate_data(probe := BaseEstimator(), X, skip_check_array=True)
        if not hasattr(probe, "feature_names_in_"):
            # Older releases read names through a protocol that polars 2 lacks.
            protocol = SimpleNamespace(column_names=lambda: table.names)
            return SimpleNamespace(shape=table.shape, __dataframe__=lambda: protocol)
    return X
