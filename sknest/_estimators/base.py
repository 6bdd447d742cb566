"""What NestNetClassifier and NestNetRegressor share: the course of a fit."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags, check_consistent_length

from sknest._data.blocks import Blocks, needs_streaming
from sknest._data.columns.categories import by_position
from sknest._data.constraints import by_column
from sknest._data.sample import Sample, check_alignment, read_groups, read_weights
from sknest._data.untransformed import advising_transform_input, check_transformed_alike
from sknest._estimators.attributes import FittedEstimator
from sknest._estimators.parameters import Parameters, warn_of_idle
from sknest._estimators.sklearn_callbacks import CallbackSupport, Work, reporting
from sknest._model.ensemble import Ensemble
from sknest._model.settings import FULL_BATCH_SOLVERS
from sknest._model.targets import Targets
from sknest._training.members.store import MemberStore
from sknest._training.resources import memory
from sknest._training.resources.budget import Budget
from sknest._utils.rules import check_parameters


def has_partial_fit(estimator: "NestNetEstimator") -> bool:
    if estimator.solver in FULL_BATCH_SOLVERS:
        raise AttributeError(
            f'partial_fit needs a stochastic solver; got {estimator.solver!r}. Use solver="adamw".'
        )
    return True


class NestNetEstimator(Parameters, FittedEstimator, CallbackSupport):
    """Subclasses say how y is read. Only training imports `course`, and with it torch."""

    # Routing sends groups to a splitter unasked, and would then refuse an undecided estimator.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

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
        groups: Any = None,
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
            are recorded even without early stopping. A Pipeline must transform it as it does X,
            through ``transform_input``; one that is plainly on another scale is refused.
        groups : array-like of shape (n_samples,), default=None
            A label for rows that belong together, such as a person's. Each member holds out whole
            groups, and no row reads the target statistics of its own group.

        Returns
        -------
        self
        """
        from sknest._estimators import course

        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val go together, and sample_weight_val needs them both.")
        self._check_params()
        with self._all_or_nothing() as undo_steps, memory.explaining_shortage():
            budget, resume = Budget(self.max_time), self.warm_start and self.__sklearn_is_fitted__()
            sample, valid = self._read(X, y, sample_weight, reset=not resume), None
            if groups is not None:
                check_alignment(X, {"groups": groups})
                sample = sample._replace(groups=read_groups(groups, sample))
            if X_val is not None:
                valid = self._read(X_val, y_val, sample_weight_val, reset=False, reference=sample)
            resume = resume and course.can_continue(self._store.committed, sample)
            store = self._store if resume else self._begin(sample, len(sample.y))
            if valid:
                check_transformed_alike(store.encoder, sample, valid)

            def work(trainer: Any) -> Ensemble:
                if resume:
                    course.growth.extend(store, sample, more_to_come=False)
                    store.encoder.review(sample.table)
                if valid:
                    store.encoder.review(valid.table)
                return replace(trainer, budget=budget).train(store, sample, valid)

            store.begin_training(undo_steps)
            self._train(store, sample.table.names, reporting(work, self, X, y, sample_weight))
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        from sknest._estimators.course import growth, streaming

        self._check_params()
        with self._all_or_nothing() as undo_steps, memory.explaining_shortage():
            resume = self.__sklearn_is_fitted__()
            begin = partial(self._begin, classes=classes, streamed=True)
            if y is None or not needs_streaming(X):
                sample = self._read(X, y, sample_weight, reset=not resume)
                store = self._store if resume else begin(sample, len(sample.y))

                def train_once(trainer: Any) -> Ensemble:
                    if resume:
                        growth.extend(store, sample, more_to_come=True)
                        store.encoder.review(sample.table)
                    return trainer.train(store, sample)

                store.begin_training(undo_steps)
                self._train(store, sample.table.names, train_once, one_pass=True)
                return self
            blocks = Blocks(X, y, sample_weight)
            read = partial(self._read, reset=not resume, may_be_empty=True)
            survey = partial(streaming.survey, blocks, read, bool(self.verbose))
            store = self._store if resume else begin(survey(), blocks.n_rows)
            read = partial(read, reset=False)
            work = partial(streaming.stream, store=store, blocks=blocks, read=read)
            store.begin_training(undo_steps)
            self._train(store, None, work, one_pass=True)
        return self

    def _check_params(self) -> None:
        from sknest._estimators import course

        check_parameters(self)
        course.devices.check_name(self.device)
        course.check_callbacks(self.skorch_callbacks or (), self.solver)
        warn_of_idle(self)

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
        with advising_transform_input() if reference else nullcontext():
            table = self._read_table(X, reset)
        y = self._read_y(y, y_name)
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
        directions = by_column(self.monotonic_cst, *columns)
        return self._all_params() | {"categorical_features": listed, "monotonic_cst": directions}

    def _begin(
        self, sample: Sample, n_rows: int, classes: Any = None, streamed: bool = False
    ) -> MemberStore:
        from sknest._estimators import course

        targets, params = self._learn_targets(sample, classes), self._params_for(sample.table.names)
        return course.begin(params, sample, targets, n_rows, streamed)

    def _train(
        self, store: MemberStore, names: list[Any] | None, work: Work, one_pass: bool = False
    ) -> None:
        from sknest._estimators import course

        store.end_training(work(course.trainer_for(self._params_for(names), store, one_pass)))
        self._adopt(store)
        if store.overridden != str(self.device):
            store.overridden = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
