"""Section 3.2: join approximations on regions whose borders step units find exactly."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sknest.exact._builder import Builder, Expression, apply, constant, relu, step, weighted_sum
from sknest.exact._checks import check_size
from sknest.exact._network import Network
from sknest.exact._numbers import ONE, ZERO, Rational, ceil_log2, power_of_two, rational, to_float
from sknest.exact._ranges.boxes import Box, as_box
from sknest.exact._ranges.combined import HalfSpace, PiecewiseFormula
from sknest.exact._smooth.approximation import (
    Approximation,
    as_part,
    check_approximations,
    count_side_by_side,
    make_approximation,
)

# A piece that is laid over the tiles, and the half-spaces of its region.
_Patch = tuple[Approximation, list[HalfSpace]]


class _SideTest(NamedTuple):
    """A condition on a point: that it is in a half-space, or that it is not."""

    half_space: HalfSpace
    must_be_inside: bool


def piecewise(
    pieces: Sequence[Approximation], *, regions: Sequence[tuple[Any, Any] | None] | None = None
) -> Approximation:
    """Join approximations on different boxes or polyhedra into one.

    This follows Section 3.2 of [1]_, for any number of variables. Step units decide exactly on
    which side of each border a point lies, so the error bound also holds on and near the borders.

    Parameters
    ----------
    pieces : sequence of Approximation
        The pieces. Those without a region must have boxes that together fill one box, with no gap
        or overlap. A border between two boxes belongs to the upper one. In one variable and without
        `regions`, list the pieces from left to right.
    regions : sequence of (A, b) or None, default=None
        For each piece, a region or None. A piece with a region takes precedence over those without,
        in the part of its own box where ``A @ x <= b``. Where regions overlap, the first is used. A
        has shape (m, d), and b has length m. ``([], [])`` stands for the piece's whole box.

    Returns
    -------
    Approximation
        The approximation of the joined function, which may jump. Its proved error bound is the
        largest among the pieces. Outside the box, the network gives its value at the nearest point
        of the box.

    See Also
    --------
    sknest.SmoothApproximator : Fit a piecewise smooth function of one feature.

    References
    ----------
    .. [1] S. Liang and R. Srikant, "Why Deep Neural Networks for Function Approximation?",
       ICLR 2017. https://arxiv.org/abs/1610.04161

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
    patches, tiles = _split_pieces(pieces, regions)
    if len(pieces) == len(tiles) == 1:
        return pieces[0]
    bounds = []
    for sides in zip(*(piece.bounds for piece in pieces), strict=True):
        bounds.append((min(low for low, _ in sides), max(high for _, high in sides)))
    box = as_box(bounds)

    builder = Builder(len(box))
    if len(box) == 1 and regions is None:
        outputs = _wire_on_a_line(builder, pieces)
    else:
        _check_joined_size(pieces, patches)
        _check_tiling(tiles, box)
        outputs = _wire_in_a_box(builder, box, patches, tiles)
    values = outputs[: len(pieces)]
    bits = outputs[len(pieces) :]

    # The active piece gives its value plus the offset, and the others give 0.
    max_abs = max(rational(piece.max_abs) for piece in pieces)
    offset = power_of_two(ceil_log2(max_abs or ONE))
    gates = [relu(value + offset * (2 * bit - 1)) for value, bit in zip(values, bits, strict=True)]
    output = _total(builder.layer(*gates)) - offset
    patch_formulas = [(as_part(piece), half_spaces) for piece, half_spaces in patches]
    return make_approximation(
        builder.build(output),
        error_bound=max(rational(piece.error_bound) for piece in pieces),
        bounds=bounds,
        max_abs=max_abs,
        lipschitz=None,
        formula=PiecewiseFormula(box, patch_formulas, [as_part(tile) for tile in tiles]),
    )


