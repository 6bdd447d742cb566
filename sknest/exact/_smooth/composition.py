"""Corollary 7, and the check that the inner function stays where the outer one is approximated."""

from sknest._utils import rules
from sknest.exact._blocks import clamp
from sknest.exact._builder import Builder, apply
from sknest.exact._numbers import ZERO, Rational, float_above, power_of_two, rational, to_float
from sknest.exact._smooth.approximation import (
    Approximation,
    as_part,
    check_approximation,
    formula_of,
    proved,
)
from sknest.exact._smooth.branches import Composition
from sknest.exact._smooth.formula import Formula
from sknest.exact._smooth.intervals import Interval, hull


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
    g, slope, error = formula_of(outer), rational(outer.lipschitz), rational(inner.error_bound)
    margin, steepest = ZERO, slope
    if not clip:
        margin, steepest = _check_range(
            g, slope, formula_of(inner), error, is_strict=clip is not None
        )
    # Where h is outside, the clamped network is between h and the end or on the end itself, so
    # the way from one to the other is at most `error` long, or else lies wholly in the margin.
    inherited = max(slope * error + (steepest - slope) * min(margin, error), steepest * margin)

    builder = Builder(len(inner.bounds))
    (value,) = builder.inline(apply(inner.network, *builder.inputs))
    (value,) = clamp(builder, value, *outer.bounds[0])
    return proved(
        builder.build(*builder.inline(apply(outer.network, value))),
        rational(outer.error_bound) + inherited,
        inner.bounds,
        rational(outer.max_abs),
        None if inner.lipschitz is None else steepest * rational(inner.lipschitz),
        Composition(as_part(outer), as_part(inner), steepest * margin),
    )


def _check_range(
    g: Formula, slope: Rational, h: Formula, error: Rational, is_strict: bool
) -> tuple[Rational, Rational]:
    """Return the margin that the bound is to cover, and the greatest slope of g that far."""
    (interval,) = g.box
    # Ten weights of 0.1 add up to a little over 1, in a program that means no harm.
    rounding = interval.width * power_of_two(-40) + interval.magnitude * power_of_two(-50)
    values = _values(h, interval, rounding if g.is_known_beyond else ZERO)
    margins = [Interval(values.low, interval.low), Interval(interval.high, values.high)]
    if not (margins := [margin for margin in margins if margin.width > 0]):
        return ZERO, slope
    width, wider = max(margin.width for margin in margins), hull([values, interval])

    def refusal(finding: str) -> ValueError:
        own = f"({to_float(interval.low)}, {to_float(interval.high)})"
        enough = f"({0 - float_above(-wider.low)}, {float_above(wider.high)})"
        return ValueError(
            f"inner must stay in the interval of outer, {own}, but {finding}. Build outer with "
            f"bounds=[{enough}], or pass clip=True to make the clipped function the target."
        )

    # Only a g that is known outside its interval can forgive any excursion: another may jump there.
    forgiven = error + rounding if g.is_known_beyond else ZERO
    for sign in (1, -1) if width > forgiven else ():
        found = h.at(point := h.peak(sign).point)
        if (seen := -found.meet(interval).width) > forgiven:
            raise refusal(
                f"it is {to_float(found.middle)} at {list(map(to_float, point))}, outside by "
                f"{to_float(seen):.2g}"
            )
    steepest = max(slope, *map(g.slope_beyond, margins))
    # Touching an end leaves a margin of up to twice the error, and more where the search runs out.
    is_narrow = width <= max(3 * error + rounding, interval.width / 1024)
    if not g.is_known_beyond and (is_strict or not is_narrow or steepest > 2 * slope):
        raise refusal(f"that could not be proved, and it may leave by {to_float(width):.2g}")
    return width, steepest


def _values(h: Formula, interval: Interval, slack: Rational) -> Interval:
    """Enclose h, and search only as much as it takes to fit the interval within `slack`."""
    values = h.enclose(h.box)
    if values.meet(interval) != values:
        h.search_parts()
        values = h.enclose(h.box)
    if values.meet(interval.padded(slack)) != values:
        values = Interval(-h.peak(-1).bound, h.peak(1).bound)
    return values
