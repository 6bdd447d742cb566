"""What NestNetClassifier and NestNetRegressor share: ``fit`` and ``partial_fit``."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags, check_consistent_length

from sknest._data.blocks import RowBlocks, needs_streaming
from sknest._data.constraints import read_monotonic_cst
from sknest._data.listed_columns import read_listed_columns
from sknest._data.sample import Sample, check_alignment, read_groups, read_weights
from sknest._data.totals import without_totals
from sknest._data.untransformed import advising_transform_input, check_transformed_alike
from sknest._estimators import auto
from sknest._estimators.attributes import FittedEstimator
from sknest._estimators.conflicts import warn_of_unused
from sknest._estimators.parameters import Parameters
from sknest._estimators.sklearn_callbacks import CallbackSupport, reporting_tasks
from sknest._model.targets import Targets
from sknest._registry import SOLVERS, make_solver
from sknest._solvers.base import Params
from sknest._training.members.store import MemberStore
from sknest._training.plan import RunOptions
from sknest._training.resources.budget import Budget
from sknest._training.resources.memory import explaining_shortage
from sknest._training.trained_model import TrainedModel
from sknest._utils.rules import check_parameters

_MIXTURE_TIME_SHARE = 0.65  # Of max_time, if a student is to follow.
_KEEPS_NO_MIXTURE = (
    "cannot go with max_parameters, which does not keep the members that it would continue. Call "
    "fit afresh. To train a fitted small network further on y, set max_parameters=None."
)


def has_partial_fit(estimator: "NestNetEstimator") -> bool:
    # This is asked before the parameters are checked.
    full_batch_solvers = [name for name, solver in SOLVERS.items() if solver.is_full_batch]
    if estimator.solver in full_batch_solvers:
        raise AttributeError(
            f'partial_fit needs a stochastic solver; got {estimator.solver!r}. Use solver="adamw".'
        )
    if estimator.max_parameters is not None:
        raise AttributeError(f"partial_fit {_KEEPS_NO_MIXTURE}")
    return True


class NestNetEstimator(Parameters, FittedEstimator, CallbackSupport):
    """Subclasses say how y is read. Only training imports `steps`, and with it torch."""

    # With metadata routing, groups that are meant for a splitter would raise an error unless the
    # estimator had said whether it wants them too.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def _read_y(self, y: Any, name: str) -> np.ndarray:
        raise NotImplementedError

    def _learn_targets(self, sample: Sample, classes: Any) -> Targets:
        raise NotImplementedError

    def _renew_loss(self, store: MemberStore, sample: Sample) -> None:
        """Give the members of a later call any part of their loss that is not stored."""

    def _loss_needs_rows(self) -> bool:
        """Tell whether `_renew_loss` has anything to do."""
        return False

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
        """Train the model on X and y.

        If the call fails or is interrupted, the estimator is left as it was before.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The training rows. Columns may hold numbers, booleans, strings, categories, dates or
            durations, and may have missing values. A list of dicts is accepted too.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets, without missing values. A classifier takes class labels, or a matrix of 0
            and 1 for multilabel classification. A regressor takes numbers.
        sample_weight : array-like of shape (n_samples,), default=None
            A non-negative weight for each row. Rows of weight zero are ignored. None weights all
            rows equally.
        X_val : array-like, sparse matrix or data frame of shape (n_val, n_features), default=None
            A validation set. If it is given, no rows of X are held out, and the validation curves
            are recorded even without early stopping. In a Pipeline, list ``"X_val"`` in
            ``transform_input`` so that it is transformed as X is. It is refused if its scale
            clearly differs from that of X.
        y_val : array-like of shape (n_val,) or (n_val, n_outputs), default=None
            The targets of the validation set. It is required with ``X_val``.
        sample_weight_val : array-like of shape (n_val,), default=None
            The weights of the validation set.
        groups : array-like of shape (n_samples,), default=None
            A group label for each row, such as the person that it describes. Each member then holds
            out whole groups, and a row's target encoding does not use its own group.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        from sknest._distill import steps as distillation
        from sknest._training import steps

        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ValueError("X_val and y_val go together, and sample_weight_val needs them both.")
        self._check_params()
        distills = self.max_parameters is not None
        if distills and self.warm_start:
            raise ValueError(f"warm_start=True {_KEEPS_NO_MIXTURE}")

        with self._all_or_nothing() as rollback, self._use_of_device(), explaining_shortage():
            budget = Budget(self.max_time)
            is_warm = self.warm_start and self.__sklearn_is_fitted__()

            # Read.
            sample = self._read(X, y, sample_weight, reset=not is_warm)
            if groups is not None:
                check_alignment(X, {"groups": groups})
                sample = sample._replace(groups=read_groups(groups, sample))
            validation = None
            if X_val is not None:
                validation = self._read(X_val, y_val, sample_weight_val, reference=sample)
            params = self._params_for(sample.table.names)

            # Encode and plan.
            continues = is_warm and steps.can_continue(self._store.committed, sample)
            if continues and self._store.committed.solver.has_error_bars:
                earlier = self._store.model
                auto.plan_more_training(params, earlier, one_pass=False)  # Checks the parameters.
                sample, continues, params = steps.prepare_update(earlier, sample, params, budget)
            if continues:
                store = self._store
                store.begin_training(rollback)
                self._renew_loss(store, sample)
                plan = auto.plan_more_training(params, store.model, one_pass=False)
                steps.grow_model(store, sample, more_to_come=False)
                store.encoder.review(sample.table)
            else:
                steps.check_device(self.device, self.n_jobs)
                targets = self._learn_targets(sample, classes=None)
                ensemble, subsample = steps.learn_encoding(
                    params, sample, targets, n_rows=len(sample.y), streamed=False
                )
                if distills:  # Refuse too small a budget before anything is trained.
                    distillation.student_spec(params, ensemble)
                plan = auto.plan_new_model(params, ensemble)
                store = steps.build_members(ensemble, plan, sample, subsample)
                if plan.solver.has_error_bars:  # Only now is the size known to be within limits.
                    usable = steps.usable_runs(ensemble.encoder, sample, params, budget)
                    if usable is not sample:
                        sample = usable
                        ensemble, subsample = steps.with_scale_of(ensemble, sample)
                        plan = auto.plan_new_model(params, ensemble)
                        store = steps.build_members(ensemble, plan, sample, subsample)
                store.begin_training(rollback)
            if validation is not None:
                check_transformed_alike(store.ensemble.encoder, sample, validation)
                store.encoder.review(validation.table)
            folds = steps.share_rows(store, plan, sample, validation)
            scored = (X, sample) if validation is None else (X_val, validation)
            scorers = steps.make_scorers(self.scoring, store.ensemble_in_training, folds, *scored)

            # Train and calibrate.
            with reporting_tasks(self, plan.n_tasks, X, y, sample_weight) as reporter:
                options = self._run_options(store)
                members_budget = budget.share(_MIXTURE_TIME_SHARE) if distills else budget
                trained = steps.train_members(
                    store, plan, folds, scorers, options, members_budget, reporter
                )
                if distills:
                    mixture = steps.combine_members(store, plan, trained, members_budget)
                    model = distillation.distill_mixture(
                        mixture, trained, X, sample, validation, params, options, budget
                    )
                    store = MemberStore(model)
                else:
                    model = steps.calibrate(store, plan, trained, budget, sample, validation)
                if reporter:
                    reporter.end_fit(model)

            self._commit(store, model)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        from sknest._training import steps

        self._check_params()
        with self._all_or_nothing() as rollback, self._use_of_device(), explaining_shortage():
            is_first_call = not self.__sklearn_is_fitted__()

            # Read. Of data in blocks, a sample is drawn only if something is to be learned from it.
            blocks = None
            sample = None
            names = None
            if y is None or not needs_streaming(X):
                sample = self._read(X, y, sample_weight, reset=is_first_call)
                names = sample.table.names
            else:
                blocks = RowBlocks(X, y, sample_weight)
                if is_first_call or self._loss_needs_rows():
                    read = partial(self._read, reset=is_first_call, may_be_empty=True)
                    sample = steps.sample_blocks(blocks, read, bool(self.verbose))
            params = self._params_for(names)

            # Encode and plan.
            if is_first_call:
                assert sample is not None
                steps.check_device(self.device, self.n_jobs)
                targets = self._learn_targets(sample, classes)
                n_rows = len(sample.y) if blocks is None else blocks.n_rows
                ensemble, subsample = steps.learn_encoding(
                    params, sample, targets, n_rows, streamed=True
                )
                plan = auto.plan_new_model(params, ensemble)
                store = steps.build_members(ensemble, plan, sample, subsample)
                store.begin_training(rollback)
                del subsample
            else:
                store = self._store
                store.begin_training(rollback)
                if sample is not None:
                    self._renew_loss(store, sample)
                plan = auto.plan_more_training(params, store.model, one_pass=True)

            # Train and calibrate.
            options = self._run_options(store)
            if blocks is None:
                assert sample is not None
                if not is_first_call:
                    steps.grow_model(store, sample, more_to_come=True)
                    store.encoder.review(sample.table)
                model = steps.train_one_pass(store, plan, sample, options)
            else:
                del sample  # It would stay in memory beside each block.
                read_block = partial(self._read, may_be_empty=True)
                model = steps.train_on_blocks(store, plan, blocks, read_block, options)

            self._commit(store, model)
        return self

    def _check_params(self) -> None:
        from sknest._training import steps

        check_parameters(self)
        steps.check_device_name(self.device)
        steps.check_callbacks(self.skorch_callbacks or (), make_solver(self.solver))
        defaults = {field.name: field.default for field in fields(self)}
        warn_of_unused(self._all_params(), defaults)

    def _read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        reset: bool = False,
        reference: Sample | None = None,
        may_be_empty: bool = False,
    ) -> Sample:
        """Check one table with its targets and weights.

        With ``reset``, the table's columns become the model's. For validation data, ``reference``
        is the training data.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        is_validation = reference is not None
        y_name = "y_val" if is_validation else "y"
        weight_name = "sample_weight_val" if is_validation else "sample_weight"

        check_alignment(X, {y_name: y, weight_name: sample_weight})
        with advising_transform_input() if is_validation else nullcontext():
            table = self._read_table(X, reset)
        y = self._read_y(y, y_name)
        check_consistent_length(range(table.shape[0]), y)

        given_weight = read_weights(sample_weight, len(y), weight_name)
        y, given_weight = without_totals(table, y, given_weight, y_name, weight_name)
        weight = self._weigh(y, given_weight, reference)
        if not (weight.any() or may_be_empty):
            raise ValueError(
                f"All weights are zero: {weight_name} must contain at least one non-zero number."
            )
        rows = slice(None) if weight.all() else np.flatnonzero(weight)
        return Sample(table, rows, y[rows], weight[rows], y, given_weight, y_name)

    def _params_for(self, names: list[Any] | None) -> Params:
        """Return all parameters, with columns given by position and not by these names."""
        n_columns = self.n_features_in_
        names = names or self._feature_names()
        listed = read_listed_columns(
            self.categorical_features, self.text_features, n_columns, names
        )
        directions = read_monotonic_cst(self.monotonic_cst, n_columns, names)
        return self._all_params() | listed | {"monotonic_cst": directions}

    def _use_of_device(self) -> AbstractContextManager[Any]:
        from sknest._training import steps

        used = [self.device]
        if self.__sklearn_is_fitted__():
            used.append(self._store.device)
        return steps.exclusive_use_by_caller(used, self.n_jobs)

    def _run_options(self, store: MemberStore) -> RunOptions:
        # A model that `to` has moved stays there, until the parameter is changed.
        was_moved = store.device_param_when_moved == str(self.device)
        return RunOptions(
            device=store.device if was_moved else self.device,
            engine=self.engine,
            n_jobs=self.n_jobs,
            callbacks=list(self.skorch_callbacks or ()),
            verbose=bool(self.verbose),
        )

    def _commit(self, store: MemberStore, model: TrainedModel) -> None:
        store.end_training(model)
        if store.device_param_when_moved != str(self.device):
            store.device_param_when_moved = None
        self._set_fitted_attributes(store)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
