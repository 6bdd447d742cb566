"""The head of the C file: a comment that says what goes in and out, and the prototypes."""

from typing import Any

import numpy as np

import sknest
from sknest._data.columns.dates import Dates
from sknest._export.c.file import CFile
from sknest._export.c.levels import CategoricalInput
from sknest._export.c.text import comment, escaped, quoted
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Classes, Targets

_MAX_LISTED_LEVELS = 12  # Of one column.

_INCLUDES = """
#include <math.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "A gap is NaN. Compile without -ffast-math, or add -fno-finite-math-only after it."
#endif
"""

_DECLARATIONS = """\
#ifdef __cplusplus
extern "C" {{
#endif
{prototypes}
#ifdef __cplusplus
}}
#endif"""


def signature(file: CFile) -> str:
    return f"void {file.name}(const {file.real} *x, {file.real} *out)"


def declarations(prototypes: list[str]) -> str:
    """Declare the public functions, with C's linkage also if the file is compiled as C++."""
    return _DECLARATIONS.format(prototypes="\n".join(prototypes))


def head_of_file(
    file: CFile,
    ensemble: Ensemble,
    names: list[str],
    categorical: dict[int, CategoricalInput],
    stack_bytes: int,
) -> str:
    outputs = _describe_outputs(ensemble.targets)
    paragraphs = [
        f"A NestNet, written by sknest {sknest.__version__}. Compile it as C99 or C++, and link it "
        "with -lm.",
        "",
        f"    {signature(file)};",
        "",
        f"predicts one row, from x[{len(names)}] into out[{len(outputs)}]. It allocates nothing, "
        f"keeps no state, and may be called by many threads at once. It needs about "
        f"{stack_bytes:,} bytes of stack.",
        "",
        "Inputs. A number is in the unit that it had in training, unscaled. A boolean is 0 or 1, "
        "a duration or a time of day is in seconds, and a date in seconds since 1970. Pass NAN for "
        "a gap in any column.",
        *_describe_inputs(ensemble, names, categorical),
        "",
        "Outputs.",
        *(f"    out[{index}]  {text}" for index, text in enumerate(outputs)),
    ]
    prototypes = [f"{signature(file)};"]
    if categorical:
        prototypes += [
            file.substitute("REAL NAME_code(long column, const char *level);"),
            file.substitute("REAL NAME_code_n(long column, const char *level, long length);"),
        ]
        paragraphs += [
            "",
            "Categories.",
            *(f"    {prototype}" for prototype in prototypes[1:]),
            "",
            "return what to put in x[column] for a level's text, in UTF-8. The second takes its "
            "length in bytes. They know the spellings of training. If the model's predict ignores "
            "stray spaces and letter case, so do they: any ASCII spaces and case, and beyond ASCII "
            "a text in lower, upper or title case. Any other text is an unknown level, which is a "
            "valid input. A null pointer is a gap. For a column that is no category, they return "
            "NAN.",
        ]
    return "\n".join([comment(paragraphs), _INCLUDES, declarations(prototypes)])


def _describe_inputs(
    ensemble: Ensemble, names: list[str], categorical: dict[int, CategoricalInput]
) -> list[str]:
    encoder = ensemble.encoder
    entries = encoder.describe(names)
    texts = {j: _describe_category(column) for j, column in categorical.items()}
    for group in encoder.in_use:
        if isinstance(group, Dates):
            for j, zone in zip(group.positions.tolist(), group.zones, strict=True):
                texts[j] = _describe_time(zone)
    lines = []
    for j, entry in enumerate(entries):
        text = texts.get(j) or _describe_other(entry)
        lines.append(f"    x[{j}]  {quoted(str(names[j]))}: {text}")
    return lines


def _describe_other(entry: dict[str, Any]) -> str:
    if entry["kind"] == "ignored":
        return "not used; pass 0"
    if not entry["detail"]:
        return entry["kind"]
    # The detail may hold a unit, which comes from the user's text.
    return f"{entry['kind']} ({escaped(entry['detail'])})"


def _describe_time(zone: str | None) -> str:
    if zone is None:
        return "time, in seconds since 1970-01-01 00:00 on its own clock; do not convert it to UTC"
    return f"time, in seconds since 1970-01-01 00:00 UTC; its cycles follow the zone {quoted(zone)}"


def _describe_category(column: CategoricalInput) -> str:
    listed = []
    for code, level in enumerate(column.levels[:_MAX_LISTED_LEVELS], start=1):
        text = "a gap" if level is None else quoted(level) if isinstance(level, str) else str(level)
        listed.append(text if column.is_numeric else f"{code} for {text}")
    if len(column.levels) > len(listed):
        listed.append(f"and {len(column.levels) - len(listed):,} more")
    if column.is_numeric:
        return f"category, as the number itself: {', '.join(listed)}"
    return f"category, as its code: 0 for an unknown level, {', '.join(listed)}"


def _describe_outputs(targets: Targets) -> list[str]:
    if isinstance(targets, Classes):
        if targets.indicator_dtype:
            return [f"the probability that label {label} applies" for label in targets.classes]
        return [f"the probability of {quoted(str(label))}" for label in targets.classes]
    quantiles = np.ravel(targets.loss.quantile_level).tolist() if targets.loss.shape else [None]
    return [
        ("the prediction" if quantile is None else f"the {quantile:g} quantile")
        + (f" of y[{target}]" if targets.y_shape else " of y")
        for target in range(targets.n_targets)
        for quantile in quantiles
    ]
