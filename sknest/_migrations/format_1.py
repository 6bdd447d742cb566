"""From format 1, which sknest 0.1 wrote, to format 2."""

import math
from typing import Any

import numpy as np

from sknest._utils.rules import require

State = dict[str, Any]


def upgrade(state: State) -> State:
    if (old := state["fitted"]) is None:
        return state
    if "members" in old:
        return state | {"fitted": _with_parts(old)}
    fitted = _with_outputs(old)
    if old["certified"] is True:
        fitted["certified"] = _proof_stands(state["params"], old)
    return state | {"fitted": fitted}


def _proof_stands(params: State, old: State) -> bool:
    """Tell whether an approximator shows that no gap in the proofs of sknest 0.1 affected it.

    Those proofs overlooked the rounding of float32 and float16 in the samples or in `modulus`,
    underflow, samples outside the box, and a jump at the very end of a smooth piece. Format 1 has
    no record of any of these. Only the paper's construction rules them all out: it samples a
    function within the box, and the least value in its table is one that the function returned.
    """
    if params.get("construction") != "paper" or params.get("lipschitz") is None:
        return False
    significand, _ = math.frexp(old["table"].min())
    needs_float64 = not math.ldexp(significand, 24).is_integer()  # float32 has 24 bits.
    is_far_from_underflow = old["error_bound"] > 1e-300
    return needs_float64 and is_far_from_underflow


def _with_outputs(old: State) -> State:
    """Format 2 gives an approximator a bound, and a column of cells or pieces, for each output."""
    fitted = {key: value for key, value in old.items() if key != "error_bound"}
    fitted["error_bounds"] = [old["error_bound"]]
    if "table" in old:
        return fitted | {"table": old["table"][:, None]}
    return fitted | {"pieces": [old["pieces"]]}


def _with_parts(old: State) -> State:
    """Format 2 lists a trained model's kinds of column and parts, and stores their constants."""
    e, a, targets, settings = (
        dict(old[k]) for k in ("encoder", "architecture", "targets", "settings")
    )
    loss, quantile = {"kind": settings.pop("loss")}, settings.pop("quantile")
    named = {loss["kind"], old["problem"]["loss"], targets.pop("loss", loss["kind"])}
    require(len(named) == 1, "it names two different losses")
    require(e["scaling"] in ("robust", "standard", None), "it names an unknown scaling")
    options = {"quantile": quantile} if loss["kind"] == "quantile" else {}
    numbers = {key: e[key] for key in ("centre", "multiplier", "fill", "flagged", "knots")} | {
        "kind": "numbers",
        "positions": e["numeric"],
        "linear_range": np.full(len(e["numeric"]) * (e["scaling"] == "robust"), 3.0),
        "constant": e["quiet"],
        "takes_dates": True,
    }
    positions = np.array(e["categorical"], dtype=np.int64)
    categories = {"kind": "categories", "positions": positions, "levels": e["levels"]}
    # The share of known values in training was not kept. Only a short list of levels was whole.
    shares = np.array([1.0 if len(each) <= 32 else 0.5 for each in e["levels"]])
    categories |= {"any_spelling": False, "known_shares": shares}
    shape = {key: a[key] for key in a if key.startswith(("activation_", "hidden_"))}
    shape |= {"height": a["height"], "batch_norm": a["batch_norm"]}
    fixed = shape | options | {key: e[key] for key in ("scaling", "categorical_features")}
    fixed |= {"feature_channels": a["feature_channels"], "solver": settings["solver"]}
    fixed |= {} if "classes" in targets else {"loss": loss["kind"]}
    fixed |= {"feature_knots": 17, "value_embeddings": False, "target_statistics": False}
    settings |= {"input_sparsity": 0.0, "leniency": 0.0, "recipe": "plain"}
    derived: State = {key: [] for key in ("value_columns", "n_values", "pairs", "n_keys")}
    derived |= {"edges": np.zeros((0, 0)), "keys": np.zeros(0)}
    architecture = {"n_numbers": a["n_plain"], "parts": _parts(a, shape), "dtype": a["dtype"]}
    architecture["directions"], fixed["monotonic_cst"] = {"numbers": [], "layers": []}, None
    shared = {"architecture": architecture, "settings": settings}
    fitted: State = {key: old[key] for key in ("n_features", "feature_names", "engine")} | {
        "encoder": {"columns": [numbers, categories], "left_out": {}, "derived": derived},
        "column_labels": None,
        "targets": targets | {"kind": "classes" if "classes" in targets else "values"},
        "problem": {key: old["problem"][key] for key in ("n_rows", "streamed")},
        "members": [_with_best_epoch(m, settings) | shared for m in old["members"]],
    }
    unknown = dict.fromkeys(("validation_fraction", "n_planned", "holdout", "importances"))
    fitted["findings"] = unknown | {"bands": [], "doubt": None}
    fitted["targets"]["loss"] = loss | options
    fitted["problem"] |= {"weight_unit": old["weight_unit"], "seed": old["seed"], "fixed": fixed}
    return fitted


def _with_best_epoch(member: State, settings: State) -> State:
    """Early stopping went back to the lowest validation loss, and left no note of it."""
    history = member["history"]
    if not (settings["early_stopping"] and any(losses := history.get("valid_loss", ()))):
        return member
    best = losses.index(min(loss for loss in losses if loss is not None)) + 1
    return member | {"history": history | {"best_epoch": [None] * (len(losses) - 1) + [best]}}


def _parts(a: State, shape: State) -> list[State]:
    n_numbers, n_channels = a["n_plain"], len(a["knots"]) * a["feature_channels"]
    widths = [min(count, 8) for count in a["n_levels"]]
    n_inputs, parts = n_numbers + n_channels + sum(widths), []
    if n_channels:
        features = {"knots": a["knots"], "n_channels": a["feature_channels"]}
        parts.append({"kind": "feature_activations"} | features)
    if widths:
        tables = {"first": n_numbers, "n_levels": a["n_levels"], "widths": widths}
        parts.append({"kind": "embeddings"} | tables)
    if a["input_gains"] is True:
        channels = {"first_channel": n_numbers, "n_channels": n_channels}
        parts.append({"kind": "gains", "n_inputs": n_inputs} | channels)
    layers = {"kind": "layers", "n_inputs": n_inputs, "output_bias": a["output_bias"]}
    layers |= {"constant_inputs": np.array(a["quiet"], dtype=np.int64)}
    layers |= {"constant_outputs": np.zeros(0, dtype=np.int64), "norm_epsilon": 1e-5}
    parts.append(layers | shape | {"grid": {"radius": 4.0, "most_spans": 32}})
    if a["shortcut"] is True:
        parts.append(
            {"kind": "shortcut", "n_outputs": len(a["output_bias"]), "n_inputs": n_numbers}
        )
    return parts
