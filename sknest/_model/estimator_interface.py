"""What explanations and exports may ask of a trained estimator, which they cannot import."""

from typing import Any

from sknest._data.reading.records import Records
from sknest._model.ensemble import Ensemble


class EnsembleEstimator:
    """A base class of NestNetClassifier and NestNetRegressor."""

    def _current_ensemble(self) -> Ensemble:
        """Return the fitted ensemble, with any edits that a user has made to its members."""
        raise NotImplementedError

    def _column_names(self) -> list[str]:
        raise NotImplementedError

    def _record_keys(self, X: Records) -> list[Any]:
        """Return the key under which a list of dicts holds each of the model's columns."""
        raise NotImplementedError

    def _is_user_subclass(self) -> bool:
        """Tell whether this is a user's subclass, which may predict in its own way."""
        raise NotImplementedError
