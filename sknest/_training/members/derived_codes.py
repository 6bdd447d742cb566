"""Let a new model's encoder make the further codes that some member will read."""

from dataclasses import replace

import numpy as np

from sknest._data.derived import Cross, DerivedCodes, choose_pairs, pair_of_cross
from sknest._data.encoder import Encoder
from sknest._model.parts.statistics import targets_to_average
from sknest._model.targets import Targets
from sknest._solvers.base import Params
from sknest._training.encoding import Subsample
from sknest._training.interactions.crosses import choose_crosses


def add_derived_codes(
    subsample: Subsample, targets: Targets, member_params: list[Params]
) -> Subsample:
    """Return the same rows, with an encoder that has the codes of values and of pairs."""
    encoder = subsample.encoder
    sample = subsample.sample
    wants_values = any(params["value_embeddings"] for params in member_params)
    wants_pairs = any(params["target_statistics"] for params in member_params)
    # A cross jumps at the edges of its bins. A regression gains too little to make up for that.
    wants_crosses = wants_pairs and targets.loss.classifies and not sample.table.is_sparse

    constrained = np.flatnonzero(encoder.directions(member_params[0]["monotonic_cst"]))
    numbers = np.zeros((len(subsample.rows), 0))
    if (wants_values or wants_crosses) and len(encoder.knots):
        numbers = encoder.columns_with_knots(subsample.table, subsample.rows)

    derived = DerivedCodes()
    if wants_values:
        derived = derived.with_values(numbers, constrained)
    pairs = choose_pairs(encoder.n_numbers, encoder.n_levels) if wants_pairs else []
    if wants_crosses:
        y = targets_to_average(targets.encode(subsample.y), targets.loss, targets.n_outputs)
        crosses, cuts = choose_crosses(
            encoder, subsample.X, numbers, y, subsample.weight, excluded=constrained
        )
        derived = derived.with_bins(cuts)
        pairs += _as_pairs(crosses, replace(encoder, derived=derived))
    if pairs:
        X = replace(encoder, derived=derived).encode(sample.table, sample.rows, "float32")
        derived = derived.with_pairs(X, pairs)
    if not derived.n_levels:
        return subsample
    return Subsample(replace(encoder, derived=derived), sample)


def _as_pairs(crosses: list[Cross], encoder: Encoder) -> list[tuple[int, ...]]:
    """Name the columns of codes that each cross is made of. The encoder has its numbers' codes."""
    value_columns = encoder.derived.value_columns
    code_columns = {j: column for column, j in enumerate(value_columns, start=encoder.own_width)}
    n_levels = dict(enumerate(encoder.n_levels, start=encoder.n_numbers))
    return [pair_of_cross(cross, code_columns, n_levels) for cross in crosses]
