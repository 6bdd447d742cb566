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
    """A deep network of ReLU and step units that approximates a smooth function very precisely.

    Most people need only these parameters:

    - ``tol`` is the error to reach.
    - ``bounds`` is the box of inputs.
    - ``derivative_bound`` turns the estimate of the error into a proof.
    - ``breakpoints`` marks where a function of one feature jumps or has a kink.
    - ``degree`` fixes the degree of the polynomial.

    The estimator fits a polynomial, and builds the network of Liang and Srikant [1]_ that evaluates
    it. For a sufficiently smooth function, the size of that network grows only as a power of
    ``log(1 / tol)``.

    Parameters
    ----------
    tol : float, default=1e-6
        For `fit_function`, the absolute error to reach. For `fit`, or if `degree` is given, it
        limits only the difference between the network and its polynomial. If the range of y is
        under 1, `fit` multiplies `tol` by that range.
    degree : int, default=None
        The largest total degree of the polynomial, below 1,024. With None, `fit_function` raises
        the degree until it reaches `tol`, and `fit` chooses it by leave-one-out cross-validation.
    bounds : sequence or mapping of (low, high), or data frame, default=None
        The box on which to approximate, as one pair for each feature. Give the pairs in the
        features' order or by name, or pass a data frame such as ``X.agg(["min", "max"])``.
        `fit_function` requires it. With None, `fit` uses the range of X. If you give it, `predict`
        refuses points that lie outside it by more than a tenth of its width.
        `fit_function` takes at most three features.
    derivative_bound : callable, default=None
        Maps each k >= 1 to a bound on the absolute k-th derivative of the function along any axis,
        between breakpoints. With it, `fit_function` proves `error_bound_`. `fit` does not use it.
    breakpoints : sequence of float or "auto", default=None
        The points at which a function of one feature jumps or has a kink, in increasing order. Each
        piece between them gets its own polynomial, and a breakpoint belongs to the piece on its
        right. ``"auto"`` searches for them. The search can miss some, so its result is never
        certified. None fits one polynomial.
    verbose : bool, default=False
        Whether to show progress.

    Attributes
    ----------
    network_ : sknest.exact.Network
        The network, with rational weights.
    n_parameters_ : int
        The number of parameters, with every layer counted as dense.
    n_bits_ : int
        The total number of bits in the weights.
    error_bound_ : float or ndarray of shape (n_outputs,)
        If `certified_`, a proved bound on ``abs(f(x) - network_(x))`` over the box. **Otherwise it
        is only an estimate.** `fit_function` estimates it from extra samples of f, and `fit` from
        the largest training residual. It is infinite if the samples contradict `derivative_bound`.
    certified_ : bool
        Whether `error_bound_` is proved for every output.
    degree_ : int
        The largest total degree of any of the polynomials.
    n_digits_ : int
        The number of binary digits that the network reads from each input. If pieces or outputs
        differ, it is the largest.
    breakpoints_ : ndarray of shape (n_pieces - 1,)
        The breakpoints, as given or found.
    chebyshev_degrees_ : ndarray of shape (n_terms, n_features)
        The terms of the polynomial. Term j is the product, over the features i, of the Chebyshev
        polynomial of degree ``chebyshev_degrees_[j, i]``. Each piece's box is first mapped to
        [-1, 1]. For one feature, the degrees are 0 to `degree_`, in order.
    chebyshev_coef_ : ndarray of shape (n_pieces, n_terms) or (n_pieces, n_terms, n_outputs)
        The coefficient of each term. Without breakpoints there is one piece.
    bounds_ : ndarray of shape (n_features, 2)
        The box, as given or as taken from X.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features. Defined only if X had names that were all strings.
    n_outputs_ : int
        The number of outputs.

    See Also
    --------
    CertifiedApproximator : A small trained network with a proved error, for up to 64 features.
    ConstructiveApproximator : A constructed network for any continuous function.
    sknest.exact.chebyshev : The same construction, in a form that can be combined with others.
    to_c : Export the approximation as C code.

    Notes
    -----
    The network truncates each input to its leading binary digits, and evaluates the polynomial
    exactly at that point. `predict` does the same in float64, so it agrees with the network up to
    rounding. `fit_function` never evaluates f twice at the same point.

    The proof assumes that `derivative_bound` is true. It also assumes that the error in a float64
    value of f is at most ``2**-51`` times the largest value. It allows for the coarser rounding of
    float32 and float16 values.

    Each output gets its own polynomial. `tol` and `derivative_bound` apply to each separately.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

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
        """The largest total degree of any of the polynomials."""
        pieces = self._decoder.all_pieces
        return max(int(piece.degrees.sum(axis=1).max(initial=0)) for piece in pieces)

    @property
    def n_digits_(self) -> int:
        """The largest number of binary digits that the network reads from an input."""
        return max(piece.n_digits for piece in self._decoder.all_pieces)

    @property
    def breakpoints_(self) -> np.ndarray:
        """The breakpoints, as given or found."""
        return self._decoder.breakpoints

    @property
    def chebyshev_degrees_(self) -> np.ndarray:
        """The degree of each Chebyshev term in each feature."""
        degrees, _ = self._decoder.coefficient_table()
        return degrees

    @property
    def chebyshev_coef_(self) -> np.ndarray:
        """The coefficient of each Chebyshev term, for each piece."""
        _, coefficients = self._decoder.coefficient_table()
        return coefficients[..., 0] if self.n_outputs_ == 1 else coefficients

    def predict_gradient(self, X: ArrayLike) -> np.ndarray:
        """Compute the gradient of the polynomial that the network approximates.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The points. Those that `predict` refuses are refused here too.

        Returns
        -------
        gradient : ndarray of shape (n_samples, n_features) or (n_samples, n_outputs, n_features)
            The partial derivatives, in the features' own units. At a breakpoint, they are those of
            the piece on the right. For a feature whose value is outside `bounds_`, the derivative
            is zero.

        Notes
        -----
        The network itself is piecewise constant, so its own gradient is not useful. `error_bound_`
        does not bound the error of this gradient, which can be as large as about
        ``2 * degree_**2 * error_bound_`` divided by the width of the piece.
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
