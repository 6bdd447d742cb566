"""From format 1, which sknest 0.1 wrote, to format 2."""

import math
from typing import Any

import numpy as np

State = dict[str, Any]

# Constants that sknest 0.1 had in its code. Format 2 stores them with the model.
_LINEAR_RANGE = 3.0  # Robust scaling compresses values beyond this.
_FEATURE_KNOTS = 17
_MAX_EMBEDDING_WIDTH = 8
_NORM_EPSILON = 1e-5
_GRID_RADIUS = 4.0
_GRID_MOST_SPANS = 32

_MAX_LEVELS_IF_COMPLETE = 32  # A longer list of levels may have left out rare ones.


def upgrade(state: State) -> State:
    state = state | {"params": _upgrade_params(state["params"])}
    old = state["fitted"]
    if old is None:
        return state
    if "members" in old:
        return state | {"fitted": _upgrade_trained_model(old)}
    return state | {"fitted": _upgrade_approximator(old, state["params"])}


def _upgrade_params(old: State) -> State:
    """Turn two defaults of sknest 0.1 into the later default, "auto", where they have no effect.

    Further training would otherwise warn of a value that the user never chose.
    """
    if "activation_init" not in old:  # An approximator.
        return old
    params = dict(old)
    has_activations = old["height"] != 1 and np.size(old["hidden_layer_sizes"]) > 0
    has_learning_rate = old["solver"] not in ("lbfgs", "lm")
    if old["activation_init"] == "paper" and not has_activations:
        params["activation_init"] = "auto"
    if old["activation_lr_factor"] == 0.5 and not (has_activations and has_learning_rate):
        params["activation_lr_factor"] = "auto"
    return params


def _upgrade_approximator(old: State, params: State) -> State:
    """Format 2 gives an approximator a bound, and a column of cells or pieces, for each output."""
    fitted = dict(old)
    fitted["error_bounds"] = [fitted.pop("error_bound")]
    if "table" in old:
        fitted["table"] = old["table"][:, None]
    else:
        fitted["pieces"] = [old["pieces"]]
    if old["certified"] is True:
        fitted["certified"] = _proof_stands(params, old)
    return fitted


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


def _upgrade_trained_model(old: State) -> State:
    """Format 2 lists the kinds of column and the parts, and each member has its own design."""
    loss = _upgrade_loss(old)
    architecture = _upgrade_architecture(old["architecture"])
    settings = _upgrade_settings(old["settings"])
    members = [
        member
        | {
            "architecture": architecture,
            "settings": settings,
            "history": _upgrade_history(member["history"], settings["early_stopping"]),
        }
        for member in old["members"]
    ]
    kind_of_targets = "classes" if "classes" in old["targets"] else "values"
    return {
        "n_features": old["n_features"],
        "feature_names": old["feature_names"],
        "column_labels": None,
        "engine": old["engine"],
        "encoder": _upgrade_encoder(old["encoder"]),
        "targets": old["targets"] | {"kind": kind_of_targets, "loss": loss},
        "problem": {
            "n_rows": old["problem"]["n_rows"],
            "streamed": old["problem"]["streamed"],
            "weight_unit": old["weight_unit"],
            "seed": old["seed"],
            "fixed": _fixed_params(old, loss),
        },
        "members": members,
        "findings": {  # sknest 0.1 measured none of these.
            "validation_fraction": None,
            "n_planned": None,
            "holdout": None,
            "importances": None,
            "bands": [],
            "doubt": None,
        },
    }


def _upgrade_loss(old: State) -> State:
    """Format 1 names the loss in up to three places, and format 2 in one."""
    name = old["settings"]["loss"]
    if old["problem"]["loss"] != name or old["targets"].get("loss", name) != name:
        raise ValueError("it names two different losses")
    if name == "quantile":
        return {"kind": name, "quantile": old["settings"]["quantile"]}
    return {"kind": name}


def _upgrade_settings(old: State) -> State:
    settings = dict(old)
    del settings["loss"], settings["quantile"]
    return settings | {"input_sparsity": 0.0, "leniency": 0.0, "recipe": "plain"}


def _upgrade_history(history: State, early_stopping: bool) -> State:
    """Early stopping went back to the lowest validation loss, and left no note of its epoch."""
    losses = history.get("valid_loss", ())
    if not (early_stopping and any(losses)):
        return history
    lowest = min(loss for loss in losses if loss is not None)
    best_epochs: list[int | None] = [None] * len(losses)
    best_epochs[-1] = losses.index(lowest) + 1
    return history | {"best_epoch": best_epochs}


