"""Liang and Srikant's deep network for a smooth function, as a scikit-learn regressor."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sknest import _rules as rules
from sknest._approximation import chebyshev, least_squares
from sknest._approximation.chebyshev import SeriesDecoder
from sknest._approximation.grid import unit_position
from sknest._approximation.progress import stage
from sknest._estimators.approximator import Approximator
from sknest._io.migrations import State
from sknest._io.records import VECTOR, array, entry
from sknest._rules import parameter
from sknest.exact import piecewise
from sknest.exact._checks import check_size
from sknest.exact._domain import Target
from sknest.exact._numbers import ZERO, float_above, rational, to_float
from sknest.exact._smooth import interpolation
from sknest.exact._smooth.digits import count_weights, digits_for
from sknest.exact._smooth.interpolation import MAX_NODES_PER_AXIS, Piece

_MAX_PIECES, _MAX_DIGITS = 1000, 4096
_ADVICE = "Raise tol, or lower degree or the number of breakpoints."


class _Pieces(NamedTuple):
    pieces: list[SeriesDecoder]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        owners = _owners([piece.box for piece in self.pieces], X)
        values = np.empty(len(X))
        for i in np.flatnonzero(np.bincount(owners)):
            values[owners == i] = self.pieces[i](X[owners == i])
        return values


def _split(box: np.ndarray, breakpoints: Any) -> list[np.ndarray]:
    """Return the box of each piece."""
    cuts = np.array(() if breakpoints is None else breakpoints, dtype=np.float64)
    if cuts.size == 0:
        return [box]
    if len(box) != 1:
        raise ValueError(f"breakpoints needs one feature, but there are {len(box)}.")
    if cuts.size >= _MAX_PIECES:
        raise ValueError(f"breakpoints must number under {_MAX_PIECES:,}, but has {cuts.size:,}.")
    ((low, high),) = box
    ends = [low, *cuts.ravel(), high]
    if cuts.ndim != 1 or not all(a < b for a, b in pairwise(ends)):
        raise ValueError(
            f"breakpoints must increase strictly, and lie inside the bounds ({low}, {high}), "
            f"but got {breakpoints!r}."
        )
    return [np.array([pair]) for pair in pairwise(ends)]


def _owners(boxes: Sequence[np.ndarray], X: np.ndarray) -> np.ndarray:
    return np.searchsorted([box[0, 0] for box in boxes[1:]], X[:, 0], side="right")


@dataclass(eq=False, repr=False, kw_only=True)
class SmoothApproximator(Approximator[_Pieces]):
    """Liang and Srikant's network of ReLU and step units, whose size is polylog(1 / tol).

    The network reads the leading binary digits of its inputs, and evaluates a polynomial at the
    truncated point, exactly. `predict` does the same in float64, and agrees with it to rounding.

    Parameters
    ----------
    tol : float, default=1e-6
        For `fit_function`, the error to reach. For `fit`, or with a fixed `degree`, how closely
        the network follows its polynomial; `fit` tightens it in proportion if `y` spans under 1.
    degree : int, default=None
        The polynomial's greatest total degree, under 1,024. By default `fit_function` raises it
        until `tol` is reached, and `fit` chooses it by leave-one-out cross-validation.
    bounds : sequence of (low, high), default=None
        The box, with one pair for each feature; at most three for `fit_function`. `fit` defaults
        to the range of the data.
    derivative_bound : callable, default=None
        Maps k >= 1 to a bound on the k-th derivative of the target along any axis, within each
        piece. With it, `fit_function` proves `error_bound_`. `fit` does not use it.
    breakpoints : sequence of float, default=None
        For one feature, the points where the target jumps or has a kink, in increasing order.
        Each piece gets its own polynomial, and a breakpoint belongs to the piece on its right.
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
    error_bound_ : float
        If `certified_`, a bound on ``abs(f(x) - network_(x))`` over the box. **Otherwise it is an
        estimate**: from extra samples of f, or for `fit` the largest training residual. It is
        infinite if the samples contradict `derivative_bound`.
    certified_ : bool
        Whether `error_bound_` is proved. The proof takes `derivative_bound` as true, and the
        values of f as right to ``2**-51`` times the largest of them.
    degree_ : int
        The greatest total degree in use.
    n_digits_ : int
        The binary digits that are read from each input; the most, if the pieces differ.
    bounds_ : ndarray of shape (n_features, 2)
        The box.
    n_features_in_ : int
        The number of features.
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
    """

    tol: float = parameter(1e-6, rules.POSITIVE)
    degree: int | None = parameter(None, rules.integer(0) | rules.NONE)
    bounds: Sequence[tuple[float, float]] | None = parameter(None, rules.ARRAY_LIKE | rules.NONE)
    derivative_bound: Callable[[int], Any] | None = parameter(None, rules.CALLABLE | rules.NONE)
    breakpoints: Sequence[float] | None = parameter(None, rules.ARRAY_LIKE | rules.NONE)
    verbose: bool = parameter(False, rules.VERBOSE)

    @property
    def degree_(self) -> int:
        return max(int(piece.degrees.sum(axis=1).max(initial=0)) for piece in self._decoder.pieces)

    @property
    def n_digits_(self) -> int:
        return max(piece.n_digits for piece in self._decoder.pieces)

    def _fit_target(self, f: Target) -> None:
        if self.n_features_in_ > 3:
            raise ValueError(
                f"fit_function samples a tensor grid, so bounds may have at most 3 features, but "
                f"has {self.n_features_in_}. Use fit on samples, or sknest.exact.compose."
            )
        boxes = _split(self.bounds_, self.breakpoints)
        if self.derivative_bound is None:
            self._build(self._estimated_pieces(f, boxes), certified=False)
        else:
            pieces, consistent = self._proved_pieces(f, boxes, self.derivative_bound)
            self._build(pieces, certified=consistent)
            if not consistent:
                self.error_bound_ = math.inf

    def _estimated_pieces(self, f: Target, boxes: list[np.ndarray]) -> list[Piece]:
        tol = rational(self.tol)
        if self.degree is not None:
            counts = self._fixed_counts(len(boxes))
            fits = [chebyshev.estimated_interpolant(f, box, counts) for box in boxes]
            return [interpolation.to_piece(fit, tol, self.degree) for fit in fits]
        self._check_least_size(len(boxes), degree=1)
        fits = [chebyshev.adaptive_interpolant(f, box, self.tol) for box in boxes]
        # Where tol is out of reach, digits beyond the error that was reached would be wasted.
        pieces = [interpolation.to_piece(fit, max(tol, fit.error)) for fit in fits]
        if (reached := max(piece.error for piece in pieces)) > tol:
            warnings.warn(
                f"The polynomials did not converge: the error is about {to_float(reached):.2g}, "
                f"but tol={self.tol}. If f is not smooth, use ConstructiveApproximator, or in one "
                "dimension pass breakpoints. If this error is near float64 rounding, raise tol.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return pieces

    def _proved_pieces(
        self, f: Target, boxes: list[np.ndarray], derivative_bound: Callable[[int], Any]
    ) -> tuple[list[Piece], bool]:
        tol, derivatives = rational(self.tol), interpolation.checked_derivatives(derivative_bound)
        if self.degree is None:
            plans = [interpolation.plan_counts(box, derivatives, tol) for box in boxes]
            self._check_least_size(len(boxes), degree=min(map(max, plans)) - 1)
        else:
            plans = [self._fixed_counts(len(boxes))] * len(boxes)
        pieces, refuted = [], []
        for box, counts in zip(boxes, plans, strict=True):
            fit = interpolation.proved_interpolant(f, box, derivatives, counts)
            if self.degree is None:
                interpolation.check_resolved(fit, tol)
            seen = chebyshev.measured_error(f, box, fit.coefficients)
            if seen > to_float(fit.error) + chebyshev.resolution(box, fit.coefficients):
                refuted.append((seen, to_float(fit.error)))
            pieces.append(interpolation.to_piece(fit, tol, self.degree))
        if refuted:
            seen, promised = max(refuted)
            warnings.warn(
                f"The sampled values contradict derivative_bound: it promises an error of "
                f"{promised:.2g}, but {seen:.2g} occurs. Nothing is certified. State a larger "
                "bound, or use ConstructiveApproximator if f is not smooth.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return pieces, not refuted

    def _fit_samples(self, X: np.ndarray, y: np.ndarray) -> None:
        boxes, spread = _split(self.bounds_, self.breakpoints), float(np.ptp(y))
        # The network follows its polynomial in proportion for a small y, but not past float64.
        tol = rational(max(self.tol * min(spread or 1, 1), np.abs(y).max() * 2**-52, 2**-1000))
        least_squares.check_degree(1 if self.degree is None else int(self.degree), *X.shape)
        owners, pieces = _owners(boxes, X), []
        for i, box in enumerate(boxes):
            points, values = X[owners == i], y[owners == i]
            if not len(values):
                raise ValueError(
                    f"Every piece needs a sample, but {box[0].tolist()} has none. Remove one of "
                    "the breakpoints."
                )
            columns = zip(points.T, box.tolist(), strict=True)
            positions = np.column_stack([unit_position(x, *ends) for x, ends in columns])
            degree = self.degree
            if degree is None:
                degree = least_squares.choose_degree(positions, values)
            terms = least_squares.fit_polynomial(positions, values, int(degree))
            piece = interpolation.trim(box, *terms, room=tol, error=ZERO)
            residual = np.abs(SeriesDecoder.of(piece)(points) - values).max()
            pieces.append(piece._replace(error=piece.error + rational(residual)))
        self._build(pieces, certified=False)

    def _fixed_counts(self, n_pieces: int) -> list[int]:
        degree = int(self.degree or 0)
        counts = [degree + 1] * self.n_features_in_
        interpolation.check_counts(counts, "Lower degree.")
        self._check_least_size(n_pieces, degree)
        return counts

    def _check_least_size(self, n_pieces: int, degree: int) -> None:
        """Refuse before f is called, if even a target of slope 1 would need too much."""
        n_digits = digits_for(rational(1), rational(self.tol))
        n_weights = n_pieces * count_weights(self.n_features_in_, n_digits, degree, degree)
        check_size(n_weights=n_weights, advice=_ADVICE)

    def _build(self, pieces: list[Piece], certified: bool) -> None:
        n_weights = sum(series.count_weights(n_digits) for series, n_digits, _ in pieces)
        check_size(n_weights=n_weights, advice=_ADVICE)
        with stage("Wiring the network", self.verbose):
            parts = [series.wire(n_digits, error, None) for series, n_digits, error in pieces]
            whole = piecewise(parts) if len(parts) > 1 else parts[0]
        self._decoder = _Pieces([SeriesDecoder.of(piece) for piece in pieces])
        self._set_network(whole.network, float_above(rational(whole.error_bound)), certified)

    def _export_decoder(self) -> State:
        pieces = self._decoder.pieces
        return {
            "breakpoints": np.array([piece.box[0, 0] for piece in pieces[1:]], dtype=np.float64),
            "pieces": [
                {"degrees": p.degrees, "coefficients": p.coefficients, "n_digits": p.n_digits}
                for p in pieces
            ],
        }

    def _import_decoder(self, fitted: State) -> None:
        boxes = _split(self.bounds_, entry(fitted, "breakpoints", VECTOR))
        if len(stored := entry(fitted, "pieces", rules.instance(list, "a list"))) != len(boxes):
            raise ValueError("'pieces' does not match 'breakpoints'")
        self._decoder = _Pieces([])
        for box, piece in zip(boxes, stored, strict=True):
            degrees = entry(piece, "degrees", array(np.int32, None, self.n_features_in_))
            if degrees.min(initial=0) < 0 or degrees.max(initial=0) >= MAX_NODES_PER_AXIS:
                raise ValueError(f"'degrees' is not between 0 and {MAX_NODES_PER_AXIS - 1}")
            coefficients = entry(piece, "coefficients", array(float, len(degrees)))
            n_digits = entry(piece, "n_digits", rules.integer(0, _MAX_DIGITS))
            self._decoder.pieces.append(SeriesDecoder(box, degrees, coefficients, n_digits))
