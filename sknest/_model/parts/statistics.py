"""Target encoding, for columns with too many levels to embed well."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.derived import MANY_LEVELS
from sknest._data.encoder import Encoder
from sknest._model.folded import Lookup, Step
from sknest._model.losses import Loss, Softmax
from sknest._model.monotone import Directions, SignsAndDirections
from sknest._model.parts.base import Part, PartContext, Slot, Weights
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

_MAX_TABLE_CELLS = 2**25  # Of one member's table.
_MAX_WIDTH = 256  # Of the part's result.
MAX_MEANS = 10  # The most classes or targets with which an estimator uses statistics.
_MAX_SCALED_TARGET = 10.0  # Targets are clipped, so that one outlier does not stand for its level.


def targets_to_average(y: np.ndarray, loss: Loss, n_outputs: int) -> np.ndarray:
    """Turn the encoded targets into (n_rows, n_means): a column for each mean that a level has."""
    if isinstance(loss, Softmax):
        classes = [1] if n_outputs == 2 else np.arange(n_outputs)
        return (y == classes).astype(float)
    n_quantiles = math.prod(loss.shape)  # Each has a column in y, and the middle one is used.
    middle_columns = y[:, n_quantiles // 2 :: n_quantiles].astype(float)
    return middle_columns.clip(-_MAX_SCALED_TARGET, _MAX_SCALED_TARGET)


def predicted_means(outputs: np.ndarray, loss: Loss) -> np.ndarray:
    """Return what a model with these outputs predicts for `targets_to_average`."""
    predictions = loss.link(np, outputs)
    if isinstance(loss, Softmax):
        return predictions[:, 1:] if outputs.shape[1] == 2 else predictions
    return targets_to_average(predictions, loss, outputs.shape[1])


def moments(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the columns' means and standard deviations, as (2, n_columns)."""
    mean = np.average(y, axis=0, weights=weight)
    deviation = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weight))
    return np.array([mean, np.maximum(deviation, 1e-6)])


def _count_means(context: PartContext) -> int:
    n_outputs = len(context.output_bias)
    if isinstance(context.loss, Softmax):
        return 1 if n_outputs == 2 else n_outputs
    return n_outputs // context.loss.n_outputs(1) // math.prod(context.loss.shape)


def choose_codes(context: PartContext) -> list[int]:
    """Return the indices, among the encoder's columns of codes, of those that get statistics.

    The columns with the most levels come first and then the pairs, for as long as they fit.
    """
    if not context.params["target_statistics"]:
        return []
    encoder = context.encoder
    n_levels = encoder.n_levels
    candidates = [i for i, count in enumerate(encoder.own_n_levels) if count >= MANY_LEVELS]
    candidates.sort(key=lambda i: -n_levels[i])
    first_pair = len(n_levels) - len(encoder.derived.pairs)
    candidates += range(first_pair, len(n_levels))

    cells_per_level = _count_means(context) + 1
    total_cells = np.cumsum([n_levels[i] * cells_per_level for i in candidates])
    n_fitting = int(np.count_nonzero(total_cells <= _MAX_TABLE_CELLS))
    n_chosen = min(n_fitting, _MAX_WIDTH // cells_per_level)
    return sorted(candidates[:n_chosen])


@dataclass(frozen=True, eq=False)
class LevelStatistics(Part):
    """Appends, for each code, the mean targets and the count of the rows that share it.

    The table counts the training rows, so those must not read it. In training each row
    brings values of its own, after its encoded columns: see `sknest._training.crossfit`.
    """

    n_columns: int  # Of the encoded row.
    columns: tuple[int, ...]
    n_levels: tuple[int, ...]
    n_means: int
    n_rows: int  # Of the first fit. A count is measured against that of an even spread.
    moments: np.ndarray  # Of the first fit's targets. The means are measured against them.

    name = "statistics"
    parameters = ("target_statistics",)

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        encoder = context.encoder
        chosen = choose_codes(context)
        if not chosen:
            return None
        y = targets_to_average(context.y, context.loss, len(context.output_bias))
        return cls(
            n_columns=encoder.width,
            columns=tuple(encoder.n_numbers + i for i in chosen),
            n_levels=tuple(encoder.n_levels[i] for i in chosen),
            n_means=_count_means(context),
            n_rows=context.n_rows,
            moments=moments(y, context.weight),
        )

    def with_more_levels(self, encoder: Encoder) -> Self:
        n_levels = (encoder.n_levels[j - encoder.n_numbers] for j in self.columns)
        return replace(self, n_levels=tuple(n_levels))

    def row_sources(self, larger: Self) -> dict[str, np.ndarray]:
        """A new level starts with the statistics of an unknown one."""
        sources = []
        for start, old, new in zip(self.starts, self.n_levels, larger.n_levels, strict=False):
            sources += [start + np.arange(old + 1), np.full(new - old, start)]
        return {"statistics.table": np.concatenate(sources)}

    @property
    def n_outputs(self) -> int:
        return len(self.columns) * (self.n_means + 1)

    @property
    def starts(self) -> np.ndarray:
        """The table's row for code 0 of each column, and then its length."""
        return np.cumsum([0, *(count + 1 for count in self.n_levels)])

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        levels_by_column = dict(enumerate(encoder.n_levels, start=encoder.n_numbers))
        n_levels = tuple(levels_by_column.get(column) for column in self.columns)
        fits = self.columns and self.n_columns == encoder.width and self.n_levels == n_levels
        require(fits, "the statistics do not have one row for each level")
        # A model of format 2 has no moments.
        has_scale = self.moments.shape in ((2, 0), (2, self.n_means))
        require(has_scale and (self.moments[1] > 0).all(), "the statistics have no scale")
        return n_inputs + self.n_outputs

    def slots(self) -> Iterator[Slot]:
        yield Slot("statistics.table", (int(self.starts[-1]), self.n_means + 1), trained=False)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        built = torch.nn.Module()
        built.register_buffer("table", torch.zeros(next(self.slots()).shape, dtype=dtype))
        return built

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        import torch

        if x.shape[1] > self.n_columns:  # In training, the rows bring their statistics.
            return torch.cat([h, x[:, self.n_columns :]], 1)
        codes = x[:, list(self.columns)].long()
        table_rows = codes + codes.new_tensor(self.starts[:-1])
        return torch.cat([h, built.table[table_rows].flatten(1)], 1)

    def signs(self, inputs: np.ndarray, directions: Directions) -> SignsAndDirections:
        return {}, np.pad(inputs, (0, self.n_outputs))

    def fold(self, weights: Weights) -> list[Step]:
        tables = np.split(weights["statistics.table"], self.starts[1:-1])
        return [Lookup.of(self.columns, tables)]
