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


class Record:
    """The stored names of a class's leading fields, in order, each with its form.

    The names are the format. Renaming a field or a class does not alter them.
    """

    def __init__(self, kind: Any, /, **forms: Any) -> None:
        self.kind, self.forms = kind, forms

    def write(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, tuple):
            value = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return {key: write(self.forms[key], v) for key, v in zip(self.forms, value, strict=False)}

    def read(self, stored: Any, name: str) -> Any:
        require(isinstance(stored, dict), f"{name!r} is not a record")
        strays = sorted(map(str, stored.keys() ^ self.forms.keys()))
        require(not strays, f"in {name!r}, the entries {strays!r:.100} are missing or unknown")
        value = self.kind(*(read(form, stored[key], key) for key, form in self.forms.items()))
        if hasattr(value, "check"):
            value.check()
        return value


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
