"""Section 3.2: join approximations on regions whose borders step units find exactly."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from sknest.exact._builder import Builder, Expression, apply, constant, relu, step, weighted_sum
from sknest.exact._checks import check_size
from sknest.exact._network import Network
from sknest.exact._numbers import ONE, Rational, ceil_log2, power_of_two, rational, to_float
from sknest.exact._smooth.approximation import (
    Approximation,
    as_part,
    check_approximations,
    count_side_by_side,
    proved,
)
from sknest.exact._smooth.branches import Pieces, Side
from sknest.exact._smooth.intervals import Cell, cell_of

_ADVICE = "Use fewer pieces, or build them with a larger tol."


def piecewise(
    pieces: Sequence[Approximation], *, regions: Sequence[tuple[Any, Any] | None] | None = None
) -> Approximation:
    """Section 3.2: join approximations on boxes or polyhedra, in any number of variables.

    Step units decide exactly on which side of each border a point lies, so the bound holds on the
    borders and next to them.

    Parameters
    ----------
    pieces : sequence of Approximation
        The boxes of those without a region must tile one box, with no gap or overlap. A border
        between two belongs to the one above it. Intervals without `regions` go from left to right.
    regions : sequence of (A, b) or None, default=None
        One entry for each piece. A piece with a region is laid over the tiles, on the part of its
        own box where ``A @ x <= b``, borders included. Where several hold, the first wins. A has
        shape (m, d) and b has length m; ``([], [])`` means the piece's whole box.

    Returns
    -------
    Approximation
        Of the joined function, which may jump. The proved error bound is the largest of the
        pieces'. Outside the box, the network has its value at the nearest point of it.

    Examples
    --------
    >>> from sknest import exact
    >>> left = exact.polynomial([0, 0, 1], tol=1e-6, bounds=[(-1, 0)])
    >>> right = exact.linear([-1], 2, bounds=[(0, 1)])
    >>> network = exact.piecewise([left, right]).network
    >>> network(-0.5), network(0)
    (Fraction(1, 4), Fraction(2, 1))

    This is x where ``x + y <= 1``, and 5 in the rest of the unit square:

    >>> pieces = [exact.linear([1, 0]), exact.linear([0, 0], 5)]
    >>> network = exact.piecewise(pieces, regions=[([[1, 1]], [1]), None]).network
    >>> network(0.5, 0.5), network(0.5, 0.501)
    (Fraction(1, 2), Fraction(5, 1))
    """
    pieces = check_approximations("pieces", pieces)
    d = len(pieces[0].bounds)
    if not isinstance(regions, Iterable | None):
        raise TypeError(f"regions must be a list of pairs (A, b) or None, but got {regions!r}.")
    entries = [None] * len(pieces) if regions is None else list(regions)
    if len(entries) != len(pieces):
        raise ValueError(
            f"regions must have one entry for each of the {len(pieces)} pieces, but has "
            f"{len(entries)}. Give None for a piece that tiles the box."
        )
    pairs = list(zip(pieces, entries, strict=True))
    patches = [(piece, _sides(entry, d)) for piece, entry in pairs if entry is not None]
    tiles = [piece for piece, entry in pairs if entry is None]
    if len(pieces) == len(tiles) == 1:
        return pieces[0]
    ordered = [*(piece for piece, _ in patches), *tiles]
    columns = zip(*(piece.bounds for piece in pieces), strict=True)
    bounds = [(min(low for low, _ in c), max(high for _, high in c)) for c in columns]
    box = cell_of(bounds)

    builder = Builder(d)
    if d == 1 and regions is None:
        outputs = _on_a_line(builder, pieces)
    else:
        n_sides = sum(len(sides) for _, sides in patches)
        networks = [piece.network for piece in pieces]
        n_weights = count_side_by_side(networks, least_depth=3)
        n_weights += len(pieces) * (max(n.depth for n in networks) + 12 * d + len(patches))
        check_size(n_weights=n_weights + n_sides * (d + 1), advice=_ADVICE)
        _check_tiling(tiles, box)
        outputs = _in_a_box(builder, box, ordered, _selector(box, patches, tiles))

    # The active piece gives its value plus C, and the others give 0.
    max_abs = max(rational(piece.max_abs) for piece in pieces)
    C = power_of_two(ceil_log2(max_abs or ONE))
    choices = zip(outputs[: len(pieces)], outputs[len(pieces) :], strict=True)
    gated = builder.layer(*(relu(value + C * (2 * bit - 1)) for value, bit in choices))
    return proved(
        builder.build(weighted_sum([1] * len(gated), gated) - C),
        max(rational(piece.error_bound) for piece in pieces),
        bounds,
        max_abs,
        None,
        Pieces(box, [(as_part(p), sides) for p, sides in patches], list(map(as_part, tiles))),
    )


def _sides(region: Any, n_features: int) -> list[Side]:
    try:
        A, b = region
        sides = [(tuple(row), limit) for row, limit in zip(A, b, strict=True)]
    except (TypeError, ValueError):
        sides = [((), 0)]
    if any(len(row) != n_features for row, _ in sides):
        raise ValueError(
            f"A region must be None or a pair (A, b) for A @ x <= b, where A has shape "
            f"(m, {n_features}) and b has length m, but got {region!r}. A curved border cannot be "
            "found exactly, so replace it with flat ones."
        )
    return [(tuple(map(rational, row)), rational(limit)) for row, limit in sides]


def _check_tiling(tiles: Sequence[Approximation], box: Cell) -> None:
    """Boxes tile the box around them if their insides are apart and their volumes add up."""
    whole = [tuple(map(to_float, side)) for side in box]
    rule = f"The pieces without a region must tile the box {whole}"
    axes = [axis for axis, side in enumerate(box) if side.width]
    ends = np.array([tile.bounds for tile in tiles]).reshape(-1, len(box), 2)
    lows, highs = ends[:, axes, 0], ends[:, axes, 1]
    for i, tile in enumerate(tiles):
        if (lows[i] == highs[i]).any():
            raise ValueError(
                f"{rule}, but {list(tile.bounds)} has no volume. Give it the region ([], [])."
            )
        overlaps = ((lows[:i] < highs[i]) & (lows[i] < highs[:i])).all(axis=1)
        if overlaps.any():
            raise ValueError(
                f"{rule}, but {list(tiles[overlaps.argmax()].bounds)} and {list(tile.bounds)} "
                "overlap. Make one start where the other ends, or give one a region."
            )
    cells = (cell_of(tile.bounds) for tile in tiles)
    share = sum(math.prod(cell[i].width / box[i].width for i in axes) for cell in cells)
    if share != 1:
        raise ValueError(
            f"{rule}, but leave {to_float(ONE - share):.3g} of its volume bare. Add pieces there. "
            "If the regions cover the box, give None for the last: it takes all that is left."
        )


def _on_a_line(builder: Builder, pieces: Sequence[Approximation]) -> list[Expression]:
    """Return each piece's value and then its bit. A line needs just one layer to choose."""
    boxes = [piece.bounds for piece in pieces]
    if any(a[0][1] != b[0][0] for a, b in pairwise(boxes)):
        raise ValueError(
            f"pieces of one variable must each start where the last ends, but their bounds are "
            f"{boxes}. Sort them and close the gaps, or pass regions."
        )
    cuts = [boxes[0][0][0], *(box[0][1] for box in boxes)]
    (x,) = builder.inputs
    outputs = builder.layer(*(relu(x - c) for c in cuts), *(step(x - c) for c in cuts[1:-1]))
    hinges, passed = outputs[: len(cuts)], outputs[len(cuts) :]
    clamped = [cut + a - b for cut, (a, b) in zip(cuts, pairwise(hinges), strict=False)]
    active = [a - b for a, b in pairwise([constant(1), *passed, constant(0)])]
    calls = [apply(piece.network, z) for piece, z in zip(pieces, clamped, strict=True)]
    return builder.inline(*calls, *active)


