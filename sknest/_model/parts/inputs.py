"""The parts that turn the encoded row into what the first layer reads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sknest._data.encoder import Encoder
from sknest._model.folded import Lookup, Ramps, Scale, Step
from sknest._model.monotone import Directions, SignsAndDirections, gain_signs
from sknest._model.parts.base import ParamGroup, Part, PartContext, Slot, Weights
from sknest._model.parts.statistics import choose_codes
from sknest._model.parts.terms import TermActivations
from sknest._model.settings import Settings
from sknest._utils.rules import require

if TYPE_CHECKING:
    import torch

EMBEDDING_WIDTH = 8  # For a categorical column.
_VALUE_EMBEDDING_WIDTH = 4  # For the values of a numeric column.
_MAX_EMBEDDING_WEIGHTS = 2**19  # Of one column. Every step of training updates them all.
# With fewer rows for each level, an embedding overfits long before the statistics are learned.
_MIN_ROWS_PER_LEVEL = 200


@dataclass(frozen=True, eq=False)
class FeatureActivations(Part):
    """Appends several learned functions of each column that has knots."""

    knots: np.ndarray  # (n_features, n_knots)
    n_channels: int  # Of each column.

    name = "features"
    parameters = ("feature_channels", "feature_knots")

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        quantiles = context.encoder.knots
        n_channels = context.params["feature_channels"]
        if len(quantiles) == 0 or not n_channels:
            return None
        return cls(_choose_knots(quantiles, context.params["feature_knots"]), n_channels)

    @property
    def n_outputs(self) -> int:
        return len(self.knots) * self.n_channels

    @property
    def n_ramps(self) -> np.ndarray:
        """For each column, the count of the ramps that have weights."""
        return np.full(len(self.knots), self.knots.shape[1] - 1)

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        message = "the knots are not the columns' own"
        n_knots = self.knots.shape[1]
        require(len(encoder.knots) > 0 and n_knots > 1, message)
        require(np.array_equal(self.knots, _choose_knots(encoder.knots, n_knots)), message)
        return n_inputs + self.n_outputs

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

    def signs(self, inputs: np.ndarray, directions: Directions) -> SignsAndDirections:
        n_features, n_knots = self.knots.shape
        n_ramps = n_knots - 1
        features = inputs[:n_features]
        # Ramps of one sign add up, where those of mixed signs mostly cancel. So they start smaller.
        feature_signs = gain_signs(features) / n_ramps**0.5
        shape = n_features, self.n_channels, n_ramps
        signs = {"features.weight": np.broadcast_to(feature_signs[:, None, None], shape)}
        return signs, np.append(inputs, features.repeat(self.n_channels))

    def weight_by_column(self, weights: Weights) -> np.ndarray:
        """Return the ramps' weights, as (n_features, n_channels, n_knots - 1)."""
        return weights["features.weight"]

    def fold(self, weights: Weights) -> list[Step]:
        lines = weights["features.lines"][..., None]
        slopes, intercepts = lines
        return [Ramps(slopes, intercepts, self.weight_by_column(weights), key=lines.tobytes())]


