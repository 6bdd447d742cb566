"""From format 2, which sknest 0.2 wrote, to format 3."""

from typing import Any

import numpy as np

State = dict[str, Any]


def upgrade(state: State) -> State:
    old = state["fitted"]
    if old is None:
        return state
    if "members" in old:
        return state | {"fitted": _upgrade_trained_model(old)}
    return state | {"fitted": _upgrade_approximator(old)}


def _upgrade_approximator(old: State) -> State:
    """Format 2 kept only labels that were strings, and clipped a point at any distance."""
    return old | {"column_labels": None, "refuses_far_points": False}


def _upgrade_trained_model(old: State) -> State:
    fitted = dict(old)
    fitted["encoder"] = _upgrade_encoder(old["encoder"])
    fixed = old["problem"]["fixed"] | {"text_features": None}  # No column was read as text.
    fitted["problem"] = old["problem"] | {"fixed": fixed}
    fitted["members"] = [_upgrade_member(member) for member in old["members"]]
    fitted |= {"waves": [], "members_share": 1.0}  # No surrogate had a Gaussian process.
    fitted["results"] = _upgrade_findings(fitted.pop("findings"))
    return fitted


def _upgrade_encoder(encoder: State) -> State:
    """Format 3 says how each column of dates, or of numbers as text, is parsed.

    Format 2 read no number from text, allowed no stray cell among dates, and kept them in UTC.
    """
    date = {"kind": "date", "from_text": False, "order": "", "first_year": 1969, "offsets": []}
    notations = []
    for group in encoder["columns"]:
        if group["kind"] == "dates":
            notations += [date | {"position": j} for j in group["positions"].tolist()]
    columns = [_upgrade_columns(group) for group in encoder["columns"]]
    derived = encoder["derived"] | {"n_binned": 0}  # No number was cut into bins.
    return encoder | {"columns": columns, "notations": notations, "derived": derived}


def _upgrade_columns(old: State) -> State:
    group = dict(old)
    if group["kind"] in ("numbers", "dates"):
        # Their ranges were not kept, and nothing was clipped.
        group["extents"] = np.zeros((2, 0))
        group["clip_range"] = np.zeros((2, 0))
    elif group["kind"] == "categories":
        any_spelling = group.pop("any_spelling")
        if any_spelling not in (False, True):
            raise ValueError("'any_spelling' is not a boolean")
        group["matching"] = 2 if any_spelling else 1  # The format whose rules match its levels.
        group["spellings"] = [[] for _ in group["levels"]]
    return group


def _upgrade_member(member: State) -> State:
    """In format 3, the prior and the vote are attachments. No row passes through them."""
    parts = []
    attachments = []
    for part in member["architecture"]["parts"]:
        if part["kind"] in ("prior", "vote"):
            attachments.append(part)
        elif part["kind"] == "level_statistics":
            # The moments of the targets, which the statistics are measured against, were not kept.
            parts.append(part | {"moments": np.zeros((2, 0))})
        elif part["kind"] == "layers":
            # A fine grid had straight pieces between its knots, and was flat left of them.
            parts.append(part | {"grid": part["grid"] | {"smooth": False}})
        else:
            parts.append(part)
    architecture = member["architecture"] | {"parts": parts, "attachments": attachments}
    settings = member["settings"] | {"noise_ranges": []}
    return member | {"architecture": architecture, "settings": settings}


def _upgrade_findings(findings: State) -> State:
    """Format 3 renames "doubt", "bands" and "clues", and groups what intervals need."""
    results = dict(findings)
    posterior = results.pop("doubt")
    results["posterior"] = None if posterior is None else posterior | {"kind": "laplace"}
    results["fidelity"] = None  # No model was distilled.
    residual_models = [dict(band) for band in results.pop("bands")]
    for residual_model in residual_models:
        residual_model["features"] = residual_model.pop("clues")
    results["intervals"] = None
    if residual_models:
        # The intervals of format 2 do not widen for rows that are unlike those of training.
        results["intervals"] = {"residual_models": residual_models, "novelty": None}
    return results
