"""Write a formula as the C statements that compute its elements."""

import math
import textwrap
from collections import Counter
from itertools import count

import numpy as np

from sknest._export.c.arrays import Constants, ElementType, Formula, Operation, Stored
from sknest._export.c.file import CFile

_MAX_EXPRESSION = 64  # A longer one gets a variable, so that the lines stay short.


class LoopWriter:
    """Writes the assignments of one C function, each as a loop or as a single statement."""

    def __init__(self, file: CFile) -> None:
        self._file = file
        self._numbers = count(1)
        self._scalars: dict[Formula, str] = {}  # The variables that are outside any loop.

    def assign(self, target: Stored, formula: Formula) -> list[str]:
        """Return the lines that set the target to a formula of the same size."""
        size = math.prod(target.shape)
        if size == 0:  # As for the numbers of a table that has only categories.
            return []
        variables = self._scalars if size == 1 else {}
        n_uses = _count_uses(formula)
        lines = []

        def expression(item: Formula) -> str:
            if not isinstance(item, Operation):
                return self._element(item)
            if item not in variables:
                code = self._fill_in(item, list(map(expression, item.operands)))
                if n_uses[item] <= 1 and len(code) <= _MAX_EXPRESSION:
                    return code
                variables[item] = f"t{next(self._numbers)}"
                lines.append(f"const {self._type_of(item)} {variables[item]} = {_bare(code)};")
            return variables[item]

        result = _bare(expression(formula))
        lines.append(f"{self._element(target)} = {result};")
        if size == 1:
            return lines
        body = [textwrap.indent(line, "    ") for line in lines]
        return [f"for (long i = 0; i < {size}; i++) {{", *body, "}"]

    def _fill_in(self, operation: Operation, operands: list[str]) -> str:
        table = "" if operation.table is None else self._file.constant(operation.table)
        return self._file.format(operation.template, *operands, table=table)

    def _type_of(self, operation: Operation) -> str:
        names = {
            ElementType.REAL: self._file.real,
            ElementType.INDEX: "long",
            ElementType.BOOL: "int",
        }
        return names[operation.element_type]

    def _element(self, item: Stored | Constants) -> str:
        """Return the C expression for element i."""
        if isinstance(item, Constants):
            return self._constant(item.values.ravel())
        positions = item.positions.ravel()
        if len(positions) > 1 and (np.diff(positions) == 1).all():
            return f"{item.array}[{positions[0]} + i]" if positions[0] else f"{item.array}[i]"
        return f"{item.array}[{self._constant(positions)}]"

    def _constant(self, values: np.ndarray) -> str:
        if (values == values[0]).all():
            (literal,) = self._file.literals(values[:1])
            return f"({literal})" if literal.startswith("-") else literal
        return f"{self._file.constant(values)}[i]"


def _count_uses(formula: Formula) -> Counter[Formula]:
    n_uses: Counter[Formula] = Counter()
    pending = [formula]
    while pending:
        item = pending.pop()
        n_uses[item] += 1
        if n_uses[item] == 1 and isinstance(item, Operation):
            pending += item.operands
    return n_uses


def _bare(code: str) -> str:
    """Remove the parentheses that enclose a whole expression."""
    depths = np.cumsum([(character == "(") - (character == ")") for character in code])
    return code[1:-1] if code.startswith("(") and (depths[:-1] > 0).all() else code