def _split_pieces(
    pieces: Sequence[Approximation], regions: Any
) -> tuple[list[_Patch], list[Approximation]]:
    """Return the pieces that have a region, and the tiles, which have none."""
    if not isinstance(regions, Iterable | None):
        raise TypeError(f"regions must be a list of pairs (A, b) or None, but got {regions!r}.")
    regions = [None] * len(pieces) if regions is None else list(regions)
    if len(regions) != len(pieces):
        raise ValueError(
            f"regions must have one entry for each of the {len(pieces)} pieces, but has "
            f"{len(regions)}. Give None for a piece that tiles the box."
        )
    patches = []
    tiles = []
    for piece, region in zip(pieces, regions, strict=True):
        if region is None:
            tiles.append(piece)
        else:
            patches.append((piece, _read_region(region, len(piece.bounds))))
    return patches, tiles


def _read_region(region: Any, n_features: int) -> list[HalfSpace]:
    try:
        A, b = region
        inequalities = [(tuple(row), limit) for row, limit in zip(A, b, strict=True)]
    except (TypeError, ValueError):
        inequalities = None
    if inequalities is None or any(len(row) != n_features for row, _ in inequalities):
        raise ValueError(
            f"A region must be None or a pair (A, b) for A @ x <= b, where A has shape "
            f"(m, {n_features}) and b has length m, but got {region!r}. A curved border cannot be "
            "found exactly, so replace it with flat ones."
        )
    return [HalfSpace(tuple(map(rational, row)), rational(limit)) for row, limit in inequalities]


def _check_joined_size(pieces: Sequence[Approximation], patches: Sequence[_Patch]) -> None:
    n_features = len(pieces[0].bounds)
    networks = [piece.network for piece in pieces]
    depth = max(network.depth for network in networks)
    n_half_spaces = sum(len(half_spaces) for _, half_spaces in patches)
    n_weights = count_side_by_side(networks, least_depth=3)
    n_weights += len(pieces) * (depth + 12 * n_features + len(patches))
    n_weights += n_half_spaces * (n_features + 1)
    check_size(n_weights=n_weights, advice="Use fewer pieces, or build them with a larger tol.")


def _check_tiling(tiles: Sequence[Approximation], box: Box) -> None:
    """Boxes tile the box around them if their insides are apart and their volumes add up."""
    whole = [(to_float(side.low), to_float(side.high)) for side in box]
    rule = f"The pieces without a region must tile the box {whole}"
    axes = [axis for axis, side in enumerate(box) if side.width]
    ends = np.array([tile.bounds for tile in tiles]).reshape(-1, len(box), 2)
    lows = ends[:, axes, 0]
    highs = ends[:, axes, 1]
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
    tile_boxes = [as_box(tile.bounds) for tile in tiles]
    share = sum(math.prod(tile[i].width / box[i].width for i in axes) for tile in tile_boxes)
    if share != 1:
        raise ValueError(
            f"{rule}, but leave {to_float(ONE - share):.3g} of its volume bare. Add pieces there. "
            "If the regions cover the box, give None for the last: it takes all that is left."
        )


def _wire_on_a_line(builder: Builder, pieces: Sequence[Approximation]) -> list[Expression]:
    """Return the pieces' values, and then their bits. A line needs just one layer to choose."""
    boxes = [piece.bounds for piece in pieces]
    if any(left[0][1] != right[0][0] for left, right in pairwise(boxes)):
        raise ValueError(
            f"pieces of one variable must each start where the last ends, but their bounds are "
            f"{boxes}. Sort them and close the gaps, or pass regions."
        )
    cuts = [boxes[0][0][0], *(box[0][1] for box in boxes)]
    (x,) = builder.inputs
    outputs = builder.layer(
        *(relu(x - cut) for cut in cuts), *(step(x - cut) for cut in cuts[1:-1])
    )
    hinges = outputs[: len(cuts)]
    is_past_cut = [constant(1), *outputs[len(cuts) :], constant(0)]
    calls = []
    bits = []
    for i, piece in enumerate(pieces):
        clamped = cuts[i] + hinges[i] - hinges[i + 1]
        calls.append(apply(piece.network, clamped))
        bits.append(is_past_cut[i] - is_past_cut[i + 1])
    return builder.inline(*calls, *bits)


