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
    """Corollaries 7, 10, 13 and 14: feed one approximation into another.

    Parameters
    ----------
    outer : Approximation
        Of a Lipschitz function g of one variable.
    inner : Approximation
        Of a function h of any number of variables. Its values must lie in the interval of g, and
        may touch the ends.
    clip : bool, default=None
        True makes h, clipped to that interval, the inner function. None refuses an h that leaves
        the interval, and lets it touch the ends. False also refuses one that touches an end, unless
        the bound is proved on both sides of it; see the Notes.

    Returns
    -------
    Approximation
        Of ``g(h(x))``, on the box of h. The proved error bound is that of `outer`, plus that of
        `inner` times ``outer.lipschitz``. It always holds with h clipped. It grows by what is
        needed to cover a margin outside the interval that h cannot be proved to avoid.

    Raises
    ------
    ValueError
        Unless ``clip=True``, if h leaves the interval by more than ``inner.error_bound`` and
        rounding. If g is no polynomial, also if h is found outside at all, if the margin is wide,
        or if g is seen to steepen in it; and with ``clip=False`` if there is any margin.

    Notes
    -----
    Samples cannot tell a function that touches an end from one that crosses it by less than about
    ``inner.error_bound``. A polynomial g is known in that margin. For any other, ``clip=None``
    takes your word that h stays inside, or else that ``outer.lipschitz`` holds in the margin.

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
