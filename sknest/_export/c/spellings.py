"""The C functions from a level's string to its code.

They search a table three times: for the text as it is, then without stray spaces, and then in lower
case as well. Each entry has the code that ``predict`` gives to such a text, so a model whose rules
are stricter has fewer entries, and none is a guess.
"""

import re
import unicodedata

import numpy as np

from sknest._data.columns.levels import Codebook, Level
from sknest._export.c.file import CFile
from sknest._export.c.levels import LARGEST_WHOLE_DOUBLE, CategoricalInput
from sknest._export.c.text import MAX_LITERAL, as_bytes, initializer, string_literal
from sknest._export.level_keys import one_code_each

_MAX_BYTES = 2**28  # Of the levels of all columns. gcc needs several times as much memory.
_SPACES = re.compile(rb"[\t-\r\x1c- ]+")  # The ASCII characters at which str.split splits.

_CODE_FUNCTIONS = r"""
static int NAME_is_space(unsigned char c)
{
    return (c >= 9 && c <= 13) || (c >= 28 && c <= 32);
}

/* Orders a text, in the form that an entry is for, against that entry. */
static int NAME_compare(const char *text, long length, const struct NAME_spelling *entry)
{
    long i = 0;
    long k = 0;
    if (entry->form >= 1) {
        while (length > 0 && NAME_is_space((unsigned char)text[length - 1]))
            length--;
        while (i < length && NAME_is_space((unsigned char)text[i]))
            i++;
    }
    for (; i < length && k < entry->length; i++, k++) {
        int c = (unsigned char)text[i];
        if (entry->form >= 1 && NAME_is_space((unsigned char)c)) {
            while (NAME_is_space((unsigned char)text[i + 1]))
                i++;
            c = ' ';
        }
        if (entry->form == 2 && c >= 'A' && c <= 'Z')
            c += 'a' - 'A';
        if (c != (unsigned char)entry->text[k])
            return c - (unsigned char)entry->text[k];
    }
    return (i < length) - (k < entry->length);
}

REAL NAME_code_n(long column, const char *level, long length)
{
    const struct NAME_levels *levels = NAME_columns;
    const struct NAME_levels *end = levels + sizeof NAME_columns / sizeof *levels;
    while (levels < end && levels->column != column)
        levels++;
    if (levels == end)
        return NAN;
    if (!level)
        return levels->missing;
    for (int form = 0; form < 3; form++) {
        long low = levels->starts[form];
        long high = levels->starts[form + 1];
        while (low < high) {
            const long middle = low + (high - low) / 2;
            const int order = NAME_compare(level, length, &NAME_spellings[middle]);
            if (order == 0)
                return NAME_spellings[middle].code;
            if (order < 0)
                high = middle;
            else
                low = middle + 1;
        }
    }
    return levels->unknown;
}

REAL NAME_code(long column, const char *level)
{
    long length = 0;
    while (level && level[length])
        length++;
    return NAME_code_n(column, level, length);
}
"""

_STRUCTURES = """
/* An entry of form 0 matches a text exactly, one of form 1 matches it without stray spaces, and one
 * of form 2 in lower case as well. A column's entries are sorted by form, and then by text. */
struct NAME_spelling {
    const char *text;
    long length;
    int form;
    REAL code;
};

struct NAME_levels {
    long column;
    long starts[4]; /* Where its entries of each form begin, and where the last end. */
    REAL missing;
    REAL unknown;
};
"""