def _wire_in_a_box(
    builder: Builder, box: Box, patches: Sequence[_Patch], tiles: Sequence[Approximation]
) -> list[Expression]:
    """Return the values of the patches and the tiles, and then their bits."""
    pieces = [*(piece for piece, _ in patches), *tiles]
    networks = [*(piece.network for piece in pieces), _selector(box, patches, tiles)]
    domains = [*(as_box(piece.bounds) for piece in pieces), box]
    ends = set()
    for domain in domains:
        for axis, side in enumerate(domain):
            ends.update([(axis, side.low), (axis, side.high)])
    cuts = sorted(ends)
    units = [relu(builder.inputs[axis] - end) for axis, end in cuts]
    hinge = dict(zip(cuts, builder.layer(*units), strict=True))

    calls = []
    for network, domain in zip(networks, domains, strict=True):
        # A piece's max_abs, which the gates rely on, holds only in its own box.
        clamped = [
            side.low + hinge[axis, side.low] - hinge[axis, side.high]
            for axis, side in enumerate(domain)
        ]
        calls.append(apply(network, *clamped))
    return builder.inline(*calls)


def _selector(box: Box, patches: Sequence[_Patch], tiles: Sequence[Approximation]) -> Network:
    """A bit for each patch and then each tile, of which just one is 1 at any point of the box."""
    tests_by_piece = []
    for piece, region in patches:
        tests = [_SideTest(half_space, must_be_inside=True) for half_space in region]
        tests_by_piece.append(tests + _face_tests(piece, box, has_upper_faces=True))
    tests_by_piece += [_face_tests(tile, box, has_upper_faces=False) for tile in tiles]

    builder = Builder(len(box))
    half_spaces = list(dict.fromkeys(test.half_space for tests in tests_by_piece for test in tests))
    units = [step(limit - _dot(weights, builder.inputs)) for weights, limit in half_spaces]
    is_inside = dict(zip(half_spaces, builder.layer(*units), strict=True))

    def fails(test: _SideTest) -> Expression:
        bit = is_inside[test.half_space]
        return 1 - bit if test.must_be_inside else bit

    n_failures = [_total([fails(test) for test in tests]) for tests in tests_by_piece]
    applies = builder.layer(*(relu(1 - count) for count in n_failures))
    # A piece is chosen if it applies, and no earlier patch does.
    chosen = [relu(bit - _total(applies[: min(i, len(patches))])) for i, bit in enumerate(applies)]
    return builder.build(*builder.layer(*chosen))


def _face_tests(piece: Approximation, box: Box, has_upper_faces: bool) -> list[_SideTest]:
    """Return the tests for a piece's box, without those that the whole box passes."""
    tests = []
    for axis, (side, whole) in enumerate(zip(as_box(piece.bounds), box, strict=True)):
        up = tuple(ONE if i == axis else ZERO for i in range(len(box)))
        down = tuple(-weight for weight in up)
        if side.low > whole.low:
            tests.append(_SideTest(HalfSpace(down, -side.low), must_be_inside=True))
        if side.high < whole.high:
            if has_upper_faces:
                tests.append(_SideTest(HalfSpace(up, side.high), must_be_inside=True))
            else:
                tests.append(_SideTest(HalfSpace(down, -side.high), must_be_inside=False))
    return tests


def _dot(row: Iterable[Rational], inputs: Sequence[Expression]) -> Expression:
    return _total([x * weight for weight, x in zip(row, inputs, strict=True) if weight])


def _total(terms: Sequence[Expression]) -> Expression:
    return weighted_sum([ONE] * len(terms), terms)
