"""The network for some pieces, and the limit on its size."""

from collections.abc import Callable

from sknest.exact import Network, piecewise
from sknest.exact._checks import check_size
from sknest.exact._numbers import float_above, rational
from sknest.exact._smooth.digits import count_weights, digits_for
from sknest.exact._smooth.interpolation import SeriesPiece

_ADVICE = "Raise tol, or lower degree or the number of breakpoints or outputs."


def check_least_size(n_features: int, degree: int, tol: float, n_series: int) -> None:
    """Refuse before any work is done, if even a target of slope 1 would need too many weights."""
    n_digits = digits_for(rational(1), rational(tol))
    n_weights = count_weights(n_features, n_digits, degree, degree)
    check_size(n_weights=n_series * n_weights, advice=_ADVICE)


def fit_all_pieces(
    fit_piece: Callable[[int, int], SeriesPiece], n_outputs: int, n_pieces: int
) -> list[list[SeriesPiece]]:
    """Call ``fit_piece(output, piece)`` for each, but stop as soon as the network is too large."""
    outputs = []
    n_weights = 0
    for output in range(n_outputs):
        pieces = []
        for index in range(n_pieces):
            piece = fit_piece(output, index)
            n_weights += piece.series.count_weights(piece.n_digits)
            check_size(n_weights=n_weights, advice=_ADVICE)
            pieces.append(piece)
        outputs.append(pieces)
    return outputs


def build_network(pieces: list[SeriesPiece]) -> tuple[Network, float]:
    """Return the network for one output, and its error bound."""
    parts = [piece.series.wire(piece.n_digits, piece.error, None) for piece in pieces]
    whole = piecewise(parts) if len(parts) > 1 else parts[0]
    return whole.network, float_above(rational(whole.error_bound))
