"""How objects become the dicts, lists and arrays of a stored state, and come back checked.

A *form* says how one value is stored. It is a `Rule`, for a value that is stored as it is, or an
object with the methods ``write(value)`` and ``read(stored, name)``, such as the classes here.
``name`` is the value's key in the state, for error messages.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from sknest._utils.rules import Rule, require


def write(form: Any, value: Any) -> Any:
    """Return the value as it is stored."""
    if not isinstance(form, Rule):
        return form.write(value)
    # The state must share no dict or list with the model.
    if isinstance(value, dict):
        return {key: write(form, item) for key, item in value.items()}
    if isinstance(value, list):
        return list(value)
    return value


def read(form: Any, stored: Any, name: str) -> Any:
    """Undo `write`. Raise ValueError for anything that it could not have returned."""
    if not isinstance(form, Rule):
        return form.read(stored, name)
    require(form.accepts(stored), f"{name!r} is not {form.words}")
    return stored


def entry(state: Any, key: str, form: Any) -> Any:
    """Read ``state[key]``. Raise ValueError if it is missing or does not have this form."""
    require(isinstance(state, dict) and key in state, f"{key!r} is missing")
    return read(form, state[key], key)


class StoredAs(NamedTuple):
    """The form of a field whose key in the stored state is not the field's name."""

    key: str
    form: Any


NOT_STORED = object()
"""Takes the place of a form, for a field that is left out. The field then loads as its default."""


class Record:
    """A dataclass or a named tuple, stored as a dict. Each keyword is a field, with its form.

    The keys are part of the format. To rename a field without a migration, use `StoredAs`. If the
    class has a method ``check``, each value that is read must pass it.
    """

    def __init__(self, kind: Any, /, **forms: Any) -> None:
        unmatched = set(_field_names(kind)) ^ forms.keys()
        if unmatched:
            raise TypeError(
                f"The record of {kind.__name__} must name each of its fields and nothing else, but "
                f"differs in {sorted(unmatched)}. Give each field a form, or NOT_STORED."
            )
        self.kind = kind
        self.entries: dict[str, StoredAs] = {}
        for field, form in forms.items():
            if isinstance(form, StoredAs):
                self.entries[field] = form
            elif form is not NOT_STORED:
                self.entries[field] = StoredAs(field, form)
        self.keys = {key for key, _ in self.entries.values()}
        if len(self.keys) < len(self.entries):
            raise TypeError(
                f"The record of {kind.__name__} must store each field under a key of its own, but "
                f"has only {sorted(self.keys)} for {sorted(self.entries)}. Change a StoredAs."
            )

    def write(self, value: Any) -> dict[str, Any]:
        return {
            key: write(form, getattr(value, field)) for field, (key, form) in self.entries.items()
        }

    def read(self, stored: Any, name: str) -> Any:
        require(isinstance(stored, dict), f"{name!r} is not a record")
        wrong = sorted(map(str, stored.keys() ^ self.keys))
        require(not wrong, f"in {name!r}, the entries {wrong!r:.100} are missing or unknown")
        fields = {
            field: read(form, stored[key], key) for field, (key, form) in self.entries.items()
        }
        value = self.kind(**fields)
        if hasattr(value, "check"):
            value.check()
        return value


def _field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(kind._fields)


class OneOf(NamedTuple):
    """A value of one of several classes. The name of its record is stored under "kind"."""

    records: dict[str, Record]

    def write(self, value: Any) -> dict[str, Any]:
        (kind,) = (name for name, record in self.records.items() if record.kind is type(value))
        return {"kind": kind} | self.records[kind].write(value)

    def read(self, stored: Any, name: str) -> Any:
        kind = stored.get("kind") if isinstance(stored, dict) else None
        require(
            isinstance(kind, str) and kind in self.records, f"{name!r} has no kind {kind!r:.40}"
        )
        fields = {key: value for key, value in stored.items() if key != "kind"}
        return self.records[str(kind)].read(fields, name)


class Many(NamedTuple):
    """A tuple, stored as a list."""

    form: Any

    def write(self, values: Any) -> list[Any]:
        return [write(self.form, value) for value in values]

    def read(self, stored: Any, name: str) -> tuple[Any, ...]:
        require(isinstance(stored, list), f"{name!r} is not a list")
        return tuple(read(self.form, item, name) for item in stored)


class Maybe(NamedTuple):
    """A value, or None."""

    form: Any

    def write(self, value: Any) -> Any:
        return None if value is None else write(self.form, value)

    def read(self, stored: Any, name: str) -> Any:
        return None if stored is None else read(self.form, stored, name)


def list_of(rule: Rule) -> Rule:
    """Return the rule for a list whose items all follow ``rule``."""

    def accepts(value: Any) -> bool:
        return type(value) is list and all(map(rule.accepts, value))

    return Rule(f"a list of {rule.words}", accepts)


def dict_of(rule: Rule) -> Rule:
    """Return the rule for a dict whose values all follow ``rule``."""

    def accepts(value: Any) -> bool:
        return type(value) is dict and all(map(rule.accepts, value.values()))

    return Rule(f"a dict of {rule.words}", accepts)


def array(dtype: Any, *shape: int | None) -> Rule:
    """Return the rule for a finite array. None in ``shape`` stands for any length."""

    def accepts(value: Any) -> bool:
        if not isinstance(value, np.ndarray) or value.dtype != dtype or value.ndim != len(shape):
            return False
        lengths = zip(shape, value.shape, strict=True)
        has_shape = all(expected in (None, actual) for expected, actual in lengths)
        return has_shape and bool(np.isfinite(value).all())

    return Rule(f"a finite {np.dtype(dtype)} array of shape {shape}", accepts)


def _are_distinct_positions(value: Any) -> bool:
    if not array(np.int64, None).accepts(value):
        return False
    return bool((value >= 0).all()) and len(np.unique(value)) == len(value)


VECTOR = array(float, None)
MATRIX = array(float, None, None)
POSITIONS = Rule("a vector of distinct positions", _are_distinct_positions)
