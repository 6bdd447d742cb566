"""The cubic spline that a fine grid is, when it is the whole activation."""

import torch
from torch import Tensor, nn

from sknest._utils.shapes import KnotGrid, spline_pieces
from sknest.nn._indexing import gather_columns
from sknest.nn._maps import cubic_b_splines


class Spline(nn.Module):
    """Uniform cubic B-splines, which go on as straight lines beyond their first and last spans.

    Over its spans, each is a weighted sum of cubed ReLUs, one for each of its coefficients. Such a
    weight moves everything to its right, whereas a B-spline's coefficient acts on four spans. So
    the coefficients are what is trained. They start as the values of ReLU.

    It has the methods by which a `GridMap` is looked up.
    """

    def __init__(self, n_functions: int, n_knots: int, grid: KnotGrid) -> None:
        super().__init__()
        self.grid = grid
        self.start = grid.start(n_knots)
        self.span_width = grid.span_width(n_knots)
        self.n_spans = grid.count_spans(n_knots)

        # The first coefficient belongs to a point one span before the start.
        spans_from_start = torch.arange(-1, self.n_spans + 2, dtype=torch.float64, device="cpu")
        positions = self.start + self.span_width * spans_from_start
        self.values = nn.Parameter(positions.relu().repeat(n_functions, 1, 1))

    def look_up(self, x: Tensor) -> Tensor:
        """Apply each spline to its row of a finite ``x`` of shape (n_functions, n)."""
        x = x.to(torch.promote_types(x.dtype, torch.float32))  # Half precision loses the curvature.
        piece = self._span(x, lowest=-1, highest=self.n_spans) + 1
        constant, linear, quadratic, cubic = (
            gather_columns(table, piece) for table in self._pieces(x.dtype).unbind()
        )
        distance = x - self._piece_start(piece.to(x.dtype))
        # The clamp acts only on the straight ends, where the two highest coefficients are zero.
        # Without it, a power of a large distance could overflow, and make a gradient NaN.
        bounded = distance.clamp(-self.span_width, 2 * self.span_width)
        y = torch.addcmul(quadratic, bounded, cubic)
        y = torch.addcmul(linear, bounded, y)
        return torch.addcmul(constant, distance, y)

    def end_lines(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return the slopes and intercepts of `look_up` far to the left and far to the right."""
        pieces = self._pieces(dtype)
        ends = torch.arange(2, device=pieces.device) * (self.n_spans + 1)
        heights = pieces[0].index_select(1, ends)
        slopes = pieces[1].index_select(1, ends)
        return slopes, heights - slopes * self._piece_start(ends.to(dtype))

    def shares(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first coefficient that acts at each ``x``, and the shares of four from it."""
        span = self._span(x, lowest=0, highest=self.n_spans - 1)
        position = (x - self.start) / self.span_width - span
        before = position.clamp(max=0)[..., None]
        after = (position - 1).clamp(min=0)[..., None]
        # The slopes of the four B-splines at the start of a span. At its end they move on by one.
        slopes = x.new_tensor([-0.5, 0.0, 0.5, 0.0])
        within = cubic_b_splines(position.clamp(0, 1))
        return span, within + before * slopes + after * slopes.roll(1)

    def _pieces(self, dtype: torch.dtype) -> Tensor:
        """Return the polynomials' coefficients, of shape (4, n_functions, n_spans + 2)."""
        return spline_pieces(torch, self.values[:, 0].to(dtype), self.span_width)

    def _piece_start(self, piece: Tensor) -> Tensor:
        """The first piece is the straight end on the left, which counts as one span wide."""
        return (self.start - self.span_width) + self.span_width * piece

    def _span(self, x: Tensor, lowest: int, highest: int) -> Tensor:
        """Return the number of the span that each ``x`` lies in, within these limits."""
        position = (x.detach() - self.start) / self.span_width
        # The second clamp catches NaN, which turns into an arbitrary integer.
        return position.clamp(lowest, highest).floor().long().clamp(lowest, highest)

    def extra_repr(self) -> str:
        return f"n_spans={self.n_spans}"
