"""From format 2, which sknest 0.2 wrote, to format 3."""

from typing import Any

import numpy as np

from sknest._migrations import format_2_approximators

State = dict[str, Any]


def upgrade(state: State) -> State:
    fitted = state["fitted"]
    if fitted is not None and "members" in fitted:
        columns = [_upgrade_columns(group) for group in fitted["encoder"]["columns"]]
        fitted = fitted | {"encoder": _with_notations(fitted["encoder"]) | {"columns": columns}}
        fitted = fitted | {"members": [_upgrade_member(member) for member in fitted["members"]]}
        fitted["results"] = _upgrade_findings(fitted.pop("findings"))
        state = state | {"fitted": fitted}
    return format_2_approximators.upgrade(state)


def _upgrade_columns(group: State) -> State:
    if group["kind"] in ("numbers", "dates"):
        # Their ranges were not kept, and nothing was clipped.
        return group | {"extents": np.zeros((2, 0)), "clip_range": np.zeros((2, 0))}
    if group["kind"] == "categories":
        kept = {key: value for key, value in group.items() if key != "any_spelling"}
        matching = {False: 1, True: 2}[group["any_spelling"]]
        return kept | {"spellings": [[] for _ in group["levels"]], "matching": matching}
    return group


def _upgrade_member(member: State) -> State:
    parts = []
    attachments = []
    for part in member["architecture"]["parts"]:
        if part["kind"] in ("prior", "vote"):
            attachments.append(part)
        elif part["kind"] == "level_statistics":
            # The moments of the targets, which the statistics are measured against, were not kept.
            parts.append(part | {"moments": np.zeros((2, 0))})
        else:
            parts.append(part)
    architecture = member["architecture"] | {"parts": parts, "attachments": attachments}
    return member | {"architecture": architecture}


def _upgrade_findings(findings: State) -> State:
    results = dict(findings)
    results["posterior"] = results.pop("doubt")
    residual_models = [dict(band) for band in results.pop("bands")]
    for residual_model in residual_models:
        residual_model["features"] = residual_model.pop("clues")
    results["intervals"] = None
    if residual_models:  # They do not widen for what training did not see.
        results["intervals"] = {"residual_models": residual_models, "novelty": None}
    return results


def _with_notations(encoder: State) -> State:
    """Format 2 read no number from text, allowed no stray in dates, and kept them all in UTC."""
    date = {"kind": "date", "from_text": False, "order": "", "first_year": 1969, "offsets": []}
    groups = [group for group in encoder["columns"] if group["kind"] == "dates"]
    positions = [j for group in groups for j in group["positions"].tolist()]
    return encoder | {"notations": [date | {"position": j} for j in positions]}
