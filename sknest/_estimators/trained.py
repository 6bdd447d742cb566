"""What NestNetClassifier and NestNetRegressor share: the course of a fit."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from skorch.callbacks import Callback

from sknest._estimators import defaults, devices
from sknest._estimators.blocks import Blocks, needs_streaming
from sknest._estimators.categories import by_position
from sknest._estimators.encoder import Encoder
from sknest._estimators.ensemble import Ensemble
from sknest._estimators.parameters import CONSTRAINTS
from sknest._estimators.state import PortableEstimator, State
from sknest._estimators.stored import read_count
from sknest._estimators.streaming import stream
from sknest._estimators.table import Table
from sknest._estimators.targets import Classes, Values, read_weights
from sknest._estimators.whole_model import WholeModel
from sknest._training import bagging, snapshot
from sknest._training.batches import Data, Rows
from sknest._training.net import Net, steers_steps, unnamed
from sknest._training.settings import STOCHASTIC_SOLVERS

_SHAPE = (
    "hidden_layer_sizes",
    "height",
    "activation_layer_sizes",
    "activation_init",
    "activation_sharing",
    "feature_channels",
    "batch_norm",
)


class Sample(NamedTuple):
    """Checked input. ``y`` and ``weight`` are those of ``rows``, the rows of non-zero weight."""

    table: Table
    rows: np.ndarray | slice
    y: np.ndarray
    weight: np.ndarray
    all_y: np.ndarray
    given_weight: np.ndarray  # Of all rows, before any class weights.


def has_partial_fit(estimator: "NestNetEstimator") -> bool:
    if estimator.solver in ("lbfgs", "lm"):
        raise AttributeError(
            f'partial_fit needs a stochastic solver; got {estimator.solver!r}. Use solver="adamw".'
        )
    return True


class NestNetEstimator(PortableEstimator):
    """Subclasses say how y is read. This class owns the members, and trains them."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = CONSTRAINTS
    _fitted_attributes = PortableEstimator._fitted_attributes | {
        *("_ensemble", "nets_", "engine_", "device_", "categories_", "classes_"),
        *("n_iter_", "loss_curve_", "validation_loss_curve_", "validation_scores_"),
    }
    _ensemble: Ensemble

    def _read_y(self, y: Any) -> np.ndarray:
        raise NotImplementedError

    def _learn_targets(self, sample: Sample, classes: Any) -> Classes | Values:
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
        with self._all_or_nothing():
            resume = self.warm_start and self.__sklearn_is_fitted__()
            sample, valid = self._read(X, y, sample_weight, reset=not resume), None
            if X_val is not None:
                valid = self._read(X_val, y_val, sample_weight_val, reset=False, reference=sample)
            self._train(self._ensemble if resume else self._begin(sample), sample, valid)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        self._check_params()
        with self._all_or_nothing():
            if y is not None and needs_streaming(X):
                stream(self, Blocks(X, y, sample_weight), classes)
                return self
            resume = self.__sklearn_is_fitted__()
            sample = self._read(X, y, sample_weight, reset=not resume)
            ensemble = self._ensemble if resume else self._begin(sample, classes, streamed=True)
            self._train(ensemble, sample, None, one_pass=True)
        return self

    def _check_params(self) -> None:
        self._validate_params()
        if self.device != "auto":
            devices.read_device(self.device)
        for entry in self.skorch_callbacks or ():
            callback = unnamed(entry)
            if not issubclass(callback if isinstance(callback, type) else type(callback), Callback):
                raise TypeError(
                    "skorch_callbacks takes skorch callbacks, or (name, callback) pairs; "
                    f"got {entry!r}. Derive it from skorch.callbacks.Callback."
                )
            if self.solver not in STOCHASTIC_SOLVERS and steers_steps(callback):
                raise ValueError(
                    f"solver={self.solver!r} chooses its own steps, so it cannot use {entry!r}, "
                    'which sets rates or gradients. Remove the callback, or use solver="adamw".'
                )

    def _read_table(self, X: Any, reset: bool = False) -> Table:
        table = Table(X)
        is_plain = table.names is None and not reset and not hasattr(self, "feature_names_in_")
        if not (is_plain and table.shape[1] == self.n_features_in_):  # Then it would find nothing.
            validate_data(self, table.outline(X), reset=reset, skip_check_array=True)
        return table

    def _read(
        self, X: Any, y: Any, weight: Any, reset: bool,
        reference: Sample | None = None, may_be_empty: bool = False,
    ) -> Sample:  # fmt: skip
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        table, y = self._read_table(X, reset), self._read_y(y)
        check_consistent_length(range(table.shape[0]), y)
        name = "sample_weight" if reference is None else "sample_weight_val"
        given = read_weights(weight, len(y), name)
        weight = self._weigh(y, given, reference)
        if not (weight.any() or may_be_empty):
            raise ValueError(
                f"All weights are zero: {name} must contain at least one non-zero number."
            )
        rows = slice(None) if weight.all() else np.flatnonzero(weight)
        return Sample(table, rows, y[rows], weight[rows], y, given)

    def _begin(self, sample: Sample, classes: Any = None, streamed: bool = False) -> Ensemble:
        """Learn the encoding of X and y, for a model with no members yet."""
        table, rows, y, weight = sample[:4]
        targets = self._learn_targets(sample, classes)
        uneven = weight if np.ptp(weight) else None
        encoder = Encoder.learn(
            table, rows, uneven, self.categorical_features, self.scaling, streamed
        )
        problem = defaults.Problem(len(y), len(encoder.knots), targets.loss, streamed)
        # Without a seed, fresh entropy leaves NumPy's global generator as it was.
        unseeded = self.random_state is None
        rng = np.random.RandomState() if unseeded else check_random_state(self.random_state)
        unit = float((weight / weight.max()).mean() * weight.max())
        return Ensemble(encoder, targets, problem, unit, int(rng.randint(2**31 - 1)))

    def _train(
        self, ensemble: Ensemble, sample: Sample, valid: Sample | None,
        one_pass: bool = False, quiet: bool = False,
    ) -> None:  # fmt: skip
        params = self._all_params()
        if ensemble.nets:
            bias = ensemble.architecture.output_bias
            # What was automatic stays as it was chosen, even if a later release would choose anew.
            chosen = vars(ensemble.architecture) | {"n_estimators": len(ensemble.nets)}
            params |= {k: v for k, v in chosen.items() if defaults.is_auto(params.get(k))}
        else:
            encoded = ensemble.targets.encode(sample.y)
            bias = ensemble.targets.starting_outputs(encoded, sample.weight / ensemble.weight_unit)
        recipe = defaults.resolve(params, ensemble.problem, ensemble.encoder, bias, one_pass)
        architecture, settings = recipe.architecture, recipe.settings
        if ensemble.nets:
            columns = self.n_features_in_, sample.table.names or self._feature_names()
            params["categorical_features"] = by_position(self.categorical_features, *columns)
            _check_unchanged(ensemble, recipe, params)
        device = devices.choose_device(
            self.device, self.engine, architecture, settings, len(sample.y)
        )
        engine = devices.choose_engine(
            self.engine, device, architecture, settings, self.skorch_callbacks
        )
        folds = _folds(ensemble, recipe, sample, valid)

        seeds = np.random.SeedSequence(ensemble.seed).generate_state(recipe.n_estimators).tolist()
        with snapshot.undo_on_failure(ensemble.nets):
            nets = ensemble.nets or [Net.build(architecture, settings, seed) for seed in seeds]
            for index, net in enumerate(nets):
                if not ensemble.nets and isinstance(ensemble.targets, Values):
                    net.module_.silence(np.ptp(sample.y.reshape(len(sample.y), -1), axis=0) == 0)
                net.move(device)
                prefix = f"member{index}_" if len(nets) > 1 else ""
                net.configure(settings, self.skorch_callbacks, prefix)
            verbose = bool(self.verbose) and not quiet
            nets = bagging.train_members(nets, folds, engine, self.n_jobs, verbose)
            self._adopt(dataclasses.replace(ensemble, nets=nets, engine=engine))

    def _adopt(self, ensemble: Ensemble) -> None:
        self._ensemble, self.nets_ = ensemble, ensemble.nets
        self.engine_, self.device_ = ensemble.engine, str(ensemble.device)
        self.n_iter_ = max(len(net.history) for net in ensemble.nets)
        self.loss_curve_ = ensemble.curve("train_loss")
        self.validation_loss_curve_ = ensemble.curve("valid_loss")
        self.validation_scores_ = ensemble.curve("valid_score")
        encoder = ensemble.encoder
        self.categories_ = dict(zip(encoder.categorical, encoder.levels, strict=True))
        self.n_parameters_ = len(ensemble.nets) * ensemble.architecture.n_parameters

    def _fitted_table(self, X: Any) -> Table:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._read_table(X)

    @property
    def module_(self) -> torch.nn.Module:
        """One torch module for the whole model, from raw numbers to its predictions."""
        check_is_fitted(self)
        return WholeModel(self._ensemble.encoder, self._ensemble.targets, self.nets_)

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
        ensemble = self._ensemble
        job = ensemble.architecture, ensemble.nets[0].settings, ensemble.problem.n_rows
        ensemble.move(devices.choose_device(device, "auto", *job))
        self.device_ = str(ensemble.device)
        return self

    def _export_fitted(self) -> State:
        columns = {"n_features": self.n_features_in_, "feature_names": self._feature_names()}
        return columns | self._ensemble.export()

    def _import_checked(self, fitted: State) -> None:
        self.n_features_in_ = read_count(fitted, "n_features", 2**31)
        self._import_feature_names(fitted)
        self._adopt(Ensemble.restore(fitted, self.n_features_in_, is_classifier(self)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _encode(ensemble: Ensemble, sample: Sample, dtype: str) -> Data:
    X = ensemble.encoder.encode(sample.table, sample.rows, dtype)
    y, weight = ensemble.targets.encode(sample.y), sample.weight / ensemble.weight_unit
    with np.errstate(over="ignore"):  # Training reports an infinite loss.
        return Data(X, np.ascontiguousarray(y, dtype), weight.astype(dtype))


def _folds(
    ensemble: Ensemble, recipe: defaults.Recipe, sample: Sample, valid: Sample | None
) -> list[bagging.Fold]:
    """Return each member's training and validation rows."""

    def whole(sample: Sample) -> Rows:
        return Rows(_encode(ensemble, sample, recipe.architecture.dtype), np.arange(len(sample.y)))

    train, n_members = whole(sample), recipe.n_estimators
    if valid is None and recipe.settings.early_stopping:
        stratify, fraction = ensemble.targets.loss == "softmax", recipe.validation_fraction
        folds = bagging.draw_folds(train.data, stratify, n_members, fraction, ensemble.seed)
    else:
        folds = [(train, None if valid is None else whole(valid))] * n_members
    if recipe.architecture.batch_norm and min(len(rows) for rows, _ in folds) < 2:
        raise ValueError(
            "batch_norm=True needs at least 2 rows to train on; got 1 sample. Turn it off."
        )
    return folds


def _check_unchanged(ensemble: Ensemble, recipe: defaults.Recipe, params: dict[str, Any]) -> None:
    """Refuse to continue members that the parameters no longer describe."""
    settings = ensemble.nets[0].settings
    pairs = {
        name: (getattr(ensemble.architecture, name), getattr(recipe.architecture, name))
        for name in _SHAPE
    }
    for name in "scaling", "categorical_features":
        pairs[name] = getattr(ensemble.encoder, name), params[name]
    pairs |= {
        "solver": (settings.solver, recipe.settings.solver),
        "n_estimators": (len(ensemble.nets), recipe.n_estimators),
        "loss": (settings.loss, params.get("loss", settings.loss)),
        "quantile": (settings.quantile, recipe.settings.quantile),
    }
    for name, (before, now) in pairs.items():
        if before != now:
            raise ValueError(
                f"warm_start and partial_fit continue the same members, but {name} has changed "
                f"from {before!r} to {now!r}. Set it back, or call fit with warm_start=False."
            )
