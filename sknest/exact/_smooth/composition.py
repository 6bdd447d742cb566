"""Corollary 7, and the check that the inner function stays where the outer one is approximated."""

from sknest._utils import rules
from sknest._utils.intervals import Interval, hull
from sknest.exact._blocks import clamp
from sknest.exact._builder import Builder, apply
from sknest.exact._numbers import ZERO, Rational, float_above, power_of_two, rational, to_float
from sknest.exact._ranges.combined import CompositionFormula
from sknest.exact._ranges.formula import Formula
from sknest.exact._smooth.approximation import (
    Approximation,
    as_part,
    check_approximation,
    formula_of,
    make_approximation,
)

# A margin of up to this share of the outer interval is taken for a search that ran out.
_NARROW_MARGIN = power_of_two(-10)


def compose(
    outer: Approximation, inner: Approximation, *, clip: bool | None = None
) -> Approximation:
    """Apply one approximation to the output of another.

    This covers Corollaries 7, 10, 13 and 14 of [1]_.

    Parameters
    ----------
    outer : Approximation
        An approximation of a Lipschitz function g of one variable.
    inner : Approximation
        An approximation of a function h of any number of variables. The values of h must lie in the
        interval on which g is approximated, and may reach its ends.
    clip : bool, default=None
        What to do if h is not proved to stay in that interval.

        - True clips h to the interval, and approximates g of the clipped h.
        - None refuses an h that leaves the interval, but allows one that reaches its ends.
        - False also refuses an h that reaches an end, unless the error bound can be proved on both
          sides of that end. See the Notes.

    Returns
    -------
    Approximation
        The approximation of ``g(h(x))``, on the box of h. Its proved error bound is
        ``outer.error_bound + outer.lipschitz * inner.error_bound``, plus any allowance for the
        margin described in the Notes. The bound always holds for the clipped h.

    Raises
    ------
    ValueError
        If h leaves the interval by more than ``inner.error_bound`` plus rounding, unless
        ``clip=True``. The Notes give further cases for a g that is not a polynomial.

    See Also
    --------
    linear : An affine inner function, which gives a ridge function.

    Notes
    -----
    Samples cannot distinguish an h that just reaches an end of the interval from one that passes it
    by less than about ``inner.error_bound``. The *margin* is the range beyond the end that h is not
    proved to avoid.

    If g is a polynomial, it is known in the margin, and the error bound grows to cover it.

    For any other g, ``clip=False`` refuses any margin. ``clip=None`` assumes that h stays in the
    interval, or that ``outer.lipschitz`` also holds in the margin. It still refuses if a value of h
    is found outside the interval, if the margin is wide, or if g is seen to be steeper there.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

    Examples
    --------
    >>> from sknest import exact
    >>> square = exact.polynomial([0, 0, 1], tol=1e-6)
    >>> exact.compose(square, square).network(0.5)
    Fraction(1, 16)
    >>> exact.compose(exact.linear([1]), exact.linear([2]), clip=True).network(0.75)
    Fraction(1, 1)
    """
    check_approximation("outer", outer)
    check_approximation("inner", inner)
    rules.check_arguments(clip=(clip, rules.BOOLEAN | rules.NONE))
    if len(outer.bounds) != 1 or outer.lipschitz is None:
        raise ValueError(
            f"outer must be a Lipschitz function of one variable, but has {len(outer.bounds)} "
            f"variable(s) and lipschitz={outer.lipschitz}. Compose each piece, and join them after."
        )
    slope = rational(outer.lipschitz)
    inner_error = rational(inner.error_bound)
    if clip:
        margin = ZERO
        margin_slope = slope
    else:
        margin, margin_slope = _check_range(outer, inner, is_strict=clip is not None)
    # Where h is outside, the clamped network is between h and the end or on the end itself. So the
    # way from one to the other is at most `inner_error` long, or else lies wholly in the margin.
    error_across_end = slope * inner_error + (margin_slope - slope) * min(margin, inner_error)
    error_in_margin = margin_slope * margin

    builder = Builder(len(inner.bounds))
    (value,) = builder.inline(apply(inner.network, *builder.inputs))
    (value,) = clamp(builder, value, *outer.bounds[0])
    (value,) = builder.inline(apply(outer.network, value))
    return make_approximation(
        builder.build(value),
        error_bound=rational(outer.error_bound) + max(error_across_end, error_in_margin),
        bounds=inner.bounds,
        max_abs=rational(outer.max_abs),
        lipschitz=None if inner.lipschitz is None else margin_slope * rational(inner.lipschitz),
        formula=CompositionFormula(as_part(outer), as_part(inner), error_in_margin),
    )


