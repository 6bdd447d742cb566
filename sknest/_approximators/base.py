"""The base class of the approximators: their public methods, and the state around the network."""

from collections.abc import Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from sknest._approximators.training_points import (
    TrainingPoints,
    check_near_box,
    check_not_transposed,
    input_shift,
    output_roundings,
    within_box,
)
from sknest._data.column_labels import check_labels, column_labels
from sknest._data.reading.records import is_records
from sknest._io.state import StorableEstimator
from sknest._migrations import State
from sknest._utils.progress import blocks
from sknest._utils.records import array, entry
from sknest._utils.rules import BOOLEAN, check_parameters
from sknest.exact._bounds import are_positions, pairs_in_order, read_bounds
from sknest.exact._domain import MAX_VALUE, Target, check_box

_ROWS_AT_A_TIME = 2**17  # Keeps a decoder's temporary arrays small enough to stay in cache.


class Decoder(Protocol):
    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return what the network would, in float64 and with a column for each output."""


_Decoder = TypeVar("_Decoder", bound=Decoder)


class Approximator(MultiOutputMixin, RegressorMixin, StorableEstimator, Generic[_Decoder]):
    """A regressor for a function on a box, with a bound on its error.

    A subclass makes a network, and a decoder that gives its outputs quickly in float64.
    """

    _fitted_attributes = StorableEstimator._fitted_attributes | {
        "_column_labels",
        "_decoder",
        "_refuses_far_points",
        "bounds_",
        "certified_",
        "error_bound_",
        "n_outputs_",
    }
    bounds: Any
    verbose: Any
    _decoder: _Decoder
    _refuses_far_points: bool  # Whether the box is the user's, and not the range of the samples.

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Build the network from samples of the function.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sample points. Those outside `bounds` are dropped, with a warning.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The function's values at those points, which may be noisy. A single column is treated as
            a one-dimensional y.

        Returns
        -------
        self : object
            The fitted estimator.

        See Also
        --------
        fit_function : Build the network from the function itself.
        """
        with self._all_or_nothing():
            check_parameters(self)
            points, values = self._validate_samples(X, y)
            self.n_outputs_ = values.shape[1]
            labels = column_labels(X)
            self._column_labels = None if hasattr(self, "feature_names_in_") else labels
            self._refuses_far_points = self.bounds is not None

            ranges = np.column_stack([points.min(axis=0), points.max(axis=0)])
            pairs = ranges if self.bounds is None else pairs_in_order(self.bounds, labels)
            self.bounds_ = check_box(pairs, len(ranges))
            check_not_transposed(self.bounds_, ranges)

            shift = input_shift(self.bounds_, X)
            samples = TrainingPoints(points, values, shift, output_roundings(values, y))
            self._fit_samples(within_box(samples, self.bounds_))
        return self

    def fit_function(self, f: Target) -> Self:
        """Build the network from a function, which is evaluated wherever the method needs it.

        The estimator must have `bounds`.

        Parameters
        ----------
        f : callable
            The function. It maps an array of shape (n, n_features) to an array of shape (n,) or
            (n, n_outputs). A single column is treated as shape (n,). The features are in the order
            of `bounds`. It may be called many times.

        Returns
        -------
        self : object
            The fitted estimator.

        See Also
        --------
        fit : Build the network from samples.
        """
        with self._all_or_nothing():
            check_parameters(self)
            if not callable(f):
                raise TypeError(f"f must be callable, but got {type(f).__name__}. Use fit(X, y).")
            if self.bounds is None:
                raise ValueError(
                    "fit_function needs bounds, one (low, high) pair for each feature, but got "
                    "None. For the unit square, pass bounds=[(0, 1), (0, 1)]."
                )
            self.__dict__.pop("feature_names_in_", None)
            self.bounds_ = check_box(self.bounds)
            self.n_features_in_ = len(self.bounds_)
            labels = read_bounds(self.bounds).labels
            self._column_labels = None if labels is None or are_positions(labels) else labels
            self._refuses_far_points = True
            self._fit_function(f)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Compute the network's output in float64.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points. A point outside `bounds_` is moved to the nearest point of the box.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The outputs.

        Raises
        ------
        ValueError
            If `bounds` was given, and a point lies outside it by more than a tenth of the box's
            width along that feature.
        """
        points = self._check_points(X)
        batches = blocks(len(points), _ROWS_AT_A_TIME)
        values = np.concatenate([self._decoder(points[rows]) for rows in batches])
        return values[:, 0] if self.n_outputs_ == 1 else values

    def _validate_samples(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return X and y as float64, with a column of y for each output."""
        if issparse(y):
            raise TypeError("y must be dense, but is sparse. Pass y.toarray().")
        points, values = validate_data(
            self, X, y, dtype=np.float64, y_numeric=True, multi_output=True
        )
        values = np.asarray(values, dtype=np.float64).reshape(len(points), -1)
        largest = np.abs(values).max()
        # scikit-learn lets a None through, which has become NaN by now.
        if np.isnan(largest) or largest > MAX_VALUE:
            raise ValueError(
                f"y must be within {MAX_VALUE:g}, with no NaN or None, but has {largest:g}. "
                "Rescale it, or drop the rows with no value."
            )
        return points, values

    def _check_points(self, X: ArrayLike) -> np.ndarray:
        """Return X as float64, if it has the fitted columns and is near enough to the box."""
        check_is_fitted(self)
        if is_records(X):
            raise TypeError(
                f"{type(self).__name__} takes an array or a data frame, and got a list of dicts. "
                "Pass pandas.DataFrame(rows), with the columns in the order of the features."
            )
        labels = column_labels(X)
        names = self._feature_names()
        table = X
        with np.errstate(invalid="ignore"):  # The check for infinities adds the entries up.
            if self._column_labels and labels:
                check_labels(labels, self._column_labels)
                # scikit-learn has no record of these labels, and would warn of any strings.
                table = check_array(X, dtype=np.float64, ensure_all_finite="allow-nan")
            points = validate_data(
                self, table, dtype=np.float64, reset=False, ensure_all_finite="allow-nan"
            )
        if np.isnan(points).any():  # scikit-learn's own message would recommend gradient boosting.
            row = np.isnan(points).any(axis=1).argmax()
            raise ValueError(
                f"X contains NaN in row {row}, but an approximator needs a number for every "
                "feature. Drop that row, or fill it in."
            )
        if names and labels:  # scikit-learn only warns if these are not strings.
            check_labels(labels, names)
        if self._refuses_far_points:
            check_near_box(self.bounds_, points, X, names or self._column_labels)
        return points

    def _column_names(self) -> list[str]:
        return self._column_labels or super()._column_names()

    def _output_name(self, output: int) -> str:
        return "the target" if self.n_outputs_ == 1 else f"output {output}"

    def _set_bounds(self, error_bounds: Sequence[float], certified: bool) -> None:
        """Take a bound for each output."""
        bounds = np.array(error_bounds, dtype=np.float64)
        self.error_bound_: Any = float(bounds[0]) if len(bounds) == 1 else bounds
        self.certified_ = bool(certified)

    def _export_fitted(self) -> State:
        return {
            **self._export_column_names(),
            "bounds": self.bounds_,
            "refuses_far_points": self._refuses_far_points,
            "certified": self.certified_,
        }

    def _import_checked(self, fitted: State) -> None:
        self.bounds_ = check_box(entry(fitted, "bounds", array(float, None, 2)))
        self.n_features_in_ = len(self.bounds_)
        self._import_column_names(fitted)
        self._refuses_far_points = entry(fitted, "refuses_far_points", BOOLEAN)
        self.certified_ = entry(fitted, "certified", BOOLEAN)

    def _fit_samples(self, samples: TrainingPoints) -> None:
        """Set `_decoder` and the other fitted attributes, for the box in `bounds_`."""
        raise NotImplementedError

    def _fit_function(self, f: Target) -> None:
        """Do as `_fit_samples` does, and also set `n_outputs_`."""
        raise NotImplementedError
