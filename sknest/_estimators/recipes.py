"""The ways in which members differ. No one recipe suits all tables, so a model mixes several."""

from functools import partial
from typing import NamedTuple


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

    # These multiply what the rules in `auto` give.
    width: float = 1
    epochs: float = 1
    batch: int = 1
    rate: float = 1
    decay: float = 1

    @property
    def is_plain(self) -> bool:
        return self == Recipe()


_muon = partial(Recipe, "muon", knots=33, activation_init="relu", activation_rate=1.5, batch=2)
_muon_paper = partial(_muon, activation_init="paper", activation_rate=0.5)

# An effort with n recipes takes the first n.
CLASSIFICATION = {
    "sharp": _muon(
        knots=65,
        activation_init="zigzag",
        dropout=0.1,
        value_embeddings=True,
        target_statistics=True,
        rate=2,
    ),
    "deep": Recipe(
        depth=3,
        channels=8,
        knots=49,
        activation_init="relu",
        dropout=0.1,
        sparsity=0.03,
        target_statistics=True,
        epochs=0.5,
        decay=2,
    ),
    "shallow": _muon_paper(
        depth=1, dropout=0.35, value_embeddings=True, width=1.5, epochs=0.5, rate=0.5, decay=0.5
    ),
    "smooth": _muon_paper(dropout=0.1, value_embeddings=True, target_statistics=True, decay=3),
    "sparse": _muon(
        channels=2, knots=17, dropout=0.1, sparsity=0.15, target_statistics=True, decay=2
    ),
    "steady": _muon(dropout=0.2, value_embeddings=True, target_statistics=True, decay=2),
    "wide": _muon(knots=17, dropout=0.25, target_statistics=True, width=2, batch=4, decay=3),
    "coarse": _muon(
        depth=3,
        knots=9,
        activation_init="zigzag",
        dropout=0.2,
        value_embeddings=True,
        target_statistics=True,
        rate=2,
        decay=2,
    ),
    "long": _muon(
        channels=8,
        dropout=0.3,
        sparsity=0.03,
        target_statistics=True,
        width=1.5,
        epochs=2,
        rate=2,
        decay=2,
    ),
    "plain": Recipe(),
}
REGRESSION = {
    "shallow": _muon_paper(
        depth=1,
        knots=129,
        dropout=0.2,
        sparsity=0.03,
        value_embeddings=True,
        target_statistics=True,
        batch=4,
        rate=4,
    ),
    "narrow": _muon(
        channels=8, knots=65, activation_init="zigzag", sparsity=0.03, width=0.5, rate=2, decay=2
    ),
    "plain": Recipe(),
    "steady": _muon(dropout=0.1, target_statistics=True, rate=2),
    "sparse": _muon(knots=17, sparsity=0.12, target_statistics=True, rate=2, decay=2),
    "gentle": _muon_paper(value_embeddings=True, epochs=1.5, rate=0.4),
    "wide": _muon(
        depth=1, dropout=0.2, target_statistics=True, width=3, epochs=2, batch=4, decay=2
    ),
    "fine": _muon(
        knots=97,
        activation_init="zigzag",
        dropout=0.1,
        target_statistics=True,
        width=1.5,
        epochs=2,
        batch=4,
        rate=2,
        decay=2,
    ),
    "deep": _muon(
        depth=3,
        knots=17,
        activation_init="zigzag",
        target_statistics=True,
        epochs=2,
        batch=4,
        rate=2,
        decay=2,
    ),
    "long": Recipe(
        knots=33,
        activation_init="relu",
        activation_rate=1.5,
        dropout=0.2,
        width=2,
        epochs=2,
        batch=2,
    ),
}