def _in_a_box(
    builder: Builder, box: Cell, pieces: Sequence[Approximation], selector: Network
) -> list[Expression]:
    """Return each piece's value and then its bit."""
    cells = [*(cell_of(piece.bounds) for piece in pieces), box]
    cuts = sorted({(i, end) for cell in cells for i, side in enumerate(cell) for end in side})
    units = [relu(builder.inputs[i] - end) for i, end in cuts]
    hinge = dict(zip(cuts, builder.layer(*units), strict=True))
    # A piece's max_abs, which the gates rely on, holds only in its own box.
    clamped = [
        [low + hinge[i, low] - hinge[i, high] for i, (low, high) in enumerate(cell)]
        for cell in cells
    ]
    networks = [*(piece.network for piece in pieces), selector]
    return builder.inline(*(apply(n, *x) for n, x in zip(networks, clamped, strict=True)))


def _selector(
    box: Cell, patches: Sequence[tuple[Approximation, list[Side]]], tiles: Sequence[Approximation]
) -> Network:
    """A bit for each patch and then each tile, of which just one is 1 at any point of the box."""
    # A test is a half-space, and whether the point must be in it.
    tests = [[(side, True) for side in sides] + _faces(p, box, True) for p, sides in patches]
    tests += [_faces(tile, box, False) for tile in tiles]
    builder = Builder(len(box))
    sides = list(dict.fromkeys(side for own in tests for side, _ in own))
    units = [step(limit - _dot(row, builder.inputs)) for row, limit in sides]
    bit = dict(zip(sides, builder.layer(*units), strict=True))
    failures = [[1 - bit[side] if wanted else bit[side] for side, wanted in own] for own in tests]
    holds = builder.layer(*(relu(1 - _total(own)) for own in failures))
    earlier = (_total(holds[: min(i, len(patches))]) for i in range(len(holds)))
    return builder.build(
        *builder.layer(*(relu(a - b) for a, b in zip(holds, earlier, strict=True)))
    )


def _faces(piece: Approximation, box: Cell, is_closed: bool) -> list[tuple[Side, bool]]:
    """The tests for a piece's box, without those that the whole box passes."""
    tests = []
    for axis, (own, whole) in enumerate(zip(cell_of(piece.bounds), box, strict=True)):
        up = tuple(rational(int(i == axis)) for i in range(len(box)))
        down = tuple(-weight for weight in up)
        if own.low > whole.low:
            tests.append(((down, -own.low), True))
        if own.high < whole.high:
            tests.append(((up, own.high), True) if is_closed else ((down, -own.high), False))
    return tests


def _dot(row: Iterable[Rational], inputs: Sequence[Expression]) -> Expression:
    return _total([x * weight for weight, x in zip(row, inputs, strict=True) if weight])


def _total(terms: Sequence[Expression]) -> Expression:
    return weighted_sum([ONE] * len(terms), terms)
