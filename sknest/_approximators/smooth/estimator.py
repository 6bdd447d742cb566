"""Liang and Srikant's deep network for a smooth function, as a scikit-learn regressor."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from sknest._approximators.exact_base import ExactApproximator
from sknest._approximators.smooth import interpolate, least_squares
from sknest._approximators.smooth.breakpoints.of_function import breakpoints_of_function
from sknest._approximators.smooth.breakpoints.of_samples import breakpoints_of_samples
from sknest._approximators.smooth.cached_function import CachedFunction
from sknest._approximators.smooth.interpolate import Refutation
from sknest._approximators.smooth.network import build_network, check_least_size
from sknest._approximators.smooth.pieces import (
    MAX_PIECES,
    PieceDecoder,
    PiecewiseDecoder,
    check_one_feature,
    split_box,
)
from sknest._approximators.training_points import TrainingPoints
from sknest._migrations import State
from sknest._utils import rules
from sknest._utils.progress import stage
from sknest._utils.rules import parameter
from sknest.exact._domain import Bounds, Target
from sknest.exact._numbers import rational, to_float
from sknest.exact._smooth.derivatives import Derivatives
from sknest.exact._smooth.interpolation import SeriesPiece


@dataclass(eq=False, repr=False, kw_only=True)
class SmoothApproximator(ExactApproximator[PiecewiseDecoder]):
    """Liang and Srikant's network of ReLU and step units, whose size is polylog(1 / tol).

    The network reads the leading binary digits of its inputs, and evaluates a polynomial at the
    truncated point, exactly. `predict` does the same in float64, and agrees with it to rounding.
    Several outputs get a polynomial each, and `tol` and `derivative_bound` apply to each of them.
    `fit_function` never evaluates f twice at a point.

    Parameters
    ----------
    tol : float, default=1e-6
        For `fit_function`, the error to reach. For `fit`, or with a fixed `degree`, how closely
        the network follows its polynomial; `fit` tightens it in proportion if `y` spans under 1.
    degree : int, default=None
        The polynomial's greatest total degree, under 1,024. By default `fit_function` raises it
        until `tol` is reached, and `fit` chooses it by leave-one-out cross-validation.
    bounds : sequence or mapping of (low, high), or data frame, default=None
        The box, with one pair for each feature, in their order or by their names, as in pandas'
        ``X.agg(["min", "max"])``. `fit_function` takes at most three features. `predict` refuses
        points that lie more than a tenth of a side outside the box. `fit` defaults to the range of
        the data, and then no point is refused.
    derivative_bound : callable, default=None
        Maps k >= 1 to a bound on the k-th derivative of the target along any axis, within each
        piece. With it, `fit_function` proves `error_bound_`. `fit` does not use it.
    breakpoints : sequence of float or "auto", default=None
        For one feature, the points where the target jumps or has a kink, in increasing order.
        Each piece gets its own polynomial, and a breakpoint belongs to the piece on its right.
        ``"auto"`` searches for them. A search can miss some, so its result is never certified.
    verbose : bool, default=False
        Whether to show progress.

    Attributes
    ----------
    network_ : sknest.exact.Network
        The network. It reports its ``depth``, ``n_relu_units`` and ``n_step_units``.
    n_parameters_ : int
        Its size, counting every layer as dense.
    n_bits_ : int
        The bits in all its weights.
    error_bound_ : float, or ndarray of shape (n_outputs,)
        If `certified_`, a bound on ``abs(f(x) - network_(x))`` over the box. **Otherwise it is an
        estimate**: from extra samples of f, or for `fit` the largest training residual. It is
        infinite if the samples contradict `derivative_bound`.
    certified_ : bool
        Whether `error_bound_` is proved, for every output. The proof takes `derivative_bound` as
        true, and float64 values of f as right to ``2**-51`` times the largest of them. It allows
        for the coarser rounding of float32 and float16.
    degree_ : int
        The greatest total degree in use.
    n_digits_ : int
        The binary digits that are read from each input; the most, if pieces or outputs differ.
    breakpoints_ : ndarray of shape (n_pieces - 1,)
        The breakpoints, as given or found.
    chebyshev_degrees_ : ndarray of shape (n_terms, n_features)
        Term j is the product over the features i of the Chebyshev polynomial of degree
        ``chebyshev_degrees_[j, i]``, with the piece's box mapped to [-1, 1]. For one feature the
        degrees are 0 to `degree_`, in order.
    chebyshev_coef_ : ndarray of shape (n_pieces, n_terms) or (n_pieces, n_terms, n_outputs)
        The coefficient of each term. Without breakpoints there is one piece.
    bounds_ : ndarray of shape (n_features, 2)
        The box.
    n_features_in_ : int
        The number of features.
    n_outputs_ : int
        The number of outputs.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if `X` had them and all were strings.

    See Also
    --------
    ConstructiveApproximator : Needs continuity only.

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import SmoothApproximator
    >>> model = SmoothApproximator(tol=1e-12, bounds=[(0, 1)], derivative_bound=lambda k: 1)
    >>> model = model.fit_function(lambda X: np.exp(-X[:, 0]))
    >>> model.certified_, model.error_bound_ <= 1e-12, model.degree_
    (True, True, 9)
    >>> model.predict([[1.0]]).round(8)
    array([0.36787944])
    >>> model.predict_gradient([[1.0]]).round(8)
    array([[-0.36787944]])
    """

    tol: float = parameter(1e-6, rules.POSITIVE)
    degree: int | None = parameter(None, rules.integer(0) | rules.NONE)
    bounds: Bounds | None = parameter(None, rules.ARRAY_LIKE | rules.NONE)
    derivative_bound: Callable[[int], Any] | None = parameter(None, rules.CALLABLE | rules.NONE)
    breakpoints: Sequence[float] | Literal["auto"] | None = parameter(
        None, rules.ARRAY_LIKE | rules.AUTO | rules.NONE
    )
    verbose: bool = parameter(False, rules.VERBOSE)

    @property
    def degree_(self) -> int:
        pieces = self._decoder.all_pieces
        return max(int(piece.degrees.sum(axis=1).max(initial=0)) for piece in pieces)

    @property
    def n_digits_(self) -> int:
        return max(piece.n_digits for piece in self._decoder.all_pieces)

    @property
    def breakpoints_(self) -> np.ndarray:
        return self._decoder.breakpoints

    @property
    def chebyshev_degrees_(self) -> np.ndarray:
        degrees, _ = self._decoder.coefficient_table()
        return degrees

    @property
    def chebyshev_coef_(self) -> np.ndarray:
        _, coefficients = self._decoder.coefficient_table()
        return coefficients[..., 0] if self.n_outputs_ == 1 else coefficients

    def predict_gradient(self, X: ArrayLike) -> np.ndarray:
        """Differentiate the polynomial that the network follows.

        The network itself is constant between the steps of its digits. `error_bound_` says nothing
        about the gradient, whose error can be about ``2 * degree_**2`` times as large, divided by
        the width of the piece.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points. At a breakpoint the gradient is that of the piece on the right. Along a
            feature that is outside `bounds_` it is zero, as `predict` is constant there. A point
            that `predict` refuses is refused here too.

        Returns
        -------
        ndarray of shape (n_samples, n_features) or (n_samples, n_outputs, n_features)
            The partial derivatives, in the features' own units.
        """
        points = self._check_points(X)
        gradient = self._decoder.gradient(points)
        return gradient[:, 0] if self.n_outputs_ == 1 else gradient

    def _fit_function(self, f: Target) -> None:
        n_features = self.n_features_in_
        if n_features > 3:
            raise ValueError(
                f"fit_function samples a tensor grid, so bounds may have at most 3 features, but "
                f"has {n_features}. Use fit on samples, or sknest.exact.compose."
            )
        degree = None if self.degree is None else int(self.degree)
        boxes = self._stated_boxes()
        derivatives = None
        if self.derivative_bound is not None and not self._searches_breakpoints:
            derivatives = Derivatives(self.derivative_bound)
        node_counts = interpolate.plan_node_counts(boxes, self.tol, degree, derivatives)
        least_degree = min(max(counts) for counts in node_counts) - 1
        check_least_size(n_features, least_degree, self.tol, n_series=len(boxes))

        function = CachedFunction(f)
        if self._searches_breakpoints:
            ((low, high),) = self.bounds_.tolist()
            cuts = breakpoints_of_function(function, low, high, float(self.tol), MAX_PIECES)
            boxes = split_box(self.bounds_, cuts)
        self.n_outputs_ = interpolate.count_outputs(function, boxes[0])
        check_least_size(n_features, least_degree, self.tol, n_series=len(boxes) * self.n_outputs_)

        if derivatives is None:
            outputs = interpolate.estimated_pieces(function, boxes, self.tol, degree)
            self._warn_of_estimates(outputs)
            self._build(outputs, certified=False)
        else:
            outputs, refutations = interpolate.proved_pieces(
                function, boxes, node_counts, self.tol, degree, derivatives
            )
            if refutations:
                self._warn_of_refutation(max(refutations))
            self._build(outputs, certified=not refutations, refutations=refutations)

    def _fit_samples(self, samples: TrainingPoints) -> None:
        degree = None if self.degree is None else int(self.degree)
        boxes = self._stated_boxes()
        least_squares.check_degree(1 if degree is None else degree, *samples.X.shape)
        check_least_size(self.n_features_in_, 0, self.tol, n_series=len(boxes) * self.n_outputs_)

        tols = least_squares.output_tols(samples.Y, float(self.tol))
        if self._searches_breakpoints:
            negligible = np.maximum(tols, samples.rounding_errors())
            cuts = breakpoints_of_samples(samples.X[:, 0], samples.Y, negligible)
            boxes = split_box(self.bounds_, cuts)
        outputs = least_squares.fitted_pieces(samples.X, samples.Y, boxes, tols, degree)
        self._build(outputs, certified=False)

    @property
    def _searches_breakpoints(self) -> bool:
        return isinstance(self.breakpoints, str)

    def _stated_boxes(self) -> list[np.ndarray]:
        """Return the box of each piece that `breakpoints` lists. Before a search there is one."""
        if self._searches_breakpoints:
            check_one_feature(self.bounds_)
            return [self.bounds_]
        return split_box(self.bounds_, self.breakpoints)

    def _build(
        self,
        outputs: list[list[SeriesPiece]],
        certified: bool,
        refutations: Sequence[Refutation] = (),
    ) -> None:
        """Set the network and its decoder, from the pieces of each output."""
        networks = []
        error_bounds = []
        with stage("Wiring the network", self.verbose):
            for pieces in outputs:
                network, error_bound = build_network(pieces)
                networks.append(network)
                error_bounds.append(error_bound)
            for refutation in refutations:
                error_bounds[refutation.output] = math.inf
            self._set_network(networks, error_bounds, certified)
        decoders = [[PieceDecoder.of(piece) for piece in pieces] for pieces in outputs]
        self._decoder = PiecewiseDecoder(decoders)

    def _warn_of_estimates(self, outputs: list[list[SeriesPiece]]) -> None:
        """Warn if `tol` was not reached, or if `derivative_bound` went unused."""
        errors = [max(piece.error for piece in pieces) for pieces in outputs]
        worst = max(errors)
        if self.degree is None and worst > rational(self.tol):
            warnings.warn(
                f"The polynomials did not converge: the error is about {to_float(worst):.2g}, but "
                f"tol={self.tol}. If {self._output_name(errors.index(worst))} jumps or has a kink, "
                "use ConstructiveApproximator, or in one dimension breakpoints='auto'. If this "
                "error is near the rounding of f, raise tol.",
                ConvergenceWarning,
                stacklevel=4,
            )
        if self.derivative_bound is not None:
            warnings.warn(
                "Nothing is certified, since breakpoints='auto' may have missed one of the pieces "
                "that derivative_bound refers to. If you know that breakpoints_ lists them all, "
                "pass it as breakpoints.",
                stacklevel=4,
            )

    def _warn_of_refutation(self, refutation: Refutation) -> None:
        warnings.warn(
            f"The sampled values of {self._output_name(refutation.output)} contradict "
            f"derivative_bound: it promises an error of {refutation.proved_error:.2g}, but "
            f"{refutation.seen_error:.2g} occurs. Nothing is certified. {refutation.advice}",
            ConvergenceWarning,
            stacklevel=4,
        )

    def _export_decoder(self) -> State:
        return self._decoder.to_state()

    def _import_decoder(self, fitted: State) -> None:
        self._decoder = PiecewiseDecoder.from_state(self.bounds_, self.n_outputs_, fitted)