def _upgrade_encoder(old: State) -> State:
    if old["scaling"] not in ("robust", "standard", None):
        raise ValueError("it names an unknown scaling")
    n_compressed = len(old["numeric"]) if old["scaling"] == "robust" else 0
    numbers = {
        "kind": "numbers",
        "positions": old["numeric"],
        "centre": old["centre"],
        "multiplier": old["multiplier"],
        "fill": old["fill"],
        "flagged": old["flagged"],
        "knots": old["knots"],
        "linear_range": np.full(n_compressed, _LINEAR_RANGE),
        "constant": old["quiet"],
        "takes_dates": True,
    }
    # The share of training values that had a known level was not kept, so it is a guess.
    known_shares = [
        1.0 if len(levels) <= _MAX_LEVELS_IF_COMPLETE else 0.5 for levels in old["levels"]
    ]
    categories = {
        "kind": "categories",
        "positions": np.array(old["categorical"], dtype=np.int64),
        "levels": old["levels"],
        "any_spelling": False,
        "known_shares": np.array(known_shares),
    }
    nothing_derived = {
        "value_columns": [],
        "n_values": [],
        "edges": np.zeros((0, 0)),
        "pairs": [],
        "n_keys": [],
        "keys": np.zeros(0),
    }
    return {"columns": [numbers, categories], "left_out": {}, "derived": nothing_derived}


def _layer_params(architecture: State) -> State:
    """Return the estimator's parameters that shape its layers."""
    names = (
        "hidden_layer_sizes",
        "activation_layer_sizes",
        "activation_init",
        "activation_sharing",
        "height",
        "batch_norm",
    )
    return {name: architecture[name] for name in names}


def _fixed_params(old: State, loss: State) -> State:
    """Return the parameters that further training may not change."""
    fixed = _layer_params(old["architecture"]) | {
        "scaling": old["encoder"]["scaling"],
        "categorical_features": old["encoder"]["categorical_features"],
        "feature_channels": old["architecture"]["feature_channels"],
        "solver": old["settings"]["solver"],
        "feature_knots": _FEATURE_KNOTS,
        "value_embeddings": False,
        "target_statistics": False,
        "monotonic_cst": None,
    }
    if "classes" not in old["targets"]:
        fixed["loss"] = loss["kind"]
    if "quantile" in loss:
        fixed["quantile"] = loss["quantile"]
    return fixed


def _upgrade_architecture(old: State) -> State:
    return {
        "n_numbers": old["n_plain"],
        "parts": _parts(old),
        "dtype": old["dtype"],
        "directions": {"numbers": [], "layers": []},
    }


def _parts(old: State) -> list[State]:
    """List the parts of a format 1 architecture, in the order in which a row passes them."""
    n_numbers = old["n_plain"]
    n_channels = len(old["knots"]) * old["feature_channels"]
    embedding_widths = [min(count, _MAX_EMBEDDING_WIDTH) for count in old["n_levels"]]
    n_inputs = n_numbers + n_channels + sum(embedding_widths)

    features = {
        "kind": "feature_activations",
        "knots": old["knots"],
        "n_channels": old["feature_channels"],
    }
    embeddings = {
        "kind": "embeddings",
        "first": n_numbers,
        "n_levels": old["n_levels"],
        "widths": embedding_widths,
    }
    gains = {
        "kind": "gains",
        "n_inputs": n_inputs,
        "first_channel": n_numbers,
        "n_channels": n_channels,
    }
    layers = _layer_params(old) | {
        "kind": "layers",
        "n_inputs": n_inputs,
        "output_bias": old["output_bias"],
        "constant_inputs": np.array(old["quiet"], dtype=np.int64),
        "constant_outputs": np.zeros(0, dtype=np.int64),
        "norm_epsilon": _NORM_EPSILON,
        "grid": {"radius": _GRID_RADIUS, "most_spans": _GRID_MOST_SPANS},
    }
    shortcut = {"kind": "shortcut", "n_outputs": len(old["output_bias"]), "n_inputs": n_numbers}

    parts = []
    if n_channels:
        parts.append(features)
    if embedding_widths:
        parts.append(embeddings)
    if old["input_gains"] is True:
        parts.append(gains)
    parts.append(layers)
    if old["shortcut"] is True:
        parts.append(shortcut)
    return parts
