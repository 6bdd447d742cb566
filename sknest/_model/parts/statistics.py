"""What the training rows say of each level, for columns with too many levels to embed well."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.derived import MANY_LEVELS
from sknest._data.encoder import Encoder
from sknest._model.folded import Lookup, Step
from sknest._model.losses import Loss, Softmax
from sknest._model.monotone import Directions, Signed
from sknest._model.parts.base import Part, PartContext, Slot, Weights
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

_MOST_CELLS, _MOST_INPUTS = 2**25, 256  # Of one member's table, and of its results.
MOST_MEANS = 10
_FAR = 10.0  # Scaled targets are cut off here, so that one outlier does not stand for its level.


def summarised_targets(y: np.ndarray, loss: Loss, n_outputs: int) -> np.ndarray:
    """Return a column for each mean that a level has, given the encoded targets."""
    if isinstance(loss, Softmax):
        classes = [1] if n_outputs == 2 else np.arange(n_outputs)
        return (y == classes).astype(float)
    n_quantiles = math.prod(loss.shape)  # Each has a column of its own in y.
    return y[:, n_quantiles // 2 :: n_quantiles].astype(float).clip(-_FAR, _FAR)


def moments(y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the mean of each column, and below them the standard deviations."""
    mean = np.average(y, axis=0, weights=weight)
    deviation = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weight))
    return np.array([mean, np.maximum(deviation, 1e-6)])


def _count_means(context: PartContext) -> int:
    n_outputs = len(context.output_bias)
    if isinstance(context.loss, Softmax):
        return 1 if n_outputs == 2 else n_outputs
    return n_outputs // context.loss.n_outputs(1) // math.prod(context.loss.shape)


def summarised(context: PartContext) -> list[int]:
    """Choose among the encoder's codes: those with many levels and then pairs, while they fit."""
    n_levels, derived, size = (
        context.encoder.n_levels,
        context.encoder.derived,
        _count_means(context) + 1,
    )
    if not context.params["target_statistics"]:
        return []
    own = range(len(context.encoder.own_n_levels))
    many = sorted((i for i in own if n_levels[i] >= MANY_LEVELS), key=lambda i: -n_levels[i])
    wanted = [*many, *range(len(n_levels) - len(derived.pairs), len(n_levels))]
    fitting = np.cumsum([n_levels[i] * size for i in wanted]) <= _MOST_CELLS
    return sorted(wanted[: min(fitting.sum(), _MOST_INPUTS // size)])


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

    name, parameters = "statistics", ("target_statistics",)

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        encoder, chosen = context.encoder, summarised(context)
        if not chosen:
            return None
        y = summarised_targets(context.y, context.loss, len(context.output_bias))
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

    def width(self, given: int, encoder: Encoder) -> int:
        counts = dict(enumerate(encoder.n_levels, start=encoder.n_numbers))
        found = encoder.width, tuple(map(counts.get, self.columns))
        fits = self.columns and found == (self.n_columns, self.n_levels)
        require(fits, "the statistics do not have one row for each level")
        fits = self.moments.shape in ((2, 0), (2, self.n_means))
        require(fits and (self.moments[1] > 0).all(), "the statistics have no scale")
        return given + self.n_outputs

    def slots(self) -> Iterator[Slot]:
        yield Slot("statistics.table", (int(self.starts[-1]), self.n_means + 1), trained=False)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        built = torch.nn.Module()
        built.register_buffer("table", torch.zeros(next(self.slots()).shape, dtype=dtype))
        return built

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        import torch

        if x.shape[1] > self.n_columns:
            return torch.cat([h, x[:, self.n_columns :]], 1)
        codes = x[:, list(self.columns)].long()
        return torch.cat([h, built.table[codes + codes.new_tensor(self.starts[:-1])].flatten(1)], 1)

    def signs(self, given: np.ndarray, directions: Directions) -> Signed:
        return {}, np.pad(given, (0, self.n_outputs))

    def fold(self, weights: Weights) -> list[Step]:
        return [Lookup.of(self.columns, np.split(weights["statistics.table"], self.starts[1:-1]))]