@dataclass(frozen=True, eq=False)
class Embeddings(Part):
    """Appends a learned vector for each code. Code 0 is an unknown level, and gives zeros."""

    first: int  # The first column of codes.
    n_levels: tuple[int, ...]
    widths: tuple[int, ...]  # Zero for a column that has no embedding.

    name = "embeddings"
    parameters = ("value_embeddings",)

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        encoder = context.encoder
        has_statistics = set(choose_codes(context))
        widths = []
        for index, n_levels in enumerate(encoder.own_n_levels):
            if index in has_statistics and context.n_rows < _MIN_ROWS_PER_LEVEL * n_levels:
                widths.append(0)
            else:
                widths.append(_embedding_width(context, n_levels))
        max_value_width = _VALUE_EMBEDDING_WIDTH if context.params["value_embeddings"] else 0
        derived = encoder.derived
        widths += [min(n, max_value_width) for n in derived.n_values[: derived.n_few_valued]]
        widths += [0] * (derived.n_binned + len(derived.pairs))
        return cls(encoder.n_numbers, encoder.n_levels, tuple(widths)) if any(widths) else None

    @property
    def columns(self) -> list[int]:
        """The columns of the encoded row that have a table."""
        return [j for j, width in enumerate(self.widths, start=self.first) if width]

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        fits = (
            self.first == encoder.n_numbers
            and self.n_levels == encoder.n_levels
            and len(self.widths) == len(self.n_levels)
            and any(self.widths)
        )
        require(fits, "the embedding tables do not have one row for each level")
        return n_inputs + sum(self.widths)

    def slots(self) -> Iterator[Slot]:
        all_shapes = zip(self.n_levels, self.widths, strict=True)
        shapes = [(n_levels, width) for n_levels, width in all_shapes if width]
        for index, shape in enumerate(shapes):
            yield Slot(f"embeddings.{index}", shape)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        """Start one-hot if the levels fit. Centring puts an unknown level among the known ones."""
        import torch

        tables = []
        for slot in self.slots():
            n_levels, width = slot.shape
            if n_levels <= width:
                table = torch.eye(n_levels, width, dtype=torch.float64)
            else:
                table = 0.1 * torch.randn(slot.shape, generator=generator, dtype=torch.float64)
            tables.append((table - table.mean(dim=0)).to(dtype))
        return torch.nn.ParameterList(tables)

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        import torch
        from torch.nn.functional import pad

        from sknest.nn._indexing import select_rows

        vectors = []
        for column, table in zip(self.columns, built, strict=True):
            with_unknown_level = pad(table, (0, 0, 1, 0))
            vectors.append(select_rows(with_unknown_level, x[:, column].long()))
        return torch.cat([h, *vectors], dim=1)

    def with_more_levels(self, encoder: Encoder) -> Self:
        return replace(self, n_levels=encoder.n_levels)

    def row_sources(self, larger: Self) -> dict[str, np.ndarray]:
        sources = {}
        for old, new in zip(self.slots(), larger.slots(), strict=True):
            n_added = new.shape[0] - old.shape[0]
            if n_added:
                sources[old.name] = np.append(np.arange(old.shape[0]), np.full(n_added, -1))
        return sources

    def signs(self, inputs: np.ndarray, directions: Directions) -> SignsAndDirections:
        return {}, np.pad(inputs, (0, sum(self.widths)))

    def fold(self, weights: Weights) -> list[Step]:
        tables = [np.insert(weights[slot.name], 0, 0, axis=0) for slot in self.slots()]
        return [Lookup.of(self.columns, tables)]


@dataclass(frozen=True, eq=False)
class Gains(Part):
    """Multiplies each input of the first layer by a learned gain.

    A gain learns faster than a column of weights, so the network can select its inputs.
    """

    n_inputs: int
    first_channel: int  # The first input that comes from the feature activations.
    n_channels: int  # The count of such inputs.

    name = "gain"

    @classmethod
    def design(cls, context: PartContext) -> Self | None:
        n_channels = count_channels(context)
        if n_channels:
            wanted = context.options.shortcut_and_gains
        else:  # Height 1 is a plain ReLU network.
            is_nested = context.params["height"] > 1
            wanted = is_nested and context.options.gains_without_feature_activations
        return cls(context.width, context.encoder.n_numbers, n_channels) if wanted else None

    def width(self, n_inputs: int, encoder: Encoder) -> int:
        require(self.n_inputs == n_inputs, "there is not one gain for each input")
        return n_inputs

    def slots(self) -> Iterator[Slot]:
        yield Slot("gain", (self.n_inputs,), folds_away=True)

    def build(self, generator: "torch.Generator", dtype: "torch.dtype") -> Any:
        import torch

        gain = torch.ones(self.n_inputs, dtype=dtype)
        channels = slice(self.first_channel, self.first_channel + self.n_channels)
        gain[channels] = 0.5  # The channels start as noise.
        return torch.nn.Parameter(gain)

    def forward(self, built: Any, h: "torch.Tensor", x: "torch.Tensor") -> "torch.Tensor":
        return h * built

    def param_group(self, tensor_name: str, settings: Settings) -> ParamGroup:
        return ParamGroup("gains", rate=6.0, shrink=settings.input_sparsity)

    def signs(self, inputs: np.ndarray, directions: Directions) -> SignsAndDirections:
        return {"gain": gain_signs(inputs)}, inputs

    def fold(self, weights: Weights) -> list[Step]:
        gain = weights["gain"][:, None]
        return [Scale(gain, np.zeros_like(gain))]


def _embedding_width(context: PartContext, n_levels: int) -> int:
    if context.options.one_hot_levels:
        return n_levels
    max_width = min(EMBEDDING_WIDTH, max(1, _MAX_EMBEDDING_WEIGHTS // n_levels))
    if context.streamed:  # A later call may bring more levels.
        return max_width
    return min(n_levels, max_width)


def _choose_knots(quantiles: np.ndarray, n_knots: int) -> np.ndarray:
    """Take evenly spaced ones of each feature's quantiles, with the first and the last."""
    chosen = np.linspace(0, quantiles.shape[1] - 1, n_knots).round().astype(int)
    return quantiles[:, chosen].copy()


def count_channels(context: PartContext) -> int:
    """Count the results of the activations of features and terms among the earlier parts."""
    kinds = FeatureActivations, TermActivations
    return sum(part.n_outputs for part in context.earlier if isinstance(part, kinds))
