"""Match each distinct cell of a column to its level only once."""

from typing import Any

_MAX_CELLS = 2**16  # A column may have as many values as rows.


class CodeMemo(dict[Any, float]):
    """Remembers a codebook's answers. Asking it runs no Python code for a cell that it has seen."""

    def __init__(self, codebook: Any) -> None:
        self.codebook = codebook

    def __missing__(self, cell: Any) -> float:
        if len(self) >= _MAX_CELLS:
            self.clear()
        code = self[cell] = float(self.codebook[cell])
        return code
