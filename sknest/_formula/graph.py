"""The scalar operations that a function applies to one row."""

from dataclasses import dataclass
from typing import NamedTuple, NoReturn

MAX_OPERATIONS = 200_000


class NotTraceableError(ValueError):
    """The function did something that cannot be enclosed."""


class ScalarOperation(NamedTuple):
    name: str
    arguments: tuple[int, ...] = ()  # The positions of earlier operations.
    constant: float = 0.0  # A value, a factor, an exponent, or the column of an input.


@dataclass(frozen=True)
class TracedFormula:
    """Each operation comes after its arguments, and some output depends on it."""

    operations: tuple[ScalarOperation, ...]
    outputs: tuple[int, ...]
    n_inputs: int

    @property
    def used_inputs(self) -> list[int]:
        return [int(each.constant) for each in self.operations if each.name == "input"]

    def of_output(self, output: int) -> "TracedFormula":
        """Return the formula of one output alone."""
        recorder = Recorder()
        recorder.operations = list(self.operations)
        return recorder.formula([self.outputs[output]], self.n_inputs)


class Recorder:
    """Collects operations. Equal ones get the same position, so equal rows can be recognised."""

    def __init__(self) -> None:
        self.operations: list[ScalarOperation] = []
        self.refusal: NotTraceableError | None = None
        self._positions: dict[ScalarOperation, int] = {}

    def record(self, operation: ScalarOperation) -> int:
        if operation not in self._positions:
            if len(self.operations) == MAX_OPERATIONS:
                self.refuse(f"more than {MAX_OPERATIONS:,} operations for one row")
            self._positions[operation] = len(self.operations)
            self.operations.append(operation)
        return self._positions[operation]

    def refuse(self, what: str, remedy: str = "") -> NoReturn:
        """The first refusal is kept, as the function or NumPy may catch it and go on."""
        self.refusal = self.refusal or NotTraceableError(f"f uses {what}. {remedy}".strip())
        raise self.refusal

    def needed_for(self, results: list[int]) -> list[int]:
        """Return the positions of these results and of all that they depend on, in order."""
        needed = set(results)
        unvisited = list(needed)
        while unvisited:
            new = set(self.operations[unvisited.pop()].arguments) - needed
            needed |= new
            unvisited += new
        return sorted(needed)

    def formula(self, outputs: list[int], n_inputs: int) -> TracedFormula:
        new_position = {old: new for new, old in enumerate(self.needed_for(outputs))}
        operations = []
        for old in new_position:
            name, arguments, constant = self.operations[old]
            operations.append(
                ScalarOperation(name, tuple(new_position[a] for a in arguments), constant)
            )
        return TracedFormula(
            tuple(operations), tuple(new_position[old] for old in outputs), n_inputs
        )