def _check_range(
    outer: Approximation, inner: Approximation, is_strict: bool
) -> tuple[Rational, Rational]:
    """Refuse an inner function that leaves the interval of the outer one.

    Returns the width of the margin outside the interval that the error bound must cover, and the
    greatest slope of the outer function in the interval and that margin.
    """
    g = formula_of(outer)
    h = formula_of(inner)
    slope = rational(outer.lipschitz)
    inner_error = rational(inner.error_bound)
    (domain,) = g.box
    # Ten weights of 0.1 add up to a little over 1, in a program that means no harm.
    rounding = domain.width * power_of_two(-40) + domain.magnitude * power_of_two(-50)

    values = _enclose_range(h, domain, slack=rounding if g.holds_outside_box else ZERO)
    if domain.contains(values):
        return ZERO, slope
    sides = [Interval(values.low, domain.low), Interval(domain.high, values.high)]
    margins = [side for side in sides if side.width > 0]
    width = max(margin.width for margin in margins)

    # Only a g that is known outside its interval can allow any excursion: another may jump there.
    allowed = inner_error + rounding if g.holds_outside_box else ZERO
    if width > allowed:
        _check_extreme_points(h, domain, values, allowed)

    margin_slope = max(slope, *map(g.slope_outside, margins))
    # Touching an end leaves a margin of up to twice the error, and more where the search runs out.
    is_narrow = width <= max(3 * inner_error + rounding, domain.width * _NARROW_MARGIN)
    if not g.holds_outside_box and (is_strict or not is_narrow or margin_slope > 2 * slope):
        finding = f"that could not be proved, and it may leave by {to_float(width):.2g}"
        raise _range_error(domain, values, finding)
    return width, margin_slope


def _enclose_range(h: Formula, domain: Interval, slack: Rational) -> Interval:
    """Enclose h, and search only as much as it takes to fit the domain within `slack`."""
    values = h.enclose(h.box)
    if not domain.contains(values):
        h.search_parts()
        values = h.enclose(h.box)
    if not domain.widened(slack).contains(values):
        values = h.search_range()
    return values


def _check_extreme_points(
    h: Formula, domain: Interval, values: Interval, allowed: Rational
) -> None:
    """Refuse an h that is proved to be more than `allowed` outside at one of its extreme points."""
    for sign in (1, -1):
        point = h.maximum(sign).point
        value = h.at(point)
        distance = -value.intersection(domain).width
        if distance > allowed:
            finding = (
                f"it is {to_float(value.middle)} at {list(map(to_float, point))}, outside by "
                f"{to_float(distance):.2g}"
            )
            raise _range_error(domain, values, finding)


def _range_error(domain: Interval, values: Interval, finding: str) -> ValueError:
    enough = hull([values, domain])
    low = 0 - float_above(-enough.low)  # A plain minus sign would print zero as -0.0.
    high = float_above(enough.high)
    return ValueError(
        f"inner must stay in the interval of outer, ({to_float(domain.low)}, "
        f"{to_float(domain.high)}), but {finding}. Build outer with bounds=[({low}, {high})], or "
        "pass clip=True to make the clipped function the target."
    )
