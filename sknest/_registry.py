"""Every kind of column, part of the network, loss and solver, and how each is stored.

An entry is all that a new one needs, beside its own class. Its key and the names of its fields are
part of the stored format, and must not change without a migration.
"""

import numpy as np

from sknest._data.columns.categories import Categories
from sknest._data.columns.counters import Counters
from sknest._data.columns.dates import DAY, Dates
from sknest._data.columns.numbers import Numbers
from sknest._data.columns.text import Text
from sknest._data.parsing.date_text import ORDERS
from sknest._data.parsing.dates import DateNotation
from sknest._data.parsing.numbers import LOCALES, NumberNotation
from sknest._data.parsing.times import TimeNotation
from sknest._data.text.projection import TextProjection
from sknest._model import losses
from sknest._model.function_loss import FunctionLoss
from sknest._model.parts.inputs import Embeddings, FeatureActivations, Gains
from sknest._model.parts.layers import Layers
from sknest._model.parts.modes import OutputModes
from sknest._model.parts.pruned_features import PrunedFeatureActivations
from sknest._model.parts.shortcut import Shortcut
from sknest._model.parts.statistics import LevelStatistics
from sknest._model.parts.terms import TermActivations
from sknest._model.parts.trend import Trend
from sknest._model.vote import Vote
from sknest._solvers.adam import AdamWSolver, RAdamSolver
from sknest._solvers.base import Solver
from sknest._solvers.lbfgs import LBFGSSolver
from sknest._solvers.lm import LevenbergMarquardtSolver
from sknest._solvers.muon import MuonSolver
from sknest._surrogate.prior import Prior
from sknest._surrogate.solver import EvidenceSolver
from sknest._utils.records import (
    MATRIX,
    NOT_STORED,
    POSITIONS,
    VECTOR,
    Many,
    Record,
    StoredAs,
    array,
    list_of,
)
from sknest._utils.rules import (
    BOOLEAN,
    COUNT,
    FRACTION,
    NONE,
    POSITIVE,
    POWER,
    QUANTILES,
    Rule,
    instance,
    integer,
    one_of,
)
from sknest._utils.shapes import SHARINGS, STARTS, KnotGrid

_LEVEL = instance(str | int | float | None, "levels")
_KNOTS = Rule("rows of knots", lambda v: MATRIX.accepts(v) and (v[:, 1:] >= v[:, :-1]).all())
_NUMBERS = {
    "positions": POSITIONS, "centre": VECTOR, "multiplier": VECTOR, "fill": VECTOR,
    "linear_range": VECTOR, "flagged": POSITIONS, "unvaried": StoredAs("constant", POSITIONS),
    "quantiles": StoredAs("knots", _KNOTS), "takes_dates": BOOLEAN, "extents": MATRIX,
    "clip_range": MATRIX,
}  # fmt: skip
_TEXT_PROJECTION = Record(
    TextProjection, pieces=list_of(instance(str, "strings")), idf=VECTOR,
    weight=array(np.float32, None, None), centre=VECTOR, multiplier=VECTOR, length_range=VECTOR,
    quantiles=_KNOTS, target_means=VECTOR, n_rows=COUNT,
)  # fmt: skip

COLUMNS = {  # A later kind has the first choice of the columns.
    "numbers": Record(Numbers, **_NUMBERS),
    "counters": Record(Counters, positions=POSITIONS),
    "categories": Record(
        Categories, positions=POSITIONS, levels=Many(list_of(_LEVEL)), known_shares=VECTOR,
        spellings=Many(list_of(_LEVEL)), matching=integer(1, 3),
    ),
    "dates": Record(
        Dates, **_NUMBERS, zones=Many(instance(str | None, "a name")), changes=VECTOR,
        offsets=MATRIX, wave_columns=Many(integer(0)), wave_periods=Many(POSITIVE),
        wave_knots=_KNOTS, weekday_columns=Many(integer(0)),
    ),
    "text": Record(Text, positions=POSITIONS, projections=Many(_TEXT_PROJECTION)),
}  # fmt: skip

