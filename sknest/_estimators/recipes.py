"""The ways in which members differ. No one recipe suits all tables, so a model mixes several."""

from functools import partial
from typing import Any, NamedTuple


class Recipe(NamedTuple):
    """Values for the parameters that are left at "auto". The defaults are the plain recipe."""

    solver: str = "adamw"
    depth: int = 2  # The hidden layers.
    channels: int = 4  # feature_channels
    knots: int = 17  # feature_knots
    activation_init: str = "paper"
    activation_rate: float = 0.5  # activation_lr_factor
    dropout: float | None = None  # None leaves it to the rule.
    sparsity: float = 0.0  # input_sparsity, before the rule scales it.
    value_embeddings: bool = False
    target_statistics: bool = False
    terms: int = 0  # Sums, differences, products and ratios of two columns.

    # These multiply what the rules in `auto` give.
    width: float = 1
    epochs: float = 1
    batch: int = 1
    rate: float = 1
    decay: float = 1

    @property
    def is_plain(self) -> bool:
        return self == Recipe()


_adam = partial(Recipe, "adamw", target_statistics=True)
_muon = partial(
    Recipe,
    "muon",
    knots=33,
    activation_init="zigzag",
    activation_rate=1.5,
    target_statistics=True,
    batch=2,
)
_RELU: dict[str, Any] = {"activation_init": "relu", "activation_rate": 1.5}
_PAPER: dict[str, Any] = {"activation_init": "paper", "activation_rate": 0.5}

# An effort with n recipes takes the first n.
CLASSIFICATION = {
    "brief": _muon(
        channels=8, dropout=0.3, value_embeddings=True, terms=24, width=1.5, epochs=0.15, rate=3
    ),
    "light": _muon(
        channels=2, dropout=0.1, sparsity=0.03, value_embeddings=True, target_statistics=False,
        terms=24, epochs=0.3, rate=2, decay=0.5,
    ),
    "shallow": _muon(
        depth=1, **_PAPER, dropout=0.35, value_embeddings=True, target_statistics=False, width=1.5,
        epochs=0.5, rate=0.5, decay=0.5,
    ),
    "fine": _muon(knots=65, dropout=0.1, terms=24, epochs=0.5, batch=4, decay=3),
    "gentle": _adam(**_RELU, dropout=0.2, sparsity=0.03, terms=24, epochs=0.5, rate=0.5, decay=2),
    "sparse": _muon(
        channels=2, knots=17, dropout=0.1, sparsity=0.12, value_embeddings=True,
        target_statistics=False, terms=16, epochs=0.5, rate=3,
    ),
    "arithmetic": _muon(
        dropout=0.3, sparsity=0.12, value_embeddings=True, terms=40, epochs=0.3, rate=3, decay=3
    ),
    "large": _muon(
        depth=3, dropout=0.4, value_embeddings=True, terms=24, width=1.5, epochs=0.2
    ),
    "deep": _adam(
        depth=3, channels=8, knots=49, activation_init="relu", dropout=0.1, sparsity=0.03,
        epochs=0.5, decay=2,
    ),
    "long": _muon(
        channels=2, dropout=0.2, sparsity=0.03, value_embeddings=True, terms=24, rate=2, decay=2
    ),
    "smooth": _muon(**_PAPER, dropout=0.1, value_embeddings=True, decay=3),
    "steady": _muon(channels=2, dropout=0.2, sparsity=0.03, epochs=0.2, decay=3),
    "wide": _muon(
        channels=2, knots=17, dropout=0.45, sparsity=0.03, value_embeddings=True, terms=24,
        width=1.5, epochs=0.5, batch=4, rate=3, decay=0.5,
    ),
    "sharp": _muon(knots=65, dropout=0.1, value_embeddings=True, rate=2),
}  # fmt: skip
REGRESSION = {
    "arithmetic": _muon(
        knots=129, dropout=0.2, sparsity=0.12, terms=40, batch=4, rate=4, decay=0.5
    ),
    "brief": _adam(
        knots=65, dropout=0.1, sparsity=0.03, value_embeddings=True, target_statistics=False,
        terms=16, epochs=0.5, rate=3, decay=2,
    ),
    "steady": _muon(**_RELU, dropout=0.1, rate=2),
    "sparse": _adam(
        knots=129, **_RELU, sparsity=0.12, value_embeddings=True, width=0.5, batch=2, rate=4,
        decay=0.5,
    ),
    "gentle": _adam(
        knots=129, **_RELU, dropout=0.2, sparsity=0.03, value_embeddings=True, terms=16, decay=0.5
    ),
    "long": _muon(
        knots=129, **_PAPER, dropout=0.2, sparsity=0.03, target_statistics=False, width=1.5,
        epochs=2, batch=4, rate=2,
    ),
    "narrow": _muon(
        channels=8, knots=65, sparsity=0.03, target_statistics=False, width=0.5, rate=2, decay=2
    ),
    "wide": _muon(
        channels=2, knots=129, **_PAPER, dropout=0.1, sparsity=0.03, value_embeddings=True,
        terms=40, width=1.5, epochs=0.5, rate=3, decay=2,
    ),
    "deep": _muon(depth=3, knots=65, **_RELU, dropout=0.1, terms=16, rate=2, decay=3),
    "plain": Recipe(),
    "fine": _muon(
        channels=2, knots=129, **_RELU, dropout=0.2, sparsity=0.03, value_embeddings=True, terms=16,
        epochs=2, rate=3, decay=0.5,
    ),
    "light": _muon(
        channels=2, knots=129, value_embeddings=True, width=0.5, epochs=0.5, rate=4, decay=0.5
    ),
    "shallow": _muon(
        depth=1, channels=2, knots=17, **_RELU, dropout=0.2, sparsity=0.03, value_embeddings=True,
        target_statistics=False, terms=16, epochs=0.5, rate=2, decay=2,
    ),
    "coarse": _muon(channels=2, knots=9, **_RELU, sparsity=0.12, terms=16, rate=2),
}  # fmt: skip
