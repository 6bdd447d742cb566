"""How an ONNX graph finds the code of a level. It matches exactly, so spellings are listed."""

from typing import Any

import numpy as np

from sknest._data.columns.levels import Codebook, Level
from sknest._export.level_keys import codes_of_numbers, look_up_numbers, one_code_each
from sknest._export.onnx.graph import GraphBuilder, TracedArray

_VARIANTS_PER_SPELLING = 16  # Four cases, each with four ways to put spaces at its ends.
_MAX_BYTES = 2**30  # Half of what an ONNX file can hold.


def look_up_levels(
    graph: GraphBuilder, cells: TracedArray, codes: dict[Any, int], dtype: type
) -> TracedArray:
    """Replace each cell by its code as a float, or by 0 if it has none."""
    if dtype is object:
        cell_codes = graph.node(
            "LabelEncoder",
            cells,
            keys_strings=list(codes),
            values_int64s=list(codes.values()),
            default_int64=0,
        )
        return cell_codes.astype(np.float64)

    # LabelEncoder has no float64 keys in the operator sets that skl2onnx can write.
    return look_up_numbers(graph, cells, codes)


def level_codes(
    codebook: Codebook, spellings: list[Level], dtype: type, missing_string: str, name: str
) -> dict[Any, int]:
    """Map each input that the graph is to know to the code that ``predict`` gives it.

    ``spellings`` are those of training, ``dtype`` is that of the graph's input, and ``name`` is
    the column's.
    """
    if dtype is object:
        return _codes_of_strings(codebook, spellings, missing_string, name)
    float_type = np.float32 if dtype is np.float32 else np.float64
    return codes_of_numbers(codebook, spellings, float_type, name)


def _codes_of_strings(
    codebook: Codebook, spellings: list[Level], missing_string: str, name: str
) -> dict[Any, int]:
    missing_code = codebook[None]
    if missing_string in spellings and codebook[missing_string] != missing_code:
        raise ValueError(
            f"missing_string must not be a category, but column {name!r} has the category "
            f'{missing_string!r}. Choose another, such as missing_string="<missing>".'
        )
    keys = [missing_string if level is None else str(level) for level in spellings]
    codes = one_code_each(keys, spellings, codebook, name, "strings")
    _check_size(keys, name)

    texts = [str(level) for level in spellings if level is not None]
    if missing_code:
        texts.append("")  # A blank cell may be missing too.
    for text in texts:
        for variant in _variants(text):
            is_new = variant not in codes and variant != missing_string
            if is_new and codebook[variant]:
                codes[variant] = codebook[variant]
    codes[missing_string] = missing_code
    return codes


def _variants(text: str) -> list[str]:
    """Return a text in the usual cases, with and without a space at either end."""
    bare = text.strip()
    variants = []
    for cased in dict.fromkeys([bare, bare.upper(), bare.lower(), bare.title()]):
        variants += [cased, f" {cased}", f"{cased} ", f" {cased} "]
    if text != bare:
        variants += [text.upper(), text.lower(), text.title()]
    return variants


def _check_size(keys: list[str], name: str) -> None:
    size = _VARIANTS_PER_SPELLING * sum(len(key.encode(errors="replace")) + 8 for key in keys)
    if size > _MAX_BYTES:
        raise ValueError(
            f"The spellings of a column's levels may take {_MAX_BYTES:,} bytes in an ONNX file, "
            f"but those of column {name!r} need {size:,}. Give it shorter levels, or use "
            "sknest.save."
        )
