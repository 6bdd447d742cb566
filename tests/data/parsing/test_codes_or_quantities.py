"""Numbers as text that repeat. The oracle is how the target was made from them."""

import numpy as np
import pandas as pd
import pytest

from tests.data.sample_columns import fit, kind
from tests.small import classifier, regressor

rng = np.random.default_rng(0)
VALUES = rng.integers(100, 300, 1200)
NOISE = rng.normal(size=1200)
EFFECTS = rng.normal(size=300)[VALUES]


def with_strays(stray, values=VALUES):
    return [stray if row % 50 == 7 else str(value) for row, value in enumerate(values)]


@pytest.mark.parametrize(
    "cells",
    [
        ["unknown", *map(str, VALUES[1:])],
        with_strays("other"),
        [int(value) if row % 2 else str(value) for row, value in enumerate(VALUES)],
        [f"CAD{value}" for value in VALUES],
        [f"PEN-{value}" for value in VALUES],
        with_strays("?", VALUES / 10),
        [f"{value} Main St" for value in VALUES],
    ],
    ids=["one gap mark", "strays", "two types", "like a currency", "hyphen", "decimals", "street"],
)
@pytest.mark.parametrize("noise", [0.01, 1.5])
def test_values_with_effects_of_their_own_keep_their_levels(cells, noise):
    with pytest.warns(UserWarning, match="Column 'c' .* seem to be codes") as caught:
        model = fit(cells, y=EFFECTS + noise * NOISE)
    assert len(caught) == 1
    assert kind(model) == "category"


@pytest.mark.parametrize(
    "y",
    [VALUES, VALUES + 30 * NOISE, np.sin(VALUES / 8), VALUES > 200, np.exp(3 * NOISE), 0 * NOISE],
    ids=["exact", "noisy", "wavy", "step", "unrelated", "constant"],
)
@pytest.mark.parametrize("stray", ["95-105", "100+", "n.a."])
def test_quantities_with_strays_are_numbers_though_they_repeat(stray, y):
    with pytest.warns(UserWarning, match="count as missing"):
        assert kind(fit(with_strays(stray), y=y)) == "number"


@pytest.mark.parametrize("bins", [[0], [-0.5, 0.5]])
@pytest.mark.parametrize(
    ("signal", "expected"), [(EFFECTS, "category"), ((VALUES - 200) / 50, "number")]
)
def test_classes_tell_codes_from_quantities_too(signal, expected, bins):
    labels = np.array(["a", "b", "c"])[np.digitize(signal + NOISE, bins)]
    with pytest.warns(UserWarning, match="Column 'c'"):
        model = classifier(max_iter=1).fit(pd.DataFrame({"c": with_strays("n.a.")}), labels)
    assert kind(model) == expected


def test_thousands_that_are_written_with_a_letter_do_not_make_codes_of_quantities():
    with pytest.warns(UserWarning, match="count as missing"):
        assert kind(fit([*map(str, VALUES), "2K", "3K"])) == "number"


def test_copies_of_the_rows_do_not_make_codes_of_quantities():
    rows = np.arange(300).repeat(3)
    table = pd.DataFrame({"c": with_strays("n.a."), "z": NOISE}).iloc[rows]
    table = table.assign(index=np.arange(900))
    with pytest.warns(UserWarning, match="count as missing"):
        model = regressor(max_iter=1).fit(table, (VALUES / 100 + NOISE)[rows])
    assert kind(model) == "number"
