"""The base class of the approximators whose network has rational weights."""

from collections.abc import Sequence
from numbers import Integral, Rational
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sknest._approximators.base import Approximator, Decoder
from sknest._migrations import State
from sknest._utils.records import entry, list_of
from sknest._utils.rules import NON_NEGATIVE, NONE, instance, require
from sknest.exact import Network
from sknest.exact._builder import Builder, apply
from sknest.exact._storage import network_from_arrays, network_to_arrays

_Decoder = TypeVar("_Decoder", bound=Decoder)


class ExactApproximator(Approximator[_Decoder]):
    """Its network is written down from a proof, and not trained.

    A fit sets `_decoder` and calls `_set_network`. The decoder does not run the network's layers.
    """

    _fitted_attributes = Approximator._fitted_attributes | {"n_bits_", "network_"}

    def predict_exact(self, X: ArrayLike) -> list[Any]:
        """Compute the output of `network_` in rational arithmetic, without rounding.

        This is much slower than `predict`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points, as floats or as `Fraction` objects. Both are taken at their exact values.
            Points outside the box are clipped or refused, as in `predict`.

        Returns
        -------
        y : list of Fraction, or list of tuple of Fraction
            The output at each point, or a tuple if there are several outputs.
        """
        points = self._check_points(X).astype(object)
        for position, value in np.ndenumerate(np.asarray(X, dtype=object)):
            if isinstance(value, Rational) and not isinstance(value, Integral):
                points[position] = value
        return [self.network_(point) for point in points]

    def _set_network(
        self, networks: Sequence[Network], error_bounds: Sequence[float], certified: bool
    ) -> None:
        """Take the networks that give the outputs between them, and a bound for each output."""
        self.network_ = _side_by_side(networks)
        self._set_bounds(error_bounds, certified)
        self.n_bits_ = self.network_.n_bits
        self.n_parameters_ = self.network_.n_parameters

    def _export_fitted(self) -> State:
        bounds = np.ravel(self.error_bound_).tolist()
        return {
            **super()._export_fitted(),
            "network": network_to_arrays(self.network_),
            "error_bounds": [bound if bound < np.inf else None for bound in bounds],
            **self._export_decoder(),
        }

    def _import_checked(self, fitted: State) -> None:
        super()._import_checked(fitted)
        stored_bounds = entry(fitted, "error_bounds", list_of(NON_NEGATIVE | NONE))
        bounds = [np.inf if bound is None else bound for bound in stored_bounds]
        self.n_outputs_ = len(bounds)
        require(bounds, "'error_bounds' is empty")
        self._import_decoder(fitted)
        network = network_from_arrays(entry(fitted, "network", instance(dict, "a dict")))
        if (network.n_inputs, network.n_outputs) != (self.n_features_in_, self.n_outputs_):
            raise ValueError("the network does not map the features to an output for each bound")
        self._set_network([network], bounds, self.certified_)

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
