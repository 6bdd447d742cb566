"""Learned functions of the sums, differences, products and ratios of two columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.columns.numbers import Numbers
from sknest._data.encoder import Encoder
from sknest._data.rounding import without_narrow_ramps
from sknest._model.folded import Hinges, Ramps, Step, Terms
from sknest._model.monotone import Directions, SignsAndDirections
from sknest._model.parts.base import ParamGroup, Part, PartContext, Slot, Weights
from sknest._model.settings import Settings
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

N_OPERANDS = 2  # Of each column: its value, and its logarithm.

_N_KNOTS = 25  # Of a term.
_N_INNER_KNOTS = 25  # Of an operand, from the second lowest quantile to the second highest.
_TAIL_SHARES = np.array([1 / 27, 1 / 9, 1 / 3, 1])  # The other knots, from there to each end.
_MAX_COLUMNS = 256  # With more, a search would try too small a share of the pairs.
_MAX_SPREADS = 30.0  # Values further from the centre are clipped, which keeps float32 precise.
_RARE_SHARE = 0.05  # A column has a logarithm if at most this share of it is negative.
_MIN_SHIFT = 0.01  # In spreads. What a logarithm is taken of is at least this.


@dataclass(frozen=True, eq=False)
class TermActivations(Part):
    """Appends a learned function of each term.

    A term is a weighted sum of operands, and an operand is a column's value or its logarithm. So a
    ratio is a difference of two logarithms, and a product is their sum. The operands are piecewise
    linear, and flat beyond the training range. Nothing is divided, and nothing can overflow.

    The terms' coefficients and knots start as zeros. Each member chooses its own before it first
    trains; see `sknest._training.interactions.terms`.
    """

    operand_knots: np.ndarray  # (n_features, n_operand_knots), for the columns that have knots.
    operand_heights: np.ndarray  # (n_features, N_OPERANDS, n_operand_knots)
    # (n_features, N_OPERANDS): what one unit of a height is in the table. 0 if it is of no use.
    operand_units: np.ndarray
    n_terms: int
    n_knots: int  # Of each term.

    name = "terms"

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        quantiles = context.encoder.knots
        if not context.params["n_terms"] or not 2 <= len(quantiles) <= _MAX_COLUMNS:
            return None

        knots = _operand_knots(quantiles)
        heights = np.zeros((len(knots), N_OPERANDS, knots.shape[1]))
        units = np.zeros((len(knots), N_OPERANDS))
        for _, numbers, first in context.encoder.numbers_with_knots():
            if numbers.takes_dates:  # Later dates lie beyond the knots, where a term is constant.
                continue
            for index in range(len(numbers.quantiles)):
                column = first + index
                if not context.directions[column]:  # A term could not be kept monotone.
                    heights[column], units[column] = _operands(numbers, index, knots[column])

        # Each two operands of a kind have a sum and a difference.
        n_possible = sum(count * (count - 1) for count in np.count_nonzero(units, axis=0).tolist())
        n_terms = min(context.params["n_terms"], n_possible)
        return cls(knots, heights, units, n_terms, _N_KNOTS) if n_terms else None

    @property
    def n_outputs(self) -> int:
        return self.n_terms

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        n_features, n_operand_knots = self.operand_knots.shape
        fits = (
            n_features == len(encoder.knots)
            and self.operand_heights.shape == (n_features, N_OPERANDS, n_operand_knots)
            and self.operand_units.shape == (n_features, N_OPERANDS)
            and min(n_operand_knots, self.n_knots) > 1
        )
        require(fits, "the terms are not made of these columns")
        return n_inputs + self.n_outputs

    def slots(self) -> Iterator[Slot]:
        yield Slot("terms.weight", (self.n_terms, self.n_knots - 1))
        yield Slot("terms.operand_knots", self.operand_knots.shape, trained=False)
        yield Slot("terms.operand_heights", self.operand_heights.shape, trained=False)
        yield Slot("terms.coefficients", (self.n_terms, self.operand_units.size), trained=False)
        yield Slot("terms.knots", (self.n_terms, self.n_knots), trained=False)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        n_ramps = self.n_knots - 1
        shape = self.n_terms, n_ramps
        weight = torch.randn(shape, generator=generator, dtype=torch.float64) / n_ramps**0.5
        buffers = {
            "operand_knots": self.operand_knots,
            "operand_heights": self.operand_heights,
            "coefficients": np.zeros((self.n_terms, self.operand_units.size)),
            "knots": np.zeros((self.n_terms, self.n_knots)),
        }
        built = torch.nn.Module()
        built.register_parameter("weight", torch.nn.Parameter(weight.to(dtype)))
        for name, values in buffers.items():
            built.register_buffer(name, torch.tensor(values, dtype=dtype))
        return built

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        import torch

        channels = term_channels(
            x[:, : len(self.operand_knots)].T,
            built.operand_knots,
            built.operand_heights,
            built.coefficients,
            built.knots,
            built.weight,
        )
        return torch.cat([h, channels.T], dim=1)

    def param_group(self, tensor_name: str, settings: Settings) -> ParamGroup:
        return ParamGroup("features", rate=0.5, decay=1.0)

    def signs(self, inputs: np.ndarray, directions: Directions) -> SignsAndDirections:
        return {}, np.pad(inputs, (0, self.n_outputs))

    def fold(self, weights: Weights) -> list[Step]:
        lines = ramp_lines(weights["terms.operand_knots"])[..., None]
        rises = np.diff(weights["terms.operand_heights"])
        operands = Ramps(lines[0], lines[1], rises, key=lines.tobytes())
        activations = _as_hinges(weights["terms.knots"], weights["terms.weight"])
        key = operands.key + rises.tobytes()
        return [Terms(operands, weights["terms.coefficients"], activations, key)]


def _operand_knots(quantiles: np.ndarray) -> np.ndarray:
    """Take quantiles that get denser towards the ends, where the values are far apart.

    The outermost interval may end at an outlier, so it gets knots of its own.
    """
    shares = (1 - np.cos(np.linspace(0, np.pi, _N_INNER_KNOTS))) / 2
    inner = quantiles[:, 1 + (shares * (quantiles.shape[1] - 3)).round().astype(int)]
    lower_tail = inner[:, :1] + (quantiles[:, :1] - inner[:, :1]) * _TAIL_SHARES[::-1]
    upper_tail = inner[:, -1:] + (quantiles[:, -1:] - inner[:, -1:]) * _TAIL_SHARES
    knots = without_narrow_ramps(np.hstack([lower_tail, inner, upper_tail]))
    return knots.astype(np.float32).astype(np.float64)  # As the member will hold them.


def _operands(numbers: Numbers, index: int, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the heights of one column's operands at its scaled knots, and their units."""
    heights = np.zeros((N_OPERANDS, len(knots)))
    units = np.zeros(N_OPERANDS)
    multiplier = numbers.multiplier[index]
    if not multiplier or knots[0] == knots[-1]:
        return heights, units

    values = numbers.uncompress(knots, index)
    heights[0] = values.clip(-_MAX_SPREADS, _MAX_SPREADS)
    units[0] = 1 / multiplier

    zero = -numbers.centre[index] * multiplier  # Where the table's zero lies.
    quantiles = numbers.uncompress(numbers.quantiles[index], index) - zero
    positive = quantiles[quantiles > _MIN_SHIFT]
    if len(positive) and np.mean(quantiles < -_MIN_SHIFT) <= _RARE_SHARE:
        # Zeros have no logarithm. So a column with many is shifted by one of its smallest values.
        has_many_zeros = len(positive) < (1 - _RARE_SHARE) * len(quantiles)
        shift = np.quantile(positive, _RARE_SHARE) if has_many_zeros else 0.0
        heights[1] = np.log(((values - zero).clip(min=0) + shift).clip(min=_MIN_SHIFT))
        units[1] = 1.0
    # Like the ramps that they are summed from, they are centred between their ends.
    return heights - (heights[:, :1] + heights[:, -1:]) / 2, units


