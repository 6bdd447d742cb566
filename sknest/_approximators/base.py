"""The base class of the approximators: their public methods, and the state around the network."""

from collections.abc import Sequence
from numbers import Integral, Rational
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
from sknest._io.state import StorableEstimator
from sknest._migrations import State
from sknest._utils.progress import blocks
from sknest._utils.records import array, entry, list_of
from sknest._utils.rules import BOOLEAN, NON_NEGATIVE, NONE, check_parameters, instance, require
from sknest.exact import Network
from sknest.exact._bounds import are_positions, pairs_in_order, read_bounds
from sknest.exact._builder import Builder, apply
from sknest.exact._domain import MAX_VALUE, Target, check_box
from sknest.exact._storage import network_from_arrays, network_to_arrays

_ROWS_AT_A_TIME = 2**17  # Keeps a decoder's temporary arrays small enough to stay in cache.


class Decoder(Protocol):
    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return what the network would, in float64 and with a column for each output."""


_Decoder = TypeVar("_Decoder", bound=Decoder)


class Approximator(MultiOutputMixin, RegressorMixin, StorableEstimator, Generic[_Decoder]):
    """A regressor whose network is written down from a proof, and not trained.

    A subclass builds the exact network, and a decoder that gives its outputs quickly in float64.
    """

    _fitted_attributes = StorableEstimator._fitted_attributes | {
        "_column_labels",
        "_decoder",
        "_refuses_far_points",
        "bounds_",
        "certified_",
        "error_bound_",
        "n_bits_",
        "n_outputs_",
        "network_",
    }
    bounds: Any
    verbose: Any
    _decoder: _Decoder
    _refuses_far_points: bool  # Whether the box is the user's, and not the range of the samples.

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Build the network from samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points. Any outside `bounds` are left out, with a warning.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target's values there, which may be noisy. One column counts as a vector.

        Returns
        -------
        self : object
            The fitted estimator.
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
        """Build the network for a function on `bounds`, sampling it wherever the proof needs.

        Parameters
        ----------
        f : callable
            Maps an array of shape (n, n_features) to n values, or to an array of shape
            (n, n_outputs). One column counts as a vector. It may be called several times. The
            features come in the order in which `bounds` lists them.

        Returns
        -------
        self : object
            The fitted estimator.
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
        """Compute the network's output in float64, without running its layers.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points. One outside `bounds_` counts as the nearest point of the box.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The outputs.

        Raises
        ------
        ValueError
            If `bounds` was given, and a point lies outside it by more than a tenth of a side.
        """
        points = self._check_points(X)
        batches = blocks(len(points), _ROWS_AT_A_TIME)
        values = np.concatenate([self._decoder(points[rows]) for rows in batches])
        return values[:, 0] if self.n_outputs_ == 1 else values

    def predict_exact(self, X: ArrayLike) -> list[Any]:
        """Run the layers of `network_` in rational arithmetic. This is slow.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points. A float is taken at its binary value, and a `Fraction` as it is. Those
            outside the box are clipped or refused, as in `predict`.

        Returns
        -------
        list of Fraction, or of tuple of Fraction
            For each point its output, or its outputs if there are several.
        """
        points = self._check_points(X).astype(object)
        for position, value in np.ndenumerate(np.asarray(X, dtype=object)):
            if isinstance(value, Rational) and not isinstance(value, Integral):
                points[position] = value
        return [self.network_(point) for point in points]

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
        labels = column_labels(X)
        names = self._feature_names()
        table = X
        with np.errstate(invalid="ignore"):  # The check for infinities adds the entries up.
            if self._column_labels and labels:
                check_labels(labels, self._column_labels)
                # scikit-learn has no record of these labels, and would warn of any strings.
                table = check_array(X, dtype=np.float64, input_name="X")
            points = validate_data(self, table, dtype=np.float64, reset=False)
        if names and labels:  # scikit-learn only warns if these are not strings.
            check_labels(labels, names)
        if self._refuses_far_points:
            check_near_box(self.bounds_, points, X, names or self._column_labels)
        return points

    def _column_names(self) -> list[str]:
        return self._column_labels or super()._column_names()

    def _output_name(self, output: int) -> str:
        return "the target" if self.n_outputs_ == 1 else f"output {output}"

    def _set_network(
        self, networks: Sequence[Network], error_bounds: Sequence[float], certified: bool
    ) -> None:
        """Take the networks that give the outputs between them, and a bound for each output."""
        self.network_ = _side_by_side(networks)
        bounds = np.array(error_bounds, dtype=np.float64)
        self.error_bound_: Any = float(bounds[0]) if len(bounds) == 1 else bounds
        self.certified_ = bool(certified)
        self.n_bits_ = self.network_.n_bits
        self.n_parameters_ = self.network_.n_parameters

    def _export_fitted(self) -> State:
        bounds = np.ravel(self.error_bound_).tolist()
        return {
            **self._export_column_names(),
            "bounds": self.bounds_,
            "refuses_far_points": self._refuses_far_points,
            "network": network_to_arrays(self.network_),
            "error_bounds": [bound if bound < np.inf else None for bound in bounds],
            "certified": self.certified_,
            **self._export_decoder(),
        }

    def _import_checked(self, fitted: State) -> None:
        self.bounds_ = check_box(entry(fitted, "bounds", array(float, None, 2)))
        self.n_features_in_ = len(self.bounds_)
        self._import_column_names(fitted)
        self._refuses_far_points = entry(fitted, "refuses_far_points", BOOLEAN)
        stored_bounds = entry(fitted, "error_bounds", list_of(NON_NEGATIVE | NONE))
        bounds = [np.inf if bound is None else bound for bound in stored_bounds]
        self.n_outputs_ = len(bounds)
        require(bounds, "'error_bounds' is empty")
        self._import_decoder(fitted)
        network = network_from_arrays(entry(fitted, "network", instance(dict, "a dict")))
        if (network.n_inputs, network.n_outputs) != (self.n_features_in_, self.n_outputs_):
            raise ValueError("the network does not map the features to an output for each bound")
        certified = entry(fitted, "certified", BOOLEAN)
        self._set_network([network], bounds, certified)

    def _fit_samples(self, samples: TrainingPoints) -> None:
        """Set `_decoder` and call `_set_network`, for the box in `bounds_`."""
        raise NotImplementedError

    def _fit_function(self, f: Target) -> None:
        """Set `n_outputs_` and `_decoder`, and call `_set_network`, for the box in `bounds_`."""
        raise NotImplementedError

    def _export_decoder(self) -> State:
        """Return the rest of the state: the decoder, and the subclass's own attributes."""
        raise NotImplementedError

    def _import_decoder(self, fitted: State) -> None:
        """Undo `_export_decoder`, raising ValueError for anything inconsistent."""
        raise NotImplementedError


def _side_by_side(networks: Sequence[Network]) -> Network:
    """Return one network that runs these on the same inputs, and lists their outputs in order."""
    if len(networks) == 1:
        return networks[0]
    builder = Builder(networks[0].n_inputs)
    calls = [apply(network, *builder.inputs) for network in networks]
    return builder.build(*builder.inline(*calls))
