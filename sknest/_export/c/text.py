"""Write text as C source, so that nothing in it can become code."""

import re
import textwrap

LINE_WIDTH = 100
MAX_LITERAL = 500  # In bytes. Escaped, they stay within C99's 4,095 characters for a line.

# Printable ASCII, but for the quote, the backslash, and the question mark of a trigraph.
_UNSAFE_BYTE = re.compile(rb'[^ -~]|["\\?]')
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
# The second character of what would end a comment, begin another, or begin a trigraph.
_UNSAFE_IN_COMMENT = re.compile(r"(?<=\*)/|(?<=/)\*|(?<=\?)\?")


def as_bytes(text: str) -> bytes:
    """Encode in UTF-8, also the lone surrogates that Python's strings may hold."""
    return text.encode("utf-8", errors="surrogatepass")


def string_literal(content: bytes) -> str:
    """Return a literal in ASCII, for at most `MAX_LITERAL` bytes."""
    return f'"{_UNSAFE_BYTE.sub(lambda match: _octal(match[0]).encode(), content).decode()}"'


def escaped(text: str) -> str:
    """Escape text as C would, for a reader of a comment. Letters of any script stay as they are."""
    return "".join(map(_escaped_character, text))


def quoted(text: str) -> str:
    return f'"{escaped(text)}"'


def _escaped_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    return character if character.isprintable() else _octal(as_bytes(character))


def _octal(content: bytes) -> str:
    """Unlike a hexadecimal escape, one of three octal digits cannot run on into the text."""
    return "".join(f"\\{byte:03o}" for byte in content)


def comment(paragraphs: list[str]) -> str:
    """Return a comment that begins a line for each paragraph. Users' text must be `escaped`."""
    lines = []
    for paragraph in paragraphs:
        safe = _UNSAFE_IN_COMMENT.sub(lambda match: _octal(match[0].encode()), paragraph)
        indent = " " * 2 * (len(safe) - len(safe.lstrip()))
        wrapped = textwrap.wrap(
            safe, LINE_WIDTH - 3, subsequent_indent=indent, break_on_hyphens=False
        )
        lines += wrapped or [""]
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])


def initializer(items: list[str]) -> str:
    """Return the braces with an array's items, as many to a line as always fit."""
    per_line = max(1, (LINE_WIDTH - 4) // (max(map(len, items)) + 2))
    lines = [", ".join(items[start : start + per_line]) for start in range(0, len(items), per_line)]
    return "{\n    " + ",\n    ".join(lines) + "\n}"
