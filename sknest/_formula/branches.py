"""Let a branch of ``np.where`` rely on its condition.

On a tile that holds both sides of ``x > 0``, the branch ``sqrt(x)`` is undefined in part. So within
that branch, x is replaced by ``maximum(x, 0)``. Wherever the branch is taken, that changes nothing.
"""

from sknest._formula.graph import Recorder, ScalarOperation

_WITH_LIMITED_DOMAIN = {
    "arccos", "arccosh", "arcsin", "arctanh", "divide", "log", "log1p", "power", "reciprocal",
    "sqrt",
}  # fmt: skip
# These are correctly rounded, so they give the same float each time that they are computed.
_REPRODUCIBLE = {
    "absolute", "add", "constant", "divide", "input", "maximum", "multiply", "scale", "sqrt",
    "square",
}  # fmt: skip


def guard_branch(recorder: Recorder, branch: int, smaller: int, larger: int) -> int:
    """Return the position of a branch that is the same wherever ``smaller <= larger``."""
    operations = recorder.operations
    in_branch = recorder.needed_for([branch])
    in_condition = recorder.needed_for([smaller, larger])
    if not any(operations[position].name in _WITH_LIMITED_DOMAIN for position in in_branch):
        return branch
    if not all(operations[position].name in _REPRODUCIBLE for position in in_condition):
        return branch

    def record(name: str, *arguments: int, constant: float = 0.0) -> int:
        return recorder.record(ScalarOperation(name, arguments, constant))

    def negative(position: int) -> int:
        return record("scale", position, constant=-1.0)

    difference = record("add", larger, negative(smaller))
    replacements = {difference: record("maximum", difference, record("constant"))}
    if operations[smaller].name == "constant":
        replacements[larger] = record("maximum", larger, smaller)
    elif operations[larger].name == "constant":
        replacements[smaller] = negative(record("maximum", negative(smaller), negative(larger)))

    for position in in_branch:
        if position not in replacements:
            name, arguments, constant = operations[position]
            replacements[position] = record(
                name, *map(replacements.__getitem__, arguments), constant=constant
            )
    return replacements[branch]
