"""The parts that widen the encoded numbers into what the first layer reads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Lookup, Ramps, Scale, Step
from sknest._model.monotone import Directions, Signed, keeping
from sknest._model.parts.base import ParamGroup, Part, PartContext, Slot, Weights
from sknest._model.parts.statistics import summarised
from sknest._model.settings import Settings
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

EMBEDDING_WIDTH, VALUE_WIDTH = 8, 4
_MOST_EMBEDDING_WEIGHTS = 2**19  # Of one column. Every step of training updates them all.
_ROWS_PER_LEVEL = 200  # With fewer, an embedding overfits long before the statistics are learned.


@dataclass(frozen=True, eq=False)
class FeatureActivations(Part):
    """Appends several learned functions of each column that has knots."""

    knots: np.ndarray
    n_channels: int  # Of each column.

    name, parameters = "features", ("feature_channels", "feature_knots")

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        knots, n_channels = context.encoder.knots, context.params["feature_channels"]
        if not (len(knots) and n_channels):
            return None
        return cls(_thinned(knots, context.params["feature_knots"]), n_channels)

    @property
    def n_outputs(self) -> int:
        return len(self.knots) * self.n_channels

    def width(self, given: int, encoder: Encoder) -> int:
        own = len(encoder.knots) and _thinned(encoder.knots, n_knots := self.knots.shape[1])
        require(
            np.array_equal(self.knots, own) and n_knots > 1, "the knots are not the columns' own"
        )
        return given + self.n_outputs

    def slots(self) -> Iterator[Slot]:
        n_features, n_knots = self.knots.shape
        yield Slot("features.weight", (n_features, self.n_channels, n_knots - 1))
        yield Slot("features.lines", (2, n_features, n_knots - 1), trained=False)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        from sknest.nn import FeatureActivation

        return FeatureActivation(self.knots, self.n_channels, generator=generator, dtype=dtype)

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        import torch

        return torch.cat([h, built(x[:, : len(self.knots)])], dim=1)

    def param_group(self, tensor_name: str, settings: Settings) -> ParamGroup:
        return ParamGroup("features", rate=0.5, decay=1.0)

    def signs(self, given: np.ndarray, directions: Directions) -> Signed:
        own, shape = given[: len(self.knots)], next(self.slots()).shape
        # Ramps of one sign add up, where those of mixed signs mostly cancel.
        rising = np.broadcast_to(keeping(own)[:, None, None] / shape[2] ** 0.5, shape)
        return {"features.weight": rising}, np.append(given, own.repeat(self.n_channels))

    def fold(self, weights: Weights) -> list[Step]:
        lines = weights["features.lines"][..., None]
        return [Ramps(lines[0], lines[1], weights["features.weight"], lines.tobytes())]


@dataclass(frozen=True, eq=False)
class Embeddings(Part):
    """Appends a learned vector for each code. Code 0 is an unknown level, and gives zeros."""

    first: int  # The first column of codes.
    n_levels: tuple[int, ...]
    widths: tuple[int, ...]  # Zero for a column that it leaves alone.

    name, parameters = "embeddings", ("value_embeddings",)

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        encoder, derived = context.encoder, context.encoder.derived
        own = encoder.own_n_levels
        widths = [_embedding_width(context, count) for count in own]
        for i in summarised(context):
            if i < len(own) and context.n_rows < _ROWS_PER_LEVEL * own[i]:
                widths[i] = 0
        widths += [
            min(n, VALUE_WIDTH) * context.params["value_embeddings"] for n in derived.n_values
        ]
        widths += [0] * len(derived.pairs)
        return cls(encoder.n_numbers, encoder.n_levels, tuple(widths)) if any(widths) else None

    @property
    def columns(self) -> list[int]:
        """Those of the encoded row that have a table."""
        return [j for j, width in enumerate(self.widths, start=self.first) if width]

    def width(self, given: int, encoder: Encoder) -> int:
        fits = (self.first, self.n_levels) == (encoder.n_numbers, encoder.n_levels)
        fits &= len(self.widths) == len(self.n_levels) and any(self.widths)
        require(fits, "the embedding tables do not have one row for each level")
        return given + sum(self.widths)

    def slots(self) -> Iterator[Slot]:
        shapes = (shape for shape in zip(self.n_levels, self.widths, strict=True) if shape[1])
        for index, shape in enumerate(shapes):
            yield Slot(f"embeddings.{index}", shape)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        """Start one-hot if the levels fit. Centring puts an unknown level among the known ones."""
        import torch

        tables = (
            torch.eye(*shape, dtype=torch.float64)
            if shape[0] <= shape[1]
            else 0.1 * torch.randn(shape, generator=generator, dtype=torch.float64)
            for _, shape, *_ in self.slots()
        )
        return torch.nn.ParameterList((table - table.mean(dim=0)).to(dtype) for table in tables)

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        import torch
        from torch.nn.functional import embedding, pad

        pairs = zip((x[:, j].long() for j in self.columns), built, strict=True)
        return torch.cat([h, *(embedding(codes, pad(t, (0, 0, 1, 0))) for codes, t in pairs)], 1)

    def with_more_levels(self, encoder: Encoder) -> Self:
        return replace(self, n_levels=encoder.n_levels)

    def row_sources(self, larger: Self) -> dict[str, np.ndarray]:
        return {
            old.name: np.append(np.arange(old.shape[0]), np.full(new.shape[0] - old.shape[0], -1))
            for old, new in zip(self.slots(), larger.slots(), strict=True)
            if new.shape != old.shape
        }

    def signs(self, given: np.ndarray, directions: Directions) -> Signed:
        return {}, np.pad(given, (0, sum(self.widths)))

    def fold(self, weights: Weights) -> list[Step]:
        tables = [np.insert(weights[slot.name], 0, 0, axis=0) for slot in self.slots()]
        return [Lookup.of(self.columns, tables)]


@dataclass(frozen=True, eq=False)
class Gains(Part):
    """A gain learns faster than a column of weights, so the network can select its inputs."""

    n_inputs: int
    first_channel: int
    n_channels: int

    name = "gain"

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        n_channels = count_channels(context)
        if n_channels:
            wanted = context.options.shortcut
        else:  # Height 1 is a plain ReLU network.
            is_nested = context.params["height"] > 1
            wanted = is_nested and context.options.gains_without_feature_activations
        return cls(context.width, context.encoder.n_numbers, n_channels) if wanted else None

    def width(self, given: int, encoder: Encoder) -> int:
        require(self.n_inputs == given, "there is not one gain for each input")
        return given

    def slots(self) -> Iterator[Slot]:
        yield Slot("gain", (self.n_inputs,), folds_away=True)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        gain = torch.ones(self.n_inputs, dtype=dtype)
        gain[self.first_channel :][: self.n_channels] = 0.5  # The channels start as noise.
        return torch.nn.Parameter(gain)

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        return h * built

    def param_group(self, tensor_name: str, settings: Settings) -> ParamGroup:
        return ParamGroup("gains", rate=6.0, shrink=settings.input_sparsity)

    def signs(self, given: np.ndarray, directions: Directions) -> Signed:
        return {"gain": keeping(given)}, given

    def fold(self, weights: Weights) -> list[Step]:
        gain = weights["gain"][:, None]
        return [Scale(gain, np.zeros_like(gain))]


def _embedding_width(context: PartContext, n_levels: int) -> int:
    if context.options.one_hot_levels:
        return n_levels
    widest = min(EMBEDDING_WIDTH, max(1, _MOST_EMBEDDING_WEIGHTS // n_levels))
    return widest if context.streamed else min(n_levels, widest)  # A stream may bring more levels.


def _thinned(quantiles: np.ndarray, count: int) -> np.ndarray:
    return quantiles[:, np.linspace(0, quantiles.shape[1] - 1, count).round().astype(int)].copy()


def count_channels(context: PartContext) -> int:
    return sum(part.n_outputs for part in context.earlier if isinstance(part, FeatureActivations))
