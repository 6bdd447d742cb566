"""Section 3: the deep networks for polynomials and smooth functions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sknest.exact._builder import Builder, weighted_sum
from sknest.exact._checks import check_count, check_positive, check_size
from sknest.exact._domain import Bounds, Target, box_or_cube
from sknest.exact._numbers import ONE, ZERO, Number, Rational, rational
from sknest.exact._ranges.boxes import as_box
from sknest.exact._ranges.combined import product_of
from sknest.exact._ranges.polynomial import CONSTANT, Monomial, PolynomialFormula
from sknest.exact._ranges.sampled import SeriesFormula
from sknest.exact._smooth import interpolation
from sknest.exact._smooth.approximation import Approximation, make_approximation
from sknest.exact._smooth.derivatives import DerivativeBound, Derivatives
from sknest.exact._smooth.digits import DigitBuilder, UnitCubeForm, count_weights, digits_for
from sknest.exact._smooth.series import ADVICE, Degrees, Series


def digits(n_digits: int, *, bounds: Bounds | None = None) -> Approximation:
    """Truncate a number to its leading binary digits.

    This is the network in Figure 1 of [1]_. It has one step unit for each digit.

    Parameters
    ----------
    n_digits : int
        The number of digits, which is also the depth.
    bounds : sequence of one (low, high), default=None
        The interval, by default [0, 1]. The digits are those of ``(x - low) / (high - low)``, and
        are all ones at `high`.

    Returns
    -------
    Approximation
        The approximation of x itself, with an error of at most ``(high - low) / 2**n_digits``.

    See Also
    --------
    polynomial : Evaluate a polynomial from these digits.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

    Examples
    --------
    >>> from sknest import exact
    >>> exact.digits(4).network(0.7)
    Fraction(11, 16)
    """
    n_digits = check_count("n_digits", n_digits)
    box = box_or_cube(bounds, 1)
    check_size(
        n_weights=count_weights(1, n_digits, n_rounds=0, n_products=0), advice="Lower n_digits."
    )
    series = Series.of_powers(box, {(1,): ONE})
    error = series.truncation_error(n_digits)
    return series.wire(n_digits, error, lipschitz=ONE, formula=_affine_formula([1], 0, box))


def polynomial(
    coefficients: Sequence[Number] | Mapping[tuple[int, ...], Number],
    *,
    tol: Number,
    bounds: Bounds | None = None,
) -> Approximation:
    """Approximate a polynomial in any number of variables.

    This covers Theorems 1, 2 and 9 of [1]_. For degree p and ``v = log(p / tol)``, the depth is
    O(p + v). Each variable takes O(v) step units, and each multiplication takes O(v) ReLU units.

    Parameters
    ----------
    coefficients : sequence of number, or mapping of tuple to number
        For one variable, the coefficients from the constant upwards. For several, a mapping from
        exponents to coefficients: ``{(2, 1): 3}`` is ``3 * x**2 * y``.
    tol : number
        The error to guarantee.
    bounds : sequence of (low, high), default=None
        The box, by default the unit cube.

    Returns
    -------
    Approximation
        The approximation of the polynomial, with a proved error bound. Its network truncates the
        inputs to their leading binary digits, and computes the polynomial exactly there.

    See Also
    --------
    chebyshev : Approximate any smooth function.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

    Examples
    --------
    >>> from sknest import exact
    >>> network = exact.polynomial([0, 0, 1], tol=1e-12).network
    >>> network.n_step_units, network.n_relu_units
    (41, 41)
    >>> exact.polynomial({(2, 1): 3}, tol=1e-6, bounds=[(-1, 1)] * 2).network(0.5, -0.5)
    Fraction(-3, 8)
    """
    tol = check_positive("tol", tol)
    terms = _read_terms(coefficients)
    n_features = len(next(iter(terms)))
    box = box_or_cube(bounds, n_features)
    # Each coefficient is about to be scaled by powers of the box's ends, which can be long.
    total_degrees = [sum(degrees) for degrees in terms]
    degree = max(total_degrees)
    n_weights = count_weights(n_features, n_digits=32, n_rounds=degree, n_products=degree)
    check_size(n_weights=n_weights, n_bits=128 * sum(total_degrees), advice=ADVICE)

    terms = {degrees: coefficient for degrees, coefficient in terms.items() if coefficient}
    series = Series.of_powers(box, terms)
    n_digits = digits_for(sum(series.slopes), tol)
    monomials = {_monomial(degrees): coefficient for degrees, coefficient in terms.items()}
    return series.wire(
        n_digits,
        error=series.truncation_error(n_digits),
        lipschitz=_per_unit_length(series.slopes, box),
        formula=PolynomialFormula(as_box(box), monomials),
    )


def _monomial(degrees: Degrees) -> Monomial:
    return tuple((axis, k) for axis, k in enumerate(degrees) if k)


def _read_terms(coefficients: Any) -> dict[Degrees, Rational]:
    if not isinstance(coefficients, Mapping):
        coefficients = {(k,): coefficient for k, coefficient in enumerate(coefficients)}
    lengths = {len(key) if isinstance(key, tuple) else 0 for key in coefficients}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "coefficients must be a non-empty sequence, or a mapping whose keys are tuples of one "
            f"length such as {{(2, 1): 3}}, but got the keys {list(coefficients)[:5]}."
        )
    return {
        tuple(check_count("An exponent", k, least=0) for k in key): rational(coefficient)
        for key, coefficient in coefficients.items()
    }


def _per_unit_length(slopes: Sequence[Rational], box: np.ndarray) -> Rational:
    """Turn slopes in the unit cube into a Lipschitz constant in the box."""
    pairs = zip(slopes, as_box(box), strict=True)
    return sum((slope / side.width for slope, side in pairs if side.width), ZERO)


def chebyshev(
    f: Target, derivative_bound: DerivativeBound, *, tol: Number, bounds: Bounds | None = None
) -> Approximation:
    """Approximate a smooth function through its Chebyshev interpolant.

    This is Theorem 4 of [1]_. For one variable and ``v = log(1 / tol)``, the network has O(v)
    layers, O(v) step units and O(v**2) ReLU units.

    Parameters
    ----------
    f : callable
        Maps an array of shape (n, d) to n values. The proof assumes that their error is at most
        ``2**-51`` times the largest of them. It allows for the rounding of float32 and float16.
    derivative_bound : callable
        Maps each k >= 1 to a bound on the absolute k-th derivative of f along any axis, over the
        box. The paper assumes ``math.factorial``. Samples that contradict it raise a
        ``ValueError``, but samples cannot confirm it.
    tol : number
        The error to guarantee.
    bounds : sequence of (low, high), default=None
        The box, by default [0, 1].

    Returns
    -------
    Approximation
        The approximation of f. Its error bound is proved if `derivative_bound` is true.

    See Also
    --------
    shallow : The same task with one hidden layer.
    sknest.SmoothApproximator : This construction as a scikit-learn estimator.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import exact
    >>> decay = exact.chebyshev(lambda X: np.exp(-X[:, 0]), lambda k: 1, tol=1e-9)
    >>> round(float(decay.network(1)), 8)
    0.36787944
    """
    tol = check_positive("tol", tol)
    box = box_or_cube(bounds, None)
    derivatives = Derivatives(derivative_bound)
    counts = interpolation.plan_counts(box, derivatives, tol)
    interpolant = interpolation.proved_interpolant(f, box, derivatives, counts)
    interpolation.check_resolved(interpolant, tol)
    series, n_digits, error = interpolation.to_piece(interpolant, tol)
    formula = SeriesFormula(as_box(box), interpolant.coefficients, interpolant.error)
    return series.wire(n_digits, error, rational(derivatives(1)) * len(box), formula)


def linear(
    weights: Sequence[Number], bias: Number = 0, *, bounds: Bounds | None = None
) -> Approximation:
    """Represent an affine function exactly, with no hidden units.

    As the inner function of `compose`, it gives the ridge functions in Corollary 14 of [1]_.

    Parameters
    ----------
    weights : sequence of number
        One weight for each variable.
    bias : number, default=0
        The constant term.
    bounds : sequence of (low, high), default=None
        The box, by default the unit cube.

    Returns
    -------
    Approximation
        The function ``weights @ x + bias``, with an error bound of zero.

    See Also
    --------
    linear_product : A product of affine functions.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

    Examples
    --------
    >>> from sknest import exact
    >>> exact.linear([0.5, -1], 2).network(1, 1)
    Fraction(3, 2)
    """
    box = box_or_cube(bounds, len(weights))
    builder = Builder(len(box))
    network = builder.build(weighted_sum(weights, builder.inputs) + bias)
    return make_approximation(
        network,
        error_bound=ZERO,
        bounds=box,
        max_abs=_unit_form(weights, bias, box).max_abs,
        lipschitz=sum(abs(rational(weight)) for weight in weights),
        formula=_affine_formula(weights, bias, box),
    )


def linear_product(
    weights: Sequence[Sequence[Number]],
    biases: Sequence[Number] | None = None,
    *,
    tol: Number,
    bounds: Bounds | None = None,
) -> Approximation:
    """Approximate a product of p affine functions of d variables, which may have any sign.

    This is Theorem 8 of [1]_. With ``v = log(p / tol)``, the network has O(p + v) layers, O(d v)
    step units and O(p d v) ReLU units.

    Parameters
    ----------
    weights : array-like of shape (p, d)
        The factors' weights, with one row for each factor.
    biases : sequence of p numbers, default=None
        The factors' constant terms, by default zero.
    tol : number
        The error to guarantee.
    bounds : sequence of (low, high), default=None
        The box, by default the unit cube.

    Returns
    -------
    Approximation
        The approximation of the product, with a proved error bound. Its network truncates the
        inputs to their leading binary digits, and computes the product exactly there.

    See Also
    --------
    multiply : A product of any approximations.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

    Examples
    --------
    >>> from sknest import exact
    >>> exact.linear_product([[1, 1], [1, -1]], tol=1e-6).network(0.25, 0.5)
    Fraction(-3, 16)
    """
    tol = check_positive("tol", tol)
    shape = np.array(weights, dtype=object).shape
    if len(shape) != 2 or 0 in shape or (biases is not None and len(biases) != shape[0]):
        raise ValueError(
            f"weights must have shape (p, d) and biases length p, but weights has shape {shape}."
        )
    p, d = shape
    box = box_or_cube(bounds, d)
    check_size(n_weights=count_weights(d, 1, p, p * d), advice="Use fewer factors.")
    if biases is None:
        biases = [0] * p
    factors = [(tuple(row), bias) for row, bias in zip(weights, biases, strict=True)]
    forms = [_unit_form(row, bias, box) for row, bias in factors]
    sizes = [form.max_abs or ONE for form in forms]
    max_abs = math.prod(sizes)
    slopes = [ZERO] * d  # Bounds on the partial derivatives in the unit cube, by the product rule.
    for form, size in zip(forms, sizes, strict=True):
        for axis, slope in form.slopes.items():
            slopes[axis] += abs(slope) * max_abs / size
    n_digits = digits_for(sum(slopes), tol)
    check_size(n_weights=count_weights(d, n_digits, p, p * d), advice=ADVICE)

    wiring = DigitBuilder(box, n_digits)
    product = wiring.value(forms[0])
    limit = sizes[0]
    for form, size in zip(forms[1:], sizes[1:], strict=True):
        (product,), _ = wiring.multiply([(form, product)], limit)
        limit *= size
    # Equal factors share one formula, so that a square is seen to be one.
    formulas = {factor: _affine_formula(*factor, box) for factor in factors}
    return make_approximation(
        wiring.builder.build(product),
        error_bound=sum(slopes) / 2**n_digits,
        bounds=box,
        max_abs=max_abs,
        lipschitz=_per_unit_length(slopes, box),
        formula=product_of(as_box(box), [formulas[factor] for factor in factors], max_abs),
    )


def _affine_formula(weights: Sequence[Number], bias: Number, box: np.ndarray) -> PolynomialFormula:
    terms: dict[Monomial, Rational] = {CONSTANT: rational(bias)}
    for axis, weight in enumerate(weights):
        terms[((axis, 1),)] = rational(weight)
    return PolynomialFormula(as_box(box), terms)


def _unit_form(weights: Sequence[Number], bias: Number, box: np.ndarray) -> UnitCubeForm:
    """Restate ``weights @ x + bias`` for the box's unit coordinates."""
    slopes = {}
    offset = rational(bias)
    for axis, (weight, side) in enumerate(zip(weights, as_box(box), strict=True)):
        offset += rational(weight) * side.low
        if weight:
            slopes[axis] = rational(weight) * side.width
    return UnitCubeForm(slopes, offset)
