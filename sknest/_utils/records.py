"""How objects become the dicts, lists and arrays of a stored state, and come back checked."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from sknest._utils.rules import Rule, require


def write(form: Any, value: Any) -> Any:
    if not isinstance(form, Rule):
        return form.write(value)
    if isinstance(value, dict):  # The state must share no dict or list with the model.
        return {key: write(form, item) for key, item in value.items()}
    return list(value) if isinstance(value, list) else value


def read(form: Any, stored: Any, name: str) -> Any:
    """Raise ValueError for anything that `write` could not have returned."""
    if not isinstance(form, Rule):
        return form.read(stored, name)
    require(form.accepts(stored), f"{name!r} is not {form.words}")
    return stored


def entry(state: Any, key: str, form: Any) -> Any:
    require(isinstance(state, dict) and key in state, f"{key!r} is missing")
    return read(form, state[key], key)


class StoredAs(NamedTuple):
    """The form of a field whose key in the stored state is not the field's name."""

    key: str
    form: Any


NOT_STORED = object()
"""Stands in for the form of a field that a stored value does without. It needs a default."""


class Record:
    """A dataclass or a named tuple, stored as a dict. Each keyword is a field, with its form.

    The keys are part of the format. To rename a field without a migration, use `StoredAs`.
    """

    def __init__(self, kind: Any, /, **forms: Any) -> None:
        unmatched = set(_field_names(kind)) ^ forms.keys()
        if unmatched:
            raise TypeError(
                f"The record of {kind.__name__} must name each of its fields and nothing else, but "
                f"differs in {sorted(unmatched)}. Give each field a form, or NOT_STORED."
            )
        self.kind = kind
        self.entries = {
            field: form if isinstance(form, StoredAs) else StoredAs(field, form)
            for field, form in forms.items()
            if form is not NOT_STORED
        }

    def write(self, value: Any) -> dict[str, Any]:
        return {
            key: write(form, getattr(value, field)) for field, (key, form) in self.entries.items()
        }

    def read(self, stored: Any, name: str) -> Any:
        require(isinstance(stored, dict), f"{name!r} is not a record")
        keys = {entry.key for entry in self.entries.values()}
        strays = sorted(map(str, stored.keys() ^ keys))
        require(not strays, f"in {name!r}, the entries {strays!r:.100} are missing or unknown")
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
    """A record that names its own kind."""

    records: dict[str, Record]

    def write(self, value: Any) -> dict[str, Any]:
        (kind,) = (name for name, record in self.records.items() if record.kind is type(value))
        return {"kind": kind} | self.records[kind].write(value)

    def read(self, stored: Any, name: str) -> Any:
        kind = stored.get("kind") if isinstance(stored, dict) else None
        require(
            isinstance(kind, str) and kind in self.records, f"{name!r} has no kind {kind!r:.40}"
        )
        return self.records[str(kind)].read({k: v for k, v in stored.items() if k != "kind"}, name)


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
    return Rule(f"a list of {rule.words}", lambda v: type(v) is list and all(map(rule.accepts, v)))


def dict_of(rule: Rule) -> Rule:
    return Rule(
        f"a dict of {rule.words}", lambda v: type(v) is dict and all(map(rule.accepts, v.values()))
    )


def array(dtype: Any, *shape: int | None) -> Rule:
    """None in ``shape`` stands for any length."""

    def accepts(value: Any) -> bool:
        if not (isinstance(value, np.ndarray) and (value.dtype, value.ndim) == (dtype, len(shape))):
            return False
        fits = all(n in (None, found) for n, found in zip(shape, value.shape, strict=True))
        return fits and bool(np.isfinite(value).all())

    return Rule(f"a finite {np.dtype(dtype)} array of shape {shape}", accepts)


VECTOR, MATRIX = array(float, None), array(float, None, None)
POSITIONS = Rule(
    "a vector of distinct positions",
    lambda v: array(np.int64, None).accepts(v) and len(v) == len(np.unique(v[v >= 0])),
)
