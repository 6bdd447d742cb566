"""The trained model as the search sees it, and the check that it can be certified."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sknest._certify.enclosure import Encloser, unsupported_component
from sknest._data.columns.numbers import Numbers
from sknest._data.table import Table
from sknest._estimators.regressor import NestNetRegressor
from sknest._model.ensemble import Ensemble
from sknest._utils.affine_form import Basis

MAX_FEATURES = 1000
_MAX_PRODUCTS = 2**39  # The multiplications that all the tiles together may take.
_MIN_PRODUCTS_PER_TILE = 2**17  # A tile counts as this many at least, for its overhead.
_MAX_TILE_VALUES = 2**26  # The numbers that all the tiles together may hold.


class EnclosedModel:
    """Predicts at points of a box, and encloses the predictions over its tiles."""

    def __init__(self, ensemble: Ensemble, box: np.ndarray, degree: int = 1) -> None:
        self._ensemble = ensemble
        self._box = box
        self.enclose = Encloser(ensemble, Basis(len(box), degree))
        # For some axes, the floats after which the model may jump.
        self.jumps = self.enclose.jumps(box)
        # How far a unit step along each axis moves the network's inputs.
        self.input_scales = np.zeros(len(box))
        self.input_scales[self.enclose.numbers.positions] = self.enclose.numbers.multiplier

        n_outputs = ensemble.targets.n_outputs
        plane_size = len(box) + 2  # A centre, a slope for each axis, and a remainder.
        products_per_tile = self.enclose.n_weights * (plane_size + n_outputs + 1)
        self.max_tiles = min(
            _MAX_PRODUCTS // max(products_per_tile, _MIN_PRODUCTS_PER_TILE),
            _MAX_TILE_VALUES // (plane_size * (n_outputs + 2)),
        )

    def predict(self, points: np.ndarray) -> np.ndarray:
        """Return an array of shape (n_points, n_outputs). Raise ValueError if it overflows."""
        try:
            predictions = self._ensemble.predict(Table(points), self._ensemble.targets.decode)
        except ValueError as error:
            raise ValueError(
                f"certify needs finite predictions, but the model has none at some points within "
                f"bounds={self._box.tolist()}. Narrow them towards the training data, or fit "
                "afresh."
            ) from error
        return predictions.reshape(len(points), -1)


def certifiable_ensemble(model: Any) -> Ensemble:
    """Return the ensemble of a fitted regressor, or say why it cannot be certified."""
    if (
        not isinstance(model, NestNetRegressor)
        or type(model).predict is not NestNetRegressor.predict
    ):
        raise TypeError(
            f"certify takes a NestNetRegressor with its own predict; got {type(model).__name__}. "
            "Of a search, pass best_estimator_. Of a Pipeline, pass the last step, and state f, "
            "lipschitz and bounds for that step's inputs. An approximator has its bound in "
            "error_bound_."
        )
    check_is_fitted(model)
    ensemble = model._store.ensemble
    ensemble.check_unchanged("certify")
    if model.n_features_in_ > MAX_FEATURES:
        raise ValueError(
            f"certify takes at most {MAX_FEATURES:,} features; got {model.n_features_in_:,}. Its "
            "cost grows exponentially with them, so fit on a few."
        )
    for group in ensemble.encoder.in_use:
        if type(group) is not Numbers:
            column = model.columns_[group.positions[0]]
            raise ValueError(
                f"certify needs a model of numbers alone, but column {column['name']!r} has the "
                f"kind {column['kind']!r}. Give it as a number, leave it out, or fit one model for "
                "each of its values."
            )
    unsupported = unsupported_component(ensemble)
    if unsupported is not None:
        raise ValueError(f"certify knows only sknest's own parts and losses; got {unsupported}.")
    return ensemble
