"""What the two constructed estimators share: their methods, and the state around the network."""

from fractions import Fraction
from numbers import Integral, Rational
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from sknest._approximation.progress import blocks
from sknest._estimators.portable import PortableEstimator
from sknest._io.migrations import State
from sknest._io.records import array, entry
from sknest._rules import BOOLEAN, NON_NEGATIVE, NONE, check_parameters, instance
from sknest.exact import Network
from sknest.exact._domain import MAX_VALUE, Target, check_box
from sknest.exact._storage import network_from_arrays, network_to_arrays

_ROWS_AT_A_TIME = 2**17  # Keeps a decoder's temporary arrays small enough to stay in cache.


class Decoder(Protocol):
    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return what the network would, in float64 and without running it."""


_Decoder = TypeVar("_Decoder", bound=Decoder)


class Approximator(RegressorMixin, PortableEstimator, Generic[_Decoder]):
    """A regressor whose network is written down from a proof, and not trained."""

    _fitted_attributes = PortableEstimator._fitted_attributes | {
        *("_decoder", "bounds_", "network_", "error_bound_", "certified_", "n_bits_")
    }
    bounds: Any
    verbose: Any
    _decoder: _Decoder

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Build the network from samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points, which may lie anywhere.
        y : array-like of shape (n_samples,)
            The target's values there, which may be noisy.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        with self._all_or_nothing():
            check_parameters(self)
            X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
            points, values = np.asarray(X), np.asarray(y, dtype=np.float64)
            if (largest := np.abs(values).max()) > MAX_VALUE:
                raise ValueError(
                    f"y must be within {MAX_VALUE:g}, but has {largest:g}. Rescale it."
                )
            ranges = np.column_stack([points.min(axis=0), points.max(axis=0)])
            self.bounds_ = check_box(ranges if self.bounds is None else self.bounds, len(ranges))
            self._fit_samples(points, values)
        return self

    def fit_function(self, f: Target) -> Self:
        """Build the network for a function on `bounds`, sampling it wherever the proof needs.

        Parameters
        ----------
        f : callable
            Maps an array of shape (n, n_features) to n values. It may be called several times.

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
            self._fit_target(f)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Compute the network's output in float64, without running its layers.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points. One outside `bounds_` counts as the nearest point of the box.

        Returns
        -------
        ndarray of shape (n_samples,)
            The outputs.
        """
        points = self._check_points(X)
        parts = blocks(len(points), _ROWS_AT_A_TIME)
        return np.concatenate([self._decoder(points[rows]) for rows in parts])

    def predict_exact(self, X: ArrayLike) -> list[Fraction]:
        """Run the layers of `network_` in rational arithmetic. This is slow.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points. A float is taken at its binary value, and a `Fraction` as it is.

        Returns
        -------
        list of Fraction
            The outputs.
        """
        points = self._check_points(X).astype(object)
        for position, value in np.ndenumerate(np.asarray(X, dtype=object)):
            if isinstance(value, Rational) and not isinstance(value, Integral):
                points[position] = value
        return [self.network_(point) for point in points]

    def _check_points(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        with np.errstate(invalid="ignore"):  # The check for infinities adds the entries up.
            return validate_data(self, X, dtype=np.float64, reset=False)

    def _set_network(self, network: Network, error_bound: float, certified: bool) -> None:
        self.network_ = network
        self.error_bound_ = float(error_bound)
        self.certified_ = bool(certified)
        self.n_bits_ = network.n_bits
        self.n_parameters_ = network.n_parameters

    def _export_fitted(self) -> State:
        return {
            "feature_names": self._feature_names(),
            "bounds": self.bounds_,
            "network": network_to_arrays(self.network_),
            "error_bound": self.error_bound_ if self.error_bound_ < np.inf else None,
            "certified": self.certified_,
            **self._export_decoder(),
        }

    def _import_checked(self, fitted: State) -> None:
        self.bounds_ = check_box(entry(fitted, "bounds", array(float, None, 2)))
        self.n_features_in_ = len(self.bounds_)
        self._import_feature_names(fitted)
        error_bound = entry(fitted, "error_bound", NON_NEGATIVE | NONE)
        self._import_decoder(fitted)
        network = network_from_arrays(entry(fitted, "network", instance(dict, "a dict")))
        if (network.n_inputs, network.n_outputs) != (self.n_features_in_, 1):
            raise ValueError("the network does not map the features to one output")
        certified = entry(fitted, "certified", BOOLEAN)
        self._set_network(network, np.inf if error_bound is None else error_bound, certified)

    def _fit_samples(self, X: np.ndarray, y: np.ndarray) -> None:
        """Set `_decoder` and call `_set_network`, for the box in `bounds_`."""
        raise NotImplementedError

    def _fit_target(self, f: Target) -> None:
        """Set `_decoder` and call `_set_network`, for the box in `bounds_`."""
        raise NotImplementedError

    def _export_decoder(self) -> State:
        """Return the rest of the state: the decoder, and the subclass's own attributes."""
        raise NotImplementedError

    def _import_decoder(self, fitted: State) -> None:
        """Undo `_export_decoder`, raising ValueError for anything inconsistent."""
        raise NotImplementedError
