"""The table by which an ONNX graph finds a level. It matches exactly, so spellings are listed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sknest._data.columns.levels import Codebook, Level

_VARIANTS_OF_A_SPELLING = 16
_MOST_BYTES = 2**30  # Half of what an ONNX file can hold.


def level_codes(
    codebook: Codebook, spellings: list[Level], dtype: type, missing_string: str, name: str
) -> dict[Any, int]:
    """Map each input that the graph is to know to the code that ``predict`` gives it.

    ``spellings`` are those of training, and ``dtype`` is that of the graph's input.
    """
    if dtype is not object:
        real = np.float32 if dtype is np.float32 else np.float64
        keys: list[Any] = [np.nan if each is None else float(real(each)) for each in spellings]
        return _one_code_each(keys, spellings, codebook, name, real.__name__)

    if missing_string in spellings and codebook[missing_string] != codebook[None]:
        raise ValueError(
            f"missing_string must not be a category, but column {name!r} has the category "
            f'{missing_string!r}. Choose another, such as missing_string="<missing>".'
        )
    keys = [missing_string if each is None else str(each) for each in spellings]
    codes = _one_code_each(keys, spellings, codebook, name, "strings")
    _check_size(keys, name)
    texts = [str(each) for each in spellings if each is not None]
    if codebook[None]:
        texts.append("")  # A blank cell may be missing too.
    for variant in (variant for text in texts for variant in _variants(text)):
        if variant not in codes and variant != missing_string and (code := codebook[variant]):
            codes[variant] = code
    return codes | {missing_string: codebook[None]}


def _variants(text: str) -> Iterator[str]:
    bare = text.strip()
    for cased in dict.fromkeys([bare, bare.upper(), bare.lower(), bare.title()]):
        yield from (cased, f" {cased}", f"{cased} ", f" {cased} ")
    yield from (text.upper(), text.lower(), text.title()) if text != bare else ()


def _one_code_each(
    keys: list[Any], spellings: list[Level], codebook: Codebook, name: str, read_as: str
) -> dict[Any, int]:
    codes: dict[Any, int] = {}
    for key, spelling in zip(keys, spellings, strict=True):
        if codes.setdefault(key, codebook[spelling]) != codebook[spelling]:
            raise ValueError(
                f"ONNX reads column {name!r} as {read_as}, in which two of its categories are the "
                "same. Convert it to distinct strings, and refit."
            )
    return codes


def _check_size(keys: list[str], name: str) -> None:
    size = _VARIANTS_OF_A_SPELLING * sum(len(key.encode(errors="replace")) + 8 for key in keys)
    if size > _MOST_BYTES:
        raise ValueError(
            f"The spellings of a column's levels may take {_MOST_BYTES:,} bytes in an ONNX file, "
            f"but those of column {name!r} need {size:,}. Give it shorter levels, or use "
            "sknest.save."
        )
