"""The versioned state that pickles and model files are both made of."""

import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

from sknest._migrations import FORMAT_VERSION, State, migrate
from sknest._utils.records import entry, list_of
from sknest._utils.rollback import Rollback, rolling_back_on_failure
from sknest._utils.rules import NONE, instance, is_torch_device, require

PUBLIC_ESTIMATORS = (
    "CertifiedApproximator",
    "ConstructiveApproximator",
    "NestNetClassifier",
    "NestNetRegressor",
    "SmoothApproximator",
)

# A lock cannot be an attribute: an estimator's constructor only stores its parameters.
_LOCKS: WeakValueDictionary[int, Any] = WeakValueDictionary()
_LOCKS_GUARD = threading.Lock()


class StorableEstimator(BaseEstimator):
    """An estimator whose fitted part is stored as arrays and built-in types alone.

    No private class of this package, and none of torch, reaches a stored model, so that the inside
    can be rearranged without breaking the models that users have kept.
    """

    _fitted_attributes: ClassVar[set[str]] = {
        "feature_names_in_",
        "n_features_in_",
        "n_parameters_",
    }
    """The attributes that fitting sets, and that `_import_checked` must set again.

    Any other attribute is taken to be the user's. A pickle keeps it, and a model file does not.
    """
    n_features_in_: int
    _column_labels: list[str] | None  # As text, for a frame whose labels were not strings.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("sknest.") and cls.__name__ in PUBLIC_ESTIMATORS:
            cls.__module__ = "sknest"  # The path that a pickle names.

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_parameters_")

    def _export_fitted(self) -> State:
        """Return all that fitting made, as dicts, lists, arrays and built-in scalars."""
        raise NotImplementedError

    def _import_checked(self, fitted: State) -> None:
        """Undo `_export_fitted`, raising ValueError for anything inconsistent."""
        raise NotImplementedError

    def _import_fitted(self, fitted: State) -> None:
        """Set the fitted attributes or, if the state is damaged, none of them."""
        try:
            with self._all_or_nothing():
                self._import_checked(fitted)
        except ValueError as error:
            raise ValueError(f"The stored {type(self).__name__} is damaged: {error}") from None

    def _feature_names(self) -> list[str] | None:
        names = getattr(self, "feature_names_in_", None)
        return None if names is None else [str(name) for name in names]

    def _column_names(self) -> list[str]:
        """Return the features' names, or those that scikit-learn would give them."""
        return self._feature_names() or [f"x{j}" for j in range(self.n_features_in_)]

    def _export_column_names(self) -> State:
        labels = None if self._column_labels is None else list(self._column_labels)
        return {"feature_names": self._feature_names(), "column_labels": labels}

    def _import_column_names(self, fitted: State) -> None:
        """Undo `_export_column_names`, once ``n_features_in_`` is set."""
        names = entry(fitted, "feature_names", list_of(instance(str, "strings")) | NONE)
        if names is not None:
            require(len(names) == self.n_features_in_, "there is not one name for each feature")
            self.feature_names_in_ = np.array(names, dtype=object)
        labels = entry(fitted, "column_labels", list_of(instance(str, "strings")) | NONE)
        require(labels is None or len(labels) == self.n_features_in_, "a column has no label")
        self._column_labels = labels

    @contextmanager
    def _all_or_nothing(self) -> Iterator[Rollback]:
        """Lock the estimator against other threads, and restore its attributes if the block fails.

        The block gets the rollback, and must register with it anything else that it changes.
        """
        with _LOCKS_GUARD:
            lock = _LOCKS.setdefault(id(self), threading.RLock())
        with lock, rolling_back_on_failure() as rollback:
            rollback.keep_attributes(self)
            yield rollback

    def __getstate__(self) -> State:
        everything = dict(self.__dict__)
        parameter_names = _parameter_defaults(type(self))
        params = {name: everything[name] for name in parameter_names if name in everything}
        torch_devices = [name for name, value in params.items() if is_torch_device(value)]
        for name in torch_devices:
            params[name] = str(params[name])

        requests = {}
        attributes = {}
        for name, value in everything.items():
            if name in params or name in self._fitted_attributes:
                continue
            if isinstance(value, MetadataRequest):
                requests.update(_requests_by_method(value))
            else:
                attributes[name] = value

        return {
            "format_version": FORMAT_VERSION,
            "params": params,
            "torch_devices": torch_devices,
            "requests": requests,
            "attributes": attributes,
            "fitted": self._export_fitted() if self.__sklearn_is_fitted__() else None,
        }

    def __setstate__(self, state: State) -> None:
        state = migrate(state)
        # A subclass's __init__ may do anything, so unpickling does not call it.
        self.__dict__.update(state["attributes"])
        self._import_params(dict(state["params"]), state["torch_devices"])
        if state["requests"]:
            self._import_requests(state["requests"])
        if state["fitted"] is not None:
            self._import_fitted(state["fitted"])

    def _import_params(self, params: State, torch_devices: list[str]) -> None:
        """Set the parameters. One that was not stored takes its default."""
        for name in torch_devices:
            import torch

            params[name] = torch.device(params[name])
        for name, default in _parameter_defaults(type(self)).items():
            if name in params:
                self.__dict__[name] = params.pop(name)
            elif default is not inspect.Parameter.empty:
                # A subclass may supply the parameter itself, as a property or a constant.
                is_supplied = getattr(type(self), name, default) is not default
                if not is_supplied:
                    self.__dict__[name] = default
        if params:
            warnings.warn(
                f"This model was stored with the parameters {sorted(params)}, which "
                f"{type(self).__name__} does not have here. It predicts as it did, but further "
                "fitting ignores them. Upgrade sknest to keep them.",
                stacklevel=3,
            )

    def _import_requests(self, requests: dict[str, State]) -> None:
        """Repeat the calls to ``set_fit_request`` and its like, which need routing turned on."""
        with config_context(enable_metadata_routing=True):
            for method, aliases in requests.items():
                getattr(self, f"set_{method}_request")(**aliases)


def _requests_by_method(routing: MetadataRequest) -> dict[str, State]:
    """Return what ``set_fit_request`` and its like were given, as plain dicts."""
    return {
        method: dict(request.requests)
        for method, request in vars(routing).items()
        if getattr(request, "requests", None)
    }


def _parameter_defaults(cls: type) -> State:
    """Return the default of each named parameter of the constructors of a class and its bases."""
    defaults = {}
    for base in reversed(cls.__mro__):
        constructor = vars(base).get("__init__")
        if not inspect.isfunction(constructor):
            continue
        _self, *parameters = inspect.signature(constructor).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                defaults[parameter.name] = parameter.default
    return defaults
