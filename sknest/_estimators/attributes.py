"""What a trained estimator shows once it is fitted, how it checks later tables, and its storage."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted, validate_data

from sknest._data.column_labels import check_labels
from sknest._data.encoder import Encoder
from sknest._data.few_rows.rows import named_rows, unnamed_rows
from sknest._data.reading.records import Records, is_records, keys_for_labels
from sknest._data.table import Table
from sknest._io import schema
from sknest._io.state import StorableEstimator
from sknest._migrations import State
from sknest._model.ensemble import Ensemble, MemberState, best_epoch
from sknest._model.estimator_interface import EnsembleEstimator
from sknest._model.parts.inputs import Embeddings, FeatureActivations
from sknest._model.parts.statistics import LevelStatistics
from sknest._registry import make_solver
from sknest._training.members.store import MemberStore
from sknest._training.trained_model import TrainedModel
from sknest._utils.records import entry
from sknest._utils.rules import integer, require

if TYPE_CHECKING:
    import torch

    from sknest._training.members.net import Net

_SETTINGS_OF_ALL_SOLVERS = (
    "solver",
    "max_iter",
    "weight_decay",
    "early_stopping",
    "n_iter_no_change",
)
_SETTINGS_OF_STOCHASTIC_SOLVERS = (
    "batch_size",
    "learning_rate_init",
    "activation_lr_factor",
    "dropout",
    "input_sparsity",
)


class FittedEstimator(StorableEstimator, EnsembleEstimator):
    _fitted_attributes = StorableEstimator._fitted_attributes | {
        "_store",
        "_column_labels",
        "engine_",
        "device_",
        "categories_",
        "classes_",
        "n_iter_",
        "loss_curve_",
        "validation_loss_curve_",
        "validation_scores_",
    }
    device: str | torch.device
    _store: MemberStore

    def _read_table(self, X: Any, reset: bool = False) -> Table:
        """With ``reset``, remember X's columns. Otherwise check that they are those of training."""
        if is_records(X) and not reset:
            return Table(X, self._record_keys(X))
        table = Table(X)
        if is_records(X):
            self._remember_keys(table)
        elif reset or table.shape[1] != self.n_features_in_ or table.names != self._feature_names():
            # This check is slow, so it is skipped where there is plainly nothing to find.
            validate_data(self, _with_names(X, table), reset=reset, skip_check_array=True)

        # scikit-learn keeps and compares only names that are strings.
        labels = None
        if table.names is not None and not any(isinstance(name, str) for name in table.names):
            labels = [str(name) for name in table.names]
        if reset:
            self._column_labels = labels
        elif labels and self._column_labels:
            check_labels(labels, self._column_labels)
        return table

    def _remember_keys(self, table: Table) -> None:
        """Do for a list of dicts what scikit-learn does for a frame, since it reads no keys."""
        validate_data(self, table, reset=True, skip_check_array=True)
        keys = table.names or []
        others = [key for key in keys if not isinstance(key, str)]
        if not others:
            self.feature_names_in_ = np.array(list(map(str, keys)), dtype=object)
        elif len(others) < len(keys):
            raise TypeError(
                f"The keys of X must be all strings or none; got {others[0]!r:.60} among strings. "
                "Convert them with str."
            )

    def _record_keys(self, X: Records) -> list[Any]:
        if names := self._feature_names():
            return names
        if self._column_labels:
            return keys_for_labels(X, self._column_labels)
        raise ValueError(
            "A list of dicts is matched by name, but this model was fitted without column names. "
            "Give each row as a list in the order of training, or fit on a data frame."
        )

    def _set_fitted_attributes(self, store: MemberStore) -> None:
        ensemble = store.committed.ensemble
        histories = [member.history for member in ensemble.members]
        self._store = store
        self.engine_ = store.engine
        self.device_ = store.device
        self.n_iter_ = max(map(len, histories))
        curves = store.curves.update(histories)
        self.loss_curve_, self.validation_loss_curve_, self.validation_scores_ = curves
        self.categories_ = ensemble.encoder.categories
        in_members = sum(member.architecture.n_parameters for member in ensemble.members)
        in_waves = sum(network.weights.size for network in ensemble.waves)
        self.n_parameters_ = in_members + in_waves + ensemble.encoder.n_text_weights

    def _current_ensemble(self) -> Ensemble:
        return self._store.ensemble

    def _is_user_subclass(self) -> bool:
        return type(self).__module__ != "sknest"

    def _fitted_table(self, X: Any) -> Table:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        table = self._read_table(X)
        self._store.committed.ensemble.encoder.review(table)
        return table

    def _fitted_model(self) -> TrainedModel:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._store.model

    def _predict(
        self, ensemble: Ensemble, X: Any, decode: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return ``decode`` of the outputs for each row of X. A few plain rows need no table."""
        names = getattr(self, "feature_names_in_", None)
        if names is None:
            rows = unnamed_rows(X, self.n_features_in_)
        else:
            rows = named_rows(X, names.tolist())
        predictions = None if rows is None else ensemble.predict_few(rows, decode)
        if predictions is None:
            predictions = ensemble.predict(self._fitted_table(X), decode)
        return predictions

    @property
    def columns_(self) -> list[dict[str, Any]]:
        """How each column of X was read. ``pandas.DataFrame`` shows it as a table."""
        check_is_fitted(self)
        return self._store.committed.ensemble.encoder.describe(
            self._column_labels or self._column_names()
        )

    @property
    def estimator_weights_(self) -> np.ndarray:
        """The weight of each member in the average."""
        check_is_fitted(self)
        ensemble = self._store.ensemble
        return ensemble.members_share * ensemble.votes / ensemble.votes.sum()

    @property
    def n_estimators_(self) -> int:
        """The number of members."""
        check_is_fitted(self)
        return len(self._store.ensemble.members)

    @property
    def estimator_params_(self) -> list[dict[str, Any]]:
        """For each member, the values that it used for the parameters of its recipe."""
        check_is_fitted(self)
        model = self._store.model
        shared = {"validation_fraction": model.results.validation_fraction}
        encoder = model.ensemble.encoder
        return [_resolved_params(member, encoder) | shared for member in model.ensemble.members]

    @property
    def best_epochs_(self) -> np.ndarray:
        """The epoch whose weights each member kept, counted from 1."""
        check_is_fitted(self)
        return np.array([best_epoch(member.history) for member in self._store.ensemble.members])

    @property
    def feature_importances_(self) -> np.ndarray:
        """The fraction of the variation in the training outputs that is due to each column."""
        check_is_fitted(self)
        importances = self._store.model.results.importances
        if importances is None:
            raise AttributeError(
                "feature_importances_ is measured in training, on members as they were built. This "
                "model was changed, or is from sknest 0.1. Fit it again, or use sknest.explain."
            )
        return importances.copy()

    @property
    def fidelity_(self) -> dict[str, float]:
        """How closely a distilled model follows its teacher, on rows that it did not train on."""
        check_is_fitted(self)
        fidelity = self._store.model.results.fidelity
        if fidelity is None:
            raise AttributeError(
                "fidelity_ is measured by a fit with max_parameters, or by sknest.distill. It is "
                "lost if the model is changed or trained further."
            )
        return dict(fidelity)

    @property
    def nets_(self) -> list[Net]:
        """The members, as skorch nets."""
        check_is_fitted(self)
        return self._store.expose()

    @property
    def module_(self) -> torch.nn.Module:
        """The whole model as one PyTorch module, from unscaled rows to predictions."""
        check_is_fitted(self)
        self._store.committed.ensemble.encoder.refuse_text("module_", self._column_names())
        members = [net.module_ for net in self.nets_]
        from sknest._model.whole_model import WholeModel

        return WholeModel(self._store.committed.ensemble, members, self._store.device)

    def to(self, device: str | torch.device) -> Self:
        """Move the fitted members to another device.

        This sets ``device_``, and leaves the ``device`` parameter unchanged. ``partial_fit`` and
        warm starts then train on the new device, until you change that parameter.

        Parameters
        ----------
        device : str or torch.device
            ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"mps"``. ``"auto"`` chooses as ``fit`` does.

        Returns
        -------
        self : object
            The estimator.
        """
        check_is_fitted(self)
        with self._all_or_nothing():
            store = self._store
            name = "cpu"
            if device != "cpu":  # Serving on the CPU needs no torch.
                from sknest._training.steps import device_for

                name = device_for(device, store.committed.ensemble)
            store.move(name)
            store.device_param_when_moved = str(self.device)
            self.device_ = name
        return self

    # skl2onnx looks for these three, so importing sknest need not register anything with it.

    def onnx_parser(self) -> Callable[..., Any]:
        """Return the parser that skl2onnx calls when it converts this model.

        This also registers the class with skl2onnx. Call it once yourself before you convert a
        voting ensemble, whose converter knows only registered classes.

        Returns
        -------
        parser : callable
            A function that declares the model's outputs.
        """
        from sknest._export.onnx.skl2onnx_step import declare_outputs, register

        check_is_fitted(self)
        register(type(self))
        return partial(declare_outputs, self)

    def onnx_shape_calculator(self) -> Callable[..., Any]:
        """Return the shape calculator that skl2onnx calls when it converts this model.

        Returns
        -------
        shape_calculator : callable
            A function that sets the shapes of the model's outputs.
        """
        from sknest._export.onnx.skl2onnx_step import shapes

        return shapes

    def onnx_converter(self) -> Callable[..., Any]:
        """Return the converter that skl2onnx calls when it converts this model.

        Returns
        -------
        converter : callable
            A function that adds the model's nodes to the ONNX graph.
        """
        from sknest._export.onnx.skl2onnx_step import convert

        return convert

    def _export_fitted(self) -> State:
        columns = {
            "n_features": self.n_features_in_,
            **self._export_column_names(),
        }
        return columns | schema.write_model(self._store.model, self.n_features_in_)

    def _import_checked(self, fitted: State) -> None:
        self.n_features_in_ = entry(fitted, "n_features", integer(1, 2**31))
        self._import_column_names(fitted)

        column_keys = "n_features", "feature_names", "column_labels"
        stored_model = {key: value for key, value in fitted.items() if key not in column_keys}
        model = schema.read_model(stored_model, self.n_features_in_)
        classifies = model.ensemble.targets.loss.classifies
        require(classifies == is_classifier(self), "its targets are for another task")
        self._set_fitted_attributes(MemberStore(model))

    def __dir__(self) -> list[str]:
        """A notebook reads all that is listed, and reading these slows every later prediction."""
        names = set(object.__dir__(self)) - {"nets_", "module_"}
        return [name for name in names if hasattr(self, name)]


def _resolved_params(member: MemberState, encoder: Encoder) -> dict[str, Any]:
    """Read what each "auto" became from a member's architecture and settings."""
    architecture = member.architecture
    features = architecture.find(FeatureActivations)
    embeddings = architecture.find(Embeddings)
    first_value_code = len(encoder.own_n_levels)
    value_codes = slice(first_value_code, first_value_code + len(encoder.derived.n_values))
    params = {
        "hidden_layer_sizes": architecture.layers.hidden_layer_sizes,
        "activation_init": architecture.layers.activation_init,
        "feature_channels": features.n_channels if features else 0,
        "feature_knots": features.knots.shape[1] if features else None,
        "value_embeddings": bool(embeddings and any(embeddings.widths[value_codes])),
        "target_statistics": architecture.find(LevelStatistics) is not None,
    }

    settings = member.settings
    is_full_batch = make_solver(settings.solver).is_full_batch
    for name in _SETTINGS_OF_ALL_SOLVERS:
        params[name] = getattr(settings, name)
    for name in _SETTINGS_OF_STOCHASTIC_SOLVERS:
        params[name] = None if is_full_batch else getattr(settings, name)
    if not settings.early_stopping:
        params["n_iter_no_change"] = None
    return params


def _with_names(X: Any, table: Table) -> Any:
    """Return something from which scikit-learn can read the number and names of X's columns."""
    if table.names is None:
        return table
    if not hasattr(X, "iloc"):
        probe = BaseEstimator()
        validate_data(probe, X, skip_check_array=True)
        if not hasattr(probe, "feature_names_in_"):
            # Older releases read names through a protocol that polars 2 lacks.
            protocol = SimpleNamespace(column_names=lambda: table.names)
            return SimpleNamespace(shape=table.shape, __dataframe__=lambda: protocol)
    return X