def write_code_functions(file: CFile, columns: dict[int, CategoricalInput]) -> None:
    _check_size(columns)
    file.functions.append(file.substitute(_STRUCTURES))
    entries: list[str] = []
    column_entries = []
    for j, column in sorted(columns.items()):
        starts = [len(entries)]
        for form, table in enumerate(_tables(column)):
            texts = sorted(table)
            codes = file.literals(np.array([column.value(table[text]) for text in texts]))
            for text, code in zip(texts, codes, strict=True):
                entries.append(f"{{{_pointer(file, text)}, {len(text)}, {form}, {code}}}")
            starts.append(len(entries))
        defaults = np.array([column.value(column.codebook[None]), column.value(0)])
        missing, unknown = file.literals(defaults)
        column_entries.append(f"{{{j}, {{{', '.join(map(str, starts))}}}, {missing}, {unknown}}}")

    name = file.name
    entries = entries or ['{"", 0, 0, 0}']  # C has no empty arrays.
    file.functions += [
        f"static const struct {name}_spelling {name}_spellings[] = {initializer(entries)};",
        f"static const struct {name}_levels {name}_columns[] = {initializer(column_entries)};",
        file.substitute(_CODE_FUNCTIONS),
    ]


def _check_size(columns: dict[int, CategoricalInput]) -> None:
    size = sum(
        len(as_bytes(str(level))) for column in columns.values() for level in column.spellings
    )
    if size > _MAX_BYTES:
        raise ValueError(
            f"The levels may take {_MAX_BYTES:,} bytes in a C file, but this model's need "
            f"{size:,}. Give it shorter levels, or use sknest.save."
        )


def _pointer(file: CFile, text: bytes) -> str:
    """Return an expression for the text. C99 limits a string's length, but not an array's."""
    if len(text) <= MAX_LITERAL:
        return string_literal(text)
    name = f"{file.name}_text{len(file.functions)}"
    file.functions.append(
        f"static const unsigned char {name}[] = {initializer([*map(str, text)])};"
    )
    return f"(const char *){name}"


def _tables(column: CategoricalInput) -> list[dict[bytes, int]]:
    """Return the codes by text for each of the three searches."""
    codebook = column.codebook
    present: list[Level] = [level for level in column.spellings if level is not None]
    exact = one_code_each(list(map(str, present)), present, codebook, column.name, "strings")
    for level in ["", *present]:
        for text in _variants(level):
            if text not in exact:
                exact[text] = codebook[text]
    exact_codes = {as_bytes(text): code for text, code in exact.items()}

    trimmed = {key: _code_if_spaced(codebook, key) for key in map(_trimmed, exact_codes)}
    lowered = {}
    for key in dict.fromkeys(key.lower() for key in trimmed):
        # The cases that are listed may be levels of their own, so another one is asked about.
        cases = [key, key.upper(), key.title(), key.title().swapcase(), _last_in_upper_case(key)]
        unlisted = next((case for case in cases if case not in trimmed), key)
        lowered[key] = _code_if_spaced(codebook, unlisted)

    # An entry is needed only if the later searches would give another code.
    return [
        {key: code for key, code in exact_codes.items() if code != trimmed[_trimmed(key)]},
        {key: code for key, code in trimmed.items() if code != lowered[key.lower()]},
        {key: code for key, code in lowered.items() if code},
    ]


def _variants(level: Level) -> list[str]:
    """Return the usual spellings of a level that differ by more than spaces and ASCII case."""
    if not isinstance(level, str):
        is_whole = level is not None and abs(level) < LARGEST_WHOLE_DOUBLE and level % 1 == 0
        return [f"{level:.0f}", f"{level:.1f}"] if is_whole else []
    if level.isascii():
        return [level]
    cases = [level, level.lower(), level.upper(), level.title(), level.capitalize()]
    return [unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")]


def _trimmed(text: bytes) -> bytes:
    return _SPACES.sub(b" ", text).strip(b" ")


def _last_in_upper_case(text: bytes) -> bytes:
    return re.sub(rb"[a-z](?=[^a-z]*$)", lambda match: match[0].upper(), text, count=1)


def _code_if_spaced(codebook: Codebook, text: bytes) -> int:
    """Return the code that ``predict`` gives a text with stray spaces, unless that is a level."""
    return codebook.match_spelling(f" {text.decode(errors='surrogatepass')} ")