NOTATIONS = {
    "number": Record(
        NumberNotation, position=integer(0), locale=one_of(*LOCALES),
        unit=instance(str, "a unit"),
    ),
    "time": Record(TimeNotation, position=integer(0)),
    "date": Record(
        DateNotation, position=integer(0), from_text=BOOLEAN, order=one_of("", *ORDERS),
        first_year=integer(1600, 2100), offsets=Many(integer(1 - DAY, DAY - 1)),
    ),
}  # fmt: skip

PARTS = {  # In the order in which a row passes through them.
    "feature_activations": Record(FeatureActivations, knots=_KNOTS, n_channels=COUNT),
    "pruned_feature_activations": Record(
        PrunedFeatureActivations, knots=_KNOTS, n_channels=COUNT
    ),
    "term_activations": Record(
        TermActivations, operand_knots=_KNOTS, operand_heights=array(float, None, None, None),
        operand_units=MATRIX, n_terms=COUNT, n_knots=COUNT,
    ),
    "embeddings": Record(
        Embeddings, first=integer(0), n_levels=Many(COUNT), widths=Many(integer(0))
    ),
    "level_statistics": Record(
        LevelStatistics, n_columns=COUNT, columns=Many(integer(0)), n_levels=Many(COUNT),
        n_means=COUNT, n_rows=COUNT, moments=MATRIX,
    ),
    "gains": Record(Gains, n_inputs=COUNT, first_channel=integer(0), n_channels=integer(0)),
    "layers": Record(
        Layers, n_inputs=COUNT, hidden_layer_sizes=Many(COUNT), height=COUNT,
        activation_layer_sizes=Many(COUNT), activation_init=one_of(*STARTS),
        activation_sharing=one_of(*SHARINGS), batch_norm=BOOLEAN, output_bias=VECTOR,
        constant_inputs=POSITIONS, constant_outputs=POSITIONS, norm_epsilon=POSITIVE,
        grid=Record(KnotGrid, radius=POSITIVE, most_spans=COUNT, smooth=BOOLEAN),
    ),
    "output_modes": Record(OutputModes, loadings=MATRIX, projection=MATRIX, importance=VECTOR),
    "shortcut": Record(Shortcut, n_outputs=COUNT, n_inputs=COUNT),
    "trend": Record(Trend, slopes=MATRIX),
}  # fmt: skip

ATTACHMENTS = {
    "prior": Record(
        Prior, first_layer_is_fixed=StoredAs("holds_first", BOOLEAN),
        n_activations=StoredAs("n_shapes", Many(COUNT)), bases=Many(MATRIX),
        groups=Many(integer(0)), n_outputs=COUNT,
    ),
    "vote": Record(Vote, n_outputs=COUNT),
}  # fmt: skip

LOSSES = {  # The key of a loss for quantities is the value of the regressor's ``loss``.
    "softmax": Record(losses.Softmax),
    "sigmoid": Record(losses.Sigmoid),
    "squared_error": Record(losses.SquaredError),
    "absolute_error": Record(losses.AbsoluteError),
    "huber": Record(losses.Huber),
    "poisson": Record(losses.Poisson),
    "gamma": Record(losses.Gamma),
    "tweedie": Record(losses.Tweedie, power=POWER),
    "quantile": Record(losses.Quantile, quantile=QUANTILES),
    "function": Record(
        FunctionLoss, slopes=Many(POSITIVE), like_quantile=FRACTION | NONE, function=NOT_STORED
    ),
}

SOLVERS: dict[str, type[Solver]] = {
    solver.name: solver
    for solver in (
        AdamWSolver,
        RAdamSolver,
        MuonSolver,
        LBFGSSolver,
        LevenbergMarquardtSolver,
        EvidenceSolver,
    )
}
DEFAULT_SOLVER = AdamWSolver


def make_solver(name: str) -> Solver:
    """Return a new instance of a solver. "auto" follows the rules of the default one."""
    return DEFAULT_SOLVER() if name == "auto" else SOLVERS[name]()