def ramp_lines(knots: np.ndarray) -> np.ndarray:
    """Return the slopes and intercepts of the ramps between knots, as (2, n_rows, n_knots - 1)."""
    gaps = np.diff(knots)
    slopes = np.divide(1, gaps, out=np.zeros_like(gaps), where=gaps > 0)
    return np.array([slopes, -slopes * (knots[:, :-1] + gaps / 2)])


def _as_hinges(knots: np.ndarray, rises: np.ndarray) -> Hinges:
    """Rewrite each row's weighted sum of ramps as an activation."""
    ramp_slopes, _ = ramp_lines(knots)
    slopes = np.pad(rises * ramp_slopes, ((0, 0), (1, 1)))  # It is flat beyond the knots.
    slope_changes = np.diff(slopes)
    lowest_heights = -(rises * (ramp_slopes > 0)).sum(axis=1) / 2
    offset = lowest_heights - (slope_changes * knots).sum(axis=1)
    return Hinges(
        width=len(knots),
        knots=np.insert(knots, 0, -np.inf, axis=1)[:, :, None],
        gains=np.insert(slope_changes, 0, 0.0, axis=1)[:, None],
        offset=offset[:, None],
    )


def term_channels(
    numbers: "torch.Tensor",
    operand_knots: "torch.Tensor",
    operand_heights: "torch.Tensor",
    coefficients: "torch.Tensor",
    knots: "torch.Tensor",
    weight: "torch.Tensor",
) -> "torch.Tensor":
    """Map (..., n_features, n_samples) to (..., n_terms, n_samples).

    The other arguments are the part's tensors. In a stack, all have a leading axis for the members.
    """
    operands = _sum_ramps(numbers, operand_knots, operand_heights.diff())
    return _sum_ramps(coefficients @ operands, knots, weight[..., None, :])


def _sum_ramps(x: "torch.Tensor", knots: "torch.Tensor", rises: "torch.Tensor") -> "torch.Tensor":
    gaps = knots.diff()
    slopes = gaps.reciprocal().where(gaps > 0, 0.0)
    midpoints = knots[..., :-1] + gaps / 2
    ramps = ((x[..., None, :] - midpoints[..., None]) * slopes[..., None]).clamp(-0.5, 0.5)
    return (rises @ ramps).flatten(-3, -2)


def operand_values(built: Any, X: np.ndarray, operand: int) -> np.ndarray:
    """Return one of a built part's operands for encoded rows."""
    column, kind = divmod(operand, N_OPERANDS)
    knots = built.operand_knots.numpy(force=True)[column]
    heights = built.operand_heights.numpy(force=True)[column, kind]
    return np.interp(X[:, column], knots, heights) - (heights[0] + heights[-1]) / 2


def term_values(built: Any, X: np.ndarray) -> np.ndarray:
    """Return a built part's terms for encoded rows, as (n_rows, n_terms), in the type of X."""
    coefficients = built.coefficients.numpy(force=True)
    values = np.zeros((len(coefficients), len(X)), X.dtype)
    # One operand at a time needs little memory, and no threads of BLAS.
    for operand in np.flatnonzero(coefficients.any(axis=0)).tolist():
        own_values = operand_values(built, X, operand)
        for term in np.flatnonzero(coefficients[:, operand]):
            values[term] += coefficients[term, operand] * own_values
    return np.ascontiguousarray(values.T)
