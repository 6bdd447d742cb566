"""A record pairs the fields of a class with their forms by name."""

from dataclasses import dataclass, make_dataclass
from typing import NamedTuple

import numpy as np
import pytest

from sknest import _registry
from sknest._utils.records import (
    NOT_STORED,
    POSITIONS,
    Many,
    Maybe,
    OneOf,
    Record,
    StoredAs,
    array,
    dict_of,
    list_of,
    read,
    write,
)
from sknest._utils.rules import COUNT, instance, require

TEXT = instance(str, "a string")


@dataclass
class Shelf:
    label: str
    width: int
    height: int = 1


class ShelfTuple(NamedTuple):
    label: str
    width: int
    height: int = 1


@dataclass
class Span:
    low: int
    high: int

    def check(self):
        require(self.low <= self.high, "the ends are swapped")


@pytest.fixture(params=[Shelf, ShelfTuple])
def kind(request):
    return request.param


def test_the_order_of_the_keywords_does_not_matter(kind):
    in_order = Record(kind, label=TEXT, width=COUNT, height=COUNT)
    reversed_order = Record(kind, height=COUNT, width=COUNT, label=TEXT)
    for record in in_order, reversed_order:
        assert record.write(kind("top", 2, 3)) == {"label": "top", "width": 2, "height": 3}
        assert record.read({"width": 2, "height": 3, "label": "top"}, "shelf") == kind("top", 2, 3)


def test_a_field_without_a_form_is_refused_even_if_it_has_a_default(kind):
    with pytest.raises(TypeError, match=r"differs in \['height'\].*NOT_STORED"):
        Record(kind, label=TEXT, width=COUNT)


def test_a_form_without_a_field_is_refused(kind):
    with pytest.raises(TypeError, match=r"differs in \['depth'\]"):
        Record(kind, label=TEXT, width=COUNT, height=COUNT, depth=COUNT)


def test_a_new_last_field_of_a_stored_class_is_refused():
    record = _registry.PARTS["shortcut"]
    extended = make_dataclass(
        "Extended", [("scale", float, 1.0)], bases=(record.kind,), frozen=True
    )
    with pytest.raises(TypeError, match=r"differs in \['scale'\]"):
        Record(extended, **record.entries)


def test_a_field_can_be_stored_under_another_key(kind):
    record = Record(kind, label=StoredAs("name", TEXT), width=COUNT, height=COUNT)
    stored = record.write(kind("top", 2, 3))
    assert stored == {"name": "top", "width": 2, "height": 3}
    assert record.read(stored, "shelf") == kind("top", 2, 3)
    with pytest.raises(ValueError, match="'name' is not a string"):
        record.read(stored | {"name": 5}, "shelf")


def test_two_fields_cannot_share_a_key(kind):
    with pytest.raises(TypeError, match="a key of its own"):
        Record(kind, label=TEXT, width=StoredAs("height", COUNT), height=COUNT)


def test_a_field_that_is_declared_not_stored_loads_as_its_default(kind):
    record = Record(kind, label=TEXT, width=COUNT, height=NOT_STORED)
    stored = record.write(kind("top", 2, 3))
    assert stored == {"label": "top", "width": 2}
    assert record.read(stored, "shelf") == kind("top", 2, 1)


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ([1, 2], "'span' is not a record"),
        ({"low": 1}, r"\['high'\] are missing or unknown"),
        ({"low": 1, "high": 2, "middle": 1}, r"\['middle'\] are missing or unknown"),
        ({"low": 0, "high": 2}, "'low' is not an integer of at least 1"),
        ({"low": 3, "high": 2}, "the ends are swapped"),
    ],
)
def test_a_damaged_record_is_refused(stored, message):
    with pytest.raises(ValueError, match=message):
        Record(Span, low=COUNT, high=COUNT).read(stored, "span")


def test_forms_nest():
    span = Record(Span, low=COUNT, high=COUNT)
    shelf = Record(Shelf, label=TEXT, width=COUNT, height=NOT_STORED)
    form = Many(Maybe(OneOf({"span": span, "shelf": shelf})))
    values = (Span(1, 2), None, Shelf("top", 2))
    stored = write(form, values)
    assert stored == [
        {"kind": "span", "low": 1, "high": 2},
        None,
        {"kind": "shelf", "label": "top", "width": 2},
    ]
    assert read(form, stored, "things") == values
    with pytest.raises(ValueError, match="'things' has no kind 'box'"):
        read(form, [{"kind": "box"}], "things")


def test_the_state_shares_no_dict_or_list_with_the_value():
    value = {"sizes": [1, 2]}
    write(dict_of(list_of(COUNT)), value)["sizes"].append(3)
    assert value == {"sizes": [1, 2]}


def test_an_array_must_have_its_dtype_and_shape_and_be_finite():
    rule = array(float, 2, None)
    assert rule.accepts(np.zeros((2, 5)))
    assert not rule.accepts(np.zeros((3, 5)))
    assert not rule.accepts(np.zeros(2))
    assert not rule.accepts(np.zeros((2, 5), np.float32))
    assert not rule.accepts(np.full((2, 5), np.nan))
    assert not rule.accepts([[0.0], [0.0]])


def test_positions_must_be_distinct_and_not_negative():
    assert POSITIONS.accepts(np.array([2, 0]))
    assert not POSITIONS.accepts(np.array([1, 1]))
    assert not POSITIONS.accepts(np.array([0, -1]))
